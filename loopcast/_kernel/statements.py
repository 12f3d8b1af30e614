"""Runs the statements of a kernel, but for loops. A jump sets flags that guard what follows."""

from __future__ import annotations

import ast
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopcast._kernel.expressions import OPERATOR_NAMES, Expressions, python_range
from loopcast._kernel.slots import Hidden, Variables
from loopcast._trace.array import TracedArray
from loopcast._trace.run_time import RunTimeNumber
from loopcast.codegen.errors import (
    InvalidValueError,
    UnsupportedError,
)
from loopcast.codegen.index import Index
from loopcast.codegen.ir.nodes import Value

_INSTEAD = {
    ast.With: "move it outside the kernel",
    ast.Try: "test the condition with if",
    ast.Raise: "check before the loop, or set a flag in an array",
    ast.Assert: "check before the loop, or set a flag in an array",
    ast.Global: "pass the value in, and return the new one",
    ast.Nonlocal: "pass the value in, and return the new one",
    ast.Import: "import at the top of the file",
    ast.ImportFrom: "import at the top of the file",
    ast.Match: "use if and elif",
    ast.Delete: "leave it out",
    ast.ClassDef: "define it outside the kernel",
}


class Statements(Expressions):
    def loop(self, node: ast.For | ast.While) -> None:
        raise NotImplementedError

    def block(self, body: Sequence[ast.stmt]) -> None:
        for number, statement in enumerate(body, 1):
            self.trace.position = self.source.position(statement)
            self.statement(statement)
            if (skips := self.control.variables[Hidden.SKIPS]) is not False:
                if rest := body[number:]:
                    live = self.source.live_after[rest[-1]] | self.source.live_at_jump[statement]
                    self.control.branch(
                        rest[0], skips, lambda: None, lambda: self.resume(rest), live
                    )
                return

    def resume(self, body: Sequence[ast.stmt]) -> None:
        """On a path that has not jumped."""
        self.control.variables.update(
            dict.fromkeys((Hidden.SKIPS, Hidden.STOPS, Hidden.RETURNS), False)
        )
        self.block(body)

    def statement(self, node: ast.stmt) -> None:
        control = self.control
        match node:
            case ast.Expr(value):
                self.evaluate(value)
            case ast.Assign(targets, value):
                result = self.evaluate(value)
                for target in targets:
                    self.assign(target, result)
            case ast.AnnAssign(target, _, value):
                if value is not None:
                    self.assign(target, self.evaluate(value))
            case ast.AugAssign():
                self.update(node)
            case ast.If(test, then, otherwise):
                arms = (lambda: self.block(then), lambda: self.block(otherwise))
                control.branch(node, self.test(test), *arms, self.source.live_after[node])
            case ast.For() | ast.While():
                self.loop(node)
            case ast.Break() | ast.Continue():
                control.variables.update(
                    {Hidden.SKIPS: True, Hidden.STOPS: isinstance(node, ast.Break)}
                )
            case ast.Return(value):
                result = None if value is None else self.evaluate(value)
                flags: Variables = dict.fromkeys((Hidden.SKIPS, Hidden.STOPS, Hidden.RETURNS), True)
                control.variables.update({**flags, Hidden.RESULT: result})
            case ast.FunctionDef():
                control.variables[node.name] = self.define(node)
            case ast.Assert(test, message) if isinstance(holds := self.test(test), bool):
                assert holds, "" if message is None else self.evaluate(message)
            case ast.Raise(ast.expr() as error) if not self.is_at_run_time:
                raise self.evaluate(error)
            case ast.Pass():
                pass
            case _:
                word = type(node).__name__.lower().removesuffix("def").removesuffix("from")
                where = " on values that are known only at run time" * (word in ("raise", "assert"))
                instead = _INSTEAD.get(type(node), "move it outside the kernel")
                raise UnsupportedError(f"`{word}` is not supported in a kernel{where}; {instead}")

    # Assignment

    def assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                held = value.value if isinstance(value, RunTimeNumber) else value
                if isinstance(held, TracedArray):
                    self.trace.scope.name(held.storage, name)
                elif isinstance(held, Index) and isinstance(held.atom, Value):
                    held.atom.name = held.atom.name or name
                self.control.variables[name] = value
            case ast.Tuple(targets) | ast.List(targets):
                self.unpack(targets, list(python_range(value)))
            case ast.Subscript(owner, key):
                self.writable(self.evaluate(owner))[self.evaluate(key)] = value
            case _:
                raise UnsupportedError(
                    "an attribute cannot be assigned in a kernel; return the value"
                )

    def unpack(self, targets: Sequence[ast.expr], values: list[Any]) -> None:
        for number, target in enumerate(targets):
            if isinstance(target, ast.Starred) and len(values) >= len(targets) - 1:
                end = len(values) - (len(targets) - number - 1)
                values[number:end] = [values[number:end]]
        if len(values) != len(targets):
            raise InvalidValueError(f"{len(values)} values cannot be unpacked into {len(targets)}")
        for target, value in zip(targets, values, strict=True):
            self.assign(target.value if isinstance(target, ast.Starred) else target, value)

    def writable(self, owner: Any) -> Any:
        if not (isinstance(owner, TracedArray) or self.control.may_change(owner)):
            kind = "constant array" if isinstance(owner, np.ndarray) else type(owner).__name__
            raise UnsupportedError(f"a {kind} cannot change inside a loop or branch; use np.zeros")
        return owner

    def update(self, node: ast.AugAssign) -> None:
        in_place = getattr(operator, f"__i{OPERATOR_NAMES[type(node.op)]}__")
        if isinstance(node.target, ast.Subscript):
            owner, key = (
                self.writable(self.evaluate(node.target.value)),
                self.evaluate(node.target.slice),
            )
            owner[key] = in_place(owner[key], self.evaluate(node.value))
            return
        old = self.evaluate(node.target)
        if isinstance(old, list | dict | set | np.ndarray):
            self.writable(old)
        self.assign(node.target, in_place(old, self.evaluate(node.value)))
