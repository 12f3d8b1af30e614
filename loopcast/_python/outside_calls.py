"""Calls of the library functions that a trace cannot run on stand-ins, and where each is made.

One that needs nothing from the program is made in the prologue. One of NumPy's or SciPy's on the
program's arrays is a node of the graph. Any other, and all that prints, is made in the epilogue.
"""

from __future__ import annotations

import copy
import functools
import operator
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from loopcast._calling.prologue import MISSING
from loopcast._numpy.external import call_numpy
from loopcast._numpy.number_calls import made_from_numbers
from loopcast._python import containers, effects, prelude, purity
from loopcast._python.deferred import Deferred, call_with, ends_of, snapshot
from loopcast._python.heap import draws
from loopcast._python.heap.callbacks import THE_HEAP, call_back
from loopcast._python.heap.census import Growing
from loopcast._python.heap.pools import has_heap
from loopcast._python.proxies import Proxy, is_outside, kind_of, real, record_of
from loopcast._python.schedule import outside_records
from loopcast._python.stand_ins import type_of
from loopcast._python.state import current_state
from loopcast._symbolic import context, frames
from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.limits import elements
from loopcast._symbolic.mixed import Mixed
from loopcast._symbolic.naming import name_of
from loopcast._symbolic.operators import BINARY, COMPARISONS, UNARY
from loopcast._symbolic.scalars import Scalar
from loopcast.backends import arrays
from loopcast.codegen import dtypes
from loopcast.codegen.errors import InvalidTypeError, Position, UnsupportedError

# The special methods that no library changes an object in.
_QUERIES = frozenset(
    f"__{name}__"
    for name in (
        *("getitem", "contains", "len", "bool", "int", "float", "complex", "index", "hash"),
        *("repr", "str", "format", "fspath", "round", "divmod", *COMPARISONS, *UNARY),
        *(side + name for name in BINARY for side in ("", "r")),
    )
)
# The methods of a tensor that show the same memory, whatever is written there.
_VIEWS = ("detach", "numpy")
_MAPPING_QUERIES = ("get", "keys", "values", "items")


def call_function(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """`function` may be a proxy. If it is a method, its object comes first among the arguments."""
    state, target, name = current_state(), real(function), name_of(real(function))
    args = [list(x) if isinstance(x, Iterator) and not isinstance(x, Proxy) else x for x in args]
    if purity.is_report(target):
        return _report(function, args, kwargs)
    if purity.is_missing_test(target) and len(args) == 1 and _is_data(args[0]):
        return context.interpreter().invoke(prelude.is_missing, [*args, name == "isna"], {})
    is_in_program = context.scope().parent is not None or state.schedule.has_drawn
    if purity.is_random(target) and has_heap() and (is_in_program or _has_lists(args)):  # noqa: SIM102
        if (result := draws.draw(function, args, kwargs)) is not NotImplemented:
            return result
    if args and is_outside(owner := args[0]):
        if name == "__iter__" and issubclass(kind_of(owner), Collection):
            return iter(query(record_of(owner).name, tuple, owner))
        if name in _VIEWS and arrays.is_array(real(owner)) and not kwargs:
            return state.read(f"{record_of(owner).name}.{name}()", target, *args)
        is_lookup = name in _MAPPING_QUERIES and hasattr(kind_of(owner), "keys")
        if (is_lookup or name in _QUERIES) and not any(map(_is_data, args)):
            return query(f"{record_of(owner).name}.{name}", target, *args)
        if arrays.is_array(real(owner)) and name in _QUERIES:
            raise _not_an_array(owner)
        name = f"{record_of(owner).name}.{name}"
    operands, is_at_run_time = (function, (*args,), kwargs), context.scope().parent is not None
    is_cached = isinstance(target, functools._lru_cache_wrapper)
    if is_cached or purity.is_stateless(target):
        # What a cache holds need not be what its function would give now, so it is asked.
        if is_at_run_time or not any(isinstance(end, Scalar) for end in ends_of(operands)):
            direct = (call_with, *operands) if kwargs else (operator.call, function, *args)
            return (state.read if is_at_run_time else query)(name, *direct)
    elif purity.is_array_function(target):
        if (result := _call_on_arrays(function, name, args, kwargs)) is not MISSING:
            return result
    elif purity.is_random(target) and is_at_run_time:
        which = f"{name}, as it is called here," if has_heap() else f"on this back end {name}"
        raise UnsupportedError(
            f"{which} cannot stand in a loop or a branch of the program; draw an array before "
            "it, or use lc.random"
        )
    return _call_once(function, name, args, kwargs)


def _call_once(function: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    state, trace, target = current_state(), context.current(), real(function)
    given = enumerate([*args, *kwargs.values()])
    watched = [n for n, x in given if not is_outside(x)]
    caller = functools.partial(_call_changing_nothing, trace.locate(), watched)
    schedule = state.schedule
    # The clock that is read after some work is a timer's, and has to wait for that work.
    if purity.is_clock(target):
        is_timer = state.nodes_at_clock not in (None, len(trace.owned) - len(state.inputs.arrays))
        state.nodes_at_clock = len(trace.owned) - len(state.inputs.arrays)
        if is_timer:
            return schedule.call_late(name, target, caller, function, (*args,), kwargs)
    result = schedule.call(name, target, caller, function, (*args,), kwargs)
    if name.endswith(".__enter__") and not isinstance(result, Deferred):
        state.invocation.entered[id(real(args[0]))] = real(args[0])
    elif name.endswith(".__exit__") and not isinstance(result, Deferred):
        state.invocation.entered.pop(id(real(args[0])), None)
    return result


def _report(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """Have the epilogue print or log."""
    schedule, target = current_state().schedule, real(function)
    census, is_at_run_time = context.current().census, context.scope().parent is not None
    if has_heap() and not census.reports_in_program and (is_at_run_time or _has_lists(args)):
        census.reports_in_program = True
        census.start_again()
    if not census.reports_in_program:
        schedule.check_once("print" if target is print else "this message")
    if target is print:
        args = [call_later(str, x) if isinstance(x, Proxy) else x for x in args]
    elif kwargs.get("exc_info", target.__name__ == "exception") is True:
        kwargs = kwargs | {"exc_info": sys.exception()}  # which the epilogue would not be handling
    name = context.interpreter().control.name
    caller = frames.call_from(context.current().locate(), name)
    if census.reports_in_program:
        schedule.note_report()
        given = [THE_HEAP, function, (*args,), kwargs]
        call_back(lambda heap, *call: heap.report(caller, *call), given, {})
    else:
        schedule.defer(target.__name__, caller, function, (*args,), kwargs)


def _has_lists(args: Sequence[Any]) -> bool:
    return any(isinstance(x, Growing) for x in args)


def _call_on_arrays(function: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call one of NumPy's or SciPy's pure functions. MISSING if the prologue is the place."""
    schedule, ends = current_state().schedule, list(ends_of((args, kwargs)))
    if purity.is_fixed(real(function)) and not any(isinstance(x, _STAND_INS) for x in ends):
        result = real(function)(*args, **kwargs)
        if all(isinstance(x, np.ndarray | np.generic | int | float) for x in elements(result)):
            return made_from_numbers(copy.deepcopy(result))
    if any(type_of(x) is FunctionType for x in (*args, *kwargs.values()) if callable(x)):
        return MISSING  # a callback may do anything
    operands, has_data = (function, args, kwargs), any(map(_is_data, ends))
    if context.scope().parent is None and not schedule.late_calls:
        if schedule.sees_writes(operands, of_arrays=False):
            schedule.catch_up()
        if schedule.can_precede_program(operands):
            return MISSING
    elif not has_data and schedule.can_precede_program(operands):
        return current_state().read(name, call_with, *operands)
    return _call_in_program(function, name, args, kwargs)


def _is_data(value: Any) -> bool:
    """Whether it is an array, or a number that only the running program has."""
    is_run_time = isinstance(value, Scalar) and not value.is_known
    return is_run_time or isinstance(value, TracedArray | Mixed | Growing)


def query(name: str, function: Callable[..., Any], *operands: Any) -> Any:
    """Have each call compute something that has no effects, from the operands as they are now."""
    state = current_state()
    if state.schedule.can_precede_program(operands):
        return state.read(name, function, *operands)
    return state.schedule.call(name, None, function, *operands)


def _call_in_program(function: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    state = current_state()

    def fixed(value: Any) -> Any:
        if not isinstance(value := containers.opened(value), Proxy):
            return value
        record, schedule = record_of(value), state.schedule
        if (
            record.source is None
            or record.is_changed
            or schedule.sees_writes(value, of_arrays=False)
        ):
            raise UnsupportedError(
                f"{name} would not see what the function has done to {record_of(value).name}; "
                "call it outside the compiled function"
            )
        return state.pin(value)

    options = {key: fixed(value) for key, value in kwargs.items()}
    return call_numpy(fixed(function), name, *map(fixed, args), **options)


def _call_changing_nothing(
    position: Position,
    watched: Sequence[int],
    function: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> Any:
    """The function would not see a change to these arguments: they are copies, or the program's."""
    given = [*args, *kwargs.values()]
    before = [(given[n], effects.contents_of(given[n])) for n in watched]
    result = frames.call_from(position)(function, args, kwargs)
    for value, contents in before:
        if effects.has_changed(value, contents):
            if isinstance(value, np.ndarray):
                value[...] = np.frombuffer(contents[0], value.dtype).reshape(value.shape)
            raise UnsupportedError(
                f"{name_of(function)} changes the {type(value).__name__} that it is given; "
                "call it outside the compiled function",
                position,
            )
    return result


def call_result(function: Deferred, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call what only the epilogue has, such as a method of another call's result."""
    if all(end._is_pure for end in ends_of(function) if isinstance(end, Deferred)):
        return call_later(function, *args, **kwargs)
    return current_state().schedule.call_late(
        "a method", None, call_with, function, (*args,), kwargs
    )


def call_on_objects(
    function: Any, culprit: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """Call one of NumPy's functions on an object that is not an array, as `np.asarray(table)`."""
    state, operands = current_state(), (getattr(function, "original", function), (*args,), kwargs)
    if any(map(_is_data, ends_of(operands))) and not hasattr(
        kind_of(culprit), "__array_function__"
    ):
        plain = [as_operand(x) if x is culprit else x for x in args]
        if any(map(operator.is_not, plain, args)):
            return context.interpreter().invoke(function, plain, kwargs)
    if any(map(_is_data, ends_of(operands))) or not state.schedule.can_precede_program(operands):
        raise _not_an_array(culprit)
    return state.read(record_of(culprit).name, call_with, *operands)


def is_libraries_business(definition: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether it is another package's function or class, in a call with nothing to compile."""
    state, given = current_state(), [*args, *kwargs.values()]
    if not purity.is_installed(definition) or purity.package_of(definition) == state.package:
        return False
    if context.scope().parent is not None or state.schedule.late_calls:
        return False
    is_new = (isinstance(x, Proxy) and record_of(x).source is None for x in given)
    try:
        has_data = any(is_new) or any(map(_is_data, ends_of(given)))
        return not has_data and state.schedule.can_precede_program(given)
    except UnsupportedError:  # it is given an inner function or an iterator
        return False


def as_operand(operand: Any) -> Any:
    """For an object beside an array: itself if NumPy leaves the operator to it, else its array."""
    kind = kind_of(operand)
    if getattr(kind, "__array_ufunc__", 0) is None:
        return operand
    if hasattr(kind, "__array_ufunc__"):
        raise _not_an_array(operand)
    if hasattr(kind, "__array_priority__"):
        return operand
    if not isinstance(array := call_on_objects(np.asarray, operand, [operand], {}), TracedArray):
        raise _not_an_array(operand)
    return array


def call_later(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call a pure function, such as `format`, that needs the real values of its arguments."""
    trace, operands = context.current(), (function, args, kwargs)
    stand_ins = [x for x in ends_of(operands) if isinstance(x, _STAND_INS)]
    if not stand_ins or trace.state is None:
        return function(*args, **kwargs)
    earlier = next((x for x in stand_ins if isinstance(x, Deferred)), None)
    what = earlier._what if earlier is not None else "text with the values of the program in it"
    if trace.scope.parent is not None and has_heap() and any(map(_is_data, stand_ins)):
        # The program can have it printed or raised.
        return Deferred(call_with, snapshot(operands, lambda array: array.copy("K")), what)
    schedule = current_state().schedule
    # By the epilogue the program may have written to the arrays that it shows.
    shows_arrays = any(map(purity.may_hold_arrays, outside_records(operands)))
    is_in_order = trace.scope.parent is None and not schedule.late_calls
    if shows_arrays and is_in_order and schedule.can_precede_program(operands):
        schedule.make_early(early := Deferred(call_with, operands, what))
        return early
    result = schedule.defer(what, call_with, *operands, is_pure=True)
    return result if trace.scope.parent is None else current_state().resolve(result)


_STAND_INS = (TracedArray, Scalar, Mixed, Growing, context.Interpreted)


def _not_an_array(value: Any) -> Exception:
    kind = kind_of(value)
    if arrays.is_array(array := real(value)):  # say why no program can take it
        arrays.kind_of(array).check(array)
        dtypes.from_numpy(arrays.describe(array).dtype)
        arrays.common_kind([array, np.empty(0)])
    return InvalidTypeError(
        f"a {kind.__module__}.{kind.__name__} is not an array that offers DLPack; "
        "convert it, as with np.asarray"
    )
