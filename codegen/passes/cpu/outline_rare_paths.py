"""The long way through a math routine, which few arguments take."""

from __future__ import annotations

import dataclasses

from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.rewriter import Rewriter

# In ops. A shorter arm takes no time to build.
_LONG_ARM = 60


def outline_rare_paths(program: ir.Program) -> ir.Program:
    """Have a function call a rare copy of itself instead of taking a long arm.

    Needs: the output of `expand_math`, whose routines branch only to mend unusual lanes.
    Guarantees: the same bits. The arm is then built once, and not wherever the function is inlined.

        sin(x) { r = if huge { ... }; rest }   ->   sin(x) { if huge { sin_rare(x) } else { rest } }
    """
    functions = tuple(each for function in program.functions for each in _outline(function))
    is_same = len(functions) == len(program.functions)
    return program if is_same else dataclasses.replace(program, functions=functions)


def _outline(function: ir.Function) -> list[ir.Function]:
    body = function.body
    mends = (op for op in body.ops if isinstance(op, ir.If) and not op.condition.axes)
    branch = next((op for op in mends if len(list(op.then.walk())) >= _LONG_ARM), None)
    if branch is None or function.is_rare:
        return [function]
    rare = dataclasses.replace(function, name=f"{function.name}_rare", is_rare=True)
    r, at = Rewriter(), body.ops.index(branch)
    b = r.builder

    def usual() -> list[ir.Value]:
        r.bind(branch.results, r.inline(branch.otherwise))
        return list(r.inline(ir.Block(body.ops[at + 1 :], (), body.yields)))

    def short(*params: ir.Value) -> tuple[ir.Value, ...]:
        r.enter(ir.Block(body.ops[:at], body.params), params)
        [result] = like = r.carried(body.yields)
        arms = (lambda: [b.call(rare.name, params, result.dtype)], usual)
        return b.branch(r[branch.condition], *arms, like)

    block = b.block(short, r.carried(body.params), isolated=True)
    return [rare, dataclasses.replace(function, body=block)]
