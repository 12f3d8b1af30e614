"""`torch.compile` with CUDA tensors. Dynamo cannot trace the stand-in's, so these need hardware."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

import loopcast.torch

from .places import on

pytestmark = on("torch", stand_in=False)
TOLERANCE = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}


@pytest.fixture(autouse=True)
def _on_the_gpu(gpu):
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.device("cuda"):
        yield


def compiled(function, dynamic=False):
    return torch.compile(
        function,
        backend=loopcast.torch.backend,
        fullgraph=True,
        dynamic=dynamic,
        options={"fallback": False},
    )


def assert_close(got, want, precision=torch.float32):
    for ours, theirs in zip(got, want, strict=True):
        error = TOLERANCE[precision] * theirs.abs().max().item()
        torch.testing.assert_close(ours, theirs, rtol=0, atol=error)


class Decoder(nn.Module):
    def __init__(self, words=301, width=128):
        super().__init__()
        self.words, self.norm = nn.Embedding(words, width), nn.LayerNorm(width)
        self.mix = nn.Linear(width, 3 * width, bias=False)
        self.head = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, words))

    def forward(self, ids):
        x = self.words(ids)
        q, k, v = self.mix(self.norm(x)).unflatten(2, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.head(x + mixed.transpose(1, 2).flatten(2))


@pytest.mark.parametrize("precision", TOLERANCE, ids=str)
def test_a_training_step(precision):
    def step(forward, model):
        with torch.autocast("cuda", precision, enabled=precision is not torch.float32):
            logits = forward(ids)
            loss = functional.cross_entropy(logits.flatten(0, 1), ids.flatten())
        return logits, *torch.autograd.grad(loss, list(model.parameters()))

    model, ids = Decoder(), torch.randint(301, (3, 150))
    ours = copy.deepcopy(model)
    with loopcast.torch.report() as report:
        assert_close(step(compiled(ours), ours), step(model, model), precision)
    assert all("@triton.jit" in region.source for region in report.regions)


@torch.no_grad()
def test_sizes_that_vary():
    model = Decoder()
    ours = compiled(model, dynamic=True)
    for shape in [(2, 70), (5, 33), (3, 200)]:
        ids = torch.randint(301, shape)
        assert_close([ours(ids)], [model(ids)])


def test_dropout_follows_the_seed():
    def draw(seed):
        torch.manual_seed(seed)
        return dropout(torch.ones(100_000))

    dropout = compiled(lambda x: functional.dropout(x, 0.25))
    assert torch.equal(draw(1), draw(1)) and not torch.equal(draw(1), draw(2))
    assert 0.24 < (draw(1) == 0).float().mean() < 0.26


def test_a_tensor_scale_on_the_host_gets_its_gradient():
    def attention(q, k, v, scale):
        return (q @ k.mT / scale).softmax(-1) @ v

    def step(function):
        out = function(*args)
        return out, *torch.autograd.grad(out, args, out.detach())

    args = [x.requires_grad_() for x in (*torch.randn(3, 2, 50, 32), torch.tensor(3.0).cpu())]
    assert_close(step(torch.compile(attention, backend=loopcast.torch.backend)), step(attention))


@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
def test_an_int8_product_meets_a_float_scale(dtype):
    def linear(codes, weight, scale):
        return torch._int_mm(codes, weight.t()) * scale

    codes, weight = torch.randint(-9, 10, (2, 64, 256), dtype=torch.int8)
    args = codes, weight, torch.rand(64, dtype=dtype)
    assert torch.equal(compiled(linear)(*args), linear(*args))
