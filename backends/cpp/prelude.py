"""The typedefs and helpers that stand before the kernels. A source has only those that it uses."""

from __future__ import annotations

from loopcast.backends.cpp import helpers
from loopcast.backends.cpp.types import Types, Vector
from loopcast.backends.cpp.x86 import FEATURE_MACROS, X86
from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import F16, F32, I64
from loopcast.codegen.targets import CpuTarget


class Prelude:
    """Each method notes that a helper is needed, and gives the name to call it by."""

    def __init__(self, target: CpuTarget) -> None:
        self.target, self.types = target, Types()
        self.types.element(I64)
        self._x86 = X86(target, self.types) if target.architecture == "x86_64" else None
        self._helpers: set[str] = set()
        self._specialised: dict[str, None] = {}
        self._builtin: dict[str | None, None] = {}
        self._clang_builtin: dict[str | None, None] = {}

    def helper(self, name: str) -> str:
        self._helpers.add(name)
        return name

    def returning(self, name: str, result: Vector) -> str:
        return f"{self.helper(name)}<{self.types.vector(result)}>"

    def arithmetic(self, name: str, vector: Vector | None) -> str:
        if vector and name in ("fabs", "copysign"):
            self._specialised[self._sign_operation(name, vector)] = None
        elif vector and self._x86 and name.startswith("dot_"):
            self._builtin[self._x86.dot(name, vector, for_clang=False)] = None
            self._clang_builtin[self._x86.dot(name, vector, for_clang=True)] = None
        elif vector and self._x86:
            self._builtin[self._x86.arithmetic(name, vector)] = None
        return self.helper(name)

    def _sign_operation(self, name: str, vector: Vector) -> str:
        floats, width = self.types.vector(vector), vector.dtype.bits
        bits = self.types.vector(Vector(dtypes.unsigned(width), vector.lanes))
        sign = 1 << width - 1
        magnitude = f"{bits}(a) & {sign - 1:#x}"
        if name == "fabs":
            return f"inline {floats} fabs({floats} a) {{ return {floats}({magnitude}); }}"
        head = f"inline {floats} copysign({floats} a, {floats} b)"
        return f"{head} {{\n  return {floats}(({magnitude}) | ({bits}(b) & {sign:#x}));\n}}"

    def any(self, mask: Vector) -> str:
        if self._x86:
            self._builtin[self._x86.any(mask.stored)] = None
        return self.helper("any")

    def convert(self, source: Vector, result: Vector) -> str:
        if self._x86:
            self._builtin[self._x86.convert(source.stored, result.stored)] = None
        return self.returning("convert", result)

    def convert_half(self, widens: bool, lanes: int | None) -> str:
        self.helper("half")
        self.types.element(F16), self.types.element(F32)
        name = "widen_half" if widens else "narrow_to_half"
        if lanes is None:
            return name
        source, result = (Vector(t, lanes) for t in ((F16, F32) if widens else (F32, F16)))
        if self._x86:
            self._builtin[self._x86.convert_half(source, result)] = None
        return f"{name}<{self.types.vector(result)}>"

    def access(self, name: str, vector: Vector, stores: bool) -> str:
        if name.startswith(("add_", "swap_")):
            self.helper(f"atomic_{name.partition('_')[0]}")
        if self._x86 and name in ("load_if", "store_if"):
            self._builtin[self._x86.masked_access(vector.stored, stores)] = None
        if self._x86 and name == "gather":
            self._builtin[self._x86.gather(vector)] = None
        return self.helper(name) if stores else self.returning(name, vector)

    def lines(self) -> list[str]:
        needed = [text for name, text in helpers.ON_DEMAND.items() if name in self._helpers]
        lines = [*self.types.definitions(), "", helpers.COMMON, *needed, *self._specialised]
        for negation, definitions in (("!", self._builtin), ("", self._clang_builtin)):
            if builtin := [text for text in definitions if text]:
                present = " && ".join(f"defined({m})" for m in FEATURE_MACROS[self.target.name])
                lines += ["", f"#if {present} && {negation}defined(__clang__)", *builtin, "#endif"]
        return lines
