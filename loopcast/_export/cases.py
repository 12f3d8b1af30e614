"""Traces a function at one point: a value for each of its sizes and scalars."""

from __future__ import annotations

import functools
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from loopcast._calling.prologue import Invocation
from loopcast._export.conditions import is_pin, restate
from loopcast._export.formulas import Formulas, compile_formulas
from loopcast._export.interface import Argument, Request, Result
from loopcast._export.results import Record, flatten_result
from loopcast._numpy import number_calls
from loopcast._options import Options
from loopcast._python import tracing
from loopcast._python.inputs import Declared, declare_array
from loopcast._python.tracing import Traced, trace_call
from loopcast._symbolic import formulas
from loopcast._symbolic.formulas import Answer, Condition, Formula, HasType, Relation
from loopcast._symbolic.naming import parameter_names
from loopcast._symbolic.operands import check_array_type
from loopcast.backends import arrays
from loopcast.codegen.dtypes import I64, U64
from loopcast.codegen.errors import LoopcastError, UnsupportedError
from loopcast.codegen.graph.layout import Shape
from loopcast.codegen.graph.lower import lower
from loopcast.codegen.index import Index, Symbol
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
        self._request, self._options = request, options
        values = [*request.args, *request.kwargs.values()]
        names = [*parameter_names(request.function, len(request.args)), *request.kwargs]
        self.arguments = {
            v: name for v, name in zip(values, names, strict=True) if isinstance(v, Argument)
        }
        named = (n for a in self.arguments for n in a.shape or () if isinstance(n, str))
        self.sizes = {n: Symbol(n, 1, I64.highest) for n in dict.fromkeys(named)}
        self.scalars = {a: _symbol(a, n) for a, n in self.arguments.items() if a.shape is None}

    def shape(self, argument: Argument) -> Shape:
        sizes = argument.shape or ()
        return tuple(Index.of(self.sizes[n] if isinstance(n, str) else n) for n in sizes)

    def trace(self, point: Point) -> Case | Refusal:
        """Raises an `UnsupportedError` if the function has a result there that C cannot have."""
        records: list[Record] = []
        try:
            traced, leaves = self._trace(point, records)
        except UnsupportedError:
            raise
        except Exception as error:
            if not records or _is_from_a_formula(error):
                return Refusal(error, None)
            region = self._region(point, records[-1])
            # An error's message pins the numbers that it shows.
            region.conditions = [c for c in region.conditions if not is_pin(c)]
            return Refusal(error, region)
        if traced.prologue.makes_calls and not _are_same(leaves, self._trace(point, [])[1]):
            raise UnsupportedError(
                f"{traced.graph.name} makes a call that gives something else each time, such as "
                "random numbers, which C cannot do; pass its result as an argument"
            )
        # First, since it names a function that would have to be called in NumPy.
        program = lower(traced.graph)
        written = [leaves[number] for number in traced.written]
        if not all(isinstance(leaf, Argument) for leaf in written):
            raise UnsupportedError(
                f"{traced.graph.name} writes to an array that it captures, which C would not see; "
                "pass that array as an argument"
            )
        region, record = self._region(point, records[-1]), records[-1]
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

    def _region(self, point: Point, record: Record) -> Region:
        empty = {size: point[size] == 0 for size in self.sizes.values()}
        return Region(point, empty, record.guards.conditions)

    def _trace(self, point: Point, records: list[Record]) -> tuple[Traced, list[Any]]:
        """The trace, and for each leaf the argument or the constant that it is."""
        request, options = self._request, self._options
        declared = {argument: self._declare(argument, point) for argument in self.arguments}
        args = tuple(declared[x] if isinstance(x, Argument) else x for x in request.args)
        kwargs = {
            n: declared[x] if isinstance(x, Argument) else x for n, x in request.kwargs.items()
        }
        traced, leaves = trace_call(
            tracing.Request(
                Invocation(request.function, args, kwargs),
                options.promotion,
                options.plugins,
                finish=lambda returned: flatten_result(returned, records[-1]),
                observe=lambda trace: records.append(Record(trace.guards)),
                prepare=_constant,
            )
        )
        arguments = {each: argument for argument, each in declared.items()}
        return traced, [arguments[x] if isinstance(x, Declared) else x for x in leaves]

    def _declare(self, argument: Argument, point: Point) -> Declared:
        if argument.shape is not None:
            return declare_array(argument.dtype, self.shape(argument), point)
        symbol, dtype = self.scalars[argument], argument.dtype
        example = point[symbol] if dtype.weak else dtype.numpy.type(point[symbol])
        return Declared(example, Index.of(symbol) if is_index(argument) else symbol)


def is_index(scalar: Argument) -> bool:
    """Whether the index algebra follows it, so that it can be a size or a subscript."""
    return scalar.dtype.is_integer and scalar.dtype is not U64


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


def _are_same(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return len(first) == len(second) and all(
        a is b or np.asarray(a).tobytes() == np.asarray(b).tobytes()
        for a, b in zip(first, second, strict=True)
    )


def _is_from_a_formula(error: Exception) -> bool:
    """No guard tells the points at which such an error comes from those at which it does not."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    is_tracers = frame.f_globals["__name__"] in (formulas.__name__, number_calls.__name__)
    return is_tracers and not isinstance(error, LoopcastError)
