"""Compares compiled functions with eager. Every compile also checks each node's dtype."""

import pytest
import torch

from support.tools import require_module

TOLERANCE = {torch.float64: 1e-12, torch.float32: 2e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2}

on_both_backends = pytest.mark.parametrize("backend", ["cpp", "triton-interpret"])


def compiled(function, dynamic=False, **options):
    """By default nothing may be left to ATen, and nothing is built."""
    if options.get("backend") == "triton-interpret":
        require_module("triton")
    options = {"backend": "reference", "fallback": False, **options}
    return torch.compile(
        function, backend="loopcast", fullgraph=True, dynamic=dynamic, options=options
    )


def assert_same(got, want, exactly=False, precision=None):
    assert type(got) is type(want)
    if isinstance(want, tuple | list):
        for ours, theirs in zip(got, want, strict=True):
            assert_same(ours, theirs, exactly, precision)
    elif isinstance(want, torch.Tensor):
        error = 0
        dtype = want.dtype.to_real()
        if dtype.is_floating_point and want.isfinite().any() and not exactly:
            error = TOLERANCE[precision or dtype] * want[want.isfinite()].abs().max().item()
        torch.testing.assert_close(got, want, rtol=0, atol=error, equal_nan=True)
    else:
        assert got == want


def agrees(function, *args, exactly=False, **options):
    got = compiled(function, **options)(*args)
    assert_same(got, function(*args), exactly)
    return got


def with_gradients(function, *args):
    """The result, and the gradient of each float argument."""
    args = [x.detach().requires_grad_(x.is_floating_point()) for x in args]
    out = function(*args)
    upstream = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(out.dtype)
    return out.detach(), *torch.autograd.grad(out, [x for x in args if x.requires_grad], upstream)


def trains_alike(function, *args, precision=None, **options):
    got = with_gradients(compiled(function, **options), *args)
    assert_same(got, with_gradients(function, *args), precision=precision)


def saved_sizes(function, *args):
    """The number of elements of each tensor that the forward keeps for the backward."""
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: sizes.append(x.numel()) or x, lambda x: x
    ):
        function(*(x.detach().requires_grad_(x.is_floating_point()) for x in args))
    return sizes
