"""The ufunc protocol: calls, their options, and `reduce`, `accumulate`, `outer` and `at`."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from loopcast._numpy import assignment, masks, products, reductions, statistics
from loopcast._numpy.complex_numbers import COMPLEX_UFUNCS, is_complex
from loopcast._numpy.elementwise import SPECIAL_UFUNCS, TYPED_BY_LOOP, UFUNCS, deliver
from loopcast._numpy.external import call_numpy
from loopcast._numpy.floats import FLOAT_UFUNCS
from loopcast._numpy.shapes import layout_for
from loopcast._numpy.value_checks import check_exponent
from loopcast._symbolic import context, refusals
from loopcast._symbolic.array import METHODS, TracedArray, numpy_name, unsupported
from loopcast._symbolic.operands import (
    as_array,
    as_dtype,
    broadcast_nodes,
    check_fits,
    is_weak,
    optional_dtype,
)
from loopcast.codegen import installed_numpy
from loopcast.codegen.dtypes import DType
from loopcast.codegen.errors import InvalidTypeError, UnsupportedError
from loopcast.codegen.graph.nodes import Node

ELEMENTWISE: dict[str, Callable[..., Node | tuple[Node, ...]]] = {
    **UFUNCS,
    **FLOAT_UFUNCS,
    "divmod": lambda a, b: (UFUNCS["floor_divide"](a, b), UFUNCS["remainder"](a, b)),
}
PRODUCTS: dict[str, Callable[..., TracedArray]] = {
    "matmul": products.matmul,
    "vecdot": products.vecdot,
    "matvec": lambda a, v, out: products.vecdot(as_array(a).conj(), as_array(v)[..., None, :], out),
    "vecmat": lambda v, a, out: products.vecdot(as_array(v)[..., None, :], as_array(a).mT, out),
}
REDUCTIONS: dict[str, Callable[..., TracedArray]] = {
    "add": reductions.sum_,
    "multiply": reductions.prod,
    "maximum": reductions.max_,
    "minimum": reductions.min_,
    "fmax": statistics.fmax,
    "fmin": statistics.fmin,
    "logical_and": reductions.all_,
    "logical_or": reductions.any_,
    "bitwise_and": functools.partial(reductions.reduce_by, "and"),
    "bitwise_or": functools.partial(reductions.reduce_by, "or"),
}
SCANS = {
    "add": "add",
    "multiply": "mul",
    "maximum": "max",
    "minimum": "min",
    "logical_and": "min",
    "logical_or": "max",
}


def _lowering(ufunc: np.ufunc) -> Callable[..., Node | tuple[Node, ...]] | None:
    name = ufunc.__name__
    if getattr(np, name, None) is ufunc:
        return ELEMENTWISE.get(name)
    return SPECIAL_UFUNCS.get(name)


@refusals.remembering
def _handle(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    operands = (*inputs, *options.get("out", ()))
    if method != "at" and any(isinstance(x, masks.Selected) for x in operands):
        return masks.apply_ufunc(ufunc, method, inputs, options)
    is_plain = method == "__call__" and options.keys() <= {"out"}
    if is_plain and (own := context.current().by_plugin(ufunc, inputs, {})) is not NotImplemented:
        outs = options.get("out", (None,) * ufunc.nout)
        pairs = zip(own if ufunc.nout > 1 else [own], outs, strict=True)
        made = [deliver(as_array(result).read(), out) for result, out in pairs]
        return tuple(made) if ufunc.nout > 1 else made[0]
    return context.without_lowerings(_dispatch, ufunc, method, inputs, options)


def _dispatch(
    ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    name = ufunc.__name__ if getattr(np, ufunc.__name__, None) is ufunc else ""
    outs = options.pop("out", (None,) * ufunc.nout)
    if method == "outer":
        inputs, method = _cross(*inputs), "__call__"
    if method == "__call__" and _lowering(ufunc):
        return _call(ufunc, inputs, outs, **options)
    taken = {"axis"} if name == "vecdot" else set()
    if method == "__call__" and name in PRODUCTS and options.keys() <= taken:
        return PRODUCTS[name](*inputs, outs[0], **options)
    if method == "at":
        if not _lowering(ufunc):
            raise unsupported(f"{numpy_name(ufunc)}.at")
        return assignment.at(ufunc, *inputs)
    is_compiled = name in (
        REDUCTIONS if method == "reduce" else SCANS if method == "accumulate" else ()
    )
    if is_compiled and not (name.endswith(("imum", "max", "min")) and is_complex(inputs)):
        return _combine(name, method, as_array(inputs[0]), {"axis": 0, "out": outs[0], **options})
    return _in_numpy(ufunc, method, inputs, outs, options)


def _cross(left: Any, right: Any) -> tuple[Any, Any]:
    """The operands of `outer`, as those of a call."""
    if installed_numpy.OUTER_KEEPS_NUMBERS_WEAK and (is_weak(left) or is_weak(right)):
        return left, right
    right = as_array(right)
    return as_array(left)[(..., *[None] * right.ndim)], right


def _combine(name: str, method: str, operand: TracedArray, options: dict[str, Any]) -> TracedArray:
    if name not in ("add", "multiply"):
        dtype, is_logical = options.pop("dtype", None), name.startswith("logical")
        if is_logical and dtype is not None and not as_dtype(dtype).is_bool:
            raise InvalidTypeError(f"{name}.{method} gives bool; convert the result with astype")
        if is_logical or dtype is not None:
            operand = operand.astype(bool if is_logical else dtype, copy=False)
    if method == "reduce":
        return REDUCTIONS[name](operand, **options)
    return reductions.scan(SCANS[name], operand, **options)


def _in_numpy(
    ufunc: np.ufunc,
    method: str,
    inputs: tuple[Any, ...],
    outs: tuple[Any, ...],
    options: dict[str, Any],
) -> Any:
    name = numpy_name(ufunc) + ("" if method == "__call__" else f".{method}")
    where = options.pop("where", True) if method == "__call__" else True
    function = ufunc if method == "__call__" else getattr(ufunc, method)
    results = call_numpy(function, name, *inputs, **options)
    casting = options.get("casting", "same_kind" if method == "__call__" else "unsafe")
    delivered = tuple(
        result if out is None else deliver(result.read(), out, casting, where)
        for result, out in zip(results if ufunc.nout > 1 else [results], outs, strict=True)
    )
    return delivered if ufunc.nout > 1 else delivered[0]


def _call(
    ufunc: np.ufunc,
    inputs: tuple[Any, ...],
    outs: tuple[Any, ...],
    dtype: Any = None,
    casting: Any = "same_kind",
    where: Any = True,
    order: Any = "K",
    subok: Any = True,
    **others: Any,
) -> Any:
    name, lowering = ufunc.__name__, _lowering(ufunc)
    assert lowering is not None
    if others:
        raise UnsupportedError(f"{name} cannot be compiled with {min(others)}=; use dtype=")
    # With no `out`, what `where` leaves out is unspecified, but it still takes part in the shape.
    nodes = broadcast_nodes(*inputs, *([] if where is True else [where]))[: len(inputs)]
    if dtype is not None or casting not in _LENIENT or name in (*TYPED_BY_LOOP, *FLOAT_UFUNCS):
        nodes = _in_loop_dtypes(ufunc, nodes, dtype, casting)
    if any(node.dtype.is_complex for node in nodes):
        _loop_dtypes(ufunc, nodes, None, casting)  # which raises if it has no complex loop
        lowering = COMPLEX_UFUNCS.get(name, lowering)
    results = lowering(*nodes)
    graph, shape = context.graph(), () if where is True else as_array(where).extents
    delivered = []
    for node, out in zip(results if isinstance(results, tuple) else [results], outs, strict=True):
        if ufunc is np.power and node.dtype.is_integer:
            check_exponent(nodes[1], getattr(out, "extents", node.shape or shape), where)
        if shape and not node.shape:
            node = graph.spread(node, shape)
        if out is None and (layout := layout_for(order, node.shape)):
            node = graph.copy(node, node.dtype, layout)
        delivered.append(deliver(node, out, casting, where))
    return tuple(delivered) if ufunc.nout > 1 else delivered[0]


# The casting rules that allow every promotion.
_LENIENT = ("same_kind", "unsafe")


def _loop_dtypes(ufunc: np.ufunc, nodes: list[Node], result: Any, casting: Any) -> list[DType]:
    """The dtypes in which the loop that the ufunc would run takes its operands."""
    given = [getattr(builtins, n.dtype.name) if n.dtype.weak else n.dtype.numpy for n in nodes]
    asked = optional_dtype(result)
    wanted = (
        *[None] * len(nodes),
        *[None if asked is None else asked.numpy] * ufunc.nout,
    )
    try:
        loop = ufunc.resolve_dtypes(
            (*given, *[None] * ufunc.nout), signature=wanted, casting=casting
        )
    except TypeError as error:
        raise InvalidTypeError(str(error)) from None
    return list(map(as_dtype, loop[: len(nodes)]))


def _in_loop_dtypes(ufunc: np.ufunc, nodes: list[Node], result: Any, casting: Any) -> list[Node]:
    """Cast the operands for the ufunc's own loop, where promotion does not decide."""
    taken = _loop_dtypes(ufunc, nodes, result, casting)
    for node, dtype in zip(nodes, taken, strict=True):
        check_fits(node, dtype)
    return list(map(context.graph().cast, nodes, taken))


METHODS["__array_ufunc__"] = _handle
