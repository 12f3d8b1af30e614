"""Values whose type depends on the path that the program has taken, as `total` does after
`total = 0.0` and `total += x[i]`.

A mixed value has a choice for each type, and a flag that says whether it is the real one. A wider
choice also holds, converted, any narrower number that is the real one. So wherever an operation
would make that conversion anyway, it takes the wider choice and never looks at a flag.

An optional value has two choices: None, and a value of any kind, which may itself be mixed.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import ml_dtypes
import numpy as np

from loopcast._symbolic import context, refusals, scalars
from loopcast._symbolic.array import TracedArray, refused_branch
from loopcast._symbolic.limits import elements
from loopcast._symbolic.operands import number_node
from loopcast._symbolic.operators import BINARY, COMPARISONS, UNARY
from loopcast._symbolic.run_time import (
    MOST_ATOMS,
    RunTimeNumber,
    converted,
    from_low_bits,
    known_index,
    low_bits,
    overflow_of,
    python_dtype,
    python_int,
    span_of,
    wrapped,
)
from loopcast.codegen import dtypes, promotion
from loopcast.codegen.dtypes import BOOL, F64, I64, WEAK_FLOAT, WEAK_INT, DType
from loopcast.codegen.graph.layout import Shape
from loopcast.codegen.index import atom_count, maximum, minimum
from loopcast.codegen.ir.folding import holds
from loopcast.codegen.promotion import Policy

Truth = bool | RunTimeNumber


def negation(value: Truth) -> Truth:
    if isinstance(value, bool):
        return not value
    result: RunTimeNumber = value ^ True  # type: ignore[operator]
    result.facts, result.opposite = value.facts[::-1], value
    return result


class Variant(NamedTuple):
    """The type of a number or an array."""

    dtype: DType
    is_python: bool = False
    # None for a number.
    shape: Shape | None = None
    # For the choices of an optional value, which have no dtype or shape of their own.
    text: str = ""

    @property
    def category(self) -> int:
        return self.dtype.category

    @property
    def rank(self) -> tuple[object, ...]:
        """Narrow ones sort first."""
        dimensions = -1 if self.shape is None else len(self.shape)
        return dimensions, not self.is_python, self.category, self.dtype.bits, self.dtype.name

    def __str__(self) -> str:
        if self.text:
            return self.text
        name = dtypes.strong(self.dtype).numpy.name
        if self.is_python:
            return f"a Python {name.rstrip('12468')}"
        return f"a NumPy {name}" if self.shape is None else f"an array of {name}"

    def absorbs(self, other: Variant) -> bool:
        """Whether a choice of this type also holds the numbers of another."""
        if other.shape is not None or (self.is_python and not other.is_python):
            return False
        if other.is_python:
            return other.category <= self.category
        is_same = other.dtype is self.dtype
        return (
            is_same
            or (self.dtype.part is F64 and other.dtype.is_integer)
            or holds(self.dtype, other.dtype)
        )


# As with arrays, no other choice absorbs them.
_NONE, _PRESENT = (Variant(BOOL, shape=(), text=text) for text in ("None", "not None"))


def variant_of(value: Any) -> Variant | None:
    """None for what is neither a number nor an array."""
    if dtype := python_dtype(value):
        return Variant(dtype, is_python=True)
    if scalars.is_number(value):
        return Variant(dtypes.from_numpy(value.dtype))
    if isinstance(value, TracedArray):
        return Variant(value.element, shape=None if value.is_scalar else value.extents)
    if isinstance(value, np.ndarray):
        shape = tuple(scalars.as_index(size, "a size") for size in value.shape)
        return Variant(dtypes.from_numpy(value.dtype), shape=shape)
    return None


class Choice(NamedTuple):
    flag: Truth
    value: Any


class Mixed(refusals.Refused):
    """Its operators branch, and whatever has not been taught to look at its choices refuses it."""

    def __init__(self, choices: Mapping[Variant, Choice]) -> None:
        self.choices = dict(sorted(choices.items(), key=lambda item: item[0].rank))
        # What will do for taking elements, if a choice is the real one only when all are empty.
        self._for_elements: Any = self
        super().__init__(
            f"this value is {' or '.join(map(str, self.choices))}, depending on the path that the "
            "program takes, which cannot be compiled here; give it one type, with float(), int() "
            "or astype"
        )
        context.current().needs_interpreter = True

    def _interpreter(self) -> context.Interpreter:
        return context.interpreter_for(self) or self._refuse()

    def __bool__(self) -> NoReturn:
        raise refused_branch()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._interpreter().attribute(self, name)

    def __getitem__(self, key: Any) -> Any:
        return self._interpreter().subscript(self, key)

    def __round__(self, *digits: Any) -> Any:
        return self._interpreter().invoke(round, [self, *digits], {})

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return self._interpreter().invoke(function, [*inputs], options)

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: Any) -> Any:
        return self._interpreter().invoke(function, [*args], kwargs)


def _operator(name: str, swapped: bool) -> Callable[..., Any]:
    def method(self: Mixed, *other: Any) -> Any:
        operands = (*other, self) if swapped else (self, *other)
        return self._interpreter().apply(getattr(operator, f"__{name}__"), *operands)

    return method


for _name in BINARY:
    setattr(Mixed, f"__{_name}__", _operator(_name, swapped=False))
    setattr(Mixed, f"__r{_name}__", _operator(_name, swapped=True))
    setattr(Mixed, f"__i{_name}__", _operator(f"i{_name}", swapped=False))
for _name in (*COMPARISONS, *UNARY):
    setattr(Mixed, f"__{_name}__", _operator(_name, swapped=False))


def for_elements(value: Any) -> Any:
    return value._for_elements if isinstance(value, Mixed) else value


def mixed(choices: Mapping[Variant, Choice]) -> Any:
    """A plain value if there is only one choice."""
    return Mixed(choices) if len(choices) > 1 else next(iter(choices.values())).value


def optional(is_none: Truth, value: Any) -> Any:
    """None where a flag is true, and otherwise the value."""
    if isinstance(is_none, bool):
        return None if is_none else value
    context.current().has_optionals = True
    return Mixed({_NONE: Choice(is_none, None), _PRESENT: Choice(negation(is_none), value)})


def is_optional(value: Any) -> bool:
    return isinstance(value, Mixed) and _NONE in value.choices


def split_none(value: Any) -> tuple[Truth, Any]:
    """Whether it is None, and what it is otherwise."""
    if is_optional(value):
        return value.choices[_NONE].flag, value.choices[_PRESENT].value
    return value is None, value


def narrowed(value: Any, truth: Truth, holds: bool) -> Any:
    """The value, on a path that knows the answer to a test. That may be whether it is None."""
    is_none, present = split_none(value)
    while isinstance(truth, RunTimeNumber):
        if truth is is_none:
            return None if holds else present
        truth, holds = truth.opposite, not holds
    return value


def choices_of(value: Any) -> Mapping[Variant, Choice]:
    if isinstance(value, Mixed):
        return value.choices
    variant = variant_of(value)
    return {} if variant is None else {variant: Choice(True, value)}


def mixed_in(value: Any) -> Iterator[Mixed]:
    if isinstance(value, Mixed):
        yield value
    for part in _parts(value):
        yield from mixed_in(part)


def _parts(value: Any) -> Sequence[Any]:
    if isinstance(value, slice):
        return value.start, value.stop, value.step
    if isinstance(value, dict):
        return list(value.values())
    return value if isinstance(value, tuple | list) else ()


def mapped(value: Any, change: Callable[[Mixed], Any]) -> Any:
    """With each mixed value changed, inside tuples, lists, dicts and slices too."""
    if isinstance(value, Mixed):
        return change(value)
    if next(mixed_in(value), None) is None:
        return value
    parts = [mapped(part, change) for part in _parts(value)]
    if isinstance(value, dict):
        return dict(zip(value, parts, strict=True))
    return (
        slice(*parts) if isinstance(value, slice) else getattr(value, "_make", type(value))(parts)
    )


# What a choice holds


def held_by(variant: Variant, value: Any) -> Any:
    """What the choice of a variant has to hold for this value. None if anything will do."""
    choices = choices_of(value)
    if variant in choices:
        return choices[variant].value
    absorbed = [choice for own, choice in choices.items() if variant.absorbs(own)]
    return _selected(absorbed, dtypes.strong(variant.dtype)) if absorbed else None


def _selected(choices: Iterable[Choice], dtype: DType) -> Any:
    """The real one of some numbers, in a dtype."""
    first, *others = choices
    found: Any = _converted(first.value, dtype)
    for flag, number in others:
        found = np.where(flag, _converted(number, dtype), found)[()]
    return found


def _converted(number: Any, dtype: DType) -> TracedArray:
    """With no check: a choice is used in place of a number only where that is known to fit."""
    graph = context.graph()
    if type(number) in (bool, int, float):
        node = graph.constant(
            dtype.round(wrapped(number) if type(number) is int else number), dtype
        )
    elif python_dtype(number) is WEAK_INT:
        node = low_bits(number).read()
    else:
        node = number.read() if isinstance(number, TracedArray) else number_node(number)
    return TracedArray.holding(graph.copy(node, dtype))


def is_exact_in(dtype: DType, number: Any) -> bool:
    """Whether converting a number to a dtype surely keeps its value."""
    dtype, own = dtypes.strong(dtype), variant_of(number)
    assert own is not None
    if dtype.is_complex and not own.dtype.is_complex:
        return is_exact_in(dtype.part, number)
    if own.dtype is WEAK_INT:
        span = span_of(number)
        if not dtype.is_float:
            return dtype.is_integer and span.fits(dtype)
        return span.magnitude <= 2 << int(ml_dtypes.finfo(dtype.numpy).nmant)
    if type(number) is float:
        return dtype.is_float and (number != number or dtype.round(number) == number)
    source = dtypes.strong(own.dtype)
    return source is dtype or holds(dtype, source)


def converts_alike(dtype: DType, number: Any) -> bool:
    """Whether an operation in a dtype would take a number just as a choice holds it."""
    if python_dtype(number) is WEAK_INT:
        return span_of(number).fits(dtype if dtype.is_integer else I64)
    return True


def without(value: Mixed, may_stand_in: Callable[[Variant, Variant, Any], bool]) -> Any:
    """Drop each choice for which one that absorbs it will do.

    The test is given the wide variant, the narrow one and the narrow one's value.
    """
    choices = dict(value.choices)
    for narrow, (flag, number) in value.choices.items():
        others = (wide for wide in reversed(choices) if wide != narrow and wide.absorbs(narrow))
        if wide := next((w for w in others if may_stand_in(w, narrow, number)), None):
            del choices[narrow]
            if len(choices) > 1:
                choices[wide] = choices[wide]._replace(flag=operator.or_(choices[wide].flag, flag))
    return mixed(choices) if len(choices) < len(value.choices) else value


# Uses that need no flag


def by_value(value: Any, keeps_category: bool = False) -> Any:
    """For a use that sees only the value of a number, or also whether it is an integer."""

    def has_value(wide: Variant, narrow: Variant, number: Any) -> bool:
        is_alike = wide.category == narrow.category or not (keeps_category or wide.dtype.is_complex)
        return wide.shape is None and is_alike and is_exact_in(wide.dtype, number)

    return mapped(value, lambda each: without(each, has_value))


def as_arrays(value: Any) -> Any:
    """For a use that makes an array of it, where a Python float is a float64."""

    def is_default(wide: Variant, narrow: Variant, number: Any) -> bool:
        is_alike = wide.shape is None and wide.dtype is dtypes.strong(narrow.dtype)
        return is_alike and converts_alike(wide.dtype, number)

    return mapped(value, lambda each: without(each, is_default))


def common_dtypes(numbers: Any) -> list[Choice]:
    """Each dtype that an array of these nested numbers may have, with the flag for it."""
    found: dict[DType, Any] = {BOOL: True}
    for number in elements(as_arrays(numbers)):
        so_far, found = found, {}
        for (dtype, flag), (own, choice) in itertools.product(
            so_far.items(), choices_of(number).items()
        ):
            common = promotion.common_dtype([dtype, dtypes.strong(own.dtype)], Policy.NUMPY)
            found[common] = found.get(common, False) | (flag & choice.flag)
    return [Choice(flag, dtype) for dtype, flag in found.items()]


def converted_to(dtype: DType, numbers: Any) -> Any:
    """For a dtype that holds the real choice of each mixed number."""
    return mapped(numbers, lambda each: _selected(each.choices.values(), dtype))


def as_stored(value: Any, dtype: DType) -> Any:
    """For assigning it to elements of a dtype."""

    def stores_alike(wide: Variant, narrow: Variant, number: Any) -> bool:
        if wide.shape is None and dtypes.strong(wide.dtype) is dtype:
            return converts_alike(dtype, number)
        # Python's numbers and NumPy's differ in what they do where they do not fit.
        is_safe = not dtype.is_integer or is_exact_in(dtype, number)
        is_safe &= dtype.is_complex or not wide.dtype.is_complex
        return wide.shape is None and is_safe and is_exact_in(wide.dtype, number)

    return mapped(value, lambda each: without(each, stores_alike))


def meeting(value: Any, other: Any) -> Any:
    """For an elementwise operation whose other operand is given."""
    if not isinstance(value, Mixed) or (partner := variant_of(other)) is None:
        return value
    policy = Policy.TORCH if context.current().policy is Policy.TORCH else Policy.NUMPY

    def working(variant: Variant) -> tuple[DType, bool]:
        pair = variant, partner
        # Python computes with a bool as an int, and NumPy does not.
        is_python = variant.is_python and partner.is_python
        zero_dim = [not each.shape for each in pair]
        dtype = promotion.common_dtype([each.dtype for each in pair], policy, zero_dim)
        return dtypes.strong(dtype), is_python

    def computes_alike(wide: Variant, narrow: Variant, number: Any) -> bool:
        dtype, is_python = working(wide)
        if (dtype, is_python) != working(narrow) or (wide.shape not in (None, partner.shape)):
            return False
        if dtype is dtypes.strong(wide.dtype) and not is_python:
            return converts_alike(dtype, number)
        return wide.shape is None and is_exact_in(wide.dtype, number)

    return without(value, computes_alike)


# For Python floats, these give the bits that they give for float64, and never raise.
_SAME_IN_FLOAT64 = frozenset(
    getattr(operator, f"__{name}__")
    for name in ("add", "sub", "mul", "iadd", "isub", "imul", "neg", "lt", "le", "gt", "ge")
)


def in_step(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """An operator on values that are each a known Python number, or else a scalar of one dtype.

    It is done once for each, with no branch, if that leaves the scalar holding the number.
    Otherwise this gives `NotImplemented`.
    """
    options = [list(choices_of(operand).items()) for operand in operands]
    wide = {each[-1][0] for each in options if len(each) > 1}
    if len(wide) != 1 or not all(len(each) in (1, 2) and each[0][0].is_python for each in options):
        return NotImplemented
    [variant], numbers = wide, [each[0][1].value for each in options]
    pairs = [(each[0][0], n) for each, n in zip(options, numbers, strict=True) if len(each) > 1]
    is_held = all(variant.absorbs(own) and converts_alike(variant.dtype, n) for own, n in pairs)
    if variant.is_python or variant.shape is not None or not is_held:
        return NotImplemented
    if all(isinstance(number, int | float) for number in numbers):
        if not _agrees(function, numbers, [len(each) > 1 for each in options], variant.dtype):
            return NotImplemented
    elif not (
        variant.dtype is F64
        and function in _SAME_IN_FLOAT64
        and all(getattr(n, "is_known", True) and is_exact_in(F64, n) for n in numbers)
        and WEAK_FLOAT in map(python_dtype, numbers)
    ):
        return NotImplemented
    flag = functools.reduce(operator.and_, (each[0][1].flag for each in options if len(each) > 1))
    results = function(*numbers), function(*(each[-1][1].value for each in options))
    flags = flag, negation(flag)
    return Mixed({variant_of(r): Choice(f, r) for f, r in zip(flags, results, strict=True)})  # type: ignore[misc]


def _agrees(
    function: Callable[..., Any], numbers: Sequence[Any], are_held: Sequence[bool], dtype: DType
) -> bool:
    """Whether the result for the converted numbers is the converted result for the numbers."""
    try:
        with np.errstate(all="ignore"):
            pairs = zip(numbers, are_held, strict=True)
            scalar = function(*(dtype.numpy.type(n) if is_held else n for n, is_held in pairs))
            number = function(*numbers)
            wide, narrow = variant_of(scalar), variant_of(number)
            if not (wide and narrow and wide.absorbs(narrow)):
                return False
            return bool(type(scalar)(number).tobytes() == scalar.tobytes())
    except (ArithmeticError, TypeError, ValueError):
        return False  # a branch leaves the error to the path that has it


# Results


def as_result(value: Mixed) -> Any:
    """A Python number may come back as a NumPy one that has its value."""

    def is_same_number(wide: Variant, narrow: Variant, number: Any) -> bool:
        is_across = narrow.is_python and not wide.is_python
        return is_across and wide.shape is None and is_exact_in(wide.dtype, number)

    return without(value, is_same_number)


def as_one_dtype(value: Mixed) -> Any:
    """For a result whose type has to be fixed: a dtype that holds each of its numbers."""
    if not isinstance(result := as_result(value), Mixed):
        return result
    own = [dtypes.strong(variant.dtype) for variant in result.choices]
    common = promotion.common_dtype(own, Policy.NUMPY)
    numbers = [choice.value for choice in result.choices.values()]
    has_arrays = any(variant.shape is not None for variant in result.choices)
    if has_arrays or not all(is_exact_in(common, number) for number in numbers):
        result._refuse()
    return _selected(result.choices.values(), common)


def real_choices(value: Mixed) -> list[Choice]:
    """For a use of all of them at once, where an int that is not the real one must not raise."""

    def unless_idle(flag: Truth, number: Any) -> Any:
        if not isinstance(number, RunTimeNumber) or number.overflowed is False:
            return number
        return RunTimeNumber(number.value, number.span, number.overflowed & flag)

    return [Choice(flag, unless_idle(flag, number)) for flag, number in value.choices.values()]


def between(flag: Truth, chosen: Any, otherwise: Any) -> Any:
    """One of two numbers of different types, with no branch."""
    given = {
        variant: Choice(picked, number)
        for picked, number in ((flag, chosen), (negation(flag), otherwise))
        for variant in choices_of(number)
    }
    narrow, wide = sorted(given, key=lambda variant: variant.rank)
    if wide.absorbs(narrow):
        both = _selected([given[narrow], given[wide]], dtypes.strong(wide.dtype))
        given[wide] = given[wide]._replace(value=RunTimeNumber(both) if wide.is_python else both)
    return Mixed(given)


def extremum(is_max: bool, a: Any, b: Any) -> Any:
    """Python's `max` or `min`: the first, unless the second lies beyond it."""
    if (i := known_index(a)) is not None and (j := known_index(b)) is not None:
        index = maximum(i, j) if is_max else minimum(i, j)
        if atom_count(index) <= MOST_ATOMS:
            return python_int(index)
    beyond = b > a if is_max else b < a
    if isinstance(beyond, bool | np.bool_):
        return b if beyond else a
    flag, variant = RunTimeNumber(converted(beyond, BOOL)), variant_of(a)
    if variant is None or any(v.shape is not None for x in (a, b) for v in choices_of(x)):
        return np.where(flag, b, a)[()]
    if variant != variant_of(b):
        return between(flag, b, a)
    if variant.dtype is WEAK_INT:
        bits: Any = np.where(flag, low_bits(b), low_bits(a))[()]
        span = span_of(a).hull(span_of(b))
        return from_low_bits(bits, span, lambda: np.where(flag, *map(overflow_of, (b, a)))[()])
    result = _selected([Choice(True, a), Choice(flag, b)], dtypes.strong(variant.dtype))
    return RunTimeNumber(result) if variant.is_python else result
