"""Traces a function from a signature, with no data.

The tracer answers a question about a symbol, such as `n > 4`, from an example. So each named size
and open scalar gets a number here, which must not show in the graph.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from loopcast._calling.example_sizes import SIZE_UNIT, example_sizes
from loopcast._calling.patterns import ArrayPattern, History, Pattern, integer
from loopcast._calling.staging import addressable
from loopcast._calling.tracing import Call, Traced, trace_call
from loopcast._calling.trees import Flattened
from loopcast._options import Options
from loopcast._python.interpreter import branching
from loopcast._symbolic.naming import name_of
from loopcast._symbolic.operands import check_array_type
from loopcast.cli._loading import users_code
from loopcast.cli._signature import Argument, ArrayType, Constant, ScalarType, Signature
from loopcast.codegen.dtypes import WEAK_FLOAT, WEAK_INT
from loopcast.codegen.errors import LoopcastError, UnsupportedError
from loopcast.codegen.index import ONE, Index, Symbol

_NUMBER = re.compile(r"(?<![\w.])\d+\b")

# The number behind each named size, and behind the open scalar at each place in the call.
Examples = dict[str | int, int]


@dataclass(frozen=True)
class _Outline:
    """All that the tracer reads of an array argument."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    flags = SimpleNamespace(writeable=True)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(self.itemsize * math.prod(self.shape[d + 1 :]) for d in range(len(self.shape)))


def trace_signature(function: Callable[..., Any], signature: Signature, options: Options) -> Traced:
    arguments = signature.arguments
    examples = _choose_examples(arguments)
    sizes = {n: integer(n, [value], low=1) for n, value in examples.items() if isinstance(n, str)}
    # An empty array marks the place of each open argument among the leaves.
    values = [a.value if isinstance(a, Constant) else np.empty(0) for a in arguments]
    places = {id(values[p]): p for p, a in enumerate(arguments) if not isinstance(a, Constant)}
    count = len(signature.args)
    keywords = dict(zip(signature.kwargs, values[count:], strict=True))
    call = Call(function, tuple(values[:count]), keywords)

    def leaves(examples: Examples) -> list[Any]:
        return [
            leaf if (p := places.get(id(leaf))) is None else _example(arguments[p], p, examples)
            for leaf in found
        ]

    try:
        with users_code(name_of(function)):
            found = list(map(_checked, Flattened((function, *values), {}).leaves))
            # Literals, and the globals that the function reads, are as in a first call.
            patterns = [
                _pattern(arguments[places[id(leaf)]], sizes) if id(leaf) in places else fixed
                for leaf, fixed in zip(found, History().generalise(found), strict=True)
            ]
            policy, plugins = options.promotion, options.plugins
            traced = trace_call(
                call, leaves(examples), patterns, policy, {}, (), plugins, branching
            )
    except LoopcastError as error:
        error.cause = _with_names(error.cause, examples, signature)
        if not arguments and "missing a required argument" in error.cause:
            error.cause += "; describe the arguments, as in --args 'f32[n,m], float'"
        raise
    _refuse_pinned(traced, leaves, examples, signature)
    return traced


def _checked(leaf: Any) -> Any:
    check_array_type(leaf)
    return addressable(leaf)


def _choose_examples(arguments: list[Argument]) -> Examples:
    written = [size for a in arguments if isinstance(a, ArrayType) for size in a.shape]
    names = dict.fromkeys(size for size in written if isinstance(size, str))
    unused = (size for size in example_sizes() if size not in written)
    scalars = [place for place, a in enumerate(arguments) if isinstance(a, ScalarType)]
    # Scalars are small, to serve as offsets, and a step from one does not reach the next.
    return dict([*zip(names, unused, strict=False), *zip(scalars, itertools.count(4, 2))])


def _example(argument: Argument, place: int, examples: Examples) -> Any:
    if isinstance(argument, ArrayType):
        shape = tuple(examples[n] if isinstance(n, str) else n for n in argument.shape)
        return _Outline(argument.dtype.numpy, shape)
    assert isinstance(argument, ScalarType)
    kind = {WEAK_INT: int, WEAK_FLOAT: float}.get(argument.dtype, argument.dtype.numpy.type)
    return kind(examples[place])


def _pattern(argument: Argument, sizes: dict[str, Index]) -> Pattern:
    if isinstance(argument, ArrayType):
        shape = tuple(sizes[n] if isinstance(n, str) else Index.of(n) for n in argument.shape)
        strides = tuple(math.prod(shape[d + 1 :], start=ONE) for d in range(len(shape)))
        return ArrayPattern(shape, strides)
    # The tracer names both after their parameters.
    return integer("k", [0]) if argument == ScalarType(WEAK_INT) else Symbol("scalar")


def _label(key: str | int, signature: Signature) -> str:
    if isinstance(key, str):
        return f"the size {key}"
    return [*(f"argument {n + 1}" for n in range(len(signature.args))), *signature.kwargs][key]


def _with_names(message: str, examples: Examples, signature: Signature) -> str:
    """The message, with the user's names in place of the numbers that stood for them."""
    names = {str(value): key for key, value in examples.items() if isinstance(key, str)}
    message = _NUMBER.sub(lambda number: names.get(number[0], number[0]), message)
    # What is left may be a scalar's example, or computed from a size's.
    left = list(map(int, _NUMBER.findall(message)))
    taken = ", ".join(
        f"{value} for {_label(key, signature)}"
        for key, value in examples.items()
        if value in left or (isinstance(key, str) and max(left, default=0) >= SIZE_UNIT)
    )
    return f"{message} (traced with {taken}; write a number to try another)" if taken else message


def _refuse_pinned(
    traced: Traced,
    leaves: Callable[[Examples], list[Any]],
    examples: Examples,
    signature: Signature,
) -> None:
    """A graph that is right only for the example would show a number that nobody wrote."""
    for key, value in examples.items():
        step = SIZE_UNIT if isinstance(key, str) else 1
        nearby = (value + step, value - step, value * 2)
        if all(traced.bind(leaves({**examples, key: other})) is None for other in nearby):
            raise UnsupportedError(
                f"{traced.graph.name} is compiled anew for each value of {_label(key, signature)}; "
                "write a number for it in the signature"
            )
