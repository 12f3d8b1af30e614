"""What the bytecode says of a function that Python itself runs on stand-ins."""

from __future__ import annotations

import dis
import functools
import itertools
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import NamedTuple

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")


class Uses(NamedTuple):
    """What a code object, and the code nested in it, does that no stand-in could notice."""

    # The globals that it assigns.
    globals: set[str]
    # Whether it has an `is`: with a variable, with True or False, and with what may be None.
    compares_identity: bool
    tests_bools: bool
    tests_none: bool
    has_handlers: bool


@functools.lru_cache(1024)
def survey(code: CodeType) -> Uses:
    found = list(_instructions(code))
    compared = [load for load, then in itertools.pairwise(found) if then.opname == "IS_OP"]
    return Uses(
        {each.argval for each in found if each.opname == "STORE_GLOBAL"},
        any(load.opname != "LOAD_CONST" for load in compared),
        any(type(load.argval) is bool for load in compared),
        bool(compared) or any(each.opname.endswith("_NONE") for each in found),
        any(each.opname == "CHECK_EXC_MATCH" for each in found),
    )


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def is_loading_callee(frame: FrameType) -> bool:
    """Whether the name that a frame is loading is called on the spot, and so goes nowhere."""
    return frame.f_lasti in _callee_offsets(frame.f_code)


@functools.lru_cache(256)
def _callee_offsets(code: CodeType) -> frozenset[int]:
    def start(instruction: dis.Instruction) -> object:
        at = instruction.positions
        return None if at is None or at.col_offset is None else (at.lineno, at.col_offset)

    found = list(dis.get_instructions(code))
    # A call's text begins with its callee's.
    calls = {start(i) for i in found if i.opname.startswith("CALL")} - {None}
    return frozenset(
        load.offset
        for load, following in itertools.pairwise(found)
        if load.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL")
        and start(load) in calls
        and following.opname not in _ATTRIBUTE_LOADS
    )


def next_attribute(frame: FrameType) -> str | None:
    """The attribute that a frame takes, on the spot, of the one that it is loading."""
    return _following_attributes(frame.f_code).get(frame.f_lasti)


@functools.lru_cache(256)
def _following_attributes(code: CodeType) -> dict[int, str]:
    found = (i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG")
    return {
        load.offset: following.argval
        for load, following in itertools.pairwise(found)
        if load.opname in _ATTRIBUTE_LOADS and following.opname in _ATTRIBUTE_LOADS
    }


def is_loading_attribute(frame: FrameType) -> bool:
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] in _ATTRIBUTE_LOADS


def is_asking_for_class(frame: FrameType) -> bool:
    """Whether it is at a class pattern or a written `.__class__`, and not inside a call."""
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] in ("MATCH_CLASS", "LOAD_ATTR")
