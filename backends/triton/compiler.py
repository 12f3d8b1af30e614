"""Compiles generated source for a GPU that need not be present."""

from __future__ import annotations

from typing import Any

from loopcast.backends.triton.kernel_printer import DESCRIBED, scalar_dtype
from loopcast.backends.triton.loader import TRITON_LOCK, load
from loopcast.backends.triton.printer import exports
from loopcast.codegen.dtypes import BF16, BOOL, DType
from loopcast.codegen.errors import BackendError
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import captures
from loopcast.codegen.targets import GpuTarget


def assembly_of(program: ir.Program, source: str, target: GpuTarget) -> str:
    """PTX or AMDGCN for each kernel, as a launch with aligned arguments gets it."""
    language, mark = ("ptx", "//") if target.platform == "cuda" else ("amdgcn", ";")
    return "\n".join(
        f"{mark} {name} for {target.name}, with pointers and sizes that are multiples of 16\n"
        + kernel.asm[language]
        for name, kernel in compile_for(program, source, target, aligned=True).items()
    )


def compile_for(
    program: ir.Program, source: str, target: GpuTarget, aligned: bool = False
) -> dict[str, Any]:
    """Triton's `CompiledKernel` for each kernel, by its name in the source.

    With `aligned`, it is the variant that a launch picks when every pointer and every size is a
    multiple of 16, which is the one that can use vector loads and tensor descriptors.
    """
    module = load(source)

    import triton
    from triton.backends.compiler import GPUTarget as TritonTarget

    architecture = (
        int(target.name.removeprefix("sm_")) if target.platform == "cuda" else target.name
    )
    gpu = TritonTarget(target.platform, architecture, target.warp_size)
    compiled = {}
    for kernel, name in exports(program).kernels.items():
        function, parameters = module[name], captures(kernel)
        constants = {DESCRIBED: aligned} if DESCRIBED in function.arg_names else {}
        types = [*map(_parameter_type, parameters), *["constexpr"] * len(constants)]
        signature = dict(zip(function.arg_names, types, strict=True))
        hints = {
            (number,): [["tt.divisibility", 16]]
            for number, parameter in enumerate(parameters)
            if aligned and not isinstance(parameter, ir.Value)
        }
        assert kernel.launch is not None
        warps, stages = kernel.launch
        options = {**module["OPTIONS"], "num_warps": warps, "num_stages": stages}
        try:
            with TRITON_LOCK:
                unit = triton.compiler.ASTSource(function, signature, constants, hints)
                compiled[name] = triton.compile(unit, target=gpu, options=options)
        except (triton.TritonError, RuntimeError) as error:
            cause = f"Triton could not compile {name} for {target.name}: {error}"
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
