"""Each program gives on every back end what it gives as plain Python."""

import numpy as np
import pytest

import loopcast as lc
from kernel import algorithms, control_flow, programs, python_forms
from kernel.cases import programs_in

# The second size makes them symbolic.
SIZES = {
    "cpp": (37, 70, 1, 2),
    "llvm": (37, 70),
    "reference": (19, 23),
    "triton-interpret": (19, 23),
}
# In the default run, a module's programs take turns on these back ends.
USUAL = {
    programs: ["cpp", "reference", "triton-interpret"],
    python_forms: ["reference"],
    algorithms: [],
    control_flow: [],
}
RUNS = [
    pytest.param(
        function,
        backend,
        id=f"{function.__name__}-{backend}",
        marks=[] if usual and backend == usual[number % len(usual)] else [pytest.mark.exhaustive],
    )
    for module, usual in USUAL.items()
    for number, function in enumerate(programs_in(module))
    for backend in SIZES
]


@pytest.mark.parametrize(("function", "backend"), RUNS)
@pytest.mark.one_in(2)
def test_it_agrees_with_the_uncompiled_function(function, backend):
    arguments, rtol = function.arguments, function.rtol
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
