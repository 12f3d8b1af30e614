"""Checks that do not hold up the host."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence

from loopcast.codegen.dtypes import BOOL, I64
from loopcast.codegen.index import ONE, ZERO, Index, maximum, minimum, symbols_of
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import nested, written_buffers
from loopcast.codegen.ir.builder import Builder, new_range
from loopcast.codegen.ir.expr import Expr
from loopcast.codegen.ir.nodes import Buffer, Value
from loopcast.codegen.ir.rewriter import Rewriter, map_ops

# The conditions of the branches that the host no longer takes, and the way that each must go.
_Path = tuple[tuple[Value, bool], ...]


def defer_checks(program: ir.Program) -> ir.Program:
    """Make the checks on the device, and have the host ask once, at the end, whether one failed.

    Needs: a blocked program. Guarantees: the same first error, and the same writes before it, since
    the kernels after a failure do nothing. The host also asks before it reads a number for its own
    use, such as a grid's size. A program that waits only once anyway is left alone.

        k = load index[0]; check k in n          kernel { note whether load index[0] is in n }
        kernel { store y[i] = load x[k] }   ->   kernel { if not(has_failed[0]) { ... } }
                                                 if load has_failed[0] { check ... }
    """
    if not program.checks:
        return program
    needs = _HostNeeds(program)
    if _waits(program.body, needs.unread) < 2:
        return program
    return dataclasses.replace(program, body=_Deferrer(program, needs).whole())


def _host_ops(op: ir.Op) -> Iterator[ir.Op]:
    yield op
    for block in () if isinstance(op, ir.Kernel) else op.blocks:
        for inner in block.ops:
            yield from _host_ops(inner)


def _waits(block: ir.Block, loads: dict[Value, ir.Load]) -> int:
    """How many of the loads run while no check fails. One in a loop counts as two."""
    count = 0
    for op in block.ops:
        if isinstance(op, ir.For | ir.While):
            count += 2 * _waits(op.body, loads)
        elif isinstance(op, ir.If) and op.condition not in loads:
            count += max(_waits(arm, loads) for arm in op.blocks)
        count += isinstance(op, ir.Load) and op.result in loads
    return count


class _HostNeeds:
    """Finds the host's loads whose values only kernels and checks use. Those can load them."""

    def __init__(self, program: ir.Program) -> None:
        self.needed: set[ir.Entity] = {*symbols_of(program.results)}
        self.unread: dict[Value, ir.Load] = {}
        self.survey(program.body)

    def survey(self, block: ir.Block) -> None:
        self.needed.update(block.yields)
        for number, op in reversed(list(enumerate(block.ops))):
            if isinstance(op, ir.Kernel):
                sizes = (inner for inner in op.body.walk() if isinstance(inner, ir.Alloc | ir.Par))
                self.needed.update(*map(_own_uses, sizes))
            elif isinstance(op, ir.Routine):
                self.needed |= op.uses
            elif not isinstance(op, ir.CheckIndex):
                for inner in op.blocks:
                    self.survey(inner)
                if not self.only_picks_checks(op):
                    self.needed |= _own_uses(op)
            later = block.ops[number + 1 :]
            if isinstance(op, ir.Load) and op.result not in self.needed and _lasts(op, later):
                self.unread[op.result] = op

    def only_picks_checks(self, op: ir.Op) -> bool:
        """Whether it is a branch to a check, or to a loop's careful version. Both arms can run."""
        if not isinstance(op, ir.If) or op.results:
            return False
        inside = list(_host_ops(op))[1:]
        return any(isinstance(inner, ir.CheckIndex) for inner in inside) and all(
            isinstance(inner, ir.Kernel | ir.Alloc | ir.CheckIndex)
            or (isinstance(inner, ir.Load) and inner.result in self.unread)
            or self.only_picks_checks(inner)
            for inner in inside
        )


def _own_uses(op: ir.Op) -> frozenset[ir.Entity]:
    return ir.with_blocks(op, lambda _: ir.Block(())).uses


def _lasts(load: ir.Load, later: Sequence[ir.Op]) -> bool:
    """Whether the element stays as it is for as long as its value is used."""
    end = max((n + 1 for n, op in enumerate(later) if load.result in op.uses), default=0)
    runs = (inner for op in later[:end] for inner in nested(op) if isinstance(inner, ir.Run))
    written = [*map(written_buffers, later[:end]), *(run.buffers for run in runs)]
    return not any(load.buffer in buffers for buffers in written)


class _Deferrer:
    def __init__(self, program: ir.Program, needs: _HostNeeds) -> None:
        self.body, self.checks, self.unread = program.body, program.checks, needs.unread
        self.has_failed = Buffer.dense("has_failed", BOOL, [ONE])
        # The number of the check that failed, its index and its size.
        self.fault = Buffer.dense("fault", I64, [Index.of(3)])
        self.is_cleared = False
        # The checks that may have failed since the host last asked, and those yet to be launched.
        self.pending: dict[ir.CheckIndex, None] = {}
        self.queued: list[tuple[ir.CheckIndex, _Path]] = []
        self.ops: list[ir.Op] = []

    def whole(self) -> ir.Block:
        self.ops += map(ir.Alloc, (self.has_failed, self.fault))
        for op in self.body.ops:
            self.visit(op, ())
        self.ask()
        return ir.Block(tuple(self.ops))

    def is_deferred(self, op: ir.Op) -> bool:
        return not self.unread.keys().isdisjoint(_own_uses(op))

    def visit(self, op: ir.Op, path: _Path) -> None:
        match op:
            case ir.Load() if op.result in self.unread:
                return
            case ir.CheckIndex() if path or self.is_deferred(op):
                self.queued.append((op, path))
                return
            case ir.If() if path or self.is_deferred(op):
                for arm, way in zip(op.blocks, (True, False), strict=True):
                    for inner in arm.ops:
                        self.visit(inner, (*path, (op.condition, way)))
                return
            case ir.Alloc() | ir.Const():
                self.ops.append(op)
                return
        self.launch_checks()
        match op:
            case ir.Load():  # after a failure it would be garbage
                self.ask()
            case ir.CheckIndex() if self.pending:  # an earlier failure comes first
                fails = minimum(maximum(op.index, -1 - op.index) - op.size + 1, 1)
                self.ops.append(ir.For((), new_range("once", 0, fails), (), self.question()))
            case ir.Kernel():
                op = self.guarded(op, path, self.has_failed if self.pending else None)
            case ir.Routine():
                flag = Buffer.pointer(self.has_failed.name, BOOL, ir.Role.IN)
                body = map_ops(op.body, ir.Kernel, lambda kernel: self.guarded(kernel, (), flag))
                op = dataclasses.replace(op, params=(*op.params, flag), body=body)
            case ir.Run():
                self.clear()
                buffers, offsets = (*op.buffers, self.has_failed), (*op.offsets, 0)
                op = dataclasses.replace(op, buffers=buffers, offsets=offsets)
            case _ if op.blocks:
                op = self.control(op)
        self.ops.append(op)

    def control(self, op: ir.Op) -> ir.Op:
        inside = list(_host_ops(op))
        if any(isinstance(each, ir.Load) and each.result not in self.unread for each in inside):
            self.ask()
        deferred = (inner for each in inside if self.is_deferred(each) for inner in _host_ops(each))
        own = {check: None for check in deferred if isinstance(check, ir.CheckIndex)}
        if own or any(isinstance(each, ir.Run) for each in inside):
            self.clear()
        outer, before = self.ops, self.pending

        def rebuild(block: ir.Block) -> ir.Block:
            self.ops, self.pending = [], before | ({} if isinstance(op, ir.If) else own)
            for inner in block.ops:
                self.visit(inner, ())
            self.launch_checks()
            return dataclasses.replace(block, ops=tuple(self.ops))

        new = ir.with_blocks(op, rebuild)
        self.ops, self.pending = outer, before | own
        return new

    def clear(self) -> None:
        if not self.is_cleared:
            b = Builder()
            b.kernel("clear_fault", lambda: b.store(self.has_failed, [ZERO], b.const(False, BOOL)))
            self.ops += b.outermost().ops
            self.is_cleared = True

    def reach(self, r: Rewriter, op: ir.Op, path: _Path) -> Expr:
        """Load what the op took from the host, and tell whether the path leads to it."""
        used, b = {*op.uses, *(condition for condition, _ in path)}, r.builder
        for value in sorted(self.unread.keys() & used, key=lambda value: value.key):
            r.visit(self.unread[value])
        b.position = op.position
        tests = (Expr(b, r[test]) if way else ~Expr(b, r[test]) for test, way in path)
        return functools.reduce(Expr.__and__, tests, Expr(b, b.const(True, BOOL)))

    def guarded(self, kernel: ir.Kernel, path: _Path, flag: Buffer | None) -> ir.Kernel:
        if not (flag or path) and self.unread.keys().isdisjoint(kernel.uses):
            return kernel
        r, par = Rewriter(), kernel.par
        b = r.builder

        def point() -> None:
            runs = self.reach(r, kernel, path)
            if flag:
                runs &= ~Expr(b, b.load(flag, [ZERO]))
            b.branch(runs.value, lambda: r.inline((par or kernel).body), lambda: None)

        def body() -> None:
            r.inline(ir.Block(kernel.body.ops[:-1] if par else ()))
            b.position = (par or kernel).position
            b.par(list(map(r.range, par.ranges if par else ())), point)

        return dataclasses.replace(kernel, body=b.block(body))

    def launch_checks(self) -> None:
        r = Rewriter()
        b = r.builder

        def note() -> None:
            first = b.load(self.has_failed, [ZERO]) if self.pending else b.const(False, BOOL)
            has_failed = Expr(b, first)
            for check, path in self.queued:
                is_first = self.reach(r, check, path) & ~has_failed
                index, size = (Expr(b, b.index(r.index(i))) for i in (check.index, check.size))
                fails = is_first & ((index >= size) | (index < -size))
                for field, value in enumerate((index.like(self.checks.index(check)), index, size)):
                    b.store(self.fault, [Index.of(field)], value.value, fails.value, "any")
                has_failed |= fails
            b.store(self.has_failed, [ZERO], has_failed.value)

        if self.queued:
            b.position = self.queued[0][0].position
            b.kernel("note_checks", note)
            self.ops += b.outermost().ops
            self.pending = self.pending | {check: None for check, _ in self.queued}
            self.queued, self.is_cleared = [], True

    def ask(self) -> None:
        self.launch_checks()
        if self.pending:
            self.ops += self.question().ops
            self.pending = {}

    def question(self) -> ir.Block:
        """The host ops that raise the error of the check that has failed, if one has."""
        b = Builder()

        def report() -> None:
            number, index, size = (Index.of(b.load(self.fault, [Index.of(n)])) for n in range(3))
            for check in self.pending:
                distance = number - self.checks.index(check)
                is_other = minimum(maximum(distance, -distance), 1)
                own = new_range("once", is_other, 1)
                again = dataclasses.replace(check, index=index, size=size)
                b.emit(ir.For((), own, (), ir.Block((again,)), position=check.position))

        b.branch(b.load(self.has_failed, [ZERO]), report, lambda: None)
        return b.outermost()
