"""The places at which a long call can be stopped."""

from __future__ import annotations

import dataclasses
import math

from loopcast.codegen.dtypes import BOOL, I64
from loopcast.codegen.index import Bound, Compound, Index, Symbol, minimum
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import cost, is_computed, is_rare, polls
from loopcast.codegen.ir.builder import Builder, new_range

# Work is counted in instructions, roughly. A loop that cannot do more than this needs no poll.
_SHORT_LOOP = 1 << 17
# The work in one strip of a long loop. A grid's are smaller, so that threads get even shares.
_STRIP, _GRID_STRIP = 1 << 14, 1 << 12
# With fewer trips to a strip, a poll in each costs next to nothing.
_FEWEST_TRIPS = 16
_RARITY = 32
# A host loop may do nothing but start a kernel.
_TRIP, _LAUNCH = 2, 16
# No loop that starts near zero and takes small steps ever gets this far.
_FAR, _SMALL_STEP = 1 << 62, 1 << 10


def insert_polls(program: ir.Program) -> ir.Program:
    """Poll in each loop that may be long. A light one runs in strips, so its trips stay the same.

    Needs: a vector program. Guarantees: the same results, and a bounded amount of work from one
    `poll` to the next. None is in a function, whose loops are short, or inside `matrices`.

        for i in range(0, n) { ... }    ->    while carry(more = true, first = 0) {
                                                last = min(n, first + 4096)
                                                for i in range(first, last) { ... }
                                                if last < n { poll 16384 }
                                                yield last < n, last }
    """
    poller = _Poller()
    for function in program.functions:
        poller.work[function.name] = sum(map(poller.plain_work, function.body.walk()))
    return dataclasses.replace(program, body=poller.block(program.body, on_host=True)[0])


class _Poller:
    """Adds polls. Each rewrite also gives the most work in it that no poll there accounts for."""

    def __init__(self) -> None:
        # That of each function, by its name, and of each routine, by its label.
        self.work: dict[str | Symbol, int] = {}
        self.definitions: dict[Symbol, Index] = {}

    def plain_work(self, op: ir.Op) -> int:
        if isinstance(op, ir.Call | ir.Run):
            return self.work[op.function if isinstance(op, ir.Call) else op.label]
        return 16 if isinstance(op, ir.MatrixOp) else 1 if op.blocks else cost(op)

    def block(self, block: ir.Block, on_host: bool) -> tuple[ir.Block, int]:
        ops: list[ir.Op] = []
        total = 0
        for op in block.ops:
            new, work = self.op(op, on_host)
            ops += new
            total += work
        return dataclasses.replace(block, ops=tuple(ops)), total

    def op(self, op: ir.Op, on_host: bool) -> tuple[list[ir.Op], int]:
        match op:
            case ir.For() | ir.While() | ir.Par():
                body, work = self.block(op.body, on_host)
                return self.loop(dataclasses.replace(op, body=body), work + _TRIP, on_host)
            case ir.If():
                (then, first), (otherwise, second) = (self.block(b, on_host) for b in op.blocks)
                work = max(_usual_work(then, first), _usual_work(otherwise, second))
                return [dataclasses.replace(op, then=then, otherwise=otherwise)], work
            case ir.Kernel():
                body, work = self.block(op.body, on_host=False)
                return [dataclasses.replace(op, body=body)], work + _LAUNCH
            case ir.Routine():
                body, self.work[op.label] = self.block(op.body, on_host)
                return [dataclasses.replace(op, body=body)], 0
            case ir.Matrices():
                # It multiplies one pair of tiles. A signal's handler would clear its registers.
                return [op], _SHORT_LOOP
            case ir.IndexValue() if op.result.dtype is I64 and not op.result.axes:
                self.definitions[op.result] = op.index.substitute(self.definitions)
        return [op], self.plain_work(op)

    def loop(
        self, op: ir.For | ir.While | ir.Par, work: int, on_host: bool
    ) -> tuple[list[ir.Op], int]:
        """`work` is that of one trip."""
        if isinstance(op, ir.While):
            return [_add_poll(op, work)], 0
        *outer, inner = map(self.most_trips, op.loop_ranges)
        if (total := math.prod([*outer, inner, work])) <= _SHORT_LOOP:
            return [op], int(total)
        span = op.loop_ranges[-1]
        count = (_STRIP if isinstance(op, ir.For) else _GRID_STRIP) // work
        is_light = count >= _FEWEST_TRIPS and not (on_host or polls(op) or _is_ragged(op))
        if is_light and span.stride.constant:
            length = count * span.stride.constant
            if isinstance(op, ir.For) and length < _FAR:
                return _serial_strips(op, length), _STRIP
            if isinstance(op, ir.Par) and inner > count and _stays_near(span):
                return [_parallel_strips(op, length)], 0
        return [_add_poll(op, work)], 0

    def most_trips(self, span: ir.Range) -> Bound:
        length = _highest((span.stop - span.start).substitute(self.definitions))
        return length if length == math.inf else max(-(-length // span.stride.bounds[0]), 1)


def _usual_work(arm: ir.Block, work: int) -> int:
    """Counted in full, the copies of a list that has to grow would have each trip poll."""
    return work // _RARITY if work >= _STRIP and is_rare(arm) else work


def _is_ragged(op: ir.For | ir.Par) -> bool:
    """Whether it branches, and has its length from data. Most are too short to repay a strip."""
    length = op.loop_ranges[-1].stop - op.loop_ranges[-1].start
    has_branches = any(isinstance(inner, ir.If) for inner in op.body.ops)
    return isinstance(op, ir.For) and has_branches and is_computed(length)


def _highest(index: Index, depth: int = 4) -> Bound:
    """An upper bound that sees through `min(n, i + 64) - i` and `n - 8 * (n // 8)`."""
    best = index.bounds[1]
    for (term, *others), factor in ((m, c) for m, c in index.terms.items() if m and depth):
        if others or not isinstance(term, Compound):
            continue
        rest = index - Index.of(term) * factor
        if term.kind in ("min", "max"):
            sides = [_highest(rest + side * factor, depth - 1) for side in (term.left, term.right)]
            best = min(best, min(sides) if (term.kind == "min") == (factor > 0) else max(sides))
        elif term.kind == "//" and (divisor := term.right.constant) and factor % divisor == 0:
            multiple = term.left - (divisor - 1) * (factor < 0)
            best = min(best, _highest(rest + multiple * (factor // divisor), depth - 1))
    return best


def _stays_near(span: ir.Range) -> bool:
    """Whether a strip's length can be added to its variable with no overflow."""
    return max(map(abs, span.start.bounds)) < _FAR // 2 and span.stride.bounds[1] <= _SMALL_STEP


def _add_poll(op: ir.For | ir.While | ir.Par, work: int) -> ir.Op:
    """Poll first in each trip, where that does not come between a `while`'s test and its jump."""
    ops = (ir.Poll(work), *op.body.ops)
    return dataclasses.replace(op, body=dataclasses.replace(op.body, ops=ops))


def _serial_strips(op: ir.For, length: int) -> list[ir.Op]:
    """Cut a loop into strips with polls between. One that ends in its first strip meets none."""
    b, span = Builder(), op.range
    b.position = op.position

    def strip(_: ir.Value, first: ir.Value, *carried: ir.Value) -> list[ir.Value]:
        start = Index.of(first)
        # A strip that would pass the highest integer ends there.
        safe = start if _stays_near(span) else minimum(start, int(I64.highest) - length)
        last = b.index(minimum(span.stop, safe + length))
        results = tuple(ir.Value(value.dtype, value.axes) for value in op.results)
        within = span._replace(start=start, stop=Index.of(last))
        b.emit(dataclasses.replace(op, results=results, range=within, initial=carried))
        more = b.apply("lt", last, stop)
        b.branch(more, lambda: b.emit(ir.Poll(_STRIP)), lambda: None)
        return [more, last, *results]

    stop = b.index(span.stop)
    initial = b.const(True, BOOL), b.index(span.start), *op.initial
    params = [ir.Value(BOOL, name="more"), ir.Value(I64, name="strip")]
    params += [ir.Value(value.dtype, value.axes, value.name) for value in op.body.params]
    results = ir.Value(BOOL), ir.Value(I64), *op.results
    b.emit(ir.While(results, initial, b.block(strip, params), position=op.position))
    return list(b.outermost().ops)


def _parallel_strips(op: ir.Par, length: int) -> ir.Par:
    *outer, span = op.ranges
    stop = minimum(span.stop, _FAR)
    strips = new_range("strip", span.start, stop, length)
    first = Index.of(strips.variable)
    within = span._replace(start=first, stop=minimum(span.stop, first + length))
    workers = tuple(inner for inner in op.body.ops if isinstance(inner, ir.Worker))
    rest = ir.Block(tuple(inner for inner in op.body.ops if inner not in workers))
    loop = ir.For((), within, (), rest, position=op.position)
    body = ir.Block((*workers, loop, ir.Poll(_GRID_STRIP)))
    return dataclasses.replace(op, ranges=(*outer, strips), body=body)
