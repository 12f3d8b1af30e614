"""The pipelines by name, and the sample programs at each of their stages."""

import functools

from loopcast.backends.cpu.pipeline import cpu_passes
from loopcast.backends.scalar import scalar_passes
from loopcast.backends.triton import TritonBackend
from loopcast.codegen.options import MathMode
from loopcast.codegen.pipeline import stages
from loopcast.codegen.targets import CPU_TARGETS
from support.programs import sample

PIPELINES = {name: cpu_passes(target, MathMode.EXACT) for name, target in CPU_TARGETS.items()}
PIPELINES["avx2-fast"] = cpu_passes(CPU_TARGETS["avx2"], MathMode.FAST)
PIPELINES["gpu"] = TritonBackend().passes
PIPELINES["scalar"] = scalar_passes()


@functools.cache
def sample_stages(name, pipeline):
    return [("logical", sample(name)), *stages(sample(name), PIPELINES[pipeline])]
