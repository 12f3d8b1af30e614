"""Families of containers: those that one variable or item may hold, and so have one layout."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from loopcast._calling.heap import Field, Heap, Tenant
from loopcast._python.forms import Form
from loopcast._python.heap.census import DICTS, LISTS, Growing
from loopcast._python.heap.pools import Pools, current_pools
from loopcast._python.heap.rows import KeyLayout, Layout, join_items
from loopcast._python.kinds import Kind, Same
from loopcast._symbolic import context, scalars
from loopcast._symbolic.run_time import python_int
from loopcast._symbolic.scope import Memory
from loopcast.codegen.errors import UnsupportedError

WHAT = "a container that changes as the program runs"
# The class of the stand-in for each type of container.
STAND_INS: dict[type, type[Growing]] = {}


class Entries:
    """The row of a dict or a set: a hash, the words that it is of, the key and the value.

    The key is left out if it is those very words. A row that has been deleted has a hash of -1.
    """

    def __init__(self, keys: Kind, values: Kind) -> None:
        self.probe, self.keys, self.values = KeyLayout(keys), Layout(keys), Layout(values)
        self.has_plain_keys = not self.keys.bits and self.keys.width == self.probe.width
        self.key_at = 1 if self.has_plain_keys else 1 + self.probe.width
        self.value_at = self.key_at + self.keys.width
        self.width = self.value_at + self.values.width
        self.handles = [self.value_at + column for column in self.values.handles]


class _Facts:
    """What the members of a family have in common. It outlasts the trace that finds it."""

    def __init__(self) -> None:
        # None until something is stored.
        self.keys: Kind | None = None
        self.items: Kind | None = None
        # Whether keys are deleted, and whether a set's order no longer follows from its additions.
        self.has_deletions = self.is_reordered = False
        self.factory: Any = None
        self.members: list[Family] = []

    @property
    def compiled(self) -> object:
        """All of it that compiled code depends on."""
        layouts = [kind and Layout(kind).key for kind in (self.keys, self.items)]
        probe = self.keys and KeyLayout(self.keys).shape
        return layouts, probe, self.has_deletions, self.is_reordered


class Family(Form):
    has_handle, count, key = True, 1, "a handle"

    def __init__(self, container: type) -> None:
        self.container, self._facts = container, _Facts()
        self._facts.members.append(self)
        # What the current trace has relied on, if anything.
        self.relied_on: object = None
        self.is_changed = False
        self._decoder: tuple[Pools, Callable[[Heap, Sequence[int]], Any]] | None = None

    @property
    def facts(self) -> _Facts:
        """For a use that has to be traced again if they change."""
        self.relied_on = self.relied_on or self._facts.compiled
        return self._facts

    def widen(self, keys: Kind | None = None, items: Kind | None = None, **flags: Any) -> None:
        facts = self._facts
        if keys is not None:
            facts.keys = join_items(facts.keys, keys)
        if items is not None:
            facts.items = join_items(facts.items, items)
        vars(facts).update({name: value for name, value in flags.items() if value})
        compiled = facts.compiled
        if any(member.relied_on not in (None, compiled) for member in facts.members):
            context.current().census.start_again()

    def joined(self, other: Form) -> Form:
        assert isinstance(other, Family)
        ours, theirs = self._facts, other._facts
        if ours is not theirs:
            if self.container is not other.container or ours.factory is not theirs.factory:
                raise UnsupportedError(
                    f"this is a {self.container.__name__} on some paths, and on others another "
                    f"kind of {other.container.__name__}; give it one type"
                )
            ours.members += theirs.members
            for member in theirs.members:
                member._facts = ours
            flags = {name: getattr(theirs, name) for name in ("has_deletions", "is_reordered")}
            self.widen(theirs.keys, theirs.items, **flags)
        return self

    def parts(self, value: Any, sharers: Callable[[Memory], int]) -> list[Any]:
        return [python_int(value._handle)]

    def __call__(self, parts: Any) -> Any:
        [handle] = parts
        return STAND_INS[self.container](self, scalars.as_index(handle, "a handle"))

    def _rows(self, facts: _Facts) -> Any:
        if self.container in LISTS:
            return facts.items and Layout(facts.items)
        return facts.keys and Entries(facts.keys, facts.items or Same(None))

    @property
    def rows(self) -> Any:
        """A list's `Layout`, or a table's `Entries`. None if nothing is ever stored."""
        return self._rows(self.facts)

    def new(self) -> Any:
        """An empty container."""
        pools = current_pools(WHAT)
        words = pools.number_of(pools.words)

        def describe() -> Tenant:
            rows = self._rows(self._facts)
            return Tenant(words, rows.width, (*rows.handles,)) if rows else Tenant(words)

        return self(pools.run(lambda m: [m.new_object(pools.tenant(self, describe))]))

    def decoder(self) -> Callable[[Heap, Sequence[int]], Any]:
        """What makes the real container, given its handle."""
        pools = current_pools(WHAT)
        if self._decoder is not None and self._decoder[0] is pools:
            return self._decoder[1]
        words, rows, make = pools.number_of(pools.words), self.rows, self._maker()
        fill: list[Callable[[Heap, Any, Any], None]] = []

        def decode(heap: Heap, parts: Sequence[int]) -> Any:
            if (handle := parts[0]) not in heap.decoded:
                header, heap.decoded[handle] = heap.header(handle), make()
                if count := max(header[Field.LENGTH], header[Field.ROWS]):
                    block = heap.array(words)[header[Field.START] :][: count * rows.width]
                    fill[0](heap, heap.decoded[handle], block.reshape(count, rows.width))
            return heap.decoded[handle]

        self._decoder = pools, decode  # first, since it may hold its own kin
        fill.append(rows and _filler(rows, self.container in DICTS))
        return decode

    def _maker(self) -> Callable[[], Any]:
        if self.container is not collections.defaultdict:
            return self.container
        if not isinstance(factory := self._facts.factory, type | None):
            raise UnsupportedError("this defaultdict cannot leave the program; give dict() of it")
        return functools.partial(self.container, factory)


def _filler(rows: Layout | Entries, has_values: bool) -> Callable[[Heap, Any, Any], None]:
    if isinstance(rows, Layout):
        items = rows.decoder()
        return lambda heap, made, block: made.extend(items(heap, block))
    keys, values = rows.keys.decoder(), rows.values.decoder()

    def fill(heap: Heap, made: Any, block: Any) -> None:
        block = block[block[:, 0] >= 0]
        found = keys(heap, block[:, rows.key_at :])
        if has_values:
            dict.update(made, zip(found, values(heap, block[:, rows.value_at :]), strict=True))
        else:
            made.update(found)

    return fill


def family_at(site: Hashable, container: type) -> Family:
    """That of the containers that are made at a place in the source."""
    families = context.current().census.families
    if families.get(site) is None:
        families[site] = Family(container)
    if families[site].container is not container:
        return family_at((site, container), container)
    family: Family = families[site]
    return family
