"""The order of dimensions in memory. A result follows its operands, as NumPy's results do."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from loopcast.codegen.index import Index, Symbol, total
from loopcast.codegen.ir.nodes import row_major_strides

Shape = tuple[Index, ...]
# For each dimension, a number that grows with its stride. 0 is no preference, as in a broadcast.
Layout = tuple[int, ...]


def memory_order(layouts: Sequence[Layout]) -> list[int]:
    """Dimensions from the outermost inward. Where layouts disagree, row-major order wins."""
    order: list[int] = []
    for new in reversed(range(len(layouts[0]))):
        place = 0
        for passed, old in enumerate(order, 1):
            votes = [layout[new] < layout[old] for layout in layouts if layout[new] and layout[old]]
            if not all(votes):
                break
            if votes:
                place = passed
        order.insert(place, new)
    return order


def dense_layout(shape: Shape, order: Iterable[int] | None = None) -> Layout:
    inward = list(range(len(shape)) if order is None else order)
    return tuple(len(shape) - inward.index(d) for d in range(len(shape)))


def following(shape: Shape, layouts: Iterable[Layout]) -> Layout:
    """The layout of a new array that is computed from arrays of the same rank, and scalars."""
    voters = [
        tuple(0 if size == 1 else rank for size, rank in zip(shape, layout, strict=True))
        for layout in layouts
        if layout
    ]
    return dense_layout(shape, memory_order(voters) if voters else None)


def dense_strides(shape: Shape, order: Sequence[int]) -> Shape:
    """The strides with no gaps, for dimensions that go from the outermost inward in this order."""
    strides = dict(zip(order, row_major_strides(tuple(shape[d] for d in order)), strict=True))
    return tuple(strides[d] for d in range(len(shape)))


def offset_of(at: Iterable[Index], strides: Shape) -> Index:
    return total(c * s for c, s in zip(at, strides, strict=True)).recombined()


def new_axes(shape: Shape) -> tuple[Symbol, ...]:
    """A symbol that runs along each dimension."""
    return tuple(
        Symbol(axis_name(d), 0, max(size.bounds[1] - 1, 0), size) for d, size in enumerate(shape)
    )


def axis_name(number: int) -> str:
    return "ijklpqrs"[number] if number < 8 else f"i{number}"


def point(axes: Iterable[Symbol]) -> tuple[Index, ...]:
    """The axes as coordinates. Along a dimension of 1 there is only 0."""
    return tuple(Index.of(0 if axis.count == 1 else axis) for axis in axes)
