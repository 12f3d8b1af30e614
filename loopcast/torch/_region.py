"""A region of an ATen graph, as a function of tensors and numbers."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from concurrent.futures import Executor, Future
from typing import Any

import torch
from torch.autograd import profiler

from loopcast._building.backends import make_backend
from loopcast._building.runner import Run
from loopcast._calling.compiled import CompiledTrace
from loopcast._calling.dispatch import Dispatcher
from loopcast._calling.history import Pins
from loopcast._calling.journal import Journal, array_text
from loopcast._calling.patterns import abstract
from loopcast._calling.setups import setups_of
from loopcast._calling.staging import stage
from loopcast._lowered import Lowered
from loopcast.backends.arrays import GpuKind, Layout, kind_of
from loopcast.codegen.errors import InvalidTypeError, OperatorError, OutOfRangeError
from loopcast.codegen.graph.lower import lower
from loopcast.codegen.ir.names import source_note
from loopcast.torch._outline import Input, Outline, TensorInput
from loopcast.torch._profiling import profiling
from loopcast.torch._report import OPEN_REPORTS
from loopcast.torch._settings import Settings
from loopcast.torch._tensors import DTYPES, materialised
from loopcast.torch._tracing import trace_outline

# Beyond this, the oldest are forgotten.
_MOST_REGIONS = 4096


class OperatorIndexError(OutOfRangeError, OperatorError):
    """An index is out of range. Some of eager's kernels raise IndexError, others RuntimeError."""


class CompiledRegion(Dispatcher):
    """Compiles and calls a region. Its leaves are the inputs, and then the number of threads."""

    def __init__(self, outline: Outline, settings: Settings) -> None:
        super().__init__()
        self._outline, self._settings = outline, settings
        self.kind = kind_of(torch.empty(0, device=outline.device))
        self._lowered: dict[CompiledTrace, Lowered] = {}
        place = source_note(outline.steps[0].position)
        self._journal, self._event = Journal(f"the region at {place}"), f"loopcast::{place}"

    def __call__(self, *inputs: Any) -> Any:
        leaves = *inputs, self._threads()
        try:
            if not (OPEN_REPORTS or profiler._is_profiler_enabled):
                return self.call(leaves)
            with profiling(self._event):
                results = (bound := self.bind(leaves)).run()
        except OutOfRangeError as error:
            raise OperatorIndexError(error.cause, error.position) from None
        for report in OPEN_REPORTS:
            report.regions[self._lowered[bound.plan.trace]] += 1
        return results

    def prepare(self, examples: Sequence[Any], builder: Executor) -> Future[Run]:
        """Generate the source for these layouts and numbers, and have `builder` build it."""
        return builder.submit(self.bind([*examples, self._threads()]).plan.trace.runner)

    def _threads(self) -> int:
        return self._settings.options.threads or torch.get_num_threads()

    def convert(self, leaves: Sequence[Any]) -> Sequence[Any]:
        return [*map(self._convert, leaves, self._outline.inputs), leaves[-1]]

    def _convert(self, given: Any, expected: Input) -> Any:
        if not (isinstance(given, torch.Tensor) and isinstance(expected, TensorInput)):
            return given
        if DTYPES.get(given.dtype) is not expected.dtype:
            cause = f"a tensor that was traced as {expected.dtype.numpy} is {given.dtype}"
            raise InvalidTypeError(cause, self._outline.steps[0].position)
        tensor = materialised(given).detach()
        # A 0-d tensor may have come from the CPU.
        return tensor.to(self._outline.device) if isinstance(self.kind, GpuKind) else tensor

    def specialise(self, leaves: Sequence[Any], pins: Pins) -> CompiledTrace:
        *inputs, threads = (abstract(stage(leaf)) for leaf in leaves)
        record = trace_outline(self._outline, inputs, threads, self._settings, pins)
        facts = {f"input {n}": _describe(x) for n, x in enumerate(inputs, 1)}
        self._journal.compiles(lambda: facts | {"the number of threads": str(threads)}, pins)
        options, graph = self._settings.options, record.graph
        compiler = options._replace(threads=threads).compiler(self.kind, graph)
        finish = compiler.start(lower(graph))
        trace = CompiledTrace(record, leaves, self.kind, finish, setups_of(graph, compiler))
        self._lowered[trace] = Lowered(
            graph, make_backend(options.backend, options.math, self.kind)
        )
        return trace


region_for = functools.lru_cache(_MOST_REGIONS)(CompiledRegion)


def _describe(leaf: Any) -> str:
    if not isinstance(leaf, Layout):
        return repr(leaf)
    return array_text("tensor", leaf.shape, [stride // leaf.itemsize for stride in leaf.strides])
