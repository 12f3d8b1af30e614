"""What kernels and the launcher have in common as Python functions."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence

from loopcast.codegen.errors import Position, UnsupportedError
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.names import Names, source_note
from loopcast.codegen.ir.printer import print_op

_WIDTH = 100


class FunctionWriter:
    """Writes one function, line by line. A subclass says how ops and values are spelt."""

    def __init__(self, names: Names) -> None:
        self._names = names
        # Nameless values that are held in the variable of another.
        self._aliases: dict[ir.Entity, ir.Entity] = {}
        self.lines: list[str] = []
        self._depth = 0
        # The source line of the op being written, and the last one that a comment has shown.
        self._position: Position | None = None
        self._shown: Position | None = None

    def op(self, op: ir.Op) -> None:
        raise NotImplementedError

    def value(self, value: ir.Value) -> str:
        raise NotImplementedError

    def name(self, entity: ir.Entity) -> str:
        alias = self._aliases.get(entity)
        return self._names(entity) if alias is None else self.name(alias)

    def line(self, text: str) -> None:
        indent = "    " * self._depth
        if self._position is not None and self._position != self._shown:
            self._shown = self._position
            self.lines.append(f"{indent}# {source_note(self._position)}")
        self.lines.append(indent + text)

    def call(self, head: str, arguments: Sequence[str], tail: str = "") -> None:
        """`head(arguments)tail`, with an argument on each line if one line is too short."""
        text = f"{head}({', '.join(arguments)}){tail}"
        if 4 * self._depth + len(text) <= _WIDTH:
            self.line(text)
            return
        self.line(f"{head}(")
        together = ", ".join(arguments)
        for row in [together] if 4 * self._depth + len(together) + 5 <= _WIDTH else arguments:
            self.line(f"    {row},")
        self.line(f"){tail}")

    @contextlib.contextmanager
    def indented(self) -> Iterator[None]:
        self._depth += 1
        before = len(self.lines)
        yield
        if len(self.lines) == before:
            self.line("pass")
        self._depth -= 1

    def ops(self, block: ir.Block) -> None:
        for op in block.ops:
            self._position = op.position
            self.op(op)
        self._position = None

    def assign(self, targets: Sequence[ir.Value], texts: Sequence[str]) -> None:
        """Assign the targets, all at once if a value is another of them."""
        pairs = [(a, b) for a, b in zip(map(self.name, targets), texts, strict=True) if a != b]
        read = {word for _, text in pairs for word in re.findall(r"\w+", text)}
        if any(target in read for target, _ in pairs):
            self.line(f"{', '.join(a for a, _ in pairs)} = {', '.join(b for _, b in pairs)}")
            return
        for target, text in pairs:
            self.line(f"{target} = {text}")

    def yields(self, block: ir.Block) -> list[str]:
        return list(map(self.value, block.yields))

    def suite(self, header: str, block: ir.Block, slots: Sequence[ir.Value]) -> None:
        # Nothing reads a slot after the last op, so that op can write straight to it.
        last = block.ops[-1] if block.ops else None
        if isinstance(last, ir.Compute) and not last.result.name and last.result in block.yields:
            slot = slots[block.yields.index(last.result)]
            if slot not in block.yields:
                self._aliases[last.result] = slot
        self.line(header)
        with self.indented():
            self.ops(block)
            self.assign(slots, self.yields(block))

    def loop(self, op: ir.For | ir.While, header: str) -> None:
        params = op.body.params
        self._aliases.update((r, p) for r, p in zip(op.results, params, strict=True) if not r.name)
        # A while's condition goes last. Triton 3.6 drops it from the loop's results, and then
        # fails on the carried values that were numbered after it.
        turn = int(isinstance(op, ir.While))
        initial = list(map(self.value, op.initial))
        self.assign(params[turn:] + params[:turn], initial[turn:] + initial[:turn])
        self.suite(header, op.body, params)
        self.assign(op.results, list(map(self.name, params)))

    def conditional(self, op: ir.While | ir.If) -> None:
        if isinstance(op, ir.While):
            self.loop(op, f"while {self.name(op.condition)}:")
            return
        self.suite(f"if {self.value(op.condition)}:", op.then, op.results)
        if op.otherwise.ops or op.results:
            self.suite("else:", op.otherwise, op.results)

    def for_loop(self, op: ir.For, start: str, stop: str, step: str) -> None:
        limits = f"{start}, {stop}" + ("" if step == "1" else f", {step}")
        self.loop(op, f"for {self.name(op.range.variable)} in range({limits}):")


def unprintable(op: ir.Op) -> UnsupportedError:
    cause = f"Triton has no form for `{print_op(op).strip()}`, and no pass has replaced it"
    return UnsupportedError(cause, op.position)
