"""Recognises `softmax(adjust(q @ k.T)) @ v`, however it is spelt."""

from __future__ import annotations

from typing import NamedTuple

from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.layout import new_axes, point
from loopcast.codegen.graph.uses import Use, Uses, source
from loopcast.codegen.index import Index, Symbol, symbols_of

# What may stand between the scores and the softmax, and which operands may be the scores. Every
# other operand is of any kind (a number, a size, an array of any shape) that is not made from them.
_ADJUSTMENTS = {
    "mul": (0, 1),
    "add": (0, 1),
    "max": (0, 1),
    "min": (0, 1),
    "select": (1, 2),
    "div": (0,),
    "sub": (0,),
    "neg": (0,),
    "tanh": (0,),
}
_MOST_ADJUSTMENTS = 8


class Adjustment(NamedTuple):
    """One elementwise step, such as a scale or a mask. None is the scores so far."""

    node: g.Elementwise
    operands: list[Use | None]


class Attention(NamedTuple):
    """A match. Its elements are in terms of the axes: those of the result, and two more."""

    batch: tuple[Symbol, ...]
    query: Symbol
    key: Symbol
    depth: Symbol
    feature: Symbol
    q: Use
    k: Use
    v: Use
    scores: g.MatMul
    adjustments: list[Adjustment]


def match_attention(node: g.Node) -> Attention | None:
    is_quotient = isinstance(node, g.Elementwise) and node.operator in ("div", "mul")
    if not (is_quotient or isinstance(node, g.MatMul)) or len(node.shape) < 2:
        return None
    return _Matcher().attention(node) if node.dtype.is_float else None


class _Matcher:
    def __init__(self) -> None:
        self.uses = Uses()

    def source(self, use: Use) -> Use:
        return source(use, self.uses, through_rounding=True)

    def operands(self, use: Use, operator: str) -> list[Use] | None:
        is_it = isinstance(use.node, g.Elementwise) and use.node.operator == operator
        return list(map(self.source, self.uses.operands(use))) if is_it else None

    def quotient(self, use: Use) -> list[Use] | None:
        """`a / b`, or `a * (1 / b)`."""
        factors = self.operands(use, "mul") or []
        for a, reciprocal in zip(factors, reversed(factors), strict=True):
            one, b = self.operands(reciprocal, "div") or (a, a)
            if isinstance(one.node, g.Constant) and one.node.value == 1:
                return [a, b]
        return self.operands(use, "div")

    def factors(self, use: Use) -> tuple[Use, Use, Symbol] | None:
        if not isinstance(product := use.node, g.MatMul):
            return None
        inner, (*batch, row, column) = new_axes(product.left.shape[-1:]), use.at
        left = Use(product.left, (*batch, row, *point(inner)))
        return left, Use(product.right, (*batch, *point(inner), column)), inner[0]

    def is_reduction(self, use: Use, reducer: str, term: Use, along: Symbol) -> bool:
        node = use.node
        if not (
            isinstance(node, g.Reduce) and node.reducer == reducer and len(node.dimensions) == 1
        ):
            return False
        [d] = node.dimensions
        element = Use(node.operand, (*use.at[:d], Index.of(along), *use.at[d:]))
        return node.operand.shape[d] == along.count and self.source(element) == term

    def attention(self, node: g.Node) -> Attention | None:
        axes = new_axes(node.shape)
        result = Use(node, point(axes))
        # The division by the total comes either after the second product or before it.
        product, total = self.quotient(result) or (result, None)
        if (factors := self.factors(product)) is None:
            return None
        weight, v, key = self.source(factors[0]), factors[1], factors[2]
        if total is None:
            weight, total = self.quotient(weight) or (weight, weight)
        exponent = self.operands(weight, "exp")
        if exponent is None or not self.is_reduction(total, "add", weight, key):
            return None
        score, top = self.operands(exponent[0], "sub") or (exponent[0], exponent[0])
        if not self.is_reduction(top, "max", score, key):
            score = exponent[0]
        if (adjusted := self.adjustments(score, key, _MOST_ADJUSTMENTS)) is None:
            return None
        raw, adjustments = adjusted
        factors = self.factors(raw)
        assert factors is not None and isinstance(raw.node, g.MatMul)
        (*batch, query, feature), depth = axes, factors[2]
        q, k = factors[:2] if key in symbols_of(factors[1].at) else (factors[1], factors[0])
        others = [use for step in adjustments for use in step.operands if use]
        stray = ((q, key), (k, query), (v, query), *((use, feature) for use in (q, k, *others)))
        if any(axis in symbols_of(use.at) for use, axis in stray):
            return None
        return Attention(tuple(batch), query, key, depth, feature, q, k, v, raw.node, adjustments)

    def adjustments(self, use: Use, key: Symbol, most: int) -> tuple[Use, list[Adjustment]] | None:
        node = use.node
        if isinstance(node, g.MatMul):
            return (use, []) if node.dtype.is_float and key in symbols_of(use.at) else None
        if not (most and isinstance(node, g.Elementwise) and node.dtype.is_float):
            return None
        operands = self.uses.operands(use)
        for place in _ADJUSTMENTS.get(node.operator, ()):
            if inner := self.adjustments(self.source(operands[place]), key, most - 1):
                others = [None if n == place else operand for n, operand in enumerate(operands)]
                return inner[0], [*inner[1], Adjustment(node, others)]
        return None
