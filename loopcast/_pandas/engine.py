"""pandas' `BaseExecutionEngine`. Each function gives what pandas' own engine would."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from loopcast._pandas import loops
from loopcast._pandas.values import FLOATS, TYPES
from loopcast.codegen.errors import UnsupportedError

Function = Callable[..., Any]


@functools.lru_cache(32)
def _compiled(decorator: Callable[[Function], Function], loop: Function) -> Function:
    return decorator(loop)


def _is_numeric(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _numbers(data: Any) -> Any:
    if not _is_numeric(data.dtype):
        raise UnsupportedError(
            f"the dtype {data.dtype} cannot be compiled; convert it to NumPy's numbers with astype"
        )
    return np.asarray(data)


# Where a result has another type, the array for this one holds anything.
@np.errstate(all="ignore")
def _column(types: Any, floats: Any, integers: Any, is_raw: bool = False) -> Any:
    """The results, in the dtype that pandas would infer: if `is_raw`, from the first alone."""
    import pandas as pd

    def values_of(number: int) -> Any:
        if (kind := TYPES[number]) is type(None):
            return np.full(len(types), None)
        return (floats if kind in FLOATS else integers).astype(kind, copy=False)

    lowest, highest = types.min(), types.max()
    if lowest == highest:
        return values_of(lowest)
    places = {n: place for n in range(lowest, highest + 1) if (place := types == n).any()}
    samples = [None if (kind := TYPES[n]) is type(None) else kind() for n in places]
    inferred = pd.Series(samples, dtype=object).map(lambda x: x).dtype
    out = np.empty(len(types), values_of(types[0]).dtype if is_raw else inferred)
    for number, place in places.items():
        is_missing = TYPES[number] is type(None) and out.dtype != object
        np.copyto(out, np.nan if is_missing else values_of(number), "unsafe", place)
    return out


def map(data: Any, func: Function, args: Any, kwargs: Any, decorator: Any, skip_na: bool) -> Any:
    if not len(values := _numbers(data)):
        return values.copy()
    loop = _compiled(decorator, loops.for_elements)
    return _column(*loop(func, values, skip_na, args, kwargs))


def apply(data: Any, func: Function, args: Any, kwargs: Any, decorator: Any, axis: Any) -> Any:
    import pandas as pd

    is_by_row = axis in (1, "columns")
    if isinstance(data, np.ndarray):
        lines = _numbers(data if is_by_row else data.T)
        types, floats, integers = _compiled(decorator, loops.for_lines)(func, lines, args, kwargs)
        return _column(types, floats, integers, is_raw=True)
    if not is_by_row:
        raise UnsupportedError("a column cannot be compiled as a Series; pass raw=True")
    columns = [np.asarray(x) if _is_numeric(x.dtype) else None for _, x in data.items()]
    # A row has the dtype that the columns have in common, or else holds Python's objects.
    common = data.iloc[0].dtype
    if not isinstance(common, np.dtype):
        raise UnsupportedError(f"rows of {common} cannot be compiled; convert them with astype")
    labels = tuple(data.columns)
    reserved = tuple(x for x in labels if isinstance(x, str) and hasattr(pd.Series, x))
    table = labels, tuple(columns), reserved, common if _is_numeric(common) else None
    results = _compiled(decorator, loops.for_rows)(func, len(data), table, args, kwargs)
    return pd.Series(_column(*results), data.index)
