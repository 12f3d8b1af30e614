"""A compiled region: finds the program for a call's sizes, and runs it on tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from typing import Any, NamedTuple

import torch

from loopcast._building.backends import make_backend
from loopcast._building.building import start_build
from loopcast._building.locks import new_lock
from loopcast._building.runner import Run
from loopcast._calling.journal import Journal, array_text
from loopcast._lowered import Lowered
from loopcast._symbolic.guards import Bindings
from loopcast.backends.arrays import GpuKind, kind_of
from loopcast.codegen.dtypes import exact_text
from loopcast.codegen.errors import InvalidTypeError, OperatorError, OutOfRangeError
from loopcast.codegen.graph.lower import lower
from loopcast.codegen.ir.names import source_note
from loopcast.torch._outline import Outline, TensorInput
from loopcast.torch._report import OPEN_REPORTS
from loopcast.torch._settings import Settings
from loopcast.torch._tensors import DTYPES
from loopcast.torch._tracing import Facts, Traced, trace_outline

# Beyond these, the oldest are forgotten.
_MOST_REGIONS, _MOST_PLANS = 4096, 1024
_TORCH_DTYPES = {ours: theirs for theirs, ours in DTYPES.items()}


class OperatorIndexError(OutOfRangeError, OperatorError):
    """An index is out of range. Some of eager's kernels raise IndexError, others RuntimeError."""


class _Program(NamedTuple):
    traced: Traced
    lowered: Lowered
    # For a number of threads: generates the source, and returns what builds it. Each happens once.
    start_build: Callable[[int], Callable[[], Run]]


class _Plan(NamedTuple):
    """What calls with the same sizes have in common."""

    program: _Program
    numbers: list[Any]
    # The shape, strides and dtype of each result.
    results: Sequence[tuple[list[int], Sequence[int], torch.dtype]]


class Region:
    def __init__(self, outline: Outline, settings: Settings) -> None:
        self._outline, self._settings = outline, settings
        self._kind = kind_of(torch.empty(0, device=outline.device))
        self._is_on_gpu = isinstance(self._kind, GpuKind)
        self._programs: list[_Program] = []
        self._plans: dict[Any, _Plan] = {}
        self._lock = new_lock()
        self._journal = Journal(f"the region at {source_note(outline.steps[0].position)}")

    def __call__(self, *given: Any) -> list[torch.Tensor]:
        inputs = [x.clone() if isinstance(x, torch.Tensor) and _is_lazy(x) else x for x in given]
        key = tuple(
            (x.shape, x.stride(), x.dtype) if isinstance(x, torch.Tensor) else exact_text(x)
            for x in inputs
        )
        plan = self._plans.get(key) or self._plan(key, inputs)
        device, program = self._outline.device, plan.program
        results = [
            torch.empty_strided(shape, strides, dtype=dtype, device=device)
            for shape, strides, dtype in plan.results
        ]
        tensors = [*(inputs[number] for number in program.traced.sources), *results]
        run = program.start_build(self._threads())()
        try:
            run([*plan.numbers, *(self._moved(tensors) if self._is_on_gpu else tensors)])
        except OutOfRangeError as error:
            raise OperatorIndexError(error.cause, error.position) from None
        for report in OPEN_REPORTS:
            report.regions[program.lowered] += 1
        return results

    def prepare(self, facts: Facts, builder: Executor) -> Future[Run]:
        """Generate the source for calls like this, and have `builder` build it."""
        return builder.submit(self._program(facts)[0].start_build(self._threads()))

    def _threads(self) -> int:
        return self._settings.options.threads or torch.get_num_threads()

    def _moved(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """A 0-d tensor may have come from the CPU."""
        return [x if x.is_cuda else x.to(self._outline.device) for x in tensors]

    def _program(self, facts: Facts) -> tuple[_Program, Bindings]:
        with self._lock:
            for program in self._programs:
                if (bindings := program.traced.bind(facts)) is not None:
                    return program, bindings
            traced = trace_outline(self._outline, facts, self._settings)
            self._journal.compiles(lambda: {f"input {n}": _text(x) for n, x in enumerate(facts, 1)})
            name, math = self._settings.options.backend, self._settings.options.math

            @functools.cache
            def start(threads: int) -> Callable[[], Run]:
                graph = traced.graph
                finish = start_build(lower(graph), name, math, threads, self._kind, graph)
                return functools.cache(finish)

            lowered = Lowered(traced.graph, make_backend(name, math, self._kind))
            self._programs.append(program := _Program(traced, lowered, start))
            return program, traced.guards.example

    def _plan(self, key: Any, inputs: Sequence[Any]) -> _Plan:
        for given, expected in zip(inputs, self._outline.inputs, strict=True):
            if isinstance(expected, TensorInput) and DTYPES.get(given.dtype) is not expected.dtype:
                cause = f"a tensor that was traced as {expected.dtype.numpy} is {given.dtype}"
                raise InvalidTypeError(cause, self._outline.steps[0].position)
        facts = [(x.shape, x.stride()) if isinstance(x, torch.Tensor) else x for x in inputs]
        with self._lock:
            if len(self._plans) >= _MOST_PLANS:
                del self._plans[next(iter(self._plans))]
            plan = self._plans[key] = self._new_plan(*self._program(facts))
        return plan

    def _new_plan(self, program: _Program, bindings: Bindings) -> _Plan:
        graph, value_of = program.traced.graph, bindings.__getitem__
        numbers = [*map(value_of, graph.sizes), *(f(bindings) for f in program.traced.parameters)]
        results = []
        for node, output in zip(graph.outputs, self._outline.outputs, strict=True):
            shape = [size.evaluate(value_of) for size in node.shape]
            strides = output.strides or [stride.evaluate(value_of) for stride in node.strides]
            results.append((shape, strides, _TORCH_DTYPES[node.dtype]))
        return _Plan(program, numbers, results)


region_for = functools.lru_cache(_MOST_REGIONS)(Region)


def _text(fact: Any) -> str:
    return array_text("tensor", *fact) if isinstance(fact, tuple) else repr(fact)


def _is_lazy(tensor: torch.Tensor) -> bool:
    """Autograd may pass zeros that have no memory, or a negation that is only a flag."""
    return tensor._is_zerotensor() or tensor.is_neg()
