"""An array that a kernel chooses as it runs, and returns, is the caller's own as in NumPy."""

import numpy as np
import pytest

import loopcast as lc
from support.tools import sampled


def either(a, b, limit):
    return a if a[0, 0] > limit else b


def first_row_above(a, b, limit):
    for i in range(len(a)):
        if a[i, 0] > limit:
            return a[i]
    return b[0] * 2


def part_of_the_best_row(a, b, limit):
    best = b[0]
    for row in a:
        if best[0] < row[0] < limit:
            best = row[::-1]
    return best[1::2]


def stepped(a, b, limit):
    while a[0, 0] < limit:
        a = a + 7
    return a


def flattened(a, b, limit):
    return either(a, b, limit).reshape(-1)


def read_only(a, b, limit):
    return either(np.broadcast_to(a, a.shape), b, limit).T


def among_copies(a, b, limit):
    return either(a.copy(), a[::-1].copy(), limit)


FUNCTIONS = (either, first_row_above, part_of_the_best_row, stepped, flattened, read_only)
NAMED = {f.__name__: f for f in (*FUNCTIONS, among_copies)}
CASES = [(name, b) for name in NAMED for b in ("reference", "llvm", "cpp", "triton-interpret")]


def arguments(dtype):
    grid = np.arange(24).reshape(6, 4)
    return grid.astype(dtype), (-grid).astype(dtype, "F")


@pytest.mark.parametrize(("name", "backend"), sampled(CASES, lambda _, b: b == "reference"))
def test_a_write_to_the_result_reaches_what_numpys_does(name, backend):
    compiled = lc.kernel(NAMED[name], backend=backend)
    for dtype, limit in ((np.float32, -1.0), (np.float32, 9.5), (np.float32, 99.0), (">i4", -1.0)):
        ours, theirs = arguments(dtype), arguments(dtype)
        got, want = compiled(*ours, limit), NAMED[name](*theirs, limit)
        np.testing.assert_array_equal(got, want, strict=True)
        assert [got is x for x in ours] == [want is x for x in theirs]
        assert got.flags.writeable == want.flags.writeable
        if want.flags.writeable:
            got[...] = want[...] = 77
        np.testing.assert_array_equal(ours, theirs)


def test_a_choice_whose_place_cannot_be_followed_is_refused():
    field = np.zeros((6, 4), [("tag", "u1"), ("field", "f4")])["field"]
    with pytest.raises(lc.LoopcastError, match=r"give it a \.copy"):
        lc.kernel(either)(field, field, 0.0)

    def as_bits(a, b):
        return either(a, b, 0.0).view(np.int32)

    with pytest.raises(lc.LoopcastError, match=r"give it a \.copy"):
        lc.kernel(as_bits)(*arguments(np.float32))
