"""Pure functions that have no lowering, and are called in their library between compiled regions.

`foresight` says what NumPy's usual ones give. For any other, the trace's path ends at the call. If
the program gets there, it makes the real call, is undone, and is traced again with that lesson.
A learnt length that equals a symbolic one of the arguments is taken to follow it. Every result is
compared with what was expected, so a wrong guess costs only another trace.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from loopcast._numpy.elementwise import deliver
from loopcast._numpy.foresight import FALLIBLE, RULES, Part, foresee
from loopcast._numpy.gradient_rules import with_its_rule
from loopcast._symbolic import context, refusals
from loopcast._symbolic.array import TracedArray, implements, numpy_name
from loopcast._symbolic.limits import elements
from loopcast._symbolic.operands import is_traced
from loopcast._symbolic.run_time import RunTimeNumber
from loopcast._symbolic.scalars import Scalar, Size
from loopcast.codegen import dtypes, errors
from loopcast.codegen.errors import InvalidTypeError, LoopcastError, UnsupportedError
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.layout import following
from loopcast.codegen.index import ZERO, Index, product
from loopcast.codegen.operators import Array

# Each changes nothing, and gives arrays and numbers.
_NAMES = """
    lexsort unwrap i0 histogram2d histogramdd histogram_bin_edges
    polyder polyint polyadd polysub vander insert resize packbits unpackbits
    ravel_multi_index geomspace logspace array_equiv
    linalg.qr linalg.eigh linalg.svd linalg.cond linalg.eig linalg.eigvals
    linalg.tensorsolve linalg.tensorinv
"""
EXTERNAL = (
    *(operator.attrgetter(name)(np) for name in _NAMES.split()),
    *(function for function in RULES if getattr(function, "__module__", "") == "numpy.fft"),
)

# What real calls have given, as `foresee` would say it, by the call and by its kind.
Lessons = dict[Hashable, Any]


class UnlearntError(RuntimeError):
    """Ends a trace's path at a call whose results are not known yet."""


class UndoneError(Exception):
    """Stops a program whose run is not to count."""


class UnforeseenError(UndoneError):
    """A running program has met results for which it was not traced."""

    def __init__(self, name: str = "", keys: Sequence[Hashable] = (), results: Any = None) -> None:
        self.name, self.keys, self.results = name, keys, results
        self.position: errors.Position | None = None

    def as_refusal(self) -> UnsupportedError:
        error = _refusal(f"what {self.name} gives here has a shape or dtype that depends on values")
        error.position = self.position
        return error

    def teach(self, lessons: Lessons) -> None:
        if self.keys and lessons.get(self.keys[0], self.results) != self.results:
            raise self.as_refusal() from None
        lessons.update(dict.fromkeys(self.keys, self.results))


class LinAlgError(LoopcastError, np.linalg.LinAlgError):
    """A matrix is singular, or does not suit the operation in some other way."""


_OUR_ERRORS: dict[type[Exception], type[LoopcastError]] = {
    np.linalg.LinAlgError: LinAlgError,
    np.exceptions.AxisError: errors.InvalidAxisError,
    IndexError: errors.OutOfRangeError,
    OverflowError: errors.IntegerOverflowError,
    ZeroDivisionError: errors.DivisionByZeroError,
    ValueError: errors.InvalidValueError,
    TypeError: InvalidTypeError,
}


def _fill(template: Any, values: Iterator[Any]) -> Any:
    """Nested sequences like the template, with the next value for each of its elements."""
    if not isinstance(template, list | tuple):
        return next(values)
    kind = type(template)
    return getattr(kind, "_make", kind)([_fill(item, values) for item in template])


def _refusal(cause: str) -> UnsupportedError:
    return UnsupportedError(f"{cause}; call it outside the compiled function")


class ExternalCall:
    """A call with a gap for each stand-in. It keeps none of them, since it outlives the trace."""

    def __init__(
        self, function: Callable[..., Any], name: str, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        given = list(elements(tree := [*args, *kwargs.values()]))
        self._function, self.name, self._keywords = function, name, list(kwargs)
        self._constants = [None if is_traced(x) else _snapshot(x) for x in given]
        is_flat = not any(isinstance(x, list | tuple) for x in tree)
        self._template = None if is_flat else _fill(tree, iter(self._constants))
        self._gaps = {n: _converter_for(x) for n, x in enumerate(given) if is_traced(x)}
        kinds = (x.dtype if isinstance(x, TracedArray) else None for x in given)
        self._site = name, context.current().locate(), *kwargs, *kinds
        # What the trace expects, and whether that is stated and not merely likely.
        self.parts: list[Part] | None = None
        self.is_sure = False

    def keys(self, operands: Sequence[Any]) -> list[Hashable]:
        """Of this very call and of those like it, given each array's shape and each number."""
        constants = map(_identify, (self._function, *self._constants))
        shapes = (x for x in operands if isinstance(x, tuple))
        return [(self._site, *constants, *map(repr, operands)), (self._site, *shapes)]

    def __call__(self, values: Sequence[Any], shapes: Sequence[tuple[int, ...]]) -> list[Array]:
        result = self._apply(values) if self.is_sure else self._watch(values)
        arrays = [result] if type(result) is np.ndarray else [*self._arrays(result)]
        aliases = [None] * len(arrays) if self.is_sure else self._aliases(arrays, values)
        if self.parts is None or len(arrays) != len(shapes):
            raise self._unforeseen(values, result, aliases)
        for n, part in enumerate(self.parts):
            if (arrays[n].dtype, arrays[n].shape, aliases[n]) != (
                part.dtype,
                shapes[n],
                part.alias,
            ):
                raise self._unforeseen(values, result, aliases)
            if not part.dtype.isnative:
                arrays[n] = arrays[n].astype(dtypes.native(part.dtype))
        return arrays

    def _apply(self, values: Sequence[Any]) -> Any:
        given = self._constants.copy()
        for (number, convert), value in zip(self._gaps.items(), values, strict=True):
            given[number] = convert(value)
        given = given if self._template is None else _fill(self._template, iter(given))
        count = len(given) - len(self._keywords)
        try:
            options = (
                dict(zip(self._keywords, given[count:], strict=True)) if self._keywords else {}
            )
            return self._function(*given[:count], **options)
        except tuple(_OUR_ERRORS) as error:
            if "read-only" in str(error):
                raise _refusal(f"{self.name} needs to write to an argument") from None
            ours = next(ours for kind, ours in _OUR_ERRORS.items() if isinstance(error, kind))
            raise ours(f"{self.name}: {error}") from None

    def _watch(self, values: Sequence[Any]) -> Any:
        """Make a call that may try to write. Wrappers of BLAS do so even to a read-only array."""
        arrays = (x for x in values if isinstance(x, np.ndarray))
        before = [(x, x.copy()) for x in arrays] if self.parts is None else ()
        result = self._apply([*map(_read_only, values)])
        for array, old in before:
            if array.tobytes() != old.tobytes():
                with contextlib.suppress(ValueError):
                    array[...] = old
                raise _refusal(f"{self.name} writes to an argument")
        return result

    def _arrays(self, result: Any) -> Iterator[Array]:
        kind = type(result)
        if kind in (np.ndarray, bool, int, float, complex) or isinstance(result, np.generic):
            yield np.asarray(result)
        elif kind in (list, tuple) or (isinstance(result, tuple) and hasattr(kind, "_make")):
            for item in result:
                yield from self._arrays(item)
        else:
            raise _refusal(f"{self.name} gives a {kind.__name__}, which is no array or number")

    def _aliases(self, arrays: Sequence[Array], values: Sequence[Any]) -> Sequence[int | None]:
        """For each result, the number of the operand that it is, if any."""
        fresh = (array for array in arrays if array.flags.writeable)
        if len(arrays) > 1 and any(
            itertools.starmap(np.shares_memory, itertools.combinations(fresh, 2))
        ):
            raise _refusal(f"{self.name} gives arrays that share memory")
        return [None if x.flags.owndata else self._alias(x, values) for x in arrays]

    def _alias(self, part: Array, values: Sequence[Any]) -> int | None:
        operands = {n: _read_only(x) for n, x in enumerate(values) if isinstance(x, np.ndarray)}
        if not (shown := [n for n, x in operands.items() if np.may_share_memory(part, x)]):
            return None
        for number in shown:
            if part.__array_interface__ == operands[number].__array_interface__:
                return number
        raise _refusal(f"{self.name} gives a view of an argument")

    def _unforeseen(self, values: Sequence[Any], result: Any, aliases: Any) -> UnforeseenError:
        parts = (
            Part(x.dtype, x.shape, [tuple(map(abs, x.strides))], type(given), alias)
            for x, given, alias in zip(self._arrays(result), elements(result), aliases, strict=True)
        )
        operands = [x.shape if isinstance(x, np.ndarray) else _plain(x) for x in values]
        return UnforeseenError(self.name, self.keys(operands), _fill(result, parts))


def _identify(constant: Any) -> Hashable:
    if isinstance(constant, np.ndarray):
        return constant.dtype, constant.shape, hash(constant.tobytes())
    is_plain = np.isscalar(constant) or isinstance(constant, np.dtype | slice | range)
    return repr(constant) if is_plain else id(getattr(constant, "__self__", constant))


def _plain(number: Any) -> Any:
    return number.item() if isinstance(number, np.generic) else number


def _converter_for(stand_in: TracedArray | Scalar) -> Callable[[Any], Any]:
    """What turns its value into the kind of object that the uncompiled code would pass."""
    if isinstance(stand_in, RunTimeNumber):
        return np.ndarray.item
    if isinstance(stand_in, TracedArray) and not stand_in.dtype.isnative:
        return functools.partial(np.asarray, dtype=stand_in.dtype)
    if isinstance(stand_in, Scalar):
        return lambda number: number
    return operator.itemgetter(()) if stand_in.is_scalar else np.asarray


def _snapshot(value: Any) -> Any:
    if isinstance(value, refusals.Refused):
        value._refuse()
    return _read_only(value.copy("K")) if isinstance(value, np.ndarray) else value


def _read_only(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


def _without_overwriting(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Turn off each `overwrite_` option, which allows a change to an argument and promises none."""
    given = list(args)
    with contextlib.suppress(TypeError, ValueError):  # it has no signature
        for number, name in enumerate(list(inspect.signature(function).parameters)[: len(args)]):
            given[number] = not name.startswith("overwrite_") and args[number]
    return given, {k: not k.startswith("overwrite_") and x for k, x in kwargs.items()}


def _operand(stand_in: TracedArray | Scalar) -> g.Node | Scalar:
    """A number that the host has, or else a node that can be stored."""
    array = stand_in.as_array() if isinstance(stand_in, RunTimeNumber) else stand_in
    if isinstance(array, Scalar):
        return array
    node = array.read()
    is_whole = node is array.storage.node and not g.is_number(node)
    return node if is_whole else context.graph().copy(node, node.dtype)


def _lengths(operands: Sequence[g.Node | Scalar]) -> dict[int, Index]:
    """The symbolic lengths that a result may have, by their values in this call."""
    shapes = [x.shape for x in operands if isinstance(x, g.Node)]
    found = [size for shape in shapes for size in shape]
    found += [x.index for x in operands if isinstance(x, Size)]
    found += [*map(product, shapes), *(size + step for size in found for step in (1, -1))]
    guards = context.guards()
    return {guards.hint(size): size for size in reversed(found) if size.constant is None}


def call_numpy(function: Callable[..., Any], name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Have the program call a pure function, of any library, that gives arrays and numbers."""
    trace = context.current()
    trace.scope.require_host(name, "is called in NumPy")
    trace.may_raise(LinAlgError)
    again = functools.partial(call_numpy, function, name)
    if trace.derivatives and (ruled := with_its_rule(function, name, again, args, kwargs)):
        return _fill(ruled[0], iter(ruled[1]))
    out = kwargs.pop("out", None)
    given, options = _without_overwriting(function, args, kwargs)
    call = ExternalCall(function, name, given, options)
    stand_ins = [x for x in elements([given, *options.values()]) if is_traced(x)]
    operands = list(map(_operand, stand_ins))
    expected = _recall(call, operands, foresee(function, given, options))
    call.is_sure &= function not in FALLIBLE
    arguments = [x.node() if isinstance(x, Scalar) else x for x in operands]
    if expected is None:
        trace.graph.external(name, call, arguments, [])
        trace.has_unlearnt_calls = True
        raise UnlearntError(name)
    call.parts = [replace(part, dtype=np.dtype(part.dtype)) for part in elements(expected)]
    try:
        results = [
            (dtypes.from_numpy(x.dtype), shape, following(shape, x.layouts))
            for x in call.parts
            for shape in [tuple(map(Index.of, x.shape))]
        ]
    except InvalidTypeError as error:
        raise UnsupportedError(f"the result of {name}: {error.cause}") from None
    nodes = trace.graph.external(name, call, arguments, results)
    if out is not None:
        return deliver(nodes[0], out)
    each = zip(nodes, call.parts, strict=True)
    return _fill(
        expected, (_like(n, x) if x.alias is None else stand_ins[x.alias] for n, x in each)
    )


def _recall(call: ExternalCall, operands: Sequence[g.Node | Scalar], foreseen: Any) -> Any:
    """What this very call has given, or else what its rule says, or what one like it has given."""
    trace, guards = context.current(), context.guards()
    lessons: Lessons | None = trace.state and trace.state.invocation.lessons
    is_known = all(guards.is_known(*x.shape) for x in operands if isinstance(x, g.Node))
    own, alike = call.keys(
        [
            _plain(x.example) if isinstance(x, Scalar) else (*map(guards.hint, x.shape),)
            for x in operands
        ]
    )
    if foreseen is not None and not (is_known and own in (lessons or ())):
        call.is_sure = True
        return foreseen
    if not is_known:
        raise UnsupportedError(
            f"{call.name} cannot take an array whose shape depends on array values"
        )
    if lessons is None:
        raise UnsupportedError(
            f"what {call.name} gives is learnt from a real call, so a signature will not do; "
            "pass arrays to the function, or to its lower method"
        )
    if (learnt := lessons.get(own, lessons.get(alike))) is None:
        return None
    lengths = _lengths(operands) | {0: ZERO}
    parts = (replace(x, shape=[lengths.get(n, n) for n in x.shape]) for x in elements(learnt))
    return _fill(learnt, parts)


def _like(node: g.Node, part: Part) -> Any:
    array = TracedArray.holding(node, part.kind is not np.ndarray)
    is_numpys = issubclass(part.kind, np.ndarray | np.generic)
    return array.in_byte_order(part.dtype) if is_numpys else RunTimeNumber(array)


def is_small_in_loop(size: Index, large: int) -> bool:
    """Whether a library kernel should do the work: a call would hand the loop over to Python.

    A size that only the running program has is taken to be small. So is any in a function that
    calls itself, which cannot be handed over.
    """
    guards, interpreter = context.guards(), context.current().interpreter
    if interpreter is not None and interpreter.control.around.recursions and size != 0:
        return True
    return context.scope().is_in_body and (
        not guards.is_known(size) or (guards.at_least(size, 1) and not guards.at_least(size, large))
    )


def in_numpy(function: Callable[..., Any]) -> Callable[..., Any]:
    return functools.partial(call_numpy, function, numpy_name(function))


for _function in EXTERNAL:
    implements(_function)(in_numpy(_function))
