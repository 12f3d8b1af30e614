"""Marks a function as a test program, and makes its arguments."""

import numpy as np


def case(arguments, rtol=0):
    """`arguments` makes them for a size."""

    def mark(function):
        function.arguments, function.rtol = arguments, rtol
        return function

    return mark


def programs_in(module):
    return [value for value in vars(module).values() if hasattr(value, "arguments")]


def normal(*shape, dtype=np.float64):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


def integers(high, *shape):
    return np.random.default_rng(sum(shape) + high).integers(0, high, shape)
