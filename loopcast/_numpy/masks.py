"""Subscripts with a mask.

How many elements a mask selects is not known while compiling. So `x[mask]` stands for all of `x`
beside the mask, which serves until it is reduced, or assigned through a mask. After any other use
the function is traced again, and the line that made it gathers the elements into an array.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np

from loopcast._numpy import indexing
from loopcast._numpy.creation import arange, full
from loopcast._numpy.reductions import NO_IDENTITY
from loopcast._numpy.shapes import broadcast_to, concatenate
from loopcast._symbolic import context, limits, refusals, scalars
from loopcast._symbolic.array import FUNCTIONS, TracedArray, implements, raised
from loopcast._symbolic.formulas import Computed, is_same
from loopcast._symbolic.operands import as_array, as_dimensions, is_traced, require
from loopcast._symbolic.run_time import python_int
from loopcast.codegen.errors import InvalidValueError, OutOfRangeError, Position, UnsupportedError
from loopcast.codegen.graph.equality import are_equal
from loopcast.codegen.graph.nodes import Node
from loopcast.codegen.graph.registry import Operation, lowerings
from loopcast.codegen.index import ONE, ZERO, maximum
from loopcast.codegen.ir.reducers import identity

_REDUCTIONS = (np.sum, np.prod, np.mean, np.var, np.std, np.any, np.all, np.max, np.min)
_SYNONYMS: dict[Any, Any] = {np.amax: np.max, np.amin: np.min}
_ELEMENTWISE = (np.where, np.clip, np.round, np.around, np.nan_to_num, np.isclose, np.sinc)


class _Unknowable(refusals.Refused):
    """A value of unknown shape. What it cannot be used for, an array in its place can."""

    def __init__(self, mask: Mask) -> None:
        super().__init__(indexing.SHAPE_OF_MASKED)
        self._origin = mask.origin

    def _error(self) -> UnsupportedError:
        return refusals.PackingNeededError(self._cause, self._origin)


def _true_indices(mask: Any) -> tuple[Any, ...]:
    """`np.nonzero`, as arrays whose length only the running program has."""
    [compress] = lowerings(Operation.COMPRESS)
    rest, indices = compress(arange(mask.size), mask.ravel()), list[Any]()
    for size in mask.extents[:0:-1]:
        rest, index = np.divmod(rest, python_int(maximum(size, 1)))
        indices.insert(0, index)
    return rest, *indices


def _is_packed_here() -> bool:
    return (trace := context.current()).locate() in trace.packing_lines


class Positions(_Unknowable):
    """What `np.nonzero(mask)` gives. As a subscript it is the mask."""

    def __init__(self, mask: TracedArray) -> None:
        super().__init__(Mask(mask, 0, context.current().locate()))
        self.mask = mask

    def __len__(self) -> int:
        return self.mask.ndim

    def __iter__(self) -> Iterator[Selected]:
        return map(self._along, range(self.mask.ndim))

    def __getitem__(self, key: Any) -> Any:
        return tuple(self)[key]

    def _along(self, d: int) -> Selected:
        line = arange(self.mask.shape[d])[(..., *[None] * (self.mask.ndim - 1 - d))]
        indices = broadcast_to(line, self.mask.shape).copy()
        # As a subscript the whole is still the mask, which would not show the change.
        indices.storage.why_frozen = "the indices of a mask cannot be changed in place; copy them"
        return Selected(indices, Mask(self.mask, 0, self._origin))


@implements(np.nonzero, method="nonzero")
def nonzero(a: TracedArray) -> Any:
    if not a.ndim:
        raise InvalidValueError("a 0-d array has no indices; use np.atleast_1d")
    return (_true_indices if _is_packed_here() else Positions)(a.astype(bool))


implements(np.flatnonzero)(lambda a: nonzero(a.ravel())[0].copy())


class Mask(NamedTuple):
    array: TracedArray
    # How many dimensions follow its own, in the array that it selects from.
    trailing: int
    # The line that selects with it.
    origin: Position | None

    def align(self) -> TracedArray:
        return indexing.getitem(self.array, (..., *[None] * self.trailing))

    def is_same(self, other: Mask) -> bool:
        return self.trailing == other.trailing and are_equal(
            self.array.read(), other.array.read(), _have_one_value
        )

    def _make_room(self, array: TracedArray) -> TracedArray | None:
        """An operand that is the same for every selected element, with room for the mask."""
        if array.ndim <= self.trailing:
            return array
        guards, length = context.guards(), array.extents[-1 - self.trailing]
        if not (guards.is_known(length) and guards.equal(length, 1)):
            return None
        place = 0, *[None] * self.array.ndim, *[slice(None)] * self.trailing
        return indexing.getitem(array, (..., *place))

    def operand(self, value: Any) -> Any:
        """What stands for it where all elements are computed. None if nothing can."""
        if isinstance(value, Selected):
            return value.values if self.is_same(value.mask) else self._move(value)
        return value if scalars.is_number(value) else self._make_room(as_array(value))

    def _move(self, value: Selected) -> TracedArray | None:
        """What another mask selects, at the places that this one does."""
        other = value.mask
        if other.trailing != self.trailing or context.scope().parent is not None:
            return None
        chosen, shape = other.array.ravel(), value.values.shape
        count, d = chosen.sum(), value.ndim - 1 - self.trailing
        fits = (count == self.array.sum()) | (count == 1)
        require(fits, "the two masks select different numbers of elements")
        before, after = shape[:d], shape[d + other.array.ndim :]
        if chosen.size == 0:
            return full((*before, *self.array.shape, *after), 0, value.dtype)
        # Where each selected element lies. The last entry takes the others.
        sources = full(chosen.size + 1, 0, np.intp)
        sources[np.where(chosen, chosen.cumsum() - 1, chosen.size)] = arange(chosen.size)
        ranks = np.maximum(np.minimum(self.array.cumsum(), count) - 1, 0)
        rows = value.values.reshape(*before, chosen.size, *after)
        return indexing.take(rows, sources[ranks].reshape(self.array.shape), d)

    def unpack(self, packed: TracedArray) -> TracedArray:
        """Moves one value for each selected element to where that element is."""
        scope, d = context.scope(), packed.ndim - 1 - self.trailing
        spare = packed.extents[d] - scope.index_of(self.array.sum().read())
        scope.require_zero(
            spare, "the number of values differs from the number that the mask selects"
        )
        if packed.extents[d] == 0:
            return np.zeros_like(packed, shape=())  # type: ignore[return-value]
        if not scope.guards.proves(packed.extents[d] - 1):  # what is not selected needs a value too
            shape = [1 if n == d else size for n, size in enumerate(packed.shape)]
            packed = concatenate([packed, full(shape, 0, packed.dtype)], d)
        places = np.maximum(self.array.cumsum() - 1, 0).reshape(self.array.shape)
        return indexing.take(packed, places, d)


def _have_one_value(a: Node, b: Node) -> bool:
    """Whether two parameters are the same number, as `3 * sigma` is in each of two masks."""
    trace = context.current()
    first, second = trace.parameters.get(a), trace.parameters.get(b)
    if first is None or second is None or a.dtype is not b.dtype:
        return False
    return bool(trace.guards.ask(Computed(is_same, (first, second))))


def is_mask(entry: Any) -> bool:
    if isinstance(entry, list | tuple):
        return {is_mask(x) for x in limits.elements(entry)} == {True}
    if isinstance(entry, TracedArray | np.ndarray | np.generic):
        return bool(entry.dtype == bool)
    return isinstance(entry, bool | Positions)


def find_mask(a: TracedArray, key: Any) -> tuple[TracedArray, Mask] | None:
    """The view that a subscript's mask selects from, if it has a mask."""
    entries = list(key) if isinstance(key, tuple) else [key]
    found = [number for number, entry in enumerate(entries) if is_mask(entry)]
    if not found:
        return None
    number, entry = found[0], entries[found[0]]
    mask, view, leading = entry.mask if isinstance(entry, Positions) else as_array(entry), a, 0
    if mask.ndim or len(entries) > 1:
        anywhere = TracedArray.holding(context.graph().arange(ZERO, ONE, ONE))
        entries[number : number + 1] = [anywhere] * mask.ndim
        selection = indexing.select(a, tuple(entries))
        if len(selection.arrays) != mask.ndim or not mask.ndim:
            raise UnsupportedError(indexing.SHAPE_OF_MASKED)
        view, leading = indexing.group_dimensions(a, selection), selection.leading
    if ZERO in mask.extents:  # NumPy lets an empty dimension of a mask match any length
        cuts = (slice(0 if size == 0 else None) for size in mask.extents)
        view = view[(*[slice(None)] * leading, *cuts)]
    guards, covered = context.guards(), view.extents[leading : leading + mask.ndim]
    excesses = [own - other for own, other in zip(mask.extents, covered, strict=True)]
    for excess in (x for x in excesses if not guards.is_known(x)):
        cause = "the shape of a mask does not match that of the array"
        context.graph().check(maximum(excess, -excess), ONE, None, cause, OutOfRangeError)
    if not all(guards.equal(x, 0) for x in excesses if guards.is_known(x)):
        shapes = map(guards.shape_text, (mask.extents, covered))
        raise OutOfRangeError("a mask of shape {} does not match dimensions of {}".format(*shapes))
    trailing = view.ndim - leading - mask.ndim
    return view, Mask(mask.copy("K"), trailing, context.current().locate())


def with_known_masks_as_indices(a: TracedArray, key: Any) -> Any:
    """Replace each mask that the function made from numbers by the indices that it selects."""
    entries = list(key) if isinstance(key, tuple) else [key]
    known = [
        is_mask(x) and not isinstance(x, Positions) and not is_traced(x) and np.ndim(x) > 0
        for x in entries
    ]
    if not any(known):
        return key
    indices: list[Any] = []
    shapes: dict[int, int] = {}
    for entry, is_known in zip(entries, known, strict=True):
        if is_known:
            shapes.update(enumerate(np.shape(entry), len(indices)))
        indices += np.nonzero(entry) if is_known else [entry]
    # The dimension that each entry stands for.
    spare = a.ndim - sum(x is not None and x is not Ellipsis for x in indices)
    dimensions = np.cumsum([0, *(spare if x is Ellipsis else x is not None for x in indices)])
    for number, length in shapes.items() if spare >= 0 else ():
        if not context.guards().equal(a.extents[d := dimensions[number]], length):
            raise OutOfRangeError(f"a mask of length {length} does not match axis {d}")
    return tuple(indices)


def with_all_indices(a: TracedArray, key: Any) -> tuple[tuple[Any, ...], Mask] | None:
    """For `[i[mask], j[mask]]`: all the indices, with 0 for the rest, and the mask."""
    entries = list(key) if isinstance(key, tuple) else [key]
    if not isinstance(first := next(iter(entries), None), Selected):
        return None
    count, mask = len(entries), first.mask.array
    while entries[count - 1] is ... or _is_whole(entries[count - 1]):
        count -= 1
    for number, entry in enumerate(entries[:count]):
        if isinstance(entry, Selected) and entry.ndim == 1 and entry.values.element.is_integer:
            entries[number] = np.where(mask, first._operand(entry), 0)
        elif not scalars.is_number(entry) or is_mask(entry):
            first._refuse()
    return tuple(entries), first.mask._replace(trailing=a.ndim - count)


def _is_whole(entry: Any) -> bool:
    return isinstance(entry, slice) and entry.start is entry.stop is entry.step is None


@implements(method="__getitem__")
def getitem(a: TracedArray, key: Any) -> Any:
    if partial := with_all_indices(a, key):
        return Selected(indexing.getitem(a, partial[0]), partial[1])
    key = with_known_masks_as_indices(a, key)
    if (found := find_mask(a, key)) is None:
        return indexing.getitem(a, key)
    view, mask = found
    if not _is_packed_here():
        return Selected(view.copy("K"), mask)
    if view.ndim == mask.array.ndim == 1:
        [compress] = lowerings(Operation.COMPRESS)
        return compress(view, mask.array)
    whole = [slice(None)] * mask.trailing
    if not mask.array.ndim:
        view, mask = view[(..., None, *whole)], mask._replace(array=mask.array[None])
    return indexing.getitem(view, (..., *_true_indices(mask.array), *whole))


class Selected(np.lib.mixins.NDArrayOperatorsMixin, _Unknowable):
    """What a mask selects. `values` has the mask's dimensions for the one of unknown length."""

    def __init__(self, values: TracedArray, mask: Mask) -> None:
        super().__init__(mask)
        self.values, self.mask = values, mask

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    @property
    def ndim(self) -> int:
        return self.values.ndim - self.mask.array.ndim + 1

    @property
    def size(self) -> Any:
        return np.broadcast_to(self.mask.align(), self.values.shape).sum().item()

    @property
    def shape(self) -> tuple[Any, ...]:
        d, shape = self.ndim - 1 - self.mask.trailing, self.values.shape
        return (*shape[:d], self.mask.array.sum().item(), *shape[d + self.mask.array.ndim :])

    def __getitem__(self, key: Any) -> Selected:
        """Index the other dimensions, if the selected one comes first and is left whole."""
        first, *rest = key if isinstance(key, tuple) and key else (key,)
        is_basic = all(x is None or x is ... or isinstance(x, slice | int) for x in rest)
        # One array of indices stays where it is. More might move to the front.
        is_gather = len(rest) == 1 and not (is_mask(rest[0]) or isinstance(rest[0], Selected))
        is_kept = _is_whole(first) and self.ndim == self.mask.trailing + 1
        if not (is_kept and (is_basic or is_gather)):
            self._refuse()
        rank = self.mask.array.ndim
        values = indexing.getitem(self.values, (*[first] * rank, *rest))
        return Selected(values, self.mask._replace(trailing=values.ndim - rank))

    def astype(self, *args: Any, **kwargs: Any) -> Selected:
        return Selected(self.values.astype(*args, **kwargs), self.mask)

    def copy(self) -> Selected:
        return Selected(self.values.copy(), self.mask)

    def __pow__(self, exponent: Any) -> Any:
        return raised(self, exponent)

    def __getattr__(self, name: str) -> Any:
        function = getattr(np, name) if hasattr(np.ndarray, name) and hasattr(np, name) else None
        if function not in (*_REDUCTIONS, *_ELEMENTWISE):
            self._refuse()
        return functools.partial(function, self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return apply_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: Any) -> Any:
        function = _SYNONYMS.get(function, function)
        if self.dtype.kind == "c" and function not in (np.sum, np.mean, np.where):
            self._refuse()
        if function in _ELEMENTWISE and (function is not np.where or len(args) == 3):
            return self._map(FUNCTIONS[function], args, kwargs)
        if function is np.count_nonzero:
            return np.sum(self != 0, *args[1:], **kwargs)
        if function is np.ptp:
            return np.subtract(np.max(*args, **kwargs), np.min(*args, **kwargs))
        if function is np.linalg.norm and len(args) == 1 and "ord" not in kwargs:
            floats = abs(self) if self.dtype.kind in "fc" else self.astype(float)
            return np.sqrt(np.sum(floats * floats, **kwargs))
        if function is np.dot and all(getattr(x, "ndim", 0) == 1 for x in args) and not kwargs:
            return np.sum(terms := args[0] * args[1], dtype=terms.dtype)
        if (
            function not in (*_REDUCTIONS, np.nansum, np.nanmean, np.nanvar, np.nanstd)
            or len(args) > 2
            or kwargs.keys() - {"axis", "dtype", "ddof", "keepdims", "initial"}
        ):
            self._refuse()
        return self._reduce(function, *args[1:], **kwargs)

    def _operand(self, value: Any) -> Any:
        if value is not None and (value := self.mask.operand(value)) is None:
            self._refuse()
        return value

    def _map(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        if "out" in kwargs:
            self._refuse()
        options = {name: self._operand(value) for name, value in kwargs.items()}
        result = function(*map(self._operand, args), **options)
        if isinstance(result, tuple):
            return tuple(Selected(part, self.mask) for part in result)
        return Selected(result, self.mask)

    def _reduce(self, function: Any, axis: Any = None, **options: Any) -> Any:
        own, extra = self.ndim - 1 - self.mask.trailing, self.mask.array.ndim - 1
        chosen = as_dimensions(axis, self.ndim)
        axes = [d + extra * (d > own) for d in chosen if d != own]
        if own not in chosen:
            lost = 0 if options.get("keepdims") else sum(d > own for d in chosen)
            mask = self.mask._replace(trailing=self.mask.trailing - lost)
            return Selected(function(self.values, tuple(axes), **options), mask)
        if options.get("keepdims") and extra:
            self._refuse()
        if function in (np.max, np.min) and options.get("initial") is None:
            cause = NO_IDENTITY.format(function.__name__)
            if self.values.size == 0:
                raise InvalidValueError(cause)
            require(self.mask.array.any(), cause)
            [options["initial"]] = identity(function.__name__, [self.values.element])
        axes += range(own, own + extra + 1)
        return function(self.values, tuple(axes), where=self.mask.align(), **options)


def apply_ufunc(
    ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    outs = options.pop("out", ())
    first = next(x for x in (*outs, *inputs) if isinstance(x, Selected))
    if method != "__call__" or ufunc.signature or "where" in options:
        first._refuse()
    if ufunc is np.power:
        options["where"] = first.mask.align()  # it must not raise for what the mask leaves out
    if not outs:
        return first._map(functools.partial(ufunc, **options), inputs, {})
    if not all(isinstance(out, Selected) and out.mask.is_same(first.mask) for out in outs):
        first._refuse()
    ufunc(*map(first._operand, inputs), out=tuple(map(first._operand, outs)), **options)
    return outs if ufunc.nout > 1 else outs[0]


implements(np.argwhere)(lambda a: np.stack(_true_indices(np.atleast_1d(a != 0)), 1)[:, : a.ndim])


@implements(np.extract)
def extract(condition: Any, arr: Any) -> Any:
    return compress(as_array(condition).ravel(), arr)


@implements(np.compress)
def compress(condition: Any, a: Any, axis: Any = None) -> Any:
    if (flags := as_array(condition)).ndim != 1:
        raise InvalidValueError("the condition must have one dimension")
    return indexing.take(as_array(a), _true_indices(flags.astype(bool))[0], axis)


def _refuse_by_name(name: str, /, *_: Any, **__: Any) -> NoReturn:
    raise UnsupportedError(
        f"the shape of what np.{name} gives depends on array values; use np.where or a mask, "
        "fill a large enough array in a loop, or call it outside the compiled function"
    )


_NAMES = """
    trim_zeros unique_all unique_counts unique_inverse
    unique_values setxor1d roots
"""
DATA_DEPENDENT = tuple(getattr(np, name) for name in _NAMES.split())
for _function in DATA_DEPENDENT:
    implements(_function)(functools.partial(_refuse_by_name, _function.__name__))
