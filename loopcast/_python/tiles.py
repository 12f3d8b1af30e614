"""Tiles over a range that is read from an array, which may reach past the arrays that they slice.

Such a slice is clipped, and so has a length of its own. If the body then needs that to be the
tile's, a tile that is clipped would be an error. So the function is traced again with no clipping,
and one test before the loop raises that error. The same is done if slices of such slices get too
intricate to compile.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from loopcast._symbolic import context
from loopcast._symbolic.scope import Scope
from loopcast.codegen.errors import Position
from loopcast.codegen.index import Index, Symbol, maximum, minimum
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.extremes import Extremes

_OUTSIDE = "these tiles reach outside an array, so that lengths differ; keep their range within it"


class TilesMustFitError(BaseException):
    def __init__(self, position: Position | None) -> None:
        self.position = position


class _Loop(NamedTuple):
    span: ir.Range
    position: Position | None
    # What has been taken to be nonnegative.
    margins: list[Index]


class Tiles:
    """The loops over such ranges that are being traced."""

    def __init__(self) -> None:
        self._loops: dict[Symbol, _Loop] = {}
        # The variables of the kernel's `par`, whose tests are made on the host.
        self.grid: list[Symbol] = []

    def begin(self, span: ir.Range) -> None:
        trace = context.current()
        if not trace.guards.is_known(span.start, span.stop):
            self._loops[span.variable] = _Loop(span, trace.position, [])

    def _around(self, *indices: Index) -> list[_Loop]:
        return [loop for at, loop in self._loops.items() if any(at in i.symbols for i in indices)]

    def give_up_clipping(self, *lengths: Index) -> None:
        """Trace again, if these lengths are of slices that were clipped."""
        trace = context.current()
        for loop in self._around(*lengths) if trace.unrolling else ():
            if loop.position not in trace.fitted_tiles:
                raise TilesMustFitError(loop.position)

    def take_to_fit(self, start: Index, stop: Index, size: Index) -> bool:
        """Whether a slice need not be clipped, because the test before its loop sees to that."""
        trace = context.current()
        for span, position, margins in self._around(start):
            found = self._margins(span, (start, size - stop))
            if found and all(map(trace.guards.proves, found)):
                return True
            if found and position in trace.fitted_tiles:
                margins += found
                return True
        return False

    def _margins(self, span: ir.Range, gaps: Sequence[Index]) -> list[Index]:
        """The least that each can be, in terms of what is known before the loop, or none."""
        given = context.guards().example
        later = self.grid if span.variable in self.grid else ()

        def is_known(symbol: Symbol) -> bool:
            return symbol in given or (symbol.key < span.variable.key and symbol not in later)

        extremes = Extremes({span.variable: span}, is_known)
        found = [low for gap in gaps if (low := extremes.lowest(gap)) is not None]
        return found if len(found) == len(gaps) else []

    def require_fit(self, span: ir.Range, scope: Scope) -> None:
        """Add the test, after the body has been traced and before the loop is added."""
        if (loop := self._loops.pop(span.variable, None)) and loop.margins:
            least = functools.reduce(minimum, dict.fromkeys(loop.margins))
            context.current().position = loop.position
            with context.current().within(scope):
                scope.check_margin(maximum(least, span.start - span.stop), _OUTSIDE, True)
