"""Functions with no lowering are called in NumPy, between compiled regions."""

import numpy as np
import pytest

import loopcast as lc
from loopcast.codegen.graph.lower import lower
from support.tools import require_module, sampled


def ranks(x, weights):
    scaled = x * weights
    x += 1
    ordered = np.sort(scaled, axis=1)
    ordered[:, 0] = 0
    x[0] = np.nanmedian(ordered + x, axis=0)
    return ordered, scaled - 1, np.argsort(x[0]), x.shape[0] * 2


@pytest.mark.parametrize(
    ("backend",),
    sampled(
        [("cpp",), ("llvm",), ("reference",), ("triton-interpret",)],
        lambda b: b in ("llvm", "reference"),
    ),
)
def test_arrays_and_updates_pass_between_regions(backend, agrees, normal):
    agrees(ranks, normal(5, 7), normal(7), backend=backend)


def test_the_calls_are_reported(normal):
    lowered = lc.jit(ranks).lower(normal(5, 7), normal(7), backend="cpp")
    assert lowered.external_calls == ("np.sort", "np.nanmedian", "np.argsort")
    assert [region.external_calls for region in lowered.regions] == [()] * 3
    assert all(region.source in lowered.source for region in lowered.regions)
    assert "external np.nanmedian(" in lowered.stage("graph")
    for text in (lowered.source, lowered.stage("ir")):
        assert "np.sort is called in NumPy (test_external.py:14: ordered = np.sort" in text
    with pytest.raises(lc.LoopcastError, match=r"py:14: np\.sort is called in NumPy"):
        lower(lowered._graph)
    plain = lc.jit(lambda x: x + 1).lower(normal(3))
    assert (plain.external_calls, plain.regions) == ((), (plain,))


def test_sizes_and_numbers_stay_symbolic(agrees, normal, builds):
    def function(a, b, q):
        solution = np.linalg.solve(a @ a.T + np.eye(len(a)), b)
        return solution * 2, np.quantile(b, q), np.sort(a, None), np.partition(b, len(b) // 2)

    compiled = lc.jit(function, backend="reference")
    for n in (5, 6, 9, 7, 8):
        agrees(compiled, normal(n, n + 1, dtype=float), normal(n), 1 / n, rtol=1e-12)
    assert len(builds) == 2


def test_a_length_that_only_seemed_to_follow_a_size(agrees, normal):
    compiled = lc.jit(lambda x: np.histogram(x, 4)[0] + 1, backend="reference")
    for n in (9, 4, 6, 5, 3, 0):
        agrees(compiled, normal(n))


def test_an_index_that_was_read_before_the_call(agrees, normal):
    def function(x):
        at = np.array(x[:, 0].argmax())
        row = x[at[()]]
        at += 100
        middle = np.nanmedian(x)
        row += middle
        return at

    agrees(function, normal(6, 3), backend="llvm")


def test_a_shape_that_depends_on_values_crosses_a_call(agrees, normal):
    def function(x):
        head = x[: x.argmax()] * 2
        head[::2] = 1
        return np.max(head * np.nanmedian(x), initial=0)

    agrees(function, normal(9), backend="llvm")


def test_results_have_numpys_types_and_layouts(agrees, normal):
    def function(x):
        square = x.T @ x
        return np.linalg.eigh(square).eigenvalues, np.linalg.slogdet(square), np.sort(x.T)

    got = agrees(function, x := normal(5, 3, dtype=float), rtol=1e-12, backend="reference")
    assert got[2].strides == function(x)[2].strides


def test_numpys_errors_name_the_line():
    def function(a, b):
        b += 1
        return np.linalg.solve(a, b)

    compiled, b = lc.jit(function, backend="reference"), np.zeros(2)
    for a in (np.eye(3), np.ones((2, 3))):
        with pytest.raises(ValueError, match=r"np\.linalg\.solve") as caught:
            compiled(a, b)
        assert isinstance(caught.value, lc.LoopcastError) and not b.any()
    with pytest.raises(np.linalg.LinAlgError, match="Singular") as caught:
        compiled(np.ones((2, 2)), b)
    assert caught.value.position.text == "return np.linalg.solve(a, b)"


def test_a_shape_that_depends_on_values_after_all(normal):
    with pytest.raises(TypeError, match=r"np\.histogram .*depends on array values"):
        lc.jit(lambda x: np.histogram(x**5, "auto"), backend="reference")(normal(50))


def test_tensors_of_another_library(normal):
    torch, x, weights = require_module("torch"), normal(5, 7), normal(7)
    got = lc.jit(ranks, backend="reference")(ours := torch.tensor(x), torch.tensor(weights))
    for tensor, array in zip((*got[:3], ours), (*ranks(x, weights)[:3], x), strict=True):
        np.testing.assert_array_equal(tensor.numpy(), array, strict=True)


def test_numbers_arrive_as_the_kind_that_they_were(agrees):
    def function(i, k):
        return np.gcd(i, int(i[1])), np.gcd(i, i[1].astype(np.int16)), np.isin(i, [k, 2**70 * k])

    compiled = lc.jit(function, backend="reference")
    for k in (1, 2, 3):
        agrees(compiled, np.array([4, 6, 3], np.int8), k)


def test_indices_that_are_arguments(agrees, normal):
    def function(x, i, q):
        return np.delete(x, i), np.add.reduceat(x[:1], i * 0), np.quantile(x, q)

    agrees(function, normal(6), np.array([4, 1, 2]), np.array([0.1, 0.5, 1]), backend="reference")
