"""The one registry of lowerings, which the kernel library fills.

The library is written in the kernel language, so neither passes nor front ends can import it.
"""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from loopcast.codegen.graph.nodes import Node

F = TypeVar("F", bound=Callable[..., Any])


class Match(NamedTuple):
    # The nodes that the replacement reads, and the first of those that it makes unnecessary.
    operands: Sequence[Node]
    first: Node
    replace: Callable[[], Node]


# Takes the node at which it may end. It follows one element, so views and copies hide nothing from
# it, and gives None where it meets a kind of operand that it does not take.
Pattern = Callable[[Node], Match | None]


class Operation(enum.Enum):
    """An operation with no node. It may stand inside a kernel, so it is lowered as it is traced."""

    SCATTER = enum.auto()
    PRODUCT_IN_ORDER = enum.auto()
    RUNNING_PRODUCT = enum.auto()
    COMPRESS = enum.auto()
    SEARCH = enum.auto()
    ARRANGE = enum.auto()
    SOLVE = enum.auto()
    CHOLESKY = enum.auto()
    SINGULAR_VECTORS = enum.auto()


_LOWERINGS: dict[type[Node] | Operation, list[Callable[..., Any]]] = defaultdict(list)


def lowers(*keys: type[Node] | Operation) -> Callable[[F], F]:
    """Register a pattern for the kinds of node at which it may end, or an operation's function."""

    def register(lowering: F) -> F:
        for key in keys:
            _LOWERINGS[key].append(lowering)
        return lowering

    return register


def lowerings(key: type[Node] | Operation) -> Sequence[Callable[..., Any]]:
    """What is registered for it, in the order in which to try them."""
    return _LOWERINGS.get(key, ())
