"""The user's functions: what each sees outside itself, and how one runs that cannot be interpreted.

That is a generator, a function that defines a class, and one whose source is not to be had. Python
itself runs it, on proxies and with its globals looked up through the trace. So nothing that it does
is missed, but its loops are unrolled and it cannot branch on the program's values.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from types import CellType, CodeType, FunctionType
from typing import Any

import numpy as np

from loopcast._calling.prologue import MISSING, Finding
from loopcast._python import attributes, containers, places, purity, stand_ins
from loopcast._python.proxies import Proxy, Super, real, record_of
from loopcast._python.state import current_state
from loopcast._symbolic import bytecode, context
from loopcast._symbolic.array import TracedArray
from loopcast.codegen.errors import InvalidTypeError, UnsupportedError


class Closure:
    """A function, with the variables around it. Those of a real one are not followed."""

    def __init__(self, function: Any) -> None:
        self._function, self.is_followed = function, isinstance(function, Proxy)
        self.code: CodeType = self._part("__code__")
        self.module = purity.module_of(real(function))

    def _part(self, name: str, finding: Finding | None = None) -> Any:
        if not self.is_followed:
            return getattr(self._function, name)
        spelt = f"{record_of(self._function).name}.{name}"
        return current_state().read(spelt, getattr, self._function, name, finding=finding)

    @functools.cached_property
    def scope(self) -> Any:
        return self._part("__globals__", Finding.IDENTICAL)

    def is_enclosed(self, name: str) -> bool:
        return name in self.code.co_freevars

    def _cell(self, name: str) -> Any:
        return self._part("__closure__")[self.code.co_freevars.index(name)]

    def read_cell(self, name: str) -> Any:
        cell, state = self._cell(name), context.current().state
        try:
            if not self.is_followed:
                return stand_ins.stand_in(cell.cell_contents)
            return places.load(cell, _CONTENTS, lambda: state.read(name, getattr, cell, _CONTENTS))
        except ValueError:
            return MISSING

    def load(self, name: str) -> Any:
        if name not in self.code.co_freevars:
            return self.load_global(name)
        if (value := self.read_cell(name)) is MISSING:
            raise NameError(f"the free variable {name!r} has no value yet")
        return value

    def load_global(self, name: str) -> Any:
        if self.is_followed:
            return attributes.load_global(self.scope, name)
        return stand_ins.stand_in(eval(name, self.scope))

    def store_outer(self, name: str, value: Any, is_global: bool) -> None:
        """MISSING deletes it."""
        if not self.is_followed:
            raise UnsupportedError(f"a plug-in's kernel cannot assign {name}; return the value")
        if is_global:
            containers.store_entry(self.scope, name, value)
        else:
            write = delattr if value is MISSING else setattr
            places.store(self._cell(name), _CONTENTS, value, lambda: self.read_cell(name), write)

    def import_module(self, name: str, fromlist: Sequence[str] | None, level: int) -> Any:
        package = real(self._function).__globals__.get("__package__")
        name, names = importlib.util.resolve_name("." * level + name, package), (*(fromlist or ()),)
        if not self.is_followed:
            return stand_ins.stand_in(builtins.__import__(name, None, None, names))
        return current_state().read(name, builtins.__import__, name, None, None, names)

    def copy(self, given: int, scope: dict[str, Any], cells: Sequence[CellType]) -> FunctionType:
        """The function in other surroundings, with the defaults that so many arguments need."""
        code = self.code
        defaults = self._part("__defaults__") if given < code.co_argcount else None
        copy = FunctionType(code, scope, None, defaults, (*cells,))
        if code.co_kwonlyargcount and (keywords := self._part("__kwdefaults__")) is not None:
            copy.__kwdefaults__ = dict(keywords)
        return copy

    def signature(self, given: int) -> inspect.Signature:
        return inspect.signature(self.copy(given, {}, [CellType() for _ in self.code.co_freevars]))

    def run(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Have Python run it."""
        code, uses, copies = self.code, bytecode.survey(self.code), _Copies(self)
        function = self.copy(len(args), copies.scope, [*copies.cells.values()])
        bind_arguments(code.co_name, inspect.signature(function), args, kwargs)
        if uses.compares_identity and self.is_followed:
            args, kwargs = _with_twins_joined(args, kwargs)
        with copies.in_use():
            result = function(*args, **kwargs)
        return _resume(result, copies) if code.co_flags & inspect.CO_GENERATOR else result


class _Copies:
    """The globals and cells that Python is given for a function, kept in step with the trace's."""

    def __init__(self, closure: Closure) -> None:
        self._closure, self._uses = closure, bytecode.survey(closure.code)
        self.scope = {"__name__": closure.module, "__builtins__": _Globals(closure)}
        self.cells = {name: CellType() for name in closure.code.co_freevars}
        self._shown = dict.fromkeys(self.cells, MISSING)

    def exchange(self) -> None:
        """Hand over what the function has assigned, and show it what others have."""
        closure = self._closure
        for name in self._uses.globals & self.scope.keys():
            closure.store_outer(name, self.scope.pop(name), is_global=True)
        for name, cell in self.cells.items():
            if (value := _contents(cell)) is not self._shown[name]:
                closure.store_outer(name, value, is_global=False)
            if (value := closure.read_cell(name)) is not MISSING:
                self._shown[name] = cell.cell_contents = value

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        trace, uses = context.current(), self._uses
        outer, trace.position, trace.needs_interpreter = trace.position, None, True
        trace.handled.append(Exception if uses.has_handlers else ())
        bools = trace.run_time_bools
        try:
            with places.exchanging(self.exchange):
                yield
        finally:
            trace.handled.pop()
            trace.position = outer
        if uses.tests_bools and trace.run_time_bools > bools:
            raise UnsupportedError(
                "`is True` and `is False` cannot test the program's values in "
                f"{self._closure.code.co_name}, which is a generator or has no source; use =="
            )
        if uses.tests_none and trace.has_optionals:
            raise UnsupportedError(
                f"{self._closure.code.co_name} is a generator or has no source, so it cannot tell "
                "whether a value is None on the path that the program takes; test that outside it"
            )


_CONTENTS = "cell_contents"


def _contents(cell: CellType) -> Any:
    return MISSING if cell == CellType() else cell.cell_contents


def bind_arguments(
    name: str, signature: inspect.Signature, args: Sequence[Any], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """The value of each parameter."""
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        bare = [
            p.replace(default=p.empty if p.default is p.empty else ...)
            for p in signature.parameters.values()
        ]
        text = str(inspect.Signature(bare)).replace("=Ellipsis", "=...")
        raise InvalidTypeError(f"{name}{text}: {error}") from None
    bound.apply_defaults()
    return bound.arguments


def _with_twins_joined(args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """One stand-in for an array that is passed twice, since no code of ours sees an `is`."""
    current_state().compares_identity, arrays = True, list[TracedArray]()

    def first(value: Any) -> Any:
        if not isinstance(value, TracedArray):
            return value
        arrays.append(value)
        return next(other for other in arrays if attributes.is_identical(other, value))

    return [*map(first, args)], {name: first(value) for name, value in kwargs.items()}


def _resume(generator: Any, copies: _Copies) -> Any:
    """The same generator, with its copies in use whenever it runs."""
    resume, given = generator.send, None
    while True:
        try:
            with copies.in_use():
                item = resume(given)
        except StopIteration as end:
            return end.value
        try:
            resume, given = generator.send, (yield item)
        except Exception as error:
            resume, given = generator.throw, error


class _Globals(dict[str, Any]):
    """The built-ins of a function that Python runs. It has no globals, so they come here too."""

    def __init__(self, closure: Closure) -> None:
        self._closure = closure
        self["__import__"] = lambda name, _, __, *rest: closure.import_module(name, *rest)

    def __missing__(self, name: str) -> Any:
        if name == "__build_class__":
            return _build_class
        value = self._closure.load_global(name)
        return _super if value is super else stand_ins.as_loaded(value, sys._getframe(1))


def _build_class(*args: Any, **kwargs: Any) -> Any:
    current_state().local_classes.add(made := builtins.__build_class__(*args, **kwargs))
    return made


def _super(*args: Any) -> Any:
    frame = sys._getframe(1)
    names = "__class__", frame.f_code.co_varnames[0]
    kind, instance = args or map(frame.f_locals.__getitem__, names)
    return Super(kind, instance) if isinstance(kind, Proxy) else super(kind, instance)


def redecorate(function: Any) -> Callable[..., Any]:
    """A library's wrapper of one of the user's functions, around the stand-in for that."""
    wrapper = current_state().pin(function)
    cells = wrapper.__closure__ or ()
    if not any(_contents(cell) is wrapper.__wrapped__ for cell in cells):
        raise UnsupportedError(
            f"the decorator of {wrapper.__name__} hides what it reads; call it undecorated"
        )
    inner, state = attributes.get(function, "__wrapped__"), current_state()

    def stand_in(value: Any) -> Any:
        if value is wrapper.__wrapped__:
            return inner
        # The modes of NumPy are for the trace to see, and are no state of the user's.
        return value if isinstance(value, np.errstate) else state.constant(value)

    cells = tuple(CellType(stand_in(_contents(cell))) for cell in cells)
    copy = FunctionType(wrapper.__code__, wrapper.__globals__, None, wrapper.__defaults__, cells)
    copy.__kwdefaults__ = wrapper.__kwdefaults__
    return copy
