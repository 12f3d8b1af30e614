"""Python numbers that only the running program has: loop variables, and what comes of them.

An int is followed by the index algebra for as long as it can be, so that bounds can be proved.
The program has its low 64 bits. Where its span leaves room for more, a flag says whether there are
any, and the first use that needs them raises OverflowError. A mask needs none, so hashes are free.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from loopcast._symbolic import context, python_errors, refusals, scalars
from loopcast._symbolic.array import METHODS, TracedArray, implements, refused_branch
from loopcast._symbolic.guards import RUN_TIME_ONLY
from loopcast._symbolic.python_errors import OUTGROWN
from loopcast._symbolic.scalars import Scalar, Size
from loopcast._symbolic.spans import Span
from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import (
    BOOL,
    C128,
    F64,
    I64,
    U64,
    WEAK_COMPLEX,
    WEAK_FLOAT,
    WEAK_INT,
    DType,
)
from loopcast.codegen.errors import (
    DivisionByZeroError,
    IntegerOverflowError,
    InvalidTypeError,
    InvalidValueError,
    UnsupportedError,
)
from loopcast.codegen.graph.nodes import Node
from loopcast.codegen.index import HARMLESS_WRAP, Index, atom_count, maximum, minimum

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
MOST_ATOMS = 16
_PYTHON_DTYPES = {bool: BOOL, int: WEAK_INT, float: WEAK_FLOAT, complex: WEAK_COMPLEX}
_KEEP_BOOLS = (operator.and_, operator.or_, operator.xor)
# The low bits of their results depend only on those of the operands, and on a count or exponent.
_MODULAR = (
    *(operator.add, operator.sub, operator.mul, operator.neg, operator.pos, operator.invert),
    *(operator.lshift, operator.pow, *_KEEP_BOOLS),
)
COMPARING = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)
_ON_COMPLEX = (
    *(operator.add, operator.sub, operator.mul, operator.truediv, operator.pow),
    *(operator.neg, operator.pos, operator.abs, operator.eq, operator.ne),
)
# A float64 holds every int up to here.
EXACT_IN_FLOAT = 2**53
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
    **{
        f: lambda x, name=f.__name__: TracedArray.holding(context.graph().apply(name, x.read()))
        for f in (math.erf, math.erfc, math.lgamma, math.gamma)
    },
}
_TO_INT: dict[object, np.ufunc] = {
    math.floor: np.floor,
    math.ceil: np.ceil,
    math.trunc: np.trunc,
    int: np.trunc,
    round: np.rint,
}


class RunTimeNumber(Scalar):
    """It is an index, or else a scalar array of bool, int64, float64 or complex128."""

    is_known = False

    def __init__(
        self, value: Index | TracedArray, span: Span | None = None, overflowed: Any = False
    ) -> None:
        """For an int: what holds its true value, and whether that is not the int64 `value`."""
        self._trace, self.name = context.current(), ""
        span = span or Span.of(I64)
        if isinstance(value, TracedArray) and value.element is I64 and context.scope().has_values:
            value = value.as_index("a number")
            if overflowed is False:
                context.guards().bound(value, span)
        self.value, self.overflowed = value, overflowed
        if isinstance(value, Index) and overflowed is False:
            span = span.within(context.guards().span(value))
        self.span = span
        self.example = 0 if isinstance(value, Index) else value.dtype.type(0).item()
        self._trace.run_time_bools += type(self.example) is bool
        # For a comparison: what is nonnegative where it is false, and where it is true.
        self.facts: tuple[list[Index], list[Index]] = ([], [])
        # For a `not`: its operand.
        self.opposite: Any = None

    def pin(self, *_: object) -> NoReturn:
        raise refusals.remember(UnsupportedError(RUN_TIME_ONLY))

    evaluate = __int__ = pin  # type: ignore[assignment]

    def __bool__(self) -> NoReturn:
        raise refused_branch()

    def __repr__(self) -> str:
        return f"<run-time {type(self.example).__name__}>"

    @property
    def real(self) -> Any:
        if scalars.is_complex(self):
            return RunTimeNumber(self.as_array().real)
        return _operate(operator.pos, [self])

    @property
    def imag(self) -> Any:
        if scalars.is_complex(self):
            return RunTimeNumber(self.as_array().imag)
        return 0.0 if type(self.example) is float else 0

    def conjugate(self) -> Any:
        return RunTimeNumber(self.as_array().conj()) if scalars.is_complex(self) else self.real

    def exact(self) -> RunTimeNumber:
        """For a use that needs all of it, as an int64."""
        if self.overflowed is False:
            return self
        scope = context.scope()
        scope.refuse(self.overflowed.read(), OUTGROWN, IntegerOverflowError, guards_memory=True)
        exact = RunTimeNumber(self.value, self.span.within(Span.of(I64)))
        # So that a loop which has tested it need not carry the flag round.
        scope.set_in_this_block(self, span=exact.span, overflowed=False)
        return exact

    def node(self) -> Node:
        graph, value = context.current(self._trace).graph, self.exact().value
        if isinstance(value, Index):
            return graph.size(value)
        return graph.cast(value.read(), dtypes.of_number(self.example))

    def as_array(self) -> TracedArray:
        return low_bits(self.exact()) if type(self.example) is int else self.value  # type: ignore[return-value]

    def as_index(self, role: str) -> Index:
        if type(self.example) is not int:
            raise InvalidTypeError(
                f"{role} must be an integer, not a {type(self.example).__name__}"
            )
        # So small an excess wraps to a number that no array reaches, and so needs no test.
        is_harmless = role == "an index" and self.span.magnitude <= HARMLESS_WRAP
        number = self if is_harmless else self.exact()
        if isinstance(number.value, Index):
            return number.value
        index = number.value.as_index(role)
        if number.overflowed is False:
            context.guards().bound(index, number.span)
        return index

    @staticmethod
    def compute(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        if isinstance(function, np.ufunc):
            return METHODS["__array_ufunc__"](function, "__call__", tuple(operands), {})
        if function in _UFUNC_OF:
            return _operate(function, operands)
        if function in _TO_INT or getattr(function, "__self__", None) is math:
            return math_function(function, operands)
        return function(*(x.as_array() if isinstance(x, RunTimeNumber) else x for x in operands))


def python_int(index: Index) -> Any:
    """The Python int that an index is: a constant, a size, or a number of the running program."""
    if not context.guards().is_known(index):
        return RunTimeNumber(index)
    return Size(index) if index.constant is None else index.constant


def is_run_time(value: object) -> bool:
    return isinstance(value, RunTimeNumber | TracedArray)


def python_dtype(value: Any) -> DType | None:
    """The dtype of a Python number, and None for anything else."""
    example = value.example if isinstance(value, Scalar) else value
    return _PYTHON_DTYPES.get(type(example))


def check_real(value: Any, dtype: DType) -> None:
    """Python, unlike NumPy, never drops an imaginary part."""
    if python_dtype(value) is WEAK_COMPLEX and not (dtype.is_complex or dtype.is_bool):
        raise InvalidTypeError("a complex number is not a real one; take its .real, or abs()")


def converted(value: Any, dtype: DType) -> TracedArray:
    """A number or a one-element array, as a scalar of a dtype."""
    graph = context.graph()
    check_real(value, dtype)
    if is_unsigned(value) and dtype is not I64:
        node = low_bits(value).astype(np.uint64).read()
    elif isinstance(value, TracedArray):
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
    if a.element.is_integer:
        return from_low_bits(converted(a, I64), Span.of(a.element))
    wide = C128 if a.element.is_complex else BOOL if a.element.is_bool else F64
    return RunTimeNumber(converted(a, wide))


# Ints


def known_index(value: Any) -> Index | None:
    """The index that a Python int is, if finding it costs nothing."""
    return _polynomial(value) if overflow_of(value) is False else None


def _polynomial(value: Any) -> Index | None:
    if isinstance(value, RunTimeNumber):
        return value.value if isinstance(value.value, Index) else None
    is_index = isinstance(value, Size) or (type(value) is int and abs(value) <= I64.highest)
    return scalars.as_index(value, "an operand") if is_index else None


def _pin_if_huge(number: Any) -> Any:
    """A number that the call decides is a constant of the trace if it is beyond int64."""
    is_argument = isinstance(number, Scalar) and number.is_known and not isinstance(number, Size)
    is_huge = is_argument and type(number.example) is int and not abs(number) <= I64.highest
    return number.pin() if is_huge else number


def span_of(number: Any, asks_sign: bool = False) -> Span:
    """Of a Python int or bool. Asking for the sign of an argument costs a guard."""
    if python_dtype(number) is BOOL:
        return Span(int(number), int(number)) if type(number) is bool else Span(0, 1)
    if isinstance(number := _pin_if_huge(number), int):
        return Span(number, number)
    if isinstance(number, RunTimeNumber):
        return number.span
    span = Span.of(I64)
    if isinstance(number, Size):
        span = context.guards().span(number.index).within(span)
    return span.within(Span(0, math.inf)) if asks_sign and number >= 0 else span


def is_unsigned(number: Any) -> bool:
    return isinstance(number, RunTimeNumber) and number.span.is_unsigned


def wrapped(number: int) -> int:
    return int(I64.round(number))


def low_bits(number: Any) -> TracedArray:
    """Of a Python int or bool, as an int64."""
    graph, number = context.graph(), _pin_if_huge(number)
    if isinstance(number, RunTimeNumber):
        if isinstance(number.value, Index):
            return TracedArray.holding(graph.copy(graph.size(number.value), I64))
        return number.value if number.value.element is I64 else converted(number.value, I64)
    return converted(wrapped(number) if isinstance(number, int) else number, I64)


def overflow_of(number: Any) -> Any:
    """Whether a Python number is an int beyond int64: a bool, or a traced scalar of one."""
    if isinstance(number, RunTimeNumber):
        return number.overflowed
    return type(number := _pin_if_huge(number)) is int and wrapped(number) != number


def from_low_bits(
    bits: Index | TracedArray, span: Span, overflowed: Callable[[], Any] = lambda: False
) -> RunTimeNumber:
    """`overflowed` is asked only if the span leaves that open."""
    if span.fits(I64) or not context.current().is_checked:
        return RunTimeNumber(bits, span.within(Span.of(I64)))
    if span.fits(U64):
        return RunTimeNumber(bits, span, low_bits(RunTimeNumber(bits, span, True)) < 0)
    flag = overflowed()
    return RunTimeNumber(bits, span, converted(flag, BOOL) if flag is True else flag)


def _either(*flags: Any) -> Any:
    possible = [flag for flag in flags if flag is not False]
    return functools.reduce(operator.or_, possible) if possible else False


def _require_exact(number: Any) -> Any:
    return number.exact() if isinstance(number, RunTimeNumber) else number


def _operate(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    kinds = list(map(python_dtype, operands))
    if None in kinds:
        return RunTimeNumber.compute(_UFUNC_OF[function], operands)
    operands = list(map(_pin_if_huge, operands))
    if WEAK_COMPLEX in kinds and function not in _ON_COMPLEX:
        raise InvalidTypeError(f"{function.__name__} is not defined for Python's complex numbers")
    if function in _DIVISIONS:
        _check_divisor(operands[1])
    if WEAK_COMPLEX in kinds:
        return _on_complex(function, operands)
    is_reciprocal = function is operator.pow and type(operands[1]) is int and operands[1] < 0
    if WEAK_FLOAT in kinds or function is operator.truediv or is_reciprocal:
        return _on_floats(function, operands)
    if function in _KEEP_BOOLS and WEAK_INT not in kinds:
        return RunTimeNumber(RunTimeNumber.compute(_UFUNC_OF[function], operands))
    if function in COMPARING:
        return _compare(function, *operands)
    divisor = operands[-1]
    is_mask = type(divisor) is int and divisor > 0 and divisor.bit_count() == 1
    if function is operator.mod and is_mask and None in map(known_index, operands):
        return _apply_to_low_bits(operator.and_, [operands[0], divisor - 1])
    if function in (operator.lshift, operator.rshift, operator.pow):
        operands[1] = _count(function, operands[1])
    return (_apply_to_low_bits if function in _MODULAR else _apply_to_all_bits)(function, operands)


def _check_divisor(divisor: Any) -> None:
    if (is_zero := divisor == 0) is not False:
        failed = is_zero if is_zero is True else converted(is_zero, BOOL)
        python_errors.fail_if(failed, "division by zero", DivisionByZeroError)


def _count(function: object, count: Any) -> Any:
    """A shift's count or an exponent, which has to be nonnegative."""
    if (is_negative := count < 0) is False:
        return _require_exact(count)
    cause = "negative shift count"
    if function is operator.pow:
        cause = "an int to a negative power would be a float; write the base as a float"
    failed = is_negative if is_negative is True else converted(is_negative, BOOL)
    python_errors.fail_if(failed, cause, InvalidValueError)
    return 0 if is_negative is True else _require_exact(count)


def _apply_to_low_bits(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    spans = [span_of(x, asks_sign=function in _KEEP_BOOLS) for x in operands]
    span, bits = function(*spans), _on_indices(function, operands)
    guards, flags = context.guards(), list(map(overflow_of, operands))
    if bits is not None and all(flag is False for flag in flags):
        if guards.is_known(bits):
            return python_int(bits)
        span = span.within(guards.span(bits))
        # The branches around it may say more than the spans do.
        if span.low < I64.lowest and guards.proves(bits):
            span = span.within(Span(0, math.inf))
        if span.high > I64.highest and guards.proves(int(I64.highest) - bits):
            span = span.within(Span(-math.inf, I64.highest))
    lows = functools.cache(lambda: list(map(low_bits, operands)))
    result = functools.cache(lambda: _UFUNC_OF[function](*lows()))

    def overflowed() -> Any:
        if function is not operator.and_:
            return _either(*flags, python_errors.has_wrapped(function, lows(), spans, result()))
        # An operand that is nonnegative, and all there, clears the other's upper bits.
        pairs = ((flags[0], flags[1], lows()[1]), (flags[1], flags[0], lows()[0]))
        return _either(
            *(own & _either(other, x < 0) for own, other, x in pairs if own is not False)
        )

    return from_low_bits(result() if bits is None else bits, span, overflowed)


def _apply_to_all_bits(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """An operator that needs every bit of its operands."""
    if (unsigned := _as_unsigned(operands)) is not None:
        span = function(*map(span_of, operands))
        return from_low_bits(converted(_UFUNC_OF[function](*unsigned), I64), span)
    operands = list(map(_require_exact, operands))
    spans = list(map(span_of, operands))
    span = function(*spans)
    if span.fits(I64) and (index := _on_indices(function, operands)) is not None:
        return (
            RunTimeNumber(index, span)
            if not context.guards().is_known(index)
            else python_int(index)
        )
    arrays = [converted(x, I64) if python_dtype(x) is BOOL else x for x in operands]
    result = RunTimeNumber.compute(_UFUNC_OF[function], arrays)
    lows = (low_bits(x) for x in operands)
    return from_low_bits(
        result, span, lambda: python_errors.has_wrapped(function, [*lows], spans, result)
    )


def _as_unsigned(operands: Sequence[Any]) -> list[Any] | None:
    """As uint64 scalars, if one needs that and all fit."""
    if all(span_of(x).fits(I64) for x in operands):
        return None
    if not all(span_of(x, asks_sign=True).fits(U64) for x in operands):
        return None
    return [low_bits(x).astype(np.uint64) for x in operands]


def _compare(function: Callable[..., Any], a: Any, b: Any) -> Any:
    gap = span_of(a) - span_of(b)
    signs = {(end > 0) - (end < 0) for end in (gap.low, gap.high, min(max(0, gap.low), gap.high))}
    if len(answers := {function(sign, 0) for sign in signs}) == 1:
        return answers.pop()
    if (unsigned := _as_unsigned([a, b])) is not None:
        return RunTimeNumber(_UFUNC_OF[function](*unsigned))
    if any(isinstance(x, RunTimeNumber) and x.overflowed is not False for x in (a, b)):
        return _compare(function, _require_exact(a), _require_exact(b))
    facts: tuple[list[Index], list[Index]] = ([], [])
    if (i := known_index(a)) is not None and (j := known_index(b)) is not None:
        facts = _facts(function, i, j)
        # A comparison is decided if what follows from one answer is impossible.
        for answer, implied in enumerate(facts):
            if any(context.guards().proves(-fact - 1) for fact in implied):
                return not answer
    operands = [converted(x, I64) if python_dtype(x) is BOOL else x for x in (a, b)]
    result = RunTimeNumber(RunTimeNumber.compute(_UFUNC_OF[function], operands))
    result.facts = facts
    return result


def _on_indices(function: object, operands: Sequence[Any]) -> Index | None:
    indices = [index for index in map(_polynomial, operands) if index is not None]
    if len(indices) < len(operands):
        return None
    a, b = indices[0], indices[-1]
    if len(indices) == 1:
        return {operator.neg: -a, operator.pos: a, operator.abs: maximum(a, -a)}.get(function)  # type: ignore[call-overload,no-any-return]
    divides = function in (operator.floordiv, operator.mod) and context.guards().proves(b - 1)
    if divides or function in (operator.add, operator.sub, operator.mul):
        result: Index = function(a, b)  # type: ignore[operator]
        # The factors of a hash would soon outgrow the constants of the generated code.
        is_small = all(abs(c) < 2**31 for c in result.terms.values())
        return result if is_small and atom_count(result) <= MOST_ATOMS else None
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
    return [-gaps[function] - 1], [gaps[function]]


# Floats


def may_round(number: Any) -> bool:
    """Whether it is a Python int that a float64 may not hold."""
    if python_dtype(number) is not WEAK_INT:
        return False
    span = span_of(number)
    return not (span.magnitude <= EXACT_IN_FLOAT or span.is_counted)


def _on_floats(function: Callable[..., Any], operands: Sequence[Any]) -> RunTimeNumber:
    if function in (*_KEEP_BOOLS, operator.lshift, operator.rshift, operator.invert):
        raise InvalidTypeError("a float has no bits to shift or mask; convert it with int()")
    floats = [float(x) if isinstance(x, int | float) else converted(x, F64) for x in operands]
    result = _UFUNC_OF[function](*floats)
    if function is operator.pow:
        python_errors.check_power(converted(floats[0], F64), floats[1], result, DivisionByZeroError)
    for place, number in enumerate(operands if function in COMPARING else ()):
        x = floats[1 - place]
        is_small = isinstance(x, float) and not EXACT_IN_FLOAT <= abs(x) < math.inf
        if may_round(number) and not is_small:
            # Python compares the int itself. Where it rounds to the float, that is a whole number.
            dtype = U64 if span_of(number).is_unsigned else I64
            pair: Any = converted(number, dtype), converted(converted(x, F64), dtype)
            ordered = slice(None, None, -1 if place else 1)
            sides = (1, 0) if place else (0, 1)
            is_beyond = converted(x, F64) >= float(dtype.highest + 1)
            tie = np.where(is_beyond, function(*sides), function(*pair[ordered]))
            result = np.where(floats[0] == floats[1], tie, result)[()]
    return RunTimeNumber(result)


def _on_complex(function: Callable[..., Any], operands: Sequence[Any]) -> RunTimeNumber:
    # A constant exponent has to stay one, so that it is multiplied out.
    numbers: list[Any] = [x if type(x) in (int, float) else converted(x, C128) for x in operands]
    result = _UFUNC_OF[function](*numbers)
    if function in (operator.pow, operator.abs):
        python_errors.check_complex(function, [converted(x, C128) for x in operands], result)
    return RunTimeNumber(result)


def math_function(function: Any, operands: Sequence[Any]) -> Any:
    """One of `math`'s functions, `int` or `round`."""
    if function in _TO_INT:
        x, *digits = operands
        if digits:
            raise UnsupportedError("round with digits is not supported; use np.round")
        return _whole_part(x, _TO_INT[function])
    if function not in _MATH:
        raise UnsupportedError(f"math.{function.__name__} is not supported; use other functions")
    if function is math.log and len(operands) == 2:
        return operator.truediv(*(math_function(math.log, [x]) for x in operands))
    floats: list[Any] = [converted(x, F64) for x in operands]
    python_errors.check_arguments(function, *floats)
    result = _MATH[function](*floats)
    if function is math.pow:
        exponent = operands[1] if isinstance(operands[1], int | float) else floats[1]
        python_errors.check_power(floats[0], exponent, result, InvalidValueError)
    return RunTimeNumber(result)


def _whole_part(x: Any, rounding: np.ufunc) -> Any:
    if python_dtype(x) is WEAK_INT:
        return x
    dtype = x.element if isinstance(x, TracedArray) else python_dtype(x)
    if dtype is not None and not dtype.is_inexact:
        return from_low_bits(converted(x, I64), Span.of(dtype))
    whole = converted(x, F64)
    if rounding is not np.trunc:  # which the cast does anyway
        whole = rounding(whole)
    python_errors.check_truncation(whole, I64, "the float is infinite, or beyond a 64-bit int")
    return RunTimeNumber(converted(whole, I64))


implements(method="__round__")(lambda a: math_function(round, [a]))


def room_in(dtype: DType, index: Index) -> Index:
    """Nonnegative where an integer dtype holds the index."""
    return minimum(index - int(dtype.lowest), int(dtype.highest) - index)
