"""Pointwise convolution, which is a product of matrices. ATen is faster with larger windows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from loopcast.torch._lowerings.products import multiply_wide
from loopcast.torch._lowerings.table import Array, Category, lowers

# With fewer channels or fewer places in an image, most of a block of registers would be empty.
_FEWEST = 32


def _is_pointwise(x: Any, weight: Any, bias: Any, stride: Sequence[int], *rest: Any) -> bool:
    padding, _, is_transposed, _, groups = rest
    given = [x, weight, *([] if bias is None else [bias])]
    if not all(isinstance(n, int) for n in (*x.shape[1:], *weight.shape, *stride, *padding)):
        return False
    is_plain = not (is_transposed or any(padding)) and groups == 1 and x.ndim == weight.ndim
    if not is_plain or math.prod(weight.shape[2:]) != 1 or x.device.type != "cpu":
        return False
    places = math.prod(x.shape[2:]) // max(stride) ** (x.ndim - 2)
    is_dense = all(each.dtype is torch.float32 and each.is_contiguous() for each in given)
    return is_dense and min(places, *weight.shape[:2]) >= _FEWEST


@lowers("convolution", Category.PRODUCT, when=_is_pointwise)
def _convolve(x: Array, weight: Array, bias: Array | None, stride: Sequence[int], *_: Any) -> Array:
    steps = list(stride) * ((x.ndim - 2) // len(stride))
    x = x[..., *(slice(None, None, step) for step in steps)]
    places = x.shape[2:]
    columns = x.reshape(*x.shape[:2], math.prod(places))
    result = multiply_wide(weight.reshape(weight.shape[:2]), columns)
    if bias is not None:
        result = result + bias[:, None]
    return result.reshape(*result.shape[:2], *places)
