"""The arrays that generated programs are called with."""

import numpy as np

from loopcast._agreement import special_values
from loopcast.codegen.dtypes import ARRAY_DTYPES

_DTYPES = {dtype.numpy.name: dtype for dtype in ARRAY_DTYPES}
FLOATS = [name for name, dtype in _DTYPES.items() if dtype.is_float]
INTEGERS = [name for name, dtype in _DTYPES.items() if dtype.is_integer]
# Hypothesis shrinks towards the start of each list.
DTYPES = ["float32", "int32", "float32", *_DTYPES, *FLOATS]
VALUES = ["small", "small", "spotted", "ordinary", "ordinary", "special", "bits"]
LAYOUTS = ["C", "C", "C", "C", "F", "padded", "stepped", "reversed"]
# Those that native code cannot address, so that a call copies them.
COPIED_LAYOUTS = ["swapped", "unaligned"]
# Elements around each array, which show a write that leaves it.
_MARGIN = 67


def spelt(dtype):
    return "bfloat16" if dtype == "bfloat16" else f"np.{dtype}"


def array(shape, dtype, values="small", layout="C", seed=0):
    """A view into the middle of a longer vector, which is its `base`."""
    step = {"stepped": 3, "reversed": -1}.get(layout, 1)
    whole = [size * abs(step) if d == len(shape) - 1 else size for d, size in enumerate(shape)]
    if layout == "padded":
        whole = [size + 3 for size in shape]
    count = int(np.prod(whole))
    memory = _elements(count + 2 * _MARGIN, _DTYPES[dtype], values, np.random.default_rng(seed))
    if layout == "swapped" and dtype != "bfloat16":  # ml_dtypes ignores the byte order at times
        memory = memory.astype(memory.dtype.newbyteorder())
    if layout == "unaligned":
        memory = np.frombuffer(bytearray(b"\0" + memory.tobytes()), memory.dtype, offset=1)
    view = memory[_MARGIN:-_MARGIN].reshape(whole, order="F" if layout == "F" else "C")
    if layout == "padded":
        return view[(*[slice(1, -2)] * len(shape), ...)]
    if layout == "reversed":
        return view[(*[slice(None, None, step)] * len(shape), ...)]
    return view[..., ::step] if shape else view


def _elements(count, dtype, values, rng):
    if dtype.is_bool:
        return rng.random(count) < {"spotted": 0.01, "special": 0.99}.get(values, 0.5)
    if values == "bits":
        found = rng.integers(0, 256, count * dtype.size, np.uint8).view(dtype.numpy).copy()
        if dtype.is_float:
            with np.errstate(invalid="ignore"):
                found[np.isnan(found)] = np.nan  # NumPy treats signalling NaNs erratically
        return found
    if values in ("small", "spotted"):
        found = rng.integers(-3 if dtype.lowest < 0 else 0, 4, count).astype(dtype.numpy)
    else:
        found = rng.normal(0, 2 if dtype.is_float else 50, count)
        found = (found if dtype.is_float else found.astype(np.int64)).astype(dtype.numpy)
    if values == "special":
        places = rng.random(count) < 0.3
        found[places] = rng.choice(special_values(dtype), places.sum())
    if values == "spotted":
        # So few that most rows have none, and a reduction has to find the one.
        odd = [np.nan, np.inf, -np.inf, -0.0] if dtype.is_float else [dtype.lowest, dtype.highest]
        found[rng.integers(_MARGIN, count - _MARGIN + 1, 3)] = rng.choice(
            np.array(odd, dtype.numpy), 3
        )
    return found
