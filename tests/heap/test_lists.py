"""Lists and deques that change as the program runs."""

import bisect
import collections
import heapq

import numpy as np
import pytest

from .strictly import assert_agrees, calls, ints, reals, runs_of

SOME_INTS = calls([ints(50)], [ints(7)], [ints(0)], [ints(1)])
SOME_REALS = calls([reals(50)], [reals(7)], [reals(0)], [reals(1)])
Point = collections.namedtuple("Point", "x y")


@SOME_REALS
def appended(x):
    found = []
    for v in x:
        if v > 0:
            found.append(v)
    return found


@SOME_REALS
def as_array(x):
    found = []
    for i in range(len(x)):
        if x[i] > 0:
            found.append(i)
    return np.array(found)


@SOME_REALS
def as_array_of_a_dtype(x):
    found = [i for i in range(len(x)) if x[i] > 0]
    return np.array(found, dtype=np.int32), np.asarray(found, np.float32)


@calls([0], [1], [100])
def primes(n):
    found = []
    for k in range(2, n):
        for p in found:
            if k % p == 0:
                break
        else:
            found.append(k)
    return found


@SOME_INTS
def monotonic_stack(x):
    stack, out = [], np.full(len(x), -1)
    for i in range(len(x)):
        while stack and x[stack[-1]] < x[i]:
            out[stack.pop()] = i
        stack.append(i)
    return out, stack


@SOME_REALS
def tuples(x):
    found = []
    for i, v in enumerate(x):
        if v < 1:
            found.append((i, v, v > 0))
    total = 0.0
    for i, v, is_positive in found:
        total += i * v if is_positive else v
    return found, total


@SOME_INTS
def pairs_as_array(x):
    found = []
    for i in range(len(x)):
        for j in range(i):
            if x[i] == x[j]:
                found.append((j, i))
    return np.array(found)


@SOME_REALS
def named_tuples(x):
    found = [Point(v, i) for i, v in enumerate(x)]
    return found, sum(p.x * p.y for p in found)


@SOME_REALS
def mixed_numbers(x):
    found = [0, None]
    for v in x:
        found.append(v if v > 0 else 1)
    return found


@calls([0], [1], [9])
def triangle(n):
    rows = []
    for i in range(n):
        row = [1] * (i + 1)
        for j in range(1, i):
            row[j] = rows[i - 1][j - 1] + rows[i - 1][j]
        rows.append(row)
    return rows


@calls([ints(40, 6), ints(41, 6)[1:], 6])
def adjacency(u, v, n):
    near = [[] for _ in range(n)]
    for a, b in zip(u, v, strict=True):
        near[a].append(b)
        near[b].append(a)
    depth, queue = [-1] * n, collections.deque([0])
    depth[0] = 0
    while queue:
        at = queue.popleft()
        for other in near[at]:
            if depth[other] < 0:
                depth[other] = depth[at] + 1
                queue.append(other)
    return depth, near, queue


@calls([ints(9), ints(12)], [ints(0), ints(3)])
def table_of_lists(a, b):
    best = [[0] * (len(b) + 1) for _ in range(len(a) + 1)]
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            if a[i - 1] == b[j - 1]:
                best[i][j] = best[i - 1][j - 1] + 1
            else:
                best[i][j] = max(best[i - 1][j], best[i][j - 1])
    return best[-1][-1]


@calls([3], [5])
def shared_rows(n):
    rows = [[0] * n] * n
    for i in range(n):
        rows[i][i] += i
    return rows


@SOME_INTS
def two_names(x):
    a = []
    b = a
    for v in x:
        b.append(v)
    return a, len(b)


@SOME_INTS
def swapped(x):
    now, later = [], []
    for v in x:
        later.append(v)
        if v % 3 == 0:
            now, later = later, now
    return now, later


@SOME_INTS
def made_in_each_trip(x):
    now = [0]
    for v in x:
        later = []
        for w in now:
            if (w + v) % 3:
                later.append(w + 1)
        later.append(int(v))
        now = later
    return now


@SOME_INTS
def methods(x):
    items = [int(v) for v in x]
    items.insert(2, 99)
    items.insert(-100, 98)
    items.extend(items)
    items.remove(99)
    items.reverse()
    del items[0]
    items += [1, 2]
    third = items.pop(2)
    return items, items.index(98), items.count(3), third, 7 in items, 1000 not in items


@SOME_INTS
def slices(x):
    items = list(x)
    more = items[1:] + items[::-2] + items[-3:-1] * 2
    more[1:3] = items
    del more[:2]
    return more, items == more, items[:] == items


@SOME_REALS
def reductions(x):
    items = [v for v in x if v != 1]
    return sum(items), min(items), max(items, key=abs), any(items), all(items)


@SOME_REALS
def in_order(x):
    items = [(v // 1, i) for i, v in enumerate(x)]
    by_first = sorted(items, key=lambda item: item[0], reverse=True)
    items.sort()
    return items, by_first, sorted(x)


@SOME_REALS
def with_heapq(x):
    heap, out = [], []
    for i, v in enumerate(x):
        heapq.heappush(heap, (v, i))
        if len(heap) > 5:
            out.append(heapq.heappop(heap))
    other = x.tolist()
    heapq.heapify(other)
    return heap, out, other, heapq.heappushpop(other, 0.5)


@SOME_INTS
def with_bisect(x):
    tails, seen = [], []
    for v in x:
        place = bisect.bisect_left(tails, v)
        if place == len(tails):
            tails.append(v)
        else:
            tails[place] = v
        bisect.insort(seen, v)
    return tails, seen


@SOME_INTS
def sliding_maximum(x):
    window, out = collections.deque(), []
    for i in range(len(x)):
        while window and x[window[-1]] <= x[i]:
            window.pop()
        window.append(i)
        if window[0] <= i - 4:
            window.popleft()
        out.append(x[window[0]])
    return out


@SOME_INTS
def both_ends(x):
    items = collections.deque()
    for v in x:
        items.appendleft(v) if v % 2 else items.append(v)
    return items


@SOME_INTS
def popped_when_empty(x):
    items = list(x)
    for _ in range(3):
        items.pop()
    return items


@SOME_INTS
def past_the_end(x):
    items = [v for v in x if v > 2]
    return items[5], items[-6]


@SOME_INTS
def grown_while_looped_over(x):
    items = [int(v) for v in x]
    for v in items:
        if v > 10:
            items.append(v // 2)
    return [v for v in reversed(items)], list(enumerate(items)), list(zip(items, x, strict=False))


@calls([reals(6, 3)], [reals(1, 3)])
def rows_stacked(x):
    rows = []
    for i in range(len(x)):
        if x[i, 0] < 4:
            rows.append(x[i] * 2)
    return np.array(rows), np.stack(rows, axis=1), np.concatenate(rows), np.vstack(rows)


@calls([reals(20), ints(5, 9)])
def ragged(x, counts):
    parts = []
    for n in counts:
        parts.append(x[:n] + 1)
    return parts, np.concatenate(parts), [part.sum() for part in parts]


@calls([reals(4), 30])
def snapshots(x, steps):
    history = [x.copy()]
    for t in range(steps):
        x = x * 0.5 + 1
        if t % 7 == 0:
            history.append(x.copy())
    return history


@calls([4])
def arrays_written_in_a_list(n):
    items = [np.zeros(k + 1) for k in range(n * 100)]
    for k in range(n):
        items[k][k] = k
        items[k] += 1
    return items[:n]


@SOME_REALS
def through_numpy(x):
    items = [v for v in x if v > -4]
    return np.sum(items), np.mean(items), np.cumsum(items), x[[i for i in range(len(x)) if i % 2]]


@calls([reals(3, 4)], [reals(300, 2)])
def nested_tolist(x):
    return x.tolist()


def push_if_even(items, v):
    if v % 2 == 0:
        items.append(v)


def digits(n):
    found = []
    while n > 0:
        found.append(n % 10)
        n //= 10
    return found


@SOME_INTS
def through_helpers(x):
    items = []
    for v in x:
        push_if_even(items, sum(digits(v * 37)))
    return items


@SOME_REALS
def small_dtypes(x):
    return [(np.float32(v), np.int8(v), v > 0, complex(v, 1), np.uint64(abs(v))) for v in x]


@calls(["a(b[c]d)e"], ["(]"], [""])
def characters(text):
    stack = []
    for c in text:
        if c in "([":
            stack.append(c)
        elif c in ")]" and (not stack or stack.pop() != ("(" if c == ")" else "[")):
            return False
    return not stack


@calls([[3, 1, 2], ints(9, 3)], [[0.5] * 300, ints(9, 300)])
def list_argument(table, keys):
    total = 0
    for k in keys:
        total += table[k]
    for v in table:
        total += v
    return total


@calls([[1], ints(9)], [[], ints(9)])
def argument_appended_to(items, x):
    for v in x:
        if v > 5:
            items.append(int(v))
    return len(items)


@calls([[reals(3), reals(5), reals(2)], ints(6, 3)])
def list_of_arrays_as_argument(parts, keys):
    total = 0.0
    for k in keys:
        total += parts[k].sum()
    return total


@calls([ints(30, 4)])
def fixed_list_chosen_from(x):
    counts = [0, 0, 0, 0]
    for v in x:
        counts[v] += 1
    return counts


@calls([ints(30, 2)])
def one_of_two_lists(x):
    both = ([0, 0], [0, 0])
    for v in x:
        chosen = both[v]
        chosen[1] += 1
    return both


@calls([ints(30, 2)])
def changed_after_it_is_chosen(x):
    both = [[1], [2]]
    chosen = both[x[0]]
    both[0].append(3)
    both[1][0] = 5
    return chosen


@calls([[1], ints(9, 3) + 1])
def in_place(items, steps):
    same = [5, 4]
    for step in steps:
        items.extend(v + 1 for v in items[:: int(step)][:3])
        if same == [4]:
            break
        same += items[-1:]
    items *= 2
    return same


@calls([[5, 4], ints(9, 3)])
def slice_of_an_argument(items, x):
    for v in x:
        items = items[1:]
        if v > 0:
            items.append(3)
    return items


@SOME_INTS
def array_looped_over(x):
    places = np.array([i for i in range(len(x)) if x[i] > 12])
    either = np.array([v if v > 3 else 0.5 for v in list(x)[: x.sum() % 7]])
    return [x[i] + x[places[0]] for i in places], [(i, v) for i, v in enumerate(either)]


@calls([ints(30, 4)])
def unpacked(x):
    first, second = [v for v in x if v == 3][:2]
    return first + second


@pytest.mark.parametrize(("function", "backend"), runs_of(globals()))
def test_agrees(function, backend):
    assert_agrees(function, backend)
