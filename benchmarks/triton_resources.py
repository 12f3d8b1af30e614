"""What a compiled kernel needs of a processor."""

from __future__ import annotations

import re
import subprocess
import tempfile
from typing import Any, NamedTuple


class Resources(NamedTuple):
    """Registers and spills are one thread's, and shared memory is one program's."""

    registers: int
    spilled_bytes: int
    shared_bytes: int


def resources_of(kernel: Any) -> Resources:
    """Takes Triton's `CompiledKernel` for an NVIDIA target, and asks the assembler."""
    import triton

    ptx = kernel.asm["ptx"]
    [architecture] = re.findall(r"^\.target (\w+)", ptx, re.MULTILINE)
    with tempfile.TemporaryDirectory() as folder:
        with open(f"{folder}/kernel.ptx", "w") as file:
            file.write(ptx)
        fusion = str(kernel.metadata.enable_fp_fusion).lower()
        command = [triton.backends.nvidia.compiler.get_ptxas(kernel.metadata.target.arch).path]
        command += ["-v", f"--gpu-name={architecture}", f"--fmad={fusion}", "kernel.ptx"]
        report = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    [registers] = re.findall(r"Used (\d+) registers", report.stderr)
    spills = re.findall(r"(\d+) bytes spill stores", report.stderr)
    return Resources(int(registers), sum(map(int, spills)), kernel.metadata.shared)
