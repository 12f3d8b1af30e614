"""Runs one test on a GPU and on the stand-in. `make gpu` selects the first by its id."""

import numpy as np
import pytest

import loopcast as lc
from support.values import assert_same_bits


def on(*libraries, usual=False, stand_in=True):
    """Gives the `gpu` fixture. A case on the stand-in is exhaustive unless it is `usual`."""
    marks = {"hardware": (), "stand-in": () if usual else pytest.mark.exhaustive}
    cases = [
        pytest.param((place, name), id=f"{place}-{name}", marks=marks[place])
        for place in (marks if stand_in else ["hardware"])
        for name in libraries
    ]
    return pytest.mark.parametrize("gpu", cases, indirect=True)


def run(gpu, compiled, *args, **kwargs):
    """The results of a call on copies of NumPy's arrays, as a list of NumPy's arrays."""
    results = compiled(*(gpu.put(x) if isinstance(x, np.ndarray) else x for x in args), **kwargs)
    return list(map(gpu.get, as_list(results)))


def as_list(results):
    return list(results) if isinstance(results, tuple | list) else [results]


def uncompiled(function, *args, **kwargs):
    with np.errstate(all="ignore"):
        return list(map(np.asarray, as_list(function(*args, **kwargs))))


def assert_exact(gpu, function, *args):
    results = run(gpu, lc.jit(function), *args)
    for number, pair in enumerate(zip(results, uncompiled(function, *args), strict=True)):
        assert_same_bits(*pair, f"result {number}")
