"""Traces a function from a signature, with no data.

The tracer answers a question about a symbol, such as `n > 4`, from an example. So each named size
and open scalar gets a number here, which must not show in the graph.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable
from typing import Any

from loopcast._calling.example_sizes import SIZE_UNIT, example_sizes
from loopcast._calling.patterns import integer
from loopcast._calling.prologue import Invocation
from loopcast._options import Options
from loopcast._python.inputs import Declared, declare_array
from loopcast._python.tracing import Request, Traced, trace_call
from loopcast._symbolic.naming import name_of
from loopcast.cli._loading import users_code
from loopcast.cli._signature import Argument, ArrayType, Constant, ScalarType, Signature
from loopcast.codegen.dtypes import WEAK_FLOAT, WEAK_INT
from loopcast.codegen.errors import LoopcastError, UnsupportedError
from loopcast.codegen.index import Index, Symbol

_NUMBER = re.compile(r"(?<![\w.])\d+\b")

# The number behind each named size, and behind the open scalar at each place in the call.
Examples = dict[str | int, int]


def trace_signature(function: Callable[..., Any], signature: Signature, options: Options) -> Traced:
    arguments, count = signature.arguments, len(signature.args)
    examples = _choose_examples(arguments)
    symbols = {key: _new_symbol(key, value, arguments) for key, value in examples.items()}
    point = {symbols[key]: value for key, value in examples.items()}

    def declare(place: int, argument: Argument) -> Any:
        if isinstance(argument, ArrayType):
            shape = tuple(Index.of(symbols[n] if isinstance(n, str) else n) for n in argument.shape)
            return declare_array(argument.dtype, shape, point)
        if isinstance(argument, Constant):
            return argument.value
        kind = {WEAK_INT: int, WEAK_FLOAT: float}.get(argument.dtype, argument.dtype.numpy.type)
        symbol = symbols[place]
        return Declared(kind(point[symbol]), Index.of(symbol) if kind is int else symbol)

    values = list(itertools.starmap(declare, enumerate(arguments)))
    keywords = dict(zip(signature.kwargs, values[count:], strict=True))
    call = Invocation(function, tuple(values[:count]), keywords)
    try:
        with users_code(name_of(function)):
            traced = trace_call(Request(call, options.promotion, options.plugins))[0]
    except LoopcastError as error:
        error.cause = _with_names(error.cause, examples, signature)
        if not arguments and "missing a required argument" in error.cause:
            error.cause += "; describe the arguments, as in --args 'f32[n,m], float'"
        raise
    _refuse_pinned(traced, symbols, signature)
    return traced


def _new_symbol(key: str | int, example: int, arguments: list[Argument]) -> Symbol:
    """For a named size, or the scalar at a place, which the tracer names after its parameter."""
    if isinstance(key, int) and arguments[key] != ScalarType(WEAK_INT):
        return Symbol("scalar")
    [symbol] = (integer(key, [example], 1) if isinstance(key, str) else integer("k", [0])).symbols
    return symbol


def _choose_examples(arguments: list[Argument]) -> Examples:
    written = [size for a in arguments if isinstance(a, ArrayType) for size in a.shape]
    names = dict.fromkeys(size for size in written if isinstance(size, str))
    unused = (size for size in example_sizes() if size not in written)
    scalars = [place for place, a in enumerate(arguments) if isinstance(a, ScalarType)]
    # Scalars are small, to serve as offsets, and a step from one does not reach the next.
    return dict([*zip(names, unused, strict=False), *zip(scalars, itertools.count(4, 2))])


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


def _refuse_pinned(traced: Traced, symbols: dict[str | int, Symbol], signature: Signature) -> None:
    """A graph that is right only for the example would show a number that nobody wrote."""
    guards = traced.guards
    for key, symbol in symbols.items():
        value, step = guards.example[symbol], SIZE_UNIT if isinstance(key, str) else 1
        nearby = map(type(value), (value + step, value - step, value * 2))
        if not any(guards.hold({**guards.example, symbol: other}) for other in nearby):
            raise UnsupportedError(
                f"{traced.graph.name} is compiled anew for each value of {_label(key, signature)}; "
                "write a number for it in the signature"
            )
