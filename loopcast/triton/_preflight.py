"""Moves a kernel's assumptions to a kernel of their own, which runs first and writes nothing."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping

from loopcast.codegen.dtypes import U64
from loopcast.codegen.index import Index
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.expr import Expr
from loopcast.codegen.ir.rewriter import Results, Rewriter, map_ops
from loopcast.codegen.passes.common.remove_dead_code import without_dead_code
from loopcast.triton._checks import Assumption, Checks, Fault

# With fewer programs than this, their tests are not worth a thread.
_THREADED_PROGRAMS = 1 << 13


class Preflight:
    """It cannot know what the kernel writes, and does not repeat its work on tensors of floats."""

    def __init__(self, kernel: ir.Kernel, checks: Checks) -> None:
        self.kernel, self.checks = kernel, checks
        self.unknown: set[ir.Entity] = set()
        count = -1
        while count < len(self.unknown):
            count = len(self.unknown)
            self._spread(kernel.body)
        self.tests = set(self._tests(kernel.body, is_certain=True))

    def site(self, op: ir.Op) -> Assumption | Fault | None:
        match op:
            case ir.If(then=ir.Block(ops=[*_, ir.Store(buffer=self.checks.notes) as store])):
                return self.checks.sites[(store.indices[0].constant or 0) - 1]
        return None

    @property
    def unforeseen(self) -> set[Assumption]:
        """The assumptions that it cannot test."""
        sites = (self.site(op) for op in self.kernel.body.walk() if op not in self.tests)
        return {site for site in sites if isinstance(site, Assumption)}

    def is_opaque(self, op: ir.Op) -> bool:
        """Whether it cannot tell which way a loop or a branch goes."""
        limits = (
            index for span in op.loop_ranges for index in (span.start, span.stop, span.stride)
        )
        needed: set[ir.Entity] = {symbol for index in limits for symbol in index.symbols}
        if isinstance(op, ir.While | ir.If):
            needed.add(op.condition)
        return not self.unknown.isdisjoint(needed)

    def _spread(self, block: ir.Block) -> None:
        for op in block.ops:
            for inner in op.blocks:
                self._spread(inner)
            if op.blocks:
                passed = [inner.yields for inner in op.blocks] + [getattr(op, "initial", ())]
                for number, result in enumerate(op.values):
                    sources = (values[number] for values in passed if values)
                    if self.is_opaque(op) or not self.unknown.isdisjoint(sources):
                        self.unknown.update([result, *op.blocks[0].params[number : number + 1]])
            elif isinstance(op, ir.Load | ir.Store) and op.buffer.role is not ir.Role.IN:
                self.unknown.update(op.values if op.buffer is not self.checks.notes else ())
            elif not self.unknown.isdisjoint(op.uses) or any(
                value.axes and value.dtype.is_float for value in op.values
            ):
                self.unknown.update(op.values)

    def _tests(self, block: ir.Block, is_certain: bool) -> Iterator[ir.Op]:
        """The notes that it takes. Both arms of a branch are tried if it cannot tell which runs."""
        for op in block.ops:
            site, is_opaque = self.site(op), self.is_opaque(op)
            if site is None and (isinstance(op, ir.If) or not is_opaque):
                for inner in op.blocks:
                    yield from self._tests(inner, is_certain and not is_opaque)
            # A scalar that cannot be loaded might keep a `while` from ending.
            is_wanted = isinstance(site, Assumption) or (
                site and site.is_scalar_load and is_certain
            )
            if is_wanted and not is_opaque:
                yield op

    def split(self, counts: Mapping[ir.Buffer, Index]) -> tuple[ir.Kernel, ir.Kernel]:
        """The kernel of tests, and the kernel without them. `counts` are the buffers' lengths."""

        def untested(op: ir.If) -> list[ir.Op]:
            if isinstance(self.site(op), Assumption):
                return []
            return [ir.with_blocks(op, lambda inner: map_ops(inner, ir.If, untested))]

        tests = without_dead_code(_Slicer(self, counts).run_on(self.kernel))
        threaded = tests.par.ranges[0].trips - _THREADED_PROGRAMS if tests.par else None
        tests = dataclasses.replace(tests, name=f"{tests.name}_tests", threaded=threaded)
        rest = dataclasses.replace(self.kernel, body=map_ops(self.kernel.body, ir.If, untested))
        return tests, without_dead_code(rest)


class _Slicer(Rewriter):
    def __init__(self, preflight: Preflight, counts: Mapping[ir.Buffer, Index]) -> None:
        super().__init__()
        self.preflight, self.counts = preflight, counts

    def range(self, span: ir.Range) -> ir.Range:
        return super().range(span)._replace(is_scalar=True)

    def rewrite(self, op: ir.Op) -> Results:
        b, preflight = self.builder, self.preflight
        if preflight.site(op) is not None:
            return super().rewrite(op) if op in preflight.tests else None
        if isinstance(op, ir.Store) and op.buffer is preflight.checks.notes:
            return super().rewrite(op)
        if isinstance(op, ir.Store | ir.Foreign) or (op.blocks and preflight.is_opaque(op)):
            for arm in op.blocks if isinstance(op, ir.If) else ():
                self.inline(arm)
        elif op.blocks or preflight.unknown.isdisjoint(op.values):
            if isinstance(op, ir.Load) and op.buffer in self.counts:
                # It may be the very load that is wrongly assumed to be inside its storage.
                ends = self.index(op.indices[0]), self.counts[op.buffer]
                at, count = (Expr(b, b.index(end)).bitcast(U64) for end in ends)
                return self.load(op, mask=b.both(self[op.mask], (at < count).value))
            return super().rewrite(op)
        return [b.const(0, value.dtype) for value in op.values]
