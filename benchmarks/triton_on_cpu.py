"""Triton kernels, written as for a GPU and run on the CPU, beside the PyTorch code they replace."""

# mypy: disable-error-code="no-untyped-def, untyped-decorator, misc"

from __future__ import annotations

import argparse
import functools
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

import loopcast.triton
from benchmarks.harness import best_medians

# The launch, the same in PyTorch, and the arguments of both.
Case = tuple[Callable[..., Any], Callable[..., Any], Sequence[torch.Tensor]]
CASES: dict[str, Callable[[int], Case]] = {}


def case(make: Callable[[int], Case]) -> Callable[[int], Case]:
    return CASES.setdefault(make.__name__, make)


@triton.jit
def add_bias_kernel(x, bias, out, size, width, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + at, at < size) + tl.load(bias + at % width, at < size)
    tl.store(out + at, v * 0.5 * (1 + tl.erf(v * 0.70710678)), at < size)


@case
def bias_gelu(rows: int) -> Case:
    def launch(x, bias):
        out = torch.empty_like(x)
        add_bias_kernel[(triton.cdiv(x.numel(), 1024),)](x, bias, out, x.numel(), len(bias), 1024)
        return out

    return launch, lambda x, bias: F.gelu(x + bias), (torch.randn(rows, 760), torch.randn(760))


@triton.jit
def layer_norm_kernel(x, gain, out, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at, live = tl.program_id(0) * width + columns, columns < width
    v = tl.load(x + at, live, 0).to(tl.float32)
    centred = tl.where(live, v - tl.sum(v) / width, 0)
    scale = tl.rsqrt(tl.sum(centred * centred) / width + 1e-5)
    tl.store(out + at, centred * scale * tl.load(gain + columns, live), live)


@case
def layer_norm_bf16(rows: int) -> Case:
    def launch(x, gain):
        out = torch.empty_like(x)
        layer_norm_kernel[(len(x),)](x, gain, out, len(gain), 2048)
        return out

    given = torch.randn(rows, 1280).bfloat16(), torch.randn(1280).bfloat16()
    return launch, lambda x, gain: F.layer_norm(x, gain.shape, gain), given


@triton.jit
def column_sum_kernel(x, out, rows, width, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    columns = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([ROWS, BLOCK], tl.float32)
    for first in range(0, rows, ROWS):
        row = first + tl.arange(0, ROWS)[:, None]
        total += tl.load(x + row * width + columns, (row < rows) & (columns < width), 0)
    tl.store(out + columns, tl.sum(total, 0), columns < width)


@case
def column_sums(rows: int) -> Case:
    def launch(x):
        out = x.new_empty(x.shape[1])
        column_sum_kernel[(triton.cdiv(len(out), 128),)](x, out, *x.shape, 32, 128)
        return out

    return launch, lambda x: x.sum(0), (torch.randn(rows, 1000),)


@triton.jit
def embedding_kernel(table, ids, out, count, D: tl.constexpr, ROWS: tl.constexpr):
    rows, features = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, D)
    found = tl.load(table + tl.load(ids + rows, rows < count) * D + features, rows < count)
    tl.store(out + rows * D + features, found * 2, rows < count)


@case
def embedding(rows: int) -> Case:
    def launch(table, ids):
        out = table.new_empty(len(ids), 256)
        embedding_kernel[(triton.cdiv(len(ids), 16),)](table, ids, out, len(ids), 256, 16)
        return out

    given = torch.randn(5000, 256), torch.randint(5000, (4 * rows,))
    return launch, lambda table, ids: table[ids] * 2, given


@triton.jit
def linear_kernel(x, w, out, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    m, n = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    k = tl.arange(0, BK)
    left, right = x + m[:, None] * K + k[None, :], w + n[None, :] * K + k[:, None]
    total = tl.zeros([BM, BN], tl.float32)
    for done in range(0, K, BK):
        a = tl.load(left, (m[:, None] < M) & (k[None, :] < K - done), 0)
        total += tl.dot(a, tl.load(right, (n[None, :] < N) & (k[:, None] < K - done), 0))
        left, right = left + BK, right + BK
    tl.store(out + m[:, None] * N + n, total, (m[:, None] < M) & (n < N))


def linear(dtype: torch.dtype, rows: int) -> Case:
    def launch(x, w):
        out = x.new_empty(len(x), len(w))
        grid = triton.cdiv(len(x), 64), triton.cdiv(len(w), 64)
        linear_kernel[grid](x, w, out, *out.shape, x.shape[1], 64, 64, 32)
        return out

    return (
        launch,
        F.linear,
        (torch.randn(rows // 2, 700).to(dtype), torch.randn(512, 700).to(dtype)),
    )


CASES["linear"] = functools.partial(linear, torch.float32)
CASES["linear_bf16"] = functools.partial(linear, torch.bfloat16)


@triton.jit
def paged_kernel(q, keys, values, pages, out, length, count, D: tl.constexpr, PAGE: tl.constexpr):
    features, slots, head = tl.arange(0, D), tl.arange(0, PAGE), tl.program_id(0)
    query, mixed = tl.load(q + head * D + features), tl.zeros([D], tl.float32)
    top, total = float("-inf"), 0.0
    for number in range(count):
        live = number * PAGE + slots < length
        at = (tl.load(pages + head * count + number) * PAGE + slots[:, None]) * D + features
        scores = tl.sum(query * tl.load(keys + at, live[:, None], 0), 1) / 8
        scores = tl.where(live, scores, float("-inf"))
        higher = tl.maximum(top, tl.max(scores))
        weights, fade = tl.exp(scores - higher), tl.exp(top - higher)
        mixed = mixed * fade + tl.sum(weights[:, None] * tl.load(values + at, live[:, None], 0), 0)
        top, total = higher, total * fade + tl.sum(weights)
    tl.store(out + head * D + features, mixed / total)


@case
def paged_decoding(rows: int) -> Case:
    count = triton.cdiv(rows, 32)

    def launch(q, keys, values, pages):
        out = torch.empty_like(q)
        paged_kernel[(len(q),)](q, keys, values, pages, out, rows, count, 64, 32)
        return out

    def plain(q, keys, values, pages):
        k, v = (x[pages].flatten(1, 2)[:, :rows] for x in (keys, values))
        return F.scaled_dot_product_attention(q[:, None, None], k[:, None], v[:, None])[:, 0, 0]

    pages = torch.randperm(16 * count).view(16, -1).int()
    return launch, plain, (torch.randn(16, 64), *torch.randn(2, 16 * count, 32, 64), pages)


@triton.jit
def quantise_kernel(x, out, GROUP: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    groups = tl.load(x + at).reshape(BLOCK // GROUP, GROUP)
    scale = tl.max(tl.abs(groups), 1, keep_dims=True) / 127
    tl.store(out + at, tl.extra.libdevice.rint(groups / scale).to(tl.int8).reshape(BLOCK))


@case
def group_quantise(rows: int) -> Case:
    def launch(x):
        out = torch.empty_like(x, dtype=torch.int8)
        quantise_kernel[(len(x),)](x, out, 128, 1024)
        return out

    def plain(x):
        groups = x.view(-1, 128)
        return (groups / (groups.abs().amax(1, True) / 127)).round().to(torch.int8).view(x.shape)

    return launch, plain, (torch.randn(rows, 1024),)


def disagreement(got: torch.Tensor, wanted: torch.Tensor) -> float:
    """Their distance, in units of what rounding could explain."""
    distance = (got.double() - wanted.double()).norm() / wanted.double().norm()
    return float(distance) / (1e-2 if wanted.dtype is torch.bfloat16 else 1e-5)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--inductor", action="store_true", help="race torch.compile too")
    options, ratios = parser.parse_args(arguments), []
    loopcast.triton.activate()
    print("| Kernel | First launch | loopcast | Best peer | Ratio |\n|---|---|---|---|---|")
    for name in options.only:
        launch, plain, given = CASES[name](1000)
        start, got = time.perf_counter(), launch(*given)
        first = time.perf_counter() - start
        if disagreement(got, plain(*given)) > 1:
            raise SystemExit(f"{name} differs from PyTorch")
        field = {"loopcast": launch, "eager": plain}
        if options.inductor:
            field["Inductor"] = torch.compile(plain, dynamic=False)
        calls = {who: functools.partial(call, *given) for who, call in field.items()}
        times = best_medians(calls, rounds=3, turn=0.05)
        ours, peer = times.pop("loopcast"), min(times, key=times.__getitem__)
        ratios.append(times[peer] / ours)
        shown = f"{ours * 1e6:.0f} µs | {times[peer] * 1e6:.0f} µs ({peer})"
        print(f"| `{name}` | {first:.1f} s | {shown} | {ratios[-1]:.2f}x |", flush=True)
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f}x")


if __name__ == "__main__":
    main()
