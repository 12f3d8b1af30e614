"""Small programs before and after one pass.

FOLDER/PASS.CASE.lcir holds a program, a dividing line, and what the pass makes of it on AVX2,
AMX or the GPU. To write the second halves afresh, run this file with LOOPCAST_UPDATE_GOLDEN=1.
"""

import math
import os
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from loopcast.backends.cpu.pools import Pool
from loopcast.backends.reference.interpreter import interpret
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.parser import parse
from loopcast.codegen.ir.printer import print_program
from loopcast.codegen.pipeline import run_passes
from support.pipelines import PIPELINES
from support.programs import outputs
from support.values import assert_same_bits

FILES = sorted(Path(__file__).parent.glob("*/*.lcir"))
EVERY_FILE = pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
DIVIDER = "\n# ---- becomes ----\n\n"


def before_and_after(path):
    name, case = path.stem.split(".")
    first = {"fast": "avx2-fast", "gpu": "gpu", "amx": "amx"}.get(case, "avx2")
    steps = PIPELINES[first] + PIPELINES["gpu"] + PIPELINES["scalar"]
    step = next(step for step in steps if step.name == name)
    before = parse(path.read_text().partition(DIVIDER)[0], path.name)
    return before, run_passes(before, [step])


@EVERY_FILE
def test_the_text_is_as_recorded(path):
    text = print_program(before_and_after(path)[1], positions=False)
    if os.environ.get("LOOPCAST_UPDATE_GOLDEN"):
        path.write_text(path.read_text().partition(DIVIDER)[0] + DIVIDER + text)
    assert text == path.read_text().partition(DIVIDER)[2]


def arguments_for(program, sizes):
    """Small multiples of 1/4, so that no regrouping or skipped rounding changes a bit."""
    rng, given, known = np.random.default_rng(0), iter(sizes), {}
    for param in program.params:
        if not isinstance(param, ir.Buffer):
            known[param] = next(given)
            continue
        numbers = rng.integers(-9, 10, 4 * math.prod(sizes) + 64)
        array = (numbers / 4 if param.dtype.is_float else numbers).astype(param.dtype.numpy)
        if param.shape is not None:
            shape = [size.evaluate(known.get) for size in param.shape]
            strides = [stride.evaluate(known.get) * array.itemsize for stride in param.strides]
            array = as_strided(array, shape, strides)
        known[param] = array
    return list(known.values())


def outputs_with_pools(program, arguments):
    def run(given):
        first = len(program.params) + (program.threads is not None)
        interpret(program, [*given[:first], *(Pool() for _ in program.pools), *given[first:]])

    return outputs(program, arguments, run)


@EVERY_FILE
def test_the_meaning_is_kept(path):
    before, after = before_and_after(path)
    stated = re.findall(r"# sizes: (.*)", path.read_text())
    for sizes in [(1, 1), (13, 37), *([int(n) for n in line.split(",")] for line in stated)]:
        arguments = arguments_for(before, sizes)
        pairs = zip(outputs_with_pools(after, arguments), outputs(before, arguments), strict=True)
        for actual, expected in pairs:
            assert_same_bits(actual, expected, f"at {sizes}")


def test_every_pass_has_a_golden_text_and_a_line_in_the_manual():
    names = {step.name for steps in PIPELINES.values() for step in steps}
    # These are `simplify`, `mask_divergence` and `bound_temporaries` again.
    repeated = {"simplify_loops", "mask_expansions", "bound_scratch"}
    assert names - repeated <= {p.stem.split(".")[0] for p in FILES}
    manual = (Path(__file__).parents[3] / "docs/internals/passes.md").read_text()
    assert [name for name in sorted(names) if f"`{name}`" not in manual] == []
