"""A builder of the loop IR, and a way to rewrite its operations."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from numpy.typing import DTypeLike

from loopcast._options import one_of
from loopcast._symbolic import frames
from loopcast.codegen import dtypes, promotion
from loopcast.codegen.dtypes import DType, Number
from loopcast.codegen.errors import InvalidTypeError, InvalidValueError
from loopcast.codegen.index import Index, Symbol
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir import reducers
from loopcast.codegen.ir.builder import Builder, new_range
from loopcast.codegen.ir.nodes import Buffer, Value
from loopcast.codegen.ir.rewriter import Results, Rewriter
from loopcast.codegen.ir.verifier import verify
from loopcast.codegen.promotion import Policy
from loopcast.ir._checks import (
    Size,
    check_fits,
    check_numbers,
    check_operator,
    locate_errors,
    of_type,
    real_dtype,
    refuse_bool,
    shape_of,
)

Operand = Value | Index | Number
# It builds a block, and returns the values that the block yields.
Body = Callable[..., Sequence[Operand] | None]


class Operations:
    """Builds elementwise operations. A Python number or an index is weak, as a Python int is."""

    def __init__(self, builder: Builder, policy: Policy) -> None:
        self._builder, self._policy = builder, policy

    @property
    def _here(self) -> Builder:
        return self._builder

    def _value(self, operand: Operand) -> Value:
        if isinstance(operand, Index):
            return self._here.index(operand, dtypes.WEAK_INT)
        if isinstance(operand, Value):
            return operand
        if type(operand) not in (bool, int, float):
            name = type(operand).__name__
            raise InvalidTypeError(f"a value, an index or a Python number is needed, not a {name}")
        return self._here.const(operand, dtypes.of_number(operand))

    @locate_errors
    def cast(self, operand: Operand, dtype: DTypeLike | DType) -> Value:
        wanted = real_dtype(dtype)
        return self._here.cast(self._value(operand), wanted)

    @locate_errors
    def apply(self, operator: str, *operands: Operand) -> Value:
        check_operator(operator, operands)
        values = list(map(self._value, operands))
        signature = promotion.resolve(operator, tuple(v.dtype for v in values), self._policy)
        check_numbers(operator, operands, signature.operands)
        return self._here.apply(operator, *values, signature=signature)


class LoopBuilder(Operations):
    """Appends the ops of docs/reference/ir.md to one program. `finish` checks its rules."""

    def __init__(self, name: str = "program", *, promotion: str = "numpy") -> None:
        super().__init__(Builder(), Policy(one_of("promotion", promotion, Policy)))
        self._name = name
        self._params: list[ir.Entity] = []

    @property
    def _here(self) -> Builder:
        self._builder.position = frames.current_position()
        return self._builder

    # Parameters and memory

    def size(self, name: str) -> Index:
        self._params.append(symbol := Symbol(name, 0))
        return Index.of(symbol)

    @locate_errors
    def scalar(self, name: str, dtype: DTypeLike) -> Value:
        self._params.append(value := Value(real_dtype(dtype), name=name))
        return value

    @locate_errors
    def array(self, name: str, dtype: DTypeLike, shape: Sequence[Size], role: str = "in") -> Buffer:
        """A row-major array. Its role is "in", "out", "inout", or "temp" for the program's own."""
        kind = ir.Role(one_of("role", role, ir.Role))
        buffer = Buffer.dense(name, real_dtype(dtype), shape_of(shape, self._params), kind)
        if kind is ir.Role.TEMP:
            self._here.emit(ir.Alloc(buffer, position=self._builder.position))
        else:
            self._params.append(buffer)
        return buffer

    @locate_errors
    def load(self, array: Buffer, at: Sequence[Size | Value], mask: Value | None = None) -> Value:
        return self._here.load(of_type(array, Buffer, "an array"), _indices(at), _mask(mask))

    @locate_errors
    def store(
        self, array: Buffer, at: Sequence[Size | Value], value: Operand, mask: Value | None = None
    ) -> None:
        check_fits(value, of_type(array, Buffer, "an array").dtype)
        self._here.store(array, _indices(at), self._value(value), _mask(mask))

    # Axes

    @locate_errors
    def axis(self, name: str, extent: Size) -> Index:
        """Stands for all of `range(extent)` at once. A value computed from it has that axis."""
        return Index.of(self._here.axis(name, _indices([extent])[0]))

    @locate_errors
    def broadcast(self, operand: Operand, *axes: Index) -> Value:
        return self._here.broadcast(self._strengthen(operand), frozenset(map(_axis, axes)))

    @locate_errors
    def reduce(self, reducer: str, operand: Value, *axes: Index) -> Value:
        """Reduce in the operand's own dtype, except that 16-bit floats are summed in float32."""
        value = self._strengthen(operand)
        is_sum = one_of("reducer", reducer, reducers.SIMPLE) in ("add", "mul")
        if reducer in ("and", "or") and value.dtype.is_float:
            raise InvalidTypeError(f"{reducer} takes no floats; compare them first")
        dtype = promotion.accumulator_dtype(value.dtype) if is_sum else value.dtype
        return self._here.reduce(reducer, [value], map(_axis, axes), [dtype])[0]

    def _strengthen(self, operand: Operand) -> Value:
        value = self._value(operand)
        return self._here.cast(value, dtypes.strong(value.dtype))

    # Control

    def _wrap_body(self, body: Body) -> Callable[..., list[Value]]:
        def build(*arguments: object) -> list[Value]:
            if not isinstance(given := body(*arguments) or (), tuple | list):
                raise InvalidTypeError("a body returns a tuple of values, or nothing")
            return list(map(self._value, given))

        return build

    def _wrap_loop_body(self, body: Body, skipped: int) -> Callable[..., list[Value]]:
        """Check the dtypes that a body carries: its arguments after the first `skipped`."""

        def build(*arguments: Value) -> list[Value]:
            following = self._wrap_body(body)(*arguments)
            for old, new in zip(arguments[skipped:], following, strict=False):
                if self._promote(old, new) is not old.dtype:
                    cause = f"a carried value starts as {old.dtype.numpy}, and cannot become"
                    raise InvalidTypeError(f"{cause} {new.dtype.numpy}; cast its initial value")
            return following

        return build

    def _promote(self, a: Value, b: Value) -> DType:
        chosen = promotion.resolve("select", (dtypes.BOOL, a.dtype, b.dtype), self._policy)
        return dtypes.strong(chosen.result)

    @locate_errors
    def kernel(self, body: Callable[[], object]) -> None:
        """One parallel region or GPU launch. All computing is done inside one."""

        def build() -> None:
            body()

        self._here.kernel(self._name, build)

    @locate_errors
    def loop(self, start: Size, stop: Size, body: Body, *initial: Operand) -> tuple[Value, ...]:
        """`state = body(i, *state)` for each i in `range(start, stop)`, in order."""
        first, end = _indices([start, stop])
        span = new_range("i", first, end)
        return self._here.repeat(
            span, self._wrap_loop_body(body, 1), *map(self._strengthen, initial)
        )

    @locate_errors
    def while_loop(self, body: Body, *initial: Operand) -> tuple[Value, ...]:
        """`state = body(*state)` while `state[0]` is true, in each lane for itself."""
        return self._here.while_loop(
            list(map(self._strengthen, initial)), self._wrap_loop_body(body, 0)
        )

    @locate_errors
    def branch(self, condition: Value, then: Body, otherwise: Body = tuple) -> tuple[Value, ...]:
        refuse_bool(condition)
        builder, test = self._here, self._value(condition)
        arms = [builder.block(self._wrap_body(body)) for body in (then, otherwise)]
        if len(arms[0].yields) != len(arms[1].yields):
            raise InvalidValueError("both arms of a branch must give the same number of values")
        pairs = zip(*(arm.yields for arm in arms), strict=True)
        results = tuple(Value(self._promote(a, b), ir.axes_of(test, a, b)) for a, b in pairs)
        return builder.emit(ir.If(results, test, *arms, position=builder.position))

    @locate_errors
    def finish(self) -> ir.Program:
        verify(program := ir.Program(self._name, tuple(self._params), self._builder.outermost()))
        return program


def _indices(given: Sequence[Size | Value]) -> list[Index]:
    if not isinstance(given, tuple | list) or not {*map(type, given)} <= {int, Index, Value}:
        raise InvalidTypeError(
            f"a list of ints, indices and integer values is needed, not {given!r}"
        )
    return list(map(Index.of, given))


def _mask(given: Value | None) -> Value | None:
    return None if given is None else of_type(given, Value, "a value of bool")


def _axis(index: Index) -> ir.Axis:
    return of_type(getattr(index, "atom", index), ir.Axis, "an axis")


def rewrite(program: ir.Program, rule: Callable[..., Value | None]) -> ir.Program:
    """A copy in which `rule(operations, operator, *operands)` may replace each `Apply`.

    The operands have the dtypes in which the operator takes them. None keeps the operation.
    """
    return _RuleApplier(rule).run(of_type(program, ir.Program, "a program"))


class _RuleApplier(Rewriter):
    def __init__(self, rule: Callable[..., Value | None]) -> None:
        super().__init__()
        self.rule, self.operations = rule, Operations(self.builder, Policy.NUMPY)

    def rewrite(self, op: ir.Op) -> Results:
        if not isinstance(op, ir.Apply):
            return super().rewrite(op)
        operands = map(self.builder.cast, self.each(op.operands), op.signature)
        if (new := self.rule(self.operations, op.operator, *operands)) is None:
            return super().rewrite(op)
        if not isinstance(new, Value) or new.dtype is not op.result.dtype:
            cause = f"the rule must give a value of {op.result.dtype} in the place of {op.operator}"
            raise InvalidTypeError(cause, op.position)
        return self.builder.broadcast(new, self.axis_set(op.result.axes))
