"""Options, regions, calls of ATen, and eager's strides, aliases and mutations."""

import re
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional

import loopcast as lc
import loopcast.torch
from loopcast.torch._lowerings import LOWERINGS
from loopcast.torch._region import region_for

from .harness import agrees, assert_same, compiled, trains_alike


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"options": {"colour": 1}}, "unknown option 'colour'"),
        ({"options": {"backend": "cuda"}}, "unknown backend 'cuda'"),
        ({"options": {"promotion": "numpy"}}, "unknown promotion 'numpy'"),
        ({"options": {"fallback": "no"}}, "give True or False"),
        ({"options": {"autotune": 1}}, "autotune is 1; give True or False"),
        ({"options": {"threads": 0}}, "give a count"),
        ({"mode": "fastest"}, "unknown mode"),
    ],
)
def test_options_are_checked(given, message):
    with pytest.raises(Exception, match=message):
        torch.compile(lambda x: x + 1, backend="loopcast", **given)(torch.ones(2))


@pytest.mark.exhaustive
def test_the_manuals_examples(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manual = (Path(__file__).parents[2] / "docs/guide/torch.md").read_text()
    code = "\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL))
    exec(code, {"__name__": "manual"})
    assert capsys.readouterr().out.splitlines() == re.findall(r"^# (.*)", code, re.MULTILINE)


def median_between(x):
    return (x * 2).median() + 1


def test_an_operator_with_no_lowering_runs_in_aten_and_is_reported():
    with loopcast.torch.report() as report:
        agrees(median_between, torch.randn(9), fallback=True)
    [call] = report.aten_calls
    assert call.operator.startswith("aten.median") and call.reason == "it has no lowering"
    assert report.regions.total() == 2 and call.operator in str(report)


def test_calls_of_aten_can_be_forbidden():
    with pytest.raises(
        Exception, match=r"test_backend.py:\d+: fallback=False forbids.*aten.median"
    ):
        compiled(median_between)(torch.randn(9))


def test_an_unsupported_dtype_runs_in_aten():
    with loopcast.torch.report() as report:
        agrees(lambda x: x.float() + 1, torch.randn(4).to(torch.float8_e5m2), fallback=True)
    assert [call.reason for call in report.aten_calls] == ["torch.float8_e5m2 is not supported"]


def test_a_lowering_with_the_wrong_dtype_raises_and_does_not_fall_back(monkeypatch):
    region_for.cache_clear()
    target = torch.ops.aten.neg.default
    faulty = LOWERINGS[target]._replace(lower=lambda x: (-x).astype("float64"))
    monkeypatch.setitem(LOWERINGS, target, faulty)
    with pytest.raises(Exception, match=r"aten.neg.default was lowered to .*f64.*traced .*f32"):
        compiled(lambda x: -x, fallback=True)(torch.ones(3))


def test_results_have_eagers_strides():
    def function(x, image):
        return x.t() + 1, x.t().contiguous(), image.relu(), (x * 2)[:, ::2], x.sum(0).expand(3, 6)

    args = torch.randn(4, 6), torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    got = agrees(function, *args, backend="cpp")
    assert [x.stride() for x in got] == [x.stride() for x in function(*args)]


def test_results_alias_as_in_eager():
    def function(x):
        y = x + 1
        return y, y[0], y.clone(), x[1], x.clone()

    y, row, copy, given, fresh = compiled(function)(x := torch.zeros(3, 4))
    row += 5
    given += 7
    assert (y[0, 0], copy[0, 0], x[1, 0], fresh[1, 0]) == (6, 1, 7, 0)


def test_inputs_are_updated():
    def function(x, y):
        x[:, 1:3] += y
        x[0].zero_()
        return x.mul_(2).sum()

    ours, theirs, y = torch.ones(3, 4), torch.ones(3, 4), torch.randn(3, 2)
    assert_same((compiled(function)(ours, y), ours), (function(theirs, y), theirs))
    ours.resize_(100)


@pytest.mark.parametrize("backend", ["reference", "llvm", "cpp", "triton-interpret"])
def test_a_model_is_one_program_in_which_equal_layers_share_their_code(backend):
    layers = [m for _ in range(5) for m in (nn.Linear(8, 8), nn.GELU(), nn.LayerNorm(8))]
    with torch.no_grad(), loopcast.torch.report() as report:
        agrees(nn.Sequential(*layers), torch.randn(4, 8), backend=backend)
    [(program, runs)] = report.regions.items()
    text = program.stage("logical")
    assert (runs, text.count("routine "), text.count("run region")) == (1, 1, 5)
    assert program.stage("graph").count("body ") == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_layers_that_check_or_are_complex_are_copied(dtype):
    def function(x, w, at, scale):
        for _ in range(3):
            x = (x @ w)[at] * scale
        return x

    x, w, at = torch.randn(4, 4, dtype=dtype), torch.eye(4, dtype=dtype), torch.tensor([1, 1, 0, 3])
    ours = compiled(function, dynamic=True)
    assert_same(ours(x, w, at, 0.5), function(x, w, at, 0.5))
    with pytest.raises(IndexError):
        ours(x, w, at + 1, 0.5)


def test_sizes_that_were_equal_may_part():
    def function(a, b, w):
        return (a @ w).relu() @ w, (b @ w).relu() @ w

    ours, w = compiled(function, dynamic=None), torch.randn(4, 4)
    for m, n in [(2, 3), (5, 5), (6, 7), (9, 9)]:
        a, b = torch.randn(m, 4), torch.randn(n, 4)
        assert_same(ours(a, b, w), function(a, b, w))


def test_one_program_serves_every_size():
    def function(x, w):
        return torch.cat([(x @ w).flatten(0, 1), w]).softmax(-1)

    ours, w = compiled(function, dynamic=True), torch.randn(6, 7)
    with loopcast.torch.report() as report:
        for shape in [(2, 3, 6), (5, 40, 6), (3, 2, 6)]:
            x = torch.randn(shape)
            assert_same(ours(x, w), function(x, w))
    assert set(report.regions.values()) == {3}


def test_a_small_size_of_a_large_tensor_is_compiled_in():
    def function(x):
        return x.softmax(-1)

    ours = compiled(function, dynamic=True)
    with loopcast.torch.report() as report:
        for shape in [(3000, 3), (3001, 5), (3002, 3), (3003, 5)]:
            assert_same(ours(x := torch.randn(shape)), function(x))
    assert list(report.regions.values()) == [2, 2]


def test_sizes_may_depend_on_data():
    def function(x):
        return (x[x > 0] * 2).sum()

    ours = compiled(function, fallback=True)
    for x in (torch.randn(9), -torch.ones(9), torch.eye(9)[0], torch.ones(9)):
        assert_same(ours(x), function(x))


def test_the_branches_of_a_cond_are_compiled():
    def function(x):
        return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x * 2, (x,))

    with loopcast.torch.report() as report:
        agrees(function, torch.ones(3), fallback=True)
    assert report.regions.total() == 2


def test_a_graph_can_be_retained_after_it_was_not():
    function, x = compiled(lambda x: (x @ x).exp() @ x), torch.randn(3, 3, requires_grad=True)
    [first] = torch.autograd.grad(function(x).sum(), x)
    assert_same(torch.autograd.grad(function(x).sum(), x, retain_graph=True)[0], first)


def test_a_checkpoint_draws_the_same_dropout_again():
    def function(x):
        return torch.utils.checkpoint.checkpoint(functional.dropout, x, use_reentrant=False)

    x = torch.ones(64, requires_grad=True)
    out = compiled(function, fallback=True)(x)
    assert_same(torch.autograd.grad(out.sum(), x)[0], out.detach())


def test_a_batch_norm_runs_where_a_pointwise_convolution_stores():
    block = nn.Sequential(nn.Conv2d(32, 48, 1), nn.BatchNorm2d(48), nn.ReLU()).eval()
    block[1].running_var.uniform_(1, 2)
    with torch.no_grad(), loopcast.torch.report() as report:
        agrees(block, torch.randn(2, 32, 7, 9))
    [region] = report.regions
    assert re.findall(r"temp \w+: f32\[(.*)\]", region.stage("ir")) == ["48", "48"]


@pytest.mark.parametrize("index", [-1, 5])
def test_an_index_out_of_range_names_the_line(index):
    function = compiled(lambda table, ids: functional.embedding(ids, table))
    cause = "is negative" if index < 0 else f"index {index} is out of bounds"
    with pytest.raises(IndexError, match=cause) as caught:
        function(torch.ones(5, 2), torch.tensor([0, index]))
    assert isinstance(caught.value, lc.LoopcastError) and "embedding" in str(caught.value)


def test_the_default_dtype_is_followed():
    torch.set_default_dtype(torch.float64)
    try:
        agrees(lambda n: (n / 3, n * 0.1, n.reciprocal()), torch.arange(5), exactly=True)
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_classifier_has_eagers_gradients():
    def loss(table, weight, bias, ids, labels):
        hidden = functional.layer_norm(functional.embedding(ids, table, 1), (6,), weight, bias)
        return functional.cross_entropy(functional.gelu(hidden) @ table.t(), labels)

    ids, labels = torch.tensor([0, 1, 3, 3, 6]), torch.tensor([2, -100, 0, 6, 1])
    trains_alike(loss, torch.randn(7, 6), *torch.randn(2, 6), ids, labels, backend="cpp")


def test_compiled_code_may_call_a_jit_function():
    double = loopcast.jit(lambda x: x * 2)
    outer = torch.compile(lambda x: double(x + 1) + 1, backend="loopcast")
    for size in (5, 5, 7):
        assert outer(torch.ones(size)).tolist() == [5] * size
    with pytest.raises(TypeError, match="S3") as caught:
        double(torch.ones(2).numpy().astype("S3"))
    assert caught.value.position.file == __file__
