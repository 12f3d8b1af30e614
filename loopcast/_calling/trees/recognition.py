"""Spells out, as a row of simple checks, what makes another tree flatten as a given one did.

The checks may turn away a tree that would. They never pass one that would not.
"""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MethodType
from typing import Any, Generic, Protocol, TypeVar

from loopcast._calling.trees import kinds
from loopcast._calling.trees.flatten import Branch, Flattened, is_countable, is_leaf
from loopcast._calling.trees.kinds import Role
from loopcast._symbolic import bytecode
from loopcast._symbolic.libraries import is_library

# Stands for an object of the tree that is being checked.
T = TypeVar("T")
# Branches are compared in pairs, so there must be few.
_MOST_BRANCHES, _MOST_PARTS = 64, 512
# Their parts are stored attributes.
_WITH_FIELDS = (slice, MethodType, staticmethod, classmethod, property, functools.partial)


class UnrecognisableError(Exception):
    """Only flattening can tell whether another call is like this one."""


class Checker(Protocol[T]):
    """Each method turns the tree away unless it is as the method says."""

    def constant(self, value: object) -> T: ...
    def same(self, found: T, other: T) -> None: ...
    def distinct(self, found: T, other: T) -> None: ...
    def typed(self, found: T, kind: type) -> None: ...
    def equal(self, found: T, value: object) -> None: ...
    def attribute(self, found: T, name: str) -> T: ...
    def namespace(self, found: T) -> T: ...
    def items(self, found: T, like: Sequence[object]) -> list[T]: ...
    def entries(self, table: T, count: int) -> list[tuple[T, T]]: ...
    def entry(self, table: T, name: str) -> T: ...
    def lacks(self, table: T, name: str) -> None: ...


def recognise(flat: Flattened, roots: Sequence[T], checker: Checker[T]) -> list[T]:
    """Check the tree whose top-level values are `roots`, and return its leaves, unchecked."""
    if flat.is_reflective or len(flat.branches) > _MOST_BRANCHES or flat.size > _MOST_PARTS:
        raise UnrecognisableError
    recogniser = _Recogniser(flat, checker)
    recogniser.parts(flat.root, enumerate(roots))
    recogniser.tell_apart()
    leaves = [recogniser.found[place] for place in flat.places]
    if flat.compares_identity:
        _tell_arrays_apart(flat, leaves, checker)
    return leaves


def _tell_arrays_apart(flat: Flattened, found: Sequence[T], checker: Checker[T]) -> None:
    arrays = [pair for pair in zip(flat.leaves, found, strict=True) if not is_countable(pair[0])]
    if len(arrays) > _MOST_BRANCHES:
        raise UnrecognisableError
    for (a, first), (b, second) in itertools.combinations(arrays, 2):
        (checker.same if a is b else checker.distinct)(first, second)


def values_of(table: T, like: Mapping[Any, Any], checker: Checker[T]) -> dict[Any, T]:
    """Of a dict that has the same keys, in the same order."""
    if not {*map(type, like)} <= {str, int}:
        raise UnrecognisableError
    entries = dict(zip(like, checker.entries(table, len(like)), strict=True))
    for key, (found, _) in entries.items():
        checker.equal(found, key)
    return {key: value for key, (_, value) in entries.items()}


class _Recogniser(Generic[T]):
    def __init__(self, flat: Flattened, checker: Checker[T]) -> None:
        self.flat, self.check = flat, checker
        self.found: dict[tuple[Branch, Any], T] = {}
        self.opened: dict[Branch, T] = {}

    def parts(self, branch: Branch, parts: Iterable[tuple[Any, T]]) -> None:
        for slot, found in parts:
            self.found[branch, slot] = found
            self.value(found, branch.followed[slot])

    def value(self, found: T, value: Any) -> None:
        if is_leaf(value):
            return
        if (branch := self.flat.branches.get(id(value))) is None:
            self.constant(found, value)
        elif branch in self.opened:
            self.check.same(found, self.opened[branch])
        else:
            self.opened[branch] = found
            self.open(found, branch)

    def constant(self, found: T, value: Any) -> None:
        if type(value) in (str, bytes):
            self.check.equal(found, value)
        elif isinstance(value, kinds.BUFFERS):
            raise UnrecognisableError
        else:
            self.check.same(found, self.check.constant(value))

    def known(self, value: Any) -> None:
        """A branch that other checks have already identified."""
        if (branch := self.flat.branches.get(id(value))) and branch not in self.opened:
            self.value(self.check.constant(value), value)

    def open(self, found: T, branch: Branch) -> None:
        check, value, kind, own = self.check, branch.value, branch.kind, type(branch.value)
        if branch.note:
            raise UnrecognisableError
        if kind in (kinds.MODULE, kinds.CLASS, kinds.MEMBER, kinds.DECORATED):
            check.same(found, check.constant(value))
        else:
            check.typed(found, own)
        self.known(own)
        if own in (tuple, list, dict) and len(value) != len(branch.followed):
            raise UnrecognisableError  # it is long, and was taken as a whole
        if kind is kinds.FUNCTION:
            self.function(found, branch)
        elif kind is kinds.CLASS:
            self.owner(found, branch)
        elif kind is kinds.MODULE or (kind is kinds.OBJECT and kinds.has_only_dict(own)):
            self.attributes(found, branch)
        elif kind in (kinds.WRAPPER, kinds.DECORATED):
            table = check.namespace(found)
            self.parts(branch, [(Role.CONTENTS, check.entry(table, "__wrapped__"))])
            if branch in self.flat.records:
                self.named(table, branch, lambda name: name[0] != "_")
        elif own in (tuple, list) or (kind is kinds.TUPLE and own.__iter__ is tuple.__iter__):
            self.parts(branch, enumerate(check.items(found, value)))
        elif own is dict:
            self.parts(branch, values_of(found, value, check).items())
        elif own in _WITH_FIELDS:
            self.parts(branch, ((name, check.attribute(found, name)) for name in branch.followed))
        elif kind is kinds.CELL:
            contents = ((slot, check.attribute(found, "cell_contents")) for slot in branch.followed)
            self.parts(branch, contents)
        elif kind is not kinds.MEMBER:
            raise UnrecognisableError

    def attributes(self, found: T, branch: Branch) -> None:
        table = self.check.namespace(found)
        if branch in self.flat.records:
            self.named(table, branch, lambda _: True)
        else:
            self.parts(branch, values_of(table, vars(branch.value), self.check).items())

    def named(self, table: T, branch: Branch, counts: Callable[[str], bool]) -> None:
        self.looked_up(table, branch, filter(counts, sorted(self.flat.names)))

    def looked_up(self, table: T, branch: Branch, names: Iterable[str]) -> None:
        for name in names:
            if name not in branch.followed:
                self.check.lacks(table, name)
            elif (branch, name) not in self.found:
                self.parts(branch, [(name, self.check.entry(table, name))])

    def function(self, found: T, branch: Branch) -> None:
        check, function = self.check, branch.value
        names, cells = bytecode.names_in(function.__code__), function.__closure__ or ()
        if not all(map(is_library, names.imports)):
            raise UnrecognisableError
        if not all(map(kinds.CELL.read, cells)):  # one is yet to be assigned
            raise UnrecognisableError
        for name in ("__code__", "__globals__"):
            check.same(check.attribute(found, name), check.constant(getattr(function, name)))
        for slot, name in _DEFAULTS.items():
            if slot in branch.followed:
                self.parts(branch, [(slot, check.attribute(found, name))])
            else:
                check.same(check.attribute(found, name), check.constant(None))
        if branch in self.flat.records:
            self.attributes(found, branch)
        else:
            check.entries(check.namespace(found), 0)
        if cells:
            closure = check.items(check.attribute(found, "__closure__"), cells)
            for found_cell, cell in zip(closure, cells, strict=True):
                self.value(found_cell, cell)
        scope = self.flat.branches[-id(function.__globals__)]
        if scope.note:
            raise UnrecognisableError
        self.looked_up(check.constant(function.__globals__), scope, names.globals)

    def owner(self, found: T, branch: Branch) -> None:
        check, attributes = self.check, kinds.CLASS.read(branch.value)
        check.same(check.attribute(found, "__bases__"), check.constant(branch.value.__bases__))
        for name, entry in values_of(check.namespace(found), attributes, check).items():
            if name in branch.followed:
                self.parts(branch, [(name, entry)])
            else:
                check.same(entry, check.constant(attributes[name]))
        for base in branch.value.__bases__:
            self.known(base)

    def tell_apart(self) -> None:
        """A function may depend on whether two branches are one."""
        alike = defaultdict(list)
        for branch, found in self.opened.items():
            if branch.kind not in (kinds.MODULE, kinds.CLASS, kinds.MEMBER):
                code = branch.value.__code__ if branch.kind is kinds.FUNCTION else None
                alike[type(branch.value), id(code)].append(found)
        for group in alike.values():
            for pair in itertools.combinations(group, 2):
                self.check.distinct(*pair)


_DEFAULTS = {Role.DEFAULTS: "__defaults__", Role.KEYWORD_DEFAULTS: "__kwdefaults__"}
