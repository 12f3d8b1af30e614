"""What a compiled function computed in one trace, as a pure function that has a pullback.

All that Python's state gave the trace is among its arrays and numbers. So it can be run again, be
differentiated, or join another trace, and the function is never asked again.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from loopcast._gradients.leaves import as_seed, derive
from loopcast._gradients.recording import Recording, record
from loopcast._jit import Jitted
from loopcast._options import Options
from loopcast._python.transformed import Transformed
from loopcast._symbolic import context, scalars
from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.derivatives import differentiating, marked
from loopcast._symbolic.formulas import Formula, find_symbols
from loopcast._symbolic.operands import as_array
from loopcast._symbolic.run_time import python_int
from loopcast.codegen.dtypes import DType
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.layout import Shape, dense_layout, following, memory_order
from loopcast.codegen.graph.replay import Replay
from loopcast.codegen.graph.slicing import find_needs, slice_of
from loopcast.codegen.index import Symbol, symbols_of

Places = tuple[int, ...]
# Takes the arrays, the numbers, and the level that the rules are for. Gives the outputs.
Add = Callable[[Sequence[Any], Sequence[Any], Symbol], Sequence[g.Node]]


class Form(NamedTuple):
    """A dense array. `order` lists its dimensions from the outermost in memory inward."""

    dtype: DType
    shape: Shape
    order: list[int]


@dataclass(eq=False)
class Pure:
    name: str
    options: Options
    add: Add
    inputs: Sequence[Form]
    # What each of the numbers is the value of.
    symbols: Sequence[Symbol]
    outputs: Sequence[Form]
    # For each output, the inputs that it is computed from. Any further outputs are residuals.
    reads: Sequence[frozenset[int]]
    # Whether it calls NumPy or SciPy, and so is not one program.
    calls_out: bool
    # The same function, given its residuals too. Only its first derivative is right.
    resumed: Pure | None = None
    _pullbacks: dict[tuple[Places, Places], Pure] = field(default_factory=dict)

    def trace(self, arrays: Sequence[Any], numbers: Sequence[Any]) -> tuple[TracedArray, ...]:
        """Add it to the current trace."""
        graph, nodes = context.graph(), self.add(arrays, numbers, Symbol("level"))
        pairs = zip(nodes, self.outputs, strict=True)
        copies = (graph.copy(x, x.dtype, dense_layout(x.shape, form.order)) for x, form in pairs)
        return tuple(TracedArray.holding(x, False) for x in copies)

    @functools.cached_property
    def run(self) -> Jitted[..., tuple[Any, ...]]:
        """It takes a tuple of arrays and a tuple of numbers."""
        function = Transformed.of(lambda _, args, __: self.trace(*args), None, ())
        vars(function)["__name__"] = self.name
        return Jitted(function, self.options)

    def pullback(self, wanted: Places, seeded: Places) -> Pure:
        """From the inputs and the gradients of some outputs to the gradients of some inputs."""
        if (wanted, seeded) not in self._pullbacks:
            inputs = [*self.inputs, *(self.outputs[n] for n in seeded)]
            self._pullbacks[wanted, seeded] = Pure(
                f"backward_of_{self.name}",
                self.options,
                functools.partial(self._pull, wanted, seeded),
                inputs,
                self.symbols,
                [self.inputs[n] for n in wanted],
                [frozenset(range(len(inputs)))] * len(wanted),
                self.calls_out,
            )
        return self._pullbacks[wanted, seeded]

    def _pull(
        self, wanted: Places, seeded: Places, arrays: Sequence[Any], numbers: Sequence[Any], _: Any
    ) -> list[g.Node]:
        level, given = Symbol("level"), list(arrays[: len(self.inputs)])
        variables = [marked(g.Variable, as_array(given[n]).read(), level) for n in wanted]
        for n, variable in zip(wanted, variables, strict=True):
            given[n] = TracedArray.holding(variable, False)
        with differentiating([*context.current().derivatives, (level, False)]):
            outputs = self.add(given, numbers, level)
        ends = [outputs[n] for n in seeded]
        pairs = zip(arrays[len(given) :], ends, strict=True)
        seeds = [as_seed(_conjugate(seed), end, "a gradient") for seed, end in pairs]
        found = derive(level, variables, ends, seeds, is_forward=False)
        return [_conjugate(TracedArray.holding(x, False)).read() for x in found]


def _conjugate(x: Any) -> Any:
    """PyTorch's gradient is the conjugate of a cotangent."""
    return np.conj(x) if x.dtype.kind == "c" else x


def keep(
    name: str, options: Options, outputs: Sequence[g.Node], effects: Sequence[g.Node] = ()
) -> tuple[Pure, list[int], list[g.Node]]:
    """Keep what the current trace has computed.

    Also gives the leaves that are its arrays, and the residuals that follow its other outputs.
    """
    trace = context.current()
    nodes = list(trace.graph.nodes)
    level = trace.derivatives[0][0] if trace.derivatives else Symbol("level")
    residuals = _costly_residuals(slice_of(nodes, outputs), level)
    # Work on an empty array leaves no nodes, but gives a history in eager.
    given = [x for x in nodes if isinstance(x, g.Input) and type(trace.sources[x]) is int]
    hollow = given if any(0 in x.shape for x in (*given, *outputs)) else []
    whole = _record(level, nodes, [*outputs, *residuals, *effects, *hollow])
    inputs = [x for x in whole.sources if type(trace.sources[x]) is int]
    formulas = [trace.parameters[node] for node in whole.parameters]
    symbols = sorted(find_symbols(formulas).union(whole.symbols), key=lambda symbol: symbol.key)
    calls_out = _calls_out(g.Graph(name, (), tuple(whole.nodes), ()))

    def find_reads(output: g.Node) -> frozenset[int]:
        needed = {x for node in slice_of(nodes, [output]) for x in (node, *node.operands)}
        return frozenset(n for n, x in enumerate(inputs) if x in needed or hollow)

    def make(recording: Recording, given: list[g.Node], ends: Sequence[g.Node]) -> Pure:
        add = _replaying(recording, given, symbols, len(ends))
        forms = [*map(_form, given)], symbols, [*map(_form, ends)]
        return Pure(name, options, add, *forms, reads, calls_out)

    reads = [*map(find_reads, outputs)]
    pure = make(whole, inputs, [*outputs, *residuals])
    if residuals:
        saved = {x: g.Input(x.dtype, x.shape, x.layout, x.strides) for x in residuals}
        replay = Replay(trace.graph, is_fresh=False)
        with trace.graph.collecting() as others:
            for node in nodes:
                replay.nodes[node] = saved.get(node, replay.copy(node))
        ends = replay[*outputs,]
        pure.resumed = make(_record(level, others, ends), [*inputs, *saved.values()], ends)
    return pure, [trace.sources[node] for node in inputs], residuals


def _costly_residuals(nodes: Sequence[g.Node], level: Symbol) -> list[g.Node]:
    """Those of the rules that only a kernel or a call could give again."""
    needs, varying, costly = find_needs(nodes), set[g.Node](), set[g.Node]()
    for node in nodes:
        if isinstance(node, g.Detached) and node.level is level:
            continue
        if isinstance(node, g.Input) or not varying.isdisjoint(needs[node]):
            varying.add(node)
        elif isinstance(node, g.Statement | g.External) or not costly.isdisjoint(needs[node]):
            costly.add(node)
    rules = (x for x in nodes if isinstance(x, g.Rule) and x.level is level)
    found = dict.fromkeys(x for rule in rules for x in rule.residuals if x in costly)
    return [x for x in found if context.guards().is_known(*x.shape) and not x.dtype.weak]


def _record(level: Symbol, nodes: Sequence[g.Node], ends: Sequence[g.Node]) -> Recording:
    with context.graph().collecting():  # the copies that it makes are not needed
        recording, _ = record(level, nodes, (), ends)
    # A loop's buffers name the strides too.
    strides = symbols_of(index for x in recording.sources for index in x.strides)
    symbols = sorted({*recording.symbols, *strides}, key=lambda symbol: symbol.key)
    return recording._replace(symbols=symbols)


def _replaying(
    recording: Recording, inputs: list[g.Node], symbols: list[Symbol], count: int
) -> Add:
    """It gives the first `count` of the recording's outputs."""
    trace = context.current()
    constants = {x: trace.sources[x] for x in recording.sources if x not in inputs}
    formulas = [trace.parameters[node] for node in recording.parameters]

    def add(arrays: Sequence[Any], numbers: Sequence[Any], level: Symbol) -> Sequence[g.Node]:
        known = dict(zip(symbols, numbers, strict=True))
        given = constants | dict(zip(inputs, arrays, strict=True))
        # An array's own size is known to be positive.
        for node in inputs:
            for size, extent in zip(node.shape, as_array(given[node]).extents, strict=True):
                if isinstance(size.atom, Symbol):
                    known[size.atom] = python_int(extent)
        sources = tuple(given[node] for node in recording.sources)
        parameters = tuple(_evaluate(formula, known) for formula in formulas)
        sizes = tuple(known[symbol] for symbol in recording.symbols)
        return recording.replay((sources, parameters, sizes), level)[2][:count]

    return add


def _calls_out(graph: g.Graph) -> bool:
    rules = (node.backward for node in graph.walk() if isinstance(node, g.Rule))
    return bool(graph.external_calls) or any(map(_calls_out, rules))


def _form(node: g.Node) -> Form:
    layout = following(node.shape, [node.layout]) if isinstance(node, g.Input) else node.layout
    return Form(node.dtype, node.shape, memory_order([layout]))


def _evaluate(formula: Formula, known: dict[Symbol, Any]) -> Any:
    """A formula of one trace, on the numbers of another."""
    symbols = sorted(formula.symbols, key=lambda symbol: symbol.key)
    numbers = [known[symbol] for symbol in symbols]

    def evaluate(*values: Any) -> Any:
        return formula(dict(zip(symbols, values, strict=True)))

    is_symbolic = any(isinstance(number, scalars.Scalar) for number in numbers)
    return scalars.computed(evaluate, *numbers) if is_symbolic else evaluate(*numbers)
