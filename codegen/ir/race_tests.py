"""Kernels that find out cheaply, as the program runs, whether a `par` is free of races."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from loopcast.codegen.dtypes import BOOL
from loopcast.codegen.index import ZERO, Index, Symbol, maximum, minimum, symbols_of
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import has_effects, written_buffers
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
    ahead = {value for op in _ahead(loop, facts) for value in op.values if not value.axes}

    def is_known(symbol: Symbol) -> bool:
        return symbol is span.variable or symbol in ahead or symbol not in facts.varying

    ranges = {
        variable: inner._replace(start=facts.expand(inner.start), stop=facts.expand(inner.stop))
        for variable, inner in facts.ranges.items()
        if variable is inner.variable and inner.axis is None
    }
    extremes = Extremes(ranges, is_known)
    touches = (op.indices for op in analysis.accesses if op.buffer is found[0].first.buffer)
    for indices in zip(*touches, strict=True):
        given = list(dict.fromkeys(map(facts.as_written, indices)))
        lows = [low for index in given if (low := extremes.lowest(index)) is not None]
        highs = [high for index in given if (high := extremes.highest(index)) is not None]
        if len(lows) == len(highs) == len(given):
            stretch = Stretch(functools.reduce(minimum, lows), functools.reduce(maximum, highs))
            if any(_is_irregular(end, span.variable, facts) for end in (*lows, *highs)):
                return stretch
    return None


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
    verdict: ir.Buffer,
) -> list[ir.Kernel]:
    """Kernels that set `verdict` if a stretch does not rise, or one list of conditions holds."""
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
