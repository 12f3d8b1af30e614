"""Loops over `lc.parallel` and `lc.tiles` that become a kernel's grid, and their totals."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from loopcast._python.control import Control, Truth
from loopcast._python.host_scope import emit_on_host, traced_kernel
from loopcast._python.kernel_scope import KernelScope, NeedsHostError
from loopcast._python.kinds import is_same
from loopcast._python.loops import Steps, item_of, span_for
from loopcast._python.reducers import SWAPPED
from loopcast._symbolic import context, mixed, python_errors
from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.mixed import Choice, Mixed, Variant, choices_of
from loopcast._symbolic.operands import filling
from loopcast._symbolic.run_time import (
    RunTimeNumber,
    from_low_bits,
    low_bits,
    overflow_of,
    span_of,
)
from loopcast._symbolic.scope import Scope
from loopcast._symbolic.spans import ANY, Span
from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import BOOL, F64, I64, WEAK_INT, DType
from loopcast.codegen.index import product
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir import reducers
from loopcast.codegen.passes.common.in_order import in_order
from loopcast.codegen.passes.common.prove_parallel import Context, prove_parallel
from loopcast.codegen.passes.common.widen_grid import widen_grid

_NONE = Choice(False, None)


class InOrderError(Exception):
    """The iterations cannot run at once. Its text says why, and what to write."""


def parallel_loop(
    control: Control,
    grid: Sequence[Steps],
    names: Sequence[str],
    body: Callable[[tuple[Any, ...]], None],
    totals: Mapping[str, str],
    is_independent: bool,
    may_regroup: bool,
) -> None:
    """`totals` are the variables that the iterations add to, each with its reducer."""
    trace = context.current()
    before, position, guards = dict(control.variables), trace.position, trace.guards
    host = trace.scope
    each = [_Total(name, reducer, control.read(name), grid) for name, reducer in totals.items()]

    def iteration(spans: Sequence[ir.Range]) -> None:
        for total in each:
            control.write(total.name, total.start())
        control.histories = {name: [] for name in totals}
        body(tuple(map(item_of, spans, grid)))
        trace.position = position
        for total in each:
            total.add(control.variables[total.name], control.histories[total.name])

    def whole_grid() -> None:
        scope = cast(KernelScope, trace.scope)
        spans = [span_for(name, steps) for name, steps in zip(names, grid, strict=True)]
        scope.is_grid, scope.tiles.grid = True, [span.variable for span in spans]
        block = control.block(lambda: iteration(spans))
        for span in spans:
            scope.tiles.require_fit(span, host)
        control.emit(ir.Par(tuple(spans), block, position=position))

    try:
        kernel = traced_kernel(control.name, True, whole_grid)
    except NeedsHostError as error:
        raise InOrderError(str(error)) from None
    finally:
        control.variables, control.histories = before, {}
    known = Context(guards.proves, guards.decides, may_regroup)
    if is_independent:
        ops: Sequence[ir.Op] = [widen_grid(dataclasses.replace(kernel, threaded=None))]
    else:
        ops = prove_parallel(kernel, known)
    emit_on_host(ops, ops[0] if isinstance(ops[0], ir.Kernel) else in_order(kernel))
    for total in each:
        control.write(total.name, total.result())


class _Total:
    """A variable to which each iteration adds a part, in the widest type that a part has."""

    def __init__(self, name: str, reducer: str, before: Any, grid: Sequence[Steps]) -> None:
        self.name, self._reducer, self._before = name, reducer.removeprefix(SWAPPED), before
        self._is_only_for_integers = reducer == "mul" or reducer.startswith(SWAPPED)
        self._host: Scope = context.scope()
        self._trips = [steps.stop - steps.start for steps in grid]
        self._is_sum = reducer in ("add", "mul")
        self._start: Any = before
        self._variant: Variant
        self._total: TracedArray
        # Whether the total has that type, if it may still be the Python number that it began as.
        self._is_wide: TracedArray | None = None
        # For a Python int: what holds the total, and that total in floats if it may overflow.
        self._span = ANY
        self._estimate: TracedArray
        self._overflowed: TracedArray

    def start(self) -> Any:
        """What an iteration begins with. Other reducers may meet the first value many times."""
        if self._is_sum:
            neutral = int(self._reducer == "mul")
            choices = choices_of(self._before).items()
            self._start = mixed.mixed({v: Choice(c.flag, _typed(neutral, v)) for v, c in choices})
        return self._start

    def add(self, part: Any, steps: Sequence[Any]) -> None:
        """`steps` are the values that the part has had on its way."""
        parts, starts = choices_of(part), choices_of(self._start)
        *narrower, self._variant = parts
        wide, dtype = self._variant, dtypes.strong(self._variant.dtype)
        self._others = {v: c for v, c in choices_of(self._before).items() if v != wide}
        is_held = all(
            wide.absorbs(variant) and mixed.converts_alike(dtype, choice.value)
            for variant, choice in self._others.items()
        )
        is_idle = all(v in starts and is_same(parts[v].value, starts[v].value) for v in narrower)
        is_compared = self._reducer in ("min", "max") and not wide.is_python
        # Each part begins anew. In order, all but the first would be computed in the wide type.
        is_steady = not self._is_sum or all(
            variant == wide
            or (variant.is_python and (dtype.is_inexact or dtype is I64))
            or is_same(value, starts.get(variant, _NONE).value)
            for step in steps
            for variant, (_, value) in choices_of(step).items()
        )
        if dtype.is_inexact and self._is_only_for_integers:
            raise InOrderError(
                f"the order decides where {self.name} meets an infinity or a NaN; add logarithms "
                f"for a product, or write {self.name} first in min or max"
            )
        if wide.shape is not None or not (is_idle and is_steady) or not (is_held or is_compared):
            raise InOrderError(
                f"the type of {self.name} depends on the order; start it from a NumPy number"
            )
        flag, value = parts[wide]
        was_wide, old = choices_of(self._before).get(wide, _NONE)
        with context.current().within(self._host):
            first = (
                mixed.held_by(wide, self._before) if is_held else self._or_neutral(was_wide, old)
            )
        if wide.dtype is WEAK_INT:
            first, value = self._as_int64(first, value)
        self._total = self._combine(
            first, value if is_held else self._or_neutral(flag, value), dtype
        )
        is_sure = not narrower and all(context.guards().proves(n - 1) for n in self._trips)
        if self._others and not is_sure:
            self._is_wide = self._combine(was_wide, flag, BOOL, "or")

    def _or_neutral(self, flag: Truth, value: Any) -> Any:
        dtype = self._variant.dtype
        neutral = dtype.numpy.type(reducers.identity(self._reducer, [dtype])[0])
        return (
            neutral
            if flag is False
            else value
            if flag is True
            else np.where(flag, value, neutral)[()]
        )

    def _as_int64(self, first: Any, value: Any) -> tuple[Any, Any]:
        """The low bits of Python ints. Their sum is also estimated, unless it surely fits."""
        trace = context.current()
        with trace.within(self._host):
            first = RunTimeNumber(first) if isinstance(first, TracedArray) else first
            start, part, first_bits = span_of(first), span_of(value), low_bits(first)
        if self._reducer == "add":
            self._span = start + part * Span(0, 0).hull(trace.guards.span(product(self._trips)))
        elif not self._is_sum:
            self._span = start | part if self._reducer in ("and", "or") else start.hull(part)
        if not self._span.fits(I64):
            if not self._is_sum:
                raise InOrderError(f"{self.name} may not fit an int64; start it from a np.uint64")
            self._span = ANY
            self._estimate = self._combine(first_bits, low_bits(value), F64)
            self._overflowed = self._combine(overflow_of(first), overflow_of(value), BOOL, "or")
        return first_bits, low_bits(value)

    def _combine(self, first: Any, part: Any, dtype: DType, reducer: str = "") -> TracedArray:
        """Memory on the host that starts as `first`, and that each iteration's part joins."""
        trace, host = context.current(), self._host
        scope = trace.scope
        assert isinstance(scope, KernelScope)
        with trace.within(host):
            total = TracedArray.holding(host.graph.copy(filling(first, (), dtype), dtype))
            host.name(total.storage, self.name)
        target = scope.graph.view(total.storage.node, (), (), ())
        value = scope.graph.cast(filling(part, (), dtype), dtype)
        scope.store(target, value, reducer or self._reducer)
        return total

    def _has_overflowed(self) -> Any:
        return self._overflowed | python_errors.strays_from(self._estimate, self._total)

    def result(self) -> Any:
        total: Any = self._total
        if self._variant.dtype is WEAK_INT:
            total = from_low_bits(total, self._span, self._has_overflowed)
        elif self._variant.is_python:
            total = RunTimeNumber(total)
        if self._is_wide is None:
            return total
        is_wide = RunTimeNumber(self._is_wide)
        rest = {
            v: Choice(operator.and_(c.flag, mixed.negation(is_wide)), c.value)
            for v, c in self._others.items()
        }
        return Mixed({**rest, self._variant: Choice(is_wide, total)})


def _typed(number: int, variant: Variant) -> Any:
    typed = dtypes.strong(variant.dtype).numpy.type(number)
    return typed.item() if variant.is_python else typed
