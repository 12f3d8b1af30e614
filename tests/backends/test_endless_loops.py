"""A loop that may never end stays, though nothing uses its results.

tests/runtime/test_signals.py runs such loops. Here are the builds that nothing could stop.
"""

import re

import numpy as np
import pytest

import loopcast as lc
from loopcast.backends.cpp import CppBackend
from loopcast.backends.cpu.pipeline import cpu_passes
from loopcast.backends.triton import TritonBackend, compile_for
from loopcast.codegen.ir.parser import parse
from loopcast.codegen.options import MathMode
from loopcast.codegen.pipeline import run_passes


def falls_to_one(x):
    for i in lc.parallel(2):
        n = x[i]
        while n != 1:
            n = n * n % 1000
    return True


def logical():
    return parse(lc.kernel(falls_to_one).lower(np.zeros(2, int), backend="cpp").stage("logical"))


def jumps_back(assembly):
    return re.search(r"(?ms)^([.$]\w+):.*\s(j\w+|b\w*|bra\.uni)\s+\1\b", assembly)


def test_the_compiler_keeps_it_in_an_exported_library():
    backend = CppBackend()
    program = run_passes(logical(), cpu_passes(backend.target, MathMode.EXACT, is_in_python=False))
    assert jumps_back(backend.assembly(program, backend.source(program)))


@pytest.mark.exhaustive
def test_triton_keeps_it():
    backend = TritonBackend()
    program = run_passes(logical(), backend.passes)
    kernels = compile_for(program, backend.source(program), backend.target)
    assert any(jumps_back(kernel.asm["ptx"]) for kernel in kernels.values())
