"""Products of floats, in NumPy's order. Unlike a sum, one that is regrouped has another answer."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from loopcast._numpy.shapes import moveaxis, reshape, transpose
from loopcast._symbolic import context
from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.run_time import python_int
from loopcast.codegen.dtypes import F16, F32
from loopcast.codegen.graph.layout import following, memory_order
from loopcast.codegen.graph.nodes import Node
from loopcast.codegen.graph.registry import Operation, lowerings
from loopcast.codegen.index import maximum, product


def walking_order(a: TracedArray) -> list[int]:
    """The dimensions that NumPy's loops walk, from the outermost inward."""
    guards = context.guards()
    order = memory_order([following(a.extents, [a.window.layout(guards)])])
    steps = [maximum(s, -s) for d in order if (s := a.window.strides[d]) != 0]
    for outer, inner in itertools.pairwise(steps):
        if guards.is_known(outer, inner):
            guards.at_least(outer, inner)  # strides in another order need another trace
    return order


def multiply_along(factors: Node, order: Sequence[int], along: Sequence[int], first: Node) -> Node:
    """`first` times the factors along some dimensions, which are walked in this order."""
    guards, shape = context.guards(), factors.shape
    kept, reduced = ([d for d in order if (d in along) is side] for side in (False, True))
    run, working = reduced, factors.dtype
    if working is F16:
        # NumPy rounds only where its innermost loop ends, if that loop is along the factors.
        inward = (d for d in reversed(order) if not guards.equal(shape[d], 1))
        if innermost := list(itertools.takewhile(along.__contains__, inward)):
            run, working = innermost, F32
    groups = *([d] for d in kept), [d for d in reduced if d not in run], run
    sizes = [python_int(product(shape[d] for d in group)) for group in groups]
    lines = reshape(transpose(TracedArray.holding(factors, False), [*kept, *reduced]), sizes)
    [multiply] = lowerings(Operation.PRODUCT_IN_ORDER)
    totals = multiply(lines, TracedArray.holding(first, False), working.numpy)
    return _as_new(transpose(totals, [kept.index(d) for d in sorted(kept)]))


def multiply_running(factors: Node, dimension: int) -> Node:
    lines = moveaxis(TracedArray.holding(factors, False), dimension, -1)
    [multiply] = lowerings(Operation.RUNNING_PRODUCT)
    return _as_new(moveaxis(multiply(lines), -1, dimension))


def _as_new(view: TracedArray) -> Node:
    node = view.read()
    return context.graph().copy(node, node.dtype)
