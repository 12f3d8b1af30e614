"""Each kind of watch catches the faults that it is there for, and passes their sound twins."""

import numpy as np
import pytest

from loopcast.backends.cpu import processor
from loopcast.backends.cpu.pools import Pool
from loopcast.codegen.ir.parser import parse
from support.programs import kernel, program

from ..backends.cpp.harness import NEON, Machine
from .harness import BUILDERS, Watch, sanitized

pytestmark = [pytest.mark.exhaustive, pytest.mark.memory]

TARGET = processor.runnable_targets()[0].name
GUARDED = [Watch(machine) for machine in (*(Machine(TARGET, b) for b in BUILDERS), NEON)]
SEGMENTATION_FAULT = "status -11|AddressSanitizer: SEGV"

# Nothing checks IR text for bounds, so any offset but 0 is a fault.
ARRAYS = "in x: i32[n], out y: i32[n]"
COPY = kernel(
    f"size n, size read, size written, {ARRAYS}",
    "axis i = n\na = load x[i + read - 1]\nstore y[i + written - 1] = a",
)
THROUGH_TEMPORARIES = program(
    f"size n, size written, {ARRAYS}",
    """temp t: i32[n]
    temp u: i32[n]
    kernel fill {
      axis i = n
      a = load x[i]
      store t[i + written - 1] = a
      store u[i] = a
    }
    kernel drain {
      axis i = n
      a = load t[n - 1 - i]
      b = load u[n - 1 - i]
      c: i32{i} = max(a, b)
      store y[n - 1 - i] = c
    }""",
)


def copier(watcher, text, n):
    """Runs a program with the given offsets, and checks that it has copied x to y."""
    run = watcher.build(parse(text))

    def copy(*offsets):
        x, y = np.arange(n, dtype=np.int32), np.zeros(n, np.int32)
        run([n, *(1 + offset for offset in offsets), x, y])
        assert (x == y).all(), "it ran to the end"

    return copy


@pytest.mark.parametrize("watch", [*GUARDED, sanitized(TARGET)], ids=str)
def test_a_guard_page_stops_an_access_one_element_outside(watcher, watch):
    watcher.watch, copy = watch, copier(watcher, COPY, 37)
    for watcher.edge, offset in [("start", -1), ("end", 1)]:
        copy(0, 0)
        for offsets in [(offset, 0), (0, offset)]:
            with pytest.raises(AssertionError, match=SEGMENTATION_FAULT):
                copy(*offsets)


@pytest.mark.parametrize("watch", [*GUARDED[:3], sanitized(TARGET)], ids=str)
def test_it_does_so_on_another_thread(watcher, watch):
    watcher.watch, watcher.threads, copy = watch, 3, copier(watcher, COPY, 1_000_003)
    copy(0, 0)
    assert watcher.threads_used == 3
    with pytest.raises(AssertionError, match=SEGMENTATION_FAULT):
        copy(0, 1)


def test_address_sanitizer_watches_the_edge_that_has_no_guard(watcher):
    # It cannot see into the masked instructions of the wider targets.
    watcher.watch = sanitized(processor.runnable_targets()[-1].name)
    copy = copier(watcher, COPY, 38)
    for watcher.edge, offset in [("start", 1), ("end", -1)]:
        copy(0, 0)
        for offsets in [(offset, 0), (0, offset)]:
            with pytest.raises(AssertionError, match=r"AddressSanitizer: (?!SEGV)"):
                copy(*offsets)


def test_a_temporary_cannot_run_over_into_its_neighbour(watcher):
    watcher.watch, copy = sanitized(TARGET), copier(watcher, THROUGH_TEMPORARIES, 37)
    copy(0)
    with pytest.raises(AssertionError, match=SEGMENTATION_FAULT):
        copy(1)


@pytest.mark.parametrize("watch", [*GUARDED, sanitized(TARGET)], ids=str)
def test_a_pool_has_no_more_room_than_it_asked_for(watcher, watch):
    body = """was_made = grow p to 36
        a = load x[0]
        store p[0] = a
        has_grown = grow p to 37
        store p[place - 1] = a"""
    watcher.watch, x = watch, np.array([5], np.int32)
    run = watcher.build(parse(kernel("size place, in x: i32[1], pool p: i32*", body)))
    for watcher.edge, inside, outside in [("start", 1, 0), ("end", 37, 38)]:
        run([inside, x, pool := Pool()])
        assert pool.bytes == 37 * 4
        assert pool.view(x.dtype)[[0, inside - 1]].tolist() == [5, 5]
        with pytest.raises(AssertionError, match=SEGMENTATION_FAULT):
            run([outside, x, Pool()])


def test_undefined_behaviour_is_fatal(watcher):
    body = "a = load x[0]\nb = load x[1]\nc: i32 = shift_left(a, b)\nstore y[0] = c"
    watcher.watch, y = sanitized(TARGET), np.zeros(1, np.int32)
    run = watcher.build(parse(kernel("in x: i32[2], out y: i32[1]", body)))
    run([np.array([1, 4], np.int32), y])
    assert y == 16
    with pytest.raises(AssertionError, match="runtime error: shift exponent 40"):
        run([np.array([1, 40], np.int32), y])
