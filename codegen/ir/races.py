"""Races between the points of a `Par`."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Mapping

import numpy as np

from loopcast.codegen import dtypes
from loopcast.codegen.errors import RaceError
from loopcast.codegen.index import Index, Symbol
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.operators import Array, evaluate

Access = ir.Load | ir.Store
# An access, and the offset of its element.
Touch = tuple[Access, int]
Known = dict[Symbol, int]
# How many values of each loop variable are tried from each end, and how many accesses in all.
_TRIED_VALUES, _MOST_TRIED = 3, 20_000
_MOST_MEETINGS = 8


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
    """Two accesses that are sure to race at these sizes.

    It tries the ends of each range, and the points at which one access would catch up with another.
    """
    written = {op.buffer for op in par.body.walk() if isinstance(op, ir.Store)} & par.uses
    points = list(_samples(par.ranges, dict(sizes))) if written else []

    def touches(point: Known) -> Iterator[Touch]:
        most = _MOST_TRIED // 6 ** len(par.ranges) + 1
        return itertools.islice(_touches(par.body, dict(point), written), most)

    for point in points[:1] + points[-1:]:
        meetings = _meetings(par, point, dict(touches(point)))
        points += [p for p in itertools.islice(meetings, _MOST_MEETINGS) if p not in points]
    seen: dict[tuple[ir.Buffer, int], dict[Access, Known]] = {}
    for point in points:
        for op, element in touches(point):
            earlier = seen.setdefault((op.buffer, element), {})
            for other, its_point in earlier.items():
                if its_point != point and conflict(op, other):
                    return other, op
            earlier.setdefault(op, point)
    return None


def _meetings(par: ir.Par, point: Known, elements: Mapping[Access, int]) -> Iterator[Known]:
    """Points at which an access may reach the element that another touches at this one."""
    for a, b in itertools.permutations(elements, 2):
        for span in par.ranges if conflict(a, b) and elements[a] != elements[b] else ():
            if stride := _value(b.buffer.offset(b.indices).stride(span.variable), point):
                value = point[span.variable] + (elements[a] - elements[b]) // stride
                if value in _values(span, point):
                    yield {**point, span.variable: value}


def _value(index: Index | None, known: Mapping[Symbol, int]) -> int | None:
    if index is None or not index.symbols <= known.keys():
        return None
    return int(index.evaluate(known.__getitem__))


def _values(span: ir.Range, known: Known) -> range:
    """None of them, if a limit is not known."""
    # A tile may be of any width, so the loop has to be right with tiles of one element.
    step = 1 if span.axis else _value(span.step, known)
    start, stop = _value(span.start, known), _value(span.stop, known)
    return range(0) if start is None or stop is None or step is None else range(start, stop, step)


def _samples(spans: tuple[ir.Range, ...], known: Known) -> Iterator[Known]:
    if not spans:
        yield known
        return
    span, values = spans[0], _values(spans[0], known)
    for value in dict.fromkeys([*values[:_TRIED_VALUES], *values[-_TRIED_VALUES:]]):
        lane: Known = {span.axis: 0} if span.axis else {}
        yield from _samples(spans[1:], {**known, span.variable: value, **lane})


def _computed(op: ir.Compute, known: Known) -> int | None:
    """An integer or a bool that follows from the sizes and the loop variables."""
    dtype = dtypes.strong(op.result.dtype)
    match op:
        case _ if dtype.is_float:
            return None
        case ir.Const():
            return int(op.value)
        case ir.IndexValue():
            return _value(op.index, known)
        case ir.NonNegative():
            return None if (value := _value(op.index, known)) is None else value >= 0
        case ir.Cast() if op.operand in known:
            return int(_array(known[op.operand], dtype))
        case ir.Apply() if all(operand in known for operand in op.operands):
            operands = list(map(_array, map(known.__getitem__, op.operands), op.signature))
            return int(evaluate(op.operator, operands, dtype))
    return None


def _array(number: int, dtype: dtypes.DType) -> Array:
    return np.asarray(number).astype(dtypes.strong(dtype).numpy)


def _touches(block: ir.Block, known: Known, written: set[ir.Buffer]) -> Iterator[Touch]:
    """Accesses that certainly happen. It adds the values that it can work out to `known`."""
    for op in block.ops:
        if isinstance(op, ir.For):
            for inner in _samples((op.range,), known) if not written.isdisjoint(op.uses) else ():
                yield from _touches(op.body, inner, written)
        elif isinstance(op, ir.If) and op.condition in known:
            arm = op.then if known[op.condition] else op.otherwise
            yield from _touches(arm, known, written)
            pairs = zip(op.results, arm.yields, strict=True)
            known.update({result: known[value] for result, value in pairs if value in known})
        elif isinstance(op, ir.Compute) and (value := _computed(op, known)) is not None:
            known[op.result] = value
        elif isinstance(op, ir.Load | ir.Store) and op.buffer in written:
            if op.mask is not None and not known.get(op.mask):
                continue
            offset = op.buffer.offset(op.indices)
            open_axes = ir.in_order(ir.axes_of(offset) - known.keys())
            spans = tuple(
                ir.Range(a, Index.of(0), a.count or Index.of(0), Index.of(1)) for a in open_axes
            )
            for inner in _samples(spans, known):
                if (element := _value(offset, inner)) is not None:
                    yield op, element
