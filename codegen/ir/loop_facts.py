"""What is known of the integers and conditions inside a loop, in the index algebra."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import I64
from loopcast.codegen.index import HARMLESS_WRAP, Index, Symbol, atom_count, maximum, minimum
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import written_buffers
from loopcast.codegen.ir.folding import holds
from loopcast.codegen.ir.nodes import Value

# At least one of the cases holds, and in a case every index is nonnegative.
Cases = list[list[Index]]
# The conditions around an op, each with its truth there.
Path = tuple[tuple[Value, bool], ...]
_MOST_CASES, _MOST_ATOMS = 8, 32


class LoopFacts:
    def __init__(self, loop: ir.For | ir.Par | ir.While) -> None:
        self.written = written_buffers(loop)
        self.producers: dict[Symbol, ir.Op] = {}
        # The range of each loop variable, and of each tile's axis.
        self.ranges: dict[Symbol, ir.Range] = {}
        self.paths: dict[ir.Op, Path] = {}
        # What may differ from one iteration, or one lane, to another.
        self.varying: set[ir.Entity] = set()
        # Indices that the formulas take to be nonnegative. No iteration changes them.
        self.assumptions: list[Index] = []
        self._formulas: dict[Symbol, Index] = {}
        self._first_loads: dict[Hashable, Value] = {}
        self._cases: dict[tuple[Value, bool], Cases] = {}
        self._survey(loop, (), 0)

    def _survey(self, op: ir.Op, path: Path, depth: int) -> None:
        self.paths[op] = path
        for span in op.loop_ranges:
            own = dict.fromkeys(filter(None, (span.variable, span.axis)), span)
            self.ranges.update(own)
            self.varying.update(own)
        for block in op.blocks:
            self.varying.update(block.params)
            inner = (*path, (op.condition, block is op.then)) if isinstance(op, ir.If) else path
            for nested in block.ops:
                self._survey(nested, inner, depth + 1)
        self.producers.update(dict.fromkeys(op.values, op))
        self.varying.update(axis for axis in op.uses if isinstance(axis, ir.Axis))
        is_invariant = isinstance(op, ir.Compute) and self.varying.isdisjoint(op.uses)
        if isinstance(op, ir.Load):
            # One that a branch or a loop guards might be out of range elsewhere.
            is_invariant &= op.buffer not in self.written and (depth == 1 or not op.indices)
        if not is_invariant:
            self.varying.update(op.defines)
        if isinstance(op, ir.Compute) and (formula := self._formula(op)) is not None:
            self._formulas[op.result] = formula

    # Integers

    def expand(self, index: Index) -> Index:
        """The index, with the formula of each value that has one in its place."""
        return index.substitute(self._formulas)

    def as_written(self, index: Index) -> Index:
        """The expanded index, before negative numbers counted from the end."""
        index = self.expand(index)
        located = self.producers.get(index.atom)  # type: ignore[arg-type]
        return self.expand(located.index) if isinstance(located, ir.Locate) else index

    def expand_subscript(self, index: Index) -> Index:
        """The same for an index that is held against a size, and so may have wrapped."""
        if isinstance(op := self.producers.get(index.atom), ir.Apply):  # type: ignore[arg-type]
            formula = self._arithmetic(op)
            if formula is not None and _magnitude(formula) <= HARMLESS_WRAP:
                return formula
        return self.expand(index)

    def _formula(self, op: ir.Compute) -> Index | None:
        dtype = dtypes.strong(op.result.dtype)
        formula = None
        match op:
            case _ if not dtype.is_integer:
                return None
            case ir.Const():
                return Index.of(int(op.value))
            case ir.Broadcast():
                return self.expand(Index.of(op.operand))
            case ir.Cast(kind="cast", operand=operand) if operand.dtype.is_integer:
                formula = self.expand(Index.of(operand))
                if holds(dtype, dtypes.strong(operand.dtype)):
                    return formula
            case ir.IndexValue():
                formula = self.expand(op.index)
                if dtype is I64:
                    return formula
            case ir.Load(mask=None) if op.buffer not in self.written:
                if op.result in self.varying:
                    return None
                return Index.of(self._first_loads.setdefault((op.buffer, op.indices), op.result))
            case ir.Apply():
                formula = self._arithmetic(op)
        if formula is None or atom_count(formula) > _MOST_ATOMS:
            return None
        low, high = _clamp_bounds(formula).bounds
        return formula if dtype.lowest <= low and high <= dtype.highest else None

    def _arithmetic(self, op: ir.Apply) -> Index | None:
        """The true result, which the op's own may be a wrapped form of."""
        if (operands := self._operands(op)) is None:
            return None
        match op.operator, operands:
            case "add", [a, b]:
                return a + b
            case "sub", [a, b]:
                return a - b
            case "mul", [a, b]:
                return a * b
            case "min" | "max", [a, b]:
                return minimum(a, b) if op.operator == "min" else maximum(a, b)
            case "shl", [a, b] if b.constant in range(63):
                return a * (1 << int(b.bounds[0]))
            case "shr", [a, b] if b.constant in range(63):
                return a // (1 << int(b.bounds[0]))
            case "and", [a, b] if (mask := b.constant) and mask > 0 and mask & (mask + 1) == 0:
                return a % (mask + 1)
            case "floordiv" | "mod", [a, b] if b.bounds[1] > 0 and self.is_invariant(b):
                self.assumptions.append(b - 1)
                return a // b if op.operator == "floordiv" else a % b
        return None

    def _operands(self, op: ir.Apply) -> list[Index] | None:
        """Its operands as indices. None unless they are integers that it takes as they are."""
        found = []
        for operand, taken in zip(op.operands, map(dtypes.strong, op.signature), strict=True):
            if not (operand.dtype.is_integer and taken.is_integer):
                return None
            found.append(self.expand(Index.of(operand)))
            low, high = _clamp_bounds(found[-1]).bounds
            fits = taken.lowest <= low and high <= taken.highest
            if not (fits or holds(taken, dtypes.strong(operand.dtype))):
                return None
        return found

    def is_invariant(self, index: Index) -> bool:
        return self.varying.isdisjoint(index.symbols)

    # Conditions

    def cases(self, condition: Value, truth: bool) -> Cases:
        """What follows from a condition's having this truth."""
        if (condition, truth) not in self._cases:
            found = self._derive(condition, truth)
            self._cases[condition, truth] = found if len(found) <= _MOST_CASES else [[]]
        return self._cases[condition, truth]

    def _derive(self, condition: Value, truth: bool) -> Cases:
        match op := self.producers.get(condition):
            case ir.Const():
                return [[]] * (bool(op.value) == truth)
            case ir.NonNegative():
                return [[self.expand(op.index if truth else -op.index - 1)]]
            case ir.Cast() if op.operand.dtype.is_bool:
                return self.cases(op.operand, truth)
            case ir.If():
                place = op.results.index(condition)
                arms = ((True, op.then.yields[place]), (False, op.otherwise.yields[place]))
                return [
                    case
                    for taken, value in arms
                    for case in _both(self.cases(op.condition, taken), self.cases(value, truth))
                ]
            case ir.Apply() if all(operand.dtype.is_bool for operand in op.operands):
                return self._logical(op.operator, op.operands, truth)
            case ir.Apply() if (sides := self._operands(op)) and len(sides) == 2:
                return _comparison(op.operator, sides[0] - sides[1], truth)
        return [[]]

    def _logical(self, operator: str, operands: Sequence[Value], truth: bool) -> Cases:
        match operator, operands:
            case "not", [a]:
                return self.cases(a, not truth)
            case "and" | "or", [a, b]:
                first, second = self.cases(a, truth), self.cases(b, truth)
                return _both(first, second) if truth == (operator == "and") else first + second
            case "xor", [a, b]:
                ways = (_both(self.cases(a, t), self.cases(b, t != truth)) for t in (True, False))
                return [case for way in ways for case in way]
        return [[]]


def is_counted(loop: ir.While) -> bool:
    """Whether it surely ends, since it goes on only while a counter has not reached a limit."""
    return most_trips(loop) is not None


def most_trips(loop: ir.While) -> Index | None:
    """How often such a loop can go round. None for any other."""
    facts = LoopFacts(loop)
    steps: dict[Symbol, int] = {}
    for now, following in zip(loop.body.params, loop.body.yields, strict=True):
        if dtypes.strong(now.dtype) is I64:
            steps[now] = (facts.expand_subscript(Index.of(following)) - now).constant or 0

    def falls(margin: Index) -> bool:
        match [symbol for symbol in margin.symbols if symbol in facts.varying]:
            case [counter] if counter in steps and (stride := margin.stride(counter)) is not None:
                return (stride.constant or 0) * steps[counter] < 0
        return False

    first: dict[Symbol, Index] = dict(
        zip(loop.body.params, map(Index.of, loop.initial), strict=True)
    )
    most = Index.of(1)
    for case in facts.cases(loop.body.yields[0], True):
        if (margin := next(filter(falls, case), None)) is None:
            return None
        most = maximum(most, margin.substitute(first) + 2)
    return most


def _both(first: Cases, second: Cases) -> Cases:
    return [a + b for a in first for b in second if not any(-x - 1 in b for x in a)]


def _comparison(operator: str, gap: Index, truth: bool) -> Cases:
    if operator in ("eq", "ne"):
        return [[gap, -gap]] if truth == (operator == "eq") else [[gap - 1], [-gap - 1]]
    margin = {"ge": gap, "gt": gap - 1, "le": -gap, "lt": -gap - 1}.get(operator)
    return [[]] if margin is None else [[margin if truth else -margin - 1]]


def _clamp_bounds(index: Index) -> Index:
    """The index, with symbols whose bounds are no wider than their dtypes."""
    bounded = {}
    for symbol in index.symbols:
        dtype = dtypes.strong(symbol.dtype) if isinstance(symbol, Value) else I64
        low, high = max(symbol.low, dtype.lowest), min(symbol.high, dtype.highest)
        if (low, high) != (symbol.low, symbol.high):
            bounded[symbol] = Index.of(Symbol(symbol.name, low, high))
    return index.substitute(bounded)


def _magnitude(index: Index) -> float:
    return max(map(abs, _clamp_bounds(index).bounds))
