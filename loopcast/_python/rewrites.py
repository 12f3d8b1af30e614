"""Expressions that are interpreted as the inner functions that they stand for."""

from __future__ import annotations

import ast
import functools
from typing import Any

# No Python name can clash with it.
_TOTAL = "the total"


def _function(
    name: str, args: ast.arguments, body: list[ast.stmt], at: ast.expr
) -> ast.FunctionDef:
    [function] = ast.parse("def _(): pass").body
    assert isinstance(function, ast.FunctionDef)
    vars(function).update(name=name, args=args, body=body)
    return ast.fix_missing_locations(ast.copy_location(function, at))


def no_arguments() -> ast.arguments:
    return ast.arguments([], [], None, [], [], None, [])


@functools.lru_cache(1024)
def of_lambda(node: ast.Lambda) -> ast.FunctionDef:
    return _function("<lambda>", node.args, [ast.Return(node.body)], node)


@functools.lru_cache(1024)
def of_comprehension(*parts: ast.comprehension | ast.expr) -> ast.FunctionDef:
    """A function that has its variables, and shares those that `:=` assigns. It is never run."""
    targets = [part.target for part in parts if isinstance(part, ast.comprehension)]
    assigned = (n.target.id for p in parts for n in ast.walk(p) if isinstance(n, ast.NamedExpr))
    body = [ast.Nonlocal([*assigned]), ast.Assign(targets, ast.Constant(None))]
    return _function("<comprehension>", no_arguments(), body, targets[0])


@functools.lru_cache(1024)
def of_generator(function: Any, call: ast.Call) -> ast.FunctionDef | None:
    """`sum`, `any` or `all` of a generator expression, as loops."""
    match call:
        case ast.Call(_, [ast.GeneratorExp(item, clauses)], []) if function in (sum, any, all):
            start = 0 if function is sum else function is all
        case _:
            return None
    if any(isinstance(node, ast.NamedExpr) for node in ast.walk(call)):
        return None
    step: ast.stmt
    if function is sum:
        total = ast.BinOp(ast.Name(_TOTAL, ast.Load()), ast.Add(), item)
        step = ast.Assign([ast.Name(_TOTAL, ast.Store())], total)
    else:
        decides = item if function is any else ast.UnaryOp(ast.Not(), item)
        step = ast.If(decides, [ast.Return(ast.Constant(not start))], [])
    for clause in reversed(clauses):
        for condition in reversed(clause.ifs):
            step = ast.If(condition, [step], [])
        step = ast.For(clause.target, clause.iter, [step], [])
    body: list[ast.stmt] = [
        ast.Assign([ast.Name(_TOTAL, ast.Store())], ast.Constant(start)),
        step,
        ast.Return(ast.Name(_TOTAL, ast.Load())),
    ]
    return _function(function.__name__, no_arguments(), body, call)
