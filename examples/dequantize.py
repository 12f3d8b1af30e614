"""The end of an int8 layer: int32 sums, scaled and shifted by float16 values."""

from typing import Any

import numpy as np

import loopcast as lc


@lc.jit
def dequantize(acc: np.ndarray, scale: np.ndarray, bias: np.ndarray) -> Any:
    return (acc.astype(np.float32) * scale + bias).astype(np.float16)
