"""Whole programs touch nothing outside their arrays, and give the right answers meanwhile."""

import functools
import itertools

import ml_dtypes
import numpy as np
import pytest

from benchmarks.workloads import Data
from loopcast._agreement import disagreeing, nudges
from loopcast.backends.cpu import processor

from ..backends.cpp.harness import Machine
from .harness import BUILDERS, EDGES, Watch, sanitized
from .programs import PROGRAMS

pytestmark = pytest.mark.exhaustive

TARGETS = [target.name for target in processor.runnable_targets()]
# One for each width of vector.
MAIN_TARGETS = list(dict.fromkeys([TARGETS[0], *TARGETS[-2:]]))
# Rows, columns and threads. On one thread, its scratch memory is the last before the guard.
SIZES = {"fixed": [(37, 149, 1)], "changing": [(19, 13, 1), (66, 255, 1), (203, 1031, 3)]}


def cases():
    """For `make test-memory`, the programs take turns on the targets and the builders."""
    rota = itertools.cycle(itertools.product(BUILDERS, MAIN_TARGETS))
    for name, (builder, turn) in zip(PROGRAMS, rota, strict=False):
        for target, sizes in itertools.product(TARGETS, SIZES):
            is_chosen = target == turn and sizes == "changing"
            yield pytest.param(name, target, builder, sizes, marks=[pytest.mark.memory] * is_chosen)


def arguments_of(program, *shape):
    data = Data(is_small=True)
    data.rows, data.columns = data.shape = shape
    return list(program.arguments(data))


def outcome(function, arguments):
    """The results, and the arguments afterwards."""
    with np.errstate(all="ignore"):
        results = function(*arguments)
    results = results if type(results) is tuple else [results]
    return [np.asarray(x) for x in (*results, *arguments) if x is not None]


def is_float(x):
    return isinstance(x, np.ndarray) and x.dtype.kind in "fV"


def judge(program, fresh):
    """A function that holds an outcome to the contract. `fresh` makes the arguments."""
    expected = outcome(program.uncompiled, fresh())

    @functools.cache
    def leeway():
        wide = [x.astype(np.float64) if is_float(x) else x for x in fresh()]
        precise, *nudged = (outcome(program.uncompiled, each) for each in [wide, *nudges(fresh())])
        dtypes = [x.dtype for x in expected if is_float(x)]
        return max(dtypes, key=lambda dtype: ml_dtypes.finfo(dtype).eps), precise, nudged

    def check(actual):
        for k, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            wrong = disagreeing(ours, theirs)
            if wrong.any() and not program.is_exact:
                precision, precise, nudged = leeway()
                wrong = disagreeing(ours, theirs, precision, precise[k], [n[k] for n in nudged])
            assert not wrong.any(), f"array {k} has {ours[wrong][:5]}, not {theirs[wrong][:5]}"

    return check


@pytest.mark.parametrize(("name", "target", "builder", "sizes"), list(cases()))
def test_it_stays_inside_its_arrays(watcher, name, target, builder, sizes):
    program = PROGRAMS[name]
    compiled = program.compile()
    if sizes == "changing":
        watcher.trace(compiled, arguments_of(program, 130, 301))
    for rows, columns, watcher.threads in SIZES[sizes]:
        fresh = functools.partial(arguments_of, program, rows, columns)
        check = judge(program, fresh)
        for watcher.watch in (sanitized(target), Watch(Machine(target, builder))):
            for watcher.edge in EDGES:
                check(outcome(compiled, fresh()))
