"""The option `freeze`: weights are prepared once, and again whenever PyTorch records a change."""

import copy
import gc

import pytest
import torch
from torch import nn

import loopcast.torch
from loopcast._calling import setups


def frozen(model, **more):
    return torch.compile(model, backend="loopcast", options={"freeze": True}, **more)


def network():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 80, 3), nn.BatchNorm2d(80), nn.ReLU(), nn.Conv2d(80, 80, 3, groups=80)
    return nn.Sequential(*layers, nn.Flatten(2), nn.Linear(16, 128), nn.Linear(128, 100)).eval()


X = torch.randn(2, 3, 8, 8, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def _fresh():
    torch.compiler.reset()


@torch.no_grad()
def assert_agrees(compiled, model, x=X):
    torch.testing.assert_close(compiled(x), model(x), atol=1e-4, rtol=1e-4)


def prepared():
    return {id(kept.value): kept.value for kept in setups._kept.values()}


def step(**options):
    def change(model):
        model(X).square().mean().backward()
        torch.optim.AdamW(model.parameters(), lr=0.01, **options).step()

    return change


class Plain(torch.optim.Optimizer):
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.data.mul_(0.5)


def load(model, **options):
    model.load_state_dict({k: v * 2 for k, v in model.state_dict().items()}, **options)


def calibrate(model):
    model.train()(X * 3)
    model.eval()


def replace_data(model):
    for _ in range(2):  # the second may get the first's address
        model[5].weight.data = model[5].weight.data * 2


def test_each_recorded_change_is_seen():
    compiled = frozen(model := network())
    changes = [
        step(),
        step(fused=True),
        lambda m: Plain(m.parameters(), {}).step(),
        load,
        lambda m: load(m, assign=True),
        calibrate,
        replace_data,
        lambda m: m[0].weight.detach()[3].zero_(),
        lambda m: m[5].weight.data.add_(0.1),
        lambda m: m[1].bias.data[40].add_(1),
        lambda m: setattr(m[6], "weight", nn.Parameter(m[6].weight.detach().flip(0))),
    ]
    for change in changes:
        assert_agrees(compiled, model)
        change(model)
    assert_agrees(compiled, model)


def test_weights_are_prepared_once_and_go_with_their_model():
    gc.collect()
    others, model = prepared(), network()
    compiled = frozen(model)
    assert_agrees(compiled, model)
    first = prepared()
    # Two convolutions, two products, and the batch norm's scale and shift.
    assert len(first.keys() - others.keys()) == 6
    assert_agrees(compiled, model, torch.cat([X, X]))
    assert prepared().keys() == first.keys()
    twin = copy.deepcopy(model)
    load(twin)
    assert_agrees(frozen(twin), twin)
    assert_agrees(compiled, model)
    del compiled, model, twin
    torch.compiler.reset()
    gc.collect()
    assert prepared().keys() <= others.keys()


def test_the_default_sees_any_change():
    compiled = torch.compile(model := nn.Linear(8, 64), backend="loopcast")
    assert_agrees(compiled, model)
    model.weight.data.numpy()[:] = 1
    assert_agrees(compiled, model)


def test_tensors_that_record_nothing_are_not_frozen():
    with torch.inference_mode():
        compiled = frozen(model := nn.Linear(8, 64))
        with loopcast.torch.report() as report:
            assert_agrees(compiled, model)
        load(model)
        assert_agrees(compiled, model)
    assert not any("prepared" in region.stage("fuse") for region in report.regions)


def test_a_buffer_that_the_model_updates_is_read_each_time():
    class Decaying(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("state", torch.ones(8, 64))

        def forward(self, x):
            return x @ self.state.mul_(0.5).exp()

    compiled, model = frozen(Decaying()), Decaying()
    for _ in range(3):
        assert_agrees(compiled, model)


def test_a_frozen_model_still_trains():
    compiled, twin = frozen(model := nn.Linear(8, 64)), copy.deepcopy(model)
    assert_agrees(compiled, twin)
    for net in (compiled, twin):
        net(X).square().sum().backward()
        optimiser = torch.optim.SGD(net.parameters(), lr=0.01)
        torch.compile(optimiser.step, backend="loopcast", disable=net is twin)()
    assert_agrees(compiled, twin)
