"""Vectors whose elements lie a few places apart, as the channels of an image do."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from loopcast.codegen.index import ZERO, Index
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import accesses, near_stride, written_buffers
from loopcast.codegen.ir.nodes import Axis, Value
from loopcast.codegen.ir.rewriter import Results, Rewriter, map_kernels


def shuffle_strides(program: ir.Program) -> ir.Program:
    """Move whole registers to and from memory, and sort their lanes with shuffles.

    Needs: values of one register, and masked tails. Guarantees: no unmasked load of an array that
    the kernel only reads has a near stride, nor has any set of accesses that leaves no gap. Nothing
    is read beyond the first or the last element that was read before.

        a = load x[2 * j]             low = load x[j]; high = load x[j + 4]
        b = load x[2 * j + 1]   ->    a = shuffle(low, high) [0, 2, 4, 6]; b = ... [1, 3, 5, 7]
    """

    def shuffle(kernel: ir.Kernel) -> ir.Kernel:
        return _Shuffler(kernel).run_on(kernel) if any(map(_comb, accesses(kernel))) else kernel

    return map_kernels(program, shuffle)


class _Comb(NamedTuple):
    """The elements at `base + start + stride * axis`."""

    buffer: ir.Buffer
    axis: Axis
    stride: int
    base: Index
    start: int

    @property
    def family(self) -> Hashable:
        return self[:-1]

    @property
    def places(self) -> range:
        return range(self.start, self.start + self.stride * self.axis.width, self.stride)

    def misses(self, other: _Comb | None) -> bool:
        if other is None or other.family != self.family:
            return False
        return {*self.places}.isdisjoint(other.places)


def _comb(op: ir.Op) -> _Comb | None:
    if not isinstance(op, ir.Load | ir.Store) or op.mask is not None:
        return None
    is_plain = op.result.dtype is op.buffer.dtype if isinstance(op, ir.Load) else not op.combine
    for axis in ir.axes_of(*op.indices):
        if is_plain and (stride := near_stride(op, axis, axis.width)):
            first = op.indices[0].substitute({axis: ZERO})
            start = first.terms.get((), 0)
            return _Comb(op.buffer, axis, stride, first - start, start)
    return None


def _spans(block: ir.Block, written: set[ir.Buffer]) -> dict[ir.Op, range]:
    """For each load that can be shuffled, the memory that it and its neighbours cover."""
    families: dict[Hashable, list[tuple[ir.Op, _Comb]]] = defaultdict(list)
    for op in block.ops:
        if isinstance(op, ir.Load) and (comb := _comb(op)):
            families[comb.family].append((op, comb))
    found: dict[ir.Op, range] = {}
    for left in families.values():
        while left:
            first = min((comb for _, comb in left), key=lambda comb: comb.start)
            near = {op: c for op, c in left if c.start < first.start + abs(first.stride)}
            left = [pair for pair in left if pair[0] not in near]
            places = {place for comb in near.values() for place in comb.places}
            span = range(min(places), max(places) + 1)
            # Another thread may be writing to the gaps.
            if first.buffer not in written or len(places) == len(span):
                found |= dict.fromkeys(near, span)
    return found


class _Shuffler(Rewriter):
    def __init__(self, kernel: ir.Kernel) -> None:
        super().__init__()
        self.written = written_buffers(kernel)
        self.spans: dict[ir.Op, range] = {}
        # Stores of the current block that wait for those which fill their gaps.
        self.waiting: dict[_Comb, ir.Store] = {}

    def inline(self, block: ir.Block) -> Sequence[Value]:
        self.spans |= _spans(block, self.written)
        yields = super().inline(block)
        self.flush()
        return yields

    def flush(self) -> None:
        for store in self.waiting.values():
            self.access(store)
        self.waiting.clear()

    def rewrite(self, op: ir.Op) -> Results:
        comb = _comb(op)
        if op.blocks or any(c.buffer in op.uses and not c.misses(comb) for c in self.waiting):
            self.flush()
        if comb and op in self.spans:
            return self.shuffled_load(comb, self.spans[op])
        if comb and isinstance(op, ir.Store):
            self.waiting[comb] = op
            self.store_if_gapless(comb)
            return None
        return super().rewrite(op)

    def register_at(self, comb: _Comb, place: int) -> list[Index]:
        return [self.index(comb.base + place + comb.axis)]

    def shuffled_load(self, comb: _Comb, span: range) -> Value:
        width = comb.axis.width
        # The last register overlaps the one before it, and so stays inside the span.
        starts = [min(start, span.stop - width) for start in span[::width]]
        registers = [self.builder.load(comb.buffer, self.register_at(comb, s)) for s in starts]
        numbers = [(place - span.start) // width for place in comb.places]
        picks = [(registers[n], p - starts[n]) for n, p in zip(numbers, comb.places, strict=True)]
        return self.pick(picks, self.axis(comb.axis))

    def store_if_gapless(self, last: _Comb) -> None:
        count, width = abs(last.stride), last.axis.width
        for first in range(last.start - count + 1, last.start + 1):
            combs = [last._replace(start=first + n) for n in range(count)]
            if not all(comb in self.waiting for comb in combs):
                continue
            values = [self[self.waiting.pop(comb).value] for comb in combs]
            picks = {
                place: (value, lane)
                for comb, value in zip(combs, values, strict=True)
                for lane, place in enumerate(comb.places)
            }
            for start in sorted(picks)[::width]:
                row = self.pick([picks[start + k] for k in range(width)], self.axis(last.axis))
                self.builder.store(last.buffer, self.register_at(last, start), row)

    def pick(self, picks: list[tuple[Value, int]], axis: Axis) -> Value:
        """A vector of one lane of some value for each of its own. A shuffle takes two values."""
        sources = list(dict.fromkeys(value for value, _ in picks))
        result, lanes = sources[0], [lane for _, lane in picks]
        for source in sources[1:] or sources:
            taken = (
                axis.width + lane if value is source else kept
                for (value, lane), kept in zip(picks, lanes, strict=True)
            )
            result = self.builder.shuffle(result, source, axis, taken)
            lanes = list(range(axis.width))
        return result
