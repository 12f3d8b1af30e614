"""Serial loops of the program, which carry variables from one trip to the next.

A body is interpreted with a guess at its variables' types, and again until the guess holds.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection

from loopcast._python.control import Body, Control
from loopcast._python.kinds import (
    Border,
    Hidden,
    Kinds,
    Same,
    Variable,
    Variables,
    arrays_in,
    first_guess,
    join,
    next_guess,
    storage_of,
    with_flags,
)
from loopcast._python.slots import Slots
from loopcast._symbolic.mixed import Truth
from loopcast._symbolic.scope import now
from loopcast.codegen.dtypes import BOOL
from loopcast.codegen.errors import (
    UnsupportedError,
)
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.nodes import Value

# A type can only widen, so a guess that has not held by now never will.
MOST_ATTEMPTS = 16


class SwappedError(Exception):
    """A loop's body has made variables exchange their arrays."""

    def __init__(self, after: Variables) -> None:
        super().__init__()
        self.after = after


def repeat(
    control: Control,
    build: Callable[[Callable[[Body], None]], ir.Op],
    assigned: Collection[Variable],
    live: Collection[Variable],
    surely_runs: bool,
    may_swap: bool = False,
) -> None:
    """`build` makes the loop. It is given what carries the variables round a body."""
    before, live = dict(control.variables), control.needed(live)
    border, trace = Border(before), control.trace
    # Whether a trip may leave garbage on the heap.
    litters = [False]
    changing = {*assigned, *(n for n in with_flags(assigned) if before.get(n) is not False)}
    guess: Kinds = {
        name: first_guess(name, value) if name in changing else Same(value)
        for name, value in before.items()
        if name in live
    }

    errors: list[Exception] = []

    def attempt(kinds: Kinds) -> tuple[Kinds, Kinds, Slots, ir.Op]:
        errors.clear()
        control.variables = dict(before)
        slots, found = Slots(kinds, control.sharers(live)), dict(kinds)
        control.put(slots)
        at_end: Kinds = {}
        end_trip = trace.pools.begin_loop() if litters[0] else None

        def carry(body: Body) -> None:
            control.around.loops.append(now())
            try:
                trip(body)
            finally:
                control.around.loops.pop()

        def trip(body: Body) -> None:
            litter = trace.pools and trace.pools.litter
            control.variables = {
                n: v
                for n, v in slots.get(is_final=False).items()
                if n in before or not isinstance(n, Hidden)
            }
            if error := control.unless_it_raises(body):
                errors.append(error)
                return
            if may_swap and _are_swapped(before, control.variables):
                after, control.variables = control.variables, dict(before)
                raise SwappedError(after)
            for name, kind in control.kinds_now(live, border).items():
                at_end[name] = join(name, at_end.get(name), kind)
                found[name] = next_guess(name, found.get(name), before.get(name), kind)
            # Otherwise this attempt is thrown away.
            if storage_of(found) == storage_of(kinds):
                control.put(slots)
                litters[0] = bool(trace.pools) and trace.pools.litter > (litter or 0)
                if end_trip is not None:
                    end_trip(slots.handles())

        op = build(carry)
        return found, at_end, slots, op

    for _ in range(MOST_ATTEMPTS):
        collects = litters[0]
        found, at_end, slots, op = attempt(guess)
        if storage_of(found) == storage_of(guess) and collects >= litters[0]:
            control.emit(op)
            if errors and surely_runs:
                raise errors[0]
            slots.kinds = found
            control.variables = slots.get(at_end if surely_runs else None)
            return
        guess = found
    raise UnsupportedError("the types of the variables here keep changing; convert them to one")


def while_loop(
    control: Control,
    test: Callable[[], Truth],
    body: Body,
    assigned: Collection[Variable],
    live: Collection[Variable],
) -> None:
    if (first := test()) is False:
        return
    try:
        _while(control, first, test, body, assigned, live, may_swap=True)
    except SwappedError as error:
        if swapped := _exchanges(control.variables, error.after):
            _swapping_while(control, first, test, body, assigned, live, swapped)
        else:
            _while(control, first, test, body, assigned, live)


def _swapping_while(
    control: Control,
    first: Truth,
    test: Callable[[], Truth],
    body: Body,
    assigned: Collection[Variable],
    live: Collection[Variable],
    swapped: Variables,
) -> None:
    """Two trips at a time, after which each array is back where it began."""
    unswapped = {name: control.variables[name] for name in swapped}

    def second() -> None:
        body()
        control.variables[Hidden.IS_ODD] = False

    def stop() -> None:
        control.variables.update({**unswapped, Hidden.IS_ODD: True})

    def pair() -> None:
        del control.variables[Hidden.IS_ODD]
        body()
        control.branch(test(), second, stop, live)

    def again() -> Truth:
        going: Truth = control.choose(control.variables[Hidden.IS_ODD], lambda: False, test)
        return going

    control.variables[Hidden.IS_ODD] = False
    _while(control, first, again, pair, {*assigned, Hidden.IS_ODD}, live)
    is_odd = control.variables.pop(Hidden.IS_ODD)
    control.branch(is_odd, lambda: control.variables.update(swapped), lambda: None, live)


def _while(
    control: Control,
    first: Truth,
    test: Callable[[], Truth],
    body: Body,
    assigned: Collection[Variable],
    live: Collection[Variable],
    may_swap: bool = False,
) -> None:
    position, initial = control.trace.position, control.value_of(first)

    def build(carry: Callable[[Body], None]) -> ir.Op:
        again: list[Value] = []

        def step() -> None:
            body()
            control.trace.position = position
            again.append(control.value_of(test()))

        def trip() -> list[Value]:
            carry(step)
            return again or [control.value_of(False)]

        block = control.block(trip, Value(BOOL, name="again"))
        return ir.While((Value(BOOL),), (initial,), block, position=position)

    repeat(control, build, assigned, live, first is True, may_swap)


def _exchanges(before: Variables, after: Variables) -> Variables:
    """The new values of the pairs of variables that have exchanged their arrays."""
    names = [name for name in before if name in after and arrays_in(before[name])]
    return {
        a: after[a]
        for a, b in itertools.permutations(names, 2)
        if after[a] is before[b] and after[b] is before[a] and before[a] is not before[b]
    }


def _are_swapped(before: Variables, after: Variables) -> bool:
    arrays = {
        id(value): name
        for name, value in before.items()
        if any(a is value for a in arrays_in(value))
    }
    return any(arrays.get(id(after.get(name)), name) != name for name in arrays.values())
