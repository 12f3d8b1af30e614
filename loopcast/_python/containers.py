"""The methods of lists, dicts, sets and deques from outside the function.

Each reads no more than it needs, since a call checks all that was read. So a log that is only
added to may grow, and one entry of a large dict costs one lookup.
"""

from __future__ import annotations

import collections
import copy
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from loopcast._calling.prologue import MISSING, Finding, class_attribute
from loopcast._numpy.number_calls import resolve
from loopcast._python import places, purity
from loopcast._python.deferred import Deferred, call_with
from loopcast._python.heap.conversions import to_array
from loopcast._python.heap.lists import List
from loopcast._python.proxies import Proxy, real, record_of
from loopcast._python.state import current_state
from loopcast._symbolic import context
from loopcast._symbolic.limits import check_rank, elements
from loopcast._symbolic.scalars import Scalar

# Each stands before its bases.
_TYPES = (
    *(collections.OrderedDict, collections.Counter, collections.defaultdict, dict),
    *(collections.deque, list, set),
)
# These give nothing and never raise, whatever the container holds.
_ADDING = frozenset({"append", "appendleft", "add", "insert", "discard", "clear"})
_EXTENDING = frozenset({"extend", "extendleft", "update", "__iadd__"})
_IN_PLACE = frozenset(f"__i{name}__" for name in ("add", "mul", "or", "and", "sub", "xor"))
_OTHER_CHANGES = """
    __setitem__ __delitem__ pop popitem popleft remove setdefault sort reverse rotate subtract
    move_to_end difference_update intersection_update symmetric_difference_update __init__
"""
_CHANGING = _ADDING | _EXTENDING | _IN_PLACE | {*_OTHER_CHANGES.split()}


def container_type(value: Any) -> type | None:
    """The library's type that a container from outside derives from."""
    if not isinstance(value, Proxy) or (record := record_of(value)).source is None:
        return None
    return next((base for base in _TYPES if issubclass(record.kind, base)), None)


def is_sequence(value: Any) -> bool:
    return container_type(value) in (list, collections.deque)


def is_method(function: Any, owner: Any) -> bool:
    base, name = container_type(owner), getattr(function, "__name__", "")
    return base is not None and class_attribute(base, name) is function


def call_method(function: Any, owner: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    record, state, name = record_of(owner), current_state(), function.__name__
    is_dict = issubclass(record.kind, dict)
    if is_dict and name in _ON_ONE_ENTRY and not record.changes:
        result = _ON_ONE_ENTRY[name](owner, *args)
        if result is not NotImplemented:
            return result
    is_item = name in ("__getitem__", "__setitem__") and issubclass(record.kind, list)
    if is_item and type(index := args[0]) is int and index >= 0 and not record.changes:
        read = functools.partial(
            state.read, _name_entry(owner, index), list.__getitem__, owner, index
        )
        old = places.load(owner, (index,), read)  # which raises if there is none
        return places.store(owner, (index,), args[1], read, function) if args[1:] else old
    if function is set.pop:  # only the real set knows which
        return state.schedule.call(f"{record.name}.pop", None, function, owner)
    if function is set.__iter__ and not record.is_changed:
        return iter(_keys(owner, set))
    if function is list.__iter__:
        return _iterate(owner)
    if name in _CHANGING:
        return _change(function, owner, args, kwargs)
    if name == "__len__" and not (record.changes or (is_dict and record.written)):
        return state.read(f"len({record.name})", function, owner)
    if not record.is_changed and name == "__getitem__" and not isinstance(key := args[0], slice):
        is_on_host = context.scope().parent is None
        if is_on_host and isinstance(key, Scalar) and purity.is_plain(record.value):
            # A schedule that is indexed by a counter would otherwise compile at every step.
            return state.call(f"{record.name}.__getitem__", function, (owner, key))
        return state.read(_name_entry(owner, key), function, owner, key)
    return function(contents(owner), *map(shallow, args), **kwargs)


def _refill(source: Any, target: Any) -> None:
    target.clear()
    (target.extend if hasattr(target, "extend") else target.update)(source)


def _iterate(owner: Any) -> Iterator[Any]:
    """Like Python's own iterator, it sees what happens to the list on the way."""
    items, changes, position = contents(owner), [*record_of(owner).changes], 0
    while position < len(items):
        yield items[position]
        position += 1
        if changes != record_of(owner).changes:
            items, changes = contents(owner), [*record_of(owner).changes]


def _change(function: Any, owner: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    record, state, name = record_of(owner), current_state(), function.__name__
    state.schedule.check_once(f"this change to {record.name}")
    is_dict, result = issubclass(record.kind, dict), None
    if name in _EXTENDING:
        args = [dict(x) if is_dict and hasattr(x, "keys") else tuple(x) for x in args]
    elif name in _IN_PLACE or (name == "__setitem__" and isinstance(args[0], slice)):
        args = [*args[:-1], copy.copy(shallow(args[-1]))]  # which the function may change later
    if name in _ADDING | _EXTENDING or (is_dict and name == "__setitem__"):
        record.changes.append(lambda made: function(made, *args, **kwargs))
    else:
        result = function(changed := contents(owner), *args, **kwargs)
        record.changes = [functools.partial(_refill, changed)]
    options = Deferred(dict, [(*kwargs.items(),)], "keywords")
    state.schedule.change(None, call_with, function, (owner, *args), options)
    return owner if name in _IN_PLACE else result


# One entry of a dict


def _plain_key(key: Any) -> Any:
    return context.interpreter().resolve(key) if isinstance(key, Deferred) else resolve(key)


def _name_entry(owner: Any, key: Any) -> str:
    return f"{record_of(owner).name}[{repr(key) if purity.is_plain([key]) else '...'}]"


def _read_entry(owner: Any, key: Any, name: str = "") -> Any:
    return current_state().read(name or _name_entry(owner, key), dict.get, owner, key, MISSING)


def load_entry(owner: Any, key: Any, name: str = "") -> Any:
    """MISSING if there is none. `name` is how the source spells it."""
    if record_of(owner).changes:
        return contents(owner).get(key, MISSING)
    return places.load(owner, (key,), lambda: _read_entry(owner, key, name))


def store_entry(owner: Any, key: Any, value: Any) -> None:
    """MISSING deletes it."""
    base: Any = container_type(owner)
    write = base.__delitem__ if value is MISSING else base.__setitem__
    if record_of(owner).changes or value is MISSING:
        _change(write, owner, [key] if value is MISSING else [key, value], {})
    else:
        places.store(owner, (key,), value, functools.partial(load_entry, owner, key), write)


def _get(owner: Any, key: Any, default: Any = None) -> Any:
    return default if (value := load_entry(owner, _plain_key(key))) is MISSING else value


def _getitem(owner: Any, key: Any) -> Any:
    key, state = _plain_key(key), current_state()
    name, kind = _name_entry(owner, key), record_of(owner).kind
    if hasattr(kind, "__missing__") and not _contains(owner, key):
        if class_attribute(kind, "__missing__") is not collections.defaultdict.__missing__:
            return context.interpreter().call_special(owner, "__missing__", key)
        if (make := state.read(name, getattr, owner, "default_factory")) is not None:
            store_entry(owner, key, context.interpreter().invoke(make, [], {}))
    return places.load(owner, (key,), lambda: state.read(name, dict.__getitem__, owner, key))


def _contains(owner: Any, key: Any) -> bool:
    record, key = record_of(owner), _plain_key(key)
    if (key,) in record.written:
        return True
    return bool(current_state().read(_name_entry(owner, key), dict.__contains__, owner, key))


def _setitem(owner: Any, key: Any, value: Any) -> Any:
    # As in `losses[self.step] = loss`, which must not tie the trace to one key.
    varies = any(isinstance(part, Scalar | Deferred) for part in elements(key))
    return NotImplemented if varies else store_entry(owner, key, value)


_ON_ONE_ENTRY: dict[str, Callable[..., Any]] = {
    "get": _get,
    "__getitem__": _getitem,
    "__contains__": _contains,
    "__setitem__": _setitem,
}


# All of a container


def contents(owner: Any) -> Any:
    """A real container, with stand-ins for what this one holds now."""
    record, state = record_of(owner), current_state()
    base: Any = container_type(owner)
    made: Any
    if issubclass(base, dict):
        made = base()
        if base is collections.defaultdict:
            made.default_factory = state.read(record.name, getattr, owner, "default_factory")
        for key, value in _entries(owner, base):
            made[key] = value
    elif base is set:
        made = set(_keys(owner, base))
    else:
        items = state.read_items(owner, record.value, record.name, base)
        items = [places.load(owner, (n,), lambda x=x: x) for n, x in enumerate(items)]  # type: ignore[misc]
        made = items if base is list else base(items, state.read("", getattr, owner, "maxlen"))
    for change in record.changes:
        change(made)
    return made


def _keys(owner: Any, base: Any) -> Sequence[Any]:
    state, name = current_state(), f"the keys of {record_of(owner).name}"
    if not purity.is_plain(keys := [*base.__iter__(real(owner))]):
        return state.read(name, tuple, owner)  # type: ignore[no-any-return]
    state.read(name, purity.fingerprint, owner, finding=Finding.EQUAL)
    return keys


def _entries(owner: Any, base: type) -> list[tuple[Any, Any]]:
    record, state, keys = record_of(owner), current_state(), _keys(owner, base)
    if purity.is_table(dict.values(record.value)) and not record.written:
        state.read(record.name, _fingerprint_values, owner, finding=Finding.EQUAL)
        return list(zip(keys, (record.value[real(key)] for key in keys), strict=True))
    found = (
        (key, places.load(owner, (key,), functools.partial(_read_entry, owner, key)))
        for key in dict.fromkeys([*keys, *(key for (key,) in record.written)])  # type: ignore[has-type,misc]
    )
    return list(found)


def _fingerprint_values(table: dict[Any, Any]) -> bytes:
    return purity.fingerprint(dict.values(table))


def shallow(value: Any) -> Any:
    """The contents of a container from outside. Anything else is itself."""
    return contents(value) if container_type(value) else value


def opened(value: Any, depth: int = 0, is_index: bool = False) -> Any:
    """With real lists in the place of those from outside, at any depth, as NumPy needs them.

    A list on the heap becomes an array.
    """
    if isinstance(value, Deferred):
        return context.interpreter().resolve(value)
    if isinstance(value, List):
        return to_array(value, is_index=is_index)
    if not isinstance(value := list(value) if is_sequence(value) else value, tuple | list):
        return value
    check_rank(depth - 1)
    items = [opened(item, depth + 1, is_index) for item in value]
    if all(map(operator.is_, items, value)):
        return value
    return getattr(type(value), "_make", type(value))(items)
