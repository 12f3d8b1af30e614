"""From complex numbers to their real and imaginary parts."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence

from loopcast.codegen.dtypes import DType
from loopcast.codegen.index import ONE, Index
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.expr import Expr
from loopcast.codegen.ir.nodes import Buffer, Value
from loopcast.codegen.ir.rewriter import Results, Rewriter
from loopcast.codegen.math.complex import COMPLEX_FORMS, Complex, is_small_whole, whole_power
from loopcast.codegen.passes.common.remove_dead_code import remove_dead_code


def split_complex(program: ir.Program) -> ir.Program:
    """Compute each complex value as two real ones.

    Needs: a logical program, whose scalar parameters are real and which only adds complex numbers
    up. Guarantees: no dtype is complex. Such a parameter gains a last dimension of 2, and such a
    temporary becomes two. It runs on loop IR, since a kernel's loops are that from the start.

        z: c64 = load x[i]; y: f32 = abs(z)    ->    y: f32 = hypot(load x[i, 0], load x[i, 1])
    """
    entities = (*program.params, *(e for op in program.body.walk() for e in op.defines))
    if not any(isinstance(e, Value | Buffer) and e.dtype.is_complex for e in entities):
        return program
    return remove_dead_code(_Splitter().run(program))


class _Splitter(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.parts: dict[Value, Complex] = {}
        # For each part of a complex buffer: its buffer, and the indices that follow the others.
        self.halves: dict[Buffer, list[tuple[Buffer, tuple[Index, ...]]]] = {}

    def parameter(self, param: ir.Entity) -> ir.Entity:
        if not (isinstance(param, Buffer) and param.dtype.is_complex):
            return param
        assert param.shape is not None
        shape, strides = (*param.shape, Index.of(2)), (*(2 * s for s in param.strides), ONE)
        pairs = dataclasses.replace(param, dtype=param.dtype.part, shape=shape, strides=strides)
        self.halves[param] = [(pairs, (Index.of(half),)) for half in range(2)]
        return self.buffers.setdefault(param, pairs)

    def as_complex(self, old: Value, dtype: DType) -> Complex:
        if old in self.parts:
            return self.parts[old].cast(dtype.part)
        real = Expr(self.builder, self[old]).cast(dtype.part)
        return Complex(real, real.like(0))

    def convert(self, old: Value, dtype: DType) -> list[Value]:
        """The one or two values that an old one is, as a dtype."""
        if dtype.is_complex:
            return [part.value for part in self.as_complex(old, dtype)]
        if old not in self.parts:
            return [self[old]]
        z = self.parts[old]
        return [(~z.is_zero() if dtype.is_bool else z.real.cast(dtype)).value]

    def convert_each(self, values: Sequence[Value], slots: Sequence[Value]) -> list[Value]:
        pairs = zip(values, slots, strict=True)
        return [part for value, slot in pairs for part in self.convert(value, slot.dtype)]

    def carried(self, values: Iterable[Value]) -> list[Value]:
        return [
            Value(v.dtype.part if v.dtype.is_complex else v.dtype, self.axis_set(v.axes), v.name)
            for v in values
            for _ in range(1 + v.dtype.is_complex)
        ]

    def bind(self, old: Iterable[Value], new: Iterable[Value]) -> None:
        """`new` has two values for each complex one."""
        parts = iter(new)
        for value in old:
            if not value.dtype.is_complex:
                super().bind([value], [next(parts)])
                continue
            self.parts[value] = Complex(*(Expr(self.builder, next(parts)) for _ in range(2)))
            for part, suffix in zip(self.parts[value], ("re", "im"), strict=True):
                if value.name and not part.value.name and part.constant is None:
                    part.named(f"{value.name}_{suffix}")

    def run_block(self, block: ir.Block, slots: Sequence[Value], *given: Value) -> list[Value]:
        self.bind(block.params, given)
        self.inline(block)
        return self.convert_each(block.yields, slots)

    def rewrite(self, op: ir.Op) -> Results:
        b = self.builder
        match op:
            case ir.Alloc(buffer) if buffer.dtype.is_complex:
                self.halves[buffer] = []
                for _ in range(2):
                    half = dataclasses.replace(buffer, dtype=buffer.dtype.part)
                    super().rewrite(dataclasses.replace(op, buffer=half))
                    self.halves[buffer].append((self.buffers[half], ()))
            case ir.Load(buffer=buffer) if buffer in self.halves:
                at = self.indices(op.indices)
                return [b.load(half, at + end, self[op.mask]) for half, end in self.halves[buffer]]
            case ir.Store(buffer):
                places = self.halves.get(buffer, [(buffer, ())])
                values = self.convert(op.value, buffer.dtype)
                at, halves = self.indices(op.indices), zip(places, values, strict=True)
                old = [
                    self.access(dataclasses.replace(op, buffer=half), at + end, value=value)
                    for (half, end), value in halves
                ]
                return list(filter(None, old))
            case ir.Grow(buffer=pool) if pool in self.halves:
                return b.grow(self.buffers[pool], 2 * self.index(op.count))
            case ir.For() | ir.While():
                initial, like = self.convert_each(op.initial, op.results), op.body.params
                return self.loop_like(
                    op,
                    initial,
                    lambda *now: self.run_block(op.body, like, *now),
                    self.carried(like),
                )
            case ir.If():
                arms = (lambda arm=arm: self.run_block(arm, op.results) for arm in op.blocks)
                return b.branch(
                    self[op.condition], next(arms), next(arms), self.carried(op.results)
                )
            case ir.Compute() | ir.Reduce() if self.is_complex(op):
                return self.compute(op)
            case _:
                return super().rewrite(op)
        return None

    def is_complex(self, op: ir.Op) -> bool:
        takes = isinstance(op, ir.Apply) and op.signature[-1].is_complex
        return takes or op.values[0].dtype.is_complex or not op.uses.isdisjoint(self.parts)

    def compute(self, op: ir.Compute | ir.Reduce) -> Results:
        b, dtype = self.builder, op.values[0].dtype
        match op:
            case ir.Const():
                return [b.const(op.value, dtype.part), b.const(0, dtype.part)]
            case ir.Cast():
                return self.convert(op.operand, dtype)
            case ir.Apply(operator="complex"):
                return [b.cast(self[part], dtype.part) for part in op.operands]
            case ir.Apply():
                result = self.apply(op)
                return result.value if isinstance(result, Expr) else [x.value for x in result]
            case ir.Broadcast():
                axes = self.axis_set(op.result.axes)
                return [b.broadcast(part, axes) for part in self.convert(op.operand, dtype)]
            case ir.Reduce(reducer="add"):
                parts = self.convert(op.operands[0], dtype)
                return [b.reduce("add", [part], self.surviving(op.axes))[0] for part in parts]
            case ir.Scan(reducer="add"):
                parts = self.convert(op.operand, dtype)
                return [b.scan("add", part, self.axis(op.axis)) for part in parts]
        raise NotImplementedError(type(op))

    def apply(self, op: ir.Apply) -> Complex | Expr:
        b, last = self.builder, op.operands[-1]
        operands: list[Complex | Expr] = [
            self.as_complex(value, dtype) if dtype.is_complex else Expr(b, self[value])
            for value, dtype in zip(op.operands, op.signature, strict=True)
        ]
        exponent = b.constant_of(self[last]) if op.operator == "pow" else None
        if exponent is not None and is_small_whole(exponent):
            return whole_power(self.as_complex(op.operands[0], op.result.dtype), int(exponent))
        return COMPLEX_FORMS[op.operator](*operands)
