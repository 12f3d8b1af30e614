"""Numbers of bytes as a person would say them, and how they grow."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container

from loopcast.codegen.index import Atom, Index, Symbol

# A coefficient for each product of sizes, by their names.
_Terms = dict[tuple[str, ...], float]
_LARGE = 1 << 20


def in_bytes(count: float) -> str:
    power = min(max(int(count).bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.1f} {' KMGT'[power]}iB" if power else f"{count:.4g} B"


def roughly(size: Index) -> str:
    """Spell bytes with no rounding to tiles, and with no term that a larger one dwarfs."""
    if size.constant is not None:
        return in_bytes(size.constant)
    terms = _smooth(size)
    leading = {
        key: n for key, n in terms.items() if not any(_dwarfs(other, key) for other in terms)
    }
    parts = (_spell(key, n) for key, n in sorted(leading.items()))
    is_exact = leading == terms and not size.compounds
    return "about " * (not is_exact) + (" + ".join(parts) or "0 B")


def growth(size: Index, sizes: Container[Symbol]) -> float:
    """The power by which it grows with some sizes, once all are large."""

    def at(factor: int) -> int:
        return max(int(size.evaluate(lambda s: _LARGE * (factor if s in sizes else 1))), 1)

    return math.log(at(_LARGE) / at(1), _LARGE)


def _spell(key: tuple[str, ...], count: float) -> str:
    if count >= 1024 or not key:
        return " * ".join([in_bytes(count), *key])
    return " * ".join([*[f"{round(count, 1) or count:.4g}"] * (count != 1), *key]) + " B"


def _dwarfs(larger: tuple[str, ...], key: tuple[str, ...]) -> bool:
    return larger != key and all(larger.count(name) >= key.count(name) for name in key)


def _smooth(index: Index) -> _Terms:
    terms: _Terms = defaultdict(float)
    for monomial, coefficient in index.terms.items():
        made: list[tuple[tuple[str, ...], float]] = [((), coefficient)]
        for atom in monomial:
            made = [(a + b, x * y) for a, x in made for b, y in _smooth_atom(atom).items()]
        for key, number in made:
            terms[*sorted(key),] += number
    return {key: number for key, number in terms.items() if number}


def _smooth_atom(atom: Atom) -> _Terms:
    if isinstance(atom, Symbol):
        return {(atom.name or "?",): 1}
    left, right = atom.left, atom.right
    if atom.kind == "//" and right.constant:
        return {key: number / right.constant for key, number in _smooth(left).items()}
    if atom.kind == "%":
        return _smooth(right - 1)
    if atom.kind != "//" and not (left.symbols and right.symbols):
        choose = min if atom.kind == "min" else max
        return _smooth(choose(left, right, key=lambda side: side.evaluate(lambda _: _LARGE**2)))
    return {(Index({(atom,): 1}).render(lambda symbol: symbol.name or "?"),): 1}
