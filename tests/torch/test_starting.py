"""What a later process need not do again, the modes, and the profiler."""

import itertools
import re
import signal

import numpy as np
import pytest
import torch
from torch._dynamo.utils import counters
from torch.nn import functional

import loopcast as lc
import loopcast.torch
from loopcast.backends.cpu.observing import observing
from loopcast.plugins import Plugin
from loopcast.torch import _backend, _saving

from .harness import agrees, assert_same, compiled, trains_alike


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(_saving, "FEWEST_NODES", 0)


def hits(check, *args, **options):
    """Run a check as a new process would, and count the graphs that it did not trace again."""
    torch.compiler.reset()
    counters.clear()
    check(*args, **options)
    return counters["aot_autograd"]["autograd_cache_hit"]


def attend(x):
    return functional.scaled_dot_product_attention(x, x, x * torch.tensor([1.0, 2, 3]))[:, 1:].sin()


def scale(x, y):
    x.mul_(2)
    return y + 1


@pytest.mark.parametrize("dynamic", [False, True])
def test_both_graphs_of_training_are_traced_once(dynamic):
    x = torch.randn(2, 5, 3)
    assert [hits(trains_alike, attend, x, dynamic=dynamic) for _ in range(2)] == [0, 1]


def test_other_options_and_plugins_are_traced_anew():
    def plugin(function):
        return [Plugin(lowerings={torch.ops.aten.hardswish.default: function})]

    def check(expected, **options):
        assert_same(compiled(lambda x: functional.hardswish(x), **options)(x), expected)

    x = torch.randn(4)
    assert hits(check, functional.hardswish(x)) == 0
    assert hits(check, functional.hardswish(x), math="fast") == 0
    assert hits(check, -x, plugins=plugin(lambda x, *_: -x)) == 0
    # The graph is the same, and what lowers it is the plug-in at hand.
    assert hits(check, x.abs(), plugins=plugin(lambda x, *_: np.abs(x))) == 1


def test_a_loaded_graph_knows_how_its_inputs_overlap():
    def check(*starts):
        function = compiled(scale, fallback=True)
        for start in starts:
            ours, theirs = (torch.arange(8.0) for _ in range(2))
            args = [
                (x[:4], x.clone()[4:] if start is None else x[start:][:4]) for x in (ours, theirs)
            ]
            assert_same((function(*args[0]), ours), (scale(*args[1]), theirs))

    assert [hits(check, None), hits(check, None, 2)] == [0, 1]
    assert [hits(check, 2), hits(check, 1), hits(check, 2, 1)] == [0, 0, 1]


def saved_and_loaded(function, args, path, **options):
    compiled(function, **options).aot_compile((args, {})).save_compiled_function(str(path))
    torch.compiler.reset()
    with path.open("rb") as file:
        return torch.compiler.load_compiled_function(file, f_globals=globals())


def test_a_saved_function_trains(tmp_path):
    x = torch.randn(2, 5, 3, requires_grad=True)
    loaded = saved_and_loaded(attend, (x,), tmp_path / "saved")
    with loopcast.torch.report() as report:
        got, want = (torch.autograd.grad(f(x).sum(), x) for f in (loaded, attend))
    assert_same(got, want)
    assert report.regions.total() == 2


def test_a_saved_function_updates_its_input_and_refuses_a_new_overlap(tmp_path):
    x, y = torch.ones(4), torch.ones(4)
    loaded = saved_and_loaded(scale, (x, y), tmp_path / "saved", backend="cpp")
    assert_same((loaded(x, y), x), (y + 1, y * 2))
    memory = torch.ones(6)
    with pytest.raises(lc.LoopcastError, match="shares memory in a new way"):
        loaded(memory[:4], memory[2:])


@pytest.mark.parametrize(("mode", "tunes"), [("reduce-overhead", False), ("max-autotune", True)])
def test_modes(mode, tunes, monkeypatch):
    seen, compile_traced = [], _backend.compile_traced

    def note(settings, *args):
        seen.append(settings.options.autotune)
        return compile_traced(settings, *args)

    monkeypatch.setattr(_backend, "compile_traced", note)
    x, y = torch.ones(64), torch.ones(64)
    assert_same((torch.compile(scale, backend="loopcast", mode=mode)(x, y), x), (y + 1, y * 2))
    assert seen == [tunes]


def test_the_profiler_names_a_program_by_its_first_line():
    agrees(attend, x := torch.randn(2, 5, 3))
    with torch.profiler.profile() as profile:
        compiled(attend)(x)
    assert any(event.name.startswith("loopcast::test_starting.py:") for event in profile.events())


def test_the_profiler_shows_each_kernel_inside_its_call():
    function, x = compiled(lambda x: (x @ x).cumsum(0).sum(1), backend="cpp"), torch.randn(32, 32)
    function(x)
    with torch.profiler.profile() as profile:
        function(x)
    [call] = (event for event in profile.events() if event.name.startswith("loopcast::test_"))
    kernels = [x for x in call.cpu_children if re.match(r"loopcast::\w+_kernel\w* \w+.py:", x.name)]
    assert len(kernels) > 1
    assert all(a.time_range.end <= b.time_range.start for a, b in itertools.pairwise(kernels))


def test_an_interrupt_while_kernels_are_observed_is_not_lost():
    function, x = lc.jit(lambda x: (x @ x).cumsum(0).sum(1), backend="cpp"), np.ones((8, 8))
    function(x)
    with pytest.raises(KeyboardInterrupt), observing(lambda _: signal.raise_signal(signal.SIGINT)):
        function(x)
