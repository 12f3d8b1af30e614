"""The four ways in which a compiler has been known to lose a dtype."""

import re

import pytest
import torch
from torch.nn import functional

import loopcast.torch
from support.tools import sampled

from .harness import agrees, assert_same, compiled, on_both_backends, trains_alike, with_gradients


def int8_linear(x, weight, weight_scale):
    scale = x.abs().amax(1, keepdim=True) / 127
    codes = (x / scale).round().clamp(-127, 127).to(torch.int8)
    return torch._int_mm(codes, weight.t()) * scale * weight_scale


@on_both_backends
@pytest.mark.parametrize(
    "dtype",
    sampled([(torch.float16,), (torch.bfloat16,), (torch.float32,)], lambda t: t is torch.float16),
)
def test_int32_meets_a_float_scale(backend, dtype):
    weight = torch.randint(-9, 10, (21, 16), dtype=torch.int8)
    args = torch.randn(5, 16).to(dtype), weight, (torch.rand(21) / 50).to(dtype)
    agrees(int8_linear, *args, exactly=True, backend=backend)


def test_a_dequantising_multiply_is_done_on_vectors():
    with loopcast.torch.report() as report:
        agrees(torch.mul, torch.arange(4096).int(), torch.randn(4096).half(), backend="cpp")
    [region] = report.regions
    assert re.search(r"f32x\d+ \w+ = .* \* .*load<f16x", region.source)


@on_both_backends
def test_autocast_is_applied_once(backend):
    def mixed(x, w):
        with torch.autocast("cpu", torch.bfloat16):
            narrow = x @ w
            with torch.autocast("cpu", enabled=False):
                return narrow.float() + x @ w

    args = torch.randn(4, 3), torch.randn(3, 3)
    trains_alike(mixed, *args, precision=torch.bfloat16, backend=backend)


def test_a_float32_region_inside_autocast_has_float32_gradients():
    def protected(x, w):
        with torch.autocast("cpu", enabled=False):
            return x @ w

    def under_autocast(function):
        return torch.autocast("cpu", torch.bfloat16)(function)

    args = torch.randn(4, 5), torch.randn(5, 3)
    got = with_gradients(under_autocast(compiled(protected)), *args)
    assert_same(got, with_gradients(protected, *args))


def test_a_backward_under_autocast_keeps_its_dtypes_in_aten_too():
    def layer(x, w):
        return functional.conv1d(x, w) @ x[0].t()

    def gradients(function, is_autocast):
        x, w = args = [t.clone().requires_grad_() for t in given]
        out = function(x, w).sum()
        with torch.autocast("cpu", torch.bfloat16, enabled=is_autocast):
            return torch.autograd.grad(out, args)

    given = torch.randn(2, 3, 5), torch.randn(4, 3, 1)
    assert_same(gradients(compiled(layer, fallback=True), True), gradients(layer, False))


@on_both_backends
def test_attention_takes_a_tensor_as_its_scale(backend):
    def attention(q, k, v, scale):
        return (q @ k.mT / scale).softmax(-1) @ v

    args = *torch.randn(3, 2, 5, 4), torch.tensor([1.5, 2.5]).view(2, 1, 1)
    trains_alike(attention, *args, backend=backend)


@on_both_backends
def test_sizes_come_back_as_the_python_types_that_they_are(backend):
    def sizes(x):
        rows, columns = x.shape
        return x * rows / (rows / columns), rows * 2**53 + 1, rows / columns, rows > columns

    function = compiled(sizes, dynamic=True, backend=backend)
    with loopcast.torch.report() as report:
        for shape in [(6, 4), (5, 9), (40, 3)]:
            x = torch.randn(shape)
            assert_same(function(x), sizes(x))
    assert list(report.regions.values()) == [3]
