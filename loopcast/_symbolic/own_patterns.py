"""Shows the graph to the patterns of plug-ins, and puts in what they give."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from loopcast._symbolic import context
from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.naming import name_of
from loopcast._symbolic.operands import as_array
from loopcast.codegen import dtypes
from loopcast.codegen.errors import InvalidTypeError
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.patterns import apply_patterns, redirect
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


def with_patterns(outputs: Sequence[g.Node]) -> tuple[g.Node, ...]:
    """Apply the patterns of the trace's plug-ins, and then loopcast's. Gives the new outputs."""
    trace = context.current()
    if patterns := [pattern for plugin in trace.plugins for pattern in plugin.patterns]:
        replaced = _apply(patterns)
        outputs = [replaced.get(node, node) for node in outputs]
    replaced = apply_patterns(trace.graph, outputs)
    return tuple(replaced.get(node, node) for node in outputs)


def _apply(patterns: Sequence[Callable[[Node], Any]]) -> dict[g.Node, g.Node]:
    builder = context.graph()
    replaced: dict[g.Node, g.Node] = {}
    overwritten: set[g.Node] = set()
    for node in builder.start_over():
        redirect(node, replaced)
        builder.nodes.append(node)
        if isinstance(node, g.InPlace):
            overwritten.add(node.base)
        if not isinstance(node, g.Elementwise | g.Cast) or node.dtype.weak:
            continue
        with builder.located(node.position):
            for pattern in patterns:
                given = pattern(Node(node, overwritten))
                if given is not None and given is not False:
                    because(
                        None, Topic.PLUGIN, f"the pattern {name_of(pattern)} matches", node.position
                    )
                    replaced[node] = _in_place_of(node, as_array(given), name_of(pattern))
                    break
    return replaced


def _in_place_of(node: g.Node, array: TracedArray, pattern: str) -> g.Node:
    if array.element is not node.dtype:
        cause = f"the pattern {pattern} gave {array.dtype} in the place of {node.dtype.numpy}"
        raise InvalidTypeError(f"{cause}; convert it with astype", node.position)
    new = context.graph().copy(array.read(node.shape), node.dtype, node.layout)
    new.name = node.name
    return new
