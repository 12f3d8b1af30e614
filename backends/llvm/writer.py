"""Writes the instructions and basic blocks of one LLVM function."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from loopcast.backends.llvm.types import BIT, POINTER, Operand, Type
from loopcast.codegen.ir.names import Names

State = Sequence[Operand]


class Writer:
    def __init__(self, declarations: dict[str, str]) -> None:
        # By name. All the functions of a module share them.
        self.declarations = declarations
        self._names = Names()
        self._block = self._names.fresh("entry")
        self._lines: list[str] = []
        self._allocations: list[str] = []

    def function(self, head: str, params: Sequence[object], attributes: str = "") -> str:
        signature = f"{head}({', '.join(map(str, params))}) {attributes}".rstrip()
        return "\n".join(
            [f"define {signature} {{", "entry:", *self._allocations, *self._lines, "}"]
        )

    # Instructions

    def fresh(self, kind: Type, hint: str = "") -> Operand:
        return Operand(kind, "%" + self._names.fresh(hint))

    def line(self, text: str) -> None:
        self._lines.append("  " + text)

    def emit(self, kind: Type, text: str, hint: str = "") -> Operand:
        result = self.fresh(kind, hint)
        self.line(f"{result.text} = {text}")
        return result

    def rename(self, operand: Operand, hint: str) -> Operand:
        """Give a name to what the last instruction made, if that is `operand`."""
        head = f"  {operand.text} = "
        if not (hint and self._lines and self._lines[-1].startswith(head)):
            return operand
        named = self.fresh(operand.type, hint)
        self._lines[-1] = f"  {named.text} = {self._lines[-1].removeprefix(head)}"
        return named

    def binary(self, instruction: str, left: Operand, right: Operand) -> Operand:
        return self.emit(left.type, f"{instruction} {left}, {right.text}")

    def compare(self, instruction: str, left: Operand, right: Operand) -> Operand:
        return self.emit(left.type.of("i1"), f"{instruction} {left}, {right.text}")

    def select(self, condition: Operand, chosen: Operand, otherwise: Operand) -> Operand:
        return self.emit(chosen.type, f"select {condition}, {chosen}, {otherwise}")

    def cast(self, instruction: str, operand: Operand, kind: Type) -> Operand:
        return (
            operand
            if operand.type == kind
            else self.emit(kind, f"{instruction} {operand} to {kind}")
        )

    def lane(self, vector: Operand, number: Operand) -> Operand:
        return self.emit(Type(vector.type.element), f"extractelement {vector}, {number}")

    def splat(self, scalar: Operand, lanes: int | None) -> Operand:
        kind = Type(scalar.type.element, lanes)
        if not scalar.text.startswith("%"):
            return Operand(kind, f"splat ({scalar})")
        first = self.emit(kind, f"insertelement {kind} poison, {scalar}, i64 0")
        return self.emit(
            kind, f"shufflevector {first}, {kind} poison, {kind.of('i32')} zeroinitializer"
        )

    def offset(self, element: str, pointer: Operand, count: Operand) -> Operand:
        return self.emit(count.type.of("ptr"), f"getelementptr {element}, {pointer}, {count}")

    def allocate(self, words: int) -> Operand:
        """Reserve words on the stack, once, however often this code runs."""
        frame = self.fresh(POINTER, "frame")
        self._allocations.append(f"  {frame.text} = alloca [{words} x i64]")
        return frame

    def call(self, kind: Type | None, name: str, arguments: State) -> Operand:
        text = f"call {kind or 'void'} @{name}({', '.join(map(str, arguments))})"
        if kind is None:
            self.line(text)
            return Operand(Type("void"), "")
        return self.emit(kind, text)

    def external(self, kind: Type | None, name: str, *arguments: Operand) -> Operand:
        params = ", ".join(str(argument.type) for argument in arguments)
        self.declarations[name] = f"declare {kind or 'void'} @{name}({params})"
        return self.call(kind, name, arguments)

    def intrinsic(self, name: str, *operands: Operand) -> Operand:
        """Call an intrinsic whose result and operands all have one type."""
        kind = operands[0].type
        return self.external(kind, f"llvm.{name}.{kind.suffix}", *operands)

    # Control

    def _start(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self._block = label

    def loop(
        self,
        initial: State,
        hints: Sequence[str],
        is_going: Callable[[State], Operand],
        advance: Callable[[State], State],
    ) -> State:
        """`while is_going(state): state = advance(state)`"""
        test, body, end = map(self._names.fresh, ("test", "loop", "after"))
        state = [
            self.fresh(operand.type, hint) for operand, hint in zip(initial, hints, strict=True)
        ]
        before = self._block
        self.line(f"br label %{test}")
        self._start(test)
        place = len(self._lines)
        self._lines += [""] * len(state)
        self.line(f"br {is_going(state)}, label %{body}, label %{end}")
        self._start(body)
        following = advance(state)
        self.line(f"br label %{test}")
        self._lines[place : place + len(state)] = [
            f"  {now.text} = phi {now.type} [{a.text}, %{before}], [{b.text}, %{self._block}]"
            for now, a, b in zip(state, initial, following, strict=True)
        ]
        self._start(end)
        return state

    def branch(
        self,
        condition: Operand,
        then: Callable[[], State],
        otherwise: Callable[[], State],
        rare: Sequence[bool] = (False, False),
    ) -> State:
        """`rare` says of each arm whether it is seldom taken."""
        weights = ", ".join(f"i32 {1 if is_rare else 2000}" for is_rare in rare)
        hint = f', !prof !{{!"branch_weights", {weights}}}' * (rare[0] != rare[1])
        assert condition.type == BIT
        *labels, end = map(self._names.fresh, ("then", "else", "join"))
        self.line(f"br {condition}, label %{labels[0]}, label %{labels[1]}{hint}")
        arms = []
        for label, arm in zip(labels, (then, otherwise), strict=True):
            self._start(label)
            arms.append([(operand, self._block) for operand in arm()])
            self.line(f"br label %{end}")
        self._start(end)
        return [
            self.emit(a.type, f"phi {a.type} [{a.text}, %{first}], [{b.text}, %{second}]")
            for (a, first), (b, second) in zip(*arms, strict=True)
        ]

    def when(self, condition: Operand | None, body: Callable[[], object]) -> None:
        def then() -> State:
            body()
            return []

        if condition is None:
            body()
        else:
            self.branch(condition, then, list)

    def leave(self, result: Operand) -> None:
        """Return from the middle of a block. What follows in it is never reached."""
        self.line(f"ret {result}")
        self._start(self._names.fresh("unreached"))
