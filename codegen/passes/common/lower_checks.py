"""Checks inside a kernel, which cannot stop."""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections.abc import Collection, Sequence

from loopcast.codegen.dtypes import BOOL, I64, U64
from loopcast.codegen.errors import LoopcastError
from loopcast.codegen.index import ZERO, Index, maximum, minimum
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import (
    accesses,
    cost,
    effects_in,
    is_computed,
    named_buffers,
    nested,
    written_buffers,
)
from loopcast.codegen.ir.builder import Body, Builder
from loopcast.codegen.ir.counters import Counters
from loopcast.codegen.ir.dependence import has_own_elements
from loopcast.codegen.ir.expr import Expr, select
from loopcast.codegen.ir.intervals import is_confined
from loopcast.codegen.ir.loop_facts import is_counted
from loopcast.codegen.ir.nodes import Buffer, Value
from loopcast.codegen.ir.rewriter import OpRewriter, Results, Rewriter, map_ops
from loopcast.codegen.ir.versions import either_version, new_verdict
from loopcast.codegen.passes.common.promote_temporaries import promote_temporaries
from loopcast.codegen.passes.common.remove_dead_code import without_dead_code
from loopcast.codegen.passes.common.spread_loops import is_innermost, is_spreadable

# A loop that may be longer than this is left at a failure, and does not idle to its end.
_MOST_IDLE_TRIPS = 1 << 32
# A `while` in a grid that gets this far leaves the work to the serial loop.
_MOST_TRIAL_TRIPS = 1 << 24

Check = ir.Locate | ir.Require


def lower_checks(host: ir.Block, visible: Collection[Buffer]) -> ir.Block:
    """Have each kernel write down its first failed check, and the host raise the error after it.

    Needs: logical kernels with scalar conditions. `visible` are the buffers that outlive an error.
    Guarantees: no `Locate` or `Require` is left, and no failure leads to an access out of range or
    an endless loop. A kernel with no `par` writes nothing visible after its first failure.

        for k { require not(bad); store y[k] = v }   ->   for k carry(failed) {
                                                            if bad { store record[0] any= true }
                                                            store y[k] = v if not(failed | bad) }

    Such a loop could not go into vectors. So one that otherwise would is first run dry, with its
    checks and no stores, and then runs without them unless one has failed.
    """
    return map_ops(host, ir.Kernel, lambda kernel: _lower(kernel, visible))


def _checks(op: ir.Op) -> list[Check]:
    return [inner for inner in nested(op) if isinstance(inner, Check) and not _is_vouched(inner)]


def _is_vouched(op: ir.Op) -> bool:
    return isinstance(op, ir.Locate) and op.dimension is None


def _lower(kernel: ir.Kernel, visible: Collection[Buffer]) -> Sequence[ir.Op]:
    if not _checks(kernel := _trust_indices(kernel)):
        return [kernel]
    return _record_failures(kernel, _Recorder(kernel, None if kernel.par else visible))


def _trust_indices(kernel: ir.Kernel) -> ir.Kernel:
    """Drop the checks of indices that the author, a mask or a counter's limit keeps in range."""
    if not (located := [op for op in kernel.body.walk() if isinstance(op, ir.Locate)]):
        return kernel
    known, producers = Counters(kernel), {v: op for op in kernel.body.walk() for v in op.values}
    proved = {op for op in located if is_confined(op.index, op.size, producers)}
    proved |= {op for op in located if known.counters and known.is_within(op.index, op.size)}

    def trust(r: Rewriter, op: ir.Locate) -> Results:
        if op in proved:
            return [r.builder.index(r.index(op.index)), r.builder.const(True, BOOL)]
        return _locate_unchecked(r, op) if _is_vouched(op) else None

    is_changed = proved or any(map(_is_vouched, located))
    return OpRewriter(ir.Locate, trust).run_on(kernel) if is_changed else kernel


def _locate_unchecked(r: Rewriter, op: ir.Locate) -> Sequence[Value]:
    b = r.builder
    given, size = (Expr(b, b.index(r.index(i))) for i in (op.index, op.size))
    return [select(given < 0, given + size, given).value, b.const(True, BOOL)]


def lower_in_order(serial: ir.Kernel, grid: ir.Kernel, visible: Collection[Buffer]) -> list[ir.Op]:
    """Host ops that run `grid`, but fail just as `serial` does, which has the same points in order.

    The grid only finds out whether any check fails, and a serial loop then finds the first. If the
    caller could see the grid's writes, it is first run dry.
    """
    loop = serial.body.ops[-1]
    verdict, plan = new_verdict(), _plan_order(loop, visible)
    if plan is _Order.ANY:
        return [grid]
    if plan is _Order.FOUND_AFTER:
        trial, quick = grid, []
        serial = serial if _open_loops(loop) else _checks_alone(serial)
    else:
        trial = dataclasses.replace(_checks_alone(grid), name=f"{grid.name}_checks")
        quick = [without_dead_code(_Unchecked().run_on(grid))]
    b = Builder()
    b.position = grid.position
    b.kernel("clear_faults", lambda: b.store(verdict, [], b.const(False, BOOL)))
    b.emit(promote_temporaries(_Flagger(verdict).run_on(_limit_trips(trial))))
    serial = dataclasses.replace(serial, name=f"{serial.name}_in_order")
    careful = _record_failures(serial, _Recorder(serial, visible, is_scalar=True))
    return either_version(verdict, b.outermost().ops, quick, careful)


def order_obstacle(loop: ir.For, visible: Collection[Buffer]) -> str:
    """Why `lower_in_order` cannot take a loop of independent trips. Empty if it can."""
    if _plan_order(loop, visible) is not None:
        return ""
    at = _checks(loop)[0].position
    where = f" in line {at.line}" if at and loop.position and at.file == loop.position.file else ""
    return f"it must stop at its first error, and a check{where} may fail; lc.parallel need not"


class _Order(enum.Enum):
    """How the first failure among the points of a grid is found."""

    ANY = enum.auto()  # nothing tells one from another
    FOUND_AFTER = enum.auto()
    FOUND_BEFORE = enum.auto()


def _plan_order(loop: ir.Op, visible: Collection[Buffer]) -> _Order | None:
    assert isinstance(loop, ir.For)
    if not (checks := _checks(loop)):
        return _Order.ANY
    if _is_long(loop):
        return None
    written, dry = written_buffers(loop) & loop.uses, _checks_alone(_wrap(loop))
    if written.isdisjoint(visible):
        errors = {isinstance(c, ir.Require) and (c.error, c.cause, c.position) for c in checks}
        if len(errors) == 1 and False not in errors and not _open_loops(loop):
            return _Order.ANY
        again = accesses(loop if _open_loops(loop) else dry)
        if not any(isinstance(op, ir.Load) and op.buffer in written for op in again):
            return _Order.FOUND_AFTER
    # Without vectors, threads do not make up for doing much of the work twice.
    pays = any(map(is_spreadable, nested(loop))) or 3 * _size(dry) <= _size(loop)
    return _Order.FOUND_BEFORE if pays and _can_run_dry(loop) else None


def _wrap(op: ir.Op) -> ir.Kernel:
    return ir.Kernel("", ir.Block((op,)))


def _size(op: ir.Op) -> int:
    """Roughly its cost, if each loop inside has a few trips."""
    inside = sum(_size(inner) for block in op.blocks for inner in block.ops)
    return inside * (8 if isinstance(op, ir.For | ir.While) else 1) if op.blocks else cost(op)


def _checks_alone(kernel: ir.Kernel) -> ir.Kernel:
    """The kernel with no stores, but to the temporaries that its checks need."""
    needed: set[Buffer] = set()
    while True:
        body = map_ops(kernel.body, ir.Store, lambda op: [op] * (op.buffer in needed))
        dry = without_dead_code(dataclasses.replace(kernel, body=body))
        if (own := {op.buffer for op in accesses(dry)} - kernel.uses) <= needed:
            return dry
        needed.update(own)


def _open_loops(op: ir.Op) -> list[ir.While]:
    """The `while` loops in it that are not seen to end."""
    return [inner for inner in nested(op) if isinstance(inner, ir.While) and not is_counted(inner)]


def _limit_trips(kernel: ir.Kernel) -> ir.Kernel:
    """Have each `while` give up in the end. It may be endless at a point after the first error."""
    loops = _open_loops(kernel)

    def limit(r: Rewriter, op: ir.While) -> Results:
        b = r.builder

        def trip(*now: Value) -> list[Value]:
            following, count = r.enter(op.body, now[:-1]), Expr(b, now[-1]) + 1
            b.require((count > _MOST_TRIAL_TRIPS).value, "", LoopcastError, guards_memory=True)
            return [*following, count.value]

        if op not in loops:
            return None
        like = [*r.carried(op.body.params), Value(I64, name="trips")]
        return b.while_loop([*r.each(op.initial), b.const(0, I64)], trip, like)[:-1]

    return OpRewriter(ir.While, limit).run_on(kernel) if loops else kernel


def _needs_dry_run(op: ir.For, in_order: Collection[Buffer] | None) -> bool:
    """Whether it would go into vectors, but that the order of its failures could be seen."""
    if in_order is None or op.results or not is_innermost(op) or not _checks(op) or _is_long(op):
        return False
    errors = {isinstance(c, ir.Require) and (c.error, c.cause) for c in _checks(op)}
    return (len(errors) > 1 or not written_buffers(op).isdisjoint(in_order)) and is_spreadable(op)


def _has_loaded_limits(loop: ir.For) -> bool:
    return is_computed(loop.range.stop - loop.range.start)


def _is_long(loop: ir.For) -> bool:
    span = loop.range
    return not (span.axis or _has_loaded_limits(loop)) and span.trips.bounds[1] > _MOST_IDLE_TRIPS


def _can_run_dry(loop: ir.For) -> bool:
    """Whether the checks of a loop of independent trips need nothing that a trip has stored."""
    needed = set(accesses(_checks_alone(_wrap(loop))))
    stored: set[Buffer] = set()
    for op in loop.body.walk():
        if isinstance(op, ir.Load) and op in needed and op.buffer in stored & loop.uses:
            return False
        if isinstance(op, ir.Store):
            stored.add(op.buffer)
        elif isinstance(op, ir.While) or (isinstance(op, ir.For) and not has_own_elements(op)):
            stored |= written_buffers(op)
    return True


class _Doubt(enum.IntEnum):
    """What may have happened to the current iteration before the current op."""

    NONE = 0
    FAILED = 1
    # A check has failed on which proofs of bounds rest.
    UNSAFE = 2


def _doubt_after(op: ir.Op) -> _Doubt:
    checks = _checks(op)
    if any(isinstance(check, ir.Require) and check.guards_memory for check in checks):
        return _Doubt.UNSAFE
    return _Doubt.FAILED if checks else _Doubt.NONE


class _Unchecked(Rewriter):
    """Drops the checks of a loop in which they are known to pass."""

    def rewrite(self, op: ir.Op) -> Results:
        if isinstance(op, ir.Locate):
            return _locate_unchecked(self, op)
        return None if isinstance(op, ir.Require) else super().rewrite(op)


class _Checker(Rewriter):
    """Keeps a flag that says whether a check has failed, and holds back what it must."""

    def __init__(self, in_order: Collection[Buffer] | None) -> None:
        super().__init__()
        self.in_order, self.doubt = in_order, _Doubt.NONE
        self.flag: Buffer
        # Whether a failure ends the kernel at once. Effects and pools need that.
        self.leaves = False

    def record(self, check: Check) -> None:
        """Emit what follows a failure, before the flag is set."""

    def begin(self, has_failed: Value) -> None:
        self.flag = self.builder.alloc("has_failed", BOOL, ())
        self.builder.store(self.flag, [], has_failed)

    def has_failed(self) -> Value:
        b = self.builder
        return b.load(self.flag, []) if self.doubt else b.const(False, BOOL)

    def is_sound(self) -> Value:
        return self.builder.apply("not", self.has_failed())

    def fail(self, failed: Value, check: Check) -> None:
        b = self.builder

        def note() -> None:
            b.branch(self.is_sound(), lambda: self.record(check), lambda: None)
            b.leave() if self.leaves else b.store(self.flag, [], b.const(True, BOOL))

        match b.definition(failed):
            case ir.Apply(operator="and", operands=[first, second]):
                # The front end puts the cheap test first, so that the rest is seldom needed.
                b.branch(first, lambda: self.fail(second, check), lambda: None)
            case _:
                b.branch(failed, note, lambda: None)
        if not self.leaves:
            self.doubt = max(self.doubt, _doubt_after(check))

    def visit(self, op: ir.Op) -> None:
        b, leaves = self.builder, self.leaves
        if isinstance(op, ir.Kernel | ir.For | ir.While):
            # A loop that has neither may still go into vectors, and is left once it has ended.
            has_pools = any(buffer.role is ir.Role.POOL for buffer in named_buffers(op))
            self.leaves = self.in_order is not None and (has_pools or bool(effects_in(op)))
        super().visit(op)
        self.leaves = leaves
        if leaves and self.doubt:
            b.branch(self.has_failed(), b.leave, lambda: None)
            self.doubt = _Doubt.NONE

    def rewrite(self, op: ir.Op) -> Results:
        b = self.builder

        def point(body: ir.Block) -> None:
            self.begin(b.const(False, BOOL))
            self.inline(body)

        match op:
            case ir.Kernel(par=None):
                b.kernel(op.name, lambda: point(op.body))
                return None
            case ir.Par():
                b.par(list(map(self.range, op.ranges)), lambda: point(op.body))
                return None
            case ir.Require():
                self.fail(self[op.failed], op)
                return None
            case ir.Locate():
                return _locate_unchecked(self, op) if _is_vouched(op) else self.locate(op)
            case ir.Load() | ir.Store() if self.is_held_back(op):
                return self.access(op, mask=b.both(self[op.mask], self.is_sound()))
            case ir.While():
                like = self.carried(op.body.params)
                return self.while_sound(
                    self.each(op.initial), lambda *v: self.enter(op.body, v), like
                )
            case ir.For() if self.must_skip(op):
                return self.unless_failed(op)
            case ir.For():
                return self.for_loop(op)
        return super().rewrite(op)

    def locate(self, op: ir.Locate) -> Sequence[Value]:
        b = self.builder
        given, size = (Expr(b, b.index(self.index(i))) for i in (op.index, op.size))

        def is_inside(place: Expr) -> Expr:
            return place.bitcast(U64) < size.bitcast(U64)

        def from_end() -> list[Value]:
            inside = (given < 0) & is_inside(given + size)
            self.fail((~inside).value, op)
            if self.leaves:
                return [(given + size).value, b.const(True, BOOL)]
            return [select(inside, given + size, 0).value, inside.value]

        usual = [given.value, b.const(True, BOOL)]
        return b.branch(is_inside(given).value, lambda: usual, from_end)

    def is_held_back(self, op: ir.Load | ir.Store) -> bool:
        if self.doubt and op.buffer.role is ir.Role.POOL:
            return True
        if self.doubt is _Doubt.UNSAFE and any(index.symbols for index in op.indices):
            return True
        return bool(self.doubt) and isinstance(op, ir.Store) and op.buffer in (self.in_order or ())

    def must_skip(self, op: ir.For) -> bool:
        """Whether a failure skips it. Its limits may be huge, and masking inside costs more."""
        return bool(self.doubt) and (
            _has_loaded_limits(op) or any(map(self.is_held_back, accesses(op)))
        )

    def unless_failed(self, op: ir.For) -> Sequence[Value]:
        sound, before, self.doubt = self.is_sound(), self.doubt, _Doubt.NONE
        arms = (lambda: self.for_loop(op), lambda: self.each(op.initial))
        results = self.builder.branch(sound, *arms, self.carried(op.results))
        self.doubt = max(self.doubt, before)
        return results

    def while_sound(
        self, initial: Sequence[Value], body: Body, like: Sequence[Value]
    ) -> Sequence[Value]:
        """A `while` that also ends at a failure."""
        b = self.builder

        def ending(values: Sequence[Value] | None) -> list[Value]:
            go, *rest = values or ()
            return [b.apply("and", go, self.is_sound()), *rest]

        initial, before, self.doubt = ending(initial), self.doubt, _Doubt.NONE
        results = b.while_loop(initial, lambda *now: ending(body(*now)), like)
        self.doubt = max(self.doubt, before)
        return results

    def counting_while_sound(self, op: ir.For) -> Sequence[Value]:
        b, span = self.builder, op.range
        start, stop, step = self.indices((span.start, span.stop, span.stride))

        def reaching(at: Index) -> list[Value]:
            return [b.nonnegative(stop - 1 - at), b.index(at)]

        def trip(_: Value, at: Value, *carried: Value) -> list[Value]:
            self.symbols[span.variable] = Index.of(at)
            following = self.enter(op.body, carried)
            return [*reaching(step + at), *following]

        like = [Value(BOOL), Value(I64, name=span.variable.name), *self.carried(op.body.params)]
        return self.while_sound([*reaching(start), *self.each(op.initial)], trip, like)[2:]

    def for_loop(self, op: ir.For) -> Sequence[Value]:
        if self.leaves or not _checks(op):
            return self.copy_loop(op, self.each(op.initial))
        if _is_long(op):
            return self.counting_while_sound(op)
        if self.has_free_trips(op):
            self.flag_each_trip(op)
            return []
        self.doubt = max(self.doubt, _doubt_after(op))
        return self.copy_loop(op, self.each(op.initial))

    def has_free_trips(self, op: ir.For) -> bool:
        """Whether its trips can go into vectors, and fail in any order."""
        if op.results or self.in_order is None:
            return not op.results and is_spreadable(op)
        return is_innermost(op) and is_spreadable(op) and not _needs_dry_run(op, self.in_order)

    def flag_each_trip(self, loop: ir.For) -> None:
        """Copy a loop with a flag for each trip, so that the trips stay independent."""
        b, outer, before = self.builder, self.flag, self.has_failed()

        def trip() -> None:
            self.begin(before)
            self.inline(loop.body)
            b.store(outer, [], b.apply("or", b.load(outer, []), self.has_failed()))

        b.loop(self.range(loop.range), [], trip)
        self.flag = outer


class _DryRun(_Checker):
    def any_failure(self, loop: ir.For) -> Value:
        self.begin(self.builder.const(False, BOOL))
        self.flag_each_trip(loop)
        return self.has_failed()

    def rewrite(self, op: ir.Op) -> Results:
        return None if isinstance(op, ir.Store) else super().rewrite(op)


class _Flagger(_Checker):
    def __init__(self, verdict: Buffer) -> None:
        super().__init__(None)
        self.verdict = verdict

    def record(self, check: Check) -> None:
        self.builder.store(self.verdict, [], self.builder.const(True, BOOL), combine="any")


class _Recorder(_Checker):
    def __init__(
        self, kernel: ir.Kernel, in_order: Collection[Buffer] | None, is_scalar: bool = False
    ) -> None:
        super().__init__(in_order)
        self.is_scalar = is_scalar
        self.numbers = {check: number for number, check in enumerate(_checks(kernel))}
        # For each check: whether it failed, and the index and the size with which it did.
        self.failed = Buffer.dense("failed", BOOL, [Index.of(len(self.numbers))])
        self.culprits = Buffer.dense("culprits", I64, [Index.of(2 * len(self.numbers))])

    def record(self, check: Check) -> None:
        b, number = self.builder, Index.of(self.numbers[check])
        b.store(self.failed, [number], b.const(True, BOOL), combine="any")
        if isinstance(check, ir.Locate):
            b.store(self.culprits, [2 * number], b.index(self.index(check.index)), combine="any")
            if check.size.constant is None:
                size = b.index(self.index(check.size))
                b.store(self.culprits, [2 * number + 1], size, combine="any")

    def has_free_trips(self, op: ir.For) -> bool:
        return not self.is_scalar and super().has_free_trips(op)

    def for_loop(self, op: ir.For) -> Sequence[Value]:
        is_wanted = not (self.is_scalar or self.leaves) and _needs_dry_run(op, self.in_order)
        if not (is_wanted and _can_run_dry(op)) or any(isinstance(o, ir.While) for o in nested(op)):
            return super().for_loop(op)
        dry, quick, careful = _DryRun(None), self.fork(_Unchecked()), super().for_loop
        self.fork(dry)
        self.builder.branch(dry.any_failure(op), lambda: careful(op), lambda: quick.visit(op))
        return []


def _record_failures(kernel: ir.Kernel, recorder: _Recorder) -> Sequence[ir.Op]:
    """The kernel, with the host ops that clear the record before it and read it after."""
    b, failed = Builder(), recorder.failed

    def clear() -> None:
        for number in recorder.numbers.values():
            b.store(failed, [Index.of(number)], b.const(False, BOOL))

    def report(check: Check, number: int) -> None:
        def culprit(field: int) -> Index:
            return Index.of(b.load(recorder.culprits, [Index.of(2 * number + field)]))

        if isinstance(check, ir.Require):
            b.emit(ir.CheckIndex(ZERO, ZERO, None, check.cause, check.error, position=b.position))
            return
        index, size = culprit(0), check.size
        if not size.symbols <= kernel.uses:
            # The two may be different threads', so the size is cut to make sure.
            size = minimum(culprit(1), maximum(index, -index - 1))
        b.emit(ir.CheckIndex(index, size, check.dimension, position=b.position))

    b.position = kernel.position
    for buffer in (failed, recorder.culprits):
        b.emit(ir.Alloc(buffer, position=b.position))
    b.kernel("clear_faults", clear)
    b.emit(promote_temporaries(recorder.run_on(kernel)))
    for check, number in recorder.numbers.items():
        b.position = check.position
        has_failed = b.load(failed, [Index.of(number)])
        b.branch(has_failed, functools.partial(report, check, number), lambda: None)
    return b.outermost().ops
