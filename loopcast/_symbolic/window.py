"""The geometry of a view: which element of the storage each of its elements is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from loopcast._symbolic.guards import Guards
from loopcast.codegen.errors import InvalidValueError, UnsupportedError
from loopcast.codegen.graph.layout import Layout, Shape, new_axes, point
from loopcast.codegen.index import ONE, ZERO, Index, Symbol, product, total
from loopcast.codegen.ir.nodes import row_major_strides

if TYPE_CHECKING:
    from loopcast._symbolic.scope import Scope


@dataclass(frozen=True)
class Window:
    axes: tuple[Symbol, ...]
    # Into the storage's dimensions, so that fusion can follow an element through the view.
    coordinates: tuple[Index, ...]
    # Into its memory, as NumPy has them. They decide layouts, and whether a reshape copies.
    strides: Shape
    offset: Index = ZERO

    @staticmethod
    def whole(shape: Shape, strides: Shape) -> Window:
        axes = new_axes(shape)
        return Window(axes, point(axes), strides)

    @property
    def shape(self) -> Shape:
        return tuple(axis.count or ZERO for axis in self.axes)

    @property
    def is_empty(self) -> bool:
        return ZERO in self.shape

    def covers(self, shape: Shape) -> bool:
        """Whether it shows all of a storage of this shape, as it is."""
        return self.shape == shape and self.coordinates == point(self.axes)

    def layout(self, guards: Guards) -> Layout:
        return tuple(abs(guards.hint(stride)) for stride in self.strides)

    def at(self, place: Sequence[Index]) -> tuple[Index, ...]:
        mapping = dict(zip(self.axes, place, strict=True))
        return tuple(c.substitute(mapping).recombined() for c in self.coordinates)

    def for_writing(self) -> Window:
        """With a coordinate that follows each axis that may turn out to be empty.

        A store runs along the axes of its coordinates. A slice of a dimension of 1 is in none of
        them, so it would be written even when it is empty. Such an axis is 0, if it is anything.
        """
        followed = {symbol for coordinate in self.coordinates for symbol in coordinate.symbols}
        axes = zip(self.axes, self.shape, strict=True)
        lost = [axis for axis, size in axes if axis not in followed and size.bounds[0] <= 0]
        if not lost:
            return self
        if not self.coordinates:
            raise UnsupportedError(
                "a 0-d array cannot be written through a slice that may be empty; use shape (1,)"
            )
        *outer, last = self.coordinates
        return replace(self, coordinates=(*outer, last + total(map(Index.of, lost))))

    def through(self, axes: tuple[Symbol, ...], place: Sequence[Index]) -> Window:
        """The view whose element at `axes` is this one's at `place`, which is affine."""
        address = total(s * p for s, p in zip(self.strides, place, strict=True)) + self.offset
        strides = tuple(address.stride(axis) or ZERO for axis in axes)
        return Window(axes, self.at(place), strides, address.substitute(dict.fromkeys(axes, ZERO)))

    def rearranged(self, dimensions: Sequence[int | None]) -> Window:
        """Dimensions in this order. None is a new one, and one that is left out is taken at 0."""
        axes = new_axes(tuple(ONE if d is None else self.shape[d] for d in dimensions))
        moved = dict(zip(dimensions, point(axes), strict=True))
        return self.through(axes, [moved.get(d, ZERO) for d in range(len(self.axes))])

    def broadcast(self, shape: Shape, scope: Scope) -> Window:
        guards = scope.guards
        if shape == self.shape:
            return self
        axes, extra = new_axes(shape), len(shape) - len(self.axes)
        place: list[Index] = []
        for own, axis in zip(self.shape, axes[max(extra, 0) :], strict=False):
            if own != 1 and scope.agree(own, axis.count or ZERO):
                place += point([axis])
            elif guards.equal(own, 1):
                place.append(ZERO)
        if len(place) != len(self.axes):
            shapes = map(guards.shape_text, (self.shape, shape))
            raise InvalidValueError("could not broadcast shape {} into shape {}".format(*shapes))
        return self.through(axes, place)

    def reshaped(self, shape: Shape, guards: Guards) -> Window | None:
        """The same elements in row-major order, or None where NumPy has to copy them."""
        axes = new_axes(shape)
        if self.is_empty:
            return Window(axes, self.coordinates, row_major_strides(shape), self.offset)
        if (strides := self._reshaped_strides(shape, guards)) is None:
            return None
        flat = total(s * p for s, p in zip(row_major_strides(shape), point(axes), strict=True))
        place, is_outermost = [], True
        for size, step in zip(self.shape, row_major_strides(self.shape), strict=True):
            place.append(
                ZERO if size == 1 else flat // step if is_outermost else flat // step % size
            )
            is_outermost &= size == 1
        return Window(axes, self.at(place), strides, self.offset)

    def _reshaped_strides(self, shape: Shape, guards: Guards) -> Shape | None:
        if is_row_major(self.shape, self.strides):
            return row_major_strides(shape)
        # Evenly spaced runs of elements, the innermost first. New dimensions must tile each.
        runs: list[tuple[Index, Index]] = []
        for size, stride in reversed(list(zip(self.shape, self.strides, strict=True))):
            if guards.equal(size, 1):
                continue
            if runs and guards.equal(stride, product(runs[-1])):
                runs[-1] = runs[-1][0] * size, runs[-1][1]
            else:
                runs.append((size, stride))
        strides, covered = [], ONE
        for size in reversed(shape):
            strides.append(covered * runs[0][1] if runs else ZERO)
            covered *= size
            if runs and guards.equal(covered, runs[0][0]):
                runs, covered = runs[1:], ONE
        return None if runs else tuple(reversed(strides))


def is_row_major(shape: Shape, strides: Shape) -> bool:
    """Whether that is so in every call. It adds no guard."""
    dense = zip(shape, strides, row_major_strides(shape), strict=True)
    return all(size == 1 or stride == wanted for size, stride, wanted in dense)


def broadcast_shapes(shapes: Sequence[Shape], scope: Scope) -> Shape:
    guards = scope.guards
    result: list[Index] = []
    for back in range(max(map(len, shapes)), 0, -1):
        size = ONE
        for other in (shape[-back] for shape in shapes if len(shape) >= back):
            if size != 1 and (other == 1 or scope.agree(size, other) or guards.equal(other, 1)):
                continue
            if not guards.equal(size, 1):
                listed = " ".join(map(guards.shape_text, shapes))
                raise InvalidValueError(
                    f"operands could not be broadcast together with shapes {listed}; "
                    "sizes must be equal or 1, counting from the last dimension"
                )
            size = other
        result.append(size)
    return tuple(result)
