"""The operators whose result PyTorch traces with other strides than eager's on the CPU."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from loopcast.torch._tensors import dimension_order, is_alias

aten = torch.ops.aten

_is_correcting: ContextVar[bool] = ContextVar("is_correcting", default=False)


def _make_contiguous(result: Tensor, *_: Any) -> Tensor:
    return result.contiguous()


def _in_format_of(result: Tensor, x: Tensor, *_: Any) -> Tensor:
    """Make the result channels-last if `x` is, and never a view of `x`."""
    layout = suggest_memory_format(x)
    if is_alias(result, x):
        return result.clone(memory_format=layout)
    return result.contiguous(memory_format=layout)


def _like(result: Tensor, x: Tensor, *_: Any) -> Any:
    if not result.ndim or dimension_order(result) == dimension_order(x):
        return result
    return aten.copy(torch.empty_like(x, dtype=result.dtype), result)


def _like_operands(result: Tensor, a: Tensor, b: Any, *_: Any) -> Any:
    """Lay it out as `a == b`, which is traced rightly, and then deleted as unused."""
    return _like(result, a == b) if isinstance(b, Tensor) else result


# Each takes the operator's first result and its arguments.
LAYOUTS: dict[Any, Callable[..., Tensor]] = {
    **dict.fromkeys(
        (
            *(aten.copysign.Tensor, aten.floor_divide.default, aten.div.Tensor_mode),
            *(aten.logical_and.default, aten.logical_or.default, aten.logical_xor.default),
            *(aten.xlogy.Tensor, aten.special_xlog1py.default, aten.logaddexp.default),
            aten.heaviside.default,
        ),
        _like_operands,
    ),
    aten.log_sigmoid_forward.default: _make_contiguous,
    aten.nll_loss2d_forward.default: _make_contiguous,
    aten.binary_cross_entropy.default: _like,
    aten.channel_shuffle.default: _in_format_of,
    aten._adaptive_avg_pool2d.default: _in_format_of,
    aten._native_batch_norm_legit.no_stats: _in_format_of,
    aten._native_batch_norm_legit_functional.default: _in_format_of,
    aten._native_batch_norm_legit_no_training.default: _in_format_of,
    aten._batch_norm_with_update_functional.default: _in_format_of,
    aten._batch_norm_no_update.default: _in_format_of,
}


def with_eager_layout(operator: Any, decompose: Callable[..., Any] | None) -> Callable[..., Any]:
    """A decomposition into `decompose`, or else the operator itself, and perhaps a copy."""

    def decomposition(x: Any, *args: Any, **kwargs: Any) -> Any:
        # Under `2 // x`, the first argument is a number.
        if _is_correcting.get() or not (isinstance(x, Tensor) and x.is_cpu):
            return NotImplemented if decompose is None else decompose(x, *args, **kwargs)
        token = _is_correcting.set(True)
        try:
            results = operator(x, *args, **kwargs)
        finally:
            _is_correcting.reset(token)
        if isinstance(results, Tensor):
            return LAYOUTS[operator](results, x, *args)
        return LAYOUTS[operator](results[0], x, *args), *results[1:]

    return decomposition
