"""Autotuning on the CPU. tests/gpu has it on a GPU."""

import logging

import numpy as np
import pytest

import loopcast as lc
from loopcast._building import progress, tuning
from loopcast._calling import shortcuts
from loopcast.backends.llvm import LlvmBackend

X = np.arange(3000, dtype=np.float32)


@pytest.fixture(autouse=True)
def trials(monkeypatch, tmp_path):
    """The variants that have had a turn. By this clock the one with fewer registers wins."""
    tried, run = [], tuning.TunedRunner._time

    def time(runner, variant, arguments):
        run(runner, variant, arguments)
        tried.append(variant)
        return 1 if variant == "fewer_registers" else 1.5

    monkeypatch.setenv("LOOPCAST_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(tuning.TunedRunner, "_time", time)
    monkeypatch.setattr(tuning, "_ROUNDS", 1)
    return tried


def tuned(function, backend="llvm"):
    return lc.jit(function, backend=backend, autotune=True)


def increment(x):
    x += 1


@pytest.mark.parametrize("backend", ["cpp", "llvm"])
def test_an_argument_is_updated_once_and_the_winner_is_kept(backend, trials, caplog):
    x = X.copy()
    with caplog.at_level(logging.INFO, "loopcast"):
        tuned(increment, backend)(x[::-1])
    assert "tuned increment to the schedule fewer_registers" in caplog.text
    assert {"default", "fewer_registers"} <= set(trials) and "wider_tiles" not in trials
    trials.clear()
    tuned(increment, backend)(x[::-1])
    assert not trials
    np.testing.assert_array_equal(x, X + 2)


def test_every_variant_gives_the_answer():
    def layer(x, w):
        return np.ascontiguousarray(np.maximum(x @ w, 0).T), x.sum(1)

    rng = np.random.default_rng(0)
    x, w = (rng.integers(-9, 9, shape).astype("f4") for shape in [(290, 70), (70, 150)])
    (compiled := tuned(layer))(x, w)
    [family] = compiled._traces.families.values()
    runner = family.traces.entries[0].trace.runner()
    assert len({runner._runner(variant).source for variant in LlvmBackend.VARIANTS}) >= 6
    for variant in LlvmBackend.VARIANTS:
        runner._winners[()] = runner._runner(variant)
        np.testing.assert_equal(compiled(x, w), layer(x, w))


def test_effects_are_not_repeated(capsys, trials):
    def noisy(x, rng):
        for i in range(len(x)):
            if x[i] == 7:
                print("found", i)
            x[i] = rng.random()

    ours, theirs = X.copy(), X.copy()
    tuned(noisy)(ours, np.random.default_rng(0))
    assert capsys.readouterr().out == "found 7\n" and not trials
    noisy(theirs, np.random.default_rng(0))
    np.testing.assert_array_equal(ours, theirs)


def test_regions_are_tuned_apart_from_the_calls_between_them(trials):
    def smooth(x):
        for _ in range(3):
            x += np.unwrap(x * 2)
        return x * 2

    np.testing.assert_array_equal(tuned(smooth)(X / 8), smooth(X / 8))
    assert trials


def test_a_failed_check_is_raised_and_decides_nothing(tmp_path):
    with pytest.raises(IndexError, match="index 3000"):
        tuned(lambda x, at: x[at])(X, np.arange(1, 3001))
    assert not list(tmp_path.glob("*.variant"))


def test_progress_names_the_step(monkeypatch):
    lines, run = [], tuning.TunedRunner._time
    monkeypatch.setattr(
        tuning.TunedRunner, "_time", lambda *given: lines.append(progress._line(3)) or run(*given)
    )
    tuned(increment)(X.copy())
    assert lines[-1] == "loopcast, 3 s: tuning increment, round 1 of 1"


def test_a_shortcut_runs_the_winner_natively(monkeypatch):
    monkeypatch.setattr(shortcuts, "FIRST_WAIT", 2)
    compiled, x = tuned(increment), X.copy()
    for _ in range(2):
        compiled(x)
    monkeypatch.delattr(tuning.TunedRunner, "__call__")
    compiled(x)
    np.testing.assert_array_equal(x, X + 3)


def test_the_option_is_off_by_default_and_takes_a_bool(trials):
    lc.jit(increment, backend="llvm")(X.copy())
    assert not trials
    with pytest.raises(ValueError, match="autotune is 'yes'; give True or False"):
        lc.jit(increment, autotune="yes")
