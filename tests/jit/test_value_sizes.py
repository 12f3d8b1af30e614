"""Arrays whose sizes depend on values, as locals and as results."""

import numpy as np
import pytest

import loopcast as lc

EXPRESSIONS = """
x[: k[0]]
x[k[0] :: 2] * 2
m[: k[0], k[1] :] + 1
(m.T + 1)[: k[0], k[1] :].copy("F")
x[x > t]
np.sqrt(x[x > t]) + x[x > t]
m[m > t]
m[m[:, 0] > t]
m[:, m[0] > t]
m[m[:, 0] > t, 1]
m[m[:, 0] > t].T @ m[m[:, 0] > t]
x[t > 5]
x[x > t][::-1].cumsum()
np.concatenate([x[x > t], x[x <= t]])
np.sort(x[x > t])
x[x > t][x[x > t] < 8]
m[m[:, 0] > t].reshape(-1, 2)
x[x == x.max()][:1].squeeze(0)
x[x == x.max()][:1] @ x[:1]
np.nonzero(m > t)
np.where(x > t)[0][:3]
np.flatnonzero(m > t)
np.argwhere(m > t)
np.extract(m > t, m * 2)
np.compress(m[0] > t, m, axis=1)
np.unique(np.where(m > t, np.nan, m))
np.unique(m[m > t])
np.unique(m.astype(int), return_index=True, return_inverse=True, return_counts=True)
""".strip().splitlines()


def assert_alike(got, want):
    for a, b in zip(*(x if isinstance(x, tuple) else [x] for x in (got, want)), strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


def calls():
    rng = np.random.default_rng(0)
    for n, t in ((30, 4.0), (30, 9.0), (11, -1.0), (5, 6.0)):
        x, m = (rng.integers(0, 10, shape).astype(float) for shape in (n, (n, 6)))
        yield x, m, rng.integers(-2, 8, 2), t


@pytest.mark.parametrize("expression", EXPRESSIONS)
@pytest.mark.one_in(3)
def test_as_a_result(expression):
    function = eval(f"lambda x, m, k, t: {expression}")
    compiled = lc.jit(function, backend="llvm")
    for args in calls():
        assert_alike(compiled(*args), function(*args))


def changed_in_place(x, m, k, t):
    chosen = x[x > t]
    for i in range(1, len(chosen)):
        chosen[i] += chosen[i - 1]
    x[x > t] = chosen
    return chosen, x


def in_a_loop(x, m, k, t):
    out = np.zeros(len(m))
    for i in range(len(m)):
        row = m[i]
        row[row > t] = row[row > t][::-1]
        if len(chosen := row[row > t]):
            out[i] = np.median(chosen)
    return out, m


def shared(x, m, k, t):
    part = m[: k[0]] * 2
    return part, part[:, ::2]


@pytest.mark.parametrize("backend", ["cpp", "llvm", "reference", "triton-interpret"])
@pytest.mark.parametrize("function", [changed_in_place, in_a_loop, shared])
@pytest.mark.one_in(3)
def test_as_a_local(function, backend):
    if backend.startswith("triton"):
        pytest.importorskip("triton")
    compiled = lc.jit(function, backend=backend)
    for args, same in list(zip(calls(), calls(), strict=True))[2:]:
        assert_alike(compiled(*args), function(*same))


def test_results_are_views_where_numpys_are():
    x, m, k = np.arange(9.0), np.ones((9, 6)), np.array([4])
    whole, part = lc.jit(shared, backend="llvm")(x, m, k, 0)
    assert whole.flags.c_contiguous and np.shares_memory(whole, part)
    assert np.shares_memory(lc.jit(lambda x, k: x[: k[0]], backend="llvm")(x, k), x)


def test_a_size_with_no_bound_is_refused_for_a_gpu():
    with pytest.raises(TypeError, match="no bound"):
        lc.jit(lambda k: np.zeros(k.max())).lower(np.arange(3), backend="triton")


def test_an_element_as_a_key_is_refused_by_name():
    with pytest.raises(lc.LoopcastError, match="key only of a plain dict or set"):
        lc.jit(lambda x: len({x[0], x[1]})).lower(np.arange(3), backend="triton")


def test_an_empty_selection_can_be_assigned():
    x = -np.ones(9)
    lc.jit(lambda x: x.__setitem__(x > 0, x[x > 0].cumsum()), backend="llvm")(x)
    assert (x == -1).all()


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x[x > 0].squeeze(), TypeError, "name the axis"),
        (lambda x: x[x > 0].squeeze(0), ValueError, "not 1"),
        (lambda x: x[x > 0].reshape(-1, 3), ValueError, "cannot reshape"),
        (lambda x: x[x > 0].reshape(2, 3), ValueError, "cannot reshape"),
        (lambda x: x[x > 0][x[x > 1] > 2], IndexError, "does not match"),
    ],
)
def test_a_shape_that_may_not_fit(function, error, message):
    with pytest.raises(error, match=message):
        lc.jit(function, backend="llvm")(np.arange(5))
