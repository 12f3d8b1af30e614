"""What the back ends for the CPU have in common: a target, a schedule, and the passes for those."""

from __future__ import annotations

from loopcast.backends.cpu import processor
from loopcast.backends.cpu.pipeline import cpu_passes
from loopcast.codegen.options import CpuTuning, MathMode
from loopcast.codegen.targets import CpuTarget

_TUNINGS = {
    "default": CpuTuning(),
    "more_registers": CpuTuning(registers=2),
    "fewer_registers": CpuTuning(registers=0.5),
    "wider_tiles": CpuTuning(columns=2),
    "shorter_tiles": CpuTuning(rows=0.25),
    "threads_sooner": CpuTuning(threshold=1 / 16),
    "threads_later": CpuTuning(threshold=16),
}


class CpuBackend:
    # The schedules that autotuning chooses among. The first is the heuristics' own.
    VARIANTS = tuple(_TUNINGS)

    suffix: str

    def __init__(
        self,
        math: MathMode = MathMode.EXACT,
        target: CpuTarget | None = None,
        variant: str = "default",
    ) -> None:
        self.target = target or processor.default_target()
        self.passes = cpu_passes(self.target, math, tuning=_TUNINGS[variant])
        self.pass_settings = f"{self.suffix} {math} {self.target} {variant}"
