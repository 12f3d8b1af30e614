"""Finds the syntax tree of a function, and makes sure that it is that of the loaded code."""

from __future__ import annotations
import __future__

import ast
import functools
import inspect
import linecache
import sys
import warnings
from collections.abc import Iterator, Sequence
from types import CodeType

from loopcast._python import rewrites
from loopcast._python.source import Source

# What the interpreter cannot run: it has no way to suspend a function, or to make a class.
_LEFT_TO_PYTHON = (ast.Yield, ast.YieldFrom, ast.AsyncFunctionDef, ast.ClassDef, ast.TryStar)
# For functions that have come from another process, where they had these lines.
_received: dict[CodeType, Sequence[str]] = {}


def source_of(code: CodeType) -> Source | None:
    """None for a function that cannot be interpreted, or whose file is gone or has changed."""
    return _source_of(code, code.co_filename, code in _received)


def receive_source(code: CodeType, lines: Sequence[str]) -> None:
    _received[code] = lines


@functools.lru_cache(1024)
def _source_of(code: CodeType, file: str, is_received: bool) -> Source | None:
    linecache.checkcache(file)
    lines = _received[code] if is_received else linecache.getlines(file)
    if code.co_flags & inspect.CO_GENERATOR or (module := _parse("".join(lines))) is None:
        return None
    around = [s for s in module.body if _first_line(s) <= code.co_firstlineno <= _end(s)[0]]
    if (node := _find(code, around)) is None:
        return None
    statement = next(s for s in around if node in ast.walk(s))
    if not _compiles_to(code, "".join(lines), statement):
        return None
    if any(isinstance(part, _LEFT_TO_PYTHON) for part in ast.walk(node)):
        return None
    return Source(rewrites.of_lambda(node) if isinstance(node, ast.Lambda) else node, file, lines)


@functools.lru_cache(16)
def _parse(text: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(text)
    except (SyntaxError, ValueError):
        return None
    if "__" in text and "class " in text:
        _mangle_private_names(module)
    return module


def _mangle_private_names(module: ast.Module) -> None:
    """As Python does in a class, where `self.__k` is `self._Model__k`."""
    classes = [node for node in ast.walk(module) if isinstance(node, ast.ClassDef)]
    for owner in reversed(classes):  # inner ones first
        for node in (node for statement in owner.body for node in ast.walk(statement)):
            field = {ast.Attribute: "attr", ast.Name: "id", ast.arg: "arg"}.get(type(node), "")
            name = getattr(node, field, "")
            if name.startswith("__") and not name.endswith("__") and owner.name.strip("_"):
                setattr(node, field, f"_{owner.name.lstrip('_')}{name}")


def _compiles_to(code: CodeType, text: str, statement: ast.stmt) -> bool:
    """Whether the text gives this very code, as a file or as a notebook compiles it."""
    flags = code.co_flags & __future__.annotations.compiler_flag
    has_pytests_asserts = any("@pytest_ar" in part.co_names for part in _nested(code))
    return code in _compile_file(text, flags, has_pytests_asserts) or code in _compile(
        ast.Module([statement], []), flags
    )


@functools.lru_cache(16)
def _compile_file(text: str, flags: int, has_pytests_asserts: bool) -> set[CodeType]:
    module = _parse(text)
    if has_pytests_asserts and (pytest := sys.modules.get("_pytest.assertion.rewrite")):
        pytest.rewrite_asserts(module := ast.parse(text), text.encode())
    assert module is not None
    return _compile(module, flags)


def _compile(module: ast.Module, flags: int) -> set[CodeType]:
    try:
        with warnings.catch_warnings(action="ignore"):
            flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            return set(_nested(compile(module, "", "exec", flags, dont_inherit=True)))
    except SyntaxError:
        return set()


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _first_line(node: ast.stmt) -> int:
    return min([node.lineno, *(part.lineno for part in getattr(node, "decorator_list", ()))])


def _find(code: CodeType, statements: list[ast.stmt]) -> ast.FunctionDef | ast.Lambda | None:
    lambdas = []
    for node in ast.walk(ast.Module(statements, [])):
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            if _first_line(node) == code.co_firstlineno:
                return node
        elif isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno:
            lambdas.append(node)
    if code.co_name != "<lambda>":
        return None
    # A line may have several. Ours is the innermost one that holds its instructions.
    spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if a and b and c and d]
    holding = [
        node
        for node in lambdas
        if any(_start(node.body) <= start and end <= _end(node.body) for start, end in spans)
        and all(_start(node) <= start and end <= _end(node) for start, end in spans)
    ]
    return lambdas[0] if len(lambdas) == 1 else next(reversed(holding), None)


def _start(node: ast.expr) -> tuple[int, int]:
    return node.lineno, node.col_offset


def _end(node: ast.expr | ast.stmt) -> tuple[int, int]:
    return node.end_lineno or 0, node.end_col_offset or 0
