"""Softmax over the last axis: five NumPy operations that become one kernel."""

from typing import Any

import numpy as np

import loopcast as lc


@lc.jit
def softmax(x: np.ndarray) -> Any:
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)
