"""Every reducer, scan and contraction. One kernel holds all those of a dtype."""

import functools

import numpy as np
import pytest

from loopcast.codegen import promotion
from loopcast.codegen.dtypes import ARRAY_DTYPES, BF16, BOOL, F16, F32, F64, I8, I32, U64
from loopcast.codegen.ir import reducers
from support.values import assert_same_bits, random_values, special_values

from .harness import Lowered, kernel, sampled


def reducers_of(dtype):
    return [r for r in reducers.SIMPLE if not (dtype.is_float and r in ("and", "or"))]


def rows(dtype, columns):
    """Rows whose sums and products are exact in any order: each special value has its own."""
    specials, rng = special_values(dtype), np.random.default_rng(0)
    if not dtype.is_float:
        constant = np.repeat(specials[:, None], columns, axis=1)
        return np.concatenate([constant, random_values(dtype, (5, columns)) | dtype.numpy.type(1)])
    x = np.resize([1.0, -1.0], (8, columns))
    x[:, :4] = rng.choice([-2, -0.5, 0.5, 2], (8, 4))
    x[0, [5, -1]], x[1, -2], x[2, 7], x[3, [2, 9]] = np.nan, np.inf, -np.inf, [np.inf, -np.inf]
    x[4] = -np.inf
    return x.astype(dtype.numpy)


@functools.cache
def all_reductions(dtype, columns):
    lines = ["axis i = m", f"axis j = {columns}", "a = load x[i, j]", "place: i64 = index j"]
    for k, reducer in enumerate(reducers_of(dtype)):
        lines += [f"r{k} = reduce {reducer}(a) over j", f"store y[{k}, i] = r{k}"]
    for k, reducer in enumerate(reducers.POSITIONAL):
        lines += [f"v{k}, p{k} = reduce {reducer}(a, place) over j", f"store places[{k}, i] = p{k}"]
    parameters = f"size m, size n, in x: {dtype}[m, {columns}], "
    parameters += f"out y: {dtype}[6, m], out places: i64[2, m]"
    return Lowered(kernel(parameters, "\n".join(lines)))


@functools.cache
def all_scans(dtype, columns):
    lines = ["axis i = m", f"axis j = {columns}", "a = load x[i, j]"]
    for k, reducer in enumerate(reducers_of(dtype)):
        lines += [f"r{k} = scan {reducer}(a) over j", f"store y[{k}, i, j] = r{k}"]
    parameters = f"size m, size n, in x: {dtype}[m, {columns}], out y: {dtype}[6, m, {columns}]"
    return Lowered(kernel(parameters, "\n".join(lines)))


# A row that one block holds, and one of any length, which is looped over.
LENGTHS = pytest.mark.parametrize(("columns", "n"), [("13", 13), ("n", 1100)])


@LENGTHS
@pytest.mark.parametrize("dtype", ARRAY_DTYPES, ids=str)
def test_reductions_agree_with_the_reference(dtype, columns, n):
    x = rows(dtype, n)
    outputs = np.zeros((6, len(x)), x.dtype), np.zeros((2, len(x)), np.int64)
    all_reductions(dtype, columns).check(len(x), n, x, *outputs)


@LENGTHS
@pytest.mark.parametrize("dtype", ARRAY_DTYPES, ids=str)
def test_scans_agree_with_the_reference(dtype, columns, n):
    x = rows(dtype, n)
    all_scans(dtype, columns).check(len(x), n, x, np.zeros((6, *x.shape), x.dtype))


@pytest.mark.parametrize("dtype", sampled(ARRAY_DTYPES, [I8, F32]))
def test_reductions_compile(dtype):
    assert "st.global" in all_reductions(dtype, "13").ptx()


@pytest.mark.parametrize("dtype", sampled(ARRAY_DTYPES, [F32]))
def test_scans_compile(dtype):
    assert "st.global" in all_scans(dtype, "13").ptx()


@pytest.mark.parametrize("dtype", sampled([BOOL, U64, BF16, F64], []))
def test_looped_reductions_and_scans_compile(dtype):
    assert "st.global" in all_reductions(dtype, "n").ptx()
    assert "st.global" in all_scans(dtype, "n").ptx()


@pytest.mark.parametrize("reducer", ["max", "min"])
@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_extremes_of_special_values(dtype, reducer):
    body = (
        f"axis i = m\naxis j = 2\na = load x[i, j]\nr = reduce {reducer}(a) over j\nstore y[i] = r"
    )
    x = np.stack(np.meshgrid(*2 * [special_values(dtype)]), -1).reshape(-1, 2)
    y = np.zeros(len(x), x.dtype)
    Lowered(kernel(f"size m, in x: {dtype}[m, 2], out y: {dtype}[m]", body)).run(len(x), x, y)
    np.testing.assert_array_equal(y, getattr(x, reducer)(1))


@pytest.mark.parametrize("n", [0, 1, 70_001])
def test_a_long_sum_goes_through_the_workspace(n):
    body = "axis j = n\na = load x[j]\ns = reduce add(a) over j\nstore y[] = s"
    lowered = Lowered(kernel("size n, in x: i32[n], out y: i32[]", body))
    assert len(lowered.program.kernels) == 2
    lowered.check(n, random_values(I32, n), np.ones((), np.int32))


@functools.cache
def matmul(dtype, left, right):
    body = f"""axis i = 20
        axis j = 17
        axis k = 40
        zero = const 0
        l = load a[{left}]
        r = load b[{right}]
        product = contract(r, l, zero) over k
        store y[j, i] = product"""
    result = promotion.contraction_dtype(dtype)
    parameters = f"in a: {dtype}[40, 40], in b: {dtype}[40, 40], out y: {result}[17, 20]"
    return Lowered(kernel(parameters, body)), result


@pytest.mark.parametrize(("left", "right"), [("i, k", "k, j"), ("k, i", "j, k")])
@pytest.mark.parametrize("dtype", [t for t in ARRAY_DTYPES if not t.is_bool], ids=str)
def test_contractions_agree_with_the_reference(dtype, left, right):
    lowered, result = matmul(dtype, left, right)
    a, b = random_values(dtype, (2, 40, 40))
    if dtype.is_float:  # whole numbers sum exactly in any order
        a, b = np.rint(a), np.rint(b)
    lowered.check(a, b, np.zeros((17, 20), result.numpy))


@pytest.mark.parametrize("dtype", sampled([I8, F16, BF16, F32, F64], [I8, BF16, F64]))
def test_contractions_compile_to_dot(dtype):
    [compiled] = matmul(dtype, "i, k", "k, j")[0].compile()
    assert "tt.dot" in compiled.asm["ttir"]


def test_a_matrix_times_its_own_transpose():
    body = """axis i = 16
        axis j = 16
        axis k = 16
        zero = const 0
        a = load x[i, k]
        b = load x[k, j]
        first = contract(a, b, zero) over k
        second = contract(first, b, zero) over j
        store y[i, k] = second"""
    lowered = Lowered(kernel("in x: f32[16, 16], out y: f32[16, 16]", body))
    x, y = np.rint(random_values(F32, (16, 16))), np.zeros((16, 16), np.float32)
    lowered.run(x, y)
    assert "tl.trans" in lowered.source
    assert_same_bits(y, x @ x @ x.T)
    lowered.compile()


def test_an_extracted_lane_keeps_its_bits():
    body = "axis j = 4\na = load x[j]\nb = extract(a) over j [2]\nstore y[] = b"
    y = np.ones((), np.float32)
    lowered = Lowered(kernel("in x: f32[4], out y: f32[]", body))
    lowered.run(np.array([1, np.nan, -0.0, 4], np.float32), y)
    assert_same_bits(y.reshape(1), np.array([-0.0], np.float32))
