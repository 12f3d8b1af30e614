"""Traces a function at one point: a value for each of its sizes and scalars."""

from __future__ import annotations

import functools
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from loopcast._calling.setups import setups_of
from loopcast._export.conditions import is_pin, restate
from loopcast._export.formulas import Formulas, compile_formulas
from loopcast._export.interface import Result
from loopcast._export.results import Record, flatten_result
from loopcast._numpy import number_calls
from loopcast._options import Options
from loopcast._python.inputs import Declared
from loopcast._python.tracing import Traced, trace_call
from loopcast._signature import Argument, OpenCall, Point, Signature
from loopcast._symbolic import formulas
from loopcast._symbolic.formulas import Answer, Condition, Formula, HasType, Relation
from loopcast._symbolic.operands import check_array_type
from loopcast.backends import arrays
from loopcast.codegen.dtypes import I64, U64
from loopcast.codegen.errors import LoopcastError, UnsupportedError
from loopcast.codegen.graph.layout import Shape
from loopcast.codegen.graph.lower import lower
from loopcast.codegen.index import Index, Symbol
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.operators import Array


@dataclass(eq=False)
class Domain:
    """The points at which a trace would go as it did at `point`."""

    point: Point
    # The sizes that are 0 there. The others are positive.
    empty: dict[Symbol, bool]
    conditions: list[Condition]

    def has(self, point: Point) -> bool:
        """Test a point. This raises what the function's arithmetic on scalars raises."""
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
    """A point at which the function raises. With no domain, its arithmetic on scalars did."""

    error: BaseException
    domain: Domain | None


@dataclass(eq=False)
class Case:
    """One trace. Its program takes the sizes, the parameters, the inputs and the results."""

    domain: Domain
    program: ir.Program
    sizes: Sequence[Symbol]
    parameters: list[Formula]
    inputs: list[Argument | Array]
    written: set[Argument]
    results: list[Result]
    shapes: list[Shape]
    # For the domain's answers and the computed parameters, if there are any.
    formulas: Formulas | None


class Tracer:
    """Traces one call at many points, with the same symbols."""

    def __init__(
        self, function: Callable[..., Any], signature: Signature, options: Options
    ) -> None:
        self.call, self._options = OpenCall(function, signature, I64.highest, _new_symbol), options

    def trace(self, point: Point) -> Case | Refusal:
        """Trace at a point. A result there that C cannot have raises an `UnsupportedError`."""
        records: list[Record] = []
        try:
            traced, leaves = self._trace(point, records)
        except UnsupportedError:
            raise
        except Exception as error:
            if not records or _is_from_a_formula(error):
                return Refusal(error, None)
            domain = self._domain(point, records[-1])
            # An error's message pins the numbers that it shows.
            domain.conditions = [c for c in domain.conditions if not is_pin(c)]
            return Refusal(error, domain)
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
        domain, record = self._domain(point, records[-1]), records[-1]
        inputs = traced.inputs(leaves)
        if setups := setups_of(traced.graph, self._options.compiler(arrays.NUMPY)):
            setups.fill(inputs)
        return Case(
            domain,
            program,
            traced.graph.sizes,
            traced.parameters,
            inputs,
            set(written),
            record.results,
            record.shapes,
            compile_formulas(domain.answers, traced.parameters, traced.guards.example),
        )

    def _domain(self, point: Point, record: Record) -> Domain:
        empty = {size: point[size] == 0 for size in self.call.sizes.values()}
        return Domain(point, empty, record.guards.conditions)

    def _trace(self, point: Point, records: list[Record]) -> tuple[Traced, list[Any]]:
        """The trace, and for each leaf the argument or the constant that it is."""
        invocation, arguments = self.call.declare(point)
        request = self._options.request(
            invocation,
            finish=lambda returned: flatten_result(returned, records[-1]),
            observe=lambda trace: records.append(Record(trace.guards)),
            prepare=_constant,
        )
        traced, leaves = trace_call(request)
        return traced, [arguments[x] if isinstance(x, Declared) else x for x in leaves]


def _new_symbol(scalar: Argument, name: str) -> Symbol:
    if not scalar.dtype.is_integer or scalar.dtype is U64:
        return Symbol(name)
    return Symbol(name, max(scalar.dtype.lowest, -I64.highest), scalar.dtype.highest)


def _constant(leaf: Any) -> Any:
    """Copy an array densely to the host, with its dimensions in the same order."""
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
    """Whether arithmetic on scalars raised it. No guard tells at which points that happens."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    is_tracers = frame.f_globals["__name__"] in (formulas.__name__, number_calls.__name__)
    return is_tracers and not isinstance(error, LoopcastError)
