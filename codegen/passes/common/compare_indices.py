"""Comparisons of positions, as in a causal mask."""

from collections.abc import Container
from functools import partial, reduce

from loopcast.codegen.dtypes import I32, I64
from loopcast.codegen.index import Index, Symbol
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.nodes import Value
from loopcast.codegen.ir.rewriter import Results, Rewriter
from loopcast.codegen.passes.common.remove_dead_code import remove_dead_code

# What is added to `a - b`, after its sign, to make it nonnegative just where the comparison holds.
_MARGINS = {"ge": (1, 0), "gt": (1, -1), "le": (-1, 0), "lt": (-1, -1)}
_SMALL = 1 << 31


def compare_indices(program: ir.Program) -> ir.Program:
    """Ask for the sign of an index, where vectors of positions would be compared.

    Needs: a unified program. Guarantees: the same bits. Such a test takes lanes of any width, so
    that it does not halve those of the floats around it, and loops can be cut where it flips.

        a: i64{i} = index i; b: i64{j} = index j; p = ge(a, b)    ->    p = nonnegative i - j
    """
    if not any(map(_is_candidate, program.body.walk())):
        return program
    return remove_dead_code(_Comparer().run(program, only=_is_candidate))


def _is_candidate(op: ir.Op) -> bool:
    is_order = (
        isinstance(op, ir.Apply) and op.operator in _MARGINS and op.signature[0] in (I32, I64)
    )
    return is_order and bool(op.values[0].axes)


class _Comparer(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        # The variables of tile loops that run over the lengths of arrays.
        self.tiles: set[Symbol] = set()

    def range(self, span: ir.Range) -> ir.Range:
        new = super().range(span)
        if new.axis is not None and new.start.is_nonnegative():
            self.tiles.add(new.variable)
        return new

    def formula(self, value: Value, depth: int = 3) -> list[Index]:
        """The value is the greatest of these. There are none unless it is made of positions."""
        found = self.unwrapped(value, depth)
        fits = all(max(map(abs, index.bounds)) < _SMALL for index in found)
        return found if fits or value.dtype is I64 else []

    def unwrapped(self, value: Value, depth: int) -> list[Index]:
        match made := self.builder.definition(value) if depth else None:
            case ir.Const() if abs(made.value) < _SMALL:
                return [Index.of(int(made.value))]
            case ir.IndexValue() if _is_position(made.index, self.tiles):
                return [made.index]
            case ir.Apply(operator="add" | "sub" | "abs"):
                match made.operator, [self.formula(each, depth - 1) for each in made.operands]:
                    case "abs", [[a]]:
                        return [a, -a]
                    case _, [[a], [b]]:
                        return [a + b if made.operator == "add" else a - b]
        return []

    def rewrite(self, op: ir.Op) -> Results:
        if not (isinstance(op, ir.Apply) and _is_candidate(op)):
            return super().rewrite(op)
        b, (sign, offset) = self.builder, _MARGINS[op.operator]
        greater, lesser = [self.formula(self[each]) for each in op.operands][::sign]
        if not (greater and lesser):
            return super().rewrite(op)

        def exceeds(other: Index) -> Value:
            tests = (b.nonnegative(each - other + offset) for each in greater)
            return reduce(partial(b.apply, "or"), tests)

        holds = reduce(partial(b.apply, "and"), map(exceeds, lesser))
        return b.broadcast(holds, self.axis_set(op.result.axes))


def _is_position(index: Index, counters: Container[Symbol]) -> bool:
    """Whether it is small, or a sum of lanes and trips, which are far from overflowing."""
    if max(map(abs, index.bounds)) < _SMALL:
        return True
    unit = all(abs(factor) < (2 if term else _SMALL) for term, factor in index.terms.items())
    is_sum = unit and not index.compounds and all(len(term) <= 1 for term in index.terms)
    return is_sum and all(isinstance(s, ir.Axis) or s in counters for s in index.symbols)
