"""Holds what a back end gives against what the uncompiled function gives."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from loopcast._agreement import differing_bits, disagreeing, nudges, widen
from loopcast._python.heap.draws import save_stream
from loopcast.backends import arrays
from loopcast.cli._loading import users_code
from loopcast.cli._running import (
    Invoker,
    Runnable,
    copy_arguments,
    filling_empty,
    without_compiling,
    without_printing,
)
from loopcast.cli._traits import Traits, with_errors, with_other_choices
from loopcast.codegen.errors import LoopcastError
from loopcast.codegen.operators import Array

# What a call returns and what it leaves in its arguments, each under a label.
Results = dict[str, Any]

# In epsilons: the contract's 3 ulp, to either side.
_ERRORS = (-3, 3)
# What `np.empty` holds in three runs. Every dtype has these numbers.
_FILLS = (0, 101, 0)


class Judge:
    """Judges results for one list of arguments. Making one raises what the baseline raises."""

    def __init__(self, subject: Runnable, traits: Traits, arguments: Sequence[Any]) -> None:
        self._subject, self._traits, self._arguments = subject, traits, arguments
        self._reference = subject.compile("reference")
        self._rewinds = list(map(save_stream, subject.generators()))
        self._expected = self._baseline(arguments)
        # How many differing elements the contract leaves open.
        self.unspecified = 0
        # For each result, how many elements have been left out as never written.
        self.unwritten: dict[str, int] = {}

    def results(
        self,
        call: Invoker,
        kind: arrays.ArrayKind = arrays.NUMPY,
        given: Sequence[Any] | None = None,
    ) -> Results:
        with users_code("copying the arguments"):
            arguments = copy_arguments(self._arguments if given is None else given, kind)
        for rewind in self._rewinds:
            rewind()
        with users_code(self._subject.name), without_printing():
            returned = call(arguments)
        pairs = zip(self._subject.labels, arguments, strict=True)
        mutable = (p for p in pairs if not np.isscalar(p[1]))
        left = (leaf for part in mutable for leaf in _leaves(*part))
        return dict([*_leaves("result", returned), *(x for x in left if type(x[1]) is np.ndarray)])

    def _baseline(self, arguments: Sequence[Any]) -> Results:
        if self._subject.uncompiled is None:
            return self.results(self._reference, given=arguments)
        return self._run_plain(arguments, fill=0)

    def _run_plain(self, arguments: Sequence[Any], fill: int) -> Results:
        def call(given: Sequence[Any]) -> Any:
            assert self._subject.plain is not None
            with without_compiling(), filling_empty(fill, self._subject.namespace()):
                return self._subject.plain(given)

        return self.results(call, given=arguments)

    @functools.cached_property
    def _never_written(self) -> dict[str, Array]:
        """Mark the elements that follow what `np.empty` held, and are otherwise steady."""
        if self._subject.plain is None:
            return {}
        try:
            first, other, again = (self._run_plain(self._arguments, fill) for fill in _FILLS)
        except LoopcastError:
            return {}
        return {
            label: differing_bits(x, other[label]) & ~differing_bits(x, again[label])
            for label, x in first.items()
            if isinstance(x, np.ndarray)
            and _outline(x) == _outline(other.get(label)) == _outline(again.get(label))
        }

    def _attempt(self, arguments: Sequence[Any]) -> Results:
        """Run the baseline on other arguments. If it fails, it says nothing of rounding."""
        try:
            return self._baseline(arguments)
        except Exception:
            return {}

    @functools.cached_property
    def _precise(self) -> Results:
        is_generic = self._subject.uncompiled is not None
        return self._attempt(list(map(widen, self._arguments))) if is_generic else {}

    @functools.cached_property
    def _nudged(self) -> list[Results]:
        return list(map(self._attempt, nudges(self._arguments)))

    @functools.cached_property
    def _extremes(self) -> list[Results]:
        changes = (
            functools.partial(with_errors, in_functions=a, in_sums=b)
            for a, b in itertools.product(_ERRORS, repeat=2)
        )
        found = []
        for change in changes:
            with contextlib.suppress(LoopcastError):  # an index that was on the edge has left
                found.append(self.results(self._subject.compile("reference", change)))
        return found

    @functools.cached_property
    def _choices(self) -> tuple[Results, Results]:
        other = self._subject.compile("reference", with_other_choices)
        return self.results(self._reference), self.results(other)

    def differences(self, results: Results) -> Iterator[str]:
        if list(results) != list(self._expected):
            yield f"gave {_list_labels(results)}, not {_list_labels(self._expected)}"
            return
        for label, expected in self._expected.items():
            if (found := _outline(actual := results[label])) != _outline(expected):
                yield f"{label} is {found}, not {_outline(expected)}"
            elif (
                isinstance(actual, np.ndarray) and (wrong := self._find_wrong(label, actual)).any()
            ):
                at = tuple(map(int, np.argwhere(wrong)[0]))
                where = f"{label}{list(at) if at else ''}"
                count = f"{wrong.sum()} of {wrong.size} elements differ"
                yield f"{where} is {_number(actual[at])}, not {_number(expected[at])} ({count})"

    def _find_wrong(self, label: str, actual: Array) -> Array:
        """Mark the elements that break the contract. Further runs are made only while in doubt."""
        expected, precision = self._expected[label], self._traits.precisions.get(actual.real.dtype)

        def pick(*others: Results) -> list[Array]:
            found = (other.get(label) for other in others)
            return [x for x in found if isinstance(x, np.ndarray) and x.shape == actual.shape]

        wrong, precise = disagreeing(actual, expected, precision), None
        blank = self._never_written.get(label) if wrong.any() else None
        if blank is not None and blank.shape == actual.shape:
            self.unwritten[label], actual = int(blank.sum()), np.where(blank, expected, actual)
            wrong = wrong & ~blank
        if wrong.any() and precision is not None:
            precise = next(iter(pick(self._precise)), None)
            wrong = disagreeing(actual, expected, precision, precise)
        if wrong.any() and precision is not None:
            # The interpreter shares the front end's faults, so NumPy has to vouch for its results.
            extremes = _spread(expected, pick(*self._extremes))
            wrong = disagreeing(actual, expected, precision, precise, pick(*self._nudged), extremes)
        if wrong.any() and len(choices := pick(*self._choices)) == 2:
            is_open = differing_bits(*choices)
            self.unspecified = max(self.unspecified, int((wrong & is_open).sum()))
            # A cast has its documented value, and a zero either sign.
            is_allowed = ~(disagreeing(actual, choices[0], precision))
            is_allowed |= ~differing_bits(actual, choices[1]) & (choices[0] == choices[1])
            wrong = wrong & ~(is_open & is_allowed)
        return wrong


def _spread(expected: Array, results: Sequence[Array]) -> list[Array]:
    """The lowest and the highest of them, where `expected` lies between those."""
    if not results:
        return []
    with np.errstate(invalid="ignore"):
        low, high = np.min(results, 0), np.max(results, 0)
        is_between = (low <= expected) & (expected <= high)
    return [np.where(is_between, end, expected) for end in (low, high)]


def _leaves(label: str, value: Any) -> Iterator[tuple[str, Any]]:
    if arrays.is_array(value):
        yield label, arrays.kind_of(value).to_numpy(value)
    elif isinstance(value, np.generic | int | float | complex):
        array = np.asarray(value)
        yield label, array if array.dtype.kind in "biufcV" else value
    elif isinstance(value, set | frozenset):
        yield from _leaves(f"sorted({label})", sorted(value, key=repr))
    elif isinstance(value, tuple | list | deque | Mapping):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(f"{label}[{key!r}]", part)
    elif not (callable(value) or inspect.ismodule(value)) and (fields := _fields(value)):
        for name in fields:
            yield from _leaves(f"{label}.{name}", getattr(value, name))
    else:
        yield label, value


def _fields(value: Any) -> list[str]:
    """Name the fields of a dataclass or a plain namespace."""
    if hasattr(value, "__dataclass_fields__"):
        return list(value.__dataclass_fields__)
    return [name for name in getattr(value, "__dict__", ()) if not name.startswith("_")]


def _list_labels(results: Results) -> str:
    labels = list(results)
    return ", ".join(labels if len(labels) <= 8 else [*labels[:3], "...", *labels[-3:]])


def _outline(value: Any) -> str:
    return f"{value.dtype}{list(value.shape)}" if isinstance(value, np.ndarray) else repr(value)


def _number(element: np.generic) -> str:
    """Spell an element, with all the digits that tell it from its neighbours."""
    return str(np.float32(element.item()) if element.dtype.kind == "V" else element)
