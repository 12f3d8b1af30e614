"""Whole models: generation with a cache, and weights that are a tensor subclass."""

import re

import pytest
import torch
from torch import nn
from torch.nn import functional

import loopcast.torch
from support.tools import sampled

from .harness import agrees, compiled


class Decoder(nn.Module):
    def __init__(self, words=23, width=8):
        super().__init__()
        self.words, self.places = nn.Embedding(words, width), nn.Embedding(32, width)
        self.norm, self.mix = nn.RMSNorm(width), nn.Linear(width, 3 * width)
        self.head = nn.Linear(width, words)

    def forward(self, ids, keys, values):
        is_first = keys.ndim == 1
        past = 0 if is_first else keys.shape[2]
        x = self.words(ids) + self.places(torch.arange(past, past + ids.shape[1]))
        q, k, v = (
            t.unflatten(2, (2, -1)).transpose(1, 2) for t in self.mix(self.norm(x)).chunk(3, 2)
        )
        keys, values = torch.cat([keys, k], 2), torch.cat([values, v], 2)
        mixed = functional.scaled_dot_product_attention(q, keys, values, is_causal=is_first)
        return self.head(x + mixed.transpose(1, 2).flatten(2))[:, -1].argmax(-1, True), keys, values


@torch.no_grad()
def generate(model, ids, count):
    tokens, cache = [], (torch.tensor([]), torch.tensor([]))
    for _ in range(count):
        ids, *cache = model(ids, *cache)
        tokens.append(ids.tolist())
    return tokens


@pytest.mark.parametrize(
    "backend", sampled([("reference",), ("cpp",), ("triton-interpret",)], "reference".__eq__)
)
def test_generation_gives_eagers_tokens_and_stops_compiling(backend):
    model, prompt = Decoder(), torch.randint(23, (2, 5))
    ours = compiled(model, dynamic=None, backend=backend)
    with loopcast.torch.report() as short:
        generate(ours, prompt, 3)
    with loopcast.torch.report() as long, torch.compiler.set_stance("fail_on_recompile"):
        assert generate(ours, prompt, 12) == generate(model, prompt, 12)
    assert long.regions.keys() == short.regions.keys()


class Int8Weight(torch.Tensor):
    """`codes * scale[:, None]`, whose `linear` quantises its input too."""

    def __new__(cls, codes, scale):
        return cls._make_wrapper_subclass(cls, codes.shape, dtype=scale.dtype)

    def __init__(self, codes, scale):
        self.codes, self.scale = codes, scale

    def __repr__(self):
        return f"Int8Weight({self.shape})"

    def __tensor_flatten__(self):
        return ["codes", "scale"], None

    @staticmethod
    def __tensor_unflatten__(parts, _metadata, _shape, _strides):
        return Int8Weight(parts["codes"], parts["scale"])

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function is not functional.linear:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **kwargs or {})
        x, weight, bias = args
        step = x.abs().amax(1, keepdim=True) / 127
        codes = (x / step).round().clamp(-127, 127).to(torch.int8)
        return torch._int_mm(codes, weight.codes.t()) * step * weight.scale + bias

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        assert function is torch.ops.aten.detach.default
        return Int8Weight(args[0].codes, args[0].scale)


@pytest.mark.parametrize(
    "dtype",
    sampled([(torch.bfloat16,), (torch.float16,), (torch.float32,)], lambda t: t is torch.bfloat16),
)
def test_int8_weights_in_a_tensor_subclass(dtype):
    layer = nn.Linear(32, 24, dtype=dtype)
    codes = torch.randint(-9, 10, (24, 32), dtype=torch.int8)
    layer.weight = nn.Parameter(Int8Weight(codes, (torch.rand(24) / 50).to(dtype)), False)
    with torch.no_grad(), loopcast.torch.report() as report:
        agrees(layer, torch.randn(8, 32).to(dtype), exactly=True, backend="cpp")
    assert any("call tiled_product" in region.stage("apply_patterns") for region in report.regions)
    for region in report.regions:
        # One number for each row is computed alone: its step.
        arithmetic = re.findall(
            r": (\w+)(\{.*\})? = (?:mul|div|rint)\(", region.stage("assign_masks")
        )
        assert arithmetic and sum(t[0] == "f" and not axes for t, axes in arithmetic) <= 1
