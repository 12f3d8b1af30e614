"""Prints loads and stores as LLVM instructions."""

from __future__ import annotations

from loopcast.backends.cpu import amx
from loopcast.backends.llvm.expressions import Expressions
from loopcast.backends.llvm.types import (
    POINTER,
    Operand,
    Type,
    integer,
    lane_numbers,
    stored,
    type_of,
)
from loopcast.backends.llvm.writer import State
from loopcast.codegen.dtypes import BOOL
from loopcast.codegen.index import ZERO, Index, Symbol
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import stride_along
from loopcast.codegen.ir.nodes import Axis, Value

_MATRIX_INTRINSICS = {"zero": "tilezero", "load": "tileloadd64", "store": "tilestored64"}
_MATRIX_INTRINSICS |= amx.DOT_INSTRUCTIONS


class Memory(Expressions):
    def load(self, op: ir.Load) -> Operand:
        kind, mask, alignment = type_of(op.result), self._mask(op), op.buffer.dtype.size
        axis = next(iter(op.result.axes), None)
        if axis is None:
            return self._load_scalar(op)
        is_contiguous = stride_along(op, axis) == 1
        if mask is not None:
            at = self._first(op, axis) if is_contiguous else self._pointers(op, axis)
            name = f"{'load' if is_contiguous else 'gather'}.{kind.suffix}.{at.type.suffix}"
            aligned, zeros = integer(alignment, Type("i32")), Operand(kind, "zeroinitializer")
            return self.external(kind, f"llvm.masked.{name}", at, aligned, mask, zeros)
        if is_contiguous:
            return self.emit(kind, f"load {kind}, {self._first(op, axis)}, align {alignment}")
        # Lane by lane, which on most processors is no slower than their gather instructions.
        vector = Operand(kind, "poison")
        for number, at in enumerate(self._each_pointer(op, axis)):
            element = self.emit(Type(kind.element), f"load {kind.element}, {at}, align {alignment}")
            vector = self.emit(kind, f"insertelement {vector}, {element}, i64 {number}")
        return vector

    def _load_scalar(self, op: ir.Load) -> Operand:
        kind = Type(stored(op.result.dtype))

        def read() -> list[Operand]:
            at = self._address(op, op.indices[0])
            return [self.emit(kind, f"load {kind}, {at}, align {op.buffer.dtype.size}")]

        mask = self._mask(op)
        zero = [Operand(kind, "zeroinitializer")]
        [element] = read() if mask is None else self.branch(mask, read, lambda: zero)
        if op.result.dtype is BOOL:
            return self.compare("icmp ne", element, integer(0, kind))
        return element

    def store(self, op: ir.Store) -> None:
        value, mask, axis = self.operands[op.value], self._mask(op), next(iter(op.axes), None)
        value = self.cast("zext", value, value.type.of(stored(op.buffer.dtype)))
        if axis is None:
            self.when(mask, lambda: self._write(op, self._address(op, op.indices[0]), value))
            return
        is_contiguous = stride_along(op, axis) == 1
        if mask is None and is_contiguous:
            self._write(op, self._first(op, axis), value)
        elif mask is None:
            for number, at in enumerate(self._each_pointer(op, axis)):
                self._write(op, at, self.lane(value, integer(number)))
        else:
            at = self._first(op, axis) if is_contiguous else self._pointers(op, axis)
            name = f"{'store' if is_contiguous else 'scatter'}.{value.type.suffix}.{at.type.suffix}"
            aligned = integer(op.buffer.dtype.size, Type("i32"))
            self.external(None, f"llvm.masked.{name}", value, at, aligned, self._hide(mask))

    def _hide(self, mask: Operand) -> Operand:
        """Hide a mask's value from LLVM.

        On AVX-512, LLVM 22 stores too much if it narrows under a mask known to be one lane.
        """
        if not self.target.has_mask_registers:
            return mask
        packed, word = Type(f"i{mask.type.lanes}"), Type("i64")
        bits = self.cast("zext", self.cast("bitcast", mask, packed), word)
        hidden = self.emit(word, f'call i64 asm "", "=r,0"({bits}) nounwind memory(none)')
        return self.cast("bitcast", self.cast("trunc", hidden, packed), mask.type)

    def prefetch(self, op: ir.Prefetch) -> None:
        for_reading, locality, of_data = 0, 2 if op.later else 3, 1
        flags = (integer(flag, Type("i32")) for flag in (for_reading, locality, of_data))
        self.external(None, "llvm.prefetch.p0", self._address(op, op.offset), *flags)

    def configure_matrices(self) -> None:
        shape = self.allocate(len(amx.CONFIGURATION))
        for number, word in enumerate(amx.CONFIGURATION):
            self.line(f"store {integer(word)}, {self.offset('i64', shape, integer(number))}")
        self.external(None, "llvm.x86.ldtilecfg", shape)

    def matrix(self, op: ir.MatrixOp) -> None:
        arguments = [integer(number, Type("i8")) for number in op.registers]
        if (buffer := op.buffer) is not None:
            start = self.offset(stored(buffer.dtype), self.pointer(buffer), self.index(op.offset))
            arguments += [start, self.index(op.stride * buffer.dtype.size)]
        self.external(None, f"llvm.x86.{_MATRIX_INTRINSICS[op.action]}", *arguments)

    def atomic(self, op: ir.Store) -> Operand:
        """Print an addition or a swap, and give what it finds."""
        given, mask = [self.operands[value] for value in op.operands], self._mask(op)
        zeros = Operand(given[0].type, "zeroinitializer")
        if not op.axes:
            return self._update(op, self._address(op, op.indices[0]), given, mask)
        [axis] = op.axes
        pointers, width = self._pointers(op, axis), integer(axis.width)

        def advance(state: State) -> State:
            k, found = state
            at, *own = (self.lane(vector, k) for vector in (pointers, *given))
            old = self._update(op, at, own, mask and self.lane(mask, k))
            found = self.emit(found.type, f"insertelement {found}, {old}, {k}")
            return [self.binary("add nsw", k, integer(1)), found]

        def goes_on(state: State) -> Operand:
            return self.compare("icmp slt", state[0], width)

        def each_lane() -> State:
            return self.loop([integer(0), zeros], ["k", "old"], goes_on, advance)[1:]

        return (self.branch(self.any(mask), each_lane, lambda: [zeros]) if mask else each_lane())[0]

    def _update(self, op: ir.Store, at: Operand, given: State, mask: Operand | None) -> Operand:
        kind, dtype = given[0].type, op.buffer.dtype

        def update() -> State:
            if op.combine == "add":
                action = "fadd" if dtype.is_float else "add"
                return [self.emit(kind, f"atomicrmw {action} {at}, {given[0]} monotonic")]
            bits = Type(f"i{dtype.bits}")
            new, old = (self.cast("bitcast", operand, bits) for operand in given)
            pair = self.emit(Type(f"{{{bits}, i1}}"), f"cmpxchg {at}, {old}, {new} acq_rel acquire")
            return [self.cast("bitcast", self.emit(bits, f"extractvalue {pair}, 0"), kind)]

        zero = [Operand(kind, "zeroinitializer")]
        return (self.branch(mask, update, lambda: zero) if mask else update())[0]

    def _write(self, op: ir.Store, at: Operand, value: Operand) -> None:
        self.line(f"store {value}, {at}, align {op.buffer.dtype.size}")

    def _mask(self, op: ir.Load | ir.Store) -> Operand | None:
        return None if op.mask is None else self.operands[op.mask]

    # Addresses. A vector's is `base + stride * axis`, or `base + offsets`.

    def pointer(self, buffer: ir.Buffer) -> Operand:
        given = self.operands[buffer]
        return self.emit(POINTER, f"load ptr, {given}") if buffer.role is ir.Role.POOL else given

    def _address(self, op: ir.Load | ir.Store | ir.Prefetch, index: Index) -> Operand:
        return self.offset(stored(op.buffer.dtype), self.pointer(op.buffer), self.index(index))

    def _first(self, op: ir.Load | ir.Store, axis: Axis) -> Operand:
        lanes: list[Symbol] = [axis, *_offsets(op)]
        return self._address(op, op.indices[0].substitute(dict.fromkeys(lanes, ZERO)))

    def _pointers(self, op: ir.Load | ir.Store, axis: Axis) -> Operand:
        if (stride := stride_along(op, axis)) is None:
            steps = self.operands[_offsets(op)[0]]
        else:
            lanes = lane_numbers("i64", range(axis.width))
            steps = self.binary("mul", lanes, self.splat(self.index(stride), axis.width))
        return self.offset(stored(op.buffer.dtype), self._first(op, axis), steps)

    def _each_pointer(self, op: ir.Load | ir.Store, axis: Axis) -> list[Operand]:
        start, lanes = self._first(op, axis), list(map(integer, range(axis.width)))
        if (stride := stride_along(op, axis)) is None:
            steps = [self.lane(self.operands[_offsets(op)[0]], lane) for lane in lanes]
        else:
            apart = self.index(stride)
            steps = [self.binary("mul", apart, lane) for lane in lanes]
        return [self.offset(stored(op.buffer.dtype), start, step) for step in steps]


def _offsets(op: ir.Load | ir.Store) -> list[Value]:
    return [symbol for symbol in op.indices[0].symbols if isinstance(symbol, Value) and symbol.axes]
