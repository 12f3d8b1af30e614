"""Writes a function for CPython in LLVM IR. It works on objects through their C interfaces."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from loopcast._calling.shortcuts import NoShortcutError
from loopcast.backends.llvm import engine
from loopcast.backends.llvm.types import INDEX, POINTER, Operand, Type, integer
from loopcast.backends.llvm.writer import Writer
from loopcast.codegen.dtypes import ARRAY_DTYPES
from loopcast.codegen.operators import Array

INT, NULL = Type("i32"), Operand(POINTER, "null")
# Every object starts with a header, which ends in its type.
_HEADER = object.__basicsize__
# The fields that follow it in an ndarray, and the places in NumPy's table of functions.
_DATA, _RANK, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = range(_HEADER, _HEADER + 56, 8)
_ALIGNED, _WRITEABLE = 0x100, 0x400
_PY_ARRAY_GET_ABI_VERSION, _PY_ARRAY_NEW_FROM_DESCR = 0, 94
_NUMPY_ABI = 0x2000000
# The numbers whose bits follow their header.
SCALAR_TYPES: frozenset[type] = frozenset({float, *(dtype.numpy.type for dtype in ARRAY_DTYPES)})
_METH_FASTCALL, _PY_EQ = 0x80, 2


def _bind_api(name: str, result: Any, *params: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *params)((name, ctypes.pythonapi))


_capsule_pointer = _bind_api(
    "PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
)
_new_function = _bind_api(
    "PyCFunction_NewEx", ctypes.py_object, ctypes.c_char_p, ctypes.py_object, ctypes.c_void_p
)
_NUMPY_TABLE = ctypes.cast(
    _capsule_pointer(_multiarray_umath._ARRAY_API, None), ctypes.POINTER(ctypes.c_void_p)
)


@functools.cache
def has_known_layouts() -> bool:
    """Whether this Python and this NumPy lay out their objects as the code here takes them to."""

    def read(address: int, layout: str) -> tuple[int, ...]:
        return struct.unpack(layout, ctypes.string_at(address, struct.calcsize(layout)))

    version = ctypes.PYFUNCTYPE(ctypes.c_uint)(_NUMPY_TABLE[_PY_ARRAY_GET_ABI_VERSION])()
    if version != _NUMPY_ABI or np.ndarray.__basicsize__ < _FLAGS + 4:
        return False
    array = np.empty((3, 10, 7), np.float32)[1:, ::2]
    fields = [
        (_HEADER - 8, "P", id(np.ndarray)),
        (_DATA, "P", array.ctypes.data),
        (_RANK, "i", array.ndim),
        (_DTYPE, "P", id(array.dtype)),
        (_FLAGS, "i", array.flags.num),
    ]
    # A pointer is followed only once the fields around it have been found in their places.
    return (
        all(read(id(array) + offset, layout) == (value,) for offset, layout, value in fields)
        and read(read(id(array) + _SHAPE, "P")[0], "3n") == array.shape
        and read(read(id(array) + _STRIDES, "P")[0], "3n") == array.strides
        and all(
            ctypes.string_at(id(number) + _HEADER, len(bits := np.array(number).tobytes())) == bits
            for number in (scalar_type(93) for scalar_type in SCALAR_TYPES)
        )
    )


def pointer(address: int) -> Operand:
    return Operand(POINTER, f"inttoptr (i64 {address} to ptr)")


def _address(thing: Any) -> int:
    return ctypes.cast(thing, ctypes.c_void_p).value or 0


def _find_in_python(name: str) -> int:
    if not hasattr(ctypes.pythonapi, name):
        raise NoShortcutError
    return _address(ctypes.pythonapi[name])


class NativeFunction(Writer):
    """A function that is being written. Where one of its checks fails, it returns `miss`.

    References are borrowed unless a method says otherwise.
    """

    def __init__(self, miss: object) -> None:
        super().__init__({})
        # All that the code has the address of.
        self.kept: list[object] = []
        self._owned: list[Operand] = []
        self._miss, self._arguments = miss, self.fresh(POINTER, "arguments")

    def argument(self, number: int) -> Operand:
        return self.field(self._arguments, 8 * number)

    def finish(self, result: Operand) -> Callable[..., Any]:
        """`result` is a new reference, or null with an exception set."""
        self.release(*self._owned)
        self.line(f"ret {result}")
        source = self.function("ptr @call", [POINTER, self._arguments, INDEX])
        code = engine.load_plain("\n".join([source, *self.declarations.values()]))
        # A PyMethodDef. As bytes it lasts as long as the function, even when a cycle is collected.
        fields = self._text("shortcut"), code.get_function_address("call"), _METH_FASTCALL, 0
        definition = struct.pack("@PPiP", *fields)
        made: Callable[..., Any] = _new_function(definition, (definition, code, *self.kept), None)
        return made

    # Memory and calls

    def at(self, start: Operand, offset: int) -> Operand:
        return self.offset("i8", start, integer(offset))

    def field(self, start: Operand, offset: int, kind: Type = POINTER) -> Operand:
        return self.emit(kind, f"load {kind}, {self.at(start, offset)}")

    def set_field(self, start: Operand, offset: int, value: Operand) -> None:
        self.line(f"store {value}, {self.at(start, offset)}")

    def _text(self, text: str) -> int:
        self.kept.append(encoded := text.encode())
        return _address(ctypes.c_char_p(encoded))

    def _numbers(self, numbers: Sequence[int]) -> Operand:
        self.kept.append(array := np.array(numbers, np.intp))
        return pointer(array.ctypes.data)

    def call_at(
        self, kind: Type | None, address: int, *arguments: Operand, signature: str = ""
    ) -> Operand:
        callee = f"{kind or 'void'} {signature} {pointer(address).text}"
        text = f"call {callee}({', '.join(map(str, arguments))})"
        if kind is None:
            self.line(text)
        return self.emit(kind, text) if kind else NULL

    def api(
        self, kind: Type | None, name: str, *arguments: Operand, signature: str = ""
    ) -> Operand:
        return self.call_at(kind, _find_in_python(name), *arguments, signature=signature)

    def hold(self, found: Operand) -> Operand:
        self.api(None, "Py_IncRef", found)
        return found

    def own(self, reference: Operand) -> Operand:
        """Release a new reference when the function returns. Not for use inside a branch."""
        self._owned.append(reference)
        return reference

    def release(self, *held: Operand) -> None:
        for found in held:
            self.api(None, "Py_DecRef", found)

    def build_value(self, layout: str, values: Sequence[Operand]) -> Operand:
        """A new reference to what `Py_BuildValue` makes."""
        text = pointer(self._text(layout))
        return self.api(POINTER, "Py_BuildValue", text, *values, signature="(ptr, ...)")

    def call_python(self, function: object, layout: str, values: Sequence[Operand]) -> Operand:
        """A new reference to the result of a call, whose arguments are built likewise."""
        head = self.constant(function), pointer(self._text(f"({layout})"))
        signature = "(ptr, ptr, ...)"
        return self.api(POINTER, "PyObject_CallFunction", *head, *values, signature=signature)

    # Checks

    def require(self, left: Operand, relation: str, right: Operand | int) -> None:
        right = integer(right, left.type) if isinstance(right, int) else right
        self.branch(self.compare(f"icmp {relation}", left, right), list, self._give_up)

    def _give_up(self) -> list[Operand]:
        self.release(*self._owned)
        self.leave(self.hold(self.constant(self._miss)))
        return []

    def require_result(self, result: Operand) -> Operand:
        """If an error has made it null, give up. Python will meet that error and report it."""

        def fail() -> None:
            self.api(None, "PyErr_Clear")
            self._give_up()

        self.when(self.compare("icmp eq", result, NULL), fail)
        return result

    def invoke(self, function: object, *arguments: Operand) -> Operand:
        """Call Python, for a new reference. If it raises, so does this function."""

        def fail() -> None:
            self.release(*self._owned)
            self.leave(NULL)

        result = self.call_python(function, "O" * len(arguments), arguments)
        self.when(self.compare("icmp eq", result, NULL), fail)
        return result

    def invoke_for_int(self, function: object, *arguments: Operand) -> Operand:
        value = self.api(INDEX, "PyLong_AsLongLong", result := self.invoke(function, *arguments))
        self.release(result)
        return value

    def pack(self, items: Sequence[Operand]) -> Operand:
        """Make a tuple, which the function owns."""
        made = self.api(
            POINTER, "PyTuple_Pack", integer(len(items)), *items, signature="(i64, ...)"
        )
        return self.own(self.require_result(made))

    def require_plain_frames(self) -> None:
        """No hook is evaluating Python's frames, as Dynamo's would trace what this calls."""
        state = self.api(POINTER, "PyInterpreterState_Get")
        evaluator = self.api(POINTER, "_PyInterpreterState_GetEvalFrameFunc", state)
        self.same(evaluator, pointer(_find_in_python("_PyEval_EvalFrameDefault")))

    def constant(self, value: object) -> Operand:
        self.kept.append(value)
        return pointer(id(value))

    def same(self, found: Operand, other: Operand) -> None:
        if found != other:
            self.require(found, "eq", other)

    def typed(self, found: Operand, kind: type) -> None:
        self.same(self.field(found, _HEADER - 8), self.constant(kind))

    def equal(self, found: Operand, value: object) -> None:
        def compare() -> None:
            self.typed(found, type(value))
            operands = found, self.constant(value), integer(_PY_EQ, INT)
            self.require(self.api(INT, "PyObject_RichCompareBool", *operands), "eq", 1)

        self.when(self.compare("icmp ne", found, self.constant(value)), compare)

    def unpack(self, found: Operand, count: int) -> list[Operand]:
        """The items of a tuple of this length."""
        self.require(self.api(INDEX, "PyTuple_Size", found), "eq", count)
        return [self.api(POINTER, "PyTuple_GetItem", found, integer(n)) for n in range(count)]

    def namespace(self, found: Operand) -> Operand:
        table = self.api(POINTER, "PyObject_GenericGetDict", found, NULL)
        self.release(self.require_result(table))
        return table

    # Numbers and arrays

    def bits(self, found: Operand, like: Any) -> Operand:
        """Those of a number of the same type, in the low end of a word."""
        self.typed(found, type(like))
        if type(like) is not int:
            stored = self.field(found, _HEADER, Type(f"i{8 * np.array(like).itemsize}"))
            return self.cast("zext", stored, INDEX)
        overflow = self.allocate(1)
        value = self.api(INDEX, "PyLong_AsLongLongAndOverflow", found, overflow)
        self.require(self.field(overflow, 0, INT), "eq", 0)
        return value

    def array(self, found: Operand, like: Array) -> None:
        """It differs from `like` only in its elements and where they are."""
        self.typed(found, type(like))
        self.equal(self.field(found, _DTYPE), like.dtype)
        self.require(self.field(found, _RANK, INT), "eq", like.ndim)
        for offset, numbers in ((_SHAPE, like.shape), (_STRIDES, like.strides)):
            start = self.field(found, offset)
            for dimension, number in enumerate(numbers):
                self.require(self.field(start, 8 * dimension, INDEX), "eq", number)
        mask = _ALIGNED | _WRITEABLE
        flags = self.binary("and", self.field(found, _FLAGS, INT), integer(mask, INT))
        self.require(flags, "eq", like.flags.num & mask)

    def data(self, array: Operand) -> Operand:
        return self.field(array, _DATA, INDEX)

    def new_array(self, like: Array) -> Operand:
        """Allocate an array, which the function owns."""
        head = self.constant(np.ndarray), self.hold(self.constant(like.dtype))
        layout = integer(like.ndim, INT), self._numbers(like.shape), self._numbers(like.strides)
        rest = NULL, integer(0, INT), NULL
        made = self.call_at(POINTER, _NUMPY_TABLE[_PY_ARRAY_NEW_FROM_DESCR], *head, *layout, *rest)
        return self.own(self.require_result(made))
