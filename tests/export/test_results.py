"""An exported function gives what it gives under NumPy, or an error code where that raises."""

import copy
import dataclasses
import itertools

import numpy as np
import pytest

from export import functions
from export.harness import BAD_INDEX, BAD_SIZE, BAD_VALUE, OK, Library
from loopcast._signature import Argument
from loopcast.cli._signature import parse_signature
from loopcast.codegen.dtypes import ARRAY_DTYPES, I32, I64
from support.tools import sampled
from support.values import assert_same_bits, random_values

NUMERIC = [dtype for dtype in ARRAY_DTYPES if not dtype.is_bool]
SIZES = (0, 1, 2, 5, 37)
FLOATS = (0.0, -2.5, 0.5, 2.0, -1.0, 3.25, 10.0, 1e30, np.inf, np.nan)
# The signature, and the values to try for each size and scalar that SIZES does not suit.
CASES = {
    "dequantize": ("i32[n,m], f16[n,1], f16[m]", {}),
    "captured": ("f32[n,2], u8[m]", {}),
    "update": ("f64[n], f64[n], float", {2: (1.5,)}),
    "nested": ("i16[n]", {}),
    "views": ("i8[n,m]", {}),
    "numbers": ("f32[n], int", {1: (0, -3, 2**53 + 1)}),
    "every_dtype": (", ".join([*(f"{t}[n], {t}" for t in NUMERIC), "bool[n]"]), {"scalars": (3,)}),
    "pairs": ("i32[n]", {"n": range(8)}),
    "inner": ("f32[n]", {"n": range(8)}),
    "maximum": ("f32[n,m]", {}),
    "window": ("i64[n], int, int", {"scalars": (-40, -3, -1, 0, 1, 4, 36, 37)}),
    "element": ("i8[n], i32, u8", {1: (-38, -37, -1, 0, 4, 37), 2: (0, 200)}),
    "branches": ("f32[n], float", {1: FLOATS}),
    "power": ("f32[n], float", {1: FLOATS}),
    "formulas": ("f64[n], float, int", {1: (-2.5, 3.5, np.inf, np.nan), 2: (0, -7, 2**20)}),
    "builtins": ("f64[n], float, int", {"n": (0, 2, 50, 147), 1: (-2.5, 9.0), 2: (-7, 0, 4, 1024)}),
    "discards": ("f32[3], float, int", {1: (0.0, -1.0, 2.0), 2: (-1, 2, 3)}),
    "halves": ("f16[n], f16", {1: (0.1, 3.0, 300.0)}),
    "narrow": ("i8[n], int, float", {1: (-129, -128, -64, 0, 64, 127, 128), 2: FLOATS}),
    "nothing": ("", {}),
    "product": ("f32[n,k], f32[k,m]", {"sizes": (0, 1, 4, 19)}),
    "saxpy": ("f32, f32[n], y=f32[n]", {0: (1.5,)}),
    "matmul": ("i8[b,n,k], i8[b,k,40]", {"sizes": (0, 3, 35)}),
    "layer_norm": ("f32[n,d], f32[d], None, eps=float", {3: (1e-3,)}),
    "attention": ("f32[h,n,d], f32[h,m,d], f32[h,m,8], causal=True", {"sizes": (0, 1, 21)}),
}
# In these, sums are regrouped or math functions are used.
ROUNDED = {"power", "formulas", "product", "layer_norm", "attention"}
DEFAULT = {"captured", "update", "nested", "numbers", "pairs", "branches", "element", "narrow"}
DEFAULT |= {"formulas", "builtins", "discards"}


def calls(signature, choices):
    """Every combination of the values, as a list of all the arguments."""
    kinds = signature.values
    tried = {}
    for place, kind in enumerate(kinds):
        if isinstance(kind, Argument) and kind.shape is not None:
            names = (n for n in kind.shape if isinstance(n, str))
            tried |= {n: choices.get(n, choices.get("sizes", SIZES)) for n in names}
        elif isinstance(kind, Argument):
            tried[place] = choices.get(place, choices.get("scalars"))

    def argument(place, kind, point):
        if isinstance(kind, Argument) and kind.shape is not None:
            return random_values(kind.dtype, [point.get(n, n) for n in kind.shape], place)
        if not isinstance(kind, Argument):
            return kind
        return point[place] if kind.dtype.weak else kind.dtype.numpy.type(point[place])

    for values in itertools.product(*tried.values()):
        point = dict(zip(tried, values, strict=True))
        yield [argument(place, kind, point) for place, kind in enumerate(kinds)]


def leaves(value):
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict | list | tuple):
        return [x for v in (value.values() if type(value) is dict else value) for x in leaves(v)]
    return [] if value is None else [np.asarray(value)]


def compare(name, folder, *options, **how):
    text, choices = CASES[name]
    signature, function = parse_signature(text), getattr(functions, name)
    function = getattr(function, "__wrapped__", function)
    kinds, count = signature.values, len(signature.args)
    every = list(calls(signature, choices))
    passed = (
        [x for x, kind in zip(call, kinds, strict=True) if isinstance(kind, Argument)]
        for call in every
    )
    outcomes = Library(name, text, folder, *options, **how)(*passed)
    assert any(outcome.status == OK for outcome in outcomes)
    for call, outcome in zip(every, outcomes, strict=True):
        label = f"{[getattr(x, 'shape', None) or x for x in call]}: {outcome.message}"
        updated = copy.deepcopy(call)
        try:
            with np.errstate(all="ignore"):
                keywords = dict(zip(signature.kwargs, updated[count:], strict=True))
                expected = leaves(function(*updated[:count], **keywords))
        except IndexError:
            assert outcome.status == BAD_INDEX, label
            continue
        except (ValueError, ArithmeticError):
            assert outcome.status in (BAD_SIZE, BAD_VALUE), label
            continue
        assert outcome.status == OK, label
        expected += [x for x in updated if isinstance(x, np.ndarray)]
        for ours, theirs in zip(outcome.results + outcome.arrays, expected, strict=True):
            if name in ROUNDED and ours.dtype.kind == "f":
                bound = 200 * np.finfo(ours.dtype).eps
                np.testing.assert_allclose(ours, theirs, bound, bound, err_msg=label, strict=True)
            else:
                assert_same_bits(ours, theirs, label)


@pytest.mark.parametrize(
    ("name", "built"),
    sampled(
        itertools.product(CASES, ["library", "sanitized"]),
        lambda name, built: name in DEFAULT and built == "library",
    ),
)
@pytest.mark.one_in(3)
def test_it_agrees_with_numpy(name, built, tmp_path):
    compare(name, tmp_path, sanitized=built == "sanitized")


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["dequantize", "every_dtype", "formulas", "product"])
@pytest.mark.parametrize("target", ["baseline", "native"])
def test_other_targets(name, target, tmp_path):
    compare(name, tmp_path, "--target", target)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["every_dtype", "formulas", "captured"])
def test_clang_builds_the_source(name, tmp_path):
    compare(name, tmp_path, sanitized=True, compilers=("clang", "clang++"))


def test_results_are_named_by_their_place_and_a_size_is_an_int64(tmp_path):
    library = Library("nested", "i16[n]", tmp_path)
    names = ["out_ends_low_", "out_ends_high_", "out_rest_0_", "out_rest_1_0_"]
    assert [name for name, *_ in library.results] == [*names, "out_rest_1_1_inside_"]
    library = Library("collatz", "i32[n]", tmp_path)
    assert "int collatz_run(int64_t n_, const int32_t *starts_, int64_t *out_);" in library.header
    assert library([np.array([27, 1, 6], np.int32)])[0].results == [119]


def test_indices_in_a_kernel_are_checked(tmp_path):
    library = Library("histogram", "i32[n], int", tmp_path)
    codes = np.abs(random_values(I32, 500_000)) % 9
    good, outside, negative = library((codes, 9), (np.array([1, 9], np.int32), 9), (codes, -1))
    np.testing.assert_array_equal(good.results[0], np.bincount(codes), strict=True)
    assert outside.status == BAD_INDEX
    assert outside.message.endswith("index 9 is out of bounds for axis 0 with size 9")
    assert outside.message.startswith("functions.py:")
    assert negative.status == BAD_VALUE


@pytest.mark.exhaustive
def test_a_check_on_values_that_is_not_an_index(tmp_path):
    x = np.arange(9)
    good, bad = Library("spans", "i64[n], i64[2]", tmp_path)(
        (x, np.array([4, 4])), (x, np.array([4, 6]))
    )
    assert (good.status, good.results, bad.status) == (OK, [12], BAD_VALUE)
    assert "lengths" in bad.message


def test_an_int_that_outgrows_64_bits_is_refused(tmp_path):
    x = np.ones(3)
    library = Library("formulas", CASES["formulas"][0], tmp_path)
    outcomes = library((x, 1.0, 2**21), (x, 1e19, 1), (x, 1.0, I64.lowest), (x, 1.0, -(2**21) + 1))
    assert [outcome.status for outcome in outcomes] == [BAD_VALUE, BAD_VALUE, BAD_VALUE, OK]


def test_complex_numbers_are_pairs_of_floats(tmp_path):
    library = Library("rotates", "c64[n,2], c128[n,2], c64[]", tmp_path)
    assert "const float *z_, double *out_, const float *turn_" in " ".join(library.header.split())
    z, turn = np.arange(12, dtype=np.float32).view(np.complex64).reshape(3, 2), np.complex64(2j)
    [outcome] = library((z, out := np.zeros((3, 2), complex), np.array(turn)))
    expected = functions.rotates(z, out, turn)
    assert outcome.status == OK
    for got, wanted in zip([*outcome.results, outcome.arrays[1]], [*expected, out], strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)
