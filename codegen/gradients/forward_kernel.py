"""Forward mode through a kernel: each active value and buffer gets a tangent beside it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

from loopcast.codegen.gradients.lanes import gather_lanes, places_of_extremes
from loopcast.codegen.gradients.rerunning import Rerun, change_of
from loopcast.codegen.gradients.terms import BITS, Chain, OfValues, no_derivative, working
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.nodes import Buffer, Value
from loopcast.codegen.ir.rewriter import Results, Rewriter


def with_tangents(rerun: Rerun, tangents: Mapping[Buffer, Buffer], is_nested: bool) -> ir.Kernel:
    """The kernel that carries the tangents of its arguments along as it runs."""
    kernel = _Tangents(rerun, tangents, is_nested).run_on(rerun.kernel)
    return dataclasses.replace(kernel, name=f"{kernel.name}_tangent")


class _Tangents(Rewriter):
    def __init__(self, rerun: Rerun, tangents: Mapping[Buffer, Buffer], is_nested: bool) -> None:
        super().__init__()
        self.rerun, self.chain = rerun, Chain(OfValues(self.builder), is_nested)
        self.tangents: dict[Value, Value] = {}
        self.tangent_buffers = dict(tangents)

    def tangent(self, value: Value, like: Value | Buffer | None = None) -> Value:
        dtype = working((like or value).dtype)
        return self.builder.cast(self.tangents.get(value) or self.builder.const(0, dtype), dtype)

    def rewrite(self, op: ir.Op) -> Results:
        b, rerun = self.builder, self.rerun
        if isinstance(op, ir.For | ir.While | ir.If):
            return self.control(op)
        if isinstance(op, ir.Store):
            if op.buffer in self.tangent_buffers:
                twin = dataclasses.replace(op, buffer=self.tangent_buffers[op.buffer])
                self.access(twin, value=self.tangent(op.value, op.buffer))
            is_kept = op.buffer in rerun.redone or op.buffer not in rerun.kernel.uses
            return super().rewrite(op) if is_kept else None
        if (results := super().rewrite(op)) is not None:
            self.bind(op.values, [results] if isinstance(results, Value) else results)
        if isinstance(op, ir.Alloc) and op.buffer in rerun.active:
            self.tangent_buffers[op.buffer] = change_of(self.buffers[op.buffer])
            b.emit(ir.Alloc(self.tangent_buffers[op.buffer], position=op.position))
        for result in op.values[:1]:
            if result in rerun.active and result.dtype.is_inexact:
                self.tangents[result] = self.derive(op, result)
        return None

    def derive(self, op: ir.Op, result: Value) -> Value:
        b, chain, dtype = self.builder, self.chain, working(result.dtype)
        operands = (x for x in op.uses if isinstance(x, Value) and x in self.rerun.active)
        if isinstance(op, ir.Cast | ir.Apply) and not all(x.dtype.is_inexact for x in operands):
            raise no_derivative(BITS, op.position)
        match op:
            case ir.Load():
                return b.load(
                    self.tangent_buffers[op.buffer], self.indices(op.indices), self[op.mask]
                )
            case ir.Cast() | ir.Broadcast():
                return self.tangent(op.operand, result)
            case ir.Apply():
                taken = self[result], self.each(op.operands), op.signature, op.position
                pairs = zip(op.operands, chain.partials(op.operator, *taken), strict=True)
                terms = (
                    chain.through(self.tangents[x], p, dtype)
                    for x, p in pairs
                    if x in self.tangents
                )
                return self.total(filter(None, terms), result)
            case ir.Contract():
                so_far = self.tangent(op.initial, result)
                for x, other in ((op.left, op.right), (op.right, op.left)):
                    if x in self.tangents:
                        factor = b.cast(b.cast(self[other], op.operand_dtype), dtype)
                        pair = (self.tangent(x, result), factor)[:: 1 if x is op.left else -1]
                        so_far = b.contract(pair[0], pair[1], self.axis(op.axis), so_far)
                return so_far
            case ir.Reduce() if op.reducer != "mul":
                axes, change = self.surviving(op.axes), self.tangent(op.operands[0], result)
                if op.reducer != "add":
                    partial = chain.extreme_partial(
                        self[op.operands[0]], self[result], lambda x: b.reduce("add", [x], axes)[0]
                    )
                    change = chain.through(change, partial, dtype)
                return b.reduce("add", [change], axes)[0]
            case ir.Scan(reducer="add"):
                return b.scan("add", self.tangent(op.operand, result), self.axis(op.axis))
            case ir.Scan(reducer="max" | "min"):
                places = places_of_extremes(b, self[op.operand], self[result], self.axis(op.axis))
                return gather_lanes(b, self.tangent(op.operand), self.axis(op.axis), places)
        raise no_derivative(f"this {type(op).__name__.lower()}", op.position)

    def total(self, terms: Iterable[Value], result: Value) -> Value:
        b, (first, *others) = self.builder, [*terms] or [self.tangent(result)]
        for term in others:
            first = b.apply("add", first, term)
        return first

    def control(self, op: ir.For | ir.While | ir.If) -> Sequence[Value]:
        own, slots = len(op.results), op.results if isinstance(op, ir.If) else op.body.params
        active = [n for n, x in enumerate(slots) if x in self.rerun.active and x.dtype.is_inexact]
        like = self.carried(slots)
        like += [Value(working(like[n].dtype), like[n].axes) for n in active]

        def with_changes(values: Sequence[Value]) -> list[Value]:
            return [*self.each(values), *(self.tangent(values[n], slots[n]) for n in active)]

        def take(old: Sequence[Value], new: Sequence[Value]) -> Sequence[Value]:
            self.tangents.update(zip((old[n] for n in active if old), new[own:], strict=True))
            return new[:own]

        def run(block: ir.Block, *given: Value) -> list[Value]:
            self.enter(block, take(block.params, given))
            return with_changes(block.yields)

        if isinstance(op, ir.If):
            arms = (lambda: run(op.then), lambda: run(op.otherwise))
            return take(op.results, self.builder.branch(self[op.condition], *arms, like))
        found = self.loop_like(op, with_changes(op.initial), lambda *now: run(op.body, *now), like)
        return take(op.results, found)
