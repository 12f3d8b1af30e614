"""Turns the subgraphs of `scan` and `flex_attention` into functions that their lowerings call."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.utils._pytree import tree_leaves

from loopcast.torch._lowerings import Category
from loopcast.torch._lowerings.working import cast, expected, is_array
from loopcast.torch._outline import Ref, step_of
from loopcast.torch._routes import Route, Routes
from loopcast.torch._settings import Settings
from loopcast.torch._tensors import DTYPES, tensors_in, value_of
from loopcast.torch._tracing import lower_step

_LOOK_UP = torch.ops.aten.index.Tensor


def attach_bodies(graph: fx.Graph, module: fx.GraphModule, settings: Settings) -> None:
    """Give a `Body` as its value to each subgraph of a lowered operator that needs no host."""
    for node in graph.find_nodes(op="get_attr"):
        part = getattr(module, str(node.target), None)
        if isinstance(part, fx.GraphModule) and all(
            settings.lowering(x.target) for x in node.users
        ):
            routes = Routes(part.graph, settings._replace(allows_aten=False))
            inner = [x for x in part.graph.nodes if x.op not in ("placeholder", "output")]
            is_native = all(routes[x] in (Route.VIEW, Route.COMPILED) for x in inner)
            is_random = any(routes.category(x) is Category.RANDOM for x in inner)
            returns_tensors = all(tensors_in(value_of(x)) for x in _results(part.graph))
            if is_native and returns_tensors and not is_random:
                node.meta["val"] = Body(part.graph, routes, settings)


class Body:
    """A subgraph as a function of traced arrays. Its `repr` tells it from any other."""

    def __init__(self, graph: fx.Graph, routes: Routes, settings: Settings) -> None:
        inputs = graph.find_nodes(op="placeholder")
        inner = [node for node in graph.nodes if node.op == "call_function"]
        refs = {node: Ref(number) for number, node in enumerate([*inputs, *inner])}
        self._settings = settings
        self._steps = [step_of(node, refs, routes.checks(node)) for node in inner]
        self._results = [refs[node].number for node in _results(graph)]
        self._dtypes = [DTYPES[x.dtype] if _is_scalar(x) else None for x in value_of(inputs)]
        # Whether each step has a 0-d operand, for which `on_tiles` gives it a tile.
        self._are_mapped = [any(map(_is_scalar, value_of(x.all_input_nodes))) for x in inner]
        self.reads = [bool(node.users) for node in inputs]
        self.is_pointwise = all(
            _is_scalar(value_of(node))
            and (node.target is _LOOK_UP or routes.category(node) is Category.ELEMENTWISE)
            for node, is_mapped in zip(inner, self._are_mapped, strict=True)
            if is_mapped
        )

    def __repr__(self) -> str:
        steps = [(x.target, x.spelling, x.dtypes, x.ranks, x.blamed) for x in self._steps]
        return f"Body({steps}, {self._results}, {self._dtypes})"

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        values, outer = list(inputs), expected()
        for step in self._steps:
            traced = outer._replace(dtypes=step.dtypes)
            values.append(lower_step(step, values, traced, self._settings))
        return tuple(values[number] for number in self._results)

    def on_tiles(self, shape: Any, *inputs: Any) -> Any:
        """Call a pointwise body, with a tile in the place of each of its 0-d tensors."""
        values = [
            x if dtype is None else np.broadcast_to(cast(x, dtype), shape)
            for x, dtype in zip(inputs, self._dtypes, strict=True)
        ]
        for step, is_mapped in zip(self._steps, self._are_mapped, strict=True):
            mapped = dataclasses.replace(step, ranks=(len(shape),)) if is_mapped else step
            traced = expected()._replace(dtypes=step.dtypes)
            value = lower_step(mapped, values, traced, self._settings)
            is_scalar = is_array(value) and not value.ndim
            values.append(np.broadcast_to(value, shape) if is_scalar else value)
        return values[self._results[0]]


def _results(graph: fx.Graph) -> list[fx.Node]:
    return tree_leaves(graph.output_node().args)


def _is_scalar(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.ndim == 0
