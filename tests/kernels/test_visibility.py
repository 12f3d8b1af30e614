"""Attention skips the blocks that its mask hides, and only those."""

import numpy as np
import pytest

import loopcast as lc
from support.tools import require_module

from .harness import arrays, assert_close, in_turns, on, quietly, wide

LENGTH = 300
AGE = np.arange(LENGTH)[:, None] - np.arange(LENGTH)
MASKS = {
    "causal": AGE >= 0,
    "window": abs(AGE) < 20,
    "holes": (AGE >= 0) & ((AGE < 9) | (np.arange(LENGTH) < 2)),
    "padding": np.arange(LENGTH) < np.array([70, 300])[:, None, None],
    "empty_rows": (AGE >= 0) & (np.arange(LENGTH) > 100),
}
BACKENDS = ["llvm", "cpp", "triton-interpret"]


def softmax_times(scores, v):
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def filled(q, k, v, keep, fill):
    return softmax_times(np.where(keep, q @ k.mT / 4, fill), v)


def added(q, k, v, bias):
    return softmax_times(q @ k.mT / 4 + bias, v)


def operands():
    return arrays("f32", *[(2, LENGTH, 16)] * 3)


@in_turns("backend name", list(MASKS), BACKENDS, each=2, default=2)
@pytest.mark.one_in(2)
def test_written_masks(backend, name):
    keep, given = MASKS[name], operands()
    for fill in (-np.inf, -1e9):
        exact = quietly(filled, *map(wide, given), keep, fill)
        assert_close(lc.jit(filled, backend=backend)(*given, keep, fill), exact, "f32")


def test_a_mild_fill_hides_nothing():
    q, k, v = operands()
    v[:, -1] = np.nan
    assert np.isnan(lc.jit(filled)(q, k, v, MASKS["causal"], -30.0)).all()


def test_scores_that_outweigh_their_mask_are_kept():
    q, k, v = operands()
    bias = np.where(AGE >= 0, 0, -1e4).astype(np.float32)
    q[:, 5], k[:, 290] = 100, 100
    out = lc.jit(added)(q, k, v, bias)
    np.testing.assert_allclose(out[:, 5], v[:, 290], rtol=1e-6)


@pytest.mark.parametrize("way", ["indices", "added", "library"])
@pytest.mark.one_in(3)
def test_hidden_values_are_not_read(way):
    def by_indices(q, k, v):
        line = np.arange(LENGTH)
        return filled(q, k, v, abs(line[:, None] - line) < 20, -np.inf)

    q, k, v = operands()
    bias = np.where(MASKS["window"], 0, np.finfo(np.float32).min).astype(np.float32)
    exact = added(*map(wide, (q, k, v)), bias)
    v[:, -1] = np.nan
    function, more = {
        "indices": (by_indices, []),
        "added": (added, [bias]),
        "library": (lc.kernels.attention, [MASKS["window"]]),
    }[way]
    assert_close(lc.jit(function)(q, k, v, *more)[:, :64], exact[:, :64], "f32")


@in_turns("backend name", ["holes", "padding"], BACKENDS, each=2, default=1)
def test_gradients(backend, name):
    given, [grad] = operands(), arrays("f32", (2, LENGTH, 16), seed=1)
    out, lse = on(backend, "attention")(*given, MASKS[name], return_lse=True)
    arguments = grad, *given, out, lse, MASKS[name]
    exact = quietly(lc.kernels.attention_backward.__wrapped__, *map(wide, arguments))
    for pair in zip(on(backend, "attention_backward")(*arguments), exact, strict=True):
        assert_close(*pair, "f32")


def test_under_torch_compile():
    torch = require_module("torch")
    attend = torch.nn.functional.scaled_dot_product_attention
    q, k, v = (torch.from_numpy(x)[None] for x in operands())
    mask = torch.from_numpy(MASKS["empty_rows"])
    exact = attend(q, k, v, mask)
    v[..., -1, :] = torch.nan
    out = torch.compile(lambda *given: attend(*given), backend="loopcast")(q, k, v, mask)
    torch.testing.assert_close(out[..., 128:256, :], exact[..., 128:256, :])
