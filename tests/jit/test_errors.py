"""Bad input gets a LoopcastError that is also NumPy's exception, and names the user's line."""

import statistics

import numpy as np
import pytest

import loopcast as lc

X, INDICES = np.ones((3, 4), np.float32), np.array([0, 3])


@pytest.mark.parametrize(
    ("function", "builtin", "words"),
    [
        (lambda x: x + x.T, ValueError, "(3, 4) (4, 3)"),
        (lambda x: x.reshape(5, -1), ValueError, "size 12"),
        (lambda x: x @ x, ValueError, "inner sizes"),
        (lambda x: np.concatenate([x, x.T]), ValueError, "must match"),
        (lambda x: x[:0].max(), ValueError, "zero-size"),
        (lambda x: x.sum(2), np.exceptions.AxisError, "axis 2"),
        (lambda x: x[3], IndexError, "index 3 is out of bounds for axis 0 with size 3"),
        (lambda x: x[INDICES], IndexError, "index 3 is out of bounds for axis 0 with size 3"),
        (lambda x: x[:, INDICES - 5], IndexError, "index -5 is out of bounds for axis 1"),
        (lambda x: x[0, 0, 0], IndexError, "too many indices"),
        (lambda x: x[x], IndexError, "integer"),
        (lambda x: len(f"{x.sum():.2f}"), TypeError, "only after the program"),
        (lambda x: np.zeros(-int(x.sum())), ValueError, "negative"),
        (lambda x: x[(None,) * 63], ValueError, "64 dimensions"),
        (lambda x: np.sort_complex(x), TypeError, "np.sort_complex"),
        (lambda x: statistics.median(x[0]), TypeError, "values"),
        (lambda x: x.tobytes(), TypeError, "ndarray.tobytes"),
        (lambda x: np.add(x, x, signature="ff->f"), TypeError, "signature"),
        (lambda x: np.setxor1d(x, x), TypeError, "np.setxor1d gives depends on array values"),
        (lambda x: (x[x > 0] + x[x > 1]).sum(), ValueError, "different numbers"),
        (lambda x: np.where(x > 0)[0].__iadd__(1), TypeError, "in place"),
        (lambda x: x[x[0] > 0], IndexError, "mask of shape (4,)"),
        (lambda x: x[[True, False]], IndexError, "mask of length 2"),
        (lambda x: x[x > 1].max(), ValueError, "zero-size"),
        (lambda x: (x + 1).__setitem__(x > 0, [1, 2]), ValueError, "number of values"),
        (lambda x: (x + 1).__setitem__(INDICES, 0), IndexError, "index 3 is out of bounds"),
        (lambda x: (x + 1).__setitem__([0, 1], x), ValueError, "(3, 4) into shape (2, 4)"),
        (lambda x: np.add.at(x + 1, INDICES, 1), IndexError, "index 3 is out of bounds"),
        (lambda x: np.repeat(x[0, :2], -INDICES), ValueError, "at least 0"),
        (lambda x: np.bincount(-INDICES), ValueError, "negative"),
        (lambda x: np.bincount(INDICES, minlength=3), ValueError, "minlength"),
        (lambda x: np.nanargmax(x * np.nan), ValueError, "All-NaN"),
        (lambda x: np.pad(x, -1), ValueError, "negative"),
        (lambda x: np.pad(x, (1, 2, 3)), ValueError, "2 pairs"),
        (lambda x: np.einsum("ij,ij", x, x.T), ValueError, "broadcast"),
        (lambda x: np.einsum("i->i", x), ValueError, "2 dimensions"),
        (lambda x: x.T.view(np.uint8), ValueError, "contiguous"),
        (lambda x: x.diagonal().fill(0), ValueError, "read-only"),
        (lambda x: setattr(x + 1, "shape", (4, 3)), TypeError, "ndarray.shape"),
        (lambda x: np.size(x, 3), np.exceptions.AxisError, "axis 3"),
        (lambda x: np.split(x, 2.5), ValueError, "equal division"),
        (lambda x: x.astype(int).fill(np.nan), ValueError, "nan"),
        (lambda x: x.astype(int).fill(1e20), OverflowError, "1e+20"),
        (lambda x: x * globals()["X"], TypeError, "globals()"),
        (lambda x: x.astype("S3"), TypeError, "S3"),
        (lambda x: x + "text", TypeError, "U4"),
        (lambda x: x & 1, TypeError, "float32"),
        (lambda x: np.add(x, 1, out=x.astype(int)), TypeError, "same_kind"),
        (lambda x: x.astype(np.int8) + 300, OverflowError, "300"),
        (lambda x: x.astype(int) ** -1, ValueError, "negative"),
    ],
)
def test_the_line_and_the_cause_are_named(function, builtin, words):
    with pytest.raises(builtin) as caught:
        lc.jit(function)(X)
    assert isinstance(caught.value, lc.LoopcastError)
    head, line = str(caught.value).splitlines()
    assert head.startswith(f"{__file__}:{function.__code__.co_firstlineno}: ") and words in head
    assert line.strip().startswith("(lambda x:")


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        (np.ones(3, "M8[s]"), "datetime64"),
        (np.array(["a"]), "U1"),
        (np.array([None]), "object"),
        (np.ma.array([1.0]), "MaskedArray"),
        (type("Tensor", (), {"__dlpack__": None, "__module__": "torch"})(), "torch.Tensor"),
    ],
)
def test_unsupported_arguments(argument, words):
    with pytest.raises(TypeError, match=words) as caught:
        lc.jit(lambda x: x + 1)(argument)
    assert caught.value.position.file == __file__


@pytest.mark.parametrize("backend", ["cpp", "reference", "triton-interpret"])
def test_nothing_is_written_by_or_after_a_bad_gather(backend):
    def function(x, indices):
        x[0] = 5
        x[1] = x[indices].sum(0)
        x[2] = 5

    x = X.copy()
    with pytest.raises(IndexError):
        lc.jit(function, backend=backend)(x, np.array([1, 2**40]))
    assert x[:, 0].tolist() == [5, 1, 1]


@pytest.mark.parametrize("backend", ["cpp", "reference", "triton-interpret"])
def test_indices_are_swept_once_and_checked_against_each_array(agrees, backend):
    def function(x, y, indices):
        first = np.sort(x[indices]) + y[indices]
        indices += 1
        return first + x[indices]

    x, y = np.arange(9.0), np.arange(5.0)
    agrees(function, x, y, np.array([4, -5, 0]), backend=backend)
    compiled = lc.jit(function, backend=backend)
    assert compiled.lower(x, y, np.array([4, -5, 0])).stage("graph").count("reduce min") == 2
    for args in [(x, y, np.array([5, 0, 0])), (y, x, np.array([4, 0, 0]))]:
        with pytest.raises(IndexError, match=r"index 5 .* size 5"):
            compiled(*args)


def test_a_refused_call_has_written_nothing():
    def function(x, y):
        x += 1
        y += x

    x, read_only = X.copy(), np.broadcast_to(X, X.shape)
    for y in (read_only, X.T.copy(), X.astype(int)):
        with pytest.raises(lc.LoopcastError):
            lc.jit(function)(x, y)
    assert (x == 1).all()


def test_strict_promotion_names_the_cast():
    compiled = lc.jit(lambda a, b: a * b + 1, promotion="strict")
    np.testing.assert_array_equal(compiled(X, X), X + 1)
    with pytest.raises(TypeError, match="int32 to float64"):
        compiled(X.astype(np.int32), X)


@pytest.mark.parametrize(
    "options",
    [{"backend": "cuda"}, {"promotion": "c"}, {"math": None}, {"threads": 0}, {"threads": 1.5}],
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        lc.jit(**options)


def test_the_users_own_exceptions_pass_through():
    with pytest.raises(ZeroDivisionError):
        lc.jit(lambda x: x + 1 / (len(x) - 3))(X)
