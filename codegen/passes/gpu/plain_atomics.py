"""Atomics in the forms that Triton has."""

from loopcast.codegen.index import Index
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.expr import Expr, select
from loopcast.codegen.ir.nodes import Value
from loopcast.codegen.ir.rewriter import OpRewriter, Results, Rewriter


def plain_atomics(program: ir.Program) -> ir.Program:
    """Do without the mask of a swap, and clear what other atomics give under theirs.

    Needs: flat addresses, and no tails or divergence. Guarantees: no swap has a mask. A lane that
    is left out goes where another does, and offers the very bits that it expects.

        old = atomic swap(x, seen) on y[k] if p    ->    if any(p) { atomic swap(select(p, x, seen),
                                                           seen) on y[select(p, k, max(k if p))] }
    """
    return OpRewriter(ir.Atomic, _unmask).run(program, only=lambda op: isinstance(op, ir.Atomic))


def _unmask(r: Rewriter, op: ir.Atomic) -> Results:
    if op.mask is None:
        return None
    b, axes = r.builder, r.axis_set(op.axes)
    mask, zero = Expr(b, b.broadcast(r[op.mask], axes)), b.const(0, op.buffer.dtype)

    def swap() -> list[Value]:
        assert op.expected is not None
        offset, expected = Expr(b, b.index(r.index(op.indices[0]))), Expr(b, r[op.expected])
        [used] = b.reduce(
            "max", [select(mask, offset, offset.dtype.lowest).value], ir.in_order(axes)
        )
        at = [Index.of(select(mask, offset, Expr(b, used)).value if axes else offset.value)]
        value = select(mask, Expr(b, r[op.value]), expected).value
        return [b.atomic(r.buffer(op.buffer), at, value, None, "swap", expected.value)]

    if op.expected is None:
        old = r.access(op)
    else:
        [old] = b.branch(mask.any().value, swap, lambda: [zero])
    assert old is not None
    return b.apply("select", mask.value, old, zero)
