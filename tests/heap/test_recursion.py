"""Functions that call themselves as the program runs."""

import numpy as np
import pytest

import loopcast as lc

from .strictly import assert_agrees, calls, ints, reals, runs_of


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@calls([np.int64(12)], [np.int64(0)])
def of_a_scalar(n):
    return fibonacci(n)


@calls([18], [3], [19])
def of_an_int(n):
    return fibonacci(n)


@calls([ints(9, 12)])
def in_a_loop(x):
    out = np.zeros(len(x), np.int64)
    for i in range(len(x)):
        out[i] = fibonacci(x[i])
    return out


@calls([np.int64(2), np.int64(3)])
def ackermann(m, n):
    if m == 0:
        return n + 1
    if n == 0:
        return ackermann(m - 1, 1)
    return ackermann(m - 1, ackermann(m, n - 1))


def is_even(n):
    return True if n == 0 else is_odd(n - 1)


def is_odd(n):
    return False if n == 0 else is_even(n - 1)


@calls([ints(9, 30)])
def mutual(x):
    return [is_even(v) for v in x]


def place(row, n, columns):
    if row == n:
        return 1
    count = 0
    for column in range(n):
        is_free = True
        for r in range(row):
            if columns[r] == column or abs(columns[r] - column) == row - r:
                is_free = False
                break
        if is_free:
            columns[row] = column
            count += place(row + 1, n, columns)
    return count


@calls([5], [6])
def queens(n):
    return place(0, n, np.zeros(n, np.int64))


@calls([reals(37)], [reals(1)], [reals(0)])
def merge_sort(x):
    if len(x) <= 1:
        return x.copy()
    left, right = merge_sort(x[: len(x) // 2]), merge_sort(x[len(x) // 2 :])
    out, i, j = np.empty(len(x), x.dtype), 0, 0
    for k in range(len(x)):
        if j == len(right) or (i < len(left) and left[i] <= right[j]):
            out[k] = left[i]
            i += 1
        else:
            out[k] = right[j]
            j += 1
    return out


@calls([reals(37)], [reals(0)])
def sorted_by_masks(x):
    if len(x) == 0:
        return x.copy()
    low, high = sorted_by_masks(x[x < x[0]]), sorted_by_masks(x[x > x[0]])
    return np.concatenate((low, x[x == x[0]], high))


@calls([reals(37)])
def sum_in_pairs(x):
    if len(x) <= 4:
        return x.sum()
    return sum_in_pairs(x[: len(x) // 2]) + sum_in_pairs(x[len(x) // 2 :])


def simpson(f, a, b, whole, tolerance):
    middle = (a + b) / 2
    left = (middle - a) / 6 * (f(a) + 4 * f((a + middle) / 2) + f(middle))
    right = (b - middle) / 6 * (f(middle) + 4 * f((middle + b) / 2) + f(b))
    if abs(left + right - whole) < tolerance:
        return left + right
    return simpson(f, a, middle, left, tolerance / 2) + simpson(f, middle, b, right, tolerance / 2)


@calls([np.float64(3.0)])
def integral(b):
    return simpson(lambda x: 1 / (1 + x * x), 0.0, b, 0.0, 1e-6)


def find(parent, i):
    if parent[i] != i:
        parent[i] = find(parent, parent[i])
    return parent[i]


@calls([ints(30, 40), ints(31, 40)[1:]])
def components(u, v):
    parent = np.arange(40)
    for k in range(len(u)):
        parent[find(parent, u[k])] = find(parent, v[k])
    return parent


@calls([ints(64, 3).reshape(8, 8)])
def islands(grid):
    seen, size, sizes = np.zeros(grid.shape, bool), [0], []

    def visit(i, j):
        if 0 <= i < 8 and 0 <= j < 8 and grid[i, j] and not seen[i, j]:
            seen[i, j] = True
            size[0] += 1
            for di, dj in ((0, 1), (1, 0), (0, -1), (-1, 0)):
                visit(i + di, j + dj)

    for i, j in np.ndindex(8, 8):
        size[0] = 0
        visit(i, j)
        if size[0]:
            sizes.append(size[0])
    return sizes


def choose(x, start, chosen, found):
    found.append(chosen[:])
    for i in range(start, len(x)):
        chosen.append(x[i])
        choose(x, i + 1, chosen, found)
        chosen.pop()


@calls([ints(4)], [ints(6)])
def subsets(x):
    found = []
    choose(x, 0, [], found)
    return found


def paths(i, j, known):
    if i == 0 or j == 0:
        return 1
    if (i, j) not in known:
        known[i, j] = paths(i - 1, j, known) + paths(i, j - 1, known)
    return known[i, j]


@calls([np.int64(14)])
def remembered(n):
    return paths(n, n, {})


@calls([np.int64(240), np.int64(46)])
def euclid(a, b):
    if b == 0:
        return a, 1, 0
    divisor, x, y = euclid(b, a % b)
    return divisor, y, x - a // b * y


@calls([np.int64(5)], [np.int64(-1)])
def endless(n):
    return 0 if n == 0 else 1 + endless(n - 1)


@calls([reals(4, 4)])
def determinant(m):
    if len(m) == 1:
        return m[0, 0]
    total = 0.0
    for j in range(len(m)):
        minor = np.concatenate((m[1:, :j], m[1:, j + 1 :]), axis=1)
        total += (-1) ** j * m[0, j] * determinant(minor)
    return total


def split(points, chosen, depth):
    if chosen.size == 0:
        return 0
    chosen, half = chosen[np.argsort(points[chosen, depth % 2])], chosen.size // 2
    left = split(points, chosen[:half], depth + 1)
    return left + split(points, chosen[half + 1 :], depth + 1) + chosen[half] * depth


@calls([np.random.default_rng(0).random((600, 2))])
def tree_of_points(points):
    return split(points, np.arange(len(points)), 0)


@pytest.mark.parametrize(("function", "backend"), runs_of(globals()))
def test_agrees(function, backend):
    assert_agrees(function, backend)


@lc.jit
def decorated(n):
    return 1 if n < 2 else n * decorated(n - 1)


def test_a_compiled_function_calls_itself_by_its_name():
    assert [decorated(np.int64(n)) for n in (0, 5, 20)] == [1, 120, 2432902008176640000]
