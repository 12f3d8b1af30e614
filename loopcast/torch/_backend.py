"""The entry point: from Dynamo's graph, through AOTAutograd, to compiled graphs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from loopcast._options import one_of
from loopcast._symbolic.plugin import lowerings_of
from loopcast.torch._attention_pattern import fuse_attention
from loopcast.torch._composites import eager_composites
from loopcast.torch._decompositions import decompositions
from loopcast.torch._overlapping_inputs import OverlapGuard
from loopcast.torch._overlapping_writes import has_overlapping_write
from loopcast.torch._program import Program, compile_graph
from loopcast.torch._settings import Settings


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """What `torch.compile(model, backend="loopcast", options=...)` calls for each graph."""
    # These load Dynamo, which takes seconds and which a report does not need.
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch import config
    from torch._functorch.partitioners import min_cut_rematerialization_partition

    one_of("mode", mode or "default", ["default"])
    settings = Settings.checked(options or {})
    overlaps = OverlapGuard(module, example_inputs, settings)
    if has_overlapping_write(module):
        return functools.partial(
            overlaps.run_uncompiled, "a write overlaps what it reads, or itself"
        )
    fuse_attention(module, settings)

    def noting_updates(step: Callable[..., Any]) -> Callable[..., Any]:
        def run(traced: fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
            overlaps.note_updates(traced.graph, example_inputs)
            return step(traced, *args, **kwargs)

        return run

    own = lowerings_of(settings.options.plugins)
    compiler = aot_autograd(
        fw_compiler=functools.partial(_compile, settings),
        inference_compiler=noting_updates(functools.partial(_compile, settings)),
        decompositions={op: f for op, f in decompositions().items() if op not in own},
        keep_inference_input_mutations=True,
        partition_fn=noting_updates(min_cut_rematerialization_partition),
    )
    # Otherwise the forward's autocast is applied again, to the operators of the backward.
    with config.patch(backward_pass_autocast="off"), eager_composites():
        compiled = compiler(module, example_inputs)
    return overlaps.guard(compiled, example_inputs)


def _compile(settings: Settings, module: fx.GraphModule, _inputs: Sequence[Any]) -> Program:
    context = torch._guards.TracingContext.try_get()
    if context is not None and context.fw_metadata is not None:
        # No saved tensor is overwritten, so `retain_graph` is always possible.
        context.fw_metadata.bw_donated_idxs = []
    return compile_graph(module, settings)
