"""Convolutions, and the layout of the images between them."""

import re

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import loopcast.torch
from loopcast.plugins import Plugin

from .harness import agrees, compiled, on_both_backends, trains_alike

LAYERS = {
    "padded": (lambda: nn.Conv2d(5, 18, 3, padding=1), (2, 5, 7, 6)),
    "strided": (lambda: nn.Conv2d(3, 17, (5, 2), (2, 3), (2, 0), bias=False), (1, 3, 10, 9)),
    "dilated": (lambda: nn.Conv2d(4, 6, 3, 1, (1, 4), (2, 3)), (1, 4, 8, 7)),
    "deep": (lambda: nn.Conv2d(90, 4, (2, 3)), (1, 90, 4, 5)),
    "large filters": (lambda: nn.Conv2d(260, 144, 2), (1, 260, 3, 4)),
    "many places": (lambda: nn.Conv2d(2, 40, 2), (1, 2, 11, 12)),
    "grouped": (lambda: nn.Conv2d(6, 64, 3, 2, 1, groups=2), (2, 6, 5, 6)),
    "pointwise": (lambda: nn.Conv2d(33, 40, 1, (2, 1)), (2, 33, 7, 5)),
    "padded pointwise": (lambda: nn.Conv2d(6, 20, 1, 2, 1), (1, 6, 4, 5)),
    "depthwise": (lambda: nn.Conv2d(19, 19, 3, 2, 1, groups=19), (2, 19, 5, 4)),
    "dilated depthwise": (lambda: nn.Conv2d(3, 3, (2, 3), 1, (4, 3), (3, 2), 3), (1, 3, 2, 3)),
    "long depthwise": (lambda: nn.Conv2d(70, 70, (9, 7), 1, 3, groups=70), (1, 70, 4, 17)),
    "many taps": (lambda: nn.Conv1d(3, 3, 12, 2, 5, groups=3), (1, 3, 23)),
    "1-D": (lambda: nn.Conv1d(7, 9, 4, 2, 3, 2), (2, 7, 21)),
    "1-D depthwise": (lambda: nn.Conv1d(20, 20, 4, padding=3, groups=20), (1, 20, 6)),
    "one pixel": (lambda: nn.Conv2d(1, 1, 3), (1, 1, 3, 3)),
}


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def agrees_in_strides(function, x, **options):
    with torch.no_grad(), loopcast.torch.report() as report:
        assert agrees(function, x, **options).stride() == function(x).stride()
    return report


@on_both_backends
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.one_in(3)
def test_a_convolution_agrees_with_eager(name, backend):
    make, shape = LAYERS[name]
    with torch.no_grad():
        agrees(make(), channels_last(torch.randn(shape)), backend=backend)


@pytest.mark.parametrize("name", ["padded", "pointwise", "depthwise", "1-D"])
def test_contiguous_doubles_stay_contiguous(name):
    make, shape = LAYERS[name]
    agrees_in_strides(make().double(), torch.randn(shape).double(), backend="cpp")


@pytest.mark.parametrize("name", ["padded", "pointwise", "depthwise"])
def test_the_number_of_images_may_change(name):
    make, shape = LAYERS[name]
    layer = make()
    function = compiled(layer, dynamic=None)
    with torch.no_grad():
        for images in (2, 3, 4):
            x = torch.randn(images, *shape[1:])
            torch.testing.assert_close(function(x), layer(x))


def test_a_depthwise_window_leaves_out_its_padding():
    weight = torch.ones(16, 1, 3, 3)
    weight[:, :, 0, 0] = torch.inf
    function = compiled(lambda x, w: functional.conv2d(x, w, padding=1, groups=16))
    got = function(torch.ones(1, 16, 3, 11), weight)
    assert got[..., 1:, 1:].isposinf().all()
    assert got[..., 0].isfinite().all()


@pytest.mark.parametrize("groups", [1, 20])
@pytest.mark.parametrize(("amounts", "value"), [((0, 1, 2, 0), 0), ((1, 1), 2), ((-1, 2), 0)])
def test_explicit_padding(groups, amounts, value):
    layer = nn.Conv2d(20, 20, 3, 2, (0, 1), groups=groups)
    x = torch.randn(1, 20, 6, 5)
    agrees_in_strides(lambda x: layer(functional.pad(x, amounts, value=value)), x)


@pytest.mark.parametrize(("window", "groups"), [(1, 1), (3, 1), (3, 32)])
def test_what_follows_a_convolution_runs_where_it_stores(window, groups):
    layer = nn.Conv2d(32, 32, window, padding=window // 2, groups=groups)
    block = nn.Sequential(layer, nn.BatchNorm2d(32)).eval()
    block[1].running_var.uniform_(1, 2)
    x = channels_last(torch.randn(1, 32, 5, 6))
    [region] = agrees_in_strides(lambda x: (block(x) + x).relu(), x).regions
    last_kernel = re.split(r"\n  kernel ", region.stage("ir"))[-1]
    assert not last_kernel.startswith("region")
    assert "stash" not in region.source


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.mix = nn.Sequential(nn.Conv2d(16, 16, 3, 1, 1, groups=16), nn.BatchNorm2d(16))
        self.head = nn.Conv2d(32, 8, 1)

    def forward(self, x):
        x = self.stem(x)
        return self.head(torch.cat([self.mix(x) + x, x.view(-1, 16, 20).view(x.shape)], 1))


def test_images_between_convolutions_have_their_channels_last():
    report = agrees_in_strides(Network().eval(), torch.randn(1, 3, 20, 16), backend="cpp")
    text = "".join(region.stage("logical") for region in report.regions)
    assert "f32[1, 16, 5, 4] strides [320, 1, 64, 16]" in text


def test_aten_and_the_caller_see_the_traced_strides():
    first, second = nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 1)

    def function(x):
        y = first(x)
        return y.view(-1), second(y).digamma(), second(y.relu()).as_strided((4,), (3,))

    x = torch.randn(1, 3, 6, 6)
    with torch.no_grad():
        got = compiled(function, fallback=True)(x)
        torch.testing.assert_close(got[::2], function(x)[::2])
        assert got[1].is_contiguous()


def test_a_network_trains():
    with loopcast.torch.report() as report:
        trains_alike(Network(), torch.randn(2, 3, 20, 16), fallback=True)
    assert sum(n for call, n in report.aten_calls.items() if "training" in call.reason) == 2


@pytest.mark.parametrize(
    "layer",
    [nn.ConvTranspose2d(8, 4, 3), nn.Conv2d(8, 8, 3, groups=2), nn.Conv2d(8, 4, 3).bfloat16()],
)
def test_what_is_left_to_aten(layer):
    x = torch.randn(1, 8, 5, 5, dtype=layer.weight.dtype)
    report = agrees_in_strides(layer, x, fallback=True)
    assert [call.operator for call in report.aten_calls] == ["aten.convolution.default"]


def test_a_plugin_that_lowers_padding_is_not_passed_over():
    def pad_with_ones(x, amounts, value):
        return np.pad(x, [(0, 0), (0, 0), amounts], constant_values=1)

    plugin = Plugin(lowerings={torch.ops.aten.constant_pad_nd.default: pad_with_ones})
    layer, x = nn.Conv1d(3, 4, 3), torch.randn(1, 3, 6)
    with torch.no_grad():
        got = compiled(lambda x: layer(functional.pad(x, (1, 2))), plugins=[plugin])(x)
        torch.testing.assert_close(got, layer(functional.pad(x, (1, 2), value=1)))


@pytest.mark.parametrize("freeze", [False, True])
@torch.no_grad()
def test_with_no_fallback_narrow_groups_and_open_sizes_are_compiled(freeze):
    layers = nn.Conv2d(4, 8, 3, 2, 1, groups=4), nn.Conv2d(8, 8, 3, 1, 2, 2, groups=8)
    model = nn.Sequential(*layers, nn.Conv2d(8, 6, 1, groups=2), nn.Conv2d(6, 80, 2))
    options = {"fallback": False, "freeze": freeze, "backend": "llvm"}
    function = torch.compile(model, backend="loopcast", dynamic=True, options=options)
    for shape in ((2, 4, 9, 12), (3, 4, 14, 7)):
        x = torch.randn(shape)
        torch.testing.assert_close(function(x), model(x))
