"""Stand-ins for Python's objects, through which every read, write and call reaches the compiler.

A proxy has the special methods that its object's class has, and hands each to the interpreter. So
it works in a library's code too, as in `zip(layers, self.gains)`.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from loopcast._calling.epilogue import Filler
from loopcast._symbolic import bytecode, context, refusals
from loopcast._symbolic.operators import BINARY, COMPARISONS, UNARY


class Wrapper:
    """A callable that a trace looks through, to its `__wrapped__`."""

    __wrapped__: Callable[..., Any]


@dataclass(eq=False)
class Record:
    """What a trace knows of one object."""

    kind: type
    name: str
    # How each call finds it, and what the traced call found. An object that the function makes has
    # neither: it is only its attributes, until the epilogue needs it.
    source: Filler | None = None
    value: Any = None
    # The attributes that have been assigned, and the entries, whose keys are in 1-tuples.
    written: dict[Hashable, Any] = field(default_factory=dict)
    # What was last read from each of those places.
    seen: dict[Hashable, Any] = field(default_factory=dict)
    # For a container: each further change, as what makes it to a copy.
    changes: list[Callable[[Any], object]] = field(default_factory=list)
    # The record of its `__dict__`, once that has been read.
    namespace: Record | None = None
    # Whether a call that is left to the epilogue may change it.
    is_stale: bool = False

    @property
    def is_changed(self) -> bool:
        has_new_attributes = self.namespace is not None and self.namespace.is_changed
        return bool(self.written or self.changes or self.is_stale or has_new_attributes)

    def forget_changes(self) -> None:
        """Once the prologue has made them."""
        self.written, self.seen, self.changes = {}, {}, []


class Proxy(context.Interpreted):
    __slots__ = ("__weakref__", "record")

    def __getattribute__(self, name: str) -> Any:
        if name == "__class__":
            if str((frame := sys._getframe(1)).f_globals.get("__name__")).startswith("loopcast."):
                return type(self)
            if not bytecode.is_loading_attribute(frame):
                return record_of(self).kind  # for `isinstance` and `match`
        elif name in _KEPT and name in vars(type(self)):
            return object.__getattribute__(self, name)
        return context.interpreter().attribute(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        context.interpreter().invoke(setattr, [self, name, value], {})

    def __delattr__(self, name: str) -> None:
        context.interpreter().invoke(delattr, [self, name], {})


# What libraries look for in a proxy's class.
_KEPT = ("__array_ufunc__", "__dataclass_fields__", "__deepcopy__")
_RECORD = vars(Proxy)["record"]
_PROTOCOLS = (
    "call getitem setitem delitem contains iter reversed next len enter exit hash round fspath "
    "bool int float complex index repr str format"
)
_SPECIAL = [
    f"__{name}__"
    for name in (
        *_PROTOCOLS.split(),
        *COMPARISONS,
        *UNARY,
        *(side + name for name in (*BINARY, "divmod") for side in ("", "r", "i")),
    )
]
# Python takes nothing but the real thing from these.
_CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    f"__{kind.__name__}__": kind for kind in (bool, int, float)
} | dict.fromkeys(("__repr__", "__str__", "__format__"), str)


def record_of(proxy: Any) -> Record:
    record: Record = _RECORD.__get__(proxy)
    return record


def new_proxy(record: Record) -> Any:
    described = record.value if isinstance(record.value, type) else record.kind
    proxy = object.__new__(_proxy_type(record.kind, described, record.source is None))
    _RECORD.__set__(proxy, record)
    if record.source is None:
        # A frozen dataclass sets its fields with `object.__setattr__`.
        object.__setattr__(proxy, "__dict__", record.written)
    return proxy


def real(value: Any) -> Any:
    """The object that a proxy stood for in the traced call. Anything else is itself."""
    return record_of(value).value if isinstance(value, Proxy) else value


def is_outside(value: Any) -> bool:
    """Whether it is the proxy of an object that the function has not made."""
    return isinstance(value, Proxy) and record_of(value).source is not None


def kind_of(value: Any) -> type:
    return record_of(value).kind if isinstance(value, Proxy) else type(value)


@functools.lru_cache(1024)
def _proxy_type(kind: type, described: type, has_dict: bool) -> type[Proxy]:
    """`described` is `kind`, or for the proxy of a class that class."""
    present = {name: x for base in kind.__mro__[::-1] for name, x in vars(base).items()}
    methods: dict[str, Any] = {n: present[n] and _forward(n) for n in _SPECIAL if n in present}
    methods |= {name: _forward(name) for name in ("__copy__", "__deepcopy__")}
    methods["__new__"] = lambda _, *args: context.interpreter().invoke(kind, [*args], {})
    if issubclass(kind, list):
        methods["__radd__"] = lambda self, other: other + list(self)
    if hasattr(described, "__dataclass_fields__"):
        methods["__dataclass_fields__"] = described.__dataclass_fields__
    if issubclass(kind, type):
        methods["__mro_entries__"] = lambda self, _: (real(self),)
        methods["__instancecheck__"] = lambda self, x: issubclass(kind_of(x), real(self))
    # An array then leaves an operator to the proxy.
    methods["__array_ufunc__"] = _as_operand if issubclass(kind, list) else None
    made = type(kind.__name__, (Proxy,), {**methods, **({} if has_dict else {"__slots__": ()})})
    for family in (Sequence, Mapping):
        if issubclass(kind, family):
            family.register(made)  # for `match`
    return made


def _forward(name: str) -> Callable[..., Any]:
    convert = _CONVERSIONS.get(name, lambda result: result)

    @refusals.remembering
    def method(self: Proxy, /, *args: Any, **kwargs: Any) -> Any:
        if name == "__call__":
            return context.interpreter().invoke(self, [*args], kwargs)
        return convert(context.interpreter().call_special(self, name, *args))

    return method


def _as_operand(self: Proxy, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
    function = ufunc if method == "__call__" else getattr(ufunc, method)
    return context.interpreter().invoke(function, [*inputs], options)


@dataclass(frozen=True)
class Bound:
    """A method with its object, either of which may be a proxy."""

    __func__: Any
    __self__: Any

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return context.interpreter().invoke(self, [*args], kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__func__, name)


@dataclass(frozen=True)
class Super:
    """What `super` gives."""

    __thisclass__: Any
    __self__: Any

    def __getattribute__(self, name: str) -> Any:
        if name in ("__class__", "__thisclass__", "__self__"):
            return object.__getattribute__(self, name)
        return context.interpreter().attribute(self, name)
