"""The names of `loopcast` but the kernel library, which is written with them."""

from loopcast._gradients import grad, jacobian, jvp, value_and_grad, vjp
from loopcast._gradients.custom import custom_vjp
from loopcast._jit import jit
from loopcast._jit import jit as kernel
from loopcast._python.atomics import atomic_add, atomic_cas, atomic_max, atomic_min
from loopcast._python.frozen import frozen
from loopcast._python.language import dot, full, parallel, tiles, zeros
from loopcast._python.random import random, random_bits
from loopcast.codegen.errors import LoopcastError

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
    "parallel",
    "random",
    "random_bits",
    "tiles",
    "value_and_grad",
    "vjp",
    "zeros",
]
