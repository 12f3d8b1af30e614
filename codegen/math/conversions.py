"""Conversions that a processor lacks. Each rounds once, as NumPy's `astype` does.

A conversion in two steps would round twice. So the first step rounds to odd: it truncates, and
sets the last bit if anything was lost. The second step then sees a tie only where there is one.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import BF16, F16, F32, F64, I32, I64, U16, U32, U64, DType
from loopcast.codegen.ir.expr import Expr, select
from loopcast.codegen.targets import CpuTarget


def is_native(source: DType, result: DType, target: CpuTarget, is_vector: bool) -> bool:
    """Whether the target converts in one step."""
    pair = {source, result}
    if source.is_bool or result.is_bool or not (source.is_float or result.is_float):
        return True
    if pair == {F16, F32}:
        return target.has_half_conversion
    if pair <= {I32, F32, F64}:
        return True
    return pair <= {U32, I64, U64, F32, F64} and (target.has_wide_conversion or not is_vector)


def stepping_stone(source: DType, result: DType) -> DType | None:
    """A dtype through which a conversion can go with no change in its result."""
    if any(dtype.is_integer and dtype.bits < 32 for dtype in (source, result)):
        return I32 if {source, result} & {F32, F64} else F32
    if source.is_half and result is not F32:
        return F32
    # An integer that float32 would round is infinite in float16 either way.
    if source.is_integer and result is F16:
        return F32
    return F64 if source is F32 and result in (I64, U64) else None


def routine(source: DType, result: DType) -> Callable[[Expr, DType], Expr]:
    """The routine for a conversion that is not native and has no stepping stone."""
    if source.is_half:
        return _widen_bfloat16 if source is BF16 else _widen_float16
    if source is F32 and result.is_half:
        return _narrow_to_bfloat16 if result is BF16 else _narrow_to_float16
    if source.is_float:
        if result.is_half:
            return _half_from_float64
        return _uint32_from_float if result is U32 else _int64_from_float64
    if source is U32 and result is not BF16:
        return _float_from_uint32
    return _float64_from_int64 if result is F64 else _short_float_from_integer


# 16-bit floats


def _widen_bfloat16(x: Expr, result: DType) -> Expr:
    return (x.bitcast(U16).convert(U32) << 16).bitcast(result)


def _narrow_to_bfloat16(x: Expr, result: DType) -> Expr:
    rounded = _shift_to_nearest(x.bitcast(U32), 16).named("rounded")
    return select(x.is_nan(), 0x7FC0, rounded).convert(U16).bitcast(result)


def round_to_bfloat16(x: Expr) -> Expr:
    """Round, but stay a float32, which spares packing the lanes and spreading them again."""
    rounded = (_shift_to_nearest(x.bitcast(U32), 16) << 16).bitcast(F32).named("rounded")
    return select(x.is_nan(), math.nan, rounded)


def truncate_to_bfloat16(x: Expr) -> Expr:
    """Narrow a float32 that bfloat16 holds exactly."""
    return (x.bitcast(U32) >> 16).convert(U16).bitcast(BF16)


def _widen_float16(x: Expr, result: DType) -> Expr:
    bits = x.bitcast(U16).convert(I32)
    magnitude = bits & 0x7FFF
    rebias = select(magnitude >= 0x7C00, bits.like((255 - 31) << 23), (127 - 15) << 23)
    normal = (magnitude << 13) + rebias
    subnormal = (magnitude.convert(F32) * 2.0**-24).bitcast(I32)
    sign = (bits ^ magnitude).bitcast(U32) << 16
    return (select(magnitude < 0x400, subnormal, normal).bitcast(U32) | sign).bitcast(result)


def _narrow_to_float16(x: Expr, result: DType) -> Expr:
    # 65536 comes out as infinity.
    magnitude = abs(x).apply("lesser_of", 65536.0)
    normal = _shift_to_nearest(magnitude.bitcast(U32) - ((127 - 15) << 23), 13)
    # An ulp of 0.5 is the spacing of float16's subnormals, so the addition does the rounding.
    subnormal = (magnitude + 0.5).bitcast(U32) & 0x7FF
    rounded = select(x.is_nan(), 0x7E00, select(magnitude < 2.0**-14, subnormal, normal))
    return (rounded | ((x.bitcast(U32) >> 16) & 0x8000)).convert(U16).bitcast(result)


def _half_from_float64(x: Expr, result: DType) -> Expr:
    # 13 bits are two more than float16 has. Float32 holds them exactly down to 2**-137, and what
    # is smaller than that is zero in either result.
    return _round_to_odd(x.bitcast(U64), 53 - 13).bitcast(F64).convert(F32).convert(result)


def _shift_to_nearest(bits: Expr, count: int) -> Expr:
    """A right shift that rounds to nearest, and ties to even."""
    return (bits + ((1 << count - 1) - 1) + ((bits >> count) & 1)) >> count


def _round_to_odd(bits: Expr, count: int) -> Expr:
    """Clear the low `count` bits, and set the next one if any of them was set."""
    low = (1 << count) - 1
    return (bits | ((bits & low) + low)) & ~low


# Integers to floats


def _float_from_uint32(x: Expr, result: DType) -> Expr:
    if result is F64:
        return (x ^ (1 << 31)).bitcast(I32).convert(F64) + 2.0**31
    high, low = (half.bitcast(I32).convert(F32) for half in (x >> 16, x & 0xFFFF))
    return high * 2.0**16 + low


def _float64_from_int64(x: Expr, result: DType) -> Expr:
    # Each half becomes the fraction of a float with a fixed exponent. Only the last sum rounds.
    offset = 1 << 63 if x.dtype.is_signed else 0
    bits = x.bitcast(U64)
    high = ((bits >> 32) ^ (x.const(2.0**84, F64).bitcast(U64) | offset >> 32)).bitcast(result)
    low = ((bits & 0xFFFFFFFF) | x.const(2.0**52, F64).bitcast(U64)).bitcast(result)
    return (high - (2.0**84 + 2.0**52 + offset)) + low


def _short_float_from_integer(x: Expr, result: DType) -> Expr:
    """Through the float as wide as the integer, once the integer has few enough bits for it."""
    wide, precision = (F32, 24) if x.dtype.bits == 32 else (F64, 53)
    bits = x.bitcast(dtypes.unsigned(x.dtype.bits))
    shortened = _round_to_odd(bits, x.dtype.bits - precision).bitcast(x.dtype)
    limit = 1 << precision
    fits = (x < limit) & (x > -limit) if x.dtype.is_signed else x < limit
    return select(fits, x, shortened).convert(wide).convert(result)


# Floats to integers. The operand is in range.


def _uint32_from_float(x: Expr, result: DType) -> Expr:
    excess = select(x >= 2.0**31, x.like(-(2.0**31)), 0.0)
    return ((x + excess).convert(I32) ^ excess.convert(I32)).bitcast(result)


def _int64_from_float64(x: Expr, result: DType) -> Expr:
    bits = x.bitcast(U64)
    significand = (bits << 11) | (1 << 63)
    shift = (1023 + 63 - (bits >> 52)) & 63
    magnitude = select(abs(x) < 1.0, 0, significand >> shift)
    if result is U64:
        return magnitude
    return select(x < 0.0, 0 - magnitude, magnitude).bitcast(result)
