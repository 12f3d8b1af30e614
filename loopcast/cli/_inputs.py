"""Makes up sizes and arguments."""

from __future__ import annotations

import enum
import itertools
import math
import mmap
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from loopcast._agreement import special_values
from loopcast._options import one_of
from loopcast._signature import Argument
from loopcast.cli._traits import Traits
from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import DType
from loopcast.codegen.errors import InvalidValueError
from loopcast.codegen.operators import Array

# What making an element takes, and keeping its copies.
_BYTES_EACH = 16
_MOST_TRIPS = 40

Sizes = dict[str, int]
Shape = Sequence[str | int]


class Values(enum.StrEnum):
    NORMAL = "normal"
    POSITIVE = "positive"
    SPECIAL = "special"
    # So few that most rows have none.
    SPARSE = "a few special"
    # The user's own.
    GIVEN = "given"


def parse_sizes(text: str, names: Sequence[str]) -> Sizes:
    sizes = {}
    for item in filter(str.strip, text.split(",")):
        if not (found := re.fullmatch(r"\s*(\w+)\s*=\s*(\d+(?:_\d+)*)\s*", item)):
            raise InvalidValueError(f"{item.strip()!r} is not a size; write NAME=N, as in n=1000")
        if not names:
            raise InvalidValueError("no size has a name here; leave out --sizes")
        sizes[one_of("size", found[1], names)] = int(found[2])
    return sizes


def spell_sizes(sizes: Sizes) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


def side_for(shapes: Sequence[Shape], given: Sizes, elements: int) -> int:
    """The open size at which the largest array has about so many elements."""
    sides = []
    for shape in shapes:
        known = [given.get(n) if isinstance(n, str) else n for n in shape]
        if count := known.count(None):
            sides.append((elements / math.prod(filter(None, known))) ** (1 / count))
    return max(round(min(sides, default=2)), 2)


def multiples(side: int, unit: int) -> Iterator[int]:
    return itertools.count(max(side // unit, 1) * unit, unit)


def make_arguments(
    arguments: Sequence[Any],
    traits: Traits,
    values: Values,
    rng: np.random.Generator,
    indices: int | None = None,
) -> list[Any]:
    """Make up arguments of fixed sizes. An index is below `indices`, or the shortest size."""
    shapes = [tuple(map(int, a.shape or ())) for a in arguments if isinstance(a, Argument)]
    if _BYTES_EACH * sum(map(math.prod, shapes)) > os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE:
        raise InvalidValueError("the arguments do not fit in memory; write smaller sizes")
    shortest = indices or min((n for shape in shapes for n in shape if n > 1), default=1)

    def array(dtype: DType, shape: tuple[int, ...]) -> Array:
        # An index has to stay in its array, and a loop has to end.
        if dtype.is_integer and dtype in traits.addressing | traits.looping:
            low = int(dtype in traits.looping and shortest > 1)
            most = _MOST_TRIPS if dtype in traits.looping else int(dtype.highest)
            return rng.integers(low, min(shortest, most), shape, dtype.numpy)
        made = _draw_ordinary(dtype, shape, values is Values.POSITIVE, rng)
        if values in (Values.SPECIAL, Values.SPARSE) and dtype not in traits.looping:
            share = 0.8 if values is Values.SPECIAL else 0.5 / max((*shape, 1))
            chosen = rng.choice(special_values(dtype, not traits.regroups), shape)
            made = np.where(rng.random(shape) < share, chosen, made)
        return made

    def make(argument: Any) -> Any:
        if not isinstance(argument, Argument):
            return argument
        if argument.shape is not None:
            return np.asarray(array(argument.dtype, tuple(map(int, argument.shape))))
        if argument.dtype is dtypes.WEAK_INT:
            return int(rng.integers(1, max(min(shortest, 8), 2)))
        scalar = np.asarray(array(dtypes.strong(argument.dtype), ()))
        return scalar.item() if argument.dtype.weak else scalar[()]

    return list(map(make, arguments))


def _draw_ordinary(
    dtype: DType, shape: tuple[int, ...], is_positive: bool, rng: np.random.Generator
) -> Array:
    if dtype.is_bool:
        return np.asarray(rng.random(shape) < 0.7)
    if dtype.is_complex:
        real, imag = (_draw_ordinary(dtype.part, shape, is_positive, rng) for _ in range(2))
        return np.asarray(real + 1j * imag, dtype.numpy)
    if dtype.is_float:
        numbers = rng.uniform(0.05, 2, shape) if is_positive else rng.standard_normal(shape)
        return np.asarray(numbers).astype(dtype.numpy)
    low, high = (1, 10) if is_positive else (max(-100, int(dtype.lowest)), 101)
    return rng.integers(low, high, shape, dtype.numpy)
