"""Indices, conditions, text and data as C++."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping

from loopcast._symbolic.formulas import Relation
from loopcast.codegen.dtypes import I64
from loopcast.codegen.errors import Position
from loopcast.codegen.index import Atom, Index, Symbol

# No escape can be continued by what follows it, and no two characters can make a trigraph.
_BYTES = [
    chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}"
    for byte in range(256)
]
_BYTES_A_LINE = 24


def exact(index: Index, names: Mapping[Symbol, str]) -> str:
    """An expression that computes it as an `Exact`."""

    def atom(factor: Atom) -> str:
        if isinstance(factor, Symbol):
            return f"Exact({names[factor]})"
        left, right = exact(factor.left, names), exact(factor.right, names)
        if factor.kind in ("min", "max"):
            return f"{factor.kind}({left}, {right})"
        return f"(({left}) {factor.kind[0]} ({right}))"

    if index.constant is not None:
        return f"Exact({_integer(index.constant)})"
    terms = sorted((c < 0, not m, sorted(map(atom, m)), abs(c)) for m, c in index.terms.items())
    text = ""
    for is_negative, _, factors, scale in terms:
        scales = [_integer(scale)] if scale != 1 or not factors else []
        sign = f"{text or 0} - " if is_negative else f"{text} + " if text else ""
        text = sign + " * ".join([*factors, *scales])
    return text


def _integer(value: int) -> str:
    if abs(value) <= I64.highest:
        return str(value)
    high, low = divmod(value, 1 << 62)
    return f"(Exact({_integer(high)}) * {1 << 62} + {low})"


def condition(relation: Relation, names: Mapping[Symbol, str]) -> str:
    sides = relation.sides
    # A variable or a literal on its own needs no care.
    if all(isinstance(s.atom, Symbol) or abs(_constant(s)) <= I64.highest for s in sides):
        return f" {relation.sign} ".join(side.render(names.__getitem__) for side in sides)
    return f" {relation.sign} ".join(exact(side, names) for side in sides)


def _constant(index: Index) -> float:
    return float("inf") if index.constant is None else index.constant


def text(string: str) -> str:
    return _literal(string.encode(errors="backslashreplace"))


def place(position: Position | None) -> str:
    """What a message starts with."""
    return f"{os.path.basename(position.file)}:{position.line}: " if position else ""


def constant(name: str, data: bytes) -> Iterator[str]:
    """Define an array's bytes as a string, which compilers read far faster than numbers."""
    yield f"alignas(64) const char {name}[] ="
    for start in range(0, len(data), _BYTES_A_LINE):
        yield f"    {_literal(data[start : start + _BYTES_A_LINE])}"
    yield '    "";'


def _literal(data: bytes) -> str:
    return f'"{"".join(map(_BYTES.__getitem__, data))}"'
