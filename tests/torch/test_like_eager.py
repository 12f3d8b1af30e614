"""Eager's errors, strides and aliases, where PyTorch's own tracing loses them."""

import math

import pytest
import torch
from torch import tensor
from torch.nn import functional

import loopcast as lc
import loopcast.torch
from support.tools import sampled

from .harness import agrees, assert_same, compiled, trains_alike

exhaustive = pytest.mark.exhaustive


def mostly_exhaustive(cases, *usual):
    return [
        pytest.param(*case, id=name, marks=() if name in usual else exhaustive)
        for name, case in cases.items()
    ]


def has_checks(report):
    return any("check " in region.stage("ir") for region in report.regions)


def channels_last(*shape):
    return torch.randn(shape).movedim(1, -1).contiguous().movedim(-1, 1)


# Errors that depend on values

N, ROWS = tensor([7, -7]), torch.arange(6.0).view(3, 2)
# A function, an argument that it takes, and one for which it raises.
BAD_VALUES = {
    "floor": (lambda b: N // b, [2, -3], [2, 0]),
    "trunc": (lambda b: N.div(b, rounding_mode="trunc"), [2, -3], [0, 1]),
    "remainder": (lambda b: 5 % b, [2, -3], [2, 0]),
    "fmod": (lambda b: N.fmod(b), 2, 0),
    "narrowed": (lambda b: N.byte() // b, 3, 256),
    "index_add": (lambda i: ROWS.index_add(0, i, ROWS[:2], alpha=2), [2, 2], [0, -1]),
    "index_copy": (lambda i: ROWS.index_copy(0, i, ROWS[:2]), [2, 0], [0, -1]),
    "index_fill": (lambda i: ROWS.index_fill(1, i, 9), [-1], [-3]),
    "gather": (lambda i: ROWS.gather(0, i), [[2, 0]], [[3, 0]]),
    "fill": (lambda v: ROWS.half().masked_fill(ROWS > 2, v), -math.inf, -1e9),
    "input": (lambda p: functional.binary_cross_entropy(p, ROWS[0]), [1.0, 0.3], [1.5, 0.3]),
    "target": (lambda y: functional.binary_cross_entropy(y * 0, y), [0.5], [-0.5]),
    "nan": (lambda p: functional.binary_cross_entropy(p, ROWS[0]), [0.2, 0.3], [0.2, math.nan]),
}


@pytest.mark.parametrize("backend", ["llvm", pytest.param("triton-interpret", marks=exhaustive)])
@pytest.mark.parametrize(
    ("function", "good", "bad"), mostly_exhaustive(BAD_VALUES, "floor", "index_add", "input")
)
def test_a_bad_value_raises_what_eager_raises(function, good, bad, backend):
    ours = compiled(function, backend=backend)
    with pytest.raises((RuntimeError, IndexError)) as eager:
        function(tensor(bad))
    with pytest.raises(eager.type) as caught:
        ours(tensor(bad))
    assert isinstance(caught.value, lc.LoopcastError)
    assert_same(ours(tensor(good)), function(tensor(good)))


def test_a_divisor_that_cannot_be_zero_is_not_checked():
    def function(n, x):
        return n // 3, n % -2, n // n.shape[0], x // x.flip(0), x % 0

    with loopcast.torch.report() as report:
        agrees(function, torch.arange(5), torch.arange(5.0), dynamic=True)
    assert not has_checks(report)


@exhaustive
def test_a_symbolic_divisor_is_checked_when_it_is_zero():
    ours = compiled(lambda n, k: n // (k - 5), dynamic=True)
    assert ours(N, 7).tolist() == [3, -4]
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        ours(N, 5)


@exhaustive
def test_what_eager_lets_pass():
    def function(n, zeros):
        return n[:0, None] // zeros, n**-n, n / zeros

    agrees(function, torch.arange(-2, 3), torch.zeros(5, dtype=torch.int64))


@exhaustive
def test_a_quantile_is_checked():
    ours = compiled(torch.quantile, fallback=True)
    assert_same(ours(ROWS, tensor([0.3])), ROWS.quantile(tensor([0.3])))
    with pytest.raises(RuntimeError, match="must be in the range"):
        ours(ROWS, tensor([1.3]))


@exhaustive
def test_margin_losses():
    def several(x, labels):
        return functional.multilabel_margin_loss(x, labels)

    def one(x, label):
        return functional.multi_margin_loss(x, label, reduction="none")

    trains_alike(several, torch.randn(2, 4), tensor([[3, 0, -1, 1], [-1, 2, 2, 2]]), fallback=True)
    trains_alike(one, torch.randn(4), tensor(2))


# Errors that depend on dtypes, numbers and places

BAD_CALLS = {
    "overflow": [lambda x: x.half().masked_fill(x > 0, -1e9)],
    "full": [lambda x: x + torch.full((300, 4), 300, dtype=torch.uint8)[0]],
    "dtype": [lambda x: x.long().softmax(0)],
    "decomposed": [lambda x: functional.softplus(x.long())],
    "mixed": [lambda x: functional.layer_norm(x, (4,), x[0].half())],
    "beta": [lambda x: functional.smooth_l1_loss(x, x, beta=-1.0)],
    "shifted": [lambda x: x[1:].add_(x[:-1])],
    "assigned": [lambda x: x.__setitem__(slice(1, None), x[:-1])],
    "out": [lambda x: torch.neg(x[1:], out=x[:-1])],
    "expanded": [lambda x: x.expand(2, 3, 4).mul_(2)],
}


@pytest.mark.parametrize(
    "function", mostly_exhaustive(BAD_CALLS, "overflow", "decomposed", "shifted")
)
def test_a_bad_call_raises_eagers_own_error(function):
    with pytest.raises(RuntimeError) as eager:
        function(torch.ones(3, 4))
    with pytest.raises(eager.type) as caught:
        compiled(function, fallback=True)(torch.ones(3, 4))
    assert str(caught.value) == str(eager.value)


def test_writes_that_eager_takes_are_compiled():
    def function(x):
        x[0] = x[1]
        x[:, 0] += x[:, 1]
        return x.mul_(x).expand(2, 3, 2).unsqueeze_(0) + 1

    assert_same(compiled(function)(ROWS.clone()), function(ROWS.clone()))


# Strides and aliases


@pytest.mark.parametrize(
    "x",
    [
        channels_last(2, 4, 5, 7),
        pytest.param(torch.randn(2, 4, 7, 5).mT, marks=exhaustive),
        pytest.param(channels_last(2, 4, 5, 9)[..., 2:], marks=exhaustive),
    ],
)
def test_strides_that_tracing_gets_wrong(x):
    def function(x):
        plain, ones = x.contiguous(), torch.ones(4)
        return (
            x.roll(1, 0) + 1,
            x.roll((2, -1), (2, 3)),
            x.roll(3),
            x.copysign(plain),
            plain.floor_divide(x),
            plain[0, :, :1].logical_and(x),
            torch.view_copy(x, (8, 35)),
            functional.channel_shuffle(x, 2),
            functional.adaptive_avg_pool2d(x, 2),
            functional.logsigmoid(x),
            functional.batch_norm(x, ones, ones),
            functional.binary_cross_entropy(x.sigmoid(), plain.sigmoid(), reduction="none"),
            functional.cross_entropy(x, x[:, 0].long() * 0, reduction="none"),
        )

    assert [y.stride() for y in agrees(function, x)] == [y.stride() for y in function(x)]


def test_an_idle_dropout_returns_its_input():
    def function(x, y, z):
        functional.dropout(x, training=False).add_(1)
        return functional.dropout(y, 0.0), functional.channel_shuffle(z, 1)

    x, y, z = (torch.zeros(1, 2, 3) for _ in range(3))
    same, fresh = compiled(function)(x, y, z)
    assert x.eq(1).all() and same is y and fresh.data_ptr() != z.data_ptr()


def test_pytorchs_composites_are_put_back():
    before = dict(torch.ops.aten.dropout.default.py_kernels)
    agrees(torch.neg, ROWS)
    assert torch.ops.aten.dropout.default.py_kernels == before


def update(a, b, c):
    a.add_(1)
    return a * b + c


# Each gives arguments for `update`, from a vector of 12.
SHARINGS = {
    "apart": lambda x: (x[:4], x[4:8], x[8:]),
    "read twice": lambda x: (x[:4], x[4:8], x[5:9]),
    "same": lambda x: (x[:4], x[:4], x[8:]),
    "shifted": lambda x: (x[:4], x[2:6], x[8:]),
    "two storages": lambda x: (x[:4], torch.from_numpy(x.numpy()[1:5]), x[8:]),
}


@pytest.mark.parametrize("first", sampled([(name,) for name in SHARINGS], lambda n: n == "apart"))
def test_inputs_may_share_memory_differently_on_each_call(first):
    ours = compiled(update, fallback=True)
    for name in (first, *SHARINGS):
        x, y = torch.arange(12.0), torch.arange(12.0)
        with loopcast.torch.report() as report:
            assert_same((ours(*SHARINGS[name](x)), x), (update(*SHARINGS[name](y)), y))
        if name == first != "two storages" or (first, name) == ("apart", "read twice"):
            assert report.regions


def test_a_new_overlap_is_refused_without_fallback():
    ours, x = compiled(update), torch.zeros(12)
    ours(*SHARINGS["apart"](x.clone()))
    with pytest.raises(lc.LoopcastError, match="shares memory"):
        ours(*SHARINGS["same"](x))
    assert not x.any()


@exhaustive
def test_a_graph_with_attention_and_gradients_may_meet_an_overlap():
    def function(q, cache, seen):
        cache.mul_(2)
        return functional.scaled_dot_product_attention(q, seen, seen)

    ours, q = compiled(function, fallback=True), torch.randn(1, 2, 5, 4, requires_grad=True)
    ours(q, *(torch.randn(1, 2, 5, 4) for _ in range(2)))
    y = (x := torch.randn(1, 2, 5, 4)).clone()
    got, want = ours(q, x, x[:]), function(q, y, y[:])
    assert_same(*((out, torch.autograd.grad(out.sum(), q)) for out in (got, want)))


# Resizing

MODES = [("nearest", 2), ("nearest", 1), ("nearest", 3), ("nearest-exact", 2), ("area", 2)]
MODES += [("linear", 1), ("bilinear", 2), ("trilinear", 3), ("bicubic", 2)]


# With these a size of 6 stays, doubles, grows and shrinks.
@pytest.mark.parametrize(
    "factor", sampled([(1.15,), (2.1,), (1.7,), (0.6,)], lambda f: f in (1.15, 1.7))
)
@pytest.mark.parametrize(("mode", "rank"), sampled(MODES, lambda *m: m == ("bilinear", 2)))
def test_a_fractional_scale(mode, rank, factor):
    def function(x):
        return functional.interpolate(x, scale_factor=(2.5, 1.5, factor)[-rank:], mode=mode)

    is_compiled = factor in (1.7, 0.6) and mode != "area"
    trains_alike(function, torch.randn(1, 2, *(3, 4, 6)[-rank:]), fallback=not is_compiled)


@exhaustive
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.uint8])
@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_resizing_follows_the_size_of_each_call(mode, dtype):
    def function(x):
        return functional.interpolate(x, scale_factor=1.3, mode=mode)

    ours = compiled(function, dynamic=True, fallback=True)
    for shape in [(7, 9), (3, 8), (65, 40)]:
        x = (channels_last(2, 4, *shape).abs() * 40).to(dtype)
        assert_same(got := ours(x), want := function(x))
        assert got.stride() == want.stride()


def test_an_infinity_survives_resizing():
    x = tensor([[[0.0, -math.inf, 1.0, 2.0]]])
    agrees(lambda x: functional.interpolate(x, scale_factor=2, mode="linear"), x)
