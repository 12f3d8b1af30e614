"""Evaluates expressions, but for calls."""

from __future__ import annotations

import ast
import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from loopcast._numpy.assignment import Flat
from loopcast._python import attributes, containers, functions, outside_calls, prelude, rewrites
from loopcast._python.control import Control, Truth
from loopcast._python.deferred import Deferred, call_with
from loopcast._python.heap import making
from loopcast._python.heap.census import (
    CONTAINERS,
    Growing,
    grow_if_long,
    needs_to_grow,
    suspecting,
)
from loopcast._python.kinds import arrays_in, is_scalar
from loopcast._python.proxies import Proxy, kind_of, real
from loopcast._python.source import Source
from loopcast._python.stand_ins import stand_in, type_of
from loopcast._symbolic import mixed, scalars
from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.mixed import Mixed, negation
from loopcast._symbolic.python_errors import fail_if
from loopcast._symbolic.run_time import (
    COMPARING,
    RunTimeNumber,
    converted,
    is_run_time,
    python_dtype,
    python_int,
)
from loopcast._symbolic.text import Text, as_text, is_text
from loopcast.codegen.dtypes import BOOL
from loopcast.codegen.errors import (
    InvalidTypeError,
    LoopcastError,
    MissingAttributeError,
    OutOfRangeError,
    UnsupportedError,
)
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
# Of a list whose items are told apart by branches.
_LONGEST_CHOICE = 32


class Outer(Protocol):
    """The variables around a function."""

    @property
    def scope(self) -> Any: ...
    def is_enclosed(self, name: str) -> bool: ...
    def load(self, name: str) -> Any: ...
    def load_global(self, name: str) -> Any: ...
    def store_outer(self, name: str, value: Any, is_global: bool) -> None: ...
    def import_module(self, name: str, fromlist: Sequence[str] | None, level: int) -> Any: ...


class Expressions:
    """One call of a function. If it `is_followed`, what it reads from outside is checked."""

    def __init__(self, source: Source, control: Control, outer: Outer, is_followed: bool) -> None:
        self.source, self.control, self.outer = source, control, outer
        self.trace, self.is_followed = control.trace, is_followed

    def call(self, node: ast.Call) -> Any:
        raise NotImplementedError

    def invoke(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def define(self, node: ast.FunctionDef) -> Any:
        raise NotImplementedError

    def assign(self, target: ast.expr, value: Any) -> None:
        raise NotImplementedError

    def comprehend(
        self, items: Sequence[ast.expr], clauses: list[ast.comprehension], first: Any
    ) -> Iterator[Any]:
        raise NotImplementedError

    @property
    def is_at_run_time(self) -> bool:
        """Whether the current line is inside a loop or branch of the compiled program."""
        return self.trace.scope.parent is not None

    def lookup(self, name: str) -> Any:
        if name in self.control.variables or name in self.source.locals:
            return self.control.read(name)
        is_global = name in self.source.globals
        return self.outer.load_global(name) if is_global else self.outer.load(name)

    def evaluate(self, node: ast.expr) -> Any:
        evaluate, made = self.evaluate, self.control.made
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self.lookup(name)
            case ast.Attribute(owner, name):
                return self.attribute(evaluate(owner), name)
            case ast.Subscript(owner, key):
                whole, at = evaluate(owner), evaluate(key)
                if kind_of(whole) is list and type(at) is slice:
                    return making.part(node, lambda: self.subscript(whole, at))
                return self.subscript(whole, at)
            case ast.Slice():
                parts = (node.lower, node.upper, node.step)
                return slice(*(None if part is None else evaluate(part) for part in parts))
            case ast.Tuple(items):
                return tuple(self.items(items))
            case ast.List(items) if any(type(item) is ast.Starred for item in items):
                return making.joined(node, [*map(self.spread, items)])
            case ast.List(items):
                return making.display(node, list, self.items(items))
            case ast.Set(items):
                return making.display(node, set, self.items(items))
            case ast.Dict(keys, values):
                return making.display(node, dict, self.entries(keys, values))
            case ast.BinOp(left, op, right):
                a, b = evaluate(left), evaluate(right)
                if list in (type(a), type(b)):
                    return making.operate(node, a, b, lambda: self.operate(op, a, b))
                if kind_of(a) in (set, dict) and kind_of(b) in CONTAINERS:
                    return making.combine(node, kind_of(a), lambda: self.operate(op, a, b))
                return self.operate(op, a, b)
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
            case ast.NamedExpr(target, assigned):
                self.assign(target, result := evaluate(assigned))
                return result
            case ast.GeneratorExp(item, clauses):
                first = self.present(evaluate(clauses[0].iter))
                return made(x for (x,) in self.comprehend([item], clauses, first))
            case ast.ListComp() | ast.SetComp() | ast.DictComp():
                return self.comprehension(node)
            case ast.JoinedStr(pieces):
                return self.format(_join, *map(evaluate, pieces))
            case ast.FormattedValue(item, conversion, style):
                return self.format(_format, evaluate(item), conversion, style and evaluate(style))
        raise UnsupportedError(f"{type(node).__name__} is not supported; move it to the caller")

    def items(self, nodes: Sequence[ast.expr]) -> list[Any]:
        return [item for node in nodes for item in self.spread(node)]

    def spread(self, node: ast.expr) -> Any:
        """The items that one part of a display or of a call's arguments gives."""
        if not isinstance(node, ast.Starred):
            return [self.evaluate(node)]
        value = self.present(self.evaluate(node.value))
        return value if isinstance(value, Growing) else list(value)

    def entries(
        self, keys: Sequence[ast.expr | None], values: Sequence[ast.expr]
    ) -> list[tuple[Any, Any]]:
        found: list[tuple[Any, Any]] = []
        for key, value in zip(keys, values, strict=True):
            if key is None:
                found += dict(containers.shallow(self.evaluate(value))).items()
            else:
                found.append((self.resolve(self.evaluate(key)), self.evaluate(value)))
        return found

    def comprehension(self, node: ast.ListComp | ast.SetComp | ast.DictComp) -> Any:
        first = self.present(self.evaluate(node.generators[0].iter))
        kind: type = {ast.ListComp: list, ast.SetComp: set, ast.DictComp: dict}[type(node)]

        def unrolled() -> Any:
            if isinstance(node, ast.DictComp):
                pairs = self.comprehend([node.key, node.value], node.generators, first)
                return {self.resolve(key): value for key, value in pairs}
            return kind([x for (x,) in self.comprehend([node.elt], node.generators, first)])

        def fill(made: Any) -> None:
            self.invoke(self.define(rewrites.as_loops(node)), [made, first], {})

        return making.make(node, kind, unrolled, fill, making.is_long(first))

    def format(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Make text, in the epilogue if it shows numbers that differ from call to call."""
        if not self.is_followed:
            return function(*args, **kwargs)
        return outside_calls.call_later(function, *args, **kwargs)

    def derived(self, result: Any, original: Any) -> Any:
        return self.trace.state.derive_text(result, original) if self.is_followed else result

    def resolve(self, value: Any) -> Any:
        """The real value of one that was left to the epilogue. Any other is itself."""
        return self.trace.state.resolve(value) if isinstance(value, Deferred) else value

    def is_needed(self, value: Any) -> bool:
        if isinstance(value, tuple | list):
            return any(map(self.is_needed, value))
        return next(mixed.mixed_in(value), None) is not None or containers.is_sequence(value)

    # Attributes and subscripts

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Mixed):
            return self.attribute_of_mixed(owner, name)
        if name == "__class__":
            return stand_in(type)(owner)
        if isinstance(owner, Deferred):
            return outside_calls.call_later(getattr, owner, name)
        if isinstance(owner, Text) and owner._source:
            return functools.partial(_call_method, getattr(owner.stands_for, name), owner)
        if (followed := attributes.followed(owner, name)) is not None:
            return attributes.get(followed, name)
        found = stand_in(getattr(owner, name))
        return self.control.made(found) if isinstance(found, Flat) else found

    def attribute_of_mixed(self, owner: Mixed, name: str) -> Any:
        if mixed.is_optional(owner):
            if hasattr(None, name):
                return self.control.dispatch(self.attribute, owner, name)
            cause = f"'NoneType' object has no attribute {name!r}"
            return self.attribute(self.present(owner, cause, MissingAttributeError), name)
        # Only arrays and NumPy's scalars have a dtype or methods. On any other path Python raises.
        having = {v: c for v, c in owner.choices.items() if name in dir(type_of(c.value))}
        for variant, choice in owner.choices.items():
            if variant not in having:
                cause = f"{variant} has no attribute {name!r}"
                fail_if(converted(choice.flag, BOOL), cause, MissingAttributeError)
        if not having:
            raise MissingAttributeError(cause)
        if not isinstance(owner := mixed.mixed(having), Mixed):
            return self.attribute(owner, name)

        def method(*args: Any, **kwargs: Any) -> Any:
            return self.control.dispatch(
                lambda plain: self.invoke(getattr(plain, name), [*args], kwargs), owner
            )

        if callable(getattr(np.ndarray, name, None)):
            return method
        return self.control.dispatch(lambda plain: self.attribute(plain, name), owner)

    def present(
        self,
        value: Any,
        cause: str = "'NoneType' object is not iterable",
        error: type[LoopcastError] = InvalidTypeError,
    ) -> Any:
        """For a use that None does not have: an optional's value, or else the program raises."""
        if not mixed.is_optional(value):
            return value
        is_none, present = mixed.split_none(value)
        self.trace.scope.refuse(converted(is_none, BOOL).read(), cause, error, guards_memory=True)
        return present

    def call_special(self, owner: Any, name: str, *args: Any) -> Any:
        if name.startswith("__r") and args and isinstance(args[0], TracedArray):
            operand = outside_calls.as_operand(owner)
            if operand is not owner:
                return getattr(operand, name)(*args)
        return attributes.call_special(owner, name, *args)

    def as_ints(self, value: Any, may_be_other: bool = False) -> Any:
        """For subscripts and limits: each mixed integer as a plain one, so views stay views."""

        def as_int(each: Mixed) -> Any:
            if not (may_be_other or all(v.category == 1 and v.shape is None for v in each.choices)):
                return each
            return self.control.dispatch(lambda n: python_int(scalars.as_index(n, "a limit")), each)

        return mixed.mapped(mixed.by_value(value, keeps_category=True), as_int)

    def subscript(self, owner: Any, key: Any) -> Any:
        if isinstance(owner, Deferred):
            return outside_calls.call_later(operator.getitem, owner, key)
        if isinstance(owner, Growing):
            return owner.__getitem__(self.resolve(key))
        is_array = _is_array(owner)
        key = self.as_ints(containers.opened(key, is_index=True) if is_array else self.resolve(key))
        if isinstance(owner, Mixed) and is_scalar(key):
            owner = mixed.for_elements(owner)
        if isinstance(owner, Mixed):
            return self.control.dispatch(self.subscript, owner, key)
        with suspecting(owner, key) if type(owner) in CONTAINERS else contextlib.nullcontext():
            return self.control.dispatch(functools.partial(self.item, owner), key)

    def item(self, owner: Any, key: Any) -> Any:
        if attributes.is_overridden(owner, "__getitem__"):
            return attributes.call_special(owner, "__getitem__", key)
        if (
            isinstance(owner, Proxy)
            and isinstance(real(owner), type)
            and not hasattr(type(owner), "__getitem__")
        ):
            return owner  # a generic class
        if is_text(owner) and _is_run_time_key(key):
            owner = as_text(owner)
        if is_run_time(key) and containers.is_sequence(owner):
            grow_if_long(owner, _LONGEST_CHOICE)
            owner = list(owner)
        is_number = isinstance(owner, tuple | list) and type(key) is int
        if is_number and not -len(owner) <= key < len(owner):
            raise OutOfRangeError(f"index {key} is out of range for {len(owner)} items")
        if isinstance(owner, tuple | list) and not owner and is_run_time(key):
            raise OutOfRangeError(f"the {type(owner).__name__} is empty, so no index is in range")
        if not (isinstance(owner, tuple | list) and is_run_time(key)):
            return self.derived(owner[key], owner) if type(key) is slice else owner[key]
        # Choosing between arrays copies them, which unrolling saves.
        index, unrolling = scalars.as_index(key, "an index"), self.trace.unrolling
        is_counted = index.symbols.issubset({*self.trace.guards.loops, *self.trace.guards.example})
        if arrays_in(owner) and is_counted and unrolling and unrolling.is_shorter_than(len(owner)):
            raise UnsupportedError("a loop's variable chooses between arrays; stack them into one")
        if len(owner) > _LONGEST_CHOICE:
            needs_to_grow(owner)
        if len(owner) > 2 * _LONGEST_CHOICE and arrays_in(owner):
            raise UnsupportedError("the program cannot choose between so many arrays; stack them")
        place = python_int(self.trace.scope.position(index, Index.of(len(owner)), 0))

        def among(low: int, high: int) -> Any:
            if high - low <= 1:
                return owner[low]
            middle = (low + high) // 2
            halves = (lambda: among(low, middle), lambda: among(middle, high))
            return self.control.choose(functions.truth(place < middle), *halves)

        return among(0, len(owner))

    # Operators

    def operate(self, op: ast.AST, *operands: Any) -> Any:
        if isinstance(op, ast.In | ast.NotIn):
            found = self.is_among(*map(self.resolve, operands))
            return found if isinstance(op, ast.In) else negation(found)
        if isinstance(op, ast.Is | ast.IsNot):
            same = self.is_same(*operands)
            return same if isinstance(op, ast.Is) else negation(same)
        return self.apply(getattr(operator, f"__{OPERATOR_NAMES[type(op)]}__"), *operands)

    def is_among(self, value: Any, collection: Any) -> Truth:
        if isinstance(collection := self.present(collection), Growing):
            return self.truth(collection._contains(value))
        if attributes.is_overridden(collection, "__contains__"):
            return self.truth(attributes.call_special(collection, "__contains__", value))
        if functions.is_picked(value) or isinstance(value, Mixed):
            collection = containers.shallow(collection)
        found: Truth = self.control.dispatch(functions.is_among, value, collection)
        return found

    def is_same(self, a: Any, b: Any) -> Truth:
        a, b = (
            self.resolve(x) if isinstance(x, Deferred) and not x._is_pure else x for x in (a, b)
        )
        if (a is None) != (b is None) and mixed.is_optional(tested := b if a is None else a):
            return mixed.split_none(tested)[0]
        if mixed.is_optional(a) or mixed.is_optional(b):
            return a is b or self.truth(self.control.dispatch(self.is_same, a, b))
        if isinstance(a, Growing) and isinstance(b, Growing):
            return self.truth(python_int(a._handle) == python_int(b._handle))
        is_pair = a is not b and bool(arrays_in(a) and arrays_in(b))
        if is_pair and any(x.storage.home or x.storage.shown for x in arrays_in((a, b))):
            raise UnsupportedError(
                "`is` cannot tell apart arrays that the program has chosen or kept in a container; "
                "compare their indices"
            )
        if isinstance(a, bool) or isinstance(b, bool):
            same: Truth = self.control.dispatch(functions.is_same, a, b)
            return same
        return functions.is_same(a, b) or (self.is_followed and attributes.is_identical(a, b))

    def apply(self, function: Callable[..., Any], *operands: Any) -> Any:
        """One of Python's operators."""
        if function in (operator.eq, operator.ne) and (array := _beside_none(operands)) is not None:
            differs = function is operator.ne
            return differs if array.is_scalar else np.full_like(array, differs, bool)[()]
        if function in COMPARING and all(isinstance(x, tuple) for x in operands):  # noqa: SIM102
            if any(functions.is_picked((*x,)) for x in operands):
                return self.compare_tuples(function, *operands)
        if kind_of(operands[0]) in CONTAINERS and isinstance(operands[-1], Growing):
            needs_to_grow(operands[0])
            if function.__name__.startswith("i"):  # Python would make a new one in its place
                operands[-1]._refuse()
        if any(map(_is_array, operands)):
            operands = tuple(x if isinstance(x, Mixed) else containers.opened(x) for x in operands)
            if isinstance(operands[-1], Proxy):
                operands = (*operands[:-1], outside_calls.as_operand(operands[-1]))
        elif function in _ON_TEXT and any(isinstance(x, str) for x in operands):
            return self.format(_ON_TEXT[function], *operands)
        elif any(isinstance(x, Deferred) for x in operands):
            return self.format(_ON_TEXT.get(function, function), *operands)
        if (result := attributes.apply_overridden(function, operands)) is not NotImplemented:
            return result
        if any(isinstance(operand, Mixed) for operand in operands):
            return self.apply_to_mixed(function, operands)
        if written := prelude.operator_written_out(function, operands):
            return self.invoke(written, [*operands], {})
        has_container = any(kind_of(x) in CONTAINERS for x in operands)
        with suspecting(*operands) if has_container else contextlib.nullcontext():
            return self.now_or_later(function, operands)

    def compare_tuples(self, function: Any, a: tuple[Any, ...], b: tuple[Any, ...]) -> Any:
        """The first items that differ decide."""
        if not (a and b):
            return function(len(a), len(b))

        def by_first() -> Any:
            is_equality = function in (operator.eq, operator.ne)
            return (
                function is operator.ne
                if is_equality
                else self.truth(self.apply(function, a[0], b[0]))
            )

        is_tie = a[0] is b[0] or self.truth(self.apply(operator.eq, a[0], b[0]))
        return self.control.choose(
            is_tie, lambda: self.compare_tuples(function, a[1:], b[1:]), by_first
        )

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
        for name in ("__bool__", "__len__") if isinstance(value, Proxy) else ():
            if hasattr(type(value), name):
                return self.truth(attributes.call_special(value, name))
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
            if (last := others[-1]) is (not is_and):
                return last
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
        result = self.operate(ops[0], left, right)
        if len(ops) == 1:
            return result
        return self.and_or(True, result, lambda: self.compare(right, ops[1:], rights[1:]))


_ON_TEXT: dict[object, Callable[..., Any]] = {
    operator.add: operator.add,
    operator.iadd: operator.add,
    operator.mod: operator.mod,
}
_CONVERSIONS: dict[int, Callable[[Any], str]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


def _is_array(value: Any) -> bool:
    return isinstance(value, TracedArray | np.ndarray) and not isinstance(value, Proxy)


def _join(*pieces: str) -> str:
    return "".join(pieces)


def _format(value: Any, conversion: int, style: str | None) -> str:
    return format(_CONVERSIONS[conversion](value) if conversion > 0 else value, style or "")


def _is_run_time_key(key: Any) -> bool:
    parts = (key.start, key.stop, key.step) if isinstance(key, slice) else (key,)
    return any(map(is_run_time, parts))


def _call_method(method: Any, text: Text, /, *args: Any, **kwargs: Any) -> Any:
    """One of a string from outside, which the prologue has."""
    return outside_calls.query(method.__name__, call_with, method, (text, *args), kwargs)


def _beside_none(operands: Sequence[Any]) -> Any:
    """The array, if the other operand is None."""
    others = [x for x in operands if x is not None]
    return others[0] if len(others) == 1 and isinstance(others[0], TracedArray) else None
