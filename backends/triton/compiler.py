"""Compiles generated source for a GPU that need not be present."""

from __future__ import annotations

import re
from typing import Any

from loopcast.backends.triton.kernel_printer import scalar_dtype
from loopcast.backends.triton.layout import warp_count
from loopcast.backends.triton.loader import TRITON_LOCK, load
from loopcast.backends.triton.printer import exports
from loopcast.codegen.dtypes import BF16, BOOL, DType
from loopcast.codegen.errors import BackendError, InvalidValueError
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import captures

_WARP_SIZE = 32
_CAPABILITIES = (80, 86, 89, 90, 100, 120)


def compile_for(
    program: ir.Program, source: str, target: str = "sm_90", aligned: bool = False
) -> dict[str, Any]:
    """Triton's `CompiledKernel` for each kernel, by its name in the source.

    With `aligned`, it is the variant that a launch picks when every pointer and every size is a
    multiple of 16, which is the one that can use vector loads.
    """
    match = re.fullmatch(r"sm_(\d+)", target)
    if match is None or int(match[1]) not in _CAPABILITIES:
        known = ", ".join(f"sm_{capability}" for capability in _CAPABILITIES)
        raise InvalidValueError(f"unknown GPU target {target!r}; use one of {known}")
    module = load(source)

    import triton
    from triton.backends.compiler import GPUTarget

    gpu = GPUTarget("cuda", int(match[1]), _WARP_SIZE)
    compiled = {}
    for kernel, name in exports(program).kernels.items():
        function, parameters = module[name], captures(kernel)
        signature = dict(zip(function.arg_names, map(_parameter_type, parameters), strict=True))
        hints = {
            (number,): [["tt.divisibility", 16]]
            for number, parameter in enumerate(parameters)
            if aligned and not isinstance(parameter, ir.Value)
        }
        options = {**module["OPTIONS"], "num_warps": warp_count(kernel)}
        try:
            with TRITON_LOCK:
                unit = triton.compiler.ASTSource(function, signature, {}, hints)
                compiled[name] = triton.compile(unit, target=gpu, options=options)
        except (triton.TritonError, RuntimeError) as error:
            cause = f"Triton could not compile {name} for {target}: {error}"
            raise BackendError(cause, kernel.position) from error
    return compiled


def _parameter_type(parameter: ir.Entity) -> str:
    if isinstance(parameter, ir.Buffer):
        return "*" + _type_code(parameter.dtype)
    return _type_code(scalar_dtype(parameter))


def _type_code(dtype: DType) -> str:
    if dtype is BOOL:
        return "u1"
    return f"fp{dtype.bits}" if dtype.is_float and dtype is not BF16 else dtype.name
