"""How many trips of a long loop are taped at a time.

The state is saved where each such stretch begins, and the stretch is run again when its turn comes.
With `n` trips, tapes of `r` bytes a trip and a state of `c` bytes, stretches of `sqrt(n c / r)`
trips take the least memory.
"""

from __future__ import annotations

from collections.abc import Iterable

from loopcast.codegen.dtypes import F64, I64
from loopcast.codegen.gradients.setting import Setting, Sizes
from loopcast.codegen.index import ONE, Index, maximum, minimum, product, total
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import accesses, written_buffers
from loopcast.codegen.ir.extremes import Extremes

# Tapes of up to so many bytes are not worth running a loop twice for.
_SPARE_BYTES = 1 << 25
# In bytes; and what a count is taken to be that only the running program knows.
_SMALL_STEP, _MANY = 1024, Index.of(4096)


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
    """Whether it has a long loop whose trips replace its state. Only one on the host has them."""
    loops = {span.variable: span for op in kernel.body.walk() for span in op.loop_ranges}
    extremes = Extremes(loops, lambda symbol: sizes.extremes.is_known(Index.of(symbol)))

    def most(counts: Iterable[Index | None]) -> Index:
        return product((count and extremes.highest(count)) or _MANY for count in counts)

    def trips(op: ir.Op) -> Index:
        counts = (span.trips if span.step else ONE for span in op.loop_ranges)
        return _MANY if isinstance(op, ir.While) else most(counts)

    def stored(op: ir.Op, buffers: set[ir.Buffer]) -> Index:
        if isinstance(op, ir.Store) and op.buffer in buffers:
            return most(axis.count for axis in op.axes) * op.buffer.dtype.size
        return trips(op) * total(stored(x, buffers) for block in op.blocks for x in block.ops)

    for loop in (op for op in kernel.body.ops if isinstance(op, ir.For | ir.While)):
        read = {op.buffer for op in accesses(loop) if isinstance(op, ir.Load)}
        state = {x for x in written_buffers(loop) & read & loop.uses if x.dtype.is_inexact}
        floats = (x for x in loop.results if x.dtype.is_inexact)
        carried = total(most(axis.count for axis in x.axes) * x.dtype.size for x in floats)
        size = carried + total(most([x.count]) * x.dtype.size for x in state)
        each = carried + total(stored(op, state) for op in loop.body.ops)
        # The host is slow at small steps, so those are left in their kernel for longer.
        spare = _SPARE_BYTES * (1 if sizes.decides(each - _SMALL_STEP) else 8)
        if sizes.decides(trips(loop) * each - spare) and sizes.decides(2 * each - size):
            return True
    return False
