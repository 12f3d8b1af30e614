"""Decides whether integer inequalities can hold together, by Fourier-Motzkin elimination.

A constraint is an index that must be nonnegative. Each product of symbols counts as a variable of
its own, so "impossible" is always a proof, and "possible" only means that none was found.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from loopcast.codegen.index import Index, Monomial, Symbol

# Past this, constraints are left out, which can only lose a proof.
_MOST_CONSTRAINTS = 120


def project(constraints: Sequence[Index], is_free: Callable[[Symbol], bool]) -> list[Index] | None:
    """What the other symbols must meet for the free ones to have a solution. None if nothing can.

    No free symbol may stand inside a compound term.
    """

    def variables(index: Index) -> list[Monomial]:
        return [m for m in index.terms if any(isinstance(a, Symbol) and is_free(a) for a in m)]

    rows = _tighten(constraints)
    while rows and (signs := Counter((m, r.terms[m] > 0) for r in rows for m in variables(r))):
        # Only a coefficient of 1 is eliminated without losing that the variable is an integer.
        scaled = {m for row in rows for m in row.terms if abs(row.terms[m]) > 1}
        chosen = min(
            (m for m, _ in signs), key=lambda m: (m in scaled, signs[m, True] * signs[m, False])
        )
        lower = [row for row in rows if row.terms.get(chosen, 0) > 0]
        upper = [row for row in rows if row.terms.get(chosen, 0) < 0]
        joined = (a * -b.terms[chosen] + b * a.terms[chosen] for a in lower for b in upper)
        kept = (row for row in rows if chosen not in row.terms)
        rows = _tighten(itertools.islice(itertools.chain(kept, joined), _MOST_CONSTRAINTS))
    if rows is None or any((-row - 1).is_nonnegative() for row in rows):
        return None
    return [row for row in rows if not row.is_nonnegative()]


def _tighten(constraints: Iterable[Index]) -> list[Index] | None:
    """Put constraints in lowest terms, keeping each direction's strictest. None if they clash."""
    least: dict[Index, int] = {}
    for constraint in constraints:
        terms = dict(constraint.terms)
        constant = terms.pop((), 0)
        if not terms:
            if constant < 0:
                return None
            continue
        factor = math.gcd(*terms.values())
        direction, constant = Index({m: c // factor for m, c in terms.items()}), constant // factor
        least[direction] = min(constant, least.get(direction, constant))
    if any(constant + least.get(-direction, math.inf) < 0 for direction, constant in least.items()):
        return None
    return [direction + constant for direction, constant in least.items()]


def without_equalities(
    constraints: Sequence[Index], is_free: Callable[[Symbol], bool]
) -> list[Index]:
    """Substitute each free symbol that two opposite constraints fix, inside products too."""
    rows = list(dict.fromkeys(constraints))
    while True:
        present = set(rows)
        solved = (
            {symbol: symbol - row * sign}
            for row in rows
            if -row in present
            for symbol in sorted(filter(is_free, row.symbols), key=lambda s: s.key, reverse=True)
            for sign in (1, -1)
            if row.stride(symbol) == sign
        )
        if (solution := next(solved, None)) is None:
            return rows
        rows = list(dict.fromkeys(row.substitute(solution) for row in rows))


def scaled_copies(
    constraints: Sequence[Index], is_free: Callable[[Symbol], bool]
) -> tuple[list[Index], list[Index]]:
    """The multiples that relate a product such as `i * n` to the bounds of `i`.

    Gives them, and the factors that have to be nonnegative for them to hold.
    """
    factors: dict[Index, set[Symbol]] = {}
    for monomial in (m for row in constraints for m in row.terms if len(m) > 1):
        free = [a for a in monomial if isinstance(a, Symbol) and is_free(a)]
        if len(free) == 1:
            factor = Index({tuple(a for a in monomial if a is not free[0]): 1})
            factors.setdefault(factor, set()).add(free[0])
    copies = [
        row * factor
        for factor, symbols in factors.items()
        for row in constraints
        if any(row.stride(symbol) in (1, -1) for symbol in symbols & row.symbols)
    ]
    return copies, list(factors)
