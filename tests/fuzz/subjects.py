"""All that is fuzzed, by name: each front end on each engine, and the two parsers."""

import functools

from fuzz import texts
from fuzz.array_programs import array_program
from fuzz.complex_programs import complex_program
from fuzz.engines import ENGINES
from fuzz.gradient_programs import gradient_program
from fuzz.heap_programs import heap_program
from fuzz.kernel_programs import kernel_program
from fuzz.python_programs import python_program

_ONLY_ON = {
    "heap": ["llvm", "cpp", "reference"],
    "gradient": ["llvm", "reference", "triton-interpret"],
    # Between passes, a program may take its complex arrays as pairs.
    "complex": ["llvm", "cpp", "reference", "triton-interpret"],
}
SUBJECTS = {
    f"{front_end}-{name}": functools.partial(generator, engine=engine)
    for front_end, generator in [
        ("jit", array_program),
        ("kernel", kernel_program),
        ("python", python_program),
        ("complex", complex_program),
        ("heap", heap_program),
        ("gradient", gradient_program),
    ]
    for name, engine in ENGINES.items()
    if name in _ONLY_ON.get(front_end, ENGINES)
} | {"ir-text": texts.ir_texts, "signature": texts.signatures}
