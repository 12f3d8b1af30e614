"""Tells the user's modules from those whose functions and objects are taken as they are."""

from __future__ import annotations

import inspect
import os
import sys

# pytest puts calls of its own in an `assert`.
_PACKAGES = frozenset(
    {"numpy", "ml_dtypes", "scipy", "torch", "cupy", "jax", "loopcast", "pytest", "_pytest"}
    | {"pandas", "xarray", "matplotlib", "sklearn", "h5py", "tqdm"}
)
_STANDARD_FOLDER = os.path.dirname(inspect.__file__) + os.sep


def is_library(module: object) -> bool:
    if not isinstance(module, str):
        return False
    name = module.partition(".")[0]
    # `namedtuple` makes up a module for each class's constructor.
    return (
        name in _PACKAGES
        or name.startswith("namedtuple_")
        or (name in sys.stdlib_module_names and not _is_shadowed(name))
    )


def _is_shadowed(name: str) -> bool:
    """A user's wave.py or signal.py takes the place of Python's."""
    file = getattr(sys.modules.get(name), "__file__", None)
    return isinstance(file, str) and file.endswith(".py") and not file.startswith(_STANDARD_FOLDER)
