"""The lowest and the highest number that an integer value can be, from the ops that make it."""

from collections.abc import Mapping

from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import DType
from loopcast.codegen.index import Index
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.nodes import Value

Interval = tuple[float, float]


def is_confined(index: Index, size: Index, producers: Mapping[Value, ir.Op]) -> bool:
    """Whether a mask, a remainder or a clamp keeps an index in `range(size)`."""
    if not isinstance(value := index.atom, Value):
        return False
    low, high = _interval(value, producers, depth=8)
    return low >= 0 and high < size.bounds[0]


def _interval(value: Value, producers: Mapping[Value, ir.Op], depth: int) -> Interval:
    def of(operand: Value, dtype: DType) -> Interval:
        return _within(_interval(operand, producers, depth - 1), dtype)

    found: Interval | None = None
    match op := producers.get(value) if depth and value.dtype.is_integer else None:
        case ir.Const():
            found = int(op.value), int(op.value)
        case ir.Cast(kind="cast") | ir.Broadcast() if not op.operand.dtype.is_inexact:
            found = of(op.operand, value.dtype)
        case ir.Reduce(reducer="min" | "max") if all(map(_has_lanes, op.axes)):
            found = of(op.operands[0], value.dtype)
        case ir.Apply() if not any(each.dtype.is_inexact for each in op.operands):
            found = _apply(op.operator, list(map(of, op.operands, op.signature)))
    return _within(found, value.dtype)


def _has_lanes(axis: ir.Axis) -> bool:
    return axis.count is None or axis.count.bounds[0] > 0


def _within(interval: Interval | None, dtype: DType) -> Interval:
    """All that the dtype holds, if the interval would wrap."""
    low, high = dtypes.strong(dtype).lowest, dtypes.strong(dtype).highest
    return interval if interval and low <= interval[0] and interval[1] <= high else (low, high)


def _apply(operator: str, operands: list[Interval]) -> Interval | None:
    lows, highs = zip(*operands, strict=True)
    match operator:
        case "min":
            return min(lows), min(highs)
        case "max":
            return max(lows), max(highs)
        case "add":
            return sum(lows), sum(highs)
        case "select":
            return min(lows[1:]), max(highs[1:])
        case "and" if max(lows) >= 0:
            return 0, min(high for low, high in operands if low >= 0)
        case "mod" if lows[1] > 0:
            return 0, highs[1] - 1
        case "shr" if min(lows) >= 0:
            return 0, int(highs[0]) >> int(lows[1])
    return None
