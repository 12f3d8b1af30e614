"""The operators that PyTorch rewrites for us while it traces, in terms of those that we lower."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

from loopcast.torch._bags import BAGS
from loopcast.torch._foreach import foreach_decompositions
from loopcast.torch._layouts import LAYOUTS, with_eager_layout
from loopcast.torch._lowerings import LOWERINGS
from loopcast.torch._rehearsal import is_refused
from loopcast.torch._resizing import MODES
from loopcast.torch._tensors import tensors_in, why_unaddressable

aten = torch.ops.aten

# Eager's 16-bit kernel for this rounds its weights, and the decomposition does not.
_ONLY_WIDE = (aten.grid_sampler_2d,)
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
    *(aten.narrow_copy, aten.permute_copy, aten.unbind_copy),
)
# Flash attention's gives the weights in place of the log-sum-exp, and so wrong gradients.
# The others' lose eager's accuracy, or its treatment of edge values.
_KEPT_WHOLE = (
    aten._scaled_dot_product_flash_attention_for_cpu,
    *(aten.special_log_ndtr, aten.mvlgamma, aten.max_unpool2d, aten.max_unpool3d),
    *(aten.multilabel_margin_loss_forward, *MODES),
)
# The decompositions that complex tensors take too.
_TAKE_COMPLEX = (
    *(aten.zeros_like, aten.ones_like, aten.new_zeros, aten.new_ones, aten.new_full, aten.zero),
    *(aten.select_backward, aten.slice_backward, aten.diagonal_backward, aten.stack, aten.squeeze),
    *(aten.split, aten.unbind, aten.roll, aten.tril, aten.triu, aten.mv, aten.addcmul),
)


def decompositions() -> dict[Any, Callable[..., Any]]:
    # Dynamo defines this operator when it first meets a method such as `addcmul_`.
    fma = getattr(torch.ops.prims, "fma", None)
    return _of_aten() | ({fma.default: _multiply_add} if fma else {})


@functools.cache
def _of_aten() -> dict[Any, Callable[..., Any]]:
    stock = {**dict(core_aten_decompositions().items()), **get_decompositions(_BEYOND_CORE)}
    stock |= {norm: functools.partial(_batch_norm, stock[norm]) for norm in _BATCH_NORMS}
    stock |= {aten.roll.default: _roll, aten.view_copy.default: _view_copy, **BAGS}
    table = {
        operator: _where_supported(operator, decompose)
        for operator, decompose in stock.items()
        if operator not in LOWERINGS and _may_decompose(operator)
    }
    table |= {operator: with_eager_layout(operator, table.get(operator)) for operator in LAYOUTS}
    table |= foreach_decompositions()
    return {**table, aten.split_with_sizes.default: _split}


def _may_decompose(operator: Any) -> bool:
    # A decomposed random operator draws other numbers than eager's.
    is_random = torch.Tag.nondeterministic_seeded in operator.tags
    return not is_random and operator.overloadpacket not in _KEPT_WHOLE


def _where_supported(operator: Any, decompose: Callable[..., Any]) -> Callable[..., Any]:
    def decomposition(*args: Any, **kwargs: Any) -> Any:
        tensors = tensors_in([*args, *kwargs.values()])
        is_rounded = operator.overloadpacket in _ONLY_WIDE and all(x.itemsize <= 2 for x in tensors)
        if any(x.is_complex() for x in tensors) and operator.overloadpacket not in _TAKE_COMPLEX:
            return NotImplemented
        # One call of ATen is better than one for each part.
        if is_rounded or any(map(why_unaddressable, tensors)) or is_refused(operator, args, kwargs):
            return NotImplemented
        return decompose(*args, **kwargs)

    return decomposition


def _batch_norm(
    stock: Callable[..., Any], x: torch.Tensor, weight: Any, bias: Any, *rest: Any
) -> tuple[torch.Tensor, ...]:
    """Normalise as eager does on the CPU: with 16-bit parameters, by rounded statistics."""
    out, mean, rstd, *others = stock(x, weight, bias, *rest)
    parameters = tensors_in([weight, bias, *rest])
    if mean.itemsize == 2 and mean.numel() and all(p.itemsize == 2 for p in parameters):
        channels = (-1, *[1] * (x.ndim - 2))
        scale = rstd.float() if weight is None else rstd.float() * weight
        shift = -mean * scale if bias is None else bias - mean * scale
        out = (x * scale.view(channels) + shift.view(channels)).to(x.dtype)
    return out, mean, rstd, *others


def _multiply_add(*operands: Any) -> torch.Tensor:
    """Compute `a * b + c` in the working dtype, and round it once to the common one."""
    kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
    working, common = elementwise_dtypes(*operands, type_promotion_kind=kind)
    a, b, c = (x.to(working) if isinstance(x, torch.Tensor) else x for x in operands)
    result: torch.Tensor = a * b + c
    return result.to(common)


def _roll(x: torch.Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> torch.Tensor:
    """Roll by joining slices as eager does, which decides the strides."""
    if x.numel() == 0:
        return x.clone()
    if not dims:
        return _roll(x.contiguous().view(-1), shifts, [0]).view(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        size = x.shape[dim]
        start = (size - shift) % size
        x = torch.cat([x.narrow(dim, start, size - start), x.narrow(dim, 0, start)], dim)
    return x


def _view_copy(x: torch.Tensor, size: Sequence[int]) -> torch.Tensor:
    """Copy into a new shape. Unlike a view, it takes any strides."""
    return x.clone(memory_format=torch.contiguous_format).view(size)


def _split(x: torch.Tensor, sizes: Sequence[int], dim: int = 0) -> list[torch.Tensor]:
    bounds = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [aten.slice(x, dim, start, stop) for start, stop in bounds]
