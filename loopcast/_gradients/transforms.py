"""What each kind of derivative adds to the current trace.

The function is traced in place, as any call is, on marked copies of its arguments.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from loopcast._gradients.leaves import array_of, as_seed, as_variable, derive
from loopcast._gradients.recording import Inputs, Recording, record
from loopcast._gradients.trees import Tree, flatten
from loopcast._python.containers import shallow
from loopcast._python.proxies import real
from loopcast._symbolic import context
from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.derivatives import differentiating
from loopcast._symbolic.naming import name_of
from loopcast.codegen.dtypes import I64
from loopcast.codegen.errors import InvalidTypeError, InvalidValueError
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.layout import new_axes, point
from loopcast.codegen.graph.nesting import repeat
from loopcast.codegen.index import Index, Symbol, product, total
from loopcast.codegen.ir.nodes import row_major_offset, row_major_strides

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]


class _Call:
    """A call of a function, with variables for the leaves of some of its arguments."""

    def __init__(
        self, function: Any, argnums: Any, has_aux: bool, args: Sequence[Any], is_forward: bool
    ) -> None:
        self._function, self._has_aux, self._is_forward = function, has_aux, is_forward
        self.name, self.level, self._args = name_of(real(function)), Symbol("level"), list(args)
        context.scope().require_host(self.name, "is differentiated")
        self._is_single = not isinstance(argnums, tuple)
        self._places = [self._place(n) for n in ([argnums] if self._is_single else argnums)]
        if len(set(self._places)) < len(self._places):
            raise InvalidValueError(f"argnums names an argument twice: {argnums}")
        self._leaves, self._tree = flatten(tuple(args[place] for place in self._places))
        self.arguments = self._tree.parts[0] if self._is_single else self._tree

    def _place(self, number: Any) -> int:
        if not -len(self._args) <= (place := operator.index(number)) < len(self._args):
            given = f"{self.name} is given {len(self._args)} by position"
            raise InvalidTypeError(f"argnums names argument {place}, but {given}")
        return place % len(self._args)

    def leaves(self) -> list[g.Node]:
        return [array_of(leaf, "what is differentiated by").read() for leaf in self._leaves]

    def run(self, kwargs: Keywords) -> None:
        trace = context.current()
        self._start = len(trace.graph.nodes)
        pairs = [as_variable(leaf, self.level) for leaf in self._leaves]
        self.variables = [node for _, node in pairs]
        for place, given in zip(self._places, self._tree.build(x for x, _ in pairs), strict=True):
            self._args[place] = given
        with differentiating([*trace.derivatives, (self.level, self._is_forward)]):
            result = context.interpreter().invoke(self._function, self._args, kwargs)
        if self._has_aux and not (
            isinstance(pair := shallow(result), tuple | list) and len(pair) == 2
        ):
            raise InvalidTypeError(f"with has_aux, {self.name} must return a pair of value and aux")
        self.value, *aux = shallow(result) if self._has_aux else [result]
        self.aux: list[Any] = aux
        leaves, self.results = flatten(self.value)
        self.outputs = [array_of(leaf, f"a result of {self.name}").read() for leaf in leaves]

    def record(self) -> tuple[Recording, Inputs]:
        nodes = context.graph().nodes[self._start :]
        return record(self.level, nodes, [*self.variables, *self.outputs])


def _built(tree: Tree, nodes: Sequence[g.Node]) -> Any:
    return tree.build(map(TracedArray.holding, nodes))


def value_and_grad(
    function: Any, argnums: Any, has_aux: bool, args: Arguments, kwargs: Keywords
) -> Any:
    call = _Call(function, argnums, has_aux, args, is_forward=False)
    call.run(kwargs)
    if (
        call.results.kind is not None
        or (output := call.outputs[0]).shape
        or not output.dtype.is_float
    ):
        found = str(call.results) if call.results.kind else _described(call.outputs[0])
        advice = "sum it, or use has_aux, lc.vjp or lc.jacobian"
        raise InvalidTypeError(f"{call.name} must return one real float, not {found}; {advice}")
    seed = context.graph().constant(1, output.dtype)
    gradient = _built(call.arguments, derive(call.level, call.variables, [output], [seed], False))
    return (call.value, *call.aux) if has_aux else call.value, gradient


def _described(node: g.Node) -> str:
    return f"{node.dtype.numpy} of shape {context.guards().shape_text(node.shape)}"


def grad(function: Any, argnums: Any, has_aux: bool, args: Arguments, kwargs: Keywords) -> Any:
    value, gradient = value_and_grad(function, argnums, has_aux, args, kwargs)
    return (gradient, value[1]) if has_aux else gradient


def jvp(function: Any, has_aux: bool, args: Arguments, _: Keywords) -> Any:
    primals, tangents = map(shallow, args)
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise InvalidTypeError("jvp takes a tuple of arguments and a tuple of their tangents")
    call = _Call(function, (*range(len(primals)),), has_aux, primals, is_forward=True)
    pairs = zip(call.arguments.leaves_of(tangents, "the tangents"), call.leaves(), strict=True)
    seeds = [as_seed(tangent, like, "a tangent") for tangent, like in pairs]
    call.run({})
    found = derive(call.level, call.variables, call.outputs, seeds, is_forward=True)
    return call.value, _built(call.results, found), *call.aux


def vjp(function: Any, has_aux: bool, args: Arguments, _: Keywords) -> Any:
    """Gives the value, what transforms the recorded inputs into a pullback, those, and any aux."""
    call = _Call(function, (*range(len(args)),), has_aux, args, is_forward=False)
    call.run({})
    recording, inputs = call.record()
    # It outlives this trace, so it keeps no stand-in.
    arguments, results, variables, outputs = (
        call.arguments,
        call.results,
        call.variables,
        call.outputs,
    )

    def pull_back(inputs: Inputs, args: Arguments, kwargs: Keywords) -> Any:
        if len(args) != 1 or kwargs:
            raise InvalidTypeError(
                "a pullback takes one argument, which is like the function's value"
            )
        context.scope().require_host("a pullback", "is a gradient")
        replay, leaves = recording.replay(inputs), results.leaves_of(args[0], "the cotangent")
        ends = replay[*outputs,]
        seeds = [
            as_seed(leaf, like, "a cotangent") for leaf, like in zip(leaves, ends, strict=True)
        ]
        return _built(
            arguments, derive(replay[recording.level], replay[*variables,], ends, seeds, False)
        )

    return call.value, pull_back, inputs, *call.aux


def jacobian(function: Any, argnums: Any, has_aux: bool, args: Arguments, kwargs: Keywords) -> Any:
    call, guards = _Call(function, argnums, has_aux, args, is_forward=True), context.guards()
    call.run(kwargs)
    variables, outputs = call.variables, call.outputs
    if any(not x.dtype.is_float for x in outputs):
        raise InvalidTypeError(f"{call.name} must return real floats to have a Jacobian")
    columns, rows = (total(product(x.shape) for x in side) for side in (variables, outputs))
    is_forward = all(x.dtype.is_float for x in variables) and bool(guards.decides(rows - columns))
    recording, inputs = call.record()

    def derivative(seeds: Sequence[g.Node]) -> list[g.Node]:
        replay = recording.replay(inputs)
        return derive(replay[call.level], replay[*variables,], replay[*outputs,], seeds, is_forward)

    seeded, found = (variables, outputs) if is_forward else (outputs, variables)
    blocks = [_blocks(derivative, seeded, n, found, is_forward) for n in range(len(seeded))]
    by_output = zip(*blocks, strict=True) if is_forward and blocks else blocks
    result = call.results.build(_built(call.arguments, row) for row in by_output)
    return (result, *call.aux) if has_aux else result


def _blocks(
    derivative: Callable[[Sequence[g.Node]], list[g.Node]],
    seeded: Sequence[g.Node],
    number: int,
    found: Sequence[g.Node],
    is_forward: bool,
) -> list[g.Node]:
    """The blocks of a Jacobian for one of the seeded nodes, from a unit seed for each element."""
    graph, own = context.graph(), seeded[number]

    def in_order(seed: Sequence[Any], result: Sequence[Any]) -> tuple[Any, ...]:
        return (*result, *seed) if is_forward else (*seed, *result)

    def fill(element: Index, blocks: list[g.Node]) -> list[g.Node]:
        axes, steps = new_axes(own.shape), zip(row_major_strides(own.shape), own.shape, strict=True)
        at = [element // stride % size for stride, size in steps]
        offsets = g.Indices(
            I64, own.shape, own.layout, axes, row_major_offset(point(axes), own.shape)
        )
        unit = graph.cast(graph.apply("eq", graph.add(offsets), graph.size(element)), own.dtype)
        seeds = [
            unit if n == number else graph.zeros(x.dtype, x.shape) for n, x in enumerate(seeded)
        ]
        parts = [(new_axes(x.shape), x) for x in derivative(seeds)]
        pairs = zip(blocks, parts, strict=True)
        return [
            graph.update(block, axes, in_order(at, point(axes)), x) for block, (axes, x) in pairs
        ]

    blocks = [
        graph.empty((own if is_forward else x).dtype, in_order(own.shape, x.shape)) for x in found
    ]
    return repeat(graph, "element", product(own.shape), blocks, fill)
