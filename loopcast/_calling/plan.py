"""A built trace, with all worked out that calls of the same shapes and scalars have in common."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopcast._building.allocation import allocator
from loopcast._building.runner import Run
from loopcast._calling.results import Outcome
from loopcast._calling.tracing import Traced
from loopcast._calling.uploads import fresh_copy, uploaded
from loopcast._symbolic.guards import Bindings
from loopcast.backends.arrays import NUMPY, ArrayKind, GpuKind
from loopcast.codegen.dtypes import ARRAY_DTYPES
from loopcast.codegen.operators import Array

_PORTABLE_DTYPES = frozenset(dtype.numpy for dtype in ARRAY_DTYPES)


class Plan:
    """`runner` builds the trace's program when it is first called."""

    def __init__(
        self, traced: Traced, bindings: Bindings, runner: Callable[[], Run], kind: ArrayKind
    ) -> None:
        self.traced, self.bindings, self.runner, self._kind = traced, bindings, runner, kind
        graph, homes = traced.graph, traced.graph.homes()
        self.numbers = [bindings[size] for size in graph.sizes]
        self.numbers += [evaluate(bindings) for evaluate in traced.parameters]
        self.allocators = [allocator(homes[node], bindings, kind) for node in graph.outputs]

    def run(self, leaves: Sequence[Any], given: Sequence[Any]) -> Any:
        """`given` are the leaves as the caller has them, which the result may be or show."""
        traced, kind, runner = self.traced, self._kind, self.runner()
        inputs = [leaves[source] if type(source) is int else source for source in traced.sources]
        if kind is not NUMPY:
            if isinstance(kind, GpuKind):
                inputs = [uploaded(x, kind) if isinstance(x, np.ndarray) else x for x in inputs]
            for number in traced.written:
                kind.note_write(leaves[number])
        outputs = [allocate() for allocate in self.allocators]
        sizes = runner([*self.numbers, *inputs, *outputs])
        return self.result(given, outputs, sizes)

    def result(
        self,
        given: Sequence[Any],
        outputs: Sequence[Any],
        sizes: Sequence[int],
    ) -> Any:
        outcome = Outcome(given, self.bindings, outputs, sizes, self._copy_constant)
        return self.traced.fill_result(outcome)

    def _copy_constant(self, array: Array) -> Any:
        if self._kind is NUMPY or array.dtype not in _PORTABLE_DTYPES:
            return NUMPY.copy(array)
        return fresh_copy(array, self._kind)
