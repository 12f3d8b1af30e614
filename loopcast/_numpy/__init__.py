"""NumPy's functions, on traced arrays. Importing a module here registers what it implements."""

from loopcast._numpy import (  # noqa: F401
    assignment,
    calculus,
    complex_numbers,
    composites,
    creation,
    einsum,
    elementwise,
    external,
    index_tricks,
    indexing,
    linear_algebra,
    masks,
    ordering,
    products,
    rearranging,
    reductions,
    reinterpret,
    shapes,
    statistics,
    ufuncs,
)
