"""A function's syntax tree, and which variables matter where in it."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterable, Iterator, Sequence

from loopcast.codegen.errors import Position

Names = frozenset[str]
JUMPS = (ast.Break, ast.Continue, ast.Return)


class Source:
    def __init__(self, tree: ast.FunctionDef, file: str, lines: Sequence[str]) -> None:
        self.tree, self.file, self.lines = tree, file, lines
        self._inner: dict[ast.FunctionDef, Source] = {}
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
        own = list(_walk_scope(tree.body))
        self.globals = Names(n for node in own if isinstance(node, ast.Global) for n in node.names)
        shared = (n for node in own if isinstance(node, ast.Nonlocal) for n in node.names)
        self.locals = (assigned_in(tree.body) | _parameters(tree)) - self.globals - Names(shared)
        functions = (n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef | ast.Lambda))
        finals = (part for node in own if isinstance(node, ast.Try) for part in node.finalbody)
        # What may still be read once it has returned.
        self.live_at_return = read_in([*(n for n in functions if n is not tree), *finals])

    def _capture(self, names: Iterable[str], inner: ast.FunctionDef | ast.Lambda) -> None:
        for name in names:
            self._captured[name] = self._captured.get(name, frozenset()) | free_in(inner)

    def captured_by(self, nodes: Iterable[ast.AST]) -> Names:
        """What the inner functions that these nodes name may read."""
        named, found = read_in(nodes), Names()
        while (more := found.union(*(self._captured.get(n, ()) for n in named | found))) != found:
            found = more
        return found

    def _reads(self, node: ast.AST) -> Names:
        return read_in([node]) | self.captured_by([node])

    def position(self, node: ast.stmt | ast.expr) -> Position:
        return self._place or Position(self.file, node.lineno, self._text(node.lineno))

    def placed_at(self, position: Position | None) -> Source:
        """For a function that stands for an operator, whose errors are those of the user's line."""
        placed = copy.copy(self)
        placed._place = position
        return placed

    def inner(self, tree: ast.FunctionDef) -> Source:
        if tree not in self._inner:
            self._inner[tree] = Source(tree, self.file, self.lines)
        return self._inner[tree].placed_at(self._place) if self._place else self._inner[tree]

    def _text(self, line: int) -> str:
        return self.lines[line - 1].strip()

    @property
    def first_parameter(self) -> str:
        return [*self.tree.args.posonlyargs, *self.tree.args.args][0].arg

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
            return (
                head - _assigned_first(node.test) if isinstance(node, ast.While) else head
            ) | first
        if isinstance(node, ast.FunctionDef):
            return (after - {node.name}) | self._reads(node.args) | read_in(node.decorator_list)
        if isinstance(node, ast.Try | ast.With | ast.Match):
            # Any of its blocks may follow any statement of another.
            live = after | self._reads(node) | _updated_in(node)
            for owner in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
                for field in ("body", "orelse", "finalbody"):
                    self._block(getattr(owner, field, ()), live, at_jump | live)
            return live
        killed = assigned_in(node.targets) if isinstance(node, ast.Assign) else frozenset()
        return (after - killed) | self._reads(node) | _updated_in(node)


def elif_chain(node: ast.If) -> list[ast.If]:
    """An `if`, and each `elif` after it."""
    links = [node]
    while len(rest := links[-1].orelse) == 1 and isinstance(rest[0], ast.If):
        links.append(rest[0])
    return links


def _walk_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Like `ast.walk`, but for inner functions' bodies and the variables of comprehensions."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        elif not isinstance(node, ast.FunctionDef | ast.Lambda):
            pending += ast.iter_child_nodes(node)


def read_in(nodes: Iterable[ast.AST]) -> Names:
    found, pending = set[str](), list(nodes)
    while pending:
        match node := pending.pop():
            case ast.Name(name, ast.Load() | ast.Del()):
                found.add(name)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                # Its variables are its own, but for in the first iterable.
                own = assigned_in(clause.target for clause in node.generators)
                found |= read_in(ast.iter_child_nodes(node)) - own
                pending.append(node.generators[0].iter)
            case _:
                pending += ast.iter_child_nodes(node)
    return Names(found)


def assigned_in(nodes: Iterable[ast.AST]) -> Names:
    return Names(filter(None, map(_bound_by, _walk_scope(nodes))))


def _bound_by(node: ast.AST) -> str | None:
    match node:
        case ast.Name(name, ast.Store() | ast.Del()) | ast.FunctionDef(name):
            return name
        case ast.alias(module, alias):
            return alias or module.partition(".")[0]
        case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar():
            return node.name
    return node.rest if isinstance(node, ast.MatchMapping) else None


def _assigned_first(test: ast.expr) -> Names:
    """The variable of a test such as `(top := x.max()) > 0`, which is sure to assign it."""
    first = test.left if isinstance(test, ast.Compare) else test
    return Names([first.target.id] if isinstance(first, ast.NamedExpr) else [])


def _updated_in(node: ast.AST) -> Names:
    return assigned_in(n.target for n in _walk_scope([node]) if isinstance(n, ast.AugAssign))


def _parameters(function: ast.FunctionDef | ast.Lambda) -> Names:
    args = function.args
    listed = *args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg
    return Names(arg.arg for arg in listed if arg)


def free_in(function: ast.FunctionDef | ast.Lambda) -> Names:
    """The variables from outside that a function may use."""
    body = function.body if isinstance(function, ast.FunctionDef) else [function.body]
    shared = (
        n for node in ast.walk(function) if isinstance(node, ast.Nonlocal) for n in node.names
    )
    read = set(read_in([function.args]))
    for node in _walk_scope(body):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            read |= free_in(node) | read_in([node.args, *getattr(node, "decorator_list", ())])
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            read.add(node.id)
    return Names(read - assigned_in(body) - _parameters(function)).union(shared)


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
