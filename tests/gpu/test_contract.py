"""The contract where Triton's defaults would break it. Many results share a compile."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import loopcast as lc
from loopcast.codegen.dtypes import BF16, BOOL, F16, F32, F64, I8, I32, I64, U8, U64
from support.values import (
    assert_same_bits,
    assert_within_ulps,
    near_ties,
    random_values,
    special_pairs,
    special_values,
    unsigned_zeros,
)

from .places import assert_exact, on, run, uncompiled

FLOATS = [F16, BF16, F32, F64]


def each(*dtypes):
    return pytest.mark.parametrize("dtype", dtypes, ids=str)


@on("torch")
@each(I8, U8, I32, I64, U64)
def test_integer_division_shifts_and_wrapping(gpu, dtype):
    def operators(a, b):
        return a // b, a % b, a << b, a >> b, a + b, a * b, -a, abs(a), a < b

    assert_exact(gpu, operators, *special_pairs(dtype, dtype))


@on("torch")
@each(*FLOATS)
def test_float_arithmetic_is_correctly_rounded_and_keeps_subnormals(gpu, dtype):
    def operators(a, b):
        return a + b, a - b, a * b, a / b, np.sqrt(a), -a, np.floor(a), np.rint(a), a <= b

    assert_exact(gpu, operators, *special_pairs(dtype, dtype, random=4000))


@on("torch")
@each(F32, F64)
def test_float_floor_division_and_modulo(gpu, dtype):
    a, b = special_pairs(dtype, dtype)
    a[-1], b[-1] = 1e10, 3
    assert_exact(gpu, lambda a, b: (a // b, a % b, np.fmod(a, b)), a, b)


@on("torch")
@each(*FLOATS)
def test_a_product_is_rounded_before_it_is_added(gpu, dtype):
    a, b = (random_values(dtype, 1000, seed) for seed in range(2))
    assert_exact(gpu, lambda a, b, c: a * b + c, a, b, -(a * b))


@on("torch", stand_in=False)
def test_fast_math_contracts(gpu):
    a, b = (random_values(F32, 1000, seed) for seed in range(2))
    [error] = run(gpu, lc.jit(lambda a, b, c: a * b + c, math="fast"), a, b, -(a * b))
    assert_same_bits(error, (a.astype(float) * b - a * b).astype(np.float32))


@on("torch")
def test_a_float32_product_keeps_all_its_bits(gpu):
    """TF32 would keep 11 of them."""
    assert_exact(gpu, lambda a, b: a @ b, random_values(F32, (64, 64)), np.eye(64, dtype="f4"))


@on("torch")
@each(F16, F32)
def test_nan_wins_in_extrema(gpu, dtype):
    def extrema(x):
        along = [f(x, axis) for f in (np.max, np.min, np.argmax, np.argmin) for axis in (0, 1)]
        return *along, np.maximum(x, x[0]), np.minimum(x, x[0])

    x = random_values(dtype, (37, 300))
    x[3, [250, 7]] = x[5] = x[0, 9] = np.nan
    x[8], x[9, [200, 40]] = -np.inf, 99
    x[5, 100:] = 1
    for pair in zip(run(gpu, lc.jit(extrema), x), uncompiled(extrema, x), strict=True):
        assert_same_bits(*map(unsigned_zeros, pair))


@on("torch", "cupy")
def test_bool_arithmetic(gpu):
    def operators(a, b):
        return a + b, a * b, a ^ b, ~a, a > b, a + 1, a.sum(), np.cumsum(a), (a * 256).astype(bool)

    assert_exact(gpu, operators, *special_pairs(BOOL, BOOL))


@on("torch")
def test_float64_scalars_and_constants_keep_their_bits(gpu):
    def function(x, scale):
        return x * scale, x + 0.1, x == 0.1, np.maximum(x, 0.1), np.where(x > 1, 1e300, -0.0)

    compiled, x = lc.jit(function), np.array([0.1, np.float32(0.1), -3.7, 1e200])
    for scale in (0.1, 1 / 3, 1e-310):  # from the second on, it is an argument
        for pair in zip(run(gpu, compiled, x, scale), uncompiled(function, x, scale), strict=True):
            assert_same_bits(*pair)


@on("torch", usual=True)
def test_scalars_of_every_type_reach_the_kernel(gpu):
    def function(x, *scalars):
        return [np.where(x, scalar, scalar.dtype.type(0)) for scalar in scalars]

    compiled, x = lc.jit(function), np.array([True, False])
    types = [np.int8, np.uint8, np.int16, np.int64, np.float16, bfloat16, np.float32, np.float64]
    for number in (5, -100.3, 1):
        scalars = [np.float64(number).astype(np.int64 if "int" in str(t) else t) for t in types]
        scalars = [scalar.astype(t) for scalar, t in zip(scalars, types, strict=True)]
        results = run(gpu, compiled, x, *scalars)
        for pair in zip(results, function(x, *scalars), strict=True):
            assert_same_bits(*pair)


@on("torch")
@each(I32, I64, U64, *FLOATS)
def test_casts_round_once_and_saturate_as_on_the_cpu(gpu, dtype):
    targets = [target.numpy for target in (BOOL, I8, U8, I32, I64, U64, *FLOATS)]

    def casts(x):
        return [x.astype(target) for target in targets]

    x = np.concatenate([special_values(dtype), near_ties(dtype)])
    expected = lc.jit(casts, backend="reference")(x)
    for got, want in zip(run(gpu, lc.jit(casts), x), expected, strict=True):
        assert_same_bits(got, want, str(want.dtype), [x])


FUNCTIONS = [np.exp, np.exp2, np.expm1, np.log, np.log2, np.log10, np.log1p, np.sin, np.cos, np.tan]
FUNCTIONS += [np.arcsin, np.arccos, np.arctan, np.sinh, np.cosh, np.tanh]
FUNCTIONS += [np.power, np.arctan2, np.hypot]


@on("torch")
@each(F32, F64)
def test_math_functions_are_within_3_ulp(gpu, dtype):
    def functions(x, y):
        return [function(*(x, y)[: function.nin]) for function in FUNCTIONS]

    x, y = special_pairs(dtype, dtype, random=3000)
    x[-1000:] *= np.logspace(-30, 30, 1000).astype(x.dtype)
    precise = uncompiled(functions, x.astype(np.longdouble), y.astype(np.longdouble))
    results = run(gpu, lc.jit(functions), x, y)
    for function, got, want in zip(FUNCTIONS, results, precise, strict=True):
        with np.errstate(all="ignore"):
            assert_within_ulps(got, want.astype(x.dtype), 3, function.__name__)


@on("torch")
def test_long_sums_and_scans(gpu):
    def totals(x, n):
        return x.sum(), n.sum(), np.cumsum(n[:5000])

    x, n = np.full(300_001, 0.1, np.float32), random_values(I32, 300_001)
    results, (_, *integers) = run(gpu, lc.jit(totals), x, n), totals(x, n)
    assert results[0] == pytest.approx(x.sum(dtype=float), rel=1e-6)
    np.testing.assert_equal(results[1:], integers)


@on("torch", "cupy")
def test_offsets_past_2_to_the_31(gpu):
    step = 2**29 + 16
    everything = gpu.empty_bytes(4 * step + 1)
    rows = everything[::step]
    rows[...] = gpu.put(np.arange(5, dtype=np.uint8))
    at = gpu.put(np.array([4 * step, step, -1]))
    assert gpu.get(lc.jit(lambda x, at: x[at])(everything, at)).tolist() == [4, 1, 4]
    lc.jit(lambda x: np.add(x, 1, out=x))(rows)
    assert gpu.get(rows).tolist() == [1, 2, 3, 4, 5]


@on("torch", stand_in=False)
def test_more_than_2_to_the_31_elements(gpu):
    x = gpu.empty_bytes(2**31 + 1000).fill_(1)
    x[-3] = 7
    y, total, place = lc.jit(lambda x: (x + 1, x.sum(dtype=np.int64), x.argmax()))(x)
    assert gpu.get(y[-4:]).tolist() == [2, 8, 2, 2]
    assert (total.item(), place.item()) == (len(x) + 6, len(x) - 3)


@on("torch", "cupy", usual=True)
def test_an_index_out_of_range_is_masked_and_reported(gpu):
    @lc.kernel
    def scatter(out, at):
        for i in lc.parallel(len(at)):
            out[at[i]] = 1

    memory = gpu.put(np.zeros(12, np.int32))
    with pytest.raises(
        IndexError, match="index 5 is out of bounds for axis 0 with size 4"
    ) as error:
        scatter(memory[4:8], gpu.put(np.array([0, 5, -1])))
    assert error.value.position.text == "out[at[i]] = 1"
    assert not gpu.get(memory)[[0, 1, 2, 3, 8, 9, 10, 11]].any()
    scatter(memory[4:8], gpu.put(np.array([0, 2, -1])))
    assert gpu.get(memory)[4:8].tolist() == [1, 0, 1, 1]
