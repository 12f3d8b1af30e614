"""Lowerings, patterns and passes that are given to one function."""

import dataclasses
import functools
import runpy
from pathlib import Path

import numpy as np
import pytest

import loopcast as lc
from loopcast import ir
from loopcast.plugins import Plugin
from support.tools import require_module

EXAMPLE = runpy.run_path(Path(__file__).parents[2] / "examples/plugging_in/plugin.py")
X = np.array([3.0, 1.0, 2.0])
jit = functools.partial(lc.jit, backend="reference")


def test_the_example():
    a, b = np.indices((256, 256), np.uint8)
    with np.errstate(divide="ignore"):
        expected = np.where(np.gcd(a, b), 1e-20 / np.gcd(a, b).astype(float), 0)
    args = np.full(a.shape, 1e-20), a, b
    np.testing.assert_array_equal(EXAMPLE["score"](*args), expected)
    assert not EXAMPLE["score"].lower(*args).external_calls
    assert EXAMPLE["score"].lower(X, *np.ones((2, 3), int)).external_calls == ("np.gcd",)


def test_it_reaches_no_other_function_and_no_stale_build():
    def squashed(*plugins):
        return lc.jit(lambda x: np.tanh(x), backend="llvm", plugins=plugins)(X)

    doubled, tripled = (Plugin(lowerings={np.tanh: lambda x, k=k: k * np.tanh(x)}) for k in (2, 3))
    results = [squashed(), squashed(doubled), squashed(tripled, doubled), squashed()]
    np.testing.assert_allclose(results, np.outer([1, 2, 3, 1], np.tanh(X)))


def test_lowerings_of_functions_operators_and_kernels():
    @lc.kernel
    def middle(x):
        total = 0.0
        for i in range(len(x)):
            total += x[i]
        return total - x.max() - x.min()

    def function(x):
        x += np.median(x)
        return np.sort(x)

    plugin = Plugin(lowerings={np.median: middle, np.add: lambda a, b: a - -b})
    compiled, x = jit(function, plugins=[plugin]), X.copy()
    assert compiled(x).tolist() == [3, 4, 5] and x.tolist() == [5, 3, 4]
    assert compiled.lower(x).external_calls == ("np.sort",)


def test_the_result_of_a_ufunc_is_new_whatever_its_lowering_returns():
    def function(x):
        y = np.positive(x)
        y += 1
        return y

    x = X.copy()
    assert jit(function, plugins=[Plugin(lowerings={np.positive: lambda a: a})])(x)[0] == 4
    assert x[0] == 3


def test_a_lowering_stays_out_of_other_functions():
    plugin = Plugin(lowerings={np.sqrt: np.negative, np.divide: np.add}, patterns=[lambda _: False])
    got = jit(lambda x: (np.linalg.norm(x), np.nanvar(x), np.sqrt(x)[0]), plugins=[plugin])(X)
    np.testing.assert_allclose(got, [np.linalg.norm(X), X.var(), -3])


def test_a_pass_reaches_every_region():
    compiled = jit(lambda x: np.sort(1 / (x - 1)) / 0.0, plugins=[EXAMPLE["PLUGIN"]])
    assert compiled(X).tolist() == [0, 0, 0]


def test_a_pattern_cannot_read_what_an_update_has_destroyed():
    def function(x):
        total = 1 + x
        x[:] = 0
        return np.log(total)

    got = jit(function, plugins=[EXAMPLE["PLUGIN"]])(X.copy())
    np.testing.assert_allclose(got, np.log1p(X))


def test_a_pattern_sees_that_two_operands_are_one():
    def squares(node):
        if node.operator == "mul" and node.operands[0] == node.operands[1]:
            return -node.operands[0].array
        return None

    compiled = jit(lambda x, y: (x * x, x * y), plugins=[Plugin(patterns=[squares])])
    np.testing.assert_array_equal(compiled(X, X + 0), [-X, X * X])


def unscoped(program):
    return dataclasses.replace(program, params=reread(program).params)


def reread(program):
    return ir.parse(ir.text(program))


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"patterns": [lambda node: np.float32(1)]}, "gave float32 in the place of float64"),
        ({"passes": [lambda program: None]}, "must return a program"),
        ({"passes": [lambda program: {}["key"]]}, r"plugins.py:\d+: the pass .* raised KeyError"),
        ({"patterns": [lambda node: 1 / 0]}, "the pattern .* raised ZeroDivisionError"),
        ({"passes": [unscoped]}, "after unscoped"),
        ({"passes": [lambda p: ir.rewrite(p, lambda ops, _, x: ops.cast(x, int))]}, "value of f64"),
        ({"passes": unscoped}, "lists of the others"),
        ({"lowerings": {"tanh": np.tanh}}, "'tanh' cannot have a lowering"),
        ({"patterns": ["tanh"]}, "'tanh' is not one"),
    ],
)
def test_a_faulty_part_is_named(parts, words):
    with pytest.raises(lc.LoopcastError, match=words):
        jit(np.negative, plugins=[Plugin(**parts)])(X)


def test_one_plug_in_is_not_a_list():
    with pytest.raises(TypeError, match="give a list"):
        lc.kernel(reread, plugins=Plugin())


def test_under_torch_compile():
    torch = require_module("torch")

    @torch.library.custom_op("plugged::shifted", mutates_args=())
    def shifted(x: torch.Tensor, by: float = 2.0) -> torch.Tensor:
        return x + by

    def function(x):
        return shifted(x) / torch.nn.functional.hardswish(x)

    shifted.register_fake(lambda x, by=2.0: torch.empty_like(x))
    lowerings = {
        torch.ops.plugged.shifted.default: lambda x, by: x + by,
        torch.ops.aten.hardswish.default: lambda x: x * 2,
    }
    options = {"plugins": [Plugin(lowerings=lowerings), EXAMPLE["PLUGIN"]], "fallback": False}
    compiled = torch.compile(function, backend="loopcast", options=options)
    assert compiled(torch.tensor([0.0, 2.0])).tolist() == [0, 1]
