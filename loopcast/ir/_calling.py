"""Calls a program with arrays: says which arguments it takes, and what is wrong with others."""

from __future__ import annotations

import dataclasses
import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopcast._building.allocation import allocator
from loopcast._building.runner import Run
from loopcast._calling import epilogue, overlap
from loopcast._calling.compiled import CompiledTrace
from loopcast._calling.dispatch import Dispatcher
from loopcast._calling.history import Pins
from loopcast._calling.patterns import ArrayPattern, Pattern, abstract, is_writeable, match
from loopcast._calling.record import TraceRecord
from loopcast._calling.staging import stage
from loopcast._options import Options
from loopcast._symbolic.formulas import Symbolic
from loopcast._symbolic.guards import Guards
from loopcast.backends import arrays
from loopcast.codegen.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from loopcast.codegen.graph.nodes import Graph
from loopcast.codegen.index import Index, Symbol
from loopcast.codegen.ir.nodes import Buffer, Program, Role, Value
from loopcast.ir._checks import locate_errors, refuse_heap


class Compiled:
    """What `compile` returns."""

    def __init__(self, program: Program, options: Options) -> None:
        refuse_heap(program)
        if any(isinstance(param, Buffer) and param.shape is None for param in program.params):
            raise UnsupportedError(f"{program.name} takes bare pointers; give its arrays shapes")
        self._program, self._options = program, options
        runner = functools.cache(self._build)
        self._caller = functools.cache(lambda *keywords: _Caller(program, keywords, runner))

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self._program, self._options)

    def _build(self, kind: arrays.ArrayKind) -> Run:
        # A graph's program takes numbers, inputs and outputs, in that order.
        params = sorted(self._program.params, key=lambda p: (isinstance(p, Buffer), _is_output(p)))
        program = dataclasses.replace(self._program, params=(*params,))
        return self._options.compiler(kind).build(program)

    @locate_errors
    def __call__(self, /, *args: Any, **named: int) -> Any:
        return self._caller(*named).call((*args, *named.values()))


class _Caller(Dispatcher):
    """The calls with one list of keywords. Its leaves are the arguments, and then those sizes."""

    def __init__(
        self, program: Program, keywords: Sequence[str], runner: Callable[[arrays.ArrayKind], Run]
    ) -> None:
        super().__init__()
        self._program, self._runner = program, runner
        self._sizes = [p for p in program.params if not isinstance(p, Buffer | Value)]
        taken = [p for p in program.params if isinstance(p, Buffer | Value)]
        self._taken = [param for param in taken if not _is_output(param)]
        self._buffers = {n: p for n, p in enumerate(self._taken) if isinstance(p, Buffer)}
        self._written = tuple(n for n, p in self._buffers.items() if p.role is Role.INOUT)
        by_name = {size.name: size for size in self._sizes}
        if unknown := set(keywords) - by_name.keys():
            raise InvalidTypeError(f"{program.name} has no size {min(unknown)}")
        self._named = [by_name[name] for name in keywords]

    def convert(self, leaves: Sequence[Any]) -> Sequence[Any]:
        if (count := len(leaves) - len(self._named)) != len(self._taken):
            names = ", ".join(param.name for param in self._taken)
            raise InvalidTypeError(f"{self._program.name} takes ({names}), not {count} arguments")
        if not all(isinstance(number, numbers.Integral) for number in leaves[count:]):
            raise InvalidTypeError("a size must be an integer")
        given = [*map(_convert, self._taken, leaves), *map(int, leaves[count:])]
        kind, sizes = self._kind(given), self._find_sizes(given)
        if overlap.find_clusters(given, self._written):
            raise InvalidValueError("an array that is written overlaps another; pass a copy")
        for place, buffer in self._buffers.items():
            given[place] = _lay_out(buffer, given[place], sizes, kind)
        return given

    def _kind(self, leaves: Sequence[Any]) -> arrays.ArrayKind:
        return arrays.common_kind(leaves[place] for place in self._buffers)

    def _find_sizes(self, leaves: Sequence[Any]) -> dict[Symbol, int]:
        seen = [*zip(map(Index.of, self._named), leaves[len(self._taken) :], strict=True)]
        layouts = {buffer: abstract(stage(leaves[n])) for n, buffer in self._buffers.items()}
        for buffer, layout in layouts.items():
            seen += zip(buffer.shape or (), layout.shape, strict=True)
        for buffer, layout in layouts.items():
            seen += zip(buffer.strides, (s // layout.itemsize for s in layout.strides), strict=True)
        sizes = {index.atom: n for index, n in reversed(seen) if isinstance(index.atom, Symbol)}
        for size in self._sizes:
            if size not in sizes:
                raise InvalidTypeError(f"no array shows the size {size.name}; pass {size.name}=...")
            if not size.low <= sizes[size] <= size.high:
                bounds = f"[{size.low}, {size.high}]"
                raise InvalidValueError(f"{size.name} is {sizes[size]}, and must be in {bounds}")
        return sizes

    def specialise(self, leaves: Sequence[Any], pins: Pins) -> CompiledTrace:
        program, kind = self._program, self._kind(leaves)
        patterns: list[Pattern] = [
            ArrayPattern(p.shape or (), p.strides) if isinstance(p, Buffer) else p
            for p in self._taken
        ]
        scalars = {p: x for p, x in zip(self._taken, leaves, strict=False) if isinstance(p, Symbol)}
        outputs = [p for p in program.params if isinstance(p, Buffer) and _is_output(p)]
        fills: list[epilogue.Filler] = [*map(epilogue.Output, range(len(outputs)))]
        fills += [functools.partial(_read_size, n) for n in range(len(program.results))]
        record = TraceRecord(
            Graph(program.name, (), (), ()),  # it is lowered already
            [*patterns, *map(Index.of, self._named)],
            Guards(self._find_sizes(leaves) | scalars),
            [Symbolic(param) for param in program.params if isinstance(param, Symbol)],
            list(self._buffers),
            self._written,
            epilogue.Tuple(fills) if len(fills) > 1 else next(iter(fills), epilogue.Constant(None)),
            declared_outputs=outputs,
        )
        return CompiledTrace(record, leaves, kind, lambda: self._runner(kind))


def _is_output(param: Symbol | Buffer) -> bool:
    return isinstance(param, Buffer) and param.role is Role.OUT


def _read_size(number: int, outcome: epilogue.Outcome) -> int:
    return outcome.sizes[number]


def _convert(param: Buffer | Value, argument: Any) -> Any:
    """Give the argument the parameter's dtype if it is a number, and else check that it has it."""
    dtype = param.dtype.numpy
    if isinstance(param, Value):
        kinds = (bool, np.bool_, numbers.Real if param.dtype.is_float else numbers.Integral)
        if not issubclass(type(argument), (*kinds, dtype.type)):
            raise InvalidTypeError(f"{param.name} must be a number that {dtype} holds")
        number = param.dtype.round(argument)
        if not param.dtype.is_float and number != argument:
            raise InvalidValueError(f"{param.name} is {argument}, which {dtype} does not hold")
        is_same = type(argument) is type(number) and np.dtype(type(number)) == dtype
        return number if is_same else dtype.type(number)
    if type(argument) in (bool, int, float) and param.shape == () and param.role is Role.IN:
        return np.array(_convert(Value(param.dtype, name=param.name), argument), dtype)
    is_scalar = isinstance(argument, np.generic) and param.role is Role.IN
    array = np.asarray(argument) if is_scalar else arrays.imported(argument)
    layout, rank = arrays.describe(staged := stage(array)), len(param.shape or ())
    if layout.needs_grad:
        advice = "call it under torch.no_grad(), or write it for lc.jit"
        raise InvalidTypeError(f"{param.name} requires grad, but this program has none; {advice}")
    if (layout.dtype, layout.ndim) != (dtype, rank):
        raise InvalidTypeError(
            f"{param.name} must be a {rank}-d array of {dtype}, "
            f"not a {layout.ndim}-d one of {layout.dtype}"
        )
    if param.role is Role.INOUT:
        if staged is not array or not is_writeable(layout):
            raise InvalidValueError(f"{param.name} is written, and is read-only or not aligned")
        overlap.check_distinct(array)
    return array


def _lay_out(buffer: Buffer, array: Any, sizes: dict[Symbol, int], kind: arrays.ArrayKind) -> Any:
    """Check an array's shape, and copy it unless it has the buffer's strides."""
    shape, strides = (
        tuple(Index.of(index.evaluate(sizes.__getitem__)) for index in indices or ())
        for indices in (buffer.shape, buffer.strides)
    )
    if (wanted := tuple(size.constant for size in shape)) != tuple(array.shape):
        raise InvalidValueError(f"{buffer.name} has the shape {tuple(array.shape)}, not {wanted}")
    if match([ArrayPattern(shape, strides)], [abstract(stage(array))]) is not None:
        return array
    if buffer.role is Role.INOUT:
        raise InvalidValueError(f"{buffer.name} is written, so it must have its declared strides")
    copy = allocator(buffer, sizes, kind)()
    copy[...] = array
    return copy
