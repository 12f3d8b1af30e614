"""Races the library's tile kernels, and masked attention, against eager PyTorch and Inductor.

python -m benchmarks.tile_kernels [NAME ...]
"""

import argparse
import functools
import statistics
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

import loopcast as lc
from benchmarks.harness import best_medians

Array = Any
RNG = np.random.default_rng(0)
WINDOW, LENGTH = 256, 2048


class Case(NamedTuple):
    ours: Callable[..., Any]
    theirs: Callable[..., Any]
    arguments: Callable[[], Sequence[Any]]
    # Inductor would unroll a loop over hundreds of steps, and take many minutes.
    is_compiled: bool = True


def normal(*shape: int) -> Array:
    return RNG.standard_normal(shape, np.float32)


def paged(q: Array, keys: Array, values: Array, pages: Array, lengths: Array) -> Array:
    k, v = (cache[pages].transpose(1, 2).flatten(2, 3) for cache in (keys, values))
    mask = (torch.arange(k.shape[2]) < lengths[:, None])[:, None, None]
    grouped = q.unflatten(1, (k.shape[1], -1))
    return functional.scaled_dot_product_attention(grouped, k, v, mask).flatten(1, 2)


def paged_arguments() -> Sequence[Any]:
    caches = normal(1024, 8, 16, 128), normal(1024, 8, 16, 128)
    pages = RNG.permutation(1024).reshape(16, 64)
    return normal(16, 32, 128), *caches, pages, RNG.integers(512, 1025, 16)


def windowed(q: Array, k: Array, v: Array, window: int) -> Array:
    age = torch.arange(q.shape[-2])[:, None] - torch.arange(q.shape[-2])
    return functional.scaled_dot_product_attention(q, k, v, (age >= 0) & (age < window))


def grouped(x: Array, weights: Array, starts: Array) -> Array:
    groups = x.split(starts.diff().tolist())
    return torch.cat([rows @ weight for rows, weight in zip(groups, weights, strict=True)])


def grouped_arguments() -> Sequence[Any]:
    counts = RNG.multinomial(2048, RNG.dirichlet(np.full(16, 2.0)))
    return normal(2048, 1024), normal(16, 1024, 1024), np.cumsum([0, *counts])


def dequantised(packed: Array, scales: Array, x: Array) -> Array:
    nibbles = torch.stack([packed & 15, packed >> 4], -1).reshape(*scales.shape, -1)
    return (((nibbles.float() - 8) * scales[..., None]).flatten(1) * x).sum(1)


def scanned(x: Array, delta: Array, a: Array, b: Array, c: Array) -> Array:
    state, steps = x.new_zeros(len(x), *a.shape), []
    for t in range(x.shape[1]):
        state, step = scan_step(state, x[:, t], delta[:, t], a, b[:, t], c[:, t])
        steps.append(step)
    return torch.stack(steps, 1)


@torch.compile
def scan_step(state: Array, x: Array, delta: Array, a: Array, b: Array, c: Array) -> Any:
    state = (delta[..., None] * a).exp() * state + (delta * x)[..., None] * b[:, None]
    return state, (state * c[:, None]).sum(-1)


def scan_arguments() -> Sequence[Any]:
    x, delta, rates = normal(2, 512, 1536), np.abs(normal(2, 512, 1536)), -np.abs(normal(1536, 16))
    return x, delta / 10, rates, normal(2, 512, 16), normal(2, 512, 16)


def heads() -> list[Array]:
    return [normal(1, 8, LENGTH, 64) for _ in range(3)]


def written_attention(q: Array, k: Array, v: Array, keep: Array) -> Array:
    scores = np.where(keep, q @ k.mT / 8, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def written_causal(q: Array, k: Array, v: Array) -> Array:
    line = np.arange(q.shape[-2])
    return written_attention(q, k, v, line[:, None] >= line)


def documents() -> Array:
    """Causal, within each of several texts that are packed into one sequence."""
    text = np.sort(RNG.integers(0, 5, LENGTH))
    return np.tril(text[:, None] == text)


SDPA = functional.scaled_dot_product_attention
KERNELS = {
    "paged_attention": Case(lc.kernels.paged_attention, paged, paged_arguments),
    "window_attention": Case(lc.kernels.window_attention, windowed, lambda: [*heads(), WINDOW]),
    "grouped_matmul": Case(lc.kernels.grouped_matmul, grouped, grouped_arguments),
    "matvec_int4": Case(
        lc.kernels.matvec_int4,
        dequantised,
        lambda: [RNG.integers(0, 256, (4096, 2048), np.uint8), normal(4096, 32), normal(4096)],
    ),
    "linear_cross_entropy": Case(
        lc.kernels.linear_cross_entropy,
        lambda x, weight, labels: functional.cross_entropy(x @ weight.T, labels),
        lambda: [normal(512, 768), normal(32000, 768) / 28, RNG.integers(0, 32000, 512)],
    ),
    "top_k": Case(lc.kernels.top_k, torch.topk, lambda: [normal(64, 50257), 50]),
    "selective_scan": Case(lc.kernels.selective_scan, scanned, scan_arguments, is_compiled=False),
}
MASKS = {
    "causal": Case(lc.jit(written_causal), functools.partial(SDPA, is_causal=True), heads),
    "documents": Case(lc.jit(written_attention), SDPA, lambda: [*heads(), documents()]),
    "random_mask": Case(
        lc.jit(written_attention), SDPA, lambda: [*heads(), RNG.random((LENGTH, LENGTH)) < 0.9]
    ),
}


def contenders(case: Case) -> dict[str, Callable[[], Any]]:
    """Each has been called once, and agrees with eager PyTorch."""
    arguments = case.arguments()
    tensors = [torch.from_numpy(x) if isinstance(x, np.ndarray) else x for x in arguments]
    calls: dict[str, Callable[[], Any]] = {
        "loopcast": functools.partial(case.ours, *arguments),
        "eager": functools.partial(case.theirs, *tensors),
    }
    if case.is_compiled:
        calls["inductor"] = functools.partial(torch.compile(case.theirs), *tensors)
    results = [call() for call in calls.values()]
    ours, eager, *_ = (np.asarray(x[0] if isinstance(x, tuple) else x) for x in results)
    np.testing.assert_allclose(ours, eager, rtol=0, atol=1e-5 * np.abs(eager).max())
    return calls


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*KERNELS, *MASKS])
    parser.add_argument("--turn", type=float, default=0.3, help="seconds for each timing")
    options, ratios = parser.parse_args(argv), {}
    print("| kernel | loopcast, ms | eager | Inductor | vs the best |")
    print("|---|--:|--:|--:|--:|")
    for name in options.names:
        with torch.no_grad():
            seconds = best_medians(contenders((KERNELS | MASKS)[name]), 3, options.turn)
        ours, *theirs = seconds.values()
        ratios[name] = min(theirs) / ours
        cells = [f"{1e3 * each:.2f}" for each in seconds.values()] + ["-"] * (2 - len(theirs))
        print(f"| {name} | {' | '.join(cells)} | {ratios[name]:.2f}x |", flush=True)
    if kernels := [ratio for name, ratio in ratios.items() if name in KERNELS]:
        print(f"\nGeometric mean of the kernels: {statistics.geometric_mean(kernels):.2f}x")


if __name__ == "__main__":
    main()
