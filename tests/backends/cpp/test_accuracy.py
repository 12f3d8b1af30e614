"""The measuring in benchmarks/accuracy.py, on a few inputs."""

import mpmath
import numpy as np
import pytest

from benchmarks import accuracy

from .harness import native

QUICK = ["--dtypes", "float32", "--step", "65537", "--rounds", "1"]


def test_a_function_that_is_a_few_ulps_off_fails(monkeypatch, capsys):
    quick = [*QUICK, "--targets", native().target_name, "--only", "exp"]
    assert accuracy.main(quick) == 0
    off = accuracy.Function(lambda x: x * (1 + 2**-21), lambda x: x)
    monkeypatch.setitem(accuracy.FUNCTIONS, "exp", off)
    assert accuracy.main(quick) == 1
    assert "exp in float32 on" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("actual", "precise", "ulps"),
    [
        (1, 1 + 2**-12, 0.25),
        (1, 1 - 2**-12, 0.5),
        (0, 3 * 2**-24, 3),
        (np.inf, 65520, 0),
        (np.nan, np.nan, 0),
        (np.inf, 65519, np.inf),
        (65504, 65520, np.inf),
        (0.0, -0.0, np.inf),
        (2**-24, 0, np.inf),
        (np.nan, 1, np.inf),
        (1, np.nan, np.inf),
    ],
)
def test_errors_count_in_ulps_of_the_precise_result(actual, precise, ulps):
    with np.errstate(invalid="ignore"):
        answers = accuracy.Answers(np.array([precise], float), np.float16)
        assert answers.errors(np.array([actual], np.float16)) == [ulps]


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="needs a wide long double")
def test_the_series_for_erf_is_far_more_precise_than_float64():
    points = np.linspace(0.01, 7, 50)
    with mpmath.workdps(30):
        expected = np.array([str(mpmath.erf(x)) for x in points.tolist()], np.longdouble)
    actual = accuracy.FUNCTIONS["erf"].precise(points.astype(np.longdouble))
    assert abs(actual / expected - 1).max() < 2**-53 / 20
