"""The order in which a GPU takes the tiles of a matrix product."""

from __future__ import annotations

from loopcast.codegen.index import Index, maximum, minimum
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.builder import new_range
from loopcast.codegen.ir.rewriter import OpRewriter, Results, Rewriter

_BAND = 8


def group_tiles(program: ir.Program) -> ir.Program:
    """Go down a band of tiles before going across, so that programs side by side share operands.

    Needs: no tails. Guarantees: the same points. Where each of a contraction's operands follows
    one of the grid's last two ranges, those become one range.

        par m in range(0, 64); n in range(0, 32)    ->    par tile in range(0, 2048) {
                                                            m = 8 * (tile // 256) + tile % 8
                                                            n = tile % 256 // 8 }
    """
    return OpRewriter(ir.Par, _group).run(program)


def _is_grid_of_tiles(par: ir.Par) -> bool:
    ops = list(par.body.walk())
    if len(par.ranges) < 2 or not any(isinstance(op, ir.Contract) for op in ops):
        return False
    rows, columns = par.ranges[-2:]
    both = {rows.variable, columns.variable}
    followed = {frozenset(both & op.uses) for op in ops if isinstance(op, ir.Load)}
    has_bands = rows.trips.bounds[1] > _BAND and columns.trips.bounds[1] > 1
    return has_bands and {frozenset([variable]) for variable in both} <= followed


def _group(r: Rewriter, op: ir.Par) -> Results:
    if not _is_grid_of_tiles(op):
        return None
    *outer, rows, columns = op.ranges
    down, across = (maximum(r.index(span.trips), 0) for span in (rows, columns))
    tiles = new_range("tile", 0, down * across)

    def body() -> None:
        b, tile = r.builder, Index.of(tiles.variable)
        first = b.named("band", tile // (_BAND * across) * _BAND)
        within = b.named("within", tile % (_BAND * across))
        is_even = down % _BAND == 0
        height = _BAND if is_even else b.named("height", minimum(down - first, _BAND))
        for span, point in ((rows, first + within % height), (columns, within // height)):
            at = r.index(span.start) + point * r.index(span.stride)
            r.symbols[span.variable] = b.named(span.variable.name, at)
        r.inline(op.body)

    r.builder.par([*map(r.range, outer), tiles], body)
    return ()
