import numpy as np
import pytest

import loopcast as lc

# Random123's known answers for Threefry-2x32-20: key, counter and result, the second word high.
KNOWN = np.array(
    [
        [0, 0, 0x99BA4EFE_6B200159],
        [2**64 - 1, 2**64 - 1, 0xBB002BE7_1CB996FC],
        [0x03707344_13198A2E, 0x85A308D3_243F6A88, 0x483DF7A0_C4923A9C],
    ],
    np.uint64,
)


def draw(seeds, counters):
    out = np.empty(len(seeds), np.uint64)
    for i in lc.parallel(len(seeds)):
        out[i] = lc.random_bits(seeds[i], counters[i])
    return out


@pytest.mark.parametrize("backend", [None, "cpp", "reference", "triton-interpret"])
def test_the_bits_are_threefrys(backend):
    function = draw if backend is None else lc.kernel(draw, backend=backend)
    seeds, counters, expected = KNOWN.T
    np.testing.assert_array_equal(function(seeds, counters), expected, strict=True)
