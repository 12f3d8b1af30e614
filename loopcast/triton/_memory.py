"""Loads, stores and atomics: from addresses to the elements of buffers, checked."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import BOOL, I64, DType
from loopcast.codegen.errors import OutOfRangeError
from loopcast.codegen.index import Index, Symbol, maximum, total
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import has_own_lanes
from loopcast.codegen.ir.builder import new_range
from loopcast.codegen.ir.expr import Expr, select
from loopcast.codegen.ir.nodes import Buffer, Value, axes_of
from loopcast.triton._arithmetic import RULES, Rule, unsigned
from loopcast.triton._checks import Assumption, Fault
from loopcast.triton._kernel import Kernel, accessed_dtype
from loopcast.triton._ops import Op, operands_of_access
from loopcast.triton._origins import UNKNOWN
from loopcast.triton._signature import Signature, Storage
from loopcast.triton._tensors import Place, Tensors

_UPDATES: dict[str, Rule] = {
    **{name: RULES[f"{name}i"] for name in ("and", "or", "xor", "add")},
    **{name: RULES[f"{name}si"] for name in ("max", "min")},
    **{f"u{name}": RULES[f"{name}ui"] for name in ("max", "min")},
    "fadd": RULES["addf"],
    "exch": lambda _, new: new,
}
_REDUCERS = {"add": "add", "fadd": "add", "max": "max", "min": "min"}


class _Span(NamedTuple):
    """Some lanes of an access. An element that is wider than the buffer's takes several of them."""

    buffer: Buffer
    first: Index
    mask: Value | None


class Memory:
    def __init__(self, t: Tensors, kernel: Kernel, signature: Signature) -> None:
        self.t, self.b, self.kernel = t, t.b, kernel
        self.signature, self.storages = signature, signature.storages

    def access(self, op: Op) -> None:
        t, (pointer, values, mask) = self.t, operands_of_access(op)
        place = t.home(op, pointer.shape)
        spans = self._locate(op, place, t.value(mask, place) if mask else None)
        operands = [t.expr(node, place) for node in values]
        if op.name in ("store", "atomic_store"):
            for span in spans:
                self._write(span, operands[0].cast(accessed_dtype(op)))
            return
        if op.name in ("atomic_rmw", "atomic_cas"):
            found = [self._update(op, span, place, operands) for span in spans]
        else:
            found = [self._read(span, accessed_dtype(op)) for span in spans]
        result = found[0]
        for span, other in zip(spans[1:], found[1:], strict=True):
            result = other if span.mask is None else select(Expr(self.b, span.mask), other, result)
        if op.name == "load" and mask and operands and repr(operands[0].constant) not in _ZEROS:
            result = select(t.expr(mask, place), result, operands[0].cast(result.dtype))
        t.define(op.result, result.cast(op.result.dtype).value, place)

    def _locate(self, op: Op, place: Place, mask: Value | None) -> list[_Span]:
        """The lanes that are inside a storage. Any others are a fault."""
        b, checks, dtype = self.b, self.t.checks, accessed_dtype(op)
        address, spans = self.t.index(op.operands[0], place), []
        storages = list(dict.fromkeys(self.storages[n] for n in self.kernel.targets[op]))
        is_outside = Expr(b, mask or b.const(True, BOOL))
        for storage in storages:
            buffer, offset = storage.buffer(dtype), address - storage.start
            number, rest, live = offset // dtype.size, offset % dtype.size, mask
            checked, count = number, Index.of(storage.size) // dtype.size
            if storage.is_scattered:
                start, end = self._span_around(address)
                checked, count = address - start, maximum(end - start - dtype.size + 1, 0)
            assumption = Assumption(op, "inside")
            if (
                len(storages) == 1
                and not axes_of(rest)
                and checks.assume_within(assumption, checked, count, mask)
            ):
                checks.assume_within(assumption, rest, 1, mask)
                is_outside = is_outside.like(False)
            else:
                is_inside = checks.is_within(checked, count) & Expr(b, b.index(rest)).eq(0)
                if len(storages) > 1:
                    is_inside &= self._comes_from(op, place, storage)
                live, is_outside = b.both(mask, is_inside.value), is_outside & ~is_inside
            first = number * (dtype.size // buffer.dtype.size)
            spans += [_Span(buffer, *piece) for piece in checks.pieces(first, live)]
        error = functools.partial(_outside, op, self.kernel, self.storages)
        checks.note(
            Fault(error, op.name == "load" and not place), is_outside.value, b.index(address)
        )
        return spans

    def _comes_from(self, op: Op, place: Place, storage: Storage) -> Expr:
        origin = self.t.expr(self.kernel.origins[op], place)
        return functools.reduce(RULES["ori"], map(origin.eq, (UNKNOWN, *storage.pointers)))

    def _span_around(self, address: Index) -> tuple[Index, Index]:
        """The last span that starts no later than the pointer to which offsets were added."""
        b, signature = self.b, self.signature
        offsets = {
            m: c for m, c in address.terms.items() if c != 1 or len(m) != 1 or m[0].low > I64.lowest
        }
        starts = (storage.start for storage in self.storages.values())
        has_start = not address.symbols.isdisjoint(starts)
        root = Expr(b, b.index(address if has_start else address - Index(offsets)))

        def look(row: Index, *so_far: Value) -> list[Value]:
            ends = [b.load(signature.spans, [2 * row + side]) for side in (0, 1)]
            return [
                b.apply("select", (root >= Expr(b, ends[0])).value, *p)
                for p in zip(ends, so_far, strict=True)
            ]

        none = b.broadcast(b.const(0, I64), root.value.axes)
        start, end = b.repeat(new_range("span", 0, signature.span_count), look, none, none)
        return Index.of(start), Index.of(end)

    def _read(self, span: _Span, dtype: DType) -> Expr:
        b, unit = self.b, span.buffer.dtype
        parts = [
            Expr(b, b.load(span.buffer, [span.first + k], span.mask))
            for k in range(dtype.size // unit.size)
        ]
        if len(parts) == 1:
            return parts[0].bitcast(dtype)
        whole = dtypes.unsigned(dtype.bits)
        shifted = (unsigned(part).cast(whole) << k * unit.bits for k, part in enumerate(parts))
        return functools.reduce(RULES["ori"], shifted).bitcast(dtype)

    def _write(self, span: _Span, x: Expr) -> None:
        b, unit, mask = self.b, span.buffer.dtype, span.mask
        # Lanes may meet at one address, which the loop IR allows only where it cannot see it.
        unseen = ir.in_order(axes_of(x.value, mask) - span.first.symbols)
        first = span.first + total(map(Index.of, unseen)) * self.signature.zero
        for k in range(x.dtype.size // unit.size):
            part = x
            if x.dtype.size > unit.size:
                part = (unsigned(x) >> k * unit.bits).cast(dtypes.unsigned(unit.bits))
            b.store(span.buffer, [first + k], part.bitcast(unit).value, mask)

    def _update(self, op: Op, span: _Span, place: Place, operands: list[Expr]) -> Expr:
        """An atomic. Every lane counts, even one whose operands are those of another."""
        b, unit, dtype, lanes = self.b, span.buffer.dtype, accessed_dtype(op), axes_of(*place)
        operands = [Expr(b, b.broadcast(x.value, lanes)) for x in operands]
        rule = _UPDATES[op.word] if op.name == "atomic_rmw" else _swap

        def update(span: _Span, operands: Sequence[Expr]) -> Expr:
            old = self._read(span, dtype)
            self._write(span, rule(old, *operands))
            return old

        at, value = (span.first,), operands[-1].value
        if self.signature.is_serial and has_own_lanes(ir.Store(span.buffer, at, value, span.mask)):
            return update(span, operands)
        if op.name == "atomic_rmw" and op.word in _REDUCERS and unit is dtype and unit.bits >= 32:
            return Expr(b, b.atomic(span.buffer, at, value, span.mask, _REDUCERS[op.word]))
        if self.signature.is_serial:
            return self._lane_by_lane(op, span, place, operands, update)

        def attempt(_: Value, seen: Value) -> list[Value]:
            new = rule(Expr(b, seen).bitcast(dtype), *operands).bitcast(unit)
            old = Expr(b, b.atomic(span.buffer, at, new.value, None, "swap", seen))
            return [(~old.has_bits_of(Expr(b, seen))).value, old.value]

        initial = [span.mask or b.const(True, BOOL), b.load(span.buffer, at, span.mask)]
        _, old = b.while_loop(initial, attempt, [Value(BOOL, lanes), Value(unit, lanes)])
        return Expr(b, old).bitcast(dtype)

    def _lane_by_lane(
        self,
        op: Op,
        span: _Span,
        place: Place,
        operands: list[Expr],
        update: Callable[[_Span, Sequence[Expr]], Expr],
    ) -> Expr:
        b, result = self.b, self.t.allocate(op.result, op.result.shape)
        given = [
            b.index(span.first),
            span.mask or b.const(True, BOOL),
            *(x.value for x in operands),
        ]
        lists = [b.alloc("lanes", value.dtype, [result.buffer.count]) for value in given]
        for buffer, value in zip(lists, given, strict=True):
            b.store(buffer, result.at(place), value)

        def update_one(lane: Index) -> None:
            first, mask, *rest = (b.load(buffer, [lane]) for buffer in lists)
            old = update(_Span(span.buffer, Index.of(first), mask), [Expr(b, x) for x in rest])
            b.store(result.buffer, [lane], old.value)

        b.repeat(new_range("lane", 0, result.buffer.count), update_one)
        return Expr(b, b.load(result.buffer, result.at(place)))


_ZEROS = ("0", "0.0", "False")


def _swap(old: Expr, expected: Expr, new: Expr) -> Expr:
    return select(old.has_bits_of(expected), new, old)


def _outside(
    op: Op,
    kernel: Kernel,
    storages: Mapping[int, Storage],
    address: int,
    numbers: Mapping[Symbol, int],
) -> OutOfRangeError:
    verb = "loads from" if "load" in op.name else "stores to" if "store" in op.name else "updates"
    targets, size = kernel.targets[op], accessed_dtype(op).size
    if len(targets) != 1 or storages[targets[0]].is_scattered:
        cause = f"{kernel.name} {verb} the address {address:#x}, outside the pointer's tensor"
        return OutOfRangeError(cause, op.position)
    storage, name = storages[targets[0]], kernel.params[targets[0]].name
    start, pointer = numbers[storage.start], storage.pointers[targets[0]].evaluate(numbers.get)
    offset, rest = divmod(address - pointer, size)
    low, high = ((end - pointer) // size for end in (start, start + numbers[storage.size]))
    cause = f"{kernel.name} {verb} {name} + {offset}, "
    if rest or low <= offset < high:
        return OutOfRangeError(f"{cause}at an address that is not aligned", op.position)
    held = f"the offsets {low} to {high - 1}" if high > low else "no elements"
    return OutOfRangeError(f"{cause}outside its storage, which has {held}", op.position)
