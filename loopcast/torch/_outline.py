"""Describes a region without its FX nodes, so that equal regions have equal outlines."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.utils._sympy.functions import FloorDiv

from loopcast.codegen.dtypes import DType
from loopcast.codegen.errors import Position
from loopcast.codegen.index import Index, Symbol, product, total
from loopcast.torch._freezing import is_constant
from loopcast.torch._lowerings import arguments_of
from loopcast.torch._routes import Route, Routes
from loopcast.torch._tensors import (
    DTYPES,
    dimension_order,
    is_body,
    is_dense,
    position_of,
    tensors_in,
    value_of,
)


class TensorInput(NamedTuple):
    dtype: DType
    shape: tuple[Index, ...]
    strides: tuple[Index, ...]
    is_constant: bool


# An int is an index. None is a float or a bool.
Input = TensorInput | Index | None


@dataclass(frozen=True)
class Ref:
    """The value with this number, counting the inputs and then the steps."""

    number: int


@dataclass(frozen=True)
class Step:
    target: Any
    arguments: Any = field(compare=False)
    # The arguments as text, which tells 1 from 1.0 and 0.0 from -0.0.
    spelling: str
    # What PyTorch traced, for each tensor that it gives.
    dtypes: tuple[DType, ...]
    ranks: tuple[int, ...]
    position: Position = field(compare=False)
    # The position again, if the step can fail as it runs and name it.
    blamed: Position | None


class Result(NamedTuple):
    ref: Ref
    order: tuple[int, ...]
    # Set if they are constants. They may be anything along a dimension of 1, and ATen looks.
    strides: tuple[int, ...] | None


class Outline(NamedTuple):
    device: torch.device
    inputs: tuple[Input, ...]
    steps: tuple[Step, ...]
    outputs: tuple[Result, ...]


def program_outline(
    regions: Sequence[Sequence[fx.Node]], routes: Routes
) -> tuple[Outline, list[fx.Node], list[fx.Node]]:
    """Like `outline`, for regions in a row. The target of a step is then a region's outline."""
    parts = [outline(members, routes) for members in regions]
    if len(parts) == 1:
        return parts[0]
    inside, sizes = {node for members in regions for node in members}, Sizes()
    inputs = list({node: None for _, given, _ in parts for node in given if node not in inside})
    refs = {node: Ref(number) for number, node in enumerate(inputs)}
    steps: list[Step] = []
    arguments: Any
    for described, given, results in parts:
        call, arguments = Ref(len(inputs) + len(steps)), (tuple(refs[x] for x in given), {})
        position = described.steps[0].position
        steps.append(Step(described, arguments, repr(arguments), (), (), position, None))
        for number, node in enumerate(results):
            refs[node], arguments = Ref(len(inputs) + len(steps)), ((call, number), {})
            steps.append(Step(operator.getitem, arguments, repr(arguments), (), (), position, None))
    made = (node for *_, results in parts for node in results)
    outputs = [node for node in made if not inside.issuperset(routes.readers(node))]
    described = Outline(
        parts[0][0].device,
        tuple(_input(node, sizes) for node in inputs),
        tuple(steps),
        tuple(_output(value_of(node), refs[node]) for node in outputs),
    )
    return described, inputs, outputs


def outline(
    members: Sequence[fx.Node], routes: Routes
) -> tuple[Outline, list[fx.Node], list[fx.Node]]:
    """The outline, and the nodes that are its inputs and its outputs."""
    inside, sizes = set(members), Sizes()
    inputs: dict[fx.Node, None] = {}
    nodes: dict[fx.Node, None] = {}

    def visit(node: fx.Node) -> None:
        if node not in inside and routes[node] is not Route.VIEW:
            inputs[node] = None
        elif node not in nodes:
            for operand in itertools.filterfalse(is_body, node.all_input_nodes):
                visit(operand)
            nodes[node] = None

    for member in members:
        visit(member)
    refs = {node: Ref(number) for number, node in enumerate([*inputs, *nodes])}
    outputs = [node for node in members if not inside.issuperset(routes.readers(node))]
    described = Outline(
        tensors_in(value_of(members[0]))[0].device,
        tuple(_input(node, sizes) for node in inputs),
        tuple(step_of(node, refs, routes.checks(node)) for node in nodes),
        tuple(_output(value_of(node), refs[node]) for node in outputs),
    )
    return described, list(inputs), outputs


def _input(node: fx.Node, sizes: Sizes) -> Input:
    if isinstance(value := value_of(node), torch.Tensor):
        shape, strides = (tuple(map(sizes.index, x)) for x in (value.shape, value.stride()))
        return TensorInput(DTYPES[value.dtype], shape, strides, is_constant(node))
    return sizes.index(value) if type(value) in (int, torch.SymInt) else None


def step_of(node: fx.Node, refs: dict[fx.Node, Any], checks: bool) -> Step:
    is_part = node.target is operator.getitem
    given: Any = (node.args, {}) if is_part else arguments_of(node)
    arguments = fx.map_arg(given, lambda x: value_of(x) if is_body(x) else refs[x])
    results, position = tensors_in(value_of(node)), position_of(node)
    return Step(
        node.target,
        arguments,
        repr(arguments),
        tuple(DTYPES[x.dtype] for x in results),
        tuple(x.ndim for x in results),
        position,
        position if checks else None,
    )


def _output(tensor: torch.Tensor, ref: Ref) -> Result:
    is_fixed = all(type(n) is int for n in (*tensor.shape, *tensor.stride())) and is_dense(tensor)
    return Result(ref, dimension_order(tensor), tensor.stride() if is_fixed else None)


class Sizes:
    """Turns PyTorch's symbolic ints into indices, over symbols that are numbered as they appear."""

    def __init__(self) -> None:
        # Each of PyTorch's symbols, and each expression that the index algebra cannot follow.
        self.symbols: dict[Any, Symbol] = {}

    def index(self, size: Any) -> Index:
        return Index.of(size) if isinstance(size, int) else self._convert(size.node.expr)

    def _convert(self, term: Any) -> Index:
        if term.is_Integer:
            return Index.of(int(term))
        if (term.is_Add or term.is_Mul) and all(part.is_integer for part in term.args):
            return (total if term.is_Add else product)(map(self._convert, term.args))
        if term.is_Pow and term.exp.is_Integer and term.exp > 0:
            return product([self._convert(term.base)] * int(term.exp))
        if isinstance(term, FloorDiv) and term.args[1].is_Integer and term.args[1] > 0:
            return self._convert(term.args[0]) // int(term.args[1])
        return Index.of(self.symbols.setdefault(term, _nth_symbol(len(self.symbols))))


@functools.cache
def _nth_symbol(number: int) -> Symbol:
    return Symbol(f"s{number}")
