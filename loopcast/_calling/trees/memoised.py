"""Stands for a function under `functools.lru_cache`.

What the cache holds need not be what the function would return now. So the cache itself is asked on
every call, and its answers are branches of the tree.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from loopcast._calling.trees import kinds
from loopcast._calling.trees.notes import Note
from loopcast._numpy.number_calls import resolved
from loopcast._symbolic import refusals
from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.limits import elements
from loopcast.codegen.errors import UnsupportedError

_MOST_CALLS = 64


class _Arguments(NamedTuple):
    args: tuple[Any, ...]
    kwargs: tuple[tuple[str, Any], ...]
    # The cache may tell 1 from 1.0.
    types: tuple[type, ...]


def stand_in(function: Any, answers: kinds.Parts, learn: Callable[[Any], Note]) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        given = resolved((args, tuple(kwargs.items())))
        if any(map(_may_change, elements(given))):
            cause = (
                f"the cached function {function.__name__} can be given only numbers, strings "
                "and dtypes; call it outside the compiled function, or remove the cache"
            )
            raise refusals.remember(UnsupportedError(cause))
        arguments = _Arguments(given[0], given[1], tuple(map(type, elements(given))))
        if arguments in answers:
            return answers[arguments]
        answer = function(*arguments.args, **dict(arguments.kwargs))
        note = learn(function)
        note.calls = [*(c for c in note.calls if c != arguments), arguments][-_MOST_CALLS:]
        return answer

    return call


def _may_change(value: Any) -> bool:
    return isinstance(value, TracedArray) or kinds.kind_of(value) not in (None, kinds.MEMBER)
