"""Where releases of NumPy differ, a compiled function does what the installed one does."""

import ml_dtypes
import numpy as np
import pytest

import loopcast as lc

EXPRESSIONS = """
    np.where(x > 1, k, x)
    np.where(x > 1, x, k)
    np.choose(x > 1, [x, k])
    np.concatenate([x, k], axis=None)
    np.concatenate([x, k], axis=None, dtype=x.dtype)
    np.append(x, k)
    np.r_[x, k]
    np.multiply.outer(x, k)
    np.add.outer(k, x)
    np.add.at(x, [0, 0], k)
"""


def outcome(function, *args):
    try:
        return function(*args), args
    except OverflowError:
        return "overflow"
    except TypeError as error:
        assert "is not supported" not in str(error)
        return "wrong type"


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("expression", [line.strip() for line in EXPRESSIONS.strip().splitlines()])
def test_a_python_number_beside_an_array(expression, alike):
    function = eval(f"lambda x, k: {expression}", {"np": np})
    compiled = lc.jit(function, backend="reference")
    for dtype in (np.int8, np.uint8, np.float32):
        for number in (3, 1000, -1, 0.1):
            got, want = (
                outcome(f, np.arange(3, dtype=dtype), number) for f in (compiled, function)
            )
            alike(got, want, 0)


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: np.where(x > 1, 0.5, x), np.arange(3).astype(ml_dtypes.bfloat16)),
        (lambda x: np.pad(x, {-1: (2, 1)}, "symmetric"), np.arange(6).reshape(2, 3)),
        (lambda x: +x, np.ones(2, bool)),
        (lambda x: x**2, np.ones(2, bool)),
        (lambda x: np.round(x).fill(7), np.arange(3)),
        (lambda x: np.signbit(np.nextafter(x, -x)), np.float16([0, -0.0])),
    ],
)
def test_other_functions_that_have_changed(function, x, alike):
    compiled = lc.jit(function, backend="reference")
    alike(outcome(compiled, x.copy()), outcome(function, x.copy()), 0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n, s: x if s > 0 else -x,
        lambda x, n, s: x[:n] + s,
        lambda x, n, s: x.sum(axis=n - 2),
        lambda x, n, s: (isinstance(s, float), isinstance(n, np.ndarray), s),
    ],
)
def test_numpys_scalars_are_numbers_and_not_arrays(function, agrees):
    agrees(function, np.ones((3, 2)), np.int64(2), np.float64(2), backend="reference")
