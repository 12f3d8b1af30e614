"""From positions in arrays to offsets from pointers."""

from __future__ import annotations

import dataclasses

from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import address
from loopcast.codegen.ir.rewriter import Results, Rewriter


def flatten_addresses(program: ir.Program) -> ir.Program:
    """Multiply indices by strides.

    Needs: any program. Guarantees: every access has one index, an offset in elements. Parameters
    are bare pointers and temporaries have one dimension.

        load x[i, j]    ->    load x[n * i + j]
    """
    return _Flattener().run(program)


class _Flattener(Rewriter):
    has_axes = False

    def parameter(self, param: ir.Entity) -> ir.Entity:
        return self.pointer(param) if isinstance(param, ir.Buffer) else param

    def pointer(self, param: ir.Buffer) -> ir.Buffer:
        self.buffers[param] = ir.Buffer.pointer(param.name, param.dtype, param.role)
        return self.buffers[param]

    def rewrite(self, op: ir.Op) -> Results:
        b = self.builder
        match op:
            case ir.Alloc(buffer):
                self.buffers[buffer] = b.alloc(
                    buffer.name, buffer.dtype, [self.index(buffer.count)]
                )
            case ir.Load() | ir.Store():
                return self.access(op, [self.index(address(op))])
            case ir.Routine():
                params = tuple(self.pointer(param) for param in op.params)
                return super().rewrite(dataclasses.replace(op, params=params))
            case ir.Kernel():
                self.has_axes = any(isinstance(inner, ir.DefineAxis) for inner in op.body.walk())
                return super().rewrite(op)
            case ir.Prefetch() if self.has_axes:
                pass  # the passes that follow choose the schedule, and their own hints
            case _:
                return super().rewrite(op)
        return None
