"""What each reduction means: its identity, and how two partial results combine.

`argmax` and `argmin` reduce a value and its position together. They pick the first NaN, or else
the first of equal extremes, whatever the order in which lanes are combined.
"""

from __future__ import annotations

from collections.abc import Sequence

from loopcast.codegen.dtypes import DType, Number
from loopcast.codegen.ir.builder import Builder
from loopcast.codegen.ir.expr import Expr, select
from loopcast.codegen.ir.nodes import Value

# Each of these is also the elementwise operator that combines two partial results.
SIMPLE = ("add", "mul", "max", "min", "and", "or")
# These map to the reducer that finds their value.
POSITIONAL = {"argmax": "max", "argmin": "min"}


def identity(reducer: str, dtypes: Sequence[DType]) -> list[Number]:
    dtype = dtypes[0]
    if reducer in POSITIONAL:
        return [*identity(POSITIONAL[reducer], [dtype]), dtypes[1].highest]
    numbers = {"add": 0, "or": 0, "mul": 1, "and": -1, "max": dtype.lowest, "min": dtype.highest}
    return [dtype.round(numbers[reducer])]


def scan_identity(builder: Builder, reducer: str, dtype: DType) -> Value:
    """The identity of a scan. For a float sum it is -0.0, which leaves both zeros as they are."""
    is_sum = reducer == "add" and dtype.is_float
    return builder.const(-0.0 if is_sum else identity(reducer, [dtype])[0], dtype)


def identity_values(builder: Builder, reducer: str, like: Sequence[Value]) -> list[Value]:
    dtypes = [value.dtype for value in like]
    return list(map(builder.const, identity(reducer, dtypes), dtypes))


def combine(
    builder: Builder, reducer: str, first: Sequence[Value], second: Sequence[Value]
) -> list[Value]:
    if reducer in SIMPLE:
        return [builder.apply(reducer, first[0], second[0])]
    a, a_at, b, b_at = (Expr(builder, value) for value in (*first, *second))
    beats, earlier = b > a if reducer == "argmax" else b < a, b_at < a_at
    wins = beats | (b.eq(a) & earlier)
    if a.dtype.is_float:
        wins = wins | (b.is_nan() & (a.eq(a) | earlier))
    return [select(wins, b, a).value, select(wins, b_at, a_at).value]


def combine_in_order(
    builder: Builder, reducer: str, first: Sequence[Value], second: Sequence[Value]
) -> list[Value]:
    """`argmax` or `argmin` where the second position is the later one, and so loses every tie."""
    a, a_at, b, b_at = (Expr(builder, value) for value in (*first, *second))
    wins = ~(b <= a if reducer == "argmax" else b >= a)
    if a.dtype.is_float:
        wins &= a.eq(a)
    return [select(wins, b, a).value, select(wins, b_at, a_at).value]
