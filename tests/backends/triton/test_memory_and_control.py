"""Addresses, loops and branches."""

import re

import numpy as np
import pytest

from loopcast.codegen.dtypes import F32, I32, I64
from loopcast.codegen.errors import OutOfRangeError
from support.values import random_values

from .harness import Lowered, kernel

COPY = kernel(
    "size m, size n, size s in [-inf, inf], size t in [-inf, inf], "
    "in x: f32[m, n] strides [s, t], out y: f32[m, n]",
    "axis i = m\naxis j = n\na = load x[i, j]\nstore y[i, j] = a",
)
VIEWS = {
    "reversed": lambda x: x[::-1, ::-2],
    "transposed": lambda x: x.T,
    "broadcast": lambda x: np.broadcast_to(x[3], x.shape),
}


@pytest.mark.parametrize("view", VIEWS)
def test_any_strides(view):
    x = VIEWS[view](random_values(F32, (9, 41)))
    y = np.zeros(x.shape, x.dtype)
    Lowered(COPY).run(*x.shape, *(stride // x.itemsize for stride in x.strides), x, y)
    np.testing.assert_array_equal(y, x)


def test_the_interpreter_stops_an_access_outside_the_arrays():
    y = np.zeros((2, 8), np.float32)
    with pytest.raises(OutOfRangeError, match="outside its arrays"):
        Lowered(COPY).run(2, 8, 8, 1, np.ones((1, 8), np.float32), y)


@pytest.mark.parametrize(
    "index",
    [
        "100000000 * j",
        "j + 3000000000",
        "3000000000 * n - j",
        "(j * j * 4000000) // 7",
        "(j - n) // 3",
        "(j - n) % 3",
        "(2 - j) // (n + 1)",
        "min(j, 5) + max(n - j, 2)",
    ],
)
def test_indices_are_exact_and_round_down(index):
    body = f"""axis j = 40
        a: i64 = index {index}
        p = nonnegative {index} - 3
        store y[j] = a
        store truth[j] = p"""
    lowered = Lowered(kernel("size n, out y: i64[40], out truth: bool[40]", body))
    lowered.check(11, np.zeros(40, np.int64), np.zeros(40, bool))
    lowered.compile()


@pytest.mark.parametrize(("stride", "bits"), [(3, 32), (2**30, 64)])
def test_lane_offsets_are_as_wide_as_they_need_to_be(stride, bits):
    body = "axis j = 8\na = load x[j]\nstore y[j] = a"
    [compiled] = Lowered(kernel(f"in x: u8[8] strides [{stride}], out y: u8[8]", body)).compile()
    assert re.findall(r"arith.muli .* tensor<8xi(\d+)>", compiled.asm["ttir"]) == [str(bits)]


def test_gather_and_a_load_whose_mask_alone_varies():
    body = """axis i = 5
        axis j = n
        place = load places[i]
        p = load wanted[j]
        a = load x[place, j] if p
        b = load x[place, 0] if p
        c = load x[0, 0] if p
        t1 = add(a, b)
        t2 = add(t1, c)
        store y[i, j] = t2"""
    parameters = "size n, in places: i32[5], in wanted: bool[n], in x: i32[7, n], out y: i32[5, n]"
    lowered = Lowered(kernel(parameters, body))
    places, x = np.array([6, 0, 3, 3, 1], np.int32), random_values(I32, (7, 19))
    lowered.check(19, places, np.arange(19) % 3 == 0, x, np.zeros((5, 19), np.int32))
    lowered.compile()


@pytest.mark.parametrize(("m", "n"), [(0, 0), (1, 1), (4, 5)])
def test_a_grid_of_empty_ranges_has_no_points(m, n):
    body = "par i in range(1, m - 1); j in range(1, n - 1) {\nk = index i + j\nstore y[i, j] = k\n}"
    lowered = Lowered(kernel("size m, size n, inout y: i64[m, n]", body))
    lowered.check(m, n, np.zeros((m, n), np.int64))


def test_carried_values_that_start_equal_and_trade_places():
    body = """one = load x[]
        a: i64, b: i64 = for k in range(0, n) carry(previous = one, current = one) {
          t1 = add(previous, current)
          yield current, t1
        }
        store y[] = a"""
    lowered = Lowered(kernel("size n, in x: i64[], out y: i64[]", body))
    y = np.zeros((), np.int64)
    lowered.run(10, np.ones((), np.int64), y)
    assert y == 89
    [compiled] = lowered.compile()
    assert re.search(r"scf.for .* -> \(i64, i64\)", compiled.asm["ttir"])


def test_a_loop_variable_is_an_int64():
    body = """for k in range(-3, 4) {
          a: i64 = index (1000000000 * k) // 7
          store y[k + 3] = a
        }"""
    lowered = Lowered(kernel("out y: i64[7]", body))
    lowered.check(np.zeros(7, np.int64))
    [compiled] = lowered.compile()
    assert re.search(r"scf.for .*: i64", compiled.asm["ttir"])


@pytest.mark.parametrize("condition", ["nonnegative n - 5", "nonnegative j - 3"])
def test_branches(condition):
    body = f"""axis j = 16
        a = load x[j]
        p = {condition}
        r: i64{{j}} = if p {{
          t1 = neg(a)
          store z[j] = t1
          yield t1
        }} else {{
          t2 = const 7
          yield t2
        }}
        store y[j] = r"""
    lowered = Lowered(kernel("size n, in x: i64[16], out y: i64[16], inout z: i64[16]", body))
    for n in (0, 9):
        lowered.check(n, random_values(I64, 16), np.zeros(16, np.int64), np.ones(16, np.int64))
    lowered.compile()


def test_each_program_has_scratch_memory_of_its_own():
    body = """par i in range(0, m) {
          temp row: i32[16]
          axis j = 16
          a = load x[i, j]
          store row[15 - j] = a
          axis k = 16
          b = load row[k]
          store y[i, k] = b
        }"""
    lowered = Lowered(kernel("size m, in x: i32[m, 16], out y: i32[m, 16]", body))
    x, y = random_values(I32, (3, 16)), np.zeros((3, 16), np.int32)
    [workspace] = lowered.workspace([3, x, y])
    lowered.executable([3, x, y, workspace])
    np.testing.assert_array_equal(y, x[:, ::-1])
    np.testing.assert_array_equal(workspace.view(np.int32), y.ravel())
    assert "bar" in lowered.ptx()


def memory_order(body):
    source = Lowered(kernel("size n, inout y: f32[n, 64], out z: f32[64]", body)).source
    return " ".join(re.findall(r"tl\.(?:debug_)?(load|store|barrier)", source))


def test_barriers_stand_only_between_accesses_to_one_buffer():
    start = "par i in range(0, 1) {\naxis j = 32\n"
    assert memory_order(start + "a = load y[0, j]\nstore z[j] = a\n}") == "load store"
    shift = "a = load y[0, j + 1]\nstore y[0, j] = a\n}"
    assert memory_order(start + shift) == "load barrier store"
    recurrence = "for k in range(1, n) {\na = load y[k - 1, 31 - j]\nstore y[k, j] = a\n}\n}"
    assert memory_order(start + recurrence) == "load barrier store barrier"


def test_a_store_is_fenced_from_its_own_earlier_trips():
    start = "par i in range(0, 1) {\naxis j = 32\n"
    sliding = "for k in range(0, n) {\na = load y[k, j]\nstore z[k + j] = a\n}\n}"
    assert memory_order(start + sliding) == "load barrier store"
    tiled = "for k, j in tiles(0, 64) {\na = load y[0, k + j]\nstore z[k + j] = a\n}\n}"
    assert memory_order(start + tiled) == "load store"
