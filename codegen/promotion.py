"""The one promotion table.

Front ends call `resolve` as they build an operation, and record its answer on the operation.
Nothing after that knows a policy: `unify_dtypes` only makes the recorded casts explicit.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Sequence
from typing import NamedTuple

from loopcast.codegen import dtypes, installed_numpy
from loopcast.codegen.dtypes import BF16, BOOL, F16, F32, F64, I8, I64, U8, U64, DType
from loopcast.codegen.errors import InvalidTypeError
from loopcast.codegen.operators import OPERATORS, Family
from loopcast.codegen.reasons import Topic, because


class Policy(enum.StrEnum):
    NUMPY = "numpy"
    TORCH = "torch"
    # NumPy's result where it needs no cast of an array, and an error elsewhere.
    STRICT = "strict"


_ON_REALS = frozenset(
    {"floordiv", "mod", "fmod", "floor", "ceil", "trunc", "copysign", "atan2", "hypot"}
    | {"erf", "erfc", "lgamma", "gamma"}
)


class Signature(NamedTuple):
    """The dtypes in which an operation takes its operands, and the dtype that it gives."""

    operands: tuple[DType, ...]
    result: DType


@functools.cache
def resolve(
    operator: str,
    operands: tuple[DType, ...],
    policy: Policy,
    zero_dim: tuple[bool, ...] = (),
) -> Signature:
    """The signature of an elementwise operator. `zero_dim` marks the 0-d arrays, for torch."""
    family = OPERATORS[operator].family
    first = 1 if family is Family.SELECT else 0  # a select's mask does not promote
    values = operands[first:]
    if operator == "complex":
        whole = dtypes.complex_holding(common_dtype(operands, policy, zero_dim))
        return Signature((whole.part,) * 2, whole)
    if policy is Policy.TORCH:
        if first and not operands[0].is_bool:
            raise InvalidTypeError(f"a condition must be bool, not {_spell(operands[0])}")
        working = _torch_working_dtype(operator, values, zero_dim[first:])
    elif family is Family.COMPARISON and _differ_in_sign_at_64_bits(values):
        rule = "no dtype holds both, so they are compared by value"
        signature = Signature(tuple(_by(rule, I64) if t.is_signed else U64 for t in values), BOOL)
        return _check_casts(operator, operands, signature, policy)
    else:
        working = _numpy_working_dtype(operator, values)
    result = BOOL if family is Family.COMPARISON else working
    result = result.part if operator in ("abs", "imag") else result
    signature = Signature((BOOL,) * first + (working,) * len(values), result)
    return _check_casts(operator, operands, signature, policy)


def common_dtype(operands: Sequence[DType], policy: Policy, zero_dim: Sequence[bool] = ()) -> DType:
    """The dtype of a concatenation, or of any operation that only joins its operands' dtypes."""
    is_torch = policy is Policy.TORCH
    result = _torch_common(operands, zero_dim) if is_torch else _numpy_common(operands)
    for dtype in operands:
        check_implicit_cast("concatenate", dtype, result, policy)
    return result


def reduction_dtype(reduction: str, operand: DType, policy: Policy) -> DType:
    """The dtype that `sum`, `prod`, `cumsum`, `cumprod`, `mean` or `var` gives by default."""
    if operand.is_inexact:
        return operand.part if reduction == "var" else operand
    if reduction in ("mean", "var"):
        if policy is Policy.TORCH:
            raise InvalidTypeError(f"{reduction} takes floats, not {_spell(operand)}; use astype")
        check_implicit_cast(reduction, operand, F64, policy)
        return _by("NumPy averages integers in float64", F64, operand)
    wide = U64 if operand.kind == "uint" and policy is not Policy.TORCH else I64
    return _by("sums and products of integers and bools have 64 bits", wide, operand)


def accumulator_dtype(result: DType) -> DType:
    """The dtype in which a sum or product that gives `result` is computed."""
    rule = "16-bit floats are worked on in float32, and the result is rounded once"
    return because(F32, Topic.ACCUMULATOR, rule, result) if result.is_half else result


def contraction_dtype(operand: DType) -> DType:
    """The dtype in which a tile contraction accumulates: narrow operands widen."""
    if operand.is_inexact:
        return accumulator_dtype(operand)
    rule = "products of narrow integers are summed in int32"
    return operand if operand.bits >= 32 else because(dtypes.I32, Topic.ACCUMULATOR, rule, operand)


def check_implicit_cast(what: str, source: DType, target: DType, policy: Policy) -> None:
    """Under the strict policy, refuse a cast that the user did not write."""
    because(target, Topic.IMPLICIT_CAST, what, source)
    if policy is not Policy.STRICT or source is target:
        return
    if source.weak and not target.is_bool and source.category <= target.category:
        return
    raise InvalidTypeError(
        f"{what} would cast {_spell(source)} to {_spell(target)}, which promotion='strict' "
        f"forbids; write the cast, as in x.astype({target.numpy.name!r})"
    )


def _check_casts(
    operator: str, operands: Sequence[DType], signature: Signature, policy: Policy
) -> Signature:
    for source, target in zip(operands, signature.operands, strict=True):
        check_implicit_cast(operator, source, target, policy)
    return signature


def _by(rule: str, dtype: DType, *operands: DType) -> DType:
    return because(dtype, Topic.DTYPE, rule, *operands)


def _spell(dtype: DType) -> str:
    return f"Python {dtype.name}" if dtype.weak else dtype.numpy.name


def _refuse(operator: str, operands: Sequence[DType], advice: str) -> InvalidTypeError:
    return InvalidTypeError(
        f"{operator} is not defined for {' and '.join(map(_spell, operands))}; {advice}"
    )


def _check_family(operator: str, operands: Sequence[DType], common: DType) -> None:
    family = OPERATORS[operator].family
    if common.is_complex and operator in _ON_REALS:
        raise _refuse(operator, operands, "take .real, or np.abs")
    if family is Family.NUMERIC and common.is_bool:
        raise _refuse(operator, operands, "use ^ or ~ on bools, or cast to an integer")
    if family in (Family.BITWISE, Family.SHIFT) and common.is_inexact:
        raise _refuse(operator, operands, "cast to one integer dtype first")


def _join_integers(a: DType, b: DType) -> DType | None:
    """The narrowest integer that holds both, if there is one."""
    if a.kind == b.kind:
        return _by("the wider integer wins", a if a.bits >= b.bits else b)
    bits = max(t.bits if t.is_signed else 2 * t.bits for t in (a, b))
    rule = "signed and unsigned integers meet in the narrowest integer that holds both"
    return _by(rule, dtypes.signed(bits)) if bits <= 64 else None


def _join_floats(a: DType, b: DType) -> DType:
    if a is not b and a.bits == b.bits:
        return _by("neither 16-bit float holds the other, so both become float32", F32)
    return _by("the wider float wins", a if a.bits >= b.bits else b)


# NumPy: an array keeps all its values, and a Python scalar decides only the kind.


def _float_holding(dtype: DType, half: DType) -> DType:
    if dtype.is_float:
        return dtype
    rule = "NumPy takes the narrowest float that has room for the integer's values"
    return _by(rule, {8: half, 16: F32}.get(dtype.bits, F64))


def _numpy_float(arrays: Sequence[DType]) -> DType:
    half = BF16 if BF16 in arrays else F16
    return functools.reduce(_join_floats, (_float_holding(t, half) for t in arrays))


def _numpy_common(operands: Sequence[DType]) -> DType:
    arrays = [t for t in operands if not t.weak]
    kind = max(t.category for t in operands)
    if kind == 3:
        rule = "the parts of a complex result are the floats that would meet"
        parts = [dtypes.WEAK_FLOAT if t is dtypes.WEAK_COMPLEX else t.part for t in operands]
        return _by(rule, dtypes.complex_holding(_numpy_common(parts)))
    if not arrays or max(t.category for t in arrays) < kind:
        rule = "a Python number of a higher kind than the arrays gives 64 bits"
        return _by(rule, F64 if kind == 2 else I64)
    if kind == 2:
        return _numpy_float(arrays)
    integers = [t for t in arrays if t.is_integer]
    result = integers[0] if integers else BOOL
    for dtype in integers:
        if (joined := _join_integers(result, dtype)) is None:
            return _by("no integer holds both uint64 and a signed integer", F64)
        result = joined
    return result


def _differ_in_sign_at_64_bits(operands: Sequence[DType]) -> bool:
    return U64 in operands and any(t.is_signed and not t.weak for t in operands)


def _numpy_working_dtype(operator: str, operands: Sequence[DType]) -> DType:
    family, common = OPERATORS[operator].family, _numpy_common(operands)
    _check_family(operator, operands, common)
    widens = family is Family.SELECT and installed_numpy.WHERE_WIDENS_BFLOAT16
    if widens and tuple(operands) == (dtypes.WEAK_FLOAT, BF16):
        # `result_type` gives this in one order only, and no ufunc does.
        return _by("NumPy chooses between a Python float and bfloat16 in float32", F32)
    if family is Family.DIVISION and not common.is_inexact:
        return _by("NumPy divides integers in float64", F64)
    if family is Family.FLOAT and not common.is_inexact:
        return _numpy_float([common if t.weak else t for t in operands])
    if family in (Family.NUMERIC_FROM_BOOL, Family.SHIFT) and common.is_bool:
        return _by("NumPy computes bools as int8", I8)
    return common


# PyTorch: a float beats any integer. Arrays outrank 0-d arrays, which outrank Python scalars,
# and a lower rank counts only where it is of a higher kind.


def _torch_join(a: DType, b: DType) -> DType:
    if a is b:
        return a
    if a.is_complex or b.is_complex:
        return dtypes.complex_holding(_torch_join(a.part, b.part))
    if a.is_float and b.is_float:
        return _join_floats(a, b)
    if a.is_float or b.is_float:
        return _by("in PyTorch a float beats any integer", a if a.is_float else b)
    if any(t.kind == "uint" and t is not U8 for t in (a, b)):
        raise _refuse("promotion", (a, b), "cast one of them to the other")
    if a.is_bool or b.is_bool:
        return _by("an integer beats a bool", b if a.is_bool else a)
    joined = _join_integers(a, b)
    assert joined is not None
    return joined


def _torch_common(operands: Sequence[DType], zero_dim: Sequence[bool]) -> DType:
    ranks: list[list[DType]] = [[], [], []]
    for dtype, is_zero_dim in zip(operands, zero_dim or [False] * len(operands), strict=True):
        if dtype.weak:
            ranks[2].append(dtypes.C64 if dtype.is_complex else F32 if dtype.is_float else I64)
        else:
            ranks[is_zero_dim].append(dtype)
    result, *lower = (functools.reduce(_torch_join, rank) for rank in ranks if rank)
    for dtype in lower:
        if dtype.category > result.category:
            is_kept = result.is_float  # its width, beside a complex number
            result = dtypes.complex_holding(result) if is_kept else _torch_join(result, dtype)
    return _by("in PyTorch a 0-d array counts only if it is of a higher kind", result)


def _torch_working_dtype(
    operator: str, operands: Sequence[DType], zero_dim: Sequence[bool]
) -> DType:
    family, common = OPERATORS[operator].family, _torch_common(operands, zero_dim)
    _check_family(operator, operands, BOOL if operator == "sub" and BOOL in operands else common)
    if family in (Family.NUMERIC_FROM_BOOL, Family.SHIFT) and common.is_bool:
        raise _refuse(operator, operands, "cast to an integer first")
    if family in (Family.DIVISION, Family.FLOAT) and not common.is_inexact:
        rule = "PyTorch computes this on integers in float32"
        return common if operator == "rint" else _by(rule, F32)
    return common
