"""The conformance suite: NumPy functions that return their results by name, and their calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import loopcast as lc
from loopcast._agreement import special_values
from loopcast.codegen.dtypes import ARRAY_DTYPES, DType

Array = Any
Results = dict[str, Any]

_ANY = (np.add, np.multiply, np.equal, np.not_equal, np.less, np.less_equal, np.greater)
_NUMBERS = (np.subtract, np.true_divide, np.floor_divide, np.remainder, np.fmod)
_INTEGERS = (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.left_shift, np.right_shift)
_EXACT_FLOAT = (np.sqrt, np.floor, np.ceil, np.trunc, np.rint, np.isnan, np.signbit)
_MATH = (np.exp, np.expm1, np.log, np.log1p, np.sin, np.cos, np.tan, np.arctan, np.tanh, np.cosh)


class Case(NamedTuple):
    name: str
    function: Callable[..., Results]
    # The arguments of each call. Sizes that differ between them become symbolic.
    calls: Sequence[tuple[Any, ...]]
    is_exact: bool = True


def _arithmetic(a: Array, b: Array) -> Results:
    kind = a.dtype.kind
    binary = _ANY + _NUMBERS * (kind != "b") + _INTEGERS * (kind in "iu")
    unary = (
        np.abs,
        *[np.negative] * (kind != "b"),
        *(_EXACT_FLOAT if kind in "fV" else [np.invert]),
    )
    results = {f.__name__: f(a, b) for f in binary} | {f.__name__: f(a) for f in unary}
    # Adding 0 hides which zero was chosen, which is unspecified.
    extrema = {f.__name__: f(a, b) + a.dtype.type(0) for f in (np.maximum, np.minimum)}
    return results | extrema | {"where": np.where(a < b, a, b)}


def _casts(x: Array, fitting: Array) -> Results:
    is_float = x.dtype.kind in "fV"
    pairs = ((t.numpy, fitting if is_float and t.is_integer else x) for t in ARRAY_DTYPES)
    return {f"the cast to {dtype}": source.astype(dtype) for dtype, source in pairs}


def _math(x: Array) -> Results:
    return {f.__name__: f(x) for f in _MATH} | {
        "power": np.abs(x) ** x,
        "hypot": np.hypot(x, x / 3),
    }


def _reductions(x: Array) -> Results:
    return {
        **{f"the sum along {axis}": x.sum(axis) for axis in (None, 0, 1)},
        "max": x.max(1),
        "argmin": x.argmin(0),
        "any": (x > 3).any(1),
        "cumsum": np.cumsum(x, 1),
        "softmax": (e := np.exp(x - x.max(1, keepdims=True))) / e.sum(1, keepdims=True),
    }


def _products(a: Array, b: Array) -> Results:
    return {"a @ b.T": a @ b.T, "a @ b[0]": a @ b[0]}


def _memory(x: Array, rows: Array, scale: float, shift: int) -> Results:
    x[1:] += x[:-1] * scale
    joined = np.concatenate([x[::-1, ::2].T, x.T + shift])
    return {"the gather": x[rows], "the concatenation": joined, "the size": x.size // 2}


def _scalars(x: Array, *scalars: Any) -> Results:
    return {f"the product with {k.dtype}": x * k for k in scalars}


def _loops(starts: Array, bins: Array) -> Results:
    steps, counts = np.zeros_like(starts), np.zeros(4, np.int64)
    for i in lc.parallel(starts.shape[0]):
        n = starts[i]
        while n != 1:
            if n % 2:  # noqa: SIM108
                n = 3 * n + 1
            else:
                n = n // 2
            steps[i] += 1
        lc.atomic_add(counts, bins[i], 1)
    a, b = 0, 1
    for _ in range(starts.shape[0]):
        a, b = b, (a + b) % 1000
    return {"steps": steps, "counts": counts, "the carried value": a}


def _of_dtype(dtype: DType, normal: Callable[..., Array]) -> Iterator[Case]:
    values, name = special_values(dtype), dtype.numpy.name
    yield Case(f"arithmetic in {name}", _arithmetic, [(values[:, None], values)])
    yield Case(f"casts from {name}", _casts, [(values, (np.arange(50) * 2.4).astype(dtype.numpy))])
    if dtype.is_float:
        x = np.concatenate([values, (3 * normal(200)).astype(dtype.numpy)])
        yield Case(f"math in {name}", _math, [(x,)], is_exact=False)


def cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)

    def normal(*shape: int) -> Array:
        return rng.standard_normal(shape, np.float32)

    for dtype in ARRAY_DTYPES:
        yield from _of_dtype(dtype, normal)
    shapes = [(5, 37), (70, 3), (1, 1)]
    yield Case("reductions", _reductions, [(normal(*shape) + 2,) for shape in shapes], False)
    yield Case("a long sum", lambda x: {"sum": x.sum()}, [(np.abs(normal(1 << 20)),)], False)
    for kind in (np.float32, np.int32):
        a, b = (rng.integers(-3, 4, (rows, 70)).astype(kind) for rows in (21, 75))
        yield Case(f"products in {a.dtype}", _products, [(a + 4, b + 4), (a[:17] + 4, b[1:] + 4)])
    picks = ([0, -1, 2], [1], [99], np.zeros(0, int))
    calls = [(normal(3 + n, 5), np.array(rows), n / 3, n - 2) for n, rows in enumerate(picks)]
    yield Case("memory, checks and sizes", _memory, calls)
    scalars = [(np.ones(3, bool), *(t.numpy.type(k) for t in ARRAY_DTYPES[1:])) for k in (3, 100)]
    yield Case("scalar arguments", _scalars, scalars)
    starts = [(np.arange(1, n), rng.integers(0, 4, n - 1)) for n in (30, 9)]
    yield Case("loops and branches", _loops, starts)
