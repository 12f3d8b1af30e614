"""The words of the kernel language. Uncompiled, each is the plain Python written here."""

from __future__ import annotations

import itertools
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
    is_tiled: bool
    is_bare: bool
    is_independent: bool

    def steps(self) -> list[Steps]:
        """Each has a step of 1: a dimension with another step counts its trips."""
        found = []
        for *ends, step in self.limits:
            start, stop = (scalars.as_index(end, "a loop's limit") for end in ends)
            steps = Steps(start, stop, step, self.is_tiled)
            found.append(steps if step == 1 else Steps(ZERO, steps.trips))
        return found

    def item(self, dimension: int, number: Any) -> Any:
        """What the loop yields for a number of `steps`."""
        start, _, step = self.limits[dimension]
        return number if step == 1 else start + number * python_int(Index.of(step))


class Points:
    """What `parallel` and `tiles` give."""

    def __init__(self, sizes: tuple[Any, ...], is_tiled: bool, is_independent: bool) -> None:
        is_shape = len(sizes) == 1 and type(sizes[0]) in (tuple, list)
        limits = [_limits(size) for size in (sizes[0] if is_shape else sizes)]
        if is_tiled and any(step != 1 for *_, step in limits):
            raise InvalidValueError("a range of tiles has a step of 1; slice the array instead")
        self._grid = Grid(limits, is_tiled, len(sizes) == 1 and not is_shape, is_independent)

    def __iter__(self) -> Iterator[Any]:
        limits, is_tiled, is_bare, _ = self._grid
        width = _UNCOMPILED_TILE
        dimensions = (
            [slice(at, min(at + width, stop)) for at in range(start, stop, width)]
            if is_tiled
            else range(start, stop, step)
            for start, stop, step in limits
        )
        return (point[0] if is_bare else point for point in itertools.product(*dimensions))


def grid_of(points: Points) -> Grid:
    return points._grid


def _limits(size: Any) -> tuple[Any, Any, Any]:
    if isinstance(size, Steps):
        size = slice(python_int(size.start), python_int(size.stop), size.step)
    if not isinstance(size, range | slice):
        return 0, size, 1
    return 0 if size.start is None else size.start, size.stop, 1 if size.step is None else size.step


def parallel(*sizes: Any, independent: bool = False) -> Points:
    """Like `range`, for iterations that run at once wherever that changes no result.

    `parallel(n)` yields `i`. `parallel(n, m)` and `parallel(shape)` yield tuples. In place of a
    size, a `range` gives both limits and the step. `independent=True` is your word that no
    iteration touches an element that another writes, so that the compiler need not prove it.
    """
    return Points(sizes, False, independent)


def tiles(*sizes: Any, independent: bool = False) -> Points:
    """Like `parallel`, but yields slices, whose length the compiler chooses for each target.

    A kernel's outermost loop over tiles is parallel. One inside another loop runs in order.
    """
    return Points(sizes, True, independent)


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
