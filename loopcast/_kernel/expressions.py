"""Evaluates the expressions of a kernel."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from loopcast._kernel import effects, functions, rewrites
from loopcast._kernel.control import Control, Truth
from loopcast._kernel.loops import Steps
from loopcast._kernel.source import Source, read_in
from loopcast._trace import scalars
from loopcast._trace.run_time import RunTimeNumber, is_run_time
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
_IDENTITY: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
}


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

    def define(self, node: ast.FunctionDef) -> Callable[..., Any]:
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
                return self.subscript(node, python_range(evaluate(owner)), evaluate(key))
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
            case ast.Lambda():
                return self.define(rewrites.of_lambda(node))
            case ast.NamedExpr() | ast.Yield() | ast.YieldFrom() | ast.Await():
                what = ":=" if isinstance(node, ast.NamedExpr) else type(node).__name__.lower()
                raise UnsupportedError(f"{what} is not supported in a kernel; use an assignment")
        return self.in_python(node)

    def in_python(self, node: ast.expr) -> Any:
        """For comprehensions, f-strings and the like."""
        names = {
            **self.outer,
            **{k: v for k, v in self.control.variables.items() if isinstance(k, str)},
        }
        names = {name: stand_in(names[name]) for name in read_in([node]) if name in names}
        code = compile(ast.Expression(node), self.source.file, "eval")
        return self.control.made(eval(code, {**names, "__builtins__": BUILTINS}))

    def subscript(self, node: ast.expr, owner: Any, key: Any) -> Any:
        if not (isinstance(owner, tuple | list) and is_run_time(key)):
            return owner[key]
        count = Index.of(len(owner))
        place = scalars.size(self.trace.scope.position(scalars.as_index(key, "an index"), count, 0))

        def among(low: int, high: int) -> Any:
            if high - low <= 1:
                return owner[low]
            middle = (low + high) // 2
            halves = (lambda: among(low, middle), lambda: among(middle, high))
            return self.control.choose((node, middle), functions.truth(place < middle), *halves)

        return among(0, len(owner))

    def items(self, nodes: Sequence[ast.expr]) -> list[Any]:
        found: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                found += python_range(self.evaluate(node.value))
            else:
                found.append(self.evaluate(node))
        return found

    def operate(self, op: ast.AST, *operands: Any) -> Any:
        if isinstance(op, ast.In | ast.NotIn):
            found = functions.is_among(*operands)
            return found if isinstance(op, ast.In) else functions.negation(found)
        if type(op) in _IDENTITY:
            return _IDENTITY[type(op)](*operands)
        function = getattr(operator, f"__{OPERATOR_NAMES[type(op)]}__")
        try:
            return function(*operands)
        except ZeroDivisionError:
            if not self.is_at_run_time:
                raise
            # The program may never get here, so the division is left to it.
            return function(functions.at_run_time(operands[0]), operands[1])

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
        right = self.evaluate(rights[0])
        right = right if isinstance(ops[0], ast.In | ast.NotIn) else python_range(right)
        result = self.operate(ops[0], left, right)
        if len(ops) == 1:
            return result
        return self.and_or(
            rights[1], True, result, lambda: self.compare(right, ops[1:], rights[1:])
        )

    def call(self, node: ast.Call) -> Any:
        function = self.evaluate(node.func)
        if self.is_at_run_time and (loop := rewrites.of_generator(function, node)):
            return self.define(loop)()
        args = self.items(node.args)
        kwargs: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            kwargs.update(value if keyword.arg is None else {keyword.arg: value})
        if function is range:
            return functions.range_steps(*args)
        if function in (enumerate, zip, reversed):
            extra = [kwargs["start"]] if "start" in kwargs else []
            strict = bool(kwargs.get("strict"))
            if sequence := functions.over_sequences(function, [*args, *extra], strict):
                return sequence
        if function is print and self.is_at_run_time:
            raise UnsupportedError(f"print {effects.ONLY_ONCE}")
        if (
            not kwargs
            and (result := functions.on_run_time_values(function, args)) is not NotImplemented
        ):
            return result
        return self.call_python(function, args, kwargs)
