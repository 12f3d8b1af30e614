"""The sample programs at ragged sizes, and on several threads."""

import functools

import numpy as np
import pytest

from loopcast.codegen.dtypes import F32
from loopcast.codegen.options import MathMode
from support.programs import RAGGED_SIZES, SAMPLES, check_sample, kernel, sample
from support.values import assert_same_bits, assert_within_ulps, random_values

from .harness import Built, across_machines, native


@across_machines("name", SAMPLES)
def test_against_numpy(machine, name):
    built = Built(sample(name), machine, guarded=True)
    for sizes in RAGGED_SIZES[name]:
        check_sample(name, sizes, built.run)


@pytest.mark.parametrize("name", ["softmax", "matmul", "attention"])
def test_the_fast_mode_stays_as_close(name):
    check_sample(name, RAGGED_SIZES[name][1], Built(sample(name), native(), MathMode.FAST).run)


def test_softmax_keeps_nan_and_infinity_within_their_rows():
    x = random_values(F32, (4, 19))
    x[0, 3], x[1, :], x[2, 5] = np.nan, -np.inf, -np.inf
    [(actual, expected)] = Built(sample("softmax"), native()).both(*x.shape, x, np.zeros_like(x))
    assert_within_ulps(actual, expected, 4)
    assert np.isnan(actual).all(1).tolist() == [True, True, False, False]


LARGE_SIZES = {
    "softmax": (301, 1031),
    "matmul": (150, 131, 77),
    "attention": (3, 150, 131),
    "mandelbrot": (300, 701, 20),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_the_bits_do_not_depend_on_the_thread_count(name):
    built = Built(sample(name), native())
    one, *others = (
        check_sample(name, LARGE_SIZES[name], functools.partial(built.run, threads=threads))
        for threads in (1, 2, 8)
    )
    for other in others:
        assert_same_bits(other, one)


@pytest.mark.parametrize(("over", "kept"), [("i, j", "0"), ("i", "j"), ("j", "i")])
def test_nor_do_those_of_a_long_sum(over, kept):
    body = f"axis i = m\naxis j = n\na = load x[i, j]\ns = reduce add(a) over {over}\n"
    parameters = "size m, size n, in x: f32[m, n], out y: f32[m + n]"
    built = Built(kernel(parameters, f"{body}store y[{kept}] = s"), native())
    for shape in [(3, 300_007), (300_007, 3), (1001, 1003)]:
        arguments = [*shape, random_values(F32, shape), np.zeros(sum(shape), np.float32)]
        [one], [two], [eight] = (built.run(arguments, threads) for threads in (1, 2, 8))
        assert one.any()
        assert_same_bits(two, one)
        assert_same_bits(eight, one)
