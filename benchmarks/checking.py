"""Decides whether a result is right."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from benchmarks.workloads import Array, Workload
from loopcast._agreement import differing_bits, disagreeing, nudges, rounding_slack, within_rounding

# In units of the dtype's epsilon. Peers promise no particular rounding, so they get more room.
_OUR_ROOM, _PEER_ROOM, _PEER_ROOM_16_BIT = 8, 1024, 8


class Reference:
    """NumPy's answer, and the answer from float64 arguments."""

    def __init__(self, workload: Workload, args: Sequence[Array]) -> None:
        self._is_exact, self._is_product = workload.is_exact, workload.group == "products"
        self._function, self._args = workload.function, args
        self._expected = np.asarray(workload.function(*map(np.copy, args)))
        wide = (a.copy() if a.dtype.kind in "iu" else a.astype(np.float64) for a in args)
        self._precise = np.asarray(workload.function(*wide), np.float64)

    def fault(self, result: Array, *, is_ours: bool) -> str | None:
        """What is wrong with the result, if anything."""
        expected = self._expected
        if (result.dtype, result.shape) != (expected.dtype, expected.shape):
            wanted = f"{expected.dtype}{list(expected.shape)}"
            return f"gave {result.dtype}{list(result.shape)}, not {wanted}"
        if expected.dtype.kind in "iu" or (is_ours and self._is_exact):
            wrong = differing_bits(result, expected)
        else:
            peer_room = _PEER_ROOM_16_BIT if expected.itemsize == 2 else _PEER_ROOM
            wrong = ~self._is_close(result, _OUR_ROOM if is_ours else peer_room)
            if self._is_product and wrong.any():
                # How much NumPy errs depends on its BLAS. How much rounding matters does not.
                moved = [np.asarray(self._function(*each)) for each in nudges(self._args)]
                wrong &= disagreeing(result, expected, expected.dtype, self._precise, moved)
        return f"{wrong.sum()} of {wrong.size} elements are wrong" if wrong.any() else None

    def _is_close(self, result: Array, room: int) -> Array:
        """Whether each element is within rounding of NumPy's or of the float64 answer."""
        precise, expected = self._precise, self._expected.astype(np.float64)
        bound = rounding_slack(precise, self._expected.dtype, room, np.abs(precise).mean())
        if self._is_product:
            # NumPy's own long sums err by more than that, and in another direction.
            bound = np.maximum(bound, np.abs(expected - precise).max())
        return within_rounding(result, expected, precise, bound)
