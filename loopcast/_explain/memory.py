"""The bytes that a program moves, if a cache serves whatever one kernel touches twice."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from loopcast._explain.notes import formula
from loopcast._explain.sizes import growth
from loopcast.codegen.errors import Position
from loopcast.codegen.index import ONE, ZERO, Index, Symbol, estimate, product, total
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import accesses, is_update

# A smaller one is no cause for a warning.
_LARGE_WORKSPACE = 16 << 20


class Traffic(NamedTuple):
    """Of one array, in bytes."""

    buffer: ir.Buffer
    # Where a temporary is made.
    position: Position | None
    read: Index
    written: Index


class Memory(NamedTuple):
    arrays: list[Traffic]
    # What the temporaries take in the end, with those that passes add.
    workspace: Index
    # Whether some loop on the host has an unknown number of trips, and is counted once.
    has_open_loop: bool

    @property
    def moved(self) -> Index:
        return total(array.read + array.written for array in self.arrays)

    @property
    def warning(self) -> str | None:
        """Says so if the workspace outgrows the arguments and the results."""
        passed = (a.buffer for a in self.arrays if a.buffer.role is not ir.Role.TEMP)
        given = total(b.count * b.dtype.size for b in passed if b.shape is not None)
        if sizes := sorted(self.workspace.symbols & given.symbols, key=lambda size: size.key):
            for group in (*([size] for size in sizes), sizes):
                if growth(self.workspace, group) > growth(given, group) + 0.5:
                    names = " and ".join(size.name for size in group)
                    return f"the workspace grows faster with {names} than the arguments do"
        # With fixed sizes, only the number of threads is open.
        ours, theirs = self.workspace.evaluate(lambda _: 1), given.constant
        if theirs and ours >= max(_LARGE_WORKSPACE, 2 * theirs):
            return f"the workspace is {ours / theirs:,.0f} times as large as the arguments"
        return None


def memory_of(logical: ir.Program, final: ir.Program) -> Memory:
    sizes = frozenset(param for param in logical.params if isinstance(param, Symbol))
    arrays: dict[ir.Buffer, Position | None] = {
        param: None for param in logical.params if isinstance(param, ir.Buffer)
    }
    moved: dict[tuple[ir.Buffer, bool], Index] = defaultdict(lambda: ZERO)
    open_loops = []

    def visit(block: ir.Block, repeats: Index) -> None:
        for op in block.ops:
            if isinstance(op, ir.Alloc | ir.Place):
                arrays[op.buffer] = op.position
            elif isinstance(op, ir.Load):
                moved[op.buffer, False] += repeats * op.buffer.dtype.size
            elif isinstance(op, ir.Kernel):
                for key, count in _elements(op, sizes).items():
                    moved[key] += repeats * count * key[0].dtype.size
                continue
            trips = product(span.trips for span in op.loop_ranges)
            if isinstance(op, ir.While) or not trips.symbols <= sizes:
                open_loops.append(op)
                trips = ONE
            for inner in op.blocks:
                visit(inner, repeats * trips)

    visit(logical.body, ONE)
    traffic = [Traffic(b, at, moved[b, False], moved[b, True]) for b, at in arrays.items()]
    return Memory(traffic, final.workspace.count if final.workspace else ZERO, bool(open_loops))


def _elements(kernel: ir.Kernel, sizes: frozenset[Symbol]) -> dict[tuple[ir.Buffer, bool], Index]:
    """How many it touches of each array, by whether it writes them."""
    extents: dict[Symbol, Index | None] = {}
    for op in kernel.body.walk():
        if isinstance(op, ir.DefineAxis):
            extents[op.axis] = op.axis.count
        for span in op.loop_ranges:
            extents[span.variable] = span.trips if span.axis is None else span.stop - span.start
            if span.axis is not None:
                extents[span.axis] = ONE
        extents.update(dict.fromkeys(v for block in op.blocks for v in block.params))
        extents.update(dict.fromkeys(op.values))

    def count(op: ir.Load | ir.Store) -> Index | None:
        """None where values decide which elements it touches."""
        varying = [extents[s] for s in {s for i in op.indices for s in i.symbols} if s in extents]
        known = [n for n in varying if n is not None and n.symbols <= sizes]
        return product(known) if len(known) == len(varying) else None

    touched: dict[tuple[ir.Buffer, bool], dict[object, Index | None]] = defaultdict(dict)
    for op in accesses(kernel):
        if op.buffer in kernel.uses:
            is_store = isinstance(op, ir.Store)
            touched[op.buffer, is_store][op.indices] = count(op)
            if is_update(op):
                touched[op.buffer, False][op.indices] = count(op)
    found = {}
    for (buffer, is_store), counts in touched.items():
        known = [n for n in counts.values() if n is not None]
        bounds = [buffer.count] if buffer.shape is not None else []
        bounds += [total(known)] * (len(known) == len(counts) or not bounds)
        found[buffer, is_store] = min(bounds, key=estimate)
    return found


def amount(size: Index) -> int | str:
    """A number, or else a formula."""
    return formula(size) if size.constant is None else size.constant
