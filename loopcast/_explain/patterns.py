"""The patterns that matched, and those that came close."""

from __future__ import annotations

from collections.abc import Iterator

from loopcast._explain.notes import Note, formula
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.attention import match_attention
from loopcast.codegen.index import estimate
from loopcast.codegen.reasons import Reason, Topic
from loopcast.kernels._lowerings import _FEWEST_QUERIES
from loopcast.kernels._matmul import is_worth_tiling

_UNKNOWN_SIZES = "one of its sizes is 0, or is known only while the program runs"


class Patterns:
    def __init__(self) -> None:
        # The first products of the attentions that have been spoken of.
        self._seen: set[g.Node] = set()

    def notes(self, reason: Reason) -> Iterator[Note]:
        node = reason.about[0]
        if reason.answer is None:
            message = f"the product {_sizes(node)} is a plain sum of products"
            yield Note(node.position, "pattern", message, _why_not_tiled(node))
            return
        name = getattr(reason.answer, "__name__", "a pattern").strip("_")
        if reason.topic is Topic.MISMATCH:
            if name == "attention" and (why := self._why_not_attention(node)):
                yield Note(node.position, "pattern", "attention is declined", why)
        elif reason.text:
            self._seen.add(reason.about[1].first)
            yield Note(node.position, "pattern", f"{name} is declined", reason.text)
        else:
            sizes = f" {_sizes(node)}" if name == "product" else ""
            yield Note(
                node.position, "pattern", f"{name}{sizes} is matched, and runs as a library kernel"
            )

    def _why_not_attention(self, node: g.Node) -> str:
        found = match_attention(node)
        scores = found.scores if found else _scores_behind(node)
        if scores is None or scores in self._seen:
            return ""
        self._seen.add(scores)
        if found is None:
            return "the steps between its two products are not a softmax in a form that it takes"
        if estimate(queries := node.shape[-2]) < _FEWEST_QUERIES:
            return f"it takes {_FEWEST_QUERIES} queries or more, and there are {formula(queries)}"
        return _UNKNOWN_SIZES


def _scores_behind(node: g.Node) -> g.Node | None:
    """The product from which another's left operand is made by way of an exponential."""
    if not isinstance(node, g.MatMul):
        return None
    pending, seen = [(node.left, False)], set()
    while pending:
        step, has_exp = state = pending.pop()
        if isinstance(step, g.MatMul):
            if has_exp:
                return step
        elif state not in seen and not isinstance(step, g.Statement):
            seen.add(state)
            has_exp |= isinstance(step, g.Elementwise) and step.operator in ("exp", "exp2")
            pending += [(operand, has_exp) for operand in step.operands]
    return None


def _sizes(product: g.MatMul) -> str:
    left, right = (", ".join(map(formula, operand.shape)) for operand in product.operands)
    return f"[{left}] @ [{right}]"


def _why_not_tiled(product: g.MatMul) -> str:
    sizes = map(estimate, (*product.shape[-2:], product.left.shape[-1]))
    return _UNKNOWN_SIZES if is_worth_tiling(*sizes) else "it is too thin or small to repay tiles"
