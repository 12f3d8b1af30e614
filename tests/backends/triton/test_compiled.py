"""Every library kernel and benchmark workload, through Triton's compiler."""

import re

import numpy as np
import pytest

import loopcast as lc
from benchmarks.triton_cases import CASES, Case, tile_cases
from benchmarks.triton_resources import resources_of
from benchmarks.workloads import WORKLOADS, Data
from loopcast.backends.triton import TritonBackend
from loopcast.backends.triton.spelling import LIBDEVICE_FUNCTIONS
from loopcast.codegen.ir.parser import parse
from loopcast.codegen.math.routines import SPECIAL
from loopcast.codegen.operators import OPERATORS
from loopcast.codegen.pipeline import run_passes
from loopcast.codegen.targets import GPU_TARGETS

from .harness import kernel

SAMPLE = {"whiten_image", "group_norm", "matmul_float16", "matmul_int8", "attention_64_float16"}
# Their rows start at odd addresses, or their loops take one element at a time.
UNALIGNED = {"sobel", "trapezoids", "mandelbrot", "sparse_product", "n_body", "edit_distance"}
UNALIGNED |= {"forces", "crc", "compact", "select", "top_k"}
UNALIGNED |= {name for name in CASES if name.startswith("top_k")}
WIDE_LOAD = r"ld\.global[.\w]*\.(v4\.b32|v2\.b64)|cp\.async\.(cg|bulk\.tensor)"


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
    is_product = re.search("matmul|attention|linear", name) and re.search("float16|int8", name)
    return bool(is_product) or name == "integer_scores"


@pytest.mark.parametrize("target", ["sm_90", "gfx942"])
@pytest.mark.parametrize("dtype", ["f32", pytest.param("f64", marks=pytest.mark.exhaustive)])
def test_every_math_function_exists(target, dtype):
    lines = ["axis i = n", "a = load x[i]"]
    for number, name in enumerate(sorted({*LIBDEVICE_FUNCTIONS, *SPECIAL})):
        operands = ", ".join("a" * OPERATORS[name].arity)
        lines += [f"b{number} = {name}({operands})", f"store y[{number}, i] = b{number}"]
    text = kernel(f"size n, in x: {dtype}[n], out y: {dtype}[99, n]", "\n".join(lines))
    backend = TritonBackend(target=GPU_TARGETS[target])
    program = run_passes(parse(text), backend.passes)
    assert target in backend.assembly(program, backend.source(program))


def test_long_float64_formulas_do_not_spill():
    def heavy(a, b, c, d):
        return np.arcsin(np.sin(a - b) ** 2 + np.cos(a) * np.cos(b) * np.sin(c - d) ** 2)

    case = Case(lc.jit(heavy), lambda _: np.empty((4, 1 << 20)), {})
    assert [resources_of(k).spilled_bytes for k in case.compile(TritonBackend())] == [0]


def rows_times(x, w):
    out = np.empty((len(x), w.shape[1]), np.float32)
    for m in lc.tiles(len(x)):
        out[m] = lc.dot(x[m], w)
    return out


@pytest.mark.parametrize(
    ("function", "dtype", "side"),
    [
        (lc.kernel(rows_times), np.float32, 256),
        (lc.kernel(rows_times), np.int8, 20),
        (lc.jit(np.matmul), np.int32, 1024),
    ],
)
def test_other_products_fit_too(function, dtype, side):
    case = Case(function, lambda _: [np.empty((n, side), dtype) for n in (8192, side)], {})
    [resources] = map(resources_of, case.compile(TritonBackend()))
    assert resources.spilled_bytes == 0
    assert resources.shared_bytes <= GPU_TARGETS["sm_90"].shared_bytes


@pytest.mark.parametrize("name", tile_cases(np.float16))
def test_tile_kernels_fill_the_device_with_a_small_workspace(name):
    case, backend = CASES[f"{name}_float16"], TritonBackend()
    program = case.program(backend)
    grids = [kernel.par.ranges[0].stop.constant for kernel in program.kernels if kernel.par]
    assert max(grids) >= backend.target.processors
    if program.workspace is not None:
        sizes = (array.nbytes for array in case.make_args(Data(is_small=False)))
        assert program.workspace.count.constant <= sum(sizes)


def test_every_library_kernel_has_a_case():
    functions = {case.function for case in CASES.values()}
    assert [name for name in lc.kernels.__all__ if getattr(lc.kernels, name) not in functions] == []


@pytest.mark.parametrize(("name", "target"), list(cases("sm_90")))
def test_on_hopper(name, target):
    gpu = GPU_TARGETS[target]
    compiled = CASES[name].compile(TritonBackend(target=gpu))
    for each in compiled:
        resources = resources_of(each)
        assert resources.spilled_bytes == 0, each.name
        assert resources.shared_bytes <= gpu.shared_bytes, each.name
    ptx = "".join(each.asm["ptx"] for each in compiled)
    # These rows are a multiple of 8 bytes long, but not of 16.
    if name not in UNALIGNED | {"linear_bfloat16", "integer_scores"}:
        assert re.search(WIDE_LOAD, ptx)
    # The few queries of a decoding step take the instruction with fewer rows.
    instruction = "mma.sync" if name.startswith("paged") and "16" in name else "wgmma.mma_async"
    assert (instruction in ptx) == multiplies_narrow_numbers(name)
    assert "tf32" not in ptx
    if name.startswith("matmul"):
        assert "cp.async" in ptx, "the loop is not pipelined"
        is_streamed = multiplies_narrow_numbers(name) and "batched" not in name
        assert ("cp.async.bulk.tensor" in ptx) == is_streamed


@pytest.mark.parametrize(
    ("name", "target"), [case for t in GPU_TARGETS if t != "sm_90" for case in cases(t)]
)
def test_on_other_targets(name, target):
    gpu = GPU_TARGETS[target]
    compiled = CASES[name].compile(TritonBackend(target=gpu))
    binary, text = ("cubin", "ptx") if gpu.platform == "cuda" else ("hsaco", "amdgcn")
    for each in compiled:
        assert each.asm[binary].startswith(b"\x7fELF")
        assert each.metadata.shared <= gpu.shared_bytes, each.name
    if multiplies_narrow_numbers(name):
        assert any(re.search(r"mma\.sync|tcgen05\.mma|v_mfma", k.asm[text]) for k in compiled)
