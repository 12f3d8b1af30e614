"""Triton's side of compiling, which ends at Triton IR. A launch does the rest."""

from __future__ import annotations

import dataclasses
import os
from typing import Any

from triton.backends.compiler import BaseBackend, GPUTarget

# Libraries ask for `torch.<backend>`, and divide by the size of a warp.
TARGET = GPUTarget("cpu", 0, 32)


@dataclasses.dataclass(frozen=True)
class Options:
    debug: bool = False
    sanitize_overflow: bool = True
    enable_fp_fusion: bool = True
    # Triton's front end reads these. It lets float8 through, to be refused with its line.
    arch: str = "cpu"
    backend_name: str = "cpu"
    warp_size: int = 32
    default_dot_input_precision: str = "ieee"
    allowed_dot_input_precisions: tuple[str, ...] = ("ieee", "tf32", "tf32x3", "bf16x3", "bf16x6")
    supported_fp8_dtypes: tuple[str, ...] = ("fp8e4nv", "fp8e5", "fp8e4b8", "fp8e5b16", "fp8e4b15")
    deprecated_fp8_dot_operand_dtypes: tuple[str, ...] = ()
    max_num_imprecise_acc_default: int = 0
    # These are for GPUs, and are ignored.
    num_warps: int = 4
    num_stages: int = 3
    num_ctas: int = 1
    maxnreg: Any = None
    cluster_dims: Any = (1, 1, 1)
    extern_libs: Any = None
    ir_override: Any = None
    ptx_version: Any = None
    ptx_options: Any = None
    enable_reflect_ftz: Any = None
    launch_cooperative_grid: Any = None
    launch_pdl: Any = None
    waves_per_eu: Any = None
    matrix_instr_nonkdim: Any = None
    kpack: Any = None
    instrumentation_mode: Any = None
    fpsan_homomorphic_casts: Any = None

    def hash(self) -> str:
        return repr(self)


class LoopcastBackend(BaseBackend):  # type: ignore[misc]
    binary_ext = "loopcast"

    @staticmethod
    def supports_target(target: Any) -> bool:
        # Inductor makes a target of its own. Unless asked for, leave that to any other back end.
        is_chosen = os.environ.get("TRITON_DEFAULT_BACKEND") == "loopcast"
        return bool(target == TARGET or (is_chosen and target.backend == TARGET.backend))

    def hash(self) -> str:
        return "loopcast-1"

    def parse_options(self, options: dict[str, Any]) -> Options:
        names = Options.__dataclass_fields__
        given = {name: x for name, x in options.items() if name in names and x is not None}
        given.setdefault("enable_fp_fusion", os.environ.get("TRITON_DEFAULT_FP_FUSION") != "0")
        return Options(**given)

    def add_stages(self, stages: dict[str, Any], options: Options, language: Any = None) -> None:
        stages["ttir"] = _simplify
        stages[self.binary_ext] = lambda module, _: str(module).encode()

    def load_dialects(self, context: Any) -> None:
        pass

    def get_module_map(self) -> dict[str, Any]:
        from triton.language.extra.cuda import libdevice

        return {"triton.language.extra.libdevice": libdevice}

    def get_codegen_implementation(self, options: Options) -> dict[str, Any]:
        return {"min_dot_size": lambda *_: (1, 1, 1)}

    def get_target_name(self, options: Options) -> str:
        return "cpu"

    def pack_metadata(self, metadata: Any) -> tuple[()]:
        return ()


def _simplify(module: Any, metadata: dict[str, Any]) -> Any:
    """Leave plain pointers in place of block pointers and descriptors, and nothing dead."""
    from triton._C.libtriton import ir, passes

    manager = ir.pass_manager(module.context)
    passes.common.add_inliner(manager)
    if hasattr(passes.ttir, "add_rewrite_tensor_pointer"):
        passes.ttir.add_rewrite_tensor_pointer(manager)
    passes.ttir.add_rewrite_tensor_descriptor_to_pointer(manager)
    passes.common.add_canonicalizer(manager)
    passes.common.add_cse(manager)
    passes.common.add_symbol_dce(manager)
    manager.run(module, "loopcast")
    metadata.update(name=module.get_entry_func_name(), shared=0)
    return module
