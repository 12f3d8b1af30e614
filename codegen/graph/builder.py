"""Builds a tensor graph. Front ends check shapes; dtypes are decided here, as each node is made."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from loopcast.codegen import dtypes, promotion
from loopcast.codegen.dtypes import BOOL, F64, I64, WEAK_INT, DType
from loopcast.codegen.errors import (
    InvalidValueError,
    LoopcastError,
    OutOfRangeError,
    Position,
    UnsupportedError,
)
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.layout import Layout, Shape, dense_layout, following, new_axes, point
from loopcast.codegen.graph.nodes import Node
from loopcast.codegen.index import ONE, ZERO, Index, Symbol, maximum, minimum, product, total
from loopcast.codegen.ir.analysis import written_buffers
from loopcast.codegen.ir.folding import holds
from loopcast.codegen.ir.nodes import Buffer, Value
from loopcast.codegen.ir.reducers import POSITIONAL
from loopcast.codegen.operators import Array
from loopcast.codegen.promotion import Policy

N = TypeVar("N", bound=Node)

# More parts than this are written one by one, instead of being chosen between for each element.
_MOST_SELECTED_PARTS = 8


class GraphBuilder:
    def __init__(self, policy: Policy, locate: Callable[[], Position | None]) -> None:
        self.policy, self._locate = policy, locate
        self.nodes: list[Node] = []
        # An array of indices is swept once, however many gathers take it.
        self._fetched_extremes: dict[Node, list[Index]] = {}

    def add(self, node: N) -> N:
        node.position = self._locate()
        self.nodes.append(node)
        return node

    @contextlib.contextmanager
    def collecting(self) -> Iterator[list[Node]]:
        """Put the nodes that the block adds in a list of their own."""
        outer = self.nodes, self._fetched_extremes
        self.nodes, self._fetched_extremes = [], {}
        try:
            yield self.nodes
        finally:
            self.nodes, self._fetched_extremes = outer

    @contextlib.contextmanager
    def located(self, position: Position | None) -> Iterator[None]:
        outer, self._locate = self._locate, lambda: position
        yield
        self._locate = outer

    # Sources

    def input(
        self, name: str, dtype: DType, shape: Shape, strides: Shape, layout: Layout
    ) -> g.Input:
        return self.add(g.Input(dtype, shape, layout, strides, name=name))

    def empty(self, dtype: DType, shape: Shape, layout: Layout | None = None) -> Node:
        return self.add(g.Empty(dtype, shape, layout or dense_layout(shape)))

    def constant(self, value: complex, dtype: DType | None = None) -> Node:
        """Add a constant. With no dtype it is weak, like a Python number."""
        if isinstance(value, complex):
            parts = (self.constant(part, F64) for part in (value.real, value.imag))
            return self.cast(self.apply("complex", *parts), dtype or dtypes.WEAK_COMPLEX)
        return self.add(g.Constant(dtype or dtypes.of_number(value), (), (), value))

    def parameter(self, name: str, dtype: DType) -> g.Parameter:
        return self.add(g.Parameter(dtype, (), (), Value(dtype, name=name), name=name))

    def size(self, size: Index) -> Node:
        if size.constant is not None:
            return self.constant(size.constant)
        return self.add(g.Indices(WEAK_INT, (), (), (), size))

    def arange(self, start: Index, step: Index, count: Index) -> Node:
        axes = new_axes((count,))
        return self.add(g.Indices(I64, (count,), (1,), axes, start + step * point(axes)[0]))

    def memory(self, buffer: Buffer, layout: Layout, is_constant: bool = False) -> Node:
        """An array that the program around this graph has."""
        assert buffer.shape is not None
        fields = (buffer.dtype, buffer.shape, layout, buffer.strides, buffer)
        return self.add(g.Input(*fields, name=buffer.name, is_constant=is_constant))

    # The host

    def fetch(self, scalar: Node) -> Value:
        value = Value(scalar.dtype, name=scalar.name)
        self.add(g.Fetch(BOOL, (), (), scalar, value))
        return value

    def check(
        self,
        index: Index,
        size: Index,
        dimension: int | None,
        cause: str = "",
        error: type[LoopcastError] = InvalidValueError,
    ) -> None:
        self.add(g.Check(BOOL, (), (), index, size, dimension, cause, error))

    def refuse(self, failed: Node, cause: str, error: type[LoopcastError]) -> None:
        """Stop the program with an error if any element of an array of bools is true."""
        anywhere = self.reduce("or", failed, range(len(failed.shape)))
        self.check(Index.of(self.fetch(self.cast(anywhere, I64))), ONE, None, cause, error)

    def run(self, statement: g.Statement) -> dict[Buffer, Node]:
        """Add a call, a loop or a branch. Gives what each argument that it writes has become."""
        written = _written_by(self.add(statement))
        return {
            buffer: self.add(g.Written(x.dtype, x.shape, x.layout, x, statement, name=x.name))
            for buffer, x in statement.arguments
            if buffer in written
        }

    def external(
        self,
        name: str,
        function: Callable[..., Sequence[Array]],
        arguments: Sequence[Node],
        results: Sequence[tuple[DType, Shape, Layout]],
    ) -> list[Node]:
        call = self.add(g.External(BOOL, (), (), function, tuple(arguments), name=name))
        return [self.add(g.Received(*result, call)) for result in results]

    # Elementwise

    def apply(self, operator: str, *operands: Node) -> Node:
        shape = max((operand.shape for operand in operands), key=len)
        zero_dim = tuple(not operand.shape for operand in operands)
        taken, dtype = promotion.resolve(
            operator, tuple(operand.dtype for operand in operands), self.policy, zero_dim
        )
        layout = following(shape, (operand.layout for operand in operands))
        return self.add(g.Elementwise(dtype, shape, layout, operator, operands, taken))

    def copy(self, operand: Node, dtype: DType, layout: Layout | None = None) -> Node:
        layout = layout or following(operand.shape, [operand.layout])
        return self.add(g.Cast(dtype, operand.shape, layout, operand))

    def pack(self, operand: Node) -> Node:
        """Store a copy in row-major order."""
        shape = operand.shape
        return self.add(g.Packed(operand.dtype, shape, dense_layout(shape), operand))

    def cast(self, operand: Node, dtype: DType) -> Node:
        return operand if operand.dtype is dtype else self.copy(operand, dtype)

    def parts(self, z: Node) -> tuple[Node, Node]:
        """The real and the imaginary part of a complex node."""
        return self.copy(z, z.dtype.part), self.apply("imag", z)

    def squared_modulus(self, x: Node) -> Node:
        if not x.dtype.is_complex:
            return self.apply("mul", x, x)
        return self.apply("add", *map(self.squared_modulus, self.parts(x)))

    def bitcast(self, operand: Node, dtype: DType) -> Node:
        if BOOL in (operand.dtype, dtype):
            return self.cast(operand, dtype)
        layout = following(operand.shape, [operand.layout])
        return self.add(g.Bitcast(dtype, operand.shape, layout, operand))

    # Movement

    def view(
        self,
        operand: Node,
        axes: Sequence[Symbol],
        coordinates: Sequence[Index],
        layout: Layout,
        lookups: Sequence[tuple[Symbol, Node]] = (),
    ) -> Node:
        shape = tuple(axis.count or ZERO for axis in axes)
        fields = (operand, tuple(axes), tuple(coordinates), tuple(lookups))
        return self.add(g.View(operand.dtype, shape, layout, *fields))

    def window(self, operand: Node, axes: Sequence[Symbol], coordinates: Sequence[Index]) -> Node:
        """A view whose layout follows from its coordinates."""
        ranks = list(zip(operand.layout, coordinates, strict=True))
        layout = tuple(max([0, *(r for r, c in ranks if axis in c.symbols)]) for axis in axes)
        return self.view(operand, axes, coordinates, layout)

    def zeros(self, dtype: DType, shape: Shape, layout: Layout | None = None) -> Node:
        zero = self.spread(self.constant(0, dtype), shape)
        return self.copy(zero, dtype, following(shape, [layout or ()]))

    def spread(self, operand: Node, shape: Shape, dimensions: Sequence[int] = ()) -> Node:
        """Broadcast to `shape`, among whose dimensions the operand's own are `dimensions`."""
        axes, ranks = new_axes(shape), dict(zip(dimensions, operand.layout, strict=True))
        layout = tuple(ranks.get(d, 0) for d in range(len(shape)))
        return self.view(operand, axes, point(axes[d] for d in dimensions), layout)

    def checked_index(self, index: Node, size: Index, dimension: int, wraps: bool = True) -> Node:
        """Indices, made ready for a gather. Negative ones count from the end, or are refused."""
        always_fits = _is_natural(index.dtype) and index.dtype.highest < size.bounds[0]
        # The extremes of no indices are identities. Then 0 is held against a size of at least 1.
        has_any = product(minimum(length, 1) for length in index.shape)
        extremes = [] if always_fits else self._extremes(index)
        if not (wraps or _is_natural(index.dtype)):
            cause = f"an index for axis {dimension} is negative; only subscripts count from the end"
            self.check(minimum(extremes[0] * has_any, 0) - 1, ONE, None, cause, OutOfRangeError)
            extremes = extremes[1:]
        for found in extremes:
            self.check(found * has_any, size + 1 - has_any, dimension)
        return self.from_start(index, size) if wraps else self.cast(index, I64)

    def _extremes(self, index: Node) -> list[Index]:
        if index not in self._fetched_extremes:
            # The largest uint64 numbers count as negative, as in NumPy.
            values = self.cast(index, I64) if index.dtype.bits == 64 else index
            reducers = ("max",) if _is_natural(index.dtype) else ("min", "max")
            everywhere = range(len(index.shape))
            extremes = [self.cast(self.reduce(r, values, everywhere), I64) for r in reducers]
            self._fetched_extremes[index] = [Index.of(self.fetch(found)) for found in extremes]
        return self._fetched_extremes[index]

    def from_start(self, index: Node, size: Index) -> Node:
        """Indices that are in range, with none left that counts from the end."""
        if _is_natural(index.dtype):
            return self.cast(index, I64)
        index = self.cast(index, I64)
        wrapped = self.apply("add", index, self.size(size))
        return self.apply("select", self.apply("lt", index, self.constant(0)), wrapped, index)

    def concatenate(self, parts: Sequence[Node], dimension: int) -> Node:
        dtype = promotion.common_dtype([part.dtype for part in parts], self.policy)
        first, length = parts[0].shape, total(part.shape[dimension] for part in parts)
        shape = (*first[:dimension], length, *first[dimension + 1 :])
        layout = following(shape, (part.layout for part in parts))
        parts = [self.cast(part, dtype) for part in parts if part.shape[dimension] != 0]
        if 0 < len(parts) <= _MOST_SELECTED_PARTS:
            return self.add(g.Concatenate(dtype, shape, layout, tuple(parts), dimension))
        result, start = self.empty(dtype, shape, layout), ZERO
        for part in parts:
            axes = new_axes(part.shape)
            at = [c + start * (d == dimension) for d, c in enumerate(point(axes))]
            result = self.update(result, axes, at, part)
            start += part.shape[dimension]
        return result

    def update(
        self, base: Node, axes: Sequence[Symbol], coordinates: Sequence[Index], value: Node
    ) -> Node:
        """Write `value`, which has the shape of `axes`, into `base`."""
        if value is base or not isinstance(value, g.Elementwise) or value.dtype is not base.dtype:
            # Fusion may have to store the value first, so it is a node with memory of its own.
            value = self.copy(value, base.dtype)
        fields = (base, value, tuple(axes), tuple(coordinates))
        return self.add(g.Update(base.dtype, base.shape, base.layout, *fields, name=base.name))

    # Reductions

    def reduce(
        self, reducer: str, operand: Node, dimensions: Sequence[int], dtype: DType | None = None
    ) -> Node:
        _check_reducer(reducer, operand.dtype)
        kept = [d for d in range(len(operand.shape)) if d not in dimensions]
        shape = tuple(operand.shape[d] for d in kept)
        layout = following(shape, [tuple(operand.layout[d] for d in kept)])
        dtype = I64 if reducer in POSITIONAL else dtype or operand.dtype
        return self.add(g.Reduce(dtype, shape, layout, operand, reducer, tuple(dimensions)))

    def matmul(self, left: Node, right: Node) -> Node:
        """Multiply matrices of one dtype and the same leading dimensions. Narrow dtypes widen."""
        if left.dtype.is_complex:
            (a, b), (c, d) = self.parts(left), self.parts(right)
            real = self.apply("sub", self.matmul(a, c), self.matmul(b, d))
            imag = self.apply("add", self.matmul(a, d), self.matmul(b, c))
            return self.apply("complex", real, imag)
        shape, dtype = (*left.shape[:-1], right.shape[-1]), promotion.contraction_dtype(left.dtype)
        return self.add(g.MatMul(dtype, shape, dense_layout(shape), left, right))

    def sum_of_products(self, product: g.MatMul) -> Node:
        rank = len(product.shape) + 1
        shape, batch = (*product.left.shape, product.shape[-1]), list(range(rank - 3))
        left = self.spread(self.cast(product.left, product.dtype), shape, range(rank - 1))
        right = self.spread(
            self.cast(product.right, product.dtype), shape, [*batch, rank - 2, rank - 1]
        )
        return self.reduce("add", self.apply("mul", left, right), [rank - 2])

    def _terms(self, operand: Node, dtype: DType) -> tuple[Node, DType]:
        """The terms of a sum or product that gives `dtype`, and the dtype that accumulates them."""
        if dtype.is_half and not holds(dtype, operand.dtype):
            operand = self.cast(operand, dtype)
        return operand, promotion.accumulator_dtype(dtype)

    def accumulate(
        self, reducer: str, operand: Node, dimensions: Sequence[int], dtype: DType | None = None
    ) -> Node:
        """A sum or a product."""
        dtype = dtype or promotion.reduction_dtype("sum", operand.dtype, self.policy)
        terms, working = self._terms(operand, dtype)
        return self.cast(self.reduce(reducer, terms, dimensions, working), dtype)

    def scan(self, reducer: str, operand: Node, dimension: int, dtype: DType | None = None) -> Node:
        _check_reducer(reducer, operand.dtype)
        if reducer in ("add", "mul"):
            dtype = dtype or promotion.reduction_dtype("cumsum", operand.dtype, self.policy)
        terms, working = self._terms(operand, dtype := dtype or operand.dtype)
        layout = following(terms.shape, [terms.layout])
        running = self.add(g.Scan(working, terms.shape, layout, terms, reducer, dimension))
        return self.cast(running, dtype)

    def _average(
        self, terms: Node, dimensions: Sequence[int], dtype: DType, less: Node | int
    ) -> Node:
        count = product(terms.shape[d] for d in dimensions)
        if isinstance(less, int):
            divisor = self.size(maximum(count - less, 0))
        else:
            spare = self.apply("sub", self.size(count), less)
            divisor = self.cast(self.apply("max", spare, self.constant(0)), dtype)
        return self.apply("div", self.reduce("add", terms, dimensions, dtype), divisor)

    def mean(self, operand: Node, dimensions: Sequence[int], dtype: DType | None = None) -> Node:
        dtype = dtype or promotion.reduction_dtype("mean", operand.dtype, self.policy)
        terms, working = self._terms(operand, dtype)
        return self.cast(self._average(terms, dimensions, working, 0), dtype)

    def variance(
        self,
        operand: Node,
        dimensions: Sequence[int],
        dtype: DType | None = None,
        correction: Node | int = 0,
        root: bool = False,
    ) -> Node:
        """Add a variance, in two passes so that a large mean does not drown the spread."""
        dtype = dtype or promotion.reduction_dtype("var", operand.dtype, self.policy)
        working = promotion.accumulator_dtype(dtype)
        if operand.dtype.is_complex:
            working = dtypes.complex_holding(working)
        terms, kept = self.cast(operand, working), range(len(operand.shape))
        mean = self._average(terms, dimensions, working, 0)
        mean = self.spread(mean, terms.shape, [d for d in kept if d not in dimensions])
        squares = self.squared_modulus(self.apply("sub", terms, mean))
        variance = self._average(squares, dimensions, working.part, correction)
        return self.cast(self.apply("sqrt", variance) if root else variance, dtype)


def _check_reducer(reducer: str, dtype: DType) -> None:
    if dtype.is_complex and reducer != "add":
        raise UnsupportedError(f"{reducer} over complex numbers is not supported; take np.abs")


def _written_by(statement: g.Statement) -> set[Buffer | None]:
    if isinstance(statement, g.KernelCall):
        return set().union(*map(written_buffers, statement.body.ops))
    assert isinstance(statement, g.Control)
    updates = (x for body in statement.bodies for x in body.nodes if isinstance(x, g.InPlace))
    written = {update.base.buffer for update in updates if isinstance(update.base, g.Input)}
    return written.union(statement.results if isinstance(statement, g.Call) else ())


def _is_natural(dtype: DType) -> bool:
    """Whether no index of this dtype is negative."""
    return dtype.is_integer and not dtype.is_signed and dtype.bits < 64
