"""Elementwise operators."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
import torch

from loopcast._numpy.creation import arange
from loopcast._numpy.elementwise import OPERATOR_OF, SPECIAL_UFUNCS, UFUNCS
from loopcast._symbolic import context
from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.operands import broadcast_nodes
from loopcast.codegen.dtypes import BOOL, I64, DType
from loopcast.kernels._general_attention import survival
from loopcast.kernels._lowerings import as_library
from loopcast.torch._lowerings.table import Array, Category, lowers
from loopcast.torch._lowerings.working import (
    cast,
    dtype_for,
    expected,
    is_array,
    promote,
    refuse,
    widen,
    working_dtype,
)

Formula = Callable[..., Array]


def _exponentiate(base: Array, exponent: Array) -> Array:
    """Raise to a power. Unlike NumPy, eager has an answer for an integer to a negative one."""
    return TracedArray.holding(UFUNCS["power"](*broadcast_nodes(base, exponent)))


def _is_float(x: torch.Tensor, *_: Any, **__: Any) -> bool:
    return x.is_floating_point()


def _float_dtype(dtype: DType) -> DType:
    return dtype if dtype.is_inexact else expected().default_float


def _has_size(x: Any, size: int) -> bool:
    """Whether it is an array of that size. A tile's is not known, and counts as larger."""
    return is_array(x) and context.guards().is_known(*x.extents) and bool(x.size == size)


def compute(formula: Formula, dtype: DType, *operands: Any, keeps_scalar: bool = False) -> Array:
    """Apply a formula in `dtype`. With `keeps_scalar`, a last lone number stays unrounded."""
    taken = [widen(cast(x, dtype)) for x in operands]
    if keeps_scalar and (not is_array(last := operands[-1]) or _has_size(last, 1)):
        taken[-1] = cast(last, working_dtype(dtype))
    result = formula(*taken)
    if result.element is BOOL:
        return result
    return cast(result, dtype if result.element.is_complex else dtype.part)


def _define(
    names: str, formula: Formula, to_float: bool = False, keeps_scalar: bool = False
) -> None:
    """Register the formula of operators whose arguments all promote together."""

    @lowers(names, Category.ELEMENTWISE)
    def lower(*operands: Any) -> Array:
        dtype = _float_dtype(promote(*operands)) if to_float else promote(*operands)
        return compute(formula, dtype, *operands, keeps_scalar=keeps_scalar)


def _lower_special(name: str) -> Formula:
    return lambda x: TracedArray.holding(SPECIAL_UFUNCS[name](x.read()))


_erf, _sigmoid = _lower_special("erf"), _lower_special("expit")


def _asinh(x: Array) -> Array:
    size = abs(x)
    near = np.log1p(size + size * size / (1 + np.sqrt(1 + size * size)))
    return np.copysign(np.where(size > 2.0**28, np.log(size) + math.log(2), near), x)


def _acosh(x: Array) -> Array:
    excess = x - 1
    near = np.log1p(excess + np.sqrt(excess) * np.sqrt(x + 1))
    return np.where(x > 2.0**28, np.log(x) + math.log(2), near)


def _atanh(x: Array) -> Array:
    size = abs(x)
    return np.copysign(0.5 * np.log1p(2 * size / (1 - size)), x)


def _sign(x: Array) -> Array:
    """Take the sign. Unlike NumPy's, it is 0 for NaN."""
    if x.element.is_complex:
        return np.where(x == 0, 0, x / abs(x))
    return x if x.element is BOOL else cast(x > 0, x.element) - cast(x < 0, x.element)


def _truncated_quotient(a: Array, b: Array) -> Array:
    return np.trunc(a / b) if a.element.is_float else (a - np.fmod(a, b)) // b


def _both(name: str) -> str:
    return f"{name}.Tensor {name}.Scalar"


for _ufunc, _name in OPERATOR_OF.items():
    if _name in ("eq", "ne", "lt", "le", "gt", "ge"):
        _define(_both(_name), getattr(np, _ufunc))
    elif _name in ("and", "or", "xor"):
        _define(f"{_both(_ufunc)} {_ufunc}.Scalar_Tensor", getattr(np, _ufunc))
    elif _name in ("neg", "abs", "floor", "ceil", "trunc"):
        _define(_name, getattr(np, _ufunc))
for _name in "sqrt exp exp2 expm1 log log2 log10 log1p hypot".split():  # noqa: SIM905
    _define(_name, getattr(np, _name), to_float=True)
for _name in "sin cos tan asin acos atan atan2 sinh cosh tanh".split():  # noqa: SIM905
    _define(_name, getattr(np, _name), to_float=True)
for _name in "maximum minimum fmax fmin isnan isinf signbit".split():  # noqa: SIM905
    _define(_name, getattr(np, _name))
for _name in ("and", "or", "xor", "not"):
    lowers(f"logical_{_name}", Category.ELEMENTWISE)(getattr(np, f"logical_{_name}"))
for _name, _short in (("left", "l"), ("right", "r")):
    _overloads = (
        f"bitwise_{_name}_shift.{o}" for o in ("Tensor", "Tensor_Scalar", "Scalar_Tensor")
    )
    _define(" ".join([*_overloads, _both(f"__{_short}shift__")]), getattr(np, f"{_name}_shift"))

_define(_both("mul"), operator.mul, keeps_scalar=True)
_define(f"{_both('div')} {_both('true_divide')}", operator.truediv, True, keeps_scalar=True)
_define(_both("copysign"), np.copysign, to_float=True)
_define("pow.Tensor_Tensor pow.Scalar", _exponentiate)
_define("bitwise_not", np.invert)
_define("round", lambda x: np.rint(x) if x.element.is_float else x)
_define("sign sgn", _sign)
_define("relu", lambda x: np.where(x < 0, 0, x))
_define("reciprocal", lambda x: 1 / x, to_float=True)
_define("rsqrt", lambda x: 1 / np.sqrt(x), to_float=True)
_define("erf", _erf, to_float=True)
_define("erfc", _lower_special("erfc"), to_float=True)
_define(
    "lgamma", lambda x: np.where(np.isinf(x), np.inf, _lower_special("gammaln")(x)), to_float=True
)
_define("sigmoid", _sigmoid, to_float=True)
_define("asinh", _asinh, to_float=True)
_define("acosh", _acosh, to_float=True)
_define("atanh", _atanh, to_float=True)
_define("silu", lambda x: x / (1 + np.exp(-x)))
_define("tanh_backward", lambda grad, y: grad * (1 - y * y).conj())
_define("sigmoid_backward", lambda grad, y: grad * (1 - y) * y)
_define("clamp_min clamp_min.Tensor", np.maximum)
_define("clamp_max clamp_max.Tensor", np.minimum)


def _add_scaled(combine: Formula, a: Any, b: Any, alpha: Any = 1) -> Array:
    if isinstance(alpha, int | float) and alpha == 1:
        return compute(combine, promote(a, b), a, b)
    return compute(lambda a, b, alpha: combine(a, alpha * b), promote(a, b), a, b, alpha)


lowers(_both("add"), Category.ELEMENTWISE)(functools.partial(_add_scaled, operator.add))
_subtract = lowers(_both("sub"), Category.ELEMENTWISE)(functools.partial(_add_scaled, operator.sub))
lowers(_both("rsub"), Category.ELEMENTWISE)(lambda a, b, alpha: _subtract(b, a, alpha))


def _check_divisor(a: Any, b: Any, dtype: DType) -> None:
    """Refuse to divide integers by zero, as eager does only on the CPU."""
    if not dtype.is_integer or expected().device.type != "cpu" or _has_size(a, 0):
        return
    if is_array(b) or not 0 < abs(b) <= dtype.highest:
        refuse(cast(b, dtype) == 0, "ZeroDivisionError: an integer is divided by zero")


def _remainder(formula: Formula, a: Any, b: Any) -> Array:
    _check_divisor(a, b, promote(a, b))
    return compute(formula, promote(a, b), a, b)


for _names, _formula in (
    (f"{_both('remainder')} remainder.Scalar_Tensor", operator.mod),
    (_both("fmod"), np.fmod),
):
    lowers(_names, Category.ELEMENTWISE, checks=True)(functools.partial(_remainder, _formula))


@lowers(
    "floor_divide floor_divide.Scalar div.Tensor_mode div.Scalar_mode",
    Category.ELEMENTWISE,
    checks=True,
)
def _divide(a: Any, b: Any, rounding_mode: str | None = "floor") -> Array:
    formulas = {None: operator.truediv, "floor": operator.floordiv, "trunc": _truncated_quotient}
    dtype = promote(a, b) if rounding_mode else _float_dtype(promote(a, b))
    _check_divisor(a, b, dtype)
    # Of two tensors, eager truncates the quotient only once it has been rounded.
    if rounding_mode == "trunc" and dtype.is_half and is_array(b) and not _has_size(b, 1):
        return compute(np.trunc, dtype, compute(operator.truediv, dtype, a, b))
    return compute(formulas[rounding_mode], dtype, a, b, keeps_scalar=True)


# Eager's own, by exponent.
_POWERS: dict[float, Formula] = {
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: np.sqrt,
    -0.5: lambda x: 1 / np.sqrt(x),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@lowers("pow.Tensor_Scalar", Category.ELEMENTWISE, when=lambda x, _: x.dtype is not torch.bool)
def _power(x: Array, exponent: Any) -> Array:
    dtype = promote(x, exponent)
    if dtype.is_inexact and isinstance(exponent, int | float) and exponent in _POWERS:
        return compute(_POWERS[exponent], dtype, x)
    return compute(np.power, dtype, x, exponent)


@lowers("round.decimals", Category.ELEMENTWISE, when=_is_float)
def _round(x: Array, decimals: int) -> Array:
    return compute(lambda x: np.round(x, decimals), x.element, x)


@lowers("hardtanh", Category.ELEMENTWISE, when=_is_float)
@lowers("clamp clamp.Tensor", Category.ELEMENTWISE)
def _clamp(x: Array, low: Any, high: Any) -> Array:
    dtype = promote(*(operand for operand in (x, low, high) if operand is not None))
    x = cast(x, dtype) if low is None else compute(np.maximum, dtype, x, low)
    return x if high is None else compute(np.minimum, dtype, x, high)


@lowers("where.self", Category.ELEMENTWISE)
def _where(condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition, cast(a, promote(a, b)), cast(b, promote(a, b)))


@lowers("masked_fill.Scalar", Category.ELEMENTWISE)
@lowers("masked_fill.Tensor", Category.ELEMENTWISE, checks=True)
def _masked_fill(x: Array, mask: Array, value: Any) -> Array:
    if is_array(value) and x.element.is_float and value.element.is_float:
        largest = float(ml_dtypes.finfo(x.dtype).max)
        if largest < float(ml_dtypes.finfo(value.dtype).max):
            size = abs(widen(value))
            cause = f"value cannot be converted to type {x.dtype} without overflow"
            refuse((size > largest) & (size < math.inf), cause)
    return np.where(mask, cast(value, x.element), x)


@lowers("threshold_backward", Category.ELEMENTWISE)
def _threshold_backward(grad: Array, x: Array, threshold: Any) -> Array:
    return compute(lambda g, x, t: np.where(x <= t, 0, g), promote(grad, x), grad, x, threshold)


@lowers("leaky_relu", Category.ELEMENTWISE)
def _leaky_relu(x: Array, slope: Any) -> Array:
    return compute(lambda x: np.where(x > 0, x, x * slope), x.element, x)


@lowers("elu", Category.ELEMENTWISE)
def _elu(x: Array, alpha: Any, scale: Any, input_scale: Any) -> Array:
    def formula(x: Array) -> Array:
        return np.where(x > 0, x * scale, np.expm1(x * input_scale) * (alpha * scale))

    return compute(formula, x.element, x)


_GELU_SCALE, _GELU_CUBE = math.sqrt(2 / math.pi), 0.044715


def _gelu_tanh(x: Array) -> Array:
    return np.tanh(_GELU_SCALE * (x + _GELU_CUBE * (x * x * x)))


@lowers("gelu", Category.ELEMENTWISE)
def _gelu(x: Array, approximate: str) -> Array:
    def formula(x: Array) -> Array:
        return 0.5 * x * (1 + (_gelu_tanh(x) if approximate == "tanh" else _erf(x * 0.5**0.5)))

    return compute(formula, x.element, x)


@lowers("gelu_backward", Category.ELEMENTWISE)
def _gelu_backward(grad: Array, x: Array, approximate: str) -> Array:
    def formula(grad: Array, x: Array) -> Array:
        if approximate == "tanh":
            step = _gelu_tanh(x)
            density = 0.5 * (1 - step * step) * (_GELU_SCALE * (1 + 3 * _GELU_CUBE * (x * x)))
        else:
            step, density = _erf(x * 0.5**0.5), np.exp(-0.5 * x * x) * (2 * math.pi) ** -0.5
        return grad * (0.5 * (1 + step) + x * density)

    return compute(formula, promote(grad, x), grad, x)


@lowers("binary_cross_entropy", checks=True)
def _binary_cross_entropy(x: Array, target: Array, weight: Array | None, reduction: int) -> Array:
    p, y = widen(x), widen(target)
    are_valid = (p >= 0) & (p <= 1) & (y >= 0) & (y <= 1)
    refuse(~are_valid, "all elements of input and target should be between 0 and 1")
    loss = (y - 1) * np.maximum(np.log1p(-p), -100) - y * np.maximum(np.log(p), -100)
    if weight is not None:
        loss = loss * cast(weight, loss.element)
    return cast((loss, loss.mean(), loss.sum())[reduction], x.element)


@lowers("_to_copy prims::convert_element_type", Category.ELEMENTWISE)
def _convert(x: Array, dtype: torch.dtype | None) -> Array:
    target = dtype_for(dtype) or x.element
    # Eager takes 16-bit floats by way of float32, and small integers by way of int64, which wraps.
    if target.is_half:
        x = x if x.element.is_half else cast(x, working_dtype(target))
    elif target.is_integer and target.bits < 32 and x.element.is_inexact:
        x = cast(x, I64)
    return cast(x, target)


@lowers("copy", Category.COPY)
def _copy(x: Array, source: Array, non_blocking: bool) -> Array:
    return np.broadcast_to(cast(source, x.element), x.shape)


@lowers("native_dropout", Category.RANDOM, when=_is_float)
def _dropout(x: Array, share: float, is_training: bool | None, seed: Array) -> tuple[Array, Array]:
    share = 0.0 if is_training is False else share
    with as_library():
        counters = arange(x.size).reshape(x.shape)
        factors = survival(seed, counters, share, working_dtype(x.element).numpy)
    return cast(widen(x) * factors, x.element), factors != 0


@lowers("native_dropout_backward", Category.ELEMENTWISE, when=_is_float)
def _dropout_backward(grad: Array, kept: Array, gain: float) -> Array:
    return compute(lambda grad, kept: grad * kept * gain, grad.element, grad, kept)
