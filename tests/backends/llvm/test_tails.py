"""A row's last register, when it has one lane and its values are narrowed as they are stored."""

import numpy as np
import pytest

import loopcast as lc
from support.tools import sampled

from ...kernels.harness import DTYPES, use_target

PAIRS = [
    ("f32", "bf16"),
    ("i32", "i16"),
    ("i32", "i8"),
    ("i16", "i8"),
    ("i64", "i32"),
    ("i64", "u8"),
]


def narrowed(x, out):
    out[...] = (x * 3 // 2).astype(out.dtype)


@pytest.mark.parametrize(["wide", "narrow"], sampled(PAIRS, lambda *pair: pair in PAIRS[:2]))
@pytest.mark.parametrize("target", ["avx512", "avx2"])
def test_the_neighbours_are_left_alone(monkeypatch, target, wide, narrow):
    use_target(monkeypatch, target)
    x = (np.arange(8 * 129).reshape(8, 129) % 50).astype(DTYPES[wide])
    ours, theirs = np.full((2, 8, 140), 77, DTYPES[narrow])
    lc.jit(narrowed, backend="llvm")(x, ours[:, :129])
    narrowed(x, theirs[:, :129])
    np.testing.assert_array_equal(ours, theirs)
