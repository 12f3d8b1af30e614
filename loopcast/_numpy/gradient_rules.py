"""The derivatives of functions that are called in their library, written in NumPy.

A rule takes a call's results, their cotangents and its arguments. It gives a cotangent for each of
the leading arguments. As everywhere, complex numbers are not conjugated.
"""

from __future__ import annotations

import functools
import inspect
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.derivatives import Backward, with_rule
from loopcast._symbolic.limits import elements
from loopcast._symbolic.operands import as_array, as_dimensions
from loopcast.codegen.gradients.terms import no_derivative


class Rule(NamedTuple):
    backward: Callable[..., Sequence[Any]]
    # How many of the leading arguments it differentiates by.
    leading: int


# By the module and the name under which users find the function.
_RULES: dict[tuple[str, str], Rule] = {}


def _rule(module: str, names: str, leading: int = 1) -> Callable[[Any], Any]:
    def register(backward: Any) -> Any:
        _RULES.update({(module, name): Rule(backward, leading) for name in names.split()})
        return backward

    return register


def with_its_rule(
    function: Any, name: str, call: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Any, list[TracedArray]] | None:
    """Have `call` make a call, and state its derivative. None if no rule takes these arguments.

    Gives the call's own result, and the arrays that stand for those in it.
    """
    own = getattr(function, "__name__", "")
    owners = (
        x for x, key in _RULES if key == own and vars(sys.modules.get(x, sys)).get(own) is function
    )
    if (rule := _RULES.get((next(owners, ""), own))) is None:
        return None
    try:
        bound = inspect.signature(rule.backward).bind(None, None, *args, **kwargs)
    except TypeError:
        return None
    given, rest, made = bound.args[2 : 2 + rule.leading], bound.args[2 + rule.leading :], []

    def forward(arrays: list[TracedArray]) -> tuple[Sequence[TracedArray], Backward]:
        made.append(call(*arrays, *rest, **bound.kwargs))
        results = list(map(as_array, elements(made[0])))

        def backward(changes: list[TracedArray]) -> list[Any]:
            found = rule.backward(results, changes, *arrays, *rest, **bound.kwargs)
            return [
                x if a.element.is_complex else x.real for x, a in zip(found, arrays, strict=True)
            ]

        return results, backward

    results = with_rule(name, list(map(as_array, given)), forward, is_linear=True)
    return made[0], results


def _summed_to(x: Any, like: Any) -> Any:
    """The cotangent of an array that has been broadcast."""
    x = x.sum(tuple(range(x.ndim - like.ndim)))
    return x.sum(tuple(d for d in range(x.ndim) if like.extents[d] == 1), keepdims=True)


def _lower_half(x: Any) -> Any:
    return np.tril(x, -1) + 0.5 * np.triu(np.tril(x))


@_rule("numpy.linalg", "solve", leading=2)
def _solve(results: Any, changes: Any, a: Any, b: Any) -> Sequence[Any]:
    x, change = (each[0][..., None] if b.ndim == 1 else each[0] for each in (results, changes))
    for_b = np.linalg.solve(a.mT, change)
    return _summed_to(-for_b @ x.mT, a), _summed_to(for_b[..., 0] if b.ndim == 1 else for_b, b)


@_rule("scipy.linalg", "solve_triangular", leading=2)
def _solve_triangular(
    results: Any, changes: Any, a: Any, b: Any, *, lower: bool = False, check_finite: bool = True
) -> Sequence[Any]:
    triangle = np.tril if lower else np.triu
    for_a, for_b = _solve(results, changes, triangle(a), b)
    return triangle(for_a), for_b


@_rule("numpy.linalg", "inv")
def _inv(results: Any, changes: Any, a: Any) -> Sequence[Any]:
    return [-results[0].mT @ changes[0] @ results[0].mT]


@_rule("numpy.linalg", "det")
def _det(results: Any, changes: Any, a: Any) -> Sequence[Any]:
    return [(changes[0] * results[0])[..., None, None] * np.linalg.inv(a).mT]


@_rule("numpy.linalg", "slogdet")
def _slogdet(results: Any, changes: Any, a: Any) -> Sequence[Any]:
    # A complex sign turns with the imaginary part of the logarithm.
    turn = 1j * np.imag(changes[0] * results[0]) if a.element.is_complex else 0
    return [(changes[1] + turn)[..., None, None] * np.linalg.inv(a).mT]


def _for_one_half(whole: Any, is_upper: bool) -> Any:
    """From the cotangent of a Hermitian matrix, that of the triangle which stands for it."""
    both = whole + whole.mT.conj()
    return _lower_half(both.mT).mT if is_upper else _lower_half(both)


@_rule("numpy.linalg", "cholesky")
def _cholesky(results: Any, changes: Any, a: Any, *, upper: bool = False) -> Sequence[Any]:
    lower, change = (x[0].mT.conj() if upper else x[0] for x in (results, changes))
    inverse, middle = np.linalg.inv(lower), _lower_half(lower.mT @ change)
    return [_for_one_half(inverse.mT @ middle @ inverse.conj(), upper)]


@_rule("numpy.linalg", "eigvalsh")
def _eigvalsh(results: Any, changes: Any, a: Any, UPLO: str = "L") -> Sequence[Any]:
    vectors = np.linalg.eigh(a, UPLO)[1]  # type: ignore[call-overload]
    return [_for_one_half(vectors.conj() * changes[0][..., None, :] @ vectors.mT, UPLO == "U")]


@_rule("numpy.linalg", "eigh")
def _eigh(results: Any, changes: Any, a: Any, UPLO: str = "L") -> Sequence[Any]:
    if a.element.is_complex:
        raise no_derivative("np.linalg.eigh of complex numbers", None)
    (values, vectors), is_diagonal = results, np.eye(a.shape[-1], dtype=bool)
    turns, gaps = vectors.mT @ changes[1], values[..., None, :] - values[..., None]
    # Equal eigenvalues do no harm where their vectors are not used.
    turns = turns / np.where(is_diagonal | ((turns == 0) & (gaps == 0)), 1, gaps)
    middle = np.where(is_diagonal, changes[0][..., None], turns)
    return [_for_one_half(vectors @ middle @ vectors.mT, UPLO == "U")]


@_rule("numpy.linalg", "svdvals")
def _svdvals(results: Any, changes: Any, x: Any) -> Sequence[Any]:
    u, _, vh = np.linalg.svd(x, full_matrices=False)
    return [(u * changes[0][..., None, :] @ vh).conj()]


def _resized(x: Any, shape: Sequence[Any]) -> Any:
    """Cut off or padded with zeros, at the end of each dimension."""
    if x.shape == shape:
        return x
    out, common = np.zeros_like(x, shape=shape), tuple(map(slice, map(min, x.shape, shape)))
    out[common] = x[common]
    return out


def _transform(
    kind: str, results: Any, changes: Any, a: Any, s: Any = None, axes: Any = None, norm: Any = None
) -> Sequence[Any]:
    """The matrix of a Fourier transform is its own transpose."""
    along = as_dimensions(range(-len(s), 0) if axes is None and s is not None else axes, a.ndim)
    [change], last = changes, along[-1]
    lengths = [change.shape[d] for d in along]
    if kind == "rfft":
        lengths[-1] = a.shape[last] if s is None or s[-1] in (None, -1) else s[-1]
    whole = (np.fft.ifftn if kind.startswith("i") else np.fft.fftn)(change, lengths, along, norm)
    if kind == "irfft":
        # All terms but the first, and the middle one of an even length, count twice.
        twice = 2 * np.arange(lengths[-1]).reshape(-1, *[1] * (a.ndim - 1 - last))
        counts = (twice <= lengths[-1]).astype(change.dtype) + ((twice > 0) & (twice < lengths[-1]))
        whole = whole * counts
    return [_resized(whole, a.shape)]


def _transform_line(
    kind: str, results: Any, changes: Any, a: Any, n: Any = None, axis: Any = -1, norm: Any = None
) -> Sequence[Any]:
    return _transform(kind, results, changes, a, [n], [axis], norm)


def _transform_plane(
    kind: str,
    results: Any,
    changes: Any,
    a: Any,
    s: Any = None,
    axes: Any = (-2, -1),
    norm: Any = None,
) -> Sequence[Any]:
    return _transform(kind, results, changes, a, s, axes, norm)


for _kind in ("fft", "ifft", "rfft", "irfft"):
    for _suffix, _form in {"": _transform_line, "2": _transform_plane, "n": _transform}.items():
        for _module in ("numpy.fft", "scipy.fft"):
            _rule(_module, _kind + _suffix)(functools.partial(_form, _kind))


def _special() -> Any:
    return sys.modules["scipy.special"]


# The slope of each, from its argument and its value.
_SLOPES: dict[str, Callable[[Any, Any], Any]] = {
    "log_expit": lambda x, y: -np.expm1(y),
    "logit": lambda x, y: 1 / (x * (1 - x)),
    "erf": lambda x, y: 2 / math.sqrt(math.pi) * np.exp(-x * x),
    "erfc": lambda x, y: -2 / math.sqrt(math.pi) * np.exp(-x * x),
    "ndtr": lambda x, y: np.exp(-x * x / 2) / math.sqrt(math.tau),
    "log_ndtr": lambda x, y: np.exp(-x * x / 2 - y) / math.sqrt(math.tau),
    "gamma": lambda x, y: y * _special().psi(x),
}


def _scaled(change: Any, slope: Any) -> Any:
    """Multiply, so that what has no effect on the result brings no NaN into it."""
    scaled = change * slope
    return np.where((change == 0) & np.isnan(scaled), 0, scaled)


def _elementwise(slope: Any, results: Any, changes: Any, x: Any) -> Sequence[Any]:
    return [_scaled(changes[0], slope(x, results[0]))]


for _name, _slope in _SLOPES.items():
    _rule("scipy.special", _name)(functools.partial(_elementwise, _slope))


@_rule("scipy.special", "logsumexp")
def _logsumexp(
    results: Any, changes: Any, a: Any, axis: Any = None, *, keepdims: bool = False
) -> Sequence[Any]:
    along = () if keepdims else tuple(as_dimensions(axis, a.ndim))
    change, total = (np.expand_dims(x[0], along) for x in (changes, results))
    return [_scaled(change, np.exp(a - total))]


@_rule("scipy.special", "softmax")
def _softmax(results: Any, changes: Any, x: Any, axis: Any = None) -> Sequence[Any]:
    weighted = _scaled(changes[0], results[0])
    return [weighted - _scaled(weighted.sum(axis, keepdims=True), results[0])]


@_rule("scipy.special", "log_softmax")
def _log_softmax(results: Any, changes: Any, x: Any, axis: Any = None) -> Sequence[Any]:
    return [changes[0] - _scaled(changes[0].sum(axis, keepdims=True), np.exp(results[0]))]


@_rule("scipy.special", "xlogy", leading=2)
def _xlogy(results: Any, changes: Any, x: Any, y: Any) -> Sequence[Any]:
    for_x, for_y = _scaled(changes[0], np.log(y)), _scaled(changes[0] * x, 1 / y)
    return _summed_to(for_x, x), _summed_to(for_y, y)
