"""Keeps `torch.compile` from tracing loopcast's own Python, when compiled code calls a function."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
_disabled: dict[Callable[..., Any], Any] = {}


def hide_from_dynamo(function: F) -> F:
    """Wrap the function, so that Dynamo looks neither at it nor at what it calls."""
    if (disable := getattr(sys.modules.get("torch._dynamo"), "disable", None)) is None:
        return function
    if function not in _disabled:
        _disabled[function] = disable(function)
    return _disabled[function]  # type: ignore[no-any-return]
