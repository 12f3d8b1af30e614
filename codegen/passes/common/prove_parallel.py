"""From a loop that is written as parallel to one that may run so."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from loopcast.codegen.errors import Position
from loopcast.codegen.index import Index
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import accesses
from loopcast.codegen.ir.dependence import Dependences, Prover, describe
from loopcast.codegen.ir.race_tests import Stretch, race_test, stretch_of
from loopcast.codegen.ir.versions import either_version, new_verdict
from loopcast.codegen.passes.common.combine_updates import combine_updates
from loopcast.codegen.passes.common.in_order import in_order
from loopcast.codegen.passes.common.widen_grid import widen_grid
from loopcast.codegen.reasons import Topic, because
from loopcast.codegen.targets import MOST_PRIVATE_ELEMENTS

T = TypeVar("T")
_INSTEAD = "write to a second array, use lc.atomic_add, or pass independent=True if they never meet"


class Context(NamedTuple):
    """What the front end knows around the loop."""

    proves: Prover
    # Whether an index is nonnegative, or None if only the running program can tell.
    decides: Callable[[Index], bool | None]
    # Whether a sum of floats may be regrouped.
    may_regroup: bool


def prove_parallel(kernel: ir.Kernel, context: Context) -> list[ir.Op]:
    """Keep a `par` only where that gives the results of running its points in order.

    Needs: a logical kernel, whose points may depend on each other. Guarantees: they
    do not, in any `par` that is left. Updates that meet become combining stores. Where sizes or
    offsets in memory decide, a test chooses as the program runs. Otherwise it becomes serial loops.

        par i { store y[i + 1] = load y[i] }    ->    for i { store y[i + 1] = load y[i] }
    """
    if kernel.par is None:
        return [kernel]
    analysis = Dependences(kernel.par, context.proves)
    stretches: list[Stretch] = []
    conditions: list[list[Index]] = []
    counters: list[ir.Atomic] = []
    for buffer in analysis.buffers:
        if not (found := list(analysis.on(buffer))):
            continue
        if (combined := _combine(kernel, buffer, context)) is not None:
            text = f"its updates of {buffer.name or 'an array'} are combined"
            because(None, Topic.PARALLEL, text, kernel.position, "the loop runs in parallel")
            return prove_parallel(combined, context)
        tickets = {analysis.ticket_of(dependence) for dependence in found}
        if len(tickets) == 1 and (ticket := tickets.pop()) is not None:
            counters.append(ticket)
            continue
        if (stretch := stretch_of(analysis, found)) is not None:
            stretches.append(stretch)
            continue
        for dependence in found:
            answers = {c: context.decides(c) for c in dependence.conditions}
            if False in answers.values():
                continue
            if None not in answers.values():
                why = f"{describe(dependence, kernel.position)}; {_INSTEAD}"
                return [ordered(in_order(kernel), why, kernel.position)]
            conditions.append([c for c, answer in answers.items() if answer is None])
    if kernel.threaded is not None:
        text = "what its atomics find would depend on the threads; independent=True allows that"
        because(None, Topic.PARALLEL, text, kernel.position, "on a CPU the loop runs in order")
    if not (stretches or conditions or counters):
        return [widen_grid(kernel)]
    tested = "each iteration's indices lie above those of the one before" if stretches else ""
    text = f"a test before it finds whether {tested or 'the iterations stay apart'}"
    because(None, Topic.PARALLEL, text, kernel.position, "the loop runs in parallel or in order")
    verdict = new_verdict()
    test = race_test(kernel, analysis, stretches, conditions, counters, verdict)
    return either_version(verdict, test, [widen_grid(kernel)], [in_order(kernel)])


def _combine(kernel: ir.Kernel, buffer: ir.Buffer, context: Context) -> ir.Kernel | None:
    combined = combine_updates(kernel, buffer)
    if combined is None or not buffer.dtype.is_inexact:
        return combined
    stores = (op for op in accesses(combined) if isinstance(op, ir.Store) and op.buffer is buffer)
    if all(op.combine == "any" for op in stores):
        return combined
    # Only private copies add floats in an order that does not depend on the threads.
    is_private = context.may_regroup and context.decides(MOST_PRIVATE_ELEMENTS - buffer.count)
    return combined if is_private else None


def ordered(answer: T, why: str, position: Position | None) -> T:
    """Say why a loop that is written as parallel runs in order."""
    return because(answer, Topic.PARALLEL, why, position, "the loop runs in order")
