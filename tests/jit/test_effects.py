"""What a function does to Python's state happens on every call, or is refused by name."""

import contextlib
import importlib
import logging
import random
import sys
import threading
import time
import types

import numpy as np
import pytest
from jit.stateful import PROGRAMS, Optimiser, X

import loopcast as lc
from loopcast._calling.compiled import Plan
from support.tools import require_module, sampled

CASES = [(name, backend) for name in PROGRAMS for backend in ("reference", "llvm", "cpp")]
LONG = "long_loop"


def jit(function):
    return lc.jit(function, backend="reference")


@pytest.mark.parametrize(
    ("name", "backend"),
    sampled(CASES, lambda name, backend: backend == ("llvm" if LONG in name else "reference")),
)
def test_a_program_gives_what_it_gives_uncompiled(name, backend, alike, monkeypatch):
    monkeypatch.setattr("loopcast._calling.shortcuts.FIRST_WAIT", 1)
    compiled = PROGRAMS[name](lambda function: lc.jit(function, backend=backend))
    alike(compiled, PROGRAMS[name](lambda function: function), 1e-12)


@pytest.mark.parametrize("name", ["attributes", "keys_that_vary", "calls_on_results"])
def test_state_that_changes_at_each_call_soon_stops_compiling(name, builds):
    PROGRAMS[name](jit)
    assert len(builds) <= 3


def test_the_decorators_are_one():
    assert lc.kernel is lc.jit


def test_a_log_has_the_values_and_the_line(caplog):
    log = logging.getLogger("effects")

    def function(x):
        log.warning("sum %s", x.sum())

    for k in (1, 2):
        jit(function)(X * k)
    assert caplog.messages == ["sum 7.0", "sum 14.0"]
    line = function.__code__.co_firstlineno + 1
    assert {(each.pathname, each.lineno) for each in caplog.records} == {(__file__, line)}


def test_lowering_writes_nothing():
    jit(Optimiser.step).lower(own := Optimiser(), X)
    assert (own.t, own.losses) == (0, [])


def test_a_weight_of_torch_is_read_on_every_call():
    torch = require_module("torch")
    layer = torch.nn.Linear(3, 2).double()
    compiled = jit(lambda x: layer.weight.detach().numpy() @ x + layer.bias.data.numpy())
    for _ in range(3):
        np.testing.assert_allclose(compiled(X), layer(torch.tensor(X)).detach())
        layer.weight.data, layer.bias.data = layer.weight.data * 2, layer.bias.data + 1


def test_a_step_of_torch_comes_between_the_lines_around_it():
    torch = require_module("torch")

    def steps(decorator):
        weight = torch.ones(3, dtype=torch.float64, requires_grad=True)
        weight.grad, optimiser = torch.ones_like(weight), torch.optim.SGD([weight], lr=1.0)

        @decorator
        def step(x):
            before = x * weight.detach().numpy()
            optimiser.param_groups[0]["lr"] *= 0.5
            optimiser.step()
            return before, x * weight.detach().numpy()

        return [step(X) for _ in range(4)]

    np.testing.assert_array_equal(steps(jit), steps(lambda function: function))


def test_a_timer_waits_for_the_program(monkeypatch):
    order, run = [], Plan.run
    monkeypatch.setattr(Plan, "run", lambda *args: order.append(time.perf_counter()) or run(*args))

    def timed(x):
        start = time.perf_counter()
        return start, x * 2, time.perf_counter()

    start, _, end = jit(timed)(X)
    assert start <= order[0] <= end


def test_a_refusal_leaves_what_was_entered():
    def function(x):
        with contextlib.redirect_stdout(None):
            return np.sort_complex(x)

    before = sys.stdout
    with pytest.raises(lc.LoopcastError, match="sort_complex"):
        jit(function)(X)
    assert sys.stdout is before


def test_a_file_that_was_edited_is_not_compiled_in_the_place_of_its_code(tmp_path, monkeypatch):
    text = "def force(v):\n    return v * 2.0\npair = lambda v: v + 1, lambda v: v - 1\n"
    (path := tmp_path / "edited.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    edited = importlib.import_module("edited")
    path.write_text(text.replace("2.0", "30.0"))
    got = jit(lambda x: [f(x) for f in (edited.force, *edited.pair)])(X)
    np.testing.assert_array_equal(got, [X * 2, X + 1, X - 1])


def test_lambdas_of_several_statements_on_one_line(tmp_path, monkeypatch):
    (tmp_path / "crowded.py").write_text("up = lambda v: v + 1; down = lambda v: v - 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    crowded = importlib.import_module("crowded")
    np.testing.assert_array_equal([jit(crowded.up)(X), jit(crowded.down)(X)], [X + 1, X - 1])


def caught(x, own):
    try:
        return x[x.argmax() + 1]  # refused
    except IndexError:
        return 0.0


def caught_in_numpy(x, own):
    try:
        return np.linalg.cholesky(np.diag(x))  # refused
    except np.linalg.LinAlgError:
        return x


def raising_overflow(x, own):
    with np.errstate(over="raise"):  # refused
        return np.exp(x)


def logged_in_a_branch(x, own):
    if x[0] > 0:
        own.losses.append("one")  # refused


def new_in_a_branch(x, own):
    if x[0] > 0:  # refused
        own.flag = True


def missing_in_a_branch(x, own):
    if x[0] < 0:
        return {}["key"]  # refused
    return x


def in_a_parallel_loop(x, own):
    for i in lc.parallel(len(x)):
        own.t = i  # refused


def shuffled_array(x, own):
    np.random.shuffle(x)  # refused


def shuffled_list(x, own):
    random.shuffle(order := list(range(50)))  # refused
    return x * order[0]


def late_result(x, own):
    return x + np.random.normal(x * 2)  # refused


def shown_and_then_written(x, own):
    own.t += 1
    print(own)  # refused
    own.w += 1


def locked(x, own):
    with threading.Lock():  # refused
        x += 1


def escaping_generator(x, own):
    own.w = (value for value in x)


def generated_test(x, own):
    def flags():
        yield x.any().item() is True

    return next(flags())


REFUSALS = {
    caught: "may raise IndexError",
    caught_in_numpy: "could not catch",
    raising_overflow: "np.errstate",
    logged_in_a_branch: "cannot hold a str",
    new_in_a_branch: "only some paths",
    missing_in_a_branch: "KeyError",
    in_a_parallel_loop: "parallel loop",
    shuffled_array: "changes the ndarray",
    shuffled_list: "changes the list",
    late_result: "only after the program",
    shown_and_then_written: "written to its arrays",
    locked: "lock",
    escaping_generator: "cannot be returned, stored",
    generated_test: "is True",
}


@pytest.mark.parametrize("function", REFUSALS)
def test_what_cannot_be_done_is_refused_and_nothing_is_changed(function):
    x, own = np.arange(1.0, 50), Optimiser()
    with pytest.raises(lc.LoopcastError, match=REFUSALS[function]) as raised:
        jit(function)(x, own)
    if function not in (escaping_generator, generated_test):
        assert raised.value.position.text.endswith("# refused")
    assert (x == np.arange(1, 50)).all() and vars(own).keys() == vars(Optimiser()).keys()
    assert (own.t, own.losses) == (0, [])


def test_a_prologue_reads_only_what_the_function_does():
    big = types.SimpleNamespace(table={k: np.ones(2) for k in range(5000)}, gain=2.0)
    (compiled := jit(lambda x: x * big.gain + big.table[7][0]))(X)
    [family] = compiled._traces.families.values()
    assert len(family.traces.entries[0].trace.record.prologue.steps) < 20
