"""Finds writes in Dynamo's graph that eager may refuse, such as `x[1:] += x[:-1]`.

AOTAutograd turns each write into a new tensor, and after that nothing could tell.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._pytree import tree_leaves

from loopcast.torch._dynamo_nodes import IN_PLACE, example_of, name_of
from loopcast.torch._tensors import hint, is_alias, is_dense, tensors_in


def has_overlapping_write(module: fx.GraphModule) -> bool:
    return any(map(_overlaps, module.graph.nodes))


def _overlaps(node: fx.Node) -> bool:
    name = name_of(node)
    args, kwargs = fx.map_arg((node.args, node.kwargs), example_of)
    read = _select_plain([args, [*kwargs.values()]])
    if name == "setitem":
        written, read = _find_target(args[0], args[1], args[2]), _select_plain(args[2])
    else:
        written = _select_plain(args[0] if _is_update(name) and args else kwargs.get("out"))
    return any(_repeats(x) or any(_overlap_partly(x, y) for y in read) for x in written)


def _is_update(name: str) -> bool:
    """Whether it computes each element of its first argument, in place."""
    if name in IN_PLACE or name == "copy_":
        return True
    packet: Any = getattr(torch.ops.aten, name, None) if name.endswith("_") else None
    overloads = packet.overloads() if hasattr(packet, "overloads") else ()
    return any(torch.Tag.pointwise in getattr(packet, overload).tags for overload in overloads)


def _find_target(x: Any, subscript: Any, value: Any) -> list[Tensor]:
    """The view that an assignment copies into, if it copies from the same storage."""
    is_aliased = any(is_alias(a, b) for a in _select_plain(x) for b in _select_plain(value))
    if not is_aliased or tensors_in(tree_leaves(subscript)):
        return []
    with x.fake_mode:
        return [x[subscript]]


def _select_plain(value: Any) -> list[Tensor]:
    """The strided tensors in it that have elements, and whose place is known."""
    tensors = [x for x in tensors_in(value) if type(x) is FakeTensor and x.layout is torch.strided]
    return [x for x in tensors if None not in _place(x) and hint(x.numel())]


def _place(x: Tensor) -> list[Any]:
    return [hint(n) for n in (x.storage_offset(), *x.shape, *x.stride())]


def _repeats(x: Tensor) -> bool:
    return any(hint(n) > 1 and hint(step) == 0 for n, step in zip(x.shape, x.stride(), strict=True))


def _overlap_partly(x: Tensor, y: Tensor) -> bool:
    """Whether they share some memory but not all. Eager looks only at tensors without gaps."""
    if not is_alias(x, y) or _place(x) == _place(y):
        return False
    (a, b), (c, d) = _byte_range(x), _byte_range(y)
    return a < d and c < b and is_dense(x) and is_dense(y)


def _byte_range(x: Tensor) -> tuple[int, int]:
    start = hint(x.storage_offset())
    return start * x.itemsize, (start + hint(x.numel())) * x.itemsize
