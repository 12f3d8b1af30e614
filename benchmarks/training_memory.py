"""The peak memory of a transformer's training step, eager and compiled. Linux only."""

from __future__ import annotations

import argparse
import ctypes
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from benchmarks.attention_memory import megabytes

_WORDS, _WIDTH, _HEAD, _LAYERS = 4096, 256, 64, 4
_M_MMAP_THRESHOLD = -3


class Block(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.mix = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.project = nn.Sequential(nn.Linear(width, width), nn.Dropout(dropout))
        self.feed = nn.Sequential(
            *(nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU()),
            *(nn.Linear(4 * width, width), nn.Dropout(dropout)),
        )

    def forward(self, x: torch.Tensor) -> Any:
        q, k, v = (t.unflatten(2, (-1, _HEAD)).transpose(1, 2) for t in self.mix(x).chunk(3, 2))
        mixed = functional.scaled_dot_product_attention(q, k, v, None, self.dropout, True)
        x = x + self.project(mixed.transpose(1, 2).flatten(2))
        return x + self.feed(x)


def peak_megabytes(step: Callable[[], object]) -> float:
    """Of the whole process, above what it held before the step."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = megabytes("VmRSS")
    step()
    return megabytes("VmHWM") - before


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.training_memory", description=__doc__
    )
    parser.add_argument("--positions", type=int, default=512, help="default: %(default)s")
    parser.add_argument("--dropout", type=float, default=0.1, help="default: %(default)s")
    options = parser.parse_args(argv)
    # Freed tensors then go back to the system at once, so that resident memory is live memory.
    ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 1 << 16)
    blocks = (Block(_WIDTH, options.dropout) for _ in range(_LAYERS))
    model = nn.Sequential(nn.Embedding(_WORDS, _WIDTH), *blocks, nn.Linear(_WIDTH, _WORDS))
    ids = torch.randint(_WORDS, (4, options.positions))

    def loss() -> torch.Tensor:
        return functional.cross_entropy(model(ids).flatten(0, 1), ids.flatten())

    def peak(forward: Callable[[], torch.Tensor]) -> float:
        def step() -> object:
            return torch.autograd.grad(forward(), list(model.parameters()))

        step()
        # A thread keeps its workspace between calls, so only a new one has to pay for it.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(peak_megabytes, step).result()

    eager = peak(loss)
    ours = peak(torch.compile(loss, backend="loopcast", options={"fallback": False}))
    print(f"eager {eager:.0f} MB, loopcast {ours:.0f} MB: {ours / eager:.2f} of eager's peak")
    return int(ours > eager)


if __name__ == "__main__":
    sys.exit(main())
