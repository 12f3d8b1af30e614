"""The arrays and numbers that a derivative takes and gives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from loopcast._gradients.trees import Tree
from loopcast._numpy.masks import Selected
from loopcast._python.kinds import is_scalar
from loopcast._python.proxies import kind_of
from loopcast._symbolic import context, mixed, scalars
from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.derivatives import marked
from loopcast._symbolic.operands import as_array, is_weak
from loopcast._symbolic.run_time import RunTimeNumber
from loopcast.codegen import dtypes, promotion
from loopcast.codegen.dtypes import BOOL
from loopcast.codegen.errors import InvalidTypeError, InvalidValueError
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.layout import following
from loopcast.codegen.index import Symbol
from loopcast.codegen.promotion import Policy


def is_data(leaf: Any) -> bool:
    arrays = TracedArray | np.ndarray | mixed.Mixed | Selected
    return isinstance(leaf, arrays) or scalars.is_number(leaf)


def array_of(leaf: Any, what: str) -> TracedArray:
    if not is_data(leaf):
        advice = "use arrays and floats, in tuples, lists, dicts or dataclasses"
        raise InvalidTypeError(f"{what} cannot be a {kind_of(leaf).__name__}; {advice}")
    if isinstance(leaf, mixed.Mixed) and all(is_scalar(x.value) for x in leaf.choices.values()):
        # As for a total that begins as 0.
        own = [dtypes.strong(variant.dtype) for variant in leaf.choices]
        leaf = mixed.converted_to(promotion.common_dtype(own, Policy.NUMPY), leaf)
    return as_array(leaf)


def as_variable(leaf: Any, level: Symbol) -> tuple[Any, g.Node]:
    """A copy to differentiate by, which acts as the leaf does, and its node."""
    array = array_of(leaf, "what is differentiated by")
    if not array.element.is_inexact:
        advice = "convert it to a float, or leave it out of argnums"
        raise InvalidTypeError(f"nothing can be differentiated by {array.dtype}; {advice}")
    node = marked(g.Variable, array.read(), level)
    node.name = array.storage.name
    variable = TracedArray.holding(node, array.is_scalar)
    return RunTimeNumber(variable) if is_weak(leaf) else variable, node


def as_seed(leaf: Any, like: g.Node, what: str) -> g.Node:
    """A tangent or a cotangent for a node. That of an integer is ignored."""
    graph, scope = context.graph(), context.scope()
    if not like.dtype.is_inexact:
        return graph.zeros(like.dtype, like.shape)
    seed = array_of(leaf, what)
    if seed.ndim != len(like.shape) or not all(map(scope.agree, seed.extents, like.shape)):
        wanted, given = map(scope.guards.shape_text, (like.shape, seed.extents))
        raise InvalidValueError(f"{what} must have the shape {wanted}, not {given}")
    if seed.element.is_complex and not like.dtype.is_complex:
        raise InvalidTypeError(f"{what} of a real array must be real, not {seed.dtype}")
    return graph.copy(seed.read(like.shape), like.dtype)


def derive(
    level: Symbol,
    variables: Sequence[g.Node],
    outputs: Sequence[g.Node],
    seeds: Sequence[g.Node],
    is_forward: bool,
) -> list[g.Node]:
    """Add a derivative. Gives the tangent of each output, or the cotangent of each variable."""
    graph, is_nested = context.graph(), bool(context.current().derivatives)
    call = graph.add(
        g.Derivative(BOOL, (), (), level, (*outputs,), (*seeds,), is_forward, is_nested)
    )
    return [
        graph.add(
            g.Derived(
                x.dtype,
                x.shape,
                following(x.shape, [x.layout]),
                call,
                name=x.name and f"d_{x.name}",
            )
        )
        for x in (outputs if is_forward else variables)
    ]


def built(tree: Tree, nodes: Sequence[g.Node]) -> Any:
    return tree.build(map(TracedArray.holding, nodes))
