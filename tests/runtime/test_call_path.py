"""Every front end and every kind of array takes the same call path, shortcut included."""

import gc
import sys
import weakref

import numpy as np
import pytest

import loopcast as lc
from loopcast import ir
from loopcast._calling import shortcuts
from loopcast._calling.compiled import Plan
from loopcast._calling.shortcuts import c_api
from support.tools import require_module


@pytest.fixture(autouse=True)
def python_runs(monkeypatch):
    """Each run that Python makes is listed, and leaves a shortcut behind."""
    runs, run = [], Plan.run
    monkeypatch.setattr(shortcuts, "FIRST_WAIT", 0)
    monkeypatch.setattr(Plan, "run", lambda *args: runs.append(1) or run(*args))
    return runs


@pytest.fixture
def natively(python_runs):
    def call(function, *args, **kwargs):
        for _ in range(3):
            python_runs.clear()
            result = function(*args, **kwargs)
        assert not python_runs
        return result

    return call


@pytest.fixture
def torch():
    return require_module("torch")


def test_tensors_take_a_shortcut_that_sees_each_difference(torch, natively):
    compiled, x = lc.jit(lambda x: (x * 2, x.sum()), backend="llvm"), torch.arange(4.0).view(2, 2)
    for other in (x, x.T, x[1:], x.double(), x[:0], x + 1):
        doubled, total = natively(compiled, other)
        torch.testing.assert_close((doubled, total), (other * 2, other.sum()), rtol=0, atol=0)
    weight = x.clone().requires_grad_()
    with torch.no_grad():
        natively(compiled, weight)
    assert compiled(weight)[0].requires_grad
    for refused in (x._neg_view(), torch._efficientzerotensor(2, 2), x.to_sparse()):
        with pytest.raises(lc.LoopcastError, match="not supported"):
            compiled(refused)
    np.testing.assert_array_equal(compiled(x.numpy())[0], x.numpy() * 2, strict=True)


def test_a_shortcut_that_updates_a_tensor(torch, natively):
    @lc.jit(backend="llvm")
    def add(x, y):
        x += y

    x, y = torch.zeros(9), torch.ones(8)
    natively(add, x[1:], y)
    assert (x._version, x.tolist()) == (3, [0] + [3] * 8)
    add(x[1:], x[:-1])
    assert x.tolist() == [0, 3] + [6] * 7


def test_a_shortcut_keeps_no_tensor(torch, natively):
    compiled, x = lc.jit(lambda x: x + 1, backend="llvm"), torch.ones(3)
    count = sys.getrefcount(x)
    result = weakref.ref(natively(compiled, x))
    assert result() is None
    gc.collect()
    left = sys.getrefcount(x) - count
    assert left == 0


@pytest.mark.filterwarnings("ignore:Dynamo does not know how to trace the builtin")
def test_dynamo_does_not_trace_a_shortcut(torch, natively):
    # A view of its argument keeps the call out of the graph.
    inner, x, graphs = lc.jit(lambda x: (x + 1, x[1:]), backend="llvm"), torch.ones(3), []
    natively(inner, x)
    outer = torch.compile(lambda x: inner(x * 2), backend=lambda g, _: graphs.append(g) or g)
    assert outer(x)[0].tolist() == [3, 3, 3]
    assert len(graphs) == 1


def test_a_region_takes_a_shortcut(torch, natively):
    from loopcast.torch import backend, report

    compiled = torch.compile(
        lambda x, k: x * k + len(x), backend=backend, dynamic=True, options={"backend": "llvm"}
    )
    for size, k in [(3, 5), (3, 6), (4, 6)]:
        assert natively(compiled, torch.ones(size), k).tolist() == [k + size] * size
    with report() as seen:
        compiled(torch.ones(3), 5)
    assert seen.regions.total() == 1


def test_a_built_program_takes_a_shortcut(natively, python_runs):
    b = ir.LoopBuilder()
    x, gain = b.array("x", float, [n := b.size("n")], "inout"), b.scalar("gain", float)
    b.kernel(lambda: b.store(x, [i := b.axis("i", n)], b.apply("mul", b.load(x, [i]), gain)))
    scale, values = ir.compile(b.finish(), backend="llvm"), np.ones(3)
    natively(scale, values, 2.0, n=3)
    scale(values, 0.25, n=3)
    assert not python_runs
    scale(values, 3, n=3)
    assert values.tolist() == [6, 6, 6]
    with pytest.raises(ValueError, match=r"shape \(3,\), not \(9,\)"):
        scale(values, 2.0, n=9)


def test_a_program_that_python_runs_has_its_structure_checked_natively(monkeypatch):
    compiled = lc.jit(lambda pair: pair[0] + pair[1], backend="reference")
    compiled([np.ones(2), np.ones(2)])
    with monkeypatch.context() as patch:
        patch.setattr(shortcuts.Shortcuts, "count", lambda *_: pytest.fail("no shortcut served"))
        assert compiled([np.ones(2), np.zeros(2)]).tolist() == [1, 1]
    assert compiled([np.ones(2), 2]).tolist() == [3, 3]


@pytest.mark.parametrize(
    ("name", "change"),
    [
        *((name, 8) for name in ("_HEADER", "_DATA", "_RANK", "_SHAPE", "_FLAGS", "_NUMPY_ABI")),
        *((name, -8) for name in ("_STRIDES", "_DTYPE")),
    ],
)
def test_another_layout_of_objects_keeps_calls_in_python(monkeypatch, python_runs, name, change):
    assert c_api.has_known_layouts()
    monkeypatch.setattr(c_api, name, getattr(c_api, name) + change)
    c_api.has_known_layouts.cache_clear()
    try:
        compiled = lc.jit(lambda x: x + 1, backend="llvm")
        assert [compiled(np.ones(1))[0] for _ in range(3)] == [2, 2, 2]
        assert len(python_runs) == 3
    finally:
        c_api.has_known_layouts.cache_clear()


def test_one_of_many_tensors_may_change_its_layout_or_overlap_another(torch):
    def step(targets, sources):
        for target, source in zip(targets, sources, strict=True):
            target += source

    def arguments(last):
        targets = [torch.full((3, 3), float(n)) for n in range(10)]
        return targets, [*(torch.eye(3) for _ in range(9)), last(targets)]

    compiled, ramp = lc.jit(step, backend="llvm"), torch.arange(9.0).reshape(3, 3)
    for last in (lambda _: ramp, lambda _: ramp.T, lambda _: ramp.half(), lambda t: t[4]):
        for _ in range(2):
            compiled(*(got := arguments(last)))
            step(*(want := arguments(last)))
            torch.testing.assert_close(got, want)
    with pytest.raises(TypeError):
        compiled(*arguments(lambda _: ramp._neg_view()))
