"""A loop of small array operations is one kernel, whose elements may pass values to each other."""

import numpy as np
import pytest

import loopcast as lc
from support.tools import sampled


def periodic(x, z):
    y = x.copy()
    for _ in range(7):
        y = (np.roll(y, 1, 0) + np.roll(y, -1, 0)) * 0.5
    return y


def through_an_argument(x, z):
    y = x.copy()
    for _ in range(7):
        y = y + z[::-1]
        z[:] = y * 0.25
    return y


def from_the_first(x, z):
    y = x.copy()
    for _ in range(7):
        y = y * 0.5 + y[0]
    return y


STEPS = {f.__name__: f for f in (periodic, through_an_argument, from_the_first)}
CASES = [(name, b) for name in STEPS for b in ("llvm", "cpp", "triton-interpret")]


@pytest.mark.parametrize(("name", "backend"), sampled(CASES, lambda _, backend: backend == "llvm"))
def test_each_step_sees_all_of_the_one_before(name, backend, agrees, normal):
    for shape in ((5000,), (20, 20)):
        agrees(lc.kernel(STEPS[name], backend=backend), normal(*shape), normal(*shape))
