"""Checks that fail inside a kernel.

A kernel cannot stop. It skips the access, writes down what went wrong, and the host raises after it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from loopcast.codegen.dtypes import BOOL, I64
from loopcast.codegen.errors import Position
from loopcast.codegen.index import ZERO, Index, maximum, minimum
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.builder import Builder
from loopcast.codegen.ir.nodes import Buffer, Value
from loopcast.codegen.ir.rewriter import Rewriter

# For each check: whether it failed, and the index and the size with which it did.
_FIELDS = 3


class _Site(NamedTuple):
    dimension: int | None
    position: Position | None


class Faults:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._record = Buffer.pointer("faults", I64, ir.Role.TEMP)
        self._sites: list[_Site] = []
        # A flag for each `while` around the current line. Such a loop ends once a check fails.
        self.watchers: list[Buffer] = []

    def record(self, failed: Value, index: Index, size: Index, dimension: int | None) -> None:
        b, start = self._builder, _FIELDS * len(self._sites)
        self._sites.append(_Site(dimension, b.position))

        def write() -> None:
            for number, field in enumerate((Index.of(1), index, size), start):
                b.store(self._record, [Index.of(number)], b.index(field), combine="any")

        b.branch(failed, write, lambda: None)
        for flag in self.watchers:
            b.store(flag, [], b.apply("or", b.load(flag, []), failed))

    def watch(self) -> Buffer:
        flag = self._builder.alloc("has_failed", BOOL, [])
        self._builder.store(flag, [], self._builder.const(False, BOOL))
        return flag

    def around(self, kernel: ir.Kernel) -> Sequence[ir.Op]:
        """The kernel, with the host ops that clear the record before it and read it after."""
        stores = (op for op in kernel.body.walk() if isinstance(op, ir.Store))
        used = {(op.indices[0].constant or 0) // _FIELDS for op in stores if op.buffer is self._record}
        if not used:
            return [kernel]
        rewriter, count = Rewriter(), Index.of(_FIELDS * len(self._sites))
        b = rewriter.builder

        def host() -> None:
            b.position = kernel.position
            record = rewriter.buffers[self._record] = b.alloc("faults", I64, [count])
            zero = lambda: b.store(record, [Index.of(b.axis("i", count))], b.const(0, I64))  # noqa: E731
            b.kernel("clear_faults", zero)
            rewriter.visit(kernel)
            for number in sorted(used):
                dimension, b.position = self._sites[number]
                places = (Index.of(_FIELDS * number + field) for field in range(_FIELDS))
                failed, index, size = (Index.of(b.load(record, [place])) for place in places)
                # The index and the size may be two threads', so the size is cut to make sure.
                size = minimum(size, maximum(index, -index - 1)) + 1 - failed
                b.emit(ir.CheckIndex(index, maximum(size, ZERO), dimension, position=b.position))

        return b.block(host).ops
