"""Python numbers that only the running program has: loop variables, and what comes of them.

An int is followed by the index algebra for as long as it can be, so that bounds can be proved.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from loopcast._trace import context, refusals, scalars
from loopcast._trace.array import TracedArray, implements, refused_branch
from loopcast._trace.guards import RUN_TIME_ONLY
from loopcast._trace.scalars import Scalar, Size
from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import BOOL, F64, I64, WEAK_FLOAT, WEAK_INT, DType
from loopcast.codegen.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from loopcast.codegen.graph.nodes import Node
from loopcast.codegen.index import ZERO, Index, atom_count, maximum, minimum

_UFUNC_OF: dict[object, np.ufunc] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.divide,
    operator.floordiv: np.floor_divide,
    operator.mod: np.mod,
    operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor,
    operator.lshift: np.left_shift,
    operator.rshift: np.right_shift,
    operator.pow: np.power,
    operator.neg: np.negative,
    operator.pos: np.positive,
    operator.invert: np.invert,
    operator.eq: np.equal,
    operator.ne: np.not_equal,
    operator.lt: np.less,
    operator.abs: np.abs,
    operator.le: np.less_equal,
    operator.gt: np.greater,
    operator.ge: np.greater_equal,
}
# A longer index is computed as an ordinary value, or else repeated squaring would never end.
_MOST_ATOMS = 16
_KEEP_BOOLS = (operator.and_, operator.or_, operator.xor)
_SAME_NAME = "sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh hypot fabs fmod"
_MATH: dict[object, Callable[..., Any]] = {
    **{getattr(math, name): getattr(np, name) for name in _SAME_NAME.split()},
    math.asin: np.arcsin,
    math.acos: np.arccos,
    math.atan: np.arctan,
    math.atan2: np.arctan2,
    math.pow: np.power,
    math.copysign: np.copysign,
    math.isnan: np.isnan,
    math.isinf: np.isinf,
    math.isfinite: np.isfinite,
    math.degrees: np.degrees,
    math.radians: np.radians,
    math.erf: lambda x: TracedArray.holding(context.graph().apply("erf", x.read())),
}
_TO_INT: dict[object, np.ufunc] = {
    math.floor: np.floor,
    math.ceil: np.ceil,
    math.trunc: np.trunc,
    int: np.trunc,
    round: np.rint,
}


class RunTimeNumber(Scalar):
    """It is an index, or else the contents of a scalar array of bool, int64 or float64."""

    is_known = False

    def __init__(self, value: Index | TracedArray) -> None:
        self._trace, self.name = context.current(), ""
        if isinstance(value, TracedArray) and value.element is I64 and context.scope().has_values:
            value = value.as_index("a number")
        self.value = value
        self.example = 0 if isinstance(value, Index) else value.dtype.type(0).item()
        # For a comparison: what is nonnegative where it is false, and where it is true.
        self.facts: tuple[list[Index], list[Index]] = ([], [])

    def pin(self, *_: object) -> NoReturn:
        raise refusals.remember(UnsupportedError(RUN_TIME_ONLY))

    evaluate = __int__ = pin

    def __bool__(self) -> NoReturn:
        raise refused_branch()

    def __repr__(self) -> str:
        return f"<run-time {type(self.example).__name__}>"

    def node(self) -> Node:
        graph = context.current(self._trace).graph
        if isinstance(self.value, Index):
            return graph.size(self.value)
        return graph.cast(self.value.read(), dtypes.of_number(self.example))

    def as_array(self) -> TracedArray:
        if isinstance(self.value, TracedArray):
            return self.value
        return TracedArray.holding(context.graph().copy(self.node(), I64))

    def as_index(self, role: str) -> Index:
        if type(self.example) is not int:
            raise InvalidTypeError(
                f"{role} must be an integer, not a {type(self.example).__name__}"
            )
        return self.value if isinstance(self.value, Index) else self.value.as_index(role)

    @staticmethod
    def compute(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        if isinstance(function, np.ufunc):
            return scalars.UFUNC_HANDLER[0](function, "__call__", tuple(operands), {})
        if function in _UFUNC_OF:
            return _operate(function, operands)
        if function in _TO_INT or getattr(function, "__self__", None) is math:
            return math_function(function, operands)
        return function(*(x.as_array() if isinstance(x, RunTimeNumber) else x for x in operands))


def is_run_time(value: object) -> bool:
    return isinstance(value, RunTimeNumber | TracedArray)


def python_dtype(value: Any) -> DType | None:
    """The dtype of a Python number, and None for anything else."""
    example = value.example if isinstance(value, Scalar) else value
    return {bool: BOOL, int: WEAK_INT, float: WEAK_FLOAT}.get(type(example))


def converted(value: Any, dtype: DType) -> TracedArray:
    """A number or a one-element array, as a scalar of a dtype."""
    graph = context.graph()
    if isinstance(value, TracedArray):
        if value.ndim and value.size != 1:
            raise InvalidTypeError(
                "this takes one number, not an array; use NumPy's function for it"
            )
        node = value.reshape(()).read() if value.ndim else value.read()
    else:
        node = (
            value.node() if isinstance(value, Scalar) else graph.constant(np.asarray(value).item())
        )
    return TracedArray.holding(graph.copy(node, dtype))


@implements(method="item")
def item(a: TracedArray) -> RunTimeNumber:
    if a.size != 1:
        raise InvalidValueError("only an array of size 1 can be converted to a Python number")
    if a.element is dtypes.U64:
        raise UnsupportedError("a uint64 may not fit a compiled Python int; use astype(np.int64)")
    return RunTimeNumber(
        converted(a, BOOL if a.element.is_bool else F64 if a.element.is_float else I64)
    )


def known_index(value: Any) -> Index | None:
    """The index that a Python int is, if finding it costs nothing."""
    if isinstance(value, RunTimeNumber):
        return value.value if isinstance(value.value, Index) else None
    is_index = isinstance(value, Size) or (type(value) is int and abs(value) <= I64.highest)
    return scalars.as_index(value, "an operand") if is_index else None


def _operate(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    ufunc, kinds = _UFUNC_OF[function], list(map(python_dtype, operands))
    if None in kinds:
        return RunTimeNumber.compute(ufunc, operands)
    indices = [index for index in map(known_index, operands) if index is not None]
    facts: tuple[list[Index], list[Index]] = ([], [])
    if len(indices) == len(operands):
        if (index := _on_indices(function, *indices)) is not None:
            return scalars.size(index)
        facts = _facts(function, *indices) if len(indices) == 2 else facts
        # A comparison is decided if what follows from one answer is impossible.
        for answer, implied in enumerate(facts):
            if any(context.guards().proves(-fact - 1) for fact in implied):
                return not answer
    if function is operator.pow and type(operands[1]) is int and operands[1] < 0:
        operands = [operands[0], float(operands[1])]
    elif function is operator.pow and WEAK_FLOAT not in kinds and kinds[1] is WEAK_INT:
        cause = "an int to a negative power would be a float; write the base as a float"
        context.scope().require(scalars.as_index(operands[1], "an exponent"), cause)
    if function not in _KEEP_BOOLS:  # Python computes with a bool as an int
        operands = [
            converted(x, I64) if kind is BOOL else x
            for x, kind in zip(operands, kinds, strict=True)
        ]
    result = RunTimeNumber(RunTimeNumber.compute(ufunc, operands))
    result.facts = facts
    return result


def _on_indices(function: object, a: Index, b: Index | None = None) -> Index | None:
    if b is None:
        return {operator.neg: -a, operator.pos: a, operator.abs: maximum(a, -a)}.get(function)  # type: ignore[call-overload,no-any-return]
    divides = function in (operator.floordiv, operator.mod) and context.guards().proves(b - 1)
    if divides or function in (operator.add, operator.sub, operator.mul):
        result: Index = function(a, b)  # type: ignore[operator]
        # A hash wraps, which the index algebra does not.
        is_small = all(abs(c) < 2**31 for c in result.terms.values())
        return result if is_small and atom_count(result) <= _MOST_ATOMS else None
    return None


def _facts(function: object, a: Index, b: Index) -> tuple[list[Index], list[Index]]:
    if function in (operator.eq, operator.ne):
        apart = [gap - 1 for gap in (a - b, b - a) if context.guards().proves(gap)]
        return (apart, [a - b, b - a]) if function is operator.eq else ([a - b, b - a], apart)
    gaps: dict[object, Index] = {
        operator.ge: a - b,
        operator.gt: a - b - 1,
        operator.le: b - a,
        operator.lt: b - a - 1,
    }
    return ([-gaps[function] - 1], [gaps[function]]) if function in gaps else ([], [])


def math_function(function: Any, operands: Sequence[Any]) -> Any:
    """One of `math`'s functions, `int` or `round`. Outside its domain it gives NaN."""
    if function in _TO_INT:
        x, *digits = operands
        if digits:
            raise UnsupportedError("round with digits is not supported; use np.round")
        if python_dtype(x) is WEAK_INT:
            return x
        is_float = (
            x.element.is_float if isinstance(x, TracedArray) else python_dtype(x) is WEAK_FLOAT
        )
        rounds = is_float and _TO_INT[function] is not np.trunc  # which the cast does anyway
        return RunTimeNumber(converted(_TO_INT[function](converted(x, F64)) if rounds else x, I64))
    if function not in _MATH:
        raise UnsupportedError(f"math.{function.__name__} is not supported; use other functions")
    floats: list[Any] = [converted(x, F64) for x in operands]
    if function is math.log and len(floats) == 2:
        return RunTimeNumber(np.log(floats[0]) / np.log(floats[1]))
    return RunTimeNumber(_MATH[function](*floats))


implements(method="__round__")(lambda a: math_function(round, [a]))


def _outgrows(number: Any, other: Any) -> bool:
    """Whether a Python int may not fit the dtype of a narrow NumPy integer."""
    if python_dtype(number) is not WEAK_INT or python_dtype(other):
        return False
    dtype, index = dtypes.from_numpy(other.dtype), known_index(number)
    if not dtype.is_integer or dtype.bits == 64:
        return False
    return index is None or not context.guards().proves(room_in(dtype, index))


def room_in(dtype: DType, index: Index) -> Index:
    """Nonnegative where an integer dtype holds the index."""
    if dtype.bits == 64:
        return index if dtype.lowest == 0 else ZERO
    return minimum(index - int(dtype.lowest), int(dtype.highest) - index)


def extremum(is_max: bool, a: Any, b: Any) -> Any:
    """Python's `max` or `min`: the first, unless the second lies beyond it."""
    if (i := known_index(a)) is not None and (j := known_index(b)) is not None:
        index = maximum(i, j) if is_max else minimum(i, j)
        if atom_count(index) <= _MOST_ATOMS:
            return scalars.size(index)
    beyond = b > a if is_max else b < a
    if isinstance(beyond, bool | np.bool_):
        return b if beyond else a
    chosen = converted(beyond, BOOL)
    if _outgrows(a, b) or _outgrows(b, a):
        a, b = converted(a, I64), converted(b, I64)
    result = np.where(chosen, b, a)[()]
    return RunTimeNumber(result) if python_dtype(a) and python_dtype(b) else result
