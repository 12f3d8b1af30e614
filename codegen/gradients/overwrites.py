"""Which accesses of a kernel a later store may overwrite."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from loopcast.codegen.gradients.setting import Sizes
from loopcast.codegen.index import Index
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.builder import new_range
from loopcast.codegen.ir.dependence import Access, Dependences

# With more stores than this to a buffer, each access is taken to be overwritten.
_MOST_STORES = 16


def may_hold(conditions: Iterable[Index], sizes: Sizes) -> bool:
    return all(sizes.decides(condition) is not False for condition in conditions)


class Overwrites:
    def __init__(self, kernel: ir.Kernel, sizes: Sizes) -> None:
        self._sizes = sizes
        whole = ir.For((), new_range("once", 0, 1), (), kernel.body)
        self._analysis = Dependences(whole, sizes.proves)
        self._times = {op: time for time, op in enumerate(kernel.body.walk())}
        self._stores: dict[ir.Buffer, list[ir.Store]] = defaultdict(list)
        # The loops around each op and each temporary, from the outermost inward.
        self._loops: dict[ir.Op | ir.Buffer, list[ir.Op]] = defaultdict(list)
        for op in kernel.body.walk():
            if isinstance(op, ir.Store):
                self._stores[op.buffer].append(op)
            for inner in op.body.walk() if isinstance(op, ir.For | ir.While | ir.Par) else ():
                self._loops[inner.buffer if isinstance(inner, ir.Alloc) else inner].append(op)

    def is_overwritten(self, load: ir.Load) -> bool:
        """Whether its elements may have changed by the end of their buffer's life."""
        return any(self._may_follow(load, store) for store in self._stores[load.buffer])

    def overwrites(self, store: ir.Store) -> bool:
        """Whether it may replace what a store has left."""
        return any(self._may_follow(other, store) for other in self._stores[store.buffer])

    def _may_follow(self, first: Access, store: ir.Store) -> bool:
        if store.buffer.role is ir.Role.POOL or len(self._stores[store.buffer]) > _MOST_STORES:
            return True
        same: list[ir.Range] = []

        def meets(later: ir.Range | None) -> bool:
            found = self._analysis.meet(first, store, same, later)
            return any(may_hold(conditions, self._sizes) for conditions in found)

        for loop in (loop for loop in self._loops[first] if loop in self._loops[store]):
            if loop not in self._loops[store.buffer]:
                if isinstance(loop, ir.While):
                    return meets(None)
                if isinstance(loop, ir.For) and meets(loop.range):
                    return True
            same += loop.loop_ranges
        return self._times[first] < self._times[store] and meets(None)
