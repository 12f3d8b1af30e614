"""Finds the arrays and numbers that a call depends on, and swaps them for stand-ins.

They are the leaves of a tree. Its branches are containers, objects, classes, modules and functions.
So a changed global or an edited helper is a changed argument like any other.
"""

from loopcast._calling.trees.flatten import Flattened, is_leaf
from loopcast._calling.trees.kinds import Wrapper
from loopcast._calling.trees.recognition import UnrecognisableError, recognise, values_of
from loopcast._calling.trees.substitution import Substitution

__all__ = [
    "Flattened",
    "Substitution",
    "UnrecognisableError",
    "Wrapper",
    "is_leaf",
    "recognise",
    "values_of",
]
