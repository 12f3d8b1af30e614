"""`complex` and the functions of `cmath`, on numbers that only the running program has."""

from __future__ import annotations

import cmath
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopcast._symbolic import context, python_errors
from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.run_time import RunTimeNumber, converted, math_function
from loopcast.codegen.dtypes import C128, F64
from loopcast.codegen.errors import UnsupportedError

_SAME_NAME = "sqrt exp log log10 sin cos tan sinh cosh tanh"
_UFUNCS: dict[object, np.ufunc] = {
    **{getattr(cmath, name): getattr(np, name) for name in _SAME_NAME.split()},
    **{getattr(cmath, f"a{name}"): getattr(np, f"arc{name}") for name in _SAME_NAME.split()[4:]},
}


def join(first: Any, second: Any = None) -> RunTimeNumber:
    """`complex(first, second)`."""
    z = converted(first, C128)
    if second is None:
        return RunTimeNumber(z)
    w, real = converted(second, C128), z.real
    imag = w.real + z.imag if np.iscomplexobj(getattr(first, "example", first)) else w.real
    real = real - w.imag if np.iscomplexobj(getattr(second, "example", second)) else real
    return RunTimeNumber(
        TracedArray.holding(context.graph().apply("complex", real.read(), imag.read()))
    )


def call(function: Any, operands: Sequence[Any]) -> Any:
    if function is cmath.rect:
        size, angle = (RunTimeNumber(converted(x, F64)) for x in operands)
        return join(*(size * math_function(f, [angle]) for f in (math.cos, math.sin)))
    if function is cmath.log and len(operands) == 2:
        return call(function, operands[:1]) / call(function, operands[1:])
    if function is cmath.isclose:
        raise UnsupportedError("cmath.isclose is not supported; compare abs(a - b)")
    z: Any = converted(*operands, C128)  # type: ignore[call-arg]
    if function in (cmath.isnan, cmath.isinf, cmath.isfinite):
        return RunTimeNumber(getattr(np, function.__name__)(z))
    if function in (cmath.phase, cmath.polar):
        phase = RunTimeNumber(np.angle(z))
        return phase if function is cmath.phase else (abs(RunTimeNumber(z)), phase)
    result = _UFUNCS[function](z)
    python_errors.check_complex(function, [z], result)
    return RunTimeNumber(result)
