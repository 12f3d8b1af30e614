"""Checks that fail inside a kernel.

A kernel cannot stop. It skips the access and writes down what went wrong; the host raises after it.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from loopcast.codegen.dtypes import BOOL, I64
from loopcast.codegen.errors import Position
from loopcast.codegen.index import Index, maximum, minimum
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.builder import Builder
from loopcast.codegen.ir.nodes import Buffer, Value
from loopcast.codegen.ir.rewriter import Rewriter


class _Site(NamedTuple):
    size: Index
    dimension: int | None
    cause: str
    position: Position | None


class Faults:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        # For each check: whether it failed, and the index and the size with which it did.
        self._failed = Buffer.pointer("failed", BOOL, ir.Role.TEMP)
        self._culprits = Buffer.pointer("culprits", I64, ir.Role.TEMP)
        self._sites: list[_Site] = []
        # Whether the current point of the grid has failed a check. Its values then mean nothing,
        # so its `while` loops must not wait for them.
        self._has_failed = Buffer("has_failed", BOOL, (), (), ir.Role.TEMP)

    def begin_point(self) -> None:
        self._builder.emit(ir.Alloc(self._has_failed))
        self._builder.store(self._has_failed, [], self._builder.const(False, BOOL))

    def is_sound(self) -> Value:
        return self._builder.apply("not", self._builder.load(self._has_failed, []))

    def record(
        self, failed: Value, index: Index, size: Index, dimension: int | None, cause: str = ""
    ) -> None:
        b, number = self._builder, Index.of(len(self._sites))
        self._sites.append(_Site(size, dimension, cause, b.position))

        def write() -> None:
            b.store(self._failed, [number], b.const(True, BOOL), combine="any")
            b.store(self._culprits, [2 * number], b.index(index), combine="any")
            if size.constant is None:
                b.store(self._culprits, [2 * number + 1], b.index(size), combine="any")
            b.store(self._has_failed, [], b.const(True, BOOL))

        b.branch(failed, write, lambda: None)

    def around(self, kernel: ir.Kernel) -> Sequence[ir.Op]:
        """The kernel, with the host ops that clear the record before it and read it after."""
        stores = (op for op in kernel.body.walk() if isinstance(op, ir.Store))
        used = sorted({op.indices[0].constant or 0 for op in stores if op.buffer is self._failed})
        if not used:
            return [kernel]
        r, count = Rewriter(), Index.of(len(self._sites))
        b = r.builder

        def clear() -> None:
            b.store(r.buffer(self._failed), [Index.of(b.axis("i", count))], b.const(False, BOOL))

        def report(number: int) -> None:
            def culprit(field: int) -> Index:
                return Index.of(b.load(r.buffer(self._culprits), [Index.of(2 * number + field)]))

            size, dimension, cause, position = self._sites[number]
            index = culprit(0)
            if not size.symbols <= kernel.uses:
                # The two may be different threads', so the size is cut to make sure.
                size = minimum(culprit(1), maximum(index, -index - 1))
            b.emit(ir.CheckIndex(index, size, dimension, cause, position=position))

        def host() -> None:
            b.position = kernel.position
            r.buffers[self._failed] = b.alloc("failed", BOOL, [count])
            r.buffers[self._culprits] = b.alloc("culprits", I64, [2 * count])
            b.kernel("clear_faults", clear)
            r.visit(kernel)
            for number in used:
                b.position = self._sites[number].position
                failed = b.load(r.buffer(self._failed), [Index.of(number)])
                b.branch(failed, functools.partial(report, number), lambda: None)

        return b.block(host).ops
