"""Real arguments: from an .npz, or from a function that makes them."""

from __future__ import annotations

import io
import itertools
import zipfile
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from loopcast._signature import Signature
from loopcast.backends import arrays
from loopcast.cli._loading import find_beside, load_target, read_file, users_code
from loopcast.codegen.errors import InvalidValueError
from loopcast.codegen.operators import Array

# What `np.savez` makes of Python's own numbers.
_PYTHON_DTYPES = tuple(map(np.dtype, (bool, int, float, complex)))


def load_inputs(place: str, function: Callable[..., Any]) -> Signature:
    """Load the arguments for a function. A bare name is looked up in that function's module."""
    if place.lower().endswith(".npz"):
        return _read_archive(place)
    if place.isidentifier():
        return _make(find_beside(function, place), place)
    if ":" not in place:
        raise InvalidValueError(f"--inputs is {place!r}; give FILE.npz, FUNC or FILE.py:FUNC")
    with load_target(place) as (maker, _):
        return _make(maker, place)


def _make(maker: Callable[[], Any], name: str) -> Signature:
    with users_code(name):
        made = maker()
    if made is None:
        raise InvalidValueError(f"{name} returns nothing; return a tuple or a dict of arguments")
    args = made if isinstance(made, tuple | list) else [made]
    given = Signature((), made) if isinstance(made, dict) else Signature(tuple(args), {})
    # The baseline is NumPy's.
    is_foreign = (arrays.is_array(x) and not isinstance(x, np.ndarray) for x in given.values)
    pairs = zip(given.values, is_foreign, strict=True)
    return given.with_values(arrays.kind_of(x).to_numpy(x) if other else x for x, other in pairs)


def _read_archive(file: str) -> Signature:
    data = io.BytesIO(read_file(file))
    if not zipfile.is_zipfile(data):
        raise InvalidValueError(f"{file} is not an archive of arrays; write it with np.savez")
    try:
        with np.lib.npyio.NpzFile(data, allow_pickle=False) as archive:
            named = {name: _argument(np.asarray(archive[name])) for name in archive}
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        advice = "save only arrays and numbers, or give a function that makes the arguments"
        raise InvalidValueError(f"cannot read {file}: {error}; {advice}") from None
    places = itertools.takewhile(named.__contains__, (f"arr_{n}" for n in itertools.count()))
    return Signature(tuple(map(named.pop, places)), named)


def _argument(array: Array) -> Any:
    if array.dtype == "V2":  # all that an archive says of bfloat16
        array = array.view(ml_dtypes.bfloat16)
    if array.ndim:
        return array
    return array.item() if array.dtype in _PYTHON_DTYPES or array.dtype.kind == "U" else array[()]
