"""What the generators share. Each makes a script, so that a finding can be run as it is printed."""

import textwrap
from typing import NamedTuple

_IMPORTS = """\
import numpy as np
from ml_dtypes import bfloat16

import loopcast as lc
from fuzz.comparing import compare
from fuzz.inputs import array
from fuzz.library_calls import in_a_loop, positive_definite
from fuzz.soundness import wide
"""
_EDGES = [3, 1, 2, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 70, 96, 127, 128, 131]
_EDGES += [200, 255, 256, 257, 384, 513, 1000, 1024, 2049, 4096, 4099, 16385, 33000, 70001, 140000]


class Scale(NamedTuple):
    """How much an engine gets through in a moment."""

    elements: int
    # For a kernel, each of which Python has to run as well.
    trips: int


def draw_calls(rng, elements):
    """Sizes around the widths of vectors, tiles and chunks. Later calls make them symbolic."""
    calls = []
    for part in rng.parts(3)[: rng.choice([1, 1, 2, 3])]:
        sizes = {"n": 3, "m": 5, "k": 2}
        if part:
            most = part.choice([elements, elements, elements, max(elements // 30, 30)])
            first = part.choice([n for n in _EDGES if n <= most])
            fitting = [n for n in _EDGES if n * first <= most]
            pair = [first, part.choice(part.choice([fitting, fitting[-5:]]))]
            part.shuffle(pair)
            third = part.choice([n for n in _EDGES if n * max(pair) <= most and n < 300])
            sizes = dict(zip("nmk", [*pair, third], strict=True))
            if calls and part.random() < 0.3:
                sizes |= {name: min(calls[0][name], sizes[name]) for name in part.sample("nmk", 2)}
            if part.random() < 0.03:
                sizes[part.choice("nmk")] = 0
        calls.append(sizes)
    return calls


def indented(lines):
    return ["    " + line for line in lines]


def function(name, parameters, lines):
    body = textwrap.indent("\n".join(lines), "    ")
    return f"def {name}({', '.join(parameters)}):\n{body}\n"


def script(functions, **settings):
    """It ends in a call of `compare`. The settings are source text."""
    listed = "".join(f"    {name}={text},\n" for name, text in settings.items())
    return "\n\n".join([_IMPORTS, *functions, f"compare(\n{listed})\n"])


def scope_of(functions):
    exec("\n".join([_IMPORTS, *functions]), scope := {})
    return scope
