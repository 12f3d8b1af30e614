"""The program of a Triton kernel, for the commands that show it and do not run it."""

from __future__ import annotations

import sys
from typing import Any
from unittest import mock

import numpy as np

from loopcast._signature import Argument, Signature
from loopcast.codegen.dtypes import I64, U64
from loopcast.codegen.ir.nodes import Program
from loopcast.codegen.options import MathMode
from loopcast.triton import activate


def is_triton_kernel(found: object) -> bool:
    runtime = sys.modules.get("triton.runtime")
    return runtime is not None and isinstance(found, runtime.KernelInterface)


def program_of(function: Any, signature: Signature) -> tuple[Program, MathMode]:
    """What a launch on separate arrays would build first."""
    from triton.runtime import Autotuner, driver

    from loopcast.triton._arguments import Binder, flattened
    from loopcast.triton._kernel import Kernel
    from loopcast.triton._launcher import math_mode
    from loopcast.triton._signature import first_numbers
    from loopcast.triton._translation import translate

    args, kwargs = signature.substitute(_example)
    # Constants that are given take the place of the autotuner's choice.
    if isinstance(function, Autotuner) and kwargs.keys() & function.configs[0].kwargs.keys():
        function, kwargs = function.fn, function.configs[0].kwargs | kwargs
    with mock.patch.object(driver, "_active"):
        activate()
        compiled = function.run(*args, **kwargs, grid=(1,), warmup=True)
    kernel = Kernel(compiled.name, compiled.kernel.decode())
    kinds = compiled.src.signature
    named = dict(zip(kinds, args, strict=False)) | kwargs
    given = flattened(list(kinds.values()), [named.get(name, 0) for name in kinds])
    layout = Binder(kernel).bind(first_numbers(1, 1, 1), list(given))
    program = translate(kernel, layout, frozenset()).program
    return program, math_mode(kernel, compiled.metadata.enable_fp_fusion)


def _example(argument: Argument) -> Any:
    """A value that Triton takes to have the argument's type, and does not specialise on."""
    if argument.shape is not None:
        return np.zeros(1, argument.dtype.numpy)
    return (
        1.5 if argument.dtype.is_float else {I64: 1 << 31, U64: 1 << 63}.get(argument.dtype, 1024)
    )
