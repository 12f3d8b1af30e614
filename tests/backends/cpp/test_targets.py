"""Each kind of computation, from NumPy code, on every target with every compiler.

A target that this processor lacks is still compiled, and NEON runs in QEMU.
"""

import functools

import numpy as np
import pytest
from ml_dtypes import bfloat16

import loopcast as lc
from loopcast.codegen.ir.parser import parse
from loopcast.codegen.options import MathMode
from loopcast.codegen.pipeline import run_passes
from loopcast.codegen.targets import CPU_TARGETS
from support.programs import outputs
from support.values import assert_same_bits

from .harness import Driven, Machine

# .ci/run asks for these by name.
pytestmark = pytest.mark.exhaustive

MACHINES = [
    Machine(target, compiler)
    for target in CPU_TARGETS
    for compiler in ("g++", "clang++", "llvm")
    # Debian has no OpenMP runtime for clang to cross-compile against.
    if (target, compiler) != ("neon", "clang++")
]


def every_kind(ints, halves, brains, floats, q, k, v):
    elementwise = np.where(ints > 0, ints * halves, floats / 3).astype(np.float16)
    reductions = ints.sum(axis=1), floats.argmax(axis=0)
    products = (lc.dot(x, x[:19].T) for x in (ints, brains, floats))
    return elementwise, *reductions, *products, lc.kernels.attention(q, k, v, causal=True)


def arguments():
    """The matrices have whole numbers, whose sums are exact in any order."""
    rng = np.random.default_rng(0)
    dtypes = np.int8, np.float16, bfloat16, np.float32
    matrices = [rng.integers(-128, 128, (37, 75)).astype(dtype) for dtype in dtypes]
    heads = [(2, 70, 24), (2, 83, 24), (2, 83, 21)]
    return [*matrices, *(rng.standard_normal(shape, np.float32) / 2 for shape in heads)]


@functools.cache
def lowered(target_name):
    logical = parse(lc.jit(every_kind).lower(*arguments()).stage("ir"))
    return run_passes(logical, Machine(target_name, "g++").backend(MathMode.EXACT).passes)


@pytest.mark.parametrize("machine", MACHINES, ids=str)
def test_elementwise_code_reductions_products_and_attention(machine):
    program, given = lowered(machine.target_name), arguments()
    executable = Driven(machine, program, machine.backend(MathMode.EXACT).source(program))
    expected = every_kind(*given)
    *exact, attended = outputs(program, [*given, *map(np.zeros_like, expected)], executable, 2)
    for actual, wanted in zip(exact, expected[:-1], strict=True):
        assert_same_bits(actual, wanted)
    precise = lc.kernels.attention.__wrapped__(*(x.astype(float) for x in given[-3:]), causal=True)
    # Each result is a mean of values of about 1, so its error is absolute.
    np.testing.assert_allclose(attended, precise, rtol=0, atol=2e-6)
