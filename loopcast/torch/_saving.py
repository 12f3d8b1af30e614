"""Lets AOTAutograd's cache and `aot_compile` keep the ATen graphs that tracing gave.

What is kept is the graph, with its traced sizes. Whoever loads it makes the programs again, for
that machine, and finds their builds in loopcast's own cache.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import torch
from torch import fx

from loopcast._symbolic.plugin import lowerings_of
from loopcast.torch._overlapping_inputs import OverlapGuard, Updates, has_memory
from loopcast.torch._program import Program, compile_graph
from loopcast.torch._settings import Settings
from loopcast.torch._tensors import SYMBOLIC, value_of

# A process's first key takes PyTorch about a second, which tracing fewer nodes would not repay.
FEWEST_NODES = 256

_loader: ContextVar[tuple[Settings, OverlapGuard]] = ContextVar("loader")


@contextlib.contextmanager
def loading(settings: Settings, overlaps: OverlapGuard) -> Iterator[None]:
    """Graphs that are loaded inside the block take these settings, and inform this guard."""
    token = _loader.set((settings, overlaps))
    try:
        yield
    finally:
        _loader.reset(token)


@contextlib.contextmanager
def caching(
    module: fx.GraphModule, inputs: Sequence[Any], settings: Settings, constants: Sequence[int]
) -> Iterator[None]:
    """Have AOTAutograd use its cache, under a key that has all that its own lacks."""
    from torch._dynamo import config as dynamo
    from torch._functorch import config

    graphs = (part.graph for part in module.modules() if isinstance(part, fx.GraphModule))
    nodes = [node for graph in graphs for node in graph.nodes]
    # `aot_compile` forces it. Precompiling would load an entry with no `OverlapGuard` around it.
    is_wanted = config.force_autograd_cache or len(nodes) >= FEWEST_NODES
    is_on = is_wanted and not dynamo.caching_precompile
    facts = (
        source_digest(),
        settings._replace(options=settings.options._replace(plugins=())),
        sorted(map(str, lowerings_of(settings.options.plugins))),
        _aliases(inputs),
        constants,
        # Errors name these lines.
        [node.meta.get("stack_trace") for node in nodes],
    )
    tag = torch.compiler.config.cache_key_tag + hashlib.sha256(repr(facts).encode()).hexdigest()
    with (
        torch.compiler.config.patch(cache_key_tag=tag),  # type: ignore[attr-defined]
        # An entry is saved once it has its backward graph, which has to be inside this block.
        config.patch(
            force_autograd_cache=is_on,
            bundled_autograd_cache=is_on,
            force_non_lazy_backward_lowering=is_on,
        ),
    ):
        yield


@functools.cache
def source_digest() -> str:
    """Identify the version of what decides the graphs, in a checkout too."""
    sources = (path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest()


def _aliases(inputs: Sequence[Any]) -> list[Any]:
    """Describe the inputs that share a storage, which AOTAutograd may merge."""
    storages = defaultdict(list)
    for number, x in enumerate(inputs):
        if has_memory(x):
            storages[x.untyped_storage()].append((number, x.storage_offset(), x.shape, x.stride()))
    return [members for members in storages.values() if len(members) > 1]


class CompiledGraph:
    """A forward or backward graph, with the methods that AOTAutograd's cache calls."""

    def __init__(self, graph: fx.GraphModule | bytes, updates: Updates, waits: bool) -> None:
        """One that `waits` is compiled at its first call, which may never come."""
        self._graph, self._updates, self._waits = graph, updates, waits
        self._program: Callable[[], Program]
        # AOTAutograd copies it from the instance.
        self._boxed_call = True

    def __reduce__(self) -> tuple[Any, ...]:
        return _new_graph, (self._graph, self._updates, self._waits)

    def __call__(self, inputs: list[Any]) -> Any:
        return self._program()(inputs)

    def compile(self, settings: Settings) -> None:
        self._program = functools.cache(functools.partial(_compile, self._graph, settings))
        if not self._waits:
            self._program()

    def prepare_for_serialization(self) -> None:
        from torch._functorch._aot_autograd.autograd_cache import BypassAOTAutogradCache
        from torch.fx._graph_pickler import GraphPickler, Options

        if isinstance(self._graph, fx.GraphModule):
            options = Options(ops_filter=None, node_metadata_key_filter=_is_kept)
            try:
                self._graph = GraphPickler.dumps(_without_meta(self._graph), options)
            except NotImplementedError as error:  # such as a symbolic float
                raise BypassAOTAutogradCache(f"PyTorch cannot save this graph: {error}") from error

    def post_compile(self, *_: Any) -> None:
        settings, overlaps = _loader.get()
        overlaps.updates = self._updates
        self.compile(settings)


def compile_traced(
    settings: Settings, overlaps: OverlapGuard, is_backward: bool, module: fx.GraphModule, _: Any
) -> CompiledGraph:
    context = torch._guards.TracingContext.try_get()
    if context is not None and context.fw_metadata is not None:
        # No saved tensor is overwritten, so `retain_graph` is always possible.
        context.fw_metadata.bw_donated_idxs = []
    # Compiling may add guards on symbols, which Dynamo takes only now.
    inputs = value_of(module.graph.find_nodes(op="placeholder"))
    waits = is_backward and not any(isinstance(x, SYMBOLIC) for x in inputs)
    graph = _new_graph(module, overlaps.updates, waits)
    graph.compile(settings)
    return graph


def _new_graph(*state: Any) -> CompiledGraph:
    return _cacheable_class()(*state)


@functools.cache
def _cacheable_class() -> type[CompiledGraph]:
    """Add the base that the cache asks of a back end's graphs. Importing it loads Dynamo."""
    from torch._dynamo.backends.debugging import AOTEagerOutputCode

    return type("CacheableGraph", (CompiledGraph, AOTEagerOutputCode), {})


def _is_kept(key: str) -> bool:
    """Whether compiling reads this entry of a node's `meta`."""
    return key in ("val", "stack_trace") or key.startswith("loopcast_")


def _without_meta(module: fx.GraphModule) -> fx.GraphModule:
    """Leave out what tracing has hung on the module, much of which cannot be pickled."""
    return fx.GraphModule(module, copy.deepcopy(module.graph))


def _compile(graph: fx.GraphModule | bytes, settings: Settings) -> Program:
    from torch._subclasses import FakeTensorMode
    from torch.fx._graph_pickler import GraphPickler
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    if isinstance(graph, fx.GraphModule):
        return compile_graph(graph, settings)
    module = GraphPickler.loads(graph, FakeTensorMode(shape_env=ShapeEnv()))
    assert isinstance(module, fx.GraphModule)
    return compile_graph(module, settings)
