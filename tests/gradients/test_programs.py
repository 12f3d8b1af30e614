"""Both modes through each kind of operation, loop and branch."""

import pytest

from support.derivatives import check_first, check_second
from support.differentiable import CASES

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("name", CASES)
def test_first_derivatives(name):
    check_first(*CASES[name])


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(x, marks=[pytest.mark.exhaustive] * (x not in ("newton", "slices")))
        for x in CASES
    ],
)
def test_second_derivatives(name):
    check_second(*CASES[name])
