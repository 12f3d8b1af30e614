"""Everything that is compiled for GPUs: the workloads, and the library at the sizes of models."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from ml_dtypes import bfloat16

from benchmarks.contenders import compiled
from benchmarks.workloads import WORKLOADS, Array, Data
from loopcast import kernels
from loopcast.backends.triton import TritonBackend, compile_for
from loopcast.codegen.graph.lower import lower
from loopcast.codegen.ir.nodes import Program
from loopcast.codegen.pipeline import run_passes


class Case(NamedTuple):
    function: Any
    make_args: Callable[[Data], Sequence[Array]]
    options: dict[str, object]

    def program(self, backend: TritonBackend) -> Program:
        args = self.make_args(Data(is_small=False))
        return run_passes(lower(self.function.lower(*args, **self.options)._graph), backend.passes)

    def compile(self, backend: TritonBackend) -> list[Any]:
        """Triton's `CompiledKernel`s, as a launch on freshly allocated arrays gets them."""
        program = self.program(backend)
        return [*compile_for(program, backend.source(program), backend.target, True).values()]


def _case(function: Any, *arrays: tuple[Any, ...], **options: object) -> Case:
    """Each array is a dtype and then its sizes. Nothing runs, so it needs no contents."""
    return Case(function, lambda _: [np.empty(shape, dtype) for dtype, *shape in arrays], options)


def _library(dtype: Any) -> dict[str, Case]:
    square, rows, row = (dtype, 4096, 4096), (dtype, 4096, 1024), (dtype, 1024)
    quantised = rows, (np.int8, 4096, 1024), (dtype, 4096), (dtype, 4096)
    cases = {
        "matmul": _case(kernels.matmul, square, square),
        "matmul_batched": _case(kernels.matmul, (dtype, 32, 200, 80), (dtype, 32, 80, 304)),
        "softmax": _case(kernels.softmax, rows),
        "layer_norm": _case(kernels.layer_norm, rows, row, row),
        "rms_norm": _case(kernels.rms_norm, rows, row),
        "cross_entropy": _case(kernels.cross_entropy, (dtype, 4096, 32000), (np.int64, 4096)),
        "linear_int8": _case(kernels.linear_int8, *quantised),
        "linear_weight_only": _case(kernels.linear_weight_only, *quantised),
    }
    for depth in (64, 128):
        q, kv, lse = (
            (dtype, 4, 16, 2048, depth),
            (dtype, 4, 4, 2048, depth),
            (_working(dtype), 4, 16, 2048),
        )
        causal = functools.partial(_case, causal=True)
        cases[f"attention_{depth}"] = causal(kernels.attention, q, kv, kv, return_lse=True)
        cases[f"attention_backward_{depth}"] = causal(
            kernels.attention_backward, q, q, kv, kv, q, lse
        )
    q = (dtype, 4, 16, 1008, 64)
    cases["attention_masked"] = _case(kernels.attention, q, q, q, (np.bool_, 1008, 1008))
    cases |= {} if dtype is np.float64 else tile_cases(dtype)
    return {f"{name}_{np.dtype(dtype).name}": case for name, case in cases.items()}


def tile_cases(dtype: Any) -> dict[str, Case]:
    """The kernels of a language model's layers."""
    cache, heads = (dtype, 8192, 8, 16, 128), (dtype, 2, 16, 4096, 128)
    steps, states = (dtype, 4, 2048, 2048), (dtype, 4, 2048, 16)

    def paged(count: int) -> Case:
        lists = (np.int32, count, 8192 // count), (np.int32, count)
        return _case(kernels.paged_attention, (dtype, count, 32, 128), cache, cache, *lists)

    experts = (dtype, 8192, 2048), (dtype, 8, 2048, 1408), (np.int32, 9)
    packed = (np.uint8, 4096, 2048), (dtype, 4096, 32), (dtype, 4096)
    classes = (dtype, 4096, 2048), (dtype, 32000, 2048), (np.int64, 4096)
    scanned = steps, steps, (_working(dtype), 2048, 16), states, states
    return {
        "paged_attention": paged(32),
        "paged_attention_long": paged(2),
        "window_attention": _case(kernels.window_attention, heads, heads, heads, window=512),
        "grouped_matmul": _case(kernels.grouped_matmul, *experts),
        "matvec_int4": _case(kernels.matvec_int4, *packed),
        "linear_cross_entropy": _case(kernels.linear_cross_entropy, *classes),
        "top_k": _case(kernels.top_k, (dtype, 256, 128000), k=50),
        "selective_scan": _case(kernels.selective_scan, *scanned),
    }


def _working(dtype: Any) -> Any:
    return np.float64 if dtype is np.float64 else np.float32


CASES = {name: Case(compiled(w), w.make_args, {}) for name, w in WORKLOADS.items()}
for _dtype in (np.float16, bfloat16, np.float32, np.float64):
    CASES |= _library(_dtype)
CASES["matmul_int8"] = _case(kernels.matmul, (np.int8, 4096, 4096), (np.int8, 4096, 4096))
