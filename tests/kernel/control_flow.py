"""Loops, jumps, views and tiles in their less usual combinations."""

import math

import ml_dtypes
import numpy as np

import loopcast as lc
from kernel.cases import case, integers, normal


@case(lambda n: (integers(30, n, 7),))
def first_match(x):
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            if x[i, j] == 7:
                return i, j
    return -1, -1


@case(lambda n: (integers(9, n, 7),))
def nested_breaks(x):
    total = 0
    for i in range(len(x)):
        j = 0
        while j < 7:
            j += 1
            if x[i, j - 1] == 1:
                continue
            if x[i, j - 1] == 0:
                break
            total += j
        else:
            total += 100
            continue
        if total > 900:
            break
    else:
        total = -total
    return total


@case(lambda n: (integers(9, n + 1),))
def loop_variable_after(x):
    for i in range(len(x)):
        if x[i] == 3:
            break
    for j in range(len(x)):
        x[j] += 1
    return i, j


@case(lambda n: (integers(99, n) + 1,))
def number_theory(x):
    out = np.empty((len(x), 5), np.int64)
    for i in lc.parallel(len(x)):
        q, r = divmod(x[i], 7)
        a, b = divmod(i, 3)
        out[i] = q, r, a, b, pow(i, 2)
    return out


@case(lambda n: (normal(n, 3),))
def swap_rows(x):
    for i in range(len(x) // 2):
        t = x[i].copy()
        x[i] = x[-1 - i]
        x[-1 - i] = t
        x[i], x[0] = x[0], x[i]


@case(lambda n: (normal(n, 3),))
def row_views(x):
    for i in lc.parallel(len(x)):
        row = x[i]
        row[0] = 1
        row *= 2
    for row in x:
        row += 1


@case(lambda n: (normal(n, 40, dtype=ml_dtypes.bfloat16), normal(n, 40, dtype="f2")))
def halves(x, y):
    out = np.empty((len(x), 2), np.float32)
    for i in lc.parallel(len(x)):
        a, b = x[i, 0], np.float16(0)
        for j in range(x.shape[1]):
            a += x[i, j]
            b = b * 0.5 + y[i, j]
        out[i, 0], out[i, 1] = a, b
    return out


@case(lambda n: (normal(n, 70),))
def tiled_transpose(x):
    out = np.empty(x.shape[::-1])
    for m, n in lc.tiles(x.shape):
        out[n, m] = x[m, n].T + np.arange(m.start, m.stop)
    return out


@case(lambda n: (normal(n * 3 + 2),))
def tiled_stencil(x):
    out = np.zeros_like(x)
    for t in lc.tiles(range(1, len(x) - 1)):
        out[t] = x[t.start - 1 : t.stop - 1] + x[t.start + 1 : t.stop + 1]
    return out


@case(lambda n: (normal(n * 3),))
def loops_in_tiles(x):
    for t in lc.tiles(len(x)):
        for i in range(t.start, t.stop):
            x[i] += i


@case(lambda n: (lambda x: (x[1:], x[:-1]))(normal(n + 1)))
def overlapping(a, b):
    for i in range(len(a)):
        a[i] += b[i]


@case(lambda n: (lambda x: (x, x))(normal(n)))
def same_twice(a, b):
    for i in lc.parallel(len(a)):
        a[i] = 1
        a[i] += b[i]


@case(lambda n: (normal(n),))
def old_and_new(x):
    a = np.zeros(3)
    for i in range(len(x)):
        old = a
        a = a + x[i]
        x[i] = (a - old).sum() + old[0]
    return a


@lc.kernel
def inner_scale(x, k):
    for i in lc.parallel(len(x)):
        x[i] *= k
    return x.sum()


@case(lambda n: (integers(9, n, 5),))
def kernel_in_kernel(x):
    out = np.empty(len(x), np.int64)
    for i in lc.parallel(len(x)):
        out[i] = inner_scale(x[i], i)
    for _ in range(6):
        out += inner_scale(x[:, 0], 2)
    return out


@case(lambda n: (normal(n, 600), 6))
def host_break(u, steps):
    for t in range(steps * 3):
        for i, j in lc.parallel(u.shape):
            u[i, j] *= 0.5
        if np.abs(u).max() < 0.01:
            break
        if t % 2:
            continue
        u[t % len(u)] += 0.001
    return t


@case(lambda n: (normal(n),))
def swap_stale(x):
    a, b = np.zeros(3), np.ones(3)
    for i in range(len(x)):
        a[i % 3] += x[i]
        if x[i] > 0:
            a, b = b, a
    return a, b


@case(lambda n: (normal(n),))
def shifted_slices(x):
    for i in range(1, len(x)):
        x[1 : i + 1] = x[:i]
        x[:i] = x[:i][::-1]
        x[-i::2] += 1


@case(lambda n: (normal(n, 4)[::-1, ::2], np.asfortranarray(normal(n, 3))))
def strided(a, b):
    for i in lc.parallel(len(a)):
        for j in reversed(range(2)):
            a[i, j] += b[-i - 1, -j]


@case(lambda n: (normal(n, 3), normal(n, 3)), 1e-13)
def small_vectors(a, b):
    out = np.empty_like(a)
    for i in lc.parallel(len(a)):
        d = np.array([a[i, 1] * b[i, 2], a[i, 0], 1.0])
        out[i] = d / np.linalg.norm(d) + np.eye(3) @ b[i]
    return out


@case(lambda n: (normal(n),), 1e-13)
def triangle(x):
    total = 0.0
    for i in lc.parallel(len(x)):
        for j in lc.parallel(range(i + 1, len(x))):
            total += abs(x[i] - x[j])
    return total + np.float64(0)


@case(lambda n: (normal(n),))
def nan_maximum(x):
    x[::3] = np.nan
    top = -np.inf
    for i in lc.parallel(len(x)):
        top = max(top, x[i])
    return np.float64(top)


@case(lambda n: (integers(256, n).astype("u1"),))
def sentinel_total(x):
    low, flags = 1000, 0
    for i in lc.parallel(len(x)):
        low = min(low, x[i])
        flags += x[i] > 3
    return int(low), int(flags)


@case(lambda n: (integers(256, n).astype("i4"),))
def narrow_max(x):
    best = 0
    for i in range(len(x)):
        best = max(best, x[i])
        x[i] = np.multiply(best, np.int32(2**30))
    return int(best)


@case(lambda n: (integers(9, n) - 4,))
def bool_math(x):
    out = np.empty((len(x), 8), np.int64)
    for i in lc.parallel(len(x)):
        v = int(x[i])
        out[i] = -(i > 3), ~(i > 3), v // -3, v % -3, v >> 1, v and i, v or i, min(i > 3, v > 0)
    return out


@case(lambda n: (integers(9, n) * 2**40,))
def large_ints(x):
    out = np.empty(len(x), np.int64)
    for i in lc.parallel(len(x)):
        v = int(x[i])
        out[i] = (v * 1000) // 7 + (i * 2**40) % 1000003 + (i * 100000 * 100000) // 3 + min(v, i)
    return out


@case(lambda n: (normal(n),))
def late_return(x):
    for i in range(len(x)):
        for j in range(5):
            if x[i] > 1.5 and j == 3:
                return
            x[i] += 0.1
    x[:] = 0


@case(lambda n: (normal(n, 70, dtype="f4"),), 1e-5)
def tile_masks(x):
    out = np.zeros(len(x), np.float32)
    for m in lc.tiles(len(x)):
        for k in lc.tiles(x.shape[1]):
            t = x[m, k].copy()
            t[t < 0] = 0
            out[m] += t.sum(1)
    return out


@case(lambda n: (normal(n),))
def modifies_counter(x):
    n = len(x)
    for i in range(n):
        n -= 1
        x[i] = n
        i += 5
        x[0] += i


@case(lambda n: (normal(n), np.int32(n), np.float32(2)))
def numpy_scalars(x, n, a):
    for i in lc.parallel(n):
        x[i] = a * i + n
    for i in range(n - 1, -1, -1):
        x[i] += 1


@case(lambda n: (normal(n),))
def zero_trips(x):
    j = -5
    for i in range(len(x)):
        for j in range(i % 3):  # noqa: B007
            pass
        x[i] = j


@case(lambda n: (normal(n), normal(n), np.array([n % 3 + 4])))
def swap_for_a_stored_count(a, b, steps):
    for trip in range(steps[0]):
        for i in range(len(a)):
            b[i] = a[i - 1] + trip
        a, b = b, a
    return a, b


@case(
    lambda n: (
        np.array(
            [
                0,
                1,
                2**52 + 1,
                94906267**2 - 1,
                94906267**2,
                3037000499**2 - 1,
                3037000499**2,
                2**63 - 1,
            ]
        ),
    )
)
def isqrt_edges(x):
    for i in range(len(x)):
        x[i] = math.isqrt(x[i])


@case(lambda n: (integers(9, n, 4),))
def closure_in_parallel(x):
    for i in lc.parallel(len(x)):

        def at(j):
            return x[i, j % 4]  # noqa: B023

        k = at(1)
        f = lambda v: v + k  # noqa: B023, E731
        if k > 3:
            k = k - 1
        x[i, 0] = (
            f(at(2)) + sum(at(j) * j for j in range(i) if j % 2) + all(at(j) > 0 for j in range(6))
        )


@case(lambda n: (integers(9, n).astype("u8"),))
def compare_u64(x):
    c = 0
    for i in range(len(x)):
        c += int(x[i] > i - 20) + int(i - 5 == x[i])
    return c


@case(lambda n: (integers(9, n),))
def negative_steps(x):
    for i in range(len(x)):
        s = int(x[i]) % 2 * 5 - 3
        for j in range(i, 7, s):
            x[i] += j
    for i in lc.parallel(range(len(x) - 1, -1, -3)):
        x[i] = -i
