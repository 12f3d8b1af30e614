"""Takes nested containers apart into their arrays and numbers, and builds others like them."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from loopcast._python import attributes, containers
from loopcast._python.proxies import Proxy, kind_of, record_of
from loopcast._symbolic import context
from loopcast._symbolic.limits import DEEPEST_RESULT
from loopcast.codegen.errors import InvalidTypeError


class Tree(NamedTuple):
    """The form of a value. A leaf has no kind."""

    kind: Any
    parts: dict[Any, Tree]

    @property
    def count(self) -> int:  # type: ignore[override]
        return 1 if self.kind is None else sum(part.count for part in self.parts.values())

    def build(self, leaves: Iterable[Any]) -> Any:
        return self._build(iter(leaves))

    def _build(self, leaves: Iterator[Any]) -> Any:
        if self.kind is None:
            return next(leaves)
        return _close(self.kind, {key: part._build(leaves) for key, part in self.parts.items()})

    def leaves_of(self, value: Any, what: str, takes_none: bool = False) -> list[Any]:
        """Those of a value that has to have this form. A list will do for a tuple."""
        if value is None and takes_none:
            return [None] * self.count
        kind, parts = _open(value)
        if (kind is None) != (self.kind is None) or parts.keys() != self.parts.keys():
            raise InvalidTypeError(f"{what} must be {self}, not {flatten(value)[1]}")
        inner = (part.leaves_of(parts[key], what, takes_none) for key, part in self.parts.items())
        return [value] if kind is None else [leaf for leaves in inner for leaf in leaves]

    def __str__(self) -> str:
        if self.kind is None or self.kind is type(None):
            return "an array or a number" if self.kind is None else "None"
        contents = len(self.parts) if issubclass(self.kind, tuple | list) else list(self.parts)
        return f"a {self.kind.__name__} of {contents}"


def flatten(value: Any, depth: int = 0) -> tuple[list[Any], Tree]:
    if depth > DEEPEST_RESULT:
        raise InvalidTypeError(f"containers can be nested at most {DEEPEST_RESULT} deep")
    kind, parts = _open(value)
    inner = {key: flatten(part, depth + 1) for key, part in parts.items()}
    leaves = [value] if kind is None else [x for found, _ in inner.values() for x in found]
    return leaves, Tree(kind, {key: tree for key, (_, tree) in inner.items()})


def with_leaves(value: Any, leaves: Iterator[Any]) -> Any:
    """Copy a value with other leaves. It keeps what is no part of its form, such as a default."""
    kind, parts = _open(value)
    if kind is None:
        return next(leaves)
    inner = {key: with_leaves(part, leaves) for key, part in parts.items()}
    if isinstance(given := containers.shallow(value), defaultdict):
        return context.interpreter().control.made(defaultdict(given.default_factory, inner))
    if kind.__dictoffset__ and dataclasses.is_dataclass(kind):
        inner = dict(containers.shallow(attributes.get(value, "__dict__"))) | inner
    return _close(kind, inner)


def _close(kind: Any, parts: dict[Any, Any]) -> Any:
    if kind is type(None):
        return None
    if issubclass(kind, tuple):
        return tuple.__new__(kind, parts.values())
    if issubclass(kind, list | dict):
        made = kind(parts if issubclass(kind, dict) else parts.values())
        return context.interpreter().control.made(made)
    made = attributes.allocate(object.__new__, kind, (), {})
    record_of(made).written.update(parts)
    return made


def _open(value: Any) -> tuple[Any, dict[Any, Any]]:
    if isinstance(value := containers.shallow(value), tuple | list):
        return type(value), dict(enumerate(value))
    if isinstance(value, dict):
        return dict if hasattr(value, "default_factory") else type(value), dict(value)
    if isinstance(value, Proxy) and dataclasses.is_dataclass(kind := kind_of(value)):
        names = (field.name for field in dataclasses.fields(kind))
        return kind, {name: context.interpreter().attribute(value, name) for name in names}
    return type(None) if value is None else None, {}
