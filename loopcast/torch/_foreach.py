"""Decomposes the `_foreach_*` operators into one operator for each tensor."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

aten = torch.ops.aten

# Each is `torch`'s function of that name.
_PLAIN = """abs acos add addcdiv addcmul asin atan ceil clamp_max clamp_min cos cosh div erf erfc
exp expm1 floor frac lerp lgamma log log10 log1p log2 max mul neg pow reciprocal round rsqrt sigmoid
sign sin sinh sqrt sub tan tanh trunc"""


def _with_value(function: Callable[..., Any], x: Any, a: Any, b: Any, value: Any = 1) -> Any:
    return function(x, a, b, value=value)


def _norm(x: torch.Tensor, order: Any = 2, dtype: torch.dtype | None = None) -> Any:
    return torch.linalg.vector_norm(x, order, dtype=dtype)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in _PLAIN.split()},
    "addcdiv": functools.partial(_with_value, torch.addcdiv),
    "addcmul": functools.partial(_with_value, torch.addcmul),
    "copy": aten.copy.default,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": _norm,
    "zero": torch.zeros_like,
}


def foreach_decompositions() -> Iterator[tuple[Any, Callable[..., Any]]]:
    for name, function in _FUNCTIONS.items():
        packet = getattr(aten, f"_foreach_{name}")
        for overload in packet.overloads():
            # That tensor holds one number for each of the list, which only the host can read.
            takes_numbers = overload == "Tensor" and name.startswith("addc")
            if not (overload.endswith("out") or takes_numbers):
                yield getattr(packet, overload), functools.partial(_map, function)


def _map(function: Callable[..., Any], *args: Any, **kwargs: Any) -> list[Any]:
    count = next(len(x) for x in args if isinstance(x, list | tuple))
    columns = (x if isinstance(x, list | tuple) else [x] * count for x in args)
    return [function(*row, **kwargs) for row in zip(*columns, strict=True)]
