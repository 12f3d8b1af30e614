"""What compiled graphs did while they ran."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from loopcast._lowered import Lowered


class AtenCall(NamedTuple):
    """An operator that was not compiled, such as `aten.sort.default`, and why."""

    operator: str
    reason: str


@dataclass(eq=False)
class Report:
    """How many times each compiled program ran, and each operator that was left to ATen."""

    aten_calls: Counter[AtenCall] = field(default_factory=Counter)
    regions: Counter[Lowered] = field(default_factory=Counter)

    def __str__(self) -> str:
        lines = [
            f"compiled regions: {self.regions.total()} runs of {len(self.regions)} programs",
            f"ATen calls: {self.aten_calls.total()}",
        ]
        calls = self.aten_calls.most_common()
        return "\n".join([*lines, *(f"{n:6} {call.operator}: {call.reason}" for call, n in calls)])


# Not per thread, since autograd may run a backward graph on one of its own.
OPEN_REPORTS: list[Report] = []


@contextlib.contextmanager
def report() -> Iterator[Report]:
    """Collect what every graph that runs inside the `with` block does, on any thread."""
    OPEN_REPORTS.append(collected := Report())
    try:
        yield collected
    finally:
        OPEN_REPORTS.remove(collected)
