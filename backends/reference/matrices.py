"""The matrix registers, as the reference interpreter sees them."""

from __future__ import annotations

import numpy as np

from loopcast.backends.reference.memory import Memory
from loopcast.codegen.ir.matrices import DOTS, REGISTERS, ROW_BYTES, SIDE
from loopcast.codegen.ir.nodes import MatrixOp


class MatrixRegisters:
    def __init__(self) -> None:
        self._bytes = np.zeros((REGISTERS, SIDE, ROW_BYTES), np.uint8)

    def move(self, op: MatrixOp, memory: Memory, offset: int, stride: int) -> None:
        rows = self._bytes[op.registers].view(memory.array.dtype)
        places = offset + stride * np.arange(SIDE)[:, None] + np.arange(rows.shape[1])
        everywhere = np.ones(rows.shape, bool)
        if op.action == "store":
            memory.write([places], everywhere, rows)
        else:
            rows[...] = memory.read([places], everywhere)

    def compute(self, op: MatrixOp) -> None:
        target, *sources = (self._bytes[number] for number in op.registers)
        if op.action == "zero":
            target[...] = 0
            return
        narrow, wide = DOTS[op.action]
        exact = np.float64 if wide.is_float else np.int64
        left, right = (s.view(narrow.numpy).reshape(SIDE, SIDE, -1).astype(exact) for s in sources)
        total = target.view(wide.numpy)
        total[...] = total + np.einsum("rwk,wck->rc", left, right)
