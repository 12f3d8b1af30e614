"""Where the supported releases of NumPy differ. Each is found by asking the installed one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

_BOOLS, _BYTES = np.ones(1, bool), np.ones(1, np.int8)


def _raises(call: Callable[..., object], *arguments: Any, **options: Any) -> bool:
    try:
        call(*arguments, **options)
    except (OverflowError, TypeError):
        return True
    return False


# Whether a Python int that the common dtype cannot hold is refused. Otherwise it wraps.
WHERE_CHECKS_INTS = _raises(np.where, _BOOLS, 1000, _BYTES)
CHOOSE_CHECKS_INTS = _raises(np.choose, _BYTES, [_BYTES, 1000])
CONCATENATE_CHECKS_INTS = _raises(np.concatenate, [_BYTES, 1000], axis=None)

# Whether a Python number takes the dtype of the other operand, as in a call of the ufunc.
OUTER_KEEPS_NUMBERS_WEAK = np.add.outer(_BYTES, 1).dtype == np.int8
AT_KEEPS_NUMBERS_WEAK = _raises(np.add.at, _BYTES.copy(), [0], 1000)

WHERE_WIDENS_BFLOAT16 = np.where(_BOOLS, 0.5, np.ones(1, ml_dtypes.bfloat16)).dtype == np.float32
POSITIVE_TAKES_BOOLS = not _raises(np.positive, _BOOLS)
PAD_TAKES_DICTS = not _raises(np.pad, _BYTES, {0: 1})
SQUARE_OF_BOOLS_IS_INT8 = (_BOOLS**2).dtype == np.int8
ROUND_COPIES_INTEGERS = np.round(_BYTES) is not _BYTES
# Between the two zeros. In the other dtypes it gives its second operand.
FLOAT16_NEXTAFTER_GIVES_FIRST = not np.signbit(np.nextafter(np.float16(0), np.float16(-0.0)))
