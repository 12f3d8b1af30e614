"""Every library kernel and benchmark workload, through Triton's compiler."""

import re

import pytest

from benchmarks.triton_cases import CASES
from benchmarks.workloads import WORKLOADS
from loopcast import kernels
from loopcast.backends.triton import TritonBackend
from loopcast.backends.triton.resources import resources_of
from loopcast.codegen.targets import GPU_TARGETS

SAMPLE = {"whiten_image", "group_norm", "matmul_float16", "matmul_int8", "attention_64_float16"}
# Their rows start at odd addresses, or their loops take one element at a time.
UNALIGNED = {"sobel", "trapezoids", "mandelbrot", "sparse_product", "n_body", "edit_distance"}
WIDE_LOAD = r"ld\.global[.\w]*\.(v4\.b32|v2\.b64)|cp\.async\.cg"


def cases(target):
    for name in CASES:
        is_everywhere = name in WORKLOADS or name.endswith(("_float16", "_int8"))
        marks = []
        if name not in (SAMPLE if target == "sm_90" else {"matmul_float16"}):
            marks.append(pytest.mark.exhaustive)
        if target in ("sm_80", "sm_90", "sm_100", "gfx942") and (
            is_everywhere or target == "sm_90"
        ):
            marks.append(pytest.mark.every_kernel)
        # The others differ from sm_80 only in their shared memory, which products use.
        if target in ("sm_80", "sm_90", "sm_100", "gfx942") or re.match("matmul|attention", name):
            yield pytest.param(name, target, marks=marks)


def multiplies_narrow_numbers(name):
    is_product = re.match("matmul|attention|linear", name) and re.search("float16|int8", name)
    return bool(is_product) or name == "integer_scores"


def test_every_library_kernel_has_a_case():
    functions = {case.function for case in CASES.values()}
    assert [name for name in kernels.__all__ if getattr(kernels, name) not in functions] == []


@pytest.mark.parametrize(("name", "target"), list(cases("sm_90")))
def test_on_hopper(name, target):
    gpu = GPU_TARGETS[target]
    compiled = CASES[name].compile(TritonBackend(target=gpu))
    for kernel in compiled:
        resources = resources_of(kernel)
        assert resources.spilled_bytes == 0, kernel.name
        assert resources.shared_bytes <= gpu.shared_bytes, kernel.name
    ptx = "".join(kernel.asm["ptx"] for kernel in compiled)
    # These rows are a multiple of 8 bytes long, but not of 16.
    if name not in UNALIGNED | {"linear_bfloat16", "integer_scores"}:
        assert re.search(WIDE_LOAD, ptx)
    assert ("wgmma.mma_async" in ptx) == multiplies_narrow_numbers(name)
    assert "tf32" not in ptx
    if name.startswith("matmul"):
        assert "cp.async" in ptx, "the loop is not pipelined"


@pytest.mark.parametrize(
    ("name", "target"), [case for t in GPU_TARGETS if t != "sm_90" for case in cases(t)]
)
def test_on_other_targets(name, target):
    gpu = GPU_TARGETS[target]
    compiled = CASES[name].compile(TritonBackend(target=gpu))
    binary, text = ("cubin", "ptx") if gpu.platform == "cuda" else ("hsaco", "amdgcn")
    for kernel in compiled:
        assert kernel.asm[binary].startswith(b"\x7fELF")
        assert kernel.metadata.shared <= gpu.shared_bytes, kernel.name
    if multiplies_narrow_numbers(name):
        assert any(re.search(r"mma\.sync|tcgen05\.mma|v_mfma", k.asm[text]) for k in compiled)
