"""Dicts and sets that change as the program runs."""

import collections

import numpy as np
import pytest

import loopcast as lc

from .strictly import assert_agrees, calls, ints, reals, runs_of

SOME_INTS = calls([ints(200, 50)], [ints(7)], [ints(0)], [ints(1)])
SOME_REALS = calls([reals(50)], [reals(7)], [reals(0)])
SQUARES = {k: k * k for k in range(12)}


@SOME_INTS
def counted(x):
    counts = {}
    for v in x:
        counts[v] = counts.get(v, 0) + 1
    return counts


@SOME_INTS
def asked_first(x):
    first = dict()
    for i, v in enumerate(x):
        if v not in first:
            first[v] = i
    return np.array(list(first.keys())), np.array(list(first.values())), len(first)


@SOME_REALS
def float_keys(x):
    totals = {0: 0.5}
    for v in x:
        totals[v] = totals.get(v, 0.0) + v
    return totals, -0.0 in totals, 1 in totals


@SOME_INTS
def tuple_keys(x):
    pairs = {}
    for i in range(len(x) - 1):
        key = (x[i] % 5, x[i + 1] % 3)
        if key in pairs:
            pairs[key] += 1
        else:
            pairs[key] = 1
    total = 0
    for (a, b), count in pairs.items():
        total += a * b * count
    return pairs, total


@SOME_INTS
def with_defaults(x):
    counts, groups = collections.defaultdict(int), collections.defaultdict(list)
    for i, v in enumerate(x):
        counts[v] += 2
        groups[v % 4].append(i)
    return counts, groups


@SOME_INTS
def with_a_counter(x):
    counts = collections.Counter()
    for v in x:
        counts[v] += 1
    return counts, collections.Counter(x), counts[1000]


@SOME_INTS
def grouped(x):
    groups = {}
    for i, v in enumerate(x):
        groups.setdefault(v % 3, []).append(i)
    return groups, {k: len(members) for k, members in groups.items()}


@SOME_INTS
def window_of_counts(x):
    counts, out = {}, np.zeros(len(x), np.int64)
    for i in range(len(x)):
        counts[x[i]] = counts.get(x[i], 0) + 1
        if i >= 9:
            counts[x[i - 9]] -= 1
            if counts[x[i - 9]] == 0:
                del counts[x[i - 9]]
        out[i] = len(counts)
    return out, counts, [k for k in counts], counts.pop(-1, None)


@SOME_INTS
def missing_key(x):
    places = {v: i for i, v in enumerate(x)}
    return places[x.sum() % 7]


@SOME_INTS
def changed_while_looped_over(x):
    places = {v: i for i, v in enumerate(x)}
    for k in places:
        if k > 15:
            places[-k] = 0
    return places


@SOME_INTS
def best_key(x):
    counts = {-1: 0}
    for v in x:
        counts[v] = counts.get(v, 0) + 1
    return max(counts, key=counts.get), max(counts.values()), sorted(counts.items())


@SOME_INTS
def arrays_as_values(x):
    sums = {}
    for i, v in enumerate(x):
        if v % 4 not in sums:
            sums[v % 4] = np.zeros(3)
        sums[v % 4][i % 3] += v
    return sums


@SOME_INTS
def nested(x):
    table = {}
    for i in range(len(x) - 1):
        if x[i] not in table:
            table[x[i]] = {}
        table[x[i]][x[i + 1]] = i
    return table


@calls([27], [97], [1])
def remembered(n):
    steps = {1: 0}
    for start in range(2, n):
        path, k = [], start
        while k not in steps:
            path.append(k)
            k = k // 2 if k % 2 == 0 else 3 * k + 1
        count = steps[k]
        for k in reversed(path):
            count += 1
            steps[k] = count
    return max(steps.values()), len(steps)


@SOME_INTS
def seen_before(x):
    seen, out = set(), []
    for v in x:
        if v not in seen:
            seen.add(v)
            out.append(v)
    return out, seen, len(set(x))


@SOME_INTS
def in_the_order_of_a_set(x):
    seen = {int(v) * 37 for v in x}
    return [v for v in seen], list(set(x)), sorted(seen)


@SOME_INTS
def algebra(x):
    a, b = {v for v in x if v % 2}, {v for v in x if v % 3}
    a.discard(3)
    return a | b, a & b, a - b, a <= b, a == b, sum(a), len(a ^ b)


@calls([5], [0])
def life(steps):
    cells = {(0, 1), (1, 2), (2, 0), (2, 1), (2, 2)}
    for _ in range(steps):
        near = {}
        for i, j in sorted(cells):
            for di in (-1, 0, 1):
                for dj in (-1, 0, 1):
                    if di or dj:
                        near[i + di, j + dj] = near.get((i + di, j + dj), 0) + 1
        cells = {at for at, n in near.items() if n == 3 or (n == 2 and at in cells)}
    return cells


@calls(["abracadabra"], [""])
def letters(text):
    counts = {}
    for c in text:
        counts[c] = counts.get(c, 0) + 1
    return counts


@calls([ints(30, 12)], [ints(30, 14)])
def global_table(x):
    total = 0
    for v in x:
        total += SQUARES[v]
    return total


@calls(
    [{3: 0.5, 7: 2.0}, ints(30, 9)], [{k: k / 2 for k in range(500)}, ints(30, 900)], [{}, ints(3)]
)
def table_as_argument(table, x):
    out = np.zeros(len(x))
    for i in range(len(x)):
        if x[i] in table:
            out[i] = table[x[i]]
    return out


@calls([{3, 7}, ints(30, 9)], [set(range(0, 900, 3)), ints(30, 900)])
def set_as_argument(wanted, x):
    return sum(1 for v in x if v in wanted)


@calls([{3: 1}, ints(30, 9)], [{}, ints(30, 9)])
def argument_updated(counts, x):
    for v in x:
        counts[int(v)] = counts.get(int(v), 0) + 1


@calls([{(0, 1): 2, (1, 1): 0.5, (1, 0): None}, ints(30, 2)], [{(1, 1): 1}, ints(30, 2)])
def argument_of_several_types(table, x):
    return [table.get((x[i], x[i + 1])) for i in range(len(x) - 1)], table


@calls([{3: 1}, ints(30, 9)])
def argument_updated_before_an_error(counts, x):
    for v in x:
        counts[int(v)] = 1 // int(v - 4)


@calls([[reals(n % 7, 2) for n in range(300)], ints(40, 300)])
def many_arrays_as_argument(parts, keys):
    return [parts[k].sum() for k in keys], sum(len(part) for part in parts)


@calls([{1}, {2: 0}, ints(9)])
def in_place(odd, last, x):
    other = {}
    for i, v in enumerate(x):
        odd ^= {int(v)}
        last |= {int(v): i}
        other[int(v)] = i
    return last == other, last == other | last


@calls(*([ints(n, 2**k) - 5] for n, k in [(4, 4), (5, 9), (19, 62), (300, 12)]))
def order_of_ints(x):
    return [v for v in set(x)]


@calls([reals(40)])
def order_of_others(x):
    return list({(v, int(v)) for v in x})


@SOME_INTS
def made_of_constants(x):
    left, both, table = {1, 2, 3}, {0}, {0: 1}
    for v in x:
        if v > 5:
            left, both, table = left - {2}, both.union({4}), table | {7: 2}
    return left, both, table


@calls(["GATTACA"])
def display_as_a_table(text):
    codes, total = {"A": 0, "C": 1, "G": 2, "T": 3}, 0
    for c in text:
        total = 4 * total + codes[c]
    return total


def test_a_large_set_grows_as_pythons_does():
    x = ints(90_000, 2**40)
    assert lc.jit(order_of_ints, backend="llvm")(x) == order_of_ints(x)


@pytest.mark.parametrize(("function", "backend"), runs_of(globals()))
def test_agrees(function, backend):
    assert_agrees(function, backend)
