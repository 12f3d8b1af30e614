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
    expected,
    has_elements,
    named,
    traced_dtype,
    widened,
    working,
)


def _shifted(x: Array, dim: int) -> tuple[Array, Array]:
    """Less its maximum, and that maximum."""
    top = widened(x).max(axes_of(x, dim), keepdims=True)
    return widened(x) - top, top


def _total(x: Array, dim: int) -> Array:
    return x.sum(axes_of(x, dim), keepdims=True)


@lowers("_softmax", when=has_elements)
def _softmax(x: Array, dim: int, half_to_float: bool) -> Array:
    weights = np.exp(_shifted(x, dim)[0])
    result = weights * (1 / _total(weights, dim))
    return result if half_to_float else cast(result, x.element)


@lowers("_safe_softmax", when=has_elements)
def _safe_softmax(x: Array, dim: int, dtype: Any) -> Array:
    x = cast(x, named(dtype) or x.element)
    shifted, top = _shifted(x, dim)
    weights = np.exp(shifted)
    return cast(np.where(top == -np.inf, 0, weights * (1 / _total(weights, dim))), x.element)


@lowers("_log_softmax", when=has_elements)
def _log_softmax(x: Array, dim: int, half_to_float: bool) -> Array:
    shifted = _shifted(x, dim)[0]
    result = shifted - np.log(_total(np.exp(shifted), dim))
    return result if half_to_float else cast(result, x.element)


@lowers("_softmax_backward_data")
def _softmax_backward(grad: Array, y: Array, dim: int, dtype: Any) -> Array:
    grad, y = widened(grad), widened(y)
    return cast(y * (grad - _total(grad * y, dim)), traced_dtype())


@lowers("_log_softmax_backward_data")
def _log_softmax_backward(grad: Array, y: Array, dim: int, dtype: Any) -> Array:
    grad = widened(grad)
    return cast(grad - np.exp(widened(y)) * _total(grad, dim), traced_dtype())


def _beside(x: Array, parameter: Array) -> Array:
    return None if parameter is None else cast(parameter, working(x.element))


@lowers("native_layer_norm", when=has_elements)
def _layer_norm(x: Array, shape: Sequence[Any], weight: Array, bias: Array, eps: float) -> Any:
    axes = tuple(range(x.ndim - len(shape), x.ndim))
    mean = widened(x).mean(axes, keepdims=True)
    centred = widened(x) - mean
    rstd = 1 / np.sqrt((centred * centred).mean(axes, keepdims=True) + eps)
    out = affine(centred * rstd, _beside(x, weight), _beside(x, bias))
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
    grad, rstd = _beside(x, grad), _beside(x, rstd)
    normal = (widened(x) - _beside(x, mean)) * rstd
    slope = affine(grad, _beside(x, weight), None)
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
    rstd = 1 / np.sqrt(_beside(x, variance) + eps)
    scale = affine(rstd, _beside(x, weight), None)
    shift = affine(-_beside(x, mean) * scale, None, _beside(x, bias))
    channels = (slice(None), *[None] * (x.ndim - 2))
    out = cast(widened(x) * scale[channels] + shift[channels], x.element)
    # Only a GPU gives the statistics too.
    statistics = (mean, rstd) if expected().device.type == "cuda" else (mean[:0], rstd[:0])
    return out, cast(statistics[0], traced_dtype(1)), cast(statistics[1], traced_dtype(2))
