"""Atomic additions to a small array, on a CPU."""

from __future__ import annotations

import dataclasses

from loopcast.codegen.index import Index, Symbol, total
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import accesses
from loopcast.codegen.ir.builder import Builder
from loopcast.codegen.ir.nodes import Buffer
from loopcast.codegen.ir.rewriter import Results, Rewriter, map_kernels
from loopcast.codegen.targets import CACHE_LINE

MOST_PRIVATE_ELEMENTS = 1 << 16


def privatise_atomics(program: ir.Program) -> ir.Program:
    """Let each thread add to a copy of its own, and sum the copies afterwards.

    Needs: a unified program whose buffers have shapes. Guarantees: the same sums, regrouped. It
    applies to an array of a small, known size, to which a kernel only adds scalars.
    """
    threads = program.threads or Symbol("threads", 1)
    changed = map_kernels(program, lambda kernel: _privatise(kernel, threads))
    return (
        program
        if changed.kernels == program.kernels
        else dataclasses.replace(changed, threads=threads)
    )


def _privatise(kernel: ir.Kernel, threads: Symbol) -> list[ir.Op]:
    touched = accesses(kernel)
    is_added = {
        op: isinstance(op, ir.Store) and op.combine == "add" and not op.axes for op in touched
    }
    chosen = [
        buffer
        for buffer in dict.fromkeys(op.buffer for op in touched)
        if buffer.shape is not None and buffer.count.bounds[1] <= MOST_PRIVATE_ELEMENTS
        if buffer in kernel.uses and all(is_added[op] for op in touched if op.buffer is buffer)
    ]
    if not chosen or kernel.par is None:
        return [kernel]
    rewriter = _Privatiser()
    b = rewriter.builder

    def host() -> None:
        b.position = kernel.position
        for buffer in chosen:
            # A cache line between copies keeps threads from sharing one.
            shape = Index.of(threads), buffer.count + CACHE_LINE // buffer.dtype.size
            rewriter.copies[buffer] = b.alloc(f"{buffer.name}_copies", buffer.dtype, shape)
        for name, step in (("clear", _clear), ("", None), ("merge", _merge)):
            if step is None:
                rewriter.visit(kernel)
                continue
            for pair in rewriter.copies.items():
                b.kernel(f"{pair[0].name}_{name}", lambda step=step, pair=pair: step(b, *pair))

    return list(b.block(host).ops)


def _place(buffer: Buffer, indices: tuple[Index, ...]) -> Index:
    strides = ir.row_major_strides(buffer.shape or ())
    return total(i * s for i, s in zip(indices, strides, strict=True))


def _clear(b: Builder, buffer: Buffer, copies: Buffer) -> None:
    b.store(
        copies, [Index.of(b.axis("i", n)) for n in copies.shape or ()], b.const(0, buffer.dtype)
    )


def _merge(b: Builder, buffer: Buffer, copies: Buffer) -> None:
    at = tuple(Index.of(b.axis("i", size)) for size in buffer.shape or ())
    copy = b.axis("copy", (copies.shape or ())[0])
    [added] = b.reduce("add", [b.load(copies, [Index.of(copy), _place(buffer, at)])], [copy])
    b.store(buffer, at, b.apply("add", b.load(buffer, at), added))


class _Privatiser(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.copies: dict[Buffer, Buffer] = {}
        self.worker = Symbol("thread", 0)

    def rewrite(self, op: ir.Op) -> Results:
        b = self.builder
        if isinstance(op, ir.Par):
            body = ir.Block((ir.Worker(self.worker, position=op.position), *op.body.ops))
            return super().rewrite(dataclasses.replace(op, body=body))
        if not (isinstance(op, ir.Store) and op.buffer in self.copies):
            return super().rewrite(op)
        copies, mask = self.copies[op.buffer], self[op.mask]
        at = [Index.of(self.worker), _place(op.buffer, self.indices(op.indices))]
        b.store(copies, at, b.apply("add", b.load(copies, at, mask), self[op.value]), mask)
        return None
