"""Builds the loop IR that computes an element of a node."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from loopcast.codegen.dtypes import I64
from loopcast.codegen.errors import Position
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.uses import Lookup, Use, Uses
from loopcast.codegen.index import Index, Symbol
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.builder import Builder, narrowest_index_dtype
from loopcast.codegen.ir.nodes import Axis, Buffer, Value
from loopcast.codegen.ir.reducers import POSITIONAL
from loopcast.codegen.promotion import Signature


class Elements:
    """Computes elements. A subclass says which nodes are given instead, and what they give."""

    def __init__(self, builder: Builder, uses: Uses) -> None:
        self.builder, self.uses = builder, uses
        # What the symbols in coordinates stand for. Others stand for themselves.
        self.symbols: dict[Symbol, Index] = {}
        self.values: dict[Use, Value] = {}

    def is_given(self, node: g.Node) -> bool:
        raise NotImplementedError

    def given(self, use: Use) -> Value:
        raise NotImplementedError

    def value(self, wanted: Use, position: Position | None) -> Value:
        # A stack and not recursion, since a chain of operations may be thousands long.
        pending = [(wanted, position)]
        while pending:
            use, position = pending[-1]
            if use in self.values:
                pending.pop()
            elif self.is_given(use.node):
                # A load belongs to the line that needs it.
                self.builder.position = position
                self.values[use] = self.given(use)
            elif missing := [o for o in self.uses.operands(use) if o not in self.values]:
                pending += [(operand, use.node.position) for operand in reversed(missing)]
            else:
                self.values[use] = self.compute(use)
        return self.values[wanted]

    def index(self, index: Index) -> Index:
        lookups: dict[Symbol, Index] = {}
        for symbol in index.symbols:
            if isinstance(symbol, Lookup):
                known = self.builder.constant_of(value := self.values[symbol.use])
                lookups[symbol] = Index.of(value if known is None else int(known))
        return index.substitute({**self.symbols, **lookups})

    def load(self, buffer: Buffer, use: Use, mask: Value | None = None) -> Value:
        b = self.builder
        conditions = [b.nonnegative(self.index(guard)) for guard in use.guards]
        indices = [self.index(coordinate) for coordinate in use.at]
        return b.load(buffer, indices, functools.reduce(b.both, conditions, mask))

    def compute(self, use: Use) -> Value:
        b, node, parts = self.builder, use.node, self.uses.operands(use)
        operands = [self.value(part, node.position) for part in parts]
        b.position = node.position
        match node:
            case g.Constant():
                return b.const(node.value, node.dtype)
            case g.Parameter():
                return node.value
            case g.Indices():
                index = node.index.substitute(dict(zip(node.axes, use.at, strict=True)))
                result = b.index(self.index(index), node.dtype)
            case g.Elementwise():
                signature = Signature(node.signature, node.dtype)
                result = b.apply(node.operator, *operands, signature=signature)
            case g.Cast():
                result = b.cast(operands[0], node.dtype)
            case g.Bitcast():
                result = b.cast(operands[0], node.dtype, "bitcast")
            case g.View():
                result = operands[-1]
            case g.Concatenate():
                result = operands[-1]
                for part, value in list(zip(parts, operands, strict=True))[-2::-1]:
                    before_end = b.nonnegative(self.index(part.guards[-1]))
                    result = b.apply("select", before_end, value, result)
            case _:
                raise NotImplementedError(type(node))
        return self.named(node, result)

    def combine(self, node: g.Reduce | g.Scan, operand: Value, along: Sequence[Axis]) -> Value:
        b = self.builder
        b.position = node.position
        if isinstance(node, g.Scan):
            if not along:
                return b.cast(operand, node.dtype)
            return b.scan(node.reducer, operand, along[0], node.dtype)
        if node.reducer not in POSITIONAL:
            [result] = b.reduce(node.reducer, [operand], along, [node.dtype])
            if node.reducer == "add" and node.dtype.is_inexact and not along:
                # A sum starts from 0.0, so that of a lone -0.0 is 0.0.
                return b.apply("add", result, b.const(0, node.dtype))
            return result
        lengths = tuple(n for d in node.dimensions if (n := node.operand.shape[d]) != 1)
        place = ir.row_major_offset(along, lengths)
        places = b.index(place, narrowest_index_dtype(place))
        return b.cast(b.reduce(node.reducer, [operand, places], along)[1], I64)

    def named(self, node: g.Node, value: Value) -> Value:
        if not isinstance(node, g.InPlace) and self.builder.constant_of(value) is None:
            value.name = value.name or node.name
        return value
