"""Turns what the user's code passes to NumPy into arrays, nodes, dtypes and dimensions."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from loopcast._symbolic import context, refusals, scalars
from loopcast._symbolic.array import FUNCTIONS, Storage, TracedArray
from loopcast._symbolic.formulas import Computed, Formula, Polynomial
from loopcast._symbolic.limits import elements
from loopcast._symbolic.python_errors import check_truncation
from loopcast._symbolic.run_time import (
    RunTimeNumber,
    check_real,
    converted,
    is_unsigned,
    python_dtype,
    python_int,
    room_in,
)
from loopcast._symbolic.scalars import Scalar
from loopcast._symbolic.window import Window, broadcast_shapes
from loopcast.backends.arrays import is_array, kind_of
from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import C128, I64, U64, DType
from loopcast.codegen.errors import (
    IntegerOverflowError,
    InvalidAxisError,
    InvalidTypeError,
    InvalidValueError,
    NotANumberError,
)
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.layout import Shape, dense_layout
from loopcast.codegen.index import Index, maximum
from loopcast.codegen.ir.nodes import row_major_strides
from loopcast.codegen.operators import Array

# Those that the arrays of a program can have.
NUMPY_DTYPES = frozenset(dtype.numpy for dtype in dtypes.TENSOR_DTYPES)


def is_traced(value: object) -> bool:
    """Whether it is a stand-in, or a sequence that holds one."""
    return any(isinstance(x, TracedArray | Scalar) for x in elements(value))


def as_array(value: Any) -> TracedArray:
    if isinstance(value, TracedArray):
        return value
    if scalars.is_number(value):
        node = number_node(value)
        check_fits(node, dtypes.strong(node.dtype))
        return TracedArray.holding(context.graph().copy(node, dtypes.strong(node.dtype)))
    if is_traced(value):
        stacked: TracedArray = FUNCTIONS[np.stack](value)
        # With nothing to promote, NumPy keeps the byte order.
        is_lone = len(value) == 1 and isinstance(value[0], TracedArray)
        return stacked.in_byte_order(value[0].dtype) if is_lone else stacked
    return _constant_array(value)


def as_returned(array: Any) -> Any:
    """As most of NumPy's functions give it: a 0-d array becomes a scalar."""
    return array if array.ndim else array[()]


def _constant_array(value: Any) -> TracedArray:
    if isinstance(value, refusals.Refused):
        value._refuse()
    check_array_type(value)
    try:
        array = np.array(value, order="C")
    except ValueError as error:
        raise InvalidValueError(str(error)) from None
    if array.dtype == object and not array.ndim:
        raise InvalidTypeError(f"a {type(value).__name__} cannot be an operand; pass an array")
    given, array = array.dtype, array.astype(dtypes.native(array.dtype), copy=False)
    return captured("table", array).in_byte_order(given)


def captured(name: str, array: Array, is_constant: bool = False) -> TracedArray:
    """Make a row-major array an input of the running trace, which keeps it."""
    trace, dtype = context.current(), dtypes.from_numpy(array.dtype)
    shape = tuple(map(Index.of, array.shape))
    graph = trace.scope.outermost.graph
    node = graph.input(name, dtype, shape, row_major_strides(shape), dense_layout(shape))
    node.is_constant = is_constant
    return TracedArray(Storage(trace, node, array), Window.whole(shape, node.strides), False)


def check_array_type(value: object) -> None:
    if is_array(value):
        kind_of(value).check(value)


def number_node(number: Any, beside: DType | None = None) -> g.Node:
    """`beside` is the dtype that it meets, which may be the only one that holds a Python int."""
    if is_unsigned(number) and beside is not None and (beside is U64 or beside.is_inexact):
        return converted(number, beside).read()
    if isinstance(number, Scalar):
        return number.node()
    dtype = scalars.dtype_of(number)
    plain = number.item() if isinstance(number, np.generic) else number
    return context.graph().constant(plain, dtype)


def broadcast_nodes(*values: Any) -> list[g.Node]:
    """The operands of an elementwise operation: each has the common shape, or is a scalar."""
    arrays = [None if scalars.is_number(value) else as_array(value) for value in values]
    shapes = [() if array is None else array.extents for array in arrays]
    shape = broadcast_shapes(shapes, context.scope())
    beside = next((array.element for array in arrays if array is not None), None)
    return [
        number_node(value, beside) if array is None else array.read(shape if array.extents else ())
        for value, array in zip(values, arrays, strict=True)
    ]


def filling(value: Any, shape: Shape, dtype: DType) -> g.Node:
    """What assigning `value` to an array of this shape and dtype would put there."""
    graph = context.graph()
    for number in elements(value):
        check_real(number, dtype)
    if dtype.is_integer:
        _check_storable(value, dtype)
    if scalars.is_number(value):
        check_fits(node := number_node(value, dtype), dtype)
        return graph.spread(graph.cast(node, dtype), shape)
    array = as_array(value)
    extra = array.ndim - len(shape)
    if extra > 0 and all(context.guards().equal(size, 1) for size in array.extents[:extra]):
        array = array.viewed(array.window.rearranged(range(extra, array.ndim)))
    return array.read(shape)


def storing_error(number: Any, dtype: DType) -> type[Exception] | None:
    """What NumPy raises when the number is assigned to an element."""
    try:
        with np.errstate(all="ignore"):
            np.empty(1, dtype.numpy)[0] = number
    except (OverflowError, ValueError) as error:
        return type(error)
    return None


def _check_storable(value: Any, dtype: DType) -> None:
    """NumPy casts arrays as best it can, but refuses a NaN or a huge number given on its own."""
    if isinstance(value, list | tuple):
        for item in elements(value):
            _check_storable(item, dtype)
    elif isinstance(value, RunTimeNumber):
        if python_dtype(value) is dtypes.WEAK_FLOAT:
            check_truncation(value.as_array(), dtype)
        else:
            check_fits(number_node(value, dtype), dtype)
    elif scalars.is_number(value) and not scalars.is_complex(value):
        if isinstance(value, Scalar):
            _guard_range(value, dtype)
        if failed := storing_error(getattr(value, "example", value), dtype):
            kind = NotANumberError if failed is ValueError else IntegerOverflowError
            raise kind(f"{value!r} is out of bounds for {dtype.numpy}; use a dtype that holds it")


def _guard_range(number: Scalar, dtype: DType) -> None:
    """Keep to the calls in which the number is below, inside or above the dtype, as it is now."""
    own, formula, guards = scalars.dtype_of(number.example), number.evaluate, context.guards()
    if own.is_float and not own.weak:
        formula = Computed(float, (formula,))  # or else the limits would be rounded to its dtype
    if not own.is_bool and guards.compare(operator.gt, formula, dtype.lowest - 1):
        guards.compare(operator.lt, formula, dtype.highest + 1)


def _formula_of(node: g.Node) -> Formula | None:
    """How each call computes a scalar, if it does so before the program runs."""
    trace = context.current()
    if isinstance(node, g.Indices) and not node.shape and trace.guards.is_known(node.index):
        return Polynomial(node.index)
    return trace.parameters.get(node)


def surely(comparison: Callable[[Any, Any], Any], node: g.Node, number: float) -> bool:
    """Whether a node is a number that the host knows, and compares so with a constant."""
    if isinstance(node, g.Constant):
        return bool(comparison(node.value, number))
    formula = _formula_of(node)
    return formula is not None and context.guards().compare(comparison, formula, number)


def python_int_outside(node: g.Node, dtype: DType) -> int:
    """1 for a Python int above an integer dtype's range, -1 for one below it, and otherwise 0."""
    if node.dtype is not dtypes.WEAK_INT or not dtype.is_integer:
        return 0
    return surely(operator.gt, node, dtype.highest) - surely(operator.lt, node, dtype.lowest)


def may_not_fit(node: g.Node, dtype: DType) -> bool:
    """Whether it is a Python int that only the running program has, and may be cut short."""
    if node.dtype is not dtypes.WEAK_INT or not dtype.is_integer or dtype is dtypes.I64:
        return False
    return not isinstance(node, g.Constant) and _formula_of(node) is None


def check_fits(node: g.Node, dtype: DType) -> None:
    if python_int_outside(node, dtype):
        formula = _formula_of(node)
        number = context.guards().pin_formula(formula) if formula else cast(g.Constant, node).value
        cause = f"Python integer {number} out of bounds for {dtype.numpy}"
        raise IntegerOverflowError(f"{cause}; use a wider dtype")
    if not may_not_fit(node, dtype):
        return
    guards, graph = context.guards(), context.graph()
    index = node.index if isinstance(node, g.Indices) and not node.shape else None
    if index and (guards.span(index).fits(dtype) or guards.proves(room_in(dtype, index))):
        return
    number = TracedArray.holding(graph.copy(node, dtypes.I64))
    check_truncation(number, dtype)


def require(truth: TracedArray, cause: str) -> None:
    """Stop the program with a ValueError unless a scalar is true."""
    scope = context.scope()
    scope.require(scope.index_of(truth.read()) - 1, cause)


def common_dtype(*values: Any) -> np.dtype[Any]:
    """Of arrays and numbers. A Python number decides only the kind."""

    def described(value: Any) -> Any:
        if scalars.is_number(value):
            return getattr(value, "example", value)
        return value.dtype if isinstance(value, np.ndarray) else as_array(value).dtype

    return np.result_type(*map(described, values))


def is_weak(value: Any) -> bool:
    """Whether it is a Python int, float or complex."""
    return type(value.example if isinstance(value, Scalar) else value) in (int, float, complex)


def joining(value: Any, dtype: Any, checks_ints: bool) -> TracedArray:
    """An array, or a Python number in the dtype that it takes beside others."""
    if not is_weak(value):
        return as_array(value)
    node, element = number_node(value), as_dtype(dtype)
    if checks_ints:
        check_fits(node, element)
    return as_array(value).astype(element.numpy)  # type: ignore[no-any-return]


def as_dtype(dtype: Any) -> DType:
    try:
        return dtypes.from_numpy(np.dtype(dtype))
    except InvalidTypeError:
        raise
    except TypeError as error:
        raise InvalidTypeError(str(error)) from None


def optional_dtype(dtype: Any) -> DType | None:
    """The `dtype=` of a ufunc or a reduction."""
    if dtype is None:
        return None
    element = as_dtype(dtype)
    if not np.dtype(dtype).isnative:
        raise InvalidTypeError(f"dtype= cannot choose a byte order; give {element.numpy}")
    return element


def as_indices(sizes: Any, role: str) -> Shape:
    is_sequence = isinstance(sizes, list | tuple | range) or getattr(sizes, "ndim", 0) > 0
    return tuple(scalars.as_index(size, role) for size in (sizes if is_sequence else [sizes]))


def as_shape(shape: Any) -> Shape:
    guards, sizes = context.guards(), as_indices(shape, "a size")
    cause = "negative dimensions are not allowed"
    for size in sizes:
        if not guards.is_known(size):
            context.scope().require(size, cause)
        elif not guards.at_least(size, 0):
            raise InvalidValueError(cause)
    sizes = tuple(map(guards.dimension, sizes))
    room = Index.of(int(I64.highest) // C128.size)
    if any(guards.extremes.highest(size) is None for size in sizes):
        for size in sizes:  # so that no count of its bytes wraps round
            context.scope().require(room - size, "array is too big")
            room //= maximum(size, 1)
    return sizes


def as_dimension(axis: Any, rank: int) -> int:
    number = operator.index(context.guards().pin(scalars.as_index(axis, "an axis")))
    if not -rank <= number < rank:
        raise InvalidAxisError(f"axis {number} is out of bounds for array of dimension {rank}")
    return number % rank


def choose_dimension(a: Any, axis: Any) -> tuple[TracedArray, int]:
    """The array and the dimension to work along. With no axis, or no dimension, it is flattened."""
    array = as_array(a)
    array = array.ravel() if axis is None or not array.ndim else array
    return array, as_dimension(0 if axis is None else axis, array.ndim)


def as_dimensions(axes: Any, rank: int) -> list[int]:
    """None is all of them."""
    if axes is None:
        return list(range(rank))
    found = [as_dimension(python_int(axis), rank) for axis in as_indices(axes, "an axis")]
    if len(set(found)) != len(found):
        raise InvalidValueError("an axis is repeated")
    return found
