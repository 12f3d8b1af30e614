"""Runs a function from its source, and the functions that it defines."""

from __future__ import annotations

import ast
import contextlib
import inspect
from collections.abc import Iterator, Mapping, Sequence
from types import FunctionType
from typing import Any

from loopcast._python import prelude, purity, rewrites
from loopcast._python.closures import Closure, bind_arguments
from loopcast._python.control import TOO_DEEP, Control
from loopcast._python.deferred import throw
from loopcast._python.expressions import Outer
from loopcast._python.handlers import check_error_modes
from loopcast._python.heap import algorithms, old_draws
from loopcast._python.heap.census import may_be_cured
from loopcast._python.heap.pools import has_heap
from loopcast._python.inner import InnerFunction
from loopcast._python.iteration import Iteration
from loopcast._python.kinds import JUMP_FLAGS, Hidden, Unassigned, Variables
from loopcast._python.reading import source_of
from loopcast._python.recursion import Recursion
from loopcast._python.source import Source, contains, elif_chain, free_in
from loopcast._symbolic import context, frames
from loopcast.codegen.errors import LoopcastError, UnsupportedError

_DEEPEST_CALL = 24
# Of the calls that a function makes of itself, on numbers that are known while compiling.
_MOST_INLINED = 64
# Their functions stand for operators and methods, whose errors are those of the user's line.
_WRITTEN_OUT = (prelude.__name__, algorithms.__name__, old_draws.__name__)
_OWN_SOURCES = (
    "loopcast.kernels",
    "loopcast.plugins._cases",
    "loopcast._pandas.loops",
    *_WRITTEN_OUT,
)
_NO_SOURCE = Source(
    rewrites.of_lambda(ast.Lambda(rewrites.no_arguments(), ast.Constant(0))), "", ()
)


def call_function(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call a real function under the current trace. It is the library's, or a plug-in's."""
    with new_frame(is_followed=False).running() as frame:
        return frame.invoke(function, [*args], kwargs)


def new_frame(is_followed: bool) -> Frame:
    """One in no function, from which to call one."""
    return Frame(_NO_SOURCE, context.current().interpreter, Closure(new_frame), is_followed)


class Frame(Iteration):
    """It is also what the functions and comprehensions that it defines have around them."""

    def __init__(self, source: Source, caller: Any, outer: Outer, is_followed: bool) -> None:
        variables: Variables = dict.fromkeys(JUMP_FLAGS, False)
        variables.update({Unassigned(name): True for name in source.locals})
        control = Control(source.tree.name, variables, caller and caller.control)
        super().__init__(source, control, outer, is_followed)

    @contextlib.contextmanager
    def running(self) -> Iterator[Frame]:
        trace, caller, position = self.trace, self.trace.interpreter, self.trace.position
        trace.interpreter = self
        try:
            with self.control.called_by(caller.control if caller else None):
                yield self
        finally:
            trace.interpreter, trace.position = caller, position

    def is_interpreted(self, function: Any) -> bool:
        if type(function) is not FunctionType:
            return type(function) is InnerFunction
        is_own = purity.module_of(function).startswith(_OWN_SOURCES)
        is_plugins = not self.is_followed and purity.is_users(function)
        return (is_own or is_plugins) and source_of(function.__code__) is not None

    def interpret(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        outer: Closure | Frame
        if type(function) is InnerFunction:
            source, signature, outer = function._parts
        else:
            outer = Closure(function)
            if (found := source_of(outer.code)) is None:
                return outer.run([*map(self.resolve, args)], kwargs)
            source, signature = found, outer.signature(len(args))
            if outer.module in _WRITTEN_OUT:
                source = source.placed_at(self.trace.position)
        arguments = bind_arguments(source.tree.name, signature, args, kwargs)
        census, around, key = self.trace.census, self.control.around, source.tree

        def run(given: Mapping[Any, Any]) -> Any:
            return self.inline(source, outer, given)

        for recursion in around.recursions:
            if recursion.function is function:
                return recursion.again(self.control, arguments)
        if not has_heap() or key in census.inlined:
            return run(arguments)
        if key in census.recursive:
            try:
                return Recursion(function, self.control, run).call(arguments)
            except UnsupportedError as error:
                if not may_be_cured(error):
                    raise
                error.position = error.position or self.trace.position
                census.inlined[key] = error
                census.start_again()
        if (depth := dict(around.calls).get(function_key := id(function))) is not None:
            around.call_counts[key] += 1
            if depth < len(around.made) or around.call_counts[key] > _MOST_INLINED:
                census.recursive.add(key)
                census.start_again()
        around.calls.append((function_key, len(around.made)))
        try:
            return run(arguments)
        finally:
            around.calls.pop()

    def inline(self, source: Source, outer: Closure | Frame, arguments: Mapping[str, Any]) -> Any:
        frame = Frame(source, self, outer, outer.is_followed)
        if frame.control.depth > _DEEPEST_CALL:
            census, cause = self.trace.census, f"{source.tree.name} calls itself too deeply"
            why = census and census.inlined.get(source.tree)
            raise why or UnsupportedError(f"{cause} for this back end; write it as a loop")
        for name, value in arguments.items():
            frame.control.write(name, value)
        with frame.running():
            return frame.run_locating_errors(getattr(outer, "module", ""))

    def run_locating_errors(self, module: str) -> Any:
        trace = self.trace
        try:
            return self.run()
        except LoopcastError as error:
            # A mistake in the call of a library kernel lies in the caller's line.
            if not module.startswith(_OWN_SOURCES):
                error.position = error.position or trace.position
            raise
        except RecursionError:
            raise UnsupportedError(TOO_DEEP, trace.position) from None
        except Exception as error:
            if trace.position and not type(error).__module__.startswith("loopcast."):
                frames.call_from(trace.position)(throw, [error], {})  # for the traceback
            raise

    def run(self) -> Any:
        if self.is_followed:
            check_error_modes()  # which a decorator may have set
        body = self.source.tree.body
        self.block(body)
        variables = self.control.variables
        may_fall_off = variables[Hidden.RETURNS] is not True and not _always_returns(body)
        if may_fall_off and (result := variables.get(Hidden.RESULT)) is not None:
            return self.control.choose(variables[Hidden.RETURNS], lambda: result, lambda: None)
        return variables.get(Hidden.RESULT)

    # Inner functions

    def define(self, node: ast.FunctionDef) -> Any:
        decorators = list(map(self.evaluate, node.decorator_list))
        if not self.is_at_run_time:
            self.control.capture(free_in(node))
        function = InnerFunction(self.source.inner(node), self._signature(node.args), self)
        for decorator in reversed(decorators):
            function = self.invoke(decorator, [function], {})
        return function

    def _signature(self, args: ast.arguments) -> inspect.Signature:
        kinds, empty = inspect.Parameter, inspect.Parameter.empty
        positional: list[tuple[ast.arg, Any]] = [
            (arg, kinds.POSITIONAL_ONLY) for arg in args.posonlyargs
        ]
        positional += [(arg, kinds.POSITIONAL_OR_KEYWORD) for arg in args.args]
        defaults = [None] * (len(positional) - len(args.defaults)) + [*args.defaults]
        parameters = [
            *((*pair, default) for pair, default in zip(positional, defaults, strict=True)),
            (args.vararg, kinds.VAR_POSITIONAL, None),
            *(
                (a, kinds.KEYWORD_ONLY, d)
                for a, d in zip(args.kwonlyargs, args.kw_defaults, strict=True)
            ),
            (args.kwarg, kinds.VAR_KEYWORD, None),
        ]
        return inspect.Signature([
            kinds(arg.arg, kind, default=self.evaluate(default) if default else empty)
            for arg, kind, default in parameters
            if arg
        ])  # fmt: skip

    def comprehend(
        self, items: Sequence[ast.expr], clauses: list[ast.comprehension], first: Any
    ) -> Iterator[Any]:
        """The values of the items for each trip, as they are asked for."""
        source = self.source.inner(rewrites.of_comprehension(clauses[0], *clauses[1:], *items))
        frame, position = Frame(source, self, self, self.is_followed), self.trace.position

        def trips(iterable: Any, number: int) -> Iterator[Any]:
            for item in iterable:
                with frame.running():
                    self.trace.position = position
                    frame.assign(clauses[number].target, item)
                    if not all(frame.test(condition) for condition in clauses[number].ifs):
                        continue
                    is_last = number + 1 == len(clauses)
                    values = list(
                        map(frame.evaluate, items if is_last else [clauses[number + 1].iter])
                    )
                yield from [values] if is_last else trips(values[0], number + 1)

        return trips(first, 0)

    @property
    def scope(self) -> Any:
        """The globals."""
        return self.outer.scope

    def is_enclosed(self, name: str) -> bool:
        """Whether an inner function's name is that of a variable, and not of a global."""
        is_global = name in self.source.globals
        return name in self.source.locals or (not is_global and self.outer.is_enclosed(name))

    def load(self, name: str) -> Any:
        return self.lookup(name)

    def load_global(self, name: str) -> Any:
        return self.outer.load_global(name)

    def import_module(self, name: str, fromlist: Sequence[str] | None, level: int) -> Any:
        return self.outer.import_module(name, fromlist, level)

    def store_outer(self, name: str, value: Any, is_global: bool) -> None:
        if is_global or name not in self.source.locals:
            self.outer.store_outer(name, value, is_global)
        elif self.is_at_run_time:
            raise UnsupportedError(
                f"an inner function cannot assign {name} in a loop or a branch; return the value"
            )
        else:
            self.bind(name, value)


def _always_returns(body: Sequence[ast.stmt]) -> bool:
    match body[-1:]:
        case [ast.If() as first]:
            links = elif_chain(first)
            return all(map(_always_returns, [*(link.body for link in links), links[-1].orelse]))
        case [ast.While(ast.Constant(True), inner)]:
            return not contains(inner, (ast.Break,))
        case [ast.For(orelse=otherwise) | ast.While(orelse=otherwise) as loop]:
            return _always_returns(otherwise) and not contains(loop.body, (ast.Break,))
        case [ast.With(_, inner)]:
            return _always_returns(inner)
        case [ast.Try(inner, handlers, otherwise)]:
            return all(map(_always_returns, [inner + otherwise, *(h.body for h in handlers)]))
        case [ast.Match(_, [*_, ast.match_case(ast.MatchAs(None), None)] as cases)]:
            return all(_always_returns(case.body) for case in cases)
    return any(isinstance(statement, ast.Return | ast.Raise) for statement in body)
