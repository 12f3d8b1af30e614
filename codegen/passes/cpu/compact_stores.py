"""Stream compaction and random choices, without the branch that a processor would mispredict."""

from __future__ import annotations

from loopcast.codegen import dtypes
from loopcast.codegen.index import Index, symbols_of
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import cost, is_plain
from loopcast.codegen.ir.counters import Counters
from loopcast.codegen.ir.expr import Expr
from loopcast.codegen.ir.nodes import Value
from loopcast.codegen.ir.rewriter import Results, Rewriter, map_kernels

# The most instructions in a branch that is cheaper to run than to predict.
_SHORT = 8


def compact_stores(program: ir.Program) -> ir.Program:
    """Always run a short branch that stores at a counter, and put back what it would have left.

    Needs: a unified program whose addresses are not flat. Guarantees: the same bits. Only serial
    scalar kernels change, and only where each access is known to be in range. A short branch on a
    random number goes too, if it only computes.

        k' = if c { store y[k] = x; yield k + 1 }    ->    store y[k] = x if c else load y[k]
             else { yield k }                              k' = k + c
    """

    def compact(kernel: ir.Kernel) -> ir.Kernel:
        ops = list(kernel.body.walk())
        short = [op for op in ops if isinstance(op, ir.If) and _is_short(op)]
        drawn = _drawn(ops)
        chosen = {op for op in short if op.condition in drawn and all(map(_computes, _arms(op)))}
        storing = [op for op in short if any(isinstance(x, ir.Store) for x in _arms(op))]
        if storing and all(is_plain(op) and not isinstance(op, ir.DefineAxis) for op in ops):
            known = Counters(kernel)
            chosen |= {branch for branch in storing if _can_run_anyway(branch, known)}
        return _Compactor(chosen).run_on(kernel) if chosen else kernel

    return map_kernels(program, compact)


def _arms(branch: ir.If) -> list[ir.Op]:
    return [op for arm in branch.blocks for op in arm.ops]


def _is_short(branch: ir.If) -> bool:
    return bool(branch.results) and sum(map(cost, _arms(branch))) <= _SHORT


def _drawn(ops: list[ir.Op]) -> set[Value]:
    """The scalars that are computed straight from the floats of foreign calls."""
    drawn: set[Value] = set()
    for op in ops:
        is_draw = isinstance(op, ir.Foreign) and op.result.dtype.is_float
        if is_draw or (drawn and _computes(op) and not drawn.isdisjoint(op.uses)):
            drawn.update(x for x in op.defines if isinstance(x, Value) and not x.axes)
    return drawn


def _computes(op: ir.Op) -> bool:
    """Whether it is arithmetic that cannot trap."""
    if isinstance(op, ir.IndexValue):
        return not op.index.compounds  # which may divide by zero
    is_safe = isinstance(op, ir.Apply) and op.operator not in ("quot", "rem")
    return is_safe or isinstance(op, ir.Const | ir.Cast)


def _can_run_anyway(branch: ir.If, known: Counters) -> bool:
    def is_harmless(op: ir.Op) -> bool:
        match op:
            case ir.Store() if op.combine or known.counters.isdisjoint(symbols_of(op.indices)):
                return False
            case ir.Load() | ir.Store():
                is_linear = not any(index.compounds for index in op.indices)
                return is_linear and known.is_inside(op.buffer, op.indices)
        return _computes(op)

    return all(map(is_harmless, _arms(branch)))


class _Compactor(Rewriter):
    def __init__(self, chosen: set[ir.If]) -> None:
        super().__init__()
        self.chosen = chosen
        self.taken: Value | None = None

    def rewrite(self, op: ir.Op) -> Results:
        b = self.builder
        if isinstance(op, ir.Store) and (mask := self.taken and b.both(self.taken, self[op.mask])):
            buffer, at = self.buffer(op.buffer), self.indices(op.indices)
            b.store(buffer, at, self.blend(mask, self[op.value], b.load(buffer, at)))
            return None
        if not (isinstance(op, ir.If) and op in self.chosen):
            return super().rewrite(op)
        taken, arms = self[op.condition], []
        for arm, self.taken in ((op.then, taken), (op.otherwise, b.apply("not", taken))):
            arms.append(self.inline(arm))
        self.taken = None
        return [self.blend(taken, *pair) for pair in zip(*arms, strict=True)]

    def blend(self, taken: Value, first: Value, second: Value) -> Value:
        """A `select` that a C++ compiler does not turn back into a branch."""
        b, dtype = self.builder, first.dtype
        if dtype.is_bool or first is second or first.axes or second.axes:
            return b.apply("select", taken, first, second)
        bits = dtypes.signed(dtype.bits)
        flag, x, y = Expr(b, taken).cast(bits), *(Expr(b, v).bitcast(bits) for v in (first, second))
        if (
            dtype is dtypes.I64
            and 0 < abs(gap := (self.sum(first) - self.sum(second)).constant or 0) < 1 << 31
        ):
            return (y + (flag if gap == 1 else flag * gap)).value
        return (y ^ ((x ^ y) & -flag)).bitcast(dtype).value

    def sum(self, value: Value) -> Index:
        op = self.builder.definition(value)
        return op.index if isinstance(op, ir.IndexValue) else Index.of(value)
