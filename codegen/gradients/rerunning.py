"""Runs a kernel again beside its derivative, on what its arguments held when it was called."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping

from loopcast.codegen.dtypes import BOOL
from loopcast.codegen.errors import OutOfMemoryError
from loopcast.codegen.gradients.activity import active_in
from loopcast.codegen.gradients.overwrites import Overwrites
from loopcast.codegen.gradients.races import settle_races
from loopcast.codegen.gradients.setting import Setting
from loopcast.codegen.gradients.terms import heap_refusal, no_derivative, working
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.builder import GraphBuilder
from loopcast.codegen.graph.layout import new_axes, point
from loopcast.codegen.graph.nesting import writable
from loopcast.codegen.index import Index, Symbol, maximum, minimum
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import accesses, is_gathered, named_buffers, written_buffers
from loopcast.codegen.ir.nodes import Buffer
from loopcast.codegen.ir.rewriter import OpRewriter, Results, Rewriter, map_ops
from loopcast.codegen.passes.common.in_order import in_order
from loopcast.codegen.passes.common.lower_checks import lower_checks
from loopcast.codegen.passes.common.promote_temporaries import promote_temporaries
from loopcast.codegen.passes.common.remove_dead_code import computing_only

# The trips of a loop have to be known to turn it round, so its tiles are as long as uncompiled.
_TILE = 64
_MOST_WINDOWS = 32
Window = tuple[tuple[Symbol, ...], tuple[Index, ...]]


def change_of(buffer: Buffer) -> Buffer:
    """A buffer for its tangent or its cotangent."""
    return dataclasses.replace(buffer, name=f"d_{buffer.name}", dtype=working(buffer.dtype))


class Rerun:
    """`before` has each argument of a call, and `after` what the written ones have become."""

    def __init__(
        self,
        setting: Setting,
        call: g.KernelCall,
        before: Mapping[Buffer, g.Node],
        after: Mapping[Buffer, g.Node],
    ) -> None:
        self._setting, self._before, self._after = setting, before, after
        self.arguments = setting.active.buffers(call)
        self.kernel = self._prepare(call.meaning)
        self.active = active_in(self.kernel, self.arguments)
        self.overwrites = Overwrites(self.kernel, setting.sizes)
        loads = (op for op in accesses(self.kernel) if isinstance(op, ir.Load))
        self.volatile = set(filter(self.overwrites.is_overwritten, loads))
        # These are filled again, in a copy. Any other is read as the call has left it.
        self.redone = {op.buffer for op in self.volatile}.intersection(after)
        for op in accesses(self.kernel):
            if isinstance(op, ir.Atomic):
                raise no_derivative("a loop that uses what an atomic has found", op.position)
            if isinstance(op, ir.Store) and op.buffer in self.active and op.combine != "add":
                has_rivals = op.combine or any(map(is_gathered, op.indices))
                if has_rivals and (op.combine != "any" or op.value in self.active):
                    raise no_derivative("a write whose indices may repeat", op.position)

    def _prepare(self, kernel: ir.Kernel) -> ir.Kernel:
        def fix(r: Rewriter, op: ir.DefineAxis | ir.Require) -> Results:
            if isinstance(op, ir.Require):
                return () if op.error is OutOfMemoryError else None
            if op.axis.count is not None:
                return None
            new = r.builder.axis(op.axis.name, _TILE)
            r.bind_axis(op.axis, new, Index.of(new))
            return ()

        kernel = OpRewriter(ir.DefineAxis | ir.Require, fix).run_on(kernel)  # type: ignore[arg-type]
        stores = (op for op in accesses(kernel) if isinstance(op, ir.Store))
        chooses = any(op.combine in ("max", "min") and op.buffer in self.arguments for op in stores)
        is_ordered = kernel.threaded is not None and self._setting.is_for_cpu
        return in_order(kernel) if chooses or is_ordered or not kernel.par else kernel

    def run(
        self, kernel: ir.Kernel, changes: Mapping[Buffer, g.Node], wanted: list[Buffer]
    ) -> dict[Buffer, g.Node]:
        """Call a kernel that takes the arguments and some changes, for the wanted ones of those."""
        builder, given = self._setting.builder, dict(changes)
        kernel = computing_only(kernel, wanted)
        for buffer in (x for x in self._before if x in kernel.uses):
            if buffer.role is ir.Role.POOL:
                raise heap_refusal(kernel.position)
            if buffer in written_buffers(kernel):
                given[buffer] = builder.copy(self._before[buffer], buffer.dtype)
                continue
            node = (self._before if buffer in self.redone else {**self._before, **self._after})[
                buffer
            ]
            # A loop around the call then keeps only the rows that each trip reads.
            kernel, windows = _narrow(kernel, buffer, self._setting)
            given |= {buffer: node} | {x: builder.window(node, *at) for x, at in windows.items()}
        return call_kernel(self._setting, kernel, given)


def call_kernel(
    setting: Setting, kernel: ir.Kernel, given: Mapping[Buffer, g.Node], reads_once: bool = False
) -> dict[Buffer, g.Node]:
    """Call a kernel whose points may add to the same elements. Gives what each buffer becomes."""
    b, nodes = setting.builder, dict(given)
    elements: dict[Buffer, tuple[Buffer, Window]] = {}
    for buffer in given if kernel.par else ():
        own = [op for op in accesses(kernel) if op.buffer is buffer]
        if all(isinstance(op, ir.Store) and op.combine == "add" for op in own):
            # A total of its own goes into vectors.
            kernel, windows = _narrow(kernel, buffer, setting, only_elements=True)
            elements |= {element: (buffer, window) for element, window in windows.items()}
    kernel, copies = settle_races(promote_temporaries(kernel), setting)
    nodes |= {x: b.zeros(x.dtype, x.shape or ()) for x in (*elements, *copies)}
    for buffer in (x for x in named_buffers(kernel) if x in written_buffers(kernel) and x in nodes):
        nodes[buffer] = writable(b, nodes[buffer])
    nodes |= run_kernel(b, kernel, nodes, reads_once=reads_once)
    for copy, buffer in copies.items():
        parts = range(len(copy.strides) - len(buffer.strides))
        more = b.reduce("add", nodes[copy], parts) if parts else nodes[copy]
        nodes[buffer] = b.apply("add", nodes[buffer], more)
    for element, (buffer, window) in elements.items():
        whole = writable(b, nodes[buffer])
        nodes[buffer] = b.update(
            whole, *window, b.apply("add", b.window(whole, *window), nodes[element])
        )
    return nodes


def run_kernel(
    builder: GraphBuilder,
    kernel: ir.Kernel,
    nodes: Mapping[Buffer, g.Node],
    visible: Collection[Buffer] = (),
    reads_once: bool = False,
) -> dict[Buffer, g.Node]:
    """Add a call, with its checks lowered. Gives what each buffer that it writes has become."""
    arguments = tuple((x, nodes[x]) for x in named_buffers(kernel) if x in kernel.uses)
    fields = arguments, lower_checks(ir.Block((kernel,)), visible), kernel, reads_once
    return builder.run(g.KernelCall(BOOL, (), (), *fields)) if arguments else {}


def _narrow(
    kernel: ir.Kernel, buffer: Buffer, setting: Setting, only_elements: bool = False
) -> tuple[ir.Kernel, dict[Buffer, Window]]:
    """Give a buffer of its own to each part of one that is picked by indices from the host."""
    shape, proves = buffer.shape or (), setting.sizes.proves
    parts: dict[tuple[Index | None, ...], Buffer] = {}

    def pick(index: Index, size: Index) -> Index | None:
        if size == 1 or not (index.symbols <= kernel.uses and proves(size - 1)):
            return None
        # The access may stand in a branch that keeps it in range.
        is_inside = proves(index) and proves(size - 1 - index)
        return index if is_inside else minimum(maximum(index, 0), size - 1)

    def move(op: ir.Load | ir.Store) -> ir.Op:
        place = tuple(map(pick, op.indices, shape)) if op.buffer is buffer else ()
        kept = [d for d, index in enumerate(place) if index is None]
        if len(kept) == len(place) or (kept and only_elements):
            return op
        part = Buffer.dense(buffer.name, buffer.dtype, [shape[d] for d in kept], ir.Role.INOUT)
        indices = tuple(op.indices[d] for d in kept)
        return dataclasses.replace(op, buffer=parts.setdefault(place, part), indices=indices)

    body = map_ops(kernel.body, ir.Load | ir.Store, move)  # type: ignore[arg-type]
    if not 0 < len(parts) <= _MOST_WINDOWS:
        return kernel, {}
    windows = {}
    for place, part in parts.items():
        free = iter(point(axes := new_axes(part.shape or ())))
        windows[part] = axes, tuple(next(free) if index is None else index for index in place)
    return dataclasses.replace(kernel, body=body), windows
