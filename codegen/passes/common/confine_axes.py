"""Keeps an axis from being shared out, where its lanes pass values to each other."""

from __future__ import annotations

import dataclasses

from loopcast.codegen.index import Index
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import effects_in, ordered_accesses
from loopcast.codegen.ir.builder import new_range
from loopcast.codegen.ir.rewriter import map_kernels
from loopcast.codegen.reasons import Topic, because


def confine_axes(program: ir.Program) -> ir.Program:
    """Put the body of a serial kernel in a loop of one trip, if its lanes depend on each other.

    Needs: addresses that are not flat. Guarantees: where a kernel has loops, branches or memory of
    its own, and all its stores run along an axis that is defined at its top, no lane of that axis
    touches what another writes. Blocking gives the lanes of such an axis to different threads.

        axis j = n; for t in ... { store y[j] = load y[n - 1 - j] }    ->    for once in ... { ... }
    """
    return map_kernels(program, _confine)


def _confine(kernel: ir.Kernel) -> ir.Kernel:
    ops = kernel.body.ops
    # Fusion makes the straight kernels, and joins only what meets at the same element.
    if kernel.par or not any(op.blocks or isinstance(op, ir.Alloc | ir.Effect) for op in ops):
        return kernel
    axes = [op.axis for op in ops if isinstance(op, ir.DefineAxis)]
    if not any(effects_in(kernel) or _has_crossings(kernel, axis) for axis in axes):
        return kernel
    because(None, Topic.SERIAL, "one lane may touch an element that another writes", kernel, None)
    once = ir.For((), new_range("once", 0, 1), (), kernel.body, position=kernel.position)
    return dataclasses.replace(kernel, body=ir.Block((once,)))


def _has_crossings(kernel: ir.Kernel, axis: ir.Axis) -> bool:
    accesses = ordered_accesses(kernel)
    stores = [op for op in accesses if isinstance(op, ir.Store)]
    if not all(axis in store.axes for store in stores):
        return False  # it is not shared out anyway

    def is_own(index: Index) -> bool:
        stride = index.stride(axis)
        return bool(stride and stride.constant) and index.symbols - {axis} <= kernel.uses

    def keeps_lanes_apart(buffer: ir.Buffer) -> bool:
        places = zip(*(op.indices for op in accesses if op.buffer is buffer), strict=True)
        return any(len(set(used)) == 1 and is_own(used[0]) for used in places)

    return not all(map(keeps_lanes_apart, {store.buffer for store in stores}))
