"""Writes the shortcut for one call: its guards, its allocations, the kernel and its result."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopcast._building.runner import KEPT_BYTES, Runner, aligned_bytes
from loopcast._building.threads import claim_threads
from loopcast._calling import results
from loopcast._calling.compiled import BoundCall
from loopcast._calling.shortcuts import CheckStructure, NoShortcutError, Shortcut
from loopcast._calling.shortcuts.c_api import INT, NativeFunction, pointer
from loopcast._calling.shortcuts.passing import passed_numbers
from loopcast.backends.arrays import NUMPY
from loopcast.backends.cpu.entry import FAILURE_WORDS, Entry, field_bits
from loopcast.backends.cpu.forking import at_fork
from loopcast.backends.llvm.types import INDEX, POINTER, Operand, integer
from loopcast.codegen.dtypes import I64
from loopcast.codegen.index import Index, Symbol
from loopcast.codegen.targets import CACHE_LINE

# A shortcut has its number of threads built in, and a fork may take them away.
_forks = ctypes.c_int64()


class _Scratch:
    """The workspace of all shortcuts. Its first cache line says whether one is using it."""

    memory = aligned_bytes(0)

    @classmethod
    def with_room(cls, size: int) -> Any:
        if (memory := cls.memory).size < CACHE_LINE + size:
            memory = aligned_bytes(CACHE_LINE + (1 << size.bit_length()))
            memory[:CACHE_LINE] = 0
            cls.memory = memory
        return memory


def _after_fork() -> None:
    _forks.value += 1
    _Scratch.memory = aligned_bytes(0)


at_fork(after_in_child=_after_fork)


def make_shortcut(call: BoundCall, check_structure: CheckStructure, miss: object) -> Shortcut:
    trace, runner = call.plan.trace, call.plan.trace.runner()
    is_native = isinstance(runner, Runner) and isinstance(runner.executable, Entry)
    is_direct = not (call.plan.staged or trace.record.clusters)
    if not (is_native and is_direct and all(map(_is_plain_leaf, call.leaves))):
        raise NoShortcutError
    return _Maker(call, check_structure, miss).shortcut()


def _is_plain_leaf(leaf: Any) -> bool:
    if type(leaf) is int:
        return bool(abs(leaf) <= I64.highest)
    if isinstance(leaf, np.generic):
        return type(leaf) is leaf.dtype.type and leaf.itemsize <= 8
    return type(leaf) is float or isinstance(leaf, np.ndarray)


def _number_bits(number: Any) -> int:
    raw = np.array(number).tobytes().ljust(8, b"\0")
    return int.from_bytes(raw, "little", signed=True)


class _Maker:
    def __init__(self, call: BoundCall, check_structure: CheckStructure, miss: object) -> None:
        plan, runner = call.plan, call.plan.trace.runner()
        assert isinstance(runner, Runner) and isinstance(runner.executable, Entry)
        self.runner, self.entry = runner, runner.executable
        self.plan, self.examples = plan, call.leaves
        self.f = f = NativeFunction(miss)
        f.kept.append(plan)
        f.require(f.field(pointer(ctypes.addressof(_forks)), 0, INDEX), "eq", _forks.value)
        self.leaves, self.objects = check_structure(f)
        self.arrays = [n for n, leaf in enumerate(self.examples) if isinstance(leaf, np.ndarray)]
        self.scratch: Operand | None = None

    def shortcut(self) -> Shortcut:
        f, traced = self.f, self.plan.trace.record
        for number in self.arrays:
            f.array(self.leaves[number], self.examples[number])
        self.require_apart()
        fields = self.numbers()
        for source in traced.sources:
            found = self.leaves[source] if isinstance(source, int) else f.constant(source)
            fields.append(f.data(found))
        added = self.added_fields()
        outputs = [f.new_array(allocate()) for allocate in self.plan.allocators]
        # While the kernel runs, another thread may let go of them.
        for found in (*self.leaves, *self.objects):
            f.own(f.hold(found))
        sizes = f.allocate(self.entry.room)
        status = self.run([*fields, *map(f.data, outputs), *added], sizes)
        words = [f.field(sizes, 8 * n, INDEX) for n in range(self.entry.room)]
        failure = words[:FAILURE_WORDS]
        [result] = f.branch(
            f.compare("icmp eq", status, integer(0, INT)),
            lambda: [self.result(outputs, words[: len(self.runner.program.results)])],
            lambda: [f.called(self.entry.fail, "i" + "L" * len(failure), [status, *failure])],
        )
        return f.finished(result)

    def require_apart(self) -> None:
        """An array that is written lies wholly before or after each of the others."""
        f, written = self.f, self.plan.trace.record.written
        spans = {}
        for number in self.arrays if written else ():
            layout, start = NUMPY.describe(self.examples[number]), f.data(self.leaves[number])
            spans[number] = [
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

    def numbers(self) -> list[Operand]:
        """Checks the leaves that are numbers, and gives the fields of the sizes and scalars."""
        f, plan, program = self.f, self.plan, self.runner.program
        fields = [
            integer(field_bits(*pair)) for pair in zip(program.params, plan.numbers, strict=False)
        ]
        passed = passed_numbers(plan, program, self.examples)
        for number, example in enumerate(self.examples):
            if isinstance(example, np.ndarray):
                continue
            bits, pattern = f.bits(self.leaves[number], example), plan.trace.record.patterns[number]
            if number not in passed:
                f.require(bits, "eq", _number_bits(example))
                continue
            if isinstance(pattern, Index):
                assert isinstance(pattern.atom, Symbol)
                f.require(bits, "sge", int(pattern.atom.low))
                f.require(bits, "sle", int(pattern.atom.high))
            for place in passed[number]:
                fields[place] = bits
        return fields

    def added_fields(self) -> list[Operand]:
        """The threads and the workspace."""
        f, runner, program = self.f, self.runner, self.runner.program
        threads = [claim_threads(runner.threads)] if program.threads else []
        if program.workspace is None:
            return list(map(integer, threads))
        buffers = [None] * (len(program.params) - len(self.plan.numbers))
        if (size := runner.workspace_bytes([*self.plan.numbers, *buffers, *threads])) > KEPT_BYTES:
            raise NoShortcutError
        f.kept.append(memory := _Scratch.with_room(size))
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

    def result(self, outputs: Sequence[Operand], sizes: Sequence[Operand]) -> Operand:
        f, fill, values = self.f, self.plan.trace.record.fill_result, []
        if not results.is_plain(fill):
            groups = zip("OOLO", (self.leaves, outputs, sizes, self.objects), strict=True)
            layout = "".join(f"({code * len(group)})" for code, group in groups)
            given = [*self.leaves, *outputs, *sizes, *self.objects]
            return f.called(self.plan.make_result, layout, given)

        def layout_of(part: results.Filler) -> str:
            match part:
                case results.Tuple(parts):
                    return f"({''.join(map(layout_of, parts))})"
                case results.Element(results.Output(number)):
                    values.append(f.element(outputs[number]))
                    return "N"
                case results.Output(number):
                    values.append(outputs[number])
                case results.Given(number):
                    values.append(self.leaves[number])
                case results.Constant(value):
                    values.append(f.constant(value))
            return "O"

        return f.built(layout_of(fill), values)
