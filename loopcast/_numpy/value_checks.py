"""The errors that NumPy raises for the values of arrays. They stop the running program."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from loopcast._numpy.elementwise import apply
from loopcast._symbolic import context
from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.operands import filling, storing_error, surely
from loopcast._symbolic.python_errors import check_truncation
from loopcast.codegen.dtypes import BOOL, DType
from loopcast.codegen.errors import InvalidValueError
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.layout import Shape
from loopcast.codegen.ir.folding import holds

# How many operations back to look for the proof of a sign.
_DEEPEST_PROOF = 8


def refuse_if(failed: Any, cause: str) -> None:
    """For a library kernel, compiled or not: raise a ValueError for the values of its arguments."""
    if isinstance(failed, TracedArray):
        context.scope().refuse(failed.read(), cause, InvalidValueError)
    elif failed:
        raise InvalidValueError(cause)


def check_exponent(exponent: g.Node, shape: Shape, where: Any) -> None:
    """Refuse a negative exponent in a power of integers, whose result has this shape."""
    if 0 in shape or _is_nonnegative(exponent, _DEEPEST_PROOF):
        return
    graph, cause = context.graph(), "integers to negative integer powers are not allowed"
    cause += "; make the base a float"
    surely_runs = where is True and context.guards().is_known(*shape) and not context.scope().parent
    if surely_runs and surely(operator.lt, exponent, 0):
        raise InvalidValueError(cause)
    failed = apply("lt", exponent, 0)
    if failed.shape or where is not True or not context.guards().is_known(*shape):
        failed = TracedArray.holding(failed).read(shape)
    if where is not True:
        failed = apply("and", failed, graph.cast(filling(where, shape, BOOL), BOOL))
    graph.refuse(failed, cause, InvalidValueError)


def _is_nonnegative(node: g.Node, depth: int) -> bool:
    """Whether that is proved of every element."""
    if node.dtype.lowest == 0 or surely(operator.ge, node, 0):
        return True
    if not depth:
        return False
    trace = context.current()
    match node:
        case g.Indices():
            return trace.guards.proves(node.index)
        case g.Input():
            table = trace.sources.get(node)
            return isinstance(table, np.ndarray) and bool((table >= 0).all())
        case g.View() | g.Cast() if holds(node.dtype, node.operand.dtype):
            return _is_nonnegative(node.operand, depth - 1)
        case g.Elementwise(operator="max" | "and"):
            return any(_is_nonnegative(x, depth - 1) for x in node.arguments)
        case g.Elementwise(operator="min"):
            return all(_is_nonnegative(x, depth - 1) for x in node.arguments)
        case g.Elementwise(operator="mod"):
            return _is_nonnegative(node.arguments[1], depth - 1)
    return False


def check_stored(value: Any, dtype: DType) -> None:
    """Refuse a scalar that does not fit, where NumPy does. An array it casts as best it can."""
    if not (isinstance(value, TracedArray) and value.is_scalar and dtype.is_integer):
        return
    source = value.element
    if storing_error(source.numpy.type(source.highest), dtype):
        cause = f"a {source.numpy} is out of bounds for {dtype.numpy}; convert it with astype"
        check_truncation(value, dtype, cause)
