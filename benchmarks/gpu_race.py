"""Time loopcast on a GPU against eager PyTorch and Inductor. Exits with 1 if loopcast is wrong."""

from __future__ import annotations

import argparse
import functools
import math
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import NamedTuple

import torch

from benchmarks import torch_versions
from benchmarks.checking import Reference
from benchmarks.compare import add_workload_options
from benchmarks.contenders import OURS, compiled
from benchmarks.report import table
from benchmarks.workloads import WORKLOADS, Array, Data, Workload, traffic
from loopcast.backends.arrays import GpuKind, kind_of

# At this size an array of float32 is larger than an H100's L2 cache.
_SIDE = 4096
# Writing this much empties that cache, and keeps the GPU busy while the host launches.
_FLUSHED_BYTES, _SMALL_FLUSHED_BYTES = 1 << 30, 1 << 10
_MOST_CALLS, _TURN_SECONDS = 30, 0.5
_PEERS = ("eager", "inductor")
# For each ratio: its heading, its aim and its format.
_RATIOS = (
    ("vs Inductor", 1.1, "{:.2f}x"),
    ("of copy", 0.85, "{:.0%}"),
    ("of cuBLAS", 0.85, "{:.0%}"),
)


class Outcome(NamedTuple):
    workload: Workload
    # By contender, and under "copy" for a plain copy that moves as many bytes.
    seconds: dict[str, float]
    faults: dict[str, str]
    # How long a call takes to return, by contender.
    host_seconds: dict[str, float]

    def ratios(self) -> list[float | None]:
        """In the order of `_RATIOS`. Eager PyTorch's products are cuBLAS's."""
        seconds, is_product = self.seconds, self.workload.group == "products"
        return [
            seconds[other] / seconds[OURS] if other in seconds and OURS in seconds else None
            for other in ("inductor", "copy", "eager" if is_product else "")
        ]


def to_gpu(array: Array) -> torch.Tensor:
    """NumPy and PyTorch cannot exchange bfloat16, so everything crosses as its bits."""
    bits = torch.from_numpy(array.view(f"i{array.itemsize}")).to("cuda")
    dtype: torch.dtype = getattr(torch, array.dtype.name)
    return bits.view(dtype)


def to_host(tensor: torch.Tensor) -> Array:
    return kind_of(tensor).to_numpy(tensor)


def gpu_bytes(count: int) -> torch.Tensor:
    return torch.empty(count, dtype=torch.uint8, device="cuda")


def median_seconds(call: Callable[[], object], flushed: torch.Tensor, most_calls: int) -> float:
    """Between two CUDA events, with a cold cache."""
    gpu = kind_of(flushed)
    assert isinstance(gpu, GpuKind)
    samples: list[float] = []
    end = time.monotonic() + _TURN_SECONDS
    while len(samples) < most_calls and (not samples or time.monotonic() < end):
        flushed.zero_()
        samples.append(gpu.seconds(call))
    return statistics.median(samples)


def median_host_seconds(call: Callable[[], object], most_calls: int) -> float:
    """Until the call returns, with an idle device. That includes any wait for its own kernels."""
    samples: list[float] = []
    end = time.monotonic() + _TURN_SECONDS
    while len(samples) < most_calls and (not samples or time.monotonic() < end):
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def contenders(workload: Workload) -> dict[str, Callable[..., torch.Tensor]]:
    if workload.group == "loops":
        return {OURS: compiled(workload)}
    eager = getattr(torch_versions, workload.name)
    inductor = torch.compile(eager, fullgraph=True, dynamic=False)
    return {OURS: compiled(workload), "eager": eager, "inductor": inductor}


def measure(workload: Workload, is_small: bool) -> Outcome:
    data = Data(is_small)
    if not is_small and workload.group != "loops":
        data.rows, data.columns = data.shape = _SIDE, _SIDE
    args = workload.make_args(data)
    reference, outcome = Reference(workload, args), Outcome(workload, {}, {}, {})
    flushed = gpu_bytes(_SMALL_FLUSHED_BYTES if is_small else _FLUSHED_BYTES)
    most_calls = 1 if is_small else _MOST_CALLS
    for name, function in contenders(workload).items():
        call = functools.partial(function, *map(to_gpu, args))
        try:
            fault = reference.fault(to_host(call()), is_ours=name == OURS)
        except Exception as error:
            fault = f"{type(error).__name__}: {error}".splitlines()[0]
        if fault is None:
            outcome.seconds[name] = median_seconds(call, flushed, most_calls)
            outcome.host_seconds[name] = median_host_seconds(call, most_calls)
        else:
            outcome.faults[name] = fault
    if workload.group == "fused":
        half = math.ceil(sum(traffic(workload, args)) / 2)
        copy = functools.partial(gpu_bytes(half).copy_, gpu_bytes(half))
        outcome.seconds["copy"] = median_seconds(copy, flushed, most_calls)
    return outcome


def cells(outcome: Outcome) -> list[str]:
    def times(seconds: dict[str, float]) -> list[str]:
        shown = dict.fromkeys(outcome.faults, "failed")
        shown |= {name: f"{each * 1e6:.1f}" for name, each in seconds.items()}
        return [shown.get(name, "-") for name in (*_PEERS, OURS)]

    pairs = zip(outcome.ratios(), _RATIOS, strict=True)
    ratios = ["-" if ratio is None else form.format(ratio) for ratio, (_, _, form) in pairs]
    return [outcome.workload.name, *times(outcome.seconds), *ratios, *times(outcome.host_seconds)]


def report(outcomes: Sequence[Outcome]) -> str:
    means, aims = ["geometric mean", "", "", ""], ["aim", "", "", ""]
    for column, (_, aim, form) in enumerate(_RATIOS):
        ratios = [ratio for outcome in outcomes if (ratio := outcome.ratios()[column])]
        means.append(form.format(statistics.geometric_mean(ratios)) if ratios else "-")
        aims.append(form.format(aim))
    header = ["workload", *_PEERS, OURS, *(heading for heading, _, _ in _RATIOS)]
    on_host = [f"host: {name}" for name in (*_PEERS, OURS)]
    summary = [row + [""] * len(on_host) for row in (means, aims)]
    faults = [
        f"- {outcome.workload.name}, {name}: {fault}"
        for outcome in outcomes
        for name, fault in outcome.faults.items()
    ]
    versions = ", ".join(f"{package} {version(package)}" for package in ("torch", "triton"))
    parts = [
        f"{torch.cuda.get_device_name()}, {versions}.",
        "Microseconds. A ratio is the other's time over loopcast's, so higher is better.",
        table(header + on_host, [*map(cells, outcomes), *summary], text_columns=1),
        "\n".join(faults),
    ]
    return "\n\n".join(filter(None, parts))


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_race", description=__doc__)
    add_workload_options(parser)
    parser.add_argument(
        "--budget", type=float, default=math.inf, help="start no workload after this many seconds"
    )
    options = parser.parse_args(argv)
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    end, outcomes = time.monotonic() + options.budget, []
    for name in options.only:
        if time.monotonic() > end:
            break
        outcomes.append(measure(WORKLOADS[name], options.small))
        print(*cells(outcomes[-1]), file=sys.stderr)
    print(report(outcomes))
    if left := options.only[len(outcomes) :]:
        print(f"\nNo time was left for: --only {' '.join(left)}")
    return int(any(OURS in outcome.faults for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
