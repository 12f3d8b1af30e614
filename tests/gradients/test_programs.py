"""Both modes through each kind of operation, loop and branch."""

import pytest

from support.derivatives import check_first, check_second
from support.differentiable import CASES

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
SLOW_TO_BUILD = """
    solves factorises factorises_upward sparse_rows ragged_sweeps solves_in_a_loop tiled_product
"""


def sample(names, always):
    return [pytest.param(x, marks=[pytest.mark.exhaustive] * (x not in always)) for x in names]


@pytest.mark.parametrize("name", sample(CASES, CASES.keys() - SLOW_TO_BUILD.split()))
@pytest.mark.one_in(2)
def test_first_derivatives(name):
    check_first(*CASES[name])


@pytest.mark.parametrize("backend", ["cpp", "triton-interpret"])
@pytest.mark.parametrize("name", sample(CASES, ["gathers", "newton"]))
def test_other_back_ends(name, backend):
    check_first(*CASES[name], backend)


# Between them they have each kind of node and op.
TWICE = """
    slices gathers extremes scans matrices complex_numbers real_fourier inverts updates scatters
    recurrence newton eliminates pairs running_tiles steps_on_the_host settles_on_the_host
"""


@pytest.mark.parametrize("name", sample(TWICE.split(), ["slices", "newton"]))
def test_second_derivatives(name):
    check_second(*CASES[name])
