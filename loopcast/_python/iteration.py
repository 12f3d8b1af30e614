"""Runs the `for` and `while` statements of a kernel."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

from loopcast._python import effects, functions, language, loops
from loopcast._python.control import Truth
from loopcast._python.kernel_scope import KernelScope, NeedsHostError
from loopcast._python.loops import Loop, Steps
from loopcast._python.parallel import InOrderError, parallel_loop
from loopcast._python.reducers import reducer_of
from loopcast._python.slots import Hidden, Unassigned, Variable, is_scalar
from loopcast._python.source import Names, assigned_in, contains
from loopcast._python.statements import Statements
from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.limits import MOST_STATEMENTS, TooLongError
from loopcast._symbolic.mixed import negation
from loopcast._symbolic.run_time import RunTimeNumber, known_index, python_int
from loopcast.codegen.errors import UnsupportedError
from loopcast.codegen.index import Index
from loopcast.codegen.passes.common.prove_parallel import ordered

# A loop that is written with no more trips than this is unrolled, so that its index is a constant.
_MOST_UNROLLED = 4


class Iteration(Statements):
    def loop(self, node: ast.For | ast.While) -> None:
        control, live = self.control, self.source.live_at_head[node]
        assigned: set[Variable] = set(assigned_in([node]))
        stops = contains(node.body, (ast.Break, ast.Return))
        assigned |= {Hidden.STOPS, Hidden.RETURNS, Hidden.RESULT} if stops else set()
        if isinstance(node, ast.While):

            def test() -> Truth:
                stopped = control.variables[Hidden.STOPS]
                return functions.truth(
                    control.choose(stopped, lambda: False, lambda: self.test(node.test))
                )

            def body() -> None:
                with control.knowing(self.facts_from(node.test)):
                    self.iteration(node)

            loops.serial_statement(
                control,
                lambda: control.while_loop(test, body, assigned, live),
                self.live_past(node),
            )
        else:
            self.for_loop(
                node,
                Loop(
                    _names(node.target, 1)[0],
                    lambda item: self.iteration(node, item),
                    assigned,
                    live,
                ),
                stops,
            )
        stopped, returned = control.variables[Hidden.STOPS], control.variables[Hidden.RETURNS]
        if not contains(node.body, (ast.Return,)):
            returned = control.variables[Hidden.RETURNS] = False
        control.variables.update({Hidden.SKIPS: returned, Hidden.STOPS: returned})
        if node.orelse:
            after = self.source.live_after[node]
            control.branch(stopped, lambda: None, lambda: self.resume(node.orelse), after)

    def live_past(self, node: ast.For | ast.While) -> Names:
        return (self.source.live_at_head if node.orelse else self.source.live_after)[node]

    def facts_from(self, test: ast.expr) -> list[Index]:
        """What a loop's test says of the ints that a trip begins with."""
        match test:
            case ast.BoolOp(ast.And(), parts):
                return [fact for part in parts for fact in self.facts_from(part)]
            case ast.Compare(left, _, rights) if all(map(self.is_plain, (left, *rights))):
                truth = self.test(test)
                return truth.facts[True] if isinstance(truth, RunTimeNumber) else []
        return []

    def is_plain(self, node: ast.expr) -> bool:
        """Whether it is arithmetic on ints and sizes, which may be evaluated once more."""
        variables = self.control.variables
        match node:
            case ast.Name(name):
                is_sure = variables.get(Unassigned(name), False) is False
                return is_sure and known_index(variables.get(name)) is not None
            case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult(), right):
                return self.is_plain(left) and self.is_plain(right)
            case ast.Call(ast.Name("len"), [ast.Name(name)]) | ast.Subscript(
                ast.Attribute(ast.Name(name), "shape"), ast.Constant()
            ):
                return isinstance(variables.get(name), TracedArray)
        return isinstance(node, ast.Constant)

    def iteration(self, node: ast.For | ast.While, item: Any = None) -> None:
        self.trace.position = self.source.position(node)
        if isinstance(node, ast.For):
            self.assign(node.target, item)
        self.resume(node.body)
        self.control.variables[Hidden.SKIPS] = False

    def for_loop(self, node: ast.For, loop: Loop, stops: bool) -> None:
        control, iterable = self.control, self.evaluate(node.iter)
        if isinstance(iterable, language.Points):
            self.grid_loop(node, language.grid_of(iterable), loop, stops)
            return
        if (sequence := functions.indexed(iterable)) is None:
            shared = [] if control.may_change(iterable) else [iterable]
            with effects.forbidding_changes(shared):
                items = list(iterable)
            self.unrolled(node, items, loop)
            return
        steps, item = sequence
        trips = steps.trips.constant
        if loops.is_empty(steps) or (trips is not None and trips <= self.most_unrolled(node)):
            numbers = (python_int(steps.start + n * steps.step) for n in range(trips or 0))
            self.unrolled(node, list(numbers), loop._replace(body=lambda n: loop.body(item(n))))
            return
        each = loop._replace(body=lambda number: loop.body(item(number)))

        def going() -> Truth:
            return negation(control.variables[Hidden.STOPS])

        def statement() -> None:
            if stops:
                loops.breakable_loop(control, steps, each, going)
            else:
                loops.for_loop(control, steps, each)

        loops.serial_statement(control, statement, self.live_past(node))

    def most_unrolled(self, node: ast.For) -> int:
        """Copies of a loop nest that works on tiles compile slowly, and compete for registers."""
        scope = self.trace.scope
        is_in_tile = isinstance(scope, KernelScope) and scope.is_in_tile
        return 1 if is_in_tile and contains(node.body, (ast.For,)) else _MOST_UNROLLED

    def unrolled(self, node: ast.For, items: Sequence[Any], loop: Loop) -> None:
        control, around = self.control, self.control.around
        statements = sum(isinstance(n, ast.stmt) for n in ast.walk(node)) - 1
        # Outside the program's loops, the limit on operations applies.
        outer, around.copies = (
            around.copies,
            around.copies * len(items) if self.is_at_run_time else 1,
        )
        try:
            if around.copies * statements > MOST_STATEMENTS and self.is_at_run_time:
                raise TooLongError(
                    f"a loop over a list or a tuple is unrolled, and this one goes past "
                    f"{MOST_STATEMENTS:,} statements; loop over an array, made with np.array"
                )
            for item in items:
                stopped = control.variables[Hidden.STOPS]
                control.branch(stopped, lambda: None, lambda: loop.body(item), loop.live)  # noqa: B023
        finally:
            around.copies = outer

    def grid_loop(self, node: ast.For, grid: language.Grid, loop: Loop, stops: bool) -> None:
        control, scope, dimensions = self.control, self.trace.scope, grid.steps()
        if stops:
            raise UnsupportedError(
                "a loop over lc.parallel or lc.tiles cannot end early; use continue"
            )
        if any(map(loops.is_empty, dimensions)):
            return
        # A dimension of one point is no loop.
        names = _names(node.target, len(dimensions))
        looped = [d for d, steps in enumerate(dimensions) if steps.is_tiled or steps.trips != 1]

        def body(items: Sequence[Any]) -> None:
            given = dict(zip(looped, items, strict=True))
            point = tuple(
                grid.item(d, given[d] if d in given else python_int(steps.start))
                for d, steps in enumerate(dimensions)
            )
            loop.body(point[0] if grid.is_bare else point)

        def nest(items: tuple[Any, ...]) -> None:
            if len(items) == len(looped):
                body(items)
                return
            d = looped[len(items)]
            inner = loop._replace(name=names[d], body=lambda item: nest((*items, item)))
            loops.for_loop(control, dimensions[d], inner)

        def run(is_outermost: bool) -> None:
            if not looped or (isinstance(scope, KernelScope) and scope.is_parallel):
                nest(())
                return
            if isinstance(scope, KernelScope):
                raise NeedsHostError
            try:
                totals = self.totals(node)
                if totals and not is_outermost:
                    raise InOrderError("it has a total, and lies inside another parallel loop")
                steps: list[Steps] = [dimensions[d] for d in looped]
                is_vouched = grid.is_independent and is_outermost
                kept = [names[d] for d in looped]
                parallel_loop(control, steps, kept, body, totals, is_vouched, is_outermost)
            except InOrderError as error:
                self.trace.position = self.source.position(node)
                ordered(None, str(error), self.trace.position)
                loops.serial_statement(
                    control, lambda: nest(()), self.live_past(node), stays_whole=True
                )

        # Where the loop around it has one trip, an inner loop must still give what its order gives.
        around = control.around
        was_inside, around.is_in_parallel_loop = around.is_in_parallel_loop, True
        try:
            run(not was_inside)
        finally:
            around.is_in_parallel_loop = was_inside

    def totals(self, node: ast.For) -> dict[str, str]:
        """The variables that carry from one iteration to another, which only a total may do."""
        found, variables = {}, self.control.variables
        updated = {n.target for n in ast.walk(node) if isinstance(n, ast.AugAssign)}
        plainly = assigned_in(
            n for n in ast.walk(node) if isinstance(n, ast.Name) and n not in updated
        )
        captured = self.source.captured_by([node])
        for name in sorted(assigned_in([node]) & self.source.live_at_head[node]):
            value = variables.get(name)
            if isinstance(value, TracedArray) and not value.is_scalar and name not in plainly:
                continue  # it is updated in place
            reducer = reducer_of(name, node, self.evaluate)
            if isinstance(reducer, str) and is_scalar(value) and name not in captured:
                found[name] = reducer
                continue
            use = (
                "by an inner function"
                if name in captured
                else "afterwards"
                if isinstance(reducer, str) or isinstance(getattr(reducer, "ctx", None), ast.Store)
                else f"in line {reducer.lineno}"
            )
            raise InOrderError(
                f"each iteration assigns {name}, which is used {use}; only a total such as "
                f"{name} += x or {name} = max({name}, x) may do that, so store to an array"
            )
        return found


def _names(target: ast.expr, count: int) -> list[str]:
    parts = (
        target.elts
        if isinstance(target, ast.Tuple) and len(target.elts) == count
        else [target] * count
    )
    return [part.id if isinstance(part, ast.Name) else "i" for part in parts]
