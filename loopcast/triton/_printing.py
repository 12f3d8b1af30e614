"""`tl.device_print`: a kernel adds records to a log, which its launcher prints."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from loopcast.codegen.dtypes import I64
from loopcast.codegen.index import ZERO, Index
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.operators import Array
from loopcast.triton._arithmetic import unsigned
from loopcast.triton._ops import Op
from loopcast.triton._tensors import Tensors, flatten

# In words. The first counts those that have been asked for.
LOG_LENGTH = 1 << 22
# A record starts with the number of its op, from 1, and the program's id.
_HEAD = 4


def record(t: Tensors, log: ir.Buffer, op: Op, number: int, program: Sequence[Index]) -> None:
    b = t.b
    used = Index.of(b.load(log, [ZERO]))
    end = used + _length(op)
    fits, at = b.nonnegative(LOG_LENGTH - 1 - end), used + 1
    for word in (Index.of(number + 1), *program):
        b.store(log, [at], b.index(word), fits)
        at += 1
    for node in op.operands:
        bits = unsigned(t.expr(node, place := t.home(node))).cast(I64)
        b.store(log, [at + flatten(place, node.shape)], bits.value, fits)
        at += math.prod(node.shape)
    b.store(log, [ZERO], b.index(end))


def print_log(log: Array, ops: Sequence[Op]) -> None:
    """Print a line for each element, as a GPU does."""
    at, end = 1, 1 + log[0]
    while at < min(end, LOG_LENGTH) and log[at]:
        op = ops[log[at] - 1]
        head, at = f"pid {tuple(log[at + 1 : at + _HEAD].tolist())}", at + _HEAD
        if not op.operands:
            print(f"{head}{op.strings[0]}")
        for number, (node, is_signed) in enumerate(
            zip(op.operands, op.numbers("isSigned"), strict=True)
        ):
            bits = log[at : (at := at + math.prod(node.shape))].astype(f"u{node.dtype.size}")
            values = bits.view(node.dtype.numpy) if node.dtype.is_float or is_signed else bits
            label = op.strings[0] + f"(operand {number}) " * (len(op.operands) > 1)
            for index, word, value in zip(np.ndindex(node.shape), bits, values, strict=True):
                text = f"{float(value):f}" if node.dtype.is_float else str(int(value))
                if op.attribute("hex") == "true" or node.type.pointee:
                    text = f"0x{word:0{2 * node.dtype.size}x}"
                print(f"{head} idx ({', '.join(map(str, index))}){label}{text}")
    if at < end:
        print("(the kernel printed more, for which there was no room)")


def _length(op: Op) -> int:
    return _HEAD + sum(math.prod(node.shape) for node in op.operands)
