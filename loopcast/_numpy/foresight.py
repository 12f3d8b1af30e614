"""What NumPy's uncompiled functions give, from the dtypes and shapes of their arguments.

A rule has its function's parameters, or the usual ones. For any other call it gives None, or
raises TypeError or ValueError, and then the results are learnt from the call itself.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from loopcast._symbolic import context, scalars
from loopcast._symbolic.operands import (
    as_array,
    as_dimension,
    as_dimensions,
    as_indices,
    choose_dimension,
    is_weak,
)
from loopcast._symbolic.window import broadcast_shapes
from loopcast.codegen.graph.layout import Layout
from loopcast.codegen.index import ZERO, Index, IndexLike, product

RULES: dict[Any, Callable[..., Any]] = {}
# The values may prove their rules wrong: a rank can be deficient, and eigenvalues complex.
FALLIBLE = (np.linalg.lstsq, np.linalg.eig, np.linalg.eigvals)
# It has the named tuples.
LINALG: Any = np.linalg._linalg


@dataclass(frozen=True)
class Part:
    """One array or number among a call's results."""

    dtype: Any
    shape: Sequence[IndexLike] = ()
    # Those of the arrays whose order in memory it follows. With none it is row-major.
    layouts: Sequence[Layout] = field(default=(), compare=False)
    # With no dimensions it is one of NumPy's scalars, or else of this type.
    kind: type = np.generic
    # The number of the operand that it is, if any.
    alias: int | None = None


def _rule(names: str, *leading: Any) -> Callable[[Callable[..., Any]], Any]:
    def register(rule: Callable[..., Any]) -> Any:
        for name in names.split():
            RULES[operator.attrgetter(name)(np)] = functools.partial(rule, *leading)
        return rule

    return register


def foresee(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The results with a `Part` in the place of each array and number, or None."""
    ufunc = getattr(function, "__self__", function)
    try:
        if isinstance(ufunc, np.ufunc) and function.__name__ in ("__call__", ufunc.__name__):
            return _ufunc(ufunc, *args, **kwargs)
        return RULES[function](*args, **kwargs) if function in RULES else None
    except (TypeError, ValueError):
        return None


def _layouts(*arrays: Any) -> list[Layout]:
    return [x.window.layout(context.guards()) for x in arrays]


def _like(a: Any, dtype: Any = None, shape: Sequence[Index] | None = None) -> Part:
    return Part(dtype or a.dtype, a.extents if shape is None else shape, _layouts(a))


def _float(*arrays: Any) -> np.dtype[Any]:
    """The dtype that their mean has."""
    return np.result_type(*(np.float64 if x.dtype.kind in "biu" else x.dtype for x in arrays))


def _real(dtype: Any) -> np.dtype[Any]:
    return np.finfo(dtype).dtype


def _reduced(a: Any, axis: Any, keepdims: Any) -> list[IndexLike]:
    gone = as_dimensions(axis, a.ndim)
    return [1 if d in gone else n for d, n in enumerate(a.extents) if keepdims or d not in gone]


def _ufunc(ufunc: np.ufunc, *inputs: Any) -> Any:
    if ufunc.signature is not None:
        return None
    arrays = [as_array(x) for x in inputs if not is_weak(x)]
    given = (type(getattr(x, "example", x)) if is_weak(x) else as_array(x).dtype for x in inputs)
    dtypes = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout))[ufunc.nin :]
    shape = broadcast_shapes([x.extents for x in arrays], context.scope())
    layouts = _layouts(*(x for x in arrays if x.ndim == len(shape)))
    parts = tuple(Part(dtype, shape, layouts) for dtype in dtypes)
    return parts if ufunc.nout > 1 else parts[0]


# Sorting, searching and statistics


@_rule("sort")
def _sort(a: Any, axis: Any = -1, *_: Any, **__: Any) -> Part:
    return _like(choose_dimension(a, axis)[0])


@_rule("argsort")
def _argsort(a: Any, axis: Any = -1, *_: Any, **__: Any) -> Part:
    return Part(np.intp, choose_dimension(a, axis)[0].extents)


_rule("partition")(lambda a, kth, *args, **options: _sort(a, *args, **options))
_rule("argpartition")(lambda a, kth, *args, **options: _argsort(a, *args, **options))
_rule("lexsort")(lambda keys, axis=-1: Part(np.intp, as_array(keys[0]).extents))
_rule("searchsorted")(lambda a, v, *_, **__: Part(np.intp, as_array(v).extents))
_rule("digitize")(lambda x, *_, **__: Part(np.intp, as_array(x).extents))
_rule("isin")(lambda a, *_, **__: Part(bool, as_array(a).extents, kind=np.ndarray))
_rule("unwrap")(lambda p, discont=None, axis=-1: _like(p, np.result_type(p.dtype, 1.0)))


@_rule("median nanmedian")
def _median(a: Any, axis: Any = None, *, keepdims: Any = False) -> Part:
    a = as_array(a)
    return Part(_float(a), _reduced(a, axis, keepdims), kind=np.ndarray if keepdims else np.generic)


@_rule("percentile quantile nanpercentile nanquantile")
def _quantile(a: Any, q: Any, axis: Any = None, **options: Any) -> Part | None:
    """Narrower dtypes, and a whole q, give dtypes that depend on NumPy's release."""
    middle, a, q = _median(a, axis, **options), as_array(a), as_array(q)
    if not (a.dtype == np.float64 or (a.dtype.kind in "iu" and q.dtype == np.float64)):
        return None
    return Part(np.float64, (*q.extents, *middle.shape), kind=middle.kind)


@_rule("polyfit")
def _polyfit(x: Any, y: Any, deg: Any) -> Part | None:
    x, y = as_array(x), as_array(y)
    shape = scalars.as_index(deg, "a degree") + 1, *y.extents[1:]
    return Part(np.float64, shape) if _float(x, y) == np.float64 else None


# Fourier transforms


def _transform(halves: int, a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Part:
    """`halves` is 1 if it gives half of the spectrum, and -1 if it takes that."""
    a = as_array(a)
    sizes = None if s is None else as_indices(s, "a length")
    axes = range(-len(a.extents if sizes is None else sizes), 0) if axes is None else axes
    shape, along = list(a.extents), [as_dimension(axis, a.ndim) for axis in axes]
    if not along or len({*along}) < len(along):
        raise ValueError
    for d, size in zip(along, sizes or [None] * len(along), strict=True):
        if size is not None and not context.guards().at_least(size, 1):
            raise ValueError
        shape[d] = shape[d] if size is None else size
    last = along[-1]
    if halves > 0:
        shape[last] = shape[last] // 2 + 1
    elif halves < 0 and sizes is None:
        shape[last] = context.guards().dimension(2 * shape[last] - 2)
    dtype = np.result_type(a.dtype, 1j)
    return _like(a, _real(dtype) if halves < 0 else dtype, shape)


def _along(halves: int, a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Part:
    return _transform(halves, a, None if n is None else [n], [axis])


def _in_plane(halves: int, a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Part:
    return _transform(halves, a, s, axes)


for _name, _halves in {"fft": 0, "ifft": 0, "rfft": 1, "irfft": -1}.items():
    for _suffix, _form in {"": _along, "2": _in_plane, "n": _transform}.items():
        _rule(f"fft.{_name}{_suffix}", _halves)(_form)
_rule("fft.ihfft", 1)(_along)
_rule("fft.hfft", -1)(_along)


# Linear algebra


def _matrices(a: Any) -> tuple[np.dtype[Any], list[Index], Index, Index]:
    """The dtype of their results, the shape of their stack, and their rows and columns."""
    *stack, rows, columns = (a := as_array(a)).extents
    return _float(a), stack, rows, columns


@_rule("linalg.inv linalg.cholesky")
def _inverse(a: Any, *, upper: Any = False) -> Part:
    dtype, stack, m, n = _matrices(a)
    return Part(dtype, (*stack, n, m))


_rule("linalg.pinv")(lambda a, *_, **__: _inverse(a))
_rule("linalg.det")(lambda a: Part(*_matrices(a)[:2]))
_rule("linalg.cond")(lambda a, p=None: Part(_real(_matrices(a)[0]), _matrices(a)[1]))
_rule("linalg.matrix_rank")(lambda a, *_, **__: Part(np.intp, _matrices(a)[1]))
_rule("linalg.matrix_power")(lambda a, n: _inverse(a) if n < 0 else None)


@_rule("linalg.norm")
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Part:
    return Part(_real(_float(x)), _reduced(x, axis, keepdims))


@_rule("linalg.slogdet")
def _slogdet(a: Any) -> Any:
    dtype, stack, _, _ = _matrices(a)
    return LINALG.SlogdetResult(Part(dtype, stack), Part(_real(dtype), stack))


@_rule("linalg.solve")
def _solve(a: Any, b: Any) -> Part:
    a, b = as_array(a), as_array(b)
    stack = broadcast_shapes([a.extents[:-2], b.extents[:-2]], context.scope())
    return Part(_float(a, b), (*stack, *b.extents[-2:]))


@_rule("linalg.tensorsolve")
def _tensorsolve(a: Any, b: Any) -> Part:
    a, b = as_array(a), as_array(b)
    return Part(_float(a, b), a.extents[b.ndim :])


@_rule("linalg.lstsq")
def _lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Part, ...]:
    (m, n), guards = (a := as_array(a)).extents, context.guards()
    dtype, columns = _float(a, b := as_array(b)), b.extents[1:]
    residuals = ZERO if guards.at_least(n, m) else product(columns)
    spectrum = Part(_real(dtype), [guards.least(m, n)])
    return Part(dtype, (n, *columns)), Part(_real(dtype), [residuals]), Part(np.int32), spectrum


@_rule("linalg.qr")
def _qr(a: Any, mode: Any = "reduced") -> Any:
    dtype, stack, m, n = _matrices(a)
    k = m if mode == "complete" else context.guards().least(m, n)
    q, r = Part(dtype, (*stack, m, k)), Part(dtype, (*stack, k, n))
    return LINALG.QRResult(q, r) if mode in ("reduced", "complete") else None


@_rule("linalg.svdvals linalg.eigvalsh")
def _spectrum(a: Any, UPLO: Any = "L") -> Part:
    dtype, stack, m, n = _matrices(a)
    return Part(_real(dtype), (*stack, context.guards().least(m, n)))


@_rule("linalg.svd")
def _svd(a: Any, full_matrices: Any = True, compute_uv: Any = True) -> Any:
    (dtype, stack, m, n), s = _matrices(a), _spectrum(a)
    left, right = (m, n) if full_matrices else [s.shape[-1]] * 2
    u, vh = Part(dtype, (*stack, m, left)), Part(dtype, (*stack, right, n))
    return LINALG.SVDResult(u, s, vh) if compute_uv else s


_rule("linalg.eigh")(lambda a, UPLO="L": LINALG.EighResult(_spectrum(a), _inverse(a)))
_rule("linalg.eigvals")(lambda a: Part(_inverse(a).dtype, _spectrum(a).shape))
_rule("linalg.eig")(lambda a: LINALG.EigResult(RULES[np.linalg.eigvals](a), _inverse(a)))
