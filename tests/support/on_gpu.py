"""`pytest --on-gpu`: whatever a test gives to Triton's interpreter runs on the GPU instead.

The interpreter shows neither races nor libdevice's errors, so this is how the suite sees them.
"""

import ctypes

import numpy as np
from numpy.lib.array_utils import byte_bounds

from loopcast.backends.triton import TritonInterpreterBackend
from loopcast.backends.triton.launcher import GpuProgram
from loopcast.codegen.ir import nodes as ir

# Copies keep their address modulo this, and so get the kernel variant that the originals would.
ALIGNMENT = 256


def install():
    TritonInterpreterBackend.build = lambda self, program, source, cache: Mirrored(program, source)


def merged(spans):
    joined = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1][1] = max(joined[-1][1], end)
        else:
            joined.append([start, end])
    return joined


class Mirrored:
    """Copies the memory under the arguments to the GPU and back, so strides and overlaps stay."""

    def __init__(self, program, source):
        self.program, self.executable = program, GpuProgram(program, source)

    def __call__(self, arguments):
        import torch

        params = self.program.all_params
        arrays = {n: arguments[n] for n, p in enumerate(params) if isinstance(p, ir.Buffer)}
        spans = {n: byte_bounds(array) for n, array in arrays.items() if array.size}
        moved = [
            torch.empty(0, device="cuda") if n in arrays else x for n, x in enumerate(arguments)
        ]
        written = []
        for start, end in merged(spans.values()):
            host = np.ctypeslib.as_array((ctypes.c_uint8 * (end - start)).from_address(start))
            lead = start % ALIGNMENT
            copy = torch.empty(lead + host.size, dtype=torch.uint8, device="cuda")[lead:]
            copy.copy_(torch.from_numpy(host))
            inside = [n for n, (low, _) in spans.items() if start <= low < end]
            for n in inside:
                moved[n] = copy[arrays[n].ctypes.data - start :]
            if any(params[n].role is not ir.Role.IN for n in inside):
                written.append((host, copy))
        try:
            return self.executable(moved)
        finally:
            for host, copy in written:
                host[:] = copy.cpu().numpy()
