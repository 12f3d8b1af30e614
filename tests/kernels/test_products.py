"""Matrix products under `jit`."""

import re

import ml_dtypes
import numpy as np
import pytest

import loopcast as lc
from loopcast.codegen.ir.parser import parse
from support.tools import sampled
from support.values import assert_same_bits

from ..backends.cpp.harness import NEON, Built, Machine
from .harness import (
    BACKENDS,
    DTYPES,
    TARGETS,
    arrays,
    assert_close,
    fenced,
    for_sm_90,
    in_turns,
    quietly,
    use_target,
    wide,
)

PLACES = [*TARGETS, "avx2-clang++", "avx512_bf16-clang++", "amx-clang++"]


def product(a, b):
    return a @ b


def widening(a, b):
    return lc.dot(a, b)


def as_int32(a, b):
    return a.astype(np.int32) @ b.astype(np.int32)


def small(dtype, *shapes):
    """Floats are whole numbers, whose sums are exact in any order."""
    given = arrays(dtype, *shapes)
    return [np.rint(2 * wide(x)).astype(x.dtype) if x.dtype.kind in "fV" else x for x in given]


def check(compiled, *args):
    ours, theirs = ([x.copy("K") for x in args] for _ in range(2))
    expected = quietly(compiled.__wrapped__, *theirs)
    for actual, wanted in zip([compiled(*ours), *ours], [expected, *theirs], strict=True):
        np.testing.assert_array_equal(wide(actual), wide(wanted))
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)


def check_fenced(compiled, a, b):
    expected = quietly(compiled.__wrapped__, a, b)
    for at_end in (False, True):
        actual = compiled(fenced(a, at_end), fenced(b, at_end))
        assert actual.dtype == expected.dtype
        np.testing.assert_array_equal(wide(actual), wide(expected))


@in_turns(
    "place dtype", ["f32", "bf16", "u8", "i8", "f64", "f16", "i16"], PLACES, each=2, default=2
)
def test_every_layout_and_changing_sizes(monkeypatch, place, dtype):
    use_target(monkeypatch, *place.split("-"))
    compiled = lc.jit(widening)
    for m, k, n in [(37, 21, 70), (19, 2051, 17), (271, 6, 131), (16, 5, 4)]:
        a, b, at, bt = small(dtype, (m, k), (k, n), (k, m), (n, k))
        check_fenced(compiled, a, b)
        check_fenced(compiled, at.T, bt.T)


@in_turns(
    "place dtype",
    ["i64", "u16", "bool", "i32", "u64", "u32", "f16", "bf16", "i8"],
    TARGETS[:3],
    each=1,
    default=3,
)
def test_every_dtype_keeps_numpys_result(monkeypatch, place, dtype):
    use_target(monkeypatch, place)
    a, b = small(dtype, (46, 35), (35, 66))
    check_fenced(lc.jit(product), a[::-2], b[:, ::3])


@in_turns(
    "backend left right",
    [("f32", "i8"), ("u8", "i8"), ("f16", "f64"), ("bool", "f32"), ("i32", "f32"), ("i8", "i8")],
    BACKENDS,
)
def test_mixed_dtypes(backend, left, right):
    check(lc.jit(product, backend=backend), *small(left, (20, 33)), *small(right, (33, 18)))


SHAPES = {
    "broadcast": ((2, 1, 17, 9), (3, 9, 20)),
    "shared-right": ((3, 17, 9), (9, 20)),
    "shared-left": ((17, 9), (3, 9, 20)),
    "matrix-vector": ((70, 33), (33,)),
    "vector-stack": ((33,), (2, 33, 70)),
    "vectors": ((33,), (33,)),
    "one-row": ((1, 33), (33, 70)),
    "many-small": ((500, 3, 3), (500, 3, 3)),
    "many-medium": ((50, 8, 8), (50, 8, 8)),
    "depth-one": ((20, 1), (1, 20)),
    "no-depth": ((20, 0), (0, 20)),
    "no-batch": ((0, 20, 20), (20, 20)),
}


@in_turns("backend shapes", list(SHAPES), BACKENDS, each=2)
def test_shapes(backend, shapes):
    a, b = small("f32", *SHAPES[shapes])
    check(lc.jit(product, backend=backend), a, b)
    if a.size * b.size < 1e7:
        check(lc.jit(lambda a, b: np.dot(a, b), backend=backend), a, b)


def in_place(a, b):
    a @= b
    return a


def into_an_operand(a, b):
    return np.matmul(a, b, out=b)


def accumulated(a, b):
    a += a @ b
    b -= (a @ b).T
    return a


def into_a_slice(a, b):
    a[2:, 1:] = a[:-2] @ b[:, 1:]
    return a


def updated_after(a, b):
    c = a.T @ (b + 1)
    a[0], b[...] = 0, 1
    return c + a


def result_updated(a, b):
    c = a @ b
    d = c + 1
    c[3] = 0
    return c * d


def repeated(a, b):
    for _ in range(3):
        a = np.sign(a @ b)
    return a


USES = {
    f.__name__: f
    for f in (
        in_place,
        into_an_operand,
        accumulated,
        into_a_slice,
        updated_after,
        result_updated,
        repeated,
    )
} | {
    "chained": lambda a, b: a @ b @ a.T,
    "gram": lambda a, b: a @ a.T - b.T @ b,
    "symmetrised": lambda a, b: (c := a @ b) + c.T,
    "reduced": lambda a, b: (c := a @ b) - c.max(1, keepdims=True),
    "sliced": lambda a, b: (a @ b)[::-1, 1::2] * 2,
    "reshaped": lambda a, b: (a.reshape(18, 72) @ b.reshape(72, 18)).reshape(-1) + 1,
    "broadcast-after": lambda a, b: (a @ b)[None] + a[:3, None],
    "broadcast-before": lambda a, b: (
        np.broadcast_to(a[0], a.shape) @ np.broadcast_to(b[:, :1], b.shape)
    ),
    "constant": lambda a, b: np.ones_like(a) @ b + a @ np.full_like(b, 2),
    "joined": lambda a, b: np.concatenate([a, b], 1) @ np.concatenate([b, a]),
    "gathered": lambda a, b: a[np.abs(b[0]).astype(int)] @ b,
    "gathered-after": lambda a, b: a @ b + a[np.abs(b[0]).astype(int)],
    "shifted": lambda a, b: (a + 1) @ (1 / (np.abs(np.sign(b)) + 1)),
    "infinite-padding": lambda a, b: (1 / np.where(a > 0, 1, a * 0 + 2)) @ (1 / np.sign(b + 0.5)),
    "triangular": lambda a, b: np.where(np.arange(36)[:, None] > np.arange(36), a, 0) @ b,
}


@in_turns("backend use", list(USES), BACKENDS, each=2, default=12)
def test_uses(backend, use):
    check(lc.jit(USES[use], backend=backend), *small("f32", (36, 36), (36, 36)))


@pytest.mark.parametrize(
    ["place"], sampled(zip(PLACES), lambda name: name in ("avx512_vnni", "amx"))
)
def test_int8_is_exact_at_its_extremes(monkeypatch, place):
    use_target(monkeypatch, *place.split("-"))
    compiled = lc.jit(as_int32)
    for depth in (4, 5, 6, 7, 2049, 140_001):
        a, b = arrays("i8", (17, depth), (depth, 5))
        a[0], a[1], b[:, 0], b[:, 1] = -128, 127, -128, 127
        check(compiled, a, b)


def built(function, machine, *args):
    return Built(parse(lc.jit(function).lower(*args).stage("ir")), machine)


@pytest.mark.parametrize("compiler", ["g++", pytest.param("clang++", marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize(
    ("target", "dtype", "instruction"),
    [
        ("baseline", "i8", "pmaddwd"),
        ("avx2", "i8", "vpmaddwd"),
        ("avx512", "i8", "vpmaddwd"),
        ("avx512_vnni", "i8", "vpdpbusd"),
        ("avx512_bf16", "bf16", "vdpbf16ps"),
        ("amx", "i8", "tdpbssd"),
        ("amx", "bf16", "tdpbf16ps"),
        ("avx2", "f32", "vfmadd231ps"),
    ],
)
@pytest.mark.one_in(2)
def test_the_instruction(compiler, target, dtype, instruction):
    function, args = as_int32 if dtype == "i8" else product, arrays(dtype, (64, 64), (64, 64))
    assert instruction in built(function, Machine(target, compiler), *args).assembly()


@pytest.mark.parametrize(["dtype"], sampled(zip(["i8", "f32", "bf16"]), lambda name: name == "i8"))
def test_neon(dtype):
    a, b = small(dtype, (37, 21), (19, 21))
    expected = lc.dot(a, b.T)
    program = built(lambda a, b: lc.dot(a, b.T), NEON, a, b)
    [actual] = program.run([a, b, np.zeros_like(expected)])
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ["place"], sampled(zip(PLACES), lambda name: name in ("avx512_bf16", "amx"))
)
def test_bfloat16_keeps_its_special_values(monkeypatch, place):
    use_target(monkeypatch, *place.split("-"))
    compiled = lc.jit(widening)
    pairs = [
        (2.0**-130, 2.0**100),
        (2.0**-70, 2.0**-70),
        (2.0**-55, 2.0**-55),
        (np.inf, 1),
        (np.inf, 0),
        (np.nan, 1),
    ]
    for x, y in pairs + [pair[::-1] for pair in pairs]:
        for place in (0, 19, 20):
            a, b = (np.zeros(shape, ml_dtypes.bfloat16) for shape in [(17, 21), (21, 18)])
            a[16, place], b[place, 17] = x, y
            check(compiled, a, b)


def layer(x, w, scale, bias):
    return np.maximum(x.astype(np.float32) @ (w.astype(np.float32) * scale) + bias, 0).astype(
        x.dtype
    )


@pytest.mark.parametrize("backend", BACKENDS)
def test_casts_and_activations_join_the_product(backend):
    x, scale, bias = small("f16", (40, 33), 50, 50)
    args, compiled = (x, *arrays("i8", (33, 50)), scale, bias), lc.jit(layer, backend=backend)
    check(compiled, *args)
    text = compiled.lower(*args).stage("ir")
    assert len(re.findall(r"^ *kernel ", text, re.MULTILINE)) == 1
    assert " temp " not in text


@pytest.mark.parametrize(["dtype"], sampled(zip(DTYPES), lambda name: name in ("f32", "i8")))
def test_on_a_gpu(dtype):
    source = for_sm_90(
        lc.jit(as_int32 if dtype == "i8" else product), *arrays(dtype, (250, 256), (256, 250))
    )
    if dtype in ("f32", "f64", "f16", "bf16", "i8"):
        assert "tl.dot" in source


@in_turns("dtype shapes", ["square", "deep", "matrix-vector"], ["f32", "bf16"], default=1)
def test_the_bits_do_not_depend_on_threads(dtype, shapes):
    m, k, n = {
        "square": (300, 600, 200),
        "deep": (16, 50_000, 16),
        "matrix-vector": (900, 3000, 1),
    }[shapes]
    a, b = arrays(dtype, (m, k), (k, n))
    first, *others = (lc.jit(widening, threads=count)(a, b) for count in (1, 2, 8))
    assert_close(first, wide(a) @ wide(b), "f32")
    for other in others:
        assert_same_bits(other, first)


def test_the_rows_of_a_product_may_lie_between_loaded_bounds():
    @lc.kernel(backend="llvm")
    def grouped(a, b, starts):
        out = np.empty((a.shape[0], b.shape[1]), a.dtype)
        for group in range(len(starts) - 1):
            first, last = starts[group], starts[group + 1]
            for n in lc.tiles(b.shape[1]):
                out[first:last, n] = lc.dot(a[first:last], b[:, n])
        return out

    a, b = small("f32", (9, 256), (256, 128))
    np.testing.assert_array_equal(grouped(a, b, np.array([0, 2, 2, 9])), a @ b)


@pytest.mark.parametrize("shape", [(193, 161), (163, 4100)])
def test_a_matrix_times_its_transpose_is_computed_once_for_each_pair(shape):
    a = np.random.default_rng(0).integers(-9, 10, shape).astype(np.float64)
    compiled = lc.jit(lambda a: (a - 1) @ (a - 1).T, backend="llvm")
    assert "symmetric_product" in str(compiled.lower(a).stage("simplify"))
    assert_same_bits(compiled(a), (a - 1) @ (a - 1).T + 0.0)


def test_a_matrix_times_the_transpose_of_another_is_not_mirrored():
    a = np.zeros((200, 200))
    for function in (lambda a: a @ (a + 1).T, lambda a: a @ a):
        assert "symmetric_product" not in str(lc.jit(function).lower(a).stage("simplify"))


def test_rows_that_are_reduced_together_are_each_added_once():
    def adds(y, a, x):
        y += a @ x

    a = np.random.default_rng(0).integers(-9, 10, (1027, 601)).astype(np.float64)
    y = np.ones(len(a))
    lc.jit(adds, backend="llvm")(y, a, a[0].copy())
    assert_same_bits(y, 1 + a @ a[0])
