"""Variables whose value depends on how the program ran: each gets memory for each of its types."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from loopcast._python.forms import Form
from loopcast._python.heap.arrays import HeapForm
from loopcast._python.kinds import (
    Either,
    Items,
    Kind,
    Kinds,
    Maybe,
    Same,
    Slot,
    Variable,
    Variables,
    arrays_in,
    choices_by_kind,
    has_form,
    label,
    parts_by_kind,
)
from loopcast._symbolic import aliases, context
from loopcast._symbolic.array import Storage, TracedArray
from loopcast._symbolic.mixed import (
    Choice,
    held_by,
    mixed,
    optional,
    split_none,
    variant_of,
)
from loopcast._symbolic.operands import filling
from loopcast._symbolic.run_time import RunTimeNumber, from_low_bits, low_bits, overflow_of
from loopcast._symbolic.scope import Memory, now
from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import BOOL, I64, U64, DType
from loopcast.codegen.errors import UnsupportedError
from loopcast.codegen.graph.layout import Shape

# A variable, and the way to one of its parts.
Path = tuple[object, ...]
_IS_REAL, _OVERFLOWED, _IS_NONE = "is_real", "overflowed", "is_none"


class Slots:
    """`sharers` counts the variables that show a piece of memory."""

    def __init__(self, kinds: Kinds, sharers: Callable[[Memory], int]) -> None:
        self.kinds, self._sharers = kinds, sharers
        self._is_final = False
        self._arrays: dict[Path, TracedArray] = {}
        self._forms: dict[Path, Form] = {}
        for variable, kind in kinds.items():
            self._allocate((variable,), kind, label(variable))
        for slot in self._arrays.values():
            aliases.begin(slot)
        self._made_at = now()

    @property
    def count(self) -> int:
        return len(self._arrays)

    @property
    def has_arrays(self) -> bool:
        return any(array.ndim for array in self._arrays.values())

    @property
    def may_copy(self) -> bool:
        """Whether filling them may take as long as an array is large."""
        return self.has_arrays or any(isinstance(form, HeapForm) for form in self._forms.values())

    def handles(self) -> list[Any]:
        """Those of the objects on the heap that they hold now."""
        return [self._arrays[*path, 0][()] for path, form in self._forms.items() if form.has_handle]

    def _allocate(self, path: Path, kind: Kind, name: str) -> None:
        def allocate(path: Path, dtype: DType, shape: Shape, name: str) -> None:
            node = context.graph().empty(dtypes.strong(dtype), shape)
            node.name = name
            self._arrays[path] = TracedArray.holding(node, False)

        if isinstance(kind, Items):
            if isinstance(kind.make, Form):
                self._forms[path] = kind.make
            for number, item in enumerate(kind.kinds):
                self._allocate((*path, number), item, name)
        elif isinstance(kind, Maybe):
            allocate((*path, _IS_NONE), BOOL, (), f"{name}_{_IS_NONE}")
            self._allocate(path, kind.otherwise, name)
        elif isinstance(kind, Either):
            for variant, each in kind.kinds.items():
                self._allocate((*path, variant), each, name)
                kind_name = "python" if variant.is_python else variant.dtype.name
                allocate((*path, variant, _IS_REAL), BOOL, (), f"{name}_is_{kind_name}")
        elif isinstance(kind, Slot):
            allocate(path, kind.variant.dtype, kind.variant.shape or (), name)
            if kind.span is not None and not (kind.span.fits(I64) or kind.span.fits(U64)):
                allocate((*path, _OVERFLOWED), BOOL, (), f"{name}_{_OVERFLOWED}")

    def _contents(self, path: Path, kind: Kind, value: Any) -> Iterator[tuple[TracedArray, Any]]:
        """What each slot of a variable has to hold."""
        if isinstance(kind, Items):
            parts = parts_by_kind(kind, value, self._sharers)
            for number, item in enumerate(kind.kinds):
                yield from self._contents((*path, number), item, parts[number])
        elif isinstance(kind, Maybe):
            is_none, present = split_none(value)
            yield self._arrays[*path, _IS_NONE], is_none
            if value is None:
                yield from self._blanks(path, kind.otherwise)
            else:
                yield from self._contents(path, kind.otherwise, present)
        elif isinstance(kind, Either):
            choices = choices_by_kind(kind, value)
            for variant, each in kind.kinds.items():
                is_real = variant in choices and choices[variant].flag
                yield self._arrays[*path, variant, _IS_REAL], is_real
                if isinstance(each, Items) and variant in choices:
                    yield from self._contents((*path, variant), each, choices[variant].value)
                elif isinstance(each, Items):
                    yield from self._blanks((*path, variant), each)
                elif isinstance(each, Slot) and (held := held_by(variant, value)) is not None:
                    yield from self._contents((*path, variant), each, held)
        elif isinstance(kind, Slot):
            is_int = kind.span is not None and not isinstance(value, TracedArray)
            yield self._arrays[path], low_bits(value) if is_int else value
            if (*path, _OVERFLOWED) in self._arrays:
                yield self._arrays[*path, _OVERFLOWED], overflow_of(value)

    def _blanks(self, path: Path, kind: Kind) -> Iterator[tuple[TracedArray, Any]]:
        """For the numbers of a variable that is None: what is said of them has to hold anyway."""
        if isinstance(kind, Items):
            for number, item in enumerate(kind.kinds):
                yield from self._blanks((*path, number), item)
        elif isinstance(kind, Maybe):
            yield from self._contents(path, kind, None)
        elif isinstance(kind, Either):
            for number, (variant, each) in enumerate(kind.kinds.items()):
                yield self._arrays[*path, variant, _IS_REAL], number == 0
                yield from self._blanks((*path, variant), each)
        elif isinstance(kind, Slot) and kind.variant.shape is None:
            span = kind.span
            yield from self._contents(path, kind, min(max(0, span.low), span.high) if span else 0)

    def put(self, variables: Mapping[Variable, Any]) -> None:
        """All at once, since one variable may hold another's slot."""
        pending = [
            (slot, value)
            for variable, kind in self.kinds.items()
            if variable in variables
            for slot, value in self._contents((variable,), kind, variables[variable])
            if value is not slot
        ]
        for slot, value in pending:
            self._check_unshared(value, slot)
        changing = {slot.storage for slot, _ in pending}
        copied = [
            (slot, value.copy() if any(a.storage in changing for a in arrays_in(value)) else value)
            for slot, value in pending
        ]
        aliases.assign(pending)
        for slot, value in copied:
            storage = slot.storage
            if frozen := storage.why_frozen:
                self._check_unwritten(storage)
            written_at, storage.why_frozen = storage.written_at, ""
            slot.write(filling(value, slot.extents, slot.element))
            storage.why_frozen, storage.written_at = frozen, written_at

    def _check_unwritten(self, storage: Storage) -> None:
        """What a loop's body has written before it shares an array, its next trip writes after."""
        for shown in aliases.shown_by(storage):
            if shown.why_frozen and shown.made_at < self._made_at < shown.written_at:
                raise UnsupportedError(storage.why_frozen)

    def _check_unshared(self, value: Any, slot: TracedArray) -> None:
        """A slot holds a copy, which is as good as the array only while neither is written."""
        for array in arrays_in(value):
            storage = array.storage
            if storage.input or self._sharers(storage) > 1 or storage.why_frozen:
                storage.why_frozen = slot.storage.why_frozen = (
                    f"{slot.storage.name} is chosen between arrays as the program runs, so "
                    "neither it nor they can be written to; give it a .copy(), index one array, or "
                    "swap buffers ahead of any break"
                )

    def get(self, now: Kinds | None = None, is_final: bool = True) -> Variables:
        """`now` may say more of what the slots hold at this point than their own kinds do.

        Unless this `is_final`, they will be written again, and so their numbers are copied.
        """
        self._is_final = is_final
        return {
            name: self._value((name,), kind, (now or {}).get(name, kind))
            for name, kind in self.kinds.items()
        }

    def _value(self, path: Path, kind: Kind, now: Kind) -> Any:
        if isinstance(now, Same) or isinstance(kind, Same):
            return (now if isinstance(now, Same) else kind)[0]
        if has_form(kind) or has_form(now):
            now = kind
        if isinstance(kind, Maybe):
            if not isinstance(now, Maybe):
                return self._value(path, kind.otherwise, now)
            is_none = RunTimeNumber(self._number((*path, _IS_NONE)))
            return optional(is_none, self._value(path, kind.otherwise, now.otherwise))
        if isinstance(kind, Items):
            assert isinstance(now, Items)
            pairs = enumerate(zip(kind.kinds, now.kinds, strict=True))
            return kind.make(self._value((*path, n), *pair) for n, pair in pairs)
        assert not isinstance(now, Items | Maybe)
        if isinstance(kind, Either):
            possible = now.kinds if isinstance(now, Either) else {now.variant: now}
            choices = {}
            for variant, each in possible.items():
                flag = RunTimeNumber(self._number((*path, variant, _IS_REAL)))
                value = self._value((*path, variant), kind.kinds[variant], each)
                choices[variant_of(value) or variant] = Choice(flag, value)
            return mixed(choices)
        if kind.variant.shape is not None:
            return self._arrays[path]
        number = self._number(path)
        if isinstance(now, Slot) and now.span is not None:
            return from_low_bits(number, now.span, lambda: self._number((*path, _OVERFLOWED)))
        return RunTimeNumber(number) if kind.variant.is_python else number

    def _number(self, path: Path) -> TracedArray:
        slot = self._arrays[path]
        return (
            TracedArray(slot.storage, slot.window, is_scalar=True) if self._is_final else slot[()]
        )
