"""Operators that make tensors. PyTorch has settled their dtypes, from defaults of its own."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from loopcast._numpy.creation import arange
from loopcast.codegen.dtypes import F64
from loopcast.torch._lowerings.table import Array, Category, lowers
from loopcast.torch._lowerings.working import cast, fill, traced_dtype


@lowers("full", Category.ELEMENTWISE)
def _full(size: Sequence[Any], value: Any, dtype: Any) -> Array:
    return fill(size, value, traced_dtype())


@lowers("full_like fill.Scalar fill.Tensor", Category.ELEMENTWISE)
def _full_like(x: Array, value: Any, dtype: Any = None) -> Array:
    return fill(x.shape, value, traced_dtype())


lowers("_efficientzerotensor", Category.ELEMENTWISE)(lambda size, dtype: _full(size, 0, dtype))
lowers("scalar_tensor", Category.ELEMENTWISE)(functools.partial(_full, ()))
lowers("clone detach_copy lift_fresh_copy", Category.COPY)(lambda x: x)


def _has_exact_length(*bounds: Any, dtype: Any) -> bool:
    """Whether the bounds are whole, or constants that eager does not truncate to an integer."""
    if all(isinstance(bound, int | torch.SymInt) for bound in bounds):
        return isinstance(bounds[-1], int)
    is_float = dtype is None or dtype.is_floating_point
    return is_float and all(isinstance(bound, int | float) for bound in bounds)


@lowers("arange.start_step", Category.ELEMENTWISE, when=_has_exact_length)
def _arange(start: Any, stop: Any, step: Any, dtype: Any) -> Array:
    if not any(isinstance(bound, float) for bound in (start, stop, step)):
        return cast(arange(start, stop, step), traced_dtype())
    count = math.ceil((stop - start) / step)
    return cast(cast(arange(count), F64) * step + start, traced_dtype())


@lowers("prims::iota", Category.ELEMENTWISE)
def _iota(length: Any, start: Any, step: Any, dtype: Any) -> Array:
    return cast(arange(length) * step + start, traced_dtype())
