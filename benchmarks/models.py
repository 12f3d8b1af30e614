"""Time whole networks under torch.compile. Exits with 1 if loopcast disagrees with eager."""

from __future__ import annotations

import argparse
import functools
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import nn

from benchmarks.compare import add_timing_options, keep_freed_memory
from benchmarks.contenders import OURS
from benchmarks.harness import best_medians
from benchmarks.report import describe_machine, table
from benchmarks.training_memory import Block

_PEERS = ("eager", "inductor")
# Of the results' norm.
_MOST_ERROR = {torch.float32: 1e-4, torch.bfloat16: 3e-2}


class Bottleneck(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        inner = width // 4
        self.steps = nn.Sequential()
        for given, made, window in [(width, inner, 1), (inner, inner, 3), (inner, width, 1)]:
            self.steps.append(nn.Conv2d(given, made, window, padding=window // 2, bias=False))
            self.steps.extend([nn.BatchNorm2d(made), *[nn.ReLU()] * (made == inner)])

    def forward(self, x: torch.Tensor) -> Any:
        return (x + self.steps(x)).relu()


class Network(NamedTuple):
    layer: Callable[[int], nn.Module]
    shape: Callable[[int], tuple[int, ...]]
    dtype: torch.dtype = torch.float32
    trains: bool = False


_transformer = functools.partial(Network, lambda w: Block(w, 0), lambda w: (2, 96, w))
NETWORKS = {
    "transformer": _transformer(),
    "transformer_bf16": _transformer(torch.bfloat16),
    "transformer_training": _transformer(trains=True),
    "residual_convolutions": Network(Bottleneck, lambda width: (1, width, 28, 28)),
}


def _step(forward: Any, x: torch.Tensor, weights: list[nn.Parameter]) -> torch.Tensor:
    """Gives the result, or the first weight's gradient, which depends on every layer."""
    with torch.set_grad_enabled(bool(weights)):
        out: torch.Tensor = forward(x)
        return torch.autograd.grad(out, weights, out.detach())[0] if weights else out


def _row(name: str, options: argparse.Namespace) -> tuple[list[str], bool]:
    network, (width, depth) = NETWORKS[name], (128, 1) if options.small else (512, 6)
    torch.manual_seed(0)
    model = nn.Sequential(*(network.layer(width) for _ in range(depth))).to(network.dtype).eval()
    x = torch.randn(network.shape(width), dtype=network.dtype)
    weights = list(model.parameters()) * network.trains
    torch.compiler.reset()
    calls, first = {}, {}
    for who in (*options.peers, OURS):
        forward = model if who == "eager" else torch.compile(model, backend=who)
        calls[who], start = functools.partial(_step, forward, x, weights), time.perf_counter()
        calls[who]()
        first[who] = time.perf_counter() - start
    got, want = calls[OURS]().double(), _step(model, x, weights).double()
    agrees = bool((got - want).norm() <= _MOST_ERROR[network.dtype] * want.norm())
    seconds = best_medians(calls, options.rounds, options.turn)
    ratio = min(seconds[peer] for peer in options.peers) / seconds[OURS]
    cells = [f"{seconds[who] * 1e3:.1f}" for who in calls]
    cells += [f"{ratio:.2f}x" if agrees else "wrong"]
    return [name, *cells, *(f"{first[who]:.1f}" for who in calls if who != "eager")], agrees


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.models", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--peers", nargs="+", choices=_PEERS, default=_PEERS)
    parser.add_argument("--small", action="store_true", help="tiny networks, to try the harness")
    add_timing_options(parser, rounds=7, turn=0.2)
    options = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as empty:
        caches = {"LOOPCAST_CACHE_DIR": empty, "TORCHINDUCTOR_CACHE_DIR": empty}
        with mock.patch.dict(os.environ, caches):
            rows, verdicts = zip(*(_row(name, options) for name in options.only), strict=True)
    names = [*options.peers, OURS]
    header = ["network", *names, "vs best", *(f"first, {n}" for n in names if n != "eager")]
    print(describe_machine(names), "Milliseconds per step, and seconds for the first.", sep="\n\n")
    print(f"\n{table(header, rows, text_columns=1)}")
    return int(not all(verdicts))


if __name__ == "__main__":
    keep_freed_memory()
    sys.exit(main())
