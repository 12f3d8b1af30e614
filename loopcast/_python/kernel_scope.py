"""Operations on arrays inside a kernel, where each becomes loop IR as soon as it is done.

Every array gets memory. `promote_temporaries` then keeps most of them in values instead.
"""

from __future__ import annotations

import contextlib
import functools
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence

from loopcast._python.tiles import Tiles
from loopcast._symbolic.context import Trace
from loopcast._symbolic.scope import LENGTHS_DIFFER, Memory, Scope
from loopcast._symbolic.window import Window
from loopcast.codegen.dtypes import I64
from loopcast.codegen.errors import (
    InvalidValueError,
    LoopcastError,
    OutOfRangeError,
    UnsupportedError,
)
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.builder import GraphBuilder
from loopcast.codegen.graph.elements import Elements
from loopcast.codegen.graph.layout import Shape, axis_name
from loopcast.codegen.graph.nodes import Node
from loopcast.codegen.graph.uses import Use, Uses
from loopcast.codegen.index import ZERO, Index, Symbol, minimum, product
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import is_computed
from loopcast.codegen.ir.builder import Builder
from loopcast.codegen.ir.nodes import Axis, Value

# An operation on this many elements deserves a launch of its own.
_LARGE = 1 << 14


class NeedsHostError(Exception):
    """A loop holds parallel work or an external call, so it cannot be one kernel."""


class _Builder(GraphBuilder):
    def __init__(self, trace: Trace, scope: KernelScope) -> None:
        super().__init__(trace.policy, trace.locate)
        self._scope = scope

    def fetch(self, scalar: Node) -> Value:
        return self._scope.value_of(scalar)

    def check(
        self,
        index: Index,
        size: Index,
        dimension: int | None,
        cause: str = "",
        error: type[LoopcastError] = InvalidValueError,
    ) -> None:
        scope, b = self._scope, self._scope.builder
        if dimension is None:
            passed = b.nonnegative(minimum(index + size, size - 1 - index))
            scope.fail_if(b.apply("not", passed), cause, error)
        else:
            passed = scope.locate(index, size, dimension)[1]
        scope.mask = b.both(scope.mask, passed)

    def _extremes(self, index: Node) -> list[Index]:
        # Here a node stands for memory that may change, and a value belongs to its block.
        self._fetched_extremes.clear()
        return super()._extremes(index)

    def refuse(self, failed: Node, cause: str, error: type[LoopcastError]) -> None:
        anywhere = self.reduce("or", failed, range(len(failed.shape))) if failed.shape else failed
        self._scope.refuse(anywhere, cause, error)


class KernelScope(Scope):
    has_values = True

    def __init__(self, trace: Trace, is_parallel: bool) -> None:
        super().__init__(_Builder(trace, self), trace.guards, trace.scope)
        self.trace, self.is_parallel = trace, is_parallel
        # Whether the current line is in a `par`.
        self.is_grid = False
        self.builder = Builder()
        # Whether the checks of the operation in progress have passed.
        self.mask: Value | None = None
        # For each checked index: whether it was in range, and whether loads need to know.
        self._passed: dict[Symbol, tuple[Value, bool]] = {}
        # They last as long as the block that made them.
        self._axes: ChainMap[Index, tuple[Axis, ...]] = ChainMap()
        self._tiled: set[Axis] = set()
        self.tiles = Tiles()
        self._undoing = contextlib.ExitStack()
        self._stored: dict[Memory, Value] = {}
        # Says whether a range check may be left to a test before the loop.
        self.defer: Callable[[Index, Index], bool] | None = None

    def block(self, body: Callable[[], Sequence[Value] | None], *params: Value) -> ir.Block:
        with self._nested():
            return self.builder.block(lambda *_: body(), params)

    @contextlib.contextmanager
    def _nested(self) -> Iterator[None]:
        outer = self._axes, self._undoing
        self._axes, self._undoing = self._axes.new_child(), contextlib.ExitStack()
        try:
            with self._undoing:
                yield
        finally:
            (self._axes, self._undoing), self.mask = outer, None

    def set_in_this_block(self, number: object, **known: object) -> None:
        self._undoing.callback(vars(number).update, {name: vars(number)[name] for name in known})
        vars(number).update(known)

    # Axes

    @property
    def is_in_tile(self) -> bool:
        return any(axis in self._tiled for axes in self._axes.values() for axis in axes)

    def tile_length(self, span: ir.Range) -> Index:
        """From now on a dimension of this length runs along the tile's axis."""
        assert span.axis is not None
        self.tiles.begin(span)
        self._tiled.add(span.axis)
        # A length that is a constant can be reshaped, but all arrays of that length share axes.
        if span.step and not span.may_have_tail and span.step not in self._axes:
            self._axes[span.step] = (span.axis,)
            return span.step
        [count] = self.builder.reduce("add", [self.builder.const(1, I64)], [span.axis])
        count.low, count.high = 1, span.axis.width if span.step else ir.WIDEST_TILE
        count.name = f"{span.axis.name}_length"
        length = minimum(count, span.stop - span.variable)
        self._axes[length] = (span.axis,)
        return length

    def axis(self, length: Index, taken: Sequence[Index]) -> Index:
        """Equal lengths share an axis where they can, so that values pass from line to line."""
        if length == 1:
            return ZERO
        pool, used = self._axes.get(length, ()), ir.axes_of(*taken)
        if (axis := next((a for a in pool if a not in used), None)) is None:
            axis = self.builder.axis(
                axis_name(len(self._axes) + len(pool) + 1), self._bounded(length)
            )
            self._axes[length] = (*pool, axis)
        return Index.of(axis)

    def _bounded(self, length: Index) -> Index:
        """With a bound that passes can see, where it depends on values."""
        highest = self.guards.extremes.highest(length) if is_computed(length) else None
        return length if highest is None else minimum(length, highest)

    def _place(self, shape: Shape) -> tuple[Index, ...]:
        if not self.is_parallel:
            self.check_small(shape)
        at: list[Index] = []
        for length in shape:
            at.append(self.axis(length, at))
        return tuple(at)

    def check_small(self, shape: Shape) -> None:
        largest = self.guards.extremes.highest(product(shape))
        if largest is not None and self.guards.at_least(largest, _LARGE):
            raise NeedsHostError

    def require_host(self, name: str, why: str) -> None:
        if self.is_in_tile:
            raise UnsupportedError(
                f"{name} {why}, so it cannot stand in a loop over lc.tiles; "
                "call it before or after, or loop over a range"
            )
        raise NeedsHostError(f"{name} {why}")

    # Memory

    def hold(self, memory: Memory, node: Node) -> None:
        b, at = self.builder, self._place(node.shape)
        value = None if isinstance(node, g.Empty) else _Evaluator(self).of(node, at)
        shape = tuple(map(self._bounded, node.shape))
        memory.buffer = ir.Buffer(node.name, node.dtype, shape, node.strides, ir.Role.TEMP)
        b.emit(ir.Alloc(memory.buffer, position=node.position))
        if value is not None:
            self._stored[memory] = value
            b.store(memory.buffer, at, value)
        self.mask = None

    def write(self, memory: Memory, window: Window, value: Node) -> None:
        self.store(
            self.graph.view(self.contents(memory), window.axes, window.coordinates, ()), value
        )

    def store(self, target: Node, value: Node, combine: str | None = None) -> None:
        """`target` is a view of memory."""
        at, buffer, indices, [stored] = self._address(target, [value])
        stored = self.builder.broadcast(stored, ir.axes_of(*at)) if combine else stored
        self.builder.store(buffer, indices, stored, self.allowed(indices, True), combine)
        self.mask = None

    def update(self, target: Node, action: str, operands: Sequence[Node], old: Memory) -> None:
        """Update a view of memory atomically, and put what was found in `old`."""
        b, (at, buffer, indices, [value, *expected]) = self.builder, self._address(target, operands)
        value, mask = b.broadcast(value, ir.axes_of(*at)), self.allowed(indices, True)
        b.store(old.buffer, at, b.atomic(buffer, indices, value, mask, action, *expected))
        self.mask = None

    def _address(
        self, target: Node, operands: Sequence[Node]
    ) -> tuple[tuple[Index, ...], ir.Buffer, list[Index], list[Value]]:
        """The axes of a view, where its elements lie, and the operands' values along them."""
        evaluator, at = _Evaluator(self), self._place(target.shape)
        values = [evaluator.of(operand, at) for operand in operands]
        *lookups, element = evaluator.uses.operands(Use(target, at))
        for lookup in lookups:
            evaluator.value(lookup, target.position)
        assert isinstance(element.node, g.Input) and element.node.buffer is not None
        return at, element.node.buffer, list(map(evaluator.index, element.at)), values

    def allowed(self, indices: Sequence[Index], is_store: bool) -> Value | None:
        symbols = sorted({s for index in indices for s in index.symbols}, key=lambda s: s.key)
        checks = (self._passed[symbol] for symbol in symbols if symbol in self._passed)
        masks = (passed for passed, guards_loads in checks if is_store or guards_loads)
        return functools.reduce(self.builder.both, masks, self.mask)

    def name(self, memory: Memory, name: str) -> None:
        if memory.buffer.role is ir.Role.TEMP and not memory.buffer.name:
            memory.buffer.name = name
            if (value := self._stored.get(memory)) and self.builder.constant_of(value) is None:
                value.name = value.name or name

    # Numbers

    def value_of(self, scalar: Node) -> Value:
        return _Evaluator(self).of(scalar, ())

    def fetch_index(self, scalar: Node) -> Index:
        value = self.value_of(scalar)
        known = self.builder.constant_of(value)
        return Index.of(value if known is None else int(known))

    # Checks

    def locate(self, index: Index, size: Index, dimension: int) -> tuple[Value, ...]:
        if is_checked := self.trace.checks_indices:
            self.trace.may_raise(OutOfRangeError)
        self.builder.position = self.trace.locate()
        return self.builder.locate(index, size, dimension if is_checked else None)

    def fail_if(
        self, failed: Value, cause: str, error: type[LoopcastError], guards_memory: bool = False
    ) -> None:
        self.trace.may_raise(error)
        self.builder.position = self.trace.locate()
        self.builder.require(failed, cause, error, guards_memory)

    def refuse(
        self, failed: Node, cause: str, error: type[LoopcastError], guards_memory: bool = False
    ) -> None:
        self.fail_if(self.value_of(failed), cause, error, guards_memory)

    def checked(self, index: Index, size: Index, dimension: int) -> Index:
        if self.defer is not None and self.defer(index, size):
            return index
        place, inside = self.locate(index, size, dimension)
        self._passed[place] = inside, not self.guards.proves(size - 1)
        return Index.of(place)

    def takes_to_fit(self, start: Index, stop: Index, size: Index) -> bool:
        return self.tiles.take_to_fit(start, stop, size)

    def give_up_clipping(self, length: Index) -> None:
        self.tiles.give_up_clipping(length)

    def require_equal(self, a: Index, b: Index) -> None:
        self.tiles.give_up_clipping(a, b)
        builder = self.builder
        same = builder.apply("eq", builder.index(a), builder.index(b))
        self.fail_if(builder.apply("not", same), LENGTHS_DIFFER, InvalidValueError)
        self.mask = builder.both(self.mask, same)

    def check_margin(self, margin: Index, cause: str, guards_memory: bool = False) -> None:
        self.fail_if(self.builder.nonnegative(-margin - 1), cause, InvalidValueError, guards_memory)


class _Evaluator(Elements):
    def __init__(self, scope: KernelScope) -> None:
        super().__init__(scope.builder, Uses())
        self.scope = scope

    def of(self, node: Node, at: tuple[Index, ...]) -> Value:
        value = self.value(Use(node, at), self.scope.trace.locate())
        self.builder.position = self.scope.trace.locate()
        return self.builder.cast(value, node.dtype)

    def is_given(self, node: Node) -> bool:
        return isinstance(node, g.Input | g.Empty | g.Reduce | g.Scan | g.MatMul | g.InPlace)

    def given(self, use: Use) -> Value:
        b, scope, (node, at, guards) = self.builder, self.scope, use
        match node:
            case g.Input(buffer=ir.Buffer() as buffer):
                return self.load(buffer, use, scope.allowed([self.index(c) for c in at], False))
            case g.Empty():
                return b.const(0, node.dtype)
            case g.Scan():
                operand = self.value(Use(node.operand, at, guards), node.position)
                return self.combine(node, operand, ir.in_order(ir.axes_of(at[node.dimension])))
            case g.Reduce():
                inner = list(at)
                for d in node.dimensions:
                    inner.insert(d, scope.axis(node.operand.shape[d], inner))
                operand = self.value(Use(node.operand, tuple(inner), guards), node.position)
                along = [axis for d in node.dimensions for axis in ir.axes_of(inner[d])]
                return self.combine(node, operand, along)
            case g.MatMul():
                return self.product(node, at)
        raise UnsupportedError(
            "inside a loop at most 8 arrays can be joined; assign them to slices"
        )

    def product(self, node: g.MatMul, at: tuple[Index, ...]) -> Value:
        b, scope, (*batch, row, column) = self.builder, self.scope, at
        if not scope.is_parallel:
            scope.check_small((*node.left.shape, node.shape[-1]))
        inner = scope.axis(node.left.shape[-1], at)
        left = self.value(Use(node.left, (*batch, row, inner)), node.position)
        right = self.value(Use(node.right, (*batch, inner, column)), node.position)
        b.position = node.position
        if not isinstance(axis := inner.atom, Axis):
            return b.apply("mul", b.cast(left, node.dtype), b.cast(right, node.dtype))
        return b.contract(left, right, axis, b.const(0, node.dtype), node.left.dtype)
