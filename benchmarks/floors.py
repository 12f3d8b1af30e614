"""The least time that a workload could take: that of moving its bytes, or of its products."""

from __future__ import annotations

import ctypes
import functools
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

import loopcast as lc
from benchmarks.workloads import Array, Workload, traffic
from loopcast.backends.cpp import toolchain
from loopcast.backends.cpu import processor

_CHAINS, _STEPS = 12, 1 << 22
# Enough independent chains to fill every FMA unit, on every core, with nothing from memory.
_PEAK_SOURCE = """
typedef float vector __attribute__((vector_size(BYTES)));
extern "C" long multiply_add(float seed, float* sink) {
  long done = 0;
#pragma omp parallel reduction(+ : done)
  {
    vector sums[CHAINS], factor = vector{} + seed;
    for (int c = 0; c < CHAINS; c++) sums[c] = factor * float(c);
    for (long step = 0; step < STEPS; step++) {
#pragma GCC unroll 16
      for (int c = 0; c < CHAINS; c++) sums[c] = sums[c] * factor + factor;
    }
#pragma omp critical
    for (int c = 0; c < CHAINS; c++)
      for (int lane = 0; lane < BYTES / 4; lane++) *sink += sums[c][lane];
    done += long(STEPS) * CHAINS * (BYTES / 4);
  }
  return done;
}
"""
# The instruction that takes several narrow numbers in each float32 lane.
_DOTS = {"bfloat16": "dot_bf16", "int8": "dot_u8_i8"}
# AMX takes 256 lanes a cycle, where two FMA units take 32.
_MATRIX_GAIN = 8


@functools.cache
def peak_multiply_adds() -> float:
    """In float32, each second."""
    target = processor.default_target()
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "peak.so")
        macros = [f"-DBYTES={target.vector_bytes}", f"-DCHAINS={_CHAINS}", f"-DSTEPS={_STEPS}"]
        flags = [*toolchain.flags(target), *macros, "-ffp-contract=fast", "-shared", "-fPIC"]
        command = [*toolchain.find_compiler(), *flags, "-x", "c++", "-", "-o", str(library)]
        subprocess.run(command, input=_PEAK_SOURCE, text=True, check=True)
        function = ctypes.CDLL(str(library)).multiply_add
    function.restype = ctypes.c_long

    def rate() -> float:
        start = time.perf_counter()
        done: int = function(ctypes.c_float(0.5), ctypes.byref(ctypes.c_float()))
        return done / (time.perf_counter() - start)

    return max(rate() for _ in range(20))


def arithmetic_seconds(workload: Workload, args: Sequence[Array]) -> float:
    """A dot instruction is taken to be as quick as an FMA."""
    if workload.multiply_adds is None:
        return 0
    dtype = args[0].dtype
    target = processor.default_target()
    per_lane: int = 1
    if _DOTS.get(dtype.name) in target.dots:
        per_lane = 4 // dtype.itemsize * (_MATRIX_GAIN if target.has_matrices else 1)
    return workload.multiply_adds(*args) / per_lane / peak_multiply_adds()


def mover(workload: Workload, args: Sequence[Array]) -> Callable[[], object]:
    """A kernel that reads and writes about as many bytes, in order, and does little else."""
    read, written = (size // 4 for size in traffic(workload, args))
    if read > 8 * written:
        return functools.partial(lc.jit(lambda x: x.max()), np.ones(read, np.int32))
    count = max(round(read / written), 1)
    length = min(read // count, written)
    sources = [np.ones(length, np.int32) for _ in range(count)]
    if workload.is_in_place:
        changed = round(written / read * count) or 1
        sources = [np.ones(read // len(args), np.int32) for _ in args]
        return functools.partial(lc.jit(_update), sources[:changed], sources[changed:])
    return functools.partial(lc.jit(_spread), sources, max(round(written / length), 1))


def _spread(sources: list[Array], copies: int) -> list[Array]:
    return [sum(sources) + number + 1 for number in range(copies)]


def _update(changed: list[Array], others: list[Array]) -> None:
    for array in changed:
        array += sum(others) + 1
