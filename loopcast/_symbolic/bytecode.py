"""What a function's bytecode says about the names that it uses."""

from __future__ import annotations

import dis
import functools
import itertools
from collections.abc import Iterator
from types import CodeType, FrameType

CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
FORMATTERS = ("__repr__", "__str__", "__format__")
# Code that uses one of these may read attributes that it does not name.
REFLECTION = frozenset(
    {
        *("getattr", "hasattr", "vars", "dir", "eval", "attrgetter", "methodcaller", "getmembers"),
        *("__dict__", "__getattribute__", "__getstate__", "asdict", "astuple", "dumps"),
        *("format", "format_map"),
    }
)
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")


class Names:
    """What a code object, and the code nested in it, may read from outside."""

    def __init__(self, code: CodeType) -> None:
        found = list(_instructions(code))
        operations = {instruction.opname for instruction in found}

        def names(*wanted: str) -> tuple[str, ...]:
            return tuple(dict.fromkeys(i.argval for i in found if i.opname in wanted))

        self.globals = names("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
        self.cells = names("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
        self.attributes = names(*_ATTRIBUTE_LOADS)
        used = {*self.globals, *self.attributes}
        if used & {"type", "__class__", "replace"}:
            self.attributes += CONSTRUCTORS
        if used & {"repr", "str"} or any(name.startswith("FORMAT_") for name in operations):
            self.attributes += FORMATTERS
        self.is_reflective = bool(used & REFLECTION) or "MATCH_CLASS" in operations
        # Other than with a constant, as in `out is None`.
        self.compares_identity = "id" in self.globals or any(
            following.opname == "IS_OP" and load.opname != "LOAD_CONST"
            for load, following in itertools.pairwise(found)
        )
        # The level, which counts leading dots, is pushed two instructions before the import.
        self.imports: tuple[str, ...] = tuple(
            "." * found[number - 2].argval + instruction.argval
            for number, instruction in enumerate(found)
            if instruction.opname == "IMPORT_NAME"
        )


names_in = functools.lru_cache(4096)(Names)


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


def is_asking_for_class(frame: FrameType) -> bool:
    """Whether it is at a class pattern or a written `.__class__`, and not inside a call."""
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] in ("MATCH_CLASS", "LOAD_ATTR")
