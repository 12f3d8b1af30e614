"""The ufuncs that take only floats, and whose operands arrive in the dtypes of NumPy's loop."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import ml_dtypes

from loopcast._numpy.elementwise import apply, cast
from loopcast._symbolic import context
from loopcast._symbolic.derivatives import is_differentiating
from loopcast.codegen import dtypes, installed_numpy, promotion
from loopcast.codegen.dtypes import BF16, F16, F64, I32, I64, DType
from loopcast.codegen.graph.nodes import Node

_LN2 = math.log(2)
# Beside a number of this size 1 is lost in rounding, and its square still fits a float32.
_HUGE = 1e18


def _limits(dtype: DType) -> Any:
    finfo: Any = ml_dtypes.finfo  # only some of its releases have annotations
    return finfo(dtype.numpy)


def _widen(x: Node) -> Node:
    return cast(x, promotion.accumulator_dtype(x.dtype))


def _round_once(function: Callable[..., Node]) -> Callable[..., Node]:
    """Make a function compute 16-bit floats in float32."""
    return lambda *operands: cast(function(*map(_widen, operands)), operands[0].dtype)


def _is_ordinary(x: Node) -> Node:
    return apply("and", apply("ne", x, 0), apply("lt", apply("abs", x), math.inf))


def _log_of_sum(x: Node, excess: Node) -> Node:
    """`log1p(excess)`, which is `log(2 * x)` where `x` is huge and `excess` may have overflowed."""
    is_huge = apply("gt", x, _HUGE)
    logarithm = apply("log1p", apply("select", is_huge, x, excess))
    return apply("select", is_huge, apply("add", logarithm, _LN2), logarithm)


def _magnitude(x: Node) -> Node:
    """Unlike `abs` it has a slope at 0, which an odd function needs for its derivative."""
    return apply("copysign", x, 1)


def _arcsinh(x: Node) -> Node:
    size, square = _magnitude(x), apply("mul", x, x)
    rest = apply("div", square, apply("add", 1, apply("sqrt", apply("add", 1, square))))
    return apply("copysign", _log_of_sum(size, apply("add", size, rest)), x)


def _arccosh(x: Node) -> Node:
    t = apply("select", apply("lt", x, 1), math.nan, apply("sub", x, 1))
    root = apply("sqrt", apply("add", apply("add", t, t), apply("mul", t, t)))
    return _log_of_sum(x, apply("add", t, root))


def _arctanh(x: Node) -> Node:
    size = _magnitude(x)
    ratio = apply("div", apply("add", size, size), apply("sub", 1, size))
    return apply("copysign", apply("mul", apply("log1p", ratio), 0.5), x)


def _cbrt(x: Node) -> Node:
    size = apply("abs", x)
    guess = apply("exp2", apply("mul", apply("log2", size), 1 / 3))
    # One step of Newton's method.
    error = apply("sub", guess, apply("div", size, apply("mul", guess, guess)))
    root = apply("sub", guess, apply("mul", error, 1 / 3))
    # At zero and infinity a square root has the same value, and the same slope.
    edge = apply("sqrt", apply("copysign", x, 1))
    return apply("copysign", apply("select", _is_ordinary(x), root, edge), x)


def _scale(numerator: float, denominator: float, x: Node) -> Node:
    return apply("mul", x, x.dtype.round(x.dtype.round(numerator) / x.dtype.round(denominator)))


def _larger_and_gap(a: Node, b: Node) -> tuple[Node, Node]:
    """With no `max` or `abs`, whose derivatives at a tie would not add up to the right ones."""
    is_first = apply("gt", a, b)
    larger, smaller = apply("select", is_first, a, b), apply("select", is_first, b, a)
    # Equal infinities have no difference.
    is_infinite_tie = apply("and", apply("eq", a, b), apply("eq", apply("abs", a), math.inf))
    return larger, apply("select", is_infinite_tie, 0, apply("sub", smaller, larger))


def _logaddexp(a: Node, b: Node) -> Node:
    larger, gap = _larger_and_gap(a, b)
    return apply("add", larger, apply("log1p", apply("exp", gap)))


def _logaddexp2(a: Node, b: Node) -> Node:
    larger, gap = _larger_and_gap(a, b)
    return apply("add", larger, apply("div", apply("log1p", apply("exp2", gap)), _LN2))


def _heaviside(x: Node, at_zero: Node) -> Node:
    step = apply("select", apply("lt", x, 0), 0, apply("select", apply("gt", x, 0), 1, x))
    return apply("select", apply("eq", x, 0), at_zero, step)


def _step(x: Node, step: Node | int) -> Node:
    """The float that lies so many steps further from zero."""
    graph = context.graph()
    bits = graph.bitcast(x, dtypes.signed(x.dtype.bits))
    moved = apply("add", bits, step if isinstance(step, int) else cast(step, bits.dtype))
    return graph.bitcast(moved, x.dtype)


def _nextafter(x: Node, goal: Node) -> Node:
    is_outward = apply("eq", apply("lt", x, goal), apply("gt", x, 0))
    one = context.graph().constant(1, I32)
    moved = _step(x, apply("select", is_outward, one, -1))
    least = context.graph().constant(float(_limits(x.dtype).smallest_subnormal), x.dtype)
    moved = apply("select", apply("eq", x, 0), apply("copysign", least, goal), moved)
    differ = apply("or", apply("lt", x, goal), apply("gt", x, goal))
    is_turned = x.dtype is F16 and installed_numpy.FLOAT16_NEXTAFTER_GIVES_FIRST
    first, second = (goal, x) if is_turned else (x, goal)
    return apply("select", differ, moved, apply("select", apply("ne", first, first), first, second))


def _spacing(x: Node) -> Node:
    """Measure the gap away from zero, but upward from every float16 and from NumPy's own -0.0."""
    size = apply("abs", x)
    is_negative = apply("lt", apply("copysign", 1.0, x) if x.dtype is BF16 else x, 0)
    if x.dtype is F16:
        one = context.graph().constant(1, I32)
        gap = apply("abs", apply("sub", _step(size, apply("select", is_negative, -1, one)), size))
    else:
        gap = apply("sub", _step(size, 1), size)
        gap = apply("select", is_negative, apply("neg", gap), gap)
    return apply("select", apply("lt", size, math.inf), gap, math.nan)


def _modf(x: Node) -> tuple[Node, Node]:
    size = apply("copysign", x, 1)  # the slope of `abs` is zero at zero
    fraction = apply("sub", size, apply("trunc", size))
    finite = apply("select", apply("eq", size, math.inf), 0, fraction)
    return apply("copysign", finite, x), apply("trunc", x)


def _frexp(x: Node) -> tuple[Node, Node]:
    graph, wide = context.graph(), _widen(x)
    info, integer = _limits(wide.dtype), dtypes.signed(wide.dtype.bits)
    places, all_ones, half = int(info.nmant), 2 ** int(info.nexp) - 1, int(info.maxexp) - 2
    is_tiny = apply("lt", apply("abs", wide), float(info.smallest_normal))
    bits = graph.bitcast(apply("select", is_tiny, apply("mul", wide, 2.0**64), wide), integer)
    exponent = apply("sub", cast(apply("and", apply("shr", bits, places), all_ones), I32), half)
    exponent = apply("select", is_tiny, apply("sub", exponent, 64), exponent)
    fraction = apply("or", apply("and", bits, ~(all_ones << places)), half << places)
    is_ordinary = _is_ordinary(x)
    return (
        apply("select", is_ordinary, cast(graph.bitcast(fraction, wide.dtype), x.dtype), x),
        apply("select", is_ordinary, exponent, 0),
    )


def _ldexp(x: Node, n: Node) -> Node:
    def within(number: Node, limit: int) -> Node:
        return apply("min", apply("max", cast(number, I64), -limit), limit)

    if is_differentiating():
        return cast(apply("mul", cast(x, F64), apply("exp2", cast(n, F64))), x.dtype)
    fraction, own = _frexp(cast(x, F64))
    exponent = within(apply("add", within(n, 4096), cast(own, I64)), 1100)
    # In two halves, each a normal float64, of which only the second can round.
    first = apply("shr", exponent, 1)
    for part in (first, apply("sub", exponent, first)):
        power = context.graph().bitcast(apply("shl", apply("add", part, 1023), 52), F64)
        fraction = apply("mul", fraction, power)
    return cast(fraction, x.dtype)


FLOAT_UFUNCS: dict[str, Callable[..., Node | tuple[Node, ...]]] = {
    "arcsinh": _round_once(_arcsinh),
    "arccosh": _round_once(_arccosh),
    "arctanh": _round_once(_arctanh),
    "cbrt": _round_once(_cbrt),
    **dict.fromkeys(("deg2rad", "radians"), _round_once(functools.partial(_scale, math.pi, 180))),
    **dict.fromkeys(("rad2deg", "degrees"), _round_once(functools.partial(_scale, 180, math.pi))),
    "float_power": functools.partial(apply, "pow"),
    "fabs": functools.partial(apply, "abs"),
    "logaddexp": _round_once(_logaddexp),
    "logaddexp2": _round_once(_logaddexp2),
    "heaviside": _heaviside,
    "nextafter": _nextafter,
    "spacing": _spacing,
    "modf": _modf,
    "frexp": _frexp,
    "ldexp": _ldexp,
}
