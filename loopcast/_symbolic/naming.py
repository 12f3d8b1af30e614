"""What a user's callable and its parameters are called in messages and in generated code."""

import inspect
import itertools
from typing import Any


def name_of(function: object) -> str:
    return getattr(getattr(function, "func", function), "__name__", type(function).__name__)


def parameter_names(function: Any, count: int) -> list[str]:
    """A name for each of so many positional arguments."""
    try:
        parameters = inspect.signature(function).parameters.values()
        names = [p.name for p in parameters if p.kind <= p.VAR_POSITIONAL]
    except (TypeError, ValueError):
        names = []
    return list(itertools.islice(itertools.chain(names, itertools.repeat("arg")), count))
