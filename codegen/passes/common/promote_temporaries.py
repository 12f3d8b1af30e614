"""From variables in memory to SSA values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from loopcast.codegen.index import Index
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import written_buffers
from loopcast.codegen.ir.nodes import Axis, Buffer, Value
from loopcast.codegen.ir.rewriter import Results, Rewriter
from loopcast.codegen.passes.common.remove_dead_code import without_dead_code


def promote_temporaries(kernel: ir.Kernel, only_scalars: bool = False) -> ir.Kernel:
    """Keep in values each temporary that is always read and written whole, along the same axes.

    Needs: a logical kernel with scalar conditions. Guarantees: the same results. Loops carry such
    a temporary, and branches yield it.

        temp s: f32[]; store s[] = zero         s = for j in range(0, n) carry(so_far = zero) {
        for j in range(0, n) {            ->      yield add(so_far, x)
          store s[] = add(load s[], x) }        }
    """
    found = {t: axes for t, axes in _find_promotable(kernel).items() if not (only_scalars and axes)}
    return without_dead_code(_Promoter(found).run_on(kernel))


def _find_promotable(kernel: ir.Kernel) -> dict[Buffer, ir.Axes]:
    defined: set[Axis] = set()
    visible: dict[Buffer, frozenset[Axis]] = {}
    places: dict[Buffer, set[tuple[Index, ...] | None]] = defaultdict(set)
    for op in kernel.body.walk():
        if isinstance(op, ir.DefineAxis):
            defined.add(op.axis)
        elif isinstance(op, ir.Alloc):
            visible[op.buffer] = frozenset(defined)
        elif isinstance(op, ir.Load | ir.Store):
            is_plain = op.mask is None and not (isinstance(op, ir.Store) and op.combine)
            places[op.buffer].add(op.indices if is_plain else None)
    found = {}
    for buffer, axes in visible.items():
        place, *others = places[buffer] or {()}
        if place is not None and not others and all(i == 0 or i.atom in axes for i in place):
            found[buffer] = ir.axes_of(*place)
    return found


class _Promoter(Rewriter):
    def __init__(self, promoted: dict[Buffer, ir.Axes]) -> None:
        super().__init__()
        self.promoted = promoted
        self.contents: dict[Buffer, Value] = {}

    def rewrite(self, op: ir.Op) -> Results:
        b = self.builder
        match op:
            case ir.Alloc(buffer) if buffer in self.promoted:
                self.contents[buffer] = b.const(0, buffer.dtype)
            case ir.Load() if op.buffer in self.promoted:
                return self.contents[op.buffer]
            case ir.Store() if op.buffer in self.promoted:
                self.contents[op.buffer] = b.cast(self[op.value], op.buffer.dtype)
            case ir.For() | ir.While() | ir.If():
                return self.control(op)
            case _:
                return super().rewrite(op)
        return None

    def control(self, op: ir.For | ir.While | ir.If) -> Sequence[Value]:
        written, own = written_buffers(op) & op.uses, len(op.results)
        changed = [buffer for buffer in self.contents if buffer in written]
        before = [self.contents[buffer] for buffer in changed]
        like = self.carried(op.results)
        like += [Value(t.dtype, self.axis_set(self.promoted[t]), t.name) for t in changed]

        def run(block: ir.Block, arguments: Sequence[Value], state: Sequence[Value]) -> list[Value]:
            self.contents.update(zip(changed, state, strict=True))
            return [*self.enter(block, arguments), *(self.contents[buffer] for buffer in changed)]

        results: Sequence[Value]
        if isinstance(op, ir.If):
            arms = (lambda: run(op.then, (), before), lambda: run(op.otherwise, (), before))
            results = self.builder.branch(self[op.condition], *arms, like)
        else:
            initial = [*self.each(op.initial), *before]
            results = self.loop_like(op, initial, lambda *v: run(op.body, v[:own], v[own:]), like)
        self.contents.update(zip(changed, results[own:], strict=True))
        return results[:own]
