"""Which loops carry only totals of integers or flags, whose bits no regrouping can change."""

from __future__ import annotations

from collections.abc import Sequence

from loopcast.codegen.dtypes import I64, strong
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir import reducers
from loopcast.codegen.ir.nodes import Value

# What `a if a > b else b` is, for each comparison.
_CHOICES = {"gt": "max", "ge": "max", "lt": "min", "le": "min"}


def exact_totals(loop: ir.For) -> list[str] | None:
    """The reducer of each carried value. None if a trip does more with one than join terms to it.

    A trip that starts from the reducers' identities then yields its own part of each total.
    """
    params = loop.body.params
    if any(param.dtype.is_float or param.axes for param in params):
        return None
    chains = _Chains(params)
    if not chains.follow(loop.body) or chains.owners_of(loop.body.yields) != list(params):
        return None
    return [chains.reducers.get(param, "or") for param in params]


class _Chains:
    def __init__(self, params: Sequence[Value]) -> None:
        # For each value that stands for a total so far, that total.
        self.owners = {param: param for param in params}
        self.reducers: dict[Value, str] = {}
        # The comparisons with a total. They may only choose between their own operands.
        self.tests: dict[Value, ir.Apply] = {}

    def owners_of(self, values: Sequence[Value]) -> list[Value | None]:
        return [value if value in self.tests else self.owners.get(value) for value in values]

    def follow(self, block: ir.Block) -> bool:
        return all(self.take(op) for op in block.ops if self.reaches(op.uses))

    def reaches(self, used: frozenset[ir.Entity]) -> bool:
        return not (used.isdisjoint(self.owners) and used.isdisjoint(self.tests))

    def take(self, op: ir.Op) -> bool:
        match op:
            case ir.Apply(operator="select", operands=[test, a, b]) if test in self.tests:
                return self.choose(op.result, test, a, b)
            case ir.If(results=[result]) if op.condition in self.tests:
                is_bare = not (op.then.ops or op.otherwise.ops)
                return is_bare and self.choose(
                    result, op.condition, *op.then.yields, *op.otherwise.yields
                )
            case ir.Apply() if op.operator in _CHOICES:
                self.tests[op.result] = op
                return True
            case ir.Apply(operator="sub", operands=[total, _]) if total in self.owners:
                return self.join(op.result, "add", op.operands)
            case ir.Apply() if op.operator in reducers.SIMPLE:
                return self.join(op.result, op.operator, op.operands)
            case ir.IndexValue() if strong(op.result.dtype) is I64:
                terms = [symbol for symbol in op.index.symbols if isinstance(symbol, Value)]
                is_added = all(op.index.stride(term) == 1 for term in terms if term in self.owners)
                return is_added and self.join(op.result, "add", terms)
            case ir.If() if op.condition not in self.owners and op.condition not in self.tests:
                is_followed = all(map(self.follow, op.blocks))
                return is_followed and self.merge(op.results, op.then.yields, op.otherwise.yields)
            case ir.For(range=span) if not self.reaches(span.start.symbols | span.stop.symbols):
                return (
                    not self.reaches(span.stride.symbols if span.step is not None else frozenset())
                    and self.merge(op.body.params, op.initial, op.initial)
                    and self.follow(op.body)
                    and self.merge(op.results, op.initial, op.body.yields)
                )
        return False

    def join(self, result: Value, reducer: str, operands: Sequence[Value]) -> bool:
        totals = [self.owners[value] for value in operands if value in self.owners]
        if len(totals) != 1 or any(value in self.tests for value in operands):
            return False
        [total] = totals
        self.owners[result] = total
        is_typed = result.dtype is total.dtype and (
            result.dtype.is_integer or reducer in ("and", "or")
        )
        return is_typed and self.reducers.setdefault(total, reducer) == reducer

    def choose(self, result: Value, test: Value, first: Value, second: Value) -> bool:
        op = self.tests[test]
        if op.operands not in ((first, second), (second, first)) or first.dtype is not second.dtype:
            return False
        is_max = (_CHOICES[op.operator] == "max") == (op.operands[0] is first)
        return self.join(result, "max" if is_max else "min", op.operands)

    def merge(self, results: Sequence[Value], a: Sequence[Value], b: Sequence[Value]) -> bool:
        owners = self.owners_of(a)
        self.owners.update((r, own) for r, own in zip(results, owners, strict=True) if own)
        return owners == self.owners_of(b) and self.tests.keys().isdisjoint(a)
