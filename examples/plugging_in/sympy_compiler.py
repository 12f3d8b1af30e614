"""A compiler for SymPy expressions, with loopcast as its back end."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy

from loopcast import ir

FOLDED = {sympy.Add: "add", sympy.Mul: "mul", sympy.Max: "max", sympy.Min: "min"}
FOLDED |= {sympy.And: "and", sympy.Or: "or"}
APPLIED = {sympy.Abs: "abs", sympy.Pow: "pow", sympy.Not: "not", sympy.ceiling: "ceil"}
APPLIED |= {sympy.Lt: "lt", sympy.Le: "le", sympy.Gt: "gt", sympy.Ge: "ge", sympy.Eq: "eq"}
for name in ("exp", "log", "sin", "cos", "tan", "atan", "atan2", "tanh", "erf", "floor"):
    APPLIED[getattr(sympy, name)] = name


def lower(
    symbols: Sequence[sympy.Symbol], expressions: Sequence[sympy.Expr], dtype: Any = np.float64
) -> ir.Program:
    """A program that takes one vector for each symbol, and gives one for each expression."""
    graph = ir.GraphBuilder("formula")
    length = graph.size("n")
    inputs = {symbol: graph.input(symbol.name, dtype, [length]) for symbol in symbols}

    @functools.cache
    def value(e: sympy.Basic) -> ir.Tensor:
        if e in inputs:
            return inputs[e]
        if e.is_number:
            return graph.constant(float(e), dtype)
        if e.func in FOLDED:
            return functools.reduce(
                functools.partial(graph.apply, FOLDED[e.func]), map(value, e.args)
            )
        if e.is_Pow and e.exp.is_negative:
            return graph.apply("div", 1, value(e.base**-e.exp))
        if e.is_Pow and e.exp == sympy.S.Half:
            return graph.apply("sqrt", value(e.base))
        if e.is_Pow and e.exp.is_Integer:
            half = value(e.base ** (e.exp // 2))
            square = graph.apply("mul", half, half)
            return graph.apply("mul", square, value(e.base)) if e.exp % 2 else square
        if e.func is sympy.Piecewise:
            result = graph.constant(np.nan, dtype)
            for piece, condition in reversed(e.args):
                chosen = value(piece)
                is_last = condition is sympy.true
                result = (
                    chosen if is_last else graph.apply("select", value(condition), chosen, result)
                )
            return result
        if e.func not in APPLIED:
            raise ValueError(f"{e} is neither one of the symbols nor a known function")
        return graph.apply(APPLIED[e.func], *map(value, e.args))

    return graph.finish(*(graph.broadcast(value(sympy.sympify(e)), [length]) for e in expressions))


def main() -> None:
    r, depth = sympy.symbols("r depth")
    energy = sympy.Piecewise((4 * depth * (r**-12 - r**-6), r < 2.5), (0, True))
    formulas = [energy, -energy.diff(r)]
    program = lower([r, depth], formulas)
    print(ir.source(program, backend="triton"))

    args = np.linspace(0.9, 3, 100_001), np.full(100_001, 0.7)
    expected = sympy.lambdify([r, depth], formulas)(*args)
    for ours, theirs in zip(ir.compile(program)(*args), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12)
    print("The energy and the force agree with lambdify's.")


if __name__ == "__main__":
    main()
