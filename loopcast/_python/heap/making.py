"""Decides whether an expression makes one of Python's containers, or one on the heap."""

from __future__ import annotations

import ast
import bisect
import collections
import heapq
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopcast._python.heap import algorithms, conversions
from loopcast._python.heap.census import CONTAINERS, MOST_ITEMS, Growing, may_be_cured
from loopcast._python.heap.families import family_at
from loopcast._python.heap.lists import List, as_int, run
from loopcast._python.heap.pools import has_heap
from loopcast._python.heap.tables import Set, has_only_ints, in_any_order
from loopcast._python.iterables import Indexed, indexed
from loopcast._symbolic import context
from loopcast._symbolic.array import FUNCTIONS, TracedArray
from loopcast._symbolic.operands import as_dtype
from loopcast._symbolic.run_time import python_int
from loopcast.codegen.errors import UnsupportedError
from loopcast.codegen.index import Index

_SET_ALGEBRA = ("union", "intersection", "difference", "symmetric_difference")
_METHOD_TYPES = (types.BuiltinMethodType, types.MethodType)


def make(
    node: object,
    container: type,
    plainly: Callable[[], Any],
    fill: Callable[[Any], object],
    is_long: bool = False,
) -> Any:
    """Evaluate an expression: `plainly`, or else by filling an empty container on the heap."""
    census, control = context.current().census, context.interpreter().control
    if not has_heap():
        return control.made(plainly())
    site = node, control.path
    if is_long or site in census.families:
        fill(made := family_at(site, container).new())
        return made
    try:
        made = plainly()
    except UnsupportedError as error:
        if may_be_cured(error):
            census.grow_at(site)
        raise
    census.note_made(site, made)
    return control.made(made)


def _is_many(count: Index) -> bool:
    guards = context.guards()
    return not guards.is_known(count) or guards.hint(count) > MOST_ITEMS


def is_long(iterable: Any) -> bool:
    """Whether a loop over it should not be unrolled, or could not be."""
    if isinstance(iterable, Growing):
        return True
    sequence = indexed(iterable) if has_heap() else None
    return sequence is not None and (bool(sequence.is_left) or _is_many(sequence.steps.trips))


def display(node: ast.expr, container: type, items: Sequence[Any]) -> Any:
    """The items of a dict's are pairs."""

    def fill(made: Any) -> None:
        if container is set:  # Python adds a display's constants in an order of its own
            made._family.widen(is_reordered=len(items) > 2)
        made.extend(list(items)) if container is list else made.update(list(items))

    return make(node, container, lambda: container(items), fill)


def joined(node: ast.List, parts: Sequence[Any]) -> Any:
    """A display with starred parts."""
    is_long = any(isinstance(part, Growing) for part in parts)

    def plainly() -> list[Any]:
        return [item for part in parts for item in part]

    return make(node, list, plainly, lambda made: [*map(made.extend, parts)], is_long)


def operate(node: ast.BinOp, left: Any, right: Any, plainly: Callable[[], Any]) -> Any:
    """`+` or `*` with a list of Python's."""
    items, other = (left, right) if type(left) is list else (right, left)
    if isinstance(node.op, ast.Add) and type(other) is list:
        return make(node, list, plainly, lambda made: made.extend(left + right))
    if not isinstance(node.op, ast.Mult) or isinstance(other, np.ndarray | list | Growing):
        return plainly()
    if isinstance(other, TracedArray) and not other.is_scalar:
        return plainly()
    count = as_int(other, "a count")

    def fill(made: Any) -> None:
        once = made._new()
        once.extend(items)
        run(algorithms.repeat, made, once, python_int(count))

    return make(node, list, plainly, fill, _is_many(count))


def combine(node: ast.expr, container: type, plainly: Callable[[], Any]) -> Any:
    """An operator or a method that makes a set or a dict of Python's from others."""
    return make(node, container, plainly, lambda made: made.update(plainly()))


def part(node: ast.Subscript, plainly: Callable[[], Any]) -> Any:
    """A slice of a list of Python's."""
    return make(node, list, plainly, lambda made: made.extend(plainly()))


def construct(
    node: ast.Call,
    function: Any,
    args: list[Any],
    kwargs: dict[str, Any],
    plainly: Callable[[], Any],
) -> Any:
    """A call, which may be one that makes a container."""
    owner = getattr(function, "__self__", None) if type(function) in _METHOD_TYPES else None
    if isinstance(owner, TracedArray) and getattr(node.func, "attr", "") == "tolist":
        return to_list(node, owner)
    if type(owner) is set and function.__name__ in _SET_ALGEBRA:
        return combine(node, set, plainly)
    if type(owner) in CONTAINERS and function.__name__ == "copy":
        function, args = type(owner), [*_factory_of(owner), owner]
    if not any(function is maker for maker in (*CONTAINERS, sorted)) or not has_heap():
        return plainly()
    factory, given = (
        (args[0], args[1:]) if function is collections.defaultdict and args else (None, args)
    )

    def fill(made: Any) -> None:
        if len(given) > 1 or (kwargs and function is not sorted):
            made._refuse()
        made._family.widen(factory=factory)
        for source in given:
            if function is sorted:
                made.extend(source if kwargs.get("key") else in_any_order(source))
                made.sort(**kwargs)
            else:
                made.extend(source) if isinstance(made, List) else made.update(source)

    container = list if function is sorted else function
    return make(node, container, plainly, fill, any(map(is_long, given)))


def _factory_of(container: Any) -> list[Any]:
    return [container.default_factory] if type(container) is collections.defaultdict else []


def to_list(node: ast.Call, array: Any) -> Any:
    """`array.tolist()`."""
    if not array.ndim:
        return array.item()
    site = node, array.ndim

    def plainly() -> list[Any]:
        return [to_list(node, row) for row in array]

    def fill(made: Any) -> None:
        run(algorithms.extend_by_numbers, made, array)

    return make(site, list, plainly, fill, _is_many(array.extents[0]))


# Functions that are given a container on the heap

_WRITTEN: dict[object, Callable[..., Any]] = {
    sum: algorithms.total,
    any: algorithms.is_any,
    all: algorithms.are_all,
    **{
        getattr(module, name): getattr(algorithms, name)
        for module in (heapq, bisect)
        for name in dir(module)
        if hasattr(algorithms, name) and not name.startswith("_")
    },
}
_JOINING = (np.stack, np.concatenate, np.vstack, np.hstack, np.column_stack)
_CONVERTING = (FUNCTIONS[np.array], FUNCTIONS[np.asarray])


def call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """NotImplemented unless it is one that takes the items of its first argument."""
    first, *others = args or [None]
    if not (isinstance(first, Growing) or (isinstance(first, Indexed) and first.is_left)):
        return NotImplemented
    if function in (min, max) and not others and kwargs.keys() <= {"key", "default"}:
        key, default = kwargs.get("key"), [kwargs[name] for name in kwargs if name != "key"]
        items = first if key else in_any_order(first)
        return run(algorithms.extremum, items, function is max, key, *default)
    if isinstance(first, Set) and (
        function in (any, all) or (function is sum and has_only_ints(first))
    ):
        first = in_any_order(first)
    if function in _WRITTEN:
        return run(_WRITTEN[function], first, *others, **kwargs)
    if not isinstance(first, List):
        return NotImplemented
    if function in _JOINING and kwargs.keys() <= {"axis"}:
        return conversions.join(function, first, *others, **kwargs)
    if function in _CONVERTING and kwargs.keys() <= {"dtype"} and len(args) + len(kwargs) <= 2:
        [dtype] = [*others, *kwargs.values()] or [None]
        return conversions.to_array(first, None if dtype is None else as_dtype(dtype))
    return NotImplemented
