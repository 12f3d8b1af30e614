"""From a serial loop whose trips are independent to a grid."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection
from typing import NamedTuple

from loopcast.codegen.index import Index
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import is_plain, nested, written_buffers
from loopcast.codegen.ir.dependence import Dependences, Prover, describe
from loopcast.codegen.ir.extremes import Extremes
from loopcast.codegen.ir.loop_facts import LoopFacts
from loopcast.codegen.passes.common.blocking.survey import Survey
from loopcast.codegen.passes.common.lower_checks import order_obstacle
from loopcast.codegen.passes.common.spread_loops import is_spreadable
from loopcast.codegen.reasons import Topic, because
from loopcast.codegen.targets import THREADED_WORK

# A loop that surely does less than this does not repay the time that a grid takes to build.
_LEAST_WORK = 1 << 15


class Surroundings(NamedTuple):
    """What the front end knows around a kernel."""

    proves: Prover
    # Whether an index is nonnegative on some trip of the loops around it.
    reaches: Callable[[Index], bool]
    # The buffers that outlive an error.
    visible: Collection[ir.Buffer]


def thread_loops(kernel: ir.Kernel, around: Surroundings) -> ir.Kernel:
    """Make a grid of a kernel that is one serial loop, if its trips are independent.

    Needs: a logical kernel whose checks have not been lowered. Guarantees: the same bits, and a
    grid that `lower_in_order` can take, to keep the first error and the visible writes before it.

        for i { s = for k ...; store y[i] = s }    ->    par i { s = for k ...; store y[i] = s }
    """
    loop = next((op for op in kernel.body.ops if isinstance(op, ir.For | ir.While)), None)
    if loop is None:
        return kernel
    *before, last = kernel.body.ops
    written = written_buffers(loop)
    is_alone = all(isinstance(op, ir.Compute) and written.isdisjoint(op.uses) for op in before)
    if loop.results and is_spreadable(loop):
        return kernel  # it becomes a reduction, which later passes share out
    why = _carried(loop)
    if not why and not (last is loop and is_alone and isinstance(loop, ir.For)):
        why = "it shares its kernel with other work"
    if not why and ((margin := _work_beyond(loop, _LEAST_WORK)) is None or margin.bounds[1] < 0):
        why = "there is too little work to share"
    if why := why or _obstacle(loop, around):
        _say(loop, "is not threaded", why)
        return kernel
    _say(loop, "runs in parallel", "its iterations are independent")
    body = ir.Block((*before, *loop.body.ops))
    par = ir.Par(loop.loop_ranges, body, position=loop.position)
    return dataclasses.replace(kernel, body=ir.Block((par,)))


def has_inner_grid(kernel: ir.Kernel, around: Surroundings) -> bool:
    """Whether a loop inside it would repay a launch of its own, on each trip of those around it."""
    if not all(map(is_plain, kernel.body.walk())):
        return False
    # The loops that one statement makes, as over `np.ndindex`, go to the host together.
    own = {op.position for op in kernel.body.ops if op.blocks}
    inner = (op for op in kernel.body.walk() if isinstance(op, ir.For) and op.position not in own)
    for loop in (op for op in inner if not op.results):
        if (margin := _work_beyond(loop, THREADED_WORK)) is not None and around.reaches(margin):
            if not (why := _obstacle(loop, around)):
                return True
            _say(loop, "is not threaded", why)
    return False


def _say(loop: ir.For | ir.While, outcome: str, why: str) -> None:
    over = "".join(f" over {span.variable.name}" for span in loop.loop_ranges)
    because(None, Topic.THREADING, why, loop.position, f"the loop{over} {outcome}")


def _work_beyond(loop: ir.Op, limit: int) -> Index | None:
    return Survey(ir.Kernel("", ir.Block((loop,)))).cost_beyond(limit)


def _carried(loop: ir.For | ir.While) -> str:
    if isinstance(loop, ir.While):
        return "each trip decides whether there is another"
    if not loop.results:
        return ""
    names = ", ".join(filter(None, (value.name for value in loop.body.params))) or "a value"
    return f"it carries {names} from one trip to the next; lc.parallel may regroup a total"


def _obstacle(loop: ir.For | ir.While, around: Surroundings) -> str:
    """What keeps a loop that carries nothing in order, if anything does."""
    assert isinstance(loop, ir.For)
    for op in nested(loop):
        if not is_plain(op) or (isinstance(op, ir.Store) and op.combine):
            return "the order of its effects could be seen"
        if any(span.axis for span in op.loop_ranges):
            return "it runs over tiles"
    analysis = Dependences(loop, around.proves)
    for buffer in analysis.buffers:
        if (dependence := next(analysis.on(buffer), None)) is not None:
            return describe(dependence, loop.position)
    if not _has_bounded_scratch(loop, analysis.facts):
        return "each iteration makes an array whose size has no bound"
    return order_obstacle(loop, around.visible)


def _has_bounded_scratch(loop: ir.For, facts: LoopFacts) -> bool:
    extremes = Extremes(facts.ranges, lambda s: not (isinstance(s, ir.Value) or s in facts.varying))
    counts = (op.buffer.count for op in nested(loop) if isinstance(op, ir.Alloc))
    return all(extremes.highest(count) is not None for count in counts)
