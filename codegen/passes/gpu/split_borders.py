"""The tiles in which a mask changes, and those in which it does not."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

from loopcast.codegen.dtypes import BOOL
from loopcast.codegen.index import Index, maximum, minimum
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.nodes import Value
from loopcast.codegen.ir.rewriter import Results, Rewriter


def split_borders(program: ir.Program) -> ir.Program:
    """Give the tiles that need no mask a loop of their own, where products feed each other.

    Needs: no tails. Guarantees: the same bits. It takes the masks that compare positions, as the
    causal one, a window's and that of a last tile do.

        for n0 in range(0, m0 + 64, 64) {          for n0 in range(0, m0, 64) { ... scores ... }
          p = nonnegative m0 + m - n0 - n    ->    for n0 in range(m0, m0 + 64, 64) {
          ... select(p, scores, lowest) ... }        ... select(p, scores, lowest) ... }
    """
    return _Splitter().run(program, only=_is_chained)


def _is_chained(op: ir.Op) -> bool:
    if not isinstance(op, ir.For):
        return False
    # With more products, two loops need more registers than there are.
    return sum(isinstance(inner, ir.Contract) for inner in op.body.ops) in (2, 3)


def _usual_truths(loop: ir.For) -> Iterator[tuple[ir.NonNegative, bool]]:
    """The tests of its masks, each with the answer that lets data through."""
    producers = {value: op for op in loop.body.ops for value in op.values}
    pending = [(op.mask, True) for op in loop.body.ops if isinstance(op, ir.Load) and op.mask]
    for op in loop.body.ops:
        if isinstance(op, ir.Apply) and op.operator == "select":
            mask, first, second = op.operands
            if bool(first.axes) != bool(second.axes):
                pending.append((mask, bool(first.axes)))
    while pending:
        value, truth = pending.pop()
        match made := producers.get(value):
            case ir.NonNegative():
                yield made, truth
            case ir.Broadcast():
                pending.append((made.operand, truth))
            case ir.Apply(operator="not"):
                pending.append((made.operands[0], not truth))
            case ir.Apply() if made.operator == ("and" if truth else "or"):
                pending += [(operand, truth) for operand in made.operands]


def _worst_lane(margin: Index) -> Index | None:
    for axis in (symbol for symbol in margin.symbols if isinstance(symbol, ir.Axis)):
        if (stride := margin.stride(axis)) is None or stride.constant is None:
            return None
        margin = margin.substitute({axis: Index.of((axis.width - 1) * (stride.constant < 0))})
    return None if ir.axes_of(margin) else margin


class _Splitter(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.decided: dict[ir.Op, bool] = {}

    def rewrite(self, op: ir.Op) -> Results:
        if op in self.decided:
            return self.builder.const(self.decided[op], BOOL)
        return self.split(op) if isinstance(op, ir.For) and _is_chained(op) else super().rewrite(op)

    def split(self, loop: ir.For) -> Sequence[Value]:
        span, at = loop.range, loop.range.variable
        decided: dict[ir.Op, bool] = {}
        lows, highs = [span.start], [span.stop]
        for test, truth in _usual_truths(loop):
            margin = _worst_lane(test.index if truth else -test.index - 1)
            if margin is not None and margin.symbols - {at} <= loop.uses and test not in decided:
                if margin.stride(at) == 1:
                    lows.append(at - margin)
                elif margin.stride(at) == -1:
                    highs.append(margin + at + 1)
                else:
                    continue
                decided[test] = truth

        def trip_from(place: Index) -> Index:
            return span.start + (place - span.start).ceil_div(span.stride) * span.stride

        first = trip_from(functools.reduce(maximum, lows))
        last = trip_from(maximum(functools.reduce(minimum, highs), first))
        parts: list[tuple[Index, Index, dict[ir.Op, bool]]]
        parts = [(span.start, minimum(first, span.stop), {})] * (len(lows) > 1)
        parts += [(first, last, decided)] + [(last, span.stop, {})] * (len(highs) > 1)
        state: Sequence[Value] = self.each(loop.initial)
        for start, stop, self.decided in parts if decided else [(span.start, span.stop, {})]:
            part = dataclasses.replace(loop, range=span._replace(start=start, stop=stop))
            state = self.copy_loop(part, state)
        self.decided = {}
        return state
