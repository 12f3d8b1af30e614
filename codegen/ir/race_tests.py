"""Kernels that find out cheaply, as the program runs, whether a `par` is free of races."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from loopcast.codegen.dtypes import BOOL
from loopcast.codegen.index import ZERO, Compound, Index, Symbol, maximum, minimum, symbols_of
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import counted_axis, has_effects, written_buffers
from loopcast.codegen.ir.builder import new_range
from loopcast.codegen.ir.dependence import Dependence, Dependences
from loopcast.codegen.ir.extremes import Extremes
from loopcast.codegen.ir.loop_facts import LoopFacts
from loopcast.codegen.ir.rewriter import Rewriter


class Stretch(NamedTuple):
    """The lowest and the highest index at which an iteration touches one dimension of a buffer."""

    low: Index
    high: Index


def stretch_of(analysis: Dependences, found: Sequence[Dependence]) -> Stretch | None:
    """For one buffer's dependences: a stretch that may rise from each iteration to the next.

    None if the static analysis has understood its limits, or if they cannot be computed ahead.
    """
    facts, loop, span = analysis.facts, analysis.loop, analysis.loop.loop_ranges[0]
    if span.axis is not None or any(dependence.span is not span for dependence in found):
        return None
    reach = _Reach(loop, facts)
    touches = (op.indices for op in analysis.accesses if op.buffer is found[0].first.buffer)
    for indices in zip(*touches, strict=True):
        given = list(dict.fromkeys(map(facts.as_written, indices)))
        lows = [low for index in given if (low := reach.lowest(index)) is not None]
        highs = [high for index in given if (high := reach.highest(index)) is not None]
        if len(lows) == len(highs) == len(given):
            stretch = Stretch(functools.reduce(minimum, lows), functools.reduce(maximum, highs))
            if any(_is_irregular(each, span.variable, facts) for each in (*lows, *highs)):
                return stretch
    return None


class _Reach:
    """Bounds an index over one iteration, in terms of what can be computed ahead."""

    def __init__(self, loop: ir.For | ir.Par, facts: LoopFacts) -> None:
        self._facts, own = facts, loop.loop_ranges[0].variable
        ahead = {own, *(v for op in _ahead(loop, facts) for v in op.values if not v.axes)}
        self._ranges = {
            variable: span._replace(start=facts.expand(span.start), stop=facts.expand(span.stop))
            for variable, span in facts.ranges.items()
            if variable is span.variable
        }
        self._extremes = Extremes(
            self._ranges, lambda s: s in ahead or not (s in facts.varying or s in self._ranges)
        )

    def lowest(self, index: Index) -> Index | None:
        # A slice counts from the end if a tile's start is negative, which a stretch must not be.
        starts = (span.start for span in self._clipped(index))
        return self._extremes.lowest(functools.reduce(minimum, starts, self._at_end(index, False)))

    def highest(self, index: Index) -> Index | None:
        return self._extremes.highest(self._at_end(index, True))

    def _clipped(self, index: Index) -> list[ir.Range]:
        return [s for v, s in self._ranges.items() if s.axis and index.stride(v) is None]

    def _at_end(self, index: Index, is_upper: bool) -> Index:
        """In its first lanes or its last, for tiles that start from 0 or later."""
        facts, clipped = self._facts, self._clipped(index)
        for axis in (a for a in index.symbols if isinstance(a, ir.Axis) and index.stride(a) == 1):
            tile = facts.ranges.get(axis)
            if tile is not None and index.stride(tile.variable) == 1:
                index -= axis  # with it, the tile's variable runs over all of its range
            elif axis.count is not None:
                index += (_unclamped(facts.expand(axis.count), facts) - 1) * is_upper - axis
        for span in clipped:
            first, last = (Symbol(span.variable.name, 0, count=span.stop) for _ in range(2))
            self._ranges |= {first: span, last: span}
            made = {s: facts.producers.get(s) for s in index.symbols}
            counts = (s for s, op in made.items() if counted_axis(op, facts.producers) is span.axis)
            lengths = dict.fromkeys(counts, Index.of(last) + 1 - first)
            index = index.substitute({span.variable: Index.of(first), **lengths})
        return index


def _unclamped(length: Index, facts: LoopFacts) -> Index:
    """No less than a length that is positive, in a form that cancels its slice's start."""
    term = length.atom
    if isinstance(term, Compound) and term.kind in ("min", "max"):
        is_clamp = term.right == 0 if term.kind == "max" else facts.is_invariant(term.right)
        return _unclamped(term.left, facts) if is_clamp else length
    return length


def _is_irregular(index: Index, variable: Symbol, facts: LoopFacts) -> bool:
    """Whether it is read from memory, or is more than linear in the variable."""
    parts = [index, *(side for term in index.compounds for side in (term.left, term.right))]
    has_square = any(m.count(variable) > 1 for part in parts for m in part.terms)
    return has_square or not facts.varying.isdisjoint(index.symbols - {variable})


def _ahead(loop: ir.For | ir.Par, facts: LoopFacts) -> list[ir.Op]:
    """The ops of the body that give the same values before the loop has run, and are cheap."""
    found: list[ir.Op] = []
    missing: set[ir.Entity] = {*facts.written, *(s.variable for s in loop.loop_ranges[1:])}
    for op in loop.body.ops:
        is_plain = isinstance(op, ir.Locate | ir.Require) or not (has_effects(op) or op.loop_ranges)
        if is_plain and missing.isdisjoint(op.uses) and not written_buffers(op):
            found.append(op)
        elif isinstance(op, ir.Require) and op.guards_memory:
            break
        else:
            missing.update(op.defines)
    return found


def race_test(
    kernel: ir.Kernel,
    analysis: Dependences,
    stretches: Sequence[Stretch],
    conditions: Sequence[Sequence[Index]],
    counters: Sequence[ir.Atomic],
    verdict: ir.Buffer,
) -> list[ir.Kernel]:
    """Kernels that set `verdict` for a falling stretch, true conditions or a counter below 0."""
    facts, r = analysis.facts, Rewriter()
    b, span = r.builder, analysis.loop.loop_ranges[0]

    def evaluate(indices: Sequence[Index], ops: Iterable[ir.Op]) -> tuple[Index, ...]:
        needed, kept = symbols_of(indices), []
        for op in reversed(list(ops)):
            is_guard = isinstance(op, ir.Require) and op.guards_memory
            if is_guard or not needed.isdisjoint(op.defines):
                needed |= op.uses  # type: ignore[arg-type]
                kept.append(op)
        r.inline(ir.Block(tuple(reversed(kept))))
        return r.indices(indices)

    def compare_sizes() -> None:
        computed = (op for op in analysis.loop.body.walk() if isinstance(op, ir.Compute))
        invariant = [op for op in computed if op.result not in facts.varying]
        may_meet = b.const(False, BOOL)
        for each in conditions:
            least = functools.reduce(minimum, evaluate(each, invariant))
            may_meet = b.apply("or", may_meet, b.nonnegative(least))
        for counter in counters:
            start = b.load(counter.buffer, counter.indices)
            may_meet = b.apply("or", may_meet, b.apply("lt", start, b.const(0, start.dtype)))
        b.store(verdict, [], may_meet)

    def stretch_at(place: Index, stretch: Stretch) -> Stretch:
        r.symbols[span.variable] = place
        return Stretch(*evaluate(stretch, _ahead(analysis.loop, facts)))

    def compare_neighbours(place: Index) -> None:
        margins = [ZERO]
        for stretch in stretches:
            this, following = stretch_at(place, stretch), stretch_at(place + span.stride, stretch)
            margins += [this.low, this.high + 1 - this.low, following.low - 1 - this.high]
        falls = b.apply("not", b.nonnegative(functools.reduce(minimum, margins)))
        b.store(verdict, [], b.const(True, BOOL), falls, combine="any")

    def all_neighbours() -> None:
        pairs = new_range(span.variable.name, span.start, span.stop - span.stride, span.stride)
        b.par([pairs], lambda: compare_neighbours(Index.of(pairs.variable)))

    b.position = kernel.position
    b.kernel(f"{kernel.name}_test", compare_sizes)
    if stretches:
        b.position = kernel.position
        b.kernel(f"{kernel.name}_test_offsets", all_neighbours)
    return [op for op in b.outermost().ops if isinstance(op, ir.Kernel)]
