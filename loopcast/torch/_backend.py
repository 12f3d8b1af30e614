"""The entry point: from Dynamo's graph, through AOTAutograd, to compiled graphs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import fx

from loopcast._building.collection import without_collection
from loopcast._options import one_of
from loopcast._symbolic.plugin import lowerings_of
from loopcast.torch._artefacts import CompiledFunction
from loopcast.torch._attention_pattern import fuse_attention
from loopcast.torch._composites import eager_composites
from loopcast.torch._decompositions import decompositions
from loopcast.torch._freezing import find_constants, freeze
from loopcast.torch._overlapping_inputs import OverlapGuard
from loopcast.torch._overlapping_writes import has_overlapping_write
from loopcast.torch._saving import caching, compile_traced, loading
from loopcast.torch._settings import Settings

# A graph is always one native call, so there is no overhead left for a mode to trade away.
_MODES: dict[str, dict[str, Any]] = {
    "default": {},
    "reduce-overhead": {},
    "max-autotune": {"autotune": True},
    "max-autotune-no-cudagraphs": {"autotune": True},
}


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """What `torch.compile(model, backend="loopcast", options=...)` calls for each graph."""
    # These load Dynamo, which takes seconds and which a report does not need.
    from torch._dynamo.aot_compile_types import SerializableCallable
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch import config
    from torch._functorch.partitioners import min_cut_rematerialization_partition

    SerializableCallable.register(CompiledFunction)
    chosen = _MODES[one_of("mode", mode or "default", _MODES)]
    settings = Settings.checked({**chosen, **(options or {})})
    overlaps = OverlapGuard(module, example_inputs, settings)
    if has_overlapping_write(module):
        return functools.partial(
            overlaps.run_uncompiled, "a write overlaps what it reads, or itself"
        )

    def prepare(graph: fx.GraphModule, _inputs: Sequence[Any]) -> fx.GraphModule:
        """Runs after the cache is asked, which takes no graph that calls functions of ours."""
        fuse_attention(graph, settings)
        return graph

    def noting_updates(step: Callable[..., Any]) -> Callable[..., Any]:
        def run(traced: fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
            overlaps.note_updates(traced.graph, example_inputs)
            return step(traced, *args, **kwargs)

        return run

    own = lowerings_of(settings.options.plugins)
    forward = functools.partial(compile_traced, settings, overlaps, False)
    constants = find_constants(module.graph, example_inputs) if settings.freezes else []

    def infer(traced: fx.GraphModule, inputs: Sequence[Any]) -> Any:
        freeze(traced.graph, constants)
        return forward(traced, inputs)

    compiler = aot_autograd(
        fw_compiler=forward,
        bw_compiler=functools.partial(compile_traced, settings, overlaps, True),
        inference_compiler=noting_updates(infer),
        decompositions={op: f for op, f in decompositions().items() if op not in own},
        keep_inference_input_mutations=True,
        pre_grad_passes=prepare,
        partition_fn=noting_updates(min_cut_rematerialization_partition),
    )
    with (
        # Otherwise the forward's autocast is applied again, to the operators of the backward.
        config.patch(backward_pass_autocast="off"),
        eager_composites(),
        caching(module, example_inputs, settings, constants),
        loading(settings, overlaps),
        without_collection(),
    ):
        return CompiledFunction(compiler(module, example_inputs), settings, overlaps)
