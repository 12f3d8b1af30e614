"""A kernel compiler: NumPy code to SIMD + OpenMP C++ and Triton, through one typed loop IR."""

from loopcast._jit import jit
from loopcast.codegen.errors import LoopcastError

__all__ = ["LoopcastError", "jit"]
