"""Checks each contender's result on a workload, and then times those that were right."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from benchmarks import floors
from benchmarks.checking import Reference
from benchmarks.contenders import CONTENDERS, OURS, Contender
from benchmarks.workloads import Data, Workload

# Among the contenders' times, the least that any could take.
FLOOR = "floor"
_FEWEST_CALLS = 3

Call = Callable[[], object]


class Outcome(NamedTuple):
    workload: Workload
    # By contender. One that cannot express the workload is in neither.
    seconds: dict[str, float]
    faults: dict[str, str]


def measure(
    workload: Workload,
    contenders: Mapping[str, Contender],
    data: Data,
    rounds: int,
    turn: float,
    with_floor: bool = False,
) -> Outcome:
    args = workload.make_args(data)
    reference = Reference(workload, args)
    calls: dict[str, Call] = {}
    faults: dict[str, str] = {}
    for name, prepare in contenders.items():
        try:
            if (entry := prepare(workload, args)) is None:
                continue
            # A benchmark's own contenders are loopcast with other options.
            is_ours = name == OURS or name not in CONTENDERS
            fault = reference.fault(entry.to_numpy(entry.call()), is_ours=is_ours)
        except Exception as error:
            faults[name] = f"{type(error).__name__}: {error}".splitlines()[0]
            continue
        if fault is None:
            calls[name] = entry.call
        else:
            faults[name] = fault

    if with_floor:
        calls[FLOOR] = floors.mover(workload, args)
    seconds = best_medians(calls, rounds, turn)
    if with_floor:
        seconds[FLOOR] = max(seconds[FLOOR], floors.arithmetic_seconds(workload, args))
    return Outcome(workload, seconds, faults)


def best_medians(calls: Mapping[str, Call], rounds: int, turn: float) -> dict[str, float]:
    """In each of `rounds` rounds, each call is timed for `turn` seconds."""
    names = list(calls)
    medians: dict[str, list[float]] = {name: [] for name in names}
    for _ in range(rounds):
        for name in names:
            medians[name].append(median_seconds(calls[name], turn))
        names = names[1:] + names[:1]
    return {name: min(found) for name, found in medians.items()}


def median_seconds(call: Call, turn: float) -> float:
    # The last contender's threads spin for a while before they sleep, and ours have to wake.
    time.sleep(turn / 4)
    call()
    samples: list[float] = []
    end = time.perf_counter() + turn
    while len(samples) < _FEWEST_CALLS or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)
