"""Traces a function at one point: a value for each of its sizes and scalars."""

from __future__ import annotations

import functools
import inspect
import itertools
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from loopcast._calling import trees
from loopcast._calling.patterns import ArrayPattern, History, Pattern
from loopcast._calling.tracing import Call, ProvisionalTraceError, Traced, settled, trace_call
from loopcast._export.conditions import is_pin, restate
from loopcast._export.formulas import Formulas, compile_formulas
from loopcast._export.interface import Argument, Request, Result
from loopcast._export.results import Flattening, Record
from loopcast._numpy import number_calls
from loopcast._options import Options
from loopcast._python.interpreter import branching
from loopcast._symbolic import formulas
from loopcast._symbolic.formulas import Answer, Condition, Formula, HasType, Relation
from loopcast._symbolic.operands import check_array_type
from loopcast.backends import arrays
from loopcast.codegen.dtypes import I64, U64
from loopcast.codegen.errors import LoopcastError, UnsupportedError
from loopcast.codegen.graph.layout import Shape
from loopcast.codegen.graph.lower import lower
from loopcast.codegen.index import ZERO, Index, Symbol
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.operators import Array

Point = Mapping[Symbol, Any]


@dataclass(eq=False)
class Region:
    """The points at which a trace would go as it did at `point`."""

    point: Point
    # The sizes that are 0 there. The others are positive.
    empty: dict[Symbol, bool]
    conditions: list[Condition]

    def has(self, point: Point) -> bool:
        """Raises what the function's arithmetic on scalars raises."""
        return all((point[size] == 0) == is_empty for size, is_empty in self.empty.items()) and all(
            condition.holds(point) for condition in self.conditions
        )

    @functools.cached_property
    def relations(self) -> list[Relation]:
        signs = [
            Relation(Index.of(size), "==") if is_empty else Relation(Index.of(size) - 1, ">=")
            for size, is_empty in self.empty.items()
        ]
        asked = (c for c in map(restate, self.conditions) if isinstance(c, Relation))
        return list(dict.fromkeys([*signs, *asked]))

    @functools.cached_property
    def answers(self) -> list[Answer | HasType]:
        return [c for c in map(restate, self.conditions) if isinstance(c, Answer | HasType)]


@dataclass(eq=False)
class Refusal:
    """The function raises. With no region, its arithmetic on scalars did."""

    error: BaseException
    region: Region | None


@dataclass(eq=False)
class Case:
    """The program takes the sizes, the parameters, the inputs and one array for each result."""

    region: Region
    program: ir.Program
    sizes: Sequence[Symbol]
    parameters: list[Formula]
    inputs: list[Argument | Array]
    written: set[Argument]
    results: list[Result]
    shapes: list[Shape]
    # For the region's answers and the computed parameters, if there are any.
    formulas: Formulas | None


class Tracer:
    """All its traces share one symbol for each named size and each scalar argument."""

    def __init__(self, request: Request, options: Options) -> None:
        self._options, self._records = options, list[Record]()
        self._notes: dict[int, object] = {}
        values = [*request.args, *request.kwargs.values()]
        names = [*_positional_names(request), *request.kwargs]
        self.arguments = {
            v: name for v, name in zip(values, names, strict=True) if isinstance(v, Argument)
        }
        named = (n for a in self.arguments for n in a.shape or () if isinstance(n, str))
        self.sizes = {n: Symbol(n, 1, I64.highest) for n in dict.fromkeys(named)}
        self.scalars = {a: _symbol(a, n) for a, n in self.arguments.items() if a.shape is None}
        marked = [_mark(v) if isinstance(v, Argument) else v for v in values]
        self._marks = {id(m): v for m, v in zip(marked, values, strict=True) if m is not v}
        count = len(request.args)
        self._call = Call(
            Flattening(request.function, self._records.append),
            tuple(marked[:count]),
            dict(zip(request.kwargs, marked[count:], strict=True)),
        )

    def shape(self, argument: Argument) -> Shape:
        sizes = argument.shape or ()
        return tuple(Index.of(self.sizes[n] if isinstance(n, str) else n) for n in sizes)

    def trace(self, point: Point) -> Case | Refusal:
        """Raises an `UnsupportedError` if the function has a result there that C cannot have."""
        self._records.clear()
        try:
            traced, leaves = settled(self._attempt, point)
        except UnsupportedError:
            raise
        except Exception as error:
            if not self._records or _is_from_a_formula(error):
                return Refusal(error, None)
            region = self._region(point)
            # An error's message pins the numbers that it shows.
            region.conditions = [c for c in region.conditions if not is_pin(c)]
            return Refusal(error, region)
        # First, since it names a function that would have to be called in NumPy.
        program = lower(traced.graph)
        written = [leaves[number] for number in traced.written]
        if not all(isinstance(leaf, Argument) for leaf in written):
            raise UnsupportedError(
                f"{traced.graph.name} writes to an array that it captures, which C would not see; "
                "pass that array as an argument"
            )
        region, record = self._region(point), self._records[-1]
        return Case(
            region,
            program,
            traced.graph.sizes,
            traced.parameters,
            [leaves[source] if isinstance(source, int) else source for source in traced.sources],
            set(written),
            record.results,
            record.shapes,
            compile_formulas(region.answers, traced.parameters, traced.guards.example),
        )

    def _region(self, point: Point) -> Region:
        guards = self._records[-1].guards
        assert guards is not None
        empty = {size: point[size] == 0 for size in self.sizes.values()}
        return Region(point, empty, guards.conditions)

    def _attempt(self, point: Point) -> tuple[Traced, list[Any]]:
        """The trace, and for each leaf the argument or the constant that it is."""
        found = trees.Flattened(self._call.tree, self._notes).leaves
        leaves = [self._marks.get(id(leaf)) or _constant(leaf) for leaf in found]
        examples = [self._example(x, point) if isinstance(x, Argument) else x for x in leaves]
        patterns = [
            self._pattern(leaf, point) if isinstance(leaf, Argument) else fixed
            for leaf, fixed in zip(leaves, History().generalise(examples), strict=True)
        ]
        policy, plugins = self._options.promotion, self._options.plugins
        traced = trace_call(
            self._call, examples, patterns, policy, self._notes, (), plugins, branching
        )
        if traced.is_provisional:
            raise ProvisionalTraceError
        return traced, leaves

    def _example(self, argument: Argument, point: Point) -> Any:
        if argument.shape is None:
            return point[self.scalars[argument]]
        shape, dtype = self.shape(argument), argument.dtype
        counts, strides = (
            [index.evaluate(point.__getitem__) for index in indices]
            for indices in (shape, [s * dtype.size for s in ir.row_major_strides(shape)])
        )
        return arrays.Layout(arrays.NUMPY, dtype.numpy, tuple(counts), tuple(strides), 0)

    def _pattern(self, argument: Argument, point: Point) -> Pattern:
        if argument.shape is None:
            symbol = self.scalars[argument]
            return Index.of(symbol) if is_index(argument) else symbol
        # The tracer takes a dimension to be positive unless it is the constant 0.
        shape = tuple(n if n.evaluate(point.__getitem__) else ZERO for n in self.shape(argument))
        return ArrayPattern(
            shape, ir.row_major_strides(tuple(n if n != 0 else n + 1 for n in shape))
        )


def is_index(scalar: Argument) -> bool:
    """Whether the index algebra follows it, so that it can be a size or a subscript."""
    return scalar.dtype.is_integer and scalar.dtype is not U64


def _mark(argument: Argument) -> Any:
    """A new object that shows the argument's place among the leaves."""
    # The tracer tells a NumPy integer from a Python int by the type of the leaf.
    is_numpy_scalar = argument.shape is None and not argument.dtype.weak
    return argument.dtype.numpy.type(0) if is_numpy_scalar else np.empty(0)


def _symbol(scalar: Argument, name: str) -> Symbol:
    if not is_index(scalar):
        return Symbol(name)
    return Symbol(name, max(scalar.dtype.lowest, -I64.highest), scalar.dtype.highest)


def _constant(leaf: Any) -> Any:
    """An array becomes a dense copy on the host, with its dimensions in the same order."""
    if not arrays.is_array(leaf):
        return leaf
    check_array_type(leaf)
    array = arrays.kind_of(leaf).to_numpy(leaf)
    copy = array.astype(array.dtype.newbyteorder("="), order="K", subok=False)
    copy.flags.writeable = array.flags.writeable
    return copy


def _positional_names(request: Request) -> list[str]:
    try:
        parameters = inspect.signature(request.function).parameters.values()
    except (TypeError, ValueError):
        return ["arg"] * len(request.args)
    names = (p.name for p in parameters if p.kind <= p.VAR_POSITIONAL)
    return list(
        itertools.islice(itertools.chain(names, itertools.repeat("arg")), len(request.args))
    )


def _is_from_a_formula(error: Exception) -> bool:
    """No guard tells the points at which such an error comes from those at which it does not."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    is_tracers = frame.f_globals["__name__"] in (formulas.__name__, number_calls.__name__)
    return is_tracers and not isinstance(error, LoopcastError)
