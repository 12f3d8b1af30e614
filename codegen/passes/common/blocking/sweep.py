"""Builds one loop over a rolled axis, with the values that reductions and scans carry along it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from loopcast.codegen.dtypes import BOOL, I64
from loopcast.codegen.index import ONE, ZERO, Index, Symbol, estimate, maximum, minimum
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir import reducers
from loopcast.codegen.ir.analysis import combined_axes, divisions_in, flip_along, is_gathered
from loopcast.codegen.ir.builder import new_range
from loopcast.codegen.ir.nodes import Axis, Value
from loopcast.codegen.ir.rewriter import Rewriter
from loopcast.codegen.passes.common.blocking.segments import Segment, segments

# The terms in each lane of a float sum's outer and inner runs. Each run starts afresh, which
# keeps the sum about as accurate as a pairwise one.
_RUN_LENGTHS = (64 * 128, 64)
_SHORTEST_TURN = 8

State = list[Value]


class Sweep:
    """`ops` are the loop's body. `before` and `after(op)` move values from and to stashes.

    With `places`, which the rewriter puts into each index last, a constant axis that an index
    divides is cut where the quotient rises, so that each turn of the divisor has strides.
    """

    def __init__(
        self,
        rewriter: Rewriter,
        axis: Axis,
        lanes: Axis | None,
        ops: Sequence[ir.Op],
        before: Callable[[], None],
        after: Callable[[ir.Op], None],
        places: dict[Symbol, Index] | None = None,
    ) -> None:
        self.rewriter, self.builder = rewriter, rewriter.builder
        self.axis, self.lanes, self.ops = axis, lanes, ops
        self.before, self.after, self.places = before, after, places
        # Where the current turn starts, and its length.
        self.turn: tuple[Index, Index] | None = None
        self.position = ops[-1].position
        self.carrying = [op for op in ops if axis in combined_axes(op)]
        self.like: list[Value] = []
        self.sums: list[int] = []  # which carried values are float sums

    def build(self, length: Index) -> None:
        b, state = self.builder, []
        for op in self.carrying:
            b.position = op.position
            state += self._start(op, length)
        for start, stop, decided in self._segments(length):
            width = self.lanes.width if self.lanes else 1
            runs = [n * width for n in _RUN_LENGTHS if (stop - start).bounds[1] > 2 * n * width]
            state = self._turns(start, stop, runs if self.sums else [], state, decided)
        finished = iter(state)
        for op in self.carrying:
            b.position = op.position
            partial: Sequence[Value] = list(itertools.islice(finished, len(op.values)))
            if isinstance(op, ir.Reduce) and self.lanes:
                partial = b.reduce(op.reducer, partial, [self.lanes])
            if not isinstance(op, ir.Scan):
                self.rewriter.bind(op.values, partial)

    def _start(self, op: ir.Op, length: Index) -> State:
        b = self.builder
        axes = self.rewriter.axis_set(op.values[0].axes - {self.axis})
        if isinstance(op, ir.Reduce):
            # Each lane keeps its own partial result, and lanes meet once, after the loop.
            axes |= {self.lanes} if self.lanes else set()
            if op.reducer == "add" and op.results[0].dtype.is_float:
                self.sums.append(len(self.like))
        hint = "carry" if isinstance(op, ir.Scan) else "acc"
        self.like += [Value(v.dtype, axes, f"{v.name}_{hint}".lstrip("_")) for v in op.values]
        if isinstance(op, ir.Contract):
            return [self.rewriter[op.initial]]
        if isinstance(op, ir.Scan):
            return [reducers.scan_identity(b, op.reducer, op.result.dtype)]
        assert isinstance(op, ir.Reduce)
        state = reducers.identity_values(b, op.reducer, op.results)
        if position := self._rising_position(op):
            # No later element wins a tie, not even one with the identity.
            first = self.rewriter.index(position.substitute({self.axis: ZERO}))
            exists = b.nonnegative(length - 1)
            state[1] = b.apply("select", exists, b.index(first, state[1].dtype), state[1])
        return state

    def _rising_position(self, op: ir.Reduce) -> Index | None:
        """The positions of an `argmax` or `argmin`, if the loop meets them in order."""
        if op.reducer not in reducers.POSITIONAL or op.axes != (self.axis,):
            return None
        for made in self.ops:
            if isinstance(made, ir.IndexValue) and made.result is op.operands[1]:
                low, high = made.index.bounds
                fits = made.result.dtype.lowest <= low and high <= made.result.dtype.highest
                rises = made.index.stride(self.axis) == 1 and (fits or made.result.dtype is I64)
                return made.index if rises and not is_gathered(made.index) else None
        return None

    def _segments(self, length: Index) -> list[Segment]:
        # A scan takes its carry from the last lane, so only its final tile may be partial.
        if any(isinstance(op, ir.Scan) for op in self.carrying):
            return segments({}, length)
        flips: dict[ir.Op, tuple[Index, bool]] = {}
        for op in self.ops:
            if (flip := flip_along(op, self.axis)) and not ir.axes_of(flip[0]):
                flips[op] = self.rewriter.index(flip[0]), flip[1]
        return segments(flips, length)

    def _division(self) -> tuple[Index, Index] | None:
        """`first` and `divisor` of the shortest `(first + axis) // divisor` that fills a vector."""
        has_scan = any(isinstance(op, ir.Scan) for op in self.carrying)
        if self.places is None or not (self.lanes and self.axis.extent.constant) or has_scan:
            return None
        # Within a turn, such a store's lanes could no longer be told apart.
        stores = (op.indices[0] for op in self.ops if isinstance(op, ir.Store))
        if any(self.axis in at.symbols and _is_only_divided(self.axis, at) for at in stores):
            return None
        addresses = (op.indices[0] for op in self.ops if isinstance(op, ir.Load | ir.Store))
        found = [
            self.rewriter.indices((term.left - self.axis, term.right))
            for term in divisions_in(addresses)
            if not ir.axes_of(term.left - self.axis, term.right)
        ]
        first, divisor = min(found, key=lambda pair: estimate(pair[1]), default=(ZERO, ONE))
        return (first, divisor) if estimate(divisor) >= _SHORTEST_TURN else None

    def _turns(
        self, start: Index, stop: Index, runs: list[int], state: State, decided: dict[ir.Op, bool]
    ) -> State:
        if (division := self._division()) is None:
            return self._loop(start, stop, runs, state, decided)
        first, divisor = division
        span = new_range("turn", (first + start) // divisor, (first + stop).ceil_div(divisor))
        origin = divisor * span.variable - first
        self.turn, self.builder.position = (origin, divisor), self.position
        ends = maximum(start, origin), minimum(stop, origin + divisor)

        def turn(*now: Value) -> State:
            return self._loop(*ends, runs, list(now), decided)

        return list(self.builder.loop(span, state, turn, self.like))

    def _loop(
        self, start: Index, stop: Index, runs: list[int], state: State, decided: dict[ir.Op, bool]
    ) -> State:
        b, name = self.builder, self.axis.name
        b.position = self.position
        if not runs:
            span = new_range(f"{name}1" if self.lanes else name, start, stop, axis=self.lanes)
            at = Index.of(span.variable) + (self.lanes or 0)
            if self.turn and self.places is not None:
                # Only a symbol that is known to stay below the divisor drops out of a quotient.
                origin, divisor = self.turn
                place = Symbol("place", 0, divisor.bounds[1] - 1, divisor)
                self.places[place], at = at - origin, origin + place
            self.rewriter.bind_axis(self.axis, self.lanes, at)
            return list(b.loop(span, state, lambda *now: self._step(now, decided), self.like))
        span = new_range(f"{name}_run", start, stop, runs[0])
        first = Index.of(span.variable)

        def run(*now: Value) -> State:
            fresh = [b.const(0, v.dtype) if n in self.sums else v for n, v in enumerate(now)]
            last = (
                minimum(first + runs[0], stop) if (stop - start) % runs[0] != 0 else first + runs[0]
            )
            ended = self._loop(first, last, runs[1:], fresh, decided)
            return [b.apply("add", now[n], v) if n in self.sums else v for n, v in enumerate(ended)]

        return list(b.loop(span, state, run, self.like))

    def _step(self, state: Sequence[Value], decided: dict[ir.Op, bool]) -> State:
        b, carried, following = self.builder, iter(state), []
        self.before()
        for op in self.ops:
            b.position = op.position
            if op in self.carrying:
                following += self._advance(op, list(itertools.islice(carried, len(op.values))))
            elif op in decided:
                self.rewriter.bind(op.values, [b.const(decided[op], BOOL)])
            else:
                self.rewriter.visit(op)
            self.after(op)
        return following

    def _advance(self, op: ir.Op, so_far: State) -> State:
        r, b, lanes = self.rewriter, self.builder, self.lanes
        if isinstance(op, ir.Reduce):
            others = r.surviving(axis for axis in op.axes if axis is not self.axis)
            terms = b.reduce(op.reducer, r.each(op.operands), others)
            combine = reducers.combine_in_order if self._rising_position(op) else reducers.combine
            return combine(b, op.reducer, so_far, terms)
        if isinstance(op, ir.Contract):
            assert lanes is not None, "a contraction is expanded before its axis becomes serial"
            return [b.contract(r[op.left], r[op.right], lanes, so_far[0])]
        assert isinstance(op, ir.Scan)
        local = b.scan(op.reducer, r[op.operand], lanes) if lanes else r[op.operand]
        running = b.apply(op.reducer, so_far[0], local)
        r.bind(op.values, [running])
        return [b.extract(running, lanes, lanes.width - 1) if lanes else running]


def _is_only_divided(axis: ir.Axis, index: Index) -> bool:
    """Whether an index names an axis nowhere but in quotients."""
    is_direct = any(axis in atoms for atoms in index.terms)
    others = (term for term in index.compounds if term.kind != "//")
    sides = (side for term in others for side in (term.left, term.right))
    return not is_direct and all(_is_only_divided(axis, side) for side in sides)
