"""From updates of memory to combining stores."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from loopcast.codegen import dtypes
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import accesses, is_gathered
from loopcast.codegen.ir.nodes import Buffer, Value
from loopcast.codegen.ir.rewriter import OpRewriter, Results, Rewriter
from loopcast.codegen.passes.common.remove_dead_code import without_dead_code

# What both processors and GPUs can do atomically.
_NARROWEST_ATOMIC = 32


def combine_updates(kernel: ir.Kernel, buffer: Buffer) -> ir.Kernel | None:
    """Make the stores to a buffer combining ones, if they only add, or store one constant.

    Needs: a logical kernel. Guarantees: the same results, but that sums of floats are regrouped,
    and no two accesses to the buffer conflict. It gives None if the buffer has other uses.

        old = load c[k]; store c[k] = add(old, w)    ->    store c[k] add= w
        store seen[k] = true                         ->    store seen[k] any= true
    """
    touches = [op for op in accesses(kernel) if op.buffer is buffer]
    finder = _Finder(kernel, buffer)
    stores = [op for op in touches if isinstance(op, ir.Store)]
    if any(op.values for op in stores):
        return None
    constants = {finder.constant(op.value) for op in stores if not op.combine}
    if stores == touches and len(constants) == 1 and None not in constants:
        updates = {op: _Update(None, op.combine or "any", op.value, False) for op in stores}
    elif buffer.dtype.bits >= _NARROWEST_ATOMIC:
        updates = {op: update for op in stores if (update := finder.update(op))}
    else:
        return None
    accounted = {*updates, *(update.load for update in updates.values())}
    if not accounted.issuperset(touches) or len({u.reducer for u in updates.values()}) != 1:
        return None

    def combine(r: Rewriter, op: ir.Store) -> Results:
        if op not in updates:
            return None
        b, (_, reducer, term, is_negated) = r.builder, updates[op]
        value = b.cast(r[term], op.buffer.dtype)
        value = b.broadcast(b.apply("neg", value) if is_negated else value, r.axis_set(op.axes))
        b.store(r.buffer(op.buffer), r.indices(op.indices), value, r[op.mask], reducer)
        return ()

    return without_dead_code(OpRewriter(ir.Store, combine).run_on(kernel))


class _Update(NamedTuple):
    load: ir.Load | None
    reducer: str
    term: Value
    is_negated: bool


class _Finder:
    def __init__(self, kernel: ir.Kernel, buffer: Buffer) -> None:
        ops, self.buffer = list(kernel.body.walk()), buffer
        blocks = [kernel.body, *(block for op in ops for block in op.blocks)]
        self.producers = {value: op for op in ops for value in op.values}
        self.siblings = {op: block.ops for block in blocks for op in block.ops}
        self.users = Counter(used for block in blocks for used in block.yields)
        for op in ops:
            own = op.uses.difference(*(block.uses for block in op.blocks))
            own |= frozenset(op.initial if isinstance(op, ir.For | ir.While) else ())
            self.users.update(used for used in own if isinstance(used, Value))

    def constant(self, value: Value) -> str | None:
        op = self.producers.get(value)
        if isinstance(op, ir.Cast | ir.Broadcast):
            inner = self.constant(op.operand)
            return inner and f"{inner} as {value.dtype}"
        return dtypes.exact_text(op.value) if isinstance(op, ir.Const) else None

    def source(self, value: Value) -> ir.Op | None:
        """What computes it, behind casts that lose nothing of an element, if nothing else asks."""
        dtype, own = dtypes.strong(value.dtype), self.buffer.dtype
        if self.users[value] != 1 or dtype.category != own.category or dtype.bits < own.bits:
            return None
        op = self.producers.get(value)
        return self.source(op.operand) if isinstance(op, ir.Cast) and op.kind == "cast" else op

    def update(self, store: ir.Store) -> _Update | None:
        if store.combine:
            return _Update(None, store.combine, store.value, False)
        step = self.source(store.value)
        if not isinstance(step, ir.Apply) or step.operator not in ("add", "sub"):
            return None
        is_negated = step.operator == "sub"
        for old, term in (step.operands, step.operands[::-1])[: 1 if is_negated else 2]:
            load = self.source(old)
            if isinstance(load, ir.Load) and old is not term and self.is_pair(load, store):
                return _Update(load, "add", term, is_negated)
        return None

    def is_pair(self, load: ir.Load, store: ir.Store) -> bool:
        """Whether the store puts back the load's elements, each from one lane, and undisturbed."""
        ops = self.siblings[store]
        if load not in ops or (load.buffer, load.indices) != (store.buffer, store.indices):
            return False
        # Of lanes that meet at one element NumPy keeps the last, where combining would count all.
        if any(map(is_gathered, store.indices)):
            return False
        return all(
            store.buffer not in op.uses for op in ops[ops.index(load) + 1 : ops.index(store)]
        )
