"""Finds the user's line, and the name that it gives to a result, on Python's stack."""

from __future__ import annotations

import bisect
import builtins
import dis
import functools
import linecache
import sys
import traceback
from collections.abc import Callable, Sequence
from types import CodeType, FrameType, FunctionType
from typing import Any

from loopcast._symbolic.libraries import is_library
from loopcast.codegen.errors import Position


def _is_users(frame: FrameType) -> bool:
    return not is_library(frame.f_globals.get("__name__"))


def _user_frame() -> FrameType:
    frame = sys._getframe()
    while frame.f_back is not None and not _is_users(frame):
        frame = frame.f_back
    return frame


def _position(frame: FrameType, line: int) -> Position:
    file = frame.f_code.co_filename
    return Position(file, line, linecache.getline(file, line, frame.f_globals).strip())


def current_position() -> Position:
    frame = _user_frame()
    return _position(frame, frame.f_lineno)


def position_of(error: BaseException) -> Position:
    """The last of the user's lines that an error has passed through, or else the current one."""
    passed = [(frame, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    return next((_position(*at) for at in reversed(passed) if _is_users(at[0])), current_position())


def call_from(
    position: Position, name: str = "<jit>"
) -> Callable[[Any, Sequence[Any], dict[str, Any]], Any]:
    """Make a function that calls another from the user's line, as logs and tracebacks see it."""
    code = (lambda function, args, kwargs: function(*args, **kwargs)).__code__
    placed = code.replace(co_filename=position.file, co_firstlineno=position.line, co_name=name)
    return FunctionType(placed, {"__name__": position.file, "__builtins__": builtins})


def assigned_name() -> str:
    """The variable that the user's code is about to store the current result in, if any."""
    frame = _user_frame()
    offsets, names = _stores(frame.f_code)
    return names[bisect.bisect_right(offsets, frame.f_lasti) - 1]


@functools.lru_cache(256)
def _stores(code: CodeType) -> tuple[list[int], list[str]]:
    """Each instruction's offset, and the name under which the next one stores its result."""
    instructions = list(dis.get_instructions(code))
    names = [""] * len(instructions)
    for number, following in reversed(list(enumerate(instructions[1:]))):
        if following.opname.startswith(("STORE_FAST", "STORE_DEREF")):
            stored = following.argval
            names[number] = stored[0] if isinstance(stored, tuple) else stored
        elif instructions[number].opname == "PRECALL":  # Python 3.11 may call from here
            names[number] = names[number + 1]
    return [instruction.offset for instruction in instructions], names
