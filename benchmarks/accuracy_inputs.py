"""The operands on which `accuracy` tries a math function. Each batch has one array per operand."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np

Array = Any
Batch = list[Array]

# Every batch has this length, so that one build serves, and the arrays stay in the cache.
BATCH = 2**16
# Floats of either width that lie very near a multiple of pi / 2.
_HARD_ANGLES = [
    *(16367173 * 2.0**72, 252.898208618164062, 4.71238898038469, 52516.43359375),
    *(6381956970095103 * 2.0**797, 45.553093477052, 1e22, 14461176.67027838),
]


def limits(dtype: Any) -> Any:
    finfo: Any = ml_dtypes.finfo  # only some of its releases have annotations
    return finfo(dtype)


class Inputs:
    def __init__(self, dtype: Any, arity: int) -> None:
        self._dtype, self._arity, self._info = np.dtype(dtype), arity, limits(dtype)
        self._bits = np.dtype(f"u{self._dtype.itemsize}")
        self._rng = np.random.default_rng(0)

    def batches(self, step: int, rounds: int) -> Iterator[Batch]:
        """`step` is that of the float32 sweep, and each round has a batch of every random kind."""
        yield self._special()
        if self._dtype.itemsize == 2:
            yield from self._every_value(partners=16 * rounds)
            return
        if self._dtype.itemsize == 4 and self._arity == 1:
            for start in range(0, 2**32, step * BATCH):
                yield [self._from_bits(start + step * np.arange(BATCH))]
        for _ in range(rounds):
            kinds = self._hard_pairs() if self._arity == 2 else ([x] for x in self._hard_values())
            for kind in kinds:
                yield [x.astype(self._dtype) for x in kind]

    def around(self, operands: list[Any]) -> Batch:
        """Neighbours, from the next float to an eighth of a binade away."""
        moves = (self._spread(0, self._info.nmant - 3).astype(np.int64) for _ in operands)
        bits = (np.array(x, self._dtype).view(self._bits).astype(np.int64) for x in operands)
        return [self._from_bits(start + move) for start, move in zip(bits, moves, strict=True)]

    def _from_bits(self, integers: Array) -> Array:
        return integers.astype(self._bits).view(self._dtype)

    def _every_value(self, partners: int) -> Iterator[Batch]:
        values = self._from_bits(np.arange(2**16))
        if self._arity == 1:
            yield [values]
        else:
            yield from ([values, self._rng.permutation(values)] for _ in range(partners))

    def _special(self) -> Batch:
        info = self._info
        ends = map(float, (info.smallest_subnormal, info.smallest_normal, info.max))
        odd = 2.0 ** (info.nmant + 1) - 1
        sizes = np.array([0, 0.5, 1, 2, 2.5, 3, odd, *ends, np.inf, np.nan, *_HARD_ANGLES])
        values = np.concatenate([sizes, -sizes]).astype(self._dtype)
        return [np.resize(grid, BATCH) for grid in np.meshgrid(*[values] * self._arity)]

    def _uniform(self, low: float, high: float) -> Array:
        return self._rng.uniform(low, high, BATCH)

    def _spread(self, low: float, high: float) -> Array:
        """Of either sign, and evenly spread in the logarithm, from 2**low to 2**high."""
        return np.copysign(2 ** self._uniform(low, high), self._uniform(-1, 1))

    def _near(self, centres: Array) -> Array:
        return centres * (1 + self._spread(-self._info.nmant - 2, -2))

    def _exponents(self) -> Array:
        """Logarithms of the floats from the smallest subnormal to the largest, and a bit more."""
        return self._uniform(self._info.minexp - self._info.nmant - 3, self._info.maxexp + 2)

    def _anywhere(self) -> Iterator[Array]:
        yield self._from_bits(self._rng.integers(0, 2**64, BATCH, np.uint64))
        yield self._uniform(-1, 1)
        yield self._uniform(-8, 8)
        yield self._spread(-self._info.nmant - 4, 11)

    def _hard_values(self) -> Iterator[Array]:
        info = self._info
        yield from self._anywhere()
        # Where results vanish, or routines change their method.
        yield self._near(self._rng.choice([-1, 1, -0.5, 0.5, 0.5**0.5, 2**0.5, 2], BATCH))
        yield self._near(np.rint(self._spread(0, 6)) * np.log(2) / 4)
        yield np.rint(self._spread(0, info.nmant)) * (np.pi / 2)
        yield self._near(np.rint(self._spread(0, 8)) * (np.pi / 4))
        yield self._spread(8, 64)
        # Where exponentials overflow and underflow, and subnormal operands.
        yield self._exponents() * self._rng.choice([1, np.log(2)], BATCH)
        ends = self._rng.choice([info.minexp - info.nmant, info.minexp, info.maxexp], BATCH)
        yield self._near(ends * self._rng.choice([1, np.log(2)], BATCH))
        yield self._spread(info.minexp - info.nmant, info.minexp + 2)

    def _hard_pairs(self) -> Iterator[Batch]:
        for x in self._anywhere():
            yield from ([x, y] for y in self._anywhere())
        # Powers of every size, from bases near 1, and whole powers of negative numbers.
        for base in (self._near(1.0), 2 ** self._uniform(-1, 1), 2 ** self._exponents()):
            yield [base, self._exponents() / np.log2(base)]
        yield [self._spread(-3, 3), np.rint(self._spread(0, 6))]
        # Operands of like size, whose squares may overflow or underflow.
        x = self._spread(-1, 0) * 2 ** self._exponents()
        yield [x, x * self._spread(-3, 3)]
        yield [x, self._near(x)]
