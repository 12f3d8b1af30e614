"""Follows the edges of a directed graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TypeVar

T = TypeVar("T")


def reachable(starts: Iterable[T], edges: Mapping[T, Iterable[T]]) -> set[T]:
    """Find the starts, and all that edges lead to from them."""
    found, pending = set[T](), list(starts)
    while pending:
        if (item := pending.pop()) not in found:
            found.add(item)
            pending += edges.get(item, ())
    return found
