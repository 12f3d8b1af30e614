"""The ufunc protocol: calls, their options, and `reduce`, `accumulate` and `outer`."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopcast._trace import context, refusals, scalars
from loopcast._trace.array import TracedArray, unsupported
from loopcast._trace.numpy_api import products, reductions
from loopcast._trace.numpy_api.elementwise import SPECIAL_UFUNCS, TYPED_BY_LOOP, UFUNCS, deliver
from loopcast._trace.operands import as_array, as_dtype, broadcast_nodes, check_fits
from loopcast.codegen.errors import InvalidTypeError, UnsupportedError
from loopcast.codegen.graph.nodes import Node

_REDUCTIONS = {
    "add": reductions.sum_,
    "multiply": reductions.prod,
    "maximum": reductions.max_,
    "minimum": reductions.min_,
    "logical_and": reductions.all_,
    "logical_or": reductions.any_,
}
_SCANS = {"add": "add", "multiply": "mul", "maximum": "max", "minimum": "min"}


@refusals.remembering
def _handle(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    name, is_numpys = ufunc.__name__, getattr(np, ufunc.__name__, None) is ufunc
    outs = options.pop("out", (None,) * ufunc.nout)
    if method == "outer" and not options:
        left, right = map(as_array, inputs)
        inputs, method = (left[(..., *[None] * right.ndim)], right), "__call__"
    if method == "__call__" and name in (UFUNCS if is_numpys else SPECIAL_UFUNCS):
        return _call(ufunc, inputs, outs[0], **options)
    if ufunc is np.divmod and method == "__call__" and outs == (None, None):
        return tuple(_call(part, inputs, None, **options) for part in (np.floor_divide, np.mod))
    if ufunc is np.matmul and not options:
        return products.matmul(inputs[0], inputs[1], outs[0])
    if is_numpys and method == "reduce" and name in _REDUCTIONS:
        operand = inputs[0]
        if name not in ("add", "multiply") and (dtype := options.pop("dtype", None)) is not None:
            if name.startswith("logical") and not as_dtype(dtype).is_bool:
                raise InvalidTypeError(f"{name}.reduce gives bool; convert the result with astype")
            operand = as_array(operand).astype(dtype)
        return _REDUCTIONS[name](operand, **{"axis": 0, "out": outs[0], **options})
    if is_numpys and method == "accumulate" and name in _SCANS:
        return reductions.scan(_SCANS[name], inputs[0], **{"axis": 0, "out": outs[0], **options})
    raise unsupported("np." * is_numpys + name + ("" if method == "__call__" else f".{method}"))


def _call(
    ufunc: np.ufunc,
    inputs: tuple[Any, ...],
    out: Any,
    dtype: Any = None,
    casting: Any = "same_kind",
    where: Any = True,
    **others: Any,
) -> TracedArray:
    name = ufunc.__name__
    if others or (where is not True and out is None):
        option = next(iter(others), "where")
        raise UnsupportedError(f"{name} cannot be compiled with {option}=; leave it out")
    nodes = broadcast_nodes(*inputs)
    if dtype is not None or name in TYPED_BY_LOOP:
        nodes = _in_loop_dtypes(ufunc, nodes, dtype, casting)
    return deliver((UFUNCS | SPECIAL_UFUNCS)[name](*nodes), out, casting, where)


def _in_loop_dtypes(ufunc: np.ufunc, nodes: list[Node], result: Any, casting: Any) -> list[Node]:
    """Where promotion does not decide, the ufunc says which of its loops it would run."""
    given = [{"int": int, "float": float}.get(n.dtype.name, n.dtype.numpy) for n in nodes]
    wanted = (*[None] * len(nodes), None if result is None else as_dtype(result).numpy)
    try:
        loop = ufunc.resolve_dtypes((*given, None), signature=wanted, casting=casting)
    except TypeError as error:
        raise InvalidTypeError(str(error)) from None
    taken = list(map(as_dtype, loop[:-1]))
    for node, dtype in zip(nodes, taken, strict=True):
        check_fits(node, dtype)
    return list(map(context.graph().cast, nodes, taken))


scalars.UFUNC_HANDLER.append(_handle)
