"""What each kind of derivative adds to the current trace."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from loopcast._gradients.call import Arguments, Call, Keywords
from loopcast._gradients.leaves import as_seed, built, derive
from loopcast._gradients.recording import Inputs
from loopcast._python.containers import shallow
from loopcast._symbolic import context
from loopcast.codegen.errors import InvalidTypeError
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.layout import new_axes, point
from loopcast.codegen.graph.nesting import State, repeat
from loopcast.codegen.index import Index, product, total
from loopcast.codegen.ir.nodes import row_major_strides


def value_and_grad(
    function: Any, argnums: Any, has_aux: bool, args: Arguments, kwargs: Keywords
) -> Any:
    call = Call(function, argnums, has_aux, args, is_forward=False)
    call.run(kwargs)
    if call.results.kind or call.outputs[0].shape or not call.outputs[0].dtype.is_float:
        found = call.results if call.results.kind else _described(call.outputs[0])
        advice = "sum it, or use has_aux, lc.vjp or lc.jacobian"
        raise InvalidTypeError(f"{call.name} must return one real float, not {found}; {advice}")
    seed = context.graph().constant(1, call.outputs[0].dtype)
    with context.graph().located(call.position):
        gradient = derive(call.level, call.variables, call.outputs, [seed], is_forward=False)
    return (call.value, *call.aux) if has_aux else call.value, built(call.arguments, gradient)


def _described(node: g.Node) -> str:
    return f"{node.dtype.numpy} of shape {context.guards().shape_text(node.shape)}"


def grad(function: Any, argnums: Any, has_aux: bool, args: Arguments, kwargs: Keywords) -> Any:
    value, gradient = value_and_grad(function, argnums, has_aux, args, kwargs)
    return (gradient, value[1]) if has_aux else gradient


def jvp(function: Any, has_aux: bool, args: Arguments, _: Keywords) -> Any:
    primals, tangents = map(shallow, args)
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise InvalidTypeError("jvp takes a tuple of arguments and a tuple of their tangents")
    call = Call(function, (*range(len(primals)),), has_aux, primals, is_forward=True)
    pairs = zip(call.arguments.leaves_of(tangents, "the tangents"), call.leaves(), strict=True)
    seeds = [as_seed(tangent, like, "a tangent") for tangent, like in pairs]
    call.run({})
    found = derive(call.level, call.variables, call.outputs, seeds, is_forward=True)
    return call.value, built(call.results, found), *call.aux


def vjp(function: Any, has_aux: bool, args: Arguments, _: Keywords) -> Any:
    """Gives the value, what transforms the recorded inputs into a pullback, those, and any aux."""
    call = Call(function, (*range(len(args)),), has_aux, args, is_forward=False)
    call.run({})
    recording, inputs = call.record()
    # It outlives this trace, so it keeps no stand-in.
    arguments, results = call.arguments, call.results

    def pull_back(inputs: Inputs, args: Arguments, kwargs: Keywords) -> Any:
        if len(args) != 1 or kwargs:
            raise InvalidTypeError("a pullback takes one cotangent, which is like the value")
        context.scope().require_host("a pullback", "is a gradient")
        level, variables, outputs = recording.replay(inputs)
        pairs = zip(results.leaves_of(args[0], "the cotangent"), outputs, strict=True)
        seeds = [as_seed(leaf, like, "a cotangent") for leaf, like in pairs]
        return built(arguments, derive(level, variables, outputs, seeds, is_forward=False))

    return call.value, pull_back, inputs, *call.aux


def jacobian(function: Any, argnums: Any, has_aux: bool, args: Arguments, kwargs: Keywords) -> Any:
    call, guards = Call(function, argnums, has_aux, args, is_forward=True), context.guards()
    call.run(kwargs)
    variables, outputs = call.variables, call.outputs
    if any(not x.dtype.is_float for x in outputs):
        raise InvalidTypeError(f"{call.name} must return real floats to have a Jacobian")
    columns, rows = (total(product(x.shape) for x in side) for side in (variables, outputs))
    recording, inputs = call.record()
    rules = (x for x in g.Graph("", (), (*recording.nodes,), ()).walk() if isinstance(x, g.Rule))
    may_be_forward = all(x.dtype.is_float for x in variables) and all(x.is_linear for x in rules)
    is_forward = may_be_forward and bool(guards.decides(rows - columns))
    seeded, found = (variables, outputs) if is_forward else (outputs, variables)
    graph = context.graph()

    def in_order(of_seed: Sequence[Index], of_result: Sequence[Index]) -> tuple[Index, ...]:
        return (*of_result, *of_seed) if is_forward else (*of_seed, *of_result)

    def fill(number: int, element: Index, blocks: State[int]) -> Any:
        """Put in the blocks what a seed gives that is 1 in one element of one leaf."""
        seeds, shape = [graph.zeros(x.dtype, x.shape) for x in seeded], seeded[number].shape
        at = [element // step % n for step, n in zip(row_major_strides(shape), shape, strict=True)]
        seeds[number] = graph.update(seeds[number], (), at, graph.constant(1.0))
        for n, part in enumerate(derive(*recording.replay(inputs), seeds, is_forward)):
            axes = new_axes(part.shape)
            blocks[n] = graph.update(blocks[n], axes, in_order(at, point(axes)), part)
        return [blocks]

    def blocks_for(number: int, own: g.Node) -> list[g.Node]:
        kinds = (((own if is_forward else x).dtype, in_order(own.shape, x.shape)) for x in found)
        blocks = {n: graph.empty(*kind) for n, kind in enumerate(kinds)}
        each = functools.partial(fill, number)
        return list(repeat(graph, "element", product(own.shape), each, blocks)[0].values())

    with graph.located(call.position):
        table = [blocks_for(number, own) for number, own in enumerate(seeded)]
    by_output = [[row[n] for row in table] for n in range(len(outputs))] if is_forward else table
    result = call.results.build(built(call.arguments, row) for row in by_output)
    return (result, *call.aux) if has_aux else result
