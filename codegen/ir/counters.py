"""The bounds of loop variables, and of counters that loops carry, such as that of a compaction."""

from __future__ import annotations

from collections.abc import Iterable

from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import I64
from loopcast.codegen.index import ONE, ZERO, Index, Symbol, maximum
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import is_whole
from loopcast.codegen.ir.extremes import Extremes
from loopcast.codegen.ir.nodes import Value


class Counters:
    """A counter is a carried int64 to which each trip adds something from 0 up to a bound."""

    def __init__(self, kernel: ir.Kernel) -> None:
        ops = list(kernel.body.walk())
        self._producers = {value: op for op in ops for value in op.values}
        self.ranges = {span.variable: span for op in ops for span in op.loop_ranges}
        self.counters: set[Value] = set()
        for loop in (op for op in ops if isinstance(op, ir.For)):
            for number, param in enumerate(loop.body.params):
                if (gain := self._gain_per_trip(loop, number)) is not None:
                    start, span = self._formula(loop.initial[number]), loop.range
                    stop = start + gain * ((span.variable - span.start) // span.stride) + 1
                    self.ranges[param] = ir.Range(param, start, stop, ONE)
                    self.counters.add(param)
        self._extremes = Extremes(self.ranges, lambda symbol: symbol not in self.ranges)

    def is_within(self, index: Index, size: Index) -> bool:
        """Whether the index surely lies in `range(size)`, whichever branches are taken."""
        index = self._expand(index)
        lows = (self._extremes.lowest(gap) for gap in (index, size - 1 - index))
        return all(low is not None and low.is_nonnegative() for low in lows)

    def is_inside(self, buffer: ir.Buffer, indices: Iterable[Index]) -> bool:
        """Whether the element surely exists."""
        return is_whole(buffer) and all(map(self.is_within, indices, buffer.shape or ()))

    def _expand(self, index: Index) -> Index:
        values = (symbol for symbol in index.symbols if isinstance(symbol, Value))
        return index.substitute({value: self._formula(value) for value in values})

    def _formula(self, value: Value) -> Index:
        match self._producers.get(value):
            case ir.Const(value=int(number)):
                return Index.of(int(number))
            case ir.IndexValue(index=index) if _is_int64(value):
                return self._expand(index)
            case ir.Cast(kind="cast", operand=operand) if _is_int64(value) and _is_int64(operand):
                return self._formula(operand)
        return Index.of(value)

    def _gain_per_trip(self, loop: ir.For, number: int) -> Index | None:
        param = loop.body.params[number]
        if not _is_int64(param) or param.axes or loop.range.axis is not None:
            return None
        gain = self._gain(loop.body.yields[number], param, depth=8)
        return gain if gain is not None and gain.symbols <= loop.uses else None

    def _gain(self, value: Symbol, base: Value, depth: int) -> Index | None:
        """The most by which a value exceeds `base`. None unless it is surely no less."""
        if value is base:
            return ZERO
        if not (depth and isinstance(value, Value) and _is_int64(value)):
            return None
        match op := self._producers.get(value):
            case ir.If():
                place = op.results.index(value)
                a, b = (self._gain(arm.yields[place], base, depth - 1) for arm in op.blocks)
                return None if a is None or b is None else maximum(a, b)
            case ir.For():
                place = op.results.index(value)
                a, b = (
                    self._gain(op.initial[place], base, depth - 1),
                    self._gain_per_trip(op, place),
                )
                return None if a is None or b is None else a + b * maximum(op.range.trips, 0)
            case ir.Apply(operator="add") if all(map(_is_int64, op.operands)):
                formula = self._formula(op.operands[0]) + self._formula(op.operands[1])
            case _ if (formula := self._formula(value)).atom is value:
                return None
        for term in sorted(formula.symbols, key=lambda symbol: symbol.key):
            step = self._most(formula - term)
            if step is not None and (before := self._gain(term, base, depth - 1)) is not None:
                return before + step
        return None

    def _most(self, step: Index) -> int | None:
        """The highest value of a step that is a small constant, or a bool."""
        op = self._producers.get(step.atom) if isinstance(step.atom, Value) else None
        if isinstance(op, ir.Cast) and op.operand.dtype.is_bool:
            return 1
        return step.constant if step.constant in range(1 << 8) else None


def _is_int64(value: Value) -> bool:
    return dtypes.strong(value.dtype) is I64
