"""Softmax and the norms, with their gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from loopcast.kernels._rows import affine
from loopcast.torch._lowerings.table import Array, lowers
from loopcast.torch._lowerings.working import (
    axes_of,
    cast,
    dtype_for,
    expected,
    has_elements,
    traced_dtype,
    widen,
    working_dtype,
)


def _subtract_max(x: Array, dim: int) -> tuple[Array, Array]:
    """Give `x` less its maximum, and that maximum."""
    top = widen(x).max(axes_of(x, dim), keepdims=True)
    return widen(x) - top, top


def _total(x: Array, dim: int) -> Array:
    return x.sum(axes_of(x, dim), keepdims=True)


@lowers("_softmax", when=has_elements)
def _softmax(x: Array, dim: int, half_to_float: bool) -> Array:
    weights = np.exp(_subtract_max(x, dim)[0])
    result = weights * (1 / _total(weights, dim))
    return result if half_to_float else cast(result, x.element)


@lowers("_safe_softmax", when=has_elements)
def _safe_softmax(x: Array, dim: int, dtype: Any) -> Array:
    x = cast(x, dtype_for(dtype) or x.element)
    shifted, top = _subtract_max(x, dim)
    weights = np.exp(shifted)
    return cast(np.where(top == -np.inf, 0, weights * (1 / _total(weights, dim))), x.element)


@lowers("_log_softmax", when=has_elements)
def _log_softmax(x: Array, dim: int, half_to_float: bool) -> Array:
    shifted = _subtract_max(x, dim)[0]
    result = shifted - np.log(_total(np.exp(shifted), dim))
    return result if half_to_float else cast(result, x.element)


@lowers("_softmax_backward_data")
def _softmax_backward(grad: Array, y: Array, dim: int, dtype: Any) -> Array:
    grad, y = widen(grad), widen(y)
    return cast(y * (grad - _total(grad * y, dim)), traced_dtype())


@lowers("_log_softmax_backward_data")
def _log_softmax_backward(grad: Array, y: Array, dim: int, dtype: Any) -> Array:
    grad = widen(grad)
    return cast(grad - np.exp(widen(y)) * _total(grad, dim), traced_dtype())


def _widen_for(x: Array, parameter: Array) -> Array:
    return None if parameter is None else cast(parameter, working_dtype(x.element))


@lowers("native_layer_norm", when=has_elements)
def _layer_norm(x: Array, shape: Sequence[Any], weight: Array, bias: Array, eps: float) -> Any:
    axes = tuple(range(x.ndim - len(shape), x.ndim))
    mean = widen(x).mean(axes, keepdims=True)
    centred = widen(x) - mean
    rstd = 1 / np.sqrt((centred * centred).mean(axes, keepdims=True) + eps)
    out = affine(centred * rstd, _widen_for(x, weight), _widen_for(x, bias))
    return cast(out, x.element), cast(mean, traced_dtype(1)), cast(rstd, traced_dtype(2))


@lowers("native_layer_norm_backward", when=has_elements)
def _layer_norm_backward(
    grad: Array,
    x: Array,
    shape: Sequence[Any],
    mean: Array,
    rstd: Array,
    weight: Array,
    bias: Array,
    wanted: Sequence[bool],
) -> tuple[Array, ...]:
    split = x.ndim - len(shape)
    outer, inner = tuple(range(split)), tuple(range(split, x.ndim))
    grad, rstd = _widen_for(x, grad), _widen_for(x, rstd)
    normal = (widen(x) - _widen_for(x, mean)) * rstd
    slope = affine(grad, _widen_for(x, weight), None)
    drift = slope.mean(inner, keepdims=True) + normal * (slope * normal).mean(inner, keepdims=True)
    results = (slope - drift) * rstd, (grad * normal).sum(outer), grad.sum(outer)
    return tuple(
        cast(result, like.element) if is_wanted and like is not None else None
        for result, like, is_wanted in zip(results, (x, weight, bias), wanted, strict=True)
    )


@lowers("_native_batch_norm_legit_no_training")
def _batch_norm(
    x: Array, weight: Array, bias: Array, mean: Array, variance: Array, momentum: float, eps: float
) -> tuple[Array, Array, Array]:
    rstd = 1 / np.sqrt(_widen_for(x, variance) + eps)
    scale = affine(rstd, _widen_for(x, weight), None)
    shift = affine(-_widen_for(x, mean) * scale, None, _widen_for(x, bias))
    channels = (slice(None), *[None] * (x.ndim - 2))
    out = cast(widen(x) * scale[channels] + shift[channels], x.element)
    # Only a GPU gives the statistics too.
    statistics = (mean, rstd) if expected().device.type == "cuda" else (mean[:0], rstd[:0])
    return out, cast(statistics[0], traced_dtype(1)), cast(statistics[1], traced_dtype(2))
