"""Checks the rules of a program's stage. docs/reference/ir.md lists them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from loopcast.codegen.dtypes import BOOL, I64, DType
from loopcast.codegen.errors import VerifyError
from loopcast.codegen.index import ONE
from loopcast.codegen.ir import matrices, reducers
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import polls
from loopcast.codegen.ir.nodes import Stage, Value, axes_of
from loopcast.codegen.ir.printer import print_op
from loopcast.codegen.operators import OPERATORS, Family

_HOST_ONLY_OPS = (ir.Kernel, ir.Place, ir.CheckIndex, ir.Routine, ir.Run)
_HOST_OPS = (
    *_HOST_ONLY_OPS,
    ir.Alloc,
    ir.For,
    ir.While,
    ir.If,
    ir.Load,
    ir.Const,
    ir.Poll,
    ir.Grow,
)


def verify(program: ir.Program, stage: Stage | None = None) -> None:
    """Raise `VerifyError` unless the program obeys its stage's rules, or those of `stage`."""
    verifier = _Verifier(stage or program.stage, program.workspace)
    for function in program.functions:
        verifier.block(function.body, [function.axis] if function.axis else [], in_kernel=True)
        verifier.require(len(function.body.yields) == 1, f"{function.name} must yield one value")
        verifier.require(not any(map(polls, function.body.ops)), f"{function.name} must not poll")
        verifier.functions[function.name] = function
    verifier.block(program.body, program.all_params, in_kernel=False)


class _Verifier:
    def __init__(self, stage: Stage, workspace: ir.Buffer | None) -> None:
        self.stage, self.workspace = stage, workspace
        # In the order of their definition.
        self.scope: dict[ir.Entity, None] = {}
        self.functions: dict[str, ir.Function] = {}
        self.routines: dict[ir.Entity, ir.Routine] = {}
        self.op: ir.Op | None = None
        # The axes along which lanes may have taken different paths to the current op.
        self.divergent = ir.NO_AXES
        self.tiled: set[ir.Axis] = set()
        self.has_matrices = False
        # Whether several threads may run the current kernel.
        self.is_shared = False

    def require(self, condition: bool, rule: str) -> None:
        if not condition:
            where = f" in `{print_op(self.op).strip()}`" if self.op else ""
            position = self.op.position if self.op else None
            raise VerifyError(f"invalid {self.stage.name.lower()} IR: {rule}{where}", position)

    def define(self, entities: Iterable[ir.Entity]) -> None:
        for entity in entities:
            self.require(entity not in self.scope, f"{entity.name} is defined twice")
            self.scope[entity] = None
            if isinstance(entity, Value):
                weak = entity.dtype.weak and self.stage >= Stage.UNIFIED
                self.require(not weak, "a weak dtype is left")
                too_many = len(entity.axes) > 1 and self.stage >= Stage.VECTOR
                self.require(not too_many, "a value has more than one axis")
            elif isinstance(entity, ir.Axis) and self.stage >= Stage.BLOCKED:
                blocked = entity.count is not None and bool(entity.count.constant)
                self.require(blocked, f"axis {entity.name} has no constant width")
            elif isinstance(entity, ir.Buffer):
                plain = not entity.dtype.weak and not entity.dtype.is_mask
                self.require(plain, f"a buffer cannot hold {entity.dtype}")

    def block(self, block: ir.Block, bound: Iterable[ir.Entity], in_kernel: bool) -> None:
        owner, outer = self.op, len(self.scope)
        self.define([*bound, *block.params])
        for self.op in block.ops:
            self.visit(self.op, in_kernel)
        self.op = owner
        self.require(all(v in self.scope for v in block.yields), "a yielded value is not in scope")
        while len(self.scope) > outer:
            self.scope.popitem()

    def visit(self, op: ir.Op, in_kernel: bool) -> None:
        if missing := [entity.name or "a value" for entity in op.uses if entity not in self.scope]:
            self.require(False, f"{min(missing)} is not in scope")
        if in_kernel:
            self.require(not isinstance(op, _HOST_ONLY_OPS), "this op belongs outside kernels")
        else:
            scalar = not any(value.axes for value in op.values)
            self.require(isinstance(op, _HOST_OPS) and scalar, "this op belongs inside a kernel")
        if isinstance(op, ir.Load | ir.Store):
            self.access(op)
        elif isinstance(op, ir.Compute | ir.Reduce):
            self.computation(op)
        elif isinstance(op, ir.Prefetch):
            self.require(not axes_of(op.offset), "a prefetch has an axis")
        elif isinstance(op, ir.Poll):
            self.require(self.stage is Stage.VECTOR, "only a vector program polls")
            self.require(not self.has_matrices, "the matrix registers are in use")
        elif isinstance(op, ir.MatrixOp):
            self.matrix(op)
        elif isinstance(op, ir.Effect):
            self.effect(op)
        elif isinstance(op, ir.Matrices):
            self.require(not self.has_matrices, "the matrix registers are in use")
            self.has_matrices = True
            self.control(op, in_kernel)
            self.has_matrices = False
        elif isinstance(op, ir.Routine):
            self.routine(op)
        elif isinstance(op, ir.Run):
            self.run(op)
        elif op.blocks:
            self.control(op, in_kernel)
        self.define(op.defines)

    def takes(self, value: Value, dtype: DType, what: str) -> None:
        """The rule that `unify_dtypes` establishes: nothing is converted implicitly."""
        if value.dtype is not dtype and self.stage >= Stage.UNIFIED:
            same = value.dtype.is_mask and dtype is BOOL
            self.require(same, f"mixed dtypes: {what} is {value.dtype} where {dtype} is needed")

    def gives(self, value: Value, axes: ir.Axes, dtype: DType | None = None) -> None:
        self.require(value.axes == axes, "the result's axes are not those of the operands")
        if dtype not in (None, value.dtype):
            self.require(False, f"the result must be {dtype}")

    def access(self, op: ir.Load | ir.Store) -> None:
        rank = len(op.buffer.strides)
        self.require(len(op.indices) == rank, f"{op.buffer.name} takes {rank} indices")
        for symbol in (s for index in op.indices for s in index.symbols if isinstance(s, Value)):
            self.require(symbol.dtype.is_integer, "an index must be an integer")
            self.takes(symbol, I64, "an index")
        if op.mask is not None:
            self.takes(op.mask, BOOL, "the mask")
        if isinstance(op, ir.Load):
            dtype = op.result.dtype
            is_flat = op.buffer.shape is None or (op.buffer.role is ir.Role.TEMP and rank == 1)
            takes_several = is_flat and dtype.is_integer and dtype.bits > op.buffer.dtype.bits
            wanted = dtype if takes_several and op.mask is None else op.buffer.dtype
            self.gives(op.result, axes_of(*op.indices, op.mask), wanted)
            return
        self.require(op.buffer.role is not ir.Role.IN, f"{op.buffer.name} is read-only")
        self.takes(op.value, op.buffer.dtype, "the stored value")
        if isinstance(op, ir.Atomic):
            self.atomic(op)
            return
        if op.combine is not None:
            self.require(op.combine in (*reducers.SIMPLE, "any"), f"cannot combine by {op.combine}")
            return
        # Lanes of an axis that has only one do not collide.
        colliding = (axes_of(op.value, op.mask) | self.divergent) - axes_of(*op.indices)
        self.require(all(axis.high == 0 for axis in colliding), "lanes store to one address")

    def atomic(self, op: ir.Atomic) -> None:
        dtype = op.buffer.dtype
        self.require(op.combine in ("add", "max", "min", "swap"), f"no atomic can {op.combine}")
        self.require(dtype.bits >= 32, "an atomic takes 32 or 64 bits")
        self.gives(op.result, op.axes, dtype)
        self.require(self.divergent <= op.axes, "the result lacks an axis")
        if op.expected is not None:
            self.takes(op.expected, dtype, "the expected value")

    def effect(self, op: ir.Effect) -> None:
        is_scalar = not (self.divergent or any(isinstance(e, ir.Axis) for e in op.uses))
        self.require(is_scalar and not self.is_shared, "an effect needs serial, scalar code")
        self.require(all(b.role is ir.Role.POOL for b in op.changed), "this op takes pools")
        if isinstance(op, ir.Grow):
            self.gives(op.result, ir.NO_AXES, BOOL)
        elif isinstance(op, ir.Foreign):
            self.takes(op.function, I64, "the address")
            is_wide = all(value.dtype.bits >= 32 for value in (op.result, *op.operands))
            self.require(is_wide, "a foreign function takes and gives 32 or 64 bits")

    def matrix(self, op: ir.MatrixOp) -> None:
        self.require(self.has_matrices, "this op belongs inside `matrices`")
        self.require(op.action in matrices.ARITIES, f"a matrix cannot {op.action}")
        count, valid = matrices.ARITIES[op.action], set(range(matrices.REGISTERS))
        counts = {len(op.registers), len(valid.intersection(op.registers))}
        self.require(counts == {count}, f"{op.action} takes {count} different registers")
        self.require(not axes_of(op.offset, op.stride), "a matrix's address has an axis")
        if op.buffer is not None:
            self.require(op.buffer.strides == (ONE,), f"{op.buffer.name} is not flat")
            may_move = op.action == "load" or op.buffer.role is not ir.Role.IN
            self.require(may_move, f"{op.buffer.name} is read-only")

    def computation(self, op: ir.Compute | ir.Reduce) -> None:
        match op:
            case ir.Const():
                self.gives(op.result, ir.NO_AXES)
            case ir.IndexValue():
                self.gives(op.result, axes_of(op.index))
                self.require(op.result.dtype.is_integer, "an index is an integer")
            case ir.NonNegative():
                self.gives(op.result, axes_of(op.index), BOOL)
            case ir.Apply():
                self.apply(op)
            case ir.Cast():
                self.gives(op.result, op.operand.axes)
                fits = op.kind != "bitcast" or op.operand.dtype.bits == op.result.dtype.bits
                self.require(fits, "a bitcast keeps the width")
            case ir.Broadcast():
                self.gives(op.result, op.result.axes | op.operand.axes, op.operand.dtype)
            case ir.Shuffle():
                self.takes(op.second, op.result.dtype, "an operand")
                self.gives(op.result, axes_of(op.first, op.second) | {op.axis}, op.first.dtype)
                inside = all(lane < 2 * len(op.lanes) for lane in op.lanes)
                self.require(op.axis.count == len(op.lanes) and inside, "the lanes do not fit")
            case ir.Extract():
                self.gives(op.result, op.operand.axes - {op.axis}, op.operand.dtype)
                self.require(op.lane <= op.axis.high, "there is no such lane")
            case ir.Call():
                self.require(op.function in self.functions, f"{op.function} is not defined")
                body = self.functions[op.function].body
                self.carries(op.operands, body.params, "an argument", check_axes=False)
                self.gives(op.result, axes_of(*op.operands), body.yields[0].dtype)
            case ir.Scan():
                self.require(op.reducer in reducers.SIMPLE, f"cannot scan with {op.reducer}")
                self.takes(op.operand, op.result.dtype, "the operand")
                self.gives(op.result, op.operand.axes | {op.axis})
                self.crosses_lanes([op.axis])
            case ir.Contract():
                self.takes(op.left, op.operand_dtype, "an operand")
                self.takes(op.right, op.operand_dtype, "an operand")
                self.takes(op.initial, op.result.dtype, "the accumulator")
                self.gives(op.result, (axes_of(op.left, op.right) - {op.axis}) | op.initial.axes)
                self.crosses_lanes([op.axis])
            case ir.Reduce():
                known = op.reducer in reducers.SIMPLE or op.reducer in reducers.POSITIONAL
                self.require(known, f"cannot reduce with {op.reducer}")
                count = 2 if op.reducer in reducers.POSITIONAL else 1
                self.require(len(op.operands) == count, f"{op.reducer} takes {count} operands")
                for operand, result in zip(op.operands, op.results, strict=True):
                    self.takes(operand, result.dtype, "an operand")
                    self.gives(result, axes_of(*op.operands).difference(op.axes))
                self.crosses_lanes(op.axes)

    def crosses_lanes(self, axes: Iterable[ir.Axis]) -> None:
        self.require(self.divergent.isdisjoint(axes), "lanes that have diverged are combined")

    def apply(self, op: ir.Apply) -> None:
        operator = OPERATORS[op.operator]
        counts = {len(op.operands), len(op.signature)}
        self.require(counts == {operator.arity}, f"{op.operator} takes {operator.arity} operands")
        working = op.signature[-1]
        for number, (operand, dtype) in enumerate(zip(op.operands, op.signature, strict=True)):
            is_mask = operator.family is Family.SELECT and number == 0
            self.takes(operand, dtype, "an operand")
            self.takes(operand, BOOL if is_mask else working, "an operand")
        self.gives(op.result, axes_of(*op.operands))
        self.require(operator.only in (None, working), f"{op.operator} takes {operator.only}")
        if operator.family is Family.COMPARISON:
            self.require(op.result.dtype.is_bool, "a comparison gives a bool")
        else:
            self.require(op.result.dtype is working, f"the result must be {working}")
        if operator.family in (Family.BITWISE, Family.SHIFT):
            self.require(not working.is_float, f"{op.operator} takes no floats")
        elif operator.family in (Family.FLOAT, Family.DIVISION):
            self.require(working.is_float or op.operator == "rint", f"{op.operator} takes floats")

    def carries(
        self, given: Sequence[Value], slots: Sequence[Value], what: str, check_axes: bool = True
    ) -> None:
        self.require(len(given) == len(slots), f"{len(slots)} values are needed, not {len(given)}")
        for value, slot in zip(given, slots, strict=True):
            self.takes(value, slot.dtype, what)
            self.require(not check_axes or value.axes <= slot.axes, f"{what} has an extra axis")

    def control(self, op: ir.Op, in_kernel: bool) -> None:
        outer_divergent, outer_tiled = self.divergent, set(self.tiled)
        if isinstance(op, ir.For | ir.While):
            self.carries(op.initial, op.results, "an initial value")
            self.carries(op.body.params, op.results, "a carried value")
        if isinstance(op, ir.While | ir.If):
            self.require(bool(op.results) or isinstance(op, ir.If), "a while carries its condition")
            condition = op.condition
            self.takes(condition, BOOL, "the condition")
            self.require(
                all(condition.axes <= v.axes for v in op.results), "a result lacks an axis"
            )
            self.require(not condition.axes or self.stage < Stage.VECTOR, "lanes diverge")
            self.divergent |= condition.axes
        for span in op.loop_ranges:
            self.require(not axes_of(span.start, span.stop, span.step), "a loop bound has an axis")
            self.require(span.step is None or span.step.bounds[0] > 0, "a step must be positive")
            if span.axis is not None:
                self.require(self.stage < Stage.VECTOR, "a loop has a tail")
                self.require(span.axis not in self.tiled, "the axis is tiled twice")
                self.tiled.add(span.axis)
        if isinstance(op, ir.Kernel):
            self.kernel(op)
        for block in op.blocks:
            self.carries(block.yields, op.values, "a yielded value")
            variables = [span.variable for span in op.loop_ranges]
            self.block(block, variables, in_kernel or isinstance(op, ir.Kernel))
        self.divergent, self.tiled = outer_divergent, outer_tiled
        self.is_shared &= in_kernel

    def routine(self, op: ir.Routine) -> None:
        outer = (entity for entity in op.uses if isinstance(entity, ir.Buffer))
        is_closed = all(buffer is self.workspace for buffer in outer)
        self.require(is_closed, "a routine touches a buffer that is not its parameter")
        is_plain = not any(isinstance(inner, ir.CheckIndex | ir.Run) for inner in op.body.walk())
        self.require(is_plain, "a routine neither checks nor runs another")
        self.carries(op.body.yields, (), "a yielded value")
        self.block(op.body, op.params, in_kernel=False)
        self.routines[op.label] = op

    def run(self, op: ir.Run) -> None:
        self.require(op.label in self.routines, f"{op.label.name} is not a routine")
        params = self.routines[op.label].params
        counts = {len(op.buffers), len(set(op.buffers)), len(op.offsets)}
        self.require(counts == {len(params)}, f"it takes {len(params)} different buffers")
        for param, buffer, offset in zip(params, op.buffers, op.offsets, strict=True):
            fits = buffer.dtype is param.dtype and buffer.strides == param.strides
            if param.shape is None:
                self.require(fits, f"{buffer.name} is not a flat buffer of {param.dtype}")
            else:
                fits = fits and (buffer.shape, offset) == (param.shape, 0)
                self.require(fits, f"all of {buffer.name} must be like {param.name}")
            may_write = param.role is ir.Role.IN or buffer.role is not ir.Role.IN
            self.require(may_write, f"{buffer.name} is read-only")

    def kernel(self, kernel: ir.Kernel) -> None:
        is_open = self.stage < Stage.BLOCKED and kernel.par is not None
        self.is_shared = is_open or kernel.threaded is not None
        grids = [op for op in kernel.body.walk() if isinstance(op, ir.Par)]
        if grids:
            alone = all(isinstance(op, ir.DefineAxis) for op in kernel.body.ops[:-1])
            last = grids == [kernel.body.ops[-1]]
            self.require(alone and last, "a kernel with a par holds only axes and then that par")
