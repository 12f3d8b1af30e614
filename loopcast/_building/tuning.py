"""Autotuning: times a program's GPU schedules on a call's own arguments, and keeps the fastest."""

from __future__ import annotations

import functools
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from loopcast._building.locks import new_lock
from loopcast._building.runner import Runner
from loopcast.backends.arrays import GpuKind, relocated
from loopcast.backends.protocol import BuildCache
from loopcast.backends.triton import TritonBackend
from loopcast.backends.triton.device import target_of
from loopcast.backends.triton.launcher import TooLargeError
from loopcast.codegen.errors import InvalidValueError, OutOfRangeError
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.options import MathMode
from loopcast.codegen.pipeline import run_passes

_TRIALS = 7
# Writing this much empties the L2 cache, and keeps the GPU busy while the host launches.
_FLUSHED_BYTES = 256 << 20


class TunedRunner:
    """Like a `Runner`, but `program` is logical, since each variant has its own passes."""

    def __init__(
        self, math: MathMode, program: ir.Program, cache: BuildCache, kind: GpuKind
    ) -> None:
        self._math, self._program, self._cache, self._kind = math, program, cache, kind
        self._runner = functools.cache(self._build)
        self._default = self._runner("default")
        self._winners: dict[tuple[int, ...], Runner] = {}
        self._lock = new_lock()

    def __call__(self, arguments: Sequence[Any]) -> tuple[int, ...]:
        # Sizes that do not vary are in the source. The others count by their power of two.
        pairs = zip(self._program.params, arguments, strict=True)
        size = tuple(
            int(n).bit_length() for p, n in pairs if not isinstance(p, ir.Buffer | ir.Value)
        )
        if size not in self._winners:
            try:
                with self._lock:
                    self._winners[size] = self._runner(self._winner(size, arguments))
            except (OutOfRangeError, InvalidValueError):
                # A check failed on the copies. It has to fail on the caller's own arrays.
                return self._default(arguments)
        return self._winners[size](arguments)

    def _build(self, variant: str) -> Runner:
        backend = TritonBackend(self._math, variant, target_of(self._kind))
        program = run_passes(self._program, backend.passes)
        return Runner(backend, program, self._cache, threads=1, kind=self._kind)

    def _winner(self, size: tuple[int, ...], arguments: Sequence[Any]) -> str:
        def tune(path: Path) -> None:
            path.write_text(self._fastest(arguments), encoding="utf-8")

        machine = self._kind.device_name, sys.modules["triton"].__version__
        key = [self._default.source, *TritonBackend.VARIANTS, *machine, str(size)]
        return self._cache.file(key, ".variant", tune).read_text("utf-8")

    def _fastest(self, arguments: Sequence[Any]) -> str:
        by_source: dict[str, str] = {}
        for variant in TritonBackend.VARIANTS:
            by_source.setdefault(self._runner(variant).source, variant)
        if len(by_source) == 1:
            return "default"
        seconds, refusals = {}, []
        for variant in by_source.values():
            try:
                seconds[variant] = self._seconds(self._runner(variant), arguments)
            except TooLargeError as refusal:
                refusals.append(refusal)
        if not seconds:
            raise refusals[0]
        return min(seconds, key=seconds.__getitem__)

    def _seconds(self, runner: Runner, arguments: Sequence[Any]) -> float:
        kind, samples = self._kind, []
        flushed = kind.allocator([_FLUSHED_BYTES], np.dtype(np.uint8))()
        # The first run compiles.
        for _ in range(1 + _TRIALS):
            trial = [
                relocated(argument, kind.copy) if _is_updated(param) else argument
                for param, argument in zip(self._program.params, arguments, strict=True)
            ]
            with kind.on_device():
                flushed[...] = 0
            samples.append(kind.seconds(functools.partial(runner, trial)))
        return statistics.median(samples[1:])


def _is_updated(param: ir.Entity) -> bool:
    return isinstance(param, ir.Buffer) and param.role is ir.Role.INOUT
