"""What the passes share that cut one axis of a kernel into chunks, and the kernel into stages."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from loopcast.codegen.index import Index, minimum, product
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.builder import new_range
from loopcast.codegen.ir.nodes import Axis, Value
from loopcast.codegen.ir.rewriter import Rewriter
from loopcast.codegen.passes.common.blocking.survey import Survey
from loopcast.codegen.passes.common.remove_dead_code import without_dead_code


class Parts(NamedTuple):
    """A temporary that holds one value for each chunk."""

    buffer: ir.Buffer
    size: Index
    offset: Index

    @staticmethod
    def of(value: Value, axis: Axis, chunk: int, survey: Survey, name: str) -> Parts:
        kept = survey.outermost_first(value.axes - {axis})
        extents = tuple(a.extent for a in kept)
        offset = ir.row_major_offset(kept, extents)
        count = axis.extent.ceil_div(chunk) * product(extents)
        return Parts(ir.Buffer.dense(name, value.dtype, [count]), product(extents), offset)

    def at(self, rewriter: Rewriter, number: Index | Axis) -> list[Index]:
        return [self.size * number + rewriter.index(self.offset)]


def stage(
    kernel: ir.Kernel, axis: Axis, suffix: str, fill: Callable[[Rewriter], None]
) -> ir.Kernel:
    """A new kernel that has the others of this one's axes."""
    rewriter = Rewriter()

    def body() -> None:
        for op in kernel.body.ops:
            if isinstance(op, ir.DefineAxis) and op.axis is not axis:
                rewriter.visit(op)
        fill(rewriter)

    block = rewriter.builder.block(body)
    return without_dead_code(ir.Kernel(f"{kernel.name}_{suffix}", block, position=kernel.position))


def each_chunk(rewriter: Rewriter, axis: Axis, chunk: int, body: Callable[[Index], None]) -> None:
    """A grid of chunks. `body` is given a chunk's number, and sees its tile as `axis`."""
    tile = rewriter.builder.axis(axis.name, chunk)
    span = new_range(f"{axis.name}0", 0, axis.extent, axis=tile)
    rewriter.bind_axis(axis, tile, Index.of(span.variable) + tile)
    rewriter.builder.par([span], lambda: body(Index.of(span.variable) // chunk))


def each_band(
    rewriter: Rewriter,
    axis: Axis,
    chunk: int,
    band: int,
    begin: Callable[[Index], None],
    body: Callable[[Index], None],
) -> None:
    """A grid of chunks, each of which runs `begin`, and then `body` for one band after another."""
    assert chunk % band == 0
    b, tile = rewriter.builder, rewriter.builder.axis(axis.name, band)
    chunks = new_range(f"{axis.name}0", 0, axis.extent, chunk)
    first = Index.of(chunks.variable)
    bands = new_range(f"{axis.name}1", first, minimum(first + chunk, axis.extent), axis=tile)
    rewriter.bind_axis(axis, tile, Index.of(bands.variable) + tile)

    def one_chunk() -> None:
        begin(first // chunk)
        b.loop(bands, [], lambda: body(first // chunk))

    b.par([chunks], one_chunk)
