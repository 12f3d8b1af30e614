"""Records what a trace does to the Python state around it.

A read becomes a step of the prologue, and gives a stand-in. `schedule` places writes and calls.
"""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable, Hashable, Sequence
from types import BuiltinFunctionType, MethodType
from typing import Any

import numpy as np

from loopcast._calling.epilogue import Constant, Filler, Found, Given, Outcome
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
from loopcast._calling.staging import copy_with_strides
from loopcast._python import purity
from loopcast._python.deferred import Deferred, ends_of
from loopcast._python.heap.census import Growing
from loopcast._python.inputs import Inputs
from loopcast._python.proxies import Bound, Proxy, Record, is_outside, new_proxy, real, record_of
from loopcast._python.results import Templates
from loopcast._python.schedule import Schedule, outside_records
from loopcast._python.stand_ins import stand_in
from loopcast._python.transformed import Transformed
from loopcast._symbolic import context, refusals, scalars
from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.limits import count_operation
from loopcast._symbolic.text import Text, encode
from loopcast.codegen.errors import Position, UnsupportedError

# They are compared by value.
_VALUES = (str, bytes, int, range, np.bool_, np.str_, np.dtype)
_REFERENT = operator.attrgetter("__repr__.__self__")
# Against the limit on operations: tracing one takes as long as tracing so many of those.
_COST_OF_CALL = 4
_LONGEST_NAME = 100


class State:
    def __init__(self, invocation: Invocation, inputs: Inputs) -> None:
        self.steps: list[Step] = []
        # Whether the function could tell two of its objects from one.
        self.compares_identity = False
        self.inputs, self.invocation, self._trace = inputs, invocation, context.current()
        self.objects, invocation.remembers = [*invocation.roots], True
        self.calls_made = 0
        # Those that functions have defined while Python ran them. Nothing outside can change them.
        self.local_classes: set[type] = set()
        # The package of the compiled function.
        self.package = ""
        # How many arrays had been computed when the function last read the clock.
        self.nodes_at_clock: int | None = None
        self.error_modes = np.geterr()
        # By the id of the real object.
        self._proxies: dict[int, Any] = {}
        # For each read: how many calls came before it, its place and its stand-in.
        self._reads: dict[Hashable, tuple[int, int, Any]] = {}
        # What makes each of the function's own exceptions, by the line and the text of its check.
        self.raises: dict[tuple[Position | None, str], Filler] = {}
        # The names of the strings that are compiled in, by their ids.
        self.text_names: dict[int, list[str]] = {}
        self._derived: list[str | bytes] = []
        self.schedule = Schedule(self)
        # Gives what stands for a value that has been read, which may be a container on the heap.
        self.borrow: Callable[[Any], Any] = lambda value: value

    @property
    def records(self) -> list[Record]:
        return list(map(record_of, self._proxies.values()))

    def follows(self, kind: type) -> bool:
        """Whether a class is the user's, from outside the function."""
        return purity.is_users(kind) and kind not in self.local_classes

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
        if self.schedule.has_drawn and any(
            isinstance(real(x), np.random.BitGenerator) for x in operands
        ):
            raise UnsupportedError(
                f"{name} is read after the program has drawn; read it in the caller"
            )
        sources = tuple(map(self._source, operands))
        key = function, *(_key(source) for source in sources)
        calls_made, place, result = self._reads.get(key, (None, None, None))
        if calls_made != self.calls_made:
            outcome = Outcome(self.inputs.given, self.objects, self._trace.guards.example)
            values = [fill(outcome) for fill in sources]
            with context.paused():
                value = self.invocation.read(self.calls_made, function, values)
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
        return self.borrow(result)

    def call(
        self,
        name: str,
        function: Callable[..., Any],
        operands: Sequence[Any],
        finding: Finding | None = None,
    ) -> Any:
        """Have the prologue make a call. Unlike a read, it may have effects, and take symbols."""
        count_operation(_COST_OF_CALL)
        self.tell_apart()
        templates = Templates(self.inputs)
        sources, guards = tuple(map(templates.fill, operands)), self._trace.guards
        if not self.invocation.has_made(self.calls_made, f"{name}()"):
            outcome = Outcome(self.inputs.given, self.objects, guards.example)
            with context.paused():
                given = [fill(outcome) for fill in sources]
                self.invocation.call(self.calls_made, f"{name}()", function, given)
        value = self.invocation.results[self.calls_made]
        self.calls_made += 1
        count = len(guards.conditions)
        step = functools.partial(Step, f"{name}()", function, sources, guard_count=count)
        if isinstance(result := self._accept(step, value, finding), Raised):
            raise result.error
        return result

    def copy_leaves_in_use(self) -> None:
        """Have the lines so far read copies of their arrays, made at this point of the prologue."""
        for number in self.inputs.in_use():
            source = Given(number)
            copy = self.invocation.read(
                self.calls_made, copy_with_strides, [self.inputs.given[number]]
            )
            self._add(Step("a copy", copy_with_strides, (source,), Finding.LEAF, None), copy)
            self.inputs.add_copy(number, copy)

    def is_constant(self, error: BaseException) -> bool:
        return self.schedule.is_at_hand(error) and not outside_records(error)

    def note_raise(self, error: BaseException) -> str:
        """Note an exception that the program may stop with in this line. Gives its text."""
        if not self.is_constant(error):
            raise UnsupportedError(
                "here an exception in a loop or a branch cannot show the program's values; "
                "give it a constant message, or return a flag and raise in the caller"
            )
        fill = self._source(error)
        text = f"{type(error).__name__}: {fill(Outcome((), ()))}"
        self.raises[self._trace.locate(), text] = fill
        return text

    def note_text(self, text: str | bytes) -> None:
        """The program reads this string as an array. The next trace will take any in its place."""
        for name in self.text_names.get(id(text), ()):
            self.inputs.generaliser.note_data(name)

    def derive_text(self, result: Any, text: Any) -> Any:
        """Whatever reads a part of a string, or a changed copy, reads that string."""
        if type(result) in (str, bytes) and id(text) in self.text_names:
            self.text_names.setdefault(id(result), self.text_names[id(text)])
            self._derived.append(result)  # so that its id stays its own
        return result

    def identify(self, value: Any) -> Any:
        """`id(value)`."""
        self.compares_identity = True
        if is_outside(value) or self.inputs.number_of(value) is not None:
            return self.read("an id", id, value, finding=Finding.EQUAL)
        return id(value)

    def can_resolve(self, value: Deferred) -> bool:
        has_arrays = any(isinstance(end, TracedArray | Growing) for end in ends_of(value))
        return not has_arrays and self.schedule.can_precede_program(value)

    def resolve(self, value: Deferred) -> Any:
        """Its real value, where the function needs that while it is traced."""
        if not self.can_resolve(value):
            raise refusals.remember(
                UnsupportedError(
                    f"{value._what} is known only after the program has run, so it can only be "
                    "returned, stored or printed; do this outside the compiled function"
                )
            )
        self.schedule.effects = [each for each in self.schedule.effects if each is not value]
        if any(isinstance(end, Proxy | Found) for end in ends_of(value)):
            return self.read(value._what, value._function, *value._operands)
        return self._source(value)(Outcome((), ()))

    def _source(self, operand: Any) -> Filler:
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
        if finding is Finding.ANY:
            return self._add(step(Finding.ANY, None), value)
        if finding is Finding.LEAF or (finding is None and self.inputs.can_take(value)):
            self._add(made := step(Finding.LEAF, None), value)
            return self.inputs.add(value, made.name, len(self.objects) - 1)
        if finding is None and kind in (str, bytes):
            made = step(Finding.INSTANCE, kind)
            if self.inputs.generaliser.is_data(made.name):
                found = self._add(made, value)
                return Text(self.read(made.name, encode, found), found)
            self.text_names.setdefault(id(value), []).append(made.name)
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
        if kind in weakref.ProxyTypes:
            return self.read(name, _REFERENT, source)
        if kind is frozenset:
            return frozenset(self.read(name, tuple, source))
        if kind is slice:
            return slice(*map(part, ("start", "stop", "step")))
        if kind in scalars.COMPLEX_TYPES:
            return scalars.from_parts(kind, part("real"), part("imag"))
        if kind is functools.partial:
            return kind(part("func"), *part("args"), **part("keywords"))
        if issubclass(kind, Transformed):
            return kind.of(*map(part, ("transform", "function", "settings")))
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
            self._trace.census.note_found(self._proxies[id(value)], value)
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


def current_state() -> State:
    state: State = context.current().state
    return state


def _key(source: Filler) -> Hashable:
    if not isinstance(source, Constant):
        return source if isinstance(source, Found) else object()
    value = source.value
    return value if type(value) in (int, str) else (id(value),)
