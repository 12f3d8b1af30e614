"""Attention that is written by hand: where it becomes the flash kernel, and where it must not."""

import math

import numpy as np
import pytest

import loopcast as lc

from .harness import BACKENDS, arrays, assert_close, for_sm_90, in_turns, quietly, wide

HEADS, QUERIES, KEYS, DEPTH = 2, 20, 20, 20


def softmax(s, axis=-1):
    e = np.exp(s - s.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def check(function, args, is_fused, backend="cpp"):
    compiled = lc.jit(function, backend=backend)
    assert ("call attend(" in compiled.lower(*args).stage("apply_patterns")) == is_fused
    check_results(compiled, args)


def check_results(compiled, args):
    def results(function, convert=lambda x: x):
        given = [convert(x.copy("K") if isinstance(x, np.ndarray) else x) for x in args]
        result = quietly(function, *given)
        return result if isinstance(result, tuple) else (result,)

    plain = compiled.__wrapped__
    for actual, like, exact in zip(
        results(compiled), results(plain), results(plain, wide), strict=True
    ):
        assert actual.dtype == like.dtype
        # A float64 scale widens the result, but the scores were still made in the operands' dtype.
        narrowest = min(args[0].dtype, like.dtype, key=lambda dtype: dtype.itemsize)
        assert_close(actual.astype(narrowest), exact, narrowest)


def qkv(dtype="f32", heads=(HEADS,)):
    """The sizes are equal, so that no mistaken axis gives itself away by its length."""
    return arrays(dtype, (*heads, QUERIES, DEPTH), (*heads, KEYS, DEPTH), (*heads, KEYS, DEPTH))


def in_place(q, k, v):
    s = q @ k.swapaxes(-1, -2)
    s *= 0.25
    s -= s.max(-1, keepdims=True)
    np.exp(s, out=s)
    s /= s.sum(-1, keepdims=True)
    return s @ v


def divided_after(q, k, v):
    s = np.matmul(q, k.transpose(0, 2, 1)) / 4
    e = np.exp(s - np.max(s, axis=-1)[..., None])
    return (e @ v) / np.sum(e, axis=-1)[..., None]


def by_reciprocal(q, k, v):
    e = np.exp(q @ k.mT / 4)
    return (e * (1 / e.sum(-1, keepdims=True))) @ v


def by_log_sum_exp(q, k, v):
    s = q @ k.mT / 4
    top = s.max(-1, keepdims=True)
    return np.exp(s - (top + np.log(np.exp(s - top).sum(-1, keepdims=True)))) @ v


def split_heads(q, k, v):
    q, k, v = (x.reshape(HEADS, -1, 4, 5).transpose(0, 2, 1, 3) for x in (q, k, v))
    return (softmax(q @ k.mT / 2) @ v).transpose(0, 2, 1, 3).reshape(HEADS, -1, DEPTH)


def causal(s):
    return np.where(np.arange(QUERIES)[:, None] >= np.arange(KEYS), s, -np.inf)


def two_layers(q, k, v):
    x = softmax(q @ k.mT / 4) @ v
    return softmax(x @ x.mT / 4) @ x + x


def written_back(q, k, v):
    v[...] = softmax(q @ k.mT / 4) @ v
    return v


FUSED = {
    f.__name__: f
    for f in (in_place, divided_after, by_reciprocal, split_heads, two_layers, written_back)
} | {
    "unscaled": lambda q, k, v: softmax(q @ k.mT) @ v,
    "scaled-first": lambda q, k, v: softmax((q * 0.25) @ k.mT) @ v,
    "matrices": lambda q, k, v: np.dot(softmax(np.dot(q[0], k[0].T) / 4), v[0]),
    "keys-first": lambda q, k, v: softmax(k @ q.mT / 4, -2).mT @ v,
    "projected": lambda q, k, v: softmax((q @ v / 4) @ (k @ v / 4).mT / 4) @ (v @ q / 4) @ k,
    "self": lambda q, k, v: softmax(q @ q.mT / 16) @ q,
    "grouped": lambda q, k, v: softmax(np.stack([q, -q], 1)[None] @ k[:, None].mT / 4) @ v[:, None],
    "repeated-heads": lambda q, k, v: (
        softmax(q @ np.broadcast_to(k[:1], q.shape).mT / 4) @ np.broadcast_to(v[:1], q.shape)
    ),
    "shared-scores": lambda q, k, v: softmax(q[0] @ k[0].T / 4) @ v,
    "causal": lambda q, k, v: softmax(causal(q @ k.mT / 4)) @ v,
    "triangle": lambda q, k, v: (
        softmax(q @ k.mT / 4 + np.triu(np.full((QUERIES, KEYS), -np.inf, q.dtype), 1)) @ v
    ),
    "capped": lambda q, k, v: softmax(5 * np.tanh(q @ k.mT / 20)) @ v,
    "some-keys": lambda q, k, v: softmax((q @ k.mT)[..., 3:] / 4) @ v[:, 3:],
    "cached-keys": lambda q, k, v: (
        softmax(q @ np.concatenate([k, q], 1).mT / 4) @ np.concatenate([v, k], 1)
    ),
    "root-of-size": lambda q, k, v: softmax(q @ k.mT / np.sqrt(q.shape[-1])) @ v,
}


@in_turns("backend spelling", list(FUSED), BACKENDS, each=2, default=10)
def test_spellings(backend, spelling):
    check(FUSED[spelling], qkv(), True, backend)


SCALES = {
    "float": 0.5,
    "int": 2,
    "negative": -0.5,
    "float64": np.sqrt(2),
    "float32": np.float32(2),
    "0-d": np.array(0.5, np.float32),
    "0-d-int": np.array(2),
    "per-head": np.array([0.5, 2], np.float32)[:, None, None],
    "per-query": np.linspace(0.5, 2, QUERIES, dtype=np.float32)[:, None],
    "per-key": np.linspace(0.5, 2, KEYS),
}
SCALINGS = {
    "times": lambda q, k, v, scale: softmax(scale * (q @ k.mT)) @ v,
    "over": lambda q, k, v, scale: softmax(q @ k.mT / scale) @ v,
}


@in_turns("how scale", list(SCALES), list(SCALINGS))
def test_scales(how, scale):
    q, k, v = qkv()
    check(
        SCALINGS[how],
        (q / 4, k, v, SCALES[scale]),
        True,
        "cpp" if scale == "per-head" else "reference",
    )


@in_turns("backend how", ["size", "root", "power"], BACKENDS, each=1, default=1)
def test_a_scale_from_sizes_that_change(backend, how):
    divisor = {"size": lambda d: d, "root": math.sqrt, "power": lambda d: d**0.5}[how]

    def attention(q, k, v):
        return softmax(q @ k.mT / divisor(q.shape[-1])) @ v

    check(attention, qkv(), True, backend)
    compiled = lc.jit(attention, backend=backend)
    for m, n, d in [(17, 70, 9), (33, 5, 12), (70, 131, 7), (2, 3, 4), (17, 1, 1)]:
        check_results(compiled, arrays("f32", (m, d), (n, d), (n, d + 1)))


MASKS = {
    "added": lambda q, k, v, keep, bias: softmax(q @ k.mT / 4 + bias) @ v,
    "where": lambda q, k, v, keep, bias: softmax(np.where(keep, q @ k.mT / 4, -np.inf)) @ v,
    "where-not": lambda q, k, v, keep, bias: softmax(np.where(~keep, -1e4, q @ k.mT / 4)) @ v,
    "padding": lambda q, k, v, keep, bias: (
        softmax(np.where(keep[:2, None], q @ k.mT, -np.inf) / 4) @ v
    ),
    "numbers": lambda q, k, v, keep, bias: (
        softmax(np.where(bias * keep, q @ k.mT / 4, -np.inf)) @ v
    ),
}


@in_turns(
    "backend mask dtype",
    list(zip(MASKS, ["f32", "f16", "f64", "bf16", "f32"], strict=True)),
    BACKENDS,
)
def test_masks_with_a_row_that_sees_nothing(backend, mask, dtype):
    [keep], [bias] = arrays("bool", (QUERIES, KEYS)), arrays(dtype, (QUERIES, KEYS), seed=1)
    keep[1], bias[1] = False, -np.inf
    check(MASKS[mask], (*qkv(dtype), keep, bias), True, backend)


def narrow_weights(q, k, v):
    # In float32 this offset would be infinite, and the weights NaN.
    return softmax(q @ k.mT - 1e300).astype(np.float32) @ v.astype(np.float32)


def test_scores_that_are_wider_than_the_result():
    check(narrow_weights, qkv("f64"), True)


def updated_between(which):
    def attention(*operands):
        q, k, v = operands
        s = q @ k.mT / 4 + v
        operands[which][:, 1] = 0
        return softmax(s) @ v

    return attention


def updated_before_dividing(q, k, v):
    e = np.exp(q @ k.mT / 4)
    out = e @ v
    v *= 2
    return out / e.sum(-1, keepdims=True)


def scores_edited(q, k, v):
    s = q @ k.mT / 4
    s[..., 0] = 0
    return softmax(s) @ v


def scores_kept(q, k, v):
    q[...] = s = q @ k.mT / 4
    return softmax(s) @ v, q


UNFUSED = {f.__name__: f for f in (by_log_sum_exp, scores_edited, scores_kept)} | {
    "scores-returned": lambda q, k, v: (softmax(s := q @ k.mT / 4) @ v, s),
    "weights-returned": lambda q, k, v: ((p := softmax(q @ k.mT / 4)) @ v, p),
    "scores-used": lambda q, k, v: softmax(s := q @ k.mT / 4) @ v + s,
    "weights-used-twice": lambda q, k, v: (p := softmax(q @ k.mT / 4)) @ v + p @ k,
    "scores-as-values": lambda q, k, v: softmax(s := q @ k.mT / 4) @ s,
    "over-queries": lambda q, k, v: softmax(q @ k.mT / 4, -2) @ v,
    "over-heads": lambda q, k, v: softmax(q @ k.mT / 4, 0) @ v,
    "over-all": lambda q, k, v: softmax(q @ k.mT / 4, None) @ v,
    "weights-transposed": lambda q, k, v: softmax(q @ k.mT / 4).mT @ v,
    "some-weights": lambda q, k, v: softmax(q @ k.mT / 4)[..., :17] @ v[:, :17],
    "total-misaligned": lambda q, k, v: (e := np.exp(q[0] @ k[0].T / 4)) / e.sum(-1) @ v[0],
    "scale-from-scores": lambda q, k, v: softmax((s := q @ k.mT) / s.std()) @ v,
    "mask-from-scores": lambda q, k, v: softmax(np.where((s := q @ k.mT) > 0, s / 4, -9)) @ v,
    "scores-divide": lambda q, k, v: softmax(1 / (np.abs(q) @ np.abs(k).mT)) @ v,
    "integer-scores": lambda q, k, v: softmax(q.astype(int) @ k.astype(int).mT / 4) @ v,
    "no-depth": lambda q, k, v: softmax(q[..., :0] @ k[..., :0].mT) @ v,
}


@in_turns("backend spelling", list(UNFUSED), BACKENDS, each=1)
def test_where_it_does_not_hold(backend, spelling):
    check(UNFUSED[spelling], qkv(), False, backend)


def flattened_scores(q, k, v):
    return softmax((q @ k.mT / 4).swapaxes(0, 1).reshape(QUERIES, -1)) @ v.reshape(-1, DEPTH)


# Either choice is allowed, as long as the answer is right.
EITHER = {f"updated-{n}": updated_between(n) for n in range(3)} | {
    "updated-before-dividing": updated_before_dividing,
    "flattened-scores": flattened_scores,
    "keys-across-heads": lambda q, k, v: softmax((q @ k.mT / 4).transpose(1, 2, 0)) @ v[0, :2],
    "diagonal": lambda q, k, v: (
        softmax((q @ k.mT / 4).reshape(HEADS, -1)[:, None, :: KEYS + 1] + q) @ v
    ),
    "two-products": lambda q, k, v: softmax(q @ k.mT / 4 + q @ v.mT / 4) @ v,
}


@in_turns("backend spelling", list(EITHER), BACKENDS, each=1)
def test_near_misses(backend, spelling):
    check_results(lc.jit(EITHER[spelling], backend=backend), qkv())


@pytest.mark.parametrize("promotion", ["torch", "strict"])
def test_other_promotion_rules(promotion):
    compiled, args = lc.jit(FUSED["causal"], promotion=promotion, backend="reference"), qkv()
    assert "call attend(" in compiled.lower(*args).stage("apply_patterns")
    check_results(compiled, args)


def test_on_a_gpu():
    source = for_sm_90(lc.jit(in_place), *arrays("f16", *[(2, 512, 64)] * 3))
    assert (source.count("def attend"), source.count("tl.dot")) == (1, 2)
