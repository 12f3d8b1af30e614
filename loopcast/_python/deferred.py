"""Values that Python computes in the epilogue, such as text with an array's values in it, and how
any value is taken apart so that the epilogue can put it together again."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Iterator, Sequence
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, NoReturn

import numpy as np

from loopcast._calling.epilogue import Found
from loopcast._calling.prologue import itself
from loopcast._python import purity
from loopcast._python.heap.census import Growing
from loopcast._python.proxies import Bound, Proxy, Wrapper, record_of
from loopcast._python.stand_ins import ORIGINALS, ModuleView
from loopcast._symbolic import context, refusals
from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.mixed import Mixed
from loopcast._symbolic.operators import BINARY, COMPARISONS
from loopcast._symbolic.scalars import Scalar
from loopcast._symbolic.text import Text
from loopcast.codegen.errors import UnsupportedError

# Values that never change, and hold nothing that does.
_ATOMS = (
    *(int, float, complex, str, bytes, range, type(None), type(...), type(NotImplemented), type),
    *(np.generic, np.dtype, np.ufunc, enum.Enum, ModuleType, BuiltinFunctionType, Wrapper),
)
_VIEWS = {type(getattr({}, name)()): name for name in ("keys", "values", "items")}

Recipe = tuple[Callable[..., Any], Sequence[Any]]


class Deferred(context.Interpreted):
    """`function(*operands)`, as the epilogue will have it. `what` names it in a refusal."""

    __array_ufunc__ = None

    def __init__(
        self, function: Callable[..., Any], operands: Sequence[Any], what: str, is_pure: bool = True
    ) -> None:
        self._function, self._operands, self._what = function, operands, what
        # Whether it has no effects, and so may be computed earlier.
        self._is_pure = is_pure

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return context.interpreter().attribute(self, name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return context.interpreter().invoke(self, [*args], kwargs)


def _needing_value(function: Callable[..., Any], is_swapped: bool = False) -> Callable[..., Any]:
    def method(self: Deferred, *others: Any, **_: Any) -> Any:
        value = context.interpreter().resolve(self)
        return function(*others, value) if is_swapped else function(value, *others)

    return method


for _function in (bool, int, float, str, repr, format, hash, len, iter, np.array):
    setattr(Deferred, f"__{_function.__name__}__", _needing_value(_function))
for _name in (*BINARY, *COMPARISONS, "getitem", "contains", "index"):
    setattr(Deferred, f"__{_name}__", _needing_value(getattr(operator, f"__{_name}__")))
for _name in BINARY:
    setattr(Deferred, f"__r{_name}__", _needing_value(getattr(operator, f"__{_name}__"), True))


def call_with(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs)


def throw(error: Exception) -> NoReturn:
    raise error


def pack(*items: Any) -> tuple[Any, ...]:
    return items


def take_apart(value: Any) -> Recipe | None:
    """A function and the operands from which it makes such a value. None for an atom, an array,
    a number, and an object from outside."""
    if type(value) is tuple:
        return pack, value
    if isinstance(value, Deferred):
        return value._function, value._operands
    if isinstance(value, Proxy):
        record = record_of(value)
        if record.source is None and record.value is None:
            return _new_object, (record.kind, (*record.written.items(),))
        return None if record.source else take_apart(record.value)
    if isinstance(value, Text):
        return value.recipe
    if isinstance(value, Growing):
        return None
    if isinstance(value, refusals.Refused) and not isinstance(value, Mixed):
        value._refuse()
    if isinstance(value, ModuleView) or id(value) in ORIGINALS:
        return itself, [ORIGINALS.get(id(value)) or value.__wrapped__]
    if isinstance(value, (*_ATOMS, TracedArray, Scalar, Mixed, np.ndarray, Found)):
        return None
    if isinstance(value, Bound):
        return MethodType, (value.__func__, value.__self__)
    if isinstance(value, BaseException) and purity.is_users(type(value)):
        # Its `__init__` may take other arguments than it keeps.
        return _rebuild, (type(value).__new__, (type(value), *value.args), vars(value), (), ())
    if type(value) in _VIEWS:
        return operator.methodcaller(_VIEWS[type(value)]), [dict(value.mapping)]
    if isinstance(value, FunctionType) and hasattr(value, "original"):
        return itself, [value.original]
    if type(value) is object or purity.stands_for_itself(value) or purity.is_fixed(value):
        return None
    try:
        is_local = type(value) in getattr(context.current().state, "local_classes", ())
        if is_local or isinstance(value, Iterator | FunctionType):
            raise TypeError
        reduced = value.__reduce_ex__(4)
    except TypeError:
        raise UnsupportedError(
            f"a {type(value).__name__.lstrip('_')} cannot be returned, stored or "
            "passed to a library; use arrays in tuples, lists, dicts or objects"
        ) from None
    if isinstance(reduced, str):
        return None
    make, args, state, items, entries = (*reduced, None, None, None)[:5]
    return _rebuild, (make, args, state, (*(items or ()),), (*(entries or ()),))


def _new_object(kind: type, attributes: Sequence[tuple[str, Any]]) -> object:
    made: object = object.__new__(kind)
    for name, value in attributes:
        object.__setattr__(made, name, value)
    return made


def _rebuild(
    make: Any, args: Sequence[Any], state: Any, items: Sequence[Any], entries: Sequence[Any]
) -> Any:
    """The other half of `__reduce_ex__`."""
    made = make(*args)
    if state:
        (getattr(made, "__setstate__", None) or vars(made).update)(state)
    if items:
        made.extend(items)
    for key, value in entries:
        made[key] = value
    return made


def ends_of(value: Any) -> Iterator[Any]:
    """All that a value is made from, and that cannot be taken apart. Each `Interpreted` too."""
    pending, seen = [value], {}
    while pending:
        if id(value := pending.pop()) not in seen:
            seen[id(value)] = value
            if (recipe := take_apart(value)) is None or isinstance(value, context.Interpreted):
                yield value
            pending += recipe[1] if recipe else ()


def snapshot(value: Any, hold: Callable[[TracedArray], Any]) -> Any:
    """What a value holds now, whatever the function does to it later. `hold` sees to arrays."""
    if isinstance(value, TracedArray):
        return value if value.is_scalar else hold(value)
    if isinstance(value, np.ndarray):
        return value.copy("K")
    if isinstance(value, Growing):
        return value._snapshot()
    if isinstance(value, Deferred) or (recipe := take_apart(value)) is None:
        return value
    parts = tuple(snapshot(part, hold) for part in recipe[1])
    return parts if type(value) is tuple else Deferred(recipe[0], parts, "a copy")
