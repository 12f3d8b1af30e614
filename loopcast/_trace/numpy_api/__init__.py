"""NumPy's functions, on traced arrays. Importing a module here registers what it implements."""

from loopcast._trace.numpy_api import (
    assignment,
    calculus,
    composites,
    creation,
    einsum,
    elementwise,
    external,
    indexing,
    masks,
    products,
    rearranging,
    reductions,
    reinterpret,
    shapes,
    statistics,
    ufuncs,
)

__all__ = [
    "assignment",
    "calculus",
    "composites",
    "creation",
    "einsum",
    "elementwise",
    "external",
    "indexing",
    "masks",
    "products",
    "rearranging",
    "reductions",
    "reinterpret",
    "shapes",
    "statistics",
    "ufuncs",
]
