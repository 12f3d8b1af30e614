"""Puts a function's writes and outside calls before or after the program, without changing what
any of them sees.

A write waits for the epilogue. A call whose result the program may need has to be in the prologue,
so the writes that wait are moved there ahead of it. If they need the program, the call waits too.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from loopcast._calling.epilogue import Filler
from loopcast._calling.prologue import Finding, itself
from loopcast._python import purity
from loopcast._python.deferred import Deferred, ends_of, snapshot, take_apart
from loopcast._python.effects import ONLY_ONCE
from loopcast._python.heap.census import Growing
from loopcast._python.proxies import Proxy, Record, is_outside, record_of
from loopcast._python.results import Templates
from loopcast._symbolic import context, refusals
from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.limits import count_operation
from loopcast._symbolic.mixed import Mixed
from loopcast._symbolic.scalars import Scalar
from loopcast._symbolic.scope import now
from loopcast.codegen.errors import Position, UnsupportedError
from loopcast.codegen.graph.nodes import Node

if TYPE_CHECKING:
    from loopcast._python.state import State


class Schedule:
    def __init__(self, state: State) -> None:
        self._state, self._inputs, self._trace = state, state.inputs, context.current()
        self.effects: list[Deferred] = []
        # The functions whose calls have been left to the epilogue. Later calls may depend on them.
        self.late_calls: list[Any] = []
        # Whether the program itself draws random numbers, and whether it does that or prints.
        self.has_drawn = self.has_program_effects = False
        # The effects that store to a place, since the last effect that could see it.
        self._stores: dict[Hashable, Deferred] = {}
        # For each array that an effect is given: what stands for it, its contents then, and a copy.
        self._snapshots: list[tuple[Deferred, TracedArray, Node, TracedArray]] = []
        # For each effect that shows an object: that, and the contents of the leaves at the time.
        self._shown: list[tuple[Record, Position, dict[int, Node]]] = []
        # For each line at which the program may raise: the effects that are made even then.
        self._on_error: dict[Position, dict[int, Filler]] = {}

    # What may go ahead of the program

    def is_at_hand(self, value: Any) -> bool:
        """Whether the prologue could make it, as it is now."""
        return all(map(self._is_end_at_hand, ends_of(value)))

    def _is_end_at_hand(self, end: Any) -> bool:
        if isinstance(end, TracedArray):
            return self._inputs.is_untouched(end)
        if is_outside(end):
            return not record_of(end).is_changed
        if isinstance(end, Deferred):
            return end._is_pure
        return end.is_known if isinstance(end, Scalar) else not isinstance(end, Mixed | Growing)

    def sees_writes(self, operands: Any, of_arrays: bool = True) -> bool:
        """Whether a library that is given them might notice a write that has not been made yet."""
        given = outside_records(operands)
        if of_arrays and any(map(purity.may_hold_arrays, given)) and self._inputs.written():
            return True
        changed = [record for record in self._state.records if record.is_changed]
        is_libraries = any(not purity.may_reach_state(record) for record in changed)
        return bool(changed) and (is_libraries or any(map(purity.may_reach_state, given)))

    def can_precede_program(self, operands: Any) -> bool:
        return not self.sees_writes(operands) and self.is_at_hand(operands)

    def catch_up(self) -> bool:
        """Move the effects so far to the prologue, if none of them needs the program."""
        self.settle()
        is_in_order = self._trace.scope.parent is None and not self.has_program_effects
        if self.late_calls or self._inputs.written() or not is_in_order:
            return False
        if not all(map(self._is_sealed, self.effects)):
            return False
        for effect in self.effects:
            self.make_early(effect)
            for kept in self._on_error.values():
                kept.pop(id(effect), None)
        self.effects, self._stores, self._shown = [], {}, []
        for record in self._state.records:
            record.forget_changes()
        return True

    def _is_sealed(self, value: Any) -> bool:
        """Whether the prologue could make it, and the function cannot change it afterwards."""
        if type(value) is tuple or isinstance(value, Deferred):
            return all(map(self._is_sealed, (take_apart(value) or (None, ()))[1]))
        if isinstance(value, Proxy):
            return record_of(value).source is not None
        is_end = not isinstance(value, np.ndarray) and (callable(value) or not take_apart(value))
        return is_end and self._is_end_at_hand(value)

    def make_early(self, value: Deferred) -> None:
        """Have the prologue compute a deferred value. The trace does not depend on what it is."""
        found = self._state.call(value._what, value._function, value._operands, Finding.ANY)
        value._function, value._operands, value._is_pure = itself, [found], True

    # Calls

    def call(self, name: str, target: Any, function: Callable[..., Any], *operands: Any) -> Any:
        """Have each call make this one, which comes down to a library's `target`."""
        self.check_once(f"the call of {name}")
        if self._may_overtake(target, operands):
            return self._state.call(name, function, operands)
        if not (self._needs_no_program(operands) and self.catch_up()):
            return self.call_late(name, target, function, *operands)
        self._state.copy_leaves_in_use()  # which it might change
        return self._state.call(name, function, operands)

    def _may_overtake(self, target: Any, operands: Any) -> bool:
        """Whether a call commutes with the program, and with the effects that wait."""
        given = outside_records(operands)
        if not purity.is_self_contained(target, given) or any(map(purity.may_reach_state, given)):
            return False
        if self.has_drawn and purity.is_random(target) and not _makes_generator(target, given):
            return False
        is_apart = purity.is_random(target) and all(
            purity.is_self_contained(other, []) and not purity.is_random(other)
            for other in self.late_calls
        )
        return (is_apart or not self.late_calls) and self.can_precede_program(operands)

    def call_late(
        self, name: str, target: Any, function: Callable[..., Any], *operands: Any
    ) -> Any:
        """Have the epilogue make a call, and so those that follow it."""
        self.check_once(f"the call of {name}")
        if any(self._trace.handled):
            raise UnsupportedError(
                f"{name} is called after the program has run, where the function could not catch "
                "its errors; catch them in the caller"
            )
        self.late_calls.append(target)
        result = self.defer(f"the result of {name}", function, *operands)
        for record in outside_records(operands):
            record.is_stale |= not (callable(record.value) and purity.is_fixed(record.value))
        return result

    # Effects of the program

    def note_draw(self) -> None:
        self._note_effect("a random number", any(map(purity.is_random, self.late_calls)))
        self.has_drawn = True

    def note_report(self) -> None:
        self._note_effect(
            "this message", not all(map(purity.is_clock, filter(None, self.late_calls)))
        )

    def _note_effect(self, what: str, is_too_early: bool) -> None:
        if is_too_early:
            raise UnsupportedError(
                f"{what} would come before an earlier call, which is made only once the program "
                "has run; make that call outside the compiled function"
            )
        self.has_program_effects = True

    # The epilogue

    def check_once(self, what: str) -> None:
        """Refuse what Python does once, in a line that the program runs many times or never."""
        if self._trace.scope.parent is not None:
            raise refusals.remember(UnsupportedError(f"{what} {ONLY_ONCE}"))

    def defer(
        self, what: str, function: Callable[..., Any], *operands: Any, is_pure: bool = False
    ) -> Deferred:
        """Have the epilogue call a function on the values that its operands have now."""
        result = Deferred(function, snapshot(operands, self._hold), what, is_pure)
        given = outside_records(operands)
        # Otherwise it does not matter when it is computed, or whether.
        if given or not is_pure:
            self._stores.clear()
            self.effects.append(result)
        for record in filter(purity.may_hold_arrays, given):
            self._shown.append((record, self._trace.locate(), self._inputs.contents()))
        return result

    def _hold(self, array: TracedArray) -> Deferred:
        held = Deferred(itself, [array], "an array")
        self._snapshots.append((held, array, array.storage.node, array.copy("K")))
        return held

    def settle(self) -> None:
        """An effect gets the array itself, unless that has been written to since."""
        for held, array, contents, copy in self._snapshots:
            held._operands = [array if array.storage.node is contents else copy]

    def change(self, place: Hashable, function: Callable[..., Any], *operands: Any) -> None:
        """Have the epilogue change an object, which then shares the operands with the function.

        A `place` other than None is overwritten, so that only the last value has to be computed.
        """
        count_operation()
        self._state.compares_identity = True
        if place in self._stores:
            self._stores[place]._operands = operands
            return
        self.effects.append(effect := Deferred(function, operands, "a change"))
        if place is None:
            self._stores.clear()
        else:
            self._stores[place] = effect

    def finish(self) -> list[Deferred]:
        """The effects of the epilogue."""
        self.settle()
        now = self._inputs.contents()
        for record, position, then in self._shown:
            if any(self._inputs.is_part_of(n, record.name) and then.get(n) is not now[n]
                   for n in self._inputs.written()):  # fmt: skip
                raise UnsupportedError(
                    f"{record.name} is used here after the program has run, by when the function "
                    "has written to its arrays; use the arrays themselves",
                    position,
                )
        return self.effects

    # Errors of the running program

    @property
    def effects_on_error(self) -> dict[Position, list[Filler]]:
        return {position: [*kept.values()] for position, kept in self._on_error.items() if kept}

    def note_possible_error(self) -> None:
        """Keep the effects so far that need nothing from the program, in case it raises here."""
        if (position := self._trace.locate()) not in self._on_error:
            self._on_error[position] = self._without_program(self.effects)

    @contextlib.contextmanager
    def cleaning_up(self, first_error: int) -> Iterator[None]:
        """The effects of a `finally` or an `__exit__` also follow the errors from this one on."""
        earlier, errors = set(map(id, self.effects)), self.error_count
        self._stores.clear()
        began = now()
        yield
        arguments = (array.storage for array in self._inputs.arrays.values())
        if errors > first_error and any(each.written_at > began for each in arguments):
            raise UnsupportedError(
                "the program may stop with an error above, and then could not write to an array in "
                "`finally` or `__exit__`; do that in the caller"
            )
        added = self._without_program([each for each in self.effects if id(each) not in earlier])
        for kept in itertools.islice(self._on_error.values(), first_error, errors):
            kept.update(added)

    @property
    def error_count(self) -> int:
        return len(self._on_error)

    def _without_program(self, effects: list[Deferred]) -> dict[int, Filler]:
        templates = Templates(self._inputs)
        return {id(each): templates.fill(each) for each in effects if self._needs_no_program(each)}

    def _needs_no_program(self, value: Any) -> bool:
        try:
            ends = [end for end in ends_of(value) if not isinstance(end, Proxy | Deferred)]
        except UnsupportedError:  # which the end of the trace reports, unless it is overwritten
            return False
        return all(map(self._is_end_at_hand, ends))


def _makes_generator(target: Any, given: list[Record]) -> bool:
    is_maker = isinstance(target, type) or target is np.random.default_rng
    return is_maker and not any(
        purity.is_random(each.kind) for each in given if each.value is not target
    )


def outside_records(value: Any) -> list[Record]:
    return [record_of(end) for end in ends_of(value) if is_outside(end)]
