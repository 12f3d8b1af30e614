"""Calls a function or a program from IR text in the same way: with a list of arguments."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import os
import random
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from loopcast._calling.uploads import fresh_copy
from loopcast._jit import IS_DISABLED, Jitted
from loopcast._options import Options
from loopcast._python.heap.distributions import GENERATORS
from loopcast._signature import Argument, primes_from
from loopcast._symbolic.naming import name_of
from loopcast._symbolic.plugin import Plugin
from loopcast.backends import arrays
from loopcast.cli._inputs import Shape, Sizes, multiples, side_for, spell_sizes
from loopcast.cli._machine import arrays_for
from loopcast.cli._subject import Function, Parts, Subject, parts_of
from loopcast.cli._symbolic import trace_signature
from loopcast.codegen.errors import InvalidValueError, LoopcastError, UnsupportedError
from loopcast.codegen.index import Index, Symbol
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import is_scheduled
from loopcast.codegen.passes.common.blocking.survey import Survey
from loopcast.codegen.passes.common.narrow_sizes import narrow_sizes
from loopcast.codegen.promotion import Policy
from loopcast.ir._checks import refuse_heap

Invoker = Callable[[Sequence[Any]], Any]
Change = Callable[[ir.Program], ir.Program]
_FEW_ELEMENTS = 4096


class Runnable(ABC):
    name: str
    # What to call each argument.
    labels: list[str]
    shapes: list[Shape]
    # None if NumPy cannot say what it should give.
    uncompiled: Invoker | None = None
    # The Python function, whatever it promotes by. None for IR text.
    plain: Invoker | None = None
    # Whether it takes a step of Python, or of the interpreter, for each trip of a loop.
    has_loops: bool

    def __init__(self, options: Options) -> None:
        self.options = options

    @property
    def size_names(self) -> list[str]:
        return list(dict.fromkeys(n for shape in self.shapes for n in shape if isinstance(n, str)))

    @abstractmethod
    def at(self, sizes: Sizes) -> tuple[list[Any], Parts]:
        """Give its arguments with every size a number, and the programs for those."""

    @abstractmethod
    def compile(self, backend: str, *changes: Change) -> Invoker:
        """Compile it on its first call, with some changes made to the logical program."""

    def namespace(self) -> dict[str, Any]:
        """Its globals."""
        return {}

    def generators(self) -> list[Any]:
        """The generators of random numbers that it may draw from."""
        return []

    def fit(self, sizes: Sizes) -> Sizes:
        """The nearest sizes that it declares that it takes."""
        return sizes

    def choose_sizes(self, given: Sizes, elements: int, most_work: float, is_ragged: bool) -> Sizes:
        """Choose sizes that it takes, at which its largest argument has about so many elements.

        They are smaller if the work would be too much, in the units of the compiler's cost model.
        """
        while True:
            sizes = self._sizes_for(given, elements, is_ragged)
            if (work := self.work_at(sizes)) <= most_work or elements < 16:
                return sizes
            elements //= max(round((work / most_work) ** 0.5), 2)

    def work_at(self, sizes: Sizes) -> int:
        kernels = (k for program in self.at(sizes)[1].programs for k in program.kernels)
        return sum(Survey(kernel).total_cost for kernel in kernels)

    def _sizes_for(self, given: Sizes, elements: int, is_ragged: bool) -> Sizes:
        side, errors = side_for(self.shapes, given, elements), []
        names = [name for name in self.size_names if name not in given]
        # Ragged sizes differ, and no vector or tile divides them.
        first = primes_from(side) if is_ragged else multiples(side, 1 if side < 16 else 16)
        for numbers in (first, *(multiples(side, unit) for unit in (16, 192, 960))):
            chosen = self.fit(dict(zip(names, numbers, strict=False))) | given
            sizes = {name: chosen[name] for name in self.size_names}
            try:
                self.at(sizes)
            except LoopcastError as error:
                error.cause += f" (with {spell_sizes(sizes)}; see --sizes)" * bool(names)
                errors.append(error)
            else:
                return sizes
        raise errors[0]


def runnable(subject: Subject) -> Runnable:
    source, options = subject
    return _Function(source, options) if isinstance(source, Function) else _Text(source, options)


def copy_arguments(arguments: Sequence[Any], kind: arrays.ArrayKind) -> list[Any]:
    """Copy the arguments to a kind of array, so that a call may write to them.

    On the host the arrays keep their strides, and share memory as they did.
    """
    copies: dict[int, Any] = {}
    for array in (a for a in arguments if type(a) is np.ndarray):
        owner = array.base if isinstance(array.base, np.ndarray) else array
        if kind is not arrays.NUMPY:
            copies[id(array)] = fresh_copy(array, kind)
        elif owner is not array and owner.flags.forc and array.size and not owner.dtype.hasobject:
            memory = copy.deepcopy(owner, copies).ravel("K").view(np.uint8)
            layout = array.ctypes.data - owner.ctypes.data, array.strides
            copies[id(array)] = np.ndarray(array.shape, array.dtype, memory.data, *layout)
    return [a if inspect.ismodule(a) else copy.deepcopy(a, copies) for a in arguments]


@contextlib.contextmanager
def without_compiling() -> Iterator[None]:
    """Have decorators do nothing inside the block, also those of the functions that one calls."""
    token = IS_DISABLED.set(True)
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        IS_DISABLED.reset(token)


@contextlib.contextmanager
def filling_empty(number: int, namespace: dict[str, Any]) -> Iterator[None]:
    """Have `np.empty` and `np.empty_like` fill their arrays, also under names in `namespace`."""

    def fill(make: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(array := make(*args, **kwargs), np.ndarray) and not array.dtype.hasobject:
            array[...] = number
        return array

    makers = np.empty, np.empty_like
    tables = vars(np), namespace
    found = [(t, k, x) for t in tables for k, x in t.items() if any(x is m for m in makers)]
    for table, name, make in found:
        table[name] = functools.partial(fill, make)
    try:
        yield
    finally:
        for table, name, make in found:
            table[name] = make


@contextlib.contextmanager
def without_printing() -> Iterator[None]:
    """Drop what the function prints, which would come before the report at every call."""
    with open(os.devnull, "w", encoding="utf-8") as sink, contextlib.redirect_stdout(sink):
        yield


class _Function(Runnable):
    def __init__(self, function: Function, options: Options) -> None:
        super().__init__(options)
        if not function.can_run:
            raise InvalidValueError("a .pt2 file is taken by show, explain and export alone")
        self._entry, self._signature = entry, signature = function[:2]
        self.name, self._has_met_loops = name_of(entry), False
        self.labels = signature.labels
        self.shapes = [a.shape for a in signature.values if isinstance(a, Argument) and a.shape]
        self._programs: dict[str, tuple[list[Any], Parts]] = {}
        self.plain = self._with_keywords(entry)
        if options.promotion is not Policy.TORCH:
            self.uncompiled = self.plain

    @functools.cached_property
    def has_loops(self) -> bool:  # type: ignore[override]
        with contextlib.suppress(LoopcastError):  # which the sizes that are used will show
            self._sizes_for({}, _FEW_ELEMENTS, is_ragged=False)
        return self._has_met_loops

    def namespace(self) -> dict[str, Any]:
        return getattr(inspect.unwrap(self._entry), "__globals__", {})

    def generators(self) -> list[Any]:
        found = (x for x in self.namespace().values() if isinstance(x, GENERATORS))
        return [np.random, random, *(x for x in found if not isinstance(x, random.SystemRandom))]

    def _with_keywords(self, function: Callable[..., Any]) -> Invoker:
        def call(values: Sequence[Any]) -> Any:
            args, kwargs = self._signature.with_values(values)
            return function(*args, **kwargs)

        return call if self._signature.kwargs else lambda values: function(*values)

    def at(self, sizes: Sizes) -> tuple[list[Any], Parts]:
        def fix_sizes(a: Argument) -> Argument:
            shape = a.shape and tuple(sizes[n] if isinstance(n, str) else n for n in a.shape)
            return Argument(a.dtype, shape)

        if (key := spell_sizes(sizes)) not in self._programs:
            signature = self._signature.substitute(fix_sizes)
            traced = trace_signature(self._entry, signature, self.options, has_heap=True)
            self._has_met_loops |= traced.has_loops
            self._programs[key] = signature.values, parts_of(traced)
        return self._programs[key]

    def compile(self, backend: str, *changes: Change) -> Invoker:
        plugins = (*self.options.plugins, Plugin(passes=changes))
        options = self.options._replace(backend=backend, plugins=plugins)
        return self._with_keywords(Jitted(self._entry, options))


class _Text(Runnable):
    """A program from IR text. A buffer with strides of its own is passed as a flat vector."""

    def __init__(self, program: ir.Program, options: Options) -> None:
        super().__init__(options)
        refuse_heap(program)
        buffers = [param for param in program.params if isinstance(param, ir.Buffer)]
        if is_scheduled(program) or any(buffer.shape is None for buffer in buffers):
            raise UnsupportedError(
                f"{program.name} cannot be run: passes have taken away its arrays' shapes, or "
                "scheduled it for one back end; give its logical or unified text"
            )
        self._program, self.name = program, program.name
        self.has_loops = any(op.loop_ranges for op in program.body.walk())
        self._sizes = [p for p in program.params if not isinstance(p, ir.Buffer | ir.Value)]
        self.labels = [param.name for param in program.params]
        self.shapes = [[size.name] for size in self._sizes] + [
            [n.atom.name if isinstance(n.atom, Symbol) else n.constant or 1 for n in b.shape or ()]
            for b in buffers
        ]

    def fit(self, sizes: Sizes) -> Sizes:
        known = (size for size in self._sizes if size.name in sizes)
        return {size.name: int(min(max(sizes[size.name], size.low), size.high)) for size in known}

    def at(self, sizes: Sizes) -> tuple[list[Any], Parts]:
        for size in self._sizes:
            if not size.low <= sizes[size.name] <= size.high:
                raise InvalidValueError(f"{size.name} is declared in [{size.low}, {size.high}]")

        def argument(param: ir.Entity) -> Any:
            if not isinstance(param, ir.Buffer):
                return Argument(param.dtype) if isinstance(param, ir.Value) else sizes[param.name]
            shape, strides = _layout(param, sizes)
            if min(shape, default=0) < 0:
                raise InvalidValueError(f"{param.name} would have the shape {shape}")
            reach = sum(max(n - 1, 0) * abs(s) for n, s in zip(shape, strides, strict=True))
            return Argument(param.dtype, shape if _is_dense(param) else (reach + 1,))

        sized = narrow_sizes(
            self._program, {s: (sizes[s.name], sizes[s.name]) for s in self._sizes}
        )
        return list(map(argument, self._program.params)), Parts(self.name, None, [sized])

    def compile(self, backend: str, *changes: Change) -> Invoker:
        program, options, kind = self._program, self.options, arrays_for(backend)
        compiler = options._replace(backend=backend).compiler(kind)
        for change in changes:
            program = change(program)
        build = functools.cache(lambda: compiler.build(program))

        def call(values: Sequence[Any]) -> Any:
            given = dict(zip(self.labels, values, strict=True))
            for param in program.params:
                if isinstance(param, ir.Buffer) and not _is_dense(param):
                    shape, strides = _layout(param, given)
                    start = -sum(
                        min(max(n - 1, 0) * s, 0) for n, s in zip(shape, strides, strict=True)
                    )
                    given[param.name] = kind.view(given[param.name], start, shape, strides)
            return build()(list(given.values()))

        return call


def _is_dense(buffer: ir.Buffer) -> bool:
    return buffer.strides == ir.row_major_strides(buffer.shape or ())


def _layout(buffer: ir.Buffer, sizes: Sizes) -> tuple[tuple[int, ...], tuple[int, ...]]:
    def numbers(indices: Sequence[Index]) -> tuple[int, ...]:
        return tuple(int(index.evaluate(lambda symbol: sizes[symbol.name])) for index in indices)

    return numbers(buffer.shape or ()), numbers(buffer.strides)
