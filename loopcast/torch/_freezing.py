"""The option `freeze`: which inputs of a graph are taken as constants."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch.optim.optimizer import register_optimizer_step_post_hook

from loopcast._calling.setups import forget
from loopcast.torch._routes import UPDATE

MARK = "loopcast_is_constant"


def find_constants(captured: fx.Graph, inputs: Sequence[Any]) -> list[int]:
    """List the inputs of Dynamo's graph that are parameters or buffers, and can be frozen."""
    nodes = captured.find_nodes(op="placeholder")
    kinds = (node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type") for node in nodes)
    pairs = enumerate(zip(kinds, inputs, strict=True))
    # An inference tensor does not count its changes.
    return [number for number, (kind, x) in pairs if kind and x.is_cpu and not x.is_inference()]


def freeze(traced: fx.Graph, constants: Sequence[int]) -> None:
    """Mark those of them that an ATen graph only reads."""
    from torch._functorch._aot_autograd.descriptors import PlainAOTInput

    # This leaves out the parts of a tensor subclass, whose changes are not counted either.
    plain = set(map(PlainAOTInput, constants))
    for node in traced.find_nodes(op="placeholder"):
        is_written = any(x.target is UPDATE and x.args[0] is node for x in node.users)
        node.meta[MARK] = node.meta.get("desc") in plain and not is_written


def is_constant(node: fx.Node) -> bool:
    if is_marked := bool(node.meta.get(MARK)):
        _watch_optimisers()
    return is_marked


@functools.cache
def _watch_optimisers() -> None:
    register_optimizer_step_post_hook(_forget_parameters)


def _forget_parameters(optimiser: torch.optim.Optimizer, *_: Any) -> None:
    """Fused optimisers, and those that write to `.data`, leave the version counters as they are."""
    # A compiled step does count its writes.
    for group in () if torch.compiler.is_compiling() else optimiser.param_groups:
        for parameter in group["params"]:
            if type(parameter) is torch.nn.Parameter and parameter.layout is torch.strided:
                forget(id(parameter.untyped_storage()))
