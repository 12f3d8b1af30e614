"""What a first call reuses, and what it shows while it works."""

import gc
import io
import threading

import numpy as np
import pytest

import loopcast as lc
from loopcast._building import printing, progress
from loopcast.codegen.ir.parser import parse
from loopcast.codegen.ir.printer import print_program

X = np.arange(12.0).reshape(3, 4)


@pytest.fixture
def compiles(monkeypatch, tmp_path):
    """The programs that have gone through the passes."""
    programs, run = [], printing.run_passes
    monkeypatch.setenv("LOOPCAST_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(printing, "run_passes", lambda *args: programs.append(1) or run(*args))
    return programs


def picked(x, rows, scale=2):
    return (x - x.mean(0))[rows] * scale


@pytest.mark.parametrize("backend", ["cpp", "llvm"])
def test_a_cached_call_runs_no_pass(compiles, backend):
    for _ in range(2):
        compiled = lc.jit(picked, backend=backend)
        for x in (X, X[:2]):
            assert np.array_equal(compiled(x, np.array([1])), picked(x, [1]))
        with pytest.raises(IndexError, match=r"(?s)index 5 .*x.mean"):
            compiled(X, np.array([5]))
    assert len(compiles) == 2


def test_all_that_changes_the_code_is_in_the_key(compiles, monkeypatch):
    def call(*args, **options):
        before = len(compiles)
        lc.jit(picked, **{"backend": "llvm"} | options)(X, np.array([1]), *args)
        return len(compiles) - before

    assert [call(), call(), call(3), call(math="fast"), call(backend="cpp")] == [1, 0, 1, 1, 1]
    monkeypatch.setattr(printing, "OWN_CODE", "edited")
    assert call() == 1


@pytest.mark.parametrize("was_enabled", [False, True])
def test_a_build_leaves_the_collector_as_it_was(was_enabled):
    (gc.enable if was_enabled else gc.disable)()
    try:
        lc.jit(picked, backend="reference")(X, np.array([1]))
        assert gc.isenabled() == was_enabled
    finally:
        gc.enable()


def test_the_fingerprint_follows_the_text(tmp_path):
    def of(text):
        (tmp_path / "a.py").write_text(text)
        return printing.fingerprint(tmp_path)

    assert printing.fingerprint(tmp_path) != printing.fingerprint(tmp_path)
    assert of("a = 1") == of("a = 1") != of("a = 2")


def network(x, weights, history):
    for step, weight in enumerate(weights):
        x = np.maximum(x @ weight, 0)
        x = x - x.max(0)[::-1] % 3
        history[step + 1] = history[step, ::-1] + x
    return x


@pytest.mark.parametrize("backend", ["cpp", "llvm", "triton-interpret"])
def test_a_repeated_layer_is_built_once(backend):
    def arguments(layers):
        rng = np.random.default_rng(0)
        x, *weights = rng.integers(-1, 2, (layers + 1, 20, 20)).astype(float)
        return x, np.stack(weights)[::-1], np.ones((layers + 1, 20, 20))

    compiled, ours, theirs = lc.jit(network, backend=backend), arguments(6), arguments(6)
    assert np.array_equal(compiled(*ours), network(*theirs))
    assert np.array_equal(ours[2], theirs[2])
    texts = [compiled.lower(*arguments(layers)).stage("plan_memory") for layers in (6, 12)]
    few, many = map(parse, texts)
    assert len(few.kernels) == len(many.kernels) and print_program(few) == texts[0]


class Terminal(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.isatty, self.is_written = lambda: is_terminal, threading.Event()

    def flush(self):
        self.is_written.set()


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_compile_shows_progress_on_a_terminal(monkeypatch, tmp_path, is_terminal):
    def slowly(*args):
        stream.is_written.wait(30 * is_terminal)
        return run(*args)

    run, stream = printing.run_passes, Terminal(is_terminal)
    monkeypatch.setenv("LOOPCAST_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(printing, "run_passes", slowly)
    lc.jit(picked)(X, np.array([1]))
    shown = stream.getvalue()
    assert (
        ("compiling picked" in shown and shown.endswith("\r\x1b[K")) if is_terminal else not shown
    )


@pytest.mark.parametrize("backend", ["cpp", "llvm", "triton-interpret"])
def test_the_sign_of_a_nan_is_part_of_a_program(backend):
    shared = lc.jit(lambda x, sign: np.copysign(x, sign), backend=backend)
    for sign in (np.nan, -np.nan):
        fresh = lc.jit(shared.__wrapped__, backend=backend)
        assert fresh(X, sign)[0, 1] == shared(X, sign)[0, 1] == np.copysign(1, sign)


def test_print_options_do_not_make_two_scalars_one():
    scaled, one = lc.jit(lambda x, k: x * k), np.float32(1)
    with np.printoptions(legacy="1.13"):
        for k in (one + np.float32(1e-7), one + np.float32(2e-7)):
            assert scaled(X, k)[0, 1] == k
