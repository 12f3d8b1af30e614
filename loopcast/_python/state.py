"""Records what a trace does to the Python state around it.

A read, or a call that needs nothing from the program, becomes a step of the prologue and gives a
stand-in. A write, or a call on the program's values, is left to the epilogue.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from types import BuiltinFunctionType, MethodType
from typing import Any

import numpy as np

from loopcast._calling.epilogue import Constant, Filler, Found, Outcome
from loopcast._calling.prologue import (
    MISSING,
    Finding,
    Invocation,
    Raised,
    Step,
    are_distinct,
    class_attribute,
    itself,
)
from loopcast._python import purity
from loopcast._python.deferred import Deferred, ends_of, snapshot
from loopcast._python.effects import ONLY_ONCE
from loopcast._python.inputs import Inputs
from loopcast._python.proxies import Bound, Proxy, Record, new_proxy, real, record_of
from loopcast._python.results import Templates
from loopcast._python.stand_ins import stand_in
from loopcast._symbolic import context, refusals
from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.mixed import Mixed
from loopcast._symbolic.scalars import Scalar
from loopcast.codegen.errors import Position, UnsupportedError

# They are compared by value.
_VALUES = (str, bytes, int, range, np.bool_, np.str_, np.dtype)
_LONGEST_NAME = 100


class State:
    def __init__(self, invocation: Invocation, inputs: Inputs) -> None:
        self.steps: list[Step] = []
        self.effects: list[Deferred] = []
        # For each line at which the program may raise: the effects that are made even then.
        self.effects_before: dict[Position, list[Filler]] = {}
        self.has_printed = False
        # Whether the function could tell two of its objects from one.
        self.compares_identity = False
        # Whether a call with unknown effects has been left to the epilogue. Later ones must follow.
        self.has_deferred_call = False
        self.inputs, self._invocation, self._trace = inputs, invocation, context.current()
        self.objects, invocation.remembers = [*invocation.roots], True
        self.calls_made = 0
        # Those that functions have defined while Python ran them. Nothing outside can change them.
        self.local_classes: set[type] = set()
        # The package of the compiled function.
        self.package = ""
        self.error_modes = np.geterr()
        # By the id of the real object.
        self._proxies: dict[int, Any] = {}
        # For each read: how many calls came before it, its place and its stand-in.
        self._reads: dict[Hashable, tuple[int, int, Any]] = {}
        # The effects that store to a place, since the last effect that could see it.
        self._stores: dict[Hashable, Deferred] = {}

    @property
    def records(self) -> list[Record]:
        return list(map(record_of, self._proxies.values()))

    def follows(self, kind: type) -> bool:
        """Whether a class is the user's, from outside the function."""
        return purity.is_users(kind) and kind not in self.local_classes

    # The prologue

    def read(
        self,
        name: str,
        function: Callable[..., Any],
        *operands: Any,
        finding: Finding | None = None,
    ) -> Any:
        """Have each call compute `function(*operands)`, which has no effects.

        `finding` says how it is compared, where that is not the usual way for such a value.
        """
        sources = tuple(map(self._source, operands))
        key = function, *(_key(source) for source in sources)
        calls_made, place, result = self._reads.get(key, (None, None, None))
        if calls_made != self.calls_made:
            outcome = Outcome(self.inputs.given, self.objects, self._trace.guards.example)
            values = [fill(outcome) for fill in sources]
            with context.paused():
                value = self._invocation.read(self.calls_made, function, values)
            step = functools.partial(Step, name[-_LONGEST_NAME:], function, sources)
            if (
                place is not None
                and isinstance(result, TracedArray)
                and value is self.objects[place]
            ):
                self._add(step(Finding.ALIAS, place), value)
            else:
                place, result = len(self.objects), self._accept(step, value, finding)
            self._reads[key] = self.calls_made, place, result
        if isinstance(result, Raised):
            raise result.error
        return result

    def call(self, name: str, function: Callable[..., Any], *operands: Any) -> Any:
        """Have each call make this one, which may have effects: in the prologue, if it can."""
        self.check_once(f"the call of {name}")
        if not self.has_deferred_call and self.can_precede_program(operands):
            return self.call_early(name, function, *operands)
        return self.call_late(name, function, *operands)

    def call_late(self, name: str, function: Callable[..., Any], *operands: Any) -> Any:
        """Have the epilogue make a call, and so all that follow it."""
        self.check_once(f"the call of {name}")
        if any(self._trace.handled):
            raise UnsupportedError(
                f"{name} is called after the program has run, where the function could not catch "
                "its errors; catch them in the caller"
            )
        self.has_deferred_call = True
        for record in _outside_records(operands):
            record.is_stale |= not (callable(record.value) and purity.is_fixed(record.value))
        return self.defer(f"the result of {name}", function, *operands)

    def call_early(self, name: str, function: Callable[..., Any], *operands: Any) -> Any:
        """Have the prologue make a call. Unlike a read, it may take numbers that vary."""
        self.tell_apart()
        templates = Templates(self.inputs)
        sources, guards = tuple(map(templates.fill, operands)), self._trace.guards
        if self.calls_made == len(self._invocation.results):
            outcome = Outcome(self.inputs.given, self.objects, guards.example)
            with context.paused():
                self._invocation.call(function, [fill(outcome) for fill in sources])
        value = self._invocation.results[self.calls_made]
        self.calls_made += 1
        count = len(guards.conditions)
        step = functools.partial(Step, f"{name}()", function, sources, guard_count=count)
        if isinstance(result := self._accept(step, value, None), Raised):
            raise result.error
        return result

    def can_precede_program(self, operands: Any) -> bool:
        """Whether a library would see the same in them before the program as it would here."""
        may_reach_state = any(map(purity.may_reach_state, _outside_records(operands)))
        if may_reach_state and (self.inputs.written() or any(r.is_changed for r in self.records)):
            return False
        return self.is_at_hand(operands)

    def is_at_hand(self, value: Any) -> bool:
        """Whether the prologue could make it, before the program has run."""
        return all(map(self._is_end_at_hand, ends_of(value)))

    def _is_end_at_hand(self, end: Any) -> bool:
        if isinstance(end, TracedArray):
            return self.inputs.is_untouched(end)
        if isinstance(end, Proxy) and (record := record_of(end)).source is not None:
            return not (record.is_changed or self.inputs.has_written_part_of(record.name))
        if isinstance(end, Deferred):
            return end._is_pure
        return end.is_known if isinstance(end, Scalar) else not isinstance(end, Mixed)

    def can_resolve(self, value: Deferred) -> bool:
        has_arrays = any(isinstance(end, TracedArray) for end in ends_of(value))
        return not has_arrays and self.can_precede_program(value)

    def resolve(self, value: Deferred) -> Any:
        """Its real value, where the function needs that while it is traced."""
        if not self.can_resolve(value):
            raise refusals.remember(
                UnsupportedError(
                    f"{value._what} is known only after the program has run, so it can only be "
                    "returned, stored or printed; do this outside the compiled function"
                )
            )
        self.effects = [effect for effect in self.effects if effect is not value]
        if any(isinstance(end, Proxy) for end in ends_of(value)):
            return self.read(value._what, value._function, *value._operands)
        return self._source(value)(Outcome((), ()))

    def _source(self, operand: Any) -> Filler:
        if isinstance(operand, Found):
            return operand
        if isinstance(operand, Proxy) and record_of(operand).is_stale:
            raise UnsupportedError(
                f"{record_of(operand).name} is read after a call that is made once the program "
                "has run, and that may change it; read it before that call"
            )
        return Templates(self.inputs, pins=True).fill(operand)

    def _add(self, step: Step, value: Any) -> Found:
        self.steps.append(step)
        self.objects.append(value)
        return Found(len(self.objects) - 1)

    def _accept(self, step: Callable[..., Step], value: Any, finding: Finding | None) -> Any:
        """Add a step that has given a value, and make the stand-in for that."""
        kind: type = type(value)
        if kind is Raised:
            self._add(step(Finding.ERROR, type(value.error)), value)
            return value
        if finding is Finding.LEAF or (finding is None and self.inputs.can_take(value)):
            self._add(made := step(Finding.LEAF, None), value)
            return self.inputs.add(value, made.name, len(self.objects) - 1)
        is_value = kind in _VALUES or isinstance(value, np.dtype)
        if finding is Finding.EQUAL or (finding is None and is_value):
            self._add(step(Finding.EQUAL, value), value)
            return value
        if finding is Finding.IDENTICAL or value is MISSING or purity.is_fixed(value):
            self._add(made := step(Finding.IDENTICAL, value), value)
            return self.constant(value, made.name)
        if (known := self._proxies.get(id(value))) is not None:
            source = record_of(known).source
            is_found = isinstance(source, Found)
            place = getattr(source, "place", None)
            self._add(
                step(Finding.ALIAS, place) if is_found else step(Finding.IDENTICAL, value), value
            )
            return known
        source = self._add(made := step(Finding.INSTANCE, kind), value)
        if (whole := self._read_whole(source, value, made.name)) is not None:
            return whole
        return self.proxy(value, made.name, source)

    def _read_whole(self, source: Found, value: Any, name: str) -> Any:
        """A value that never changes is read at once, and rebuilt from stand-ins."""

        def part(attribute: str) -> Any:
            return self.read(f"{name}.{attribute}", getattr, source, attribute)

        kind = type(value)
        if issubclass(kind, tuple) and (kind is tuple or hasattr(kind, "_make")):
            return tuple.__new__(kind, self.read_items(source, value, name, tuple))
        if kind is frozenset:
            return frozenset(self.read(name, tuple, source))
        if kind is slice:
            return slice(*map(part, ("start", "stop", "step")))
        if kind is complex:
            return complex(part("real"), part("imag"))
        if kind is functools.partial:
            return kind(part("func"), *part("args"), **part("keywords"))
        if kind is MethodType:
            return Bound(
                part("__func__"), self.read(name.rpartition(".")[0], getattr, source, "__self__")
            )
        if kind is BuiltinFunctionType:
            method = class_attribute(type(value.__self__), part("__name__"))
            return Bound(self.constant(method), part("__self__"))
        return None

    def read_items(self, owner: Any, value: Sequence[Any], name: str, base: Any) -> list[Any]:
        """Read all of a sequence, whose class derives from the built-in `base`."""
        if purity.is_table(value):
            self.read(name, purity.fingerprint, owner, finding=Finding.EQUAL)
            return list(value)
        count = self.read(f"len({name})", base.__len__, owner, finding=Finding.EQUAL)
        return [self.read(f"{name}[{n}]", base.__getitem__, owner, n) for n in range(count)]

    def constant(self, value: Any, name: str = "") -> Any:
        """The stand-in for an object that is the same one in every call."""
        is_plain_class = isinstance(value, type) and value in self.local_classes
        if value is MISSING or is_plain_class or purity.stands_for_itself(value):
            return stand_in(value)
        return self.proxy(value, name or getattr(value, "__name__", ""), Constant(value))

    def proxy(self, value: Any, name: str, source: Filler) -> Any:
        if id(value) not in self._proxies:
            self._proxies[id(value)] = new_proxy(Record(type(value), name, source, value))
        return self._proxies[id(value)]

    def pin(self, proxy: Any) -> Any:
        """The real object. The trace then serves only the calls that find this very one."""
        self.read(record_of(proxy).name, itself, proxy, finding=Finding.IDENTICAL)
        return real(proxy)

    def tell_apart(self) -> None:
        """Have each call check that the objects which are distinct here are so there."""
        sources = [record.source for record in self.records]
        if self.compares_identity and any(isinstance(source, Found) for source in sources):
            operands = tuple(source for source in sources if source is not None)
            name = "which objects are the same"
            self._add(Step(name, are_distinct, operands, Finding.IDENTICAL, True), True)

    # The epilogue

    def check_once(self, what: str) -> None:
        """Refuse what Python does once, in a line that the program runs many times or never."""
        if self._trace.scope.parent is not None:
            raise refusals.remember(UnsupportedError(f"{what} {ONLY_ONCE}"))

    def note_possible_error(self) -> None:
        """Keep the effects so far that need nothing from the program, in case it raises here."""
        if self.effects and (position := self._trace.locate()) not in self.effects_before:
            templates = Templates(self.inputs)
            known = (each for each in self.effects if self._needs_no_program(each))
            self.effects_before[position] = list(map(templates.fill, known))

    def _needs_no_program(self, effect: Deferred) -> bool:
        try:
            ends = [end for end in ends_of(effect) if not isinstance(end, Proxy | Deferred)]
        except UnsupportedError:  # which the end of the trace reports, unless it is overwritten
            return False
        return all(map(self._is_end_at_hand, ends))

    def defer(
        self, what: str, function: Callable[..., Any], *operands: Any, is_pure: bool = False
    ) -> Deferred:
        """Have the epilogue call a function on the values that its operands have now."""
        result = Deferred(function, snapshot(operands), what, is_pure)
        # Otherwise it does not matter when it is computed, or whether.
        if not is_pure or any(isinstance(end, Proxy) for end in ends_of(operands)):
            self._stores.clear()
            self.effects.append(result)
        return result

    def change(self, place: Hashable, function: Callable[..., Any], *operands: Any) -> None:
        """Have the epilogue change an object, which then shares the operands with the function.

        A `place` other than None is overwritten, so that only the last value has to be computed.
        """
        self.compares_identity = True
        if place in self._stores:
            self._stores[place]._operands = operands
            return
        self.effects.append(effect := Deferred(function, operands, "a change"))
        if place is None:
            self._stores.clear()
        else:
            self._stores[place] = effect


def current_state() -> State:
    state: State = context.current().state
    return state


def _outside_records(value: Any) -> list[Record]:
    records = (record_of(end) for end in ends_of(value) if isinstance(end, Proxy))
    return [record for record in records if record.source is not None]


def _key(source: Filler) -> Hashable:
    if not isinstance(source, Constant):
        return source if isinstance(source, Found) else object()
    value = source.value
    return value if type(value) in (int, str) else (id(value),)
