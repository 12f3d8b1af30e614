"""Runs a function in NumPy and compiled, and raises if the two break the contract."""

import contextlib
import functools
import io
import os
import traceback
import warnings
from collections import deque
from unittest import mock

import numpy as np

import loopcast as lc
from loopcast._agreement import differing_bits, disagreeing
from loopcast._jit import Jitted
from loopcast._options import Options
from loopcast._python.heap import pools
from loopcast.backends.reference.interpreter import interpret
from loopcast.codegen.graph.lower import lower
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.pipeline import stages
from support.pipelines import PIPELINES
from support.programs import completed
from support.triton_cpu import round_trip

# What NumPy raises for shapes that do not fit and for indices out of range.
REFUSALS = (IndexError, ValueError)


@contextlib.contextmanager
def quietly():
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def compare(
    function,
    arguments,
    calls,
    *,
    kernel=False,
    errors=None,
    precise=None,
    pipeline=None,
    target=None,
    slack=None,
    returns=False,
    **options,
):
    """`arguments` makes those of a call. `precise` gives, by its place, each inexact result's
    wider answer and precision. With a `pipeline`, the interpreter runs what each pass makes.
    With `errors` the function has Python's numbers and may raise: "in order" if the same error
    must leave the same arguments, and "any" if its iterations may fail in any order. With
    "same" it may also have containers, draw and print. `slack` is the garbage that a loop may keep.
    If it `returns`, Triton compiles the generated source, with loopcast as its back end.
    """
    if pipeline:
        compiled = _Staged(function, PIPELINES[pipeline])
    else:
        compiled = (lc.kernel if kernel else lc.jit)(function, **options)
    with (
        mock.patch.dict(os.environ, {"LOOPCAST_CPU": target or ""}),
        # A second trace with constants would hide a fault that only symbolic sizes meet.
        mock.patch("loopcast._jit._may_come_of_symbols", lambda _: False),
        mock.patch.object(pools, "_SLACK", pools._SLACK if slack is None else slack),
        round_trip() if returns else contextlib.nullcontext(),
    ):
        for sizes in calls:
            with _noting(f"in the call with {sizes}"):
                made = functools.partial(arguments, **sizes)
                if errors == "same":
                    call = _SameCall(function, made)
                elif errors:
                    call = _PythonCall(function, errors, made)
                else:
                    call = _Call(function, precise, made)
                if pipeline:
                    compiled.check_each_stage(call.check)
                    continue
                results = call.check(compiled)
                if precise and results and options.get("threads", 1) > 1:
                    alone = lc.jit(function, **options | {"threads": 1})
                    if sizes is calls[0]:
                        for ours, theirs in zip(results, call.check(alone), strict=True):
                            _check("a result, against one thread's,", ours, theirs)


class _Call:
    def __init__(self, function, precise, arguments):
        self.arguments, self.after, self.refusal = arguments, arguments(), None
        with quietly():
            try:
                self.expected = function(*self.after)
            except REFUSALS as error:
                self.refusal = error
            else:
                self.precise = precise(*arguments()) if precise else {}

    def check(self, compiled):
        given = self.arguments()
        try:
            results = compiled(*given)
        except lc.LoopcastError as error:
            if self.refusal and isinstance(error, REFUSALS):
                return None
            raise
        assert not self.refusal, f"NumPy raises {self.refusal!r}"
        for place, (ours, theirs) in enumerate(zip(results, self.expected, strict=True)):
            _check(f"result {place}", ours, theirs, *self.precise.get(place, ()))
        for place, (ours, theirs) in enumerate(zip(given, self.after, strict=True)):
            if isinstance(ours, np.ndarray):
                _check(f"argument {place}", ours, theirs)
                _check(f"the memory around argument {place}", ours.base, theirs.base)
        return results


class _PythonCall:
    KINDS = (OverflowError, ZeroDivisionError, UnboundLocalError, IndexError, ValueError, TypeError)

    def __init__(self, function, errors, arguments):
        self.errors, self.arguments, self.after, self.error = errors, arguments, arguments(), None
        with quietly():
            try:
                self.expected = function(*self.after)
            except self.KINDS as error:
                self.error = error

    def check(self, compiled):
        given = self.arguments()
        try:
            with quietly():
                results = compiled(*given)
        except self.KINDS as error:
            if isinstance(error, OverflowError) and "64" in str(error):
                return  # where Python's ints go on growing
            if self.error is None or isinstance(error, NotImplementedError):
                raise
            # One that is raised while compiling comes before any write, and any other error.
            if self.errors == "any" or not _is_from_the_program(error):
                return
            kind = next(kind for kind in self.KINDS if isinstance(self.error, kind))
            assert isinstance(error, kind), f"Python raises {self.error!r}"
        else:
            assert self.error is None, f"Python raises {self.error!r}"
            for place, pair in enumerate(zip(results, self.expected, strict=True)):
                if all(isinstance(number, np.generic) for number in pair):
                    _check(f"result {place}", *pair)
                ours, theirs = (x.item() if isinstance(x, np.generic) else x for x in pair)
                is_nan = ours != ours and theirs != theirs
                assert ours == theirs or is_nan, f"result {place} is {pair[0]!r}, not {pair[1]!r}"
        for place, (ours, theirs) in enumerate(zip(given, self.after, strict=True)):
            if isinstance(ours, np.ndarray):
                _check(f"the memory of argument {place}", ours.base, theirs.base)


class _SameCall:
    """The same results or error, the same arguments afterwards, and the same printed text."""

    # The first two are the function's own, and so their arguments count.
    KINDS = (ArithmeticError, AssertionError, IndexError, KeyError, ValueError)

    def __init__(self, function, arguments):
        self.arguments = arguments
        self.expected, _ = self.outcome(function)

    def outcome(self, function):
        given, error = self.arguments(), None
        with quietly(), contextlib.redirect_stdout(io.StringIO()) as printed:
            try:
                ending = _described(function(*given))
            except self.KINDS as raised:
                error, kind = raised, next(k for k in self.KINDS if isinstance(raised, k))
                ending = kind, kind in self.KINDS[:2] and _described(raised.args)
        return {"ending": ending, "text": printed.getvalue(), "arguments": _described(given)}, error

    def check(self, compiled):
        found, error = self.outcome(compiled)
        if error and found["ending"] != self.expected["ending"]:
            raise error
        if error and not _is_from_the_program(error):
            return
        for part, theirs in self.expected.items():
            assert found[part] == theirs, f"other {part}:\n{found[part]}, not\n{theirs}"


def _described(x):
    """What is equal only for the same types and values, in the same order. Zeros have no sign."""
    if isinstance(x, np.random.Generator):
        return x.bit_generator.state
    if isinstance(x, np.ndarray):
        return x.dtype.name, x.shape, x.tolist()
    if isinstance(x, dict | set | list | tuple | deque):
        items = x.items() if isinstance(x, dict) else sorted(x) if isinstance(x, set) else x
        return type(x).__name__, *map(_described, items)
    return type(x).__name__, x


def _is_from_the_program(error):
    return all(frame.name != "trace_call" for frame in traceback.extract_tb(error.__traceback__))


def _check(label, actual, expected, precise=None, precision=None):
    assert type(actual) is type(expected), f"{label} is a {type(actual)}, not a {type(expected)}"
    actual, expected = np.asarray(actual), np.asarray(expected)
    ours, theirs = (f"{x.dtype}{list(x.shape)}" for x in (actual, expected))
    assert ours == theirs, f"{label} is {ours}, not {theirs}"
    if precision is None:
        wrong = differing_bits(actual, expected)
    else:
        wrong = disagreeing(actual, expected, np.dtype(precision), np.asarray(precise))
    assert not wrong.any(), (
        f"{label}, {ours}, has {actual[wrong][:4]} for {expected[wrong][:4]} "
        f"at {np.argwhere(wrong)[:4].tolist()}; {wrong.sum()} elements differ"
    )


@contextlib.contextmanager
def _noting(note):
    try:
        yield
    except Exception as error:
        error.add_note(note)
        raise


class _Staged(Jitted):
    """Interprets its program as it is after one of the passes."""

    def __init__(self, function, passes):
        super().__init__(function, Options.checked("reference", "numpy", "exact", 1))
        self.passes, self.stage, self.programs = passes, 0, []

    def check_each_stage(self, check):
        # A call that is refused while tracing has no programs.
        self.programs = [None] * (len(self.passes) + 1)
        for stage, name in enumerate(["lowering", *(step.name for step in self.passes)]):
            # The first run leaves this call's programs, which show the passes that do nothing.
            if stage == 0 or self.programs[stage] is not self.programs[stage - 1]:
                self.stage = stage
                with _noting(f"after {name}"):
                    check(self)

    def _build(self, traced, kind):
        if traced.graph.externals:  # it is several programs, which are run only as they are lowered
            return super()._build(traced, kind)
        logical = lower(traced.graph)
        programs = [logical, *(program for _, program in stages(logical, self.passes))]

        def run(arguments):
            self.programs, program = programs, programs[self.stage]
            for param, argument in zip(logical.params, arguments, strict=True):
                # A new array may lie where the last stage has left the right answer.
                if isinstance(param, ir.Buffer) and param.role is ir.Role.OUT:
                    argument[...] = 77
            return interpret(program, completed(program, arguments))

        return run
