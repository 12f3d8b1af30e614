"""Makes a call: interprets it, runs it on stand-ins, or leaves it to each call of the program."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

import numpy as np

from loopcast._calling.prologue import class_attribute
from loopcast._numpy import number_calls
from loopcast._numpy.assignment import as_element
from loopcast._python import (
    attributes,
    containers,
    effects,
    functions,
    iterables,
    language,
    outside_calls,
    prelude,
    purity,
    rewrites,
)
from loopcast._python.closures import redecorate
from loopcast._python.deferred import Deferred, call_with
from loopcast._python.expressions import Expressions
from loopcast._python.heap import making
from loopcast._python.heap.census import CONTAINERS, Growing, needs_to_grow, suspecting
from loopcast._python.kinds import is_scalar
from loopcast._python.proxies import Bound, Proxy, Super, Wrapper, is_outside, kind_of, real
from loopcast._python.stand_ins import ORIGINALS, is_numpys
from loopcast._python.transformed import takes_stand_ins
from loopcast._symbolic import mixed
from loopcast._symbolic.array import FUNCTIONS, NoLoweringError
from loopcast._symbolic.limits import elements
from loopcast._symbolic.mixed import Mixed
from loopcast._symbolic.operands import as_dtype
from loopcast._symbolic.run_time import is_run_time
from loopcast.codegen.dtypes import DType
from loopcast.codegen.errors import UnsupportedError

_FORMATTERS = (str, repr, ascii, format, np.array2string, np.array_str, np.array_repr)
_HOLDING, _SORTING = ("collections", "enum", "abc"), ("heapq", "bisect")
_TEXT_METHODS = ("__repr__", "__str__", "__format__")


class Calls(Expressions):
    def interpret(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def is_interpreted(self, function: Any) -> bool:
        """Whether a function that is no proxy is one of the program's own."""
        raise NotImplementedError

    def call(self, node: ast.Call) -> Any:
        function = self.evaluate(node.func)
        if any(function is f for f in (sum, any, all)) and (
            loop := rewrites.of_generator(function, node)
        ):
            return self.define(loop)()
        takes_all = any(function is f for f in (*CONTAINERS, sorted, min, max))
        takes_all |= isinstance(node.func, ast.Attribute) and _is_extending(function)
        args = self.items(
            [
                rewrites.as_list(x) if takes_all and type(x) is ast.GeneratorExp else x
                for x in node.args
            ]
        )
        kwargs: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            given = containers.shallow(value) if keyword.arg is None else {keyword.arg: value}
            if twice := kwargs.keys() & given.keys():
                raise TypeError(f"got multiple values for keyword argument {min(twice)!r}")
            kwargs.update(given)
        if function is super and not args:
            args = [self.lookup("__class__"), self.lookup(self.source.first_parameter)]
        invoke = functools.partial(self.invoke, function, args, kwargs)
        return making.construct(node, function, args, kwargs, invoke)

    def invoke(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if type(function) is MethodType and isinstance(function.__self__, Growing):
            return function(*args, **kwargs)
        if isinstance(function, Bound):
            return self.invoke(function.__func__, [function.__self__, *args], kwargs)
        if type(function) is functools.partial:
            return self.invoke(function.func, [*function.args, *args], function.keywords | kwargs)
        if isinstance(function, Deferred):
            return outside_calls.call_result(function, args, kwargs)
        if isinstance(function, Wrapper):
            return self.invoke(function.__wrapped__, args, kwargs)
        if takes_stand_ins(function):
            return function(*args, **kwargs)
        if self.is_interpreted(function):
            return self.interpret(function, args, kwargs)
        if args and isinstance(args[0], Proxy) and (method := self.method_for(function, args[0])):
            return method(function, args, kwargs)
        if isinstance(function, type) and self.is_followed:
            function = self.trace.state.constant(function)
        if isinstance(function, Proxy) or attributes.is_overridden(function, "__call__"):
            return self.call_object(function, args, kwargs)
        if (result := making.call(function, args, kwargs)) is not NotImplemented:
            return result
        owner = getattr(function, "__self__", None) if type(function) is BuiltinMethodType else None
        if type(owner) in CONTAINERS and any(isinstance(x, Growing) for x in args):
            needs_to_grow(*[owner] * _is_extending(function))
        with suspecting(owner, *args) if _may_change_list(function, owner) else nullcontext():
            return self.call_pure(function, args, kwargs)

    # The user's functions and objects, and what a library has besides pure functions

    def call_object(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        kind, target = kind_of(function), real(function)
        is_definition = kind is FunctionType or issubclass(kind, type)
        if is_definition and (purity.package_of(target), target.__name__) == ("numba", "prange"):
            return self.invoke(language.parallel, [self.invoke(range, args, kwargs)], {})
        if purity.package_of(target if is_definition else kind) == "numba":
            _check_numbas(target, self.is_at_run_time and any(map(is_run_time, args)))
        if issubclass(kind, Wrapper):
            return self.invoke(attributes.get(function, "__wrapped__"), args, kwargs)
        if attributes.is_overridden(function, "__call__"):
            return self.invoke(attributes.look_up(kind, "__call__"), [function, *args], kwargs)
        if is_definition and purity.is_users(target):
            if outside_calls.is_libraries_business(target, args, kwargs):
                return outside_calls.call_function(function, args, kwargs)
            if kind is FunctionType:
                return self.interpret(function, args, kwargs)
            if kind.__call__ is type.__call__:
                return attributes.construct(target, args, kwargs)
            return outside_calls.query(target.__name__, call_with, function, (*args,), kwargs)
        if kind is FunctionType and purity.wraps_users_function(target):
            return redecorate(function)(*args, **kwargs)
        if not callable(function):
            raise TypeError(f"{kind.__name__!r} object is not callable")
        return outside_calls.call_function(function, args, kwargs)

    def method_for(self, function: Any, owner: Any) -> Callable[..., Any] | None:
        """What stands for one of Python's own methods, which would not take a proxy."""
        name = getattr(real(function), "__name__", "")
        if name == "__new__" and not purity.is_users(real(function)):
            return lambda new, args, kwargs: attributes.allocate(
                real(new), real(owner), args[1:], kwargs
            )
        if isinstance(function, Proxy):
            return None
        if name in _TEXT_METHODS and not isinstance(function, FunctionType):
            return lambda method, args, _: outside_calls.call_later(method, *args)
        if containers.is_method(function, owner):
            return _call_container
        if function is type.__call__:
            return lambda _, args, kwargs: attributes.construct(real(owner), args[1:], kwargs)
        if (
            base := getattr(function, "__objclass__", None)
        ) is object and name in attributes.DEFAULTS:
            return lambda _, args, __: attributes.DEFAULTS[name](*args)
        is_method = isinstance(base, type) and issubclass(kind_of(owner), base)
        # Those that are written in Python may have effects too, but for containers'.
        is_libraries = is_outside(owner) and not purity.is_users(kind := kind_of(owner))
        if is_libraries and purity.package_of(kind) not in _HOLDING:
            is_method |= class_attribute(kind, name) is function
        is_method |= containers.is_sequence(owner) and purity.package_of(function) in _SORTING
        return outside_calls.call_function if is_method else None

    # Pure functions

    def call_pure(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if (result := self.call_reflective(function, args)) is not _OTHER:
            return result
        if (
            function is np.ndarray
            and len(args) <= 2
            and kwargs.keys() <= {"shape", "dtype", "order"}
        ):
            function = FUNCTIONS[np.empty]
        is_of_text = isinstance(getattr(function, "__self__", None), str)
        if is_of_text or any(function is f for f in _FORMATTERS):
            result = self.format(function, *map(_listed, args), **kwargs)
            return self.derived(result, function.__self__) if is_of_text else result
        if function in (min, max, sum, any, all) and args and containers.is_sequence(args[0]):
            args[0] = list(args[0])
        if function in (min, max, sum) and args and isinstance(args[0], Iterator):
            args[0] = list(args[0])
        is_exception = isinstance(function, type) and issubclass(function, BaseException)
        if is_exception or purity.is_generic(ORIGINALS.get(id(function), function)):
            if not functions.only_holds(function):
                args = [x if self.is_unknown(x) else self.resolve(x) for x in args]
            return self.call_on_stand_ins(function, args, kwargs)
        plain = [*map(containers.opened, args)]
        options = {name: containers.opened(x) for name, x in kwargs.items()}
        objects = [x for x in elements([plain, *options.values()]) if isinstance(x, Proxy)]
        if others := [x for x in objects if not callable(x)]:
            return outside_calls.call_on_objects(function, others[0], args, kwargs)
        with effects.forbidding_changes(
            x for x, given in zip(plain, args, strict=True) if x is not given
        ):
            return self.call_on_stand_ins(function, plain, options)

    def is_unknown(self, value: Any) -> bool:
        """Whether only the epilogue can have it. An exception may hold such text."""
        return isinstance(value, Deferred) and not self.trace.state.can_resolve(value)

    def call_reflective(self, function: Any, args: list[Any]) -> Any:
        """The built-ins that stand for an attribute's syntax, or that need the frame."""
        match args:
            case [Mixed(), _, _] if function is getattr:
                return self.control.dispatch(
                    lambda *plain: self.invoke(getattr, [*plain], {}), *args
                )
            case [owner, name, *default] if function is getattr:
                try:
                    return self.attribute(owner, self.resolve(name))
                except AttributeError:
                    if not default:
                        raise
                    return default[0]
            case [owner, name, *value] if function is setattr or function is delattr:
                return attributes.assign(owner, self.resolve(name), *value)
            case [kind, instance] if function is super and isinstance(kind, Proxy):
                return Super(kind, instance)
            case [text] if function is eval:
                return self.evaluate(ast.parse(self.resolve(text).strip(), mode="eval").body)
        return _OTHER

    def call_on_stand_ins(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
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
        """With arguments of one type each."""
        if (iterable := iterables.make_iterable(function, args, kwargs)) is not None:
            return self.control.made(iterable)
        if kwargs:
            return self.call_python(function, args, kwargs)
        if functions.takes_only_values(function) or function is divmod:
            return self.now_or_later(lambda *plain: self.on_values(function, plain), args)
        return self.on_values(function, args)

    def on_values(self, function: Any, args: Sequence[Any]) -> Any:
        result = functions.on_run_time_values(function, args)
        return self.call_python(function, args, {}) if result is NotImplemented else result

    def call_python(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if (written := prelude.written_out(function, args)) and not kwargs:
            return self.interpret(written, args, kwargs)
        owner = getattr(function, "__self__", None)
        takes_steps = function in (language.parallel, language.tiles)
        args = [iterables.plain_range(x, takes_steps) for x in args]
        given = [owner, *args, *kwargs.values()]
        shared = (x for x in given if not (isinstance(x, Mixed) or self.control.may_change(x)))
        with self.watching_copies(given), effects.forbidding_changes(shared):
            if is_numpys(function):
                result = number_calls.call(function, *args, **kwargs)
            elif isinstance(owner, np.ufunc) and function.__name__ != "at":
                result = number_calls.call_method(function, *args, **kwargs)
            else:
                result = function(*args, **kwargs)
        is_new = isinstance(function, type) or isinstance(result, Iterator) or function is sorted
        return self.control.made(result) if is_new else result

    @contextmanager
    def watching_copies(self, values: Sequence[Any]) -> Iterator[None]:
        try:
            yield
        except UnsupportedError:
            for value in values:
                needs_to_grow(*self.control.around.copied.get(id(value), ()))
            raise


_OTHER = object()


def _check_numbas(target: Any, is_at_run_time: bool) -> None:
    """One of its compiled functions is called like any other, unless on the numbers of a loop."""
    if purity.module_of(target).startswith("numba.typed"):
        raise UnsupportedError("Numba's own containers cannot be compiled; use [] and {}")
    if is_at_run_time and hasattr(target, "py_func"):
        raise NoLoweringError(f"{target.__name__} is compiled by Numba; remove its decorator")


def _is_extending(function: Any) -> bool:
    owner = function.__self__ if type(function) in (MethodType, BuiltinMethodType) else None
    is_container = type(owner) in CONTAINERS or isinstance(owner, Growing)
    return is_container and getattr(function, "__name__", "") in ("extend", "update")


def _call_container(method: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    with suspecting(*args, is_log=method.__name__ == "append"):
        return containers.call_method(method, args[0], args[1:], kwargs)


def _may_change_list(function: Any, owner: Any) -> bool:
    """Whether it is a method of a container, or a function that keeps one in order."""
    return (
        type(owner) in CONTAINERS
        or function in (min, max)
        or purity.package_of(function) in _SORTING
    )


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, Iterator) else value
