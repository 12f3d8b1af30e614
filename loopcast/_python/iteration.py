"""Runs the `for` and `while` statements."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, cast

from loopcast._python import carrying, effects, functions, iterables, language, loops, unrolling
from loopcast._python.control import Truth
from loopcast._python.iterables import Indexed, Product
from loopcast._python.kernel_scope import KernelScope, NeedsHostError
from loopcast._python.kinds import Hidden, Unassigned, Variable, is_scalar
from loopcast._python.loops import Loop, Steps
from loopcast._python.matching import Matching
from loopcast._python.parallel import InOrderError, parallel_loop
from loopcast._python.proxies import real
from loopcast._python.reducers import reducer_of
from loopcast._python.source import Names, assigned_in, contains, read_in
from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.limits import (
    MOST_OPERATIONS,
    MOST_STATEMENTS,
    TooLongError,
    count_operation,
)
from loopcast._symbolic.mixed import negation
from loopcast._symbolic.run_time import RunTimeNumber, known_index, python_int
from loopcast.codegen.errors import UnsupportedError
from loopcast.codegen.index import Index
from loopcast.codegen.passes.common.prove_parallel import ordered

# A loop that is written with no more trips than this is unrolled, so that its index is a constant.
_MOST_UNROLLED = 4
# So is a nest of up to so many trips that only computes whole arrays, which then fuse.
_MOST_FUSED = 32
# And one whose ints could outgrow 64 bits, where Python's would not.
_MOST_GROWING = 128
# What an unrolled trip counts for against the limit on operations, so that every loop ends.
_COST_OF_TRIP = 0.1


class Iteration(Matching):
    def loop(self, node: ast.For | ast.While) -> None:
        control, live = self.control, self.source.live_at_head[node]
        if self.trace.unrolling:
            self.trace.unrolling.has_loops = True
        assigned: set[Variable] = set(assigned_in([node]))
        stops = contains(node.body, (ast.Break, ast.Return))
        assigned |= {Hidden.STOPS, Hidden.RETURNS, Hidden.RESULT} if stops else set()
        if isinstance(node, ast.While) and self.is_chosen(node):
            self.unrolled_while(node)
        elif isinstance(node, ast.While):

            def test() -> Truth:
                stopped = control.variables[Hidden.STOPS]
                return functions.truth(
                    control.choose(stopped, lambda: False, lambda: self.test(node.test))
                )

            def body() -> None:
                with control.knowing(self.facts_from(node.test)):
                    self.iteration(node)

            self.keep(
                node,
                unrolling.TRIPS_OF_WHILE,
                lambda: carrying.while_loop(control, test, body, assigned, live),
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

    def is_chosen(self, node: unrolling.Loop) -> bool:
        return self.is_followed and node in self.trace.unrolling.chosen

    def keep(self, node: unrolling.Loop, trips: int | None, statement: Callable[[], None]) -> None:
        """Trace a loop of the program. If it has a number of `trips`, it could be unrolled."""
        control, live = self.control, self.live_past(node)
        choices = self.trace.unrolling if self.is_followed else unrolling.Unrolling()
        with choices.keeping(node, trips):
            control.carrying(lambda: loops.serial_statement(control, statement, live))

    def unrolled_while(self, node: ast.While) -> None:
        while (stopped := self.control.variables[Hidden.STOPS]) is not True:
            self.trace.position = self.source.position(node)
            if stopped is not False or not isinstance(goes_on := self.test(node.test), bool):
                raise unrolling.CannotUnrollError("this loop ends on the program's values")
            if not goes_on:
                return
            count_operation(_COST_OF_TRIP)
            self.iteration(node)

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
        control, iterable = self.control, self.present(self.evaluate(node.iter))
        if isinstance(iterable, language.Points):
            self.grid_loop(node, language.grid_of(iterable), loop, stops)
            return
        sequence = iterables.indexed(iterable)
        is_used_up = sequence is None or isinstance(iterable, Iterator)
        shared = [iterable] if is_used_up and not control.may_change(iterable) else []
        with effects.forbidding_changes(shared):
            if sequence is None:
                self.unrolled(node, iterable, loop)
            elif not loops.is_empty(sequence.steps):
                self.counted_loop(node, sequence, loop, stops)

    def counted_loop(self, node: ast.For, sequence: Indexed, loop: Loop, stops: bool) -> None:
        control, steps, guards = self.control, sequence.steps, self.trace.guards
        is_known = guards.is_known(steps.trips) and not sequence.is_left
        trips = guards.hint(steps.trips) if is_known else None
        constant = (is_known and steps.trips.constant) or math.inf
        is_short = constant <= self.most_unrolled(node)
        if trips is not None and (
            is_short or self.is_chosen(node) or self.may_outgrow(node, trips)
        ):
            count, items = guards.pin(steps.trips), cast(Iterable[Any], sequence)
            if not guards.is_known(steps.start, steps.stop, Index.of(steps.step)):
                numbers = (python_int(steps.start + n * steps.step) for n in range(count))
                items = list(map(sequence.item, numbers))
            self.unrolled(node, items, loop, count * (count < MOST_OPERATIONS))
            return
        each = loop._replace(body=lambda number: loop.body(sequence.item(number)))
        is_fusable = self.is_followed and unrolling.is_worth_fusing(node)

        def going() -> Truth:
            goes_on, is_left = negation(control.variables[Hidden.STOPS]), sequence.is_left
            if is_left is None:
                return goes_on
            number = control.variables[Hidden.COUNTER]
            return self.truth(control.choose(goes_on, lambda: is_left(number), lambda: False))

        def statement() -> None:
            if (
                is_fusable
                and not self.is_at_run_time
                and constant * control.around.copies <= _MOST_FUSED
            ):
                self.unrolled(node, sequence, loop, int(constant))
            elif stops or sequence.is_left:
                loops.breakable_loop(control, steps, each, going)
            elif isinstance(sequence, Product):
                self.nest_loops(sequence, loop, ())
            else:
                loops.for_loop(control, steps, each)

        self.keep(node, trips, statement)
        sequence.use_up(stops)

    def nest_loops(self, sequence: Product, loop: Loop, items: tuple[Any, ...]) -> None:
        if len(items) == len(sequence.factors):
            loop.body(sequence.combine(items))
            return
        factor = sequence.factors[len(items)]
        inner = loop._replace(
            body=lambda n: self.nest_loops(sequence, loop, (*items, factor.item(n)))
        )
        loops.for_loop(self.control, factor.steps, inner)

    def may_outgrow(self, node: ast.For, trips: int) -> bool:
        """Whether it is a short loop of arithmetic on known ints that soon need over 64 bits."""
        if trips > _MOST_GROWING or self.is_at_run_time or not unrolling.counts_plainly(node):
            return False
        variables, counters = self.control.variables, assigned_in([node.target])
        return any(
            all(known_index(variables.get(name)) is not None for name in names - counters)
            for names in unrolling.growing_names(node)
        )

    def most_unrolled(self, node: ast.For) -> int:
        """Copies of a loop nest that works on tiles compile slowly, and compete for registers."""
        scope = self.trace.scope
        is_in_tile = isinstance(scope, KernelScope) and scope.is_in_tile
        return 1 if is_in_tile and contains(node.body, (ast.For,)) else _MOST_UNROLLED

    def unrolled(self, node: ast.For, items: Iterable[Any], loop: Loop, count: int = 0) -> None:
        control, around, state = self.control, self.control.around, self.trace.state
        count = count or (len(real(items)) if isinstance(real(items), list | tuple) else 1)
        statements, outer = sum(isinstance(n, ast.stmt) for n in ast.walk(node)) - 1, around.copies
        try:
            calls = state and state.calls_made
            for trip, item in enumerate(items, 1):
                # Outside the program's loops, the limit on operations applies.
                is_counted = self.is_at_run_time or count <= _MOST_FUSED
                around.copies = outer * max(count, trip) if is_counted else 1
                if around.copies * statements > MOST_STATEMENTS and self.is_at_run_time:
                    raise TooLongError(
                        f"a loop over a list or a tuple is unrolled, and this one goes past "
                        f"{MOST_STATEMENTS:,} statements; loop over an array, made with np.array"
                    )
                if (
                    (stopped := control.variables[Hidden.STOPS]) is not False
                    and state
                    and calls < state.calls_made
                ):
                    raise UnsupportedError(
                        "an iterator from outside cannot feed a loop that ends on the program's "
                        "values; loop over it in the caller"
                    )
                if stopped is not False and self.draws_from_shared_iterator(node):
                    raise unrolling.CannotUnrollError(
                        "an iterator cannot go on after a loop that may have ended early"
                    )
                if stopped is not False and trip > max(count, _MOST_GROWING):
                    raise unrolling.CannotUnrollError(
                        "this loop ends on the program's values, so it cannot be unrolled; "
                        "loop over a range, or use while"
                    )
                count_operation(_COST_OF_TRIP)
                control.branch(stopped, lambda: None, lambda: loop.body(item), loop.live)  # noqa: B023
                if control.variables[Hidden.STOPS] is True:
                    break
                calls = state and state.calls_made
        finally:
            around.copies = outer

    def draws_from_shared_iterator(self, node: ast.For) -> bool:
        """Whether a later line or the caller could see how far the loop has taken one."""
        parameters = {
            arg.arg for arg in ast.walk(self.source.tree.args) if isinstance(arg, ast.arg)
        }
        shared = read_in([node.iter]) & (self.source.live_after[node] | parameters)
        return any(isinstance(self.control.variables.get(name), Iterator) for name in shared)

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
        vectorises = self.trace.vectorises
        self.trace.vectorises &= grid.vectorises
        try:
            run(not was_inside)
        finally:
            around.is_in_parallel_loop, self.trace.vectorises = was_inside, vectorises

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
