"""Races between the points of a `Par`."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Mapping

from loopcast.codegen.errors import RaceError
from loopcast.codegen.index import Index, Symbol
from loopcast.codegen.ir import nodes as ir

Access = ir.Load | ir.Store
# How many values of each loop variable are tried from each end, and how many accesses in all.
_TRIED_VALUES, _MOST_TRIED = 3, 20_000


def conflict(a: Access, b: Access) -> bool:
    """Whether the two may not touch the same element from different points."""
    kinds = {(op.combine or "store") if isinstance(op, ir.Store) else "load" for op in (a, b)}
    return a.buffer is b.buffer and ("store" in kinds or len(kinds) > 1)


def race_error(a: Access, b: Access) -> RaceError:
    writer, other = (a, b) if isinstance(a, ir.Store) else (b, a)
    verb = "writes" if isinstance(other, ir.Store) else "reads"
    file, line, text = other.position or ("?", 0, "")
    return RaceError(
        f"iterations of a parallel loop race: one writes an element of {a.buffer.name} here, which "
        f"another {verb} at {os.path.basename(file)}:{line} ({text}); "
        "use range for this loop, lc.atomic_add, or a second array",
        writer.position,
    )


def find_race(par: ir.Par, sizes: Mapping[Symbol, int]) -> tuple[Access, Access] | None:
    """Two accesses that are sure to race at these sizes. It tries the ends of each range."""
    written = {op.buffer for op in par.body.walk() if isinstance(op, ir.Store)} & par.uses
    seen: dict[tuple[ir.Buffer, int], dict[Access, int]] = {}
    for point, known in enumerate(_samples(par.ranges, dict(sizes))):
        touches = _touches(par.body, known, written)
        for op, element in itertools.islice(touches, _MOST_TRIED // 6 ** len(par.ranges) + 1):
            earlier = seen.setdefault((op.buffer, element), {})
            for other, its_point in earlier.items():
                if its_point != point and conflict(op, other):
                    return other, op
            earlier.setdefault(op, point)
    return None


def _value(index: Index | None, known: Mapping[Symbol, int]) -> int | None:
    if index is None or not index.symbols <= known.keys():
        return None
    return int(index.evaluate(known.__getitem__))


def _samples(spans: tuple[ir.Range, ...], known: dict[Symbol, int]) -> Iterator[dict[Symbol, int]]:
    if not spans:
        yield known
        return
    span = spans[0]
    # A tile may be of any width, so the loop has to be right with tiles of one element.
    step = 1 if span.axis else _value(span.step, known)
    start, stop = _value(span.start, known), _value(span.stop, known)
    if start is not None and stop is not None and step is not None:
        values = range(start, stop, step)
        for value in dict.fromkeys([*values[:_TRIED_VALUES], *values[-_TRIED_VALUES:]]):
            lane: dict[Symbol, int] = {span.axis: 0} if span.axis else {}
            yield from _samples(spans[1:], {**known, span.variable: value, **lane})


def _touches(
    block: ir.Block, known: dict[Symbol, int], written: set[ir.Buffer]
) -> Iterator[tuple[Access, int]]:
    """Accesses that certainly happen, each with its offset."""
    for op in block.ops:
        if isinstance(op, ir.For):
            for inner in _samples((op.range,), known) if not written.isdisjoint(op.uses) else ():
                yield from _touches(op.body, inner, written)
        elif isinstance(op, ir.Load | ir.Store) and op.buffer in written and op.mask is None:
            offset = op.buffer.offset(op.indices)
            open_axes = ir.in_order(ir.axes_of(offset) - known.keys())
            spans = tuple(
                ir.Range(a, Index.of(0), a.count or Index.of(0), Index.of(1)) for a in open_axes
            )
            for inner in _samples(spans, known):
                if (element := _value(offset, inner)) is not None:
                    yield op, element
