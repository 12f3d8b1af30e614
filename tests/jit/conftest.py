import copy

import ml_dtypes
import numpy as np
import pytest

import loopcast as lc
from loopcast import _jit


def assert_alike(got, want, rtol):
    assert type(got) is type(want)
    if isinstance(want, tuple | list | dict):
        assert len(got) == len(want)
        for key in want if isinstance(want, dict) else range(len(want)):
            assert_alike(got[key], want[key], rtol)
    elif rtol and getattr(want, "dtype", np.dtype(int)).kind in "fV":
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        got, want = np.asarray(got, np.float64), np.asarray(want, np.float64)
        scale = np.abs(want[np.isfinite(want)]).max(initial=0)
        np.testing.assert_allclose(got, want, rtol, rtol * scale)
    elif getattr(want, "dtype", None) == ml_dtypes.bfloat16:
        # NumPy 2.3's assertions do not know its NaN.
        assert got.dtype == want.dtype
        np.testing.assert_array_equal(got.astype("f4"), want.astype("f4"), strict=True)
    else:
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.fixture
def alike():
    return assert_alike


@pytest.fixture
def agrees():
    """Checks a compiled function's results, and what it does to its arguments, against NumPy."""

    def check(function, *args, rtol=0, **options):
        compiled = (
            lc.jit(function, **options) if options or not hasattr(function, "lower") else function
        )
        ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
        with np.errstate(all="ignore"):
            want = compiled.__wrapped__(*theirs)
        got = compiled(*ours)
        assert_alike((got, ours), (want, theirs), rtol)
        return got

    return check


@pytest.fixture
def builds(monkeypatch):
    """The traces that have been compiled."""
    built, build = [], _jit.Jitted._build
    monkeypatch.setattr(
        _jit.Jitted,
        "_build",
        lambda f, traced, kind: built.append(traced) or build(f, traced, kind),
    )
    return built


@pytest.fixture
def normal():
    rng = np.random.default_rng(0)
    return lambda *shape, dtype=np.float32: np.asarray(rng.standard_normal(shape)).astype(dtype)
