"""What the traces of one call have found out about its containers, recursion and printing.

A container is Python's own while the function is traced, unless the line that made it has been
found to need one that grows as the program runs. Finding that starts the trace again.
"""

from __future__ import annotations

import collections
import contextlib
import numbers
from collections.abc import Hashable, Iterator
from typing import Any, NoReturn

import numpy as np

from loopcast._python.proxies import Proxy, real
from loopcast._symbolic import context
from loopcast._symbolic.array import NoLoweringError, TracedArray
from loopcast._symbolic.limits import elements
from loopcast._symbolic.refusals import PackingNeededError, Refused
from loopcast.codegen.errors import UnsupportedError

LISTS: tuple[type, ...] = (list, collections.deque)
DICTS: tuple[type, ...] = (dict, collections.defaultdict, collections.Counter)
CONTAINERS = (*LISTS, *DICTS, set)
# A container of more items than this is not worth going through while compiling.
MOST_ITEMS = 256
_MOST_UNROLLED = 32


class CensusChangedError(BaseException):
    """What has been traced so far rests on less than is now known."""


class Growing(Refused):
    """The stand-in for a container on the heap."""

    def __init__(self, family: Any, handle: Any) -> None:
        kind = family.container.__name__
        super().__init__(
            f"this use of a {kind} that changes as the program runs cannot be compiled; "
            f"loop over it, or return the {kind} and do this in the caller"
        )
        self._family, self._handle = family, handle

    @property
    def stands_for(self) -> type:
        kind: type = self._family.container
        return kind

    def _snapshot(self) -> Any:
        """A copy that no later change reaches."""
        raise NotImplementedError


class Census:
    def __init__(self, has_heap: bool) -> None:
        self.has_heap, self.was_needed = has_heap, False
        # For each place that makes a container that grows: its family, once it has been made.
        self.families: dict[Hashable, Any] = {}
        # The functions that call themselves in the program, and those for which that was refused.
        self.recursive: set[Hashable] = set()
        self.inlined: dict[Hashable, UnsupportedError] = {}
        # Whether all that is printed or logged waits for the program to get there.
        self.reports_in_program = False
        # For one trace: where each of Python's containers was made, by its id.
        self._sites: dict[int, tuple[Hashable, Any]] = {}

    def begin(self) -> Census:
        self._sites = {}
        for family in filter(None, self.families.values()):
            family.relied_on, family.is_changed = None, False
        return self

    def forget_kinds(self) -> None:
        self.families = dict.fromkeys(self.families)

    def note_found(self, proxy: Any, value: Any) -> None:
        if type(value) in CONTAINERS:
            self._sites[id(proxy)] = site_outside(value), proxy

    def note_made(self, site: Hashable, value: Any) -> None:
        if type(value) in CONTAINERS:
            self._sites.setdefault(id(value), (site, value))

    def start_again(self) -> NoReturn:
        self.was_needed = True
        raise CensusChangedError

    def grow_at(self, site: Hashable) -> None:
        if self.has_heap and site not in self.families:
            self.families[site] = None
            self.start_again()


def site_outside(container: Any) -> Hashable:
    return "outside", id(container)


def needs_to_grow(*values: Any) -> None:
    """If one of them is a container that could be on the heap, trace again with it there."""
    if (census := context.current().census) is not None:
        for value in values:
            if id(value) in census._sites:
                census.grow_at(census._sites[id(value)][0])


def grow_if_long(value: Any, most: int = MOST_ITEMS) -> None:
    """For a container from outside, whose items would otherwise be read one by one."""
    if isinstance(value, Proxy) and type(found := real(value)) in CONTAINERS and len(found) > most:
        is_data = isinstance(next(iter(found)), numbers.Number | tuple | np.generic | np.ndarray)
        needs_to_grow(*[value] * is_data)


def may_be_cured(error: UnsupportedError) -> bool:
    """Whether a container on the heap may do away with a refusal."""
    return not isinstance(error, PackingNeededError | NoLoweringError)


@contextlib.contextmanager
def suspecting(*values: Any, is_log: bool = False) -> Iterator[None]:
    """Around a use of these values, which may be refused only since one is Python's container.

    A short loop is better unrolled if the heap would copy arrays, or a log from outside.
    """
    try:
        yield
    except UnsupportedError as error:
        unrolling = context.current().unrolling
        has_arrays = any(isinstance(x, TracedArray) and not x.is_scalar for x in elements(values))
        is_short = (
            (has_arrays or is_log) and unrolling and unrolling.is_shorter_than(_MOST_UNROLLED)
        )
        if may_be_cured(error) and not is_short:
            needs_to_grow(*values)
        raise
