"""What the matrix registers hold, and what a `MatrixOp` can do with them."""

from __future__ import annotations

from loopcast.codegen.dtypes import BF16, F32, I8, I32

# Each of the registers holds a square of 32-bit words.
REGISTERS, SIDE, ROW_BYTES = 8, 16, 64
# The narrow numbers that a product reads in each word, and the dtype in which it adds them.
DOTS = {"dot_i8": (I8, I32), "dot_bf16": (BF16, F32)}
MOVES = ("load", "store")
# How many registers each action names.
ARITIES = {"zero": 1, **dict.fromkeys(MOVES, 1), **dict.fromkeys(DOTS, 3)}
