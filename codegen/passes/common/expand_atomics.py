"""Atomic maxima and minima that the target has no instruction for."""

from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.expr import Expr
from loopcast.codegen.ir.nodes import Value
from loopcast.codegen.ir.rewriter import OpRewriter, Results, Rewriter


def expand_atomics(program: ir.Program, has_integer_extrema: bool = False) -> ir.Program:
    """Write an atomic maximum or minimum as a loop that swaps until no other has come between.

    Needs: a blocked program. Guarantees: none is left, but those of integers if the target has
    them. A NaN wins, as in NumPy, which the instructions for floats do not promise.

        store y[k] max= x    ->    while carry(go, seen = load y[k]) {
                                     old = atomic swap(max(seen, x), seen) on y[k]
                                     yield ne(old, seen), old }
    """

    def is_missing(op: ir.Op) -> bool:
        if not (isinstance(op, ir.Store) and op.combine in ("max", "min")):
            return False
        return op.buffer.dtype.is_float or not has_integer_extrema

    expander = OpRewriter(ir.Store, lambda r, op: _expand(r, op) if is_missing(op) else None)
    return expander.run(program, only=is_missing)


def _expand(r: Rewriter, op: ir.Store) -> Results:
    b, buffer, at, mask = r.builder, r.buffer(op.buffer), r.indices(op.indices), r[op.mask]
    axes = r.axis_set(op.axes)

    def joined(seen: Value) -> Expr:
        return Expr(b, seen).apply(str(op.combine), Expr(b, r[op.value]))

    def is_needed(seen: Value) -> Expr:
        # What was loaded may be stale. That is harmless, unless it is the result.
        changes = ~joined(seen).has_bits_of(Expr(b, seen))
        return changes.like(True) if op.values else changes

    def attempt(_: Value, seen: Value) -> list[Value]:
        old = b.atomic(buffer, at, joined(seen).value, None, "swap", seen)
        return [(~Expr(b, old).has_bits_of(Expr(b, seen)) & is_needed(old)).value, old]

    first = b.load(buffer, at, mask)
    go = is_needed(first).value
    like = [Value(go.dtype, axes, "is_pending"), Value(buffer.dtype, axes, "seen")]
    _, old = b.while_loop([b.both(mask, go) or go, first], attempt, like)
    return [old] * len(op.values)
