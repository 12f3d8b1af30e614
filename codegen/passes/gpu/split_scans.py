"""Three-stage scans."""

from __future__ import annotations

from loopcast.codegen import dtypes
from loopcast.codegen.index import Index
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import combined_axes, dependents, has_separate_stores
from loopcast.codegen.ir.expr import Expr, select
from loopcast.codegen.ir.reducers import scan_identity
from loopcast.codegen.ir.rewriter import Rewriter, map_kernels
from loopcast.codegen.passes.common.blocking.chunks import Parts, each_chunk, stage
from loopcast.codegen.passes.common.blocking.survey import Survey

# Along memory, and down the columns of an array.
_CHUNK, _BAND = 4096, 128
# Fewer chunks do not repay two more launches and a second reading.
_FEWEST_CHUNKS = 16
_COLUMNS_PER_PROGRAM = 16


def split_scans(program: ir.Program, enough_programs: int) -> ir.Program:
    """Total the chunks in parallel, scan the totals, and scan each chunk from where it starts.

    Needs: a unified program with flat addresses. Guarantees: a long scan is parallel even if its
    other axes would not give `enough_programs`. The operand is computed twice.

        s = scan add(x) over j    ->    par j0, j { store totals[j0 // 4096] = reduce add(x) }
                                        store starts[j] = scan add(totals[j - 1] if j > 0)
                                        par j0, j { s = add(starts[j0 // 4096], scan add(x)) }
    """
    return map_kernels(program, lambda kernel: _split(kernel, enough_programs))


def _can_split(kernel: ir.Kernel, scans: list[ir.Scan]) -> bool:
    """Whether chunks can run in any order: none may read or write what another writes."""
    ops, axis = kernel.body.ops, scans[0].axis
    return (
        has_separate_stores(kernel, axis)
        and not any(isinstance(op, ir.Alloc) for op in ops)
        and all(op in scans for op in ops if axis in combined_axes(op))
        and dependents(ops, scans).isdisjoint(scans)
        # A chunk's own product may overflow where the running one does not.
        and not any(op.reducer == "mul" and op.result.dtype.is_float for op in scans)
    )


def _total(reducer: str, terms: Expr, axis: ir.Axis) -> ir.Value:
    """Total a chunk. A reduction starts from 0.0, but a scan of only -0.0 keeps that sign."""
    b = terms.builder
    [total] = b.reduce(reducer, [terms.value], [axis])
    if reducer != "add" or not terms.dtype.is_float:
        return total
    bits = dtypes.signed(terms.dtype.bits)
    [is_negative_zero] = b.reduce("and", [terms.bitcast(bits).eq(bits.lowest).value], [axis])
    return select(Expr(b, is_negative_zero), -0.0, Expr(b, total)).value


def _split(kernel: ir.Kernel, enough_programs: int) -> list[ir.Op]:
    ops = [op for op in kernel.body.ops if not isinstance(op, ir.DefineAxis)]
    scans = [op for op in ops if isinstance(op, ir.Scan)]
    if len({op.axis for op in scans}) != 1 or not _can_split(kernel, scans):
        return [kernel]
    survey, axis = Survey(kernel), scans[0].axis
    down_columns = survey.reduces_down_columns
    chunk = _BAND if down_columns else _CHUNK
    programs = survey.size(survey.parallel) // (_COLUMNS_PER_PROGRAM if down_columns else 1)
    if programs >= enough_programs or axis.extent.bounds[1] < _FEWEST_CHUNKS * chunk:
        return [kernel]
    totals, starts = (
        {op: Parts.of(op.result, axis, chunk, survey, name) for op in scans}
        for name in ("totals", "starts")
    )

    def total(r: Rewriter, number: Index) -> None:
        b, later = r.builder, dependents(ops, scans)
        for op in ops:
            if isinstance(op, ir.Scan):
                terms = b.broadcast(r[op.operand], r.axis_set(op.result.axes))
                part = _total(op.reducer, Expr(b, terms), r.axis(axis))
                b.store(totals[op].buffer, totals[op].at(r, number), part)
            elif op not in later and not isinstance(op, ir.Store):
                r.visit(op)

    def start(r: Rewriter) -> None:
        b = r.builder
        part = b.axis(axis.name, axis.extent.ceil_div(chunk))
        follows = b.nonnegative(Index.of(part) - 1)
        for op in scans:
            before = b.load(totals[op].buffer, totals[op].at(r, Index.of(part) - 1), follows)
            terms = b.apply("select", follows, before, scan_identity(b, op.reducer, before.dtype))
            b.store(starts[op].buffer, starts[op].at(r, part), b.scan(op.reducer, terms, part))

    def finish(r: Rewriter, number: Index) -> None:
        for op in ops:
            r.visit(op)
            if isinstance(op, ir.Scan):
                before = r.builder.load(starts[op].buffer, starts[op].at(r, number))
                r.bind(op.values, [r.builder.apply(op.reducer, before, r[op.result])])

    temporaries = [*totals.values(), *starts.values()]
    return [
        *(ir.Alloc(parts.buffer, position=kernel.position) for parts in temporaries),
        stage(kernel, axis, "totals", lambda r: each_chunk(r, axis, chunk, lambda n: total(r, n))),
        stage(kernel, axis, "starts", start),
        stage(kernel, axis, "scan", lambda r: each_chunk(r, axis, chunk, lambda n: finish(r, n))),
    ]
