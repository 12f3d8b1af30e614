"""Repeated layers."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

from loopcast.codegen.index import Symbol
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import (
    accesses,
    captures,
    may_be_routine,
    written_buffers,
)
from loopcast.codegen.ir.printer import print_program
from loopcast.codegen.ir.rewriter import Results, Rewriter


def share_kernels(program: ir.Program) -> ir.Program:
    """Make one routine of the kernels that do the same, for the same lines, in other memory.

    Needs: flat addresses. Guarantees: no two of the outermost kernels differ only in their buffers
    and in where they start in them. So later passes, and the back end, see each layer once.

        kernel a { store t[i] = load w[i] }         routine a(in w: f32*, inout t: f32*) { ... }
        kernel b { store y[i] = load w[64 + i] }    run a(w[0], t[0]); run a(w[64], y[0])
    """
    kernels = [op for op in program.body.ops if isinstance(op, ir.Kernel) and may_be_routine(op)]
    replaced: dict[ir.Op, list[ir.Op]] = {}
    for similar in _repeats(kernels, lambda kernel: (kernel.position, len(kernel.body.ops))):
        for equal in _repeats(similar, _meaning):
            replaced |= _share(equal)
    if not replaced:
        return program
    ops = tuple(new for op in program.body.ops for new in replaced.get(op, [op]))
    return dataclasses.replace(program, body=dataclasses.replace(program.body, ops=ops))


def _repeats(
    kernels: Iterable[ir.Kernel], key: Callable[[ir.Kernel], Hashable]
) -> list[list[ir.Kernel]]:
    groups = defaultdict(list)
    for kernel in kernels:
        groups[key(kernel)].append(kernel)
    return [group for group in groups.values() if len(group) > 1]


def _starts(kernel: ir.Kernel) -> dict[ir.Buffer, int]:
    """For each buffer from outside, the constant part of its first address."""
    starts: dict[ir.Buffer, int] = {}
    for op in accesses(kernel):
        if op.buffer in kernel.uses:
            starts.setdefault(op.buffer, op.indices[0].terms.get((), 0))
    return starts


def _meaning(kernel: ir.Kernel) -> Hashable:
    detached = _Detacher(kernel, _starts(kernel), is_anonymous=True)
    symbols = tuple(entity for entity in captures(kernel) if isinstance(entity, Symbol))
    body = ir.Block((dataclasses.replace(detached.run_on(kernel), name=""),))
    return symbols, print_program(ir.Program("", (*symbols, *detached.params), body))


def _share(kernels: Sequence[ir.Kernel]) -> dict[ir.Op, list[ir.Op]]:
    first, starts = kernels[0], list(map(_starts, kernels))
    # The routine keeps the lowest addresses, so that no pointer is moved out of its array.
    lowest = list(map(min, zip(*(each.values() for each in starts), strict=True)))
    offsets = [[a - b for a, b in zip(each.values(), lowest, strict=True)] for each in starts]
    detached = _Detacher(first, dict(zip(starts[0], offsets[0], strict=True)), is_anonymous=False)
    label, body = Symbol(first.name), ir.Block((detached.run_on(first),))
    replaced: dict[ir.Op, list[ir.Op]] = {
        kernel: [ir.Run(label, tuple(buffers), tuple(moved), position=kernel.position)]
        for kernel, buffers, moved in zip(kernels, starts, offsets, strict=True)
    }
    replaced[first].insert(0, ir.Routine(label, detached.params, body, position=first.position))
    return replaced


class _Detacher(Rewriter):
    """Gives a kernel pointers of its own, which are `offsets` further on in its buffers."""

    def __init__(
        self, kernel: ir.Kernel, offsets: dict[ir.Buffer, int], is_anonymous: bool
    ) -> None:
        super().__init__()
        self.offsets, self.is_anonymous, written = offsets, is_anonymous, written_buffers(kernel)
        for old in offsets:
            role = ir.Role.INOUT if old in written else ir.Role.IN
            self.buffers[old] = ir.Buffer.pointer("" if is_anonymous else old.name, old.dtype, role)
        self.params = tuple(self.buffers.values())

    def bind(self, old: Iterable[ir.Value], new: Iterable[ir.Value]) -> None:
        if self.is_anonymous:
            self.values.update(zip(old, new, strict=True))
        else:
            super().bind(old, new)

    def rewrite(self, op: ir.Op) -> Results:
        if isinstance(op, ir.Load | ir.Store) and op.buffer in self.offsets:
            return self.access(op, [self.index(op.indices[0]) - self.offsets[op.buffer]])
        return super().rewrite(op)
