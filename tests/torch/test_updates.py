"""Inputs that a graph updates, as an optimiser's step does."""

import functools
import re

import pytest
import torch

import loopcast.torch

from .harness import assert_same, compiled, on_both_backends

OPTIMISERS = {
    "adamw": ("cpp", functools.partial(torch.optim.AdamW, lr=0.1)),
    "adam": ("reference", functools.partial(torch.optim.Adam, lr=0.1, amsgrad=True, foreach=True)),
    "sgd": ("triton-interpret", functools.partial(torch.optim.SGD, momentum=0.9, foreach=True)),
}


@pytest.mark.parametrize("name", OPTIMISERS)
def test_an_optimisers_step_is_one_program_that_writes_in_place(name):
    backend, make = OPTIMISERS[name]
    ours = [torch.randn(shape, requires_grad=True) for shape in ((3, 5), (5,), (3, 5))]
    theirs = [x.detach().clone().requires_grad_() for x in ours]
    optimisers = make(ours), make(theirs)
    options = {"backend": backend, "fallback": False}
    step = torch.compile(optimisers[0].step, backend="loopcast", options=options)
    for _ in range(3):
        for x, y in zip(ours, theirs, strict=True):
            x.grad = y.grad = torch.randn_like(x)
        version = ours[0]._version
        with loopcast.torch.report() as report, torch.profiler.profile() as profile:
            step()
        optimisers[1].step()
        assert_same(ours, theirs)
        assert ours[0]._version > version
    assert report.regions.total() == 1
    assert "aten::copy_" not in {event.name for event in profile.events()}


@on_both_backends
def test_every_read_sees_the_value_that_eager_would(backend):
    def shuffle(a, b, c, gaps):
        old, total = a.clone(), c.sum()
        a.copy_(b.T)
        b.copy_(old)
        c.mul_(gaps)
        gaps.add_(c.flip(0))
        return old, total

    ours, theirs = (
        [*(torch.arange(9.0).view(3, 3) + n for n in (0, 9)), torch.ones(3), torch.arange(6.0)[::2]]
        for _ in range(2)
    )
    assert_same(compiled(shuffle, backend=backend)(*ours), shuffle(*theirs), exactly=True)
    assert_same(ours, theirs, exactly=True)


def attend(cache, at, row):
    """Its products cut it into regions, of which the same one comes twice."""
    for n in range(2):
        cache[n].index_copy_(1, at, (row @ row.mT @ row).tanh())
        row = row @ cache[n].mT @ cache[n]
    return row


def put(cache, at, row):
    cache[0][:, at] = row
    cache[1][:, 2:4] = row * 2
    return cache[0].sum(1) + cache[1][:, 3]


def select(cache, at, row):
    cache[0][1] = row[0, 0]
    cache[1][0] = cache[0][1]


def read_around(cache, at, row):
    old = cache[0] * 2
    cache[0][:, at] = row
    cache[1].index_copy_(1, at, cache[1][:, 3:5].flip(1))
    return old @ cache[0].mT, cache[1][0]


@pytest.mark.parametrize(
    ("write", "backend", "dynamic", "copies"),
    [
        (attend, "cpp", False, 0),
        (attend, "reference", True, 0),
        (put, "triton-interpret", False, 0),
        (select, "reference", False, 0),
        (read_around, "reference", False, 1),
    ],
)
def test_a_write_to_a_cache_copies_it_only_if_its_old_value_is_read(
    write, backend, dynamic, copies
):
    ours = [torch.rand(2, 6, 8) / 4 for _ in range(2)]
    theirs, function = [x.clone() for x in ours], compiled(write, dynamic, backend=backend)
    for at in ([4, 1], [0, 5]):
        given, version = (torch.tensor(at), torch.rand(2, 2, 8)), ours[0]._version
        with loopcast.torch.report() as report:
            assert_same([function(ours, *given), *ours], [write(theirs, *given), *theirs])
        assert ours[0]._version > version
    text = "".join(region.stage("fuse") for region in report.regions)
    assert len(re.findall(r"= update x\w*\[i, j, k\] =", text)) == copies


def test_a_graph_that_raises_has_updated_nothing():
    def update(x, table, index):
        x.add_(1)
        return table[index]

    x = torch.zeros(3)
    with pytest.raises(IndexError):
        compiled(update, backend="cpp")(x, torch.ones(2), torch.tensor([2]))
    assert not x.any()


def test_clipping_gradients_takes_no_call_of_aten():
    def clip(xs):
        norm = torch.stack(torch._foreach_norm(xs)).norm()
        torch._foreach_mul_(xs, (1 / norm).clamp(max=1))
        return torch._foreach_addcdiv(xs, xs, torch._foreach_maximum(xs, 0.5), [2, 3])

    ours = [torch.randn(4, 3), torch.randn(5)]
    theirs = [x.clone() for x in ours]
    assert_same([*compiled(clip)(ours), *ours], [*clip(theirs), *theirs])
