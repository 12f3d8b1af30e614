"""Python that cannot be compiled is refused with its line and a way out."""

import collections

import numpy as np
import pytest

import loopcast as lc


def iterator(x):
    numbers = iter(range(99))
    for i in range(int(x[0])):
        x[i] = next(numbers)  # refused


def reversed_list(x):
    order = [1, 2]
    for i in range(int(x[0])):
        order.reverse()  # refused
        x[i] = order[0]


def rotated_deque(x):
    order = collections.deque([1, 2, 3])
    for i in range(int(x[0])):
        order.rotate()  # refused
        x[i] = order[0]


def printing(x):
    for value in x[: int(x[0])]:
        print(value)  # refused


def numpys_generator(x):
    for i in range(int(x[0])):
        x[i] = np.random.rand()  # refused


def early_end(x):
    for i in lc.parallel(len(x)):  # refused
        if x[i]:
            break


def assertion(x):
    for value in x[: int(x[0])]:
        assert value > 0, value  # refused


ADVICE = {
    iterator: "index an array with a counter",
    reversed_list: "write to an array",
    rotated_deque: "write to an array",
    printing: "write to an array",
    numpys_generator: "lc.random",
    early_end: "use continue",
    assertion: "constant message",
}


@pytest.mark.parametrize("function", ADVICE)
def test_it_names_the_line_and_what_to_write(function):
    with pytest.raises(lc.LoopcastError, match=ADVICE[function]) as caught:
        lc.jit(function).lower(np.ones(50), backend="triton")
    assert caught.value.position.text.endswith("# refused")
