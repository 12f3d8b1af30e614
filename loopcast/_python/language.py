"""The words of the kernel language. Uncompiled, each is the plain Python written here."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from loopcast._numpy import creation, products
from loopcast._python.loops import Steps
from loopcast._symbolic import context, scalars
from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.operands import as_array, is_traced
from loopcast._symbolic.run_time import python_int
from loopcast.codegen import dtypes, promotion
from loopcast.codegen.errors import InvalidValueError
from loopcast.codegen.index import ZERO, Index
from loopcast.codegen.promotion import Policy

_UNCOMPILED_TILE = 64


class Grid(NamedTuple):
    """The limits of each dimension. It yields tuples, or bare items if it was given one size."""

    limits: Sequence[tuple[Any, Any, Any]]
    # For tiles, the length that has been asked for in each dimension, or None.
    widths: Sequence[int | None] | None
    is_bare: bool
    is_independent: bool
    vectorises: bool

    def steps(self) -> list[Steps]:
        """Each has a step of 1: a dimension with another step counts its trips."""
        found = []
        for d, (*ends, step) in enumerate(self.limits):
            start, stop = (scalars.as_index(end, "a loop's limit") for end in ends)
            width = self.widths[d] if self.widths else None
            steps = Steps(start, stop, step, bool(self.widths), width)
            found.append(steps if step == 1 else Steps(ZERO, steps.trips))
        return found

    def item(self, dimension: int, number: Any) -> Any:
        """What the loop yields for a number of `steps`."""
        start, _, step = self.limits[dimension]
        return number if step == 1 else start + number * python_int(Index.of(step))


class Points:
    """What `parallel` and `tiles` give."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid

    def __iter__(self) -> Iterator[Any]:
        limits, widths, is_bare, *_ = self._grid
        dimensions: list[Sequence[Any]] = [range(*each) for each in limits]
        for d, width in enumerate(widths or ()):
            (start, stop, _), length = limits[d], width or _UNCOMPILED_TILE
            dimensions[d] = [slice(at, min(at + length, stop)) for at in range(start, stop, length)]
        return (point[0] if is_bare else point for point in itertools.product(*dimensions))


def grid_of(points: Points) -> Grid:
    return points._grid


def _limits(size: Any) -> tuple[Any, Any, Any]:
    if isinstance(size, Steps):
        size = slice(python_int(size.start), python_int(size.stop), size.step)
    if not isinstance(size, range | slice):
        return 0, size, 1
    return 0 if size.start is None else size.start, size.stop, 1 if size.step is None else size.step


def _grid(sizes: tuple[Any, ...], independent: bool, vectorize: bool) -> Grid:
    is_shape = len(sizes) == 1 and type(sizes[0]) in (tuple, list)
    limits = [_limits(size) for size in (sizes[0] if is_shape else sizes)]
    return Grid(limits, None, len(sizes) == 1 and not is_shape, bool(independent), bool(vectorize))


def parallel(*sizes: Any, independent: bool = False, vectorize: bool = True) -> Points:
    """Like `range`, for iterations that run at once wherever that changes no result.

    `parallel(n)` yields `i`. `parallel(n, m)` and `parallel(shape)` yield tuples. In place of a
    size, a `range` gives both limits and the step. `independent=True` is your word that no
    iteration touches an element that another writes, so that the compiler need not prove it.
    With `vectorize=False`, a CPU runs this loop and those inside it one iteration at a time.
    """
    return Points(_grid(sizes, independent, vectorize))


def tiles(
    *sizes: Any, size: Any = None, independent: bool = False, vectorize: bool = True
) -> Points:
    """Like `parallel`, but yields slices, whose length the compiler chooses for each target.

    `size` sets that length: one for every dimension, or a tuple with a length or None for each.
    A kernel's outermost loop over tiles is parallel. One inside another loop runs in order.
    """
    grid = _grid(sizes, independent, vectorize)
    if any(step != 1 for *_, step in grid.limits):
        raise InvalidValueError("a range of tiles has a step of 1; slice the array instead")
    given = size if isinstance(size, tuple | list) else [size] * len(grid.limits)
    widths = [None if each is None else operator.index(each) for each in given]
    if len(widths) != len(grid.limits) or any(w is not None and w < 1 for w in widths):
        raise InvalidValueError(f"size takes a positive length for each dimension, not {widths}")
    return Points(grid._replace(widths=widths))


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    """`np.full`, where a tile may stand for its length."""
    sizes = shape if isinstance(shape, tuple | list) else (shape,)
    sizes = [size.stop - size.start if isinstance(size, slice) else size for size in sizes]
    return (creation.full if context.is_tracing() else np.full)(sizes, fill_value, dtype)


def zeros(shape: Any, dtype: Any = np.float64) -> Any:
    """`np.zeros`, where a tile may stand for its length."""
    return full(shape, 0, np.float64 if dtype is None else dtype)


def dot(a: Any, b: Any) -> Any:
    """`a @ b`, except that 16-bit floats give float32, and 8- and 16-bit integers give int32."""
    if not is_traced([a, b]):
        a, b = np.asarray(a), np.asarray(b)
    operands = [dtypes.from_numpy(x.dtype) for x in (a, b)]
    policy = context.current().policy if context.is_tracing() else Policy.NUMPY
    common = promotion.common_dtype(operands, policy)
    if is_traced([a, b]) and min(a.ndim, b.ndim) > 1 and not common.is_bool:
        return TracedArray.holding(products.of_matrices(as_array(a), as_array(b), common))
    wide = promotion.contraction_dtype(common).numpy
    return a.astype(wide) @ b.astype(wide)
