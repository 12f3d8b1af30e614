"""Reads a `torch.export` file as a function that the commands can trace, and its signature."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import fx
from torch.export.graph_signature import InputKind, OutputKind

from loopcast._signature import Argument, Signature
from loopcast._symbolic.operands import captured
from loopcast.backends.arrays import kind_of
from loopcast.backends.arrays.numpy_kind import freeze
from loopcast.codegen.dtypes import WEAK_INT
from loopcast.codegen.errors import InvalidValueError, Position, UnsupportedError
from loopcast.codegen.index import Index
from loopcast.torch._attention_pattern import fuse_attention
from loopcast.torch._composites import eager_composites
from loopcast.torch._decompositions import decompositions
from loopcast.torch._outline import Sizes
from loopcast.torch._settings import Settings
from loopcast.torch._tensors import DTYPES, hint, value_of, why_unaddressable
from loopcast.torch._whole_graph import WholeGraph


def load_model(path: str, settings: Settings) -> tuple[Callable[..., Any], Signature]:
    """The function takes the model's inputs by name, and gives a flat list of its results."""
    program = _read(path)
    inputs = program.graph.find_nodes(op="placeholder")
    stored = {**program.state_dict, **program.constants}
    weights, arguments, names = {}, {}, dict[Any, str]()
    for node, spec in zip(inputs, program.graph_signature.input_specs, strict=True):
        if spec.kind is not InputKind.USER_INPUT:
            weights[node] = _weight(spec.target, stored)
        elif isinstance(value_of(node), torch.Tensor | torch.SymInt):
            arguments[node] = _argument(node, names)
    traced, updated = _to_aten(program, settings, inputs)
    for node in updated:
        if node in weights:
            raise UnsupportedError(
                f"the model updates {node.name}, but a library keeps nothing between calls; "
                "export it after eval(), and pass any state as an input"
            )
    whole, fits = WholeGraph(traced, settings), _size_test(program, list(arguments))

    def model(**given: Any) -> list[Any]:
        values = {node: given[node.name] for node in arguments}
        if not fits(values):
            raise InvalidValueError("it was not exported for these sizes", Position(path, 1, ""))
        values |= {
            node: captured(node.name, array, is_constant=True) for node, array in weights.items()
        }
        results = whole.trace([values.get(node, value_of(node)) for node in inputs])
        for node, value in zip(updated, results, strict=False):
            values[node][...] = value
        return results[len(updated) :]

    model.__name__ = Path(path).stem
    return model, Signature((), {node.name: argument for node, argument in arguments.items()})


def _read(path: str) -> torch.export.ExportedProgram:
    # PyTorch logs the cause of a failure, and raises an error that lacks it.
    logger, causes = logging.getLogger("torch.export"), list[BaseException]()

    def note(record: logging.LogRecord) -> bool:
        causes.extend(filter(None, record.exc_info[1:2] if record.exc_info else ()))
        return False

    logger.addFilter(note)
    try:
        return torch.export.load(path)
    except Exception as error:
        cause = str([*causes, error][0]).partition("\n")[0]
        raise InvalidValueError(f"torch.export cannot load {path}: {cause}") from None
    finally:
        logger.removeFilter(note)


def _checked(name: str, tensor: Any) -> torch.Tensor:
    if not isinstance(tensor, torch.Tensor):
        raise UnsupportedError(f"{name} is a {type(tensor).__name__}, and not a tensor")
    if reason := why_unaddressable(tensor) or ("" if tensor.is_cpu else "it is not on the CPU"):
        raise UnsupportedError(f"{name}: {reason}")
    return tensor


def _weight(name: Any, tensors: dict[str, Any]) -> Any:
    tensor = _checked(name, tensors.get(name)).detach().contiguous()
    kind_of(tensor).check(tensor)
    return freeze(kind_of(tensor).to_numpy(tensor))


def _argument(node: fx.Node, names: dict[Any, str]) -> Argument:
    """`names` has one for each symbolic size, after the first dimension to have it."""
    if isinstance(value := value_of(node), torch.SymInt):
        return Argument(WEAK_INT, example=(hint(value),))
    sizes: Any = _checked(node.name, value).shape
    shape = tuple(
        names.setdefault(n.node.expr, f"{node.name}_size{d}") if _is_open(n) else int(n)
        for d, n in enumerate(sizes)
    )
    return Argument(DTYPES[value.dtype], shape, tuple(map(hint, sizes)))


def _is_open(size: Any) -> bool:
    return isinstance(size, torch.SymInt) and not size.node.expr.is_Integer


def _to_aten(
    program: torch.export.ExportedProgram, settings: Settings, inputs: Sequence[fx.Node]
) -> tuple[fx.GraphModule, list[fx.Node]]:
    """Trace as `torch.compile` would. Also gives the inputs whose new values lead its results."""
    from torch._functorch.aot_autograd import aot_export_module

    module, signature = program.graph_module, program.graph_signature
    for node in module.graph.nodes:
        node.meta["example_value"] = node.meta.get("val")
        if node.target is torch.ops.aten.scaled_dot_product_attention.default:
            node.target = torch.nn.functional.scaled_dot_product_attention
    fuse_attention(module, settings)
    with torch.no_grad(), eager_composites():
        traced, found = aot_export_module(
            module, value_of(tuple(inputs)), decompositions=decompositions(), trace_joint=False
        )
    assert isinstance(traced, fx.GraphModule)
    places = {name: place for place, name in enumerate(found.user_inputs)}
    updated = [inputs[places[name]] for name in found.user_inputs_to_mutate.values()]
    # A file that was made functional before it was saved has such results already.
    by_name = {
        s.target or s.arg.name: x for s, x in zip(signature.input_specs, inputs, strict=True)
    }
    specs = (spec for spec in signature.output_specs if spec.kind is not OutputKind.USER_OUTPUT)
    return traced, updated + [by_name[spec.target] for spec in specs]


def _size_test(
    program: torch.export.ExportedProgram, inputs: Sequence[fx.Node]
) -> Callable[[dict[fx.Node, Any]], bool]:
    """Make a test of whether the graph was traced for the sizes of some values."""
    sizes = Sizes()
    indices = [sizes.index(size) for node in inputs for size in _numbers_of(value_of(node))]
    if lone := [term for term, symbol in sizes.symbols.items() if Index.of(symbol) not in indices]:
        raise UnsupportedError(f"no input has the size {lone[0]}; make the size itself the Dim")
    # Those that the model's own code led to.
    has_guards = program._guards_code and program.example_inputs
    guards: Any = program.module()._guards_fn if has_guards else None

    def fits(values: dict[fx.Node, Any]) -> bool:
        numbers = [number for node in inputs for number in _numbers_of(values[node])]
        pairs = list(zip(indices, numbers, strict=True))
        known = {index.atom: number for index, number in reversed(pairs)}
        for term, symbol in sizes.symbols.items():
            span = program.range_constraints[term]
            # PyTorch takes a lower bound of 2 to allow 1.
            if known[symbol] < (1 if span.lower <= 2 else int(span.lower)):
                return False
            if span.upper.is_Integer and known[symbol] > int(span.upper):
                return False
        if guards is not None:
            named = {node.name: _with_size(value) for node, value in values.items()}
            try:
                guards.forward(*(named.get(x, x) for x in program.graph_signature.user_inputs))
            except AssertionError:
                return False
        return all(index.evaluate(known.__getitem__) == number for index, number in pairs)

    return fits


def _numbers_of(value: Any) -> Sequence[Any]:
    return list(value.shape) if hasattr(value, "ndim") else [value]


def _with_size(value: Any) -> Any:
    return SimpleNamespace(size=lambda: value.shape) if hasattr(value, "ndim") else value
