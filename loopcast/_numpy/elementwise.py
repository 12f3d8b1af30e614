"""Elementwise functions, as nodes: each is an operator of the IR, or is spelt in terms of them."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable
from operator import eq
from typing import Any

import numpy as np

from loopcast._symbolic import context
from loopcast._symbolic.array import FUNCTIONS, TracedArray, implements
from loopcast._symbolic.operands import (
    as_array,
    broadcast_nodes,
    check_fits,
    filling,
    may_not_fit,
    python_int_outside,
    surely,
)
from loopcast.codegen import dtypes, installed_numpy, promotion
from loopcast.codegen.dtypes import BF16, BOOL, F32, I8, I64, U64, DType, Number
from loopcast.codegen.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.nodes import Node
from loopcast.codegen.operators import OPERATORS, Family


def apply(operator: str, *operands: Node | Number) -> Node:
    graph = context.graph()
    nodes = [x if isinstance(x, Node) else graph.constant(x) for x in operands]
    result = graph.apply(operator, *nodes)
    assert isinstance(result, g.Elementwise)
    for number, (node, dtype) in enumerate(zip(nodes, result.signature, strict=True)):
        family = OPERATORS[operator].family
        if family is Family.COMPARISON and (outside := python_int_outside(node, dtype)):
            # It lies on the same side of every element, and of 0.
            sides = (outside, 0) if number == 0 else (0, outside)
            answer = graph.constant(bool(OPERATORS[operator].meaning(*sides)))
            return graph.copy(graph.spread(answer, result.shape), BOOL, result.layout)
        if family is Family.COMPARISON and may_not_fit(node, dtype):
            wide = (x if x.dtype is U64 else graph.cast(x, I64) for x in nodes)
            return graph.apply(operator, *wide)
        if family is not Family.SELECT:  # that is up to `where`
            check_fits(node, dtype)
    return result


def cast(x: Node, dtype: DType) -> Node:
    return context.graph().cast(x, dtype)


def _promote(operator: str, *operands: Node) -> list[Node]:
    """The operands in the dtypes that an operator would take them in."""
    taken, _ = promotion.resolve(operator, tuple(x.dtype for x in operands), context.graph().policy)
    for operand, dtype in zip(operands, taken, strict=True):
        check_fits(operand, dtype)
    return list(map(cast, operands, taken))


def without_bfloat16(dtype: DType) -> DType:
    """Give float32 for bfloat16, as the functions do that NumPy has no bfloat16 loop for."""
    return F32 if dtype is BF16 else dtype


def _truth(x: Node) -> Node:
    return cast(x, BOOL)


def _refuse_bools(name: str, x: Node) -> Node:
    if x.dtype.is_bool:
        raise InvalidTypeError(f"{name} is not defined for bool; cast to an integer first")
    return x


def _unary_plus(x: Node) -> Node:
    return x if installed_numpy.POSITIVE_TAKES_BOOLS else _refuse_bools("positive", x)


def _power(base: Node, exponent: Node) -> Node:
    result = apply("pow", base, exponent)
    if not result.dtype.is_inexact:
        return result
    for number, short_cut in _POWER_SHORT_CUTS.items():
        if surely(eq, exponent, number):
            return short_cut(cast(base, result.dtype))
    return result


# NumPy's own, by exponent. They are correctly rounded.
_POWER_SHORT_CUTS: dict[float, Callable[[Node], Node]] = {
    2: lambda x: apply("mul", x, x),
    0.5: lambda x: apply("sqrt", x),
    -1: lambda x: apply("div", 1, x),
}


def _square(x: Node) -> Node:
    x = cast(x, I8) if x.dtype.is_bool else x
    return apply("mul", x, x)


def _reciprocal(x: Node) -> Node:
    if x.dtype.is_inexact:
        return apply("div", 1, x)
    x = cast(x, I8) if x.dtype.is_bool else x
    return apply("select", apply("eq", apply("abs", x), 1), x, 0)


def _sign(x: Node) -> Node:
    positive = apply("select", apply("gt", _refuse_bools("sign", x), 0), 1, x)
    if x.dtype.kind == "uint":
        return positive
    # ml_dtypes keeps the sign of a zero, and NumPy drops it.
    keeps_zero = x.dtype is BF16
    rest = positive if keeps_zero else apply("select", apply("eq", x, 0), 0, positive)
    return apply("select", apply("lt", x, 0), -1, rest)


def _pick_number(operator: str, a: Node, b: Node) -> Node:
    a, b = _promote(operator, a, b)
    either = apply("select", apply("ne", b, b), a, apply(operator, a, b))
    return apply("select", apply("ne", a, a), b, either)


def _magnitude(x: Node) -> Node:
    return apply("abs", cast(x, x.dtype if x.dtype.is_float else F32))


def _bit_count(x: Node) -> Node:
    """Count the magnitude's bits, by adding neighbouring fields, twice as wide at each step."""
    graph, width = context.graph(), 1
    count = graph.cast(apply("abs", x), dtypes.unsigned(x.dtype.bits))
    while width < x.dtype.bits:
        low = int(count.dtype.highest) // (2**width + 1)
        high = apply("and", apply("shr", count, width), low)
        count, width = apply("add", apply("and", count, low), high), 2 * width
    return graph.cast(count, dtypes.U8)


# The ufuncs that are one operator each.
OPERATOR_OF = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "negative": "neg",
    "floor_divide": "floordiv",
    "remainder": "mod",
    "absolute": "abs",
    "maximum": "max",
    "minimum": "min",
    "left_shift": "shl",
    "right_shift": "shr",
    "bitwise_and": "and",
    "bitwise_or": "or",
    "bitwise_xor": "xor",
    "invert": "not",
    "equal": "eq",
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "arcsin": "asin",
    "arccos": "acos",
    "arctan": "atan",
    "arctan2": "atan2",
    **{name: name for name in ("fmod", "floor", "ceil", "trunc", "rint", "copysign", "sqrt")},
    **{name: name for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p")},
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "hypot")},
}

UFUNCS: dict[str, Callable[..., Node]] = {
    **{name: functools.partial(apply, operator) for name, operator in OPERATOR_OF.items()},
    "power": _power,
    "square": _square,
    "reciprocal": _reciprocal,
    "sign": _sign,
    "positive": _unary_plus,
    "conjugate": lambda x: x,
    "bitwise_count": _bit_count,
    "fmax": functools.partial(_pick_number, "max"),
    "fmin": functools.partial(_pick_number, "min"),
    "logical_and": lambda a, b: apply("and", _truth(a), _truth(b)),
    "logical_or": lambda a, b: apply("or", _truth(a), _truth(b)),
    "logical_xor": lambda a, b: apply("xor", _truth(a), _truth(b)),
    "logical_not": lambda x: apply("not", _truth(x)),
    "isnan": lambda x: apply("ne", x, x),
    "isinf": lambda x: apply("eq", _magnitude(x), math.inf),
    "isfinite": lambda x: apply("lt", _magnitude(x), math.inf),
    "signbit": lambda x: apply("lt", apply("copysign", 1.0, x) if x.dtype.is_float else x, 0),
}

# SciPy's.
SPECIAL_UFUNCS: dict[str, Callable[..., Node]] = {
    "erf": functools.partial(apply, "erf"),
    "erfc": functools.partial(apply, "erfc"),
    "gammaln": lambda x: apply("select", apply("eq", x, -np.inf), x, apply("lgamma", x)),
    # With `1 + exp(-x)`, the error would reach 3.8 ulp.
    "expit": lambda x: apply("div", 1, apply("add", 2, apply("expm1", apply("neg", x)))),
}


# These follow no operator's promotion. Their operands arrive in the dtypes of the ufunc's own loop.
TYPED_BY_LOOP = frozenset({"conjugate", "bitwise_count", *SPECIAL_UFUNCS})


def deliver(node: Node, out: Any, casting: Any = "same_kind", where: Any = True) -> TracedArray:
    """A result as a new array, or else written into `out`."""
    if out is None or (isinstance(out, TracedArray) and out.is_scalar):
        return TracedArray.holding(node)
    if not isinstance(out, TracedArray):
        raise UnsupportedError(
            "a result cannot be written into an array that the compiled function does not know; "
            "make that array with np.zeros or np.empty, or write `a = a + b` for `a += b`"
        )
    if not np.can_cast(node.dtype.numpy, out.dtype, casting):
        raise InvalidTypeError(
            f"cannot cast the result from {node.dtype.numpy} to {out.dtype} with casting rule "
            f"{casting!r}; convert it with astype"
        )
    graph = context.graph()
    promotion.check_implicit_cast("the assignment", node.dtype, out.element, graph.policy)
    if node.shape != out.extents:
        node = TracedArray.holding(node).read(out.extents)
    if where is not True:
        mask = filling(where, out.extents, BOOL)
        node = apply("select", mask, graph.cast(node, out.element), out.read())
    out.write(node)
    return out


def deliver_like(node: Node, out: Any, like: TracedArray) -> TracedArray:
    """Deliver a result. If that is a new array, it has the byte order of `like`."""
    return deliver(node, None).in_byte_order(like.dtype) if out is None else deliver(node, out)


@implements(np.where)
def where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return FUNCTIONS[np.nonzero](as_array(condition))
    if len(choices) != 2:
        raise InvalidValueError("either both or neither of x and y should be given")
    mask, chosen, otherwise = broadcast_nodes(condition, *choices)
    result = apply("select", _truth(mask), chosen, otherwise)
    if installed_numpy.WHERE_CHECKS_INTS:
        for choice in (chosen, otherwise):
            check_fits(choice, result.dtype)
    return TracedArray.holding(result, False)


@implements(np.clip, method="clip")
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> TracedArray:
    graph = context.graph()
    given = {"max": min if a_min is None else a_min, "min": max if a_max is None else a_max}
    given = {operator: bound for operator, bound in given.items() if bound is not None}
    x, *nodes = broadcast_nodes(as_array(a), *given.values())
    bounds = {}
    for operator, bound in zip(given, nodes, strict=True):
        # A Python int beyond the dtype's range on its own side bounds nothing.
        outside = python_int_outside(bound, x.dtype)
        if may_not_fit(bound, x.dtype):
            end = (
                builtins.max(x.dtype.lowest, I64.lowest)
                if operator == "max"
                else builtins.min(x.dtype.highest, I64.highest)
            )
            bound = graph.cast(apply(operator, graph.cast(bound, I64), end), dtypes.WEAK_INT)
        if not outside or (outside > 0) == (operator == "max"):
            bounds[operator] = bound
    if len(bounds) == 2:
        dtype = promotion.common_dtype([n.dtype for n in (x, *bounds.values())], graph.policy)
        x = graph.cast(x, without_bfloat16(dtype))
    for operator, bound in bounds.items():
        x = apply(operator, x, bound)
    return deliver(x, out)


@implements(np.round, np.around, method="round")
def round_(a: Any, decimals: Any = 0, out: Any = None) -> TracedArray:
    array, digits = as_array(a), int(decimals)
    graph, x = context.graph(), array.read()
    if x.dtype.is_integer and digits >= 0:
        is_kept = out is None and not installed_numpy.ROUND_COPIES_INTEGERS
        return array if is_kept else deliver_like(x, out, array)
    if x.dtype.is_complex:
        parts = (round_(part, digits).read() for part in (array.real, array.imag))
        return deliver(apply("complex", *parts), out)
    if digits == 0:
        return deliver(apply("rint", x), out)
    there, back = ("mul", "div") if digits > 0 else ("div", "mul")
    scale = 10.0 ** min(abs(digits), 308)
    rounded = apply(back, apply("rint", apply(there, _refuse_bools("round", x), scale)), scale)
    return deliver_like(graph.cast(rounded, dtypes.strong(x.dtype)), out, array)
