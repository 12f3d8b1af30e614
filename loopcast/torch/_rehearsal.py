"""Asks ATen whether it takes an operator's dtypes and numbers, which tracing often does not check.

An operator that it refuses is left to it, and so raises eager's own error when the graph runs.
"""

from __future__ import annotations

import functools
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch._dispatch.python import no_python_dispatcher
from torch.utils._python_dispatch import _disable_current_modes

from loopcast.torch._tensors import SYMBOLIC, hint, tensors_in

# The largest size in the first try. Most operators pass it, so nothing large is made for them.
_SMALL = 2


@dataclass(frozen=True)
class _Blank:
    """Stands for a tensor."""

    shape: tuple[int, ...]
    dtype: torch.dtype


def is_refused(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether eager raises for these traced arguments, whatever is in the tensors."""
    if not isinstance(operator, torch._ops.OpOverload):
        return False
    named = dict(zip((p.name for p in operator._schema.arguments), args, strict=False)) | {**kwargs}
    sizes = _size_parameters(operator)
    tensors = tensors_in(list(named.values()))
    devices = [*(x.device for x in tensors), named.get("device") or torch.device("cpu")]
    # Only its numbers say how large the result of an `arange` is.
    is_bounded = bool(tensors or sizes)
    if not (is_bounded and _may_rehearse(operator) and all(d.type == "cpu" for d in devices)):
        return False
    try:
        small = [(name, _describe(x, _SMALL, name in sizes)) for name, x in named.items()]
        whole = [(name, _describe(x, None, name in sizes)) for name, x in named.items()]
    except LookupError:
        return False
    # Small sizes may not suit each other, so the true ones have the last word.
    return all(_raises(operator, tuple(given), repr(given)) for given in (small, whole))


@functools.cache
def _size_parameters(operator: Any) -> list[str]:
    """Name the parameters that are sizes, which only the text of a schema tells from ints."""
    return re.findall(r"SymInt\S* (\w+)", str(operator._schema))


def _may_rehearse(operator: Any) -> bool:
    # Autograd's operators trust their arguments, and a random one would move the generator on.
    is_random = torch.Tag.nondeterministic_seeded in operator.tags
    is_internal = operator.namespace != "aten" or "backward" in operator.name()
    return not (is_random or is_internal or operator.is_view)


def _describe(value: Any, limit: int | None, is_size: bool) -> Any:
    """Replace symbols by numbers, and cap sizes at `limit`. An unknown one raises LookupError."""
    if isinstance(value, torch.Tensor):
        return _Blank(_describe(value.shape, limit, True), value.dtype)
    if isinstance(value, list | tuple):
        return tuple(_describe(item, limit, is_size) for item in value)
    if isinstance(value, SYMBOLIC) and (value := hint(value)) is None:
        raise LookupError("it depends on data")
    return min(value, limit) if is_size and limit and isinstance(value, int) else value


@functools.lru_cache(4096)
def _raises(operator: Any, named: tuple[tuple[str, Any], ...], _spelling: str) -> bool:
    """Try it on zeros, for indices, and on ones, for divisors. The spelling tells 1 from 1.0."""
    return all(_raises_on(filling, operator, dict(named)) for filling in (0, 1))


def _raises_on(filling: int, operator: Any, named: dict[str, Any]) -> bool:
    def make(x: Any) -> Any:
        is_blank = isinstance(x, _Blank)
        return torch.full(x.shape, filling, dtype=x.dtype, device="cpu") if is_blank else x

    with (
        _disable_current_modes(),
        no_python_dispatcher(),
        torch._C._DisableAutocast(),
        warnings.catch_warnings(action="ignore"),
    ):
        given = fx.node.map_aggregate(named, make)
        try:
            operator(**given)
        except (RuntimeError, IndexError, ValueError, TypeError):
            return True
    return False
