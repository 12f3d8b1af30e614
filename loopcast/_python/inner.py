"""Functions that are defined inside another, and the real ones that a library or a caller gets."""

from __future__ import annotations

import ast
import copy
import functools
import inspect
from collections.abc import Sequence
from types import CellType, CodeType, FunctionType
from typing import Any

from loopcast._python.source import Source, free_in
from loopcast._symbolic import context


class InnerFunction:
    """`around` is the frame that has defined it."""

    stands_for = FunctionType

    def __init__(self, source: Source, signature: inspect.Signature, around: Any) -> None:
        self._parts = source, signature, around
        self.__name__ = self.__qualname__ = source.tree.name

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return context.interpreter().invoke(self, [*args], kwargs)

    def __reduce_ex__(self, protocol: object) -> Any:
        """A real function, with the values that the variables around it have now."""
        source, signature, around = self._parts
        if any(isinstance(node, ast.Nonlocal) for node in ast.walk(source.tree)):
            raise TypeError  # it would not share them with the trace
        code = _compile(source, tuple(sorted(filter(around.is_enclosed, free_in(source.tree)))))
        defaults = tuple(
            (p.name, p.default) for p in signature.parameters.values() if p.default is not p.empty
        )
        return _make, (code, around.scope, tuple(map(around.load, code.co_freevars)), defaults)


@functools.lru_cache(256)
def _compile(source: Source, enclosed: tuple[str, ...]) -> CodeType:
    module = ast.parse(f"def around({', '.join(enclosed)}): pass")
    [around], tree = module.body, copy.copy(source.tree)
    assert isinstance(around, ast.FunctionDef)
    around.body, tree.decorator_list = [tree], []
    code = compile(module, source.file, "exec", dont_inherit=True)
    for name in ("around", tree.name):
        *_, code = (c for c in code.co_consts if isinstance(c, CodeType) and c.co_name == name)
    return code


def _make(
    code: CodeType,
    scope: dict[str, Any],
    values: Sequence[Any],
    defaults: Sequence[tuple[str, Any]],
) -> FunctionType:
    positional = code.co_varnames[: code.co_argcount]
    leading = tuple(value for name, value in defaults if name in positional)
    function = FunctionType(code, scope, None, leading, tuple(map(CellType, values)))
    function.__kwdefaults__ = {name: value for name, value in defaults if name not in positional}
    return function
