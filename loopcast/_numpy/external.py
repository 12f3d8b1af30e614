"""Pure functions that have no lowering, and are called in their library between compiled regions.

Each is tried on made-up arrays of the call's shapes, to learn what it gives. A length of a result
that equals a symbolic one of the arguments is taken to follow it, and a guard tries the function
again for each new set of sizes, so a wrong guess costs only another trace.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from loopcast._numpy.elementwise import deliver
from loopcast._symbolic import context, refusals
from loopcast._symbolic.array import TracedArray, implements, numpy_name
from loopcast._symbolic.formulas import Polynomial, Trial, find_symbols
from loopcast._symbolic.guards import Bindings
from loopcast._symbolic.limits import elements
from loopcast._symbolic.operands import is_traced
from loopcast._symbolic.run_time import RunTimeNumber
from loopcast._symbolic.scalars import Scalar, Size
from loopcast.codegen import dtypes, errors
from loopcast.codegen.errors import InvalidTypeError, LoopcastError, UnsupportedError
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.layout import Shape, following, memory_order
from loopcast.codegen.index import ZERO, Index, product
from loopcast.codegen.operators import Array

# Each changes nothing and gives new arrays, whose shapes and dtypes do not depend on values. The
# exceptions stop the call: the last three for a deficient rank or complex results, and bins="auto".
_NAMES = """
    lexsort isin unwrap i0
    nanmedian nanpercentile nanquantile
    histogram2d histogramdd histogram_bin_edges
    polyfit polyder polyint polyadd polysub vander insert delete resize packbits unpackbits
    ravel_multi_index geomspace logspace array_equiv
    linalg.pinv linalg.qr
    linalg.eigh linalg.eigvalsh linalg.svd linalg.svdvals linalg.matrix_rank linalg.cond
    linalg.tensorsolve linalg.tensorinv linalg.lstsq linalg.eig linalg.eigvals
"""
EXTERNAL = tuple(operator.attrgetter(name)(np) for name in _NAMES.split())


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


class _Outcome(NamedTuple):
    result: Any
    # Its arrays and numbers, and for each the number of the operand that it is, if any.
    parts: list[Array]
    aliases: list[int | None]


class _Invocation:
    """A call with a gap for each stand-in. It keeps none of them, since it outlives the trace."""

    def __init__(
        self, function: Callable[..., Any], name: str, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        given = list(elements(tree := [list(args), list(kwargs.values())]))
        self._function, self.name, self._keywords = function, name, list(kwargs)
        self._constants = [None if is_traced(x) else _snapshot(x) for x in given]
        self._template = _fill(tree, iter(self._constants))
        self._gaps = {n: _converter_for(x) for n, x in enumerate(given) if is_traced(x)}
        # Those of the outcome that the trace has seen.
        self.aliases: list[int | None] = []

    def run(self, values: Sequence[Any]) -> _Outcome:
        given = list(self._constants)
        for (number, convert), value in zip(self._gaps.items(), values, strict=True):
            given[number] = convert(np.asarray(value) if isinstance(value, np.ndarray) else value)
        args, options = _fill(self._template, iter(given))
        try:
            with np.errstate(all="ignore"), context.paused():
                result = self._function(*args, **dict(zip(self._keywords, options, strict=True)))
        except tuple(_OUR_ERRORS) as error:
            if "read-only" in str(error):
                raise _refusal(f"{self.name} needs to write to an argument") from None
            ours = next(ours for kind, ours in _OUR_ERRORS.items() if isinstance(error, kind))
            raise ours(f"{self.name}: {error}") from None
        parts, operands = list(self._parts(result)), [given[number] for number in self._gaps]
        aliases = [self._alias(part, operands) for part in parts]
        fresh = (part for part in parts if part.flags.writeable)
        if any(itertools.starmap(np.shares_memory, itertools.combinations(fresh, 2))):
            raise _refusal(f"{self.name} gives arrays that share memory")
        return _Outcome(result, parts, aliases)

    def _parts(self, result: Any) -> Iterator[Array]:
        kind = type(result)
        if kind in (np.ndarray, bool, int, float) or isinstance(result, np.generic):
            yield np.asarray(result)
        elif kind in (list, tuple) or (isinstance(result, tuple) and hasattr(kind, "_make")):
            for item in result:
                yield from self._parts(item)
        else:
            raise _refusal(f"{self.name} gives a {kind.__name__}, which is no array or number")

    def _alias(self, part: Array, operands: Sequence[Any]) -> int | None:
        arrays = {n: x for n, x in enumerate(operands) if isinstance(x, np.ndarray)}
        if not (shown := [n for n, x in arrays.items() if np.may_share_memory(part, x)]):
            return None
        for number in shown:
            if part.__array_interface__ == arrays[number].__array_interface__:
                return number
        raise _refusal(f"{self.name} gives a view of an argument")

    def __call__(self, *values: Any) -> list[Array]:
        _, parts, aliases = self.run(values)
        if aliases != self.aliases:
            raise _refusal(f"which arrays {self.name} gives here depends on array values")
        return [x if x.dtype.isnative else x.astype(dtypes.native(x.dtype)) for x in parts]


def _converter_for(stand_in: TracedArray | Scalar) -> Callable[[Any], Any]:
    """What turns its value into the kind of object that the uncompiled code would pass."""
    if isinstance(stand_in, RunTimeNumber):
        return np.ndarray.item
    if isinstance(stand_in, TracedArray) and not stand_in.dtype.isnative:
        return operator.methodcaller("astype", stand_in.dtype)
    is_scalar = isinstance(stand_in, TracedArray) and stand_in.is_scalar
    return operator.itemgetter(()) if is_scalar else _read_only


def _snapshot(value: Any) -> Any:
    if isinstance(value, refusals.Refused):
        value._refuse()
    return _read_only(value.copy("K")) if isinstance(value, np.ndarray) else value


def _read_only(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


def _make_up(node: g.Node, bindings: Bindings, number: float | None) -> Array:
    """A number everywhere, or else 0, 1, 2 and so on. Matrices are diagonal, so can be inverted.

    A fraction stands for rising numbers below it, with none left 0.
    """
    shape = [size.evaluate(bindings.__getitem__) for size in node.shape]
    order = memory_order([node.layout])
    array = np.zeros([shape[d] for d in order], node.dtype.numpy).transpose(np.argsort(order))
    if isinstance(number, float) and node.dtype.is_float:
        array[...] = np.linspace(number / 2, number, array.size).reshape(shape)
    elif array.ndim == 1 and number is None:
        array[...] = np.arange(array.size)
    else:
        diagonal = (np.arange(min(shape[-2:])),) * 2 if array.ndim > 1 else ()
        array[(..., *diagonal)] = number != 0
    return array


def _try(call: _Invocation, operands: Sequence[g.Node | Scalar], bindings: Bindings) -> _Outcome:
    """Make the call on made-up arrays. One may hold indices or fractions, so not all suit it."""
    failures = []
    for number in (None, 1, 0, 0.5):
        with warnings.catch_warnings(action="ignore"):
            arrays = {x: _make_up(x, bindings, number) for x in operands if isinstance(x, g.Node)}
            values = [
                x.evaluate(bindings) if isinstance(x, Scalar) else arrays[x] for x in operands
            ]
            before = [(array, array.copy("K")) for array in arrays.values()]
            try:
                outcome = call.run(values)
            except (IndexError, ValueError, ZeroDivisionError) as error:
                failures.append(error)
                continue
        # Wrappers of BLAS write to an array even if it is read-only.
        if not all(itertools.starmap(np.array_equal, before)):
            raise _refusal(f"{call.name} writes to an argument")
        return outcome
    raise failures[1]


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
    is_whole = node is array.storage.node and not isinstance(node, g.Constant)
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
    trace.scope.require_host(name)
    trace.may_raise(LinAlgError)
    out = kwargs.pop("out", None)
    given, options = _without_overwriting(function, args, kwargs)
    call = _Invocation(function, name, given, options)
    stand_ins = [x for x in elements([given, *options.values()]) if is_traced(x)]
    operands = list(map(_operand, stand_ins))
    if not all(trace.guards.is_known(*x.shape) for x in operands if isinstance(x, g.Node)):
        raise UnsupportedError(f"{name} cannot take an array whose shape depends on array values")

    example, parts, call.aliases = _try(call, operands, trace.guards.example)
    lengths = _lengths(operands) | {0: ZERO}
    shapes = [tuple(lengths.get(n, Index.of(n)) for n in part.shape) for part in parts]
    _guard_results(call, operands, parts, shapes)
    try:
        results = [
            (dtypes.from_numpy(x.dtype), shape, following(shape, [tuple(map(abs, x.strides))]))
            for x, shape in zip(parts, shapes, strict=True)
        ]
    except InvalidTypeError as error:
        raise UnsupportedError(f"the result of {name}: {error.cause}") from None
    arguments = [x.node() if isinstance(x, Scalar) else x for x in operands]
    nodes = trace.graph.external(name, call, arguments, results)
    if out is not None:
        return deliver(nodes[0], out)
    each = zip(nodes, elements(example), call.aliases, strict=True)
    return _fill(example, (_like(node, x) if n is None else stand_ins[n] for node, x, n in each))


def _guard_results(
    call: _Invocation,
    operands: Sequence[g.Node | Scalar],
    parts: Sequence[Array],
    shapes: Sequence[Shape],
) -> None:
    """Keep the trace to the calls in which the function gives results like these."""
    guards, kinds = context.guards(), [(part.dtype, part.size > 0) for part in parts]

    def is_as_expected(bindings: Bindings) -> bool:
        if bindings is guards.example:
            return True
        try:
            _, found, aliases = _try(call, operands, bindings)
        except LoopcastError:
            return False  # tracing the call raises this again, from the user's line
        sizes = [tuple(size.evaluate(bindings.__getitem__) for size in shape) for shape in shapes]
        is_alike = [(x.dtype, x.size > 0) for x in found] == kinds and aliases == call.aliases
        return is_alike and [x.shape for x in found] == sizes

    read = [[x.evaluate] if isinstance(x, Scalar) else map(Polynomial, x.shape) for x in operands]
    guards.add(Trial(call.name, find_symbols(f for each in read for f in each), is_as_expected))


def _like(node: g.Node, example: Any) -> Any:
    array = TracedArray.holding(node, not isinstance(example, np.ndarray))
    is_numpys = isinstance(example, np.ndarray | np.generic)
    return array.in_byte_order(example.dtype) if is_numpys else RunTimeNumber(array)


def is_small_in_loop(size: Index, large: int) -> bool:
    """Whether a library kernel should do the work: a call would hand the loop over to Python.

    Nor can a call take a size that only the running program has.
    """
    scope, guards = context.scope(), context.guards()
    if not guards.is_known(size):
        return True
    return (
        scope.parent is not None and guards.at_least(size, 1) and not guards.at_least(size, large)
    )


def in_numpy(function: Callable[..., Any]) -> Callable[..., Any]:
    return functools.partial(call_numpy, function, numpy_name(function))


for _function in EXTERNAL:
    implements(_function)(in_numpy(_function))
