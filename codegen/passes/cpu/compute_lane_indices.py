"""Indices that differ from lane to lane."""

from __future__ import annotations

import functools

from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import I32, I64, DType
from loopcast.codegen.index import Compound, Index, maximum, minimum
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import has_lanes, separate_lanes, stride_along
from loopcast.codegen.ir.builder import narrowest_index_dtype
from loopcast.codegen.ir.nodes import Axis, Value, axes_of
from loopcast.codegen.ir.rewriter import Results, Rewriter
from loopcast.codegen.targets import CpuTarget

_OPERATORS = {"//": "floordiv", "%": "mod", "min": "min", "max": "max"}


def compute_lane_indices(program: ir.Program, target: CpuTarget) -> ir.Program:
    """Turn index arithmetic on vectors into ordinary ops.

    Needs: values of at most one axis. Guarantees: an index that has an axis is that axis alone,
    or else an address: `base + stride * axis`, or `base + offsets` for one vector of offsets.
    """
    return _Computer(target).run(program, only=has_lanes)


class _Computer(Rewriter):
    def __init__(self, target: CpuTarget) -> None:
        super().__init__()
        self.target = target

    def rewrite(self, op: ir.Op) -> Results:
        b = self.builder
        match op:
            case ir.IndexValue() if op.result.axes:
                index = self.index(op.index)
                wraps = op.result.dtype is I32 and not index.compounds
                return b.cast(self.vector(index, I32 if wraps else None), op.result.dtype)
            case ir.NonNegative() if op.result.axes:
                return self.nonnegative(self.index(op.index))
            case ir.Load() | ir.Store() if any(
                stride_along(op, a) is None for a in axes_of(*op.indices)
            ):
                base, varying = separate_lanes(self.index(op.indices[0]))
                return self.access(op, [base + b.cast(self.vector(varying), I64)])
        return super().rewrite(op)

    def nonnegative(self, index: Index) -> Value:
        b = self.builder
        base, varying = separate_lanes(index)
        for operator, lanes, limit in (("lt", -varying, base + 1), ("ge", varying, -base)):
            if isinstance(axis := lanes.atom, Axis):
                # Clamped to the vector, the limit fits in lanes of any width.
                dtype = dtypes.signed(self.target.lane_bits(axis.width))
                clamped = minimum(maximum(limit, 0), axis.width)
                return b.apply(operator, b.index(axis, dtype), b.index(clamped, dtype))
        value = self.vector(index)
        return b.apply("ge", value, b.const(0, value.dtype))

    def vector(self, index: Index, dtype: DType | None = None) -> Value:
        b = self.builder
        dtype = dtype or _working_dtype(index)
        base, varying = separate_lanes(index)
        terms = [b.index(base, dtype)]
        for monomial, coefficient in sorted(
            varying.terms.items(), key=lambda t: [a.key for a in t[0]]
        ):
            factors = [b.const(coefficient, dtype)]
            for atom in monomial:
                if isinstance(atom, Compound) and axes_of(atom.left, atom.right):
                    sides = self.vector(atom.left, dtype), self.vector(atom.right, dtype)
                    factors.append(b.apply(_OPERATORS[atom.kind], *sides))
                else:
                    factors.append(
                        b.cast(atom, dtype)
                        if isinstance(atom, Value)
                        else b.index(Index.of(atom), dtype)
                    )
            terms.append(functools.reduce(functools.partial(b.apply, "mul"), factors))
        return functools.reduce(functools.partial(b.apply, "add"), terms)


def _working_dtype(index: Index) -> DType:
    """Sums and products may wrap on the way, but what is divided or compared may not."""
    sides = [side for term in index.compounds for side in (term.left, term.right)]
    fits = narrowest_index_dtype(index) is I32 and all(_working_dtype(s) is I32 for s in sides)
    return I32 if fits else I64
