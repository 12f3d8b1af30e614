"""Arrays that the user declares constant."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopcast.backends.arrays import is_array
from loopcast.backends.arrays.numpy_kind import NUMPY, freeze
from loopcast.codegen.dtypes import from_numpy, native
from loopcast.codegen.errors import InvalidTypeError
from loopcast.codegen.operators import Array


def frozen(array: Any) -> Array:
    """Copy a NumPy array into memory that nothing can change.

    What a compiled function computes from such arrays alone, such as the packed form of a matrix,
    is computed once, and kept for as long as they live.
    """
    if is_array(array):
        if not isinstance(array, np.ndarray):
            advice = 'for a model, give torch.compile options={"freeze": True}'
            raise InvalidTypeError(f"frozen takes a NumPy array; {advice}")
        NUMPY.check(array)
    array = np.asarray(array)
    return freeze(array.astype(from_numpy(native(array.dtype)).numpy, order="K"))
