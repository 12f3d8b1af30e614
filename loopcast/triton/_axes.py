"""Chooses which dimensions of a kernel's tensors are the same named axis.

The choice only affects speed. A tensor that is wanted along other axes goes through scratch.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from loopcast.triton._ops import CONTROL, VIEWS, Node, Op, Region

_CHEAP = VIEWS | {"make_range", "addptr", "bitcast", "ptr_to_int", "int_to_ptr", "select", "cmpi"}
_CHEAP |= {"addi", "subi", "muli", "shli", "andi", "ori", "extsi", "extui", "trunci"}
_CHEAP |= {"divsi", "remsi", "minsi", "maxsi"}
# Each axis is a level of loops, so a tensor with more, as in `tl.sort`, has one for all.
_MOST_AXES, _MOST_PAIRS = 4, 2

Dimension = tuple[Node | Op, int]


def is_flat(shape: tuple[int, ...]) -> bool:
    """Whether a tensor of this shape lies along one axis."""
    return len(shape) - shape.count(1) > _MOST_AXES or shape.count(2) > _MOST_PAIRS


class Dimensions:
    """Classes of dimensions, such that no tensor has two in one class."""

    def __init__(self, kernel: Region) -> None:
        # The tensors that are short formulas of positions and scalars. They suit any axes.
        self.formulas: set[Node] = set()
        self._parents: dict[Dimension, Dimension] = {}
        self._owners: dict[Dimension, set[Node | Op]] = {}
        self._visit(kernel)
        # The ops of the formulas that are broadcast.
        self.spread = {op for op in kernel.walk() if op.name == "broadcast"}
        for op in reversed(list(kernel.walk())):
            if op in self.spread:
                self.spread.update(x.op for x in op.operands if x.op and x in self.formulas)

    def class_of(self, owner: Node | Op, number: int) -> Dimension:
        """An op's own dimensions are those over which it accesses memory."""
        found = owner, number
        while found in self._parents:
            found = self._parents[found]
        return found

    def _join(self, first: Dimension, second: Dimension) -> None:
        if first[0] in self.formulas or second[0] in self.formulas:
            return
        a, b = self.class_of(*first), self.class_of(*second)
        mine, theirs = (self._owners.setdefault(each, {each[0]}) for each in (a, b))
        if mine.isdisjoint(theirs):
            a, b = (a, b) if len(mine) >= len(theirs) else (b, a)
            self._owners[a] |= self._owners.pop(b)
            self._parents[b] = a

    def _align(self, owner: Node | Op, node: Node, places: Iterable[int | None]) -> None:
        """Join each dimension of a node to the owner's in the given place."""
        for number, place in enumerate(places):
            if place is not None and node.shape[number] > 1 and not is_flat(node.shape):
                self._join((owner, place), (node, number))

    def _visit(self, region: Region) -> None:
        for op in region.ops:
            tensors = [node for node in op.operands if node.shape]
            if op.name in _CHEAP and self.formulas.issuperset(tensors):
                self.formulas.update(node for node in op.results if node.shape)
            elif op.name in CONTROL:
                for inner in op.regions:
                    self._visit(inner)
                for result, *others in op.slots():
                    for node in others:
                        self._align(result, node, range(len(node.shape)))
            else:
                self._relate(op, tensors)

    def _relate(self, op: Op, tensors: list[Node]) -> None:
        if op.name == "dot":
            rank = len(op.result.shape)
            batch, (m, n, k) = range(rank - 2), range(rank - 2, rank + 1)
            for node, places in zip(
                (op.result, *reversed(tensors)), ((m, n), (m, n), (k, n), (m, k)), strict=True
            ):
                self._align(op, node, (*batch, *places))
        elif op.name in ("expand_dims", "reshape"):
            self._align(op.result, tensors[0], _kept(tensors[0].shape, op.result.shape))
        elif op.name == "trans":
            self._align(tensors[0], op.result, op.numbers("order"))
        elif op.name == "reduce":
            [axis] = op.numbers("axis")
            for node in tensors:
                self._align(op, node, range(len(node.shape)))
            for node in op.results:
                self._align(op, node, (d + (d >= axis) for d in range(len(node.shape))))
        elif op.name != "cat":
            has_own_source = op.name in ("gather", "histogram")
            for node in (*op.results, *tensors[has_own_source:]):
                if op.name != "histogram":
                    self._align(op, node, range(len(node.shape)))


def _kept(old: tuple[int, ...], new: tuple[int, ...]) -> list[int | None]:
    """For each old dimension, the new one that a reshape makes of it, if it leaves it whole."""
    places = {(math.prod(new[:d]), size): d for d, size in enumerate(new)}
    return [places.get((math.prod(old[:d]), size)) for d, size in enumerate(old)]
