"""Triton's interpreter, mended where it differs from compiled code.

This is the only module that touches Triton's private API. Every patch is undone on the way out,
so that one process can both interpret and compile.
"""

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import numpy as np
import triton.language as tl
from triton.runtime import JITFunction, interpreter

from loopcast.backends.triton.spelling import LIBDEVICE_FUNCTIONS, type_name
from loopcast.codegen import operators
from loopcast.codegen.dtypes import ARRAY_DTYPES, BOOL, I64, DType, Number
from loopcast.codegen.errors import OutOfRangeError
from loopcast.codegen.operators import Array

_TYPES = {dtype: getattr(tl, type_name(dtype).removeprefix("tl.")) for dtype in ARRAY_DTYPES}
_DTYPES = {triton_type.name: dtype for dtype, triton_type in _TYPES.items()}
_Builder, _builder = interpreter.InterpreterBuilder, interpreter.interpreter_builder
# Takes the addresses that a mask lets through, the size of an element, and whether it is a store.
Watcher = Callable[[Array, int, bool], None]
# Which arguments are the pointers and the mask, and whether it reads (False) or writes (True).
_ACCESSES: list[tuple[Any, ...]] = [
    ("create_masked_load", 0, 1, False),
    ("create_masked_store", 0, 2, True),
    ("create_atomic_rmw", 1, 3, False, True),
    ("create_atomic_cas", 0, None, False, True),
]


@contextlib.contextmanager
def interpreting(module: dict[str, Any]) -> Iterator[None]:
    """Within this, the body of a `@triton.jit` function of the module runs as plain Python."""
    module.update(range=_range, libdevice=_LIBDEVICE)
    with contextlib.ExitStack() as stack:
        # Triton patches the language modules that a function can see: `tl`, and then `tl.core`.
        for function in (scalar, tl.standard.sum.fn):
            stack.callback(interpreter._patch_lang(function).restore)
        for owner, name, mended in _MENDS:
            stack.enter_context(mock.patch.object(owner, name, mended))
        yield


def run_grid(program: Callable[[], None], count: int, watcher: Watcher) -> None:
    """Run each program in turn, and show the watcher every access before it is made."""

    def watch(name: str, pointer_at: int, mask_at: int | None, *stores: bool) -> Callable[..., Any]:
        method = getattr(_builder, name)

        def access(*arguments: Any, **options: Any) -> Any:
            pointers = arguments[pointer_at]
            used = pointers.data if mask_at is None else pointers.data[arguments[mask_at].data]
            size = max(pointers.get_element_ty().primitive_bitwidth // 8, 1)
            for is_store in stores if used.size else ():
                watcher(used, size, is_store)
            return method(*arguments, **options)

        return access

    methods: dict[str, Any] = {name: watch(name, *how) for name, *how in _ACCESSES}
    with mock.patch.multiple(_builder, **methods):
        _builder.set_grid_dim(count, 1, 1)
        for number in range(count):
            _builder.set_grid_idx(number, 0, 0)
            program()


def confine_to(spans: Sequence[tuple[int, int]]) -> Watcher:
    """A watcher that refuses an access that leaves these spans of memory."""

    def check(addresses: Array, size: int, _is_store: bool) -> None:
        low, high = addresses.min(), addresses.max() + size
        if not any(start <= low and high <= stop for start, stop in spans):
            raise OutOfRangeError("a kernel reached outside its arrays")

    return check


def scalar(value: Number, dtype: DType) -> Any:
    """Make a typed argument, since the interpreter ignores annotations."""
    return tl.tensor(_encode(np.array([value], dtype.numpy), dtype), _TYPES[dtype])


def pointer(address: int, dtype: DType) -> Any:
    kind = tl.pointer_type(_TYPES[dtype])
    return tl.tensor(interpreter.TensorHandle(np.array([address], np.uint64), kind), kind)


# The interpreter holds a bfloat16 as its bits, and would compute on those.


def _dtype(handle: Any) -> DType:
    return _DTYPES[handle.dtype.scalar.name]


def _decode(handle: Any) -> Array:
    return np.asarray(handle.data).view(_dtype(handle).numpy)


def _encode(data: Array, dtype: DType) -> Any:
    held_as = interpreter._get_np_dtype(_TYPES[dtype])
    return interpreter.TensorHandle(data.astype(dtype.numpy).view(held_as), _TYPES[dtype])


def _cast(_: Any, source: Any, target: Any, *_rounding: Any) -> Any:
    return _encode(_decode(source), _DTYPES[target.scalar.name])


def _dot(_: Any, left: Any, right: Any, initial: Any, *_precision: Any) -> Any:
    a, b = (_decode(side).astype(initial.data.dtype) for side in (left, right))
    return _encode(a @ b + initial.data, _dtype(initial))


def _binary_op(builder: Any, *arguments: Any, unmended: Any = _Builder.binary_op) -> Any:
    """Give a comparison the type bool. The interpreter would keep that of its operands."""
    result = unmended(builder, *arguments)
    return _encode(result.data, BOOL) if result.data.dtype == np.bool_ else result


def _all_ones(_: Any, kind: Any) -> Any:
    return _encode(np.array([-1]), _DTYPES[kind.name])


def _evaluate(name: str, *handles: Any) -> Any:
    dtype = _dtype(handles[0])
    return _encode(operators.evaluate(name, list(map(_decode, handles)), dtype), dtype)


def _libdevice_function(name: str, *operands: Any) -> Any:
    """Evaluate an operator by its own meaning, since the interpreter has no libdevice."""
    if len(operands) == 2:
        operands = tl.broadcast(*operands)
    return tl.tensor(_evaluate(name, *(x.handle for x in operands)), operands[0].type)


_LIBDEVICE = types.SimpleNamespace(
    **{f: functools.partial(_libdevice_function, name) for name, f in LIBDEVICE_FUNCTIONS.items()}
)


def _range(*limits: Any) -> Iterator[Any]:
    """A `range` of int64s in a kernel. A Python int would divide and convert differently."""
    numbers = range(*(x.handle.data.item() if isinstance(x, tl.tensor) else x for x in limits))
    in_kernel = any(isinstance(limit, tl.tensor) for limit in limits)
    return (scalar(number, I64) if in_kernel else number for number in numbers)


def _sum(op: Any, operand: Any) -> Any:
    """Sum in a tree, as a GPU does, and in the operand's dtype.

    NumPy would add a block's rows in order, and widen, after which Triton 3.6 refuses to wrap.
    """
    data = operand.handle.data
    data = data.reshape(-1) if op.axis is None else np.moveaxis(data, op.axis, 0)
    while len(data) > 1:
        data = data[: len(data) // 2] + data[len(data) // 2 :]
    return op.to_tensor(data[0], operand.dtype)


def _scan_blocks(op: Any, operand: Any) -> Array:
    """A scan in log2(n) steps on whole blocks. The interpreter makes one call for each lane."""
    data: Array = np.moveaxis(operand.handle.data, op.axis, 0).copy()
    for distance in (1 << n for n in range((len(data) - 1).bit_length())):
        earlier, later = data[:-distance], data[distance:]
        # Flat and padded, since the extents of a block are powers of two.
        sides = [op.to_tensor(np.resize(x, data.size), operand.dtype) for x in (earlier, later)]
        later[...] = op.combine_fn.fn(*sides).handle.data[: later.size].reshape(later.shape)
    return np.moveaxis(data, 0, op.axis)


def _scan(op: Any, operands: Sequence[Any]) -> list[Any]:
    return [op.to_tensor(_scan_blocks(op, operands[0]), operands[0].dtype)]


def _reduce(op: Any, operands: Sequence[Any]) -> list[Any]:
    return [op.to_tensor(_scan_blocks(op, operands[0]).take(-1, op.axis), operands[0].dtype)]


_MENDS: list[tuple[Any, str, Callable[..., Any]]] = [
    (JITFunction, "__call__", lambda function, *args, **kwargs: function.fn(*args, **kwargs)),
    (_Builder, "cast_impl", _cast),
    (_Builder, "create_fp_to_fp", _cast),
    (_Builder, "create_dot", _dot),
    (_Builder, "binary_op", _binary_op),
    (_Builder, "get_all_ones_value", _all_ones),
    (_Builder, "create_fma", lambda _, *handles: _evaluate("fma", *handles)),
    (interpreter.ReduceOps, "sum", _sum),
    (interpreter.ScanOps, "generic_scan", _scan),
    (interpreter.ReduceOps, "generic_reduce", _reduce),
]
