"""Reductions and scans."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from loopcast.codegen import promotion
from loopcast.codegen.dtypes import U8, DType
from loopcast.codegen.promotion import Policy
from loopcast.torch._lowerings.table import Array, lowers
from loopcast.torch._lowerings.working import (
    axes_of,
    cast,
    dtype_for,
    has_elements,
    widen,
    working_dtype,
)


def _total_dtype(x: Array, dtype: Any) -> DType:
    return dtype_for(dtype) or promotion.reduction_dtype("sum", x.element, Policy.TORCH)


def _accumulate(
    reduce: Callable[..., Array], x: Array, dim: Any = None, keepdim: bool = False, *, dtype: Any
) -> Array:
    wanted = _total_dtype(x, dtype)
    total = reduce(cast(x, wanted), axes_of(x, dim), working_dtype(wanted).numpy, keepdims=keepdim)
    return cast(total, wanted)


def _run(scan: Callable[..., Array], x: Array, dim: int, dtype: Any) -> Array:
    wanted = _total_dtype(x, dtype)
    return cast(scan(cast(x, wanted), dim, working_dtype(wanted).numpy) if x.ndim else x, wanted)


def _extreme(reduce: Callable[..., Array], x: Array, dim: Any = None, keepdim: bool = False) -> Any:
    return reduce(x, axes_of(x, dim), keepdims=keepdim)


def _place(locate: Callable[..., Array], x: Array, dim: int | None, keepdim: bool) -> Array:
    return locate(x, dim if x.ndim else None, keepdims=keepdim)


def _extreme_and_place(name: str, x: Array, dim: int, keepdim: bool) -> tuple[Array, Array]:
    extreme = _extreme(getattr(np, name), x, dim, keepdim)
    return extreme, _place(getattr(np, f"arg{name}"), x, dim, keepdim)


def _truth(reduce: Callable[..., Array], x: Array, dim: Any = None, keepdim: bool = False) -> Array:
    result = reduce(x, () if dim == [] else axes_of(x, dim), keepdims=keepdim)
    return cast(result, U8) if x.element is U8 else result


lowers("sum sum.dim_IntList")(functools.partial(_accumulate, np.sum))
lowers("prod prod.dim_int")(functools.partial(_accumulate, np.prod))
lowers("cumsum")(functools.partial(_run, np.cumsum))
lowers("cumprod")(functools.partial(_run, np.cumprod))
for _name in ("max", "min"):
    lowers(f"{_name} a{_name}", when=has_elements)(functools.partial(_extreme, getattr(np, _name)))
    lowers(f"{_name}.dim", when=has_elements)(functools.partial(_extreme_and_place, _name))
    lowers(f"arg{_name}", when=has_elements)(functools.partial(_place, getattr(np, f"arg{_name}")))
for _name in ("any", "all"):
    lowers(f"{_name} {_name}.dim {_name}.dims")(functools.partial(_truth, getattr(np, _name)))


@lowers("mean mean.dim")
def _mean(x: Array, dim: Any = None, keepdim: bool = False, *, dtype: Any) -> Array:
    wanted = dtype_for(dtype) or x.element
    terms = widen(x) if wanted.is_half and x.element.is_float else cast(x, wanted)
    return cast(terms.mean(axes_of(x, dim), keepdims=keepdim), wanted)


def _spread(root: bool, x: Array, dim: Any, correction: Any, keepdim: bool) -> Array:
    less = 1 if correction is None else correction
    return (np.std if root else np.var)(x, axes_of(x, dim), ddof=less, keepdims=keepdim)


def _spread_and_mean(root: bool, x: Array, dim: Any, correction: Any, keepdim: bool) -> Any:
    return _spread(root, x, dim, correction, keepdim), _mean(x, dim, keepdim, dtype=None)


for _name in ("var", "std"):
    lowers(f"{_name}.correction")(functools.partial(_spread, _name == "std"))
    lowers(f"{_name}_mean.correction")(functools.partial(_spread_and_mean, _name == "std"))

lowers("prims::sum")(lambda x, dims, output_dtype: x.sum(tuple(dims), x.dtype))
