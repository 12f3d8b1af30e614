"""Operators against eager, on the reference back end. Many share a graph, to compile once."""

import math

import pytest
import torch
from torch.nn import functional

from support.tools import sampled

from .harness import agrees, assert_same, compiled, trains_alike

FLOATS = [(torch.bfloat16,), (torch.float16,), (torch.float32,), (torch.float64,)]
on_floats = pytest.mark.parametrize("dtype", sampled(FLOATS, lambda t: t is torch.bfloat16))


@on_floats
def test_arithmetic_has_eagers_bits(dtype):
    def function(x, y, n):
        scalars = x * 0.1234567, x / 0.1234567, x + 0.1234567, 0.1234567 - x, x > 0.3
        mixed = n * x, n / 7, x * torch.tensor(0.1234567, dtype=torch.float64), n.to(x.dtype)
        return *scalars, *mixed, x * y + x, x**2, x.clamp(-0.3, 0.3), x.sign()

    x, y = torch.randn(2, 200).to(dtype)
    x[:4] = torch.tensor([math.nan, math.inf, -math.inf, -0.0])
    agrees(function, x, y, torch.randint(-70000, 70000, (200,), dtype=torch.int32), exactly=True)


def test_integers_wrap_and_round_as_in_eager():
    def function(a, b, small):
        quotients = a // b, a % b, torch.div(a, b, rounding_mode="trunc"), a.fmod(b)
        return *quotients, small + 200, small * small, small.sum(), small.any(), a << 2, ~a, a**2

    a, b = torch.arange(-6, 6), torch.tensor([-5, 3, 4] * 4)
    agrees(function, a, b, torch.arange(0, 240, 20, dtype=torch.uint8), exactly=True)


@on_floats
def test_math_functions_and_reductions(dtype):
    def function(x):
        pointwise = x.asinh(), (x.abs() + 1).acosh(), (x / 9).atanh(), functional.elu(x), x.erf()
        pointwise += x.erfc(), (x.abs() + 3).lgamma()
        reduced = x.var(1), x.mean(0), x.cumsum(1), *x.max(1), x.logsumexp(1), x.norm(dim=0)
        # Eager's square root is not always correctly rounded, so its bits may differ.
        return (
            x.abs().sqrt(),
            *pointwise,
            *reduced,
            x.log_softmax(0),
            functional.group_norm(x[None], 2),
        )

    agrees(function, torch.randn(4, 9).to(dtype))


def test_movement_and_indexing():
    def function(x, i):
        views = x.diagonal(1) + 0, x.unfold(1, 3, 2) + 0, x.flip(0), x.repeat(2, 1), x.roll(2, 1)
        gathers = x[i], x[:, -i], x.gather(0, i[None]), x.index_select(1, i)
        rows = x[:3].round()
        puts = x.round().index_put((i,), rows, True), x.scatter(0, i[None], 2.0)
        return *views, *gathers, *puts, functional.pad(x, (2, -1, 0, 1), value=3), x.tril()

    agrees(function, torch.randn(5, 7), torch.tensor([4, 1, 4]), exactly=True)


def test_pooling():
    def function(x):
        largest = functional.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True)
        return *largest, functional.avg_pool2d(x, 3, 2, 1, count_include_pad=False)

    agrees(function, torch.randn(1, 2, 6, 7))


def test_gradients_of_batch_norm_and_pooling():
    def function(x, weight, bias):
        normal = functional.batch_norm(x, None, None, weight, bias, training=True)
        return functional.max_pool2d(normal, 3, 2, 1)

    trains_alike(function, torch.randn(2, 3, 6, 7), *torch.randn(2, 3))


def test_a_16_bit_batch_norm_updates_its_statistics():
    ours, theirs = (torch.nn.BatchNorm1d(3, dtype=torch.bfloat16) for _ in range(2))
    x = torch.randn(8, 3, 5).bfloat16()
    with torch.no_grad():
        got = compiled(ours)(x), ours.running_mean, ours.running_var
        assert_same(got, (theirs(x), theirs.running_mean, theirs.running_var))


def test_empty_and_zero_dimensional_tensors():
    def function(none, one):
        return none + 1, none.sum(0), torch.cat([none, none]), one.softmax(0), one.cumsum(0)

    agrees(function, torch.ones(0, 3), torch.tensor(2.0))


def test_gradients_of_activations():
    def function(x):
        gelus = functional.gelu(x) + functional.gelu(x, approximate="tanh")
        return (gelus + x.tanh() * x.sigmoid() + x.relu() + functional.silu(x)).softmax(1)[:, 1:]

    trains_alike(function, torch.randn(3, 8))
