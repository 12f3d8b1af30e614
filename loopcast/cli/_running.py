"""Calls a function or a program from IR text in the same way: with a list of arguments."""

from __future__ import annotations

import contextlib
import functools
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from loopcast._building.building import build
from loopcast._building.runner import Run
from loopcast._building.segments import Segments
from loopcast._calling.uploads import fresh_copy
from loopcast._jit import IS_DISABLED, Jitted
from loopcast._options import Options
from loopcast._python.tracing import Traced
from loopcast._symbolic.naming import name_of
from loopcast.backends import arrays
from loopcast.cli._inputs import Shape, Sizes, multiples, ragged, side_for, spelt
from loopcast.cli._machine import arrays_for
from loopcast.cli._signature import Argument, ArrayType, Constant, ScalarType, Signature
from loopcast.cli._subject import Function, Parts, Subject, parts_of
from loopcast.cli._symbolic import trace_signature
from loopcast.codegen.errors import InvalidValueError, LoopcastError, UnsupportedError
from loopcast.codegen.graph.lower import lower
from loopcast.codegen.index import Index, Symbol
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import is_scheduled
from loopcast.codegen.passes.common.blocking.survey import Survey
from loopcast.codegen.passes.common.narrow_sizes import narrow_sizes
from loopcast.codegen.promotion import Policy

Call = Callable[[Sequence[Any]], Any]
Change = Callable[[ir.Program], ir.Program]
_FEW_ELEMENTS = 4096


class Runnable(ABC):
    name: str
    # What to call each argument.
    labels: list[str]
    shapes: list[Shape]
    # None if NumPy cannot say what it should give.
    uncompiled: Call | None = None
    # Whether it takes a step of Python, or of the interpreter, for each trip of a loop.
    has_loops: bool

    def __init__(self, options: Options) -> None:
        self.options = options

    @property
    def size_names(self) -> list[str]:
        return list(dict.fromkeys(n for shape in self.shapes for n in shape if isinstance(n, str)))

    @abstractmethod
    def at(self, sizes: Sizes) -> tuple[list[Argument], Parts]:
        """Its arguments with every size a number, and the programs for those."""

    @abstractmethod
    def compiled(self, backend: str, change: Change | None = None) -> Call:
        """`change` is made to the logical program."""

    def fitted(self, sizes: Sizes) -> Sizes:
        """The nearest sizes that it declares that it takes."""
        return sizes

    def choose_sizes(self, given: Sizes, elements: int, most_work: float, is_ragged: bool) -> Sizes:
        """Sizes that it takes, for which its largest argument has about so many elements.

        They are smaller if the work would be too much, in the units of the compiler's cost model.
        """
        while True:
            sizes = self._sizes_for(given, elements, is_ragged)
            kernels = (k for program in self.at(sizes)[1].programs for k in program.kernels)
            work = sum(Survey(kernel).total_cost for kernel in kernels)
            if work <= most_work or elements < 16:
                return sizes
            elements //= max(round((work / most_work) ** 0.5), 2)

    def _sizes_for(self, given: Sizes, elements: int, is_ragged: bool) -> Sizes:
        side, errors = side_for(self.shapes, given, elements), []
        names = [name for name in self.size_names if name not in given]
        first = ragged(side) if is_ragged else multiples(side, 1 if side < 16 else 16)
        for numbers in (first, *(multiples(side, unit) for unit in (16, 192, 960))):
            chosen = self.fitted(dict(zip(names, numbers, strict=False))) | given
            sizes = {name: chosen[name] for name in self.size_names}
            try:
                self.at(sizes)
            except LoopcastError as error:
                error.cause += f" (with {spelt(sizes)}; see --sizes)" * bool(names)
                errors.append(error)
            else:
                return sizes
        raise errors[0]


def runnable(subject: Subject) -> Runnable:
    source, options = subject
    return _Function(source, options) if isinstance(source, Function) else _Text(source, options)


def placed(arguments: Sequence[Any], kind: arrays.ArrayKind = arrays.NUMPY) -> list[Any]:
    """Copies that a call may write to."""
    return [
        (a.copy() if kind is arrays.NUMPY else fresh_copy(a, kind)) if arrays.is_array(a) else a
        for a in arguments
    ]


@contextlib.contextmanager
def without_compiling() -> Iterator[None]:
    """Inside the block decorators do nothing, also those of the functions that one calls."""
    token = IS_DISABLED.set(True)
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        IS_DISABLED.reset(token)


class _Changed(Jitted[..., Any]):
    change: Change

    def _build(self, traced: Traced, kind: arrays.ArrayKind) -> Run:
        def built(program: ir.Program) -> Run:
            options = self._options
            return build(self.change(program), options.backend, options.math, options.threads, kind)

        graph = traced.graph
        return Segments(graph, built, kind) if graph.externals else built(lower(graph))


class _Function(Runnable):
    def __init__(self, function: Function, options: Options) -> None:
        super().__init__(options)
        self._entry, self._signature = entry, signature = function
        self.name, self._has_met_loops = name_of(entry), False
        self.labels = [f"argument {n + 1}" for n in range(len(signature.args))]
        self.labels += signature.kwargs
        self.shapes = [a.shape for a in signature.arguments if isinstance(a, ArrayType)]
        self._programs: dict[str, tuple[list[Argument], Parts]] = {}
        if options.promotion is not Policy.TORCH:
            self.uncompiled = self._with_keywords(entry)

    @functools.cached_property
    def has_loops(self) -> bool:  # type: ignore[override]
        with contextlib.suppress(LoopcastError):  # which the sizes that are used will show
            self._sizes_for({}, _FEW_ELEMENTS, is_ragged=False)
        return self._has_met_loops

    def _split(self, values: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        count, names = len(self._signature.args), self._signature.kwargs
        return tuple(values[:count]), dict(zip(names, values[count:], strict=True))

    def _with_keywords(self, function: Callable[..., Any]) -> Call:
        def call(values: Sequence[Any]) -> Any:
            args, kwargs = self._split(values)
            return function(*args, **kwargs)

        return call if self._signature.kwargs else lambda values: function(*values)

    def at(self, sizes: Sizes) -> tuple[list[Argument], Parts]:
        if (key := spelt(sizes)) not in self._programs:
            arguments = [
                ArrayType(a.dtype, tuple(sizes[n] if isinstance(n, str) else n for n in a.shape))
                if isinstance(a, ArrayType)
                else a
                for a in self._signature.arguments
            ]
            signature = Signature(*self._split(arguments))
            traced = trace_signature(self._entry, signature, self.options)
            self._has_met_loops |= traced.has_loops
            self._programs[key] = arguments, parts_of(traced)
        return self._programs[key]

    def compiled(self, backend: str, change: Change | None = None) -> Call:
        options = self.options._replace(backend=backend)
        if change is None:
            return self._with_keywords(Jitted(self._entry, options))
        changed = _Changed(self._entry, options)
        changed.change = change
        return self._with_keywords(changed)


class _Text(Runnable):
    """A buffer with strides of its own is passed as the vector of memory that it lies in."""

    def __init__(self, program: ir.Program, options: Options) -> None:
        super().__init__(options)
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

    def fitted(self, sizes: Sizes) -> Sizes:
        known = (size for size in self._sizes if size.name in sizes)
        return {size.name: int(min(max(sizes[size.name], size.low), size.high)) for size in known}

    def at(self, sizes: Sizes) -> tuple[list[Argument], Parts]:
        for size in self._sizes:
            if not size.low <= sizes[size.name] <= size.high:
                raise InvalidValueError(f"{size.name} is declared in [{size.low}, {size.high}]")

        def argument(param: ir.Entity) -> Argument:
            if not isinstance(param, ir.Buffer):
                is_value = isinstance(param, ir.Value)
                return ScalarType(param.dtype) if is_value else Constant(sizes[param.name])  # type: ignore[attr-defined]
            shape, strides = _layout(param, sizes)
            if min(shape, default=0) < 0:
                raise InvalidValueError(f"{param.name} would have the shape {shape}")
            reach = sum(max(n - 1, 0) * abs(s) for n, s in zip(shape, strides, strict=True))
            return ArrayType(param.dtype, shape if _is_dense(param) else (reach + 1,))

        sized = narrow_sizes(
            self._program, {s: (sizes[s.name], sizes[s.name]) for s in self._sizes}
        )
        return list(map(argument, self._program.params)), Parts(self.name, None, [sized])

    def compiled(self, backend: str, change: Change | None = None) -> Call:
        program, options, kind = self._program, self.options, arrays_for(backend)
        runs: list[Run] = []

        def call(values: Sequence[Any]) -> Any:
            if not runs:
                changed = change(program) if change else program
                runs.append(build(changed, backend, options.math, options.threads, kind))
            given = dict(zip(self.labels, values, strict=True))
            for param in program.params:
                if isinstance(param, ir.Buffer) and not _is_dense(param):
                    shape, strides = _layout(param, given)
                    start = -sum(
                        min(max(n - 1, 0) * s, 0) for n, s in zip(shape, strides, strict=True)
                    )
                    given[param.name] = kind.view(given[param.name], start, shape, strides)
            return runs[0](list(given.values()))

        return call


def _is_dense(buffer: ir.Buffer) -> bool:
    return buffer.strides == ir.row_major_strides(buffer.shape or ())


def _layout(buffer: ir.Buffer, sizes: Sizes) -> tuple[tuple[int, ...], tuple[int, ...]]:
    def numbers(indices: Sequence[Index]) -> tuple[int, ...]:
        return tuple(int(index.evaluate(lambda symbol: sizes[symbol.name])) for index in indices)

    return numbers(buffer.shape or ()), numbers(buffer.strides)
