"""Attention: our own operator, and ATen's where it arrives from inside another function."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopcast._symbolic import context
from loopcast._symbolic.array import TracedArray
from loopcast.codegen.graph.layout import dense_layout
from loopcast.codegen.index import estimate
from loopcast.kernels._general_attention import (
    Weighting,
    attention_gradients,
    tiled_attention,
    whole_attention,
)
from loopcast.kernels._lowerings import as_library
from loopcast.kernels._matmul import THINNEST
from loopcast.torch import _operators as _operators
from loopcast.torch._lowerings.table import Array, Category, lowers
from loopcast.torch._lowerings.working import fill, is_nonempty, working_dtype


def _weighting(q: Array, k: Array, scale: Any, bias: Array, keep: Array, *rest: Any) -> Weighting:
    shape = (*q.shape[:-1], k.shape[-2])
    bias, keep = (None if mask is None else np.broadcast_to(mask, shape) for mask in (bias, keep))
    return Weighting(q.shape[-1] ** -0.5 if scale is None else scale, bias, keep, *rest)


@lowers("loopcast::attention", Category.PRODUCT)
def _attention(q: Array, k: Array, v: Array, order: Any, *weighting: Any) -> Any:
    how = _weighting(q, k, *weighting)
    is_small = estimate(q.extents[-2]) < THINNEST and how.seed is None
    shape = (*q.extents[:-1], v.extents[-1])
    out = TracedArray.holding(context.graph().empty(q.element, shape, dense_layout(shape, order)))
    with as_library():
        return out, *(whole_attention if is_small else tiled_attention)(q, k, v, how, out)


@lowers("loopcast::attention_backward", Category.PRODUCT)
def _attention_backward(
    grad: Array, operands: Sequence[Array], results: Sequence[Array], wants_bias: bool, *rest: Any
) -> tuple[Array, ...]:
    q, k, v = operands
    shape = (*q.shape[:-1], k.shape[-2])
    grad_bias = fill(shape, 0, working_dtype(q.element)).copy() if wants_bias else None
    how = _weighting(q, k, *rest)
    with as_library():
        grads = attention_gradients(grad, (q, k, v), tuple(results), how, grad_bias)
    return *grads, grad_bias


def _as_weighting(causal: bool, mask: Array, scale: Any) -> tuple[Any, ...]:
    return scale, mask, None, -math.inf, causal, 0.0, None, True


@lowers(
    "_scaled_dot_product_flash_attention_for_cpu",
    Category.PRODUCT,
    when=lambda q, k, v, dropout, *_, **__: dropout == 0 and is_nonempty(q, k, v),
)
def _flash(
    q: Array, k: Array, v: Array, dropout: float, causal: bool, attn_mask: Array, scale: Any
) -> tuple[Array, Array]:
    out, tops, log_totals = _attention(q, k, v, None, *_as_weighting(causal, attn_mask, scale))
    return out, tops + log_totals


@lowers(
    "_scaled_dot_product_flash_attention_for_cpu_backward",
    Category.PRODUCT,
    when=lambda grad, q, k, v, out, lse, dropout, *_, **__: dropout == 0 and is_nonempty(q, k, v),
)
def _flash_backward(grad: Array, *saved: Any, attn_mask: Array, scale: Any) -> tuple[Array, ...]:
    q, k, v, out, lse, _, causal = saved
    results = out, lse, fill(lse.shape, 0, lse.element)
    weighting = _as_weighting(causal, attn_mask, scale)
    return _attention_backward(grad, (q, k, v), results, False, *weighting)
