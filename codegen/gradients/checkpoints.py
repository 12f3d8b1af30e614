"""How many trips of a long loop are taped at a time.

The state is saved where each such stretch begins, and the stretch is run again when its turn comes.
With `n` trips, tapes of `r` bytes a trip and a state of `c` bytes, stretches of `sqrt(n c / r)`
trips take the least memory.
"""

from __future__ import annotations

from loopcast.codegen.dtypes import F64, I64
from loopcast.codegen.gradients.setting import Setting, Sizes
from loopcast.codegen.index import ZERO, Index, maximum, minimum, total
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import accesses, written_buffers
from loopcast.codegen.ir.extremes import Extremes

# Tapes of up to so many bytes are not worth running a loop twice for.
_SPARE_BYTES = 1 << 25


def stretch_for(setting: Setting, trips: Index, taped: Index, state: Index) -> Index:
    """The length of a stretch, which is `trips` itself where no checkpoint pays."""
    b, sizes = setting.builder, setting.sizes
    most = sizes.extremes.highest(trips)
    if taped == 0 or trips.bounds[1] <= 1:
        return trips
    if most is None or not sizes.extremes.is_known(taped + state):
        n, r, c = (b.cast(b.size(maximum(x, 1)), F64) for x in (trips, taped, state))
        best = b.apply("sqrt", b.apply("div", b.apply("mul", n, c), r))
        found = b.apply("max", best, b.apply("div", b.constant(_SPARE_BYTES, F64), r))
        return maximum(minimum(b.fetch(b.cast(found, I64)), trips), 1)
    if sizes.decides(_SPARE_BYTES - most * taped) or sizes.decides(4 * state - most * taped):
        return trips
    # Lengths grow by half, so that a few programs serve all sizes.
    length = 1
    while not sizes.decides(length * length * taped - most * state):
        length += length // 2 + 1
    return Index.of(length)


def needs_checkpoints(kernel: ir.Kernel, sizes: Sizes) -> bool:
    """Whether it is a long loop of sweeps over its arrays. Only a loop on the host has them."""
    loops = {span.variable: span for op in kernel.body.walk() for span in op.loop_ranges}
    extremes = Extremes(loops, lambda symbol: sizes.extremes.is_known(Index.of(symbol)))

    def stored(op: ir.Op, buffers: set[ir.Buffer]) -> Index:
        """At most how many bytes it writes to some buffers."""
        size = total(stored(inner, buffers) for block in op.blocks for inner in block.ops)
        counts = [span.trips if span.step else span.stop - span.start for span in op.loop_ranges]
        if isinstance(op, ir.Store) and op.buffer in buffers:
            size, counts = Index.of(op.buffer.dtype.size), [x.count for x in op.axes if x.count]
        for count in counts:
            size *= extremes.highest(count) or Index.of(_SPARE_BYTES >> 13)
        return size * (_SPARE_BYTES >> 13) if isinstance(op, ir.While) else size

    for loop in (op for op in kernel.body.ops if isinstance(op, ir.For | ir.While)):
        read = {op.buffer for op in accesses(loop) if isinstance(op, ir.Load)}
        state = written_buffers(loop) & read & loop.uses
        size = total(buffer.count * buffer.dtype.size for buffer in state)
        each = total(stored(op, state) for op in loop.body.ops)
        is_nested = any(isinstance(op, ir.For | ir.While) for op in loop.body.walk())
        if is_nested and size != ZERO and sizes.decides(2 * each - size):
            return bool(sizes.decides(stored(loop, state) - _SPARE_BYTES))
    return False
