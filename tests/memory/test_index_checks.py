"""An index out of range raises IndexError before anything is accessed through it."""

import itertools

import numpy as np
import pytest

import loopcast as lc
from loopcast.backends.cpu import processor

from ..backends.cpp.harness import Machine
from .harness import EDGES, Watch, sanitized

pytestmark = [pytest.mark.exhaustive, pytest.mark.memory]

TARGET = processor.runnable_targets()[0].name


def gather(x, places):
    return x[places] + 1


def scatter(x, places):
    for i in lc.parallel(len(places)):
        x[places[i]] = 1


@pytest.mark.parametrize(("front_end", "function"), [(lc.jit, gather), (lc.kernel, scatter)])
def test_a_bad_index_is_never_followed(watcher, front_end, function):
    compiled, size = front_end(function), 37
    for watcher.watch in (sanitized(TARGET), Watch(Machine(TARGET, "llvm"))):
        bad = [(0, -size - 1), (-1, size), (20, 2**32), (-1, -(2**63))]
        for watcher.edge, (place, index) in itertools.product(EDGES, bad):
            places = np.arange(size)
            places[place] = index
            with pytest.raises(IndexError, match=f"index {index} is out of bounds"):
                compiled(np.zeros(size, np.float32), places)
