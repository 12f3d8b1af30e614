"""Finds the arrays and numbers that a call depends on, and swaps them for stand-ins.

They are the leaves of a tree. Its branches are containers, plain objects, and functions, whose
children are the globals, closure variables and defaults that they use. So a changed global or an
edited helper is a changed argument like any other.
"""

from __future__ import annotations

import copy
import dis
import enum
import functools
import sys
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from loopcast._trace.array import TracedArray
from loopcast._trace.scalars import Scalar
from loopcast._trace.stand_ins import BUILTINS, ModuleView, stand_in
from loopcast.codegen.errors import InvalidTypeError, UnsupportedError

Children = dict[Any, Any]
# Their functions and objects are taken as they are.
_LIBRARIES = frozenset(
    {*sys.stdlib_module_names, "numpy", "ml_dtypes", "scipy", "torch", "jax", "loopcast"}
) - {"__main__"}
_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__dlpack__", "__cuda_array_interface__")


class Wrapper:
    """A callable that a trace looks through, to its `__wrapped__`."""

    __wrapped__: Callable[..., Any]


def _is_library(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] in _LIBRARIES


class _CodeFacts:
    """The outer variables that a function's code, and the code nested in it, reads and assigns."""

    def __init__(self, code: CodeType) -> None:
        self.code, found = code, list(_instructions(code))

        def names(*operations: str) -> list[str]:
            return list(dict.fromkeys(i.argval for i in found if i.opname in operations))

        self.assigned_globals = names("STORE_GLOBAL", "DELETE_GLOBAL")
        self.assigned_cells = set(names("STORE_DEREF")).intersection(code.co_freevars)
        self.globals = [
            n for n in names("LOAD_GLOBAL", "LOAD_NAME") if n not in self.assigned_globals
        ]
        self.attributes = names("LOAD_ATTR", "LOAD_METHOD")


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


_facts = functools.lru_cache(4096)(_CodeFacts)


class _ModuleUse(NamedTuple):
    """One of the user's modules, and the attributes that a function may take from it."""

    module: ModuleType
    attributes: list[str]
    inside: tuple[ModuleType, ...] = ()

    def child(self, value: Any) -> Any:
        is_new = isinstance(value, ModuleType) and value not in (*self.inside, self.module)
        if is_new and not _is_library(value.__name__):
            return _ModuleUse(value, self.attributes, (*self.inside, self.module))
        return value


def _function_children(function: FunctionType) -> Children:
    facts, outer = _facts(function.__code__), function.__globals__
    found = {name: outer[name] for name in facts.globals if name in outer}
    for name, cell in zip(facts.code.co_freevars, function.__closure__ or (), strict=True):
        if name not in facts.assigned_cells and cell != CellType():
            found[name + " "] = cell.cell_contents  # a global may have the same name
    for name, value in found.items():
        if isinstance(value, ModuleType) and not _is_library(value.__name__):
            found[name] = _ModuleUse(value, facts.attributes)
    if function.__defaults__ or function.__kwdefaults__:
        found[" defaults"] = function.__defaults__, function.__kwdefaults__
    return found


def children(value: Any) -> tuple[object, Children] | None:
    """What kind of branch the value is, and what hangs from it. None if it is not one."""
    kind = type(value)
    if kind is FunctionType:
        if _is_library(value.__globals__.get("__name__")):
            return None
        return _facts(value.__code__), _function_children(value)
    if kind is _ModuleUse:
        present = vars(value.module)
        return value.module, {n: value.child(present[n]) for n in value.attributes if n in present}
    if kind in (tuple, list) or (isinstance(value, tuple) and hasattr(value, "_make")):
        return kind, dict(enumerate(value))
    if isinstance(value, dict):
        return kind, dict(value)
    if kind is slice:
        return kind, {0: value.start, 1: value.stop, 2: value.step}
    if kind is MethodType:
        return kind, {"function": value.__func__, "self": value.__self__}
    if kind is functools.partial:
        return kind, {"function": value.func, "args": value.args, "keywords": value.keywords}
    if isinstance(value, Wrapper):
        return Wrapper, {"function": value.__wrapped__}
    is_plain = kind is SimpleNamespace or not _is_library(kind.__module__)
    if is_plain and not isinstance(value, type | enum.Enum | ModuleType):
        slots = (name for base in kind.__mro__ for name in vars(base).get("__slots__", ()))
        found = {
            name: getattr(value, name)
            for name in slots
            if hasattr(value, name) and name[:2] != "__"
        }
        return kind, found | getattr(value, "__dict__", {})
    return None


def rebuilt(value: Any, parts: Children) -> Any:
    """A branch like `value`, other than a function, with new children."""
    kind = type(value)
    if kind is _ModuleUse:
        return ModuleView(value.module, parts)
    if isinstance(value, tuple | list):
        return getattr(kind, "_make", kind)(parts.values())
    if kind in (slice, MethodType):
        return kind(*parts.values())
    if kind is functools.partial:
        return functools.partial(parts["function"], *parts["args"], **parts["keywords"])
    if isinstance(value, Wrapper):
        return parts["function"]
    clone = copy.copy(value)
    for name, part in parts.items():
        if isinstance(clone, dict):
            clone[name] = part
        else:
            object.__setattr__(clone, name, part)
    return clone


def is_leaf(value: object) -> bool:
    return (
        isinstance(value, np.ndarray | float | np.number)
        or type(value) is int
        or (isinstance(value, np.generic) and value.dtype.name == "bfloat16")
    )


class _Identity:
    """Makes a key of an object that has no hash."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


class Flattened:
    """A tree's leaves, and a key that is equal for trees that differ only in their leaves.

    `opaque` has, by id, the containers that the function changes. They are not looked into.
    """

    def __init__(self, tree: Any, opaque: dict[int, object]) -> None:
        self.leaves: list[Any] = []
        self._key: list[object] = []
        self._opaque, self._seen = opaque, {}  # type: dict[int, object], dict[int, tuple[int, Any]]
        self._visit(tree)
        self.key = tuple(self._key)

    def _visit(self, value: Any) -> None:
        if is_leaf(value):
            self.leaves.append(value)
            self._key.append(None)
        elif id(value) in self._opaque:
            self._key.append(_Identity(value))
        elif id(value) in self._seen:
            self._key.append(self._seen[id(value)][0])
        elif (branch := children(value)) is None:
            self._key.append(_constant_key(value))
        else:
            if _has_identity(value):
                self._seen[id(value)] = len(self._key), value
            self._key.append((branch[0], *branch[1]))
            for child in branch[1].values():
                self._visit(child)


def _has_identity(branch: object) -> bool:
    """Whether it matters that the branch is met twice: it can change, or lead back to itself."""
    return not isinstance(branch, tuple | slice | MethodType | Wrapper)


def _constant_key(value: Any) -> object:
    kind = type(value)
    if not isinstance(value, np.generic) and any(hasattr(kind, p) for p in _ARRAY_PROTOCOLS):
        raise InvalidTypeError(
            f"a {kind.__module__}.{kind.__name__} is not a NumPy array; convert it with np.asarray"
        )
    try:
        hash(value)
    except TypeError:
        return frozenset(value) if kind is set else _Identity(value)
    return kind, value


class Substitution:
    """Copies a tree with `replace(leaf, name)` for each leaf, in the order of `Flattened`."""

    def __init__(self, replace: Callable[[Any, str], Any], opaque: dict[int, object]) -> None:
        self._replace, self._opaque = replace, opaque
        # By the original's id: the original, its copy, and the children that the copy began with.
        self._copies: dict[int, tuple[Any, Any, Children]] = {}
        self._assigned: list[tuple[FunctionType, FunctionType, dict[str, Any]]] = []

    def copy(self, value: Any, name: str) -> Any:
        if is_leaf(value):
            return self._replace(value, name)
        if id(value) in self._opaque:
            return value
        if id(value) in self._copies:
            return self._copies[id(value)][1]
        if (branch := children(value)) is None:
            return stand_in(value)
        old = branch[1]
        new = _empty_clone(value) if isinstance(value, FunctionType) else value
        if _has_identity(value):
            self._copies[id(value)] = value, new, old
        parts = {k: self.copy(v, k.strip() if isinstance(k, str) else name) for k, v in old.items()}
        if isinstance(value, FunctionType):
            _fill_clone(new, parts)
            self._assigned.append((value, new, _assigned_variables(new)))
        elif isinstance(value, _ModuleUse) or any(parts[k] is not old[k] for k in old):
            new = rebuilt(value, parts)
        if _has_identity(value):
            self._copies[id(value)] = value, new, (children(new) or branch)[1]
        return new

    def settle(self) -> None:
        """Deal with what the function did to the tree. It will not happen again on later calls.

        A counter or a log is let be. A change that involves arrays is undone and refused.
        """
        refused = []
        for original, clone, before in self._assigned:
            for name, value in _assigned_variables(clone).items():
                if value is not (old := before.get(name)) and _holds_data([old, value]):
                    refused.append(f"the variable {name!r}")
                    value = old
                _assign_variable(original, name, value)
        for original, used, before in self._copies.values():
            branch = None if isinstance(original, FunctionType) else children(used)
            if branch is None or _are_identical(branch[1], before):
                continue
            if used is original and not _holds_data(used):
                self._opaque[id(original)] = original
                continue
            refused.append(f"a {type(original).__name__} from outside")
            if used is original:
                _restore(original, before)
        if refused:
            raise UnsupportedError(
                f"the function changes {refused[0]}, which would happen only while compiling; "
                "return the new value, or update an array in place, as in a[...] = b"
            )


def _are_identical(a: Children, b: Children) -> bool:
    return a.keys() == b.keys() and all(a[key] is b[key] for key in a)


def _holds_data(value: Any) -> bool:
    pending, seen = [value], {}
    while pending:
        value = pending.pop()
        if isinstance(value, TracedArray | Scalar | np.ndarray):
            return True
        if id(value) not in seen and not callable(value) and (branch := children(value)):
            seen[id(value)] = value
            pending += branch[1].values()
    return False


def _restore(container: Any, parts: Children) -> None:
    if isinstance(container, list):
        container[:] = parts.values()
    elif isinstance(container, dict) or hasattr(container, "__dict__"):
        table = container if isinstance(container, dict) else vars(container)
        table.clear()
        table.update(parts)


def _empty_clone(function: FunctionType) -> FunctionType:
    """Made before its children, which may lead back to it."""
    code, assigned = function.__code__, _facts(function.__code__).assigned_cells
    pairs = zip(code.co_freevars, function.__closure__ or (), strict=True)
    cells = tuple(cell if name in assigned else CellType() for name, cell in pairs)
    scope = {**function.__globals__, "__builtins__": BUILTINS}
    clone = FunctionType(code, scope, function.__name__, None, cells)
    vars(clone).update(vars(function))
    return clone


def _fill_clone(clone: FunctionType, parts: Children) -> None:
    clone.__defaults__, clone.__kwdefaults__ = parts.get(" defaults", (None, None))
    for name, part in parts.items():
        if name.endswith(" "):
            _cells(clone)[name.strip()].cell_contents = part
        elif name != " defaults":
            clone.__globals__[name] = part


def _cells(function: FunctionType) -> dict[str, CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def _assigned_variables(function: FunctionType) -> dict[str, Any]:
    facts, cells, scope = _facts(function.__code__), _cells(function), function.__globals__
    found = {name: scope[name] for name in facts.assigned_globals if name in scope}
    filled = (name for name in facts.assigned_cells if cells[name] != CellType())
    return found | {name: cells[name].cell_contents for name in filled}


def _assign_variable(function: FunctionType, name: str, value: Any) -> None:
    if name in function.__code__.co_freevars:
        _cells(function)[name].cell_contents = value
    else:
        function.__globals__[name] = value
