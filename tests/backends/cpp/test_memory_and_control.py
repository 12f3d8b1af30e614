"""Loads, stores, masks and control flow. Each buffer ends at an inaccessible page."""

import numpy as np
import pytest

from loopcast._building.cache import DiskCache
from loopcast._building.runner import Runner
from loopcast.codegen.dtypes import ARRAY_DTYPES, BOOL, F32, F64, I8, I16, I32
from support.programs import kernel, program
from support.values import random_values

from .harness import EVERY_MACHINE, Built, across_machines, native

# Around one register and one unrolled trip, for every width.
LENGTHS = [0, 1, 3, 8, 17, 63, 64, 65, 300]

# Each is a kernel, which writes a buffer of its own.
ACCESSES = {
    "copied": "a = load x[i]\nstore Y[i] = a",
    "reversed": "a = load x[n - 1 - i]\nstore Y[i] = a",
    "stored_backwards": "a = load x[i]\nstore Y[n - 1 - i] = a",
    "from_column": "a = load table[i, 2]\nstore Y[i] = a",
    "repeated": "a = load x[i // 3]\nstore Y[i] = a",
    "rotated": "a = load x[(i + 5) % n]\nstore Y[i] = a",
    "gathered": "k = load order[i]\na = load x[k]\nstore Y[i] = a",
    "scattered": "k = load order[i]\na = load x[i]\nstore Y[k] = a",
    "loaded_if": "p = load keep[i]\na = load x[i] if p\nstore Y[i] = a",
    "stored_if": "p = load keep[i]\na = load x[i]\nstore Y[i] = a if p",
    "from_column_if": "p = load keep[i]\na = load table[i, 1] if p\nstore Y[n - 1 - i] = a if p",
    "gathered_if": "p = load keep[i]\nk = load wild[i]\na = load x[k] if p\nstore Y[i] = a",
    "scattered_if": "p = load keep[i]\nk = load wild[i]\na = load x[i]\nstore Y[k] = a if p",
    "shifted": "p = nonnegative n - i - 3\na = load x[i + 2] if p\nstore Y[i] = a",
    "filled_if": "p = load keep[0]\na = load x[0] if p\nstore Y[i] = a if p",
}


@across_machines("dtype", ARRAY_DTYPES, default=(I8, F32, F64), each=3)
def test_accesses_touch_only_their_own_elements(machine, dtype):
    parameters = f"size n, in x: {dtype}[n], in table: {dtype}[n, 3], in keep: bool[n], "
    parameters += "in order: i32[n], in wild: i64[n], "
    parameters += ", ".join(f"inout {name}: {dtype}[n]" for name in ACCESSES)
    kernels = [
        f"kernel {name} {{\naxis i = n\n{body.replace('Y', name)}\n}}"
        for name, body in ACCESSES.items()
    ]
    built = Built(program(parameters, "\n".join(kernels)), machine, guarded=True)
    for n in LENGTHS[1:]:
        keep, order = random_values(BOOL, n, n), np.random.default_rng(n).permutation(n)
        inputs = [random_values(dtype, n), random_values(dtype, (n, 3), 1), keep]
        inputs += [order.astype(np.int32), np.where(keep, order, 1 << 40)]
        built.check(n, *inputs, *(random_values(dtype, n, 2) for _ in ACCESSES))


@EVERY_MACHINE
def test_masks_change_width_between_dtypes(machine):
    dtypes = [I8, I16, F32, F64]
    parameters = [f"in x_{t}: {t}[2, n], inout y_{t}: {t}[9, n]" for t in dtypes]
    lines = ["axis i = n"]
    for t in dtypes:
        lines += [f"a_{t} = load x_{t}[0, i]", f"b_{t} = load x_{t}[1, i]"]
        lines += [f"p_{t} = lt(a_{t}, b_{t})"]
    lines += ["both = and(p_i8, p_f64)", "odd = xor(both, p_i16)", "store truth[i] = odd"]
    for t in dtypes:
        lines.append(f"store y_{t}[8, i] = odd")
        for row, by in enumerate(dtypes):
            lines.append(f"r_{t}_{by} = select(p_{by}, a_{t}, b_{t})")
            lines.append(f"store y_{t}[{row}, i] = r_{t}_{by}")
            lines.append(f"store y_{t}[{row + 4}, i] = a_{t} if p_{by}")
    text = kernel(f"size n, out truth: bool[n], {', '.join(parameters)}", "\n".join(lines))
    built = Built(text, machine, guarded=True)
    for n in LENGTHS:
        arrays = [random_values(t, (rows, n), rows) for t in dtypes for rows in (2, 9)]
        built.check(n, np.zeros(n, bool), *arrays)


@EVERY_MACHINE
def test_strides_may_be_anything(machine):
    parameters = "size m, size n, size a in [-inf, inf], size b in [-inf, inf], "
    parameters += "in x: f32[m, n] strides [a, b], out y: f32[m, n]"
    body = "axis i = m\naxis j = n\nv = load x[i, j]\nstore y[i, j] = v"
    built, base = (
        Built(kernel(parameters, body), machine, guarded=True),
        random_values(F32, (9, 37)),
    )
    for x in (base, base.T, base[::-1, ::-2], np.broadcast_to(base[0], (3, 37)), base[:, :0]):
        strides = [stride // x.itemsize for stride in x.strides]
        [y] = built.run([*x.shape, *strides, x, np.zeros(x.shape, np.float32)])
        np.testing.assert_array_equal(y, x)


@EVERY_MACHINE
def test_lanes_branch_and_loop_for_themselves(machine):
    body = """axis i = n
        a = load x[i]
        w = load weight[i]
        zero = const 0
        three = const 3
        positive = gt(a, zero)
        more: bool{i}, left: i8{i}, odd: bool{i}, total: f64{i} = while carry(
          go = positive, rest = a, flag = positive, sum = w,
        ) {
          smaller = floordiv(rest, three)
          flipped = not(flag)
          larger = add(sum, rest)
          again = gt(smaller, zero)
          yield again, smaller, flipped, larger
        }
        result: f64{i} = if odd {
          store marks[i] = a
          yield total
        } else {
          negated = neg(total)
          yield negated
        }
        store y[i] = result"""
    parameters = "size n, in x: i8[n], in weight: f64[n], inout marks: i32[n], out y: f64[n]"
    built = Built(kernel(parameters, body), machine, guarded=True)
    for n in LENGTHS:
        built.check(n, *(random_values(t, n) for t in (I8, F64, I32, F64)))


def test_carried_values_are_replaced_all_at_once():
    body = """a0 = load x[0]
        b0 = load x[1]
        a1, b1, c1 = for k in range(0, n) carry(a = a0, b = b0, c = a0) {
          sum = add(a, c)
          yield b, sum, a
        }
        store y[0] = a1
        store y[1] = b1
        store y[2] = c1"""
    built = Built(kernel("size n, in x: i32[2], out y: i32[3]", body), native())
    for n in (0, 1, 10):
        built.check(n, random_values(I32, 2), np.zeros(3, np.int32))


def test_a_failed_check_raises_and_sizes_come_back_as_ints():
    body = """check k in n axis 1
        kernel fill {
          one = const 1
          store y[k % n] = one
        }
        return 3 * n, (k - 1) // 2"""
    built = Built(program("size n, size k in [-inf, inf], out y: i8[n]", body), native())
    run, y = Runner(built.backend, built.program, DiskCache(), 1), np.zeros(4, np.int8)
    for k in (4, -5):
        with pytest.raises(IndexError, match=f"index {k} is out of bounds for axis 1 with size 4"):
            run([4, k, y])
    assert not y.any()
    assert [(type(size), size) for size in run([4, -4, y])] == [(int, 12), (int, -3)]
    assert y.tolist() == [1, 0, 0, 0]
