"""The patterns that matched, and those that came close."""

from __future__ import annotations

from collections.abc import Iterator

from loopcast._explain.notes import Note, formula
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.reasons import Reason, Topic

_NO_SOFTMAX = "the steps between its two products are not a softmax in a form that it takes"


class Patterns:
    def __init__(self) -> None:
        # The first products of the attentions that have been spoken of.
        self._seen: set[g.Node] = set()
        self._why_not_tiled: dict[g.Node, str] = {}

    def notes(self, reason: Reason) -> Iterator[Note]:
        node, name = reason.about[0], getattr(reason.answer, "__name__", "a pattern").strip("_")
        if reason.topic is Topic.DECLINED and reason.about[1] is node:
            self._why_not_tiled[node] = reason.text
        elif reason.topic is Topic.DECLINED:
            yield from self._decline_attention(node, reason.about[1], reason.text)
        elif reason.topic is Topic.MISMATCH:
            if name == "attention" and (scores := _scores_behind(node)):
                yield from self._decline_attention(node, scores, _NO_SOFTMAX)
        elif reason.answer is None:
            message = f"the product {_sizes(node)} is a plain sum of products"
            yield Note(node.position, "pattern", message, self._why_not_tiled.get(node, ""))
        elif reason.text:
            self._seen.add(reason.about[1].first)
            yield Note(node.position, "pattern", f"{name} is declined", reason.text)
        else:
            sizes = f" {_sizes(node)}" if name == "product" else ""
            message = f"{name}{sizes} is matched, and runs as a library kernel"
            yield Note(node.position, "pattern", message)

    def _decline_attention(self, node: g.Node, scores: g.Node, why: str) -> Iterator[Note]:
        if scores not in self._seen:
            self._seen.add(scores)
            yield Note(node.position, "pattern", "attention is declined", why)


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
