"""Finds attention in Dynamo's graph, whole or written by hand, and makes it one operator.

This happens before autograd runs. Afterwards the scores would be saved for the backward pass, and
dropout would have taken `scaled_dot_product_attention` apart.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from loopcast.torch._attention_forms import Step, attend_whole, attend_written, multi_head
from loopcast.torch._dynamo_nodes import IN_PLACE, example_of, name_of
from loopcast.torch._settings import Settings
from loopcast.torch._tensors import SYMBOLIC, dimension_order, hint, why_unaddressable

_PRODUCTS = ("matmul", "bmm", "mm")
_CASTS = ("to", "type", "type_as", "float", "half", "bfloat16", "contiguous")
_SCALINGS = {
    **dict.fromkeys(("mul", "imul", "mul_"), "mul"),
    **dict.fromkeys(("truediv", "itruediv", "div", "div_"), "div"),
}
_WHOLE_PARAMETERS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")


def fuse_attention(module: fx.GraphModule, settings: Settings) -> None:
    graph = module.graph
    if any(name_of(node) == "_enter_dual_level" for node in graph.nodes):
        return  # the operator has no forward-mode derivative
    for node in list(graph.nodes):
        if name_of(node) == "scaled_dot_product_attention":
            _replace_whole(node, settings)
        elif name_of(node) in _PRODUCTS:
            _replace_written(node, settings)
        elif name_of(node) == "multi_head_attention_forward":
            tensors = (x for x in node.all_input_nodes if isinstance(example_of(x), Tensor))
            if (
                settings.fuses_random
                and all(map(_is_plain, tensors))
                and _are_operands(*node.args[:3])
            ):
                node.target = multi_head
        elif name_of(node) == "tag_activation_checkpoint":
            fuse_attention(getattr(module, node.args[0].target), settings)
    module.recompile()


def _is_written(value: Any) -> bool:
    """Whether it has been updated in place, in the graph or before."""
    tensor = example_of(value)
    return isinstance(tensor, Tensor) and not tensor.is_inference() and tensor._version > 0


def _is_written_after(node: fx.Node, operand: fx.Node) -> bool:
    if not (_is_written(operand) and _is_plain(operand)):
        return False
    memory = example_of(operand).untyped_storage()
    while (node := node.next).op != "output":
        # An operation in place gives what it has written, but for an assignment.
        target = node.args[0] if name_of(node) == "setitem" else node
        is_in_place = any(example_of(x) is example_of(target) for x in node.all_input_nodes)
        if is_in_place and _is_plain(target) and example_of(target).untyped_storage() is memory:
            return True
    return False


def _is_plain(value: Any) -> bool:
    tensor = example_of(value)
    return type(tensor) is FakeTensor and not (why_unaddressable(tensor) or tensor.is_complex())


def _are_operands(*nodes: Any) -> bool:
    """Whether all are float matrices that are certain not to be empty."""
    return all(
        _is_plain(node)
        and (x := example_of(node)).is_floating_point()
        and x.ndim > 1
        and statically_known_true(x.numel() > 0)
        for node in nodes
    )


def _fits(shape: Sequence[Any], whole: Sequence[Any]) -> bool:
    """Whether broadcasting the two leaves `whole` as it is."""
    pairs = zip(reversed(shape), reversed(whole), strict=False)
    return len(shape) <= len(whole) and all(
        statically_known_true(n == 1) or statically_known_true(n == m) for n, m in pairs
    )


def _may_drop(dropout: Any, settings: Settings) -> bool:
    return settings.fuses_random or hint(example_of(dropout)) == 0


def _become(node: fx.Node, function: Any, *args: Any) -> None:
    result = example_of(node)
    node.op, node.target, node.kwargs = "call_function", function, {}

    def preserve(operand: fx.Node) -> fx.Node:
        """Our backward pass reads every operand. Eager's may not, so later code may write."""
        if not (result.requires_grad and _is_written_after(node, operand)):
            return operand
        with node.graph.inserting_before(node):
            copy = node.graph.call_method("clone", (operand,))
        copy.meta = dict(operand.meta)
        return copy

    node.args = (result.dtype, dimension_order(result), *fx.map_arg(args, preserve))
    if result.requires_grad and _is_written(node):
        # Later code writes to the result, which the backward pass needs as it was.
        with node.graph.inserting_after(node):
            copy = node.graph.call_method("clone", (node,))
        copy.meta = dict(node.meta)
        node.replace_all_uses_with(copy, lambda user: user is not copy)


def _replace_whole(node: fx.Node, settings: Settings) -> None:
    given: dict[str, Any] = {**dict(zip(_WHOLE_PARAMETERS, node.args, strict=False)), **node.kwargs}
    q, k, v, mask = map(given.get, _WHOLE_PARAMETERS[:4])
    dropout, causal = given.get("dropout_p", 0.0), given.get("is_causal", False)
    if not (_are_operands(q, k, v, node) and (mask is None or _is_plain(mask))):
        return
    scores = (*example_of(node).shape[:-1], example_of(k).shape[-2])
    if mask is not None and not _fits(example_of(mask).shape, scores):
        return
    is_grouped = bool(given.get("enable_gqa"))
    heads = example_of(k).shape[-3:-2], example_of(v).shape[-3:-2]
    if is_grouped and not (_fits(*heads) and _fits(*reversed(heads))):
        return
    if _may_drop(dropout, settings):
        _become(node, attend_whole, q, k, v, mask, given.get("scale"), causal, dropout, is_grouped)


def _replace_written(last: fx.Node, settings: Settings) -> None:
    if len(last.args) != 2 or last.kwargs:
        return
    inside: list[fx.Node] = []

    def through_casts(node: Any) -> Any:
        while name_of(node) in _CASTS and _are_operands(node, node.args[0]):
            inside.append(node)
            node = node.args[0]
        inside.append(node)
        return node

    node, dropout = through_casts(last.args[0]), 0.0
    if name_of(node) == "dropout" and node.args:
        given = {**dict(zip(("input", "p", "training"), node.args, strict=False)), **node.kwargs}
        dropout = given.get("p", 0.5) if given.get("training", given.get("train", True)) else 0.0
        node = through_casts(node.args[0])
    if name_of(node) != "softmax" or not node.args or not _are_operands(node):
        return
    scores = example_of(node)
    if (node.args[1] if node.args[1:] else node.kwargs.get("dim")) not in (-1, scores.ndim - 1):
        return
    steps: list[Step] = []
    node = through_casts(node.args[0])
    while (found := _step(node, scores.shape)) is not None:
        steps.insert(0, found[1])
        node = through_casts(found[0])
    if name_of(node) not in _PRODUCTS or len(node.args) != 2 or node.kwargs:
        return
    operands = (*node.args, last.args[1])
    if (
        _are_operands(*operands, last)
        and _fits(scores.shape[-2:], example_of(node).shape[-2:])
        and _is_in_order(steps)
        and _may_drop(dropout, settings)
        and all(len(step.users) == 1 for step in inside)
        and not any(x in inside for x in (*operands, *(x for step in steps for x in step)))
        and len({(x.dtype is torch.float64, x.device) for x in map(example_of, (*inside, last))})
        == 1
        and _is_undisturbed(node, last, inside)
    ):
        _become(last, attend_written, example_of(node).dtype, *operands, steps, dropout)
        for unused in inside:
            last.graph.erase_node(unused)


def _step(node: Any, shape: Sequence[Any]) -> tuple[Any, Step] | None:
    """The scores before this node, and what it does to them, if it is a step that can fuse."""
    name = name_of(node)
    if not name or node.kwargs:
        return None
    match name, node.args:
        case ("masked_fill" | "masked_fill_", (scores, mask, int() | float() as fill)):
            return (scores, ("fill", mask, fill)) if _is_plain(mask) else None
        case ("where", (mask, scores, int() | float() as fill)) if _is_plain(mask):
            return (scores, ("keep", mask, fill)) if example_of(mask).dtype is torch.bool else None
        case ("where", (mask, int() | float() as fill, scores)) if _is_plain(mask):
            return (scores, ("fill", mask, fill)) if example_of(mask).dtype is torch.bool else None
        case (_, (scores, other)) if name in _SCALINGS or name in ("add", "iadd", "add_"):
            if name in ("mul", "add") and _leads_to_product(other) > _leads_to_product(scores):
                scores, other = other, scores
            is_number = isinstance(example_of(other), (int, float, *SYMBOLIC))
            if name not in _SCALINGS:
                return (scores, ("add", other)) if _is_plain(other) else None
            # A scale is applied to the queries, so it must be the same for every key.
            if is_number or (_is_plain(other) and _fits(example_of(other).shape, (*shape[:-1], 1))):
                return scores, (_SCALINGS[name], other)
    return None


def _leads_to_product(node: Any) -> bool:
    if name_of(node) in (*_CASTS, *_SCALINGS, "add"):
        return len(node.users) == 1 and any(map(_leads_to_product, node.args[:2]))
    return name_of(node) in _PRODUCTS


def _is_in_order(steps: Sequence[Step]) -> bool:
    """Whether the steps are scales, then biases, then at most one mask."""
    ranks = [{"mul": 0, "div": 0, "add": 1}.get(step[0], 2) for step in steps]
    return ranks == sorted(ranks) and ranks.count(2) <= 1


def _is_undisturbed(first: fx.Node, last: fx.Node, inside: Sequence[fx.Node]) -> bool:
    """Whether nothing between them can write to an operand, or change the autograd mode."""
    node = first
    while (node := node.next) is not last:
        name, is_call = name_of(node), node.op.startswith("call")
        writes = name.endswith("_") or name in IN_PLACE or "out" in node.kwargs
        writes |= bool(node.kwargs.get("inplace"))
        writes |= any(argument is True for argument in node.args)  # which may be `inplace`
        writes |= any(
            example_of(x) is example_of(node) for x in node.all_input_nodes if _is_written(x)
        )
        if is_call and node not in inside and (writes or not name or example_of(node) is None):
            return False
    return True
