"""What can be fused into a `KernelCall`: what computes its arguments, and what uses its result."""

from __future__ import annotations

from loopcast.codegen.graph import nodes as g
from loopcast.codegen.index import Index
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import accesses


def can_inline(call: g.KernelCall) -> bool:
    """Whether each load of an argument may be replaced by the work that computes the element."""
    shared = {buffer for buffer, _ in call.arguments}
    host = [op for op in call.body.ops if not isinstance(op, ir.Kernel)]
    return all(shared.isdisjoint(op.uses) for op in host)


def sole_store(call: g.KernelCall) -> ir.Store | None:
    """The store by which a one-kernel call fills a new array, if that is all that it writes."""
    [kernel, *others] = call.body.ops
    if others or not isinstance(kernel, ir.Kernel) or (par := kernel.par) is None:
        return None
    arguments = dict(call.arguments)
    touched = [op for op in accesses(kernel) if op.buffer in arguments]
    stores = [op for op in touched if isinstance(op, ir.Store)]
    if len(stores) != 1 or (store := stores[0]) not in par.body.ops:
        return None
    is_alone = sum(op.buffer is store.buffer for op in touched) == 1
    if (
        not (is_alone and isinstance(arguments[store.buffer], g.Empty))
        or store.mask
        or store.combine
    ):
        return None
    # Every index runs over its whole dimension, and every range of the grid is one of them.
    runs = {
        Index.of(span.variable) + (span.axis or 0): span.stop
        for span in par.ranges
        if span.start == 0 and (span.axis or span.step == 1)
    }
    if len(runs) < len(par.ranges):
        return None
    taken = {span.axis for span in par.ranges}
    for index, size in zip(store.indices, store.buffer.shape or (), strict=True):
        axis = index.atom
        if isinstance(axis, ir.Axis) and axis not in taken and axis.count == size:
            taken.add(axis)
        elif not (index == 0 and size == 1) and runs.pop(index, None) != size:
            return None
    return store if all(stop == 1 for stop in runs.values()) else None
