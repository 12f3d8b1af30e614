"""The one call path: checks that leaves fit a trace, allocates, runs it and makes the result."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from loopcast._building.allocation import allocator
from loopcast._building.locks import new_lock
from loopcast._building.runner import Run
from loopcast._calling import overlap
from loopcast._calling.epilogue import Outcome
from loopcast._calling.heap import Heap, PoolSource
from loopcast._calling.keys import Keys
from loopcast._calling.patterns import abstract, type_of
from loopcast._calling.prologue import Invocation
from loopcast._calling.record import TraceRecord
from loopcast._calling.setups import Setups
from loopcast._calling.staging import stage
from loopcast._calling.uploads import fresh_copy, upload
from loopcast._numpy.external import UnforeseenError
from loopcast._symbolic.guards import Bindings
from loopcast._symbolic.operands import NUMPY_DTYPES
from loopcast.backends import arrays
from loopcast.backends.arrays import NUMPY, ArrayKind, GpuKind
from loopcast.codegen.errors import LoopcastError, UnsupportedError
from loopcast.codegen.operators import Array

# Beyond this, the oldest are forgotten.
_MOST_PLANS = 1024
# With fewer in its arrays, a call takes too little time for its schedule to matter.
_MANY_ELEMENTS = 1 << 13
_SMALL_SIZE = 128


class CompiledTrace:
    """A trace, its program, and a plan for each set of shapes and scalars that it has served.

    `leaves` are those of the traced call, as its caller has them. `kind` is that of the arrays
    that the program runs on, and `build` is called once, for the first run.
    """

    def __init__(
        self,
        record: TraceRecord,
        leaves: Sequence[Any],
        kind: ArrayKind,
        build: Callable[[], Run],
        setups: Setups | None = None,
    ) -> None:
        self.record, self.kind, self.runner = record, kind, functools.cache(build)
        self.setups = setups
        given = arrays.all_imported(leaves)
        if kind is not NUMPY and any(isinstance(given[n], np.ndarray) for n in record.written):
            raise UnsupportedError(
                f"the function writes to a NumPy array, but it is called on {kind}; "
                "make that array one of those too"
            )
        self._types, self._lock = [type_of(abstract(stage(x))) for x in given], new_lock()
        given += overlap.shared_leaves(given, record.clusters)
        # Leaves with one pattern and type have one number. A model's are mostly alike.
        kinds = itertools.zip_longest(record.patterns, self._types)
        numbers: dict[Hashable, int] = {}
        self._classes = [numbers.setdefault(each, len(numbers)) for each in kinds]
        plan = Plan(self, record.guards.example, given, _staged(given))
        self._keys = Keys(record.patterns, kind)
        self._plans: dict[Hashable, Plan | None] = {self._keys.of(given): plan}

    def bind(self, leaves: Sequence[Any]) -> BoundCall | None:
        """The call, ready to run, or None if these leaves need another trace."""
        record, given = self.record, arrays.all_imported(leaves)
        if record.clusters:
            if (
                len(given) != len(self._types)
                or self._typed(given, range(len(given))) is None
                or self._clusters(given) != record.clusters
            ):
                return None
            given += overlap.shared_leaves(given, record.clusters)
        if (plan := self.find_plan(given)) is None:
            return None
        if record.written and not record.clusters and self._clusters(given):
            return None
        return BoundCall(plan, leaves, given)

    def find_plan(self, given: Sequence[Any]) -> Plan | None:
        """The plan for these imported leaves, if they fit in all but how they overlap."""
        key = self._keys.of(given)
        try:
            return self._plans[key]
        except KeyError:
            pass
        plan = self._new_plan(given, key) if len(given) == len(self._classes) else None
        with self._lock:
            self._plans[key] = plan
            trim(self._plans, _MOST_PLANS)
        return plan

    def reject(self, given: Sequence[Any]) -> None:
        """Leave the calls like this one to another trace."""
        self._plans[self._keys.of(given)] = None

    def _new_plan(self, given: Sequence[Any], key: Sequence[object]) -> Plan | None:
        alike = zip(self._classes, self._keys.identities(key), strict=True)
        places = [*{each: place for place, each in enumerate(alike)}.values()]
        if (typed := self._typed(given, places)) is None:
            return None
        if (bindings := self.record.bind(typed, places)) is None:
            return None
        return Plan(self, bindings, given, _staged([given[n] for n in places]) and _staged(given))

    def _typed(self, given: Sequence[Any], places: Sequence[int]) -> list[Any] | None:
        """The abstract leaves at these places, if they have the trace's types."""
        try:
            leaves = [abstract(stage(given[place])) for place in places]
        except LoopcastError:  # the front end converts that array, or meets the error as it traces
            return None
        types, pairs = self._types, zip(places, leaves, strict=True)
        return leaves if all(type_of(x) == types[n] for n, x in pairs if n < len(types)) else None

    def _clusters(self, given: Sequence[Any]) -> overlap.Clusters:
        return overlap.find_clusters(given, self.record.written)


def _staged(given: Sequence[Any]) -> list[int]:
    """The places of the leaves that native code cannot address."""
    return [place for place, leaf in enumerate(given) if stage(leaf) is not leaf]


class Plan:
    """What the calls of a trace with the same shapes, strides and scalars have in common."""

    def __init__(
        self, trace: CompiledTrace, bindings: Bindings, given: Sequence[Any], staged: list[int]
    ) -> None:
        self.trace, self.bindings, self.staged = trace, bindings, staged
        record, is_on_gpu = trace.record, isinstance(trace.kind, GpuKind)
        for place in record.written:
            overlap.check_distinct(given[place])
        self.numbers = [evaluate(bindings) for evaluate in record.numbers]
        made = {first: allocator(first, bindings, trace.kind) for first in {*record.alike_outputs}}
        self.allocators = [made[first] for first in record.alike_outputs]
        # Those that might be pinned: see `specialising`. A GPU has classes of sizes instead.
        self.open_numbers = {size: bindings[size] for size in record.graph.sizes}
        if self.open_numbers and (is_on_gpu or self._is_small()):
            self.open_numbers = {}
        short = (size for size, number in self.open_numbers.items() if number <= _SMALL_SIZE)
        self.small_sizes = record.dimensions.intersection(short)
        self._updated = set(record.written).union(*record.clusters)
        # The places, among the program's arguments, of NumPy arrays that a GPU needs.
        inputs = enumerate(record.inputs(given) if is_on_gpu else (), len(self.numbers))
        self._uploaded = [place for place, array in inputs if isinstance(array, np.ndarray)]

    def _is_small(self) -> bool:
        return bool(self.trace.record.elements.evaluate(self.bindings.__getitem__) < _MANY_ELEMENTS)

    @functools.cached_property
    def _calls_out(self) -> bool:
        return bool(self.trace.record.graph.external_calls)

    def run(self, given: Sequence[Any], objects: Sequence[Any], call: Invocation | None) -> Any:
        if (needed := self.trace.record.heap) is None:
            return self._run(given, objects, None)
        convert = self._copy_constant if self.trace.kind is not NUMPY else lambda array: array
        replayed = call if self._calls_out else None
        heap = Heap(needed, Outcome(given, objects, self.bindings), convert, replayed)
        try:
            return self._run(given, objects, heap)
        finally:
            heap.release()

    def _run(self, given: Sequence[Any], objects: Sequence[Any], heap: Heap | None) -> Any:
        record, kind, runner = self.trace.record, self.trace.kind, self.trace.runner()
        leaves, arguments, outputs = list(given), self.numbers.copy(), []
        for place in self.staged:
            leaves[place] = stage(given[place])
        inputs = record.inputs(leaves)
        if self.trace.setups is not None:
            self.trace.setups.fill(inputs)
        arguments += inputs
        for place in self._uploaded:
            arguments[place] = upload(arguments[place], kind)
        for place in self._updated:
            kind.note_write(leaves[place])
        for allocate in self.allocators:
            outputs.append(allocate())
        try:
            if heap is None:
                sizes = runner(arguments + outputs)
            else:
                pooled = [heap.pools[x.number] if type(x) is PoolSource else x for x in arguments]
                with heap.serving():
                    sizes = runner(pooled + outputs)
        except UnforeseenError:
            self.trace.reject(given)
            raise
        finally:
            for place in self.staged:
                if place in record.written:
                    given[place][...] = leaves[place]
        return self.make_result(given, outputs, sizes, objects, heap)

    def make_result(
        self,
        given: Sequence[Any],
        outputs: Sequence[Any],
        sizes: Sequence[int],
        objects: Sequence[Any],
        heap: Heap | None = None,
    ) -> Any:
        outcome = Outcome(given, objects, self.bindings, outputs, sizes, self._copy_constant, heap)
        return self.trace.record.fill_result(outcome)

    def _copy_constant(self, array: Array) -> Any:
        if self.trace.kind is NUMPY or array.dtype not in NUMPY_DTYPES:
            return NUMPY.copy(array)
        return fresh_copy(array, self.trace.kind)


class BoundCall(NamedTuple):
    """Leaves that fit a trace."""

    plan: Plan
    leaves: Sequence[Any]
    # The same, with foreign arrays imported, and then those of `overlap.shared_leaves`.
    given: Sequence[Any]

    def run(self, objects: Sequence[Any] = (), call: Invocation | None = None) -> Any:
        """Run the program, and make the result. Its filler finds `objects` in the `Outcome`."""
        return self.plan.run(self.given, objects, call)


def trim(table: dict[Any, Any], most: int) -> None:
    """Forget the oldest entry of a table that has grown beyond `most`."""
    if len(table) > most:
        del table[next(iter(table))]
