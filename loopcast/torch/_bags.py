"""Decomposes embedding bags into a sum over bags, gathers and scatters."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from loopcast.torch._lowerings.working import is_nonempty
from loopcast.torch._operators import sum_bags

aten = torch.ops.aten

_SUM, _MEAN, _MAX = range(3)


def _embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> Any:
    """Give the bags, each index's bag, each bag's size, and a stand-in for the maxima's rows."""
    if mode == _MAX or indices.ndim != 1 or not is_nonempty(table, indices, offsets):
        return NotImplemented
    dtype, count = torch.promote_types(indices.dtype, offsets.dtype), indices.shape[0]
    starts = offsets.to(dtype)
    if not include_last_offset:
        starts = torch.cat([starts, starts.new_full((1,), count)])
    elif offsets.shape[0] == 1:
        return NotImplemented
    out = sum_bags(table, indices, starts, per_sample_weights, padding_idx)
    sizes, inner = starts[1:] - starts[:-1], starts[1:-1].clamp(0, count)
    bags = starts.new_zeros(count + 1).index_add(0, inner, torch.ones_like(inner))
    bags = bags.cumsum(0, dtype=dtype)[:count].clone()
    if padding_idx >= 0:
        sizes = sizes.index_add(0, bags, -(indices == padding_idx).to(dtype))
    if mode == _MEAN:
        out = out / sizes.clamp_min(1)[:, None]
    return out.to(table.dtype), bags, sizes, torch.zeros_like(sizes)


BAGS: dict[Any, Callable[..., Any]] = {
    aten._embedding_bag.default: _embedding_bag,
    aten._embedding_bag_forward_only.default: _embedding_bag,
}
