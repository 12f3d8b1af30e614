"""Kernels written in the kernel language. Call them directly, or inside `jit` and `kernel`."""

from loopcast.kernels import _lowerings as _lowerings
from loopcast.kernels._attention import attention, attention_backward
from loopcast.kernels._grouped_matmul import grouped_matmul
from loopcast.kernels._int4 import matvec_int4
from loopcast.kernels._linear_cross_entropy import linear_cross_entropy
from loopcast.kernels._matmul import matmul
from loopcast.kernels._paged_attention import paged_attention
from loopcast.kernels._quantized import linear_int8, linear_weight_only
from loopcast.kernels._rows import cross_entropy, layer_norm, rms_norm, softmax
from loopcast.kernels._selective_scan import selective_scan
from loopcast.kernels._top_k import top_k
from loopcast.kernels._window_attention import window_attention

__all__ = [
    "attention",
    "attention_backward",
    "cross_entropy",
    "grouped_matmul",
    "layer_norm",
    "linear_cross_entropy",
    "linear_int8",
    "linear_weight_only",
    "matmul",
    "matvec_int4",
    "paged_attention",
    "rms_norm",
    "selective_scan",
    "softmax",
    "top_k",
    "window_attention",
]
