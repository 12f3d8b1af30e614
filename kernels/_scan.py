"""A loop that carries arrays from step to step, and stacks what each step gives."""

from collections.abc import Callable

import numpy as np

import loopcast as lc
from loopcast.kernels._common import Array

Arrays = tuple[Array, ...]


@lc.jit
def scan(step: Callable[..., Arrays], carried: Arrays, xs: Arrays) -> Arrays:
    """`step` takes what is carried and a row of each of `xs`. It gives the same kinds."""
    count, length = len(carried), len(xs[0])
    examples = step(*carried, *[x[0, ...] for x in xs])[count:]
    stacks = [np.empty((length, *row.shape), row.dtype) for row in examples]
    states = [x.copy() for x in carried]
    for i in range(length):
        # Copies, since a result may be a view of a state.
        results = [x.copy() for x in step(*states, *[x[i, ...] for x in xs])]
        for n in range(len(stacks)):
            stacks[n][i] = results[count + n]
        for n in range(count):
            states[n][...] = results[n]
    return *states, *stacks
