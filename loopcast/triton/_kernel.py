"""A kernel, and what is known of it before any launch."""

from __future__ import annotations

from loopcast.codegen.dtypes import BOOL, I8, I64, DType
from loopcast.triton._axes import Dimensions
from loopcast.triton._ops import WRITES, Node, Op, Type, operands_of_access
from loopcast.triton._origins import add_origins
from loopcast.triton._reading import read_kernel
from loopcast.triton._shifts import carry_shifts
from loopcast.triton._targets import find_targets


class Kernel:
    def __init__(self, name: str, text: str) -> None:
        self.name, self.body = name, read_kernel(text)
        carry_shifts(self.body)
        self.targets, self.tables = find_targets(self.body)
        self.params = self.body.params
        # The parameter that stands for all that addresses made from numbers lead to.
        self.elsewhere: int | None = None
        if any(len(self.params) in found for found in self.targets.values()):
            self.elsewhere = len(self.params)
            self.params = [*self.params, Node(Type((), I64, I8), "elsewhere")]
        self.pointers = [number for number, node in enumerate(self.params) if node.type.pointee]
        self.origins = add_origins(self.body, (op for op, x in self.targets.items() if len(x) > 1))
        self.ops, self.dimensions = list(self.body.walk()), Dimensions(self.body)
        loops = {op: list(op.regions[0].walk()) for op in self.ops if op.name == "while"}
        self._repeated = {inner for ops in loops.values() for inner in ops}
        regions = (region for op in self.ops for region in op.regions)
        self.used = {node for op in self.ops for node in op.operands}
        self.used.update(node for region in regions for node in region.yields)
        self.is_serial = any(map(self.needs_order, self.ops))
        self.changed = {n for op, found in self.targets.items() if op.name in WRITES for n in found}
        # What is polled counts as written, since it is read again each time.
        polled = (found for op, found in self.targets.items() if self.needs_order(op))
        self.written = self.changed.union(*polled)
        # The loops that poll memory and so may wait for another program, and those that do no more.
        self.waits = {op for op, ops in loops.items() if any(map(self.needs_order, ops))}
        self.idle = {op for op in self.waits if not any(map(_makes_progress, loops[op]))}
        self.grid_axes = {"xyz".index(op.word) for op in self.ops if op.name == "get_program_id"}

    def needs_order(self, op: Op) -> bool:
        """Whether an op shows a program what others have done, or cannot be done atomically."""
        if not op.name.startswith("atomic"):
            is_refetched = op in self._repeated and op.attribute("cache_?[mM]odifier") == "cv"
            return op.name == "print" or op.attribute("isVolatile") == "true" or is_refetched
        is_update = op.name == "atomic_rmw" and op.result not in self.used
        return not is_update or op.result.dtype.bits < 32


def _makes_progress(op: Op) -> bool:
    """Whether it stores, or counts."""
    if op.name == "atomic_rmw" and op.word in ("add", "fadd"):
        term = op.operands[1].op
        return not (term and term.name == "constant" and term.number == 0)
    return op.name == "store"


def accessed_dtype(op: Op) -> DType:
    pointee = operands_of_access(op)[0].type.pointee
    assert pointee is not None
    return I8 if pointee is BOOL else pointee
