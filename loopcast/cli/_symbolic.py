"""Traces a function from a signature, at example numbers that must not show in the result."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from loopcast._calling.patterns import USUAL_BOUND
from loopcast._calling.prologue import Invocation
from loopcast._jit import trace_and_learn
from loopcast._numpy.external import Lessons
from loopcast._options import Options
from loopcast._python.tracing import Traced, trace_call
from loopcast._signature import SIZE_UNIT, Argument, OpenCall, Signature
from loopcast._symbolic.naming import name_of
from loopcast.cli._loading import users_code
from loopcast.codegen.dtypes import I32, WEAK_INT
from loopcast.codegen.errors import LoopcastError, Position, UnsupportedError
from loopcast.codegen.graph.nodes import External, KernelCall
from loopcast.codegen.index import Symbol
from loopcast.codegen.ir.nodes import Effect
from loopcast.codegen.reasons import listening

_NUMBER = re.compile(r"(?<![\w.])\d+\b")


def trace_signature(
    function: Callable[..., Any], signature: Signature, options: Options, has_heap: bool
) -> Traced:
    call = OpenCall(function, signature, USUAL_BOUND, _new_symbol)
    if (traced := _trace(call, options, has_heap)).has_unlearnt_calls:
        real, lessons = _learn(call, options, has_heap, traced)
        if (traced := _trace(call, options, has_heap, lessons)).has_unlearnt_calls:
            # A library is handed real arguments before the program starts, which teaches nothing.
            call = OpenCall(function, real, USUAL_BOUND, _new_symbol)
            traced = _trace(call, options, has_heap, lessons)
    if (pinned := _find_pinned(traced, call)) is None:
        return traced
    advice = "write a number for it in the signature"
    if not has_heap and (position := _find_heap_use(call, options)):
        raise UnsupportedError(
            "a container that grows, a draw or a print here needs a heap, so this runs only under "
            f"lc.jit on the CPU, unless the loop is unrolled for one value of {pinned}; {advice}",
            position,
        )
    cause = f"{traced.graph.name} is compiled anew for each value of {pinned}"
    raise UnsupportedError(f"{cause}; {advice}")


def _trace(
    call: OpenCall, options: Options, has_heap: bool, lessons: Lessons | None = None
) -> Traced:
    invocation, _ = call.declare(call.choose_examples())
    invocation.lessons = lessons or {}
    try:
        with users_code(name_of(call.function)):
            request = options.request(invocation, has_heap=has_heap)
            return trace_call(request)[0]
    except LoopcastError as error:
        error.cause = _with_names(error.cause, call)
        if not call.signature.values and "missing a required argument" in error.cause:
            error.cause += "; describe the arguments, as in --args 'f32[n,m], float'"
        raise


def _learn(
    call: OpenCall, options: Options, has_heap: bool, traced: Traced
) -> tuple[Signature, Lessons | None]:
    """Run the call for the shapes that its external calls give, on made-up data if it has none."""
    last = [node for node in traced.graph.walk() if isinstance(node, External)][-1]
    need = f"what {last.name} gives is learnt from a real call"
    if call.sizes:
        advice = "write a number for each size, or give real arguments with --inputs"
        raise UnsupportedError(f"{need}; {advice}", last.position)
    examples, rng = call.choose_examples(), np.random.default_rng(0)

    def make_up(argument: Argument) -> Any:
        if argument.shape is None:
            return argument.convert(examples[call.scalars[argument]])
        # Integers become 0, which can serve as an index.
        numbers = rng.uniform(0.05, 1, tuple(map(int, argument.shape)))
        return np.asarray(numbers).astype(argument.dtype.numpy)

    try:
        with users_code(name_of(call.function)), listening(lambda _: None):
            signature = call.signature.substitute(make_up)
            trace_and_learn(real := Invocation(call.function, *signature), options, has_heap)
    except LoopcastError as error:
        if call.arguments:
            error.cause += f" (on made-up values, since {need}; give real ones with --inputs)"
        raise
    return signature, real.lessons


def _find_heap_use(call: OpenCall, options: Options) -> Position | None:
    """Find the first line that uses the heap, if having one leaves the signature open."""
    try:
        traced = _trace(call, options, has_heap=True)
    except LoopcastError:
        return None
    bodies = (node.body for node in traced.graph.walk() if isinstance(node, KernelCall))
    lines = (op.position for body in bodies for op in body.walk() if isinstance(op, Effect))
    return None if _find_pinned(traced, call) else next(lines, None)


def _new_symbol(scalar: Argument, _name: str) -> Symbol:
    """Make a scalar's symbol, which the tracer names after its parameter."""
    return Symbol("k", -I32.highest, I32.highest) if scalar.dtype is WEAK_INT else Symbol("scalar")


def _label(symbol: Symbol, call: OpenCall) -> str:
    if symbol in call.sizes.values():
        return f"the size {symbol.name}"
    [scalar] = (argument for argument, own in call.scalars.items() if own is symbol)
    return call.signature.labels[call.signature.values.index(scalar)]


def _with_names(message: str, call: OpenCall) -> str:
    """The message, with the user's names in place of the numbers that stood for them."""
    examples, sizes = call.choose_examples(), call.sizes.values()
    names = {str(examples[size]): size.name for size in sizes}
    message = _NUMBER.sub(lambda number: names.get(number[0], number[0]), message)
    # What is left may be a scalar's example, or computed from a size's.
    left = list(map(int, _NUMBER.findall(message)))
    taken = ", ".join(
        f"{value} for {_label(symbol, call)}"
        for symbol, value in examples.items()
        if value in left or (symbol in sizes and max(left, default=0) >= SIZE_UNIT)
    )
    return f"{message} (traced with {taken}; write a number to try another)" if taken else message


def _find_pinned(traced: Traced, call: OpenCall) -> str | None:
    """Name a number that nobody wrote, if the graph is right only for its example."""
    guards, sizes = traced.guards, call.sizes.values()
    for symbol in (*sizes, *call.scalars.values()):
        value, step = guards.example[symbol], SIZE_UNIT if symbol in sizes else 1
        nearby = map(type(value), (value + step, value - step, value * 2))
        if not any(guards.hold({**guards.example, symbol: other}) for other in nearby):
            return _label(symbol, call)
    return None
