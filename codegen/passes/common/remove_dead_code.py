"""Dead code elimination."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import compress
from typing import Any

from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import has_effects, written_buffers
from loopcast.codegen.reachability import reachable

_Needs = dict[ir.Entity | ir.Op, list[ir.Entity | ir.Op]]


def remove_dead_code(program: ir.Program) -> ir.Program:
    """Drop the ops, carried values and functions whose results nothing uses.

    Needs: any program. Guarantees: every op left has an effect, or feeds one or a result.
    An atomic whose old value is not needed is a combining store.
    """
    live: set[ir.Entity] = {symbol for result in program.results for symbol in result.symbols}
    body = _prune(program.body, live)
    called = _called(body)
    functions: list[ir.Function] = []
    for function in reversed(program.functions):
        if function.name in called:
            functions.insert(0, dataclasses.replace(function, body=_prune(function.body, set())))
            called |= _called(functions[0].body)
    return dataclasses.replace(program, body=body, functions=tuple(functions))


def without_dead_code(kernel: ir.Kernel) -> ir.Kernel:
    return dataclasses.replace(kernel, body=_prune(kernel.body, set()))


def computing_only(kernel: ir.Kernel, wanted: Collection[ir.Buffer]) -> ir.Kernel:
    """Drop all that some buffers do not need, from a kernel that is known to end without error.

    The checks that keep accesses in range stay.
    """
    needs: _Needs = defaultdict(list)
    for op in kernel.body.walk():
        for inner in (inner for block in op.blocks for inner in block.ops):
            needs[inner].append(op)
        for buffer in written_buffers(op) if not op.blocks else ():
            needs[buffer].append(op)
    guards = (op for op in kernel.body.walk() if isinstance(op, ir.Require) and op.guards_memory)
    live = _reach(kernel.body, [*wanted, *guards], needs)
    return dataclasses.replace(kernel, body=_sweep(kernel.body, live))


def _called(block: ir.Block) -> set[str]:
    return {op.function for op in block.walk() if isinstance(op, ir.Call)}


def _prune(block: ir.Block, results: set[ir.Entity]) -> ir.Block:
    roots = [*results, *block.yields, *filter(has_effects, block.walk())]
    return _sweep(block, _reach(block, roots, defaultdict(list)))


def _sweep(block: ir.Block, live: set[ir.Entity | ir.Op]) -> ir.Block:
    def sweep(block: ir.Block, kept: Sequence[bool]) -> ir.Block:
        ops = (sweep_op(op) if op.blocks else plain(op) for op in block.ops if op in live)
        params, yields = (tuple(compress(values, kept)) for values in (block.params, block.yields))
        return ir.Block(tuple(ops), params, yields)

    def plain(op: ir.Op) -> ir.Op:
        if not isinstance(op, ir.Atomic) or op.expected or op.result in live:
            return op
        fields = op.buffer, op.indices, op.value, op.mask, op.combine
        return ir.Store(*fields, position=op.position)

    def sweep_op(op: ir.Op) -> ir.Op:
        kept = [value in live for value in op.values]
        op = ir.with_blocks(op, lambda inner: sweep(inner, kept))
        if all(kept):
            return op
        fields = (name for name in ("results", "initial") if hasattr(op, name))
        fewer: dict[str, Any] = {name: tuple(compress(getattr(op, name), kept)) for name in fields}
        return dataclasses.replace(op, **fewer)

    return dataclasses.replace(block, ops=sweep(block, ()).ops)


def _reach(block: ir.Block, roots: list[Any], needs: _Needs) -> set[ir.Entity | ir.Op]:
    """The ops and entities that the roots need, through the block and through `needs`."""
    for op in block.walk():
        for entity in op.defines:
            needs[entity].append(op)
        if not op.blocks:
            needs[op] += op.uses
            continue
        # A carried or yielded value is needed only where its own result or parameter is.
        header = ir.with_blocks(op, lambda _: ir.Block(()))
        if isinstance(header, ir.For | ir.While):
            header = dataclasses.replace(header, initial=())
        needs[op] += [*header.uses, *op.values[:1] * isinstance(op, ir.While)]
        for number, result in enumerate(op.values):
            needs[result] += [inner.yields[number] for inner in op.blocks]
            if isinstance(op, ir.For | ir.While):
                needs[result].append(op.initial[number])
                needs[op.body.params[number]].append(result)
    return reachable(roots, needs)
