"""Memory for a node of the tensor graph, or for a buffer of the loop IR."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from loopcast.backends.arrays import ArrayKind
from loopcast.codegen.errors import InvalidValueError
from loopcast.codegen.graph.nodes import Node
from loopcast.codegen.index import Symbol
from loopcast.codegen.ir.nodes import Buffer


def allocator(
    like: Node | Buffer, numbers: Mapping[Symbol, Any], kind: ArrayKind
) -> Callable[[], Any]:
    """What makes a new array with this shape, dtype and strides, each time that it is called."""
    shape = [size.evaluate(numbers.__getitem__) for size in like.shape or ()]
    strides = [stride.evaluate(numbers.__getitem__) for stride in like.strides]
    if min(shape, default=0) < 0:
        raise InvalidValueError(f"{like.name} would have the shape {(*shape,)}")
    covered = 1
    for stride, size in sorted(zip(strides, shape, strict=True)) if all(shape) else ():
        if size > 1 and stride != covered:
            raise InvalidValueError(
                f"{like.name} is declared with the strides {strides}; pass such an array"
            )
        covered *= size
    return kind.allocator(shape, like.dtype.numpy, strides)
