"""The methods of random generators: their parameters, their results and their C functions."""

from __future__ import annotations

import ctypes
import functools
import inspect
import math
import operator
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from loopcast.codegen.dtypes import F64, I64, DType

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
# Each parameter, with its default. `+` marks one that has to be positive, and `#` an int.
_PARAMETERS = {
    **dict.fromkeys(("random", "standard_normal", "standard_exponential", "standard_cauchy"), ""),
    **dict.fromkeys(("normal", "laplace", "gumbel", "logistic"), "loc=0.0 +scale=1.0"),
    **dict.fromkeys(("exponential", "rayleigh"), "+scale=1.0"),
    **dict.fromkeys(("pareto", "weibull", "power", "zipf"), "+a"),
    **dict.fromkeys(("chisquare", "standard_t"), "+df"),
    **dict.fromkeys(("geometric", "logseries"), "+p"),
    "uniform": "low=0.0 high=1.0",
    "integers": "#low #high=None",
    "lognormal": "mean=0.0 +sigma=1.0",
    "gamma": "+shape +scale=1.0",
    "standard_gamma": "+shape",
    "beta": "+a +b",
    "f": "+dfnum +dfden",
    "vonmises": "mu +kappa",
    "wald": "+mean +scale",
    "triangular": "left mode right",
    "poisson": "lam=1.0",
    "binomial": "#n p",
    "negative_binomial": "n p",
    "hypergeometric": "ngood nbad nsample",
    "noncentral_chisquare": "df nonc",
    "noncentral_f": "dfnum dfden nonc",
    "multinomial": "n pvals",
    "dirichlet": "alpha",
    "multivariate_normal": "mean cov",
}
# Python's, with the distribution that each is. The last two are called in Python.
_OF_PYTHON = {
    "random": ("random", ""),
    "uniform": ("uniform", "a b"),
    "gauss": ("normal", "mu=0.0 sigma=1.0"),
    "expovariate": ("expovariate", "+lambd"),
    "randrange": ("integers", "#start #stop=None"),
    "randint": ("integers", "#a #b"),
    "normalvariate": ("", "mu=0.0 sigma=1.0"),
    "betavariate": ("", "alpha beta"),
}
_SYNONYMS = {
    **dict.fromkeys(("random_sample", "rand", "ranf", "sample"), "random"),
    "randn": "standard_normal",
    "randint": "integers",
}
_DISCRETE = "integers poisson binomial geometric zipf logseries negative_binomial hypergeometric"
# For those that give vectors: the parameter that is as long.
_VECTORS = {"multinomial": 1, "dirichlet": 0, "multivariate_normal": 0}
# The ranges of their parameters are left to NumPy to check.
_CALLED_BACK = "negative_binomial hypergeometric noncentral_chisquare noncentral_f logseries zipf"
# RandomState keeps older methods. These have stayed the same, and the next are in `old_draws`.
_SAME_IN_BOTH = "random uniform integers laplace gumbel logistic triangular poisson"
_OLD = """
    standard_normal normal lognormal standard_exponential exponential expovariate weibull pareto
    standard_gamma gamma chisquare standard_t beta binomial
"""
OLD = _OLD.split()
WITHOUT_NORMALS = ("choice", "geometric", "hypergeometric", "multinomial", "randint", "zipf")
_RANGES: dict[str, Callable[..., Any]] = {
    "uniform": lambda low, high: (high - low >= 0) & (high - low < math.inf),
    "integers": operator.lt,
    "triangular": lambda left, mode, right: (left <= mode) & (mode <= right) & (left < right),
    "poisson": lambda lam: (lam >= 0) & (lam < 1e18),
    "binomial": lambda n, p: (n >= 0) & (p >= 0) & (p <= 1),
    "geometric": lambda p: p <= 1,
}


def dtype_of(name: str) -> DType:
    return I64 if name in (*_DISCRETE.split(), "multinomial") else F64


@functools.cache
def address_of(function: str) -> int:
    """Of one of NumPy's C functions, or of the C library's that it uses."""
    library = ctypes.CDLL(np.random._generator.__file__)
    return ctypes.cast(library[function], ctypes.c_void_p).value or 0


class Call(NamedTuple):
    name: str
    parameters: list[Any]
    are_ints: list[bool]
    size: Any
    dtype: Any
    # Whether a single number comes as a NumPy scalar.
    is_numpys: bool
    vector: int | None
    is_native: bool
    # Says of numbers for the parameters that the method surely takes them.
    is_valid: Callable[..., Any]


def _bind(spelt: Sequence[str], args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    kind, parameters = inspect.Parameter, []
    for name, has_default, default in (word.lstrip("+#").partition("=") for word in spelt):
        value = kind.empty if not has_default else None if default == "None" else float(default)
        parameters.append(kind(name, kind.POSITIONAL_OR_KEYWORD, default=value))
    bound = inspect.Signature(parameters).bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.arguments


def read_call(kind: type, method: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Call | None:
    """None for a method or an argument that is not known."""
    name = _SYNONYMS.get(method, method)
    name, text = (
        _OF_PYTHON.get(method, ("", None))
        if kind is random.Random
        else (name, _PARAMETERS.get(name))
    )
    if text is None or not (hasattr(kind, method) or method in _SYNONYMS):
        return None
    if method in ("rand", "randn"):
        args = [(*args,)] if args else []
    words = text.split()
    options = [] if kind is random.Random else ["size=None", "dtype=None", "endpoint=None"]
    try:
        given = _bind([*words, *options], args, kwargs)
    except TypeError:
        return None
    parameters, dtype = [*given.values()][: len(words)], given.get("dtype")
    if name == "integers":
        parameters = [0, parameters[0]] if parameters[1] is None else parameters
        is_closed = given.get("endpoint") or (kind is random.Random and method == "randint")
        parameters[1] = parameters[1] + 1 if is_closed else parameters[1]
    is_native = name in (*_SAME_IN_BOTH.split(), *OLD) or kind is not np.random.RandomState
    is_native &= bool(name) and name not in (*_VECTORS, *_CALLED_BACK.split()) and dtype is None

    def is_valid(*numbers: Any) -> Any:
        positive = [
            (x > 0) & (x < math.inf)
            for x, word in zip(numbers, words, strict=True)
            if word[0] == "+"
        ]
        if name == "beta" and kind is np.random.RandomState:
            positive.append((numbers[0] > 1) | (numbers[1] > 1))
        return functools.reduce(
            operator.and_, positive, name not in _RANGES or _RANGES[name](*numbers)
        )

    return Call(
        name,
        parameters,
        [word[0] == "#" for word in words],
        given.get("size"),
        dtype_of(name).numpy if dtype is None else dtype,
        name == "integers" and (kind is np.random.Generator or dtype not in (None, int, bool)),
        _VECTORS.get(name),
        is_native,
        is_valid,
    )
