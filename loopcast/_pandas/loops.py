"""The loops that call a user's function for each element or row, in the kernel language."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from loopcast._pandas.values import Row, store
from loopcast._python.language import parallel


def _new_results(count: int) -> Any:
    """For each call: where its type is in `TYPES`, and its value as a float or an integer."""
    return np.empty(count, np.uint8), np.empty(count), np.empty(count, np.int64)


def for_elements(
    function: Callable[..., Any], values: Any, skips_nan: bool, args: Any, kwargs: Any
) -> Any:
    results = _new_results(len(values))
    for i in parallel(len(values)):
        item = values[i].item()
        is_skipped = skips_nan and isinstance(item, float) and item != item
        store(results, i, item if is_skipped else function(item, *args, **kwargs))
    return results


def for_lines(function: Callable[..., Any], lines: Any, args: Any, kwargs: Any) -> Any:
    results = _new_results(len(lines))
    for i in parallel(len(lines)):
        store(results, i, function(lines[i], *args, **kwargs))
    return results


def for_rows(function: Callable[..., Any], count: int, table: Any, args: Any, kwargs: Any) -> Any:
    results = _new_results(count)
    for i in parallel(count):
        store(results, i, function(Row(table, i), *args, **kwargs))
    return results
