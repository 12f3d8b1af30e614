"""What a translated kernel finds out as it runs, and notes for its launcher.

An *assumption* makes quick code right: that int32 offsets do not wrap, say, or that a block lies
inside its tensor. It is tested before the kernel runs. One that fails is *doubted*, and the kernel
is translated again without it. A *fault* is the kernel's own error.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from loopcast.codegen.dtypes import BOOL, I64, U64
from loopcast.codegen.errors import LoopcastError
from loopcast.codegen.index import ZERO, Atom, Compound, Index, IndexLike, maximum, minimum
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.builder import Builder
from loopcast.codegen.ir.expr import Expr, select
from loopcast.codegen.ir.nodes import Axis, Value, axes_of
from loopcast.triton._ops import Op

# With no stride longer than this, no block spans enough to wrap an int64.
_LONGEST_STRIDE = 1 << 36
# Each one doubles the code of an access.
_MOST_STEPS = 2


class Assumption(NamedTuple):
    op: Op
    topic: str


class Fault(NamedTuple):
    """`error` takes the number that was noted, and the launch's numbers by their symbols."""

    error: Callable[..., LoopcastError]
    is_scalar_load: bool = False


class Checks:
    """`notes[0]` is set once anything has failed, and `notes[1 + n]` once `sites[n]` has."""

    def __init__(self, b: Builder, doubts: Collection[Assumption]) -> None:
        self.b, self.doubts = b, doubts
        self.notes = ir.Buffer.pointer("notes", I64, ir.Role.INOUT)
        self.sites: list[Assumption | Fault] = []
        # Indices that an assumption needs to be nonnegative, for a launcher to try first.
        self.guards: dict[Assumption, Index] = {}
        # Integers that are 1 in the lanes where an index is nonnegative, and otherwise 0.
        self.steps: dict[Value, Index] = {}

    def note(self, site: Assumption | Fault, failed: Value, number: Value | None = None) -> None:
        """Note a site if any lane has failed, with twice the number of such a lane, plus one."""
        b = self.b
        if b.constant_of(failed) is False:
            return
        if number is None:
            happened, code = Expr(b, failed).any(), Expr(b, b.const(1, I64))
        else:
            codes = select(Expr(b, failed), Expr(b, number).bitcast(U64) << 1 | 1, 0).value
            code = Expr(b, b.reduce("max", [codes], ir.in_order(codes.axes))[0]).bitcast(I64)
            happened = code.ne(0)
        self.sites.append(site)

        def record() -> None:
            for place in (0, len(self.sites)):
                b.store(self.notes, [Index.of(place)], code.value, combine="any")

        b.branch(happened.value, record, lambda: None)

    def is_clear(self) -> Value:
        return Expr(self.b, self.b.load(self.notes, [ZERO])).eq(0).value

    def step(self, index: Index) -> Index:
        """1 where the index is nonnegative, and otherwise 0."""
        value = self.b.cast(self.b.nonnegative(index), I64)
        if (known := self.b.constant_of(value)) is not None:
            return Index.of(int(known))
        value.low, value.high = 0, 1
        if value.axes:
            self.steps[value] = index
        return Index.of(value)

    def pieces(self, index: Index, mask: Value | None) -> list[tuple[Index, Value | None]]:
        """Cut an index where its steps rise, so that each piece has strides."""
        steps = sorted(self.steps.keys() & index.symbols, key=lambda step: step.key)
        found = [(index, mask)]
        for step in steps if len(steps) <= _MOST_STEPS else ():
            sides = enumerate((-self.steps[step] - 1, self.steps[step]))
            found = [
                (part.substitute({step: Index.of(side)}), self.b.both(live, self.b.nonnegative(at)))
                for side, at in sides
                for part, live in found
            ]
        return found

    def is_within(self, index: Index, count: IndexLike) -> Expr:
        """Whether it is in `range(count)`, by a test that holds even if it has wrapped."""
        value, limit = (Expr(self.b, self.b.index(each)).bitcast(U64) for each in (index, count))
        return value < limit

    def assume(self, assumption: Assumption, index: Index) -> bool:
        """Assume that a scalar is nonnegative, unless that is doubted or cannot be."""
        if assumption in self.doubts or index.bounds[1] < 0:
            return False
        self.note(assumption, self.b.nonnegative(-index - 1))
        self.guards[assumption] = index
        return True

    def assume_within(
        self, assumption: Assumption, index: Index, count: IndexLike, mask: Value | None = None
    ) -> bool:
        """Assume that the lanes of a mask are in `range(count)`, if that is quick to test."""
        if index.is_within(count):
            return True
        pieces = self.pieces(index, mask)
        if assumption in self.doubts or not all(_has_ends(part) for part, _ in pieces):
            return False
        for part, live in pieces:
            self.note(assumption, self._leaves(part, count, live).value)
        return True

    def _leaves(self, index: Index, count: IndexLike, mask: Value | None) -> Expr:
        """Whether the lanes may leave the range, from the first and last along each axis."""
        b, conjuncts = self.b, list(self._conjuncts(mask))
        limits = [each for each in conjuncts if isinstance(each, Index)]
        others = [each for each in conjuncts if isinstance(each, Value)]
        low, high, is_wild, is_first = ZERO, ZERO, Expr(b, b.const(False, BOOL)), True
        axes = ir.in_order(axes_of(index, *limits))[::-1]
        # Where it can, it keeps the lanes of a mask that it does not understand.
        for axis in sorted(axes, key=lambda axis: axis in axes_of(*others)):
            terms = _moving_terms(index, axis)
            if terms is None or axis in axes_of(low, high, *others * (not is_first)):
                continue
            first, last = _live_lanes(axis, limits)
            for atom, given in terms.items():
                start, end = _ends(atom, axis, first, last)
                stride, most = given, _LONGEST_STRIDE if atom is axis else _LONGEST_STRIDE >> 8
                if max(map(abs, stride.bounds)) > most:
                    value = Expr(b, b.index(stride))
                    clamped = value.apply("max", -most).apply("min", most)
                    stride, is_wild = Index.of(clamped.value), is_wild | clamped.ne(value)
                if atom is not axis:
                    is_wild |= ~self.is_within(end - start, 1 << 32)
                low += stride * start + minimum(stride, 0) * (end - start)
                high += stride * start + maximum(stride, 0) * (end - start)
                index -= given * Index.of(atom)
            limits = [*(each for each in limits if axis not in axes_of(each)), last - first]
            others = [each for each in others if axis not in each.axes]
            is_first = is_first and not terms
        is_inside = self.is_within(index + low, count) & self.is_within(index + high, count)
        live = [Expr(b, term) for term in (*map(b.nonnegative, limits), *others)]
        return functools.reduce(Expr.__and__, live, is_wild | ~is_inside)

    def _conjuncts(self, mask: Value | None) -> Iterator[Index | Value]:
        match mask and self.b.definition(mask):
            case ir.Apply(operator="and", operands=operands):
                for operand in operands:
                    yield from self._conjuncts(operand)
            case ir.NonNegative(index=index):
                yield index
            case _ if mask:
                yield mask


def _stride(index: Index, axis: Axis) -> Index | None:
    is_gathered = any(isinstance(each, Value) and axis in each.axes for each in index.symbols)
    return None if is_gathered else index.stride(axis)


def _moving_terms(index: Index, axis: Axis) -> dict[Atom, Index] | None:
    """The multiples of the axis and of its quotients and remainders, if nothing else has it."""
    found: dict[Atom, Index] = {}
    for monomial, factor in index.terms.items():
        moving = [atom for atom in monomial if axis in axes_of(Index.of(atom))]
        if moving and (len(moving) > 1 or not _is_digit(moving[0], axis)):
            return None
        for atom in moving:
            rest = Index({tuple(each for each in monomial if each is not atom): factor})
            found[atom] = found.get(atom, ZERO) + rest
    return found


def _is_digit(atom: Atom, axis: Axis) -> bool:
    """Whether it is the axis, a remainder, or a quotient of something that rises with the axis."""
    if not isinstance(atom, Compound):
        return atom is axis
    rises = atom.kind == "//" and _stride(atom.left, axis) == 1
    return not axes_of(atom.right) and (atom.kind == "%" or rises)


def _ends(atom: Atom, axis: Axis, first: Index, last: Index) -> tuple[Index, Index]:
    if isinstance(atom, Compound) and atom.kind == "%":
        return ZERO, atom.right - 1
    return Index.of(atom).substitute({axis: first}), Index.of(atom).substitute({axis: last})


def _has_ends(index: Index) -> bool:
    """Whether it is a scalar, or has known ends along some axis."""
    return not (axes := axes_of(index)) or any(_moving_terms(index, a) is not None for a in axes)


def _live_lanes(axis: Axis, limits: list[Index]) -> tuple[Index, Index]:
    """The first and last lanes outside which one of the limits is surely negative."""
    first, last = ZERO, axis.extent - 1
    for limit in limits:
        if (stride := _stride(limit, axis)) is not None and (step := stride.constant):
            rest = limit.substitute({axis: ZERO})
            if step > 0:
                first = maximum(first, -(rest // step))
            else:
                last = minimum(last, rest // -step)
    return first, last
