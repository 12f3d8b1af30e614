"""Walks all that a call can reach. It runs on every call, so it follows only names in use."""

from __future__ import annotations

import dataclasses
import functools
import importlib.util
import marshal
import operator
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from loopcast._calling.trees import kinds
from loopcast._calling.trees.kinds import Kind, Parts, Role
from loopcast._calling.trees.notes import Note, Notes
from loopcast._symbolic import bytecode
from loopcast._symbolic.libraries import is_library
from loopcast.backends.arrays import is_array, is_array_type, is_foreign_type
from loopcast.codegen.errors import InvalidTypeError

# A longer container of plain numbers and strings is one constant, compared as a whole.
_MOST_SEPARATE = 256
_ATOMS = frozenset({int, float, str, bool, bytes, type(None)})
_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__cuda_array_interface__")
_REFLECTORS = frozenset(
    map(id, (getattr, hasattr, vars, dataclasses.asdict, dataclasses.astuple, operator.attrgetter))
)
# The special methods that no operator calls.
_CALLED_BY_NAME = frozenset(
    {*bytecode.CONSTRUCTORS, *bytecode.FORMATTERS, "__del__", "__init_subclass__", "__annotate__"}
)
_LEAF, _COUNTER = object(), object()


class Cell(NamedTuple):
    """The slot of a closure variable."""

    variable: str


class Import(NamedTuple):
    """The slot of a module that a function imports."""

    module: str


class Key(NamedTuple):
    """The slot of one of `Branch.object_keys`."""

    position: int


class Base(NamedTuple):
    """The slot of a base class."""

    position: int


class Branch:
    __slots__ = ("followed", "kind", "note", "number", "object_keys", "unnamed", "value")

    def __init__(self, value: Any, kind: Kind, number: int, note: Note | None) -> None:
        self.value, self.kind, self.number, self.note = value, kind, number, note
        self.followed: Parts = {}
        # The attributes that no code has named so far.
        self.unnamed: Parts = {}
        # The keys of a dict, or members of a set, that are told apart by their identity.
        self.object_keys: Sequence[Any] = ()


def is_leaf(value: object) -> bool:
    kind: type = type(value)
    return _is_leaf_type(kind)


@functools.lru_cache(4096)
def _is_leaf_type(kind: type) -> bool:
    return (
        kind is int
        or issubclass(kind, float | np.number)
        or is_array_type(kind)
        or is_foreign_type(kind)
        or (issubclass(kind, np.generic) and kind.__name__ == "bfloat16")
    )


def is_countable(value: object) -> bool:
    return is_leaf(value) and not is_array(value) and not is_foreign_type(type(value))


class Flattened:
    """A tree's leaves, and a key that is equal for trees that differ only in their leaves."""

    def __init__(self, tree: tuple[Any, ...], notes: Notes) -> None:
        self.leaves: list[Any] = []
        # The branch and slot of each leaf, and of each number that `Note.counters` leaves out.
        self.places: list[tuple[Branch, Any]] = []
        self.counters: list[tuple[Branch, Any]] = []
        # By the value's id. A scope is not the dict that holds it, so its id is negated.
        self.branches: dict[int, Branch] = {}
        self.names: set[str] = set()
        self.global_names: list[str] = []
        self.is_reflective = self.compares_identity = False
        self._notes = notes
        self._key: list[object] = []
        # The branches of which only the attributes that code names are followed.
        self.records: list[Branch] = []
        self._pending: list[tuple[Branch, Any, Any]] = []
        self.root = self._add(id(tree), tree, kinds.TUPLE)
        self._follow(self.root, dict(enumerate(tree)))
        while self._pending:
            self._visit(*self._pending.pop())
        # For a leaf that is the same array as an earlier one, if code can tell: that one's number.
        self.twins = _twins(self.leaves) if self.compares_identity else {}
        self.key = (*self._key, *self.twins.items())

    @property
    def size(self) -> int:
        return sum(len(branch.followed) for branch in self.branches.values())

    def _add(self, identity: int, value: Any, kind: Kind) -> Branch:
        branches = self.branches
        branches[identity] = found = Branch(value, kind, len(branches), self._notes.get(id(value)))
        return found

    def _follow(self, branch: Branch, parts: Parts) -> None:
        branch.followed.update(parts)
        for slot in reversed(parts):
            self._pending.append((branch, slot, parts[slot]))

    def _visit(self, parent: Branch, slot: Any, value: Any) -> None:
        token: object
        if is_leaf(value):
            if parent.note and slot in parent.note.counters and is_countable(value):
                token = _COUNTER
                self.counters.append((parent, slot))
            else:
                token = _LEAF
                self.leaves.append(value)
                self.places.append((parent, slot))
        elif type(value) in _ATOMS:
            token = type(value), value
        elif (known := self.branches.get(id(value))) is not None:
            token = known.number
        elif (kind := kinds.kind_of(value)) is not None:
            token = self._open(self._add(id(value), value, kind))
        else:
            token = _constant_key(value)
            if id(value) in _REFLECTORS or type(value) in _GETTERS:
                self._name_all()
        is_class = isinstance(value, type) and slot is not Role.CLASS and type(slot) is not Base
        if (is_class and kinds.is_users(value)) or type(value) is classmethod:
            self._name(bytecode.CONSTRUCTORS)
        self._key += parent.number, slot, token

    def _open(self, branch: Branch) -> object:
        """Queues its parts, and returns what tells it from other branches with the same parts."""
        value, kind, note = branch.value, branch.kind, branch.note
        own = type(value)
        if kind is kinds.FUNCTION:
            return self._open_function(branch)
        if kind is kinds.MODULE:
            self._open_record(branch, kind.read(value))
            return kind, value
        if kind is kinds.CLASS:
            self._open_class(branch)
            return kind, value
        if kind is kinds.MEMOISED:
            calls = note.calls if note else ()
            self._follow(branch, {call: value(*call.args, **dict(call.kwargs)) for call in calls})
            return kind, value
        if note and note.is_log:
            return kind, own, "log"
        if own in (dict, list, tuple) and len(value) > _MOST_SEPARATE and not note:
            held = {*map(type, value), *map(type, value.values() if own is dict else ())}
            if held <= _ATOMS:
                # Unlike `==`, this tells 1 from 1.0 and 0.0 from -0.0.
                return own, marshal.dumps(value, 2)
        if kinds.is_users(own):
            self._pending.append((branch, Role.CLASS, own))
        parts, type_note = kind.read(value), self._notes.get(id(own))
        if (
            kind is kinds.OBJECT
            and kinds.is_plain(own)
            and not (type_note and type_note.is_returned)
        ):
            self._open_record(branch, parts)
            return kind, own
        self._follow(branch, parts)
        if kind is kinds.WRAPPER and type(value.__wrapped__) is FunctionType:
            self._open_record(branch, {n: x for n, x in vars(value).items() if n[0] != "_"})
        if kind is kinds.DICT or kind is kinds.SET:
            branch.object_keys = keys = [key for key in parts if _is_hashed_by_identity(key)]
            self._pending += [(branch, Key(position), key) for position, key in enumerate(keys)]
            factory = value.default_factory if isinstance(value, defaultdict) else None
            return own, factory, *map(type, parts)
        if kind is kinds.BUILT_IN_METHOD:
            return kind, value.__name__
        if kind is kinds.DEQUE:
            return own, value.maxlen
        return (own, value) if kind in (kinds.MEMBER, kinds.DECORATED) else (kind, own)

    def _open_function(self, branch: Branch) -> object:
        function: FunctionType = branch.value
        code, outer = function.__code__, function.__globals__
        names = bytecode.names_in(code)
        self._name(names.attributes)
        self.global_names += names.globals
        self.compares_identity |= names.compares_identity
        if names.is_reflective:
            self._name_all()
        if attributes := vars(function):
            self._open_record(branch, dict(attributes))
        if function.__defaults__:
            self._follow(branch, {Role.DEFAULTS: function.__defaults__})
        if function.__kwdefaults__:
            self._follow(branch, {Role.KEYWORD_DEFAULTS: function.__kwdefaults__})
        for name in names.imports:
            for module in _imported(name, outer.get("__package__")):
                self._pending.append((branch, Import(module.__name__), module))
        # Functions may share cells and scopes, and each must see what another stores there.
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            shared = self.branches.get(id(cell)) or self._add(id(cell), cell, kinds.CELL)
            self._key += branch.number, Cell(name), shared.number
            if name in names.cells and not shared.followed:
                self._follow(shared, kinds.CELL.read(cell))
        scope = self.branches.get(-id(outer)) or self._add(-id(outer), outer, kinds.SCOPE)
        self._key += branch.number, Role.SCOPE, scope.number
        new = {n: outer[n] for n in names.globals if n in outer and n not in scope.followed}
        self._follow(scope, new)
        return kinds.FUNCTION, names

    def _open_class(self, branch: Branch) -> None:
        owner, parts, implicit = branch.value, {}, {}
        is_plain = kinds.is_plain(owner)
        for name, value in kinds.CLASS.read(owner).items():
            is_special, is_method = name[:2] == "__", isinstance(value, _METHODS)
            # A library's base class may call any method.
            if is_method and (is_special or not is_plain) and name not in _CALLED_BY_NAME:
                implicit[name] = value
            elif is_method or not is_special or name in _CALLED_BY_NAME:
                parts[name] = value
        self._follow(branch, implicit)
        self._open_record(branch, parts)
        for position, base in enumerate(owner.__bases__):
            if kinds.is_users(base):
                self._pending.append((branch, Base(position), base))

    def _open_record(self, branch: Branch, attributes: Parts) -> None:
        branch.unnamed = attributes
        self.records.append(branch)
        self._follow_named(branch)

    def _follow_named(self, branch: Branch) -> None:
        unnamed, names = branch.unnamed, self.names
        found = [name for name in unnamed if name in names]
        if self.is_reflective:
            found = [n for n, x in unnamed.items() if n in names or _is_ordinary(n, x)]
        if found:
            self._follow(branch, {name: unnamed.pop(name) for name in found})

    def _name(self, names: Iterable[str]) -> None:
        if not self.names.issuperset(names):
            self.names.update(names)
            for branch in self.records:
                self._follow_named(branch)

    def _name_all(self) -> None:
        if not self.is_reflective:
            self.is_reflective = True
            for branch in self.records:
                self._follow_named(branch)


_METHODS = (FunctionType, staticmethod, classmethod, property, kinds.Wrapper)
_GETTERS = (operator.attrgetter, operator.methodcaller)


def _twins(leaves: Sequence[Any]) -> dict[int, int]:
    firsts: dict[int, int] = {}
    pairs = ((n, firsts.setdefault(id(x), n)) for n, x in enumerate(leaves) if not is_countable(x))
    return {number: first for number, first in pairs if number != first}


def _is_hashed_by_identity(key: object) -> bool:
    hasher: object = type(key).__hash__
    return hasher is object.__hash__ and type(key) is not Role


def _is_ordinary(name: str, value: object) -> bool:
    """Python's own bookkeeping, and modules, lead to the whole program."""
    return name[:2] != "__" and not isinstance(value, ModuleType)


def _imported(name: str, package: str | None) -> list[ModuleType]:
    """The user's modules that an import statement may give, if they are loaded."""
    full = importlib.util.resolve_name(name, package) if package else name
    wanted = () if is_library(full) else dict.fromkeys((full, full.partition(".")[0]))
    return [sys.modules[n] for n in wanted if n in sys.modules]


class _Identity:
    """Makes a key of an object that has no hash."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


def _constant_key(value: Any) -> object:
    kind = type(value)
    if kind is ModuleType or kind is type:
        return kind, value
    if not isinstance(value, np.generic) and any(hasattr(kind, p) for p in _ARRAY_PROTOCOLS):
        raise InvalidTypeError(
            f"a {kind.__module__}.{kind.__name__} is not an array that offers DLPack; "
            "convert it, as with np.asarray"
        )
    if kind in kinds.BUFFERS:
        return kind, memoryview(value).format, memoryview(value).shape, bytes(value)
    try:
        hash(value)
    except TypeError:
        return _Identity(value)
    return kind, value
