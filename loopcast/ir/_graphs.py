"""A builder of tensor graphs, which loopcast fuses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from loopcast._options import one_of
from loopcast._symbolic.context import Trace
from loopcast._symbolic.finishing import finish_trace
from loopcast._symbolic.guards import Guards
from loopcast.codegen import dtypes, promotion
from loopcast.codegen.dtypes import Number
from loopcast.codegen.errors import InvalidAxisError, InvalidTypeError, InvalidValueError
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.layout import Shape, dense_layout, new_axes, point
from loopcast.codegen.graph.lower import lower
from loopcast.codegen.index import ZERO, Index, Symbol, estimate, product, total
from loopcast.codegen.ir.nodes import Program, row_major_strides
from loopcast.codegen.promotion import Policy
from loopcast.ir._checks import (
    Size,
    check_fits,
    check_numbers,
    check_operator,
    locate_errors,
    of_type,
    real_dtype,
    shape_of,
)


class Tensor:
    """A value of a `GraphBuilder`. It never changes."""

    def __init__(self, builder: GraphBuilder, node: g.Node) -> None:
        self._builder, self._node = builder, node

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._node.dtype.numpy

    @property
    def shape(self) -> tuple[Index, ...]:
        return self._node.shape

    def __bool__(self) -> bool:
        raise InvalidTypeError('a tensor has no truth value yet; use apply("select", ...)')

    def __repr__(self) -> str:
        return f"<Tensor {self.dtype}{list(self.shape)}>"


class GraphBuilder:
    """Each method checks its operands, and gives a tensor whose dtype and shape are known."""

    def __init__(self, name: str = "graph", *, promotion: str = "numpy") -> None:
        self._name = name
        # Patterns choose their kernels as if each size had this value.
        self._typical: dict[Symbol, int] = {}
        self._trace = Trace(Policy(one_of("promotion", promotion, Policy)), Guards(self._typical))
        self._graph, self._is_finished = self._trace.graph, False

    def _node(self, operand: Tensor | Index | Number) -> g.Node:
        if self._is_finished:
            raise InvalidValueError("this graph is finished; make another builder")
        if isinstance(operand, Index):
            return self._graph.size(shape_of([operand], self._typical)[0])
        if type(operand) in (bool, int, float):
            return self._graph.constant(operand)  # type: ignore[arg-type]
        if (tensor := of_type(operand, Tensor, "a tensor or a Python number"))._builder is not self:
            raise InvalidValueError(f"{tensor} belongs to another builder")
        return tensor._node

    def _array(self, operand: Tensor) -> g.Node:
        node = self._node(operand)
        return self._graph.cast(node, dtypes.strong(node.dtype))

    def _axes(self, axes: Sequence[int], rank: int) -> list[int]:
        if not isinstance(axes, list | tuple):
            raise InvalidTypeError(f"a list of axes is needed, not {axes!r}")
        found = [axis % rank for axis in axes if type(axis) is int and -rank <= axis < rank]
        if len(set(found)) != len(axes):
            raise InvalidAxisError(
                f"{tuple(axes)} are not different axes of a tensor of rank {rank}"
            )
        return found

    # Parameters

    def size(self, name: str) -> Index:
        """A length that each call chooses. Sizes and ints combine with `+`, `*` and `//`."""
        size = Index.of(symbol := Symbol(name, 0))
        self._typical[symbol] = estimate(size)
        return size

    @locate_errors
    def input(self, name: str, dtype: DTypeLike, shape: Sequence[Size]) -> Tensor:
        sizes = shape_of(shape, self._typical)
        layout = row_major_strides(sizes), dense_layout(sizes)
        return Tensor(self, self._graph.input(name, real_dtype(dtype), sizes, *layout))

    # Operations

    @locate_errors
    def constant(self, value: Number, dtype: DTypeLike) -> Tensor:
        check_fits(value, real_dtype(dtype))
        return self.cast(Tensor(self, self._node(value)), dtype)

    @locate_errors
    def cast(self, operand: Tensor, dtype: DTypeLike) -> Tensor:
        return Tensor(self, self._graph.cast(self._node(operand), real_dtype(dtype)))

    @locate_errors
    def apply(self, operator: str, *operands: Tensor | Index | Number) -> Tensor:
        """An elementwise operator. Operands broadcast and promote as NumPy's do."""
        check_operator(operator, operands)
        nodes = list(map(self._node, operands))
        shape = _broadcast([node.shape for node in nodes])
        spread = (self._spread(node, shape) if node.shape else node for node in nodes)
        result = self._graph.apply(operator, *spread)
        assert isinstance(result, g.Elementwise)
        check_numbers(operator, operands, result.signature)
        return Tensor(self, result)

    @locate_errors
    def broadcast(self, operand: Tensor, shape: Sequence[Size]) -> Tensor:
        node, sizes = self._array(operand), shape_of(shape, self._typical)
        if _broadcast([node.shape, sizes]) != sizes:
            raise InvalidValueError(f"{operand} cannot be broadcast to {sizes}")
        return Tensor(self, self._spread(node, sizes))

    def _spread(self, node: g.Node, shape: Shape) -> g.Node:
        if node.shape == shape:
            return node
        axes = new_axes(shape)
        pairs = zip(node.shape, point(axes)[len(shape) - len(node.shape) :], strict=True)
        at = [ZERO if size == 1 else coordinate for size, coordinate in pairs]
        return self._graph.view(node, axes, at, dense_layout(shape))

    @locate_errors
    def transpose(self, operand: Tensor, order: Sequence[int]) -> Tensor:
        node = self._array(operand)
        if len(order := self._axes(order, len(node.shape))) != len(node.shape):
            raise InvalidAxisError(f"an order lists every axis of {operand}")
        axes, layout = new_axes(node.shape), tuple(node.layout[d] for d in order)
        return Tensor(self, self._graph.view(node, [axes[d] for d in order], point(axes), layout))

    @locate_errors
    def reshape(self, operand: Tensor, shape: Sequence[Size]) -> Tensor:
        node, sizes = self._array(operand), shape_of(shape, self._typical)
        if product(sizes) != product(node.shape):
            raise InvalidValueError(f"{operand} cannot be reshaped to {sizes}")
        axes = new_axes(sizes)
        flat = total(c * s for c, s in zip(point(axes), row_major_strides(sizes), strict=True))
        steps = zip(row_major_strides(node.shape), node.shape, strict=True)
        at = [flat // stride % size for stride, size in steps]
        return Tensor(self, self._graph.view(node, axes, at, dense_layout(sizes)))

    @locate_errors
    def reduce(self, reducer: str, operand: Tensor, axes: Sequence[int]) -> Tensor:
        """Reduce with "add", "mul", "max" or "min". The axes are dropped."""
        node = self._array(operand)
        combine = self._graph.reduce if _is_extremum(reducer) else self._graph.accumulate
        return Tensor(self, combine(reducer, node, sorted(self._axes(axes, len(node.shape)))))

    @locate_errors
    def scan(self, reducer: str, operand: Tensor, axis: int) -> Tensor:
        node = self._array(operand)
        _is_extremum(reducer)
        return Tensor(self, self._graph.scan(reducer, node, self._axes([axis], len(node.shape))[0]))

    @locate_errors
    def matmul(self, left: Tensor, right: Tensor) -> Tensor:
        """Multiply stacks of matrices. Narrow dtypes widen, as in `lc.dot`."""
        nodes = a, b = self._array(left), self._array(right)
        if min(len(a.shape), len(b.shape)) < 2 or a.shape[-1] != b.shape[-2]:
            raise InvalidValueError(f"{left} and {right} are not matrices that can be multiplied")
        stack = _broadcast([a.shape[:-2], b.shape[:-2]])
        dtype = promotion.common_dtype([a.dtype, b.dtype], self._trace.policy)
        operands = (self._spread(self._graph.cast(x, dtype), stack + x.shape[-2:]) for x in nodes)
        return Tensor(self, self._graph.matmul(*operands))

    @locate_errors
    def finish(self, *outputs: Tensor) -> Program:
        """Make the program. It takes the inputs in their order, and its outputs are row-major."""
        nodes = list(map(self._array, outputs))
        stored = [self._graph.copy(node, node.dtype, dense_layout(node.shape)) for node in nodes]
        self._is_finished = True
        return lower(finish_trace(self._trace, self._name, self._typical, stored))


def _is_extremum(reducer: str) -> bool:
    return one_of("reducer", reducer, ("add", "mul", "max", "min")) in ("max", "min")


def _broadcast(shapes: Sequence[Shape]) -> Shape:
    """Find the common shape. A size matches only itself and 1, since it may be anything."""
    result = []
    for d in range(-max(map(len, shapes)), 0):
        sizes = {shape[d] for shape in shapes if len(shape) >= -d and shape[d] != 1}
        if len(sizes) > 1:
            raise InvalidValueError(f"the shapes {', '.join(map(str, shapes))} do not broadcast")
        result.append(sizes.pop() if sizes else Index.of(1))
    return tuple(result)
