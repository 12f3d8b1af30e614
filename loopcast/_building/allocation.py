"""Memory for a node of the tensor graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from loopcast.backends.arrays import ArrayKind
from loopcast.codegen.graph.layout import memory_order
from loopcast.codegen.graph.nodes import Node
from loopcast.codegen.index import Symbol


def allocator(node: Node, numbers: Mapping[Symbol, Any], kind: ArrayKind) -> Callable[[], Any]:
    """Gives a new array at each call, with the node's shape, dtype and layout."""
    order = memory_order([node.layout])
    shape = [node.shape[d].evaluate(numbers.__getitem__) for d in order]
    back = None if order == sorted(order) else np.argsort(order).tolist()
    return kind.allocator(shape, node.dtype.numpy, back)
