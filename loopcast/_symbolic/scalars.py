"""Stand-ins for the numbers that differ from call to call.

Arithmetic on them is repeated, by Python, for each call. Whatever needs the number itself gets
it, and the trace then serves only the calls that have the same one.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from loopcast._symbolic import bytecode, context, limits
from loopcast._symbolic.array import METHODS
from loopcast._symbolic.formulas import (
    Computed,
    Formula,
    HasType,
    Polynomial,
    Symbolic,
    outgrows_int64,
)
from loopcast._symbolic.operators import COMPARISONS, UNARY
from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import I64, DType
from loopcast.codegen.errors import InvalidTypeError
from loopcast.codegen.graph.nodes import Node
from loopcast.codegen.index import Index, atom_count

NUMBERS = (int, float, complex, np.generic)
COMPLEX_TYPES = (complex, np.complex64, np.complex128)
# A longer size is left to Python, or else `n = n // 2 + n % 7` would double at each step.
_MOST_ATOMS = 64


class Scalar:
    """A Python number or a NumPy scalar."""

    # Whether the call's arguments decide it. See `run_time` for the others.
    is_known = True

    def __init__(self, evaluate: Formula, name: str = "") -> None:
        self._trace = context.current()
        self._node: Node | None = None
        self.evaluate, self.name = evaluate, name
        if name and isinstance(evaluate, Symbolic):
            evaluate.symbol.name = name  # for the text of the guards
        self.example = evaluate(self._trace.guards.example)

    def pin(self) -> Any:
        context.current(self._trace).guards.pin_formula(self.evaluate)
        return self.example

    def node(self) -> Node:
        trace = context.current(self._trace)
        if type(self.example) in COMPLEX_TYPES:
            whole = trace.graph.apply("complex", self.real.node(), self.imag.node())
            return trace.graph.cast(whole, dtype_of(self.example))
        is_int = isinstance(self.example, int)
        if is_int and trace.guards.ask(Computed(outgrows_int64, (self.evaluate,))):
            return trace.graph.constant(self.pin())
        if self._node is None:
            graph = trace.scope.outermost.graph
            self._node = graph.parameter(self.name or "scalar", dtype_of(self.example))
            trace.parameters[self._node] = self.evaluate
        return self._node

    @property
    def real(self) -> Any:
        return computed(np.real, self)

    @property
    def imag(self) -> Any:
        return computed(np.imag, self)

    def conjugate(self) -> Any:
        return computed(_conjugate, self)

    def real_type(self) -> type:
        return type(self.example)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # For `case float():`. NumPy and loopcast have to see the stand-in.
        return self.real_type() if bytecode.is_asking_for_class(sys._getframe(1)) else type(self)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.pin(), dtype)

    def __bool__(self) -> bool:
        return bool(operator.ne(self, 0))

    def __index__(self) -> int:
        return operator.index(self.pin())

    def __int__(self) -> int:
        return int(computed(int, self).pin())

    def __float__(self) -> float:
        return float(self.pin())

    def __complex__(self) -> complex:
        return complex(self.pin())

    def __hash__(self) -> int:
        return hash(self.pin())

    def __deepcopy__(self, memo: object = None) -> Scalar:
        return self

    __copy__ = __deepcopy__

    def __repr__(self) -> str:
        return repr(self.pin())

    def __format__(self, style: str) -> str:
        return format(self.pin(), style)

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(self.example, np.generic):
            raise TypeError(f"{type(self.example).__name__!r} object is not subscriptable")
        return np.where(True, self, self)[key]

    # Python would otherwise iterate by subscripts.
    __iter__ = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.example, name):
            raise AttributeError(
                f"{type(self.example).__name__!r} object has no attribute {name!r}"
            )
        return getattr(self.example if name in ("dtype", "shape", "ndim") else self.pin(), name)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if context.interpreter_for(inputs):
            return NotImplemented  # NumPy then asks the mixed value
        if method == "__call__" and not options and ufunc.nout == 1 and all(map(is_number, inputs)):
            return computed(ufunc, *inputs)
        return METHODS["__array_ufunc__"](ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """Through `__array__`, a Python number would decide a dtype as an array does."""
        if not all(issubclass(kind, Scalar | np.ndarray) for kind in types):
            return NotImplemented

        def plain(x: Any) -> Any:
            return x.pin() if isinstance(x, Scalar) and x.is_known else x

        return function.__wrapped__(*map(plain, args), **{k: plain(x) for k, x in kwargs.items()})


class Size(Scalar):
    """A Python int that the index algebra follows, so that it can be a shape or a bound."""

    def __init__(self, index: Index) -> None:
        super().__init__(Polynomial(index))
        self.index = index

    def node(self) -> Node:
        return context.current(self._trace).graph.size(self.index)


class NumpyInteger(Scalar):
    """An argument such as an np.int64. It computes as one, but can be a subscript as it is."""

    def __init__(self, index: Index, kind: type, name: str) -> None:
        super().__init__(Polynomial(index, kind), name)
        self.index = index


def is_number(value: object) -> bool:
    return isinstance(value, (*NUMBERS, Scalar))


def is_complex(value: object) -> bool:
    """Whether it is a complex number, or the stand-in for one."""
    return type(value.example if isinstance(value, Scalar) else value) in COMPLEX_TYPES


def _conjugate(number: Any) -> Any:
    return number.conjugate()


def from_parts(kind: type, real: Any, imag: Any) -> Any:
    """A complex number of one of `COMPLEX_TYPES`."""
    is_symbolic = isinstance(real, Scalar) or isinstance(imag, Scalar)
    return computed(kind, real, imag) if is_symbolic else kind(real, imag)


def dtype_of(number: Any) -> DType:
    if isinstance(number, np.generic):
        return dtypes.from_numpy(number.dtype)
    if isinstance(number, int | float | complex):
        return dtypes.of_number(number)
    raise InvalidTypeError(f"{type(number).__name__} numbers are not supported")


def as_index(value: Any, role: str) -> Index:
    if isinstance(value, Size | NumpyInteger):
        return value.index
    if hasattr(type(value), "as_index"):
        index: Index = value.as_index(role)
        return index
    if not hasattr(type(value.example if isinstance(value, Scalar) else value), "__index__"):
        raise InvalidTypeError(f"{role} must be an integer, not {value!r}")
    return Index.of(operator.index(value))


def computed(function: Callable[..., Any], *operands: Any) -> Any:
    """`function(*operands)`, where some operands are stand-ins."""
    for operand in operands:
        if hasattr(type(operand), "compute"):  # a number that only the running program has
            return operand.compute(function, operands)
    limits.count_operation()
    step = Computed(function, tuple(x.evaluate if isinstance(x, Scalar) else x for x in operands))
    guards = context.guards()
    try:
        example = step(guards.example)
    except Exception:
        # A handler may go on from here, which is right only for numbers that raise.
        for operand in operands:
            if isinstance(operand, Scalar):
                operand.pin()
        raise
    if isinstance(example, bool | np.bool_):
        return guards.ask(step)
    guards.add(HasType(step, type(example)))
    return Scalar(step)


def _on_sizes(name: str, a: Index, b: Index) -> Index | bool | None:
    """The result in the index algebra, if it has one."""
    guards = context.guards()
    match name:
        case "add" | "sub" | "mul":
            result: Index = getattr(operator, name)(a, b)
            fits = guards.at_least(result, int(I64.lowest)) and guards.at_least(
                int(I64.highest), result
            )
            return (
                result
                if fits and all(abs(c) <= I64.highest for c in result.terms.values())
                else None
            )
        case "floordiv" | "mod" if guards.at_least(b, 1) and b.bounds[0] >= 1:
            return a // b if name == "floordiv" else a % b
        case "eq" | "ne" | "ge" | "lt" | "le" | "gt":
            return guards.relate(getattr(operator, name), a, b)
    return None


def _binary(name: str, swapped: bool) -> Callable[[Scalar, Any], Any]:
    def method(self: Scalar, other: Any) -> Any:
        if isinstance(other, list | tuple) and name == "mul":
            return other * operator.index(self)
        if not is_number(other):
            return NotImplemented
        pair = (other, self) if swapped else (self, other)
        if all(isinstance(x, Size) or (type(x) is int and abs(x) <= I64.highest) for x in pair):
            result = _on_sizes(name, *(as_index(x, "an operand") for x in pair))
            if isinstance(result, bool):
                return result
            if result is not None and atom_count(result) <= _MOST_ATOMS:
                return Size(result) if result.constant is None else result.constant
        return computed(getattr(operator, f"__{name}__"), *pair)

    return method


def _unary(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *rest: computed(function, self, *rest)


for _name in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split():  # noqa: SIM905
    setattr(Scalar, f"__{_name}__", _binary(_name, swapped=False))
    setattr(Scalar, f"__r{_name}__", _binary(_name, swapped=True))
for _name in COMPARISONS:
    setattr(Scalar, f"__{_name}__", _binary(_name, swapped=False))
for _name in UNARY:
    setattr(Scalar, f"__{_name}__", _unary(getattr(operator, _name)))
for _type, _name, _method in (
    (Scalar, "round", _unary(round)),
    (Scalar, "divmod", lambda a, b: (a // b, a % b)),
    (Scalar, "rdivmod", lambda b, a: (a // b, a % b)),
    (Size, "neg", lambda n: 0 - n),
):
    setattr(_type, f"__{_name}__", _method)
