"""Which lines share a kernel, and why others do not."""

from __future__ import annotations

from collections.abc import Iterator

from loopcast._explain.notes import Note, home_of, is_in_library, lines
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.reasons import Reason

_REDUCTIONS = {"add": "sum", "mul": "product", "and": "all", "or": "any"}


def fused_notes(program: ir.Program) -> Iterator[Note]:
    for kernel in program.kernels:
        working = (ir.Apply, ir.Cast, ir.Reduce, ir.Scan, ir.Contract, ir.Store)
        ops = [op for op in kernel.body.walk() if isinstance(op, working)]
        positions = [at for at in dict.fromkeys(op.position for op in ops) if at]
        own, home = [at for at in positions if not is_in_library(at)], home_of(kernel)
        has_loops = any(op.blocks for op in kernel.body.ops)
        # What is written in one loop needed no fusing.
        if len(ops) > 1 and own and (not has_loops or own != positions):
            message = f"the work of {lines(own, home)} is fused into {kernel.name}"
            yield Note(home, "fusion", message)


def refusal_note(reason: Reason) -> Iterator[Note]:
    root, group = reason.about
    node, last = root.node, list(group.members)[-1].node
    if not (isinstance(node, g.HostStep) and isinstance(last, g.HostStep)):
        other = f"{_describe(last)} on {lines([last.position], node.position)}"
        yield Note(
            node.position, "fusion", f"{_describe(node)} is not fused with {other}", reason.text
        )


def _describe(node: g.Node) -> str:
    match node:
        case g.KernelCall():
            names = [op.name for op in node.body.walk() if isinstance(op, ir.Kernel)]
            return f"the call of {names[0]}" if names else "the loop"
        case g.Control():
            return "the branch" if isinstance(node, g.If) else "the loop"
        case g.Fetch():
            return "the number that the host fetches"
        case g.Check():
            return "the index check"
        case g.Update():
            return f"the update of {node.name or 'an array'}"
        case g.Reduce() | g.Scan() if not node.name:
            running = "running " * isinstance(node, g.Scan)
            return f"the {running}{_REDUCTIONS.get(node.reducer, node.reducer)}"
        case g.Cast() if not node.name:
            return _describe(node.operand)
        case g.Elementwise() if not node.name:
            return f"the {node.operator}"
    return node.name or f"the {type(node).__name__.lower()}"
