"""Scratch memory inside kernels."""

from __future__ import annotations

from loopcast.codegen.index import ONE, ZERO, Index, Symbol, maximum, minimum, product
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import plain_sizes
from loopcast.codegen.ir.rewriter import Results, Rewriter, map_kernels
from loopcast.codegen.targets import CACHE_LINE

# The bytes left between threads' slices, at least and at most. A core fetches several strides
# ahead, and would keep taking its neighbour's lines.
_GAPS = 1 << 14, 1 << 17


def hoist_scratch(program: ir.Program, most_workers: int | None = None) -> ir.Program:
    """Allocate each kernel's scratch on the host, with a slice for every worker.

    Needs: flat addresses. Guarantees: a kernel allocates only what it alone can size. The workers
    are the program's threads if it has them, and otherwise the points of the grid, of which
    `limit_grid` leaves `most_workers`. No two slices share a cache line, and those of
    threads lie well apart.

        par i { temp row: f32[16]          temp row: f32[16 * threads]
                store row[j] = e }   ->    par i { worker w; store row[16 * w + j] = e }
    """

    def known(kernel: ir.Kernel) -> set[ir.Entity]:
        return plain_sizes(program) | kernel.uses

    def count_workers(par: ir.Par | None) -> Index:
        if par and program.threads:
            return Index.of(program.threads)
        grid = product(maximum(span.trips, 0) for span in par.ranges) if par else ONE
        return grid if most_workers is None else minimum(grid, most_workers)

    def hoist(kernel: ir.Kernel) -> list[ir.Op]:
        allocs = [op for op in kernel.body.walk() if isinstance(op, ir.Alloc)]
        if not (allocs := [op for op in allocs if op.buffer.count.symbols <= known(kernel)]):
            return [kernel]
        is_threaded = bool(program.threads) and kernel.threaded is not None
        hoister = _Hoister(kernel, allocs, count_workers(kernel.par), is_threaded)
        return [*hoister.allocs, hoister.run_on(kernel)]

    return map_kernels(program, hoist)


class _Hoister(Rewriter):
    def __init__(
        self, kernel: ir.Kernel, allocs: list[ir.Alloc], workers: Index, is_threaded: bool
    ) -> None:
        super().__init__()
        par, self.worker = kernel.par, Symbol("worker", 0)
        self.allocs: list[ir.Alloc] = []
        self.starts: dict[ir.Buffer, Index] = {}
        for op in allocs:
            old = op.buffer
            line = CACHE_LINE // old.dtype.size
            padded = old.count.ceil_div(line) * line
            if is_threaded:
                gap = min(max(4 * (padded.constant or 0) * old.dtype.size, _GAPS[0]), _GAPS[1])
                padded += gap // old.dtype.size + line
            self.buffers[old] = ir.Buffer.dense(old.name, old.dtype, [padded * workers])
            self.starts[old] = padded * self.worker if par else ZERO
            self.allocs.append(ir.Alloc(self.buffers[old], position=op.position))

    def rewrite(self, op: ir.Op) -> Results:
        b = self.builder
        match op:
            case ir.Par():
                body = ir.Block((ir.Worker(self.worker, position=op.position), *op.body.ops))
                b.par([self.range(span) for span in op.ranges], lambda: self.inline(body))
            case ir.Load() | ir.Store() if op.buffer in self.starts:
                return self.access(op, [self.starts[op.buffer] + self.index(op.indices[0])])
            case ir.Prefetch() if op.buffer in self.starts:
                at = self.starts[op.buffer] + self.index(op.offset)
                b.prefetch(self.buffers[op.buffer], at, op.later)
            case ir.MatrixOp(buffer=ir.Buffer() as buffer) if buffer in self.starts:
                at = self.starts[buffer] + self.index(op.offset)
                b.matrix(op.action, op.registers, self.buffers[buffer], at, self.index(op.stride))
            case ir.Alloc() if op.buffer in self.starts:
                pass
            case _:
                return super().rewrite(op)
        return None
