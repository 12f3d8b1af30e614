"""NumPy's functions, on traced arrays. Importing a module here registers what it implements."""

from loopcast._trace.numpy_api import (
    composites,
    creation,
    elementwise,
    external,
    indexing,
    products,
    reductions,
    shapes,
    ufuncs,
)

__all__ = [
    "composites",
    "creation",
    "elementwise",
    "external",
    "indexing",
    "products",
    "reductions",
    "shapes",
    "ufuncs",
]
