"""Calls that the running program has Python make for it, such as `print` in a loop."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopcast._calling.epilogue import Filler
from loopcast._calling.heap import Heap
from loopcast._python.deferred import Deferred, call_with, ends_of
from loopcast._python.heap.census import Growing
from loopcast._python.heap.machine import Machine
from loopcast._python.heap.pools import Pools, current_pools
from loopcast._python.heap.rows import Layout, kind_of_item
from loopcast._python.results import Templates
from loopcast._symbolic import context
from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.mixed import Mixed, real_choices
from loopcast._symbolic.run_time import RunTimeNumber, python_int
from loopcast.codegen.dtypes import DType
from loopcast.codegen.errors import UnsupportedError
from loopcast.codegen.graph.layout import Shape
from loopcast.codegen.index import ZERO, product
from loopcast.codegen.ir.expr import Expr
from loopcast.codegen.ir.nodes import row_major_strides

# As an argument, it stands for the `Heap` of the call.
THE_HEAP = object()


class _Mail(Templates):
    """Fillers for what the program has: numbers go by way of the state, and arrays by pools."""

    def __init__(self, pools: Pools) -> None:
        super().__init__(context.current().state.inputs)
        self._pools, self._array_count = pools, 0
        # By their places in the state.
        self.words: dict[int, Any] = {}

    def _fill_end(self, value: Any) -> Filler:
        if value is THE_HEAP:
            return lambda outcome: outcome.heap
        if isinstance(value, Mixed):
            fills = [list(map(self.fill, choice)) for choice in real_choices(value)]
            return lambda outcome: next(f for is_real, f in fills if is_real(outcome))(outcome)
        if isinstance(value, TracedArray) and not value.is_scalar:
            return self._array(value)
        if not isinstance(value, TracedArray | RunTimeNumber | Growing):
            return super()._fill_end(value)
        layout = Layout(kind_of_item(value))
        first, decode = self._pools.new_words(layout.width), layout.decoder()
        self.words.update(enumerate(layout.encode(value), first))
        return lambda outcome: decode(outcome.heap, outcome.heap.state[None, first:])[0]

    def _array(self, array: TracedArray) -> Filler:
        pools, lengths, dtype = self._pools, self.fill(array.shape), array.dtype
        pool, self._array_count = (
            pools.pool("mail", array.element, self._array_count),
            1 + self._array_count,
        )
        pools.fill(pool, array.read(), row_major_strides(array.extents))
        number = pools.number_of(pool)

        def fill(outcome: Any) -> Any:
            flat = outcome.heap.array(number)[: np.prod(shape := lengths(outcome), dtype=int)]
            return outcome.heap.convert(flat.reshape(shape).astype(dtype))

        return fill


def call_back(
    function: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    result: tuple[DType, Shape] | None = None,
) -> Any:
    """Have the program call a Python function here. If it gives an array, `result` says which."""
    pools, state = current_pools("a call of Python in a loop or a branch"), context.current().state
    call = Deferred(functools.partial(call_with, function), ((*args,), kwargs), "a call")
    is_late = any(isinstance(end, Deferred) and not end._is_pure for end in ends_of(call))
    if is_late or state.schedule.sees_writes(call, of_arrays=False):
        raise UnsupportedError(
            "this needs an object that the function has changed, and that is brought up to date "
            "only once the program has run; use its numbers and arrays"
        )
    state.schedule.settle()
    mail = _Mail(pools)
    fill = mail.fill(call)
    reply = result and pools.pool("reply", result[0])
    place = None if reply is None else pools.number_of(reply)

    def request(heap: Heap) -> None:
        made = fill(heap.fresh_outcome())
        if place is not None:
            flat = np.ravel(made)
            heap.filled(place, max(len(flat), 1))[: len(flat)] = flat

    def routine(m: Machine, *words: Expr) -> None:
        for pair in zip(mail.words, words, strict=False):
            m.set_word(*pair)
        if reply is not None:
            m.grow(reply, words[-1])
        m.request(pools.add_request(request))

    size = [python_int(product(result[1]))] if result else []
    pools.run(routine, *mail.words.values(), *size)
    if result is None or reply is None:
        return None
    return pools.view(reply, ZERO, result[1], row_major_strides(result[1])).copy()
