"""Contractions in the form that matrix instructions take."""

from __future__ import annotations

from collections import Counter

from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.folding import holds
from loopcast.codegen.ir.nodes import Value
from loopcast.codegen.ir.rewriter import Results, Rewriter
from loopcast.codegen.passes.common.remove_dead_code import remove_dead_code
from loopcast.codegen.promotion import contraction_dtype


def tighten_contractions(program: ir.Program) -> ir.Program:
    """Contract narrow operands as they are, and straight into the sum that they are added to.

    Needs: a unified program. Guarantees: the same products, in a regrouped sum.

        add(acc, contract(cast(a: i8), cast(b: i8), 0))    ->    contract(a, b, acc)
    """
    ops = list(program.body.walk())
    if not any(isinstance(op, ir.Contract) for op in ops):
        return program
    users = Counter(entity for op in ops if not op.blocks for entity in op.uses)
    users.update(value for op in ops for block in op.blocks for value in block.yields)
    return remove_dead_code(_Tightener(users).run(program))


class _Tightener(Rewriter):
    def __init__(self, users: Counter[ir.Entity]) -> None:
        super().__init__()
        self.users = users
        # The contractions of the current block, which can be made again further down it.
        self.local: dict[Value, ir.Contract] = {}

    def narrowest(self, value: Value) -> Value:
        op = self.builder.definition(value)
        if isinstance(op, ir.Cast) and op.kind == "cast" and holds(value.dtype, op.operand.dtype):
            return self.narrowest(op.operand)
        return value

    def contract(self, op: ir.Contract, initial: Value) -> Value:
        left, right = (self.narrowest(self[operand]) for operand in (op.left, op.right))
        dtype = left.dtype
        if (
            right.dtype is not dtype
            or dtype.is_bool
            or contraction_dtype(dtype) is not initial.dtype
        ):
            left, right = self[op.left], self[op.right]
        return self.builder.contract(left, right, self.axis(op.axis), initial)

    def rewrite(self, op: ir.Op) -> Results:
        if isinstance(op, ir.Contract):
            self.local[op.result] = op
            return self.contract(op, self[op.initial])
        if isinstance(op, ir.Apply) and op.operator == "add":
            for term, other in (op.operands, op.operands[::-1]):
                source = self.local.get(term)
                if (
                    source
                    and self.users[term] == 1
                    and other is not term
                    and other.axes <= term.axes
                    and self.builder.constant_of(self[source.initial]) == 0
                ):
                    return self.contract(source, self[other])
        outer, self.local = self.local, {} if op.blocks else self.local
        results = super().rewrite(op)
        self.local = outer
        return results
