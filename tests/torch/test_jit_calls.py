"""Functions of `lc.jit` that compiled code calls."""

import gc
import weakref
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import loopcast as lc
import loopcast.torch

BACKENDS = [
    "eager",
    "aot_eager",
    "loopcast",
    pytest.param("inductor", marks=pytest.mark.exhaustive),
]
GAIN = 2.0


@lc.jit
def smooth(x, w, *, k):
    out = np.empty_like(x)
    for i in lc.parallel(len(x)):
        out[i] = np.tanh(x[i] * w) * k * (1 / len(x))
    return out


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.shift = torch.nn.Parameter(torch.randn(4)), 1.0

    @lc.jit
    def scaled(self, x):
        return x * self.weight * GAIN + self.shift

    def forward(self, x):
        return self.scaled(x.sin()).cos() * self.weight


def counted(function, **options):
    graphs = []
    compiled = torch.compile(function, backend=lambda g, _: graphs.append(g) or g, **options)
    return compiled, graphs


def assert_trains_alike(compiled, function, args, leaves):
    results = [each(*args) for each in (compiled, function)]
    assert_close(*[(y, *torch.autograd.grad(y.square().sum(), leaves)) for y in results])


@pytest.mark.parametrize("backend", BACKENDS)
def test_one_graph_serves_every_size(backend):
    def f(x, w):
        return smooth(x.exp().T, w, k=x.shape[1] + 1).sin()

    compiled = torch.compile(f, backend=backend, fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for rows, columns in [(3, 5), (4, 9), (7, 2)]:
            x, w = (torch.randn(s, requires_grad=True) for s in [(rows, columns), rows])
            assert_trains_alike(compiled, f, (x, w), (x, w))


@pytest.mark.parametrize("backend", BACKENDS)
def test_state_is_read_on_every_call(backend, monkeypatch):
    layer, x = Layer(), torch.randn(3, 4, requires_grad=True)
    compiled = torch.compile(layer, backend=backend, fullgraph=True)
    for change in (
        lambda: None,
        lambda: setattr(layer, "weight", torch.nn.Parameter(torch.randn(4))),
        lambda: setattr(layer, "shift", 3.0),
        lambda: monkeypatch.setitem(globals(), "GAIN", 5.0),
    ):
        change()
        assert_trains_alike(compiled, layer, [x], (x, layer.weight))


def test_a_parameter_that_the_compiled_code_replaces():
    def f(x, weight):
        return torch.func.functional_call(layer, {"weight": weight}, (x,))

    layer, x, weight = Layer(), torch.randn(4), torch.randn(4, requires_grad=True)
    assert_trains_alike(torch.compile(f, backend="aot_eager"), f, (x, weight), [weight])


def test_a_buffer_that_the_compiled_code_replaces():
    class Counting(torch.nn.Module):
        @lc.jit
        def scaled(self, x):
            return x * self.count

        def forward(self, x):
            self.count = self.count + 1
            return self.scaled(x)

    (model := Counting()).register_buffer("count", torch.ones(1))
    compiled = torch.compile(model, backend="aot_eager")
    assert [compiled(torch.ones(1)).item() for _ in range(2)] == [2, 3]


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_backward_pass_reads_a_table_as_it_was(backend):
    table, x = np.ones(3, np.float32), torch.ones(3, requires_grad=True)
    scaled = lc.jit(lambda x: x * table)
    y = torch.compile(lambda x: scaled(x).sum(), backend=backend, fullgraph=True)(x)
    table[:] = 7
    y.backward()
    assert x.grad.tolist() == [1] * 3


def test_dynamo_does_not_trace_the_prologue():
    compiled, graphs = counted(Layer())
    (breaks := torch._dynamo.utils.counters["graph_break"]).clear()
    compiled(torch.randn(4))
    assert (len(graphs), breaks) == (1, {})


def test_a_modules_forward():
    class Scale(Layer):
        @lc.jit(backend="llvm")
        def forward(self, x):
            return x * self.weight

    layer, x = Scale(), torch.randn(4)
    outer = lc.jit(lambda x: layer.forward(x), backend="llvm")
    for f in (layer, counted(layer, fullgraph=True)[0], outer):
        assert_trains_alike(f, lambda x: x * layer.weight, [x], [layer.weight])


def test_it_joins_the_native_program():
    def f(x, w):
        return smooth(x + 1, w, k=2.0).sum(0)

    x, w = torch.randn(6, 4, requires_grad=True), torch.randn(4, requires_grad=True)
    with loopcast.torch.report() as report:
        assert_trains_alike(torch.compile(f, backend="loopcast", fullgraph=True), f, (x, w), (x, w))
    assert (report.regions.total(), report.aten_calls.total()) == (2, 0)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lc.jit(lambda x: x * x, math="fast"), "has its own math option"),
        (lc.jit(lambda x: np.fft.fft(x).real * 1), "calls NumPy or SciPy"),
    ],
)
def test_some_stay_programs_of_their_own(function, reason):
    x = torch.randn(6, requires_grad=True)
    with loopcast.torch.report() as report:
        compiled = torch.compile(function, backend="loopcast", fullgraph=True)
        assert_trains_alike(compiled, function, [x], [x])
    assert [reason in call.reason for call in report.aten_calls.elements()] == [True] * 2


class Pair(NamedTuple):
    first: torch.Tensor
    second: torch.Tensor


@pytest.mark.parametrize("backend", BACKENDS)
def test_containers_views_and_writes(backend):
    table, gain = np.arange(4, dtype=np.float32), torch.randn(4, requires_grad=True)

    @lc.jit
    def inner(parts, out, activation):
        out[1:] = activation(parts["pair"].first + table)[1:] * gain
        y = parts["pair"].second * parts["list"][0]
        return {"pair": Pair(y, y[1:]), "out": out, "rest": [len(y), "text", None, y.sum()]}

    def f(x):
        result = inner({"pair": Pair(x, x + 1), "list": [3]}, out := x * 2, np.tanh)
        (y, tail), (count, text, nothing, total) = result["pair"], result["rest"]
        assert (text, nothing) == ("text", None)
        return y * count + out + result["out"] + tail.sum() + total

    x = torch.randn(3, 4, requires_grad=True)
    compiled = torch.compile(f, backend=backend, fullgraph=True)
    for _ in range(2):
        assert_trains_alike(compiled, f, [x], [x, gain])
        table += 1


def test_a_rule_around_a_compiled_function():
    rounded = lc.custom_vjp(lc.jit(np.rint, backend="llvm"))
    rounded.defvjp(lambda x: (np.rint(x), None), lambda _, g: (g * 3,))
    x = torch.randn(3, requires_grad=True)
    for f in (rounded, counted(lambda x: rounded(x), fullgraph=True)[0]):
        assert torch.autograd.grad(f(x).sum(), x)[0].tolist() == [3] * 3


def test_a_branch_on_a_size_is_a_guard():
    inner = lc.jit(lambda x: x[:5] * 2 if len(x) > 4 else x * 3, backend="llvm")
    compiled, graphs = counted(lambda x: inner(x) + 1, fullgraph=True, dynamic=True)
    for size in (3, 4, 6, 9):
        assert_close(compiled(x := torch.randn(size)), inner(x) + 1)
    assert len(graphs) == 2
    assert [node.op for node in graphs[0].graph.nodes].count("call_function") == 3


@pytest.mark.parametrize("backend", BACKENDS)
def test_views_of_results_have_every_gradient(backend):
    @lc.jit
    def inner(x):
        y = x * x
        return y.reshape(-1), y[1:, 1:].T

    def f(x):
        flat, corner = inner(x)
        return flat[:, None] * corner.sum(0)

    def formula(x):
        return (x * x).view(-1, 1) * (x * x)[1:, 1:].sum(1)

    compiled = torch.compile(f, backend=backend, fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for shape in [(3, 4), (5, 3)]:
            x = torch.randn(shape, dtype=torch.float64, requires_grad=True)
            assert_trains_alike(compiled, formula, [x], [x])


def test_a_loop_whose_trips_depend_on_data():
    @lc.jit
    def grow(x):
        x = x.copy()
        while (x * x).sum() < 100:
            x = x * 1.5 + np.sin(x)
        return x

    x = torch.randn(3, dtype=torch.float64, requires_grad=True)
    assert_trains_alike(torch.compile(grow, backend="loopcast", fullgraph=True), grow, [x], [x])


def test_an_index_is_still_checked():
    take = lc.jit(lambda x, places: x[places])
    compiled = torch.compile(lambda x, places: take(x + 1, places), backend="loopcast")
    with pytest.raises(IndexError):
        compiled(torch.ones(3), torch.tensor([3]))


calls, halves = [], lc.jit(lambda x: (x[:2] * 2, x[2:]), backend="llvm")
positive = lc.jit(lambda x: x[x > 0], backend="llvm")


@lc.jit(backend="llvm")
def noting(x):
    calls.append(1)
    return x * x


@pytest.mark.filterwarnings("ignore:Dynamo does not know how to trace the builtin")
def test_what_a_graph_cannot_hold_is_a_break():
    layer, x = Layer(), torch.randn(4, requires_grad=True)

    def changing(x):
        layer.shift += 1
        return layer.scaled(x) - layer.shift

    def setting(x):
        global GAIN
        GAIN = 4.0
        y = layer.scaled(x)
        GAIN = 2.0
        return y

    for f, reason in [
        (lambda x: noting(x + 1), "changes a Python object"),
        (lambda x: sum(halves(x)), "returns a view"),
        (lambda x: positive(x).sum(), "only its data tell"),
        (changing, "that the compiled code has changed"),
        (setting, "that the compiled code has changed"),
    ]:
        torch.compiler.reset()
        (breaks := torch._dynamo.utils.counters["graph_break"]).clear()
        assert_trains_alike(counted(f)[0], f, [x], [x])
        assert any(reason in text for text in breaks)
    assert len(calls) == 2


def test_a_graph_keeps_no_model():
    layer = Layer()
    counted(layer, fullgraph=True)[0](torch.ones(4))
    weight = weakref.ref(layer.weight)
    del layer
    gc.collect()
    assert weight() is None
