"""Chooses the loops that are unrolled.

A loop stays a loop unless the trace is refused that way, as when the body appends to a list. The
function is then traced again with one more loop unrolled, the shortest first.
"""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from loopcast._python.source import assigned_in, read_in
from loopcast.codegen.errors import UnsupportedError

Loop = ast.For | ast.While
# What a `while` is taken to cost, whose trips are not known beforehand.
TRIPS_OF_WHILE = 64
# Of a loop that had ended before the refusal, and so is less likely to be its cause.
_MOST_TRIPS_ON_SUSPICION = 1024


class CannotUnrollError(UnsupportedError):
    """How often a `while` goes round depends on the program's values."""


@dataclass
class Unrolling:
    """For one trace."""

    chosen: frozenset[Loop] = frozenset()
    # The loops that have stayed loops but need not, with their trips: all, and those in progress.
    kept: dict[Loop, int] = field(default_factory=dict)
    enclosing: dict[Loop, int] = field(default_factory=dict)
    # How many statements have been run, to tell which of two refused traces got further.
    progress: int = 0
    has_loops: bool = False

    @contextlib.contextmanager
    def keeping(self, loop: Loop, trips: int | None) -> Iterator[None]:
        """`trips` is None for a loop that cannot be unrolled. A refusal leaves it enclosing."""
        outer = dict(self.enclosing)
        if trips is not None:
            self.kept[loop] = self.enclosing[loop] = trips
        try:
            yield
        except Exception as error:
            if not isinstance(error, UnsupportedError):
                self.enclosing = outer
            raise
        self.enclosing = outer

    def is_shorter_than(self, count: int) -> bool:
        """Whether a `for` in progress could be unrolled, to no more than so many trips."""
        return any(isinstance(loop, ast.For) and n <= count for loop, n in self.enclosing.items())

    def suspects(self, unrolled: frozenset[Loop]) -> list[Loop]:
        """The loops that a refusal may have come of, in the order in which to unroll them."""
        earlier = {loop: n for loop, n in self.kept.items() if n <= _MOST_TRIPS_ON_SUSPICION}
        found = (
            loop
            for trips in (self.enclosing, earlier)
            for loop in sorted(trips, key=trips.__getitem__)
        )
        return [loop for loop in dict.fromkeys(found) if loop not in unrolled]


def is_worth_fusing(loop: ast.For) -> bool:
    """Whether its body only assigns variables, so that its trips could become one kernel."""

    def is_simple(statement: ast.stmt) -> bool:
        match statement:
            case ast.Assign([ast.Name() | ast.Tuple()]) | ast.AugAssign(ast.Name()):
                return True
        return isinstance(statement, ast.For) and is_worth_fusing(statement)

    return all(map(is_simple, loop.body))


def counts_plainly(loop: ast.For) -> bool:
    """Whether it runs over a range of variables and constants, and not over an array's size."""
    match loop.iter:
        case ast.Call(ast.Name("range"), limits):
            return not any(
                isinstance(n, ast.Call | ast.Subscript) for x in limits for n in ast.walk(x)
            )
    return False


def growing_names(loop: ast.For) -> Iterator[frozenset[str]]:
    """The variables of each piece of plain arithmetic that may grow exponentially.

    If they are ints, as in `factorial *= k`, they soon need more than the program's 64 bits.
    """
    changing = assigned_in([loop])
    if any(isinstance(node, Loop) for statement in loop.body for node in ast.walk(statement)):
        return
    for node in ast.walk(loop):
        match node:
            case ast.BinOp(_, ast.Pow() | ast.LShift(), count) if read_in([count]) & changing:
                parts = [*ast.walk(node)]
            case ast.AugAssign(ast.Name(), ast.Mult() | ast.LShift()):
                parts = [*ast.walk(node)]
            case ast.Assign([ast.Name(name)], ast.BinOp(_, ast.Mult()) as value):
                parts = [*ast.walk(value)] if name in read_in([value]) else []
            case ast.Assign([ast.Tuple()], ast.Tuple(values)):
                has_sum = any(isinstance(value, ast.BinOp) for value in values)
                parts = [*ast.walk(node)] if has_sum else []
            case _:
                continue
        if parts and not any(isinstance(part, _NOT_PLAIN) for part in parts):
            yield frozenset(part.id for part in parts if isinstance(part, ast.Name))


_NOT_PLAIN = (ast.Call, ast.Subscript, ast.Attribute, ast.Mod, ast.BitAnd)
