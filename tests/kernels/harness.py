"""Runs a function on each back end, and judges what it gives."""

import ctypes
import functools
import mmap

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds

import loopcast as lc
from loopcast.backends.cpu import processor
from loopcast.backends.triton import compile_for
from loopcast.codegen.ir.parser import parse
from loopcast.codegen.targets import GPU_TARGETS
from support.tools import require_program, sampled

DTYPES = {"f32": np.float32, "f64": np.float64, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
FLOATS = list(DTYPES)
DTYPES |= {f"{kind}{8 * n}": np.dtype(f"{kind}{n}").type for kind in "iu" for n in (1, 2, 4, 8)}
DTYPES["bool"] = np.bool_
BACKENDS = ["reference", "cpp", "triton-interpret"]
TARGETS = ["avx2", "amx", "avx512_bf16", "baseline", "avx512_vnni", "avx512"]


def in_turns(names, cases, places, each=None, default=None):
    """Each case in `each` places, or in all. By default the first few get one place apiece."""
    cases = [case if isinstance(case, tuple) else (case,) for case in cases]
    turns = [
        [(places[(number + turn) % len(places)], *case) for number, case in enumerate(cases)]
        for turn in range(each or len(places))
    ]
    chosen, matrix = turns[0][:default], [case for turn in turns for case in turn]
    return pytest.mark.parametrize(names.split(), sampled(matrix, lambda *case: case in chosen))


def use_target(monkeypatch, name, compiler="g++"):
    if name not in [target.name for target in processor.runnable_targets()]:
        pytest.skip(f"needs a processor with {name}")
    monkeypatch.setenv("LOOPCAST_CPU", name)
    monkeypatch.setenv("CXX", require_program(compiler))


def on(backend, name, **options):
    """A library kernel that has seen no call yet."""
    return lc.kernel(getattr(lc.kernels, name), backend=backend, **options)


def arrays(dtype, *shapes, seed=0):
    """Normal floats, or integers of any bits."""
    rng, dtype = np.random.default_rng(seed), np.dtype(DTYPES[dtype])
    if dtype.kind == "b":
        return [rng.random(shape) < 0.7 for shape in shapes]
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        return [rng.integers(info.min, info.max, shape, dtype, True) for shape in shapes]
    return [np.asarray(rng.standard_normal(shape)).astype(dtype) for shape in shapes]


def wide(x):
    is_float = isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "fV"
    return x.astype(np.float64) if is_float else x


def assert_close(actual, exact, dtype):
    """Within a few roundings of the float64 answer, measured at its largest element."""
    dtype, exact = np.dtype(DTYPES.get(dtype, dtype)), np.asarray(exact)
    assert (actual.dtype, actual.shape) == (dtype, exact.shape)
    if dtype.kind in "biu":
        np.testing.assert_array_equal(actual, exact)
        return
    # Sums of 16-bit floats are taken in float32, so only their last rounding counts.
    roundings = 2 if dtype.itemsize == 2 else 16
    largest = np.abs(exact[np.isfinite(exact)]).max(initial=1)
    error = roundings * float(ml_dtypes.finfo(dtype).eps) * largest
    np.testing.assert_allclose(wide(actual), exact, rtol=0, atol=error)


def quietly(function, *args, **kwargs):
    with np.errstate(all="ignore"):
        return function(*args, **kwargs)


def for_sm_90(function, *args, **kwargs):
    """Compiles it for that GPU, and gives the Triton source."""
    lowered = function.lower(*args, backend="triton", **kwargs)
    program = parse(lowered.stage(lowered.stages[-2]))
    target = GPU_TARGETS["sm_90"]
    kernels = compile_for(program, lowered.source, target, aligned=True)
    assert kernels
    for kernel in kernels.values():
        assert kernel.metadata.shared <= target.shared_bytes
    return lowered.source


def fenced(array, at_end):
    """A copy that touches, at one end, a page which it is fatal to access."""
    low, high = byte_bounds(array)
    page = mmap.PAGESIZE
    room = -((low - high) // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for fence in (memory, memory[-page:]):
        assert _libc().mprotect(ctypes.c_void_p(fence.ctypes.data), ctypes.c_size_t(page), 0) == 0
    start = page + (room - (high - low)) * at_end + array.ctypes.data - low
    copy = np.ndarray(array.shape, array.dtype, memory, start, array.strides)
    copy[...] = array
    return copy


@functools.cache
def _libc():
    return ctypes.CDLL(None)
