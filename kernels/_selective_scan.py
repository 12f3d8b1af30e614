"""The recurrence of a selective state-space model."""

import numpy as np

import loopcast as lc
from loopcast.kernels._common import Array, require, working_dtype


@lc.jit
def selective_scan(x: Array, delta: Array, a: Array, b: Array, c: Array) -> Array:
    """`state = exp(delta * a) * state + delta * x * b` at each step, which gives `state @ c`.

    `x` and `delta` are `[batch, steps, channels]`, `a` is `[channels, states]`, and `b` and `c` are
    `[batch, steps, states]`.
    """
    dtype = working_dtype(x)
    require(x.ndim == 3 and x.shape == delta.shape, "x is [batch, steps, channels]", x, delta)
    require(a.ndim == 2 and len(a) == x.shape[2], "a is [channels, states]", x, a)
    fits = b.shape == c.shape == (*x.shape[:2], a.shape[1])
    require(fits, "b and c are [batch, steps, states]", x, a, b, c)

    out, rates = np.empty(x.shape, x.dtype), np.ascontiguousarray(a.T, dtype)
    for i in lc.parallel(len(x)):
        # Steps depend on each other, but channels do not.
        for d in lc.tiles(x.shape[2]):
            rate, state = rates[:, d].copy(), lc.zeros((len(rates), d), dtype)
            for t in range(x.shape[1]):
                step = delta[i, t, d].astype(dtype)
                push = step * x[i, t, d].astype(dtype) * b[i, t, :, None].astype(dtype)
                state = np.exp(step * rate) * state + push
                out[i, t, d] = (state * c[i, t, :, None].astype(dtype)).sum(0)
    return out
