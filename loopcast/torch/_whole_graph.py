"""Traces all of an ATen graph into one tensor graph, with no Python or ATen left to run."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from loopcast._symbolic.operands import captured
from loopcast.backends.arrays import kind_of
from loopcast.backends.arrays.numpy_kind import freeze
from loopcast.codegen.errors import UnsupportedError
from loopcast.torch._cutting import cut
from loopcast.torch._outline import program_outline
from loopcast.torch._program import route_graph
from loopcast.torch._settings import Settings
from loopcast.torch._tensors import SYMBOLIC, position_of, value_of
from loopcast.torch._tracing import trace_steps

aten = torch.ops.aten


def _require(holds: Any, message: str) -> None:
    if not holds:
        raise ValueError(message)


# What Python would do between programs, for the sizes of a trace.
_ON_SIZES: dict[Any, Callable[..., Any]] = {
    aten._assert_scalar.default: _require,
    aten._assert_tensor_metadata.default: lambda *_, **__: None,
    torch.sym_float: lambda n: n * 1.0,
    torch.sym_max: max,
    torch.sym_min: min,
    torch.sym_sum: sum,
    torch.sym_not: operator.not_,
    torch.sym_ite: lambda holds, a, b: a if holds else b,
    vars(torch)["_sym_sqrt"]: lambda n: n**0.5,
}


class WholeGraph:
    """Names, as it is made, each operator that no program can compute."""

    def __init__(self, module: fx.GraphModule, settings: Settings) -> None:
        _copy_results(module.graph)
        self._sizes = _pass_sizes(module.graph)
        self._graph, routes = route_graph(module, settings)
        self._settings, self._tables = settings, {}
        self._pieces = [
            program_outline(piece, routes) if isinstance(piece, list) else piece
            for piece in cut(self._graph, routes)
        ]
        refused: dict[str, fx.Node] = {}
        for node in (piece for piece in self._pieces if isinstance(piece, fx.Node)):
            is_part = node.target is operator.getitem
            if node.op == "get_attr" and torch.is_tensor(x := getattr(module, str(node.target))):
                self._tables[node] = freeze(kind_of(x).to_numpy(x.contiguous()))
            elif node.op == "call_function" and not (_on_sizes(node) or is_part):
                reason = routes.reasons.get(node, "it needs PyTorch at run time")
                refused.setdefault(f"{node.target}, since {reason}", node)
        if refused:
            cause = f"the model cannot be one program, because of {'; '.join(refused)}"
            raise UnsupportedError(cause, position_of(next(iter(refused.values()))))

    def trace(self, inputs: Sequence[Any]) -> list[Any]:
        """Add the graph to the running trace, and give its results."""
        inputs = [*inputs, *(inputs[place].shape[dimension] for place, dimension in self._sizes)]
        values = dict(zip(self._graph.find_nodes(op="placeholder"), inputs, strict=True))
        values |= {
            node: captured("table", table, is_constant=True) for node, table in self._tables.items()
        }
        for piece in self._pieces:
            if not isinstance(piece, fx.Node):
                outline, given, made = piece
                results = trace_steps(outline, [values[node] for node in given], self._settings)
                values.update(zip(made, results, strict=True))
            elif piece.op == "call_function" and (function := _on_sizes(piece)) is not None:
                # A view has no value of its own, but only an idle assertion is given one.
                args, kwargs = fx.map_arg((piece.args, piece.kwargs), values.get)
                values[piece] = function(*args, **kwargs)
        returned: Any = self._graph.output_node().args[0]
        return list(fx.map_arg(returned, values.__getitem__))


def _on_sizes(node: fx.Node) -> Any:
    if node.target in _ON_SIZES:
        return _ON_SIZES[node.target]
    is_python = not isinstance(node.target, torch._ops.OperatorBase)
    given = value_of(node.all_input_nodes)
    are_numbers = all(isinstance(x, (int, float, *SYMBOLIC)) for x in (*given, value_of(node)))
    return node.target if is_python and are_numbers else None


def _pass_sizes(graph: fx.Graph) -> list[tuple[int, int]]:
    """Add an input for each symbolic size. Gives the input and the dimension that each is of."""
    inputs = graph.find_nodes(op="placeholder")
    sizes = {
        size.node.expr: (size, (place, dimension))
        for place, value in enumerate(value_of(inputs))
        for dimension, size in enumerate(getattr(value, "shape", ()))
        if isinstance(size, torch.SymInt)
    }
    with graph.inserting_before(next(x for x in graph.nodes if x.op != "placeholder")):
        for size, _ in sizes.values():
            graph.placeholder("size").meta["val"] = size
    return [source for _, source in sizes.values()]


def _copy_results(graph: fx.Graph) -> None:
    """Have a program store each result in row-major order, be it a view or an input."""

    def copy(node: fx.Node) -> fx.Node:
        if not isinstance(tensor := value_of(node), torch.Tensor):
            return node
        new = graph.call_function(aten.clone.default, (node,))
        new.meta = node.meta | {"val": tensor.new_empty(tensor.shape)}
        return new

    with graph.inserting_before(output := graph.output_node()):
        output.args = fx.map_arg(output.args, copy)
