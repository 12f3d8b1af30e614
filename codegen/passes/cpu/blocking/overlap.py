"""Whether the last tile of a loop can be moved back, so that it ends with the range."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from loopcast.codegen.index import Index
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import accesses, combined_axes, written_buffers


def is_repeatable(loop: ir.For) -> bool:
    """Whether each element comes out the same in any lane, and however often it is done.

    The loop may carry a total in each lane, if it stores nothing.
    """
    start, lane = loop.range.variable, loop.range.axis
    assert lane is not None
    written = written_buffers(loop)
    if loop.results and (written or any(total.axes != {lane} for total in loop.results)):
        return False

    def is_elementwise(op: ir.Op) -> bool:
        if isinstance(op, ir.Load) and op.buffer in written:
            return False
        if isinstance(op, ir.Store) and op.combine:
            return False
        return lane not in combined_axes(op) and all(
            index.substitute({start: Index.of(start) + 1})
            == index.substitute({lane: Index.of(lane) + 1})
            for index in _indices(op.inputs)
        )

    takes_lanes = any(isinstance(v, ir.Value) and lane in v.axes for v in loop.body.uses)
    ops = (op for op in loop.body.walk() if not isinstance(op, ir.Prefetch))
    return not takes_lanes and all(map(is_elementwise, ops))


def has_narrow_access(loop: ir.For) -> bool:
    """Whether it moves 1 or 2 byte elements, which go one by one without mask registers."""
    return any(op.buffer.dtype.size < 4 and loop.range.axis in op.uses for op in accesses(loop))


def _indices(items: Iterable[object]) -> Iterator[Index]:
    for item in items:
        if isinstance(item, Index):
            yield item
        elif isinstance(item, tuple):
            yield from _indices(item)
