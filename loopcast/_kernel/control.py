"""Branches and serial loops that run in the compiled program, in a kernel or on the host.

A body is interpreted with a guess at its variables' types, and again until the guess holds.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, TypeVar

from loopcast._kernel.host_scope import emit_on_host, host_block
from loopcast._kernel.kernel_scope import KernelScope
from loopcast._kernel.slots import (
    Hidden,
    Kinds,
    Same,
    Slots,
    Variable,
    Variables,
    arrays_in,
    is_scalar,
    join,
    kind_of,
    slot_for,
    storage_of,
)
from loopcast._trace import context
from loopcast._trace.run_time import RunTimeNumber
from loopcast._trace.scope import Memory
from loopcast.codegen.dtypes import BOOL
from loopcast.codegen.errors import UnsupportedError
from loopcast.codegen.index import Index
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.nodes import Value

T = TypeVar("T")
Body = Callable[[], None]
Truth = bool | RunTimeNumber
# A type can only widen, so a guess that has not held by now never will.
_MOST_ATTEMPTS = 12


class SwappedError(Exception):
    """A loop's body has made variables exchange their arrays."""

    def __init__(self, after: Variables) -> None:
        super().__init__()
        self.after = after


class Control:
    """The variables of one call of a function."""

    def __init__(self, name: str, variables: Variables, caller: Control | None) -> None:
        self.name, self.variables, self.caller = name, variables, caller
        self.trace = context.current()
        self.depth: int = caller.depth + 1 if caller else 0
        # The slots that each branch needed when it was last met.
        self._guesses: dict[object, Kinds] = caller._guesses if caller else {}
        # For each loop body or branch around the current line, the lists that were made in it.
        self._made: list[list[object]] = caller._made if caller else []

    def made(self, container: T) -> T:
        for made in self._made[-1:]:
            made.append(container)
        return container

    def may_change(self, container: object) -> bool:
        """A change is made once, while compiling. That will do if it is made anew each time."""
        return not self._made or any(container is made for made in self._made[-1])

    def sharers(self, live: Collection[Variable]) -> Callable[[Memory], int]:
        def count(memory: Memory) -> int:
            values = [value for name, value in self.variables.items() if name in live]
            caller = self.caller
            while caller is not None:
                values, caller = [*values, *caller.variables.values()], caller.caller
            return sum(array.storage is memory for array in arrays_in(values))

        return count

    # What differs between a kernel and the host

    def block(self, body: Callable[[], Sequence[Value] | None], *params: Value) -> ir.Block:
        scope = self.trace.scope
        self._made.append([])
        try:
            if isinstance(scope, KernelScope):
                return scope.block(body, *params)
            block = host_block(self.name, body)
            return ir.Block(block.ops, params, block.yields)
        finally:
            self._made.pop()

    def emit(self, op: ir.Op) -> None:
        if isinstance(scope := self.trace.scope, KernelScope):
            scope.builder.emit(op)
        else:
            emit_on_host([op])

    def value_of(self, truth: Truth) -> Value:
        graph = self.trace.graph
        return graph.fetch(
            graph.copy(graph.constant(truth) if isinstance(truth, bool) else truth.node(), BOOL)
        )

    @contextlib.contextmanager
    def knowing(self, facts: Sequence[Index]) -> Iterator[None]:
        guards = self.trace.guards
        outer, guards.facts = guards.facts, [*guards.facts, *facts]
        try:
            yield
        finally:
            guards.facts = outer

    # Types

    def joined(self, kinds: Kinds, live: Collection[Variable], before: Variables) -> Kinds:
        """The kinds, widened to hold the variables as they are now."""
        found = dict(kinds)
        for name, value in self.variables.items():
            if name in live:
                found[name] = join(
                    name, kinds.get(name), kind_of(name, value, list(before.values()))
                )
        return found

    def settle(self, kinds: Kinds, attempt: Callable[[Kinds], tuple[Kinds, T]]) -> T:
        for _ in range(_MOST_ATTEMPTS):
            found, result = attempt(kinds)
            if storage_of(found) == storage_of(kinds):
                return result
            kinds = found
        raise UnsupportedError("the types of the variables here keep changing; convert them to one")

    def put(self, slots: Slots, live: Collection[Variable], before: Variables) -> None:
        """Unless the slots turn out not to fit, in which case this attempt is thrown away."""
        if storage_of(self.joined(slots.kinds, live, before)) == storage_of(slots.kinds):
            slots.put(self.variables)

    # Branches

    def branch(
        self, key: object, truth: Truth, then: Body, otherwise: Body, live: Collection[Variable]
    ) -> None:
        if isinstance(truth, bool):
            (then if truth else otherwise)()
            return
        before, position, live = dict(self.variables), self.trace.position, {*live, *Hidden}
        condition = self.value_of(truth)

        def attempt(kinds: Kinds) -> tuple[Kinds, tuple[Slots, Kinds, list[ir.Block]]]:
            slots = Slots(kinds, self.sharers(live))
            found: Kinds = {}

            def arm(body: Body, facts: Sequence[Index]) -> None:
                self.variables = dict(before)
                with self.knowing(facts):
                    body()
                self.trace.position = position
                found.update(self.joined(found, live, before))
                self.put(slots, live, before)

            arms = [
                lambda: arm(then, truth.facts[True]),
                lambda: arm(otherwise, truth.facts[False]),
            ]
            blocks = list(map(self.block, arms))
            self._guesses[key] = {n: k for n, k in found.items() if getattr(k, "shape", ()) is None}
            return found, (slots, found, blocks)

        slots, kinds, blocks = self.settle(self._guesses.get(key, {}), attempt)
        self.emit(ir.If((), condition, *blocks, position=position))
        self.variables = slots.get(kinds)

    def choose(
        self, key: object, truth: Truth, then: Callable[[], Any], otherwise: Callable[[], Any]
    ) -> Any:
        def arm(evaluate: Callable[[], Any]) -> Body:
            def body() -> None:
                value = evaluate()
                self.variables[Hidden.CHOICE] = value

            return body

        self.branch(key, truth, arm(then), arm(otherwise), list(self.variables))
        return self.variables.pop(Hidden.CHOICE)

    # Loops

    def repeat(
        self,
        build: Callable[[Callable[[Body], None]], ir.Op],
        assigned: Collection[Variable],
        live: Collection[Variable],
        may_swap: bool = False,
    ) -> None:
        """`build` makes the loop. It is given what carries the variables round a body."""
        before, position, live = dict(self.variables), self.trace.position, {*live, *Hidden}
        changing = {
            name for name, value in before.items() if name in assigned and _has_numbers(value)
        }
        guess: Kinds = {
            name: slot_for(name, value) if name in changing else Same(value)
            for name, value in before.items()
            if name in live
        }

        def attempt(kinds: Kinds) -> tuple[Kinds, tuple[Slots, Kinds, ir.Op]]:
            self.variables = dict(before)
            slots, found = Slots(kinds, self.sharers(live)), dict(kinds)
            slots.put(before)

            def carry(body: Body) -> None:
                # A name that is first assigned inside keeps its value from trip to trip too.
                self.variables = {
                    n: v for n, v in slots.get().items() if n in before or isinstance(n, str)
                }
                body()
                self.trace.position = position
                if may_swap and _are_swapped(before, self.variables):
                    after, self.variables = self.variables, dict(before)
                    raise SwappedError(after)
                found.update(self.joined(kinds, live, before))
                self.put(slots, live, before)

            op = build(carry)
            return found, (slots, found, op)

        slots, kinds, op = self.settle(guess, attempt)
        self.emit(op)
        self.variables = slots.get(kinds)

    def while_loop(
        self,
        test: Callable[[], Truth],
        body: Body,
        assigned: Collection[Variable],
        live: Collection[Variable],
    ) -> None:
        if (first := test()) is False:
            return
        try:
            self._while(first, test, body, assigned, live, may_swap=True)
        except SwappedError as error:
            if swapped := _exchanges(self.variables, error.after):
                self._swapping_while(first, test, body, assigned, live, swapped)
            else:
                self._while(first, test, body, assigned, live)

    def _swapping_while(
        self,
        first: Truth,
        test: Callable[[], Truth],
        body: Body,
        assigned: Collection[Variable],
        live: Collection[Variable],
        swapped: Variables,
    ) -> None:
        """Two trips at a time, after which each array is back where it began."""
        unswapped = {name: self.variables[name] for name in swapped}

        def second() -> None:
            body()
            self.variables[Hidden.IS_ODD] = False

        def stop() -> None:
            self.variables.update({**unswapped, Hidden.IS_ODD: True})

        def pair() -> None:
            del self.variables[Hidden.IS_ODD]
            body()
            self.branch(second, test(), second, stop, live)

        def again() -> Truth:
            going: Truth = self.choose(again, self.variables[Hidden.IS_ODD], lambda: False, test)
            return going

        self.variables[Hidden.IS_ODD] = False
        self._while(first, again, pair, {*assigned, Hidden.IS_ODD}, live)
        is_odd = self.variables.pop(Hidden.IS_ODD)
        self.branch(stop, is_odd, lambda: self.variables.update(swapped), lambda: None, live)

    def _while(
        self,
        first: Truth,
        test: Callable[[], Truth],
        body: Body,
        assigned: Collection[Variable],
        live: Collection[Variable],
        may_swap: bool = False,
    ) -> None:
        scope, position, initial = self.trace.scope, self.trace.position, self.value_of(first)

        def build(carry: Callable[[Body], None]) -> ir.Op:
            again: list[Value] = []

            def step() -> None:
                body()
                self.trace.position = position
                again.append(self.value_of(test()))

            def watched() -> list[Value]:
                carry(step)
                if not isinstance(scope, KernelScope):
                    return again
                return [scope.builder.apply("and", again[0], scope.faults.is_sound())]

            block = self.block(watched, Value(BOOL, name="again"))
            return ir.While((Value(BOOL),), (initial,), block, position=position)

        self.repeat(build, assigned, live, may_swap)


def _has_numbers(value: Any) -> bool:
    return all(map(_has_numbers, value)) if isinstance(value, tuple) else is_scalar(value)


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
