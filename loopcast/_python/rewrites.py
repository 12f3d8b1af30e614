"""Expressions that are interpreted as the inner functions that they stand for."""

from __future__ import annotations

import ast
import functools
from typing import Any

# Names that no program is likely to have. They are parameters, so they have to be valid.
_TOTAL, _ITEMS = "_loopcast_total_", "_loopcast_items_"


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
    step = _in_loops(step, clauses, clauses[0].iter)
    body: list[ast.stmt] = [
        ast.Assign([ast.Name(_TOTAL, ast.Store())], ast.Constant(start)),
        step,
        ast.Return(ast.Name(_TOTAL, ast.Load())),
    ]
    return _function(function.__name__, no_arguments(), body, call)


def _in_loops(step: ast.stmt, clauses: list[ast.comprehension], first: ast.expr) -> ast.stmt:
    for clause in reversed(clauses):
        for condition in reversed(clause.ifs):
            step = ast.If(condition, [step], [])
        step = ast.For(clause.target, first if clause is clauses[0] else clause.iter, [step], [])
    return step


@functools.lru_cache(1024)
def as_loops(node: ast.ListComp | ast.SetComp | ast.DictComp) -> ast.FunctionDef:
    """A function that fills a container, given that and the comprehension's first iterable."""
    made = ast.Name(_TOTAL, ast.Load())
    if isinstance(node, ast.DictComp):
        method, values = "__setitem__", [node.key, node.value]
    else:
        method, values = "append" if isinstance(node, ast.ListComp) else "add", [node.elt]
    step = ast.Expr(ast.Call(ast.Attribute(made, method, ast.Load()), values, []))
    args = ast.arguments([], [ast.arg(_TOTAL), ast.arg(_ITEMS)], None, [], [], None, [])
    assigned = [n.target.id for n in ast.walk(node) if isinstance(n, ast.NamedExpr)]
    loops = _in_loops(step, node.generators, ast.Name(_ITEMS, ast.Load()))
    return _function("<comprehension>", args, [ast.Nonlocal(assigned), loops], node)


@functools.lru_cache(1024)
def as_list(node: ast.GeneratorExp) -> ast.ListComp:
    """For a generator whose items are all taken at once."""
    return ast.copy_location(ast.ListComp(node.elt, node.generators), node)
