"""Kernels that the tests run, each with a function that makes its arguments for a size."""

import math

import numpy as np

import loopcast as lc
from kernel.cases import case, integers, normal


@case(lambda n: (2.5, normal(n, dtype="f4"), normal(n, dtype="f4")))
def saxpy(a, x, y):
    for i in lc.parallel(x.shape[0]):
        y[i] += a * x[i]


@case(lambda n: (normal(n, 70, dtype="f4"), normal(70, n + 3, dtype="f4")), 1e-5)
def matmul(a, b):
    out = np.empty((a.shape[0], b.shape[1]), a.dtype)
    for m, n in lc.tiles(a.shape[0], b.shape[1]):
        acc = lc.zeros((m, n), np.float32)
        for k in lc.tiles(a.shape[1]):
            acc += lc.dot(a[m, k], b[k, n])
        out[m, n] = acc
    return out


@case(lambda n: (n // 4 + 1, n, 30))
def mandelbrot(height, width, limit):
    out = np.empty((height, width), np.int32)
    for i, j in lc.parallel(height, width):
        cx, cy = -2 + 3 * j / width, -1 + 2 * i / height
        x = y = 0.0
        count = 0
        while count < limit and x * x + y * y <= 4:
            x, y = x * x - y * y + cx, 2 * x * y + cy
            count += 1
        out[i, j] = count
    return out


def sparse(n):
    starts = np.concatenate([[0], np.cumsum(integers(6, n))])
    return starts, integers(n, starts[-1]) - 1, normal(starts[-1]), normal(n)


@case(sparse)
def sparse_product(starts, columns, values, x):
    y = np.empty(len(starts) - 1)
    for row in lc.parallel(len(y)):
        total = 0.0
        for k in range(starts[row], starts[row + 1]):
            total += values[k] * x[columns[k]]
        y[row] = total
    return y


@case(lambda n: (np.tril(normal(n, n)) + n * np.eye(n), normal(n)), 1e-12)
def triangular_solve(lower, b):
    x = np.zeros_like(b)
    for i in range(len(b)):
        x[i] = (b[i] - lower[i, :i] @ x[:i]) / lower[i, i]
    return x


@case(lambda n: (normal(n, n) + n * np.eye(n),), 1e-12)
def lu(a):
    for k in range(len(a) - 1):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])


@case(lambda n: (normal(n, 500), n % 5 + 5))
def whole_array_steps(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    return u.max()


@case(lambda n: (normal(n, 21), normal(n, 21), n % 5 + 5))
def double_buffered(a, b, steps):
    for _ in range(steps):
        for i in lc.parallel(range(1, a.shape[0] - 1)):
            for j in range(1, a.shape[1] - 1):
                b[i, j] = 0.25 * (a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1])
        a, b = b, a
    return a


@case(lambda n: (normal(n),), 1e-12)
def until_converged(x):
    rounds, change = 0, 1.0
    while change > 0.05:
        smoother = np.empty_like(x)
        change = 0.0
        for i in lc.parallel(len(x)):
            smoother[i] = (x[i - 1] + x[i] + x[(i + 1) % len(x)]) / 3
            change = max(change, abs(smoother[i] - x[i]))
        x = smoother
        rounds += 1
    return x, rounds


@case(lambda n: (normal(n, 3), normal(n) ** 2))
def gravity(position, mass):
    force = np.zeros_like(position)
    for i in lc.parallel(len(mass)):
        fx = fy = fz = 0.0
        for j in range(len(mass)):
            dx, dy, dz = (
                position[j, 0] - position[i, 0],
                position[j, 1] - position[i, 1],
                position[j, 2] - position[i, 2],
            )
            squared = dx * dx + dy * dy + dz * dz + 0.01
            pull = mass[j] / (squared * math.sqrt(squared))
            fx, fy, fz = fx + pull * dx, fy + pull * dy, fz + pull * dz
        force[i, 0], force[i, 1], force[i, 2] = fx, fy, fz
    return force


@case(lambda n: (normal(n * 3), 10))
def histogram(x, bins):
    counts = np.zeros(bins, np.int64)
    for i in lc.parallel(len(x)):
        slot = int((x[i] + 2) / 4 * bins)
        if 0 <= slot < bins:
            lc.atomic_add(counts, slot, 1)
    return counts


@case(lambda n: (integers(5, n), integers(99, n, 9)))
def segment_sums(segments, rows):
    out = np.zeros((5, rows.shape[1]), rows.dtype)
    for i in lc.parallel(len(rows)):
        lc.atomic_add(out, segments[i], rows[i])
    lc.atomic_add(out, (segments, 0), 1)
    return out


@case(lambda n: (integers(4, n), integers(4, n // 2 + 5)))
def edit_distance(a, b):
    previous, current = np.arange(len(b) + 1), np.empty(len(b) + 1, np.int64)
    for i in range(len(a)):
        current[0] = i + 1
        for j in range(len(b)):
            current[j + 1] = min(previous[j + 1] + 1, current[j] + 1, previous[j] + (a[i] != b[j]))
        previous, current = current, previous
    return previous[-1]


@case(lambda n: (integers(99, n, 11),))
def totals(x):
    total, odd, low, high, every = 0, 0, 1000, -1, True
    for i, j in lc.parallel(x.shape):
        total += x[i, j] * j
        if x[i, j] % 2 == 0:
            continue
        odd += 1
        low = min(low, x[i, j])
        every &= x[i, j] < 200
    for i in lc.parallel(len(x)):
        high = max(x[i].sum(), high)
    for tile in lc.tiles(len(x)):
        total -= x[tile, 0].sum()
    return total, odd, low, high, every


def position_of(x, wanted):
    low, high = 0, len(x)
    while low < high:
        middle = (low + high) // 2
        if x[middle] == wanted:
            return middle
        if x[middle] < wanted:
            low = middle + 1
        else:
            high = middle
    return -1


@case(lambda n: (np.arange(n) * 3, integers(3 * n, n + 5)))
def binary_search(x, wanted):
    out = np.empty(len(wanted), np.int64)
    for i in lc.parallel(len(wanted)):
        out[i] = position_of(x, wanted[i])
    return out


@case(lambda n: (n,))
def primes(n):
    is_prime = np.zeros(n, bool)
    for k in lc.parallel(range(2, n)):
        for divisor in range(2, k):
            if divisor * divisor > k:
                is_prime[k] = True
                break
            if k % divisor == 0:
                break
        else:
            is_prime[k] = True
    return is_prime


@case(lambda n: (normal(n),))
def insertion_sort(x):
    for i in range(1, len(x)):
        j = i
        while j > 0 and x[j - 1] > x[j]:
            x[j - 1], x[j] = x[j], x[j - 1]
            j -= 1


@case(lambda n: (normal(n),))
def positives(x):
    out, count = np.zeros_like(x), 0
    for i, value in enumerate(x):
        if value > 0:
            out[count] = value + i
            count += 1
    for i in range(count - 1, 0, -2):
        out[i] = -out[i]
    return out, count, out[:count].max() if count else 0.0


@case(lambda n: (normal(n, 5), normal(7, 5)), 1e-14)
def local_arrays(points, centres):
    nearest, means = np.empty(len(points), np.int64), np.empty_like(points)
    for i in lc.parallel(len(points)):
        distances = np.empty(len(centres))
        mean = np.zeros(5)
        for c, centre in enumerate(centres):
            distances[c] = ((points[i] - centre) ** 2).sum()
            if distances[c] < 8:
                mean += centre * np.exp(-distances[c])
        nearest[i] = distances.argmin()
        means[i] = np.cumsum(mean)[::-1]
    return nearest, means


@case(lambda n: (normal(n, dtype="f4"),), 1e-6)
def scalar_functions(x):
    out = np.empty((len(x), 6))
    for i in lc.parallel(len(x)):
        v = x[i]
        out[i, 0] = math.exp(v) + math.atan2(v, i) + math.erf(v) + math.log(i + 2, 3)
        out[i, 1] = math.floor(v) + round(v * 3) + int(v * 5) // 2 + (-i) % 7
        out[i, 2] = max(v, 0.25, i / 50) if i > 3 or not v < 0 else float(i) ** -1 if i else 9
        out[i, 3] = np.tanh(v) * np.float32(i) + np.maximum(v, 0)
        out[i, 4] = (i < 5) + (i < 9) + (i << 2 ^ 5) + abs(3 - i) + math.pi
        out[i, 5] = sum(v**k for k in range(3))
    return out


@case(lambda n: (7, n))
def random_numbers(seed, n):
    wide, narrow = np.empty(n), np.empty(n, np.float32)
    for i in lc.parallel(n):
        wide[i], narrow[i] = lc.random(seed, i), lc.random(seed + 1, i, np.float32)
    return wide, narrow, lc.random_bits(seed, np.arange(n))


@case(lambda n: (normal(n),))
def branches_between_kernels(x):
    if x.sum() > 1e9:
        return x * 0
    if x[0] > 0:
        y = x + 1
    else:
        y = np.empty_like(x)
        for i in lc.parallel(len(x)):
            y[i] = x[-1 - i]
    y[x.argmax()] = 5
    return y
