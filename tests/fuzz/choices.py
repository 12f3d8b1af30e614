"""The source of a generator's choices, as a Hypothesis strategy."""

import random

from hypothesis import strategies as st

# Bytes, not integers: among those Hypothesis mixes the literals of whatever modules are imported,
# and a seed would then mean other programs after each edit.
_SEEDS = st.binary(min_size=11, max_size=11)


class Choices(random.Random):
    def __init__(self, draw):
        # Hypothesis starts each search with zeros, which would always give the same script.
        super().__init__(draw(_SEEDS.filter(any)))
        self._draw = draw

    def parts(self, count):
        """A source of choices for each part of a program, or None to leave that part out.

        Hypothesis can then take one part away, and the others stay as they are.
        """
        seeds = [self._draw(_SEEDS) for _ in range(count)]
        return [random.Random(seed) if any(seed) else None for seed in seeds]


@st.composite
def made_by(draw, generator):
    return generator(Choices(draw))
