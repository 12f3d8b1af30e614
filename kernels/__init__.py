"""Kernels written in the kernel language. Call them directly, or inside `jit` and `kernel`."""

from loopcast.kernels import _lowerings as _lowerings
from loopcast.kernels._attention import attention, attention_backward
from loopcast.kernels._matmul import matmul
from loopcast.kernels._quantized import linear_int8, linear_weight_only
from loopcast.kernels._rows import cross_entropy, layer_norm, rms_norm, softmax

__all__ = [
    "attention",
    "attention_backward",
    "cross_entropy",
    "layer_norm",
    "linear_int8",
    "linear_weight_only",
    "matmul",
    "rms_norm",
    "softmax",
]
