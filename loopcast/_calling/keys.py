"""Sums up a call's leaves, as the key to its plan."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from loopcast._calling.patterns import ArrayPattern, Pattern
from loopcast.backends.arrays import ArrayKind, identify
from loopcast.codegen.index import symbols_of

# With fewer, one test for all of them saves too little.
MANY_ARRAYS = 16


class _Identities(tuple[object, ...]):
    """It is hashed once, however many keys have it."""

    @functools.cached_property
    def _hash(self) -> int:
        return super().__hash__()

    def __hash__(self) -> int:
        return self._hash


class Keys:
    """Arrays of fixed shapes, such as a model's weights, are held against the last call's."""

    def __init__(self, patterns: Sequence[Pattern], kind: ArrayKind) -> None:
        fixed = [
            isinstance(each, ArrayPattern) and not symbols_of(each.shape + each.strides)
            for each in patterns
        ]
        self._fixed = [place for place, is_fixed in enumerate(fixed) if is_fixed]
        self._open = [place for place, is_fixed in enumerate(fixed) if not is_fixed]
        self._count, self._kind = len(fixed) if len(self._fixed) >= MANY_ARRAYS else -1, kind
        self._last: tuple[Callable[[Sequence[Any]], bool] | None, _Identities] = None, _Identities()

    def of(self, leaves: Sequence[Any]) -> tuple[Any, ...]:
        if len(leaves) != self._count:
            return tuple(map(identify, leaves))
        fixed, (matches, identities) = [*map(leaves.__getitem__, self._fixed)], self._last
        if matches is None or not matches(fixed):
            identities = _Identities(map(identify, fixed))
            self._last = None if None in identities else self._kind.matcher(fixed), identities
        return identities, *(identify(leaves[place]) for place in self._open)

    def identities(self, key: Sequence[Any]) -> Sequence[object]:
        """What `identify` gave for each of the leaves that have this key."""
        if not key or type(key[0]) is not _Identities:
            return key
        pairs = zip([*self._fixed, *self._open], [*key[0], *key[1:]], strict=True)
        return [identity for _, identity in sorted(pairs)]
