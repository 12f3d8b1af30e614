"""Moves the lanes of a kernel's value along an axis, as the derivatives of scans have to."""

from __future__ import annotations

from loopcast.codegen.dtypes import I64
from loopcast.codegen.index import Index
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.builder import Builder
from loopcast.codegen.ir.nodes import Axis, Value


def gather_lanes(b: Builder, value: Value, axis: Axis, places: Index) -> Value:
    """Each lane takes the one that `places` names."""
    buffer, at, moved = _scratch(b, value, axis, places)
    b.store(buffer, at, value)
    return b.load(buffer, moved)


def scatter_lanes(b: Builder, value: Value, axis: Axis, places: Index) -> Value:
    """Each lane takes the sum of those whose `places` name it."""
    buffer, at, moved = _scratch(b, value, axis, places)
    b.store(buffer, at, b.const(0, value.dtype))
    b.store(buffer, moved, b.broadcast(value, ir.axes_of(*at)), combine="add")
    return b.load(buffer, at)


def flip_lanes(b: Builder, value: Value, axis: Axis) -> Value:
    [count] = b.reduce("add", [b.const(1, I64)], [axis])  # the last tile has fewer
    return gather_lanes(b, value, axis, Index.of(count) - 1 - axis)


def places_of_extremes(b: Builder, operand: Value, running: Value, axis: Axis) -> Index:
    """For each lane of a running maximum or minimum, the last lane so far that has that value."""
    here = b.apply("select", b.apply("eq", operand, running), b.index(axis), b.const(0, I64))
    return Index.of(b.scan("max", here, axis))


def _scratch(
    b: Builder, value: Value, axis: Axis, places: Index
) -> tuple[ir.Buffer, list[Index], list[Index]]:
    axes = ir.in_order(ir.axes_of(value, places) | {axis})
    buffer = b.alloc("lanes", value.dtype, [each.extent for each in axes])
    return buffer, [*map(Index.of, axes)], [places if x is axis else Index.of(x) for x in axes]
