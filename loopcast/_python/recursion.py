"""Functions that call themselves as the program runs.

The body is traced once, with a guess at the types of its arguments and its result, and again until
the guess holds. Both pass through variables' memory, and `lower_recursion` makes a loop of it all.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

from loopcast._calling.heap import Word
from loopcast._python import loops
from loopcast._python.carrying import MOST_ATTEMPTS
from loopcast._python.control import Control
from loopcast._python.heap.pools import current_pools
from loopcast._python.kernel_scope import KernelScope, NeedsHostError
from loopcast._python.kinds import (
    Border,
    Hidden,
    Kinds,
    Place,
    Same,
    Variables,
    join,
    kind_of,
    storage_of,
    widened,
    with_arrays_on_heap,
)
from loopcast._python.slots import Slots
from loopcast._symbolic import context
from loopcast._symbolic.scope import now
from loopcast.codegen.dtypes import DType
from loopcast.codegen.errors import UnassignedError, UnsupportedError
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.passes.common.lower_recursion import Stack, lower_recursion

_WHAT = "a function that calls itself as the program runs"


class _NoResultYetError(UnassignedError):
    """No path that has been traced so far returns, so nothing that follows a call can run."""


class Recursion:
    """The outermost call of such a function. `run` interprets its body, given its arguments."""

    def __init__(self, function: Any, control: Control, run: Callable[[Variables], Any]) -> None:
        self.function, self._control, self._run = function, control, run
        self._label, self._pools = now(), current_pools(_WHAT)
        # The kinds of the arguments and the results, as guessed and as found.
        self._guesses: list[Kinds] = []
        self._found: list[Kinds] = []
        self._slots: list[Slots] = []
        self._border: Border
        # Whether a call may leave garbage on the heap.
        self._collects = False

    def call(self, arguments: dict[Any, Any]) -> Any:
        control = self._control

        def statement() -> None:
            try:
                self._settle(arguments)
            except NeedsHostError as error:
                raise UnsupportedError(f"{_WHAT} cannot be compiled, since {error}") from None

        if isinstance(control.trace.scope, KernelScope) and control.trace.scope.is_grid:
            raise NeedsHostError("it calls a function that calls itself")
        live = list(control.variables)
        control.carrying(lambda: loops.serial_statement(control, statement, live, stays_whole=True))
        return control.variables.pop(Hidden.CHOICE)

    def _settle(self, arguments: Variables) -> None:
        control, scope = self._control, cast(KernelScope, self._control.trace.scope)
        before, was_parallel = dict(control.variables), scope.is_parallel
        given = arguments | _places(control)
        self._border = Border(given)
        self._found = [{name: Same(value) for name, value in given.items()}, {}]
        # Work on large arrays then stays in the kernel.
        scope.is_parallel = True
        control.around.recursions.append(self)
        control.around.loops.append(now())
        try:
            for _ in range(MOST_ATTEMPTS):
                self._guesses, control.variables = list(map(dict, self._found)), dict(before)
                self._slots = [self._new_slots(kinds) for kinds in self._guesses]
                self._slots[0].put(given)
                litter, body = self._pools.litter, control.block(self._trace_body)
                collects, self._collects = self._collects, self._pools.litter > litter
                if self._holds() and collects >= self._collects:
                    break
            else:
                raise UnsupportedError(
                    "the types in these calls keep changing; convert them to one"
                )
        finally:
            scope.is_parallel = was_parallel
            control.around.recursions.pop()
            control.around.loops.pop()
        ops = lower_recursion(body, self._label, self._stack, (self._state, Word.DEPTH))
        scope.block(lambda: None)  # after which no load is taken for one from before
        for op in ops:
            scope.builder.emit(op)
        control.variables = before | ({Hidden.CHOICE: None} | self._slots[1].get())

    def _new_slots(self, kinds: Kinds) -> Slots:
        control = context.interpreter().control
        return Slots(kinds, lambda memory: 1 + control.count_names(memory))

    def _holds(self) -> bool:
        return all(
            guess.keys() == found.keys() and storage_of(guess) == storage_of(found)
            for guess, found in zip(self._guesses, self._found, strict=True)
        )

    def _pass(self, side: int, values: Variables) -> None:
        """Note the kinds of the arguments or of the results, and store them if the guess holds."""
        found = self._found[side]
        for name, value in values.items():
            kind = join(name, found.get(name), kind_of(name, value, self._border))
            found[name] = widened(with_arrays_on_heap(kind))
        if found.keys() == self._guesses[side].keys() and (
            storage_of(found) == storage_of(self._guesses[side])
        ):
            self._slots[side].put(values)

    def _trace_body(self) -> None:
        control, given = self._control, self._slots[0].get(is_final=False)
        control.variables |= {name: x for name, x in given.items() if isinstance(name, Place)}

        def body() -> None:
            result = self._run({name: x for name, x in given.items() if isinstance(name, str)})
            self._pass(1, {Hidden.CHOICE: result} | _places(control))

        control.unless_it_raises(body)

    def again(self, control: Control, arguments: Variables) -> Any:
        """A call from inside, which `control` makes."""
        scope = cast(KernelScope, control.trace.scope)
        self._pass(0, arguments | _places(control))
        collect = self._pools.begin_loop() if self._collects else None
        scope.builder.effect(ir.Recurse(self._label, position=control.trace.locate()))
        if collect is not None:
            collect(self._slots[1].handles())
        if not self._guesses[1]:
            raise _NoResultYetError("this call never returns")
        control.variables |= self._slots[1].get(is_final=False)
        return control.variables.pop(Hidden.CHOICE)

    @property
    def _state(self) -> ir.Buffer:
        context.scope().contents(self._pools.state)
        return self._pools.state.buffer

    def _stack(self, dtype: DType) -> Stack:
        pool = self._pools.pool(f"stack_{dtype}", dtype)
        context.scope().contents(pool)
        return Stack(pool.buffer, self._state, self._pools.word_for(pool))


def _places(control: Control) -> Variables:
    return {name: value for name, value in control.variables.items() if isinstance(name, Place)}
