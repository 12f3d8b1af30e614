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
# `make test-memory` has no time for these, which go through memory much as others do.
LEFT_OUT = {
    *("smooth_blend", "whiten_image", "gated_residual", "box_muller", "mish_f64", "cosine_rows"),
    *("log_softmax", "layer_norm", "rms_norm", "n_body", "double_buffered", "lu", "product"),
    *("linear_bfloat16", "integer_scores", "linear_weight_only", "dot_bool", "dot_u8", "dot_u16"),
    *("dot_i32", "dot_u32", "dot_i64", "dot_u64", "product_f64", "crc", "select", "top_k"),
    "complex64",
}
# It gives these fixed sizes, and the others changing ones.
FIXED = {
    "shifted_prelu",
    "channels_first",
    "trapezoids",
    "linear_relu",
    "self_attention",
    "softmax",
}


def cases():
    """The programs take turns on the builders, and for `make test-memory` on the targets."""
    rota = itertools.cycle(itertools.product(BUILDERS, MAIN_TARGETS))
    for name in sorted(PROGRAMS, key=LEFT_OUT.__contains__):
        builder, turn = next(rota)
        chosen = None if name in LEFT_OUT else (turn, "fixed" if name in FIXED else "changing")
        for target, sizes in itertools.product(TARGETS, SIZES):
            marks = [pytest.mark.memory] if (target, sizes) == chosen else []
            yield pytest.param(name, target, builder, sizes, marks=marks)


def arguments_of(program, *shape):
    data = Data(is_small=True)
    data.rows, data.columns = data.shape = shape
    return list(program.arguments(data))


def outcome(function, arguments):
    """The results, and the arguments afterwards. A complex array comes as its two parts."""
    with np.errstate(all="ignore"):
        results = function(*arguments)
    results = results if type(results) is tuple else [results]
    arrays = [np.asarray(x) for x in (*results, *arguments) if x is not None]
    return [np.stack([x.real, x.imag]) if np.iscomplexobj(x) else x for x in arrays]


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
