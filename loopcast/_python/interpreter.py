"""Runs a kernel, and the functions that it calls."""

from __future__ import annotations

import ast
import inspect
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any

from loopcast._calling import trees
from loopcast._calling.stand_ins import is_numpys
from loopcast._numpy import number_calls
from loopcast._python import effects, language, prelude, rewrites
from loopcast._python.control import Control
from loopcast._python.expressions import python_range
from loopcast._python.iteration import Iteration
from loopcast._python.slots import Hidden, Unassigned, Variables
from loopcast._python.source import Source, contains, elif_chain, source_of
from loopcast._symbolic import context
from loopcast._symbolic.libraries import is_library
from loopcast._symbolic.mixed import Mixed
from loopcast.codegen.errors import (
    InvalidTypeError,
    LoopcastError,
    UnsupportedError,
)

_DEEPEST_CALL = 24
_NO_SOURCE = Source(
    rewrites.of_lambda(ast.Lambda(rewrites.no_arguments(), ast.Constant(None))), "", ()
)
_OWN_SOURCES = ("loopcast.kernels", prelude.__name__)


@dataclass(frozen=True)
class _Inner:
    """A function that is defined inside a kernel."""

    source: Source
    signature: inspect.Signature
    around: _Function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return interpret(self, args, kwargs, self.around.control)


class _Enclosing(Mapping[str, Any]):
    """The variables of the function around another, as they are whenever they are read."""

    def __init__(self, control: Control) -> None:
        self._control = control

    def __getitem__(self, name: str) -> Any:
        if name not in self._control.variables:
            raise KeyError(name)
        return self._control.read(name)

    def __contains__(self, name: object) -> bool:
        return name in self._control.variables

    def __iter__(self) -> Any:
        return (name for name in self._control.variables if isinstance(name, str))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def interpret(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], caller: Control | None = None
) -> Any:
    outer: Mapping[str, Any]
    if isinstance(function, _Inner):
        source, signature, around = function.source, function.signature, function.around
        outer = ChainMap(_Enclosing(around.control), around.outer)  # type: ignore[arg-type]
    elif isinstance(function, FunctionType) and (found := source_of(function.__code__)):
        source, signature = found, inspect.signature(function, follow_wrapped=False)
        outer = ChainMap(_closure(function), function.__globals__)
    else:
        raise UnsupportedError(
            f"the source of {getattr(function, '__name__', function)} is not available; "
            "a kernel is a function written with def, in a file or a notebook cell"
        )
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise InvalidTypeError(f"{source.tree.name}: {error}") from None
    bound.apply_defaults()
    trace = context.current()
    variables: Variables = dict.fromkeys((Hidden.SKIPS, Hidden.STOPS, Hidden.RETURNS), False)
    variables.update({Unassigned(name): True for name in source.locals - {*bound.arguments}})
    control = Control(source.tree.name, {**variables, **bound.arguments}, caller)  # type: ignore[dict-item]
    if control.depth > _DEEPEST_CALL:
        raise UnsupportedError(f"{source.tree.name} calls itself too deeply; write it as a loop")
    position = trace.position
    try:
        if outer.get("__name__") == prelude.__name__:
            source = source.placed_at(position)
        return _Function(source, control, outer).run()
    except LoopcastError as error:
        # A mistake in the call of a library kernel lies in the caller's line.
        if not str(outer.get("__name__")).startswith(_OWN_SOURCES):
            error.position = error.position or trace.position
        raise
    except RecursionError:
        cause = "branches and calls are nested too deeply here; use early returns, or a table"
        raise UnsupportedError(cause, trace.position) from None
    except Exception as error:
        if trace.position and not hasattr(error, "__notes__"):
            error.add_note("at {}:{}: {}".format(*trace.position))
        raise
    finally:
        trace.position = position


def branching() -> context.Branching:
    """An interpreter in no function, for the mixed values of code that is only traced."""
    return _Function(_NO_SOURCE, Control("choice", {}, None), {})


def _closure(function: FunctionType) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if cell != type(cell)()}


class _Function(Iteration):
    def run(self) -> Any:
        body = self.source.tree.body
        self.block(body)
        variables = self.control.variables
        may_fall_off = variables[Hidden.RETURNS] is not True and not _always_returns(body)
        if may_fall_off and variables.get(Hidden.RESULT) is not None:
            raise UnsupportedError(
                "the function returns a value on only some paths; end it with one"
            )
        return variables.get(Hidden.RESULT)

    def call_python(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if is_numpys(function):
            with self.watching(function, [*args, *kwargs.values()]):
                return number_calls.call(function, *map(python_range, args), **kwargs)
        if (written := prelude.written_out(function, args)) and not kwargs:
            return self.call_source(written, args, kwargs)
        function = _unwrapped(function)
        takes_ranges = function in (language.parallel, language.tiles)
        with self.watching(function, [*args, *kwargs.values()]):
            result = function(*(args if takes_ranges else map(python_range, args)), **kwargs)
        return self.control.made(result) if isinstance(result, Iterator) else result

    def call_source(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        function = _unwrapped(function)
        if isinstance(function, MethodType) and self.is_interpreted(function.__func__):
            function, args = function.__func__, [function.__self__, *args]
        if not self.is_interpreted(function):
            return NotImplemented
        return interpret(function, args, kwargs, self.control)

    def watching(self, function: Any, args: Sequence[Any]) -> AbstractContextManager[None]:
        given = [
            getattr(function, "__self__", None),
            *(x for x in args if not isinstance(x, Mixed)),
        ]
        return effects.forbidding_changes(x for x in given if not self.control.may_change(x))

    def is_interpreted(self, function: Any) -> bool:
        if not isinstance(function, FunctionType):
            return isinstance(function, _Inner)
        module = str(function.__globals__.get("__name__"))
        is_foreign = is_library(module) and not module.startswith(_OWN_SOURCES)
        return not is_foreign and source_of(function.__code__) is not None

    def define(self, node: ast.FunctionDef) -> _Inner:
        if node.decorator_list:
            raise UnsupportedError(
                "a function inside a kernel cannot have decorators; leave them out"
            )
        stub = ast.copy_location(ast.Lambda(node.args, ast.Constant(None)), node)
        signature = inspect.signature(self.in_python(ast.fix_missing_locations(stub)))
        return _Inner(self.source.inner(node), signature, self)


def _unwrapped(function: Any) -> Any:
    return function.__wrapped__ if isinstance(function, trees.Wrapper) else function


def _always_returns(body: Sequence[ast.stmt]) -> bool:
    match body[-1:]:
        case [ast.If() as first]:
            links = elif_chain(first)
            return all(map(_always_returns, [*(link.body for link in links), links[-1].orelse]))
        case [ast.While(ast.Constant(True), inner)]:
            return not contains(inner, (ast.Break,))
        case [ast.For(orelse=otherwise) | ast.While(orelse=otherwise) as loop]:
            return _always_returns(otherwise) and not contains(loop.body, (ast.Break,))
    return any(isinstance(statement, ast.Return | ast.Raise) for statement in body)
