"""`scan` and `flex_attention`, whose functions are compiled into their kernels."""

import pytest
import torch
from torch._higher_order_ops.scan import scan
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import loopcast.torch

from .harness import agrees, on_both_backends, trains_alike

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")


def recur(first, xs, weight):
    def step(carried, x):
        a, b = carried
        return (torch.tanh(b @ weight + x), a.clone()), a.sum(-1)

    (a, b), sums = scan(step, (first, first * 2), xs)
    return (a + b).sum(-1) + sums


@on_both_backends
def test_a_scan_carries_its_state(backend):
    agrees(recur, torch.randn(2, 4), torch.randn(20, 2, 4), torch.randn(4, 4), backend=backend)


def test_a_scan_has_gradients():
    def filtered(first, xs):
        return scan(lambda state, x: (torch.tanh(state * x), state * 2 + x), first, xs)[1]

    trains_alike(filtered, torch.randn(4), torch.randn(3, 4))


def test_a_scan_whose_body_needs_aten_is_left_to_it():
    def medians(xs):
        return scan(lambda total, x: (total + x, x.median()), torch.zeros(3), xs)[1]

    with loopcast.torch.report() as report:
        agrees(medians, torch.randn(4, 3), fallback=True)
    assert [call.operator for call in report.aten_calls] == ["scan"]


@pytest.mark.parametrize(("backend", "length"), [("cpp", 260), ("triton-interpret", 20)])
def test_flex_attention_with_a_score_function_and_a_mask(backend, length):
    slopes, documents = torch.rand(2) / 8, torch.arange(length) // 90

    def score(x, batch, head, query, key):
        return torch.tanh(x / 5) * 5 + slopes[head] * (key - query)

    def mask(batch, head, query, key):
        # It hides the whole of the first row.
        return (query > key) & (documents[query] == documents[key])

    def attend(q, k, v):
        return flex_attention(q, k, v, score, blocks, enable_gqa=True, return_lse=True)

    blocks = create_block_mask(mask, None, None, length, length, device="cpu")
    q, k, v = (torch.randn(1, heads, length, 16) for heads in (2, 1, 1))
    agrees(attend, q, k, v, backend=backend)
