"""What AOTAutograd traces in the place of attention that was matched.

`dtype` and `order` are those of the result that eager gives.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from loopcast.torch import _operators

# What is done to the scores: "mul", "div", "add", "fill" or "keep", and the other operands.
Step = tuple[Any, ...]


def attend_whole(
    dtype: torch.dtype,
    order: Sequence[int],
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    scale: Any,
    causal: bool,
    dropout: float,
    is_grouped: bool,
) -> Tensor:
    is_autocast = torch.is_autocast_enabled(q.device.type)
    keep = mask if mask is not None and mask.dtype is torch.bool else None
    bias = None if mask is None or keep is not None else mask.to(dtype) if is_autocast else mask
    q, k, v = (x.to(dtype) for x in (q, k, v))
    if not isinstance(scale, int | float | None):
        q, scale = _with_range(q) * scale, 1.0
    weighting = scale, bias, keep, -math.inf, bool(causal), *_dropout(dropout, q), True
    return _attend(q, k, v, order, weighting, is_grouped).to(dtype)


def attend_written(
    dtype: torch.dtype,
    order: Sequence[int],
    score_dtype: torch.dtype,
    q: Tensor,
    keys: Tensor,
    v: Tensor,
    steps: Sequence[Step],
    dropout: float,
) -> Tensor:
    q, k, v = q.to(score_dtype), keys.to(score_dtype).mT, v.to(dtype)
    scale, bias, keep, fill = 1.0, None, None, -math.inf
    for kind, other, *rest in steps:
        if kind == "add":
            # Eager adds each to the scores, so they never meet in a narrow dtype of their own.
            working = torch.promote_types(score_dtype, torch.float32)
            bias = other if bias is None else bias.to(working) + other
        elif kind in ("fill", "keep"):
            keep, fill = other if kind == "keep" else ~other, float(rest[0])
        elif isinstance(other, int | float) and other != 0:
            scale = scale * other if kind == "mul" else scale / other
        else:
            # Autograd then gives a tensor its gradient, and a size stays symbolic.
            q = _with_range(q) * other if kind == "mul" else _with_range(q) / other
    weighting = scale, bias, keep, fill, False, *_dropout(dropout, q), False
    return _attend(q, k, v, order, weighting, False).to(dtype)


def _with_range(q: Tensor) -> Tensor:
    """Widen float16 queries, which may leave its range when scaled, though the scores do not."""
    return q.float() if q.dtype is torch.float16 else q


def _dropout(share: float, like: Tensor) -> tuple[float, Tensor | None]:
    if share == 0:
        return 0.0, None
    draw, args, kwargs = _operators.seed_call(like.device)
    return share, draw(*args, **kwargs)


def _attend(
    q: Tensor, k: Tensor, v: Tensor, order: Sequence[int], weighting: Any, is_grouped: bool
) -> Tensor:
    dtype, own = torch.promote_types(q.dtype, v.dtype), 3 if is_grouped else 2
    masks = [x for x in weighting[1:3] if x is not None]
    batch = torch.broadcast_shapes(*(x.shape[:-own] for x in (q, k, v, *masks)))
    q, k, v = (x.to(dtype).expand(*batch, *x.shape[-own:]) for x in (q, k, v))
    out: Tensor = _operators.attention(q, k, v, order, *weighting)[0]
    return out


def multi_head(*args: Any, **kwargs: Any) -> Any:
    """PyTorch's own function, which Dynamo does not look into, with our attention inside it."""

    def attention(q: Tensor, k: Tensor, v: Tensor, mask: Any, dropout: float, causal: bool) -> Any:
        is_cast = torch.is_autocast_enabled(q.device.type) and q.dtype is not torch.float64
        dtype = torch.get_autocast_dtype(q.device.type) if is_cast else q.dtype
        return attend_whole(dtype, (2, 0, 1, 3), q, k, v, mask, None, causal, dropout, False)

    original: Any = functional.multi_head_attention_forward
    scope = {**original.__globals__, "scaled_dot_product_attention": attention}
    # A function mode, such as a default device, would be handed the original.
    scope["has_torch_function"] = lambda _: False
    copy = FunctionType(original.__code__, scope, None, original.__defaults__)
    copy.__kwdefaults__ = original.__kwdefaults__
    return copy(*args, **kwargs)
