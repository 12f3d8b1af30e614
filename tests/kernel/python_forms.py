"""Python whose meaning a compiler easily loses."""

import collections
import math

import numpy as np

import loopcast as lc
from kernel.cases import case, integers, normal

Pair = collections.namedtuple("Pair", "a b")


@case(lambda n: (normal(n),))
def forward_fill(x):
    x[0] = 1
    for i in range(len(x)):
        if x[i] > 0:
            last = x[i]
        x[i] = last
    return last


@case(lambda n: (integers(256, n, 7).astype("u1"),))
def sentinels(image):
    low, high = np.empty(len(image), np.int64), np.empty(len(image), np.int64)
    for i in lc.parallel(len(image)):
        a, b = 1000, -1
        for v in image[i]:
            if v < a:
                a = v
            if v > b:
                b = v
        low[i], high[i] = a, b
    return low, high


@case(lambda n: (integers(256, n).astype("u1"),))
def clamped(x):
    out = np.empty(len(x), np.int64)
    for i in lc.parallel(len(x)):
        out[i] = max(x[i], i * 20)
    return out


@case(lambda n: (integers(256, n).astype("u1"),))
def compared_narrow(x):
    out = np.empty(len(x), bool)
    for i in lc.parallel(len(x)):
        out[i] = x[i] < i * 20 - 40
    return out


@case(lambda n: (normal(n),))
def shell_sort(x):
    gap = len(x) // 2
    while gap > 0:
        for first in range(gap):
            for i in range(first + gap, len(x), gap):
                j, v = i, x[i]
                while j >= gap and x[j - gap] > v:
                    x[j] = x[j - gap]
                    j -= gap
                x[j] = v
        gap //= 2


@case(lambda n: (integers(99, n) + 1,))
def membership(x):
    count = 0
    for i in range(len(x)):
        if x[i] in (1, 2, 30) or i not in [4, 5]:
            count += 1
        if i in range(3, 9):
            count += 1
        if i in x:
            count += 1
    return count


@case(lambda n: (integers(3, n),))
def lookup_table(x):
    steps = (10, 20, 35)
    out = np.empty_like(x)
    for i in lc.parallel(len(x)):
        out[i] = steps[x[i]] + [1, 2][i % 2]
    return out


@case(lambda n: (integers(9, n, 3),))
def any_all(x):
    out = np.empty(len(x), bool)
    for i in lc.parallel(len(x)):
        out[i] = any(x[i, k] == 0 for k in range(3)) or all(x[i] > 3)
    return out


@case(lambda n: (normal(n, n),), 1e-13)
def generator_sums(x):
    out = np.empty(len(x))
    for i in lc.parallel(len(x)):
        out[i] = sum(x[i, k] for k in range(i))
    return out


@case(lambda n: (normal(n),))
def lambdas(x):
    relu = lambda v: v if v > 0 else 0.0  # noqa: E731
    for i in lc.parallel(len(x)):
        x[i] = relu(x[i])


@case(lambda n: (normal(n),))
def late_closure(x):
    k = 1.0
    f = lambda v: v * k  # noqa: E731
    k = 2.0
    for i in range(len(x)):
        x[i] = f(x[i])


@case(lambda n: (normal(n),))
def items(x):
    s = 0.0
    for i in range(len(x)):
        s += x[i].item()
    return s + 0.0


@case(lambda n: (normal(n * 3),))
def stepped_parallel(x):
    for i in lc.parallel(range(1, len(x), 2)):
        x[i] += x[i - 1]


@case(lambda n: (integers(99, n) + 1,))
def gcd_and_isqrt(x):
    out = np.empty(len(x))
    for i in lc.parallel(len(x)):
        out[i] = math.gcd(i, x[i]) + math.isqrt(x[i])
    return out


@case(lambda n: (normal(n),))
def division_that_never_runs(x):
    k = 0
    for i in range(len(x)):
        if x[i] > 100:
            x[i] = 1 / k


@case(lambda n: (normal(n),))
def named_tuples(x):
    p = Pair(0.0, 1.0)
    for i in range(len(x)):
        p = Pair(p.b, p.a + x[i])
    return p.a + np.float64(0)


@case(lambda n: (normal(n), normal(n), n % 3 + 4))
def swap_in_while(a, b, steps):
    while steps > 0:
        for i in lc.parallel(len(a)):
            b[i] = a[i - 1] + steps
        a, b = b, a
        steps -= 1
    return a, b


@case(lambda n: (normal(n), normal(n)))
def swap_then_break(a, b):
    for trip in range(50):
        for i in range(len(a)):
            b[i] = a[i] / 2 + trip / 64
        a, b = b, a
        if abs(a[0] - b[0]) < 0.04:
            break
    return a, b, trip


@case(lambda n: (normal(n, 7) * (np.arange(n) != 2)[:, None],))
def jumps_in_an_else(a):
    stopped = skipped = 0
    for i in range(len(a)):
        for j in range(a.shape[1]):
            if a[i, j] != 0:
                break
        else:
            break
        stopped += 1
    for i in range(len(a)):
        for j in range(a.shape[1]):
            if a[i, j] != 0:
                break
        else:
            continue
        skipped += 1
    return stopped, skipped


@case(lambda n: (np.where(normal(n, 7) > 0.5, np.nan, normal(n, 7)),))
def extremes_beside_nan(a):
    out = np.empty((len(a), 2))
    for i in lc.parallel(len(a)):
        out[i, 0], out[i, 1] = min(a[i]), max(a[i])
    return out
