"""Races, and Python that cannot be compiled, are refused with their line and a way out."""

import collections

import numpy as np
import pytest

import loopcast as lc


def neighbour(x):
    for i in lc.parallel(len(x) - 1):
        ahead = x[i + 1]
        x[i] = ahead  # refused


def distant_neighbour(x):
    for i in lc.parallel(len(x) - 10):
        ahead = x[i + 10]
        x[i] = ahead  # refused


def behind_a_branch(x):
    for i in lc.parallel(len(x)):
        if i > 0:
            behind = x[i - 1]
            x[i] = behind  # refused


def round_the_end(x):
    for i in lc.parallel(len(x)):
        behind = x[i - 1]
        x[i] = behind  # refused


@pytest.mark.parametrize("function", [neighbour, distant_neighbour, behind_a_branch, round_the_end])
def test_a_provable_race_names_both_lines(function):
    x = np.arange(50.0)
    with pytest.raises(ValueError, match=r"race.*another reads at .*\(\w+ = x\[i") as caught:
        lc.kernel(function)(x)
    assert caught.value.position.text.endswith("# refused")
    assert (x == np.arange(50)).all()


def test_the_reference_back_end_finds_a_race_that_depends_on_data():
    @lc.kernel(backend="reference")
    def count(counts, bins):
        for i in lc.parallel(len(bins)):
            counts[bins[i]] += 1

    counts = np.zeros(3)
    count(counts, np.array([2, 0, 1]))
    assert counts.tolist() == [1, 1, 1]
    with pytest.raises(ValueError, match="race"):
        count(counts, np.array([2, 0, 2]))


def last_value(x):
    v = 0.0
    for i in lc.parallel(len(x)):
        v = x[i]  # refused
    return v


def total_of_arrays(x):
    total = np.zeros(5)
    for i in lc.parallel(len(x)):
        total += x[i]  # refused
    return total


def total_read_by_a_closure(x):
    def so_far():
        return total

    total = 0.0
    for i in lc.parallel(len(x)):
        total += x[i]  # refused
        x[i] = so_far()


def iterator(x):
    numbers = iter(range(99))
    for i in range(len(x)):
        x[i] = next(numbers)  # refused


def reversed_list(x):
    order = [1, 2]
    for i in range(len(x)):
        order.reverse()  # refused
        x[i] = order[0]


def rotated_deque(x):
    order = collections.deque([1, 2, 3])
    for i in range(len(x)):
        order.rotate()  # refused
        x[i] = order[0]


def printing(x):
    for value in x:
        print(value)  # refused


def complex_numbers(x):
    for i in range(len(x)):
        x[i] = abs(complex(x[i], 1))  # refused


def numpys_generator(x):
    for i in range(len(x)):
        x[i] = np.random.rand()  # refused


def early_end(x):
    for i in lc.parallel(len(x)):  # refused
        if x[i]:
            break


def assertion(x):
    for value in x:
        assert value > 0  # refused


ADVICE = {
    last_value: "use range or store to an array",
    total_of_arrays: "lc.atomic_add",
    total_read_by_a_closure: "by an inner function",
    iterator: "index an array with a counter",
    reversed_list: "write to an array",
    rotated_deque: "write to an array",
    printing: "write to an array",
    complex_numbers: "keep the two parts apart",
    numpys_generator: "lc.random",
    early_end: "use continue",
    assertion: "set a flag in an array",
}


@pytest.mark.parametrize("function", ADVICE)
def test_it_names_the_line_and_what_to_write(function):
    with pytest.raises(lc.LoopcastError, match=ADVICE[function]) as caught:
        lc.kernel(function)(np.ones(50))
    assert caught.value.position.text.endswith("# refused")
