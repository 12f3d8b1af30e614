"""Turns what a trace returns, stores or passes on into fillers, which give its real value."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from loopcast._calling.epilogue import (
    Called,
    Constant,
    Element,
    Epilogue,
    Filler,
    Found,
    Given,
    Outcome,
    Output,
    Tuple,
)
from loopcast._calling.heap import PoolSource
from loopcast._calling.prologue import itself
from loopcast._python.deferred import Deferred, ends_of, pack, take_apart
from loopcast._python.heap.arrays import HeapForm
from loopcast._python.heap.census import Growing
from loopcast._python.heap.families import Family
from loopcast._python.heap.pools import current_pools, has_heap
from loopcast._python.inputs import Inputs
from loopcast._python.proxies import Proxy, record_of
from loopcast._symbolic import context
from loopcast._symbolic.aliases import (
    AliasesNeededError,
    alias_of,
    may_show_argument,
    shown_part,
)
from loopcast._symbolic.array import Storage, TracedArray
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
from loopcast.codegen.graph.layout import new_axes, point
from loopcast.codegen.graph.nodes import Node
from loopcast.codegen.index import ONE, Index, Symbol, maximum, product, total
from loopcast.codegen.ir.nodes import row_major_strides
from loopcast.codegen.operators import Array
from loopcast.codegen.passes.common.bound_temporaries import NO_BOUND, is_wasteful


class Templates:
    """For values that need nothing from the program. If it `pins`, numbers are compiled in."""

    def __init__(self, inputs: Inputs, pins: bool = False) -> None:
        self._inputs, self._pins = inputs, pins
        # By the value's id, so that one object stays one. The value keeps that id in use.
        self._made: dict[int, tuple[Any, Filler]] = {}
        self._depth = 0

    def fill(self, value: Any) -> Filler:
        if id(value) in self._made:
            return self._made[id(value)][1]
        if (recipe := take_apart(value)) is None:
            return self._fill_end(value)
        function, operands = recipe
        # A container lies a few steps above its items.
        if self._depth > 4 * DEEPEST_RESULT:
            raise UnsupportedError(
                f"a container that holds itself, or is nested over {DEEPEST_RESULT} deep, "
                "cannot be returned or stored; use arrays"
            )
        self._depth += 1 if function is pack else 3
        parts = list(map(self.fill, operands))
        self._depth -= 1 if function is pack else 3
        filler: Filler = Tuple(parts) if function is pack else Called(function, parts)
        if function is pack and all(isinstance(part, Constant) for part in parts):
            filler = Constant(filler(Outcome((), ())))
        self._made[id(value)] = value, filler
        return filler

    def _fill_end(self, value: Any) -> Filler:
        if isinstance(value, Found):
            return value
        if isinstance(value, Proxy):
            return record_of(value).source or Constant(None)
        if isinstance(value, Scalar):
            if self._pins:
                return Constant(value.pin())
            formula = value.evaluate
            return lambda outcome: formula(outcome.bindings)
        if isinstance(value, Growing):
            value._refuse()
        if isinstance(value, TracedArray | Mixed):
            number = self._inputs.number_of(value)
            return Given(number) if number is not None else value._needs_value()
        if isinstance(value, np.ndarray):
            return lambda outcome: outcome.copy_constant(value)
        return Constant(value)


class Results(Templates):
    """The epilogue of a trace, and the outputs and sizes that its program has to give."""

    def __init__(self, returned: Any, effects: Sequence[Deferred], inputs: Inputs) -> None:
        super().__init__(inputs)
        self._trace = context.current()
        self.outputs: list[Node] = []
        self.sizes: list[Index] = []
        self._sharers: dict[Storage, dict[int, TracedArray]] = {}
        self._output_of: dict[Storage, int] = {}
        self._padded: dict[Storage, Storage] = {}
        self._taken: dict[Storage, Filler] = {}
        self._survey((returned, *effects))
        result = self.fill(returned)
        self.epilogue = Epilogue([*map(self.fill, effects)], result) if effects else result
        if swapped := {n for storage, n in self._output_of.items() if storage.is_swapped}:
            self.epilogue = _with_swapped_outputs(self.epilogue, swapped)

    def _survey(self, value: Any) -> None:
        """Note the arrays that show each piece of memory."""
        for end in ends_of(value):
            if isinstance(end, Mixed):
                self._survey(tuple(choice.value for choice in end.choices.values()))
            elif isinstance(shown := end, TracedArray):
                while shown.storage.base is not None:
                    shown = shown.storage.base
                sharers = self._sharers.setdefault(shown.storage, {})
                sharers.update({id(end): end, id(shown): shown})

    def _fill_end(self, value: Any) -> Filler:
        if isinstance(value, Mixed) and isinstance(value := as_result(value), Mixed):
            fills = [list(map(self.fill, choice)) for choice in real_choices(value)]
            return lambda outcome: next(f for is_real, f in fills if is_real(outcome))(outcome)
        if isinstance(value, Growing):
            return self._from_heap(value._family, value)
        if isinstance(value, RunTimeNumber):
            number_array = converted(value, U64) if is_unsigned(value) else value.as_array()
            self._sharers[number_array.storage] = {id(number_array): number_array}
            stored = self._array(number_array)
            return lambda outcome: stored(outcome).item()
        if isinstance(value, TracedArray):
            array = self._array(value)
            if not isinstance(array, Output | Given):  # a view, which is made once
                array = Called(itself, [array])
            self._made[id(value)] = value, Element(array) if value.is_scalar else array
            return self._made[id(value)][1]
        if isinstance(value, Size):
            number = len(self.sizes)
            self.sizes.append(value.index)
            return lambda outcome: outcome.sizes[number]
        return super()._fill_end(value)

    def _from_heap(self, form: Family | HeapForm, value: Any) -> Filler:
        parts = form.parts(value, lambda _: 0)
        for part in parts:
            self._survey(part)
        fills, decode = list(map(self.fill, parts)), form.decoder()
        return lambda outcome: decode(outcome.heap, [int(fill(outcome)) for fill in fills])

    def _array(self, array: TracedArray) -> Filler:
        if array.storage.home:
            return self._from_heap(HeapForm.of(array, lambda n: n.constant is not None), array)
        held = self._held(array)
        if array.window.is_empty or not may_show_argument(array.storage):
            return held
        if not self._trace.follows_aliases:
            raise AliasesNeededError
        numbers = alias_of(array).numbers
        for number in numbers:
            self._survey(number)
        fills = list(map(self.fill, numbers))
        return lambda outcome: shown_part(
            held(outcome), [int(fill(outcome)) for fill in fills], outcome.given
        )

    def _held(self, array: TracedArray) -> Filler:
        """What its own storage has."""
        storage, graph = array.storage, self._trace.graph
        if (leaf := self._inputs.number_of(array)) is not None:
            return Given(leaf)
        guards, window = self._trace.guards, array.window
        if storage.base is not None:
            base, view = self._array(storage.base), storage.view_of_base
            return self._view(array, lambda outcome: view(base(outcome)))
        source = self._trace.sources.get(storage.input) if storage.input else None
        if isinstance(source, int):
            return self._view(array, lambda outcome: outcome.given[source])
        if isinstance(source, PoolSource):
            return self._view(array, self._taken[storage])
        # A reshaped array is computed in the shape that it was made in, where it fuses.
        is_reshaped = source is None and product(window.shape) == product(storage.shape)
        is_reshaped &= window.strides == row_major_strides(window.shape)
        is_alone = len(self._sharers[storage]) == 1 and not is_reshaped
        may_be_written = array.is_writeable or source is not None
        is_alone &= may_be_written and guards.is_known(*window.shape)
        if not (is_alone or guards.is_known(*storage.shape)):
            return self._held(self._in_padded_copy(array))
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

    def _in_padded_copy(self, array: TracedArray) -> TracedArray:
        """The same view, of flat memory that has room for its storage at its greatest size.

        Outputs are allocated before the program runs, when only that size is known. If it is not,
        the memory is a pool.
        """
        storage, window, graph = array.storage, array.window, self._trace.graph

        def address(coordinates: Sequence[Index]) -> tuple[Index]:
            return (total(map(operator.mul, coordinates, storage.strides)),)

        if storage not in self._padded:
            extremes = self._trace.guards.extremes
            bounds = [bound for n in storage.shape if (bound := extremes.highest(n)) is not None]
            is_bounded = len(bounds) == len(storage.shape)
            is_vast = is_bounded and is_wasteful(product(storage.shape), product(bounds))
            if not is_bounded or (is_vast and has_heap() and not storage.is_swapped):
                self._padded[storage] = self._in_pool(storage)
            else:
                room = graph.empty(storage.dtype, (product(maximum(n, 0) for n in bounds),))
                axes = new_axes(storage.shape)
                padded = TracedArray.holding(
                    graph.update(room, axes, address(point(axes)), storage.node)
                )
                self._padded[storage] = padded.in_byte_order(array.dtype).storage
        copy = self._padded[storage]
        flat = replace(window, coordinates=address(window.coordinates))
        shown = TracedArray(copy, flat, array.is_writeable)
        self._sharers[copy] = self._sharers[storage] | {id(shown): shown}
        return shown

    def _in_pool(self, storage: Storage) -> Storage:
        if not has_heap() or storage.is_swapped:
            raise UnsupportedError(NO_BOUND, storage.node.position)
        pools = current_pools("this result")
        pool = pools.pool("result", storage.dtype, len(self._taken))
        pools.fill(pool, storage.node, storage.strides)
        number = pools.number_of(pool)
        self._taken[pool] = lambda outcome: outcome.heap.take(number)
        return pool

    def _view(self, array: TracedArray, base: Filler) -> Filler:
        window, guards = array.window, self._trace.guards
        place = () if window.is_empty else window.coordinates
        indices = (*place, *window.shape, *window.strides)
        symbols = {s for index in indices for s in index.symbols}.difference(window.axes)
        unknown = sorted(
            (s for s in symbols if not guards.is_known(Index.of(s))), key=lambda s: s.key
        )
        return _view(array, base, {s: self.fill(RunTimeNumber(Index.of(s))) for s in unknown})


def _with_swapped_outputs(fill: Filler, swapped: set[int]) -> Filler:
    def converted(number: int, output: Any) -> Any:
        is_swapped = number in swapped and isinstance(output, np.ndarray)
        return output.astype(output.dtype.newbyteorder()) if is_swapped else output

    return lambda outcome: fill(
        replace(outcome, outputs=[converted(*each) for each in enumerate(outcome.outputs)])
    )


def _view(array: TracedArray, base: Filler, numbers: Mapping[Symbol, Filler]) -> Filler:
    """`numbers` give the symbols in its place and shape that only the running program has."""
    window: Window = array.window
    dtype, is_writeable = array.dtype, array.is_writeable
    has_other_strides = array.storage.has_other_strides
    is_prefix = array.storage.strides == (ONE,) and window.coordinates == point(window.axes)

    def fill(outcome: Outcome) -> Any:
        whole = base(outcome)
        values = {**outcome.bindings, **{s: found(outcome) for s, found in numbers.items()}}
        kind = arrays.kind_of(whole)
        shape = [size.evaluate(values.__getitem__) for size in window.shape]
        if 0 in shape:
            view = kind.allocator(shape, dtype)()
        elif is_prefix and not has_other_strides:
            view = whole[: shape[0]]
        elif has_other_strides:
            view = _view_by_coordinates(whole, window, shape, values)
        else:
            strides = [stride.evaluate(values.__getitem__) for stride in window.strides]
            view = kind.view_from(whole, _place(window, values), shape, strides)
        if not is_writeable and isinstance(view, np.ndarray):
            view.flags.writeable = False
        return view

    return fill


def _place(window: Window, values: Bindings) -> list[int]:
    """Where an element lies in the storage. An axis with no value is at 0."""
    return [c.evaluate(lambda symbol: values.get(symbol, 0)) for c in window.coordinates]


def _view_by_coordinates(whole: Array, window: Window, shape: list[int], values: Bindings) -> Array:
    def address(along: Bindings) -> int:
        steps = map(operator.mul, _place(window, {**values, **along}), whole.strides)
        return int(whole.ctypes.data + sum(steps))

    first = address({})
    strides = tuple(address({axis: 1}) - first for axis in window.axes)
    return array_at(arrays.Layout(arrays.NUMPY, whole.dtype, tuple(shape), strides, first), whole)
