"""Gathers on the target that has a quick instruction for them."""

import numpy as np
import pytest

import loopcast as lc
from support.tools import sampled

from ...kernels.harness import arrays, fenced, use_target

DTYPES = ["f32", "f64", "i32", "i64", "u32", "u64"]


@pytest.mark.parametrize(["dtype"], sampled(zip(DTYPES), lambda name: name in ("f32", "u64")))
def test_the_instruction_reads_what_numpy_does(monkeypatch, dtype):
    use_target(monkeypatch, "amx")
    [table], places = arrays(dtype, 101), np.arange(-101, 101)[::-1]
    compiled = lc.jit(lambda table, places: table[places])
    assert "gatherdiv" in compiled.lower(table, places).source
    for given in (table, table[::-3].repeat(3)[::-1]):
        for at_end in (False, True):
            np.testing.assert_array_equal(compiled(fenced(given, at_end), places), given[places])
