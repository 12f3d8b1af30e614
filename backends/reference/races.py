"""Finds, as a `Par` runs, two of its points that touch one element where one of them writes."""

from __future__ import annotations

import os

import numpy as np

from loopcast.backends.reference.memory import Memory
from loopcast.codegen.errors import RaceError
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import ordered_accesses
from loopcast.codegen.ir.dependence import Access, conflict
from loopcast.codegen.operators import Array


class RaceWatch:
    def __init__(self, par: ir.Par) -> None:
        shared = [access for access in ordered_accesses(par) if access.buffer in par.uses]
        self._rivals = {op: [other for other in shared if conflict(op, other)] for op in shared}
        # For each access and element, the first point that made it there, or 0.
        self._first: dict[ir.Op, Array] = {}

    def note(
        self,
        op: ir.Load | ir.Store,
        point: int,
        memory: Memory,
        places: tuple[Array, ...],
        active: Array,
    ) -> None:
        """Record an access, and raise if it races. Points come in order, and count from 1."""
        if not self._rivals.get(op) or not active.any():
            return
        for other in self._rivals[op]:
            if other in self._first and np.any(self._first[other][places] % point):
                raise _race_error(other, op)
        if op not in self._first:
            self._first[op] = np.zeros(memory.array.shape, np.int64)
        first = self._first[op]
        first[places] = np.where(first[places], first[places], point)


def _race_error(a: Access, b: Access) -> RaceError:
    writer, other = (a, b) if isinstance(a, ir.Store) else (b, a)
    verb = "writes" if isinstance(other, ir.Store) else "reads"
    file, line, text = other.position or ("?", 0, "")
    return RaceError(
        f"iterations of a parallel loop race: one writes an element of {a.buffer.name} here, which "
        f"another {verb} at {os.path.basename(file)}:{line} ({text}); "
        "leave out independent=True, or use lc.atomic_add or a second array",
        writer.position,
    )
