"""Loops over ranges and grids, and the kernels that hold them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from loopcast._python.carrying import SwappedError, repeat, while_loop
from loopcast._python.control import Body, Control, Truth
from loopcast._python.host_scope import in_kernel
from loopcast._python.kernel_scope import KernelScope, NeedsHostError
from loopcast._python.kinds import Border, Hidden, Variable
from loopcast._python.slots import Slots
from loopcast._symbolic import context, scalars
from loopcast._symbolic.run_time import python_int
from loopcast.codegen.index import ZERO, Index, Symbol, maximum, minimum
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import is_computed
from loopcast.codegen.ir.builder import new_range
from loopcast.codegen.ir.extremes import Extremes

# The longest cycle in which variables may pass their arrays round without copying them.
_LONGEST_ROTATION = 3


class Steps(NamedTuple):
    """A `range`, or with `is_tiled` the slices that cover one."""

    start: Index
    stop: Index
    step: int | Index = 1
    is_tiled: bool = False
    # The length of a whole tile, unless the target is to choose it.
    width: int | None = None

    @property
    def trips(self) -> Index:
        if isinstance(self.step, int) and self.step < 0:
            return (self.start - self.stop).ceil_div(-self.step)
        if isinstance(self.step, Index) and self.step.bounds[0] <= 0:
            sign, stride = maximum(minimum(self.step, 1), -1), maximum(self.step, -self.step)
            return ((self.stop - self.start) * sign).ceil_div(maximum(stride, 1))
        return (self.stop - self.start).ceil_div(self.step)


class Loop(NamedTuple):
    """What the source says of a loop. Its body takes the loop's item."""

    name: str
    body: Callable[[Any], None]
    assigned: Collection[Variable]
    live: Collection[Variable]


def span_for(name: str, steps: Steps) -> ir.Range:
    trace = context.current()
    # An array's dimension of 1 is always indexed by 0, so its tile cannot be an axis.
    if steps.is_tiled and steps.trips != 1 and steps.width != 1:
        assert isinstance(trace.scope, KernelScope)
        axis = trace.scope.builder.axis(name, steps.width)
        span = new_range(f"{name}0", steps.start, steps.stop, axis=axis)
    elif Index.of(steps.step).bounds[0] > 0:
        span = new_range(name, steps.start, steps.stop, steps.step)
    else:
        span = new_range(f"{name}_trip", 0, steps.trips)
    trace.guards.loops[span.variable] = span
    return span._replace(is_scalar=not (trace.vectorises or span.axis))


def item_of(span: ir.Range, steps: Steps) -> Any:
    at, scope = Index.of(span.variable), context.scope()
    if span.axis is not None:
        assert isinstance(scope, KernelScope)
        return slice(python_int(at), python_int(at + scope.tile_length(span)))
    if steps.is_tiled:
        first = at if steps.width == 1 else steps.start
        return slice(python_int(first), python_int(first + 1))
    is_counted = Index.of(steps.step).bounds[0] <= 0
    return python_int(steps.start + at * steps.step if is_counted else at)


def is_empty(steps: Steps) -> bool:
    guards = context.guards()
    return guards.is_known(steps.trips) and not guards.at_least(steps.trips, 1)


# Serial loops


def for_loop(control: Control, steps: Steps, loop: Loop) -> None:
    """One with no `break`."""
    # A body that swaps arrays is repeated until each is back where it began.
    for period in () if steps.is_tiled else range(1, _LONGEST_ROTATION + 1):
        try:
            _rotating(control, steps, loop, period)
            return
        except SwappedError:
            if not context.guards().is_known(steps.trips):
                breakable_loop(control, steps, loop, lambda: True)
                return
    _plain_for(control, steps, loop, may_swap=False)


def _rotating(control: Control, steps: Steps, loop: Loop, period: int) -> None:
    if period == 1:
        _plain_for(control, steps, loop, may_swap=True)
        return

    def trips(first: Index, count: int) -> None:
        for extra in range(count):
            loop.body(python_int(steps.start + (first + extra) * steps.step))

    rounds = steps.trips // period
    whole = loop._replace(
        body=lambda turn: trips(scalars.as_index(turn, "a trip") * period, period)
    )
    _plain_for(control, Steps(ZERO, rounds), whole, may_swap=True)
    trips(rounds * period, context.guards().pin(steps.trips % period))


def _plain_for(control: Control, steps: Steps, loop: Loop, may_swap: bool) -> None:
    trace = context.current()
    scope, position = trace.scope, trace.position

    def version(carry: Callable[[Body], None], assumed: list[Index] | None) -> ir.For:
        span = span_for(loop.name, steps)

        def body() -> None:
            if not isinstance(scope, KernelScope):
                carry(lambda: loop.body(item_of(span, steps)))
                return
            outer = scope.defer
            scope.defer = None if assumed is None else functools.partial(_defer, span, assumed)
            try:
                carry(lambda: loop.body(item_of(span, steps)))
            finally:
                scope.defer = outer

        block = control.block(body)
        if isinstance(scope, KernelScope):
            scope.tiles.require_fit(span, scope)
        return ir.For((), span, (), block, position=position)

    def build(carry: Callable[[Body], None]) -> ir.Op:
        reads_limits = is_computed(steps.start) or is_computed(steps.stop)
        if steps.is_tiled or not (reads_limits and isinstance(scope, KernelScope)):
            return version(carry, None)
        # With limits from memory, affine indices are tested once. If that fails, or they are
        # negative, a copy of the loop checks each.
        assumed: list[Index] = []
        quick = version(carry, assumed)
        if not assumed:
            return quick
        b = scope.builder
        holds = b.nonnegative(functools.reduce(minimum, dict.fromkeys(assumed)))
        arms = ir.Block((quick,)), ir.Block((version(carry, None),))
        return ir.If((), holds, *arms, position=position)

    surely_runs = trace.guards.proves(
        steps.stop - steps.start - 1 if steps.is_tiled else steps.trips - 1
    )
    repeat(control, build, loop.assigned, loop.live, surely_runs, may_swap)


def _defer(span: ir.Range, assumed: list[Index], index: Index, size: Index) -> bool:
    variable = span.variable
    given = context.guards().example
    extremes = Extremes({variable: span}, lambda s: s.key < variable.key or s in given)
    inner = (s for s in (index - size).symbols if s.key > variable.key and s not in given)
    if variable not in index.symbols or next(inner, None):
        return False
    margins = [
        margin for gap in (index, size - 1 - index) if (margin := extremes.lowest(gap)) is not None
    ]
    if len(margins) == 2:
        assumed += margins
    return len(margins) == 2


def breakable_loop(control: Control, steps: Steps, loop: Loop, going: Callable[[], Truth]) -> None:
    """A `for` that may end early is a `while` with a counter."""
    guards, outer = context.guards(), control.variables.get(Hidden.COUNTER)
    control.variables[Hidden.COUNTER] = 0

    def body() -> None:
        done = scalars.as_index(control.variables[Hidden.COUNTER], "a trip")
        if isinstance(symbol := done.atom, Symbol):
            guards.loops[symbol] = ir.Range(symbol, ZERO, steps.trips, Index.of(1))
        loop.body(python_int(steps.start + done * steps.step))
        control.variables[Hidden.COUNTER] = python_int(done + 1)

    def test() -> Truth:
        more: Truth = control.variables[Hidden.COUNTER] < python_int(steps.trips)
        return more & going()  # type: ignore[operator]

    while_loop(control, test, body, {*loop.assigned, Hidden.COUNTER}, loop.live)
    del control.variables[Hidden.COUNTER]
    if outer is not None:
        control.variables[Hidden.COUNTER] = outer


# Kernels


def serial_statement(
    control: Control, statement: Body, live: Collection[Variable], stays_whole: bool = False
) -> None:
    """A loop outside kernels becomes one kernel. Parallel work inside it keeps it on the host,
    unless it `stays_whole`."""
    trace = context.current()
    host, before, position, live = (
        trace.scope,
        dict(control.variables),
        trace.position,
        control.needed(live),
    )
    if isinstance(host, KernelScope) or (position in trace.hosted_loops and not stays_whole):
        statement()
        return
    exported: list[Slots] = []
    border = Border(before)

    def body() -> None:
        statement()
        kinds = control.kinds_now(live, border)
        with trace.within(host):
            exported.append(Slots(kinds, control.sharers(live)))
        exported[0].put(control.variables)

    try:
        in_kernel(control.name, stays_whole, body)
    except NeedsHostError:
        control.variables, trace.position = before, position
        statement()
    else:
        control.variables = exported[0].get()
