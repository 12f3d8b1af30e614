"""A kernel compiler: NumPy code to SIMD + OpenMP C++ and Triton, through one typed loop IR."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "LoopcastError",
    "atomic_add",
    "atomic_cas",
    "atomic_max",
    "atomic_min",
    "custom_vjp",
    "dot",
    "frozen",
    "full",
    "grad",
    "jacobian",
    "jit",
    "jvp",
    "kernel",
    "kernels",
    "parallel",
    "random",
    "random_bits",
    "tiles",
    "value_and_grad",
    "vjp",
    "zeros",
]

if TYPE_CHECKING:
    from loopcast import kernels
    from loopcast._language import *
else:

    def __getattr__(name: str) -> object:
        """Load the compiler on first use, since every `import triton` imports this package."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        language = import_module("loopcast._language")
        globals().update({each: getattr(language, each) for each in language.__all__})
        library = import_module("loopcast.kernels")
        return library if name == "kernels" else globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
