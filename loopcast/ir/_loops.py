"""A builder of the loop IR, and a way to rewrite its operations."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

from numpy.typing import DTypeLike

from loopcast._options import one_of
from loopcast._symbolic import frames
from loopcast.codegen import dtypes, promotion
from loopcast.codegen.dtypes import DType, Number
from loopcast.codegen.errors import InvalidTypeError, InvalidValueError, Position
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
        self._tiles: dict[Index, ir.Range] = {}
        self._position: Position | None = None

    @property
    def _here(self) -> Builder:
        self._builder.position = self._position or frames.current_position()
        return self._builder

    @contextlib.contextmanager
    def at(self, file: str, line: int, text: str = "") -> Iterator[None]:
        """Have the ops that are built inside the block belong to a line of your own language."""
        if of_type(line, int, "a line's number") < 1:
            raise InvalidValueError(f"lines count from 1, so {line} is none")
        position = Position(of_type(file, str, "a file's name"), line, of_type(text, str, "text"))
        outer, self._position = self._position, position
        try:
            yield
        finally:
            self._position = outer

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

    @locate_errors
    def atomic(
        self,
        action: str,
        array: Buffer,
        at: Sequence[Size | Value],
        value: Operand,
        mask: Value | None = None,
        expected: Operand | None = None,
    ) -> Value:
        """Update elements that lanes may share, and give what each found there.

        The action is "add", "max", "min", or "swap", which stores only where it finds `expected`.
        """
        if (one_of("atomic", action, ("add", "max", "min", "swap")) == "swap") == (
            expected is None
        ):
            raise InvalidTypeError('"swap" takes an expected value, and no other atomic does')
        for operand in (value, expected):
            check_fits(operand, of_type(array, Buffer, "an array").dtype)
        new, old = self._value(value), None if expected is None else self._value(expected)
        return self._here.atomic(array, _indices(at), new, _mask(mask), action, old)

    # Axes

    @locate_errors
    def axis(self, name: str, extent: Size) -> Index:
        """Stands for all of `range(extent)` at once. A value computed from it has that axis."""
        return Index.of(self._here.axis(name, _indices([extent])[0]))

    @locate_errors
    def tile(self, name: str, start: Size, stop: Size, width: int | None = None) -> Index:
        """Stands for one tile of `range(start, stop)`, inside the `parallel` or `tiles` over it.

        With no width, the target chooses one.
        """
        if width is not None and (type(width) is not int or width < 2 or width & width - 1):
            raise InvalidValueError(f"a tile's width is a power of two from 2 up, not {width!r}")
        first, end = _indices([start, stop])
        span = new_range(f"{name}0", first, end, axis=(axis := self._here.axis(name, width)))
        self._tiles[index := Index.of(span.variable) + axis] = span
        return index

    def _axis(self, index: Index) -> ir.Axis:
        span = self._tiles.get(of_type(index, Index, "an axis"))
        return of_type(span.axis if span else index.atom or index, ir.Axis, "an axis")

    @locate_errors
    def broadcast(self, operand: Operand, *axes: Index) -> Value:
        return self._here.broadcast(self._strengthen(operand), frozenset(map(self._axis, axes)))

    @locate_errors
    def reduce(self, reducer: str, operand: Value, *axes: Index) -> Value:
        """Reduce in the operand's own dtype, except that 16-bit floats are summed in float32.

        "argmax" and "argmin" take one axis, and give its index at the first extreme.
        """
        value, over = self._strengthen(operand), list(map(self._axis, axes))
        if one_of("reducer", reducer, (*reducers.SIMPLE, *reducers.POSITIONAL)) in reducers.SIMPLE:
            return self._here.reduce(reducer, [value], over, [_running_dtype(reducer, value)])[0]
        if len(axes) != 1:
            raise InvalidValueError(f"{reducer} takes one axis, not {len(axes)}")
        return self._here.reduce(reducer, [value, self._here.index(axes[0])], over)[1]

    @locate_errors
    def scan(self, reducer: str, operand: Value, axis: Index) -> Value:
        """The running reduction along an axis, each lane included. It has `reduce`'s dtype."""
        value = self._strengthen(operand)
        dtype = _running_dtype(one_of("reducer", reducer, ("add", "mul", "max", "min")), value)
        return self._here.scan(reducer, value, self._axis(axis), dtype)

    @locate_errors
    def contract(self, left: Value, right: Value, axis: Index) -> Value:
        """The sum of products along an axis. Narrow dtypes widen, as in `lc.dot`."""
        a, b, over = self._strengthen(left), self._strengthen(right), self._axis(axis)
        if over not in a.axes & b.axes:
            raise InvalidValueError(f"both operands must have the axis {over.name}; broadcast them")
        common = promotion.common_dtype([a.dtype, b.dtype], self._policy)
        zero = self._here.const(0, promotion.contraction_dtype(common))
        return self._here.contract(a, b, over, zero, common)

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
    def tiles(self, tile: Index, body: Body, *initial: Operand) -> tuple[Value, ...]:
        """`state = body(tile, *state)` for each tile of its range, in order."""
        if (span := self._tiles.get(of_type(tile, Index, "a tile"))) is None:
            raise InvalidTypeError(f"{tile} is not a tile; make one with tile(name, start, stop)")
        build = self._wrap_loop_body(body, 1)
        state = list(map(self._strengthen, initial))
        return self._here.loop(span, state, lambda *now: build(tile, *now))

    @locate_errors
    def parallel(self, over: Sequence[Size], body: Callable[..., object]) -> None:
        """`body(*point)` for each point of a grid, in any order. It is the last step of its kernel.

        Each of `over` is a tile, or a size whose range the grid takes one by one.
        """
        given = _indices(over)
        spans = [self._tiles.get(index) or new_range("i", 0, index) for index in given]
        point = [Index.of(span.variable) + (span.axis or 0) for span in spans]

        def build() -> None:
            body(*point)

        self._here.par(spans, build)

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


def _running_dtype(reducer: str, operand: Value) -> DType:
    if reducer in ("and", "or") and operand.dtype.is_float:
        raise InvalidTypeError(f"{reducer} takes no floats; compare them first")
    is_sum = reducer in ("add", "mul")
    return promotion.accumulator_dtype(operand.dtype) if is_sum else operand.dtype


def _indices(given: Sequence[Size | Value]) -> list[Index]:
    if not isinstance(given, tuple | list) or not {*map(type, given)} <= {int, Index, Value}:
        raise InvalidTypeError(
            f"a list of ints, indices and integer values is needed, not {given!r}"
        )
    return list(map(Index.of, given))


def _mask(given: Value | None) -> Value | None:
    return None if given is None else of_type(given, Value, "a value of bool")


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
