"""A few seeded scripts of each subject. `make fuzz` runs many more."""

import numpy as np
import pytest

from fuzz.comparing import compare
from fuzz.inputs import array
from fuzz.search import search
from fuzz.subjects import SUBJECTS
from loopcast._symbolic.context import is_tracing

# The others get one. Most of a script's time goes to the passes, of which these have few.
COUNTS = {
    "jit-reference": 40,
    "kernel-reference": 4,
    "python-reference": 6,
    "complex-reference": 4,
    "ir-text": 15,
    "signature": 15,
}
# One script of these may take many seconds to build.
SLOW = {"heap-llvm", "heap-cpp", "complex-cpp", "kernel-round-trip", "python-round-trip"}


@pytest.mark.parametrize("times", [1, pytest.param(30, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.exhaustive] * (n in SLOW)) for n in SUBJECTS]
)
@pytest.mark.one_in(2)
def test_nothing_is_found(name, times, tmp_path):
    count = times * COUNTS.get(name, 1)
    outcome = search(SUBJECTS[name], f"{name}-{times}", count, tmp_path / "script.py")
    assert outcome.finding is None, str(outcome.finding)
    assert outcome.scripts_run > count // 3


def test_a_finding_is_shortened(tmp_path):
    def generator(rng):
        return "".join(f"assert {part.randint(0, 4)}\n" for part in rng.parts(8) if part)

    finding = search(generator, 0, 20, tmp_path / "script.py").finding
    assert (finding.script, finding.summary) == ("assert 0\n", "AssertionError")


def gives_another_zero(x):
    return [x * (-0.0 if is_tracing() else 0.0)]


def gives_another_dtype(x):
    return [x.astype(np.float64 if is_tracing() else np.float32)]


def writes_another_number(x):
    x[0] = 2 if is_tracing() else 1
    return []


@pytest.mark.parametrize("how", [{"backend": "reference"}, {"pipeline": "gpu"}], ids=str)
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (gives_another_zero, "result 0, .* 5 elements differ"),
        (gives_another_dtype, "result 0 is float64"),
        (writes_another_number, "argument 0"),
    ],
)
def test_a_difference_is_noticed(function, message, how):
    with pytest.raises(AssertionError, match=message):
        compare(function, lambda: [array((5,), "float32")], [{}], **how)


def keeps_another_type(x):
    return [{1: 2.0 if is_tracing() else 2}]


def keeps_another_order(x):
    return [{1: 0, 2: 0} if is_tracing() else {2: 0, 1: 0}]


def prints_another_number(x):
    print(x[0] + is_tracing())
    return []


@pytest.mark.parametrize(
    "function", [keeps_another_type, keeps_another_order, prints_another_number]
)
def test_a_difference_in_containers_or_text_is_noticed(function):
    with pytest.raises(AssertionError, match=r"other (ending|text)"):
        compare(function, lambda: [np.ones(3)], [{}], errors="same", backend="reference")
