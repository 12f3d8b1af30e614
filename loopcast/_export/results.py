"""Makes a function return what C can take: a flat list of separate, row-major arrays."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from loopcast._export.interface import Result
from loopcast._python import containers, purity
from loopcast._python.proxies import Proxy, kind_of, record_of
from loopcast._symbolic import context, refusals, scalars
from loopcast._symbolic.aliases import may_show_argument
from loopcast._symbolic.array import Storage, TracedArray
from loopcast._symbolic.guards import Guards
from loopcast._symbolic.limits import DEEPEST_RESULT
from loopcast._symbolic.mixed import Mixed, as_one_dtype
from loopcast._symbolic.operands import as_array
from loopcast._symbolic.window import Window, is_row_major
from loopcast.backends.arrays import is_array
from loopcast.codegen.errors import UnsupportedError
from loopcast.codegen.graph.layout import Shape, dense_layout
from loopcast.codegen.index import product


@dataclass(eq=False)
class Record:
    """What one trace has shown, even if it raised."""

    guards: Guards
    results: list[Result] = field(default_factory=list)
    shapes: list[Shape] = field(default_factory=list)


def flatten_result(returned: Any, record: Record) -> list[TracedArray]:
    """Give each of a function's results an output of its own, and note it in the record."""
    state, outputs, taken = context.current().state, [], set[Storage]()
    if state.schedule.late_calls or any(each.is_changed for each in state.records):
        raise UnsupportedError(
            "the function changes Python's objects, or calls a library on its results, which C "
            "cannot do; return the values instead"
        )
    state.schedule.effects.clear()  # it only prints and logs
    for path, value in _leaves(returned, ()):
        array = as_array(value)
        if not array.dtype.isnative:
            raise UnsupportedError("C takes results in native byte order; convert with astype")
        if not context.guards().is_known(*array.extents):
            raise UnsupportedError(
                "C allocates the results, so their shapes cannot depend on array values; "
                "return a large enough array and a count"
            )
        record.results.append(Result(path, array.element, array.ndim))
        record.shapes.append(array.extents)
        outputs.append(_output(array, taken))
    return outputs


def _leaves(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, Mixed):
        value = as_one_dtype(value)
    if isinstance(value, refusals.Refused):
        value._refuse()
    if isinstance(value, TracedArray) or scalars.is_number(value) or is_array(value):
        yield path, value
    elif value is not None:
        parts = _parts(containers.shallow(value))
        if parts is None or len(path) > DEEPEST_RESULT:
            raise UnsupportedError(
                f"a {type(value).__name__} cannot be returned to C; "
                "return arrays and numbers, in tuples, lists, dicts or objects"
            )
        for name, child in parts:
            yield from _leaves(child, (*path, str(name)))


def _parts(value: Any) -> Iterable[tuple[Any, Any]] | None:
    if isinstance(value, tuple | list | deque):
        return zip(getattr(value, "_fields", None) or itertools.count(), value, strict=False)
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, Proxy) and record_of(value).source is None:
        return record_of(value).written.items()
    is_record = issubclass(kind_of(value), SimpleNamespace) or purity.is_users(kind_of(value))
    return vars(value).items() if is_record and kind_of(value).__dictoffset__ else None


def _output(array: TracedArray, taken: set[Storage]) -> TracedArray:
    """Give an array its own storage, which is a copy unless it is laid out as C wants it."""
    storage, window = array.storage, array.window
    is_whole = (
        not window.is_empty
        and window.offset == 0
        and product(window.shape) == product(storage.shape)
        and is_row_major(window.shape, window.strides)
        and is_row_major(storage.shape, storage.strides)
    )
    if (
        is_whole
        and storage.input is None
        and storage not in taken
        and not may_show_argument(storage)
    ):
        taken.add(storage)
        return TracedArray(storage, Window.whole(storage.shape, storage.strides))
    node = context.graph().copy(array.read(), array.element, dense_layout(array.extents))
    return TracedArray.holding(node, may_be_scalar=False)
