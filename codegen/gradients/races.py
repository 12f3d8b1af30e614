"""Keeps a grid parallel whose points add to the same elements, as reading them in reverse does."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection, Sequence

from loopcast.codegen.gradients.overwrites import may_hold
from loopcast.codegen.gradients.setting import Setting, Sizes
from loopcast.codegen.index import ONE, Index, estimate, minimum, total
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import accesses, has_own_lanes, is_update, work_of
from loopcast.codegen.ir.builder import new_range
from loopcast.codegen.ir.dependence import Dependences
from loopcast.codegen.ir.nodes import Buffer
from loopcast.codegen.ir.rewriter import OpRewriter, Results, Rewriter, map_ops
from loopcast.codegen.targets import MOST_PRIVATE_ELEMENTS

# So many points keep the threads busy. No array gets more copies than this.
_ENOUGH = 16
# A part does this many instructions for each element of its copies.
_WORK_FOR_AN_ELEMENT = 16
# For each copy, the array that it has to be added to. A copy may have a leading dimension more.
Copies = dict[Buffer, Buffer]


def settle_races(kernel: ir.Kernel, setting: Setting) -> tuple[ir.Kernel, Copies]:
    """Make each combining store a plain one where that is safe, and see to the others.

    A GPU adds atomically. On a CPU the bits may not depend on the threads, so in turn:
    a small array is left to `privatise_atomics`; stores that meet only each other, as in a
    stencil, get a copy each; the ranges along which points meet become serial loops; and if too few
    points are left then, one such range is cut into parts that have copies.
    """
    if (par := kernel.par) is None:
        return _plainly(kernel, ()), {}
    clashes, copies = _find_clashes(kernel, setting.sizes), Copies()
    is_wide_outside = max(par.ranges, key=_points) is par.ranges[0]
    atomic = [
        buffer
        for buffer in clashes
        if _is_only_combined(kernel, buffer)
        if not (setting.is_for_cpu and buffer.dtype.is_inexact)
        or (is_wide_outside and _is_small(buffer, setting.sizes))
    ]
    clashes = {buffer: spans for buffer, spans in clashes.items() if buffer not in atomic}
    for buffer in [buffer for buffer in clashes if _is_only_combined(kernel, buffer)]:
        separated, own = _separate_stores(kernel, buffer)
        if 0 < len(own) < _ENOUGH and not _find_clashes(separated, setting.sizes, [buffer, *own]):
            kernel, copies = separated, copies | own
            del clashes[buffer]
    if clashes:
        kernel, own = _narrow_grid(kernel, clashes)
        copies |= own
    return _plainly(kernel, atomic if kernel.par else ()), copies


def _is_small(buffer: Buffer, sizes: Sizes) -> bool:
    return bool(sizes.decides(MOST_PRIVATE_ELEMENTS - buffer.count * (1 + buffer.dtype.is_complex)))


def _points(span: ir.Range) -> int:
    return max(estimate(span.trips), 1)


def _is_only_combined(kernel: ir.Kernel, buffer: Buffer) -> bool:
    return all(is_update(op) for op in accesses(kernel) if op.buffer is buffer)


def _find_clashes(
    kernel: ir.Kernel, sizes: Sizes, only: Collection[Buffer] = ()
) -> dict[Buffer, list[ir.Range]]:
    """For each array that is combined into, the ranges along which points may meet in it."""
    combined = [op.buffer for op in accesses(kernel) if is_update(op)]
    par, clashes = kernel.par, dict[Buffer, list[ir.Range]]()
    assert par is not None
    body = map_ops(par.body, ir.Store, lambda op: dataclasses.replace(op, combine=None))
    for span in par.ranges:
        others = _in_order([other for other in par.ranges if other is not span], body)
        analysis = Dependences(ir.Par((span,), others), sizes.proves)
        for buffer in (x for x in analysis.buffers if x in combined and x in (only or combined)):
            if any(may_hold(found.conditions, sizes) for found in analysis.on(buffer)):
                clashes.setdefault(buffer, []).append(span)
    return clashes


def _in_order(spans: Sequence[ir.Range], body: ir.Block) -> ir.Block:
    for span in reversed(spans):
        body = ir.Block((ir.For((), span, (), body, position=body.ops[-1].position),))
    return body


def _separate_stores(kernel: ir.Kernel, buffer: Buffer) -> tuple[ir.Kernel, Copies]:
    _, *places = dict.fromkeys(op.indices for op in accesses(kernel) if op.buffer is buffer)
    copies = {place: dataclasses.replace(buffer) for place in places}

    def move(op: ir.Store) -> ir.Store:
        is_moved = op.buffer is buffer and op.indices in copies
        return dataclasses.replace(op, buffer=copies[op.indices]) if is_moved else op

    moved = dataclasses.replace(kernel, body=map_ops(kernel.body, ir.Store, move))
    return moved, dict.fromkeys(copies.values(), buffer)


def _narrow_grid(
    kernel: ir.Kernel, clashes: dict[Buffer, list[ir.Range]]
) -> tuple[ir.Kernel, Copies]:
    *axes, par = kernel.body.ops
    assert isinstance(par, ir.Par)
    serial = [span for span in par.ranges if any(span in spans for spans in clashes.values())]
    grid, body = [span for span in par.ranges if span not in serial], par.body
    cut = max(serial, key=_points)
    shared = [buffer for buffer, spans in clashes.items() if cut in spans]
    elements = max(estimate(total(buffer.count for buffer in shared)), 1)
    affordable = estimate(work_of(par, kernel.uses)) // (elements * _WORK_FOR_AN_ELEMENT)
    count = min(_ENOUGH // math.prod(map(_points, grid)), _points(cut), affordable)
    copies: dict[Buffer, Buffer] = {}
    if count > 1 and all(_is_only_combined(kernel, buffer) for buffer in shared):
        grid.insert(0, new_range("part", 0, count))
        part, share = Index.of(grid[0].variable), cut.trips.ceil_div(count) * cut.stride
        start = cut.start + part * share
        serial[serial.index(cut)] = cut._replace(start=start, stop=minimum(start + share, cut.stop))
        copies = {x: Buffer.dense(x.name, x.dtype, [ONE * count, *(x.shape or ())]) for x in shared}

        def move(op: ir.Store) -> ir.Store:
            if op.buffer not in copies:
                return op
            return dataclasses.replace(op, buffer=copies[op.buffer], indices=(part, *op.indices))

        body = map_ops(body, ir.Store, move)
    body = _in_order(serial, body)
    ops = [dataclasses.replace(par, ranges=tuple(grid), body=body)] if grid else body.ops
    narrowed = dataclasses.replace(kernel, body=ir.Block((*axes, *ops)))
    return narrowed, {copy: buffer for buffer, copy in copies.items()}


def _plainly(kernel: ir.Kernel, atomic: Collection[Buffer]) -> ir.Kernel:
    def update(r: Rewriter, op: ir.Store) -> Results:
        is_own = is_update(op) and op.buffer not in atomic and has_own_lanes(op)
        return (r.update_plainly(op) or ()) if is_own else None

    kernel = OpRewriter(ir.Store, update).run_on(kernel)
    lanes_meet = any(isinstance(op, ir.Store) and op.combine == "add" for op in accesses(kernel))
    # Threads could share out those lanes.
    return dataclasses.replace(kernel, threaded=-ONE if lanes_meet and not kernel.par else None)
