"""Sorts the functions and objects of libraries by what a trace may do with them.

A pure function runs while tracing, on stand-ins. Any other is called again on each call.
"""

from __future__ import annotations

import argparse
import enum
import functools
import logging
import marshal
import operator
import os
import re
import sys
import warnings
from collections.abc import Collection, Sequence
from pathlib import Path
from types import CodeType, FunctionType, GeneratorType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from loopcast._python.proxies import Record, Wrapper
from loopcast._symbolic.libraries import is_library

# These only hold the objects that they are given, or use them through their special methods.
_GENERIC = "builtins operator itertools functools collections types contextlib typing abc enum"
_GENERIC_MODULES = frozenset([*_GENERIC.split(), "copy", "dataclasses", "collections_abc"])
_NUMERIC = "numpy ml_dtypes loopcast math cmath numbers fractions statistics bisect heapq string re"
_TEXT = "fnmatch textwrap"
_PURE_MODULES = _GENERIC_MODULES | {*_NUMERIC.split(), *_TEXT.split()}
_IMPURE = """
    print open input breakpoint redirect_stdout redirect_stderr chdir
    load loadtxt genfromtxt fromfile fromregex memmap open_memmap save savez savez_compressed
    savetxt NormalDist seterr geterr seterrcall printoptions set_printoptions get_printoptions
"""
_IMPURE_NAMES = frozenset(_IMPURE.split())
# These reach only the objects that they are given, and a state of their own that the user's code
# does not share: a generator, the clock, the environment or a file.
_SELF_CONTAINED = "random time datetime os posix posixpath genericpath decimal configparser uuid"
_OWN_ITERATORS = ("count", "range_iterator", "list_iterator", "tuple_iterator")
_PATH_ARITHMETIC = ("basename", "dirname", "join", "split", "splitext", "normpath")
_RANDOM_NAMES = ("rvs", "resample", "random", "rand", "randn", "random_array")
_PURE_OBJECTS = (np.ufunc, type(np.sum), operator.attrgetter, operator.itemgetter, re.Pattern)
_LOGGING = ("debug", "info", "warning", "error", "exception", "critical", "log")
_LOGGERS = (logging, logging.Logger, logging.LoggerAdapter)
_REPORTS = (print, warnings.warn, *(getattr(x, name) for x in _LOGGERS for name in _LOGGING))
_NATIVE_FUNCTIONS = (
    *("builtin_function_or_method", "cython_function_or_method", "instancemethod"),
    *("wrapper_descriptor", "method_descriptor", "classmethod_descriptor"),
)
_HOLDERS = (
    Wrapper,
    SimpleNamespace,
    argparse.Namespace,
    GeneratorType,
    functools._lru_cache_wrapper,
)
_CLOCKS = ("time", "perf_counter", "monotonic", "process_time", "thread_time", "now", "utcnow")
# Of SciPy's objects. Any other may change its object, as `setdiag` and a solver's `step` do.
_PURE_METHODS = """
    __call__ __matmul__ __rmatmul__ __mul__ __rmul__ __add__ __radd__ __sub__ __rsub__ __getitem__
    dot multiply matvec rmatvec matmat solve query ev evaluate apply diagonal toarray sum mean
    pdf logpdf pmf logpmf cdf logcdf sf ppf
"""
_IMMUTABLE_TYPE = 1 << 8
# A longer container of plain numbers and strings is one constant, compared as a whole.
_MOST_SEPARATE = 256
_PLAIN = frozenset({int, float, str, bool, bytes, type(None)})


def module_of(value: Any) -> str:
    """The name of the module that a module, a function, a class or an object's class is from."""
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, FunctionType):
        return str(value.__globals__.get("__name__"))
    owner = getattr(value, "__objclass__", None) or getattr(value, "__self__", None)
    if not isinstance(value, type) and isinstance(owner, type):
        value = owner
    return str(getattr(value, "__module__", None) or type(value).__module__)


def package_of(value: Any) -> str:
    return module_of(value).partition(".")[0].lstrip("_")


def is_users(definition: Any) -> bool:
    """Whether a function or a class is one whose code a trace follows."""
    if isinstance(definition, type):
        makers = (vars(definition).get(name) for name in ("__new__", "__init__"))
        is_native = definition.__flags__ & _IMMUTABLE_TYPE or any(map(_is_native, makers))
    else:
        is_native = _is_native(definition)
    return not (is_native or is_library(module_of(definition)))


def _is_native(function: Any) -> bool:
    return type(function).__name__ in _NATIVE_FUNCTIONS


def is_installed(definition: Any) -> bool:
    """Whether it is from a package that was installed, and so probably not the user's own."""
    package = sys.modules.get(module_of(definition).partition(".")[0])
    return _lies_among_distributions(getattr(package, "__file__", None) or "")


@functools.cache
def _lies_among_distributions(file: str) -> bool:
    folder = Path(file.removesuffix("__init__.py")).parent
    return bool(file) and any(folder.glob("*.dist-info"))


def wraps_users_function(value: Any) -> bool:
    inner = getattr(value, "__dict__", {}).get("__wrapped__") if callable(value) else None
    return inner is not None and not is_library(getattr(inner, "__module__", None))


def _is_definition(value: Any) -> bool:
    """Whether it is a module, a class or a function, and not an object that holds state."""
    if isinstance(value, FunctionType):
        is_closure = "<locals>" in value.__qualname__ and package_of(value) != "loopcast"
        return not (is_closure or wraps_users_function(value))
    if _is_native(value):
        return isinstance(getattr(value, "__self__", None), ModuleType | type | None)
    return isinstance(value, (type, ModuleType, *_PURE_OBJECTS))


def is_pure(value: Any) -> bool:
    """Whether it is a library's function, class or module that depends only on its arguments."""
    if isinstance(value, _PURE_OBJECTS[:1] + _PURE_OBJECTS[2:]):
        return True
    if isinstance(value, Wrapper):
        return package_of(value.__wrapped__) == "loopcast"
    if not (_is_definition(value) and package_of(value) in _PURE_MODULES) or is_users(value):
        return False
    return not (is_random(value) or getattr(value, "__name__", "") in _IMPURE_NAMES)


def is_random(function: Any) -> bool:
    is_named = "random" in module_of(function) or getattr(function, "__name__", "") in _RANDOM_NAMES
    return is_named and package_of(function) != "loopcast"


def is_generic(function: Any) -> bool:
    """Whether a pure function can be given a proxy in the place of a container."""
    return package_of(function) in _GENERIC_MODULES


def is_array_function(function: Any) -> bool:
    """Whether it is one of NumPy's or SciPy's that computes arrays and has no effects."""
    is_effectful = is_random(function) or module_of(function).startswith(("scipy.io", "scipy.data"))
    name = getattr(function, "__name__", "")
    is_effectful |= name in _IMPURE_NAMES or name.startswith(("save", "load"))
    is_method = "." in getattr(function, "__qualname__", "").rpartition("<locals>.")[2]
    is_effectful |= is_method and name not in _PURE_METHODS.split()
    return package_of(function) in ("numpy", "scipy") and not is_effectful


def is_stateless(function: Any) -> bool:
    """Whether it only computes, though its module does more."""
    return module_of(function) == os.path.__name__ and function.__name__ in _PATH_ARITHMETIC


def is_self_contained(function: Any, given: Sequence[Record]) -> bool:
    """Whether a call on these objects neither sees nor changes anything else of the user's."""
    name = getattr(function, "__name__", "")
    is_file = package_of(function) == "numpy" and name.startswith(("load", "save", "genfromtxt"))
    owners = [record.kind for record in given if not callable(record.value)]
    return (
        is_file
        or function is logging.getLogger
        or is_array_function(function)
        or is_random(function)
        or package_of(owners[0] if owners else function) in _SELF_CONTAINED.split()
        or (name in ("__iter__", "__next__") and all(k.__name__ in _OWN_ITERATORS for k in owners))
    )


def is_missing_test(function: Any) -> bool:
    name = getattr(function, "__qualname__", "")
    return package_of(function) == "pandas" and name in ("isna", "notna")


def is_clock(function: Any) -> bool:
    return package_of(function) in ("time", "datetime") and function.__name__.startswith(_CLOCKS)


def is_report(function: Any) -> bool:
    """Whether it prints or logs, which no later line can depend on."""
    return any(function is report for report in _REPORTS)


def stands_for_itself(value: Any) -> bool:
    """Whether a trace may use the object itself, since nothing about it can change."""
    if isinstance(value, type) and issubclass(value, BaseException):
        return True
    is_atom = type(value) in _PLAIN or value is ... or value is NotImplemented
    return is_atom or isinstance(value, CodeType | enum.Enum) or is_pure(value)


def is_fixed(value: Any) -> bool:
    """Whether every call is expected to find this very object, and not merely one like it."""
    is_library_function = _is_definition(value) and not is_users(value)
    return is_library_function or isinstance(value, type | ModuleType) or stands_for_itself(value)


def may_reach_state(record: Record) -> bool:
    """Whether a library that is given the object could see what the function has written."""
    if record.kind is FunctionType or issubclass(record.kind, type | ModuleType):
        return is_users(record.value)
    is_view = issubclass(record.kind, Collection) and package_of(record.kind) in _GENERIC_MODULES
    return is_view or is_users(record.kind) or issubclass(record.kind, _HOLDERS)


def may_hold_arrays(record: Record) -> bool:
    """Whether a library that is given the object could see an array that the program writes."""
    if callable(record.value) and is_fixed(record.value):
        return False
    is_standard = package_of(record.kind) in sys.stdlib_module_names
    return may_reach_state(record) or not (is_standard or is_random(record.kind))


def is_plain(items: Collection[Any]) -> bool:
    return {*map(type, items)} <= _PLAIN


def is_table(items: Collection[Any]) -> bool:
    return len(items) > _MOST_SEPARATE and is_plain(items)


def fingerprint(items: Collection[Any]) -> bytes:
    """Of plain numbers and strings. Unlike `==`, it tells 1 from 1.0 and 0.0 from -0.0."""
    return marshal.dumps([*items], 2)
