"""How much memory attention that is written by hand takes, beyond its arguments. Linux only."""

from __future__ import annotations

import argparse
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import loopcast as lc
from benchmarks.workloads import self_attention

_CHECKED_QUERIES = 8


def megabytes(field: str) -> float:
    found = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found is not None
    return int(found[1]) * 1024 / 1e6


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.attention_memory", description=__doc__
    )
    parser.add_argument("--positions", type=int, default=20_000, help="default: %(default)s")
    positions = parser.parse_args(argv).positions
    rng = np.random.default_rng(0)
    q, k, v = (rng.standard_normal((positions, 64), np.float32) for _ in "qkv")

    attend = lc.jit(self_attention)
    before, start = megabytes("VmRSS"), time.perf_counter()
    out = attend(q, k, v)
    extra, seconds = megabytes("VmHWM") - before, time.perf_counter() - start

    expected = self_attention(q[-_CHECKED_QUERIES:], k, v)
    np.testing.assert_allclose(out[-_CHECKED_QUERIES:], expected, atol=1e-5)
    print(f"{positions} positions: {extra:.1f} MB at the peak, compiling and the result included.")
    print(f"The scores alone would take {4 * positions**2 / 1e6:.0f} MB. It took {seconds:.1f} s.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
