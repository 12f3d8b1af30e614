"""What a running program can be asked to tell."""

import logging
import signal
import types

import numpy as np
import pytest

import loopcast as lc
from loopcast import ir
from support.tools import require_module

CONFIG = types.SimpleNamespace(mode="a")


def scaled(x, layers, gain=1.0):
    return x * gain + layers[0] if CONFIG.mode == "a" else x


@pytest.fixture
def logged(caplog):
    def messages():
        found = [record.getMessage() for record in caplog.records if record.name == "loopcast"]
        caplog.clear()
        return found

    caplog.set_level(logging.INFO, "loopcast")
    return messages


def test_the_log_says_why_a_call_compiles(logged, monkeypatch):
    def why(*args):
        compiled(*args)
        return "".join(logged()).removeprefix("compiling scaled again: ")

    compiled, x, b = lc.jit(scaled, backend="reference"), np.ones(3), [np.ones(())]
    assert why(x, b, 1.0) == "compiling scaled" and not why(x, b, 1.0)
    assert why(x[:2], b, 1.0) == "x was float64[3], and is float64[2]"
    assert why(x, b, 2.0) == "gain was 1.0, and is 2.0"
    assert why(x, [np.ones((), "f4")], 2.0) == "layers[0] was float64[], and is float32[]"
    monkeypatch.setattr(CONFIG, "mode", "b")
    assert why(x, b, 1.0) == "CONFIG.mode was 'a', and is 'b'"


class Unprintable:
    __module__ = None

    def __repr__(self):
        raise AssertionError


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        (logging.Handler, logging.Filter, "Filter"),
        (signal.SIGINT, signal.SIGTERM, "Signals.SIGTERM"),
        ("a" * 99, "a" * 98 + "b", "hash"),
        (1, "one", "'one'"),
        (Unprintable(), frozenset([Unprintable()]), "a frozenset"),
    ],
)
def test_the_log_describes_any_value(logged, first, second, words):
    compiled = lc.jit(lambda x, other: x + 1, backend="reference")
    for other in (first, second):
        compiled(np.ones(2), other)
    assert words in logged()[1]


def test_a_dump_has_every_stage_even_of_a_cached_build(monkeypatch, tmp_path):
    monkeypatch.setenv("LOOPCAST_DUMP", str(tmp_path / "a dump"))
    for _ in range(2):
        (compiled := lc.jit(scaled, backend="llvm"))(*(args := (np.ones(3), [2])))
    first, second = sorted((tmp_path / "a dump").iterdir())
    assert (first.name, second.name) == ("001-scaled", "002-scaled")
    graph, *stages, source = sorted(second.iterdir())
    [logical] = second.glob("*-logical.lcir")
    lowered = compiled.lower(*args)
    assert (graph.read_text(), source.read_text()) == (lowered.stage("graph"), lowered.source)
    assert len(stages) == len(lowered.stages) - 2 and source.suffix == ".ll"
    assert ir.compile(ir.parse(logical.read_text()))(np.ones(3)).tolist() == [3, 3, 3]


def test_a_dump_that_cannot_be_written_costs_only_a_warning(monkeypatch):
    monkeypatch.setenv("LOOPCAST_DUMP", __file__)
    with pytest.warns(RuntimeWarning, match="LOOPCAST_DUMP"):
        assert lc.jit(np.negative, backend="reference")(np.ones(1)) == -1


def test_both_under_torch_compile(logged, monkeypatch, tmp_path):
    torch = require_module("torch")
    monkeypatch.setenv("LOOPCAST_DUMP", str(tmp_path))
    torch.compile(lambda x: x.sin() * 1.234, backend="loopcast")(torch.ones(3))
    [source] = tmp_path.glob("001-region/*-source.cpp")
    assert "x.sin()" in source.read_text()
    assert "compiling the region at test_inspection.py" in logged()[0]
