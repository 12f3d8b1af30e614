"""Programs stay inside their pools, which have no room to spare and move whenever they grow."""

import itertools

import numpy as np
import pytest

import loopcast as lc

from ..backends.cpp.harness import Machine
from ..heap import test_lists, test_recursion, test_running, test_shapes, test_tables
from ..heap.strictly import assert_same, calls, ints, outcome
from .harness import BUILDERS, EDGES, Watch, sanitized
from .test_programs import MAIN_TARGETS

pytestmark = pytest.mark.exhaustive


@calls([np.random.default_rng(0), ints(9)])
def drawn_in_python(rng, x):
    """The driver's process does not have NumPy's C functions."""
    parts = []
    for v in x:
        parts.append(rng.zipf(2, v))
    return parts


def littering(function):
    def run(x):
        return function(x, [])

    run.__name__ = function.__name__
    return calls([ints(60)])(run)


PROGRAMS = {
    f"{module.__name__.rpartition('_')[2]}-{name}": function
    for module in (test_lists, test_tables, test_shapes, test_recursion)
    for name, function in vars(module).items()
    if hasattr(function, "calls")
} | {
    f"running-{function.__name__}": function
    for function in [
        drawn_in_python,
        littering(test_running.temporary_lists),
        littering(test_running.queue_of_arrays),
        littering(test_running.growing_and_shrinking),
        littering(test_running.table_with_deletions),
    ]
}
# Those of `make test-memory`.
CHOSEN = {
    *("lists-both_ends", "tables-tested_first", "shapes-scratch_of_each_size"),
    *("recursion-sum_in_pairs", "running-queue_of_arrays", "running-drawn_in_python"),
}


def cases():
    rota = itertools.cycle(itertools.product(MAIN_TARGETS, BUILDERS))
    for name in sorted(PROGRAMS, key=lambda name: name not in CHOSEN):
        yield pytest.param(name, *next(rota), marks=[pytest.mark.memory] * (name in CHOSEN))


@pytest.mark.parametrize(("name", "target", "builder"), list(cases()))
def test_it_stays_inside_its_pools(watcher, monkeypatch, name, target, builder):
    monkeypatch.setattr("loopcast._python.heap.pools._SLACK", 0)  # so that it collects often
    function = PROGRAMS[name]
    compiled = lc.jit(function)
    for arguments in function.calls:
        expected = outcome(function, arguments)
        for watcher.watch in (sanitized(target), Watch(Machine(target, builder))):
            for watcher.edge in EDGES:
                assert_same(outcome(compiled, arguments), expected)
