"""A call that is described by dtypes and shapes, and has no data. Commands and exports trace one.

The tracer answers a question about a symbol, such as `n > 4`, from an example. So the call is
traced at a point: a value for each of its named sizes and open scalars.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from loopcast._calling.prologue import Invocation
from loopcast._python.inputs import Declared, declare_array
from loopcast._symbolic.naming import parameter_names
from loopcast.codegen.dtypes import DType
from loopcast.codegen.graph.layout import Shape
from loopcast.codegen.index import Index, Symbol

# Each example of a size is a multiple of this, which has the factors that reshapes ask for.
SIZE_UNIT = 2**6 * 3 * 5

Point = Mapping[Symbol, Any]


@dataclass(frozen=True, eq=False)
class Argument:
    """A row-major array, or with no shape a scalar. A weak dtype stands for a Python number."""

    dtype: DType
    # Each size is a name or a number.
    shape: tuple[str | int, ...] | None = None
    # Sizes, or the one value of a scalar, that the function is known to take.
    example: tuple[int, ...] = ()

    def convert(self, value: Any) -> Any:
        """Give a number the type of this scalar."""
        number = int(value) if self.dtype.is_integer else float(value)
        return number if self.dtype.weak else self.dtype.numpy.type(number)


class Signature(NamedTuple):
    """The arguments of a call. Those that are not an `Argument` are compiled in."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def values(self) -> list[Any]:
        return [*self.args, *self.kwargs.values()]

    @property
    def labels(self) -> list[str]:
        """What a message calls each value."""
        return [*(f"argument {n + 1}" for n in range(len(self.args))), *self.kwargs]

    def with_values(self, values: Iterable[Any]) -> Signature:
        given, count = tuple(values), len(self.args)
        return Signature(given[:count], dict(zip(self.kwargs, given[count:], strict=True)))

    def substitute(self, replace: Callable[[Argument], Any]) -> Signature:
        return self.with_values(replace(x) if isinstance(x, Argument) else x for x in self.values)


class OpenCall:
    """A call of a function, with one symbol for each named size and each open scalar.

    `new_symbol` takes a scalar and its name. If it gives bounds, the scalar can be a subscript.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        signature: Signature,
        largest_size: float,
        new_symbol: Callable[[Argument, str], Symbol],
    ) -> None:
        self.function, self.signature = function, signature
        names = [*parameter_names(function, len(signature.args)), *signature.kwargs]
        pairs = zip(signature.values, names, strict=True)
        self.arguments = {x: name for x, name in pairs if isinstance(x, Argument)}
        named = (n for a in self.arguments for n in a.shape or () if isinstance(n, str))
        self.sizes = {n: Symbol(n, 1, largest_size) for n in dict.fromkeys(named)}
        self.scalars = {a: new_symbol(a, n) for a, n in self.arguments.items() if a.shape is None}

    def shape(self, argument: Argument) -> Shape:
        sizes = argument.shape or ()
        return tuple(Index.of(self.sizes[n] if isinstance(n, str) else n) for n in sizes)

    def choose_examples(self) -> dict[Symbol, int]:
        """Choose a first point. No size divides another, or is written in the signature."""
        written = {n for argument in self.arguments for n in argument.shape or ()}
        sizes = (size for n in primes_from(7) if (size := SIZE_UNIT * n) not in written)
        # Scalars are small, to serve as offsets, and a step from one does not reach the next.
        scalars = zip(self.scalars.values(), itertools.count(4, 2))
        point = dict([*zip(self.sizes.values(), sizes, strict=False), *scalars])
        for argument in self.arguments:
            named = zip(argument.shape or (), argument.example, strict=False)
            point |= {self.sizes[size]: n for size, n in named if isinstance(size, str)}
        return point | {s: a.example[0] for a, s in self.scalars.items() if a.example}

    def declare(self, point: Point) -> tuple[Invocation, dict[Declared, Argument]]:
        """Make the call to trace at a point. Also gives the argument behind each declared leaf."""
        leaves = {argument: self._declare(argument, point) for argument in self.arguments}
        invocation = Invocation(self.function, *self.signature.substitute(leaves.__getitem__))
        return invocation, {leaf: argument for argument, leaf in leaves.items()}

    def _declare(self, argument: Argument, point: Point) -> Declared:
        if argument.shape is not None:
            return declare_array(argument.dtype, self.shape(argument), point)
        symbol = self.scalars[argument]
        pattern = Index.of(symbol) if is_index(symbol) else symbol
        return Declared(argument.convert(point[symbol]), pattern)


def is_index(symbol: Symbol) -> bool:
    """Whether the index algebra follows it, so that it can be a size or a subscript."""
    return math.isfinite(symbol.high)


def primes_from(start: int) -> Iterator[int]:
    return (n for n in itertools.count(start) if all(n % d for d in range(2, math.isqrt(n) + 1)))
