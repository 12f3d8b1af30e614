"""What the user's function takes and gives. This runs while compiling, on stand-ins."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopcast._python.stand_ins import type_of
from loopcast._symbolic.operands import as_array
from loopcast.codegen.errors import UnsupportedError

# The types that a result may have.
FLOATS = (np.float64, np.float32, np.float16, float)
INTEGERS = (
    *(bool, int, np.bool_, np.int8, np.int16, np.int32, np.int64),
    *(np.uint8, np.uint16, np.uint32, np.uint64),
)
TYPES = (*FLOATS, *INTEGERS, type(None))


def store(results: Any, i: int, value: Any) -> None:
    """A value of several types gets here once for each."""
    types, floats, integers = results
    if (kind := type_of(value)) not in TYPES:
        raise UnsupportedError(
            "a function that pandas applies through loopcast has to give a number or None; "
            "for labels, give their numbers and look them up afterwards"
        )
    types[i] = TYPES.index(kind)
    if kind in FLOATS:
        floats[i] = value
    elif kind in INTEGERS:
        integers[i] = as_array(value).astype(np.int64)


class Row:
    """Stands for the Series of one row, of which only the labels can be used."""

    def __init__(self, table: Any, i: int) -> None:
        # A column that is not numeric is None, and so is the dtype of a row of Python's objects.
        self._labels, self._columns, self._reserved, self._dtype = table
        self._i = i

    def __getitem__(self, label: Any) -> Any:
        labels, columns, dtype, i = self._labels, self._columns, self._dtype, self._i
        if not any(found := [x == label for x in labels]):
            raise KeyError(label)
        if sum(found) > 1 or (column := columns[found.index(True)]) is None:
            raise UnsupportedError(
                f"{label!r} is not one column of NumPy's numbers; convert it with astype"
            )
        return column[i].item() if dtype is None else column[i].astype(dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in self._reserved or name not in self._labels:
            raise UnsupportedError(
                f"a row has no {name!r} when it is compiled, but only its columns; "
                "for NumPy's methods, pass raw=True"
            )
        return self[name]

    def __len__(self) -> int:
        return len(self._labels)

    def __contains__(self, label: Any) -> bool:
        return label in self._labels

    def __iter__(self) -> Any:
        items = map(self.__getitem__, self._labels)
        return (x if self._dtype is None else x.item() for x in items)
