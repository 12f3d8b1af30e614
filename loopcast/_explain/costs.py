"""What a program pays that its source does not show: checks, scratch memory and waits for a GPU."""

from __future__ import annotations

from collections.abc import Generator, Iterator

from loopcast._explain.notes import History, Note
from loopcast._explain.sizes import roughly
from loopcast.codegen.errors import CHECK_ERRORS
from loopcast.codegen.ir import nodes as ir


def cost_notes(history: History) -> Iterator[Note]:
    final = history[-1][1]
    is_on_gpu = any(kernel.launch for kernel in final.kernels)
    yield from map(_check_note, final.checks)
    # Later passes move scratch to the host, where it looks like any temporary.
    blocked = [program for _, program in history if program.stage >= ir.Stage.BLOCKED]
    for op in (op for program in blocked[:1] for k in program.kernels for op in k.body.walk()):
        if isinstance(op, ir.Alloc):
            yield _scratch_note(op, is_on_gpu)
    if is_on_gpu:
        yield from _wait_notes(final.body, is_idle=False)


def _check_note(check: ir.CheckIndex) -> Note:
    if check.dimension is None:
        message = f"a check remains for {CHECK_ERRORS[check.error]}: {check.cause}"
        return Note(check.position, "checks", message.removesuffix(": "))
    message = f"an index along axis {check.dimension} is checked as the program runs"
    return Note(check.position, "checks", message)


def _scratch_note(op: ir.Alloc, is_on_gpu: bool) -> Note:
    name, size = op.buffer.name or "a temporary", roughly(op.buffer.count * op.buffer.dtype.size)
    if is_on_gpu:
        return Note(op.position, "memory", f"{name} spills to global memory: {size} a program")
    return Note(op.position, "memory", f"{name} is kept in scratch memory: {size} a thread")


def _wait_notes(block: ir.Block, is_idle: bool, often: str = "") -> Generator[Note, None, bool]:
    """A load on the host waits, unless the GPU `is_idle`. Returns whether it is at the end."""
    for number, op in enumerate(block.ops):
        if isinstance(op, ir.Load) and not is_idle:
            later = (x.position for x in ir.Block(block.ops[number:]).walk() if x.position)
            yield Note(next(later, None), "waits", f"the host waits for the GPU{often}")
        if isinstance(op, ir.If):
            then = yield from _wait_notes(op.then, is_idle, often)
            is_idle = (yield from _wait_notes(op.otherwise, is_idle, often)) and then
        elif isinstance(op, ir.For | ir.While):
            is_idle &= not any(isinstance(x, ir.Kernel | ir.Run) for x in op.body.walk())
            yield from _wait_notes(op.body, is_idle, ", in each trip of a loop")
        elif isinstance(op, ir.Load | ir.Kernel | ir.Run):
            is_idle = isinstance(op, ir.Load)
    return is_idle
