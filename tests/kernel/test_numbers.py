"""Python's numbers keep their types, their width and their errors, whatever path is taken."""

import math
import operator
import re

import numpy as np
import pytest

import loopcast as lc
from kernel.agreeing import assert_agrees, assert_same, calls, outcome, runs_of, whole
from loopcast.cli._running import without_compiling

F32, BYTES = np.float32, np.array([3, 250, 0, 19, 200, 7] * 5, np.uint8)
TENTHS = np.arange(40, dtype=F32) / 10
STAMPS = 1_800_000_000_000_000_050 - np.arange(30)
MASK = 2**64 - 1

# Types that depend on the path


@calls([np.zeros(300, F32)], [TENTHS], [TENTHS[::-1]])
def elapsed(rates):
    t = 0.0
    for rate in rates:
        t += 0.7 / rate if rate > 3 else 0.7
    return t, float(t)


@calls([BYTES * 0], [BYTES])
def floored_sum(pixels):
    total = 0
    for pixel in pixels:
        total = total + max(pixel, 30)
    return total


@calls([STAMPS], [STAMPS[:0]])
def earliest(stamps):
    best, where = math.inf, -1
    for i, stamp in enumerate(stamps):
        if stamp < best:
            best, where = stamp, i
    return best, where


@calls([STAMPS])
def latest_as_python_int(stamps):
    best = -math.inf
    for stamp in stamps:
        best = max(best, int(stamp))
    return best


@calls([TENTHS, 9], [TENTHS, 2], [TENTHS, 0])
def mean_above(x, floor):
    total, count = 0.0, 0
    for value in x:
        if value > floor:
            total += value
            count += 1
    return total / count, total + 0.1


@calls([TENTHS])
def orbit(c):
    out = np.empty(len(c), np.int32)
    for i in lc.parallel(len(c)):
        z, steps = 0.1, 0
        while z * z < 4 and steps < 20:
            z, steps = z * z + c[i], steps + 1
        out[i] = steps
    return out


@calls([whole(20), 0.1], [whole(21), 0.3])
def starts_from_an_argument(x, start):
    y = start
    for value in x:
        y = 3 * y * (1 - y) * 0.25 + value * 0.01
    return y


@calls([np.zeros(3)], [np.ones(3)])
def number_or_array(x):
    weight = 2 if x[0] == 0 else x
    return np.sum(weight), weight, weight * x


@calls([whole(9, 4), 0], [whole(9, 4), 5])
def rows_added_to_a_number(x, count):
    total = 0
    for i in range(len(x)):
        if i < count:
            total += x[i]
    return total


@calls([TENTHS, 0], [TENTHS, 1])
def arrays_of_two_dtypes(x, wide):
    y = x.astype(np.float64) if x[wide] else x.copy()
    return y / 3


@calls([TENTHS, whole(40)])
def two_numpy_types(x, y):
    out = np.zeros(len(x))
    for i in range(len(x)):
        value = x[i] if y[i] > 0 else y[i]
        out[i] = value / 3
    return out


@calls([whole(12)], [-abs(whole(12))])
def bools_of_both_kinds(x):
    found = False
    for value in x:
        found = found or value > 0
    return found + found, not found


@calls([np.array([2, 0, 1, 5, 3, 4], np.int32)])
def chases_pointers(following):
    lengths = np.zeros(len(following), np.int64)
    for i in range(len(following)):
        j = i
        while following[j] != i:
            j = following[j]
            lengths[i] += 1
    return lengths


@calls([whole(8)], [-abs(whole(8))])
def method_that_only_numpy_has(x):
    total = 0.0
    for value in x:
        if value > 0:
            total += value
    return total.astype(F32)


@calls([whole(8)], [-abs(whole(8)) - 1])
def index_that_may_be_a_float(x):
    k = 0.5
    for i in range(len(x)):
        if x[i] >= 0:
            k = i
    return x[k]


@calls([TENTHS, 9], [TENTHS, 1])
def in_a_comprehension(x, floor):
    top = 0.1
    for value in x:
        if value > floor:
            top = value
    return sum([top * k for k in (1, 3)])


@calls([np.arange(-3, 5)])
def powers_of_either_sign(k):
    out = np.zeros(len(k))
    for i in range(len(k)):
        out[i] = 2 ** int(k[i]) + (-3) ** (i - 2)
    return out


@calls([whole(50, dtype=F32), 99], [whole(50, dtype=F32), 0])
def parallel_totals_that_may_stay_python(x, floor):
    total, top = 0.1 * 5, -0.1
    for i in lc.parallel(len(x)):
        if x[i] > floor:
            total += x[i]
            top = max(top, x[i])
    return total + 0.1, top


@calls([STAMPS])
def parallel_minimum_from_infinity(stamps):
    best = math.inf
    for i in lc.parallel(len(stamps)):
        best = min(best, stamps[i])
    return best


@calls([TENTHS])
def parallel_total_whose_type_depends_on_the_order(x):
    t = 0.0
    for i in lc.parallel(len(x)):
        t += x[i] if x[i] > 3 else 0.1
    return t


@calls([whole(30, dtype=F32)])
def total_across_steps(x):
    total = 0.0
    for step in range(7):
        for i in lc.parallel(len(x)):
            if x[i] > 8 - step:
                total += x[i]
    return total


@calls([whole(6, 4), np.array([2, 0, 1, 5, 3, 4], np.int32)])
def integer_of_either_kind_gives_a_view(x, following):
    j = 0
    for i in range(len(x)):
        j = following[j] if i % 2 else (int(j) + 1) % 6
        row = x[j]
        for k in range(j % 4):
            row[k] += 1


@calls([whole(12)])
def many_of_either_kind(x):
    parts = ()
    for k in range(4):
        parts = (*parts, max(x[k], 0.0), min(x[k + 4], 0.5), max(x[k + 8], -1.0))
    return np.array(parts), sum(parts)


@calls([TENTHS + 1], [TENTHS])
def array_of_many_of_either_kind(x):
    parts, out = (), np.zeros(10, np.float16)
    for k in (0, 1, 2, 3, 4, 5, 6, 7, 8, 9):
        parts = (*parts, max(x[k], 0.3))
    out[:] = parts
    return np.array(parts), np.array([parts, parts], dtype=np.int8), out


@calls([whole(9)], [abs(whole(9))])
def identity_of_bools(x):
    is_fine, found = True, False
    for value in x:
        is_fine, found = (False, value < 0) if value < 0 else (is_fine, found)
    return is_fine is True, is_fine is not False, found is False, found is True


@calls([np.full(9, 100, np.int8)])
def parallel_total_that_widens_on_its_way(x):
    total = 0
    for i in lc.parallel(len(x)):
        total += x[i]
        total += x[i]
        total += 0.5
    return total


@calls([np.array([1, np.nan, 3, 2] * 3), np.arange(64, dtype=F32)])
def parallel_totals_that_regrouping_would_spoil(x, factors):
    top, product = -math.inf, 1.0
    for i in lc.parallel(len(x)):
        top = max(x[i], top)
    for i in lc.parallel(len(factors)):
        product *= factors[i]
    return top, product


# Ints


@calls([BYTES])
def parallel_totals_of_hashes(x):
    top, total = 0, 0
    for i in lc.parallel(len(x)):
        top = max(top, int(x[i]) * 0x9E3779B97F4A7C15 & MASK)
    for i in lc.parallel(len(x)):
        total += int(x[i]) * 0x9E3779B97F4A7C15 & MASK
    return top, total & MASK, min(int(x[0:9].sum()) ** 2, MASK)


@calls([BYTES])
def fnv_1a(data):
    h = 0xCBF29CE484222325
    for byte in data:
        h = ((h ^ int(byte)) * 0x100000001B3) & MASK
    return h, h % 1000, h >> 60, h / 2**64, h > 2**63


@calls([7, 20], [2**63 + 11, 21])
def split_mix(state, n):
    out = np.empty(n, np.uint64)
    for i in range(n):
        state = (state + 0x9E3779B97F4A7C15) % 2**64
        z = ((state ^ (state >> 30)) * 0xBF58476D1CE4E5B9) & MASK
        out[i] = z ^ (z >> 31)
    return out


@calls([BYTES, 2**31 - 1], [BYTES, 255])
def masked_at_the_end(data, mask):
    h = 17
    for byte in data:
        h = h * 1_000_003 + int(byte)
    return h & mask, h % 2**32


@calls([np.array([2**63 + 9, 4], np.uint64)])
def of_a_uint64(h):
    return int(h[0]) % 10, h[0].item(), int(h[0]) // int(h[1])


@calls([STAMPS, 10**9 + 7])
def true_quotients(stamps, unit):
    out = np.empty(len(stamps))
    for i in range(len(stamps)):
        out[i] = int(stamps[i]) / (unit + i) - -int(stamps[i]) / 3 * 2.0**-70
    return out


@calls([2**53 + np.arange(-2, 9)])
def ints_beside_floats(k):
    out = np.zeros((len(k), 3), bool)
    for i in range(len(k)):
        n, x = int(k[i]), float(k[i])
        out[i, 0], out[i, 1], out[i, 2] = n == x, n > x, x >= n
    return out


@calls([BYTES])
def clips_by_ints_beyond_the_dtype(x):
    for i in range(len(x)):
        x[i : i + 2] = np.clip(x[i : i + 2], 5 - i, 100 + 20 * i)


@calls([whole(30)], [whole(41)])
def steps_and_divides_by_a_counter(x):
    count = 0
    for i in range(len(x)):
        count += int(x[i] > 0)
        for j in range(0, len(x), count + 1):
            x[j // (count + 1)] += 1
    return x[:count].max() if count else 0.0, x[::2][count % 5 :].sum()


@calls([whole(30)], [whole(41)])
def slices_up_to_a_tested_counter(x):
    k, total = 1, 0.0
    while k < len(x):
        part = x[:k] * 2
        part[0] = 1
        total, k = total + part.sum(), k + 3
    return total


# Errors


@calls([np.zeros(200, np.int8)], [np.zeros(100, np.int8)])
def fills_with_its_index(out):
    for i in range(len(out)):
        out[i] = i


@calls([BYTES, np.zeros(30)])
def int_too_wide_to_add(x, out):
    for i in range(len(x)):
        out[i] = x[i] + i * 10


@calls(
    [np.array([1.5, -3, np.nan, 2] * 3), np.zeros(12, np.int32)],
    [whole(12) * 1e9, np.zeros(12, np.int32)],
)
def floats_into_ints(x, out):
    for i in range(len(x)):
        out[i] = x[i]


@calls([whole(9), 0], [whole(9), 4])
def in_a_branch_that_may_not_run(x, k):
    out = np.zeros(len(x), np.uint8)
    for i in range(len(x)):
        if i > 20:
            out[i] = 300 + 1 // 0 + math.sqrt(-1)
        if x[i] > 30:
            out[i] = x.shape[2]
        if i > 20 - 4 * k:
            out[i] = 300
    return out


@calls([whole(9), 0], [whole(9), 4], [whole(9), 0])
def divides_by_an_argument(x, k):
    for i in range(len(x)):
        x[i] += 1 / k if i > 2 else 1


@calls([whole(9), 99], [whole(9), 0])
def assigned_in_a_branch(x, floor):
    for value in x:
        if value > floor:
            last = value
    return last


@calls([whole(9)])
def assigned_by_the_trip_before(x):
    for i in range(len(x)):
        if i > 0:
            x[i] += before  # noqa: F821
        before = x[i]  # noqa: F841


@calls([whole(9), np.array([0])], [whole(9), np.array([4])])
def variable_of_a_loop_that_may_not_run(x, count):
    for i in range(count[0]):
        x[i] = 0
    return i


@calls(
    [np.full(40, 5.0), whole(3), np.arange(40) // 9],
    [np.full(40, 5.0), whole(9), np.arange(40) // 9],
)
def stops_writing(out, table, at):
    for k in range(len(at)):
        out[k] = table[at[k]]


@calls([np.zeros((4, 20)), abs(whole(4, 20)) - (np.arange(80).reshape(4, 20) == 47) * 99])
def stops_writing_in_a_nest(out, x):
    for i in range(len(x)):
        out[i, 0] = -1
        for j in range(1, x.shape[1]):
            out[i, j] = math.sqrt(x[i, j])
    out[0, 0] = 77


@calls([np.array([1.0] * 9 + [0, -1])], [np.array([1.0] * 9 + [-1, 0])])
def raises_the_first_of_two_errors(x):
    out = np.zeros(len(x))
    for i in range(len(x)):
        out[i] = math.sqrt(x[i]) + 1 / float(x[i])
    return out


@calls([whole(10), 10**15])
def leaves_a_long_loop_at_an_error(x, n):
    for i in range(n):
        x[i] += 1


@calls([np.array([1.0, np.inf])])
def does_not_loop_on_a_failed_count(x):
    total = 0
    for i in lc.parallel(len(x)):
        for k in range(int(x[i])):
            total += k % 2
    return total


@calls([whole(12), np.arange(3)])
def index_array_that_changes(x, at):
    for _ in range(9):
        x[0] = x[at].sum()
        at += 2
        x[1] = x[at].sum()


@calls([whole(16, 12)])
def index_array_in_a_loop_and_after_it(x):
    out = np.zeros(16)
    for half in lc.parallel(2):
        rows, sums = np.arange(8) + 8 * half, np.zeros(8)
        for k in range(x.shape[1]):
            sums += x[rows, k]
        out[rows] = sums
    return out


@calls([whole(9, dtype=np.int32), 99], [whole(9, dtype=np.int32), 0])
def nan_into_an_int_in_a_branch(x, floor):
    for i in range(len(x)):
        x[i] += 1
        if x[i] > floor:
            x[i] = math.nan


@pytest.mark.parametrize(("function", "backend"), runs_of(globals(), every=2))
def test_it_agrees_with_the_uncompiled_function(function, backend):
    assert_agrees(function, backend)


def applied(function, x, y, kind):
    return function(kind(x[0]), kind(y[0]))


def of_one(function, x):
    return function(float(x[0]))


INTS = [0, 1, -1, 2, -7, 63, 64, 3_037_000_500, 2**53 + 1, 2**62, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, -2.0, 1e308, math.inf, -math.inf, math.nan]
ON_INTS = "add sub mul floordiv mod truediv lshift rshift pow and_ xor"


@pytest.mark.parametrize("name", ON_INTS.split())
def test_an_operator_on_ints_gives_pythons_answer_or_overflows(name):
    function = getattr(operator, name)

    def written(a, b):
        return a**b if function is operator.pow else a / b if name == "truediv" else function(a, b)

    compiled = lc.kernel(applied, backend="llvm")
    for a in INTS:
        for b in INTS if name not in ("lshift", "pow") else INTS[:7]:
            arguments = [written, np.array([a]), np.array([b]), int]
            got, want = (outcome(f, arguments)[0] for f in (compiled, applied))
            if isinstance(want, int) and not -(2**63) <= want < 2**63 and got != want:
                assert isinstance(got, OverflowError)
            elif name == "pow" and isinstance(want, float):
                assert got == pytest.approx(want, rel=7e-16, abs=0)
            else:
                assert_same(got, want)


def assert_same_but_for_rounding(got, want):
    if isinstance(want, complex):
        assert isinstance(got, lc.LoopcastError)
    elif isinstance(want, float) and math.isfinite(want):
        assert got == pytest.approx(want, rel=7e-16, abs=0)
    else:
        assert_same(got, want)


@pytest.mark.parametrize(
    "function",
    [
        operator.truediv,
        operator.floordiv,
        operator.mod,
        operator.pow,
        math.pow,
        math.fmod,
        math.log,
    ],
)
def test_a_function_of_two_floats_raises_where_python_does(function):
    compiled = lc.kernel(applied, backend="reference")
    for a in FLOATS:
        for b in FLOATS:
            arguments = [function, np.array([a]), np.array([b]), float]
            got, want = (outcome(f, arguments)[0] for f in (compiled, applied))
            if not (isinstance(want, OverflowError) and a < 0 and b % 1):  # of a complex number
                assert_same_but_for_rounding(got, want)


@pytest.mark.parametrize(
    "name",
    "sqrt log log2 log10 log1p asin acos sin cos tan exp exp2 expm1 sinh cosh floor ceil".split(),  # noqa: SIM905
)
def test_a_function_of_math_raises_where_python_does(name):
    compiled, function = lc.kernel(of_one, backend="reference"), getattr(math, name)
    edges = [709.782712893384, 710.4758600739439, 1024.0, 1.0]
    near = [
        math.nextafter(edge, to) * sign for edge in edges for to in (0, 9e9) for sign in (1, -1)
    ]
    for x in [*FLOATS, *edges, *near]:
        got, want = (outcome(f, [function, np.array([x])])[0] for f in (compiled, of_one))
        if isinstance(want, int) and abs(want) >= 2**63:
            assert isinstance(got, OverflowError)
        else:
            assert_same_but_for_rounding(got, want)


def sum_of_cubes(n):
    total = 0
    for i in range(n):
        total += i**3
    return total


def parallel_sum_of_cubes(n):
    total = 0
    for i in lc.parallel(n):
        total += i**3
    return total


@pytest.mark.parametrize("function", [sum_of_cubes, parallel_sum_of_cubes])
def test_a_total_is_exact_until_it_outgrows_64_bits(function):
    compiled = lc.kernel(function, backend="llvm")
    assert compiled(70_000) == function(70_000)
    with pytest.raises(OverflowError, match="outgrown 64 bits"):
        compiled(100_000)


def test_an_overflow_does_not_undo_a_proof_of_bounds():
    def f(x, k):
        for i in range(len(k)):
            start = abs(int(k[i]) // 2)
            if start * 4 < len(x):
                x[start * 4] = 1

    with pytest.raises(OverflowError):
        lc.kernel(f, backend="reference")(np.zeros(9), np.array([2**62 + 2**61] * 9))


def test_a_sum_from_a_python_zero_compiles_as_one_from_a_numpy_zero():
    def row_sums(x, counts, zero):
        out = np.empty(len(x), F32)
        for i in lc.parallel(len(x)):
            total = (0.0, F32(0))[zero]
            for k in range(counts[i]):
                total += x[i, k]
            out[i] = total
        return out

    first, second = (
        lc.kernel(row_sums).lower(np.ones((9, 9), F32), np.ones(9, int), zero).stage("simplify")
        for zero in (0, 1)
    )
    assert sorted(re.sub(r"t\d+", "t", first).split()) == sorted(
        re.sub(r"t\d+", "t", second).split()
    )


def test_a_masked_hash_has_no_checks():
    lowered = lc.kernel(fnv_1a).lower(BYTES)
    assert not re.search(r"^ *check ", lowered.stage("simplify"), re.MULTILINE)


@lc.kernel(backend="reference")
def last_large(x):
    found = 0.1
    for value in x:
        if value > 20:
            found = value
    return found


UNDER_JIT = {
    "returned": lambda x: max(x.sum(), 0.1),
    "with a number": lambda x: 250 + max(x.max(), 20) / 7 * min(x[0], 3, x[1]),
    "with an array": lambda x: x / max(x.sum(), 0.1) + np.arange(3.0) * max(x[1], 0.1),
    "converted": lambda x: (
        float(max(x[1], 0.1)),
        np.float64(max(x[1], 0.1)),
        math.sqrt(max(x[1], 0.1)),
    ),
    "in a function": lambda x: (
        np.clip(x, 0, max(x[1], 1)) + x.clip(min(x[1], 2)) + np.full(3, max(x[1], 0.1))
    ),
    "as an index": lambda x: x[max(x.argmax(), 1)],
    "divides by zero": lambda x: 1 / max(x[1] - 1, 0),
    "from a kernel": lambda x: last_large(x) * 3 + abs(-last_large(x)),
}


@pytest.mark.parametrize("dtype", [F32, pytest.param(np.int8, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("name", UNDER_JIT)
def test_code_that_is_only_traced_keeps_the_real_type_too(name, dtype):
    compiled = lc.jit(UNDER_JIT[name], backend="reference")
    for x in (np.zeros(3, dtype), np.array([30, 9, 40], dtype)):
        with without_compiling():
            want = outcome(UNDER_JIT[name], [x])
        assert_same(outcome(compiled, [x]), want)


@pytest.mark.parametrize("backend", ["llvm", "cpp", "reference", "triton-interpret"])
def test_special_functions_give_and_raise_what_pythons_do(backend):
    def special(x, which):
        out = np.empty_like(x)
        for i in range(len(x)):
            v = x[i]
            out[i] = math.gamma(v) if which[0] else math.lgamma(v) + math.erfc(v)
        return out

    compiled, largest = (
        lc.jit(special, backend=backend),
        [171.6243769563027, 2.5599833278516383e305],
    )
    edges = [0, -0.0, -3, np.inf, -np.inf, np.nan, 2.0**-1024, 5.57e-309, -200.5, -21.25, 0.3, 7]
    for v in [*edges, *largest, *np.nextafter(largest, np.inf)]:
        for args in ((np.full(9, v, float), np.array([which])) for which in (True, False)):
            try:
                want = special(*args)
            except (ValueError, OverflowError) as error:
                with pytest.raises(type(error)):
                    compiled(*args)
            else:
                np.testing.assert_allclose(compiled(*args), want, 1e-14)
