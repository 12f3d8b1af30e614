"""What a program's text says of the inputs that it can take, and of how to judge its results."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from loopcast.cli._subject import Parts
from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import DType
from loopcast.codegen.graph.nodes import Graph, KernelCall
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import combined_axes, written_buffers
from loopcast.codegen.ir.expr import Expr, select
from loopcast.codegen.ir.rewriter import Results, Rewriter
from loopcast.codegen.operators import MATH_FUNCTIONS
from loopcast.codegen.options import MathMode
from loopcast.codegen.passes.common.unify_dtypes import unify_dtypes
from loopcast.codegen.reachability import reachable

Edges = Mapping[ir.Entity, set[ir.Entity]]


class Traits(NamedTuple):
    # The dtypes of the inputs from which addresses are computed, and the lengths of loops.
    addressing: frozenset[DType]
    looping: frozenset[DType]
    # For each dtype of a result that need not be exact: the coarsest float on its way.
    precisions: dict[np.dtype[Any], np.dtype[Any]]
    # Whether floats may be combined in another order, so that an overflow may come or go.
    regroups: bool
    # Whether one element can spoil a row of results.
    combines: bool


def traits_of(parts: Parts, math: MathMode) -> Traits:
    # NumPy's products and quotients of complex numbers round differently on each processor.
    math = MathMode.FAST if parts.graph and _has_complex(parts.graph) else math
    each = [_traits(program, math) for program in parts.programs]
    if len(each) == len(parts.steps) == 1 and not parts.has_heap:
        return each[0]
    # Nothing is known of where NumPy or the heap takes a value, so an inexact one may reach all.
    floats = [precision for traits in each for precision in traits.precisions.values()]
    return Traits(
        frozenset().union(*(traits.addressing for traits in each)),
        frozenset().union(*(traits.looping for traits in each)),
        {dtype.numpy: _coarsest(floats) for dtype in dtypes.ARRAY_DTYPES if floats},
        any(traits.regroups for traits in each),
        combines=True,
    )


def _has_complex(graph: Graph) -> bool:
    nodes = list(graph.walk())
    ops = (op for node in nodes if isinstance(node, KernelCall) for op in node.body.walk())
    return any(node.dtype.is_complex for node in nodes) or any(
        value.dtype.is_complex for op in ops for value in op.values
    )


def _coarsest(floats: Iterable[np.dtype[Any]]) -> np.dtype[Any]:
    return max(floats, key=lambda dtype: float(ml_dtypes.finfo(dtype).eps))


def _traits(program: ir.Program, math: MathMode) -> Traits:
    ops = list((program := unify_dtypes(program)).body.walk())
    sources = _sources(ops)
    users: dict[ir.Entity, set[ir.Entity]] = defaultdict(set)
    for entity, used in sources.items():
        for source in used:
            users[source].add(entity)
    inputs = [param for param in program.params if isinstance(param, ir.Buffer | ir.Value)]

    def feeding(entities: Iterable[ir.Entity]) -> frozenset[DType]:
        found = reachable(entities, sources)
        return frozenset(param.dtype for param in inputs if param in found)

    indices = [i for op in ops if isinstance(op, ir.Load | ir.Store) for i in op.indices]
    limits = [i for op in ops for span in op.loop_ranges for i in (span.start, span.stop)]
    conditions = [op.condition for op in ops if isinstance(op, ir.While)]
    regrouped = [op for op in ops if _regroups(op, math)]
    inexact = [op for op in ops if _is_math_function(op)] + regrouped
    tainted = reachable((entity for op in inexact for entity in _effects(op)), users)
    precisions: dict[np.dtype[Any], list[np.dtype[Any]]] = defaultdict(list)
    for result in (param for param in inputs if param in tainted):
        way = (
            e for e in reachable([result], sources) & tainted if isinstance(e, ir.Value | ir.Buffer)
        )
        precisions[result.dtype.numpy] += (e.dtype.numpy for e in way if e.dtype.is_float)
    return Traits(
        feeding(symbol for index in indices for symbol in index.symbols),
        feeding([*conditions, *(symbol for limit in limits for symbol in limit.symbols)]),
        {dtype: _coarsest(floats) for dtype, floats in precisions.items()},
        bool(regrouped),
        any(combined_axes(op) or (op.blocks and op.values) for op in ops),
    )


def _is_math_function(op: ir.Op) -> bool:
    return isinstance(op, ir.Apply) and op.operator in MATH_FUNCTIONS and op.result.dtype.is_float


def _regroups(op: ir.Op, math: MathMode) -> bool:
    match op:
        case ir.Reduce(reducer="add" | "mul") | ir.Scan(reducer="add" | "mul") | ir.Contract():
            return op.values[0].dtype.is_float
        case ir.Store(combine="add" | "mul"):
            return op.buffer.dtype.is_float
    return math is MathMode.FAST and isinstance(op, ir.Apply) and op.result.dtype.is_float


def _effects(op: ir.Op) -> list[ir.Entity]:
    return [*op.values, *written_buffers(op)]


def _sources(ops: Iterable[ir.Op]) -> Edges:
    """What each value and buffer may be computed from, whatever the order of the ops."""
    sources: dict[ir.Entity, set[ir.Entity]] = defaultdict(set)
    for op in ops:
        if not op.blocks:
            for entity in _effects(op):
                sources[entity] |= op.uses
            continue
        deciding: set[ir.Entity] = {op.condition} if isinstance(op, ir.If | ir.While) else set()
        deciding.update(
            s for span in op.loop_ranges for s in span.start.symbols | span.stop.symbols
        )
        for entity in _effects(op):
            sources[entity] |= deciding
        for block in op.blocks:
            for number, result in enumerate(op.values):
                passed = {block.yields[number], *getattr(op, "initial", ())[number : number + 1]}
                for value in (result, *block.params[number : number + 1]):
                    sources[value] |= passed
    return sources


def with_errors(program: ir.Program, in_functions: int, in_sums: int) -> ir.Program:
    """The program with its math functions and its sums each off by so many epsilons."""

    class Scaler(Rewriter):
        def rewrite(self, op: ir.Op) -> Results:
            results = super().rewrite(op)
            is_sum = bool(op.values) and _regroups(op, MathMode.EXACT)
            if results is None or not (is_sum or _is_math_function(op)):
                return results
            exact = Expr(self.builder, results if isinstance(results, ir.Value) else results[0])
            epsilon = float(ml_dtypes.finfo(exact.dtype.numpy).eps)
            return (exact * (1 + epsilon * (in_sums if is_sum else in_functions))).value

    return _rewrite(program, Scaler())


def with_other_choices(program: ir.Program) -> ir.Program:
    """The program with another value wherever the contract does not promise NumPy's.

    Those are a cast to an integer that does not hold the number, and the sign of the larger of two
    zeros. A result that this changes cannot be held against NumPy.
    """
    return _rewrite(program, _Chooser())


def _rewrite(logical: ir.Program, rewriter: Rewriter) -> ir.Program:
    """Rewrite a program with its casts inserted. What comes of that can still pass as logical."""
    return dataclasses.replace(rewriter.run(unify_dtypes(logical)), stage=logical.stage)


class _Chooser(Rewriter):
    def rewrite(self, op: ir.Op) -> Results:
        results, b = super().rewrite(op), self.builder
        match op:
            case ir.Cast(kind="cast") if op.operand.dtype.is_float and op.result.dtype.is_integer:
                assert isinstance(results, ir.Value)
                whole = Expr(b, self[op.operand]).cast(dtypes.F64).apply("trunc")
                dtype, chosen = results.dtype, Expr(b, results)
                fits = (whole >= float(dtype.lowest)) & (whole < float(dtype.highest + 1))
                return select(fits, chosen, ~chosen).value
            case ir.Apply(operator="max" | "min") if op.result.dtype.is_float:
                assert isinstance(results, ir.Value)
                x, y = (Expr(b, self[operand]) for operand in op.operands)
                bits, chosen = dtypes.unsigned(x.dtype.bits), Expr(b, results)
                return select(x.eq(y) & x.bitcast(bits).ne(y.bitcast(bits)), -chosen, chosen).value
            case ir.Reduce(reducer="max" | "min") | ir.Scan(reducer="max" | "min"):
                assert results is not None
                chosen = Expr(b, results if isinstance(results, ir.Value) else results[0])
                return (
                    select(chosen.eq(0), -chosen, chosen).value
                    if chosen.dtype.is_float
                    else results
                )
        return results
