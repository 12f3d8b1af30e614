"""Operators of our own, which carry a kernel through autograd and the partitioner in one piece.

They exist only in traced graphs, so they have shapes but no eager implementation.
`kernels/_general_attention.py` and `kernels/_bags.py` say what the arguments mean.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx

_WEIGHTING = (
    "float? scale, Tensor? bias, Tensor? keep, float fill, bool causal, "
    "float dropout, Tensor? seed, bool is_safe"
)
_SEEDS = (-(2**63), 2**63 - 1)

_library = torch.library.Library("loopcast", "DEF")
_library.define(
    f"attention(Tensor q, Tensor k, Tensor v, int[] order, {_WEIGHTING}) "
    "-> (Tensor, Tensor, Tensor)"
)
_library.define(
    "attention_backward(Tensor grad, Tensor[] operands, Tensor[] results, bool wants_bias, "
    f"{_WEIGHTING}) -> Tensor[]"
)
_library.define(
    "sum_bags(Tensor table, Tensor indices, Tensor starts, Tensor? weights, int padding) -> Tensor"
)
sum_bags = torch.ops.loopcast.sum_bags.default
attention = torch.ops.loopcast.attention.default
attention_backward = torch.ops.loopcast.attention_backward.default


def seed_call(device: torch.device) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """The operator and arguments that draw a fused generator's seed from torch's generator."""
    return torch.ops.aten.randint.low, (*_SEEDS, []), {"device": device}


def draws_seed(node: fx.Node) -> bool:
    return node.target is torch.ops.aten.randint.low and node.args[:3] == (*_SEEDS, [])


def _attention_shapes(
    q: Tensor, k: Tensor, v: Tensor, order: list[int], *_: Any
) -> tuple[Tensor, ...]:
    rows, working = q.shape[:-1], torch.promote_types(q.dtype, torch.float32)
    out = torch.empty_permuted((*rows, v.shape[-1]), order, dtype=q.dtype, device=q.device)
    return out, q.new_empty(rows, dtype=working), q.new_empty(rows, dtype=working)


def _gradient_shapes(
    grad: Tensor, operands: Sequence[Tensor], results: Sequence[Tensor], wants_bias: bool, *_: Any
) -> list[Tensor]:
    q, k, _v = operands
    scores = [results[1].new_empty((*q.shape[:-1], k.shape[-2]))] if wants_bias else []
    return [*map(torch.empty_like, operands), *scores]


def _bag_shapes(table: Tensor, indices: Tensor, starts: Tensor, *_: Any) -> Tensor:
    working = torch.promote_types(table.dtype, torch.float32)
    return table.new_empty((starts.shape[0] - 1, table.shape[1]), dtype=working)


def _save(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    q, k, v, _, ctx.scale, bias, keep, ctx.fill, ctx.causal, ctx.dropout, seed, ctx.is_safe = inputs
    ctx.save_for_backward(q, k, v, *output, bias, keep, seed)
    ctx.mark_non_differentiable(*output[1:])


def _differentiate(ctx: Any, grad: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
    *saved, bias, keep, seed = ctx.saved_tensors
    weighting = ctx.scale, bias, keep, ctx.fill, ctx.causal, ctx.dropout, seed, ctx.is_safe
    wants_bias = bias is not None and ctx.needs_input_grad[5]
    grads = attention_backward(grad, saved[:3], saved[3:], wants_bias, *weighting)
    grad_bias = grads[3].sum_to_size(bias.shape).to(bias.dtype) if wants_bias else None
    return *grads[:3], None, None, grad_bias, *[None] * 6


torch.library.register_fake(sum_bags, _bag_shapes, lib=_library)
torch.library.register_fake(attention, _attention_shapes, lib=_library)
torch.library.register_fake(attention_backward, _gradient_shapes, lib=_library)
torch.library.register_autograd(attention, _differentiate, setup_context=_save, lib=_library)
