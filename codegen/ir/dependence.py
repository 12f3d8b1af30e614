"""Whether the iterations of a loop can touch an element that another one writes.

Two copies of the loop's variables stand for two iterations. Their ranges, the branches around a
pair of accesses and the equality of the two elements become inequalities, and the iterations are
independent if those have no solution. Whatever is not understood is left unconstrained.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from loopcast.codegen.errors import Position
from loopcast.codegen.index import Atom, Compound, Index, Symbol, product, symbols_of, total
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import accesses, is_update
from loopcast.codegen.ir.constraints import project, scaled_copies, without_equalities
from loopcast.codegen.ir.loop_facts import Cases, LoopFacts

Access = ir.Load | ir.Store
# Whether an index is known to be nonnegative. No iteration changes its symbols.
Prover = Callable[[Index], bool]
# How many systems are solved for one pair of accesses, before their cases are left unexamined.
_MOST_SYSTEMS = 96


class Dependence(NamedTuple):
    """Two accesses that may meet at one element, in iterations that first differ in `span`."""

    first: Access
    second: Access
    span: ir.Range
    # They meet only if all of these are nonnegative. No iteration changes them.
    conditions: Sequence[Index]


def describe(dependence: Dependence, loop: Position | None) -> str:
    """Say it in the terms of the source, for the loop at that position."""
    a, b = dependence[:2]
    writer, other = (a, b) if isinstance(a, ir.Store) else (b, a)
    lines = [
        f" in line {at.line}" if at and loop and at.file == loop.file else ""
        for at in (writer.position, other.position)
    ]
    verb = "writes" if isinstance(other, ir.Store) else "reads"
    return (
        f"one iteration may write an element of {a.buffer.name or 'an array'}{lines[0]} that "
        f"another {verb}{lines[1]}"
    )


def conflict(a: Access, b: Access) -> bool:
    """Whether the order of two accesses matters, should they touch one element."""
    kinds = {(op.combine or "store") if isinstance(op, ir.Store) else "load" for op in (a, b)}
    return a.buffer is b.buffer and ("store" in kinds or len(kinds) > 1)


def has_own_elements(loop: ir.For) -> bool:
    """Whether a glance shows its trips independent: each has one index of its own for each array.

    Only then can they be lanes at no cost. Any subtler loop would be blocked in several phases.
    """
    analysis = Dependences(loop)
    if any(map(is_update, analysis.accesses)):
        return False
    pairs = itertools.combinations_with_replacement(analysis.accesses, 2)
    return all(analysis.is_own(loop.range, a, b) for a, b in pairs if conflict(a, b))


class Dependences:
    def __init__(self, loop: ir.For | ir.Par, proves: Prover = Index.is_nonnegative) -> None:
        self.loop, self.facts, self._proves = loop, LoopFacts(loop), proves
        shared = self.facts.written & loop.uses
        self.accesses = [op for op in accesses(loop) if op.buffer in shared]
        # Those that the loop writes, and that outlive an iteration.
        self.buffers = list(dict.fromkeys(op.buffer for op in self.accesses))

    def on(self, buffer: ir.Buffer) -> Iterator[Dependence]:
        touches = [op for op in self.accesses if op.buffer is buffer]
        tried = set()
        for a, b in itertools.product(touches, repeat=2):
            question = tuple((op.indices, self.facts.paths[op]) for op in (a, b))
            if conflict(a, b) and question not in tried:
                tried.add(question)
                for number, span in enumerate(self.loop.loop_ranges):
                    if not self.is_own(span, a, b):
                        found = self.meet(a, b, self.loop.loop_ranges[:number], span)
                        yield from (Dependence(a, b, span, conditions) for conditions in found)

    def is_own(self, span: ir.Range, a: Access, b: Access) -> bool:
        """Whether both have the same `k * i + c` for an index, which needs no solver."""
        for index in (i for i, j in zip(a.indices, b.indices, strict=True) if i == j):
            stride = index.stride(span.variable)
            follows = span.axis is None or index.stride(span.axis) == stride
            others = index.symbols - {span.variable, span.axis}
            if stride and stride.constant and follows and self.facts.varying.isdisjoint(others):
                return True
        return False

    def ticket_of(self, dependence: Dependence) -> ir.Atomic | None:
        """What gives both accesses an index: the old value of a counter that only rises.

        No two of those are equal, so they do not meet unless the counter starts below 0.
        """
        facts, (a, b, *_) = self.facts, dependence
        for index in (i for i, j in zip(a.indices, b.indices, strict=True) if i == j):
            taken = facts.producers.get(facts.as_written(index).atom)  # type: ignore[arg-type]
            if isinstance(taken, ir.Atomic) and taken in self.accesses and taken.mask is None:
                uses = (op for op in self.accesses if op.buffer is taken.buffer)
                if all(map(self._raises, uses)) and not symbols_of(taken.indices):
                    return taken
        return None

    def _raises(self, op: Access) -> bool:
        if not (isinstance(op, ir.Store) and op.combine == "add"):
            return False
        return (self.facts.expand(Index.of(op.value)).constant or 0) > 0

    def meet(
        self, a: Access, b: Access, same: Sequence[ir.Range], later: ir.Range | None
    ) -> Iterator[list[Index]]:
        """The conditions under which `a` meets `b`, in the same trip of some ranges around them,
        and perhaps with `b` later along another."""
        system = _System()
        early, late = _Iteration(self.facts, system), _Iteration(self.facts, system)
        for variable in (Index.of(other.variable) for other in same):
            system.equate(early.index(variable), late.index(variable))
        if later is not None:
            at = Index.of(later.variable)
            step = early.index(later.step) if later.step else early.tile_length(later)
            system.constraints.append(late.index(at) - early.index(at) - step)
        for i, j in zip(early.element(a), late.element(b), strict=True):
            system.equate(i, j)
        for term in [term for term in early.quotients if term in late.quotients]:
            # Products of a quotient and its divisor compare only once the quotients do.
            gap = late.quotients[term] - early.quotients[term]
            system.choices.insert(0, [[gap, -gap], [gap - 1], [-gap - 1]])
        yield from self._solutions(system, system.constraints, system.choices)
        for assumed in dict.fromkeys((*self.facts.assumptions, *system.assumptions)):
            if not self._proves(assumed):
                yield [-assumed - 1]

    def _solutions(
        self, system: _System, constraints: Sequence[Index], choices: Sequence[Cases]
    ) -> Iterator[list[Index]]:
        system.solved += 1
        is_free = system.free.__contains__
        rows = without_equalities(constraints, is_free)
        copies, factors = scaled_copies(rows, is_free)
        system.assumptions += factors
        conditions = project([*rows, *copies], is_free)
        if conditions is None or any(self._proves(-c - 1) for c in conditions):
            return
        if not choices or system.solved > _MOST_SYSTEMS:
            yield conditions
            return
        for case in choices[0]:
            yield from self._solutions(system, [*constraints, *case], choices[1:])


class _System:
    def __init__(self) -> None:
        self.free: set[Symbol] = set()
        self.constraints: list[Index] = []
        self.choices: list[Cases] = []
        self.assumptions: list[Index] = []
        self.solved = 0

    def variable(self, name: str) -> Index:
        self.free.add(symbol := Symbol(name))
        return Index.of(symbol)

    def equate(self, a: Index, b: Index) -> None:
        self.constraints += [a - b, b - a]

    def require(self, cases: Cases) -> None:
        if len(cases) == 1:
            self.constraints += cases[0]
        elif [] not in cases:
            self.choices.append(cases)


class _Iteration:
    """Gives a system its own variable for whatever varies, with all that is known of it."""

    def __init__(self, facts: LoopFacts, system: _System) -> None:
        self._facts, self._system = facts, system
        self._copies: dict[Atom, Index] = {}
        self._lengths: dict[Symbol, Index] = {}
        # Those whose divisor is not a constant.
        self.quotients: dict[tuple[Index, Index], Index] = {}

    def element(self, op: Access) -> list[Index]:
        """The indices of an access, given that it happens."""
        for condition, truth in self._facts.paths[op]:
            cases = self._facts.cases(condition, truth)
            self._system.require([list(map(self.index, case)) for case in cases])
        return list(map(self.index, op.indices))

    def index(self, index: Index) -> Index:
        terms = self._facts.expand(index).terms.items()
        return total(product(map(self._atom, monomial)) * factor for monomial, factor in terms)

    def tile_length(self, span: ir.Range) -> Index:
        if span.variable not in self._lengths:
            length = self._lengths[span.variable] = self._system.variable("length")
            room = self.index(span.stop - span.variable)
            self._system.constraints += [length - 1, room - length]
            self._system.constraints += [self.index(span.step) - length] if span.step else []
        return self._lengths[span.variable]

    def _atom(self, atom: Atom) -> Index:
        if self._facts.is_invariant(Index.of(atom)):
            return Index.of(atom)
        if atom not in self._copies:
            if isinstance(atom, Compound):
                self._copies[atom] = self._compound(atom)
            else:
                self._copies[atom] = self._system.variable(atom.name)
                self._constrain(atom, self._copies[atom])
        return self._copies[atom]

    def _compound(self, term: Compound) -> Index:
        system, left, right = self._system, self.index(term.left), self.index(term.right)
        if term.kind == "%":
            return left - right * self._atom(Compound("//", term.left, term.right))
        copy = system.variable(term.kind)
        if term.kind == "//":
            system.constraints += [left - right * copy, right * copy + right - 1 - left]
            if right.constant is None:
                self.quotients[term.left, term.right] = copy
        else:
            gaps = [(side - copy) * (1 if term.kind == "min" else -1) for side in (left, right)]
            system.constraints += gaps
            system.require([[-gap] for gap in gaps])
        return copy

    def _constrain(self, symbol: Symbol, copy: Index) -> None:
        system, span = self._system, self._facts.ranges.get(symbol)
        match op := self._facts.producers.get(symbol):
            case _ if span is not None and symbol is span.axis:
                system.constraints += [copy, self.tile_length(span) - 1 - copy]
            case _ if span is not None:
                start = self.index(span.start)
                system.constraints += [copy - start, self.index(span.stop) - 1 - copy]
                if span.step not in (None, 1):
                    trip = system.variable("trip")
                    system.equate(copy, start + trip * self.index(span.stride))
                    system.constraints.append(trip)
            case _ if symbol.count is not None:
                system.constraints += [copy, self.index(symbol.count) - 1 - copy]
            case ir.Locate():
                given = self.index(self._facts.expand_subscript(op.index))
                size = self.index(op.size)
                system.constraints += [copy, size - 1 - copy]
                system.require([[copy - place, place - copy] for place in (given, given + size)])
            case ir.Reduce(reducer="add", operands=[each], axes=[axis]) if (
                axis in self._facts.ranges and self._facts.expand(Index.of(each)) == 1
            ):
                system.equate(copy, self.tile_length(self._facts.ranges[axis]))
