"""Strings and bytes whose contents only the running program has: read-only arrays of codes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from loopcast._symbolic import context, refusals, scalars
from loopcast._symbolic.operands import as_array, require
from loopcast._symbolic.run_time import RunTimeNumber, converted, python_dtype, python_int
from loopcast.codegen.dtypes import BOOL
from loopcast.codegen.errors import InvalidTypeError

_ENCODING = ("utf-32-le", "surrogatepass")
_CODE_POINTS = 0x110000
# Of a constant's characters, one by one.
_MOST_COMPARED = 16


def encode(text: str | bytes) -> Any:
    if isinstance(text, bytes):
        return np.frombuffer(text, np.uint8)
    return np.frombuffer(text.encode(*_ENCODING), np.uint32)


def decode(codes: Any) -> str | bytes:
    raw: bytes = np.asarray(codes).tobytes()
    return raw if codes.dtype == np.uint8 else raw.decode(*_ENCODING)


class Text(refusals.Refused):
    """`source` is what the prologue finds, if this is all of a string from outside."""

    def __init__(self, codes: Any, source: Any = None) -> None:
        super().__init__(
            "text that the program picks can be indexed, sliced, compared, searched for a "
            "character and given to len and ord; for other uses, work on its codes"
        )
        self._held, self._source = codes, source

    @property
    def stands_for(self) -> type:
        return bytes if self._held.dtype == np.uint8 else str

    @property
    def recipe(self) -> tuple[Callable[[Any], Any], list[Any]]:
        """How the epilogue makes it."""
        return (self.stands_for, [self._source]) if self._source else (decode, [self._held])

    @property
    def _codes(self) -> Any:
        return self._held

    @property
    def _length(self) -> Any:
        return self._codes.shape[0]

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return Text(self._codes[key])
        code = self._codes[python_int(scalars.as_index(key, "an index"))]
        return code.item() if self.stands_for is bytes else Character(code.item())

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(self._length))

    def __eq__(self, other: object) -> Any:
        if _kind(other) is not self.stands_for:
            is_unlike = other is None or is_text(other) or python_dtype(other)
            return False if is_unlike else self._refuse()
        if is_character(self) and is_character(other):
            return code_of(self) == code_of(other)
        a, b = self._codes, as_text(other)._codes
        shared = python_int(context.guards().least(a.extents[0], b.extents[0]))
        is_alike = RunTimeNumber(converted((a[:shared] == b[:shared]).all(), BOOL))
        return is_alike & (a.shape[0] == b.shape[0])

    def __ne__(self, other: object) -> Any:
        return (self == other) ^ True


class Character(Text):
    """A string of length 1, which holds its code as an int."""

    stands_for, _length = str, 1

    @property
    def recipe(self) -> tuple[Callable[[Any], Any], list[Any]]:
        return chr, [self._held]

    @property
    def _codes(self) -> Any:
        return as_array(self._held).astype(np.uint32)[None]


def _ordering(comparison: Callable[[Any, Any], Any]) -> Callable[[Text, Any], Any]:
    def method(self: Text, other: Any) -> Any:
        if not (is_character(self) and is_character(other)):
            self._refuse()
        return comparison(code_of(self), code_of(other))

    return method


for _name in ("lt", "le", "gt", "ge"):
    setattr(Text, f"__{_name}__", _ordering(getattr(operator, _name)))


def _kind(value: Any) -> type:
    return value.stands_for if isinstance(value, Text) else type(value)


def is_text(value: Any) -> bool:
    return _kind(value) in (str, bytes)


def is_character(value: Any) -> bool:
    return isinstance(value, Character) or (type(value) is str and len(value) == 1)


def as_text(value: Any) -> Text:
    if isinstance(value, Text):
        return value
    if state := context.current().state:
        state.note_text(value)
    return Text(as_array(encode(value)))


def length_of(text: Any) -> Any:
    return text._length if isinstance(text, Text) else len(text)


def code_of(text: Any) -> Any:
    """`ord`."""
    if not isinstance(text, Text):
        return ord(text)
    if isinstance(text, Character):
        return text._held
    if text._codes.extents[0] != 1:
        failed = as_array(text._length) != 1
        context.scope().refuse(failed.read(), "ord takes one character", InvalidTypeError)
    return text._codes[0].item()


def character(code: Any) -> Text:
    """`chr`."""
    number = python_int(scalars.as_index(code, "the argument of chr"))
    require(as_array((number >= 0) & (number < _CODE_POINTS)), "chr takes a number below 0x110000")
    return Character(number)


def character_of(codes: Iterable[Any]) -> Any:
    [code] = codes
    return chr(code) if type(code) is int else Character(code)


def contains(text: Any, item: Any) -> Any:
    """`item in text`, for a character or a byte."""
    is_byte = _kind(text) is bytes and scalars.is_number(item)
    if not (is_byte or (_kind(text) is str and is_character(item))):
        as_text(text)._refuse()
    if is_byte:
        item = python_int(scalars.as_index(item, "a byte"))
        require(as_array((item >= 0) & (item < 256)), "a byte must be in range(0, 256)")
    code = item if is_byte else code_of(item)
    if isinstance(text, Text) or len(text) > _MOST_COMPARED:
        return (as_text(text)._codes == code).any()
    return functools.reduce(operator.or_, (code == x for x in encode(text).tolist()), False)
