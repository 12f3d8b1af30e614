"""Makes a function return what C can take: a flat list of separate, row-major arrays."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from loopcast._calling import trees
from loopcast._calling.trees import kinds
from loopcast._export.interface import Result
from loopcast._symbolic import context, refusals, scalars
from loopcast._symbolic.aliases import may_show_argument
from loopcast._symbolic.array import Storage, TracedArray
from loopcast._symbolic.guards import Guards
from loopcast._symbolic.limits import DEEPEST_RESULT
from loopcast._symbolic.mixed import Mixed, as_one_dtype
from loopcast._symbolic.naming import name_of
from loopcast._symbolic.operands import as_array
from loopcast._symbolic.window import Window
from loopcast.backends.arrays import is_array
from loopcast.codegen.errors import UnsupportedError
from loopcast.codegen.graph.layout import Shape, dense_layout
from loopcast.codegen.index import product
from loopcast.codegen.ir.nodes import row_major_strides


@dataclass(eq=False)
class Record:
    """What one trace has shown, even if it raised."""

    guards: Guards | None = None
    results: list[Result] = field(default_factory=list)
    shapes: list[Shape] = field(default_factory=list)


class Flattening(trees.Wrapper):
    """The function, with each of its results in an output of its own."""

    def __init__(self, function: Callable[..., Any], note: Callable[[Record], None]) -> None:
        self.__wrapped__, self.__name__, self._note = function, name_of(function), note

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.__wrapped__, follow_wrapped=False)

    def _inlined(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return Flattening(function, self._note)

    def __call__(self, /, *args: Any, **kwargs: Any) -> list[TracedArray]:
        record, outputs = Record(context.guards()), []
        self._note(record)
        taken: set[Storage] = set()
        for path, value in _leaves(self.__wrapped__(*args, **kwargs), ()):
            array = as_array(value)
            if not array.dtype.isnative:
                raise UnsupportedError("C takes results in native byte order; convert with astype")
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
        kind = kinds.kind_of(value)
        is_container = kind in (kinds.TUPLE, kinds.LIST, kinds.DEQUE, kinds.DICT, kinds.OBJECT)
        if kind is None or not is_container or len(path) > DEEPEST_RESULT:
            raise UnsupportedError(
                f"a {type(value).__name__} cannot be returned to C; "
                "return arrays and numbers, in tuples, lists, dicts or objects"
            )
        fields = getattr(value, "_fields", None) if kind is kinds.TUPLE else None
        for slot, child in kind.read(value).items():
            yield from _leaves(child, (*path, str(fields[slot] if fields else slot)))


def _output(array: TracedArray, taken: set[Storage]) -> TracedArray:
    """Its own storage where that is laid out as C wants it, and otherwise a copy."""
    storage, window = array.storage, array.window
    is_whole = (
        not window.is_empty
        and window.offset == 0
        and product(window.shape) == product(storage.shape)
        and _is_row_major(window.shape, window.strides)
        and _is_row_major(storage.shape, storage.strides)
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


def _is_row_major(shape: Shape, strides: Shape) -> bool:
    dense = zip(shape, strides, row_major_strides(shape), strict=True)
    return all(size == 1 or stride == wanted for size, stride, wanted in dense)
