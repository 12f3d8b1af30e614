"""The variables of a call, and its branches that run in the program, in a kernel or on the host."""

from __future__ import annotations

import builtins
import contextlib
import math
import traceback
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from loopcast._numpy.external import UnlearntError
from loopcast._python.heap.census import needs_to_grow
from loopcast._python.host_scope import emit_control, host_block, in_kernel, new_host_scope
from loopcast._python.kernel_scope import KernelScope
from loopcast._python.kinds import (
    Border,
    Entry,
    Hidden,
    Kinds,
    Place,
    Unassigned,
    Variable,
    Variables,
    arrays_in,
    join,
    kind_of,
    with_flags,
)
from loopcast._python.slots import Slots
from loopcast._symbolic import context
from loopcast._symbolic.mixed import Choice, Mixed, mapped, mixed_in, narrowed, variant_of
from loopcast._symbolic.mixed import Truth as Truth
from loopcast._symbolic.refusals import Refused
from loopcast._symbolic.run_time import converted
from loopcast._symbolic.scope import Memory, now
from loopcast.codegen.dtypes import BOOL, WEAK_INT
from loopcast.codegen.errors import (
    CHECK_ERRORS,
    IntegerOverflowError,
    LoopcastError,
    MissingKeyError,
    NotANumberError,
    OutOfRangeError,
    UnassignedError,
    UnsupportedError,
)
from loopcast.codegen.index import Index
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.nodes import Value

T = TypeVar("T")
Body = Callable[[], None]
Errors = tuple[type[Exception], ...]
# Of the types of one operation's operands, each of which is compiled.
_MOST_COMBINATIONS = 256
# Of the program's branches. Every pass recurses as deep as they nest, on Python's own stack.
_DEEPEST_NEST = 80
# These packages apply Python's own operations for the user.
_FRONT_END = ("loopcast._python", "loopcast._calling.prologue")
TOO_DEEP = "branches and calls are nested too deeply here; use early returns, or a table"
# Python raises these only on a path that is taken. Met while compiling one, they wait for that.
_OF_A_PATH: Errors = (
    *(IntegerOverflowError, NotANumberError, OutOfRangeError, MissingKeyError, UnassignedError),
)
# So do these, where they come of one of the types of a mixed value.
_OF_A_TYPE: Errors = (*_OF_A_PATH, TypeError, AttributeError, IndexError, ValueError)
# And after a path has ended at an external call, since what it would have assigned is missing.
OF_A_CUT_PATH: Errors = (*_OF_A_TYPE, UnlearntError)


def ends_path(error: Exception) -> bool:
    """Whether one of those is no refusal."""
    return not isinstance(error, UnsupportedError) or isinstance(error, AttributeError)


class UncarriedError(BaseException):
    """A loop or a branch assigns a place in an object, which is not yet one of its variables."""

    def __init__(
        self, owner: object, place: Place, load: Callable[[], Any], store: Callable[[Any], None]
    ) -> None:
        super().__init__()
        self.owner, self.place, self.load, self.store = owner, place, load, store


@dataclass
class Surroundings:
    """What encloses the current line, in this function and its callers."""

    # For each loop body or branch, the lists that were made in it.
    made: list[list[object]] = field(default_factory=list)
    # When the trace came to each of those, and to each that is a loop's.
    began: list[int] = field(default_factory=list)
    loops: list[int] = field(default_factory=list)
    # The functions in progress, each with the depth of `made` at its call; and each `Recursion`.
    calls: list[tuple[object, int]] = field(default_factory=list)
    call_counts: Counter[object] = field(default_factory=Counter)
    recursions: list[Any] = field(default_factory=list)
    # How often the unrolled loops repeat it.
    copies: int = 1
    is_in_parallel_loop: bool = False
    # The memory of the arrays that have been put in objects, where no variable shows them.
    stored: set[Memory] = field(default_factory=set)
    # One for each function in progress that Python runs: see `places.exchanging`.
    exchanges: list[Callable[[], None]] = field(default_factory=list)
    # By their ids: when each list was made, and the lists that a choice has copied or is a copy of.
    births: dict[int, tuple[int, object]] = field(default_factory=dict)
    copied: dict[int, list[object]] = field(default_factory=dict)
    # The latest error to leave a body that may never run.
    uncertain: Exception | None = None


class _Region:
    """A block that can be added to, once more is known."""

    def __init__(self, control: Control) -> None:
        self._control, outer = control, control.trace.scope
        self._scope = outer if isinstance(outer, KernelScope) else new_host_scope()
        self._ops: list[ir.Op] = []
        self._began = now()

    def add(self, body: Callable[[], Sequence[Value] | None]) -> tuple[Value, ...]:
        with self._control.in_body(self._began):
            if isinstance(self._scope, KernelScope):
                block = self._scope.block(body)
                self._ops += block.ops
                return block.yields
            with self._control.trace.within(self._scope):
                return tuple(body() or ())

    def block(self, params: tuple[Value, ...] = (), yields: tuple[Value, ...] = ()) -> ir.Block:
        if isinstance(self._scope, KernelScope):
            return ir.Block(tuple(self._ops), params, yields)
        return host_block(self._control.name, self._scope, params, yields)


class _Arm(NamedTuple):
    region: _Region
    # As the arm leaves them, unless it surely raises.
    variables: Variables
    error: Exception | None


class Control:
    """The variables of one call of a function."""

    def __init__(self, name: str, variables: Variables, caller: Control | None) -> None:
        self.name, self.variables, self.caller = name, variables, caller
        self.trace = context.current()
        # The lines of the calls that lead here.
        self.path: tuple[object, ...] = (*caller.path, self.trace.position) if caller else ()
        self.depth: int = caller.depth + 1 if caller and self.trace.scope.parent else 0
        self.around: Surroundings = caller.around if caller else Surroundings()
        if not caller and self.trace.scope.parent:
            # A lowering has called it in a body, where it may still change what it makes itself.
            self.around.made.append([])
        # For some variables: every value that they are given.
        self.histories: dict[str, list[Any]] = {}
        self._captured: set[Variable] = set()

    @property
    def variables(self) -> Variables:
        return self._variables

    @variables.setter
    def variables(self, variables: Variables) -> None:
        self._variables = variables
        for name, value in variables.items():
            if isinstance(name, Entry):
                name.owner[name.key] = value

    @contextlib.contextmanager
    def called_by(self, caller: Control | None) -> Iterator[None]:
        """The places that the caller carries are this function's for as long as it runs."""
        self.caller = caller
        _move_places(caller, self)
        try:
            yield
        finally:
            _move_places(self, caller)

    def capture(self, names: Iterable[str]) -> None:
        """Keep these variables from now on, since a function that reads them may be anywhere."""
        self._captured.update(name for name in names if name in self.variables)

    def needed(self, live: Collection[Variable]) -> set[Variable]:
        """The variables that a path has to keep, of which the source names only some."""
        places = (name for name in self.variables if isinstance(name, Place))
        return with_flags([*live, *Hidden, *places, *self._captured])

    def read(self, name: str) -> Any:
        """A local variable, which this path may not have assigned."""
        is_unassigned = self.variables.get(Unassigned(name), False)
        cause = f"local variable {name} is read before it is assigned; assign it on every path"
        if is_unassigned is True or name not in self.variables:
            raise UnassignedError(cause)
        if is_unassigned is not False:
            failed = converted(is_unassigned, BOOL).read()
            # What is known of an int's span does not hold for memory that was never written.
            variant = variant_of(self.variables[name])
            has_span = variant is None or variant.dtype is WEAK_INT or variant.shape is not None
            self.trace.scope.refuse(failed, cause, UnassignedError, guards_memory=has_span)
        return self.variables[name]

    def write(self, name: str, value: Any) -> None:
        self.variables.update({name: value, Unassigned(name): False})
        if name in self.histories:
            self.histories[name].append(value)

    def keep_only(self, live: Collection[Variable]) -> None:
        """Forget the rest, so that this path has no say in their types where it meets others."""
        kept = self.needed(live)
        self.variables = {name: value for name, value in self.variables.items() if name in kept}

    def made(self, container: T) -> T:
        for made in self.around.made[-1:]:
            self.around.births.setdefault(id(container), (now(), container))
            made += (
                (container, vars(container)) if type(container) is SimpleNamespace else [container]
            )
        return container

    def may_change(self, container: object) -> bool:
        """A change is made once, while compiling. That will do if it is made anew each time."""
        made = self.around.made
        is_new = made and any(container is each for each in made[-1])
        may = self.trace.scope.parent is None or bool(is_new)
        return may and id(container) not in self.around.copied

    def check_not_copied(self, container: object) -> None:
        if originals := self.around.copied.get(id(container)):
            needs_to_grow(*originals)
            raise UnsupportedError(
                "this list is among those that the program chooses between, so it cannot change; "
                "use the rows of an array"
            )

    def check_may_change(self, container: object) -> None:
        self.check_not_copied(container)
        if not self.may_change(container):
            if isinstance(container, Refused):
                container._refuse()
            kind = (
                "constant array" if isinstance(container, np.ndarray) else type(container).__name__
            )
            raise UnsupportedError(
                f"this {kind} cannot change inside a loop or branch; use an array from np.zeros"
            )

    def carrying(self, statement: Body) -> None:
        """Trace a loop or a branch, with a variable for each place in an object that it assigns."""
        carried: list[UncarriedError] = []
        position = self.trace.position
        while True:
            before = dict(self.variables)
            try:
                statement()
                break
            except UncarriedError as error:
                if not self.may_change(error.owner):
                    raise
                self.variables, self.trace.position = before, position
                self.variables[error.place] = error.load()
                carried.append(error)
        for each in carried:
            each.store(self.variables.pop(each.place))

    def sharers(self, live: Collection[Variable]) -> Callable[[Memory], int]:
        def count(memory: Memory) -> int:
            # An entry is shown by its container.
            values = [
                x for name, x in self.variables.items() if name in live and type(name) is not Entry
            ]
            caller = self.caller
            while caller is not None:
                values, caller = [*values, *caller.variables.values()], caller.caller
            shown = sum(array.storage is memory for array in arrays_in(values))
            return shown + (memory in self.around.stored)

        return count

    def count_names(self, memory: Memory) -> int:
        return self.sharers(list(self.variables))(memory)

    # What differs between a kernel and the host

    @contextlib.contextmanager
    def in_body(self, began: int | None = None) -> Iterator[None]:
        """For lines that the program may run any number of times."""
        self.around.made.append([])
        self.around.began.append(now() if began is None else began)
        try:
            yield
        finally:
            self.around.made.pop()
            self.around.began.pop()

    def block(self, body: Callable[[], Sequence[Value] | None], *params: Value) -> ir.Block:
        region = _Region(self)
        return region.block(params, region.add(body))

    def emit(self, op: ir.Op) -> None:
        if isinstance(scope := self.trace.scope, KernelScope):
            scope.builder.emit(op)
        else:
            emit_control(op)

    def value_of(self, truth: Truth) -> Value:
        graph = self.trace.graph
        return graph.fetch(
            graph.copy(graph.constant(truth) if isinstance(truth, bool) else truth.node(), BOOL)
        )

    @contextlib.contextmanager
    def knowing(self, facts: Sequence[Index]) -> Iterator[None]:
        guards = self.trace.guards
        outer, guards.facts = guards.facts, [*guards.facts, *facts]
        try:
            yield
        finally:
            guards.facts = outer

    def unless_it_raises(self, body: Body, errors: Errors = _OF_A_PATH) -> Exception | None:
        """Trace a body that may never run. An error that it is sure to raise becomes a check."""
        position, raised = self.trace.position, None

        def ending() -> Errors:
            return OF_A_CUT_PATH if self.trace.has_unlearnt_calls else errors

        try:
            body()
        except ending() as error:
            if not ends_path(error):
                raise
            kind = next(
                k for k, name in CHECK_ERRORS.items() if isinstance(error, getattr(builtins, name))
            )
            self.trace.position = getattr(error, "position", None) or self.trace.position
            cause = error.cause if isinstance(error, LoopcastError) else str(error)
            self.trace.scope.refuse(
                self.trace.graph.constant(True), cause, kind, guards_memory=True
            )
            raised = error
        except Exception as error:
            self.around.uncertain = error
            if not _is_users(error):
                raise
            cause = f"this raises {error!r} if the program gets here, which cannot be compiled"
            raise UnsupportedError(cause, self.trace.position) from error
        self.trace.position = position
        return raised

    # Types

    def kinds_now(self, live: Collection[Variable], border: Border) -> Kinds:
        """At the end of a block that began at the border."""
        return {n: kind_of(n, value, border) for n, value in self.variables.items() if n in live}

    def put(self, slots: Slots) -> None:
        # On the host, each store of a scalar would otherwise be a kernel of its own.
        if slots.count > 1 and not (slots.may_copy or self.trace.scope.has_values):
            in_kernel(self.name, False, lambda: slots.put(self.variables))
        else:
            slots.put(self.variables)

    # Branches

    def branch(
        self,
        truth: Truth,
        then: Body,
        otherwise: Body,
        live: Collection[Variable],
        errors: Errors = _OF_A_PATH,
    ) -> None:
        if isinstance(truth, bool):
            (then if truth else otherwise)()
        else:
            self.carrying(lambda: self._branch(truth, then, otherwise, live, errors))

    def _branch(
        self, truth: Any, then: Body, otherwise: Body, live: Collection[Variable], errors: Errors
    ) -> None:
        if len(self.around.made) >= _DEEPEST_NEST:
            raise UnsupportedError(TOO_DEEP)
        before, live = dict(self.variables), self.needed(live)
        condition, position = self.value_of(truth), self.trace.position

        border = Border(before)
        # The variables that each arm leaves as it found them.
        kept: dict[bool, set[Variable]] = {}

        def traced(body: Body, holds: bool) -> _Arm:
            known = {name: narrowed(value, truth, holds) for name, value in before.items()}
            region, raised, self.variables = _Region(self), [], dict(known)
            with self.knowing(truth.facts[holds]):
                region.add(lambda: raised.append(self.unless_it_raises(body, errors)))
            after = self.variables
            kept[holds] = {n for n, x in known.items() if n in after and after[n] is x}
            return _Arm(region, {} if raised[0] else self.variables, raised[0])

        def both() -> tuple[list[_Arm], Kinds]:
            arms = [traced(then, True), traced(otherwise, False)]
            # An optional that the arms have only narrowed needs no new slots.
            for name in kept[True] & kept[False]:
                if not (arms[0].error or arms[1].error):
                    arms[0].variables[name] = arms[1].variables[name] = before[name]
            kinds: Kinds = {}
            for arm in arms:
                self.variables = arm.variables
                for name, kind in self.kinds_now(live, border).items():
                    kinds[name] = join(name, kinds.get(name), kind)
            return arms, kinds

        arms, kinds = both()
        slots = Slots(kinds, self.sharers(live))
        if slots.has_arrays and isinstance(self.trace.scope, KernelScope):
            # The slots have brought axes, which the arms' arrays must share to stay in registers.
            arms, slots.kinds = both()
        for arm in arms:
            self.variables = arm.variables
            arm.region.add(lambda: self.put(slots))
        self.emit(ir.If((), condition, *(arm.region.block() for arm in arms), position=position))
        self.variables = slots.get()
        if arms[0].error and arms[1].error:
            raise arms[0].error

    def choose(
        self,
        truth: Truth,
        then: Callable[[], Any],
        otherwise: Callable[[], Any],
        errors: Errors = _OF_A_PATH,
    ) -> Any:
        def arm(evaluate: Callable[[], Any]) -> Body:
            def body() -> None:
                chosen.append(evaluate())
                self.variables[Hidden.CHOICE] = chosen[-1]

            return body

        if isinstance(truth, bool):
            return then() if truth else otherwise()
        # An arm may assign a variable, with `:=`.
        live = [name.name if isinstance(name, Unassigned) else name for name in self.variables]
        chosen, began = list[Any](), now()
        try:
            self.branch(truth, arm(then), arm(otherwise), live, errors)
        except UnsupportedError:
            needs_to_grow(*_lists_in(chosen) if chosen[1:] else ())
            raise
        result = self.variables.pop(Hidden.CHOICE)
        if any(result is each for each in chosen):
            return result
        self._note_copies(chosen, result, began)
        return self.made(result)

    def _note_copies(self, chosen: list[Any], result: Any, began: int) -> None:
        """A choice copies lists, which will do for older ones only while none of them changes."""
        births, copied, originals = self.around.births, self.around.copied, list[object]()
        for each in _lists_in(chosen)[1:]:
            is_old = births.get(id(each), (-1,))[0] < began
            originals += copied.get(id(each), [each] * is_old)
        for frozen in (*originals, *_lists_in(result)) if originals else ():
            copied[id(frozen)] = [*originals, frozen]  # which keeps its id its own

    def dispatch(self, function: Callable[..., Any], *operands: Any) -> Any:
        """Call a function with plain values, in a branch for each choice of each mixed one."""
        found = list({id(each): each for each in mixed_in(operands)}.values())
        if not found:
            return function(*operands)
        split = found[0]
        if math.prod(len(each.choices) for each in found) > _MOST_COMBINATIONS:
            split._refuse()

        def given(value: Any) -> Any:
            plain = mapped(operands, lambda each: value if each is split else each)
            return self.dispatch(function, *plain)

        return self.for_each_choice(list(split.choices.values()), given)

    def dispatch_variable(self, name: str, body: Body) -> None:
        """Run a statement in a branch for each choice, which the variable then has for a value."""

        def given(value: Any) -> None:
            self.variables[name] = value
            body()

        self.for_each_choice(list(self.variables[name].choices.values()), given)

    def for_each_choice(self, choices: Sequence[Choice], given: Callable[[Any], Any]) -> Any:
        (flag, value), *others = choices
        if not others:
            return given(value)
        arms = (lambda: given(value), lambda: self.for_each_choice(others, given))
        return self.choose(flag, *arms, errors=_OF_A_TYPE)


def _lists_in(value: Any) -> list[list[Any]]:
    parts = [choice.value for choice in value.choices.values()] if type(value) is Mixed else value
    inner = parts if isinstance(parts, list | tuple) else ()
    return [value] * (type(value) is list) + [x for part in inner for x in _lists_in(part)]


def _move_places(source: Control | None, target: Control | None) -> None:
    if source is not None and target is not None:
        for name in [name for name in source.variables if isinstance(name, Place)]:
            target.variables[name] = source.variables.pop(name)


def _is_users(error: Exception) -> bool:
    """Whether it is Python's own answer to the user's line, and not one of the compiler's."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    module = str(frame.f_globals.get("__name__"))
    is_in_back = module.startswith("loopcast.") and not module.startswith(_FRONT_END)
    is_ours = type(error).__module__.startswith("loopcast.") or isinstance(error, AssertionError)
    return not (is_ours or is_in_back or isinstance(error, RecursionError))
