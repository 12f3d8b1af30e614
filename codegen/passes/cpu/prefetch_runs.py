"""The run of memory that a later item of a work list leads to, as in a search of a graph."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from loopcast.codegen.index import ONE, Index, Symbol, estimate, maximum, minimum, symbols_of
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import address, is_rare, is_whole
from loopcast.codegen.ir.nodes import Value
from loopcast.codegen.ir.rewriter import Results, Rewriter, map_kernels

# How many trips ahead to look, and the bytes of an array that the nearer caches do not hold.
_AHEAD, _DISTANT = 4, 1 << 20


def prefetch_runs(program: ir.Program) -> ir.Program:
    """Ask ahead for the start of an inner loop's run, where two loads in a row lead to it.

    Needs: a unified program whose addresses are not flat. Guarantees: the same results. The loads
    that look ahead are clamped to their arrays. A processor cannot get that far by itself, since it
    mispredicts the branches in between.

        for i { v = load queue[i]; s = load starts[v]; for k { load edges[s + k] ... } }
            ->    for i { prefetch edges[load starts[load queue[i + 4]]]; ... }
    """

    def prefetch(kernel: ir.Kernel) -> ir.Kernel:
        ops = list(kernel.body.walk())
        if kernel.par or any(isinstance(op, ir.DefineAxis) for op in ops):
            return kernel
        loops = (op for op in ops if isinstance(op, ir.For | ir.While))
        chains = {loop.body: found for loop in loops if (found := list(_chains(loop)))}
        return _Fetcher(chains).run_on(kernel) if chains else kernel

    return map_kernels(program, prefetch)


class _Chain(NamedTuple):
    """The ops that lead from a loop's counter to the first element of a run."""

    counter: Symbol
    step: Index
    ops: list[ir.Op]
    buffer: ir.Buffer
    offset: Index


def _chains(loop: ir.For | ir.While) -> Iterator[_Chain]:
    producers = {value: op for op in loop.body.walk() for value in op.values}
    steps: dict[Symbol, Index] = {span.variable: span.stride for span in loop.loop_ranges}
    for param, following in zip(loop.body.params, loop.body.yields, strict=True):
        if isinstance(op := producers.get(following), ir.IndexValue) and op.index - param == 1:
            steps[param] = ONE
    for inner in (op for op in loop.body.walk() if isinstance(op, ir.For)):
        variable = inner.range.variable
        for load in (
            op for op in inner.body.ops if isinstance(op, ir.Load) and is_whole(op.buffer)
        ):
            is_distant = estimate(load.buffer.count) * load.buffer.dtype.size >= _DISTANT
            if not is_distant or address(load).stride(variable) != 1:
                continue
            first = [index.substitute({variable: inner.range.start}) for index in load.indices]
            offset = load.buffer.offset(first)
            needed: set[ir.Entity] = {load.buffer, *symbols_of(first)}
            ops: list[ir.Op] = []
            for op in reversed(list(loop.body.walk())):
                if not needed.isdisjoint(op.values):
                    ops.insert(0, op)
                    needed |= _inputs(op, needed)
                    needed -= set(op.values)
            match list(needed - loop.uses):
                case [Symbol() as counter] if counter in steps and all(map(_is_harmless, ops)):
                    if _depth(ops, offset) >= 2 and not _divides(offset):
                        yield _Chain(counter, steps[counter], ops, load.buffer, offset)


def _usual_arm(op: ir.If) -> ir.Block:
    """The one in which a check passes."""
    return op.otherwise if is_rare(op.then) else op.then


def _inputs(op: ir.Op, needed: set[ir.Entity]) -> set[ir.Entity]:
    if isinstance(op, ir.If):
        pairs = zip(op.results, _usual_arm(op).yields, strict=True)
        return {given for result, given in pairs if result in needed}
    return {op.buffer, *symbols_of(op.indices)} if isinstance(op, ir.Load) else set(op.uses)


def _depth(ops: list[ir.Op], offset: Index) -> int:
    """The most loads that wait for each other on the way to an offset."""
    depths: dict[ir.Entity, int] = {}
    for op in ops:
        before = max((depths.get(entity, 0) for entity in op.uses), default=0)
        depths.update(dict.fromkeys(op.values, before + isinstance(op, ir.Load)))
    return max((depths.get(symbol, 0) for symbol in offset.symbols), default=0)


def _divides(index: Index) -> bool:
    terms = index.compounds
    return any(t.kind in ("//", "%") or _divides(t.left) or _divides(t.right) for t in terms)


def _is_harmless(op: ir.Op) -> bool:
    match op:
        case ir.If():
            return is_rare(op.then) != is_rare(op.otherwise) and not _usual_arm(op).ops
        case ir.Load():
            return is_whole(op.buffer) and not _divides(address(op))
        case ir.IndexValue():
            return not _divides(op.index)
        case ir.Apply():
            return op.operator in ("add", "sub", "mul")
    return isinstance(op, ir.Const | ir.Cast)


class _Fetcher(Rewriter):
    def __init__(self, chains: dict[ir.Block, list[_Chain]]) -> None:
        super().__init__()
        self.chains = chains

    def inline(self, block: ir.Block) -> Sequence[Value]:
        for chain in self.chains.get(block, ()):
            ahead, b = self.fork(_Lookahead()), self.builder
            later = self.index(chain.step * _AHEAD + chain.counter)
            ahead.symbols[chain.counter] = later
            if isinstance(chain.counter, Value):
                ahead.values[chain.counter] = b.index(later, chain.counter.dtype)
            ahead.inline(ir.Block(tuple(chain.ops)))
            b.prefetch(self.buffer(chain.buffer), ahead.index(chain.offset))
        return super().inline(block)


class _Lookahead(Rewriter):
    def rewrite(self, op: ir.Op) -> Results:
        b = self.builder
        if isinstance(op, ir.If):
            return self.each(_usual_arm(op).yields)
        if not isinstance(op, ir.Load):
            return super().rewrite(op)
        sizes = self.indices(op.buffer.shape or ())
        places = zip(self.indices(op.indices), sizes, strict=True)
        inside = [minimum(maximum(at, 0), size - 1) for at, size in places]
        exists = b.nonnegative(functools.reduce(minimum, sizes, ONE) - 1)
        return b.load(self.buffer(op.buffer), inside, exists)
