"""Operators that take functions, each of which arrives as a `Body`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch._higher_order_ops.flex_attention import flex_attention
from torch._higher_order_ops.scan import scan_op

from loopcast._symbolic import context
from loopcast.codegen.promotion import Policy
from loopcast.kernels._flex_attention import scored_attention
from loopcast.kernels._lowerings import as_library
from loopcast.kernels._scan import scan
from loopcast.torch._lowerings.table import LOWERINGS, Array, Category, Lowering
from loopcast.torch._lowerings.working import cast, is_nonempty, traced_dtype


def _may_scan(body: Any, first: Sequence[Any], xs: Sequence[Any], others: Any) -> bool:
    return bool(xs) and is_nonempty(*first, *xs)


def _scan(body: Any, first: Sequence[Array], xs: Sequence[Array], others: Any) -> Any:
    def step(*operands: Array) -> Any:
        with context.current().promoting(Policy.TORCH):
            return body(*operands, *others)

    with as_library():
        return scan(step, tuple(first), tuple(xs))


def _may_attend(q: Any, k: Any, v: Any, score: Any, blocks: Any, *_: Any) -> bool:
    are_pointwise = score.is_pointwise and blocks[-1].is_pointwise
    return are_pointwise and q.dtype == k.dtype == v.dtype and is_nonempty(q, k, v)


def _flex_attention(
    q: Array, k: Array, v: Array, score: Any, blocks: Any, scale: Any, _options: Any, *captured: Any
) -> tuple[Array, ...]:
    """Attend as eager does: by the mask's function, and not by the blocks listed beside it."""
    mask, (for_score, for_mask) = blocks[-1], captured

    def change(scores: Array, *place: Any) -> Array:
        with context.current().promoting(Policy.TORCH):
            return cast(score.on_tiles(scores.shape, scores, *place, *for_score), scores.element)

    def keeps(shape: Any, *place: Any) -> Array:
        with context.current().promoting(Policy.TORCH):
            return mask.on_tiles(shape, *place, *for_mask)

    k, v = (np.broadcast_to(x, (q.shape[0], *x.shape[1:])) for x in (k, v))
    with as_library():
        out, *logarithms = scored_attention(q, k, v, scale, change, keeps, tuple(mask.reads[:4]))
        return out, *(cast(x / math.log(2), traced_dtype(1)) for x in logarithms)


LOWERINGS[scan_op] = Lowering(_scan, Category.PRODUCT, _may_scan, checks=True)
LOWERINGS[flex_attention] = Lowering(_flex_attention, Category.PRODUCT, _may_attend, checks=True)
