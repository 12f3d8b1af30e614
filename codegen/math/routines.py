"""Which routine stands in for which float operator."""

from __future__ import annotations

from collections.abc import Callable

from loopcast.codegen.ir.expr import Expr
from loopcast.codegen.math import exponential, rounding
from loopcast.codegen.targets import CpuTarget

# Takes an `Arithmetic` and then the operands.
Routine = Callable[..., Expr]

_ROUNDINGS: dict[str, Routine] = {
    "floor": rounding.floor,
    "ceil": rounding.ceil,
    "trunc": rounding.trunc,
    "rint": rounding.rint,
}
_FUNCTIONS: dict[str, Routine] = {
    "exp": exponential.exp,
    "exp2": exponential.exp2,
}


def find(operator: str, target: CpuTarget) -> Routine | None:
    """None where the target has an instruction."""
    if operator in _ROUNDINGS and not target.has_rounding:
        return _ROUNDINGS[operator]
    return _FUNCTIONS.get(operator)
