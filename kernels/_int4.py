"""A matrix of 4-bit weights times a vector."""

import numpy as np

import loopcast as lc
from loopcast.codegen.errors import InvalidTypeError
from loopcast.kernels._common import Array, require, working_dtype


@lc.jit
def matvec_int4(packed: Array, scales: Array, x: Array) -> Array:
    """`weights @ x`, where a byte of `packed` holds two neighbours in a row, the first lowest.

    A row has groups of equal length, and a weight is `(nibble - 8) * scales[row, group]`.
    """
    dtype = working_dtype(x)
    if packed.dtype != np.uint8:
        raise InvalidTypeError(f"the packed weights must be uint8, not {packed.dtype}")
    fits = packed.ndim == 2 and x.shape == (2 * packed.shape[1],)
    require(fits, "packed is [outputs, inputs / 2] and x is [inputs]", packed, x)
    are_groups = scales.ndim == 2 and len(scales) == len(packed) and scales.shape[1] > 0
    are_groups = are_groups and packed.shape[1] % scales.shape[1] == 0
    require(are_groups, "scales is [outputs, groups], and a group is whole bytes", packed, scales)

    shape = scales.shape[1], packed.shape[1] // scales.shape[1]
    # The nibbles are never put in order. Instead `x` is split to match them.
    even, odd = x[0::2].astype(dtype).reshape(shape), x[1::2].astype(dtype).reshape(shape)
    out = np.empty(len(packed), x.dtype)
    for row in lc.parallel(len(packed)):
        pairs = packed[row].reshape(shape).astype(np.int32)
        low, high = ((pairs & 15) - 8).astype(dtype), ((pairs >> 4) - 8).astype(dtype)
        out[row] = ((low * even + high * odd) * scales[row, :, None].astype(dtype)).sum()
    return out
