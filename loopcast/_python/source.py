"""A function's syntax tree, and which variables matter where in it."""

from __future__ import annotations

import ast
import copy
import functools
import inspect
import linecache
from collections.abc import Iterable, Sequence
from types import CodeType

from loopcast.codegen.errors import Position

Names = frozenset[str]
JUMPS = (ast.Break, ast.Continue, ast.Return)


class Source:
    def __init__(self, tree: ast.FunctionDef, file: str, lines: Sequence[str]) -> None:
        self.tree, self.file, self._lines = tree, file, lines
        self._place: Position | None = None
        # The variables whose values may yet be read: after each statement, where a `break` or
        # `continue` in it would lead, and where each loop decides whether to go round again.
        self.live_after: dict[ast.stmt, Names] = {}
        self.live_before: dict[ast.stmt, Names] = {}
        self.live_at_jump: dict[ast.stmt, Names] = {}
        self.live_at_head: dict[ast.stmt, Names] = {}
        # What each inner function reads, by its name.
        self._captured: dict[str, Names] = {}
        for node in (node for statement in tree.body for node in ast.walk(statement)):
            match node:
                case ast.FunctionDef(name):
                    self._capture([name], node)
                case ast.Assign(targets, value):
                    for inner in ast.walk(value):
                        if isinstance(inner, ast.Lambda):
                            self._capture(assigned_in(targets), inner)
        self._block(tree.body, frozenset(), frozenset())
        self.locals = assigned_in(tree.body)
        functions = (n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef | ast.Lambda))
        self.read_by_inner_functions = read_in(n for n in functions if n is not tree)

    def _capture(self, names: Iterable[str], inner: ast.FunctionDef | ast.Lambda) -> None:
        for name in names:
            self._captured[name] = self._captured.get(name, frozenset()) | _free_in(inner)

    def captured_by(self, nodes: Iterable[ast.AST]) -> Names:
        """What the inner functions that these nodes name may read."""
        named, found = read_in(nodes), Names()
        while (more := found.union(*(self._captured.get(n, ()) for n in named | found))) != found:
            found = more
        return found

    def _reads(self, node: ast.AST) -> Names:
        return read_in([node]) | self.captured_by([node])

    def position(self, node: ast.stmt | ast.expr) -> Position:
        return self._place or Position(self.file, node.lineno, self._lines[node.lineno - 1].strip())

    def placed_at(self, position: Position | None) -> Source:
        """For a function that stands for an operator, whose errors are those of the user's line."""
        placed = copy.copy(self)
        placed._place = position
        return placed

    def inner(self, tree: ast.FunctionDef) -> Source:
        return Source(tree, self.file, self._lines)

    def _block(self, body: Sequence[ast.stmt], live: Names, at_jump: Names) -> Names:
        """What is live before the block. A jump keeps all alive, since flags stand in for it."""
        for statement in reversed(body):
            self.live_at_jump[statement] = at_jump
            self.live_after[statement] = live | (at_jump if contains([statement], JUMPS) else set())
            live = self._statement(statement, self.live_after[statement], at_jump)
        return live

    def _statement(self, node: ast.stmt, after: Names, at_jump: Names) -> Names:
        if isinstance(node, ast.If):
            links = elif_chain(node)
            live = self._block(links[-1].orelse, after, at_jump)
            for link in reversed(links):
                live |= self._reads(link.test) | self._block(link.body, after, at_jump)
                self.live_before[link] = live
            return live
        if isinstance(node, ast.For | ast.While):
            is_for = isinstance(node, ast.For)
            head = self._block(node.orelse, after, at_jump) | after
            first = self._reads(node.iter if isinstance(node, ast.For) else node.test)
            head |= frozenset() if is_for else first
            bound = assigned_in([node.target]) if isinstance(node, ast.For) else frozenset()
            while (wider := head | (self._block(node.body, head, head) - bound)) != head:
                head = wider
            self.live_at_head[node] = head
            return head | first
        if isinstance(node, ast.FunctionDef):
            return (after - {node.name}) | self._reads(node.args)
        killed = assigned_in([node]) if isinstance(node, ast.Assign) else frozenset()
        updated = assigned_in([node]) if isinstance(node, ast.AugAssign) else frozenset()
        return (after - killed) | self._reads(node) | updated


def elif_chain(node: ast.If) -> list[ast.If]:
    """An `if`, and each `elif` after it."""
    links = [node]
    while len(rest := links[-1].orelse) == 1 and isinstance(rest[0], ast.If):
        links.append(rest[0])
    return links


def _names(nodes: Iterable[ast.AST], use: type[ast.expr_context]) -> Names:
    found = (n for node in nodes for n in ast.walk(node) if isinstance(n, ast.Name))
    return frozenset(name.id for name in found if isinstance(name.ctx, use))


def read_in(nodes: Iterable[ast.AST]) -> Names:
    return _names(nodes, ast.Load)


def assigned_in(nodes: Iterable[ast.AST]) -> Names:
    return _names(nodes, ast.Store)


def _free_in(function: ast.FunctionDef | ast.Lambda) -> Names:
    parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    return read_in([function]) - assigned_in([function]) - parameters


def contains(nodes: Iterable[ast.AST], kinds: tuple[type[ast.stmt], ...]) -> bool:
    """Whether one of these jumps may leave the nodes."""
    pending = list(nodes)
    while pending:
        if isinstance(node := pending.pop(), kinds):
            return True
        if isinstance(node, ast.For | ast.While):
            if contains(node.body, tuple(kind for kind in kinds if kind is ast.Return)):
                return True
            # A `break` in a loop's `else` belongs to the loop around it.
            pending += node.orelse
        elif not isinstance(node, ast.FunctionDef | ast.expr):
            pending += ast.iter_child_nodes(node)
    return False


def source_of(code: CodeType) -> Source | None:
    """None for a lambda, and for a function whose file is gone or has changed since."""
    return _source_of(code, code.co_filename)


@functools.lru_cache(1024)
def _source_of(code: CodeType, file: str) -> Source | None:
    if code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        return None
    linecache.checkcache(file)
    lines = linecache.getlines(file)
    for node in _functions("".join(lines)):
        first = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
        if (node.name, first) == (code.co_name, code.co_firstlineno):
            return Source(node, file, lines)
    return None


@functools.lru_cache(16)
def _functions(text: str) -> list[ast.FunctionDef]:
    try:
        return [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef)]
    except SyntaxError:
        return []
