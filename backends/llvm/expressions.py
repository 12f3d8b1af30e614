"""Prints values and indices as LLVM instructions."""

from __future__ import annotations

import functools

from loopcast.backends.llvm.types import (
    INDEX,
    Operand,
    Type,
    integer,
    lane_numbers,
    literal,
    type_of,
)
from loopcast.backends.llvm.writer import Writer
from loopcast.codegen.dtypes import F16, DType
from loopcast.codegen.index import Atom, Compound, Index
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.nodes import Value
from loopcast.codegen.targets import ACCUMULATING_DOTS, CpuTarget

# For floats, signed integers, and the rest.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "", ""),
    "quot": ("", "sdiv", "udiv"),
    "rem": ("", "srem", "urem"),
    "shift_left": ("", "shl", "shl"),
    "shift_right": ("", "ashr", "lshr"),
    **{name: ("", name, name) for name in ("and", "or", "xor")},
}
_COMPARISONS = {
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
    **{n: (f"fcmp o{n}", f"icmp s{n}", f"icmp u{n}") for n in ("lt", "le", "gt", "ge")},
}
_EXTREMA = {"greater_of": "gt", "lesser_of": "lt"}
_INTRINSICS = {
    "abs": "fabs",
    **{name: name for name in ("sqrt", "fma", "copysign", "floor", "ceil", "trunc", "rint")},
}
_PAIRWISE_PRODUCTS = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}


def _form(forms: tuple[str, str, str], dtype: DType) -> str:
    return forms[0 if dtype.is_float else 1 if dtype.is_signed else 2]


class Expressions(Writer):
    """The values of one function."""

    def __init__(self, declarations: dict[str, str], target: CpuTarget) -> None:
        super().__init__(declarations)
        self.target = target
        self.operands: dict[ir.Entity, Operand] = {}

    # Indices

    def index(self, index: Index) -> Operand:
        # In an order that is the same in every run.
        ordered = sorted(index.terms.items(), key=lambda term: [a.key for a in term[0]] or [(2,)])
        terms = []
        for monomial, coefficient in ordered:
            factors = list(map(self._atom, monomial))
            factors += [integer(coefficient)] if coefficient != 1 or not factors else []
            terms.append(functools.reduce(functools.partial(self.binary, "mul"), factors))
        return functools.reduce(functools.partial(self.binary, "add"), terms or [integer(0)])

    def _atom(self, atom: Atom) -> Operand:
        if not isinstance(atom, Compound):
            is_signed = not isinstance(atom, Value) or atom.dtype.is_signed
            return self.cast("sext" if is_signed else "zext", self.operands[atom], INDEX)
        left, right = self.index(atom.left), self.index(atom.right)
        if atom.kind in ("min", "max"):
            return self.intrinsic("s" + atom.kind, left, right)
        if atom.left.is_nonnegative():
            return self.binary("udiv" if atom.kind == "//" else "urem", left, right)
        remainder = self.binary("srem", left, right)
        borrow = self.binary("ashr", remainder, integer(63))
        if atom.kind == "//":
            return self.binary("add", self.binary("sdiv", left, right), borrow)
        return self.binary("add", remainder, self.binary("and", right, borrow))

    def nonnegative(self, index: Index) -> Operand:
        positive = Index({m: c for m, c in index.terms.items() if c > 0})
        return self.compare("icmp sge", self.index(positive), self.index(positive - index))

    # Values

    def compute(self, op: ir.Compute | ir.Reduce) -> Operand:
        kind, known = type_of(op.values[0]), self.operands
        match op:
            case ir.Const():
                return Operand(kind, literal(op.value, op.result.dtype))
            case ir.IndexValue() if kind.lanes:
                return lane_numbers(kind.element, range(kind.lanes))
            case ir.IndexValue():
                return self.cast("trunc", self.index(op.index), kind)
            case ir.NonNegative():
                return self.nonnegative(op.index)
            case ir.Apply():
                return self.apply(op.operator, op.signature[-1], [known[v] for v in op.operands])
            case ir.Cast(kind="bitcast"):
                return self.bitcast(op.operand, op.result)
            case ir.Cast(kind="convert"):
                return self.convert(op.operand, op.result)
            case ir.Broadcast():
                scalar = self.cast("zext", known[op.operand], Type(kind.element))
                return self.splat(scalar, kind.lanes)
            case ir.Shuffle():
                lanes = lane_numbers("i32", op.lanes)
                return self.emit(
                    kind, f"shufflevector {known[op.first]}, {known[op.second]}, {lanes}"
                )
            case ir.Extract():
                return self.lane(known[op.operand], integer(op.lane))
            case ir.Reduce(reducer="or", operands=(mask,)):
                return self.any(known[mask])
            case ir.Call():
                return self.call(kind, op.function, [known[value] for value in op.operands])
        raise NotImplementedError(f"{type(op).__name__} has no LLVM form")

    def any(self, mask: Operand) -> Operand:
        return self.external(Type("i1"), f"llvm.vector.reduce.or.{mask.type.suffix}", mask)

    def apply(self, operator: str, dtype: DType, operands: list[Operand]) -> Operand:
        if operator in _BINARY:
            return self.binary(_form(_BINARY[operator], dtype), *operands)
        if operator in _COMPARISONS:
            return self.compare(_form(_COMPARISONS[operator], dtype), *operands)
        if operator in _EXTREMA:
            return self.select(self.apply(_EXTREMA[operator], dtype, operands), *operands)
        if operator in _INTRINSICS:
            return self.intrinsic(_INTRINSICS[operator], *operands)
        if operator in ACCUMULATING_DOTS:
            return self.dot(operator, *operands)
        if operator == "select":
            return self.select(*operands)
        [x] = operands
        if operator == "not":
            return self.binary("xor", x, integer(-1, x.type))
        assert operator == "neg", f"{operator} has no LLVM form"
        if dtype.is_float:
            return self.emit(x.type, f"fneg {x}")
        return self.binary("sub", integer(0, x.type), x)

    def dot(self, operator: str, a: Operand, b: Operand, total: Operand) -> Operand:
        kind = total.type
        if "dot_u8_i8" in self.target.dots:
            # Their intrinsics take other types in each version of LLVM.
            statement = f'asm "{ACCUMULATING_DOTS[operator]} $3, $2, $0", "=v,0,v,v"'
            return self.emit(
                kind, f"call {kind} {statement}({total}, {a}, {b}) nounwind memory(none)"
            )
        assert kind.lanes is not None
        pairs = (self.cast("bitcast", x, Type("i16", 2 * kind.lanes)) for x in (a, b))
        products = self.external(kind, f"llvm.x86.{_PAIRWISE_PRODUCTS[kind.lanes]}", *pairs)
        return self.binary("add", total, products)

    def bitcast(self, operand: Value, result: Value) -> Operand:
        x, kind = self.operands[operand], type_of(result)
        if x.type.element == "i1":
            return self.cast("sext" if operand.dtype.is_mask else "zext", x, kind)
        if kind.element == "i1":
            return self.compare("icmp ne", x, integer(0, x.type))
        return self.cast("bitcast", x, kind)

    def convert(self, operand: Value, result: Value) -> Operand:
        x, kind, source, to = self.operands[operand], type_of(result), operand.dtype, result.dtype
        if source.is_bool:
            is_bit = x.type.element == "i1"
            return self.cast("zext", x, kind) if is_bit else self.bitcast(operand, result)
        if source is F16:
            wide = self.cast("fpext", self.cast("bitcast", x, kind.of("half")), kind)
            # Seeing where it came from, LLVM would compute in float16, one lane at a time.
            return self.intrinsic("arithmetic.fence", wide)
        if to is F16:
            return self.cast("bitcast", self.cast("fptrunc", x, kind.of("half")), kind)
        if source.is_float and to.is_float:
            return self.cast("fpext" if source.bits < to.bits else "fptrunc", x, kind)
        if source.is_float:
            # A number that does not fit may give anything, but not poison, which would spread.
            unsafe = self.cast("fptosi" if to.is_signed else "fptoui", x, kind)
            return self.emit(kind, f"freeze {unsafe}")
        if to.is_float:
            return self.cast("sitofp" if source.is_signed else "uitofp", x, kind)
        widening = "sext" if source.is_signed else "zext"
        return self.cast(widening if source.bits < to.bits else "trunc", x, kind)
