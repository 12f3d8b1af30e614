"""Dead code elimination."""

from __future__ import annotations

import dataclasses

from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import has_effects


def remove_dead_code(program: ir.Program) -> ir.Program:
    """Drop the ops and functions whose results nothing uses.

    Needs: any program. Guarantees: every op left has an effect, or feeds one or a result.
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


def _called(block: ir.Block) -> set[str]:
    return {op.function for op in block.walk() if isinstance(op, ir.Call)}


def _prune(block: ir.Block, live: set[ir.Entity]) -> ir.Block:
    live.update(block.yields)
    kept = []
    for op in reversed(block.ops):
        op = ir.with_blocks(op, lambda inner: _prune(inner, set()))
        if not live.isdisjoint(op.defines) or has_effects(op):
            live.update(op.uses)
            kept.append(op)
    return dataclasses.replace(block, ops=tuple(reversed(kept)))
