"""How many kernels and temporaries a function becomes."""

import re

import numpy as np
import pytest

import loopcast as lc


def lowered(function, *shapes):
    return lc.jit(function).lower(*(np.empty(shape, np.float32) for shape in shapes))


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def layer_norm(x, w):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * w


def momentum(p, g, m):
    m[...] = 0.9 * m + g
    p -= 0.1 * m


def smooth(x):
    for _ in range(6):
        x = (x[:-2] + x[1:-1] + x[2:]) / 3
    return x


def shift(x):
    x[1:] += x[:-1]


ROWS = (512, 1024)


@pytest.mark.parametrize(
    ("function", "shapes", "kernels", "temporaries"),
    [
        (softmax, [ROWS], 1, 0),
        (softmax, [(4, 8, 64, 100)], 1, 0),
        (softmax, [(1, 1000)], 1, 0),
        (layer_norm, [ROWS, 1024], 1, 0),
        (lambda x: softmax(x.reshape(512, 8, -1)).reshape(x.shape), [ROWS], 1, 0),
        (momentum, [ROWS] * 3, 1, 0),
        (lambda x: (x.min(1), x.max(1), x * 2), [ROWS], 1, 0),
        (lambda x: np.concatenate([-x[:, 9:], x[:, :9]], 1) * x, [ROWS], 1, 0),
        (lambda p, c: ((p[:, None] - c) ** 2).sum(-1).argmin(-1), [(9000, 8), (64, 8)], 1, 0),
        # Each of these would do more work, or less of it in parallel, as one kernel.
        (lambda x: x - x.mean(0), [ROWS], 2, 1),
        (lambda x: x / x.sum(), [ROWS], 2, 1),
        (lambda x, w: x * np.exp(w), [ROWS, 1024], 2, 1),
        (shift, [ROWS], 2, 1),
    ],
)
def test_kernels_and_temporaries(function, shapes, kernels, temporaries):
    text = lowered(function, *shapes).stage("ir")
    counts = [len(re.findall(rf"^  {word} ", text, re.M)) for word in ("kernel", "temp")]
    assert counts == [kernels, temporaries], text


def test_a_chain_of_stencils_is_not_recomputed_without_end():
    assert lowered(smooth, 100_000).stage("ir").count("load") <= 6 * 5


def test_temporaries_are_reused():
    def function(x):
        for _ in range(8):
            x = np.cumsum(x, 0).T
        return x

    size = re.search(r"workspace: u8\[(\d+)\]", lowered(function, (512, 512)).stage("plan_memory"))
    assert int(size[1]) <= 2 * 512 * 512 * 4


def test_a_long_chain_needs_no_recursion():
    def function(x):
        for _ in range(1500):
            x = x * 0.5 + 1
        return x

    x = np.ones(3, np.float32)
    np.testing.assert_array_equal(lc.jit(function, backend="reference")(x), function(x))


def test_the_graphs_text():
    def function(x, labels):
        picked = x[:, labels]
        picked[0] = 1
        return picked.sum(0) * 2.5

    text = lc.jit(function).lower(np.empty((2, 3), "f2"), np.empty(4, "i8")).stage("graph")
    lines = [line.strip() for line in text.splitlines()]
    assert lines[:4] == ["graph function(", "x: f16[2, 3],", "labels: i64[4],", ") {"]
    assert sum(bool(re.fullmatch(r"check t\d in 3 axis 1", line)) for line in lines) == 2
    assert any(
        re.fullmatch(r"picked: f16\[2, 4\] = gather \(i, j\) -> x\[i, t\d\[i, j\]\]", s)
        for s in lines
    )
    assert any(re.fullmatch(r"t\d+: f16\[4\] = mul\(t\d+, 2.5\)", s) for s in lines)


@pytest.mark.parametrize(
    "rows", [lambda x: x.reshape(8 * 64, 64), lambda x: x.transpose(0, 2, 1, 3).reshape(128, 256)]
)
def test_a_product_does_not_gather_a_reshaped_operand(rows):
    depth = rows(np.empty(shape := (2, 4, 64, 64))).shape[1]
    source = lowered(lambda x, w: rows(x * 2) @ w, shape, (depth, 96)).source
    assert "gather<" not in source


def test_a_long_chain_is_cut_into_kernels():
    def chain(x):
        for step in tuple(range(300)):
            x = x * 0.5 + step
        return x

    x = np.arange(5.0)
    assert lc.jit(chain).lower(x).stage("ir").count("  kernel ") == 3
    assert np.array_equal(lc.jit(chain, backend="reference")(x), chain(x))


def test_differences_along_both_axes_of_a_square_are_not_fused_crosswise():
    found = lowered(lambda x: (np.diff(x, axis=0), np.diff(x, axis=1)), (256, 256))
    assert found.stage("logical").count("kernel ") == 2
    assert "shuffle" not in found.stage("block_for_cpu")
