"""Shows the graph to the patterns of plug-ins, and puts in what they give."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from loopcast._symbolic import context
from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.naming import name_of
from loopcast._symbolic.operands import as_array
from loopcast._symbolic.plugin import Plugins, blaming
from loopcast.codegen import dtypes
from loopcast.codegen.errors import InvalidTypeError
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.apply_plugin_patterns import PluginPattern
from loopcast.codegen.reasons import Topic, because


@dataclass(frozen=True)
class Node:
    """One value of the tensor graph. Two are equal if they are the same value."""

    _node: g.Node
    # What updates have destroyed by now, so that nothing may read it.
    _overwritten: set[g.Node] = field(compare=False, repr=False)

    @property
    def operator(self) -> str | None:
        """An elementwise operator's name, "cast" or "constant". None for anything else."""
        node = self._node
        if isinstance(node, g.Constant):
            return "constant"
        if not self._overwritten.isdisjoint(node.operands):
            return None
        if isinstance(node, g.Elementwise):
            return node.operator
        return "cast" if isinstance(node, g.Cast) else None

    @property
    def operands(self) -> tuple[Node, ...]:
        return tuple(map(self._shown, self._node.operands if self.operator else ()))

    def _shown(self, node: g.Node) -> Node:
        while isinstance(node, g.Cast) and node.dtype is node.operand.dtype:
            if node.operand in self._overwritten:
                break
            node = node.operand
        return Node(node, self._overwritten)

    @property
    def constant(self) -> bool | int | float | None:
        return self._node.value if isinstance(self._node, g.Constant) else None

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._node.dtype.numpy

    @property
    def array(self) -> Any:
        """Its value, for NumPy's functions to work on. A Python number stays one."""
        node = self._node
        if isinstance(node, g.Constant) and node.dtype.weak:
            return node.value
        return TracedArray.holding(context.graph().copy(node, dtypes.strong(node.dtype)))


def patterns_of(plugins: Plugins) -> list[PluginPattern]:
    return [functools.partial(_apply, pattern) for each in plugins for pattern in each.patterns]


def _apply(pattern: Callable[[Node], Any], node: g.Node, overwritten: set[g.Node]) -> g.Node | None:
    with blaming(f"the pattern {name_of(pattern)}"):
        given = pattern(Node(node, overwritten))
    if given is None or given is False:
        return None
    array, name = as_array(given), name_of(pattern)
    because(None, Topic.PLUGIN, f"the pattern {name} matches", node.position)
    if array.element is not node.dtype:
        cause = f"the pattern {name} gave {array.dtype} in the place of {node.dtype.numpy}"
        raise InvalidTypeError(f"{cause}; convert it with astype", node.position)
    new = context.graph().copy(array.read(node.shape), node.dtype, node.layout)
    new.name = node.name
    return new
