"""Prints one kernel as a `@triton.jit` function."""

from __future__ import annotations

from collections.abc import Iterable

from loopcast.backends.triton import layout, spelling
from loopcast.backends.triton.descriptors import Box
from loopcast.backends.triton.spelling import Binding, Code, Form, tuple_text, type_name
from loopcast.backends.triton.writer import FunctionWriter, unprintable
from loopcast.codegen.dtypes import F32, F64, I32, I64, DType
from loopcast.codegen.index import Compound, Index, Symbol, spell_in_python
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import captures, inlinable_values, separate_lanes
from loopcast.codegen.ir.names import Names
from loopcast.codegen.ir.nodes import NO_AXES, Axes, Axis, Value, axes_of
from loopcast.codegen.options import MathMode

# The parameter that says whether a launch has found its matrices fit for tensor descriptors.
DESCRIBED = "described"


def print_kernel(
    kernel: ir.Kernel, name: str, names: Names, math: MathMode, boxes: dict[ir.Op, Box]
) -> str:
    return _KernelWriter(kernel, names, math, boxes).function(name)


def scalar_dtype(symbol: Symbol) -> DType:
    """The dtype in which a kernel takes a scalar or a size."""
    return symbol.dtype if isinstance(symbol, Value) else I64


class _KernelWriter(FunctionWriter):
    """Writes a kernel. A value has a dimension for each of its axes, in the kernel's one order."""

    def __init__(
        self, kernel: ir.Kernel, names: Names, math: MathMode, boxes: dict[ir.Op, Box]
    ) -> None:
        super().__init__(names)
        self.boxes = boxes
        self.descriptors = {
            op: names.fresh(f"{names(b.matrix.buffer)}_boxes") for op, b in boxes.items()
        }
        self.kernel, self.math = kernel, math
        self.order = layout.dimension_order(kernel)
        self.lane_dtype = layout.lane_dtype(kernel)
        ops = list(kernel.body.walk())
        self.indexed = {s for op in ops for index in layout.indices_of(op) for s in index.symbols}
        self.definitions = {op.result: op for op in ops if isinstance(op, ir.Compute)}
        repeated = {
            operand
            for op in ops
            if isinstance(op, ir.Apply)
            for number, operand in enumerate(op.operands)
            if self.form(op).repeats(number) and self.constant(operand) is None
        }
        multiplied = {v for op in ops if isinstance(op, ir.Contract) for v in (op.left, op.right)}
        self.inlined = inlinable_values(kernel.body) - repeated - multiplied

    def function(self, name: str) -> str:
        self.line("@triton.jit")
        # Without its annotation a scalar is typed by its value, and a float becomes float32.
        parameters = [
            self.name(p) + ("" if isinstance(p, ir.Buffer) else f": {type_name(scalar_dtype(p))}")
            for p in captures(self.kernel)
        ]
        parameters += [f"{DESCRIBED}: tl.constexpr"] * bool(self.boxes)
        self.call(f"def {name}", parameters, ":")
        with self.indented():
            if self.boxes:
                self.line(f"if {DESCRIBED}:")
                with self.indented():
                    for op, box in self.boxes.items():
                        self.describe(self.descriptors[op], box)
            self.ops(self.kernel.body)
        return "\n".join(self.lines)

    # Tensor descriptors

    def describe(self, name: str, box: Box) -> None:
        buffer, offset, *sizes = box.matrix
        start = self.name(buffer) + (f" + ({self.index(offset).text})" if offset != 0 else "")
        rows, columns, stride = (self.index(size).text for size in sizes)
        lists = f"[{rows}, {columns}]", f"[{stride}, 1]", str([axis.width for axis in box.axes])
        self.call(f"{name} = tl.make_tensor_descriptor", [start, *lists])

    def load_box(self, op: ir.Load) -> None:
        box, result = self.boxes[op], self.name(op.result)
        corner = ", ".join(self.typed_index(start, I32).text for start in box.corner)
        text = f"{self.descriptors[op]}.load([{corner}])"
        is_in_order = self.dimensions(op.result.axes) == list(box.axes)
        self.line(f"if {DESCRIBED}:")
        with self.indented():
            self.line(f"{result} = {text if is_in_order else f'tl.trans({text})'}")
        self.line("else:")
        with self.indented():
            self.call(f"{result} = tl.load", self.load_arguments(op))

    # Shapes

    def dimensions(self, axes: Axes) -> list[Axis]:
        return [axis for axis in self.order if axis in axes]

    def shape(self, axes: Axes) -> list[int]:
        return [axis.width for axis in self.dimensions(axes)]

    def align(self, code: Code, own: Axes, axes: Axes) -> Code:
        """A block along `own`, with a dimension of size 1 for each other one of `axes`."""
        if not own or own == axes:
            return code
        slots = ", ".join(":" if axis in own else "None" for axis in self.dimensions(axes))
        return Code(f"{code.at(Binding.ATOM)}[{slots}]")

    def broadcast(self, code: Code, axes: Axes) -> Code:
        return Code(f"tl.broadcast_to({code.text}, {tuple_text(self.shape(axes))})")

    # Operands

    def constant(self, value: Value) -> ir.Const | None:
        op = self.definitions.get(value)
        return op if isinstance(op, ir.Const) else None

    def code(self, value: Value) -> Code:
        if value in self.inlined:
            return self.expression(self.definitions[value])
        return Code(self.name(value))

    def value(self, value: Value) -> str:
        return self.code(value).text

    def operand(self, value: Value, axes: Axes) -> Code:
        return self.align(self.code(value), value.axes, axes)

    # Indices

    def index(self, index: Index, axes: Axes = NO_AXES) -> Code:
        def symbol_text(symbol: Symbol) -> str:
            if isinstance(symbol, Value):
                return self.operand(symbol, axes).at(Binding.ATOM)
            return self.align(Code(self.name(symbol)), axes_of(Index.of(symbol)), axes).text

        text = index.render(symbol_text, _spell_compound)
        if index.atom is not None or text.isdigit():
            return Code(text)
        return Code(text, Binding.PRODUCT if len(index.terms) == 1 else Binding.SUM)

    def typed_index(self, index: Index, dtype: DType, axes: Axes = NO_AXES) -> Code:
        if index.constant is not None:
            return spelling.constant(index.constant, dtype)
        code = self.index(index, axes)
        only_lanes = all(isinstance(symbol, Axis) for symbol in index.symbols)
        if dtype is (self.lane_dtype if only_lanes else I64):
            return code
        return Code(f"{code.at(Binding.ATOM)}.to({type_name(dtype)})")

    def comparison(self, index: Index, axes: Axes) -> Code:
        """`index >= 0` as `start + lane < size`, the form in which Triton sees aligned masks."""
        constant = index.terms.get((), 0)
        lesser = Index({m: -c for m, c in index.terms.items() if m and c < 0})
        greater = index + lesser - constant
        if lesser == 0:
            left, sign, right = greater, ">=", Index.of(-constant)
        elif constant == 0 and greater != 0:
            left, sign, right = lesser, "<=", greater
        else:
            left, sign, right = lesser, "<", greater + constant + 1
        text = f"{self.index(left, axes).text} {sign} {self.index(right, axes).text}"
        return Code(text, Binding.LOOSE)

    def pointer(self, op: ir.Load | ir.Store, axes: Axes) -> str:
        """Print an address. Its scalar part comes first, to be added once and not per lane."""
        if len(op.indices) != 1 or op.buffer.strides[0] != 1:
            raise unprintable(op)
        [offset] = op.indices
        parts = [self.index(p, axes).at(Binding.PRODUCT) for p in separate_lanes(offset)]
        code = Code(" + ".join([self.name(op.buffer), *(part for part in parts if part != "0")]))
        return (code if axes_of(offset) == axes else self.broadcast(code, axes)).text

    def mask(self, op: ir.Load | ir.Store, axes: Axes) -> list[str]:
        return [] if op.mask is None else [f"mask={self.operand(op.mask, axes).text}"]

    # Expressions

    def expression(self, op: ir.Compute) -> Code:
        dtype, axes = op.result.dtype, op.result.axes
        match op:
            case ir.Const():
                return spelling.constant(op.value, dtype)
            case ir.IndexValue():
                return self.typed_index(op.index, dtype, axes)
            case ir.NonNegative():
                return self.comparison(op.index, axes)
            case ir.Apply():
                return self.application(op)
            case ir.Cast(kind="convert" | "bitcast"):
                keep_bits = ", bitcast=True" if op.kind == "bitcast" else ""
                operand = self.code(op.operand).at(Binding.ATOM)
                return Code(f"{operand}.to({type_name(dtype)}{keep_bits})")
            case ir.Broadcast():
                if known := self.constant(op.operand):
                    return spelling.constant(known.value, dtype, self.shape(axes))
                return self.broadcast(self.operand(op.operand, axes), axes)
            case ir.Scan():
                return self.across(spelling.SCANS[op.reducer], op.operand, op.axis)
            case ir.Contract():
                return self.dot(op)
            case ir.Load():
                return Code(f"tl.load({', '.join(self.load_arguments(op))})")
        raise unprintable(op)

    def load_arguments(self, op: ir.Load) -> list[str]:
        axes = op.result.axes
        other = [] if op.mask is None else [f"other={0.0 if op.result.dtype.is_float else 0}"]
        return [self.pointer(op, axes), *self.mask(op, axes), *other]

    def form(self, op: ir.Apply) -> Form:
        forms = spelling.operator_forms(op.signature[-1], self.math)
        if op.operator not in forms:
            raise unprintable(op)
        return forms[op.operator]

    def application(self, op: ir.Apply) -> Code:
        form, dtype = self.form(op), op.signature[-1]
        constants = list(map(self.constant, op.operands))
        # A literal takes its dtype from a tensor beside it. Alone it is an int32 or a float32.
        typed = [v.dtype for v, known in zip(op.operands, constants, strict=True) if not known]
        literals = form.takes_literals and typed and (dtype in typed or dtype in (I32, F32))
        return form.fill(
            [
                spelling.number(known.value, dtype)
                if literals and known and spelling.survives_as_literal(known.value, value.dtype)
                else self.operand(value, op.result.axes)
                for value, known in zip(op.operands, constants, strict=True)
            ]
        )

    def across(self, template: str, operand: Value, axis: Axis) -> Code:
        return Code(template.format(self.value(operand), self.dimensions(operand.axes).index(axis)))

    def dot(self, op: ir.Contract) -> Code:
        rows, columns = self.dimensions(op.result.axes)
        left, right = (op.left, op.right) if rows in op.left.axes else (op.right, op.left)

        def matrix(value: Value, wanted: Iterable[Axis]) -> str:
            text = self.value(value)
            if value.dtype is F64 and not isinstance(self.definitions.get(value), ir.Load):
                text = f"as_computed({text})"
            return text if self.dimensions(value.axes) == list(wanted) else f"tl.trans({text})"

        arguments = [matrix(left, (rows, op.axis)), matrix(right, (op.axis, columns))]
        arguments.append(self.value(op.initial))
        if op.operand_dtype is F32:
            precision = "ieee" if self.math is MathMode.EXACT else "tf32"
            arguments.append(f'input_precision="{precision}"')
        if op.result.dtype is not F32:
            arguments.append(f"out_dtype={type_name(op.result.dtype)}")
        return Code(f"tl.dot({', '.join(arguments)})")

    # Statements

    def yields(self, block: ir.Block) -> list[str]:
        """Triton carries a variable only if one trial run of the body gives it a new SSA value.

        So in `a = b = x; for ...: a, b = b, a + b` it would take `a` to be constant.
        """
        texts = super().yields(block)
        if len(block.params) < 2:
            return texts
        loops = (op for op in block.ops if isinstance(op, ir.For | ir.While))
        passed_on = {*block.params, *(result for loop in loops for result in loop.results)}
        return [
            f"copy_of({text})" if value in passed_on and value is not slot else text
            for slot, value, text in zip(block.params, block.yields, texts, strict=True)
        ]

    def store(self, op: ir.Store) -> None:
        values = [self.operand(value, op.axes).text for value in reversed(op.operands)]
        arguments = [self.pointer(op, op.axes), *values, *self.mask(op, op.axes)]
        target = "".join(f"{self.name(old)} = " for old in op.values)
        if op.combine in (None, "any"):
            self.call("tl.store", arguments)
        elif op.combine == "swap":
            self.call(f"{target}tl.atomic_cas", arguments)
        else:
            self.call(f"{target}tl.atomic_{op.combine}", [*arguments, 'sem="relaxed"'])

    def op(self, op: ir.Op) -> None:
        name = self.name
        match op:
            case ir.Compute() if op.result in self.inlined:
                pass
            case ir.Load() if op in self.boxes:
                self.load_box(op)
            case ir.Load():
                self.call(f"{name(op.result)} = tl.load", self.load_arguments(op))
            case ir.Compute():
                self.line(f"{name(op.result)} = {self.expression(op).text}")
            case ir.Reduce(results=(result,), operands=(operand,), axes=(axis,)):
                code = self.across(spelling.reductions(result.dtype)[op.reducer], operand, axis)
                self.line(f"{name(result)} = {code.text}")
            case ir.Store(combine=None | "any" | "add" | "max" | "min" | "swap"):
                self.store(op)
            case ir.DefineAxis(axis):
                if axis in self.indexed:
                    widen = "" if self.lane_dtype is I32 else ".to(tl.int64)"
                    self.line(f"{name(axis)} = tl.arange(0, {axis.width}){widen}")
            case ir.Barrier():
                self.line("tl.debug_barrier()")
            case ir.Worker():
                self.line(f"{name(op.symbol)} = tl.program_id(0).to(tl.int64)")
            case ir.Par(ranges=(span,)) if span.start == 0 and span.step == 1 and not span.axis:
                if span.variable in op.body.uses:
                    self.line(f"{name(span.variable)} = tl.program_id(0).to(tl.int64)")
                self.ops(op.body)
            case ir.For(range=span) if span.axis is None:
                # The variable takes the widest dtype of the limits.
                start, stop = self.index(span.start), self.typed_index(span.stop, I64)
                self.for_loop(op, start.text, stop.text, self.index(span.stride).text)
            case ir.While() | ir.If() if not op.condition.axes:
                self.conditional(op)
            case _:
                raise unprintable(op)


def _spell_compound(term: Compound, left: str, right: str) -> str:
    if term.kind in ("min", "max"):
        return f"tl.{term.kind}imum({left}, {right})"
    if term.left.is_nonnegative():
        return spell_in_python(term, left, right)
    return f"floor_{'div' if term.kind == '//' else 'mod'}({left}, {right})"
