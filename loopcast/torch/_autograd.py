"""Makes a call of a compiled function one node of autograd's graph.

The node goes between the program and the epilogue, so the views that are returned and the tensors
that are stored have a history too. It saves the inputs and the costly residuals of rules, and its
backward computes the rest again.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from loopcast._calling.epilogue import Filler, Given, Outcome
from loopcast._calling.patterns import needs_grad
from loopcast._calling.prologue import FUNCTION, Finding
from loopcast._calling.staging import copy_with_strides
from loopcast._options import Options
from loopcast._python.inputs import Inputs
from loopcast._python.results import Results
from loopcast._python.state import State
from loopcast._symbolic import context
from loopcast._symbolic.naming import name_of
from loopcast.codegen.errors import InvalidValueError, UnsupportedError
from loopcast.codegen.gradients.terms import heap_refusal
from loopcast.codegen.graph.nodes import Node, is_pool
from loopcast.codegen.graph.slicing import find_needs
from loopcast.torch._pure import Pure, keep
from loopcast.torch._tensors import materialised

# Calls a pure function on arrays and numbers, so that autograd sees it.
Call = Callable[[Pure, tuple[Any, ...], tuple[Any, ...]], Sequence[Tensor]]


class Task(NamedTuple):
    """What `pure` has given for some arrays and these numbers. `call` will run its pullback."""

    results: Sequence[Tensor]
    call: Call
    pure: Pure
    numbers: tuple[Any, ...]


class Loopcast(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, task: Task, *arrays: Any) -> tuple[Tensor, ...]:
        results, ctx.call, ctx.pure, ctx.numbers = task
        count = len(ctx.pure.reads)
        outputs, saved = tuple(results[:count]), (*arrays, *results[count:])
        ctx.save_for_backward(*[x if isinstance(x, Tensor) else None for x in saved])
        # No version counter guards another library's array.
        ctx.copies = [None if isinstance(x, Tensor) else copy_with_strides(x) for x in saved]
        ctx.set_materialize_grads(False)
        varying = {n for n, is_needed in enumerate(ctx.needs_input_grad[1:]) if is_needed}
        pairs = zip(outputs, ctx.pure.reads, strict=True)
        ctx.mark_non_differentiable(*[x for x, reads in pairs if varying.isdisjoint(reads)])
        return outputs

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        seeds = {n: materialised(x) for n, x in enumerate(gradients) if x is not None}
        read = frozenset().union(*[ctx.pure.reads[n] for n in seeds])
        wanted = tuple(n for n in sorted(read) if ctx.needs_input_grad[n + 1])
        found: dict[int, Tensor] = {}
        if wanted:
            pure = ctx.pure if torch.is_grad_enabled() else ctx.pure.resumed or ctx.pure
            pairs = zip(ctx.saved_tensors, ctx.copies, strict=True)
            saved = [copy if x is None else x for x, copy in pairs][: len(pure.inputs)]
            arrays = *saved, *seeds.values()
            results = ctx.call(pure.pullback(wanted, (*seeds,)), arrays, ctx.numbers)
            found = dict(zip(wanted, results, strict=True))
        return None, *map(found.get, range(len(ctx.pure.inputs)))


# Takes a task and its arrays, and gives the results with their history.
attach: Callable[..., tuple[Tensor, ...]] = Loopcast.apply


def record(options: Options, state: State, results: Results) -> Filler:
    """Keep the current trace, and give an epilogue that first tells autograd of the call."""
    inputs, count = state.inputs, len(results.outputs)
    written, contents = inputs.written(), inputs.contents()
    if inputs.shared_patterns:
        raise UnsupportedError(
            "autograd cannot follow a write to a tensor that overlaps another which the function "
            "reads; pass a clone of one, or call it under torch.no_grad()"
        )
    _refuse_heap(inputs)
    ends = [*results.outputs, *(contents[n] for n in written)]
    places = [n for n, node in enumerate(ends) if node.dtype.is_inexact]
    name, graph = name_of(state.objects[FUNCTION]), context.graph()
    pure, leaves, residuals = keep(name, options, [ends[n] for n in places])
    results.outputs += [graph.copy(x, x.dtype, x.layout) for x in residuals]
    before = {
        n: state.read("a copy", _before_write, inputs.arrays[n], finding=Finding.ANY)
        for n in written
        if n in leaves or needs_grad(inputs.examples[n])
    }
    sources, fill_result = [before.get(n, Given(n)) for n in leaves], results.epilogue

    def epilogue(outcome: Outcome) -> Any:
        values = [*outcome.outputs[:count], *[outcome.given[n].detach() for n in written]]
        numbers = tuple([outcome.bindings[symbol] for symbol in pure.symbols])
        task = Task([*[values[n] for n in places], *outcome.outputs[count:]], _run, pure, numbers)
        tracked = attach(task, *[fill(outcome) for fill in sources])
        for n, value in zip(places, tracked, strict=True):
            # It is the same memory, so nothing moves. But the tensor gets a new history.
            if n >= count:
                outcome.given[written[n - count]].copy_(value)
            values[n] = value
        return fill_result(dataclasses.replace(outcome, outputs=values[:count]))

    return epilogue


def _refuse_heap(inputs: Inputs) -> None:
    """What leaves the program through its heap would have no history."""
    trace = context.current()
    tracked = (inputs.arrays[n] for n, x in enumerate(inputs.examples) if needs_grad(x))
    varying: set[Node | None] = {array.storage.input for array in tracked}
    for node, needs in find_needs(trace.graph.nodes).items():
        if not varying.isdisjoint(needs):
            if is_pool(node):
                raise heap_refusal(node.position)
            varying.add(node)


def _run(pure: Pure, arrays: tuple[Any, ...], numbers: tuple[Any, ...]) -> Sequence[Tensor]:
    return pure.run(arrays, numbers)  # type: ignore[no-any-return]


def _before_write(x: Any) -> Any:
    """A copy for the backward pass. A call that records nothing may try this prologue too."""
    if not (isinstance(x, Tensor) and torch.is_grad_enabled()):
        return None
    if x.requires_grad and (x if x._base is None else x._base).is_leaf:
        raise InvalidValueError(
            "the function writes to a leaf tensor that requires grad; "
            "pass a clone, or call it under torch.no_grad()"
        )
    return x.clone()
