"""Which routine stands in for which float operator."""

from __future__ import annotations

from collections.abc import Callable

from loopcast.codegen.ir.expr import Expr
from loopcast.codegen.math import (
    exponential,
    hyperbolic,
    inverse_trigonometric,
    logarithm,
    power,
    remainder,
    rounding,
    special,
    trigonometric,
)
from loopcast.codegen.targets import CpuTarget

# Takes an `Arithmetic` and then the operands.
Routine = Callable[..., Expr]

_ROUNDINGS: dict[str, Routine] = {
    "floor": rounding.floor,
    "ceil": rounding.ceil,
    "trunc": rounding.trunc,
    "rint": rounding.rint,
}
# A GPU uses these too, since its library's are less accurate.
SPECIAL: dict[str, Routine] = {
    "erfc": special.erfc,
    "lgamma": special.lgamma,
    "gamma": special.gamma,
}
_FUNCTIONS: dict[str, Routine] = {
    **SPECIAL,
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "erf": exponential.erf,
    "sinh": hyperbolic.sinh,
    "cosh": hyperbolic.cosh,
    "tanh": hyperbolic.tanh,
    "log": logarithm.log,
    "log2": logarithm.log2,
    "log10": logarithm.log10,
    "log1p": logarithm.log1p,
    "pow": power.power,
    "hypot": power.hypot,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
    "asin": inverse_trigonometric.asin,
    "acos": inverse_trigonometric.acos,
    "atan": inverse_trigonometric.atan,
    "atan2": inverse_trigonometric.atan2,
    "fmod": remainder.fmod,
}


def find(operator: str, target: CpuTarget) -> Routine | None:
    """The routine for an operator, or None where the target has an instruction."""
    if operator in _ROUNDINGS and not target.has_rounding:
        return _ROUNDINGS[operator]
    return _FUNCTIONS.get(operator)
