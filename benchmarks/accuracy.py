"""The largest error of each compiled math function, in ulps. Fails above the contract's bound."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from ml_dtypes import bfloat16
from scipy import special

import loopcast as lc
from benchmarks.accuracy_inputs import Array, Batch, Inputs, limits
from benchmarks.compare import count
from loopcast.backends.cpu import processor

MOST_ULPS = 3
DTYPES = {"float16": np.float16, "bfloat16": bfloat16, "float32": np.float32, "float64": np.float64}


class Function(NamedTuple):
    compiled: Callable[..., Array]
    # Takes float64 or long double.
    precise: Callable[..., Array]
    arity: int = 1
    # SciPy's `expit` gives 0 for most results that would be subnormal, and so must ours.
    has_subnormals: bool = True


def _precise_erf(x: Array) -> Array:
    if x.dtype == np.float64:
        return special.erf(x)
    # SciPy has no long double. The terms of this series have one sign, so nothing cancels.
    x = np.clip(x, -6.5, 6.5)
    square, total = x * x, np.ones_like(x)
    for odd in range(241, 1, -2):
        total = 1 + total * square * 2 / odd
    return x * total * np.exp(-square) / np.sqrt(np.arctan(x.dtype.type(1)))


def _from_scipy(ufunc: Any) -> Callable[[Array], Array]:
    """SciPy's ufuncs have no loops for 16-bit floats."""
    return lambda x: ufunc(x.astype(np.float32) if x.itemsize == 2 else x).astype(x.dtype)


def _constant_power(exponent: int) -> Function:
    return Function(lambda x: x ** x.dtype.type(exponent), lambda x: x**exponent)


_UFUNCS: list[Any] = [
    *(np.exp, np.exp2, np.expm1, np.log, np.log2, np.log10, np.log1p, np.power, np.cbrt, np.hypot),
    *(np.sin, np.cos, np.tan, np.arcsin, np.arccos, np.arctan, np.arctan2, np.deg2rad, np.rad2deg),
    *(np.sinh, np.cosh, np.tanh, np.arcsinh, np.arccosh, np.arctanh),
]
FUNCTIONS = {
    **{ufunc.__name__: Function(ufunc, ufunc, ufunc.nin) for ufunc in _UFUNCS},
    "erf": Function(_from_scipy(special.erf), _precise_erf),
    "expit": Function(_from_scipy(special.expit), special.expit, has_subnormals=False),
    # These become multiplications.
    **{f"x**{exponent}": _constant_power(exponent) for exponent in (3, 4)},
}


class Answers:
    """Precise results, against which those of a narrower dtype are measured."""

    def __init__(self, precise: Array, dtype: Any) -> None:
        info, wide = limits(dtype), precise.dtype.type
        overflow = wide(float(info.max)) + np.ldexp(wide(1), info.maxexp - info.nmant - 2)
        self._precise = np.where(abs(precise) >= overflow, precise * np.inf, precise)
        exponents = np.maximum(np.frexp(precise)[1] - 1, info.minexp)
        self._per_ulp = np.ldexp(wide(1), info.nmant - exponents)
        self._is_zero, self._is_nan = precise == 0, np.isnan(precise)
        self._is_negative = np.signbit(precise)

    def errors(self, actual: Array) -> Array:
        """In ulps of the precise result. A wrong sign, zero, infinity or NaN is infinitely off."""
        actual = actual.astype(self._precise.dtype)
        errors = abs(actual - self._precise) * self._per_ulp
        is_equal, has_sign = actual == self._precise, np.signbit(actual) == self._is_negative
        errors[np.isnan(errors) | self._is_zero | ~has_sign] = np.inf
        errors[(is_equal & has_sign) | (self._is_nan & np.isnan(actual))] = 0
        return errors


class Worst(NamedTuple):
    ulps: float
    operands: list[float]


def _compile(function: Function, example: Batch, target: str, backend: str) -> Any:
    compiled = lc.jit(lambda *operands: function.compiled(*operands), backend=backend, threads=1)
    with mock.patch.dict(os.environ, LOOPCAST_CPU=target):
        if compiled(*example).dtype != example[0].dtype:
            raise TypeError(f"{function.compiled} does not keep the dtype {example[0].dtype}")
    return compiled


def measure(function: Function, dtype: Any, options: argparse.Namespace) -> dict[str, Worst]:
    """For each target."""
    inputs, wide = Inputs(dtype, function.arity), np.longdouble if dtype is np.float64 else float
    compiled: dict[str, Any] = {}
    worst = dict.fromkeys(options.targets, Worst(-1, []))

    def attempt(batch: Batch) -> None:
        precise = function.precise(*(x.astype(wide) for x in batch))
        answers = Answers(precise, dtype)
        is_exempt = (abs(precise) < float(limits(dtype).tiny)) & (not function.has_subnormals)
        for target in worst:
            if target not in compiled:
                compiled[target] = _compile(function, batch, target, options.backend)
            errors = np.where(is_exempt, 0, answers.errors(compiled[target](*batch)))
            if errors[place := errors.argmax()] > worst[target].ulps:
                worst[target] = Worst(float(errors[place]), [float(x[place]) for x in batch])

    with np.errstate(all="ignore"):
        for batch in inputs.batches(options.step, options.rounds):
            attempt(batch)
        # Large errors cluster, so the neighbours of the worst operands often do worse still.
        for target in options.targets * options.rounds:
            attempt(inputs.around(worst[target].operands))
    return worst


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    add, runnable = parser.add_argument, [target.name for target in processor.runnable_targets()]
    add("--only", nargs="+", choices=FUNCTIONS, default=list(FUNCTIONS), metavar="FUNCTION")
    add("--dtypes", nargs="+", choices=DTYPES, default=list(DTYPES))
    ends = list(dict.fromkeys([runnable[0], runnable[-1]]))
    add("--targets", nargs="+", choices=runnable, default=ends, help="default: %(default)s")
    add("--backend", choices=["cpp", "llvm"], default="cpp")
    add("--step", type=count, default=127, help="between float32 inputs. Default: %(default)s")
    add("--rounds", type=count, default=3, help="of random inputs. Default: %(default)s")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    if "float64" in options.dtypes and np.finfo(np.longdouble).nmant < 63:
        parser.error("float64 needs a wider long double than this machine's; leave it out")
    print(f"The largest errors in ulps, on {' / '.join(options.targets)}\n")
    print(f"| Function | {' | '.join(options.dtypes)} |\n{'|---' * (1 + len(options.dtypes))}|")
    faults = []
    for name in options.only:
        row = {dtype: measure(FUNCTIONS[name], DTYPES[dtype], options) for dtype in options.dtypes}
        cells = (" / ".join(f"{w.ulps:.2f}" for w in cell.values()) for cell in row.values())
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
        faults += [
            f"{name} in {dtype} on {target} is {worst.ulps:.2f} ulp off at {worst.operands}"
            for dtype, cell in row.items()
            for target, worst in cell.items()
            if worst.ulps > MOST_ULPS
        ]
    print("", *faults or [f"All are within {MOST_ULPS} ulp."], sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
