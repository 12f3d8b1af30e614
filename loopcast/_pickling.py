"""How a compiled function travels: as its Python function and its options, and never a build.

Each pickler treats it as it would the plain function, except that `pickle` also takes a lambda or
a closure. docs/guide/processes.md has the table.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from loopcast._python import purity
from loopcast._python.proxies import Wrapper
from loopcast._python.reading import receive_source, source_of


class _State(NamedTuple):
    function: Any
    # Whether `function` is the compiled function that has taken the name of the one meant.
    is_wrapped: bool
    options: Any
    attributes: dict[str, Any]
    # A function is read from its source, and the receiver may not have the file.
    sources: list[tuple[CodeType, Sequence[str]]]


def reduced(compiled: Wrapper, options: Any, caller: str) -> str | tuple[Any, ...]:
    """What `__reduce__` returns to the module `caller`."""
    function = compiled.__wrapped__
    # Several libraries carry a cloudpickle of their own.
    takes_code = "cloudpickle" in caller.split(".")
    owner = _named(compiled) if not (takes_code and _goes_by_value(compiled, caller)) else None
    if owner is compiled:
        return str(vars(compiled)["__qualname__"])
    if caller == "copy":
        return type(compiled), (function, options)
    is_wrapped = isinstance(owner, Wrapper) and owner.__wrapped__ is function
    is_nameless = isinstance(function, FunctionType) and not is_wrapped and owner is not function
    if is_nameless and not takes_code:
        import cloudpickle

        return cloudpickle.loads, (cloudpickle.dumps(compiled),)
    attributes = {name: x for name, x in vars(compiled).items() if not name.startswith("_")}
    sources = _sources(function) if takes_code else []
    state = _State(owner if is_wrapped else function, is_wrapped, options, attributes, sources)
    # It is made before its state is, since the function may lead back to it.
    return _blank, (type(compiled),), state, None, None, _restore


def _named(compiled: Wrapper) -> object:
    """What its name stands for in its module."""
    found: object = sys.modules.get(compiled.__module__)
    for part in getattr(compiled, "__qualname__", "").split("."):
        found = getattr(found, part, None)
    return found


def _goes_by_value(compiled: Wrapper, cloudpickle: str) -> bool:
    registered: set[str] = getattr(sys.modules[cloudpickle], "list_registry_pickle_by_value", set)()
    module = f"{compiled.__module__}."
    return any(module.startswith(f"{name}.") for name in ("__main__", *registered))


def _sources(function: Any) -> list[tuple[CodeType, Sequence[str]]]:
    """Of the function, and of those that it names or whose classes it names."""
    pending, found = [function], {}
    while pending:
        if id(value := pending.pop()) in found:
            continue
        found[id(value)] = value
        if isinstance(value, Wrapper):
            pending.append(value.__wrapped__)
        elif isinstance(value, FunctionType) and purity.is_users(value):
            pending += (value.__globals__.get(name) for name in value.__code__.co_names)
            pending += (c.cell_contents for c in value.__closure__ or () if c != CellType())
        elif purity.is_users(kind := value if isinstance(value, type) else type(value)):
            pending += (x for base in kind.__mro__ for x in vars(base).values())
    codes = [
        x.__code__ for x in found.values() if isinstance(x, FunctionType) and purity.is_users(x)
    ]
    return [(code, source.lines) for code in codes if (source := source_of(code))]


def _blank(kind: type) -> object:
    return object.__new__(kind)


def _restore(compiled: Any, state: _State) -> None:
    for code, lines in state.sources:
        receive_source(code, lines)
    function = state.function.__wrapped__ if state.is_wrapped else state.function
    compiled.__init__(function, state.options)
    vars(compiled).update(state.attributes)
