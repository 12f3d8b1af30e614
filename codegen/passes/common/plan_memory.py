"""Memory planning."""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict

from loopcast.codegen.dtypes import U8
from loopcast.codegen.index import ZERO, Index
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.rewriter import map_ops
from loopcast.codegen.targets import CACHE_LINE


def plan_memory(program: ir.Program) -> ir.Program:
    """Lay all temporaries in one workspace, where those that are never live together overlap.

    Needs: flat addresses, and allocations on the host only. Guarantees: nothing is allocated, and
    each temporary starts on a cache line. A slot is reused when the two sizes can be compared.

        temp a: f32[n]; ...; temp b: f32[n]    ->    temp a: f32[n] = workspace[0]; ...
                                                     temp b: f32[n] = workspace[0]
    """
    temporaries = [op.buffer for op in program.body.walk() if isinstance(op, ir.Alloc)]
    if not temporaries:
        return program
    # Time is counted in outermost host ops, so whatever a host loop uses lives through all of it.
    times: dict[ir.Entity, list[int]] = defaultdict(list)
    routines: dict[ir.Entity, ir.Op] = {
        op.label: op for op in program.body.walk() if isinstance(op, ir.Routine)
    }
    for time, op in enumerate(program.body.ops):
        done = [op, *(routines[label] for label in op.uses if label in routines)]
        inner = (o for each in done for block in each.blocks for o in block.walk())
        for entity in (*op.uses, *(o.buffer for o in inner if isinstance(o, ir.Alloc))):
            times[entity].append(time)

    sizes: list[Index] = []
    busy_until: list[int] = []
    slots: dict[ir.Buffer, int] = {}
    for buffer in sorted(temporaries, key=lambda b: times[b][:1]):
        size = (buffer.count * buffer.dtype.size).ceil_div(CACHE_LINE) * CACHE_LINE
        first, last = min(times[buffer], default=0), max(times[buffer], default=0)
        free = [slot for slot, until in enumerate(busy_until) if until < first]
        fitting = [slot for slot in free if (sizes[slot] - size).is_nonnegative()]
        growing = [slot for slot in free if (size - sizes[slot]).is_nonnegative()]
        slot = slots[buffer] = (fitting or growing or [len(sizes)])[0]
        if not fitting:
            sizes[slot : slot + 1] = [size]
        busy_until[slot : slot + 1] = [last]

    offsets = list(itertools.accumulate(sizes, initial=ZERO))
    workspace = ir.Buffer.dense("workspace", U8, [offsets[-1]])

    def place(op: ir.Alloc) -> ir.Place:
        return ir.Place(op.buffer, workspace, offsets[slots[op.buffer]], position=op.position)

    body = map_ops(program.body, ir.Alloc, place)
    return dataclasses.replace(program, body=body, workspace=workspace)
