"""Reductions and scans within one vector register."""

from __future__ import annotations

from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir import reducers
from loopcast.codegen.ir.rewriter import Results, Rewriter


def shuffle_reductions(program: ir.Program) -> ir.Program:
    """Combine lanes in log2(width) rounds of shuffles.

    Needs: values of at most one axis, a power of two wide, and no tails. Guarantees: no scan is
    left, and the only reduction is "is any lane true", which is one instruction.
    """
    return _Shuffler().run(program, only=lambda op: isinstance(op, ir.Reduce | ir.Scan))


class _Shuffler(Rewriter):
    def rewrite(self, op: ir.Op) -> Results:
        b = self.builder
        if isinstance(op, ir.Reduce) and not (op.reducer == "or" and op.results[0].dtype.is_bool):
            [axis], x = self.surviving(op.axes), self[op.operands[0]]
            for distance in reversed(_distances(axis.width)):
                partners = b.shuffle(x, x, axis, (lane ^ distance for lane in range(axis.width)))
                x = b.apply(op.reducer, x, partners)
            return b.extract(x, axis, 0)
        if isinstance(op, ir.Scan):
            axis, x = self.axis(op.axis), self[op.operand]
            neutral = reducers.scan_identity(b, op.reducer, x.dtype)
            # Sklansky's scan: the upper half of each group takes the last lane of the lower half.
            # Its early rounds stay within 128 bits, which is the quick kind of shuffle.
            for half in _distances(axis.width):
                lasts, source = [k - k % half - 1 for k in range(axis.width)], x
                if 2 * half == axis.width and half * x.dtype.size == 16:
                    # Within 128 bits, and then across. Given one shuffle, LLVM reads a register
                    # that it has not set, and so waits for whatever last wrote to it.
                    source = b.shuffle(x, x, axis, (last + half for last in lasts))
                    lasts = [k - half for k in range(axis.width)]
                lanes = (last if k & half else axis.width + k for k, last in enumerate(lasts))
                x = b.apply(op.reducer, b.shuffle(source, neutral, axis, lanes), x)
            return x
        return super().rewrite(op)


def _distances(width: int) -> list[int]:
    return [1 << bit for bit in range(width.bit_length() - 1)]
