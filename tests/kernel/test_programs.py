"""Each program gives on every back end what it gives as plain Python."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import loopcast as lc

PROGRAMS = runpy.run_path(str(Path(__file__).with_name("programs.py")))["PROGRAMS"]
# The second size makes them symbolic.
SIZES = {"cpp": (37, 70, 1, 2), "reference": (19, 23), "triton-interpret": (19, 23)}


@pytest.mark.parametrize("backend", SIZES)
@pytest.mark.parametrize("name", PROGRAMS)
def test_it_agrees_with_the_uncompiled_function(name, backend):
    function, arguments, rtol = PROGRAMS[name]
    compiled = lc.kernel(function, backend=backend)
    for size in SIZES[backend]:
        ours, theirs = arguments(size), arguments(size)
        got, want = (
            r if isinstance(r, tuple) else (r,) for r in (compiled(*ours), function(*theirs))
        )
        for actual, expected in zip((*got, *ours), (*want, *theirs), strict=True):
            assert type(actual) is type(expected)
            if rtol and np.asarray(expected).dtype.kind == "f":
                scale = np.abs(expected).max(initial=0)
                np.testing.assert_allclose(actual, expected, rtol, rtol * scale, strict=True)
            else:
                np.testing.assert_array_equal(actual, expected, strict=True)
