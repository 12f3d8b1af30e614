"""How much a trace takes. docs/guide/jit.md states these figures."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from loopcast._symbolic import context, refusals
from loopcast.codegen.errors import InvalidValueError, UnsupportedError
from loopcast.codegen.index import Index, atom_count

# Each array that is made, each subscript and write, and each step of arithmetic on a number that
# varies.
MOST_OPERATIONS = 20_000
# The statements in a loop's body, once the loops over lists inside it are unrolled.
MOST_STATEMENTS = 5_000
# NumPy's own limit, for an array and for the lists that spell one.
MOST_DIMENSIONS = 64
# Of the containers in a result.
DEEPEST_RESULT = 100
# In the length of a slice whose bounds come from array values.
_MOST_ATOMS = 128


class TooLongError(UnsupportedError):
    """No other way of tracing the function would be shorter."""


def count_operation(share: float = 1) -> None:
    trace = context.current()
    # The body of a kernel's loop may be traced several times, and counts its scalars' steps too.
    trace.operations_left -= share * (1 if trace.scope.parent is None else 0.1)
    if trace.operations_left < 0:
        error = TooLongError(
            f"with its loops unrolled, this goes past {MOST_OPERATIONS:,} operations; "
            "loop over a range or an array, or compile one step and call that in the loop"
        )
        raise refusals.remember(error)


def check_rank(rank: int) -> None:
    if rank > MOST_DIMENSIONS:
        raise InvalidValueError(f"an array has at most {MOST_DIMENSIONS} dimensions; reshape it")


def check_length(length: Index) -> None:
    if atom_count(length) > _MOST_ATOMS:
        context.scope().give_up_clipping(length)
        raise UnsupportedError(
            "too many slices with bounds from array values are taken one from another; "
            "keep the bounds as numbers and slice the whole array, or use a loop"
        )


def elements(value: Any, depth: int = 0) -> Iterator[Any]:
    """Of nested lists and tuples. Two more levels are allowed, for those that hold arguments."""
    if isinstance(value, list | tuple):
        check_rank(depth - 1)
        for item in value:
            yield from elements(item, depth + 1)
    else:
        yield value
