"""`.view(dtype)`: the memory of an array, as elements of another dtype. Bytes are little-endian."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from loopcast._numpy.elementwise import apply
from loopcast._symbolic import context
from loopcast._symbolic.array import Storage, TracedArray, implements
from loopcast._symbolic.operands import as_dtype
from loopcast._symbolic.scope import Memory
from loopcast._symbolic.window import Window
from loopcast.backends.arrays import kind_of
from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import DType
from loopcast.codegen.errors import InvalidValueError, UnsupportedError
from loopcast.codegen.graph.layout import Shape, new_axes, point
from loopcast.codegen.graph.nodes import Node
from loopcast.codegen.index import ONE, ZERO, Index


def _resize(shape: Shape, old: DType, new: DType) -> Shape:
    return shape if old.size == new.size else (*shape[:-1], shape[-1] * old.size // new.size)


def _reinterpret(x: Node, dtype: DType) -> Node:
    graph = context.graph()
    if x.dtype.is_complex or dtype.is_complex:
        return _reinterpret_complex(x, dtype)
    if x.dtype.bits == dtype.bits:
        return graph.bitcast(x, dtype)
    bits, wanted = graph.bitcast(x, dtypes.unsigned(x.dtype.bits)), dtypes.unsigned(dtype.bits)
    axes = new_axes(_resize(x.shape, x.dtype, dtype))
    *outer, last = point(axes)

    def piece(at: Index) -> Node:
        return graph.view(bits, axes, [*outer, at], x.layout)

    if dtype.bits < x.dtype.bits:
        count = x.dtype.size // dtype.size
        shifts = graph.cast(graph.arange(ZERO, Index.of(dtype.bits), Index.of(count)), bits.dtype)
        whole = apply(
            "shr", piece(last // count), graph.view(shifts, axes, [last % count], x.layout)
        )
        return graph.bitcast(graph.cast(whole, wanted), dtype)
    count = dtype.size // x.dtype.size
    pieces = (graph.cast(piece(last * count + n), wanted) for n in range(count))
    shifted = [apply("shl", part, n * x.dtype.bits) for n, part in enumerate(pieces)]
    return graph.bitcast(functools.reduce(functools.partial(apply, "or"), shifted), dtype)


def _reinterpret_complex(x: Node, dtype: DType) -> Node:
    """By way of the parts, which lie side by side."""
    graph = context.graph()
    if not x.shape:
        raise UnsupportedError("a 0-d array cannot be viewed as or from complex; use shape (1,)")
    floats = x if x.dtype.is_complex else _reinterpret(x, dtype.part)
    axes = new_axes(
        _resize(floats.shape, floats.dtype, x.dtype.part if x.dtype.is_complex else dtype)
    )
    *outer, last = point(axes)
    if x.dtype.is_complex:
        real, imag = (graph.view(p, axes, [*outer, last // 2], x.layout) for p in graph.parts(x))
        is_odd = graph.view(graph.arange(ZERO, ONE, Index.of(2)), axes, [last % 2], x.layout)
        return _reinterpret(apply("select", apply("ne", is_odd, 0), imag, real), dtype)
    return apply(
        "complex", *(graph.view(floats, axes, [*outer, 2 * last + n], x.layout) for n in (0, 1))
    )


def _view_as(dtype: np.dtype[Any], array: Any) -> Any:
    in_its_library = kind_of(array).allocator([0], dtype)().dtype
    return array.view(in_its_library)


class _Reinterpreted(Storage):
    """A view as another dtype, which is computed from its base and written back there."""

    base: TracedArray

    def __init__(self, base: TracedArray, dtype: DType) -> None:
        self.trace, self.input, self.base, self.dtype = base.storage.trace, None, base, dtype
        self.has_other_strides = base.storage.has_other_strides
        Memory.__init__(self, self.node)

    @property
    def node(self) -> Node:
        return _reinterpret(self.base.read(), self.dtype)

    @property
    def view_of_base(self) -> Callable[[Any], Any]:
        return functools.partial(_view_as, self.dtype.numpy)

    def write(self, window: Window, value: Node) -> None:
        base, value = self.base, context.graph().cast(value, self.dtype)
        if self.dtype.size == base.element.size:
            base.part(window).write(_reinterpret(value, base.element))
            return
        if context.scope().has_values:
            raise UnsupportedError(
                "inside a loop, a view with elements of another size cannot be written; "
                "write to the array itself"
            )
        whole = TracedArray.holding(self.node)
        TracedArray(whole.storage, window).write(value)
        base.write(_reinterpret(whole.read(), base.element))


@implements(method="view")
def view(a: TracedArray, dtype: Any = None, type: Any = None) -> TracedArray:
    if inspect.isclass(dtype) and issubclass(dtype, np.ndarray):
        dtype, type = None, dtype
    if type not in (None, np.ndarray):
        raise UnsupportedError("a view cannot be a subclass of ndarray; leave the type out")
    old, new = a.element, a.element if dtype is None else as_dtype(dtype)
    if dtype is None or a.dtype == dtype:
        return a.viewed(a.window)
    if not (a.dtype.isnative and np.dtype(dtype).isnative):
        raise UnsupportedError(
            "a view as another dtype takes native byte order on both sides; convert with astype"
        )
    strides = a.window.strides if old.size == new.size else _resize_strides(a, new)
    if a.is_scalar:
        return TracedArray.holding(_reinterpret(a.read(), new))
    base = a.viewed(a.window)
    # A chain of views would be read and written by recursion.
    if a.storage.base is not None and old.size == new.size and a.window.covers(a.storage.shape):
        base = a.storage.base
    storage = _Reinterpreted(base, new)
    return TracedArray(storage, Window.whole(storage.shape, strides), a.is_writeable)


def _resize_strides(a: TracedArray, new: DType) -> Shape:
    guards, size = context.guards(), a.element.size
    if not a.ndim:
        raise InvalidValueError("a 0-d array can be viewed only as a dtype of the same size")
    *outer, last = a.window.strides
    if not (a.window.is_empty or guards.equal(last, 1) or guards.equal(a.extents[-1], 1)):
        raise InvalidValueError(
            "to change to a dtype of another size, the last axis must be contiguous"
        )
    if not guards.equal(a.extents[-1] * size % new.size, 0):
        raise InvalidValueError(f"the bytes of the last axis are no whole number of {new.numpy}")
    for length, stride in zip(a.extents, outer, strict=False):
        if not (guards.equal(stride * size % new.size, 0) or guards.equal(length, 1)):
            raise UnsupportedError(
                f"the rows are no whole number of {new.numpy} apart; view a copy"
            )
    return (*(stride * size // new.size for stride in outer), ONE)
