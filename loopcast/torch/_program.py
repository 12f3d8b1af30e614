"""Compiles an ATen graph into a Python function that calls regions and ATen in turn."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensorMode

from loopcast._building import progress
from loopcast._building.collection import without_collection
from loopcast._building.threads import default_threads
from loopcast.backends.arrays import ArrayKind, Layout
from loopcast.codegen.errors import UnsupportedError
from loopcast.torch import _operators
from loopcast.torch._bodies import attach_bodies
from loopcast.torch._cutting import cut
from loopcast.torch._images import arrange_images
from loopcast.torch._in_place import scatter_in_place
from loopcast.torch._lowerings import Category
from loopcast.torch._outline import Sizes, program_outline
from loopcast.torch._region import CompiledRegion, region_for
from loopcast.torch._report import OPEN_REPORTS, AtenCall
from loopcast.torch._routes import Route, Routes
from loopcast.torch._settings import Settings
from loopcast.torch._tensors import DTYPES, hint, position_of, tensors_in, value_of

_CONTROL_FLOW = {"cond", "while_loop"}


# It empties the list that it is given, so that each input can be freed after its last use.
Program = Callable[[list[Any]], Any]


def route_graph(module: fx.GraphModule, settings: Settings) -> tuple[fx.Graph, Routes]:
    """Copy a module's graph, run the passes over it, and decide how each node will run."""
    graph = fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    _trace_replayed_draws(graph)
    _compute_sizes_early(graph)
    attach_bodies(graph, module, settings)
    routes = Routes(graph, settings)
    _add_seeds(graph, routes)
    arrange_images(graph, routes, settings)
    scatter_in_place(graph, routes, settings)
    return graph, routes


def compile_graph(module: fx.GraphModule, settings: Settings) -> Program:
    graph, routes = route_graph(module, settings)
    calls = Counter(AtenCall(str(node.target), reason) for node, reason in routes.reasons.items())
    if calls and not settings.allows_aten:
        listed = "; ".join(f"{call.operator}, since {call.reason}" for call in calls)
        cause = f"fallback=False forbids these calls of ATen: {listed}"
        raise UnsupportedError(cause, position_of(next(iter(routes.reasons))))
    host = _Host(module, routes, settings)
    host.take_inputs(graph.find_nodes(op="placeholder"))
    for piece in cut(graph, routes):
        if isinstance(piece, list):
            host.call_program(piece)
        elif piece.op != "placeholder":
            host.value(piece)
    _build(host.regions)
    run = fx.GraphModule(module, host.graph).forward

    def program(inputs: list[Any]) -> Any:
        for report in OPEN_REPORTS:
            report.aten_calls.update(calls)
        # Autocast is in the graph already, as casts.
        with torch._C._DisableAutocast():
            return run(inputs)

    program._boxed_call = True  # type: ignore[attr-defined]
    return program


def _trace_replayed_draws(graph: fx.Graph) -> None:
    """Find what a random operator gives where a checkpoint repeats it, which nothing records."""
    for node in graph.nodes:
        if _higher_order_name(node) == "run_with_rng_state" and "val" not in node.meta:
            (_, draw, *args), kwargs = value_of((node.args, node.kwargs))
            inputs = value_of(graph.find_nodes(op="placeholder"))
            with torch._guards.detect_fake_mode(inputs) or FakeTensorMode():
                node.meta["val"] = draw(*args, **kwargs)


def _compute_sizes_early(graph: fx.Graph) -> None:
    """Compute sizes from the inputs: asking a tensor would end its region, and have it stored."""
    known = {
        value.node.expr: node
        for node in graph.find_nodes(op="placeholder")
        if isinstance(value := value_of(node), torch.SymInt)
    }
    questions = torch.ops.aten.sym_size.int, torch.ops.aten.sym_numel.default
    for node in [node for node in graph.nodes if node.target in questions]:
        sizes = Sizes()
        index = sizes.index(value_of(node))
        if known.keys() >= sizes.symbols.keys():
            node.target = _evaluator(index, list(sizes.symbols.values()))
            node.args = tuple(known[term] for term in sizes.symbols)


def _evaluator(index: Any, symbols: Sequence[Any]) -> Callable[..., Any]:
    def size(*values: int) -> Any:
        return index.evaluate(dict(zip(symbols, values, strict=True)).__getitem__)

    return size


def _add_seeds(graph: fx.Graph, routes: Routes) -> None:
    for node, route in list(routes.items()):
        if route is Route.COMPILED and routes.category(node) is Category.RANDOM:
            like = tensors_in(value_of(node))[0]
            with graph.inserting_before(node):
                seed = graph.call_function(*_operators.seed_call(like.device))
            seed.meta["val"] = like.new_empty((), dtype=torch.int64)
            routes[seed] = Route.HOST
            node.update_kwarg("seed", seed)


class _Host:
    """Builds the graph that Python runs. FX frees each value after its last use."""

    def __init__(self, module: fx.GraphModule, routes: Routes, settings: Settings) -> None:
        self._module, self._routes, self._settings = module, routes, settings
        self.graph = fx.Graph()
        self._values: dict[fx.Node, fx.Node] = {}
        # Each region, with the sizes that it was traced with, if they are known.
        self.regions: dict[CompiledRegion, list[Any] | None] = {}

    def take_inputs(self, placeholders: Sequence[fx.Node]) -> None:
        inputs = self.graph.placeholder("inputs")
        for number, node in enumerate(placeholders):
            if node.users:
                self._values[node] = self.graph.call_function(operator.getitem, (inputs, number))
        self.graph.call_method("clear", (inputs,))

    def value(self, node: fx.Node) -> fx.Node:
        if node not in self._values:
            if node.op == "get_attr" and _CONTROL_FLOW & set(map(_higher_order_name, node.users)):
                body = compile_graph(getattr(self._module, str(node.target)), self._settings)
                self._values[node] = self.graph.call_function(_unbox(body))
            else:
                self._values[node] = self.graph.node_copy(node, self.value)
        return self._values[node]

    def call_program(self, regions: Sequence[Sequence[fx.Node]]) -> None:
        described, inputs, outputs = program_outline(regions, self._routes)
        region = region_for(described, self._settings)
        if region not in self.regions:
            self.regions[region] = _find_examples(inputs, region.kind)
        results = self.graph.call_function(region.__call__, tuple(map(self.value, inputs)))
        for number, node in enumerate(outputs):
            self._values[node] = self.graph.call_function(operator.getitem, (results, number))


def _higher_order_name(node: fx.Node) -> str:
    return node.target.name() if isinstance(node.target, torch._ops.HigherOrderOperator) else ""


def _unbox(program: Program) -> Callable[[], Callable[..., Any]]:
    def body() -> Callable[..., Any]:
        return lambda *inputs: program(list(inputs))

    return body


def _find_examples(inputs: Sequence[fx.Node], kind: ArrayKind) -> list[Any] | None:
    """The layouts and numbers that PyTorch traced, unless one depends on data."""
    examples: list[Any] = []
    for value in value_of(inputs):
        is_tensor = isinstance(value, torch.Tensor)
        numbers = list(map(hint, (*value.shape, *value.stride()) if is_tensor else [value]))
        if None in numbers:
            return None
        if is_tensor:
            dtype, rank = DTYPES[value.dtype].numpy, value.ndim
            strides = tuple(stride * dtype.itemsize for stride in numbers[rank:])
            numbers = [Layout(kind, dtype, tuple(numbers[:rank]), strides, 0)]
        examples += numbers
    return examples


def _build(regions: dict[CompiledRegion, list[Any] | None]) -> None:
    """Build the regions. The C++ compiler works on one while Python generates the next."""
    with (
        progress.doing(f"compiling {len(regions)} regions of a graph"),
        without_collection(),
        ThreadPoolExecutor(default_threads()) as builder,
    ):
        builds = [
            region.prepare(found, builder) for region, found in regions.items() if found is not None
        ]
    for build in builds:
        build.result()
