"""Evaluates the expressions of a kernel."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from loopcast._kernel import functions
from loopcast._kernel.control import Control, Truth
from loopcast._kernel.loops import Steps
from loopcast._kernel.source import Source, read_in
from loopcast._trace import scalars
from loopcast._trace.run_time import RunTimeNumber
from loopcast._trace.stand_ins import BUILTINS, stand_in
from loopcast.codegen.errors import UnsupportedError
from loopcast.codegen.index import Index

OPERATOR_NAMES: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.Mod: "mod",
    ast.FloorDiv: "floordiv",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.BitXor: "xor",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}
_OTHER_COMPARISONS: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda a, b: a in b,
    ast.NotIn: lambda a, b: a not in b,
}
_MUTATORS = {"append", "extend", "insert", "pop", "remove", "clear", "add", "update", "setdefault"}


def python_range(steps: Any) -> Any:
    """A range is kept symbolic for a `for`. Anything else that takes one needs its numbers."""
    if not isinstance(steps, Steps):
        return steps
    return range(*(scalars.size(Index.of(x)) for x in steps[:3]))


class Expressions:
    """`outer` has the function's closure variables and globals."""

    def __init__(self, source: Source, control: Control, outer: Mapping[str, Any]) -> None:
        self.source, self.control, self.outer = source, control, outer
        self.trace = control.trace

    def call_python(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    @property
    def is_at_run_time(self) -> bool:
        """Whether the current line is inside a loop or branch of the compiled program."""
        return self.trace.scope.parent is not None

    def lookup(self, name: str) -> Any:
        if name in self.control.variables:
            return self.control.variables[name]
        if name not in self.source.locals:
            for table in (self.outer, BUILTINS):
                if name in table:
                    return stand_in(table[name])
        raise UnsupportedError(
            f"{name} has no value here; assign it on every path before this line"
        )

    def evaluate(self, node: ast.expr) -> Any:
        evaluate = self.evaluate
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self.lookup(name)
            case ast.Attribute(owner, name):
                return stand_in(getattr(evaluate(owner), name))
            case ast.Subscript(owner, key):
                return python_range(evaluate(owner))[evaluate(key)]
            case ast.Slice():
                parts = (node.lower, node.upper, node.step)
                return slice(*(None if part is None else evaluate(part) for part in parts))
            case ast.Tuple(items):
                return tuple(self.items(items))
            case ast.List(items):
                return self.control.made(self.items(items))
            case ast.BinOp(left, op, right):
                return self.operate(op, evaluate(left), evaluate(right))
            case ast.UnaryOp(ast.Not(), operand):
                return functions.negation(self.test(operand))
            case ast.UnaryOp(op, operand):
                return self.operate(op, evaluate(operand))
            case ast.BoolOp(op, operands):
                return self.short_circuit(isinstance(op, ast.And), operands, evaluate)
            case ast.Compare(left, ops, rights):
                return self.compare(evaluate(left), ops, rights)
            case ast.IfExp(test, then, otherwise):
                arms = (lambda: evaluate(then), lambda: evaluate(otherwise))
                return self.control.choose(node, self.test(test), *arms)
            case ast.Call():
                return self.call(node)
            case ast.NamedExpr() | ast.Yield() | ast.YieldFrom() | ast.Await():
                what = ":=" if isinstance(node, ast.NamedExpr) else type(node).__name__.lower()
                raise UnsupportedError(f"{what} is not supported in a kernel; use an assignment")
        # Comprehensions, lambdas and the like are Python's to run.
        names = {
            **self.outer,
            **{k: v for k, v in self.control.variables.items() if isinstance(k, str)},
        }
        names = {name: stand_in(names[name]) for name in read_in([node]) if name in names}
        code = compile(ast.Expression(node), self.source.file, "eval")
        return self.control.made(eval(code, {**names, "__builtins__": BUILTINS}))

    def items(self, nodes: Sequence[ast.expr]) -> list[Any]:
        found: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                found += python_range(self.evaluate(node.value))
            else:
                found.append(self.evaluate(node))
        return found

    def operate(self, op: ast.AST, *operands: Any) -> Any:
        function = _OTHER_COMPARISONS.get(type(op)) or getattr(
            operator, f"__{OPERATOR_NAMES[type(op)]}__"
        )
        return function(*operands)

    def test(self, node: ast.expr) -> Truth:
        if isinstance(node, ast.BoolOp):
            return functions.truth(
                self.short_circuit(isinstance(node.op, ast.And), node.values, self.test)
            )
        return functions.truth(self.evaluate(node))

    def short_circuit(
        self, is_and: bool, nodes: Sequence[ast.expr], evaluate: Callable[[ast.expr], Any]
    ) -> Any:
        first = evaluate(nodes[0])
        if len(nodes) == 1:
            return first
        return self.and_or(
            nodes[1], is_and, first, lambda: self.short_circuit(is_and, nodes[1:], evaluate)
        )

    def and_or(self, key: object, is_and: bool, first: Any, rest: Callable[[], Any]) -> Any:
        decides, others = functions.truth(first), []

        def second() -> Any:
            others.append(rest())
            return others[-1]

        arms = (second, lambda: first) if is_and else (lambda: first, second)
        result = self.control.choose(key, decides, *arms)
        if isinstance(decides, RunTimeNumber) and isinstance(result, RunTimeNumber):
            # `a and b` is true only where both are, and `a or b` false only where both are.
            both = [*decides.facts[is_and], *getattr(others[-1], "facts", ([], []))[is_and]]
            result = RunTimeNumber(result.value)
            result.facts = ([], both) if is_and else (both, [])
        return result

    def compare(self, left: Any, ops: Sequence[ast.cmpop], rights: Sequence[ast.expr]) -> Any:
        right = python_range(self.evaluate(rights[0]))
        result = self.operate(ops[0], left, right)
        if len(ops) == 1:
            return result
        return self.and_or(
            rights[1], True, result, lambda: self.compare(right, ops[1:], rights[1:])
        )

    def call(self, node: ast.Call) -> Any:
        function, args = self.evaluate(node.func), self.items(node.args)
        kwargs: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            kwargs.update(value if keyword.arg is None else {keyword.arg: value})
        if function is range:
            return functions.range_steps(*args)
        if function in (enumerate, zip, reversed):
            extra = [kwargs["start"]] if "start" in kwargs else []
            if sequence := functions.over_sequences(function, [*args, *extra]):
                return sequence
        owner = getattr(function, "__self__", None)
        changes = isinstance(owner, list | dict | set) and function.__name__ in _MUTATORS
        if (changes and not self.control.may_change(owner)) or (
            function is print and self.is_at_run_time
        ):
            raise UnsupportedError(
                f"{function.__name__} would run once, while compiling, and not each time that the "
                "program gets here; write to an array instead"
            )
        if (
            not kwargs
            and (result := functions.on_run_time_values(function, args)) is not NotImplemented
        ):
            return result
        return self.call_python(function, args, kwargs)
