"""The kinds of branch: how each is taken apart, copied and put together."""

from __future__ import annotations

import abc
import argparse
import array
import collections
import copy
import enum
import functools
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass
from types import CellType, FunctionType, ModuleType
from typing import Any, TypeVar

import numpy as np

from loopcast._calling.stand_ins import BUILTINS, ModuleView
from loopcast._calling.trees import patches
from loopcast._symbolic.libraries import is_library

T = TypeVar("T")
# A branch's children, by slot: a name, a position, a dict's key or a `Role`.
Parts = dict[Any, Any]
MISSING = object()
# Constants that can change, and are compared by their bytes.
BUFFERS = (bytearray, memoryview, array.array)
_RECORDS = (
    *(types.SimpleNamespace, argparse.Namespace),
    *(collections.UserDict, collections.UserList, collections.ChainMap),
)


class Role(enum.Enum):
    """The slots that the user's code has no name for."""

    CLASS, ATTRIBUTES, CONTENTS, SCOPE, DEFAULTS, KEYWORD_DEFAULTS = range(6)
    # Enum's own is written in Python, and every call hashes these.
    __hash__ = object.__hash__


class Wrapper:
    """A callable that a trace looks through, to its `__wrapped__`."""

    __wrapped__: Callable[..., Any]

    def _inlined(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """What a trace calls in its place, given the copy of `__wrapped__` that sees stand-ins."""
        return function


@dataclass(frozen=True, eq=False)
class Fixed:
    """A branch that cannot change, and is built from its parts."""

    read: Callable[[Any], Parts]
    build: Callable[[Any, Parts], Any]


@dataclass(frozen=True, eq=False)
class Mutable:
    """A branch that can change. It is copied before its parts are, since they may lead back."""

    read: Callable[[Any], Parts]
    copy: Callable[[Any], Any]
    # Stores values in some slots, and empties those that are given `MISSING`.
    store: Callable[[Any, Parts], None]
    # Whether only the slots that code names can be read.
    is_named: bool = False


Kind = Fixed | Mutable


def _per_type(function: Callable[[type], T]) -> Callable[[type], T]:
    return functools.lru_cache(4096)(function)


@_per_type
def is_users(kind: type) -> bool:
    return not is_library(kind.__module__)


@_per_type
def is_plain(kind: type) -> bool:
    """Whether no library's method can read the attributes of its instances."""
    bare = (object, abc.ABC, typing.Generic, typing.Protocol)
    return all(base in bare or is_users(base) for base in kind.__mro__)


def _store_items(table: Any, changes: Parts) -> None:
    for slot, value in changes.items():
        if value is MISSING:
            table.pop(slot, None)
        else:
            table[slot] = value


def _collection(items: Callable[[Any], Parts], refill: Callable[[Any, Parts], object]) -> Mutable:
    def read(value: Any) -> Parts:
        if is_users(type(value)) and hasattr(value, "__dict__"):
            return {**items(value), Role.ATTRIBUTES: vars(value)}
        return items(value)

    def store(value: Any, changes: Parts) -> None:
        parts = items(value)
        _store_items(parts, changes)
        if Role.ATTRIBUTES in parts:
            object.__setattr__(value, "__dict__", parts.pop(Role.ATTRIBUTES))
        value.clear()
        refill(value, parts)

    return Mutable(read, copy.copy, store)


def _numbered(value: Any) -> Parts:
    return dict(enumerate(value))


@_per_type
def _slots(kind: type) -> dict[str, Any]:
    found = (item for base in kind.__mro__ if is_users(base) for item in vars(base).items())
    return {name: x for name, x in found if isinstance(x, types.MemberDescriptorType)}


def has_only_dict(kind: type) -> bool:
    return bool(kind.__dictoffset__) and not _slots(kind)


def _read_object(value: Any) -> Parts:
    kind = type(value)
    found = dict(vars(value)) if kind.__dictoffset__ else {}
    for name, slot in _slots(kind).items():
        try:
            found[name] = slot.__get__(value)
        except AttributeError:
            continue
    return found


def _store_object(value: Any, changes: Parts) -> None:
    slots = _slots(type(value))
    for name, part in changes.items():
        if name not in slots:
            _store_items(vars(value), {name: part})
        elif part is MISSING:
            slots[name].__delete__(value)
        else:
            slots[name].__set__(value, part)


def _copy_object(value: Any) -> Any:
    if not is_plain(type(value)):
        return copy.copy(value)
    clone = object.__new__(type(value))
    _store_object(clone, _read_object(value))
    return clone


def _store_class(owner: type, changes: Parts) -> None:
    for name, value in changes.items():
        if value is MISSING:
            type.__delattr__(owner, name)
        else:
            type.__setattr__(owner, name, value)


def _read_cell(cell: CellType) -> Parts:
    try:
        return {Role.CONTENTS: cell.cell_contents}
    except ValueError:
        return {}


def _store_cell(cell: CellType, changes: Parts) -> None:
    for value in changes.values():
        if value is MISSING:
            del cell.cell_contents
        else:
            cell.cell_contents = value


def _store_function(function: FunctionType, changes: Parts) -> None:
    function.__defaults__ = changes.get(Role.DEFAULTS, function.__defaults__)
    function.__kwdefaults__ = changes.get(Role.KEYWORD_DEFAULTS, function.__kwdefaults__)
    _store_items(vars(function), {k: v for k, v in changes.items() if isinstance(k, str)})


def copy_function(
    function: FunctionType, scope: dict[str, Any], cells: tuple[CellType, ...]
) -> FunctionType:
    clone = FunctionType(function.__code__, scope, function.__name__, function.__defaults__, cells)
    clone.__kwdefaults__, clone.__qualname__ = function.__kwdefaults__, function.__qualname__
    vars(clone).update(vars(function))
    return clone


def _holds(cell: CellType, value: object) -> bool:
    return _read_cell(cell).get(Role.CONTENTS) is value


def _redecorate(outer: Any, parts: Parts) -> FunctionType:
    inner = parts[Role.CONTENTS]
    cells = (CellType(inner) if _holds(c, outer.__wrapped__) else c for c in outer.__closure__)
    clone = copy_function(outer, outer.__globals__, tuple(cells))
    vars(clone)["__wrapped__"] = inner
    return clone


def _fields(build: Callable[..., Any], *names: str) -> Fixed:
    return Fixed(
        lambda value: {name: getattr(value, name) for name in names},
        lambda value, parts: build(value, *(parts[name] for name in names)),
    )


def _same_type(value: Any, *parts: Any) -> Any:
    return type(value)(*parts)


def _read_wrapped(value: Any) -> Parts:
    return {Role.CONTENTS: value.__wrapped__}


def _inline(wrapper: Wrapper, parts: Parts) -> Any:
    inlined = wrapper._inlined(parts[Role.CONTENTS])
    # The attributes that the user has set on a decorated function are the wrapper's.
    for name, value in parts.items():
        if name is not Role.CONTENTS:
            setattr(inlined, name, value)
    return inlined


def _view_kind(method: str) -> Fixed:
    return Fixed(lambda view: dict(view.mapping), lambda _, parts: getattr(parts, method)())


def _build_tuple(value: Any, parts: Parts) -> Any:
    return tuple.__new__(type(value), parts.values())


TUPLE = Fixed(_numbered, _build_tuple)
LIST = _collection(_numbered, lambda value, parts: value.extend(parts.values()))
DEQUE = _collection(_numbered, lambda value, parts: value.extend(parts.values()))
DICT = _collection(dict, _store_items)
SET = _collection(dict.fromkeys, lambda value, parts: value.update(parts))
OBJECT = Mutable(_read_object, _copy_object, _store_object, is_named=True)
CLASS = Mutable(patches.attributes_of, lambda owner: owner, _store_class, is_named=True)
MODULE = Mutable(
    lambda module: dict(vars(module)),
    lambda module: ModuleView(module, {}),
    lambda module, changes: _store_items(vars(module), changes),
    is_named=True,
)
SCOPE = Mutable(dict, lambda s: {**s, "__builtins__": BUILTINS}, _store_items, is_named=True)
CELL = Mutable(_read_cell, lambda c: CellType(*_read_cell(c).values()), _store_cell, is_named=True)
# Its copy needs those of its scope and cells: see `copy_function`.
FUNCTION = Mutable(lambda f: dict(vars(f)), lambda f: f, _store_function, is_named=True)
WRAPPER = Fixed(_read_wrapped, _inline)
# A library's closure around one of the user's functions, as `@np.errstate(...)` makes.
DECORATED = Fixed(_read_wrapped, _redecorate)
# Its parts are what it returns, which only the notes can list.
MEMOISED = Fixed(lambda _: {}, lambda function, _: function)
# A value that is told from others by its identity, but has methods to follow.
MEMBER = Fixed(lambda _: {}, lambda member, _: member)
BUILT_IN_METHOD = _fields(lambda method, owner: getattr(owner, method.__name__), "__self__")

_BY_TYPE: dict[type, Kind] = {
    slice: _fields(_same_type, "start", "stop", "step"),
    types.MethodType: _fields(_same_type, "__func__", "__self__"),
    staticmethod: _fields(_same_type, "__func__"),
    classmethod: _fields(_same_type, "__func__"),
    property: _fields(_same_type, "fget", "fset", "fdel"),
    types.MappingProxyType: Fixed(dict, _same_type),
    **{type(getattr({}, name)()): _view_kind(name) for name in ("keys", "values", "items")},
    **dict.fromkeys(
        (functools.partial, functools.partialmethod),
        _fields(lambda p, f, args, named: type(p)(f, *args, **named), "func", "args", "keywords"),
    ),
}
_BY_BASE: dict[type, Kind | None] = {
    Wrapper: WRAPPER,
    BaseException: None,
    dict: DICT,
    list: LIST,
    set: SET,
    collections.deque: DEQUE,
}


@_per_type
def _kind_of_type(kind: type) -> Kind | None:
    if kind in _BY_TYPE:
        return _BY_TYPE[kind]
    for base, found in _BY_BASE.items():
        if issubclass(kind, base):
            return found
    if issubclass(kind, enum.Enum | int | str | bytes | frozenset):
        return MEMBER if is_users(kind) else None
    if issubclass(kind, tuple):
        return TUPLE if kind is tuple or hasattr(kind, "_make") or is_users(kind) else None
    return OBJECT if kind in _RECORDS or is_users(kind) else None


def wraps_users_function(value: Any) -> bool:
    inner = getattr(value, "__dict__", {}).get("__wrapped__") if callable(value) else None
    return inner is not None and not is_library(getattr(inner, "__module__", None))


def kind_of(value: Any) -> Kind | None:
    """None if the value is not a branch."""
    kind = type(value)
    if kind is FunctionType:
        if not is_library(value.__globals__.get("__name__")):
            return FUNCTION
        if not wraps_users_function(value):
            return None
        is_held = any(_holds(cell, value.__wrapped__) for cell in value.__closure__ or ())
        return DECORATED if is_held else None
    if issubclass(kind, ModuleType):
        return None if is_library(value.__name__) else MODULE
    if issubclass(kind, type):
        return CLASS if is_users(value) else None
    if kind is types.BuiltinMethodType:
        is_data = isinstance(value.__self__, np.ndarray | dict | list | set | collections.deque)
        return BUILT_IN_METHOD if is_data else None
    if kind is functools._lru_cache_wrapper:
        return MEMOISED if wraps_users_function(value) else None
    return _kind_of_type(kind)
