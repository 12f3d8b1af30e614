"""Holds a back end to the contract."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from loopcast._agreement import disagreeing, widen
from loopcast._jit import jit
from loopcast._options import backend_name
from loopcast.codegen.errors import LoopcastError
from loopcast.codegen.operators import Array
from loopcast.plugins._cases import Case, cases


def conformance(backend: str, only: str = "") -> dict[str, str | None]:
    """For each case whose name contains `only`: what the back end gets wrong, or None."""
    backend_name(backend)
    return {case.name: _fault(case, backend) for case in cases() if only in case.name}


def _fault(case: Case, backend: str) -> str | None:
    compiled = jit(case.function, backend=backend)
    for number, args in enumerate(case.calls, 1):
        try:
            with np.errstate(all="ignore"):
                if fault := next(_differences(case, compiled, args), None):
                    return f"call {number}: {fault}"
        except Exception as error:
            cause = error.cause if isinstance(error, LoopcastError) else error
            return f"call {number}: {type(error).__name__}: {cause}"
    return None


def _outcome(function: Any, args: Sequence[Any]) -> dict[str, Array]:
    args = copy.deepcopy(args)
    try:
        results = function(*args)
    except IndexError:
        results = {"the IndexError": True}
    results |= {f"argument {n}": x for n, x in enumerate(args, 1)}
    return {name: np.asarray(x) for name, x in results.items()}


def _differences(case: Case, compiled: Any, args: Sequence[Any]) -> Iterator[str]:
    ours, theirs = _outcome(compiled, args), _outcome(case.function, args)
    if ours.keys() != theirs.keys():
        yield "only one of it and NumPy raised IndexError"
        return
    precise = {} if case.is_exact else _outcome(case.function, list(map(widen, args)))
    for name, expected in theirs.items():
        if ((actual := ours[name]).dtype, actual.shape) != (expected.dtype, expected.shape):
            yield f"{name} is of the wrong dtype or shape: {actual.dtype}{list(actual.shape)}"
            return
        rounding = expected.dtype if precise and expected.dtype.kind in "fV" else None
        wrong = np.flatnonzero(disagreeing(actual, expected, rounding, precise.get(name)))
        for at in wrong[:1]:
            yield f"{name} is {actual.flat[at]} at {at}, not {expected.flat[at]}"
