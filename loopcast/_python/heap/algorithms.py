"""What is done with the items of containers on the heap, in the kernel language."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopcast._symbolic.python_errors import fail
from loopcast.codegen.errors import InvalidValueError

# Lists


def extend(items: Any, others: Any) -> None:
    for item in others:
        items.append(item)


def count_up(places: Any, take: Any) -> None:
    for place in range(len(places)):
        take(place)


def repeat(made: Any, items: Any, count: int) -> Any:
    for _ in range(count):
        for item in items:
            made.append(item)
    return made


def take(items: Any, start: int, stop: int, step: int) -> Any:
    taken = items._new()
    for place in range(start, stop, step):
        taken.append(items._at(place))
    return taken


def replace(items: Any, start: int, stop: int, others: Any) -> None:
    rest = items._new()
    rest.extend(others)
    count = len(rest)
    if count == stop - start:
        for place in range(count):
            items[start + place] = rest._at(place)
    else:
        rest.extend(items[max(start, stop) :])
        items._truncate(start)
        items.extend(rest)


def close_gap(items: Any, place: int) -> None:
    for later in range(place + 1, len(items)):
        items[later - 1] = items._at(later)
    items._truncate(len(items) - 1)


def insert(items: Any, place: int, item: Any) -> None:
    length = len(items)
    place = max(int(place) + length, 0) if place < 0 else min(int(place), length)
    items.append(item)
    for later in range(length, place, -1):
        items[later] = items._at(later - 1)
    items[place] = item


def _matches(a: Any, b: Any) -> Any:
    """Python takes a NaN to match itself, but no other."""
    if a != a and b != b:
        fail("a NaN cannot be looked for in a compiled function; use np.isnan", InvalidValueError)
    return a == b


def contains(items: Any, wanted: Any) -> bool:
    for item in items:  # noqa: SIM110
        if _matches(item, wanted):
            return True
    return False


def index(items: Any, wanted: Any) -> int:
    place = 0
    while place < len(items) and not _matches(items._at(place), wanted):
        place += 1
    if place == len(items):
        fail("the item is not in the list", InvalidValueError)
    return place


def count(items: Any, wanted: Any) -> int:
    return sum(1 for item in items if _matches(item, wanted))


def remove(items: Any, wanted: Any) -> None:
    close_gap(items, index(items, wanted))


def reverse(items: Any) -> None:
    last = len(items) - 1
    for place in range(len(items) // 2):
        items[place], items[last - place] = items._at(last - place), items._at(place)


def are_equal(items: Any, others: Any) -> bool:
    if len(items) != len(others):
        return False
    return all(_matches(items._at(place), other) for place, other in enumerate(others))


def sort(items: Any, *, key: Any = None, reverse: bool = False) -> None:
    """A stable merge sort of the items' numbers."""
    old = items.copy()
    keys: Any = old if key is None else [key(item) for item in old]
    length = len(items)
    if length > 1 and any(each != each for each in keys):
        fail("a list with a NaN has no order; leave those out, or use np.sort", InvalidValueError)
    order = np.empty(2 * length, np.int64)
    order[:length] = np.arange(length)
    width, source = 1, 0
    while width < length:
        for first in range(0, length, 2 * width):
            left, right = first, min(first + width, length)
            middle, stop = right, min(first + 2 * width, length)
            for place in range(first, stop):
                takes_right = left == middle
                if left < middle and right < stop:
                    a, b = keys._at(order[source + left]), keys._at(order[source + right])
                    takes_right = bool(a < b if reverse else b < a)
                order[length - source + place] = order[source + (right if takes_right else left)]
                left, right = left + (not takes_right), right + takes_right
        width, source = min(2 * width, length), length - source
    for place in range(length):
        items[place] = old._at(order[source + place])


def extremum(items: Any, is_max: bool, key: Any, *default: Any) -> Any:
    best: Any = None
    for item in items:
        own = item if key is None else key(item)
        if best is None or (own > best[0] if is_max else own < best[0]):
            best = own, item
    if best is None:
        if not default:
            fail("an empty sequence has no least or greatest item", InvalidValueError)
        return default[0]
    return best[1]


def total(items: Any, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


def is_any(items: Any) -> bool:
    return any(item for item in items)


def are_all(items: Any) -> bool:
    return all(item for item in items)


def extend_by_numbers(items: Any, array: Any) -> None:
    for row in array:
        items.append(row.tolist())


def stack(rows: Any, dtype: Any) -> Any:
    out = np.empty((len(rows), *np.shape(np.asarray(rows[0], dtype))), dtype)
    for place in range(len(rows)):
        row = np.asarray(rows._at(place), dtype)
        if row.shape != out.shape[1:]:
            fail("the items of the list differ in shape", InvalidValueError)
        out[place] = row
    return out


def concatenate(parts: Any, dtype: Any) -> Any:
    length = 0
    for part in parts:
        length += len(part)
    out = np.empty((length, *parts[0].shape[1:]), dtype)
    start = 0
    for part in parts:
        if part.shape[1:] != out.shape[1:]:
            fail("the arrays differ in a dimension other than the first", InvalidValueError)
        out[start : start + len(part)] = part
        start += len(part)
    return out


# Heaps and sorted lists. Each leaves the items where the standard library's would.


def _rise(heap: Any, item: Any, place: int, top: int) -> None:
    while place > top and item < heap._at((place - 1) // 2):
        heap[place] = heap._at((place - 1) // 2)
        place = (place - 1) // 2
    heap[place] = item


def _sink(heap: Any, item: Any, top: int) -> None:
    """Move the gap at the top down to a leaf, and let the item rise from there."""
    place, length = top, len(heap)
    while (child := 2 * place + 1) < length:
        if child + 1 < length and not heap._at(child) < heap._at(child + 1):
            child += 1
        heap[place] = heap._at(child)
        place = child
    _rise(heap, item, place, top)


def heappush(heap: Any, item: Any) -> None:
    heap.append(item)
    _rise(heap, item, len(heap) - 1, 0)


def heapreplace(heap: Any, item: Any) -> Any:
    least = heap[0]
    _sink(heap, item, 0)
    return least


def heappop(heap: Any) -> Any:
    last = heap.pop()
    return heapreplace(heap, last) if heap else last


def heappushpop(heap: Any, item: Any) -> Any:
    return heapreplace(heap, item) if heap and heap[0] < item else item


def heapify(heap: Any) -> None:
    for top in range(len(heap) // 2 - 1, -1, -1):
        _sink(heap, heap._at(top), top)


def _bisect(items: Any, item: Any, low: int, high: int | None, is_right: bool) -> int:
    low, stop = int(low), len(items) if high is None else int(high)
    if low < 0:
        fail("lo must be non-negative", InvalidValueError)
    while low < stop:
        middle = low + (stop - low) // 2
        if not item < items[middle] if is_right else items[middle] < item:
            low = middle + 1
        else:
            stop = middle
    return low


def bisect_left(a: Any, x: Any, lo: int = 0, hi: int | None = None) -> int:
    return _bisect(a, x, lo, hi, False)


def bisect_right(a: Any, x: Any, lo: int = 0, hi: int | None = None) -> int:
    return _bisect(a, x, lo, hi, True)


def insort_left(a: Any, x: Any) -> None:
    a.insert(bisect_left(a, x), x)


def insort_right(a: Any, x: Any) -> None:
    a.insert(bisect_right(a, x), x)


# Dicts and sets


def store_pairs(table: Any, pairs: Any) -> None:
    for key, value in pairs:
        table[key] = value


def have_equal_entries(a: Any, b: Any) -> bool:
    return len(a) == len(b) and all(key in b and _matches(x, b[key]) for key, x in a.items())


def order_in_set(keys: Any) -> Any:
    """The numbers of some ints, in the order of the table of a set that has been given each."""
    # A slot has one more than a number. A table that is full is emptied into a larger one.
    count, size = len(keys), 8
    slots, waiting = np.zeros(8 * count + 8, np.int64), np.arange(count)
    placed = 0
    while placed < count:
        key = np.int64(keys._at(waiting[placed]))
        hashed = np.fmod(key, (1 << 61) - 1)
        rest = np.uint64(np.int64(-2) if hashed == -1 else hashed)
        place, tried = int(rest & np.uint64(size - 1)), 0
        while slots[place + tried]:
            tried += 1
            if tried > 9 or place + 9 >= size:
                rest >>= np.uint64(5)
                place, tried = (5 * place + 1 + int(rest & np.uint64(size - 1))) & (size - 1), 0
        slots[place + tried] = waiting[placed] + 1
        placed += 1
        is_full = 5 * placed >= 3 * (size - 1)
        if is_full or placed == count:
            found = 0
            for place in range(size):
                if slots[place]:
                    waiting[found], slots[place] = slots[place] - 1, 0
                    found += 1
        if is_full:
            while size <= (2 if placed > 50_000 else 4) * placed:
                size *= 2
            placed = 0
    return waiting


def add_pairs(counts: Any, pairs: Any) -> None:
    for key, value in pairs:
        counts[key] += value


def count_items(counts: Any, items: Any) -> None:
    for item in items:
        counts[item] += 1


def add_all(table: Any, keys: Any) -> None:
    for key in keys:
        table.add(key)


def discard_all(table: Any, keys: Any) -> None:
    for key in keys:
        table.discard(key)


def add_if_among(table: Any, keys: Any, others: Any, is_among: bool) -> None:
    for key in keys:
        if (key in others) == is_among:
            table.add(key)


# Random numbers


def fill(out: Any, draw: Any) -> Any:
    flat = out.reshape(-1)
    for place in range(len(flat)):
        flat[place] = draw()
    return out


def shuffle(items: Any, draw_up_to: Any) -> None:
    """By Fisher and Yates, from the end."""
    for place in range(len(items) - 1, 0, -1):
        other = draw_up_to(place)
        kept = items[other].copy() if isinstance(items, np.ndarray) else items[other]
        items[other] = items[place]
        items[place] = kept
