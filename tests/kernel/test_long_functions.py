"""Long chains of branches compile, and unrolling has a limit."""

import runpy

import numpy as np
import pytest

import loopcast as lc


def defined(lines, folder):
    (path := folder / "long.py").write_text("\n    ".join(["def f(x):", *lines]))
    return runpy.run_path(str(path))["f"]


def elifs(count, arm):
    links = [f"{'el' * bool(k)}if x[0] < {k}: {arm.format(k)}" for k in range(count)]
    return [*links, f"else: {arm.format(-1)}"]


FUNCTIONS = {
    "elif": ["y = None", *elifs(120, "y = {} * x[1]"), "return y"],
    "elif that returns": elifs(40, "return {}"),
    "early returns": [*(f"if x[0] < {k}: return x[1] + {k}" for k in range(70)), "return x[0]"],
    "continues": [
        "n = 0",
        "for k in range(int(x[0])):",
        *(f"    {line}" for j in range(2, 40) for line in (f"if k == {j}: continue", "n += 1")),
        "return n",
    ],
    "or": ["return " + " or ".join(f"x[0] == {3 * k}" for k in range(150))],
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_long_chain_of_branches(name, tmp_path):
    function = defined(FUNCTIONS[name], tmp_path)
    compiled = lc.kernel(function, backend="reference")
    for first in (-1, 15, 16, 17, 33, 39, 500):
        assert compiled(np.array([first, 0.5])) == function(np.array([first, 0.5]))


def test_the_deepest_nest_compiles(tmp_path):
    choice = "".join(f"{k} if x[0] < {k} else " for k in range(80))
    assert lc.jit(defined([f"return {choice} -1"], tmp_path))(np.full(2, 70.5)) == 71


def test_a_nest_past_pythons_own_stack_is_refused(tmp_path):
    choice = "".join(f"{k} if x[0] < {k} else " for k in range(150))
    with pytest.raises(lc.LoopcastError, match="nested too deeply"):
        lc.kernel(defined([f"return {choice} -1"], tmp_path))(np.zeros(2))


@pytest.mark.parametrize("table", [[(1.0,) * 30_000], [[1.0] * 200] * 200])
def test_unrolling_inside_a_loop_is_refused_past_a_limit(table):
    def f(x):
        for i in range(len(x)):
            for row in table:
                for weight in row:
                    x[i] += weight

    with pytest.raises(lc.LoopcastError, match="loop over an array"):
        lc.kernel(f)(np.zeros(9))
