import ml_dtypes
import numpy as np
import pytest

from loopcast._agreement import disagreeing

F32 = np.dtype(np.float32)
EPS = 2.0**-23


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_exact_results_need_the_same_bits_but_for_nan(dtype):
    expected = np.array([0.0, 1, np.nan, np.inf, np.nan], dtype)
    actual = np.array([-0.0, 1 + float(ml_dtypes.finfo(dtype).eps), -np.nan, np.inf, 1], dtype)
    assert disagreeing(actual, expected).tolist() == [True, True, False, False, True]


@pytest.mark.parametrize(
    ("actual", "expected", "precise", "agrees"),
    [
        (1 + 3 * EPS, 1, 1, True),
        (1 + 20 * EPS, 1, 1, False),
        (0.9995, 1.001, 1, True),
        (0.998, 1.001, 1, False),
        (np.nan, 1, 1, False),
        (np.inf, 1, 1, False),
        (1, np.nan, np.nan, False),
        (-np.inf, np.inf, np.inf, False),
        (3e38, np.inf, np.inf, False),
        # The uncompiled code has overflowed on the way.
        (1, np.inf, 1, True),
        (2, np.inf, 1, False),
        (2, np.nan, 1, False),
        (1e-45, 0, 0, True),
        (1e-30, 0, 0, False),
    ],
)
def test_inexact_results(actual, expected, precise, agrees):
    wrong = disagreeing(
        np.array(actual, F32), np.array(expected, F32), F32, np.array(float(precise))
    )
    assert wrong != agrees


def test_a_huge_element_does_not_excuse_the_others():
    expected = np.array([1e30, 1, 1], F32)
    assert disagreeing(np.array([1e30, 1.01, 1], F32), expected, F32).tolist() == [0, 1, 0]


def test_a_jump_may_go_either_way():
    expected, extremes = np.array([5, 5, 5], F32), [np.array([6, 5, np.inf], F32)]
    assert disagreeing(expected + 1, expected, F32, extremes=extremes).tolist() == [0, 1, 1]


def test_nudged_results_show_what_rounding_can_do():
    expected, nudged = np.array([1.0, 1.0], F32), [np.array([1.001, 1.0], F32)]
    assert disagreeing(expected * F32.type(0.999), expected, F32, None, nudged).tolist() == [0, 1]
    nudged = [np.array([4, 3])]
    assert disagreeing(np.array([4, 4]), np.array([3, 3]), F32, None, nudged).tolist() == [0, 1]
