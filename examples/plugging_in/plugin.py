"""A lowering, a pattern and a pass, given to one function."""

from __future__ import annotations

from typing import Any

import numpy as np

import loopcast as lc
from loopcast import ir
from loopcast.plugins import Node, Plugin


def gcd_of_bytes(a: Any, b: Any) -> Any:
    """A lowering. Without it `np.gcd` is called in NumPy. Bytes need 12 of Euclid's steps."""
    if np.result_type(a, b) != np.uint8:
        return NotImplemented
    for _ in range(12):
        a, b = np.where(b == 0, a, b), a % b
    return a


def log_of_one_plus(node: Node) -> Any:
    """A pattern: `log(1 + x)` loses a small x, and `log1p(x)` does not."""
    match node:
        case Node(operator="log", operands=[Node(operator="add", operands=[one, x]) as total]):
            if one.constant == 1 and x.dtype == total.dtype:
                return np.log1p(x.array)
    return None


def safe_division(program: ir.Program) -> ir.Program:
    """A pass: a division by zero gives zero."""

    def rule(ops: ir.Operations, operator: str, *operands: ir.Value) -> ir.Value | None:
        if operator != "div":
            return None
        return ops.apply("select", ops.apply("eq", operands[1], 0), 0, ops.apply("div", *operands))

    return ir.rewrite(program, rule)


PLUGIN = Plugin(
    lowerings={np.gcd: gcd_of_bytes}, patterns=[log_of_one_plus], passes=[safe_division]
)


@lc.jit(plugins=[PLUGIN])
def score(x: Any, a: Any, b: Any) -> Any:
    return np.log(1 + x) / np.gcd(a, b)


if __name__ == "__main__":
    args = np.full(3, 1e-20), np.array([233, 12, 0], np.uint8), np.array([144, 8, 0], np.uint8)
    print(score(*args), "with no call of NumPy:", not score.lower(*args).external_calls)
