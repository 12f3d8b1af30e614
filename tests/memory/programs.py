"""The programs that are watched, besides the benchmark's workloads."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from ml_dtypes import bfloat16

import loopcast as lc
from benchmarks.contenders import compiled
from benchmarks.workloads import WORKLOADS
from kernel import programs as loops
from loopcast.codegen.dtypes import ARRAY_DTYPES


class Program(NamedTuple):
    compile: Callable
    uncompiled: Callable
    # Takes the benchmark's `Data`.
    arguments: Callable
    is_exact: bool


PROGRAMS = {
    name: Program(functools.partial(compiled, w), w.function, w.make_args, w.is_exact)
    for name, w in WORKLOADS.items()
}


def program(arguments, exact=False, front_end=lc.jit, name=None):
    def register(function):
        plain = getattr(function, "__wrapped__", function)
        made = Program(lambda: front_end(plain), plain, arguments, exact)
        assert PROGRAMS.setdefault(name or function.__name__, made) is made
        return function

    return register


# Products


def _factors(dtype, d):
    """Small whole numbers, whose sums are exact in any order."""
    shapes = [(d.rows, d.columns), (d.rows + 30, d.columns)]
    left, right = (d.integers(-3, 4, *shape, dtype=int).astype(dtype.numpy) for shape in shapes)
    return left, right.T.copy(), right


def _both_layouts(a, b, transposed):
    return lc.dot(a, b), lc.dot(a, transposed.T)


for _dtype in ARRAY_DTYPES:
    program(functools.partial(_factors, _dtype), True, name=f"dot_{_dtype}")(_both_layouts)


# The library


def _heads(d, dtype=np.float32):
    queries, keys = d.rows // 2, d.columns // 4 + 1
    shapes = [(4, queries, 19), (2, keys, 19), (2, keys, 21), (queries, keys)]
    return [d.normal(*shape, dtype=dtype) for shape in shapes]


PROGRAMS["causal_attention"] = Program(
    lambda: functools.partial(lc.kernel(lc.kernels.attention), causal=True),
    functools.partial(lc.kernels.attention.__wrapped__, causal=True),
    lambda d: _heads(d, bfloat16),
    is_exact=False,
)


def _backward(d):
    q, k, v, _ = _heads(d)
    out, lse = lc.kernels.attention.__wrapped__(q, k, v, return_lse=True)
    return d.normal(*out.shape), q, k, v, out, lse


def _layer(d):
    weight = d.integers(-128, 128, d.rows + 2, d.columns, dtype=np.int8)
    return d.normal(), weight, d.uniform(len(weight)), d.normal(len(weight))


for _name, _arguments in {
    "attention_backward": _backward,
    "matmul": lambda d: (d.normal(2, 1, d.rows, 23), d.normal(3, 23, d.columns)),
    "softmax": lambda d: [d.normal(dtype=np.float16)],
    "layer_norm": lambda d: (d.normal(), d.normal(d.columns), d.normal(d.columns)),
    "rms_norm": lambda d: (d.normal(dtype=bfloat16), d.normal(d.columns, dtype=bfloat16)),
    "cross_entropy": lambda d: (d.normal(), d.integers(0, d.columns, d.rows, dtype=int)),
    "linear_int8": _layer,
    "linear_weight_only": _layer,
}.items():
    program(_arguments, front_end=lc.kernel)(getattr(lc.kernels, _name))


# Ways through memory


def _bytes(d, dtype=np.int8):
    return d.integers(0, 100, dtype=dtype)


@program(lambda d: (_bytes(d), d.normal(dtype=np.float16), d.normal(dtype=float)), exact=True)
def transposes(*arrays):
    return tuple(x.T.copy() for x in arrays)


@program(lambda d: (_bytes(d, np.int16)[::-1, ::-2], d.normal()[::-1, ::2]), exact=True)
def strided_update(x, y):
    y += x
    return y.max(axis=0)


@program(lambda d: [_bytes(d)], exact=True)
def shifted_update(x):
    x[1:, 1:] += x[:-1, :-1]
    return np.pad(np.roll(x, 3, axis=1), 2)


def _places(d):
    """The first and the last element are among them."""
    places = d.integers(-d.columns, d.columns, dtype=np.int32)
    places[0, :2] = places[-1, -2:] = 0, -1
    return _bytes(d), places


@program(_places, exact=True)
def gathers(x, places):
    return np.take_along_axis(x, places, axis=1), x.T[places[0]]


@program(_places, exact=True)
def scatters(x, places):
    totals, last = np.zeros(x.shape[1], np.int32), np.zeros_like(x)
    np.add.at(totals, places, x)
    last[:, places[0]] = x
    return totals, last


@program(lambda d: [_bytes(d)], exact=True)
def scans(x):
    return x.cumsum(axis=0), np.maximum.accumulate(x, axis=1), x.cumsum(dtype=np.int16)


@program(lambda d: [_bytes(d, np.uint8)], exact=True)
def extrema(x):
    return x.argmax(), x.argmin(axis=0), (x > 98).any(axis=1)


@program(lambda d: [_bytes(d)], exact=True)
def selections(x):
    chosen = x[0][x[0] > 40]
    return x[x > 90] * 2, np.searchsorted(chosen.cumsum(), x[1])


@program(lambda d: [np.where(_bytes(d) == 7, np.nan, _bytes(d).astype(np.float32))], exact=True)
def sorts(x):
    """Their indices are not checked."""
    ordered, middles = x[:, :300].copy(), np.zeros(len(x))
    for i in lc.parallel(len(x)):
        ordered[i].sort()
        middles[i] = np.nanmedian(x[i, : i + 2])
    return ordered, middles, np.argsort(x, stable=True), np.percentile(x[x < 50], [0, 30, 100])


@program(lambda d: [_bytes(d)], exact=True)
def histograms(x):
    edges = np.arange(x.shape[1]) - 9
    return *np.histogram(x, 9, weights=x * 0.5), np.histogram(x, edges)[0], np.digitize(x, edges)


@program(lambda d: [d.normal(dtype=float)])
def factorisations(x):
    out = np.zeros((len(x), 3))
    for i in range(3, len(x)):
        rows = x[: min(i, 40), :3]
        square = rows.T @ rows + np.eye(3)
        out[i] = np.linalg.solve(square, x[i, :3]) + np.linalg.cholesky(square)[2] + 9
        out[i] += np.linalg.svdvals(square)
    return out


def _edge_values(d):
    x = d.integers(-(2**31), 2**31, dtype=np.int32)
    y = d.integers(-2, 40, dtype=np.int32)
    x[0, :3], y[0, :3] = -(2**31), [-1, 0, 32]
    return x, y


@program(_edge_values, exact=True)
def undefined_in_c(x, y):
    return x // y, x % y, x << y, x >> y, abs(x) * x


@program(lambda d: [np.ldexp(d.normal(), d.integers(-20, 120, dtype=np.int32))])
def huge_angles(x):
    """Their reduction picks from a table by the exponent."""
    return np.sin(x)


# Loops whose bounds and indices come from the data. Python is too slow to run them at large sizes.
SERIAL = ("lu", "segment_sums", "binary_search", "positives", "local_arrays", "double_buffered")
for _name in SERIAL:
    _loop = getattr(loops, _name)
    program(lambda d, f=_loop: f.arguments(d.rows % 64), not _loop.rtol, lc.kernel)(_loop)


def _complex_values(dtype, d):
    """Small whole numbers, whose sums and products are exact."""
    real, imag = (d.integers(-3, 4, dtype=np.int8) for _ in range(2))
    return [(real + 1j * imag).astype(dtype)]


def _complex_rows(z):
    z.imag[:, ::2] += 9
    return (z[::-1] * z.conj()).sum(1), z.T + 1j, z @ z[-1]


for _name in ("complex64", "complex128"):
    program(functools.partial(_complex_values, _name), name=_name)(_complex_rows)
