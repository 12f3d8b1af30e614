"""Flash attention and its gradients, against the formula in float64 PyTorch."""

import tracemalloc

import numpy as np
import pytest

import loopcast as lc
from support.tools import require_module, sampled
from support.values import assert_same_bits

from .harness import (
    BACKENDS,
    arrays,
    assert_close,
    fenced,
    for_sm_90,
    on,
    quietly,
    use_target,
    wide,
)

# The leading dimensions of q and of k; then queries, keys, depth and features.
SHAPES = {
    "ragged": ((2,), (2,), 70, 131, 24, 40),
    "matrices": ((), (), 140, 67, 17, 5),
    "grouped": ((2, 4), (2, 2), 19, 33, 8, 8),
    "one-head-shared": ((3,), (1,), 20, 20, 16, 16),
    "one-query": ((2,), (2,), 1, 70, 16, 16),
    "one-key": ((2,), (2,), 20, 1, 16, 16),
    "ones": ((1,), (1,), 1, 1, 1, 1),
    "no-queries": ((2,), (2,), 0, 5, 4, 4),
    "no-keys": ((2,), (2,), 5, 0, 4, 4),
    "no-batch": ((0, 2), (0, 2), 5, 5, 4, 4),
    "no-heads": ((0,), (0,), 5, 5, 4, 4),
    "no-features": ((2,), (2,), 5, 5, 4, 0),
}
CASES = [
    ("ragged", "f64", "boolean"),
    ("ragged", "f32", "causal"),
    ("grouped", "f16", "causal+additive"),
    ("grouped", "bf16", "causal+boolean"),
    ("matrices", "bf16", "additive"),
    ("matrices", "f32", "causal"),
    ("one-query", "f16", "boolean"),
    *((name, "f32", "plain") for name in list(SHAPES)[3:]),
]


def problem(sizes, dtype, kind):
    heads, shared, queries, keys, depth, features = sizes
    shapes = [(*heads, queries, depth), (*shared, keys, depth), (*shared, keys, features)]
    q, k, v, grad, mask = arrays(dtype, *shapes, (*heads, queries, features), (queries, keys))
    if "boolean" in kind:
        [mask] = arrays("bool", (*heads, 1, keys))
        mask[..., 0] = True
    options = {"causal": "causal" in kind, "scale": 0.3 if "additive" in kind else None}
    return grad, q, k, v, mask if "boolean" in kind or "additive" in kind else None, options


def formula(grad, q, k, v, mask, causal=False, scale=None):
    """The result, the log-sum-exp and the three gradients."""
    torch = require_module("torch")
    leaves = q, k, v = [torch.tensor(wide(x), requires_grad=True) for x in (q, k, v)]
    if q.ndim > 2 and k.shape[-3]:
        k, v = (x.repeat_interleave(q.shape[-3] // k.shape[-3], -3) for x in (k, v))
    scores = q @ k.mT * (scale or q.shape[-1] ** -0.5)
    if mask is not None:
        scores = scores + torch.tensor(
            np.where(mask, 0, -np.inf) if mask.dtype == bool else wide(mask)
        )
    if causal:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:]).tril() == 0, -np.inf)
    out = scores.softmax(-1) @ v
    gradients = torch.autograd.grad(out, leaves, torch.tensor(wide(grad)))
    return [x.detach().numpy() for x in (out, scores.logsumexp(-1), *gradients)]


def check(forward, backward, dtype, grad, q, k, v, mask, options):
    exact = formula(grad, q, k, v, mask, **options)
    out, lse = quietly(forward, q, k, v, mask, return_lse=True, **options)
    assert_close(out, exact[0], dtype)
    assert_close(lse, exact[1], "f64" if dtype == "f64" else "f32")
    if backward is not None:
        gradients = quietly(backward, grad, q, k, v, out, lse, mask, **options)
        for actual, expected in zip(gradients, exact[2:], strict=True):
            assert_close(actual, expected, dtype)


def both_on(backend, **options):
    return on(backend, "attention", **options), on(backend, "attention_backward", **options)


def is_default(backend, *case):
    """The C++ of a backward pass takes seconds to make, so one case stands for the rest."""
    number = CASES.index(case)
    return backend == (
        "cpp" if number == 1 else "triton-interpret" if number % 3 == 2 else "reference"
    )


MATRIX = [(backend, *case) for backend in BACKENDS for case in CASES]


@pytest.mark.parametrize(("backend", "shape", "dtype", "kind"), sampled(MATRIX, is_default))
@pytest.mark.one_in(2)
def test_forward_and_backward(backend, shape, dtype, kind):
    check(*both_on(backend), dtype, *problem(SHAPES[shape], dtype, kind))


@pytest.mark.parametrize(("shape", "dtype", "kind"), CASES)
def test_uncompiled(shape, dtype, kind):
    plain = [kernel.__wrapped__ for kernel in both_on("reference")]
    check(*plain, dtype, *problem(SHAPES[shape], dtype, kind))


@pytest.mark.exhaustive
@pytest.mark.parametrize(("target", "dtype"), [("avx2", "f16")])
def test_sizes_that_change_and_no_access_outside(monkeypatch, target, dtype):
    use_target(monkeypatch, target)
    kernels = both_on("cpp")
    for at_end, sizes in enumerate(
        [((4,), (2,), 150, 70, 9, 7), ((6,), (3,), 41, 290, 67, 70), ((6,), (2,), 7, 5, 3, 2)]
    ):
        *given, options = problem(sizes, dtype, "causal+additive")
        check(*kernels, dtype, *(fenced(x, at_end % 2) for x in given), options)


PADDED = [(backend, dtype) for backend in BACKENDS for dtype in ("float32", "float64")]


@pytest.mark.parametrize(("backend", "dtype"), sampled(PADDED, lambda b, _: b == "reference"))
def test_gradients_of_a_row_that_a_finite_mask_hides(backend, dtype):
    grad, q, k, v = arrays("f32", *[(2, 70, 8)] * 4)
    mask = np.zeros((70, 70), dtype)
    mask[-1] = -1e30
    check(*both_on(backend), "f32", grad, q, k, v, mask, {})


@pytest.mark.parametrize(["backend"], sampled(zip(BACKENDS), lambda name: name == "reference"))
def test_masked_rows_and_transposed_heads(backend):
    grad, q, k, v = (x.swapaxes(0, 1) for x in arrays("f32", *[(140, 2, 8)] * 4))
    mask = np.ones((140, 140), bool)
    # One row sees nothing, and one sees nothing until its last tile.
    mask[3], mask[5, :-1] = False, False
    check(on(backend, "attention"), None, "f32", grad, q, k, v, mask, {})


@pytest.mark.exhaustive
def test_the_bits_do_not_depend_on_threads():
    q, k, v = arrays("f32", *[(3, 300, 32)] * 3)
    first, *others = (on("cpp", "attention", threads=n)(q, k, v, causal=True) for n in (1, 2, 8))
    for other in others:
        assert_same_bits(other, first)


@pytest.mark.exhaustive
def test_the_scores_are_never_stored():
    q, k, v = arrays("f32", *[(20_000, 16)] * 3)
    kernel = on("cpp", "attention", threads=2)
    tracemalloc.start()
    try:
        out = kernel(q, k, v)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
    assert_close(out[-3:], formula(q[-3:], q[-3:], k, v, None)[0], "f32")


@pytest.mark.parametrize(
    ("words", "shapes"),
    [
        ("same rank", [(4, 8), (2, 4, 8), (2, 4, 8)]),
        ("same rank", [(8,), (8,), (8,)]),
        ("same depth", [(4, 8), (4, 7), (4, 8)]),
        ("depth of at least 1", [(4, 0), (4, 0), (4, 8)]),
        ("same heads and keys", [(4, 8), (4, 8), (5, 8)]),
        ("must divide", [(3, 4, 8), (2, 4, 8), (2, 4, 8)]),
        ("same batch", [(2, 2, 4, 8), (3, 2, 4, 8), (3, 2, 4, 8)]),
        ("broadcast", [(4, 8), (5, 8), (5, 8), (5, 4)]),
    ],
)
def test_bad_shapes(words, shapes):
    with pytest.raises(ValueError, match=words) as caught:
        lc.kernels.attention(*arrays("f32", *shapes))
    assert isinstance(caught.value, lc.LoopcastError)


def test_bad_types_and_leftovers_of_another_call():
    [x], [integers] = arrays("f32", (4, 4)), arrays("i8", (4, 4))
    for args in [(integers,) * 3, (x, x, integers), (x, wide(x), x), (x, x, x, integers)]:
        with pytest.raises(TypeError, match="astype"):
            lc.kernels.attention(*args)
    with pytest.raises(ValueError, match="forward pass"):
        lc.kernels.attention_backward(x, x, x, x, x, x)


GPU_CASES = [("f16", 64), ("bf16", 128), ("f32", 256), ("f64", 128), ("f16", 256), ("f16", 320)]


@pytest.mark.parametrize(("dtype", "depth"), sampled(GPU_CASES, lambda *case: case == GPU_CASES[0]))
def test_it_compiles_for_a_gpu(dtype, depth):
    grad, q, k, v, mask, options = problem(
        ((4,), (2,), 300, 520, depth, depth), dtype, "causal+boolean"
    )
    lse = np.zeros(q.shape[:-1], np.float64 if dtype == "f64" else np.float32)
    assert for_sm_90(lc.kernels.attention, q, k, v, mask, **options).count("tl.dot") >= 2
    source = for_sm_90(lc.kernels.attention_backward, grad, q, k, v, grad, lse, mask, **options)
    assert source.count("tl.dot") >= 7
