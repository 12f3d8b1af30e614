"""The chain rule for one operation, on the nodes of a graph and the values of a kernel alike.

A change is a tangent or a cotangent. Both are multiplied by the same partials, with no conjugate.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from loopcast.codegen import dtypes, promotion
from loopcast.codegen.dtypes import DType, Number
from loopcast.codegen.errors import NoDerivativeError, Position
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.builder import GraphBuilder
from loopcast.codegen.ir.builder import Builder
from loopcast.codegen.ir.nodes import Value
from loopcast.codegen.operators import OPERATORS
from loopcast.codegen.promotion import Policy

BITS = "arithmetic on the bits of a float"


def no_derivative(what: str, position: Position | None) -> NoDerivativeError:
    advice = "compute it outside the differentiated function, or give it a rule with lc.custom_vjp"
    return NoDerivativeError(f"{what} has no derivative; {advice}", position)


def heap_refusal(position: Position | None) -> NoDerivativeError:
    return NoDerivativeError(
        "a gradient cannot pass through a container that changes in a loop, a recursion, or a "
        "random draw there; fill an array from np.zeros instead, and draw before the loop",
        position,
    )


def working(dtype: DType) -> DType:
    """The dtype in which the changes of such a value are kept."""
    return dtypes.F32 if dtype.is_half else dtypes.strong(dtype)


class Algebra(Protocol):
    def apply(self, operator: str, *operands: Any) -> Any: ...
    def cast(self, operand: Any, dtype: DType) -> Any: ...
    def const(self, number: Number, dtype: DType) -> Any: ...
    def constant_of(self, operand: Any) -> Number | None: ...


class OfNodes:
    def __init__(self, builder: GraphBuilder) -> None:
        self.apply, self.cast, self.const = builder.apply, builder.cast, builder.constant

    def constant_of(self, node: g.Node) -> Number | None:
        while isinstance(node, g.View | g.Cast):
            node = node.operand
        return node.value if isinstance(node, g.Constant) else None


class OfValues:
    def __init__(self, builder: Builder) -> None:
        self._builder, self.cast, self.const = builder, builder.cast, builder.const
        self.constant_of = builder.constant_of

    def apply(self, operator: str, *operands: Value) -> Value:
        signature = promotion.resolve(operator, tuple(x.dtype for x in operands), Policy.NUMPY)
        return self._builder.apply(operator, *operands, signature=signature)


def _binary(operator: str, is_swapped: bool = False) -> Callable[[Term, Any], Term]:
    def method(self: Term, other: Any) -> Term:
        return self.like(other).apply(operator, self) if is_swapped else self.apply(operator, other)

    return method


class Term:
    """A node or a value, with every operator as a method. A Python number takes its dtype."""

    def __init__(self, algebra: Any, value: Any) -> None:
        self.algebra: Algebra = algebra
        self.value, self.dtype = value, value.dtype

    def like(self, other: Any) -> Term:
        if isinstance(other, complex):
            return self.real.like(other.real).apply("complex", other.imag)
        if isinstance(other, Term):
            return other
        return Term(self.algebra, self.algebra.const(float(other), self.dtype))

    def apply(self, operator: str, *others: Any) -> Term:
        typed = next((x for x in others if isinstance(x, Term)), self)
        operands = (typed.like(other).value for other in others)
        return Term(self.algebra, self.algebra.apply(operator, self.value, *operands))

    def __getattr__(self, operator: str) -> Callable[..., Term]:
        return lambda *others: self.apply(operator, *others)

    __add__, __radd__ = _binary("add"), _binary("add", is_swapped=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", is_swapped=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", is_swapped=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", is_swapped=True)
    __and__, __or__ = _binary("and"), _binary("or")

    def __neg__(self) -> Term:
        return self.apply("neg")

    def __invert__(self) -> Term:
        return self.apply("not")

    def cast(self, dtype: DType) -> Term:
        return Term(self.algebra, self.algebra.cast(self.value, dtype))

    @property
    def real(self) -> Term:
        return self.cast(self.dtype.part)

    @property
    def constant(self) -> Number | None:
        return self.algebra.constant_of(self.value)


class Chain:
    """Carries changes through operations. It `is_nested` if they may be differentiated again."""

    def __init__(self, algebra: Any, is_nested: bool) -> None:
        self._algebra, self._is_nested = algebra, is_nested

    def term(self, value: Any, dtype: DType | None = None) -> Term:
        """A value as an operation takes it, and then in its working dtype."""
        taken = dtypes.strong(dtype or value.dtype)
        return Term(self._algebra, value).cast(taken).cast(working(taken))

    def partials(
        self,
        operator: str,
        result: Any,
        operands: Sequence[Any],
        signature: Sequence[DType],
        position: Position | None,
    ) -> Sequence[Any]:
        if (rule := OPERATORS[operator].partials) is None:
            raise no_derivative(operator, position)
        return rule(self.term(result), *map(self.term, operands, signature))

    def extreme_partial(self, operand: Any, extreme: Any, total: Callable[[Any], Any]) -> Any:
        """Of a maximum or a minimum, which equal elements share. `total` sums along it."""
        x = self.term(operand)
        is_extreme = x.eq(self.term(extreme)) | x.ne(x)
        return is_extreme, 1 / Term(self._algebra, total(is_extreme.cast(x.dtype).value))

    def through(self, change: Any, partial: Any, dtype: DType) -> Any:
        """The change that one brings about in a value of some dtype. None if that is zero."""
        term = Term(self._algebra, change)
        for factor in partial if isinstance(partial, tuple) else (partial,):
            if not isinstance(factor, Term) and factor in (0, 1, -1):
                if factor == 0:
                    return None
                term = term if factor == 1 else -term
            else:
                term = self._scale(term, term.like(factor))
        return term.cast(working(dtype)).value

    def _scale(self, change: Term, factor: Term) -> Term:
        """Multiply, so that what has no effect on the result brings no NaN into it."""
        if factor.dtype.is_bool:
            return factor.select(change, 0)
        common = promotion.common_dtype([change.dtype, factor.dtype], Policy.NUMPY)
        scaled = change.cast(common) * factor.cast(common)
        if change.constant or (factor.constant is not None and math.isfinite(factor.constant)):
            return scaled
        # The product's own derivative counts even where the product is zero.
        is_void = change.eq(0) & scaled.ne(scaled) if self._is_nested else change.eq(0)
        return is_void.select(0, scaled)
