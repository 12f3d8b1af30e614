"""A function of `lc.jit` joins the program of the graph that calls it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from loopcast.torch import _pure_operator
from loopcast.torch._lowerings.table import LOWERINGS, Array, Lowering


def _call(key: str, arrays: Sequence[Array], numbers: Sequence[Any]) -> tuple[Array, ...]:
    return _pure_operator.find(key).trace(arrays, numbers)


LOWERINGS[_pure_operator.call] = Lowering(_call, checks=True, takes_complex=True)
