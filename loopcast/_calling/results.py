"""What a traced function returns: a template, whose holes each call fills."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any

import numpy as np

from loopcast._calling.trees import effects, kinds
from loopcast._symbolic import refusals
from loopcast._symbolic.aliases import (
    NO_LEAF,
    Alias,
    AliasesNeededError,
    alias_of,
    may_show_argument,
)
from loopcast._symbolic.array import Storage, TracedArray
from loopcast._symbolic.context import Trace
from loopcast._symbolic.guards import Bindings
from loopcast._symbolic.limits import DEEPEST_RESULT
from loopcast._symbolic.mixed import Mixed, as_result, real_choices
from loopcast._symbolic.run_time import RunTimeNumber, converted, is_unsigned
from loopcast._symbolic.scalars import Scalar, Size
from loopcast._symbolic.window import Window
from loopcast.backends import arrays
from loopcast.backends.arrays.numpy_kind import array_at
from loopcast.codegen.dtypes import U64
from loopcast.codegen.errors import UnsupportedError
from loopcast.codegen.graph.nodes import Node
from loopcast.codegen.index import Index, Symbol, product
from loopcast.codegen.ir.nodes import row_major_strides
from loopcast.codegen.operators import Array


@dataclass
class Outcome:
    """One call, once its program has run."""

    # The leaves as the caller has them, and not their copies: see `staging`.
    given: Sequence[Any]
    bindings: Bindings
    outputs: Sequence[Any]
    sizes: Sequence[int]
    # Copies a constant, as an array of the call's kind.
    copy_constant: Callable[[Array], Any]
    # The call's other Python objects, as its front end passed them.
    objects: Sequence[Any]


Filler = Callable[[Outcome], Any]


# The fillers that are so plain that native code can do what they do.


@dataclass
class Output:
    number: int

    def __call__(self, outcome: Outcome) -> Any:
        return outcome.outputs[self.number]


@dataclass
class Given:
    leaf: int

    def __call__(self, outcome: Outcome) -> Any:
        return outcome.given[self.leaf]


@dataclass
class Constant:
    value: Any

    def __call__(self, outcome: Outcome) -> Any:
        return self.value


@dataclass
class Element:
    array: Filler

    def __call__(self, outcome: Outcome) -> Any:
        return self.array(outcome)[()]


@dataclass
class Tuple:
    parts: Sequence[Filler]

    def __call__(self, outcome: Outcome) -> Any:
        return tuple([fill(outcome) for fill in self.parts])


def is_plain(fill: Filler) -> bool:
    if isinstance(fill, Tuple):
        return all(map(is_plain, fill.parts))
    if isinstance(fill, Element):
        return isinstance(fill.array, Output)
    return isinstance(fill, Output | Given | Constant)


class Results:
    """`arguments` are the arrays that stand for leaves, by their numbers."""

    def __init__(self, returned: Any, trace: Trace, arguments: dict[int, TracedArray]) -> None:
        self._trace = trace
        self._leaf_of = {id(array): number for number, array in arguments.items()}
        self.outputs: list[Node] = []
        self.sizes: list[Index] = []
        self._sharers: dict[Storage, dict[int, TracedArray]] = {}
        self._output_of: dict[Storage, int] = {}
        # The types of the objects in it.
        self.types: set[type] = set()
        self._survey(returned, ())
        self.fill = self._filler(returned)
        if swapped := {n for storage, n in self._output_of.items() if storage.is_swapped}:
            self.fill = _with_swapped_outputs(self.fill, swapped)

    def _survey(self, value: Any, around: tuple[int, ...]) -> None:
        name = type(value).__name__
        if isinstance(value, Mixed):
            for choice in value.choices.values():
                self._survey(choice.value, around)
        elif isinstance(value, TracedArray):
            shown = value
            while shown.storage.base is not None:
                shown = shown.storage.base
            sharers = self._sharers.setdefault(shown.storage, {})
            sharers.update({id(value): value, id(shown): shown})
        elif isinstance(value, refusals.Refused):
            value._refuse()
        elif id(value) in around or len(around) > DEEPEST_RESULT:
            raise UnsupportedError(
                f"a {name} that holds itself, or is nested over {DEEPEST_RESULT} deep, "
                "cannot be returned; return arrays"
            )
        elif (kind := _kind_of(value)) is not None:
            self.types.add(type(value))
            parts = kind.read(value)
            if any(map(effects.is_stand_in, effects.reachable(list(parts)))):
                raise UnsupportedError(f"the keys of a {name} that is returned must be constants")
            for child in parts.values():
                self._survey(child, (*around, id(value)))
        elif not isinstance(value, Scalar) and (
            isinstance(value, FunctionType)
            or hasattr(value, "__next__")
            or any(map(effects.is_stand_in, effects.reachable(value)))
        ):
            raise UnsupportedError(
                f"a {name} cannot be returned; return arrays in tuples, lists, dicts or objects"
            )

    def _filler(self, value: Any) -> Filler:
        if isinstance(value, Mixed) and isinstance(value := as_result(value), Mixed):
            fills = [list(map(self._filler, choice)) for choice in real_choices(value)]
            return lambda outcome: next(f for is_real, f in fills if is_real(outcome))(outcome)
        if isinstance(value, RunTimeNumber):
            number_array = converted(value, U64) if is_unsigned(value) else value.as_array()
            self._sharers[number_array.storage] = {id(number_array): number_array}
            stored = self._array(number_array)
            return lambda outcome: stored(outcome).item()
        if isinstance(value, TracedArray):
            array = self._array(value)
            return Element(array) if value.is_scalar else array
        if isinstance(value, Size):
            number = len(self.sizes)
            self.sizes.append(value.index)
            return lambda outcome: outcome.sizes[number]
        if isinstance(value, Scalar):
            return lambda outcome: value.evaluate(outcome.bindings)
        if isinstance(value, np.ndarray):
            return lambda outcome: outcome.copy_constant(value)
        if (kind := _kind_of(value)) is None:
            return Constant(value)
        parts = {slot: self._filler(child) for slot, child in kind.read(value).items()}
        if kind is kinds.OBJECT and not parts:
            return Constant(value)  # a sentinel
        if type(value) is tuple:
            return Tuple(list(parts.values()))
        return lambda outcome: _rebuilt(
            kind, value, {s: fill(outcome) for s, fill in parts.items()}
        )

    def _array(self, array: TracedArray) -> Filler:
        held = self._held(array)
        if array.window.is_empty or not may_show_argument(array.storage):
            return held
        if not self._trace.follows_aliases:
            raise AliasesNeededError
        numbers = alias_of(array).numbers
        for number in numbers:
            self._survey(number, ())
        fills = list(map(self._filler, numbers))
        return lambda outcome: _aliased(
            held(outcome), Alias.of([int(fill(outcome)) for fill in fills]), outcome.given
        )

    def _held(self, array: TracedArray) -> Filler:
        """What its own storage has."""
        storage, graph = array.storage, self._trace.graph
        if (leaf := self._leaf_of.get(id(array))) is not None:
            return Given(leaf)
        guards, window = self._trace.guards, array.window
        if not guards.is_known(*window.shape):
            raise UnsupportedError(
                "the shape of a result depends on array values; return all of it with a count, "
                "or blank the rest with np.where",
                storage.node.position,
            )
        if storage.base is not None:
            base, dtype = self._array(storage.base), array.dtype
            return self._view(array, lambda outcome: _reinterpreted(base(outcome), dtype))
        source = self._trace.sources.get(storage.input) if storage.input else None
        if isinstance(source, int):
            return self._view(array, lambda outcome: outcome.given[source])
        # A reshaped array is computed in the shape that it was made in, where it fuses.
        is_reshaped = source is None and product(window.shape) == product(storage.shape)
        is_reshaped &= window.strides == row_major_strides(window.shape)
        is_alone = len(self._sharers[storage]) == 1 and not is_reshaped
        may_be_written = array.is_writeable or source is not None
        is_alone &= may_be_written
        if storage not in self._output_of:
            # Of a temporary that nothing else shows, only the part in view is computed.
            node = array.read() if is_alone else storage.node
            if node is not storage.node or source is not None:
                node = graph.copy(node, node.dtype)
                node.name, node.position = storage.node.name, storage.node.position
            self._output_of[storage] = len(self.outputs)
            self.outputs.append(node)
        number = self._output_of[storage]
        if is_alone or (may_be_written and array.window.covers(storage.node.shape)):
            return Output(number)
        return self._view(array, Output(number))

    def _view(self, array: TracedArray, base: Filler) -> Filler:
        window, guards = array.window, self._trace.guards
        place = () if window.is_empty else window.coordinates
        symbols = {s for c in place for s in c.symbols}.difference(window.axes)
        unknown = sorted(
            (s for s in symbols if not guards.is_known(Index.of(s))), key=lambda s: s.key
        )
        return _view(array, base, {s: self._filler(RunTimeNumber(Index.of(s))) for s in unknown})


def _aliased(copy: Any, alias: Alias, given: Sequence[Any]) -> Any:
    """The part of an argument that a variable's copy stands for, if there is one."""
    if alias.leaf == NO_LEAF:
        return copy
    whole = given[alias.leaf]
    kind = arrays.kind_of(whole)
    view = kind.view(whole, alias.offset, copy.shape, alias.strides)
    if isinstance(view, np.ndarray):
        view.flags.writeable = bool(alias.is_writeable)
        if view.flags.writeable != whole.flags.writeable:
            return view
    return whole if kind.describe(view) == kind.describe(whole) else view


def _with_swapped_outputs(fill: Filler, swapped: set[int]) -> Filler:
    def converted(number: int, output: Any) -> Any:
        is_swapped = number in swapped and isinstance(output, np.ndarray)
        return output.astype(output.dtype.newbyteorder()) if is_swapped else output

    return lambda outcome: fill(
        replace(outcome, outputs=[converted(*each) for each in enumerate(outcome.outputs)])
    )


def _kind_of(value: Any) -> kinds.Kind | None:
    kind = kinds.kind_of(value)
    return None if kind in (kinds.FUNCTION, kinds.CLASS, kinds.MODULE) else kind


def _rebuilt(kind: kinds.Kind, value: Any, parts: kinds.Parts) -> Any:
    if isinstance(kind, kinds.Fixed):
        return kind.build(value, parts)
    clone = kind.copy(value)
    kind.store(clone, parts)
    return clone


def _reinterpreted(array: Any, dtype: np.dtype[Any]) -> Any:
    in_its_library = arrays.kind_of(array).allocator([0], dtype)().dtype
    return array.view(in_its_library)


def _view(array: TracedArray, base: Filler, numbers: Mapping[Symbol, Filler]) -> Filler:
    """`numbers` give the symbols in its place that only the running program has."""
    window: Window = array.window
    dtype, is_writeable = array.dtype, array.is_writeable
    has_other_strides = array.storage.has_other_strides

    def fill(outcome: Outcome) -> Any:
        whole = base(outcome)
        values = {**outcome.bindings, **{s: found(outcome) for s, found in numbers.items()}}
        kind = arrays.kind_of(whole)
        shape = [size.evaluate(values.__getitem__) for size in window.shape]
        if 0 in shape:
            view = kind.allocator(shape, dtype)()
        elif has_other_strides:
            view = _view_by_coordinates(whole, window, shape, values)
        else:
            strides = [stride.evaluate(values.__getitem__) for stride in window.strides]
            view = kind.view(whole[(*_place(window, values), ...)], 0, shape, strides)
        if not is_writeable and isinstance(view, np.ndarray):
            view.flags.writeable = False
        return view

    return fill


def _place(window: Window, values: Bindings) -> list[int]:
    """Where an element lies in the storage. An axis with no value is at 0."""
    return [int(c.evaluate(lambda symbol: values.get(symbol, 0))) for c in window.coordinates]


def _view_by_coordinates(whole: Array, window: Window, shape: list[int], values: Bindings) -> Array:
    def address(along: Bindings) -> int:
        steps = map(operator.mul, _place(window, {**values, **along}), whole.strides)
        return int(whole.ctypes.data + sum(steps))

    first = address({})
    strides = tuple(address({axis: 1}) - first for axis in window.axes)
    return array_at(arrays.Layout(arrays.NUMPY, whole.dtype, tuple(shape), strides, first), whole)
