"""Asks for a transposition's next tile, whose runs are too short for the processor to foresee."""

from __future__ import annotations

from loopcast.codegen.index import ZERO, estimate, product
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import is_gathered, stride_along
from loopcast.codegen.ir.rewriter import Results, Rewriter
from loopcast.codegen.targets import CACHE_LINE

# A grid with fewer elements is likely to be in the cache already.
_DISTANT_ELEMENTS = 1 << 18


def prefetch_next_tile(kernel: ir.Kernel) -> ir.Kernel:
    """Give each contiguous vector access a hint for the same place at the grid's next point."""
    assert kernel.par is not None
    grid = kernel.par.ranges
    if estimate(product(span.stop - span.start for span in grid)) < _DISTANT_ELEMENTS:
        return kernel
    return _Fetcher(grid[-1]).run_on(kernel)


class _Fetcher(Rewriter):
    def __init__(self, innermost: ir.Range) -> None:
        super().__init__()
        self.innermost = innermost

    def rewrite(self, op: ir.Op) -> Results:
        if isinstance(op, ir.Load | ir.Store):
            for hint in self.hints(op):
                super().rewrite(hint)
        return super().rewrite(op)

    def hints(self, op: ir.Load | ir.Store) -> list[ir.Prefetch]:
        [address], variable = op.indices, self.innermost.variable
        axes = [symbol for symbol in address.symbols if isinstance(symbol, ir.Axis)]
        if len(axes) != 1 or is_gathered(address) or variable not in address.symbols:
            return []
        [axis] = axes
        if stride_along(op, axis) != 1:
            return []
        start = address.substitute({axis: ZERO, variable: self.innermost.stride + variable})
        offsets = range(0, axis.width, CACHE_LINE // op.buffer.dtype.size)
        return [ir.Prefetch(op.buffer, start + offset, later=True) for offset in offsets]
