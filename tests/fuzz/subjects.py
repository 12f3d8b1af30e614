"""All that is fuzzed, by name: each front end on each engine, and the two parsers."""

import functools

from fuzz import texts
from fuzz.array_programs import array_program
from fuzz.engines import ENGINES
from fuzz.kernel_programs import kernel_program
from fuzz.python_programs import python_program

SUBJECTS = {
    f"{front_end}-{name}": functools.partial(generator, engine=engine)
    for front_end, generator in [
        ("jit", array_program),
        ("kernel", kernel_program),
        ("python", python_program),
    ]
    for name, engine in ENGINES.items()
} | {"ir-text": texts.ir_texts, "signature": texts.signatures}
