"""What the carried values of a loop are, if its trips can be taken in separate parts."""

from __future__ import annotations

import math
from typing import NamedTuple

from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir import reducers
from loopcast.codegen.ir.nodes import Value


class Total(NamedTuple):
    """A carried value, as the reducer that joins its parts."""

    reducer: str
    # For a sum of an online softmax: the place of the carried maximum to which it is relative.
    top: int | None = None


class Recurrences:
    """`totals` has an entry for each carried value, which is None where it is not understood."""

    def __init__(self, loop: ir.For, producers: dict[Value, ir.Op]) -> None:
        self.producers, self.params = producers, loop.body.params
        # The values that depend on earlier trips.
        self.tainted: set[ir.Entity] = set(self.params)
        self._taint(loop.body)
        # The subtractions of a maximum that may be -inf.
        self.unguarded: set[ir.Op] = set()
        self.yields = loop.body.yields
        self.totals = [self._total(*pair) for pair in zip(self.params, self.yields, strict=True)]

    def _taint(self, block: ir.Block) -> None:
        for op in block.ops:
            if isinstance(op, ir.If):
                for arm in op.blocks:
                    self._taint(arm)
                choices = zip(op.results, op.then.yields, op.otherwise.yields, strict=True)
                self.tainted.update(v for v, *arms in choices if not self.free(op.condition, *arms))
            elif not self.tainted.isdisjoint(op.uses):
                self.tainted.update(op.values)
                for body in op.blocks:
                    self.tainted.update(body.params)
                    self._taint(body)

    def free(self, *entities: ir.Entity) -> bool:
        return self.tainted.isdisjoint(entities)

    def _total(self, param: Value, value: Value) -> Total | None:
        for reducer in reducers.SIMPLE:
            if self._combines(value, param, reducer):
                return None if reducer == "mul" and param.dtype.is_float else Total(reducer)
        for number, top in enumerate(self.params):
            if top.axes <= param.axes and self._rescales(value, param, self.yields[number], top):
                return Total("add", number)
        return None

    def _constant(self, value: Value) -> object:
        op = self.producers.get(value)
        if isinstance(op, ir.Broadcast):
            return self._constant(op.operand)
        return op.value if isinstance(op, ir.Const) else None

    def _combines(self, value: Value, param: Value, reducer: str) -> bool:
        """Whether it is `param`, combined with terms that no earlier trip has a say in."""
        if value is param or (reducer == "or" and self._constant(value) is True):
            return True
        match op := self.producers.get(value):
            case ir.Apply(operator=operator, operands=(a, b)) if operator == reducer:
                if self._combines(a, param, reducer):
                    return self.free(b)
                return self.free(a) and self._combines(b, param, reducer)
            case ir.Contract() if reducer == "add":
                return self.free(op.left, op.right) and self._combines(op.initial, param, reducer)
            case ir.If() if self.free(op.condition):
                at = op.results.index(value)
                return all(self._combines(arm.yields[at], param, reducer) for arm in op.blocks)
            case ir.For() if self.free(*op.range.trips.symbols):
                at = op.results.index(value)
                inner = op.body.yields[at], op.body.params[at]
                return all(self._combines(*p, reducer) for p in (inner, (op.initial[at], param)))
        return False

    def _rescales(self, value: Value, param: Value, new: Value, top: Value) -> bool:
        """Whether it is `param * exp(top - new)` plus terms that are multiples of `exp(-new)`."""
        if value is param:
            return new is top
        match op := self.producers.get(value):
            case ir.If() if self.free(op.condition) and new in op.results:
                at, other = op.results.index(value), op.results.index(new)
                arms = (arm.yields for arm in op.blocks)
                return all(self._rescales(ends[at], param, ends[other], top) for ends in arms)
            case ir.Apply(operator="mul", operands=(a, b)) if param in (a, b):
                decays = self._exponent(b if a is param else a, new) is top
                return decays and self._combines(new, top, "max")
            case ir.Apply(operator="add", operands=(a, b)):
                return any(
                    self._is_weighted(term, new) and self._rescales(rest, param, new, top)
                    for rest, term in ((a, b), (b, a))
                )
            case ir.Contract():
                return self._multiplies(op, new) and self._rescales(op.initial, param, new, top)
        return False

    def _exponent(self, value: Value, top: Value) -> Value | None:
        """The `x` of `exp(x - top)`. A `top` of -inf may have been replaced by 0."""
        power = self.producers.get(value)
        if not (isinstance(power, ir.Apply) and power.operator == "exp"):
            return None
        difference = self.producers.get(power.operands[0])
        if not (isinstance(difference, ir.Apply) and difference.operator == "sub"):
            return None
        x, base = difference.operands
        if base is top:
            self.unguarded.add(difference)
            return x
        match self.producers.get(base):
            case ir.Apply(operator="select", operands=(test, zero, other)) if other is top:
                match self.producers.get(test):
                    case ir.Apply(operator="eq", operands=(tested, limit)) if tested is top:
                        is_guard = (self._constant(limit), self._constant(zero)) == (-math.inf, 0)
                        return x if is_guard else None
        return None

    def _multiplies(self, op: ir.Contract, top: Value) -> bool:
        return op.axis not in top.axes and self._scales(op.left, op.right, top)

    def _scales(self, a: Value, b: Value, top: Value) -> bool:
        return any(self.free(x) and self._is_weighted(y, top) for x, y in ((a, b), (b, a)))

    def _is_weighted(self, value: Value, top: Value) -> bool:
        """Whether it is `exp(-top)` times something that no earlier trip has a say in."""
        if (x := self._exponent(value, top)) is not None:
            return self.free(x)
        match op := self.producers.get(value):
            case ir.Apply(operator="mul", operands=(a, b)):
                return self._scales(a, b, top)
            case ir.Apply(operator="select", operands=(test, *choices)):
                return self.free(test) and all(self._is_weighted(c, top) for c in choices)
            case ir.Cast(kind="cast") if value.dtype.is_float:
                return self._is_weighted(op.operand, top)
            case ir.Reduce(reducer="add") if top.axes.isdisjoint(op.axes):
                return self._is_weighted(op.operands[0], top)
            case ir.Contract():
                return self._multiplies(op, top) and self._is_weighted(op.initial, top)
        return self._constant(value) == 0
