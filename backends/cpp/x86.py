"""Versions of the vector helpers that name x86 instructions, through g++'s builtins.

g++ splits or scalarises the portable forms of conversions, masked accesses and roundings. Each
method gives the definition for one type, or None where the portable one has to serve.
"""

from __future__ import annotations

from loopcast.backends.cpp.types import Types, Vector
from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import F16, F32, F64, I8, I16, I32, I64, U32, U64, DType
from loopcast.codegen.targets import ACCUMULATING_DOTS, CpuTarget

_AVX512 = ("__AVX512VL__", "__AVX512BW__", "__AVX512DQ__", "__FMA__", "__F16C__")
_BF16 = (*_AVX512, "__AVX512VNNI__", "__AVX512BF16__")
# The macros that g++ defines when it has a target's builtins.
FEATURE_MACROS = {
    "baseline": ("__SSE2__",),
    "avx2": ("__AVX2__", "__FMA__", "__F16C__"),
    "avx512": _AVX512,
    "avx512_vnni": (*_AVX512, "__AVX512VNNI__"),
    "avx512_bf16": _BF16,
    "amx": _BF16,
}

_LETTER = {8: "b", 16: "w", 32: "d", 64: "q"}
_MODE = {8: "qi", 16: "hi", 32: "si", 64: "di"}
_C_INTEGER = {8: "char", 16: "short", 32: "int", 64: "long long"}
_CURRENT_ROUNDING = 4
_ROUNDING_MODES = {"rint": 8, "floor": 9, "ceil": 10, "trunc": 11}
_ARITHMETIC = {
    "sqrt": ("sqrt", "a"),
    "greater_of": ("max", "ab"),
    "lesser_of": ("min", "ab"),
    "fma": ("vfmadd", "abc"),
}
# The conversions that change the width of a lane, and whether AVX-512 takes a rounding for each.
_CONVERSIONS = {
    (I32, F64): ("cvtdq2pd", False),
    (U32, F64): ("cvtudq2pd", False),
    (F32, F64): ("cvtps2pd", True),
    (F32, I64): ("cvttps2qq", True),
    (F32, U64): ("cvttps2uqq", True),
    (F64, F32): ("cvtpd2ps", True),
    (F64, I32): ("cvttpd2dq", True),
    (F64, U32): ("cvttpd2udq", True),
    (I64, F32): ("cvtqq2ps", True),
    (U64, F32): ("cvtuqq2ps", True),
}


class X86:
    def __init__(self, target: CpuTarget, types: Types) -> None:
        self.types, self.widest = types, target.vector_bytes
        self.has_fma, self.dots = target.has_fma, target.dots
        self.has_quick_gather = target.has_quick_gather

    # Builtins take whole registers, of `char` and `long long` where we have i8 and i64.

    def _register(self, vector: Vector) -> str:
        dtype, size = vector.stored.dtype, max(vector.size, 16)
        lanes = size // dtype.size
        if dtype.is_float:
            return self.types.vector(Vector(dtype, lanes))
        if dtype.bits in (8, 64):
            stem = "char" if dtype.bits == 8 else "llong"
            return self.types.raw(stem, _C_INTEGER[dtype.bits], lanes, size)
        return self.types.vector(Vector(dtypes.signed(dtype.bits), lanes))

    def _pad(self, name: str, vector: Vector) -> str:
        """A value in a register, with zeros above it."""
        if vector.size < 16:
            whole = dtypes.signed(8 * vector.size)
            holder = self.types.vector(Vector(whole, 16 // vector.size))
            name = f"{holder}{{bitcast<{self.types.element(whole)}>({name})}}"
        register = self._register(vector)
        return name if register == self.types.vector(vector) else f"{register}({name})"

    def _unpad(self, text: str, vector: Vector) -> str:
        name = self.types.vector(vector)
        if vector.size < 16:
            holder = self.types.vector(Vector(dtypes.signed(8 * vector.size), 16 // vector.size))
            return f"bitcast<{name}>({holder}({text})[0])"
        return text if self._register(vector) == name else f"{name}({text})"

    def _call_mask(self, name: str, arguments: str, result: Vector, rounds: bool = False) -> str:
        """A call of an AVX-512 builtin with every lane enabled."""
        rounding = f", {_CURRENT_ROUNDING}" * rounds
        return (
            f"__builtin_ia32_{name}_mask({arguments}, {self._register(result)}{{}}, -1{rounding})"
        )

    # Arithmetic

    def arithmetic(self, name: str, vector: Vector) -> str | None:
        if not vector.dtype.is_float or vector.size > self.widest:
            return None
        if name == "fma" and not self.has_fma:
            return None
        kind = "ps" if vector.dtype is F32 else "pd"
        suffix = kind + {32: "256", 64: "512"}.get(vector.size, "")
        if name in _ROUNDING_MODES:
            operands, arguments = "a", f"{self._pad('a', vector)}, {_ROUNDING_MODES[name]}"
            call = f"__builtin_ia32_round{suffix}({arguments})"
            if vector.size == 64:
                call = self._call_mask(f"rndscale{kind}", arguments, vector, rounds=True)
        else:
            stem, operands = _ARITHMETIC[name]
            arguments = ", ".join(self._pad(operand, vector) for operand in operands)
            call = f"__builtin_ia32_{stem}{suffix}({arguments})"
            if vector.size == 64 and name == "fma":
                call = f"__builtin_ia32_{stem}{suffix}_mask({arguments}, -1, {_CURRENT_ROUNDING})"
            elif vector.size == 64:
                call = self._call_mask(stem + suffix, arguments, vector, rounds=True)
        typed = self.types.vector(vector)
        params = ", ".join(f"{typed} {operand}" for operand in operands)
        return _define(f"inline {typed} {name}({params})", self._unpad(call, vector))

    def dot(self, name: str, vector: Vector, for_clang: bool) -> str | None:
        """Define a dot product. clang does not find its instruction in the portable form either."""
        if name not in self.dots or vector.size != self.widest:
            return None
        typed, shorts = self.types.vector(vector), self._register(Vector(I16, 2 * vector.lanes))
        head = f"inline {typed} {name}({typed} a, {typed} b, {typed} c)"
        if "dot_u8_i8" in self.dots:
            instruction = ACCUMULATING_DOTS[name]
            if for_clang or name == "dot_bf16":
                # These builtins take other types in each version of the compiler.
                statement = f'asm("{instruction} %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));'
                return _define(head, "c", statement)
            return _define(head, f"__builtin_ia32_{instruction}_v16si(c, a, b)")
        stem, arguments = f"pmaddwd{8 * vector.size}", f"{shorts}(a), {shorts}(b)"
        if vector.size == 64 and not for_clang:
            return _define(head, f"c + {self._call_mask(stem, arguments, vector)}")
        return _define(head, f"c + __builtin_ia32_{stem}({arguments})")

    def any(self, mask: Vector) -> str | None:
        if mask.size > self.widest:
            return None
        if mask.size == 64:
            test = self._mask_bits(mask)
        else:
            as_bytes = self._register(Vector(I8, mask.size))
            bits = "256" if mask.size == 32 else "128"
            test = f"__builtin_ia32_pmovmskb{bits}({as_bytes}({self._pad('mask', mask)}))"
        return _define(f"inline bool any({self.types.vector(mask)} mask)", test)

    def _mask_bits(self, mask: Vector) -> str:
        letter, bits = _LETTER[mask.dtype.bits], 8 * max(mask.size, 16)
        return f"__builtin_ia32_cvt{letter}2mask{bits}({self._pad('mask', mask)})"

    # Conversions

    def convert(self, source: Vector, result: Vector) -> str | None:
        size = max(source.size, result.size, 16)
        if self.widest == 16 or size > self.widest or source.size == result.size:
            return None
        a = self._pad("a", source)
        if source.dtype.is_float or result.dtype.is_float:
            call = self._convert_float(a, source.dtype, result, size)
        elif source.size < result.size:
            extension = "sx" if source.dtype.is_signed else "zx"
            name = f"pmov{extension}{_LETTER[source.dtype.bits]}{_LETTER[result.dtype.bits]}"
            call = f"__builtin_ia32_{name}{8 * size}({a})"
            if size == 64:
                call = self._call_mask(f"{name}512", a, result)
        else:
            return self._narrow(source, result)
        return None if call is None else self._conversion("convert", source, result, call)

    def _convert_float(self, a: str, source: DType, result: Vector, size: int) -> str | None:
        name, rounds = _CONVERSIONS[source, result.dtype]
        if size == 64:
            return self._call_mask(f"{name}512", a, result, rounds)
        if {source, result.dtype} <= {I32, F32, F64}:
            return f"__builtin_ia32_{name}{'256' * (size == 32)}({a})"
        return None

    def _narrow(self, source: Vector, result: Vector) -> str:
        if self.widest == 64:
            letters = _LETTER[source.dtype.bits] + _LETTER[result.dtype.bits]
            name = f"pmov{letters}{8 * max(source.size, 16)}"
            call = self._call_mask(name, self._pad("a", source), result)
            return self._conversion("convert", source, result, call)
        # A byte shuffle stays within each half of a register. So each half moves its bytes to
        # their final places, and the halves are then merged.
        wanted = [
            lane * source.dtype.size + byte
            for lane in range(source.lanes)
            for byte in range(result.dtype.size)
        ]
        wanted += [-1] * (16 - len(wanted))
        halves = range(max(source.size, 16) // 16)
        picks = ", ".join(str(b % 16 if b // 16 == h else -1) for h in halves for b in wanted)
        as_bytes, bits = self._register(Vector(I8, source.size)), 128 * len(halves)
        call = f"{as_bytes}({self._pad('a', source)}), {as_bytes}{{{picks}}}"
        call = f"__builtin_ia32_pshufb{bits}({call})"
        if len(halves) == 1:
            return self._conversion("convert", source, result, f"{self._register(result)}({call})")
        merged = "__builtin_shufflevector(b, b, 0, 1) | __builtin_shufflevector(b, b, 2, 3)"
        merged = f"{self._register(result)}({merged})"
        before = f"auto b = {self.types.vector(Vector(I64, 4))}({call});"
        return self._conversion("convert", source, result, merged, before)

    def convert_half(self, source: Vector, result: Vector) -> str | None:
        size, a = max(source.size, result.size), self._pad("a", source)
        if size > self.widest:
            return None
        if source.dtype is F16:
            call = f"__builtin_ia32_vcvtph2ps{'256' * (size == 32)}({a})"
            if size == 64:
                call = self._call_mask("vcvtph2ps512", a, result, rounds=True)
            return self._conversion("widen_half", source, result, call)
        call = f"__builtin_ia32_vcvtps2ph{'256' * (size == 32)}({a}, {_CURRENT_ROUNDING})"
        if size == 64:
            call = self._call_mask("vcvtps2ph512", f"{a}, {_CURRENT_ROUNDING}", result)
        return self._conversion("narrow_to_half", source, result, call)

    def _conversion(
        self, name: str, source: Vector, result: Vector, call: str, before: str = ""
    ) -> str:
        to = self.types.vector(result)
        head = f"template <> inline {to} {name}<{to}>({self.types.vector(source)} a)"
        return _define(head, self._unpad(call, result), before)

    # Memory

    def masked_access(self, vector: Vector, stores: bool) -> str | None:
        types, bits, size = self.types, vector.dtype.bits, max(vector.size, 16)
        mask = Vector(dtypes.signed(bits), vector.lanes)
        register, const = self._register(mask), "" if stores else "const "
        verb, value = ("store", self._pad("a", vector)) if stores else ("load", "{}")
        if size > self.widest:
            return None
        if self.widest == 64:
            builtin = f"{verb}dqu{_MODE[bits]}{8 * size}_mask"
            data = f"{register}({value})" if stores else f"{register}{{}}"
            arguments = f"({const}{_C_INTEGER[bits]}*)p, {data}, {self._mask_bits(mask)}"
        elif self.widest == 32 and bits >= 32:
            builtin = f"mask{verb}{_LETTER[bits]}{'256' * (size == 32)}"
            arguments = f"({const}{register}*)p, {self._pad('mask', mask)}"
            arguments += f", {register}({value})" * stores
        else:
            return None
        call, name = f"__builtin_ia32_{builtin}({arguments})", types.vector(vector)
        pointer, masked = f"{const}{types.element(vector.dtype)}* p", f"{types.vector(mask)} mask"
        if stores:
            return _define(f"inline void store_if({pointer}, {name} a, {masked})", call)
        head = f"template <> inline {name} load_if<{name}>({pointer}, {masked})"
        return _define(head, self._unpad(f"{self._register(vector)}({call})", vector))

    def gather(self, vector: Vector) -> str | None:
        element = vector.dtype
        if not self.has_quick_gather or vector.lanes != 8 or element.bits < 32:
            return None
        name, offsets = self.types.vector(vector), Vector(I64, 8)
        words = Vector(dtypes.signed(element.bits), 8)
        builtin = f"__builtin_ia32_gatherdiv{512 // element.bits}{_MODE[element.bits]}"
        arguments = f"{self._register(words)}{{}}, p, {self._pad('offsets', offsets)}"
        params = f"const {self.types.element(element)}* p, {self.types.vector(offsets)} offsets"
        head = f"template <> inline {name} gather<{name}>({params})"
        return _define(head, f"{name}({builtin}({arguments}, -1, {element.size}))")


def _define(head: str, result: str, before: str = "") -> str:
    return "\n".join([f"{head} {{", *[f"  {before}"] * bool(before), f"  return {result};", "}"])
