"""Reads IR text. docs/reference/ir.md has the grammar.

A result's type may be left out where it follows from the operands. An operator on mixed dtypes
with no `<signature>` is resolved here, as any front end resolves it, under the given policy.
"""

from __future__ import annotations

import math
import operator
import re
from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar, cast

from loopcast.codegen import dtypes, index, promotion
from loopcast.codegen.dtypes import BOOL, DType, Number
from loopcast.codegen.errors import CHECK_ERRORS, InvalidValueError, LoopcastError, Position
from loopcast.codegen.index import Index, Symbol
from loopcast.codegen.ir import matrices
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.builder import new_range
from loopcast.codegen.ir.lexer import Tokens
from loopcast.codegen.ir.nodes import NO_AXES, Axes, Axis, Buffer, Value, axes_of
from loopcast.codegen.ir.printer import FORMAT_VERSION, KEYWORDS
from loopcast.codegen.operators import OPERATORS, Family
from loopcast.codegen.promotion import Policy

E = TypeVar("E", bound=ir.Entity)
_NAMED_NUMBERS = {"true": True, "false": False, "inf": math.inf, "nan": math.nan}


def parse(text: str, file: str = "<text>", policy: Policy = Policy.NUMPY) -> ir.Program:
    parser = _Parser(Tokens(text, file), policy)
    try:
        return parser.program()
    except RecursionError:
        raise parser.tokens.error("the text is nested too deeply") from None
    except LoopcastError as error:
        error.position = error.position or parser.tokens.next.position
        raise


class _Declared(NamedTuple):
    """A result as it stands left of `=`."""

    name: str
    dtype: DType | None
    axes: Axes | None

    def value(self, dtype: DType, axes: Axes) -> Value:
        hint = "" if re.fullmatch(r"t\d+", self.name) else self.name
        return Value(self.dtype or dtype, axes if self.axes is None else self.axes, hint)


class _Parser:
    def __init__(self, tokens: Tokens, policy: Policy) -> None:
        self.tokens, self.policy = tokens, policy
        self.scope: ChainMap[str, ir.Entity] = ChainMap()
        self.stage = ir.Stage.LOGICAL
        # Ops stand at the last `at` line, or else at their own line of this text.
        self.stated: list[Position | None] = []

    # Names and small pieces

    def define(self, name: str, entity: E) -> E:
        if name in KEYWORDS:
            raise self.tokens.error(f"{name!r} is a keyword, and cannot be a name")
        if name in self.scope:
            raise self.tokens.error(f"{name!r} is already defined")
        self.scope[name] = entity
        return entity

    def lookup(self, kind: type[E]) -> E:
        name = self.tokens.take("name")
        if name not in self.scope:
            raise self.tokens.error(f"{name!r} is not defined")
        if not isinstance(entity := self.scope[name], kind):
            raise self.tokens.error(f"{name!r} is not of the kind needed here: {kind.__name__}")
        return entity

    def value(self) -> Value:
        return self.lookup(Value)

    def axis(self) -> Axis:
        return self.lookup(Axis)

    def operands(self, count: int | None = None) -> tuple[Value, ...]:
        values = self.tokens.enclosed("()", self.value)
        if count not in (None, len(values)) or not values:
            raise self.tokens.error(f"expected {count or 'some'} operands, found {len(values)}")
        return tuple(values)

    def over(self) -> Axis:
        self.tokens.expect("over")
        return self.axis()

    def dtype(self) -> DType:
        if self.tokens.next.text not in dtypes.BY_NAME:
            raise self.tokens.unexpected(f"a dtype ({', '.join(dtypes.BY_NAME)})")
        return dtypes.BY_NAME[self.tokens.take("name")]

    def number(self) -> Number:
        if self.tokens.accept("-"):
            return -self.number()
        text = self.tokens.next.text
        if text in _NAMED_NUMBERS:
            return _NAMED_NUMBERS[self.tokens.take("name")]
        is_integer = self.tokens.next.kind == "number" and text.isdigit()
        return self.tokens.integer() if is_integer else float(self.tokens.take("number"))

    def position(self) -> Position:
        file = self.tokens.string()
        self.tokens.expect(":")
        return Position(file, self.tokens.integer(), self.tokens.string())

    def declared(self) -> _Declared:
        name = self.tokens.take("name")
        if not self.tokens.accept(":"):
            return _Declared(name, None, None)
        dtype = self.dtype()
        has_axes = self.tokens.next.text == "{"
        axes = frozenset(self.tokens.enclosed("{}", self.axis)) if has_axes else None
        return _Declared(name, dtype, axes)

    def typed_value(self) -> Value:
        declared = self.declared()
        if declared.dtype is None:
            raise self.tokens.unexpected("':' and a type")
        return self.define(declared.name, declared.value(declared.dtype, NO_AXES))

    def index(self) -> Index:
        result = self.term()
        while (sign := self.tokens.next.text) in ("+", "-"):
            self.tokens.expect(sign)
            result = result + self.term() if sign == "+" else result - self.term()
        return result

    def term(self) -> Index:
        result = self.factor()
        while (mark := self.tokens.next.text) in ("*", "//", "%"):
            self.tokens.expect(mark)
            right = self.factor()
            if mark != "*" and right.bounds[1] <= 0:
                raise self.tokens.error("a divisor must be positive")
            result = {"*": operator.mul, "//": operator.floordiv, "%": operator.mod}[mark](
                result, right
            )
        return result

    def factor(self) -> Index:
        tokens = self.tokens
        if tokens.accept("-"):
            return -self.factor()
        if tokens.accept("("):
            inner = self.index()
            tokens.expect(")")
            return inner
        if (kind := tokens.next.text) in ("min", "max"):
            tokens.expect(kind)
            return (index.minimum if kind == "min" else index.maximum)(*self.limits(2, 2))
        return Index.of(tokens.integer() if tokens.next.kind == "number" else self.lookup(Symbol))

    def limits(self, least: int, most: int) -> list[Index]:
        limits = self.tokens.enclosed("()", self.index)
        if not least <= len(limits) <= most:
            raise self.tokens.error(f"wrong number of arguments: {len(limits)}")
        return limits

    def indices(self) -> tuple[Index, ...]:
        return tuple(self.tokens.enclosed("[]", self.index))

    def mask(self) -> Value | None:
        return self.value() if self.tokens.accept("if") else None

    def buffer(self) -> Buffer:
        role, name = ir.Role(self.tokens.take("name")), self.tokens.take("name")
        self.tokens.expect(":")
        dtype = self.dtype()
        if self.tokens.accept("*"):
            return self.define(name, Buffer.pointer(name, dtype, role))
        shape = self.indices()
        strides = self.indices() if self.tokens.accept("strides") else ir.row_major_strides(shape)
        if len(strides) != len(shape):
            raise self.tokens.error(f"{len(shape)} dimensions need as many strides")
        return self.define(name, Buffer(name, dtype, shape, strides, role))

    def pointer(self) -> Buffer:
        if self.tokens.next.text not in ("in", "inout"):
            raise self.tokens.unexpected("'in' or 'inout'")
        return self.buffer()

    def place(self) -> tuple[Buffer, int]:
        buffer = self.lookup(Buffer)
        self.tokens.expect("[")
        offset = self.tokens.integer()
        self.tokens.expect("]")
        return buffer, offset

    def range(self) -> ir.Range:
        name = self.tokens.take("name")
        if self.tokens.accept(","):
            axis = self.axis()
            self.tokens.expect("in", "tiles")
            start, stop = self.limits(2, 2)
            span = new_range(name, start, stop, axis=axis)
        else:
            self.tokens.expect("in", "range")
            start, stop, *step = self.limits(2, 3)
            span = new_range(name, start, stop, step[0] if step else 1)
            span = span._replace(is_scalar=self.tokens.accept("scalar"))
        self.define(name, span.variable)
        return span

    # Programs and blocks

    def program(self) -> ir.Program:
        tokens = self.tokens
        tokens.expect("loopcast")
        if (version := tokens.integer()) != FORMAT_VERSION:
            raise tokens.error(f"this is IR version {version}; only {FORMAT_VERSION} can be read")
        if tokens.next.text.upper() not in ir.Stage.__members__:
            raise tokens.unexpected(f"a stage ({', '.join(ir.Stage.__members__).lower()})")
        self.stage = ir.Stage[tokens.take("name").upper()]
        tokens.expect("\n")
        functions = []
        while tokens.accept("function"):
            functions.append(self.function())
        tokens.expect("program")
        name = tokens.take("name")
        params = tokens.enclosed("()", self.parameter)
        threads = next((p for word, p in params if word == "threads"), None)
        workspace = next((p for word, p in params if word == "temp"), None)
        tokens.expect("{", "\n")
        body = ir.Block(self.ops())
        results = []
        if tokens.accept("return"):
            results = tokens.separated(self.index)
            tokens.expect("\n")
        tokens.expect("}", "\n")
        if tokens.next.kind != "end":
            raise tokens.unexpected("the end of the text")
        pools = tuple(cast(Buffer, p) for word, p in params if word == "temp pool")
        own = tuple(p for _, p in params if p not in (threads, workspace, *pools))
        launcher = cast(Symbol | None, threads), cast(Buffer | None, workspace), pools
        return ir.Program(name, own, body, tuple(results), self.stage, tuple(functions), *launcher)

    def parameter(self) -> tuple[str, ir.Entity]:
        tokens, word = self.tokens, self.tokens.next.text
        # `pool` is no keyword, since format 1 lets a parameter have that name.
        if word in list(ir.Role) and tokens.peek().text != ":":
            if (word, tokens.peek().text) == ("temp", "pool") and tokens.peek(2).text != ":":
                word = f"{tokens.take('name')} pool"
            return word, self.buffer()
        if not (tokens.accept("size") or tokens.accept("threads")):
            return word, self.typed_value()
        name = tokens.take("name")
        bounds: Sequence[Number] = [int(word == "threads"), math.inf]
        if tokens.accept("in"):
            bounds = tokens.enclosed("[]", self.number)
            whole = all(type(bound) is int or abs(bound) == math.inf for bound in bounds)
            if len(bounds) != 2 or not whole or bounds[0] > bounds[1]:
                raise tokens.error("bounds are written [low, high], in integers or inf")
        return word, self.define(name, Symbol(name, bounds[0], bounds[1]))

    def function(self) -> ir.Function:
        name, is_rare = self.tokens.take("name"), bool(self.tokens.accept("rare"))
        axis = self.axis_definition() if self.tokens.accept("axis") else None
        body = self.block(self.tokens.enclosed("()", self.typed_value))
        self.tokens.expect("\n")
        self.scope = ChainMap()
        return ir.Function(name, axis, body, is_rare)

    def ops(self) -> tuple[ir.Op, ...]:
        tokens, ops = self.tokens, []
        while tokens.next.text not in ("}", "yield", "return"):
            if tokens.accept("at"):
                self.stated.append(None if tokens.accept("?") else self.position())
            else:
                ops.append(self.op())
            tokens.expect("\n")
        return tuple(ops)

    def block(self, params: Sequence[Value] = ()) -> ir.Block:
        self.tokens.expect("{", "\n")
        self.scope = self.scope.new_child()
        ops, yields = self.ops(), []
        if self.tokens.accept("yield"):
            yields = self.tokens.separated(self.value)
            self.tokens.expect("\n")
        self.scope = self.scope.parents
        self.tokens.expect("}")
        return ir.Block(ops, tuple(params), tuple(yields))

    # Ops

    def op(self) -> ir.Op:
        tokens = self.tokens
        position = self.stated[-1] if self.stated else tokens.next.position
        declared: list[_Declared] = []
        # `poll` and `leave` are no keywords, since format 1 lets a value have those names.
        is_poll = tokens.next.text == "poll" and tokens.peek().kind == "number"
        is_leave = tokens.next.text == "leave" and tokens.peek().text == "\n"
        if tokens.next.text not in KEYWORDS and not (is_poll or is_leave):
            declared = tokens.separated(self.declared)
            tokens.expect("=")
        if tokens.next.text in ("for", "par", "while", "if", "kernel"):
            self.scope = self.scope.new_child()
            op = self.control(declared)
            self.scope = self.scope.parents
        else:
            op = self.computation(declared) if declared else self.statement()
        for name, value in zip(declared, op.values, strict=True):
            self.define(name.name, value)
        object.__setattr__(op, "position", position)
        return op

    def results(
        self, declared: Sequence[_Declared], types: Sequence[tuple[DType, Axes]]
    ) -> tuple[Value, ...]:
        if len(declared) != len(types):
            raise self.tokens.error(f"{len(declared)} names for {len(types)} results")
        return tuple(name.value(*type_) for name, type_ in zip(declared, types, strict=True))

    def axis_definition(self) -> Axis:
        name = self.tokens.take("name")
        self.tokens.expect("=")
        return self.define(name, Axis(name, None if self.tokens.accept("?") else self.index()))

    def statement(self) -> ir.Op:
        tokens = self.tokens
        if tokens.accept("axis"):
            return ir.DefineAxis(self.axis_definition(), tokens.accept("fixed"))
        if tokens.accept("store"):
            buffer, indices = self.lookup(Buffer), self.indices()
            combine = tokens.take("name") if tokens.next.kind == "name" else None
            tokens.expect("=")
            return ir.Store(buffer, indices, self.value(), self.mask(), combine)
        if tokens.accept("prefetch"):
            buffer, offset = self.lookup(Buffer), index.total(self.indices())
            return ir.Prefetch(buffer, offset, tokens.accept("later"))
        if tokens.accept("matrix"):
            action, registers = tokens.take("name"), tuple(tokens.enclosed("()", tokens.integer))
            if action not in matrices.MOVES:
                return ir.MatrixOp(action, registers)
            buffer, offset = self.lookup(Buffer), index.total(self.indices())
            tokens.expect("stride")
            return ir.MatrixOp(action, registers, buffer, offset, self.index())
        if tokens.accept("matrices"):
            return ir.Matrices(self.block())
        if tokens.next.text == "temp":
            buffer = self.buffer()
            if not tokens.accept("="):
                return ir.Alloc(buffer)
            return ir.Place(buffer, self.lookup(Buffer), index.total(self.indices()))
        if tokens.accept("leave"):
            return ir.Leave()
        if tokens.accept("barrier"):
            return ir.Barrier()
        if tokens.accept("poll"):
            return ir.Poll(tokens.integer())
        if tokens.accept("worker"):
            name = tokens.take("name")
            return ir.Worker(self.define(name, Symbol(name, 0)))
        if tokens.accept("routine"):
            name, self.scope = tokens.take("name"), self.scope.new_child()
            params, body = tuple(tokens.enclosed("()", self.pointer)), self.block()
            self.scope = self.scope.parents
            return ir.Routine(self.define(name, Symbol(name)), params, body)
        if tokens.accept("run"):
            label, places = self.lookup(Symbol), tokens.enclosed("()", self.place)
            return ir.Run(label, tuple(b for b, _ in places), tuple(k for _, k in places))
        if tokens.accept("check"):
            checked = self.index()
            tokens.expect("in")
            size = self.index()
            dimension = tokens.integer() if tokens.accept("axis") else None
            if not tokens.accept("else"):
                return ir.CheckIndex(checked, size, dimension)
            named = (error for error, name in CHECK_ERRORS.items() if tokens.accept(name))
            error = next(named, InvalidValueError)
            return ir.CheckIndex(checked, size, dimension, tokens.string(), error)
        raise tokens.unexpected("a statement")

    def control(self, declared: Sequence[_Declared]) -> ir.Op:
        tokens, word = self.tokens, self.tokens.take("name")
        if word in ("par", "kernel"):
            self.results(declared, [])
            if word == "par":
                return ir.Par(tuple(tokens.separated(self.range, ";")), self.block())
            name = tokens.take("name")
            threaded = self.index() if tokens.accept("threaded") else None
            launch = None
            if tokens.accept("warps"):
                warps = tokens.integer()
                tokens.expect("stages")
                launch = ir.Launch(warps, tokens.integer())
            return ir.Kernel(name, self.block(), threaded, launch)
        if word == "if":
            condition, then = self.value(), self.block()
            otherwise = self.block() if tokens.accept("else") else ir.Block(())
            types = [(v.dtype, axes_of(condition, v)) for v in then.yields]
            return ir.If(self.results(declared, types), condition, then, otherwise)

        def carried() -> tuple[_Declared, Value]:
            name = tokens.take("name")
            tokens.expect("=")
            return _Declared(name, None, None), self.value()

        span = self.range() if word == "for" else None
        pairs = tokens.enclosed("()", carried) if tokens.accept("carry") else []
        initial = tuple(value for _, value in pairs)
        results = self.results(declared, [(dtypes.strong(v.dtype), v.axes) for v in initial])
        params = [
            self.define(name.name, name.value(result.dtype, result.axes))
            for (name, _), result in zip(pairs, results, strict=True)
        ]
        body = self.block(params)
        return (
            ir.While(results, initial, body)
            if span is None
            else ir.For(results, span, initial, body)
        )

    def computation(self, declared: Sequence[_Declared]) -> ir.Op:
        tokens, word = self.tokens, self.tokens.take("name")
        if word == "reduce":
            reducer, operands = tokens.take("name"), self.operands()
            tokens.expect("over")
            axes = tuple(tokens.separated(self.axis))
            kept = axes_of(*operands).difference(axes)
            types = [(dtypes.strong(operand.dtype), kept) for operand in operands]
            return ir.Reduce(self.results(declared, types), reducer, operands, axes)

        def result(dtype: DType | None, axes: Axes) -> Value:
            if (dtype := dtype or declared[0].dtype) is None:
                raise tokens.error(f"the result of {word} needs a type")
            return self.results(declared, [(dtype, axes)])[0]

        if word == "atomic":
            combine = tokens.take("name")
            value, *expected = self.operands(1 + (combine == "swap"))
            tokens.expect("on")
            buffer, indices, mask = self.lookup(Buffer), self.indices(), self.mask()
            old = result(buffer.dtype, axes_of(*indices, value, mask, *expected))
            return ir.Atomic(buffer, indices, value, mask, combine, *expected, result=old)
        if word == "grow":
            pool = self.lookup(Buffer)
            tokens.expect("to")
            return ir.Grow(result(BOOL, ir.NO_AXES), pool, self.index())
        if word == "foreign":
            function, given = self.value(), tuple(tokens.enclosed("()", self.value))
            pools = tokens.separated(lambda: self.lookup(Buffer)) if tokens.accept("on") else []
            return ir.Foreign(result(None, ir.NO_AXES), function, given, tuple(pools))
        return self.apply(word, result) if word in OPERATORS else self.compute(word, result)

    def apply(self, operator: str, result: Callable[[DType, Axes], Value]) -> ir.Op:
        arity, has_signature = OPERATORS[operator].arity, self.tokens.next.text == "<"
        taken = tuple(self.tokens.enclosed("<>", self.dtype)) if has_signature else ()
        operands = self.operands(arity)
        actual = tuple(operand.dtype for operand in operands)
        if not has_signature and self.stage is ir.Stage.LOGICAL:
            taken = promotion.resolve(operator, actual, self.policy).operands
        taken = taken or actual
        dtype = BOOL if OPERATORS[operator].family is Family.COMPARISON else taken[-1]
        return ir.Apply(result(dtype, axes_of(*operands)), operator, operands, taken)

    def compute(self, word: str, result: Callable[[DType | None, Axes], Value]) -> ir.Op:
        tokens = self.tokens
        match word:
            case "const":
                number = self.number()
                value = result(dtypes.of_number(number), NO_AXES)
                if value.dtype.is_integer and not isinstance(number, int):
                    raise tokens.error(f"{number} is not an integer")
                return ir.Const(value, value.dtype.round(number))
            case "index":
                expression = self.index()
                return ir.IndexValue(result(dtypes.WEAK_INT, axes_of(expression)), expression)
            case "nonnegative":
                expression = self.index()
                return ir.NonNegative(result(BOOL, axes_of(expression)), expression)
            case "cast" | "convert" | "bitcast":
                [operand] = self.operands(1)
                return ir.Cast(result(None, operand.axes), word, operand)
            case "broadcast":
                [operand] = self.operands(1)
                return ir.Broadcast(result(operand.dtype, operand.axes), operand)
            case "shuffle":
                (first, second), axis = self.operands(2), self.over()
                lanes = tuple(tokens.enclosed("[]", tokens.integer))
                return ir.Shuffle(result(first.dtype, first.axes), first, second, axis, lanes)
            case "extract":
                [operand], axis = self.operands(1), self.over()
                tokens.expect("[")
                lane = tokens.integer()
                tokens.expect("]")
                return ir.Extract(result(operand.dtype, operand.axes - {axis}), operand, axis, lane)
            case "scan":
                reducer, [operand], axis = tokens.take("name"), self.operands(1), self.over()
                return ir.Scan(result(operand.dtype, operand.axes | {axis}), reducer, operand, axis)
            case "contract":
                stated = tokens.enclosed("<>", self.dtype) if tokens.next.text == "<" else []
                (left, right, initial), axis = self.operands(3), self.over()
                pair = (left.dtype, right.dtype)
                taken = stated[0] if stated else promotion.resolve("mul", pair, self.policy).result
                axes = axes_of(left, right, initial) - {axis}
                value = result(promotion.contraction_dtype(taken), axes)
                return ir.Contract(value, left, right, axis, initial, taken)
            case "call":
                function, operands = tokens.take("name"), self.operands()
                return ir.Call(result(None, axes_of(*operands)), function, operands)
            case "load":
                buffer, indices, mask = self.lookup(Buffer), self.indices(), self.mask()
                return ir.Load(result(buffer.dtype, axes_of(*indices, mask)), buffer, indices, mask)
        raise tokens.error(f"unknown operation {word!r}")
