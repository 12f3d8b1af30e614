"""Functions with no lowering are called in NumPy, between compiled regions."""

import re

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
    x[0] = np.nanmedian(ordered + x, (0,))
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
        assert "np.sort is called in NumPy (test_external.py:16: ordered = np.sort" in text
    with pytest.raises(lc.LoopcastError, match=r"py:16: np\.sort is called in NumPy"):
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
        middle = np.nanmedian(x, keepdims=True).item()
        row += middle
        return at

    agrees(function, normal(6, 3), backend="llvm")


def test_a_shape_that_depends_on_values_crosses_a_call(agrees, normal):
    def function(x):
        head = x[: x.argmax()] * 2
        head[::2] = 1
        return np.max(head * np.nanmedian(x, keepdims=True).item(), initial=0)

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
        with pytest.raises(ValueError, match=r"rows in b|square") as caught:
            compiled(a, b)
        assert isinstance(caught.value, lc.LoopcastError) and not b.any()
    with pytest.raises(np.linalg.LinAlgError, match="Singular") as caught:
        compiled(np.ones((2, 2)), b)
    assert caught.value.position.text == "return np.linalg.solve(a, b)"


def test_a_shape_that_depends_on_values_is_learnt_again(agrees, normal):
    compiled = lc.jit(lambda x: np.histogram(x**5, "auto")[0] * 2, backend="reference")
    for _ in range(3):
        agrees(compiled, normal(50))


def test_unless_it_changes_within_a_call():
    def function(x):
        for i in range(len(x)):
            x[i] += np.histogram(x[i], "auto")[0].max()

    x = np.arange(90.0).reshape(9, 10) ** np.arange(9)[:, None]
    with pytest.raises(TypeError, match=r"py:\d+: what np\.histogram gives .* depends on values"):
        lc.jit(function, backend="reference")(ours := x.copy())
    np.testing.assert_array_equal(ours, x)


FORESEEN = """
    fft.fft(a); fft.ifft(a.T, 9, 0); fft.rfft(a); fft.irfft(a); fft.irfft(v, 7); fft.hfft(v)
    fft.ihfft(v); fft.fft2(a); fft.ifft2(a * 1j); fft.rfft2(a, (3, 8)); fft.irfft2(a); fft.fftn(a)
    fft.ifftn(a, axes=[0]); fft.rfftn(a); fft.irfftn(a); linalg.inv(s); linalg.pinv(a)
    linalg.cholesky(s @ s.T); linalg.det(s); linalg.slogdet(s * 1j); linalg.solve(s, a)
    linalg.solve(s, a[:, 0]); linalg.cond(a); linalg.matrix_rank(a); linalg.matrix_power(s, -2)
    linalg.norm(a, 2); linalg.lstsq(a.T, v); linalg.lstsq(a, s); linalg.qr(a); linalg.svd(a)
    linalg.qr(a.T, "complete"); linalg.svd(a, False); linalg.svdvals(a); linalg.eigh(s + 0j)
    linalg.eigvalsh(s); linalg.tensorsolve(s, s[0]); sort(a, None); argsort(a.T, 0); unwrap(a)
    partition(a, 1); argpartition(v, 2); lexsort(a); isin(a, v); nanmedian(a, 1, keepdims=True)
    median(a, (0, 1)); nanpercentile(a.astype(float), [1, 2], 0)
    polyfit(v, a.T.astype(float), 1)
"""


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
def test_the_rules_foresee_what_numpy_gives(dtype, agrees, normal, builds):
    calls = "".join(f"np.{call.strip()}, " for call in re.split("[;\n]", FORESEEN.strip()))
    compiled = lc.jit(eval(f"lambda a, s, v: ({calls})"), backend="reference")
    for m, n in ((3, 6), (4, 7), (5, 10)):
        a, s, v = normal(m, n) * 9, normal(m, m) + 9 * np.eye(m), normal(n) * 9
        agrees(compiled, *(x.astype(dtype) for x in (a, s, v)), rtol=1e-5)
    assert not any(traced.has_unlearnt_calls for traced in builds) and len(builds) == 2


def test_a_swapped_argument_arrives_as_a_plain_array(agrees, normal):
    agrees(lambda x: (np.sort(x), np.delete(x, 1)), normal(5, dtype=">f4"), backend="reference")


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
