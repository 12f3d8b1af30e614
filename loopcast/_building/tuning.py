"""Autotuning: times a program's schedules on a call's own arguments, and keeps the fastest."""

from __future__ import annotations

import functools
import logging
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from loopcast._building import progress
from loopcast._building.locks import new_lock
from loopcast._building.runner import Runner
from loopcast.backends.arrays import ArrayKind, GpuKind, kind_of, relocated
from loopcast.backends.cpu import processor
from loopcast.backends.protocol import BuildCache, TooLargeError
from loopcast.codegen.errors import CHECK_ERRORS
from loopcast.codegen.ir import nodes as ir

_LOG = logging.getLogger("loopcast")
# The schedules take turns, and each one's best counts, so that a busy moment does not decide.
_ROUNDS = 7
# A schedule that is this many times slower than the best gets no further turn.
_HOPELESS = 2
# Once the trials have taken this many seconds, no round begins but the first.
_PATIENCE = 2.0
# A smaller gain on the heuristics may be noise.
_LEAST_GAIN = 1.03
# On the host, a turn repeats a short program for about this many seconds.
_TURN = 0.002
# Writing this much empties the L2 cache, and keeps the GPU busy while the host launches.
_FLUSHED_BYTES = 256 << 20


def can_be_tried(program: ir.Program) -> bool:
    """Whether it does nothing but write to arrays: no print, draw or change to a container.

    Nor may it write through a bare pointer, since a trial works on copies.
    """
    buffers = [p for p in program.params if isinstance(p, ir.Buffer) and p.role is not ir.Role.IN]
    is_unbounded = any(p.role is ir.Role.POOL or p.shape is None for p in buffers)
    return not is_unbounded and not any(isinstance(op, ir.Effect) for op in program.body.walk())


class TunedRunner:
    """A `Run` with a `Runner` for each size. `build` makes that of a variant, on demand."""

    def __init__(
        self,
        program: ir.Program,
        variants: Sequence[str],
        default: Runner,
        build: Callable[[str], Runner],
        cache: BuildCache,
        kind: ArrayKind,
    ) -> None:
        self._program, self._variants, self._cache, self._kind = program, variants, cache, kind
        self._default = default
        self._runner = functools.cache(lambda name: default if name == variants[0] else build(name))
        self._winners: dict[tuple[int, ...], Runner] = {}
        self._lock = new_lock()

    def __call__(self, arguments: Sequence[Any]) -> tuple[int, ...]:
        if (winner := self.known_winner(arguments)) is None:
            size = self._size(arguments)
            try:
                with self._lock:
                    winner = self._winners[size] = self._runner(self._choose(size, arguments))
            except tuple(CHECK_ERRORS):
                # A check failed on the copies. It has to fail on the caller's own arrays.
                winner = self._default
        return winner(arguments)

    def known_winner(self, arguments: Sequence[Any]) -> Runner | None:
        """The runner for these sizes, if they have been timed. The arrays may be left out."""
        return self._winners.get(self._size(arguments))

    def _size(self, arguments: Sequence[Any]) -> tuple[int, ...]:
        """Sizes that do not vary are in the source. The others count by their power of two."""
        pairs = zip(self._program.params, arguments, strict=False)
        return tuple(
            int(n).bit_length() for p, n in pairs if not isinstance(p, ir.Buffer | ir.Value)
        )

    def _choose(self, size: tuple[int, ...], arguments: Sequence[Any]) -> str:
        def tune(path: Path) -> None:
            with progress.doing(f"tuning {self._program.name}"):
                path.write_text(self._fastest(arguments), encoding="utf-8")

        if isinstance(self._kind, GpuKind):
            machine = self._kind.device_name, sys.modules["triton"].__version__
        else:
            machine = processor.model(), f"{self._default.threads} threads"
        key = [self._default.source, *self._variants, *machine, str(size)]
        return self._cache.file(key, ".variant", tune).read_text("utf-8")

    def _fastest(self, arguments: Sequence[Any]) -> str:
        by_source: dict[str, str] = {}
        for number, variant in enumerate(self._variants, 1):
            with progress.doing(f"schedule {number} of {len(self._variants)}"):
                by_source.setdefault(self._runner(variant).source, variant)
        if len(by_source) == 1:
            return self._variants[0]
        seconds = self._race(list(by_source.values()), arguments)
        times = ", ".join(f"{name} {1e6 * taken:.1f} us" for name, taken in seconds.items())
        winner = min(seconds, key=lambda v: seconds[v] * _LEAST_GAIN ** (v != self._variants[0]))
        _LOG.info("tuned %s to the schedule %s: %s", self._program.name, winner, times)
        return winner

    def _race(self, variants: Sequence[str], arguments: Sequence[Any]) -> dict[str, float]:
        """Time each variant that the device can run."""
        samples: dict[str, list[float]] = {}
        refusals = []
        for variant in variants:
            try:
                with progress.doing(f"trying {variant}"):
                    self._time(variant, arguments)  # Triton compiles now, and pages are touched
                samples[variant] = []
            except TooLargeError as refusal:
                refusals.append(refusal)
        if not samples:
            raise refusals[0]
        hopeful, end = list(samples), time.monotonic() + _PATIENCE
        for number in range(1, _ROUNDS + 1):
            with progress.doing(f"round {number} of {_ROUNDS}"):
                for variant in hopeful:
                    samples[variant].append(self._time(variant, arguments))
            best = min(map(min, samples.values()))
            hopeful = [name for name, taken in samples.items() if min(taken) <= _HOPELESS * best]
            if time.monotonic() > end:
                break
        return {name: min(taken) for name, taken in samples.items()}

    def _time(self, variant: str, arguments: Sequence[Any]) -> float:
        """Give a variant one turn. It works on copies of the arguments that it updates."""

        def prepare() -> Callable[[], object]:
            pairs = zip(self._program.params, arguments, strict=True)
            trial = [relocated(x, kind_of(x).copy) if _is_updated(p, x) else x for p, x in pairs]
            return functools.partial(self._runner(variant), trial)

        if isinstance(kind := self._kind, GpuKind):
            run, flushed = prepare(), kind.allocator([_FLUSHED_BYTES], np.dtype(np.uint8))()
            with kind.on_device():
                flushed[...] = 0
            return kind.seconds(run)
        samples: list[float] = []
        end = time.perf_counter() + _TURN
        while not samples or time.perf_counter() < end:
            run, start = prepare(), time.perf_counter()
            run()
            samples.append(time.perf_counter() - start)
        return min(samples)


def _is_updated(param: ir.Entity, argument: Any) -> bool:
    return isinstance(param, ir.Buffer) and param.role is ir.Role.INOUT and 0 not in argument.shape
