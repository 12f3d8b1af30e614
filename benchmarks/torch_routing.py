"""Times optimiser steps, and the operators that sort, scatter and group, against eager PyTorch.

    python -m benchmarks.torch_routing [part of a name ...]

A step's baseline is PyTorch's `fused=True`. Both sides run on one thread.
"""

import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._higher_order_ops.scan import scan
from torch.nn import functional
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import loopcast.torch

# What eager runs, and what is compiled.
Pair = tuple[Callable[[], Any], Callable[[], Any]]


def optimiser_step(kind: Any, **options: Any) -> Pair:
    def make(**how: Any) -> Any:
        shapes = [(256, 256), (1024, 256), (256, 1024), (1024,), (256,), (256,)] * 6
        parameters = [torch.randn(shape, requires_grad=True) for shape in shapes]
        for parameter in parameters:
            parameter.grad = torch.randn_like(parameter)
        return kind(parameters, lr=1e-3, **how).step

    fused = {key: value for key, value in options.items() if key != "foreach"}
    return make(fused=True, **fused), make(**options)


def of(function: Callable[..., Any], *args: Any) -> Pair:
    return (lambda: function(*args),) * 2


def scatter(how: str, index: torch.Tensor) -> Pair:
    return of(torch.scatter_reduce, torch.randn(2000, 64), 0, index, torch.randn(20000, 64), how)


def bags(width: int) -> Pair:
    indices, offsets = torch.randint(20000, (20480,)), torch.arange(0, 20480, 20)
    return of(functional.embedding_bag, indices, torch.randn(20000, width), offsets)


def grouped(rows: int) -> Pair:
    x, weights = torch.randn(rows, 256).bfloat16(), torch.randn(8, 512, 256).bfloat16()
    ends = torch.randint(8, (rows,)).bincount(minlength=8).cumsum(0).int()
    return of(torch._grouped_mm, x, weights.mT, ends)


def causal_attention() -> Pair:
    def score(x: Any, batch: Any, head: Any, query: Any, key: Any) -> Any:
        return x + (key - query) / 64

    blocks = create_block_mask(lambda b, h, query, key: query >= key, None, None, 1024, 1024, "cpu")
    return of(flex_attention, *torch.randn(3, 1, 4, 1024, 64), score, blocks)


def recurrence() -> Pair:
    weight = torch.randn(64, 64) / 8

    def step(state: Any, x: Any) -> Any:
        state = torch.tanh(state @ weight + x)
        return state, state.clone()

    return of(scan, step, torch.zeros(16, 64), torch.randn(128, 16, 64))


CASES: dict[str, Callable[[], Pair]] = {
    "step of AdamW": lambda: optimiser_step(torch.optim.AdamW),
    "step of AdamW, foreach": lambda: optimiser_step(torch.optim.AdamW, foreach=True),
    "step of SGD": lambda: optimiser_step(torch.optim.SGD, momentum=0.9),
    "sort, short rows": lambda: of(torch.sort, torch.randn(2048, 32)),
    "sort, long row": lambda: of(torch.sort, torch.randn(100_000)),
    "sort, few integers": lambda: of(torch.sort, torch.randint(8, (2048,))),
    "sort, many integers": lambda: of(torch.sort, torch.randint(1000, (100_000,))),
    "topk, 2 of 8": lambda: of(torch.topk, torch.randn(4096, 8), 2),
    "topk, 8 of 256": lambda: of(torch.topk, torch.randn(512, 256), 8),
    "topk, 50 of 50000": lambda: of(torch.topk, torch.randn(8, 50_000), 50),
    "scatter_reduce, rows": lambda: scatter("amax", torch.randint(2000, (20000, 1)).expand(-1, 64)),
    "scatter_reduce, elements": lambda: scatter("mean", torch.randint(2000, (20000, 64))),
    "embedding_bag": lambda: bags(64),
    "grouped, 32 rows": lambda: grouped(32),
    "grouped, 512 rows": lambda: grouped(512),
    "flex_attention": causal_attention,
    "scan": recurrence,
}


def seconds(run: Callable[[], Any]) -> float:
    start = time.thread_time()
    run()
    return time.thread_time() - start


def main(parts: Sequence[str]) -> None:
    torch.set_num_threads(1)
    for name, make in CASES.items():
        if parts and not any(part in name for part in parts):
            continue
        torch.compiler.reset()
        eager, function = make()
        compiled = torch.compile(function, backend="loopcast", dynamic=False)
        first = seconds(compiled)
        with loopcast.torch.report() as report:
            compiled()
        turns = [(seconds(eager), seconds(compiled)) for _ in range(15)]
        theirs, ours = (min(times) * 1e3 for times in zip(*turns, strict=True))
        print(
            f"{name:26} eager {theirs:7.2f} ms, compiled {ours:7.2f} ms, {theirs / ours:5.2f}x, "
            f"{report.aten_calls.total()} calls of ATen, first call {first:.1f} s"
        )


if __name__ == "__main__":
    main(sys.argv[1:])
