"""Below the stated limits nothing recurses or blows up, and past them the refusal is quick."""

import re
from pathlib import Path

import numpy as np
import pytest

import loopcast as lc
from loopcast._symbolic import limits
from loopcast.codegen.graph.lower import lower
from loopcast.codegen.ir import nodes as ir
from support.tools import sampled

BACKENDS = ["reference", "llvm", "cpp", "triton-interpret"]


def test_the_docs_state_the_limits():
    text = (Path(__file__).parents[2] / "docs/guide/jit.md").read_text().partition("## Limits")[2]
    stated = re.findall(r"^\| [^|]+ \| ([\d,]+) \|", text, re.MULTILINE)
    numbers = limits.MOST_OPERATIONS, limits.MOST_DIMENSIONS, limits.DEEPEST_RESULT
    assert stated == [f"{number:,}" for number in numbers]


def test_an_endless_loop_is_stopped_once(monkeypatch):
    monkeypatch.setattr(limits, "MOST_OPERATIONS", 500)

    def function(x):
        weights = np.array([0.5])  # another refusal would trace this a second way
        while True:
            log.append(1)
            x = x * weights

    log = []
    with pytest.raises(TypeError, match="over 500 operations") as caught:
        lc.jit(function).lower(np.ones(3), backend="triton")
    assert caught.value.position.text == "log.append(1)" and not log


def chain(x, n):
    for _ in range(600):
        x = x[::-1] * 0.5 + 1
    return x


def clock(x, n):
    t = 0.0
    for _ in range(3000):
        t += 1 / n
    return x * t, t


def sizes(x, n):
    for _ in range(1500):
        n = n // 2 + (3 * n + 1) % 101
    return x * n, n


def shuffles(x, n):
    for _ in range(25):
        x = x.reshape(6, -1).T.reshape(-1, 4).T.reshape(-1) + 1
    return x


def bit_views(x, n):
    for _ in range(300):
        x = x.view(np.int64).view(np.float64)
    x[0] = n
    return x


def highest_rank(x, n):
    y = x.reshape((2, 3) + (1,) * (limits.MOST_DIMENSIONS - 4) + (2, -1))
    return (y * 2).sum(0), y.T.max((1, -1)), y.T.copy()


def many_axes(x, n):
    y = x[:2]
    for d in range(11):
        y = y[..., None] * x[d : d + 2] % 7
    return (y + y.T).sum(3)


@pytest.mark.parametrize(
    ("name", "backend"),
    sampled(
        [
            (function.__name__, backend)
            for function in (chain, clock, sizes, shuffles, bit_views, highest_rank, many_axes)
            for backend in BACKENDS
        ],
        lambda name, backend: backend == "reference",
    ),
)
def test_long_and_deep_programs(name, backend, agrees):
    compiled = lc.jit(globals()[name], backend=backend)
    for length, n in ((60, 5), (120, 7), (180, 9), (120, 7)):
        agrees(compiled, np.arange(float(length)), n)


def test_slices_of_slices_by_values_are_refused():
    def function(x):
        for _ in tuple(range(400)):
            x = x[x.argmin() :][::-1]
        return x.sum()

    with pytest.raises(TypeError, match="too many slices"):
        lc.jit(function)(np.arange(9.0))


def test_nesting(agrees):
    def nested(value, depth):
        return nested([value], depth - 1) if depth else value

    def innermost(value):
        while isinstance(value, list):
            [value] = value
        return value + 1

    x, compiled = (
        np.ones(2),
        lc.jit(lambda x, depth: nested(x + 1, int(depth)), backend="reference"),
    )
    assert (innermost(compiled(x, limits.DEEPEST_RESULT)) == 3).all()
    with pytest.raises(TypeError, match="nested over"):
        compiled(x, limits.DEEPEST_RESULT + 2)
    argument = x
    for _ in range(5000):
        argument = [argument]
    assert (lc.jit(innermost, backend="reference")(argument) == 2).all()
    agrees(lambda x: np.array(nested(x, 63)), x, backend="reference")
    with pytest.raises(ValueError, match="64 dimensions"):
        lc.jit(lambda x: np.zeros(2) + x)(argument)


def test_hundreds_of_slice_updates_copy_nothing():
    def function(x):
        table = np.zeros((300, *x.shape))
        table[0] = x
        for row in range(1, 300):
            table[row, 1:] = table[row - 1, :-1] + 1
        return table

    program = lower(lc.jit(function).lower(np.ones(50))._graph)
    assert not any(isinstance(op, ir.Alloc) for op in program.body.walk())
    axes = (op.axis for op in program.body.walk() if isinstance(op, ir.DefineAxis))
    assert sum(axis.extent == 300 for axis in axes) == 1  # only the zeros pass over all of it
