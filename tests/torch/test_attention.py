"""Attention and dropout, in inference and in training."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional

import loopcast.torch
from loopcast.backends.triton import compile_for
from loopcast.codegen.ir.parser import parse
from loopcast.codegen.targets import GPU_TARGETS
from support.tools import sampled

from .harness import agrees, assert_same, compiled, saved_sizes, trains_alike, with_gradients

sdpa = functional.scaled_dot_product_attention
QUERIES, KEYS = 17, 19
# The first query sees no key.
KEEP = torch.ones(QUERIES, KEYS, dtype=torch.bool).tril(-1)


def operands():
    return torch.randn(1, 2, QUERIES, 4), *torch.randn(2, 1, 2, KEYS, 4)


FORMS = {
    "masked": lambda q, k, v: sdpa(q, k, v, KEEP),
    "causal and grouped": lambda q, k, v: sdpa(
        q, k[:, :1], v[:, :1], is_causal=True, enable_gqa=True
    ),
    "one query": lambda q, k, v: sdpa(q[:, :, :1], k, v, scale=0.3),
    "three dimensions": lambda q, k, v: sdpa(q[0], k[0], v[0]),
    "finite fill": lambda q, k, v: (q @ k.mT * 0.5).masked_fill(~KEEP, -1e9).softmax(-1) @ v,
    "where": lambda q, k, v: torch.matmul(
        functional.softmax(torch.where(KEEP, 0.5 * torch.matmul(q, k.mT), -1e4), dim=-1), v
    ),
}


@pytest.mark.parametrize(
    ("form", "backend"),
    sampled(
        [(form, backend) for form in FORMS for backend in ("reference", "cpp", "triton-interpret")],
        lambda form, backend: backend == "reference" and form not in ("where", "three dimensions"),
    ),
)
def test_the_scores_are_never_saved(form, backend):
    trains_alike(FORMS[form], *operands(), backend=backend)
    assert max(saved_sizes(compiled(FORMS[form], backend=backend), *operands())) <= KEEP.numel()


def test_a_bias_gets_its_gradient():
    trains_alike(lambda *args: sdpa(*args), *operands(), torch.randn(2, 1, KEYS))


def test_the_result_has_eagers_strides():
    q, k, v = torch.randn(3, 2, 5, 3, 4).transpose(2, 3)
    assert agrees(lambda *args: sdpa(*args), q, k, v).stride() == sdpa(q, k, v).stride()


def scaled_by_key(q, k, v):
    return (q @ k.mT * k[..., 0].unsqueeze(-2)).softmax(-1) @ v


def returning_weights(q, k, v):
    weights = (q @ k.mT).softmax(-1)
    return weights @ v, weights


def updating_a_query(q, k, v):
    q = q.clone()
    scores = q @ k.mT
    q.zero_()
    return scores.softmax(-1) @ v + q


def test_the_result_may_be_updated_in_place():
    trains_alike(lambda q, k, v: ((q @ k.mT).softmax(-1) @ v).mul_(2), *operands())


@pytest.mark.parametrize("function", [scaled_by_key, returning_weights, updating_a_query])
def test_what_the_pattern_does_not_take_is_still_right(function):
    agrees(function, *operands())


@pytest.mark.parametrize("random", ["fused", "eager"])
def test_attention_inside_torchs_own_layer(random):
    def function(x):
        return layer(x, x, x, need_weights=False)[0]

    layer, x = nn.MultiheadAttention(4, 2), torch.randn(KEYS, 1, 4)
    trains_alike(function, x, random=random)
    if random == "fused":
        layer.dropout = 0.5
        assert max(saved_sizes(compiled(function), x)) < KEYS * KEYS


@pytest.mark.parametrize(
    ("backend", "is_whole"),
    sampled(
        [(b, w) for b in ("reference", "cpp", "triton-interpret") for w in (True, False)],
        lambda backend, is_whole: backend == "reference",
    ),
)
def test_dropped_weights_are_dropped_in_the_backward_too(backend, is_whole):
    def attention(q, k, v, kept=None):
        if kept is None and is_whole:
            return sdpa(q, k, v, dropout_p=0.25)
        weights = (q @ k.mT / 2).softmax(-1)
        return (functional.dropout(weights, 0.25) if kept is None else weights * kept / 0.75) @ v

    q, k, _ = operands()
    # With these values, the result is the weights.
    v = torch.eye(KEYS).repeat(1, 2, 1, 1)
    got = with_gradients(compiled(attention, backend=backend), q, k, v)
    kept = got[0] != 0
    assert 0.65 < kept.float().mean() < 0.85 and not torch.equal(kept[0, 0], kept[0, 1])
    assert_same(got, with_gradients(lambda *args: attention(*args, kept), q, k, v))


@pytest.mark.exhaustive
def test_training_attention_compiles_for_a_gpu(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    function = compiled(lambda *args: sdpa(*args, None, 0.1, True), backend="triton-interpret")
    with loopcast.torch.report() as report:
        with_gradients(function, *torch.randn(3, 1, 2, 128, 64).half())
    target = GPU_TARGETS["sm_90"]
    for region in report.regions:
        assert "tl.dot" in region.source
        program = parse(region.stage(region.stages[-2]))
        for kernel in compile_for(program, region.source, target).values():
            assert kernel.metadata.shared <= target.shared_bytes


def test_a_checkpoint_drops_the_same_weights_again():
    def attention(q, k, v):
        return sdpa(q, k, v, dropout_p=0.5)

    def checkpointed(*args):
        return torch.utils.checkpoint.checkpoint(attention, *args, use_reentrant=False)

    args, results = operands(), []
    for function in (attention, checkpointed):
        torch.manual_seed(5)
        results.append(with_gradients(compiled(function, fallback=True), *args))
    assert_same(*results)


def test_fused_dropout_follows_the_seed():
    function, x = compiled(lambda x: functional.dropout(x, 0.3), backend="cpp"), torch.ones(99, 99)
    torch.manual_seed(3)
    first, second = function(x), function(x)
    torch.manual_seed(3)
    assert torch.equal(function(x), first) and not torch.equal(first, second)
    assert first.unique().tolist() == pytest.approx([0, 1 / 0.7])
    assert abs((first == 0).float().mean() - 0.3) < 5 * math.sqrt(0.3 * 0.7 / x.numel())


def test_eagers_random_numbers_can_be_had():
    def function(q, k, v):
        return functional.dropout(sdpa(q, k, v, dropout_p=0.2), 0.5) + torch.rand_like(q)

    args, results = operands(), []
    for each in (function, compiled(function, random="eager", fallback=True)):
        torch.manual_seed(5)
        results.append(with_gradients(each, *args))
    assert_same(*results)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bool], ids=str)
def test_two_biases_do_not_meet_in_their_own_dtype(dtype):
    bias = (torch.randn(QUERIES, KEYS) > 0).to(dtype)
    bias[2] = -65504
    agrees(
        lambda q, k, v: (q @ k.mT + bias + bias).softmax(-1) @ v, *(x.round() for x in operands())
    )


def test_keys_and_values_in_groups_of_different_sizes():
    args = torch.randn(2, 4, 6, 4), torch.randn(2, 1, 5, 4), torch.randn(2, 2, 5, 4)
    trains_alike(lambda *args: sdpa(*args, enable_gqa=True), *args, fallback=True)


@pytest.mark.parametrize("update", [lambda q: functional.relu(q, 1), torch.relu_])
def test_an_operand_that_is_updated_on_the_way(update):
    def attention(q, k, v):
        scores = (q := q * 2) @ k.mT
        update(q)
        return scores.softmax(-1) @ v

    agrees(attention, *operands())


def test_operands_that_were_updated_before_the_call_are_not_copied():
    with loopcast.torch.report() as report:
        with_gradients(compiled(sdpa), *(x.mul_(2) for x in operands()))
    assert sum(report.regions.values()) == 2


def assign(x):
    x[0] = 1.0


@pytest.mark.parametrize("update", [lambda x: x.mul_(0.5), assign])
def test_a_bias_that_is_updated_afterwards(update):
    def attention(q, k, v, bias):
        out = (q @ k.mT + (bias := bias.clone())).softmax(-1) @ v
        update(bias[1:])
        return out + bias[:, :4]

    trains_alike(attention, *operands(), torch.randn(QUERIES, KEYS))
