"""Python operators on IR values, for the passes that spell one operation in terms of others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from loopcast.codegen.dtypes import DType, Number, signed
from loopcast.codegen.ir.builder import Builder
from loopcast.codegen.ir.nodes import Value, axes_of, in_order

Operand: TypeAlias = "Expr | Number"


def _binary(operator: str, swapped: bool = False) -> Callable[[Expr, Operand], Expr]:
    def method(self: Expr, other: Operand) -> Expr:
        return self.like(other).apply(operator, self) if swapped else self.apply(operator, other)

    return method


class Expr:
    """A value and its builder. Nothing promotes: a Python number takes the other side's dtype.

    `<<` and `>>` are the processor's shifts, whose count must be below the width.
    """

    def __init__(self, builder: Builder, value: Value) -> None:
        self.builder, self.value = builder, value

    def __bool__(self) -> bool:
        raise TypeError("an IR value has no truth value while it is being built")

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @property
    def constant(self) -> Number | None:
        return self.builder.constant_of(self.value)

    def const(self, number: Number, dtype: DType) -> Expr:
        return Expr(self.builder, self.builder.const(number, dtype))

    def like(self, other: Operand) -> Expr:
        return other if isinstance(other, Expr) else self.const(other, self.dtype)

    def named(self, name: str) -> Expr:
        """Give the value a name, and so a line of its own in generated source."""
        self.value.name = name
        return self

    def apply(self, operator: str, *others: Operand) -> Expr:
        operands = (self.like(other).value for other in others)
        return Expr(self.builder, self.builder.apply(operator, self.value, *operands))

    __add__, __radd__ = _binary("add"), _binary("add", swapped=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swapped=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swapped=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", swapped=True)
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shift_left"), _binary("shift_right")
    __lt__, __le__, __gt__, __ge__ = _binary("lt"), _binary("le"), _binary("gt"), _binary("ge")
    eq, ne = _binary("eq"), _binary("ne")

    def __neg__(self) -> Expr:
        return self.apply("neg")

    def __abs__(self) -> Expr:
        return self.apply("abs")

    def __invert__(self) -> Expr:
        return self.apply("not")

    def is_nan(self) -> Expr:
        return self.ne(self)

    def has_bits_of(self, other: Expr) -> Expr:
        bits = signed(self.dtype.bits) if self.dtype.is_float else self.dtype
        return self.bitcast(bits).eq(other.bitcast(bits))

    def cast(self, dtype: DType) -> Expr:
        return Expr(self.builder, self.builder.cast(self.value, dtype))

    def convert(self, dtype: DType) -> Expr:
        """The processor's own conversion, for a value that is known to fit."""
        return Expr(self.builder, self.builder.cast(self.value, dtype, "convert"))

    def bitcast(self, dtype: DType) -> Expr:
        return Expr(self.builder, self.builder.cast(self.value, dtype, "bitcast"))

    def any(self) -> Expr:
        """Whether any lane is true."""
        axes = in_order(self.value.axes)
        return Expr(self.builder, self.builder.reduce("or", [self.value], axes)[0])


def select(condition: Expr, chosen: Operand, otherwise: Operand) -> Expr:
    """Choose lane by lane. At least one choice must be an `Expr`, to give the dtype."""
    typed = chosen if isinstance(chosen, Expr) else otherwise
    assert isinstance(typed, Expr)
    return condition.apply("select", typed.like(chosen), typed.like(otherwise))


def where_any(
    condition: Expr, rare: Callable[[], Sequence[Expr]], usual: Sequence[Expr]
) -> list[Expr]:
    """`rare()` in the lanes where the condition holds, computed only if there are such lanes."""
    builder = condition.builder

    def mend() -> list[Value]:
        return [select(condition, *pair).value for pair in zip(rare(), usual, strict=True)]

    results = builder.branch(condition.any().value, mend, lambda: [e.value for e in usual])
    return [Expr(builder, result) for result in results]


def iterate(
    condition: Callable[..., Expr], step: Callable[..., Sequence[Expr]], *state: Expr
) -> list[Expr]:
    """Replace the state by `step(*state)` in each lane, for as long as `condition(*state)`."""
    builder = state[0].builder
    axes = axes_of(*(e.value for e in state))

    def body(_: Value, *current: Value) -> list[Value]:
        following = step(*(Expr(builder, value) for value in current))
        return [condition(*following).value, *(e.value for e in following)]

    initial = [condition(*state).value, *(e.value for e in state)]
    like = [Value(value.dtype, axes) for value in initial]
    return [Expr(builder, result) for result in builder.while_loop(initial, body, like)[1:]]
