"""Writes the shortcut for one call: its guards, its allocations, the kernel and its result."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopcast._building.runner import KEPT_BYTES, Runner, aligned_bytes
from loopcast._building.threads import claim_threads
from loopcast._building.tuning import TunedRunner
from loopcast._calling import epilogue
from loopcast._calling.compiled import BoundCall
from loopcast._calling.keys import MANY_ARRAYS
from loopcast._calling.shortcuts import MISS, CheckStructure, NoShortcutError, Shortcut
from loopcast._calling.shortcuts.c_api import (
    INT,
    SCALAR_TYPES,
    NativeFunction,
    has_known_layouts,
    pointer,
)
from loopcast._calling.shortcuts.passing import find_passed_numbers
from loopcast._numpy.external import UnforeseenError
from loopcast.backends import arrays
from loopcast.backends.arrays import NUMPY
from loopcast.backends.cpu.entry import FAILURE_WORDS, Entry, field_bits
from loopcast.backends.cpu.forking import at_fork
from loopcast.backends.llvm.types import INDEX, POINTER, Operand, integer
from loopcast.codegen.dtypes import I64
from loopcast.codegen.graph.nodes import Prepared
from loopcast.codegen.index import Index, Symbol
from loopcast.codegen.ir.nodes import Buffer, Role
from loopcast.codegen.targets import CACHE_LINE

# A shortcut has its number of threads built in, and a fork may take them away.
_forks = ctypes.c_int64()


class _Scratch:
    """The workspace of all shortcuts. Its first cache line says whether one is using it."""

    memory = aligned_bytes(0)

    @classmethod
    def reserve(cls, size: int) -> Any:
        if (memory := cls.memory).size < CACHE_LINE + size:
            memory = aligned_bytes(CACHE_LINE + (1 << size.bit_length()))
            memory[:CACHE_LINE] = 0
            cls.memory = memory
        return memory


def _after_fork() -> None:
    _forks.value += 1
    _Scratch.memory = aligned_bytes(0)


at_fork(after_in_child=_after_fork)


def make_shortcut(call: BoundCall, check_structure: CheckStructure | None) -> Shortcut:
    if not has_known_layouts():
        raise NoShortcutError
    f, trace, runner = NativeFunction(MISS), call.plan.trace, call.plan.trace.runner()
    if isinstance(runner, TunedRunner):
        runner = runner.known_winner(call.plan.numbers) or runner
    # A shortcut would ask Python about each of these arrays, where `Keys` asks once for all.
    has_many = trace.kind is not NUMPY and len(call.leaves) >= MANY_ARRAYS
    if (
        isinstance(runner, Runner)
        and isinstance(runner.executable, Entry)
        and not (has_many or _grows(runner))
    ):
        if call.plan.staged or trace.record.clusters or not all(map(_is_plain_leaf, call.leaves)):
            raise NoShortcutError
        return _Maker(f, call, runner, check_structure).write()
    if check_structure is None:
        raise NoShortcutError

    # Python launches this program, as on a GPU. Only the structure is checked natively.
    def run(leaves: Sequence[Any], objects: Sequence[Any]) -> Any:
        bound = trace.bind(leaves)
        # A call with small sizes may yet get a program of its own.
        if bound is None or (bound.plan.small_sizes and not call.plan.small_sizes):
            return MISS
        try:
            return bound.run(objects)
        except UnforeseenError:
            return MISS

    f.require_plain_frames()
    return f.finish(f.invoke(run, *map(f.pack, check_structure(f))))


def _grows(runner: Runner) -> bool:
    return any(isinstance(p, Buffer) and p.role is Role.POOL for p in runner.program.all_params)


def _is_plain_leaf(leaf: Any) -> bool:
    if type(leaf) is int:
        return bool(abs(leaf) <= I64.highest)
    return type(leaf) in SCALAR_TYPES or arrays.is_array(leaf)


def _number_bits(number: Any) -> int:
    raw = np.array(number).tobytes().ljust(8, b"\0")
    return int.from_bytes(raw, "little", signed=True)


class _Maker:
    def __init__(
        self, f: NativeFunction, call: BoundCall, runner: Runner, check: CheckStructure | None
    ) -> None:
        assert isinstance(runner.executable, Entry)
        self.f, self.runner, self.entry = f, runner, runner.executable
        self.plan, self.record, self.kind = call.plan, call.plan.trace.record, call.plan.trace.kind
        self.examples = examples = tuple(call.leaves)
        self.leaves, self.objects = (
            check(f) if check else (f.unpack(f.argument(0), len(examples)), ())
        )
        self.scratch: Operand | None = None

    def write(self) -> Shortcut:
        f, kind = self.f, self.kind
        f.kept.append(self.plan)
        f.require(f.field(pointer(ctypes.addressof(_forks)), 0, INDEX), "eq", _forks.value)
        if kind is not NUMPY:
            f.require_plain_frames()
        fields = self.check_numbers()
        # While Python or the kernel runs, another thread may let go of them.
        f.pack([*self.leaves, *self.objects])
        places = [place for place, leaf in enumerate(self.examples) if arrays.is_array(leaf)]
        starts = {place: self.check_array(place) for place in places}
        self.require_apart(starts)
        prepared = iter(self.prepared())
        for source in self.record.sources:
            if isinstance(source, int):
                fields.append(starts[source])
            else:
                fields.append(
                    f.data(next(prepared) if isinstance(source, Prepared) else f.constant(source))
                )
        if kind is NUMPY:
            outputs = [f.new_array(allocate()) for allocate in self.plan.allocators]
            fields += map(f.data, outputs)
        else:
            outputs = [f.own(f.invoke(allocate)) for allocate in self.plan.allocators]
            fields += [f.invoke_for_int(kind.address, output) for output in outputs]
            for place in self.record.written:
                f.release(f.invoke(kind.note_write, self.leaves[place]))
        # No Python may run between this, which finds the workspace free, and the kernel.
        fields += self.add_fields()
        sizes = f.allocate(self.entry.room)
        status = self.run(fields, sizes)
        words = [f.field(sizes, 8 * n, INDEX) for n in range(self.entry.room)]
        failure = words[:FAILURE_WORDS]
        [result] = f.branch(
            f.compare("icmp eq", status, integer(0, INT)),
            lambda: [self.make_result(outputs, words[: len(self.runner.program.results)])],
            lambda: [f.call_python(self.entry.fail, "i" + "L" * len(failure), [status, *failure])],
        )
        return f.finish(result)

    def prepared(self) -> list[Operand]:
        """Ask Python for what the set-up graphs give."""
        if (setups := self.plan.trace.setups) is None:
            return []
        f, record = self.f, self.record
        f.require_plain_frames()
        results = f.invoke(
            lambda leaves: setups.results(record.inputs(leaves)), f.pack(self.leaves)
        )
        return f.unpack(f.own(results), sum(isinstance(x, Prepared) for x in record.sources))

    def check_array(self, place: int) -> Operand:
        """Check that an array is like the example, and give its address."""
        f, found, example = self.f, self.leaves[place], self.examples[place]
        if isinstance(example, np.ndarray):
            f.array(found, example)
            return f.data(found)
        # Only its own library knows how another array lies in memory.
        kind, expected = self.kind, arrays.identify(example)

        def locate(array: Any) -> int:
            return kind.address(array) if arrays.identify(array) == expected else -1

        f.require(start := f.invoke_for_int(locate, found), "ne", -1)
        return start

    def require_apart(self, starts: dict[int, Operand]) -> None:
        """An array that is written lies wholly before or after each of the others."""
        f, written, spans = self.f, self.record.written, {}
        for place, start in starts.items() if written else ():
            layout = arrays.describe(self.examples[place])
            spans[place] = [
                f.binary("add", start, integer(b - layout.address)) for b in layout.bounds
            ]
        for target in written:
            for other in spans.keys() - {n for n in written if n <= target}:
                (low, high), (other_low, other_high) = spans[target], spans[other]
                start, end = (
                    f.intrinsic("umax", low, other_low),
                    f.intrinsic("umin", high, other_high),
                )
                f.require(start, "uge", end)

    def check_numbers(self) -> list[Operand]:
        """Check the leaves that are numbers, and give the fields of the sizes and scalars."""
        f, plan, program = self.f, self.plan, self.runner.program
        fields = [
            integer(field_bits(*pair)) for pair in zip(program.params, plan.numbers, strict=False)
        ]
        passed = find_passed_numbers(self.record, program, self.examples)
        for number, example in enumerate(self.examples):
            if arrays.is_array(example):
                continue
            bits, pattern = f.bits(self.leaves[number], example), self.record.patterns[number]
            if number not in passed:
                f.require(bits, "eq", _number_bits(example))
                continue
            if isinstance(pattern, Index):
                assert isinstance(pattern.atom, Symbol)
                f.require(bits, "sge", int(max(pattern.atom.low, I64.lowest)))
                f.require(bits, "sle", int(min(pattern.atom.high, I64.highest)))
            for place in passed[number]:
                fields[place] = bits
        return fields

    def add_fields(self) -> list[Operand]:
        """Give the fields of the threads and the workspace."""
        f, runner, program = self.f, self.runner, self.runner.program
        threads = [claim_threads(runner.threads)] if program.threads else []
        if program.workspace is None:
            return list(map(integer, threads))
        buffers = [None] * (len(program.params) - len(self.plan.numbers))
        if (size := runner.workspace_bytes([*self.plan.numbers, *buffers, *threads])) > KEPT_BYTES:
            raise NoShortcutError
        f.kept.append(memory := _Scratch.reserve(size))
        self.scratch = pointer(memory.ctypes.data)
        f.require(f.field(self.scratch, 0, INDEX), "eq", 0)
        return list(map(integer, [*threads, memory.ctypes.data + CACHE_LINE]))

    def run(self, fields: Sequence[Operand], sizes: Operand) -> Operand:
        f = self.f
        arguments = f.allocate(len(fields))
        for number, field in enumerate(fields):
            f.set_field(arguments, 8 * number, field)
        if self.scratch:
            f.set_field(self.scratch, 0, integer(1))
        thread = f.api(POINTER, "PyEval_SaveThread")
        status = f.call_at(INT, self.entry.address, arguments, sizes)
        f.api(None, "PyEval_RestoreThread", thread)
        if self.scratch:
            f.set_field(self.scratch, 0, integer(0))
        return status

    def make_result(self, outputs: Sequence[Operand], sizes: Sequence[Operand]) -> Operand:
        f, fill, values = self.f, self.record.fill_result, []
        if not epilogue.is_plain(fill):
            groups = zip("OOLO", (self.leaves, outputs, sizes, self.objects), strict=True)
            layout = "".join(f"({code * len(group)})" for code, group in groups)
            given = [*self.leaves, *outputs, *sizes, *self.objects]
            return f.call_python(self.plan.make_result, layout, given)

        def layout_of(part: epilogue.Filler) -> str:
            match part:
                case epilogue.Tuple(parts):
                    return f"({''.join(map(layout_of, parts))})"
                case epilogue.Element(epilogue.Output(number)):
                    operands = outputs[number], f.constant(())
                    values.append(f.api(POINTER, "PyObject_GetItem", *operands))
                    return "N"
                case epilogue.Output(number):
                    values.append(outputs[number])
                case epilogue.Given(number):
                    values.append(self.leaves[number])
                case epilogue.Constant(value):
                    values.append(f.constant(value))
            return "O"

        return f.build_value(layout_of(fill), values)
