"""What runs the programs: each back end, and the interpreter after each pass of a pipeline."""

from typing import NamedTuple

from fuzz.scripts import Scale
from loopcast.backends.cpu.processor import runnable_targets
from loopcast.codegen.targets import CPU_TARGETS


class Engine(NamedTuple):
    scale: Scale
    # For each setting of `compare`, the values to choose among.
    choices: dict

    def drawn(self, rng):
        return {name: repr(rng.choice(values)) for name, values in self.choices.items()}


_TARGETS = [target.name for target in runnable_targets()]
_NATIVE = {"target": _TARGETS[:1] + _TARGETS, "threads": [1, 2, 3]}
ENGINES = {
    "llvm": Engine(Scale(150_000, 3000), {"backend": ["llvm"], **_NATIVE}),
    "cpp": Engine(Scale(150_000, 3000), {"backend": ["cpp"], **_NATIVE}),
    "reference": Engine(Scale(3000, 100), {"backend": ["reference"]}),
    "triton-interpret": Engine(Scale(5000, 100), {"backend": ["triton-interpret"]}),
    "round-trip": Engine(Scale(5000, 100), {"backend": ["triton-interpret"], "returns": [True]}),
    "cpu-passes": Engine(Scale(150, 30), {"pipeline": list(CPU_TARGETS)}),
    "gpu-passes": Engine(Scale(600, 30), {"pipeline": ["gpu"]}),
}
