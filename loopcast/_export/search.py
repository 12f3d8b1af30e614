"""Finds the cases of a function: the ways that its sizes and scalars can lead a trace.

It starts at large sizes. From each trace it steps, one number at a time, to the values at which a
guard may change its answer, and traces again wherever no trace so far is right. Small
numbers, where several guards meet, are then tried in combination.
"""

from __future__ import annotations

import contextlib
import heapq
import itertools
import math
import random
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from loopcast._export.cases import Case, Domain, Refusal, Tracer
from loopcast._export.conditions import is_pin
from loopcast._signature import Point, is_index
from loopcast._symbolic.formulas import Computed, Relation, list_parts
from loopcast.codegen.errors import UnsupportedError
from loopcast.codegen.index import Index, Symbol

_MOST_TRACES = 400
# Guards that lie further out than this only keep ints within 64 bits.
_FURTHEST = 1 << 40
_SMALL_SIZES, _SMALL_INTEGERS, _MOST_SMALL_POINTS = range(1, 5), range(-4, 5), 400


@dataclass
class Findings:
    """All that the search has found. The first case is that of large sizes."""

    cases: list[Case]
    refusals: list[Refusal] = field(default_factory=list)
    # The points at which Python has a result and C will not, and why.
    gaps: list[tuple[Point, str]] = field(default_factory=list)


def find_cases(tracer: Tracer) -> Findings:
    point = tracer.call.choose_examples()
    point |= {s: scalar.convert(point[s]) for scalar, s in tracer.call.scalars.items()}
    with np.errstate(all="ignore"):
        first = tracer.trace(point)
    if isinstance(first, Refusal):
        raise first.error
    if any(map(is_pin, first.domain.conditions)):
        raise UnsupportedError(
            "the function is compiled anew for each value of a size or a scalar; "
            "write a number for it in the signature"
        )
    # The steps lead to overflows and NaNs that the user did not ask about.
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return _Search(tracer, first).run()


class _Search:
    def __init__(self, tracer: Tracer, first: Case) -> None:
        self._tracer, self._findings = tracer, Findings([first])
        self._scalars = {symbol: argument for argument, symbol in tracer.call.scalars.items()}
        # Each domain, but for the points at which one of these relations holds.
        self._settled: list[tuple[Domain, set[Relation]]] = [(first.domain, set())]
        self._seen: set[str] = set()
        self._pending: list[tuple[int, int, Point]] = []
        self._step_from(first.domain)

    def run(self) -> Findings:
        findings, traces = self._findings, 1
        for point in self._points():
            if self._is_settled(point):
                continue
            if (traces := traces + 1) > _MOST_TRACES:
                cause = f"the search stopped after {_MOST_TRACES} traces; write numbers for some"
                findings.gaps.append((point, f"{cause} sizes or scalars"))
                break
            try:
                found = self._tracer.trace(point)
            except UnsupportedError as error:
                findings.gaps.append((point, error.cause))
                continue
            if isinstance(found, Refusal):
                findings.refusals.append(found)
            elif found.results == findings.cases[0].results:
                findings.cases.append(found)
            else:
                findings.gaps.append((point, "its results differ in number, dtype or rank"))
            if found.domain is not None:
                limits = self._limits(point) if isinstance(found, Refusal) else set()
                self._settled.append((found.domain, limits))
                self._step_from(found.domain)
        return findings

    def _points(self) -> Iterator[Point]:
        small = self._small_points()
        while point := heapq.heappop(self._pending)[-1] if self._pending else next(small, None):
            yield point

    def _small_points(self) -> Iterator[Point]:
        first = self._findings.cases[0].domain
        choices: dict[Symbol, Any] = dict.fromkeys(first.empty, _SMALL_SIZES)
        for symbol, scalar in self._scalars.items():
            if is_index(symbol):
                choices[symbol] = [scalar.convert(k) for k in _SMALL_INTEGERS if k >= symbol.low]
        combinations: Iterable[Iterable[Any]] = itertools.product(*choices.values())
        if math.prod(map(len, choices.values())) > _MOST_SMALL_POINTS:
            choose = random.Random(0).choice
            combinations = (map(choose, choices.values()) for _ in range(_MOST_SMALL_POINTS))
        for values in combinations:
            yield {**first.point, **dict(zip(choices, values, strict=True))}

    def _limits(self, point: Point) -> set[Relation]:
        """The relations of the cases that do not hold at the point.

        A refusal may hold in less than its domain, because a proof that fails leaves no guard.
        """
        relations = {r for case in self._findings.cases for r in case.domain.relations}
        return {relation for relation in relations if not relation.holds(_bind(point))}

    def _is_settled(self, point: Point) -> bool:
        numbers = _bind(point)
        try:
            return any(
                domain.has(numbers) and not any(limit.holds(numbers) for limit in limits)
                for domain, limits in self._settled
            )
        except (ArithmeticError, ValueError, TypeError):
            return True  # the function would raise that too

    def _step_from(self, domain: Domain) -> None:
        for symbol in domain.point:
            for value in self._values(domain, symbol):
                point = {**domain.point, symbol: value}
                if (key := repr(list(point.values()))) not in self._seen:
                    self._seen.add(key)
                    # Empty arrays matter least, should the search have to stop.
                    empty = sum(point[size] == 0 for size in domain.empty)
                    heapq.heappush(self._pending, (empty, len(self._seen), point))

    def _values(self, domain: Domain, symbol: Symbol) -> Iterator[Any]:
        scalar, numbers = self._scalars.get(symbol), _bind(domain.point)
        edges: list[Any] = [0, 2, numbers[symbol]]
        for relation in domain.relations:
            if symbol in relation.excess.symbols:
                edges += _edges(relation.excess, symbol, numbers)
        parts = list_parts(answer.formula for answer in domain.answers)
        formulas = [part for part in parts if isinstance(part, Computed)]
        for formula in formulas:
            edges += (x for x in formula.operands if isinstance(x, int | float | np.number))
        if formulas:
            edges += [*numbers.values(), -numbers[symbol], 0.5, 1 << 20, -1 << 20]
        near = [edge + step for edge in map(float, edges) for step in (0, -1, 1)]
        if scalar is not None and scalar.dtype.is_float:
            yield from (scalar.convert(x) for x in (*near, math.inf, -math.inf, math.nan))
            return
        low, high = (0, symbol.high) if scalar is None else (symbol.low, symbol.high)
        for value in (int(x) for x in near if abs(x) <= _FURTHEST and low <= x <= high):
            with contextlib.suppress(OverflowError):
                yield value if scalar is None else scalar.convert(value)


def _bind(point: Point) -> Point:
    """Convert a point as the tracer does: an integer that the index algebra follows is an int."""
    return {s: int(x) if is_index(s) else x for s, x in point.items()}


def _edges(index: Index, symbol: Symbol, numbers: Point) -> Iterator[int]:
    """Values of the symbol at which the index, or a part of it, may change its sign."""

    def at(value: int) -> int:
        return int(index.evaluate({**numbers, symbol: value}.__getitem__))

    with contextlib.suppress(ZeroDivisionError):
        low, high = (1 if symbol.low > 0 else -_FURTHEST), _FURTHEST
        for end in (low, high):
            inside = numbers[symbol]
            if (at(inside) >= 0) != (at(end) >= 0):
                while abs(end - inside) > 1:
                    middle = (inside + end) // 2
                    is_same = (at(middle) >= 0) == (at(inside) >= 0)
                    inside, end = (middle, end) if is_same else (inside, middle)
                yield from (inside, end)
        for term in index.compounds:
            if term.kind in ("//", "%") and symbol in term.left.symbols:
                divisor = term.right.evaluate(numbers.__getitem__)
                yield from range(1, min(divisor, 16) + 1)
                yield from (divisor, abs(index.terms.get((), 0)))
            yield from _edges(term.left - term.right, symbol, numbers)
