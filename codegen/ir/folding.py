"""The rewrites that the builder applies as ops are made. None changes a bit of any result.

`x * 0`, `x - x` and `x + 0.0` stay as they are for floats: NaN and signed zeros tell them apart.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from loopcast.codegen import operators
from loopcast.codegen.dtypes import DType, Number
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.nodes import Value

if TYPE_CHECKING:
    from loopcast.codegen.ir.builder import Builder


def fold_apply(
    builder: Builder, operator: str, operands: Sequence[Value], result: DType
) -> Value | None:
    if result.is_mask or result.is_complex:
        return None
    if any(operand.dtype.weak or operand.dtype.is_complex for operand in operands):
        return None
    known = [builder.constant_of(operand) for operand in operands]
    if operator == "select":
        if known[0] is not None or operands[1] is operands[2]:
            return operands[1] if known[0] else operands[2]
        return None
    # A math function is left to the target, so that equal inputs give equal results.
    if None not in known and not (operator in operators.MATH_FUNCTIONS and result.is_float):
        arrays = [np.array(k, v.dtype.numpy) for k, v in zip(known, operands, strict=True)]
        return builder.const(operators.evaluate(operator, arrays, result).item(), result)
    if len(operands) == 2:
        if known[1] is not None:
            return _with_constant(operator, operands[0], operands[1], known[1])
        if known[0] is not None and operator in ("add", "mul", "and", "or", "xor"):
            return _with_constant(operator, operands[1], operands[0], known[0])
    return None


def _with_constant(operator: str, value: Value, constant: Value, number: Number) -> Value | None:
    dtype = value.dtype
    if dtype.is_bool:
        if operator in ("and", "or"):
            return value if number == (operator == "and") else constant
        return None
    if number == 1 and operator in ("mul", "div", "quot"):
        return value
    if dtype.is_integer and number == 0:
        neutral = ("add", "sub", "or", "xor", "shl", "shr", "shift_left", "shift_right")
        return value if operator in neutral else None
    return None


def fold_cast(builder: Builder, kind: ir.CastKind, operand: Value, dtype: DType) -> Value | None:
    source = operand.dtype
    if source is dtype:
        return operand
    if source.is_complex or dtype.is_complex:
        return None
    op = builder.definition(operand)
    if isinstance(op, ir.Const) and not source.weak:
        value = np.array(op.value, source.numpy)
        if kind != "bitcast":
            return builder.const(operators.cast(value, dtype).item(), dtype)
        # A constant keeps no NaN payload.
        bits = value.view(dtype.numpy).item()
        return builder.const(bits, dtype) if bits == bits else None
    if isinstance(op, ir.Cast):
        inner = op.operand
        if kind == op.kind == "bitcast":
            return builder.cast(inner, dtype, kind)
        if "bitcast" not in (kind, op.kind) and inner.dtype is dtype and holds(source, dtype):
            return inner
    if isinstance(op, ir.IndexValue) and kind != "bitcast" and not dtype.is_bool:
        # Narrow lanes are cheaper, so an index is computed no wider than it needs to be.
        low, high = op.index.bounds
        if dtype.is_integer and source.lowest <= low and high <= source.highest:
            return builder.index(op.index, dtype) if 32 <= dtype.bits <= source.bits else None
    return None


def holds(wide: DType, narrow: DType) -> bool:
    """Whether every value of `narrow` is also a value of `wide`."""
    if wide.is_bool or narrow.is_bool:
        return narrow.is_bool
    if wide.is_complex or narrow.is_complex:
        return wide.is_complex and (wide.part is narrow.part or holds(wide.part, narrow.part))
    if wide.is_float or narrow.is_float:
        return wide.is_float and wide.bits > narrow.bits
    return wide.lowest <= narrow.lowest and narrow.highest <= wide.highest
