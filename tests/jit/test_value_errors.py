"""What NumPy raises for the values of arrays, a compiled function raises too."""

import copy

import ml_dtypes
import numpy as np
import pytest

import loopcast as lc
from support.tools import sampled

BACKENDS = ["reference", "llvm", "cpp", "triton-interpret"]
BASES, MIXED = np.array([2, 3, 1, -1]), np.array([2, -1, 0, 3])


@pytest.fixture
def behaves(agrees):
    """Like `agrees`, but NumPy may raise. Says whether it did."""

    def check(compiled, *args):
        try:
            with np.errstate(all="ignore"):
                compiled.__wrapped__(*copy.deepcopy(args))
        except (ValueError, ArithmeticError) as error:
            with pytest.raises(type(error)) as caught:
                compiled(*copy.deepcopy(args))
            assert isinstance(caught.value, lc.LoopcastError)
            return True
        agrees(compiled, *args)
        return False

    return check


RAISING = """
    x ** n
    10 ** n
    x ** n[1]
    x[0] ** n[1]
    x.astype("u1") ** n.astype("i1")
    np.power.outer(x, n)
    np.power(x, n, out=x)
    np.power(x, n, out=x, where=x > 2)
    np.power(x[0], n[1], out=x, where=x > 2)
    np.power.at(x, [0, 0, 1, 2], n)
    (x[x > 0] ** n[x > 0]).sum()
    np.where(n > 0, x ** n, 0)
    x ** (n & -1)
    x ** np.minimum(n, 3)
"""
SILENT = """
    x[:0] ** n[1]
    x[:0] ** -1
    x[:0, None] ** n
    (x[: n[2]] ** -1).sum()
    x.astype("u8") ** n
    np.power(x, n, out=x, where=n >= 0)
    np.power(x, -1, out=x, where=n > 9)
    (x[n >= 0] ** n[n >= 0]).sum()
    (2 ** n[n >= 0]).sum()
    np.power.at(x, n[n >= 0], n[n >= 0])
"""


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


@pytest.mark.parametrize("expression", lines(RAISING) + lines(SILENT))
def test_negative_powers_of_integers(expression, behaves):
    compiled = lc.jit(eval(f"lambda x, n: {expression}", {"np": np}), backend="reference")
    assert behaves(compiled, BASES, MIXED) == (expression in lines(RAISING))
    assert not behaves(compiled, BASES, np.maximum(MIXED, 0))


@pytest.mark.parametrize(
    "exponent",
    [
        "3",
        "n > 0",
        "n.astype('u1')",
        "n % 4",
        "n & 7",
        "n.clip(0, 5)",
        "np.arange(4)",
        "[1, 0] * 2",
    ],
)
def test_an_exponent_that_cannot_be_negative_is_not_checked(exponent):
    lowered = lc.jit(eval(f"lambda x, n: x ** ({exponent})", {"np": np})).lower(BASES, MIXED)
    assert "\n  check " not in lowered.stage("graph")
    assert "\n  check " in lc.jit(lambda x, n: x**n).lower(BASES, MIXED).stage("graph")


def _by_element(x, n):
    out = np.zeros_like(x)
    for i in lc.parallel(len(x)):
        out[i] = x[i] ** n[i]
    return out


def _by_row(x, n):
    total = 0
    for i in range(len(x)):
        total += (x ** n[: i + 1].min()).sum()
    return total


def _by_tile(x, n):
    for part in lc.tiles(len(x)):
        x[part] **= n[part]


def _in_a_branch(x, n):
    return x**-1 if n[1] < 0 else x + 1


@pytest.mark.parametrize(("backend",), sampled([(b,) for b in BACKENDS], lambda b: b == "llvm"))
@pytest.mark.parametrize("function", [_by_element, _by_row, _by_tile, _in_a_branch])
def test_negative_powers_in_a_kernel(function, backend, behaves):
    compiled, x, n = lc.kernel(function, backend=backend), np.tile(BASES, 5), np.tile(MIXED, 5)
    assert behaves(compiled, x, n)
    assert not behaves(compiled, x, abs(n))


def _store(out, x):
    out[0] = x[0]


EDGES = [0, -128, -128.5, -129, 127.5, 128, 2**31, 2**63, -(2**63), np.inf, -np.inf, np.nan]


@pytest.mark.parametrize("target", ["i1", "i8"])
@pytest.mark.parametrize("source", ["f8", "f2", "i8", "u8", "u1"])
def test_a_scalar_that_its_element_cannot_hold(source, target, behaves):
    compiled = lc.jit(_store, backend="reference")
    with np.errstate(all="ignore"):
        values = np.array(EDGES).astype(source)
    raised = [behaves(compiled, np.zeros(1, target), np.array([value])) for value in values]
    assert any(raised) != np.can_cast(source, target)


@pytest.mark.parametrize(
    ("compiled", "raises"),
    [
        (lc.jit(lambda out, x: out.fill(x.max()), backend="reference"), True),
        (lc.jit(lambda out, x: np.array([x[0], x[5]], out.dtype), backend="reference"), True),
        (lc.jit(lambda out, x: _store(out.view("u1"), x), backend="reference"), False),
        (lc.jit(lambda out, x: np.put(out, [0], x[0]), backend="reference"), False),
    ],
)
def test_other_ways_to_store_a_scalar(compiled, raises, behaves):
    assert behaves(compiled, np.zeros(9, np.int8), np.full(9, 300)) == raises
    assert not behaves(compiled, np.zeros(9, np.int8), np.full(9, 100, ml_dtypes.bfloat16))


def test_weights_that_add_up_to_zero(behaves):
    compiled = lc.jit(lambda x, w: np.average(x, weights=w), backend="reference")
    assert behaves(compiled, np.ones(2), np.array([1.0, -1.0]))
    assert not behaves(compiled, np.ones(2), np.array([1.0, 3.0]))
