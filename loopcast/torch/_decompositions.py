"""The operators that PyTorch rewrites for us while it traces, in terms of those that we lower."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from loopcast.torch._lowerings import LOWERINGS
from loopcast.torch._tensors import tensors_in, why_unaddressable

aten = torch.ops.aten

# Eager's 16-bit kernels for these round their weights, and the decompositions do not.
_ONLY_WIDE = (aten.grid_sampler_2d, aten.upsample_bilinear2d, aten.upsample_trilinear3d)
_BATCH_NORMS = (
    aten._native_batch_norm_legit.no_stats,
    aten._native_batch_norm_legit_functional.default,
    aten._batch_norm_with_update_functional.default,
)
_BEYOND_CORE = (
    *_ONLY_WIDE,
    *_BATCH_NORMS,
    *(aten._adaptive_avg_pool2d, aten._addmm_activation, aten.addmv, aten.dist),
    *(aten._batch_norm_no_update, aten.native_group_norm, aten.linalg_vector_norm),
    *(aten.narrow_copy, aten.permute_copy, aten.unbind_copy, aten.view_copy.default),
)
# Flash attention's gives the weights in place of the log-sum-exp, and so wrong gradients.
# The others' lose eager's accuracy, or its treatment of edge values.
_KEPT_WHOLE = (
    aten._scaled_dot_product_flash_attention_for_cpu,
    *(aten.special_log_ndtr, aten.mvlgamma, aten.max_unpool2d, aten.max_unpool3d),
)


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    stock = {**dict(core_aten_decompositions().items()), **get_decompositions(_BEYOND_CORE)}
    stock |= {norm: functools.partial(_batch_norm, stock[norm]) for norm in _BATCH_NORMS}
    table = {
        operator: _where_supported(operator, decompose)
        for operator, decompose in stock.items()
        if operator not in LOWERINGS and _may_decompose(operator)
    }
    return {**table, aten.split_with_sizes.default: _split}


def _may_decompose(operator: Any) -> bool:
    # A decomposed random operator draws other numbers than eager's.
    is_random = torch.Tag.nondeterministic_seeded in operator.tags
    return not is_random and operator.overloadpacket not in _KEPT_WHOLE


def _where_supported(operator: Any, decompose: Callable[..., Any]) -> Callable[..., Any]:
    def decomposition(*args: Any, **kwargs: Any) -> Any:
        tensors = tensors_in([*args, *kwargs.values()])
        is_rounded = operator.overloadpacket in _ONLY_WIDE and all(x.itemsize <= 2 for x in tensors)
        # One call of ATen is better than one for each part.
        if is_rounded or any(map(why_unaddressable, tensors)):
            return NotImplemented
        return decompose(*args, **kwargs)

    return decomposition


def _batch_norm(
    stock: Callable[..., Any], x: torch.Tensor, weight: Any, bias: Any, *rest: Any
) -> tuple[torch.Tensor, ...]:
    """With 16-bit parameters, eager on the CPU normalises by statistics that it has rounded."""
    out, mean, rstd, *others = stock(x, weight, bias, *rest)
    parameters = tensors_in([weight, bias, *rest])
    if mean.itemsize == 2 and mean.numel() and all(p.itemsize == 2 for p in parameters):
        channels = (-1, *[1] * (x.ndim - 2))
        scale = rstd.float() if weight is None else rstd.float() * weight
        shift = -mean * scale if bias is None else bias - mean * scale
        out = (x * scale.view(channels) + shift.view(channels)).to(x.dtype)
    return out, mean, rstd, *others


def _split(x: torch.Tensor, sizes: Sequence[int], dim: int = 0) -> list[torch.Tensor]:
    bounds = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [aten.slice(x, dim, start, stop) for start, stop in bounds]
