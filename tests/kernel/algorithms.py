"""Textbook algorithms, written as loops."""

import math

import numpy as np

import loopcast as lc
from kernel.cases import case, integers, normal


@case(lambda n: (integers(50, n, n),))
def floyd_warshall(path):
    n = len(path)
    for k in range(n):
        for i in range(n):
            for j in range(n):
                path[i, j] = min(path[i, j], path[i, k] + path[k, j])


@case(lambda n: (integers(50, n, n),))
def floyd_warshall_by_arrays(path):
    for k in range(len(path)):
        path[:] = np.minimum(path[:], np.add.outer(path[:, k], path[k, :]))


@case(lambda n: (normal(n, n) @ normal(n, n).T + np.eye(n),), 1e-10)
def cholesky(a):
    for i in range(len(a)):
        for j in range(i):
            a[i, j] -= np.dot(a[i, :j], a[j, :j])
            a[i, j] /= a[j, j]
        a[i, i] -= np.dot(a[i, :i], a[i, :i])
        a[i, i] = np.sqrt(a[i, i])


@case(lambda n: (normal(n) / 99,), 1e-10)
def durbin(r):
    y = np.empty_like(r)
    alpha, beta = -r[0], 1.0
    y[0] = -r[0]
    for k in range(1, r.shape[0]):
        beta *= 1.0 - alpha * alpha
        alpha = -(r[k] + np.dot(np.flip(r[:k]), y[:k])) / beta
        y[:k] += alpha * np.flip(y[:k])
        y[k] = alpha
    return y


@case(lambda n: (normal(n + 9, n),), 1e-9)
def gram_schmidt(a):
    q, r = np.zeros_like(a), np.zeros((a.shape[1], a.shape[1]))
    for k in range(a.shape[1]):
        r[k, k] = np.sqrt(np.dot(a[:, k], a[:, k]))
        q[:, k] = a[:, k] / r[k, k]
        for j in range(k + 1, a.shape[1]):
            r[k, j] = np.dot(q[:, k], a[:, j])
            a[:, j] -= q[:, k] * r[k, j]
    return q, r


@case(lambda n: (normal(n + 2, n),), 1e-10)
def covariance(data):
    m = data.shape[1]
    data -= data.mean(axis=0)
    cov = np.zeros((m, m))
    for i in range(m):
        cov[i:m, i] = cov[i, i:m] = data[:, i] @ data[:, i:m] / (len(data) - 1.0)
    return cov


@case(lambda n: (integers(4, n // 2),))
def nussinov(seq):
    n = len(seq)
    table = np.zeros((n, n), np.int32)
    for i in range(n - 1, -1, -1):
        for j in range(i + 1, n):
            if j - 1 >= 0:
                table[i, j] = max(table[i, j], table[i, j - 1])
            if i + 1 < n:
                table[i, j] = max(table[i, j], table[i + 1, j])
            if j - 1 >= 0 and i + 1 < n:
                pairs = 1 if i < j - 1 and seq[i] + seq[j] == 3 else 0
                table[i, j] = max(table[i, j], table[i + 1, j - 1] + pairs)
            for k in range(i + 1, j):
                table[i, j] = max(table[i, j], table[i, k] + table[k + 1, j])
    return table


@case(lambda n: (integers(9, n) + 1, integers(50, n), 20))
def knapsack(weights, values, capacity):
    best = np.zeros(capacity + 1, np.int64)
    for w, v in zip(weights, values, strict=True):
        for c in range(capacity, w - 1, -1):
            best[c] = max(best[c], best[c - w] + v)
    return best


@case(lambda n: (n + 2,))
def sieve(n):
    is_prime = np.ones(n, bool)
    is_prime[:2] = False
    for p in range(2, int(math.sqrt(n)) + 1):
        if is_prime[p]:
            for m in range(p * p, n, p):
                is_prime[m] = False
    return is_prime


@case(lambda n: (integers(9, n, n) == 0,))
def breadth_first(edges):
    n = len(edges)
    distance, queue = np.full(n, -1), np.empty(n, np.int32)
    head, tail = 0, 1
    queue[0] = distance[0] = 0
    while head < tail:
        u = queue[head]
        head += 1
        for v in range(n):
            if edges[u, v] and distance[v] < 0:
                distance[v] = distance[u] + 1
                queue[tail] = v
                tail += 1
    return distance


@case(lambda n: (normal(n, n) ** 2,))
def dijkstra(cost):
    n = len(cost)
    distance, done = np.full(n, np.inf), np.zeros(n, np.bool_)
    distance[0] = 0
    for _ in range(n):
        u = np.argmin(np.where(done, np.inf, distance))
        done[u] = True
        distance = np.minimum(distance, distance[u] + cost[u])
    return distance


def root_of(parent, i):
    while parent[i] != i:
        parent[i] = parent[parent[i]]
        i = parent[i]
    return i


@case(lambda n: (n, integers(n, n // 2, 2).astype("i4")))
def union_find(n, edges):
    parent = np.arange(n)
    for a, b in edges:
        a, b = root_of(parent, a), root_of(parent, b)
        if a != b:
            parent[max(a, b)] = min(a, b)
    return parent


@case(lambda n: (integers(256, n, 12).astype("u1"),))
def median_filter(image):
    h, w = image.shape
    out = np.zeros_like(image)
    for y, x in lc.parallel(h, w):
        window, count = np.empty(9, image.dtype), 0
        for dy in range(-1, 2):
            for dx in (-1, 0, 1):
                if not (0 <= y + dy < h and 0 <= x + dx < w):
                    continue
                k = count
                while k and window[k - 1] > image[y + dy, x + dx]:
                    window[k] = window[k - 1]
                    k -= 1
                window[k] = image[y + dy, x + dx]
                count += 1
        out[y, x] = window[count // 2]
    return out


@case(lambda n: (normal(n + 2, 9), normal(3, 3)), 1e-13)
def convolution(image, weights):
    out = np.empty((image.shape[0] - 2, image.shape[1] - 2))
    for i, j in lc.parallel(out.shape):
        out[i, j] = np.sum(image[i : i + 3, j : j + 3] * weights)
    return out


@case(lambda n: (normal(n),), 1e-13)
def moving_average(x):
    out = np.empty_like(x)
    for i in lc.parallel(len(x)):
        out[i] = x[max(0, i - 3) : i + 4].mean()
    return out


@case(lambda n: (integers(256, n).astype("u1"),))
def crc(data):
    crc = 0xFFFF
    for byte in data:
        byte = int(byte)
        for _ in range(8):
            crc = (crc >> 1) ^ 0x8408 if (crc ^ byte) & 1 else crc >> 1
            byte >>= 1
    return ~crc & 0xFFFF


@case(lambda n: (integers(256, n).astype("u1"),))
def fnv(data):
    h = np.uint64(14695981039346656037)
    for i in range(len(data)):
        h = (h ^ np.uint64(data[i])) * np.uint64(1099511628211)
    return h


@case(lambda n: (normal(n, 90, dtype="f4"),), 1e-5)
def online_softmax(x):
    out = np.empty_like(x)
    for m in lc.tiles(x.shape[0]):
        top = np.full(m.stop - m.start, -np.inf, np.float32)
        total = lc.zeros(m, np.float32)
        for k in lc.tiles(x.shape[1]):
            higher = np.maximum(top, x[m, k].max(axis=1))
            total = total * np.exp(top - higher) + np.exp(x[m, k] - higher[:, None]).sum(1)
            top = higher
        for k in lc.tiles(x.shape[1]):
            out[m, k] = np.exp(x[m, k] - top[:, None]) / total[:, None]
    return out


@case(lambda n: (normal(n, n),), 1e-9)
def pivoting(a):
    n = len(a)
    for k in range(n):
        p = k + np.argmax(np.abs(a[k:, k]))
        if p != k:
            row = a[k].copy()
            a[k] = a[p]
            a[p] = row
        for i in lc.parallel(range(k + 1, n)):
            a[i, k:] -= a[i, k] / a[k, k] * a[k, k:]


@case(lambda n: (normal(n, n) + n * np.eye(n), normal(n)), 1e-9)
def conjugate_gradient(a, b):
    a = a @ a.T
    x = np.zeros_like(b)
    r = b.copy()
    p = r.copy()
    rs = r @ r
    for _ in range(20):
        ap = a @ p
        alpha = rs / (p @ ap)
        x += alpha * p
        r -= alpha * ap
        new = r @ r
        if np.sqrt(new) < 1e-3:
            break
        p = r + new / rs * p
        rs = new
    return x


@case(lambda n: (normal(n + 2, 8),))
def red_black(u):
    for colour in range(2):
        for i in lc.parallel(range(1, u.shape[0] - 1)):
            for j in range(1 + (i + colour) % 2, u.shape[1] - 1, 2):
                u[i, j] = (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]) / 4


@case(lambda n: (integers(99, 2 ** (n % 4 + 2)),))
def walsh_hadamard(x):
    h = 1
    while h < len(x):
        for i in lc.parallel(range(0, len(x), 2 * h)):
            for j in range(i, i + h):
                x[j], x[j + h] = x[j] + x[j + h], x[j] - x[j + h]
        h *= 2


@case(lambda n: (integers(99, n),))
def quicksort(x):
    stack, top = np.empty((len(x) + 1, 2), np.int64), 1
    stack[0] = 0, len(x) - 1
    while top:
        top -= 1
        low, high = stack[top]
        if low >= high:
            continue
        at = low
        for j in range(low, high):
            if x[j] < x[high]:
                x[at], x[j] = x[j], x[at]
                at += 1
        x[at], x[high] = x[high], x[at]
        stack[top], stack[top + 1] = (low, at - 1), (at + 1, high)
        top += 2


@case(lambda n: (normal(n, 2), normal(3, 2)), 1e-12)
def k_means(points, centres):
    for _ in range(5):
        sums, counts = np.zeros_like(centres), np.zeros(len(centres), np.int64)
        for i in lc.parallel(len(points)):
            c = ((centres - points[i]) ** 2).sum(axis=1).argmin()
            lc.atomic_add(sums, c, points[i])
            lc.atomic_add(counts, c, 1)
        centres = sums / np.maximum(counts, 1)[:, None]
    return centres


@case(lambda n: (integers(4, n, 6), integers(4, n, 8)))
def swap_local_while(a, b):
    out = np.empty(len(a), np.int64)
    for p in lc.parallel(len(a)):
        old, new = np.zeros(9, np.int64), np.zeros(9, np.int64)
        for i in range(a[p, 0] + 2):
            for j in range(8):
                new[j + 1] = old[j] + 1 if a[p, i] == b[p, j] else max(old[j + 1], new[j])
            old, new = new, old
        out[p] = old[-1]
    return out
