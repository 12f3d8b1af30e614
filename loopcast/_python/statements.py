"""Runs the simple statements, and `if`. A jump sets flags that guard what follows."""

from __future__ import annotations

import ast
import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopcast._calling.prologue import MISSING
from loopcast._python import attributes, containers, places
from loopcast._python.calls import Calls
from loopcast._python.expressions import OPERATOR_NAMES
from loopcast._python.heap.census import Growing, suspecting
from loopcast._python.heap.lists import List
from loopcast._python.kinds import JUMP_FLAGS, Hidden, Unassigned, Variables, arrays_in
from loopcast._python.proxies import Proxy
from loopcast._python.source import JUMPS, Names, contains, elif_chain
from loopcast._symbolic import mixed
from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.mixed import Mixed
from loopcast._symbolic.run_time import RunTimeNumber
from loopcast.codegen.errors import (
    InvalidValueError,
    UnsupportedError,
)
from loopcast.codegen.index import Index
from loopcast.codegen.ir.nodes import Value

# Of the branches that jumps and `elif` make. Every pass recurses as deep as they nest.
_DEEPEST_NEST = 16


class Statements(Calls):
    def loop(self, node: ast.For | ast.While) -> None:
        raise NotImplementedError

    def block(self, body: Sequence[ast.stmt]) -> None:
        jumping = [n for n, statement in enumerate(body, 1) if contains([statement], JUMPS)]
        # What follows a jump lies inside a branch. Ending that now and then keeps the nest shallow.
        cuts = jumping[_DEEPEST_NEST::_DEEPEST_NEST]
        self.nest(body[: cuts[0]] if cuts else body)
        for start, stop in itertools.pairwise([*cuts, len(body)]):
            self.unless_skipped(body[start - 1], body[start:stop])

    def nest(self, body: Sequence[ast.stmt]) -> None:
        for number, statement in enumerate(body, 1):
            self.trace.position = self.source.position(statement)
            if self.trace.unrolling:
                self.trace.unrolling.progress += 1
            match statement:
                case ast.If(test, [*_, last] as then, []) if (
                    isinstance(last, JUMPS) and body[number:]
                ):
                    # What follows is its `else`, which needs no flag and knows the test has failed.
                    arms = (
                        functools.partial(self.block, then),
                        functools.partial(self.nest, body[number:]),
                    )
                    self.control.branch(self.test(test), *arms, self.live_beyond(statement, body))
                    return
            self.statement(statement)
            if self.control.variables[Hidden.SKIPS] is not False:
                self.unless_skipped(statement, body[number:])
                return

    def unless_skipped(self, last: ast.stmt, rest: Sequence[ast.stmt]) -> None:
        if rest:
            live = self.live_beyond(last, rest)
            skips = self.control.variables[Hidden.SKIPS]
            self.control.branch(skips, lambda: None, lambda: self.resume(rest), live)

    def live_beyond(self, jumping: ast.stmt, body: Sequence[ast.stmt]) -> Names:
        """Where the paths that a statement's jump has parted meet again."""
        return self.source.live_after[body[-1]] | self.source.live_at_jump[jumping]

    def resume(self, body: Sequence[ast.stmt]) -> None:
        """On a path that has not jumped."""
        self.control.variables.update(dict.fromkeys(JUMP_FLAGS, False))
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
            case ast.If():
                self.conditional(node)
            case ast.For() | ast.While():
                self.loop(node)
            case ast.Break() | ast.Continue():
                control.variables.update(
                    {Hidden.SKIPS: True, Hidden.STOPS: isinstance(node, ast.Break)}
                )
                self.jump_keeping(self.source.live_at_jump[node])
            case ast.Return(value):
                result = None if value is None else self.evaluate(value)
                flags: Variables = dict.fromkeys(JUMP_FLAGS, True)
                control.variables.update({**flags, Hidden.RESULT: result})
                self.jump_keeping(self.source.live_at_return)
            case ast.FunctionDef():
                self.bind(node.name, self.define(node))
            case ast.Delete(targets):
                for target in targets:
                    self.assign(target, MISSING)
            case ast.Import(aliases):
                for alias in aliases:
                    module = self.outer.import_module(
                        alias.name, ["__name__"] if alias.asname else None, 0
                    )
                    self.bind(alias.asname or alias.name.partition(".")[0], module)
            case ast.ImportFrom(name, aliases, level):
                module = self.outer.import_module(name or "", [a.name for a in aliases], level)
                for alias in aliases:
                    self.bind(alias.asname or alias.name, self.attribute(module, alias.name))
            case ast.Pass() | ast.Global() | ast.Nonlocal():
                pass
            case _:
                raise UnsupportedError(f"{type(node).__name__} is not supported; move it outside")

    def jump_keeping(self, live: Names) -> None:
        if self.is_at_run_time:
            self.control.keep_only(live)

    def conditional(self, node: ast.If) -> None:
        """A long chain of `elif` is run in pieces, each of which says if the next is needed."""
        control, source, links = self.control, self.source, elif_chain(node)

        def test(number: int, stop: int) -> None:
            link, live = links[number], source.live_after[node] | needed_by(stop)
            self.trace.position = source.position(link)

            def otherwise() -> None:
                if number + 1 == len(links):
                    self.block(link.orelse)
                elif number + 1 < stop:
                    test(number + 1, stop)
                else:
                    control.keep_only(needed_by(stop))
                    control.variables[Hidden.IS_UNDECIDED] = True

            control.branch(self.test(link.test), lambda: self.block(link.body), otherwise, live)

        def needed_by(number: int) -> Names:
            return source.live_before[links[number]] if number < len(links) else Names()

        def piece(start: int) -> None:
            self.resume([])
            control.variables[Hidden.IS_UNDECIDED] = False
            test(start, start + _DEEPEST_NEST)

        if len(links) <= _DEEPEST_NEST:
            test(0, len(links))
            return
        piece(0)
        for start in range(_DEEPEST_NEST, len(links), _DEEPEST_NEST):
            live = source.live_after[node] | needed_by(start + _DEEPEST_NEST)
            is_undecided = control.variables[Hidden.IS_UNDECIDED]
            control.branch(is_undecided, functools.partial(piece, start), lambda: None, live)
        control.variables[Hidden.IS_UNDECIDED] = False

    # Assignment

    def assign(self, target: ast.expr, value: Any) -> None:
        """MISSING deletes it."""
        match target:
            case ast.Name(name):
                self.bind(name, value)
            case ast.Tuple(targets) | ast.List(targets):
                values = [value] * len(targets) if value is MISSING else self.present(value)
                if isinstance(values, List) and not any(
                    isinstance(t, ast.Starred) for t in targets
                ):
                    values = values._unpack(len(targets))
                self.unpack(targets, list(values))
            case ast.Subscript(owner, key) if value is MISSING:
                whole, at = self.evaluate(owner), self.resolve(self.evaluate(key))
                with suspecting(whole):
                    del self.writable(whole)[at]
            case ast.Subscript(owner, key):
                self.store(self.evaluate(owner), self.evaluate(key), value)
            case ast.Attribute(owner, name):
                attributes.assign(self.evaluate(owner), name, value)

    def bind(self, name: str, value: Any) -> None:
        held = value.value if isinstance(value, RunTimeNumber) else value
        if isinstance(held, TracedArray):
            self.trace.scope.name(held.storage, name)
        elif isinstance(held, Index) and isinstance(held.atom, Value):
            held.atom.name = held.atom.name or name
        if name not in self.source.locals:
            self.outer.store_outer(name, value, name in self.source.globals)
        elif value is MISSING:
            self.control.read(name)
            del self.control.variables[name]
            self.control.variables[Unassigned(name)] = True
        else:
            self.control.write(name, value)

    def store(self, owner: Any, key: Any, value: Any) -> None:
        if mixed.is_optional(owner):
            owner = self.present(owner, "'NoneType' object does not support item assignment")
        if isinstance(owner, Growing):
            owner[self.resolve(key)] = value
            return
        if not isinstance(owner, TracedArray | np.ndarray | Mixed):
            is_local = not isinstance(owner, Proxy)
            key = self.resolve(key) if is_local else key
            put = places.store_locally if is_local else operator.setitem
            with suspecting(owner, value) if is_local else contextlib.nullcontext():
                self.control.dispatch(lambda plain: put(owner, plain, value), self.as_ints(key))
            return
        self.writable(owner)
        key, value = self.as_ints(containers.opened(key, is_index=True)), containers.opened(value)
        if isinstance(owner, TracedArray):
            value = self.as_elements(value, owner.element)
        self.control.dispatch(operator.setitem, owner, key, value)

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
        if not isinstance(owner, TracedArray | Mixed | Proxy | Growing):
            self.control.check_may_change(owner)
        return owner

    def check_update(self, old: Any) -> None:
        """An operator such as `+=` changes a container in place."""
        if isinstance(old, list | dict | set | np.ndarray):
            with suspecting(old):
                self.control.check_may_change(old)

    def update(self, node: ast.AugAssign) -> None:
        target = node.target
        in_place = getattr(operator, f"__i{OPERATOR_NAMES[type(node.op)]}__")
        if isinstance(target, ast.Subscript):
            owner, key = self.evaluate(target.value), self.evaluate(target.slice)
            key = key if isinstance(owner, Growing) else self.as_ints(key)
            old = self.subscript(owner, key)
            self.check_update(old)
            self.store(owner, key, self.apply(in_place, old, self.evaluate(node.value)))
            return
        if isinstance(target, ast.Attribute):
            old = self.attribute(owner := self.evaluate(target.value), target.attr)
            self.check_update(old)
            new = self.apply(in_place, old, self.evaluate(node.value))
            attributes.assign(owner, target.attr, new)
            return
        old, term = self.evaluate(target), self.evaluate(node.value)
        self.check_update(old)
        if (
            isinstance(old, Mixed)
            and arrays_in(old)
            and isinstance(target, ast.Name)
            and target.id in self.source.locals
        ):
            self.update_mixed_array(target, in_place, term)
        else:
            self.assign(target, self.apply(in_place, old, term))

    def update_mixed_array(self, target: ast.Name, in_place: Callable[..., Any], term: Any) -> None:
        """An array changes in place, and a number does not."""
        control, old = self.control, self.evaluate(target)
        is_alone = all(control.count_names(array.storage) == 1 for array in arrays_in(old))

        def update() -> None:
            self.assign(target, self.apply(in_place, self.evaluate(target), term))

        if is_alone:
            control.write(target.id, mixed.meeting(old, term))
        if isinstance(control.variables[target.id], Mixed):
            control.dispatch_variable(target.id, update)
        else:
            update()
