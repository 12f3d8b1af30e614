"""Which variables the iterations of a parallel loop combine into, and how."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

import numpy as np

from loopcast._python.source import read_in

_OPERATORS = {ast.Add: "add", ast.Sub: "add", ast.Mult: "mul", ast.BitAnd: "and", ast.BitOr: "or"}
# Ahead of a reducer that is one only for integers.
SWAPPED = "swapped "
_FUNCTIONS = {max: "max", min: "min", np.maximum: "max", np.minimum: "min"}


def reducer_of(name: str, loop: ast.For, evaluate: Callable[[ast.expr], Any]) -> str | ast.Name:
    """The reducer by which every mention of the variable updates it, or else one that does not."""
    reducers: dict[ast.AST, str] = {}
    for node in (n for statement in loop.body for n in ast.walk(statement)):
        match node:
            case ast.AugAssign(ast.Name(id=target) as own, op, term) if target == name:
                if type(op) in _OPERATORS and name not in read_in([term]):
                    reducers[own] = _OPERATORS[type(op)]
            case ast.Assign([ast.Name(id=target) as own], value) if target == name:
                if found := _update(name, value, evaluate):
                    reducers[own] = reducers[found[0]] = found[1]
    mentions = [
        n for s in loop.body for n in ast.walk(s) if isinstance(n, ast.Name) and n.id == name
    ]
    first = reducers.get(mentions[0]) if mentions else None
    stray = (mention for mention in mentions if first is None or reducers.get(mention) != first)
    return next(stray, first or ast.Name(name, lineno=loop.lineno))


def _update(
    name: str, value: ast.expr, evaluate: Callable[[ast.expr], Any]
) -> tuple[ast.expr, str] | None:
    """For `s + x` or `max(s, x)`: the mention of `s`, and the reducer."""
    match value:
        case ast.BinOp(left, op, right):
            reducer, is_builtin = _OPERATORS.get(type(op)), False
            pairs = [(left, right), *[(right, left)] * (not isinstance(op, ast.Sub))]
        case ast.Call(ast.Name() | ast.Attribute() as function, [left, right], []):
            reducer, pairs = _FUNCTIONS.get(evaluate(function)), [(left, right), (right, left)]
            is_builtin = evaluate(function) in (min, max)
        case _:
            return None
    for own, term in pairs:
        if reducer and isinstance(own, ast.Name) and own.id == name and name not in read_in([term]):
            # Python's `max(x, s)` forgets a NaN at the next number, where `max(s, x)` skips it.
            is_swapped = is_builtin and own is right
            return own, SWAPPED * is_swapped + reducer
    return None
