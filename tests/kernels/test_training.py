"""The gradients of the library's kernels, against PyTorch's of the same formulas."""

import numpy as np
import pytest

from loopcast import kernels
from support.tools import require_module

torch = require_module("torch")
functional = torch.nn.functional
exhaustive = pytest.mark.exhaustive


def scores_of(q, k, scale=None):
    k = k.repeat_interleave(q.shape[-3] // k.shape[-3], -3)
    return q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)


def weighted(scores, v, window=None):
    if window is not None:
        age = torch.arange(scores.shape[-2])[:, None] - torch.arange(scores.shape[-1])
        scores = scores.masked_fill((age < 0) | (age >= window), -np.inf)
    return scores.softmax(-1) @ v.repeat_interleave(scores.shape[-3] // v.shape[-3], -3)


def with_lse(q, k, v, mask, scale):
    scores = scores_of(q, k, scale) + mask
    return weighted(scores, v) + scores.logsumexp(-1)[..., None]


def ours_with_lse(q, k, v, mask, scale):
    out, lse = kernels.attention(q, k, v, mask, scale=scale, return_lse=True)
    return out + lse[..., None]


def scanned(x, delta, a, b, c):
    state, rows = 0, []
    for t in range(x.shape[1]):
        step = delta[:, t, :, None]
        state = (step * a).exp() * state + step * x[:, t, :, None] * b[:, t, None]
        rows.append((state * c[:, t, None]).sum(-1))
    return torch.stack(rows, 1)


def paged(q, keys, values):
    def one(b, cache):
        return cache[PAGES[b]].transpose(0, 1).flatten(1, 2)[:, : LENGTHS[b]]

    rows = [weighted(scores_of(q[b, :, None], one(b, keys)), one(b, values)) for b in range(2)]
    return torch.stack(rows)[:, :, 0]


def unpacked(scales):
    nibbles = torch.stack([PACKED & 15, PACKED >> 4], -1).flatten(1).to(scales.dtype)
    return (nibbles - 8) * scales.repeat_interleave(8, 1)


QKV = [(4, 70, 8), (2, 70, 8), (2, 70, 5)]
KEEP = (torch.arange(70)[:, None] + torch.arange(70)) % 3 > 0
LABELS, STARTS = torch.tensor([3, -100, 0, 2500, 7]), torch.tensor([0, 9, 9, 20])
PAGES, LENGTHS = torch.tensor([[2, 0], [1, 2]]), torch.tensor([7, 5])
INT8 = (torch.arange(96).view(6, 16) % 23 - 11).to(torch.int8)
PACKED = (torch.arange(48).view(6, 8) * 37).to(torch.uint8)

# By name: a call of the kernel, its formula, and the shapes of the floats.
CASES = {
    "matmul": (kernels.matmul, torch.matmul, [(2, 20, 17), (17, 19)]),
    "attention": (
        lambda q, k, v: kernels.attention(q, k, v, causal=True),
        lambda q, k, v: weighted(scores_of(q, k), v, 70),
        QKV,
    ),
    "attention_kept": (
        lambda q, k, v: kernels.attention(q, k, v, KEEP),
        lambda q, k, v: weighted(scores_of(q, k).masked_fill(~KEEP, -np.inf), v),
        QKV,
    ),
    "attention_bias": (ours_with_lse, with_lse, [*QKV, (4, 1, 70), ()]),
    "window_attention": (
        lambda q, k, v, scale: kernels.window_attention(q, k, v, 9, scale=scale),
        lambda q, k, v, scale: weighted(scores_of(q, k, scale), v, 9),
        [*QKV, ()],
    ),
    "paged_attention": (
        lambda q, keys, values: kernels.paged_attention(q, keys, values, PAGES, LENGTHS),
        paged,
        [(2, 4, 8), (3, 2, 4, 8), (3, 2, 4, 8)],
    ),
    "softmax": (kernels.softmax, lambda x: x.softmax(-1), [(3, 4, 19)]),
    "layer_norm": (
        kernels.layer_norm,
        lambda x, w, b: functional.layer_norm(x, w.shape, w, b),
        [(3, 4, 19), (19,), (19,)],
    ),
    "rms_norm": (
        kernels.rms_norm,
        lambda x, w: functional.rms_norm(x, w.shape, w, 1e-6),
        [(12, 19), (19,)],
    ),
    "cross_entropy": (
        lambda x: kernels.cross_entropy(x, LABELS),
        lambda x: functional.cross_entropy(x, LABELS),
        [(5, 2600)],
    ),
    "linear_cross_entropy": (
        lambda x, w: kernels.linear_cross_entropy(x, w, LABELS),
        lambda x, w: functional.cross_entropy(x @ w.T, LABELS),
        [(5, 6), (2600, 6)],
    ),
    "top_k": (lambda x: kernels.top_k(x, 1)[0], lambda x: x.topk(1)[0], [(3, 30)]),
    "grouped_matmul": (
        lambda x, w: kernels.grouped_matmul(x, w, STARTS),
        lambda x, w: torch.cat([x[:9] @ w[0], x[9:] @ w[2]]),
        [(20, 7), (3, 7, 18)],
    ),
    "selective_scan": (
        lambda x, delta, *others: kernels.selective_scan(x, delta / 8, *others),
        lambda x, delta, *others: scanned(x, delta / 8, *others),
        [(2, 9, 20), (2, 9, 20), (20, 4), (2, 9, 4), (2, 9, 4)],
    ),
    "linear_weight_only": (
        lambda x, scale, bias: kernels.linear_weight_only(x, INT8, scale, bias),
        lambda x, scale, bias: x @ INT8.to(x.dtype).T * scale + bias,
        [(5, 16), (6,), (6,)],
    ),
    "matvec_int4": (
        lambda scales, x: kernels.matvec_int4(PACKED, scales, x),
        lambda scales, x: unpacked(scales) @ x,
        [(6, 2), (16,)],
    ),
}


def check(name, dtype, tolerance, compiler=lambda function: function):
    kernel, formula, shapes = CASES[name]
    torch.manual_seed(0)
    leaves = [torch.randn(shape).to(dtype).requires_grad_() for shape in shapes]
    wide = [x.detach().double().requires_grad_() for x in leaves]
    ours, theirs = compiler(kernel)(*leaves), formula(*wide)
    seed = torch.randn(ours.shape).to(ours.dtype)
    found = torch.autograd.grad(ours, leaves, seed)
    for x, y in zip(found, torch.autograd.grad(theirs, wide, seed.double()), strict=True):
        assert (x - y).abs().max() <= tolerance * y.abs().max()


def cases(*quick):
    return [x if x in quick else pytest.param(x, marks=exhaustive) for x in CASES]


@pytest.mark.parametrize(
    "name",
    cases(
        "attention_bias", "window_attention", "layer_norm", "linear_cross_entropy", "grouped_matmul"
    ),
)
@pytest.mark.one_in(3)
def test_gradients(name):
    check(name, torch.float64, 1e-12)


@exhaustive
@pytest.mark.parametrize("name", CASES)
def test_gradients_of_bfloat16(name):
    check(name, torch.bfloat16, 0.03)


@pytest.mark.parametrize("name", cases("linear_cross_entropy"))
def test_gradients_in_a_compiled_model(name):
    def compiler(kernel):
        torch.compiler.reset()
        return torch.compile(kernel, backend="loopcast", fullgraph=True, dynamic=True)

    check(name, torch.float64, 1e-12, compiler)
