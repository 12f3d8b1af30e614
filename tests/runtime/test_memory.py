import numpy as np
import pytest

import loopcast as lc

# No address space holds this many float64, and the array itself takes no memory.
HUGE = np.broadcast_to(1.0, 1 << 56)
FUNCTIONS = {"result": lambda x: x + 1, "temporary": lambda x: np.cumsum(x)[::-1].cumsum().max()}


@pytest.mark.parametrize("backend", ["cpp", "llvm"])
@pytest.mark.parametrize("array", FUNCTIONS)
def test_a_failed_allocation_is_a_memory_error(backend, array):
    compiled = lc.jit(FUNCTIONS[array], backend=backend)
    with pytest.raises(MemoryError):
        compiled(HUGE)
    np.testing.assert_array_equal(compiled(HUGE[:5]), FUNCTIONS[array](HUGE[:5]))


def test_a_failed_allocation_is_a_loopcast_error():
    with pytest.raises(lc.LoopcastError):
        lc.jit(FUNCTIONS["result"])(HUGE)
