"""The iterables that a `for` can keep as a loop: ranges, arrays, and what is made of those."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn, cast

import numpy as np

from loopcast._numpy.assignment import Flat
from loopcast._python.heap.census import Growing, grow_if_long
from loopcast._python.loops import Steps
from loopcast._symbolic import context, refusals, run_time, scalars
from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.mixed import Mixed, for_elements
from loopcast._symbolic.operands import as_array, as_shape
from loopcast._symbolic.run_time import python_int
from loopcast._symbolic.text import Text, as_text, is_text, length_of
from loopcast.codegen.errors import InvalidValueError, UnsupportedError
from loopcast.codegen.index import ZERO, Index, maximum, product

_ENDLESS = 1 << 52
_MOST_NAMES = 32
_ZERO_STEP = "the step of a range must not be zero"
_UNEVEN_ZIP = "the arguments of a strict zip must have one length"


class Range:
    """A `range` with symbolic limits. Anything but a `for` that takes one needs its numbers."""

    stands_for = range

    def __init__(self, steps: Steps) -> None:
        self.steps = steps

    def __getattr__(self, name: str) -> Any:
        return getattr(plain_range(self), name)

    def __iter__(self) -> Any:
        return iter(plain_range(self))

    def __getitem__(self, key: Any) -> Any:
        return plain_range(self)[key]

    def __reduce_ex__(self, protocol: object) -> Any:
        return range, tuple(python_int(Index.of(x)) for x in self.steps[:3])


class Indexed:
    """What a `for` can keep as a loop: a range, and the item for each of its numbers.

    It is also the iterator that `unroll` makes, for any other use.
    """

    def __init__(
        self, steps: Steps, item: Callable[[Any], Any], unroll: Callable[[], Iterable[Any]]
    ) -> None:
        self.steps, self.item, self._unroll = steps, item, unroll
        self.started: Iterator[Any] | None = None
        # The iterators that it draws from.
        self.parts: Sequence[Indexed] = ()
        # If the loop's body may change how many items there are: whether it has one of a number.
        self.is_left: Callable[[Any], Any] | None = None

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        self.started = self.started or iter(self._unroll())
        return next(self.started)

    @property
    def is_unused(self) -> bool:
        return self.started is None and all(part.is_unused for part in self.parts)

    def use_up(self, may_have_stopped: bool) -> None:
        """After a loop of the program has run over it."""
        self.started = self.started or _left_over(may_have_stopped)
        for part in self.parts:
            part.use_up(may_have_stopped or len(self.parts) > 1)


def _left_over(may_have_stopped: bool) -> Iterator[Any]:
    if may_have_stopped:
        raise UnsupportedError("an iterator cannot go on after a loop that may have ended early")
    yield from ()


def while_left(item: Callable[[Any], Any], is_left: Callable[[Any], Any]) -> Indexed:
    """The items of a container on the heap."""
    sequence = Indexed(Steps(ZERO, Index.of(_ENDLESS)), item, _refuse_unrolling)
    sequence.is_left = is_left
    return sequence


def _refuse_unrolling() -> NoReturn:
    cause = "only a for loop can take the items of a container that changes as the program runs"
    raise refusals.remember(UnsupportedError(f"{cause}; write one"))


def new_range(*limits: Any) -> range | Range:
    steps = range_steps(*limits)
    is_plain = all(Index.of(x).constant is not None for x in steps[:3])
    return plain_range(Range(steps)) if is_plain else Range(steps)


def plain_range(value: Any, takes_steps: bool = False) -> Any:
    """For a `Range`, a real one or else its steps. Anything else is itself."""
    if not isinstance(value, Range):
        return value
    return (
        value.steps if takes_steps else range(*(python_int(Index.of(x)) for x in value.steps[:3]))
    )


def range_steps(*limits: Any) -> Steps:
    if not 1 <= len(limits) <= 3:
        raise InvalidValueError(f"range takes 1 to 3 arguments, not {len(limits)}")
    guards, indices = context.guards(), [scalars.as_index(x, "a range's limit") for x in limits]
    start, stop = indices[:2] if len(indices) > 1 else (ZERO, indices[0])
    if len(indices) < 3:
        return Steps(start, stop)
    if guards.is_known(step := indices[2]):
        if guards.equal(step, 0):
            raise InvalidValueError(_ZERO_STEP)
        if step.constant is not None or not guards.at_least(step, 1):
            return Steps(start, stop, guards.pin(step))
    elif not guards.proves(step - 1):
        context.scope().require(maximum(step, -step) - 1, _ZERO_STEP)
        return Steps(start, stop, step)
    return Steps(start, stop, maximum(step, 1))


def _is_long_text(value: Any) -> bool:
    """One from outside may be, in another call. A short literal is more likely a list of names."""
    if isinstance(value, Text) or not is_text(value):
        return isinstance(value, Text)
    state = context.current().state
    return len(value) > _MOST_NAMES or bool(state and id(value) in state.text_names)


def _are_all_arrays(value: Mixed) -> bool:
    return all(variant.shape for variant in value.choices)


def indexed(iterable: Any) -> Indexed | None:
    """None for a sequence of Python's, over which a loop is unrolled."""
    if isinstance(iterable, range | Range):
        limits = (
            () if isinstance(iterable, Range) else (iterable.start, iterable.stop, iterable.step)
        )
        steps = range_steps(*limits) if limits else iterable.steps  # type: ignore[union-attr]
        return Indexed(steps, lambda number: number, lambda: iterable)
    grow_if_long(iterable)
    if isinstance(iterable := for_elements(iterable), Mixed) and _are_all_arrays(iterable):
        interpreter = context.interpreter()
        length = scalars.as_index(
            interpreter.control.dispatch(lambda x: x.shape[0], iterable), "a length"
        )
        item = functools.partial(interpreter.subscript, iterable)
        return Indexed(Steps(ZERO, length), item, iterable._refuse)
    if isinstance(iterable, Growing):
        found: Indexed = iterable._iterate()
        return found
    if isinstance(iterable, Flat):
        array = iterable.array
        iterable.iterator = iterable.iterator or _over_shape(array.shape, array.__getitem__)
        return indexed(iterable.iterator)
    if _is_long_text(iterable):
        steps = Steps(ZERO, scalars.as_index(length_of(iterable), "a length"))
        return Indexed(steps, lambda number: as_text(iterable)[number], lambda: iterable)
    is_numeric = isinstance(iterable, np.ndarray) and iterable.dtype.kind in "biufc"
    if (is_numeric or isinstance(iterable, TracedArray)) and iterable.ndim:
        array = as_array(iterable)
        return Indexed(Steps(ZERO, array.extents[0]), array.__getitem__, lambda: iterable)
    return iterable if isinstance(iterable, Indexed) and iterable.is_unused else None


def count(start: Any = 0, step: Any = 1) -> Indexed | None:
    """`itertools.count` of ints, as a range that no program comes to the end of."""
    if type(step) is not int or step < 1 or (first := run_time.known_index(start)) is None:
        return None
    steps = Steps(first, first + _ENDLESS, step)
    return Indexed(steps, lambda number: number, lambda: itertools.count(start, step))


def _counted(sequence: Indexed) -> Callable[[Any], Any]:
    start, _, step, *_ = sequence.steps
    return lambda n: sequence.item(python_int(start + scalars.as_index(n, "a trip") * step))


def over_sequences(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Indexed | None:
    """`enumerate`, `zip` and `reversed`, of ranges and arrays."""
    if function is reversed and isinstance(args[0], Growing):
        return cast(Indexed, args[0]._reversed())
    sequences = list(map(indexed, args[:1] if function is enumerate else args))
    if not (known := [s for s in sequences if s is not None]) or len(known) < len(sequences):
        return None
    if len(set(map(id, known))) < len(known):  # one iterator, as in zip(it, it)
        return None
    items = list(map(_counted, known))
    first = args[1] if function is enumerate and args[1:] else kwargs.get("start", 0)
    count = functools.reduce(context.guards().least, (s.steps.trips for s in known))
    for sequence in known if kwargs.get("strict") else ():
        context.scope().require(count - sequence.steps.trips, _UNEVEN_ZIP)

    def item(n: Any) -> Any:
        if function is reversed:
            return items[0](python_int(count - 1) - n)
        return (first + n, items[0](n)) if function is enumerate else tuple(f(n) for f in items)

    whole = Indexed(Steps(ZERO, count), item, lambda: function(*map(plain_range, args), **kwargs))
    whole.parts = known
    if tests := [each.is_left for each in known if each.is_left]:
        if function is reversed or kwargs.get("strict"):
            _refuse_unrolling()
        whole.is_left = lambda n: functools.reduce(operator.and_, (test(n) for test in tests))
    return whole


class Product(Indexed):
    """Every combination of some sequences' items. Without a `break` it is a nest of loops."""

    def __init__(
        self,
        factors: Sequence[Indexed],
        combine: Callable[[tuple[Any, ...]], Any],
        unroll: Callable[[], Iterable[Any]],
    ) -> None:
        self.factors, self.combine = factors, combine
        self._counts = [context.guards().dimension(each.steps.trips) for each in factors]
        super().__init__(Steps(ZERO, product(self._counts)), self._item, unroll)

    def _item(self, number: Any) -> Any:
        rest, items = scalars.as_index(number, "a trip"), list[Any]()
        for factor, count in zip(self.factors[::-1], self._counts[::-1], strict=True):
            items.insert(0, _counted(factor)(python_int(rest % maximum(count, 1))))
            rest //= maximum(count, 1)
        return self.combine((*items,))


def _over_shape(shape: Any, combine: Callable[[tuple[Any, ...]], Any]) -> Product:
    ranges = [Range(Steps(ZERO, size)) for size in as_shape(shape)]
    factors = [Indexed(each.steps, lambda number: number, each.__iter__) for each in ranges]
    return Product(factors, combine, lambda: map(combine, itertools.product(*ranges)))


def make_iterable(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """What stands for a call that makes one of these iterables. None for any other call."""
    if function is range:
        return new_range(*args)
    if function is itertools.count:
        return count(*args, **kwargs)
    if function is np.ndindex and not kwargs:
        return _over_shape(args[0] if len(args) == 1 else args, tuple)
    if function is np.ndenumerate and args and isinstance(array := args[0], TracedArray):
        return _over_shape(array.shape, lambda at: (at, array[at]))
    if function is itertools.product:
        # It takes its items at once, so an array that the loop changes would not do.
        if not (args and all(isinstance(x, range | Range) for x in args)):
            return None
        factors = [each for each in map(indexed, args) if each] * kwargs.get("repeat", 1)
        return Product(factors, tuple, lambda: function(*args, **kwargs))
    is_over_sequences = function in (enumerate, zip, reversed)
    return over_sequences(function, args, kwargs) if is_over_sequences else None
