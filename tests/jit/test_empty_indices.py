"""Arrays of indices whose length comes from data, and may be 0."""

import numpy as np
import pytest

import loopcast as lc
from support.tools import sampled

pytestmark = pytest.mark.parametrize("backend", ["cpp", "reference", "triton-interpret"])

CASES = [(dtype, length) for dtype in ("i8", "i1", "u1", "u8") for length in (10, 0)]


def gather_and_scatter(table, indices, bounds):
    chosen = indices[bounds[0] : bounds[1]]
    total = table[chosen].sum() + table[bounds[0] : bounds[1]][chosen].sum()
    table[chosen] = 7
    np.add.at(table, chosen, 1)
    return total


@pytest.mark.parametrize(["dtype", "length"], sampled(CASES, lambda dtype, _: dtype == "i8"))
def test_no_indices_are_never_out_of_bounds(agrees, backend, dtype, length):
    compiled = lc.jit(gather_and_scatter, backend=backend)
    table, indices = np.arange(length), np.array([1, 0, 99], dtype)
    for bounds in [(0, 0), (2, 2), (3, 1), *[(0, 2)] * (length > 0)]:
        agrees(compiled, table, indices, np.array(bounds))
    with pytest.raises(IndexError, match=rf"index (0|99) .* with size {length}"):
        compiled(table, indices, np.array([0, 3]))


def test_a_sparse_matrix_may_have_empty_rows(backend):
    def product(values, columns, starts, x, out):
        for row in lc.parallel(len(out)):
            first, last = starts[row], starts[row + 1]
            out[row] = (values[first:last] * x[columns[first:last]]).sum()

    args = np.arange(1, 6), np.array([2, 0, 1, 3, -1]), np.array([0, 0, 2, 2, 5]), np.arange(4) + 3
    ours, theirs = np.ones(4, int), np.ones(4, int)
    lc.kernel(product, backend=backend)(*args, ours)
    product(*args, theirs)
    np.testing.assert_array_equal(ours, theirs)


def test_take_and_put_count_bools_as_0_and_1(agrees, backend):
    def function(table, flags):
        taken = np.take(table, flags), table.take(True), table.take([False, True])
        table.put(flags, [7, 8, 9])
        return taken

    agrees(function, np.arange(3) + 10, np.array([True, False, True]), backend=backend)
