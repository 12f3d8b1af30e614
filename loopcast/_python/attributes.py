"""Python's rules for attributes, special methods and making instances, applied to proxies.

Where a rule leads to the user's code, such as a property, that code is interpreted.
"""

from __future__ import annotations

import abc
import builtins
import copy
import enum
import functools
import operator
import threading
import typing
from collections.abc import Callable, Sequence
from types import MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from loopcast._calling.epilogue import Constant, Found
from loopcast._calling.prologue import MISSING, class_attribute, own_attributes
from loopcast._python import containers, places, purity
from loopcast._python.inputs import Declared
from loopcast._python.proxies import (
    Bound,
    Proxy,
    Record,
    Super,
    Wrapper,
    is_outside,
    kind_of,
    new_proxy,
    real,
    record_of,
)
from loopcast._python.state import current_state
from loopcast._symbolic import context
from loopcast._symbolic.operators import BINARY
from loopcast.codegen.errors import UnsupportedError

# The bases that give their instances no state and no behaviour.
_BARE = (object, abc.ABC, typing.Generic, typing.Protocol)
_PLAIN_WRITERS = object.__setattr__, object.__delattr__


def _invoke(function: Any, *args: Any) -> Any:
    return context.interpreter().invoke(function, [*args], {})


def _name(owner: Any, attribute: str) -> str:
    return f"{record_of(owner).name}.{attribute}" if isinstance(owner, Proxy) else attribute


def _unwrapped(owner: Any) -> Any:
    """The real object, if the function has made one. Otherwise None."""
    return None if is_outside(owner) else real(owner)


# Looking up


def look_up(kind: type, name: str, after: type | None = None) -> Any:
    """Find a name in a class or its bases, or in those that follow one. MISSING if it is not."""
    state, bases = current_state(), kind.__mro__[kind.__mro__.index(after) + 1 if after else 0 :]
    followed = [state.constant(base) for base in bases if state.follows(base)]
    if not followed:
        found = next((vars(base)[name] for base in bases if name in vars(base)), MISSING)
        if found is MISSING or callable(found) or hasattr(type(found), "__get__") or after:
            return state.constant(found, f"{kind.__name__}.{name}")
    if after is None and not any(record_of(base).written for base in followed):
        return state.read(f"{kind.__name__}.{name}", class_attribute, kind, name)
    for base in bases:
        found = _own_of_class(base, name) if state.follows(base) else vars(base).get(name, MISSING)
        if found is not MISSING:
            return found if state.follows(base) else state.constant(found)
    return MISSING


def _own_of_class(kind: type, name: str) -> Any:
    state, spelt = current_state(), f"{kind.__name__}.{name}"
    return places.load(state.constant(kind), name, lambda: state.read(spelt, _in_class, kind, name))


def _in_class(kind: type, name: str) -> Any:
    return vars(kind).get(name, MISSING)


def namespace_of(owner: Any) -> Any:
    """The stand-in for the `__dict__` of an object from outside."""
    record, state = record_of(owner), current_state()
    if issubclass(record.kind, ModuleType):
        return state.constant(vars(record.value), record.name)
    record.namespace = record_of(namespace := state.read(record.name, own_attributes, owner))
    return namespace


def _own_attribute(owner: Any, name: str) -> Any:
    if not isinstance(owner, Proxy):
        return getattr(owner, "__dict__", {}).get(name, MISSING)
    record = record_of(owner)
    if record.source is None or name in record.written:
        return places.load(owner, name, lambda: MISSING)
    if not record.kind.__dictoffset__:
        return MISSING
    return containers.load_entry(namespace_of(owner), name, _name(owner, name))


def followed(owner: Any, name: str) -> Any:
    """What `get` should be given for an attribute of a value, or None if Python can look it up."""
    state = context.current().state
    if isinstance(owner, Proxy | Super) or state is None:
        return owner if state else None
    if isinstance(owner, enum.Enum):
        return state.proxy(owner, str(owner), Constant(owner))
    if (place := state.inputs.place_of(owner)) is not None:
        # Such as `weight.detach()`, of a tensor that has not been written to.
        is_foreign = not isinstance(leaf := state.objects[place], np.ndarray | Declared)
        is_its_own = name == "data" or not hasattr(np.ndarray, name)
        if is_foreign and is_its_own and not state.inputs.written():
            return new_proxy(Record(type(leaf), type(leaf).__name__, Found(place), leaf))
    return owner if state.follows(type(owner)) else None


def is_overridden(owner: Any, name: str) -> bool:
    """Whether a special method of a value is the user's."""
    state, kind = context.current().state, kind_of(owner)
    if state is None or not state.follows(kind):
        return False
    return (method := class_attribute(kind, name)) is not MISSING and (
        purity.is_users(method) or isinstance(method, Wrapper)
    )


def apply_overridden(function: Any, operands: Sequence[Any]) -> Any:
    """An operator that is the user's method of a real object, such as a named tuple."""
    name, (first, *others) = function.__name__.strip("_"), operands
    plain = name[1:] if name[1:] in BINARY else name
    tries = [
        (first, name, others),
        (first, plain, others),
        *((x, f"r{plain}", [first]) for x in others),
    ]
    for owner, method, args in tries:
        if not isinstance(owner, Proxy) and is_overridden(owner, f"__{method}__"):
            return call_special(owner, f"__{method}__", *args)
    return NotImplemented


def get(owner: Any, name: str) -> Any:
    """`owner.name`, for a proxy or for a real object of one of the user's classes."""
    if isinstance(owner, Super):
        instance = owner.__self__
        is_class = not issubclass(kind_of(instance), real(owner.__thisclass__))
        kind = real(instance) if is_class else kind_of(instance)
        if (found := look_up(kind, name, real(owner.__thisclass__))) is MISSING:
            raise AttributeError(f"'super' object has no attribute {name!r}")
        return _bind(found, None if is_class else instance, kind, name)
    kind = kind_of(owner)
    if name == "__class__":
        return current_state().constant(kind)
    if issubclass(kind, type):
        if (found := look_up(real(owner), name)) is MISSING or name in vars(type):
            return _read(owner, name)
        return _bind(found, None, real(owner), name)
    if issubclass(kind, threading.local) and not hasattr(kind, name):
        return _read(owner, name)
    if issubclass(kind, ModuleType):
        if not record_of(namespace := namespace_of(owner)).changes:
            return places.load(namespace, (name,), lambda: _read(owner, name))
        if (found := containers.load_entry(namespace, name)) is MISSING:
            raise _no_attribute(owner, name)
        return found
    try:
        if is_overridden(owner, "__getattribute__"):
            return call_special(owner, "__getattribute__", name)
        return _get_plainly(owner, name)
    except AttributeError:
        if not hasattr(kind, "__getattr__"):
            raise
    if is_overridden(owner, "__getattr__") or purity.is_pure(class_attribute(kind, "__getattr__")):
        return call_special(owner, "__getattr__", name)
    return _read(owner, name)


def _get_plainly(owner: Any, name: str) -> Any:
    """What `object.__getattribute__` does."""
    kind = kind_of(owner)
    if name == "__dict__" and isinstance(owner, Proxy) and kind.__dictoffset__:
        return namespace_of(owner) if is_outside(owner) else record_of(owner).written
    found = look_up(kind, name)
    if (
        not hasattr(kind_of(found), "__set__")
        and (own := _own_attribute(owner, name)) is not MISSING
    ):
        return own
    if found is not MISSING:
        return _bind(found, owner, kind, name)
    is_libraries = is_outside(owner) and not (purity.is_users(kind) or _has_writes(owner))
    if is_libraries and not hasattr(kind, "__getattr__"):
        return _read(owner, name)  # its class is native, and may have rules of its own
    raise _no_attribute(owner, name)


def _no_attribute(owner: Any, name: str) -> AttributeError:
    return AttributeError(f"{kind_of(owner).__name__!r} object has no attribute {name!r}")


def _read(owner: Any, name: str) -> Any:
    """Leave the lookup to the real object, where only a library's code can run."""
    if (local := _unwrapped(owner)) is not None:
        return getattr(local, name)
    state = current_state()
    found = places.load(owner, name, lambda: state.read(_name(owner, name), getattr, owner, name))
    if found is MISSING:
        raise _no_attribute(owner, name)
    return found


def _bind(found: Any, instance: Any, kind: type, name: str) -> Any:
    """What a class's attribute gives for an instance, or with None for the class itself."""
    descriptor, owner = kind_of(found), current_state().constant(kind)
    if not hasattr(descriptor, "__get__"):
        return found
    if purity.is_users(descriptor):
        return call_special(found, "__get__", instance, owner)
    if descriptor in (staticmethod, classmethod):
        function = get(found, "__func__")
        return function if descriptor is staticmethod else Bound(function, owner)
    if callable(real(found)) and descriptor is not type(vars(dict)["fromkeys"]):
        # A library's method of an object that the function has made works on the real one.
        is_libraries = (
            not isinstance(found, Proxy) and getattr(found, "__objclass__", 0) is not object
        )
        local = _unwrapped(instance) if is_libraries else None
        return found if instance is None else Bound(found, instance if local is None else local)
    if instance is None:
        return _read(owner, name)
    if descriptor is property and purity.is_users(real(found).fget):
        return _invoke(get(found, "fget"), instance)
    if descriptor is functools.cached_property and purity.is_users(real(found).func):
        _set_own(instance, name, value := _invoke(get(found, "func"), instance))
        return value
    if descriptor is functools.partialmethod:
        function, args, keywords = (get(found, part) for part in ("func", "args", "keywords"))
        return functools.partial(function, instance, *args, **keywords)
    is_imagined = isinstance(instance, Proxy) and real(instance) is None
    is_stored = descriptor is MemberDescriptorType or name.startswith("__")
    if not is_stored and (is_imagined or _has_writes(instance)):
        raise UnsupportedError(
            f"{name} is a {descriptor.__name__}, which would not see what the function has "
            "assigned to its object; make it a property"
        )
    return _read(instance, name)


def _has_writes(owner: Any) -> bool:
    return is_outside(owner) and record_of(owner).is_changed


def load_global(scope: Any, name: str) -> Any:
    """`scope` stands for a module's globals. A built-in counts too."""
    state = current_state()
    code = _loading(name)
    if record_of(scope).changes:
        found = containers.load_entry(scope, name)
    else:
        found = places.load(scope, (name,), lambda: state.read(name, eval, code, scope))
    if found is MISSING and not hasattr(builtins, name):
        raise NameError(f"name {name!r} is not defined")
    return state.constant(getattr(builtins, name)) if found is MISSING else found


@functools.cache
def _loading(name: str) -> Any:
    # Python itself then finds built-ins, and makes lazy imports.
    return compile("x", "<global>", "eval").replace(co_names=(name,))


# Assigning


def assign(owner: Any, name: str, value: Any = MISSING) -> None:
    """`owner.name = value`, or with no value `del owner.name`."""
    if not isinstance(owner, Proxy):
        _set_by_library(owner, name, value)
        return
    kind, hook = kind_of(owner), "__delattr__" if value is MISSING else "__setattr__"
    values = [] if value is MISSING else [value]
    method = class_attribute(kind, hook)
    if is_overridden(owner, hook) or getattr(method, "__name__", hook) != hook:
        call_special(owner, hook, name, *values)
    elif issubclass(kind, type | threading.local) or not hasattr(method, "__objclass__"):
        _set_by_library(owner, name, value)
    else:
        _assign_plainly(owner, name, value)


def _assign_plainly(owner: Any, name: str, value: Any = MISSING) -> None:
    """What `object.__setattr__` does."""
    found = look_up(kind_of(owner), name)
    descriptor, values = kind_of(found), [] if value is MISSING else [value]
    if not hasattr(descriptor, "__set__"):
        _set_own(owner, name, value)
    elif purity.is_users(descriptor):
        call_special(found, "__set__" if values else "__delete__", owner, *values)
    elif descriptor is property:
        if (function := get(found, "fset" if values else "fdel")) is None:
            raise AttributeError(f"property {name!r} of {kind_of(owner).__name__!r} is read-only")
        _invoke(function, owner, *values)
    else:
        _set_by_library(owner, name, value, *[_PLAIN_WRITERS] * purity.is_users(kind_of(owner)))


def _set_own(owner: Any, name: str, value: Any) -> None:
    is_absent = value is MISSING and _own_attribute(owner, name) is MISSING
    if is_absent or not kind_of(owner).__dictoffset__:
        raise _no_attribute(owner, name)
    if is_outside(owner):
        containers.store_entry(namespace_of(owner), name, value)
    else:
        _set_by_library(owner, name, value, _PLAIN_WRITERS)


def _set_by_library(
    owner: Any, name: str, value: Any, writers: Sequence[Callable[..., None]] = (setattr, delattr)
) -> None:
    write, values = writers[value is MISSING], [] if value is MISSING else [value]
    if (local := _unwrapped(owner)) is None:
        places.store(owner, name, value, lambda: _read(owner, name), write)
        return
    if type(local) is SimpleNamespace and values:
        places.store_locally(vars(local), name, value)
        return
    places.current_control().check_may_change(owner)
    write(local, name, *values)


# Special methods


def call_special(owner: Any, name: str, *args: Any) -> Any:
    """Call a method as an operator does, which looks only in the class."""
    kind = kind_of(owner)
    if (method := look_up(kind, name)) is MISSING:
        return DEFAULTS[name](owner, *args)
    return _invoke(_bind(method, owner, kind, name), *args)


def is_identical(a: Any, b: Any) -> bool:
    """`a is b`, where either may be a proxy or an argument's array."""
    state = current_state()
    if a is b:
        return True
    if isinstance(a, Proxy) and isinstance(b, Proxy):
        state.compares_identity = True
        return False
    is_found = [is_outside(x) or state.inputs.place_of(x) is not None for x in (a, b)]
    has_twin = any(is_outside(x) and kind_of(x) is type(y) for x, y in ((a, b), (b, a)))
    return (all(is_found) or has_twin) and state.read("which are the same", operator.is_, a, b)


def _identify(owner: Any) -> int:
    current_state().compares_identity = True
    return id(owner)


def _differs(a: Any, b: Any) -> Any:
    same = call_special(a, "__eq__", b)
    return same if same is NotImplemented else not same


def _copy(owner: Any, part: Callable[[Any], Any] = lambda value: value) -> Any:
    kind = kind_of(owner)
    if containers.container_type(owner) is kind:
        return part(containers.contents(owner))
    if not _is_plain(kind) or not kind.__dictoffset__:
        raise UnsupportedError(f"a {kind.__name__} cannot be copied; copy the arrays in it")
    clone = _new_instance(kind)
    record_of(clone).written.update({n: part(x) for n, x in get(owner, "__dict__").items()})
    return clone


# What the methods of `object`, and those that `copy` looks for, do to a proxy.
DEFAULTS: dict[str, Callable[..., Any]] = {
    "__init__": lambda _: None,
    "__getattribute__": _get_plainly,
    "__setattr__": _assign_plainly,
    "__delattr__": _assign_plainly,
    "__hash__": _identify,
    "__eq__": lambda a, b: is_identical(a, b) or NotImplemented,
    "__ne__": _differs,
    **dict.fromkeys(("__lt__", "__le__", "__gt__", "__ge__"), lambda *_: NotImplemented),
    "__copy__": _copy,
    "__deepcopy__": lambda owner, memo: _copy(owner, lambda part: copy.deepcopy(part, memo)),
}


# Instances


def _is_plain(kind: type) -> bool:
    return all(base in _BARE or purity.is_users(base) for base in kind.__mro__)


def _new_instance(kind: type, value: Any = None) -> Any:
    record = Record(kind, kind.__name__, value=value, written=getattr(value, "__dict__", {}))
    control = places.current_control()
    control.made(value)
    return control.made(new_proxy(record))


def allocate(new: Any, kind: type, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call a library's `__new__` for one of the user's classes."""
    if new is object.__new__ and _is_plain(kind):
        if getattr(kind, "__abstractmethods__", None):
            new(kind)  # which raises
        return _new_instance(kind)
    if base := next(
        (b for b in kind.__mro__ if not (purity.is_users(b) or purity.is_pure(b))), None
    ):
        raise UnsupportedError(f"a {base.__name__} cannot be made here; make it in the caller")
    made = new(kind) if new is object.__new__ else new(kind, *args, **kwargs)
    # Loops carry tuples, and operators take numbers and strings, as they are.
    return made if isinstance(made, tuple | int | float | str) else _new_instance(kind, made)


def construct(kind: type, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Call one of the user's classes."""
    interpreter, owner = context.interpreter(), current_state().constant(kind)
    new: Any = kind.__new__
    if purity.is_users(new):
        made = interpreter.invoke(get(owner, "__new__"), [owner, *args], kwargs)
    else:
        made = allocate(new, kind, args, kwargs)
    if not issubclass(kind_of(made), kind):
        return made
    if (initialise := look_up(kind_of(made), "__init__")) is not object.__init__:
        interpreter.invoke(_bind(initialise, made, kind, "__init__"), args, kwargs)
    elif (args or kwargs) and new is object.__new__:
        raise TypeError(f"{kind.__name__}() takes no arguments")
    return made
