"""Eager's dtypes: operands take a common one, 16-bit floats widen, and results round once."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
import torch

from loopcast._symbolic import context, scalars
from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.operands import number_node
from loopcast.codegen import promotion
from loopcast.codegen.dtypes import DType, complex_holding
from loopcast.codegen.errors import OperatorError
from loopcast.codegen.promotion import Policy
from loopcast.torch._lowerings.table import Array
from loopcast.torch._tensors import DTYPES, hint


class Expected(NamedTuple):
    """What PyTorch traced for the operator at hand, and its default float at the time."""

    dtypes: Sequence[DType]
    device: torch.device
    default_float: DType


_expected: ContextVar[Expected] = ContextVar("expected")


@contextlib.contextmanager
def expecting(traced: Expected) -> Iterator[None]:
    token = _expected.set(traced)
    try:
        yield
    finally:
        _expected.reset(token)


def expected() -> Expected:
    return _expected.get()


def traced_dtype(result: int = 0) -> DType:
    """Give the dtype that PyTorch traced, for a result whose dtype the operands do not decide."""
    return expected().dtypes[result]


def dtype_for(dtype: torch.dtype | None) -> DType | None:
    return None if dtype is None else DTYPES[dtype]


def is_array(value: object) -> bool:
    return isinstance(value, TracedArray)


def promote(*operands: Any) -> DType:
    """Find the common dtype of tensors and Python numbers."""
    given = [
        x.element if is_array(x) else scalars.dtype_of(getattr(x, "example", x)) for x in operands
    ]
    zero_dim = [not (is_array(x) and x.ndim) for x in operands]
    result = promotion.common_dtype(given, Policy.TORCH, zero_dim)
    if not (result.is_inexact and all(t.weak or not t.is_inexact for t in given)):
        return result
    default = expected().default_float
    return complex_holding(default) if result.is_complex else default


def cast(value: Any, dtype: DType) -> Array:
    """A tensor or a Python number, as an array of this dtype. Integers wrap."""
    graph = context.graph()
    if is_array(value):
        if value.element is dtype:
            return value
        return TracedArray.holding(graph.copy(value.read(), dtype), False)
    if isinstance(value, int) or (isinstance(value, float) and not dtype.is_integer):
        return TracedArray.holding(graph.constant(dtype.round(value), dtype), False)
    return TracedArray.holding(graph.copy(number_node(value), dtype), False)


def working_dtype(dtype: DType) -> DType:
    return promotion.accumulator_dtype(dtype)


def widen(x: Array) -> Array:
    return cast(x, working_dtype(x.element))


def writeable(x: Array) -> Array:
    """Allow writes to an input, for an operator that `scatter_in_place` has chosen."""
    return TracedArray(x.storage, x.window)


def fill(shape: Sequence[Any], value: Any, dtype: DType) -> Array:
    return np.broadcast_to(cast(value, dtype), tuple(shape))


def refuse(failed: Array, cause: str) -> None:
    """Raise eager's RuntimeError as the program runs, if any element is true."""
    context.graph().refuse(failed.read(), cause, OperatorError)


def axes_of(x: Array, dim: Any) -> tuple[int, ...]:
    """The dimensions to reduce. None, or an empty list, is all. A 0-d tensor has none."""
    if dim is None or dim == [] or not x.ndim:
        return tuple(range(x.ndim))
    return tuple(int(d) % x.ndim for d in (dim if isinstance(dim, list | tuple) else [dim]))


def along(dim: Any, x: Array, item: Any) -> tuple[Any, ...]:
    """The subscript that applies `item` to one dimension."""
    return (*[slice(None)] * (int(dim) % x.ndim), item, ...)


def is_nonempty(*tensors: Any) -> bool:
    """Whether fake tensors all have elements. A symbolic size that depends on data may be 0."""
    return all(hint(n) for x in tensors for n in x.shape)


def has_elements(x: Any, *_: Any, **__: Any) -> bool:
    """Whether an operator's first argument is not empty."""
    return is_nonempty(x)
