"""Gives each entity a distinct, safe identifier that stays close to the user's name."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable

from loopcast.codegen.errors import Position
from loopcast.codegen.ir.nodes import Entity


def identifier(text: str) -> str:
    """Plain ASCII that starts with a letter and has no double underscore, or the empty string."""
    ascii_text = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    name = re.sub(r"[^A-Za-z0-9]+", "_", ascii_text).strip("_")[:48]
    return "v" + name if name[:1].isdigit() else name


def comment(text: str) -> str:
    """The user's text, made unable to end a line comment or to continue it."""
    return "".join(c if c.isprintable() else " " for c in text).rstrip("\\/? ")


def source_note(position: Position) -> str:
    """A comment that shows the user's line."""
    file, line, text = position
    return comment(f"{os.path.basename(file)}:{line}: {text}").rstrip(":")


class Names:
    def __init__(self, is_reserved: Callable[[str], bool] = lambda _: False) -> None:
        self._is_reserved = is_reserved
        self._names: dict[Hashable, str] = {}
        self._taken: set[str] = set()
        self._suffixes: Counter[str] = Counter()

    def __call__(self, entity: Entity) -> str:
        return self.of(entity, entity.name)

    def of(self, key: Hashable, hint: str) -> str:
        if key not in self._names:
            self._names[key] = self.fresh(hint)
        return self._names[key]

    def fresh(self, hint: str) -> str:
        name = stem = identifier(hint)
        while not name or name in self._taken or self._is_reserved(name):
            self._suffixes[stem] += 1
            name = (
                f"{stem.rstrip('_')}_{self._suffixes[stem]}" if stem else f"t{self._suffixes[stem]}"
            )
        self._taken.add(name)
        return name

    def branch(self) -> Names:
        """A copy, for a scope whose names do not outlive it."""
        copy = Names(self._is_reserved)
        copy._names, copy._taken = dict(self._names), set(self._taken)
        copy._suffixes = Counter(self._suffixes)
        return copy
