"""What loopcast needs to know about tensors and FX nodes."""

from __future__ import annotations

import re
from typing import Any

import torch
from torch import fx

from loopcast.codegen.dtypes import TENSOR_DTYPES, DType
from loopcast.codegen.errors import Position

DTYPES: dict[torch.dtype, DType] = {getattr(torch, t.numpy.name): t for t in TENSOR_DTYPES}
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

_FRAME = re.compile(r'File "([^"]+)", line (\d+).*\n[ \t]*(.*)')


def value_of(argument: Any) -> Any:
    """The argument, with each node replaced by the fake tensor or number that it was traced as."""
    return fx.map_arg(argument, lambda node: node.meta.get("val"))


def tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def writes(node: fx.Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    return schema is not None and bool(schema.is_mutable)


def is_body(node: fx.Node) -> bool:
    """Whether it stands for a subgraph that a lowering can call: see `_bodies`."""
    return node.op == "get_attr" and callable(value_of(node))


def has_complex(values: list[Any]) -> bool:
    """Whether one of them is a complex number or tensor, or a list with such a tensor."""
    has_number = any(isinstance(value, complex) for value in values)
    return has_number or any(x.is_complex() for x in tensors_in(values))


def why_unaddressable(tensor: torch.Tensor) -> str:
    """Say why a kernel cannot read and write a tensor. It is empty if one can."""
    if tensor.dtype not in DTYPES:
        return f"{tensor.dtype} is not supported"
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_neg():
        return "only plain strided tensors are supported"
    if tensor.device.type not in ("cpu", "cuda"):
        return f"tensors on {tensor.device.type} are not supported"
    return ""


def materialised(x: torch.Tensor) -> torch.Tensor:
    """Autograd may pass zeros that have no memory, or a sign that is only a flag."""
    return x.clone() if x._is_zerotensor() or x.is_neg() or x.is_conj() else x


def is_alias(x: torch.Tensor, y: torch.Tensor) -> bool:
    """Whether they show one storage."""
    return x.untyped_storage() is y.untyped_storage()


def hint(number: Any) -> Any:
    """Give a number's value in the traced call, with no guard. None if it depends on data."""
    return number.node.hint if isinstance(number, SYMBOLIC) else number


def dimension_order(tensor: torch.Tensor) -> tuple[int, ...]:
    """List a tensor's dimensions, from the outermost in memory inward."""
    sizes, strides = list(map(_estimate, tensor.shape)), list(map(_estimate, tensor.stride()))
    return tuple(sorted(range(tensor.ndim), key=lambda d: (-strides[d], sizes[d] == 1)))


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether it has no gaps and no element twice."""
    sizes, strides = list(map(_estimate, tensor.shape)), list(map(_estimate, tensor.stride()))
    covered = 1
    for d in reversed(dimension_order(tensor)):
        if sizes[d] != 1 and strides[d] != covered:
            return 0 in sizes
        covered *= sizes[d]
    return True


def _estimate(size: Any) -> int:
    if (known := hint(size)) is not None:
        return int(known)
    expression, examples = size.node.expr, size.node.shape_env.backed_var_to_val
    return int(expression.subs({s: examples.get(s, 64) for s in expression.free_symbols}))


def position_of(node: fx.Node) -> Position:
    """The innermost line of the model that made the node."""
    if frames := _FRAME.findall(node.meta.get("stack_trace") or ""):
        file, line, text = frames[-1]
        return Position(file, int(line), text)
    return Position("<graph>", 0, str(node.target))
