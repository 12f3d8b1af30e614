"""Chooses how the images between convolutions lie in memory."""

from __future__ import annotations

from typing import Any

import torch
from torch import fx

from loopcast.torch._lowerings import LOWERINGS, arguments_of
from loopcast.torch._routes import Route, Routes
from loopcast.torch._settings import Settings
from loopcast.torch._tensors import tensors_in, value_of

aten = torch.ops.aten


def arrange_images(graph: fx.Graph, routes: Routes, settings: Settings) -> None:
    """Put the channels last in what convolutions give, and in the images computed from that.

    Needs: a route for each node. Guarantees: whatever Python or ATen can see keeps the strides that
    PyTorch traced. A view's traced strides may be out of date, but only regions read such a view.
    """
    ranks: dict[fx.Node, int] = {}
    for node in list(graph.nodes):
        if routes[node] is not Route.COMPILED or not (results := tensors_in(value_of(node))):
            continue
        image = results[0]
        if _is_ours(node, aten.convolution.default, settings):
            if _is_for_training(node):
                routes[node], routes.reasons[node] = Route.ATEN, "it is faster there in training"
                continue
            if _is_ours(node.all_input_nodes[0], aten.constant_pad_nd.default, settings):
                _absorb_padding(node, routes)
        elif image.ndim not in map(ranks.get, node.all_input_nodes):
            continue
        ranks[node] = image.ndim
        is_private = all(routes[reader] is Route.COMPILED for reader in routes.readers(node))
        if is_private and image is value_of(node):
            images, channels, *places = image.shape
            node.meta["val"] = image.new_empty((images, *places, channels)).movedim(-1, 1)


def _is_ours(node: fx.Node, operator: Any, settings: Settings) -> bool:
    """Whether it is this operator, and no plug-in lowers that."""
    return node.target is operator and settings.lowering(operator) is LOWERINGS[operator]


def _is_for_training(convolution: fx.Node) -> bool:
    """Whether it has a window, which is saved. Then images are saved too, and little fuses."""
    weight = convolution.args[1]
    assert isinstance(weight, fx.Node)
    is_saved = any(user.op == "output" for user in weight.users)
    return is_saved and value_of(weight).shape[2:].numel() > 1


def _absorb_padding(convolution: fx.Node, routes: Routes) -> None:
    """Have a convolution add the border of zeros itself, which spares a copy of the image."""
    padded = convolution.all_input_nodes[0]
    (image, amounts, value), _ = arguments_of(padded)
    if routes[padded] is not Route.COMPILED or 0 in value_of(image).shape[2:]:
        return
    is_border = len(amounts) <= 2 * (value_of(image).ndim - 2)
    if is_border and value == 0 and all(type(n) is int and n >= 0 for n in amounts):
        convolution.update_arg(0, image)
        convolution.update_kwarg("border", amounts)
        if not padded.users:
            del routes[padded]
            padded.graph.erase_node(padded)
