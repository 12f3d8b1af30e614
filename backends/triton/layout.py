"""How a kernel's named axes lie in Triton's positional blocks."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator

from loopcast.codegen.dtypes import I32, I64, DType
from loopcast.codegen.index import Atom, Compound, Index, estimate
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import accesses, stride_along
from loopcast.codegen.ir.nodes import Axis, in_order


def dimension_order(kernel: ir.Kernel) -> list[Axis]:
    """One order for all the kernel's axes. A value's dimensions are its axes in this order.

    Any order is correct. This one spares `tl.dot` its transposes, and otherwise follows memory.
    """
    axes = [op.axis for op in kernel.body.walk() if isinstance(op, ir.DefineAxis)]
    inside: dict[Axis, set[Axis]] = {axis: {axis} for axis in axes}
    for outer, inner in _preferences(kernel):
        if outer not in inside[inner]:
            for others in inside.values():
                if outer in others:
                    others |= inside[inner]
    return sorted(axes, key=lambda axis: -len(inside[axis]))


def _preferences(kernel: ir.Kernel) -> Iterator[tuple[Axis, Axis]]:
    """Pairs of an outer and an inner axis, the most important first."""
    # The last product first: those that feed it can as well be made transposed.
    for op in reversed(list(kernel.body.walk())):
        if isinstance(op, ir.Contract):
            yield from ((row, op.axis) for row in in_order(op.left.axes - {op.axis}))
            yield from ((op.axis, column) for column in in_order(op.right.axes - {op.axis}))
    for access in accesses(kernel):
        strides = {a: _distance(access, a) for a in in_order(ir.axes_of(*access.indices))}
        yield from itertools.pairwise(sorted(strides, key=lambda axis: -strides[axis]))


def _distance(access: ir.Load | ir.Store, axis: Axis) -> float:
    stride = stride_along(access, axis)
    return math.inf if stride is None else abs(estimate(stride))


def lane_dtype(kernel: ir.Kernel) -> DType:
    """The dtype of lane numbers: int32, unless arithmetic on them could overflow it.

    Every other symbol is an int64, and so is whatever one of them enters.
    """
    indices = (index for op in kernel.body.walk() for index in indices_of(op))
    return I32 if all(_reach(i) <= I32.highest for i in indices if ir.axes_of(i)) else I64


def indices_of(op: ir.Op) -> Iterable[Index]:
    """The indices in which the op may use lane numbers."""
    if isinstance(op, ir.Load | ir.Store):
        return op.indices
    return (op.index,) if isinstance(op, ir.IndexValue | ir.NonNegative) else ()


def _reach(index: Index) -> int:
    """A bound on every partial result that is made of lane numbers and constants alone."""

    def of_atom(atom: Atom) -> int:
        if isinstance(atom, Compound):
            return max(_reach(atom.left), _reach(atom.right), 1)
        return atom.width if isinstance(atom, Axis) else 1

    return sum(abs(c) * math.prod(map(of_atom, monomial)) for monomial, c in index.terms.items())
