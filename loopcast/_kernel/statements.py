"""Runs the statements of a kernel."""

from __future__ import annotations

import ast
import inspect
import operator
from collections import ChainMap
from collections.abc import Mapping, Sequence
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from loopcast._kernel import functions, language, loops
from loopcast._kernel.control import Control, Truth
from loopcast._kernel.expressions import OPERATOR_NAMES, Expressions, python_range
from loopcast._kernel.kernel_scope import KernelScope, NeedsHostError
from loopcast._kernel.loops import Loop, Steps
from loopcast._kernel.slots import Hidden, Variable, Variables, is_scalar
from loopcast._kernel.source import Source, assigned_in, contains, source_of
from loopcast._kernel.totals import reducer_of
from loopcast._trace import context, number_calls, scalars, trees
from loopcast._trace.array import TracedArray
from loopcast._trace.run_time import RunTimeNumber
from loopcast._trace.stand_ins import is_numpys
from loopcast.codegen.errors import InvalidTypeError, InvalidValueError, LoopcastError, RaceError, UnsupportedError

# A loop that is written with no more trips than this is unrolled, so that its index is a constant.
_MOST_UNROLLED = 4
_DEEPEST_CALL = 24
_LIBRARY = "loopcast.kernels"
_INSTEAD = {
    ast.With: "move it outside the kernel",
    ast.Try: "test the condition with if",
    ast.Raise: "check before the loop, or set a flag in an array",
    ast.Assert: "check before the loop, or set a flag in an array",
    ast.Global: "pass the value in, and return the new one",
    ast.Nonlocal: "pass the value in, and return the new one",
    ast.Import: "import at the top of the file",
    ast.ImportFrom: "import at the top of the file",
    ast.Match: "use if and elif",
    ast.Delete: "leave it out",
    ast.ClassDef: "define it outside the kernel",
}


class _Inner(NamedTuple):
    """A function that is defined inside a kernel."""

    source: Source
    signature: inspect.Signature
    around: _Statements


class _Enclosing(Mapping[str, Any]):
    """The variables of the function around another, as they are whenever they are read."""

    def __init__(self, control: Control) -> None:
        self._control = control

    def __getitem__(self, name: str) -> Any:
        return self._control.variables[name]

    def __iter__(self) -> Any:
        return (name for name in self._control.variables if isinstance(name, str))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def interpret(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], caller: Control | None = None
) -> Any:
    if isinstance(function, _Inner):
        source, signature, around = function
        outer = ChainMap(_Enclosing(around.control), around.outer)  # type: ignore[arg-type]
    elif isinstance(function, FunctionType) and (found := source_of(function.__code__)):
        source, signature = found, inspect.signature(function, follow_wrapped=False)
        outer = ChainMap(_closure(function), function.__globals__)
    else:
        raise UnsupportedError(
            f"the source of {getattr(function, '__name__', function)} is not available; a kernel is "
            "a function written with def, in a file or a notebook cell"
        )
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise InvalidTypeError(f"{source.tree.name}: {error}") from None
    bound.apply_defaults()
    trace = context.current()
    variables: Variables = dict.fromkeys((Hidden.SKIPS, Hidden.STOPS, Hidden.RETURNS), False)
    control = Control(source.tree.name, {**variables, **bound.arguments}, caller)  # type: ignore[dict-item]
    if control.depth > _DEEPEST_CALL:
        raise UnsupportedError(f"{source.tree.name} calls itself too deeply; write it as a loop")
    position = trace.position
    try:
        return _Statements(source, control, outer).run()
    except LoopcastError as error:
        # A mistake in the call of a library kernel lies in the caller's line.
        if not str(outer.get("__name__")).startswith(_LIBRARY):
            error.position = error.position or trace.position
        raise
    except Exception as error:
        if trace.position and not hasattr(error, "__notes__"):
            error.add_note("at {}:{}: {}".format(*trace.position))
        raise
    finally:
        trace.position = position


def _closure(function: FunctionType) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if cell != type(cell)()}


class _Statements(Expressions):
    def run(self) -> Any:
        body = self.source.tree.body
        # Falling off the end is a return too, unless no path does.
        self.block(body)
        if self.control.variables[Hidden.RETURNS] is not True and not _always_returns(body):
            if self.control.variables.get(Hidden.RESULT) is not None:
                raise UnsupportedError("the function returns a value on only some paths; end it with a return")
        return self.control.variables.get(Hidden.RESULT)

    def call_python(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if is_numpys(function):
            return number_calls.call(function, *map(python_range, args), **kwargs)
        if isinstance(function, trees.Wrapper):
            function = function.__wrapped__
        if isinstance(function, MethodType) and self.is_interpreted(function.__func__):
            function, args = function.__func__, [function.__self__, *args]
        if self.is_interpreted(function):
            return interpret(function, args, kwargs, self.control)
        takes_ranges = function in (language.parallel, language.tiles)
        return function(*(args if takes_ranges else map(python_range, args)), **kwargs)

    def is_interpreted(self, function: Any) -> bool:
        if not isinstance(function, FunctionType):
            return isinstance(function, _Inner)
        module = str(function.__globals__.get("__name__"))
        is_foreign = trees.is_library(module) and not module.startswith(_LIBRARY)
        return not is_foreign and source_of(function.__code__) is not None

    def block(self, body: Sequence[ast.stmt]) -> None:
        for number, statement in enumerate(body, 1):
            self.trace.position = self.source.position(statement)
            self.statement(statement)
            if (skips := self.control.variables[Hidden.SKIPS]) is not False:
                if rest := body[number:]:
                    live = self.source.live_after[rest[-1]] | self.source.live_at_jump[statement]
                    self.control.branch(rest[0], skips, lambda: None, lambda: self.resume(rest), live)  # noqa: B023
                return

    def resume(self, body: Sequence[ast.stmt]) -> None:
        """On a path that has not jumped."""
        self.control.variables.update(dict.fromkeys((Hidden.SKIPS, Hidden.STOPS, Hidden.RETURNS), False))
        self.block(body)

    def statement(self, node: ast.stmt) -> None:
        control = self.control
        match node:
            case ast.Expr(value):
                self.evaluate(value)
            case ast.Assign(targets, value):
                result = self.evaluate(value)
                for target in targets:
                    self.assign(target, result)
            case ast.AnnAssign(target, _, value):
                if value is not None:
                    self.assign(target, self.evaluate(value))
            case ast.AugAssign():
                self.update(node)
            case ast.If(test, then, otherwise):
                arms = (lambda: self.block(then), lambda: self.block(otherwise))
                control.branch(node, self.test(test), *arms, self.source.live_after[node])
            case ast.For() | ast.While():
                self.loop(node)
            case ast.Break() | ast.Continue():
                control.variables.update({Hidden.SKIPS: True, Hidden.STOPS: isinstance(node, ast.Break)})
            case ast.Return(value):
                result = None if value is None else self.evaluate(value)
                flags = dict.fromkeys((Hidden.SKIPS, Hidden.STOPS, Hidden.RETURNS), True)
                control.variables.update({**flags, Hidden.RESULT: result})
            case ast.FunctionDef():
                control.variables[node.name] = self.define(node)
            case ast.Assert(test, message) if isinstance(holds := self.test(test), bool):
                assert holds, "" if message is None else self.evaluate(message)
            case ast.Raise(ast.expr() as error) if not self.is_at_run_time:
                raise self.evaluate(error)
            case ast.Pass():
                pass
            case _:
                word = type(node).__name__.lower().removesuffix("def").removesuffix("from")
                where = " on values that are known only at run time" * (word in ("raise", "assert"))
                instead = _INSTEAD.get(type(node), "move it outside the kernel")
                raise UnsupportedError(f"`{word}` is not supported in a kernel{where}; {instead}")

    def define(self, node: ast.FunctionDef) -> _Inner:
        if node.decorator_list:
            raise UnsupportedError("a function inside a kernel cannot have decorators; leave them out")
        stub = ast.copy_location(ast.Lambda(node.args, ast.Constant(None)), node)
        signature = inspect.signature(self.evaluate(ast.fix_missing_locations(stub)))
        return _Inner(self.source.inner(node), signature, self)

    # Assignment

    def assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                array = value.value if isinstance(value, RunTimeNumber) else value
                if isinstance(array, TracedArray):
                    self.trace.scope.name(array.storage, name)
                self.control.variables[name] = value
            case ast.Tuple(targets) | ast.List(targets):
                self.unpack(targets, list(python_range(value)))
            case ast.Subscript(owner, key):
                self.writable(self.evaluate(owner))[self.evaluate(key)] = value
            case _:
                raise UnsupportedError("an attribute cannot be assigned in a kernel; return the value")

    def unpack(self, targets: Sequence[ast.expr], values: list[Any]) -> None:
        for number, target in enumerate(targets):
            if isinstance(target, ast.Starred) and len(values) >= len(targets) - 1:
                end = len(values) - (len(targets) - number - 1)
                values[number:end] = [values[number:end]]
        if len(values) != len(targets):
            raise InvalidValueError(f"{len(values)} values cannot be unpacked into {len(targets)}")
        for target, value in zip(targets, values, strict=True):
            self.assign(target.value if isinstance(target, ast.Starred) else target, value)

    def writable(self, owner: Any) -> Any:
        if not (isinstance(owner, TracedArray) or self.control.may_change(owner)):
            kind = "constant array" if isinstance(owner, np.ndarray) else type(owner).__name__
            raise UnsupportedError(f"a {kind} cannot change inside a loop or branch; use np.zeros")
        return owner

    def update(self, node: ast.AugAssign) -> None:
        in_place = getattr(operator, f"__i{OPERATOR_NAMES[type(node.op)]}__")
        if isinstance(node.target, ast.Subscript):
            owner, key = self.writable(self.evaluate(node.target.value)), self.evaluate(node.target.slice)
            owner[key] = in_place(owner[key], self.evaluate(node.value))
            return
        old = self.evaluate(node.target)
        if isinstance(old, list | dict | set | np.ndarray):
            self.writable(old)
        self.assign(node.target, in_place(old, self.evaluate(node.value)))

    # Loops

    def loop(self, node: ast.For | ast.While) -> None:
        control, live = self.control, self.source.live_at_head[node]
        assigned: set[Variable] = set(assigned_in([node]))
        stops = contains(node.body, (ast.Break, ast.Return))
        assigned |= {Hidden.STOPS, Hidden.RETURNS, Hidden.RESULT} if stops else set()
        if isinstance(node, ast.While):

            def test() -> Truth:
                stopped = control.variables[Hidden.STOPS]
                return functions.truth(control.choose(node, stopped, lambda: False, lambda: self.test(node.test)))

            def body() -> None:
                self.iteration(node)

            loops.serial_statement(control, lambda: control.while_loop(test, body, assigned, live), live)
        else:
            self.for_loop(node, Loop(_names(node.target, 1)[0], lambda item: self.iteration(node, item), assigned, live), stops)
        stopped, returned = control.variables[Hidden.STOPS], control.variables[Hidden.RETURNS]
        if not contains(node.body, (ast.Return,)):
            returned = control.variables[Hidden.RETURNS] = False
        control.variables.update({Hidden.SKIPS: returned, Hidden.STOPS: returned})
        if node.orelse:
            after = self.source.live_after[node]
            control.branch(node.orelse[0], stopped, lambda: None, lambda: self.resume(node.orelse), after)

    def iteration(self, node: ast.For | ast.While, item: Any = None) -> None:
        self.trace.position = self.source.position(node)
        if isinstance(node, ast.For):
            self.assign(node.target, item)
        self.resume(node.body)
        self.control.variables[Hidden.SKIPS] = False

    def for_loop(self, node: ast.For, loop: Loop, stops: bool) -> None:
        control, iterable = self.control, self.evaluate(node.iter)
        if isinstance(iterable, language.Points):
            self.grid_loop(node, language.grid_of(iterable), loop, stops)
            return
        if (sequence := functions.indexed(iterable)) is None:
            self.unrolled(node, list(iterable), loop)
            return
        steps, item = sequence
        trips = steps.trips.constant
        if loops.is_empty(steps) or (trips is not None and trips <= _MOST_UNROLLED):
            numbers = (scalars.size(steps.start + n * steps.step) for n in range(trips or 0))
            self.unrolled(node, list(numbers), loop._replace(body=lambda n: loop.body(item(n))))
            return
        each = loop._replace(body=lambda number: loop.body(item(number)))

        def going() -> Truth:
            return functions.negation(control.variables[Hidden.STOPS])

        def statement() -> None:
            if stops:
                loops.breakable_loop(control, steps, each, going)
            else:
                loops.for_loop(control, steps, each)

        loops.serial_statement(control, statement, loop.live)

    def unrolled(self, node: ast.For, items: Sequence[Any], loop: Loop) -> None:
        for item in items:
            stopped = self.control.variables[Hidden.STOPS]
            self.control.branch(node, stopped, lambda: None, lambda: loop.body(item), loop.live)  # noqa: B023

    def grid_loop(self, node: ast.For, grid: language.Grid, loop: Loop, stops: bool) -> None:
        control, scope, dimensions = self.control, self.trace.scope, grid.steps()
        if stops:
            raise UnsupportedError("a loop over lc.parallel or lc.tiles cannot end early; use continue")
        if any(map(loops.is_empty, dimensions)):
            return
        # A dimension of one point is no loop.
        names = _names(node.target, len(dimensions))
        looped = [d for d, steps in enumerate(dimensions) if steps.is_tiled or steps.trips != 1]

        def body(items: Sequence[Any]) -> None:
            given = dict(zip(looped, items, strict=True))
            point = tuple(given[d] if d in given else scalars.size(s.start) for d, s in enumerate(dimensions))
            loop.body(point[0] if grid.is_bare else point)

        def nest(items: tuple[Any, ...]) -> None:
            if len(items) == len(looped):
                body(items)
                return
            d = looped[len(items)]
            inner = loop._replace(name=names[d], body=lambda item: nest((*items, item)))
            loops.for_loop(control, dimensions[d], inner)

        if not looped or (isinstance(scope, KernelScope) and scope.is_parallel):
            nest(())
        elif isinstance(scope, KernelScope):
            raise NeedsHostError
        else:
            steps: list[Steps] = [dimensions[d] for d in looped]
            loops.parallel_loop(control, steps, [names[d] for d in looped], body, self.totals(node))

    def totals(self, node: ast.For) -> dict[str, str]:
        """The variables that carry from one iteration to another, which only a total may do."""
        found, variables = {}, self.control.variables
        plainly = assigned_in(n for n in ast.walk(node) if isinstance(n, ast.Assign | ast.For))
        for name in sorted(assigned_in([node]) & self.source.live_at_head[node]):
            value = variables.get(name)
            if isinstance(value, TracedArray) and not value.is_scalar and name not in plainly:
                continue  # it is updated in place
            reducer = reducer_of(name, node, self.evaluate)
            if isinstance(reducer, str) and is_scalar(value):
                found[name] = reducer
            elif name in variables or name in self.source.live_after[node]:
                writer = next(n for n in ast.walk(node) if isinstance(n, ast.Name) and n.id == name and isinstance(n.ctx, ast.Store))
                other = "after the loop" if isinstance(reducer, str) or reducer is writer else f"in line {reducer.lineno}"
                raise RaceError(
                    f"iterations of the parallel loop in line {node.lineno} race: each assigns {name} "
                    f"here, and it is used {other}; only a total such as {name} += x or "
                    f"{name} = max({name}, x) may do that, so use range or store to an array",
                    self.source.position(writer),
                )
        return found


def _names(target: ast.expr, count: int) -> list[str]:
    parts = target.elts if isinstance(target, ast.Tuple) and len(target.elts) == count else [target] * count
    return [part.id if isinstance(part, ast.Name) else "i" for part in parts]


def _always_returns(body: Sequence[ast.stmt]) -> bool:
    match body[-1:]:
        case [ast.If(_, then, otherwise)]:
            return _always_returns(then) and _always_returns(otherwise)
        case [ast.While(ast.Constant(True), inner)]:
            return not contains(inner, (ast.Break,))
        case [ast.For(orelse=otherwise) | ast.While(orelse=otherwise) as loop]:
            return _always_returns(otherwise) and not contains(loop.body, (ast.Break,))
    return any(isinstance(statement, ast.Return | ast.Raise) for statement in body)
