"""Arrays that lie oddly in memory give NumPy's result, and those of other kinds are refused."""

import numpy as np
import pytest

import loopcast as lc
from support.tools import sampled


def grid():
    return np.arange(12.0).reshape(3, 4) % 5


def unaligned(_):
    array = np.zeros(12 * 8 + 1, np.uint8)[1:].view(np.float64).reshape(3, 4)
    array[...] = grid()
    return array


def mapped(folder, mode):
    np.save(path := folder / f"{len(list(folder.iterdir()))}.npy", grid())
    return np.load(path, mode)


WRITEABLE = {
    "fortran": lambda _: np.asfortranarray(grid()),
    "unaligned": unaligned,
    "big-endian": lambda _: grid().astype(">f4"),
    "mapped": lambda folder: mapped(folder, "r+"),
    "0-d": lambda _: np.array(2.5),
    "empty": lambda _: np.zeros((0, 4)),
}
READ_ONLY = {
    "read-only": lambda _: np.frombuffer(grid().tobytes()),
    "mapped read-only": lambda folder: mapped(folder, "r"),
    "broadcast": lambda _: np.broadcast_to(grid()[0], (3, 4)),
    "list": lambda _: grid().tolist(),
    "empty list": lambda _: [],
    "scalar": lambda _: np.float32(2.5),
}


def cases(names):
    pairs = [(name, backend) for name in names for backend in ("reference", "llvm", "cpp")]
    return sampled(pairs, lambda _, backend: backend == "reference")


def assert_same(got, want):
    for ours, theirs in zip(got, want, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize(("name", "backend"), cases([*WRITEABLE, *READ_ONLY]))
def test_reading(name, backend, tmp_path):
    def function(x, y):
        a = np.asarray(x)
        return x * y, np.add(x, 1), np.sum(x), np.sort(x, None), a[a > 1].sum(), np.repeat(x, 2)

    x, y = (WRITEABLE | READ_ONLY)[name](tmp_path), np.array(3, np.float32)
    assert_same(lc.jit(function, backend=backend)(x, y), function(x, y))


@pytest.mark.parametrize(("name", "backend"), cases(WRITEABLE))
def test_writing(name, backend, tmp_path):
    def function(x):
        x += 1
        x[x > 3] *= 2
        x -= np.sort(x, None)[:1].sum()
        return x

    ours, theirs = WRITEABLE[name](tmp_path), WRITEABLE[name](tmp_path)
    assert lc.jit(function, backend=backend)(ours) is ours
    np.testing.assert_array_equal(ours, function(theirs), strict=True)


@pytest.mark.parametrize("name", ["read-only", "mapped read-only", "broadcast"])
def test_a_read_only_array_stays_so(name, tmp_path):
    for write in (
        lambda x: x.sort(),
        lambda x: np.add.at(x, [0], 1),
        lambda x: x.view("i8").fill(0),
    ):
        with pytest.raises(ValueError, match="read-only"):
            lc.jit(write)(READ_ONLY[name](tmp_path))


@pytest.mark.parametrize(
    "write",
    [
        lambda x, none: np.fill_diagonal(x, none),
        lambda x, none: np.fill_diagonal(x, none, wrap=True),
        lambda x, none: np.put(x, [0, 99], none),
        lambda x, none: np.putmask(x, x > 0, none),
        lambda x, none: x.flat.__setitem__(slice(None), none),
        lambda x, none: x.flat.__setitem__([0, 1], []),
        lambda x, none: x.flat.__setitem__(x.ravel() > 0, none),
    ],
)
def test_no_values_to_repeat_write_nothing(write):
    compiled = lc.jit(write, backend="reference")
    ours, theirs = grid(), grid()
    compiled(ours, np.ones(0, ours.dtype))
    write(theirs, np.ones(0, ours.dtype))
    np.testing.assert_array_equal(ours, theirs)


def test_an_empty_value_may_have_extra_dimensions(agrees):
    def assign(x, places, value):
        x[places] = value

    agrees(assign, np.ones(3), np.zeros(0, int), np.ones((4, 2, 0)), backend="reference")
    with pytest.raises(ValueError, match="broadcast"):
        lc.jit(assign)(np.ones(3), np.zeros(1, int), np.ones((0, 2, 1)))


@pytest.mark.parametrize("shape", [(0,), (0, 2), (3, 0), (0, 0)])
def test_an_empty_dimension_of_a_mask_matches_any_length(shape, agrees):
    def assign(x, mask):
        x[mask] = 7
        return x[mask].sum()

    agrees(assign, np.ones((3, 2)), np.ones(shape, bool), backend="reference")
    with pytest.raises(IndexError):
        lc.jit(assign)(np.ones((3, 2)), np.ones((0, 5), bool))


def in_records(shape, dtype):
    """A field that follows one byte. With a dtype of rows, each row is contiguous."""
    field = np.zeros(shape, [("tag", "u1"), ("field", dtype)])["field"]
    field[...] = grid()
    return field


COPIED = {
    "big-endian": lambda: grid().astype(">f8"),
    "big-endian, reversed": lambda: grid().astype(">f8", "F")[::-1],
    "big-endian, with gaps": lambda: np.tile(grid(), 5).astype(">f8")[:, 1::5],
    "unaligned": lambda: unaligned(None),
    "field": lambda: in_records((3, 4), "f8"),
    "field of rows": lambda: in_records(3, ("f8", 4)),
    "big-endian field": lambda: in_records((3, 4), ">f8"),
}
VIEWS_OR_COPIES = """
    np.asarray(a), np.asarray(a, np.float64), np.asarray(a, a.dtype), a.astype("f8", copy=False)
    np.ascontiguousarray(a), np.ascontiguousarray(a[1]), np.asfortranarray(a), a.ravel()
    a.reshape(-1), a[:, ::2].reshape(-1), a.reshape(3, 2, 2), a[1:, ::-2].T, a[1, 2, ...]
    a[a[:, 0].argmax()], a.T[a[1].argmin(), ::-1], a.reshape(2, 6)[a[:2, 0].argmax(), None]
    a.copy(), np.zeros_like(a), a[[0, 2]], np.sort(a), a + 0, np.arange(len(a), dtype=a.dtype)
    np.roll(a, 1), np.pad(a, 1), a.round(1), np.array([a]), np.linspace(a, 1, 2), a.astype(">i2")
"""


@pytest.mark.parametrize("name", COPIED)
def test_a_copied_argument_has_numpys_views_and_dtypes(name):
    text = ", ".join(VIEWS_OR_COPIES.strip().splitlines())
    function = eval(f"lambda a: ({text})", {"np": np})
    ours, theirs = COPIED[name](), COPIED[name]()
    results = lc.jit(function, backend="reference")(ours), function(theirs)
    assert_same(*results)
    for mark, (got, want) in enumerate(zip(*results, strict=True)):
        got[...] = want[...] = mark
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("name", COPIED)
def test_a_write_reaches_a_copied_argument_only_where_numpys_does(name):
    def update(a):
        np.asarray(a, np.float64)[0] += 10
        a.ravel()[5] = -1
        np.ascontiguousarray(a[2])[:] = 7
        return a.dtype, a.dtype == np.float64

    ours, theirs = COPIED[name](), COPIED[name]()
    assert lc.jit(update, backend="reference")(ours) == update(theirs)
    np.testing.assert_array_equal(ours, theirs)


def test_one_function_takes_copied_arguments_and_others_in_turn():
    compiled = lc.jit(lambda a: (np.asarray(a, np.float64), a[1:], a.copy()), backend="reference")
    for make in (*COPIED.values(), grid, *COPIED.values()):
        got, want = compiled(x := make()), compiled.__wrapped__(x)
        assert_same(got, want)
        assert [np.shares_memory(x, a) for a in got] == [np.shares_memory(x, a) for a in want]


def test_what_cannot_be_had_of_a_copied_argument():
    with pytest.raises(TypeError, match="strides"):
        lc.jit(lambda a: a.strides)(COPIED["field"]())
    with pytest.raises(TypeError, match="byte order"):
        lc.jit(lambda a: a.sum(dtype=a.dtype))(COPIED["big-endian"]())
    with pytest.raises(ValueError, match="without a copy"):
        lc.jit(lambda a: np.asarray(a, np.float64, copy=False))(COPIED["big-endian"]())


def _rows_by_value(a):
    best, doubled = a[:, 0].argmax(), a * 2
    return a[best], a.view(np.int32)[best, 1:], a[best].view(np.int64), doubled[best], doubled


@pytest.mark.parametrize("backend", ["reference", "llvm", "cpp", "triton-interpret"])
def test_a_row_that_is_chosen_by_value_is_returned_as_a_view(backend):
    compiled = lc.jit(_rows_by_value, backend=backend)
    for make in (grid, lambda: -grid(), lambda: np.tile(grid(), (2, 2)), COPIED["field of rows"]):
        ours, theirs = make(), make()
        results = compiled(ours), _rows_by_value(theirs)
        for mark, (got, want) in enumerate(zip(*results, strict=True)):
            assert_same([ours, *results[0]], [theirs, *results[1]])
            got[...] = want[...] = mark


def test_swapped_bytes_are_never_shown_in_another_order(agrees):
    compiled = lc.jit(lambda x: x.view(np.uint8) + 0, backend="reference")
    agrees(compiled, grid())
    with pytest.raises(TypeError, match="byte order"):
        compiled(grid().astype(">f8"))


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        (np.ma.masked_less(grid(), 1), "MaskedArray"),
        (grid().astype(object), "object"),
        (grid().astype("S3"), "S3"),
        (grid().astype(np.dtypes.StringDType()), "StringDType"),
        (np.zeros(2, "M8[s]"), "datetime64"),
        (np.zeros(2, [("a", "f4")]), "'a'"),
    ],
)
def test_other_kinds_are_refused_by_name(argument, words):
    for function in (lambda x, y: y + x, lambda x, y: np.interp(y, y, y) * x):
        with pytest.raises(TypeError, match=words) as caught:
            lc.jit(function)(argument, np.ones(1))
        assert isinstance(caught.value, lc.LoopcastError)


@pytest.mark.parametrize("dtypes", [[np.uint8], [np.int64], [np.uint8, np.int8]])
def test_index_arrays_write_through_a_view_with_elements_of_another_size(dtypes):
    def change(x, places):
        view = x
        for dtype in dtypes:
            view = view.view(dtype)
        view[places] += 2
        view[1:, places] = 5
        np.add.at(view[0], places, 1)

    ours, theirs = (np.arange(24, dtype=np.int16).reshape(3, 8) for _ in range(2))
    places = np.array([0, -1, 0])
    lc.jit(change)(ours, places)
    change(theirs, places)
    np.testing.assert_array_equal(ours, theirs)
