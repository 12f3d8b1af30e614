"""Host code, in the interpreter and on torch tensors."""

import numpy as np
import pytest

from loopcast.backends.triton.loader import load
from loopcast.codegen.errors import OutOfRangeError
from support.tools import require_module

from .harness import Lowered, program

# Counts the positive elements, then adds `scale` to as many rows of `y`, one launch for each.
TEXT = program(
    "size n, size rows, scale: f64, in x: i32[n], in flags: bool[2], inout y: f64[rows, 4]",
    """temp counted: i64[]
    kernel count {
      axis j = n
      a = load x[j]
      zero = const 0
      p = gt(a, zero)
      ones: i64 = cast(p)
      total = reduce add(ones) over j
      store counted[] = total
    }
    found = load counted[]
    flag = load flags[1]
    first = load x[n - 1] if flag
    at "model.py":7 "y[found - 1]"
    check found - 1 in rows axis 0
    at "model.py":8 "y[k] += scale"
    for k in range(0, found) {
      kernel bump {
        axis j = 4
        a = load y[k, j]
        t1 = add(a, scale)
        t2 = add(t1, first)
        store y[k, j] = t2
      }
    }
    return found, 2 * n""",
)
X = np.array([3, -1, 0, 8, 2], np.int32)


@pytest.fixture(scope="module")
def lowered():
    return Lowered(TEXT)


@pytest.mark.parametrize("flag", [False, True])
def test_host_ops_agree_with_the_reference(lowered, flag):
    arguments = 5, 4, 0.1, X, np.array([False, flag])
    lowered.check(*arguments, np.zeros((4, 4)))
    sizes = lowered.run(*arguments, np.zeros((4, 4)))
    assert sizes == (3, 10)
    assert [type(size) for size in sizes] == [int, int]


def test_a_failed_check_names_the_users_line(lowered):
    y = np.zeros((2, 4))
    with pytest.raises(OutOfRangeError, match=r"model.py:7: index 2 is out of bounds for axis 0"):
        lowered.run(5, 2, 0.1, X, np.ones(2, bool), y)
    assert not y.any()


class OnHost:
    """Takes a kernel's place in the module, and runs it in the interpreter on CPU tensors."""

    def __init__(self, interpreted):
        self.interpreted = interpreted

    def __getitem__(self, grid):
        def launch(*arguments, **options):
            arrays = (a.numpy() if hasattr(a, "numpy") else a for a in arguments)
            self.interpreted[grid](*arrays, **options)

        return launch


def test_the_launcher_takes_torch_tensors(lowered):
    torch = require_module("torch")
    from loopcast.backends.triton import mends

    module, interpreted = load(lowered.source), lowered.executable._module
    module.update({k: OnHost(v) for k, v in interpreted.items() if k.endswith("_kernel")})
    [workspace] = lowered.workspace([5, 4, 0.1, None, None, None])
    x, y = torch.tensor([9, *X], dtype=torch.int32)[1:], torch.zeros(4, 4, dtype=torch.float64)
    rest = 0.1, x, torch.ones(2, dtype=torch.bool), y, torch.from_numpy(workspace)
    with mends.interpreting(interpreted):
        assert module["main"](5, 4, *rest) == (3, 10)
        with pytest.raises(IndexError, match="index 2 is out of bounds for axis 0 with size 2"):
            module["main"](5, 2, *rest)
    assert y[:, 0].tolist() == [2.1, 2.1, 2.1, 0]


def test_every_kernel_compiles(lowered):
    assert [k.name for k in lowered.compile()] == [
        "count_parts_kernel",
        "count_total_kernel",
        "bump_kernel",
    ]
