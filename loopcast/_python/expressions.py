"""Evaluates the expressions of a kernel."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from loopcast._calling.stand_ins import BUILTINS, stand_in
from loopcast._numpy.assignment import as_element
from loopcast._python import effects, functions, language, prelude, rewrites
from loopcast._python.control import Control, Truth
from loopcast._python.loops import Steps
from loopcast._python.slots import arrays_in, is_scalar
from loopcast._python.source import Source, assigned_in, read_in
from loopcast._symbolic import mixed, scalars
from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.mixed import Mixed, negation
from loopcast._symbolic.operands import as_dtype
from loopcast._symbolic.python_errors import fail_if
from loopcast._symbolic.run_time import (
    RunTimeNumber,
    converted,
    is_run_time,
    python_dtype,
    python_int,
)
from loopcast.codegen.dtypes import BOOL, DType
from loopcast.codegen.errors import MissingAttributeError, OutOfRangeError, UnsupportedError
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
# Of `and` or `or`, whose operands nest.
_LONGEST_CHAIN = 8


def _real_type(value: Any) -> type:
    return value.real_type() if isinstance(value, TracedArray | scalars.Scalar) else type(value)


def python_range(steps: Any) -> Any:
    """A range is kept symbolic for a `for`. Anything else that takes one needs its numbers."""
    if not isinstance(steps, Steps):
        return steps
    return range(*(python_int(Index.of(x)) for x in steps[:3]))


class Expressions:
    """`outer` has the function's closure variables and globals."""

    def __init__(self, source: Source, control: Control, outer: Mapping[str, Any]) -> None:
        self.source, self.control, self.outer = source, control, outer
        self.trace = control.trace

    def call_python(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def call_source(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """`NotImplemented` for a function that is not interpreted."""
        raise NotImplementedError

    def define(self, node: ast.FunctionDef) -> Callable[..., Any]:
        raise NotImplementedError

    @property
    def is_at_run_time(self) -> bool:
        """Whether the current line is inside a loop or branch of the compiled program."""
        return self.trace.scope.parent is not None

    def lookup(self, name: str) -> Any:
        if name in self.control.variables or name in self.source.locals:
            return self.control.read(name)
        for table in (self.outer, BUILTINS):
            if name in table:
                return stand_in(table[name])
        raise UnsupportedError(f"{name} has no value here; define it before this line")

    def evaluate(self, node: ast.expr) -> Any:
        evaluate = self.evaluate
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self.lookup(name)
            case ast.Attribute(owner, name):
                return self.attribute(evaluate(owner), name)
            case ast.Subscript(owner, key):
                return self.subscript(python_range(evaluate(owner)), evaluate(key))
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
                return negation(self.test(operand))
            case ast.UnaryOp(op, operand):
                return self.operate(op, evaluate(operand))
            case ast.BoolOp(op, operands):
                return self.short_circuit(isinstance(op, ast.And), operands, evaluate)
            case ast.Compare(left, ops, rights):
                return self.compare(evaluate(left), ops, rights)
            case ast.IfExp(test, then, otherwise):
                arms = (lambda: evaluate(then), lambda: evaluate(otherwise))
                return self.control.choose(self.test(test), *arms)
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
        variables = self.control.variables
        code = compile(ast.Expression(node), self.source.file, "eval")
        # A comprehension's own variable may have the name of one that is not assigned.
        own = assigned_in([node])
        names = {
            name: variables[name] if name in own and name in variables else self.lookup(name)
            for name in sorted(read_in([node]))
            if name in variables or name in self.outer
        }

        def run(plain: dict[str, Any]) -> Any:
            return self.control.made(eval(code, {**plain, "__builtins__": BUILTINS}))

        return self.control.dispatch(run, names)

    def attribute(self, owner: Any, name: str) -> Any:
        if not isinstance(owner, Mixed):
            return stand_in(getattr(owner, name))
        # Only arrays and NumPy's scalars have a dtype or methods. On any other path Python raises.
        having = {v: c for v, c in owner.choices.items() if name in dir(_real_type(c.value))}
        for variant, choice in owner.choices.items():
            if variant not in having:
                cause = f"{variant} has no attribute {name!r}"
                fail_if(converted(choice.flag, BOOL), cause, MissingAttributeError)
        if not having:
            raise MissingAttributeError(cause)
        if not isinstance(owner := mixed.mixed(having), Mixed):
            return self.attribute(owner, name)
        if callable(getattr(np.ndarray, name, None)):
            return lambda *args, **kwargs: self.call_method(owner, name, [*args], kwargs)
        return self.control.dispatch(lambda plain: self.attribute(plain, name), owner)

    def as_ints(self, value: Any, may_be_other: bool = False) -> Any:
        """For subscripts and limits: each mixed integer as a plain one, so views stay views."""

        def as_int(each: Mixed) -> Any:
            if not (may_be_other or all(v.category == 1 and v.shape is None for v in each.choices)):
                return each
            return self.control.dispatch(lambda n: python_int(scalars.as_index(n, "a limit")), each)

        return mixed.mapped(mixed.by_value(value, keeps_category=True), as_int)

    def subscript(self, owner: Any, key: Any) -> Any:
        key = self.as_ints(key)
        if isinstance(owner, Mixed):
            return self.control.dispatch(self.subscript, owner, key)
        return self.control.dispatch(functools.partial(self.item, owner), key)

    def item(self, owner: Any, key: Any) -> Any:
        is_number = isinstance(owner, tuple | list) and type(key) is int
        if is_number and not -len(owner) <= key < len(owner):
            raise OutOfRangeError(f"index {key} is out of range for {len(owner)} items")
        if not (isinstance(owner, tuple | list) and is_run_time(key)):
            return owner[key]
        count = Index.of(len(owner))
        place = python_int(self.trace.scope.position(scalars.as_index(key, "an index"), count, 0))

        def among(low: int, high: int) -> Any:
            if high - low <= 1:
                return owner[low]
            middle = (low + high) // 2
            halves = (lambda: among(low, middle), lambda: among(middle, high))
            return self.control.choose(functions.truth(place < middle), *halves)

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
            found = self.control.dispatch(functions.is_among, *operands)
            return found if isinstance(op, ast.In) else negation(found)
        if isinstance(op, ast.Is | ast.IsNot):
            has_bool = any(isinstance(operand, bool) for operand in operands)
            same = (
                self.control.dispatch(functions.is_same, *operands)
                if has_bool
                else functions.is_same(*operands)
            )
            return same if isinstance(op, ast.Is) else negation(same)
        return self.apply(getattr(operator, f"__{OPERATOR_NAMES[type(op)]}__"), *operands)

    def apply(self, function: Callable[..., Any], *operands: Any) -> Any:
        """One of Python's operators."""
        if any(isinstance(operand, Mixed) for operand in operands):
            return self.apply_to_mixed(function, operands)
        if written := prelude.operator_written_out(function, operands):
            return self.call_source(written, operands, {})
        return self.now_or_later(function, operands)

    def apply_to_mixed(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        if len(operands) == 2 and function not in (operator.matmul, operator.imatmul):
            # An array that is updated in place has to be the real one.
            is_updated = function.__name__.startswith("i") and arrays_in(operands[0])
            first = operands[0] if is_updated else mixed.meeting(*operands)
            operands = first, mixed.meeting(operands[1], first)
        if (split := next((x for x in operands if isinstance(x, Mixed)), None)) is None:
            return self.apply(function, *operands)
        if (result := mixed.in_step(function, operands)) is not NotImplemented:
            return result

        def given(plain: Any) -> Any:
            return self.apply(function, *(plain if x is split else x for x in operands))

        return self.control.dispatch(given, split)

    def now_or_later(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        """Arithmetic that raises while compiling is left to the program, which may not get here."""
        try:
            return function(*operands)
        except (ArithmeticError, ValueError):
            is_known = all(python_dtype(x) and not is_run_time(x) for x in operands)
            if not (self.is_at_run_time and operands and is_known):
                raise
            return function(functions.at_run_time(operands[0]), *operands[1:])

    def truth(self, value: Any) -> Truth:
        truth: Truth = self.control.dispatch(functions.truth, mixed.by_value(value))
        return truth

    def test(self, node: ast.expr) -> Truth:
        if isinstance(node, ast.BoolOp):
            return self.truth(
                self.short_circuit(isinstance(node.op, ast.And), node.values, self.test)
            )
        return self.truth(self.evaluate(node))

    def short_circuit(
        self, is_and: bool, nodes: Sequence[ast.expr], evaluate: Callable[[ast.expr], Any]
    ) -> Any:
        if len(nodes) == 1:
            return evaluate(nodes[0])
        # A long chain is halved, so that its branches do not nest as deep as it is long.
        split = 1 if len(nodes) <= _LONGEST_CHAIN else len(nodes) // 2
        first = self.short_circuit(is_and, nodes[:split], evaluate)
        return self.and_or(
            is_and, first, lambda: self.short_circuit(is_and, nodes[split:], evaluate)
        )

    def and_or(self, is_and: bool, first: Any, rest: Callable[[], Any]) -> Any:
        decides, others = self.truth(first), []

        def second() -> Any:
            others.append(rest())
            return others[-1]

        arms = (second, lambda: first) if is_and else (lambda: first, second)
        result = self.control.choose(decides, *arms)
        is_bool = isinstance(result, RunTimeNumber) and python_dtype(result) is BOOL
        if isinstance(decides, RunTimeNumber) and is_bool and others:
            last = others[-1]
            # `a and b` is true only where both are, and `a or b` false only where both are.
            both = [
                *decides.facts[is_and],
                *(last.facts[is_and] if isinstance(last, RunTimeNumber) else ()),
            ]
            result = RunTimeNumber(result.value)
            result.facts = ([], both) if is_and else (both, [])
        return result

    def compare(self, left: Any, ops: Sequence[ast.cmpop], rights: Sequence[ast.expr]) -> Any:
        right = self.evaluate(rights[0])
        right = right if isinstance(ops[0], ast.In | ast.NotIn) else python_range(right)
        result = self.operate(ops[0], left, right)
        if len(ops) == 1:
            return result
        return self.and_or(True, result, lambda: self.compare(right, ops[1:], rights[1:]))

    def call(self, node: ast.Call) -> Any:
        function = self.evaluate(node.func)
        if self.is_at_run_time and (loop := rewrites.of_generator(function, node)):
            return self.define(loop)()
        args = self.items(node.args)
        kwargs: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            kwargs.update(value if keyword.arg is None else {keyword.arg: value})
        return self.invoke(function, args, kwargs)

    def is_needed(self, value: Any) -> bool:
        return next(mixed.mixed_in(value), None) is not None

    def invoke(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if (result := self.call_source(function, args, kwargs)) is not NotImplemented:
            return result
        values = args[0] if len(args) == 1 else args
        is_extremum = function in (min, max) and not kwargs and isinstance(values, tuple | list)
        if is_extremum and any(is_run_time(x) or isinstance(x, Mixed) for x in values):
            return functools.reduce(functools.partial(self.extremum, function is max), values)
        if (function is pow and len(args) == 2) or (function is abs and len(args) == 1):
            return self.apply(getattr(operator, function.__name__), *args)
        call = functools.partial(self.call_plainly, function)
        if function is sum and args and isinstance(args[0], tuple | list) and not kwargs:
            return functools.reduce(
                functools.partial(self.apply, operator.add), args[0], *args[1:] or [0]
            )
        if function in (range, language.parallel, language.tiles):
            return call(self.as_ints(args, may_be_other=True), kwargs)
        if functions.makes_array_of_numbers(function, args, kwargs):
            return self.array_of(function, *args, **kwargs)
        if functions.only_holds(function):
            return call(args, kwargs)
        return self.control.dispatch(call, functions.with_fewer_choices(function, args), kwargs)

    def call_method(self, owner: Mixed, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        return self.control.dispatch(lambda x: self.invoke(getattr(x, name), args, kwargs), owner)

    def as_elements(self, value: Any, dtype: DType) -> Any:
        """Each mixed number as the element that storing it gives, one by one."""

        def convert(each: Mixed) -> Any:
            if not is_scalar(each):
                return each
            return self.control.dispatch(lambda n: as_element(n, dtype), each)

        return mixed.mapped(mixed.as_stored(value, dtype), convert)

    def array_of(self, function: Any, numbers: Any, dtype: Any = None) -> Any:
        """`np.array` of nested lists of numbers, with a branch for each dtype that it may have."""
        if dtype is not None:
            return self.control.dispatch(
                function, self.as_elements(numbers, as_dtype(dtype)), dtype
            )

        def make(common: DType) -> Any:
            return function(mixed.converted_to(common, numbers), common.numpy)

        return self.control.for_each_choice(mixed.common_dtypes(numbers), make)

    def extremum(self, is_max: bool, a: Any, b: Any) -> Any:
        if not (isinstance(a, Mixed) or isinstance(b, Mixed)):
            return mixed.extremum(is_max, a, b)
        beyond = self.truth(self.apply(operator.gt if is_max else operator.lt, b, a))
        return self.control.choose(beyond, lambda: b, lambda: a)

    def call_plainly(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """A function that is not interpreted, with arguments of one type each."""
        if function is range:
            return functions.range_steps(*args)
        if function in (enumerate, zip, reversed):
            extra = [kwargs["start"]] if "start" in kwargs else []
            strict = bool(kwargs.get("strict"))
            if sequence := functions.over_sequences(function, [*args, *extra], strict):
                return sequence
        if function is print and self.is_at_run_time:
            raise UnsupportedError(f"print {effects.ONLY_ONCE}")
        if kwargs:
            return self.call_python(function, args, kwargs)
        if functions.takes_only_values(function) or function is divmod:
            return self.now_or_later(lambda *plain: self.on_values(function, plain), args)
        return self.on_values(function, args)

    def on_values(self, function: Any, args: Sequence[Any]) -> Any:
        result = functions.on_run_time_values(function, args)
        return self.call_python(function, args, {}) if result is NotImplemented else result
