"""The ufuncs that are spelt in terms of others, on the values that are hard for each dtype."""

import numpy as np
import pytest

import loopcast as lc
from loopcast._numpy.ufuncs import ELEMENTWISE, PRODUCTS
from loopcast.codegen import dtypes
from support.tools import require_module, sampled
from support.values import assert_same_bits, assert_within_ulps, special_pairs

FLOATS = [dtypes.F16, dtypes.BF16, dtypes.F32, dtypes.F64]
BACKENDS = ["reference", "llvm", "cpp", "triton-interpret"]
CASES = sampled(
    [(dtype, backend) for dtype in FLOATS for backend in BACKENDS],
    lambda dtype, backend: backend == "reference" or (dtype, backend) == (dtypes.F32, "llvm"),
)


def test_only_euclids_algorithm_is_left_to_numpy():
    names = {value.__name__ for value in vars(np).values() if isinstance(value, np.ufunc)}
    assert names - {*ELEMENTWISE, *PRODUCTS} == {"gcd", "lcm", "isnat"}


@pytest.mark.parametrize(("dtype", "backend"), CASES)
def test_exact_ones(dtype, backend):
    def function(x, y, n):
        steps = np.nextafter(x, y), np.spacing(x), np.heaviside(x, y)
        return *steps, *np.modf(x), *np.frexp(x), np.ldexp(x, n), np.ldexp(x, 3)

    x, y = special_pairs(dtype, dtype)
    powers = [0, 1, -1, 14, -25, 127, -150, 277, -1023, -1075, 1024, 2097, 2**31 - 1, -(2**31)]
    args = x, y, np.resize(np.array(powers, np.int32), len(x))
    with np.errstate(all="ignore"):
        wanted = function(*args)
    for number, got in enumerate(lc.jit(function, backend=backend)(*args)):
        assert_same_bits(got, wanted[number], f"result {number}", args)


@pytest.mark.parametrize(("dtype", "backend"), CASES)
def test_inexact_ones_are_within_3_ulp(dtype, backend):
    def function(x):
        return np.arcsinh(x), np.arccosh(x), np.arctanh(x), np.cbrt(x), np.logaddexp2(abs(x), 1)

    if np.finfo(np.longdouble).nmant <= 52 and dtype is dtypes.F64:
        pytest.skip("needs a float that is wider than float64")
    rng = np.random.default_rng(0)
    any_bits = rng.integers(0, 256, 4000 * dtype.size, np.uint8).view(dtype.numpy)
    near = rng.uniform(-2, 2, 4000), 1 + rng.uniform(-1, 1, 2000) ** 9, np.arange(-9.0, 9) ** 3
    with np.errstate(all="ignore"):
        x = np.concatenate(
            [special_pairs(dtype, dtype)[0], any_bits, *near], dtype=dtype.numpy, casting="unsafe"
        )
        wanted = function(x.astype(np.float64).astype(np.longdouble))
        wanted = [want.astype(np.float64).astype(dtype.numpy) for want in wanted]
        for number, got in enumerate(lc.jit(function, backend=backend)(x)):
            assert_within_ulps(got, wanted[number], 3, f"result {number}")


def test_bit_counts(agrees):
    for dtype in (dtypes.I8, dtypes.U16, dtypes.I32, dtypes.I64, dtypes.U64):
        agrees(np.bitwise_count, special_pairs(dtype, dtype)[0], backend="reference")


def test_a_casting_rule_holds_for_the_operands(normal):
    with pytest.raises(TypeError, match="'no'"):
        lc.jit(lambda x: np.add(x, x.astype(float), casting="no"))(normal(3))


def test_where_without_out_leaves_the_rest_unspecified(normal):
    x, mask = normal(5), normal(2, 5) > 0
    got = lc.jit(lambda x, m: np.exp2(x[0], out=None, where=m), backend="reference")(x, mask)
    assert got.shape == mask.shape and np.allclose(got[mask], np.exp2(x[0]))


def test_scipys(agrees, normal):
    special = require_module("scipy.special")

    def function(x):
        return (
            special.erf(x),
            special.expit(x * 30),
            special.digamma(x),
            special.erf(x > 0),
            special.erfc(x),
            special.gammaln(x + 9),
        )

    agrees(function, x := normal(67), rtol=1e-6, backend="reference")
    assert lc.jit(function).lower(x).external_calls == ("psi",)
