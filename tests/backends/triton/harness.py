"""Takes IR text through the Triton back end, beside the reference interpreter."""

import functools

import ml_dtypes
import numpy as np
import pytest

from loopcast.backends.reference.interpreter import interpret
from loopcast.backends.triton import TritonInterpreterBackend, compile_for
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.parser import parse
from loopcast.codegen.options import MathMode
from loopcast.codegen.pipeline import run_passes


class Lowered:
    def __init__(self, program, math=MathMode.EXACT):
        self.backend = TritonInterpreterBackend(math)
        self.logical = parse(program) if isinstance(program, str) else program
        self.program = run_passes(self.logical, self.backend.passes)
        self.source = self.backend.source(self.program)

    @functools.cached_property
    def executable(self):
        return self.backend.build(self.program, self.source, cache=None)

    def workspace(self, arguments):
        """The arguments that follow the program's own."""
        if self.program.workspace is None:
            return []
        given = dict(zip(self.program.params, arguments, strict=True))
        return [np.full(self.program.workspace.count.evaluate(given.get), 0xFF, np.uint8)]

    def run(self, *arguments):
        return self.executable([*arguments, *self.workspace(arguments)])

    def both(self, *arguments):
        """For each written buffer: what Triton leaves in it, and what the reference does."""
        written = [
            isinstance(p, ir.Buffer) and p.role is not ir.Role.IN for p in self.logical.params
        ]
        copies = [a.copy() if w else a for a, w in zip(arguments, written, strict=True)]
        assert self.run(*arguments) == interpret(self.logical, copies)
        return [(a, b) for a, b, w in zip(arguments, copies, written, strict=True) if w]

    def check(self, *arguments):
        for actual, expected in self.both(*arguments):
            assert_same_bits(actual, expected)

    def compile(self, **options):
        kernels = compile_for(self.program, self.source, self.backend.target, **options)
        assert len(kernels) == len(self.program.kernels) > 0
        for kernel in kernels.values():
            assert kernel.asm["cubin"].startswith(b"\x7fELF")
            # The compiler does not check this; the driver does, at load time.
            assert kernel.metadata.shared <= self.backend.target.shared_bytes
        return list(kernels.values())

    def ptx(self, **options):
        return "\n".join(kernel.asm["ptx"] for kernel in self.compile(**options))


def program(parameters, body):
    return f"loopcast 1 logical\nprogram main({parameters}) {{\n{body}\n}}\n"


def kernel(parameters, body):
    return program(parameters, f"kernel main {{\n{body}\n}}")


def sampled(cases, default):
    """Parameters of a test, of which those outside `default` run only in the exhaustive suite."""
    return [
        pytest.param(case, id=str(case), marks=() if case in default else pytest.mark.exhaustive)
        for case in cases
    ]


def is_float(array):
    return array.dtype.kind not in "biu"


def assert_same_bits(actual, expected, label=""):
    """But for the payloads of NaNs."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    bits = f"u{actual.itemsize}"
    same = actual.view(bits) == expected.view(bits)
    if is_float(actual):
        same |= np.isnan(actual) & np.isnan(expected)
    assert same.all(), f"{label}: {actual[~same][:5]} for {expected[~same][:5]}"


def assert_within_ulps(actual, expected, ulps, label=""):
    ordinary = np.isfinite(expected) & (expected != 0)
    assert_same_bits(actual[~ordinary], expected[~ordinary], label)
    bits = f"i{actual.itemsize}"
    distance = np.abs(actual.view(bits).astype(object) - expected.view(bits).astype(object))
    assert distance[ordinary].max(initial=0) <= ulps, label


def special_values(dtype):
    if dtype.is_bool:
        return np.array([False, True])
    if dtype.is_integer:
        small = [0, 1, 2, 3, 7, -1, -2, -7, dtype.bits - 1, dtype.bits, 100]
        edges = [dtype.lowest, dtype.lowest + 1, dtype.highest - 1, dtype.highest]
        return np.array([dtype.round(n) for n in small + edges], dtype.numpy)
    info = ml_dtypes.finfo(dtype.numpy)
    edges = [info.smallest_subnormal, info.smallest_normal, info.max, np.inf]
    sizes = np.array([0, 0.1, 0.5, 1, 1.5, 2.5, 3, 1000, *map(float, edges)])
    return np.concatenate([sizes, -sizes, [np.nan]]).astype(dtype.numpy)


def random_values(dtype, shape, seed=0):
    """Any bits for an integer, and moderate sizes for a float."""
    rng = np.random.default_rng(seed)
    if dtype.is_float:
        return rng.normal(0, 2, shape).astype(dtype.numpy)
    return rng.integers(dtype.lowest, dtype.highest, shape, dtype.numpy, endpoint=True)
