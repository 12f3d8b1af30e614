"""Calls a program with arrays: finds its sizes, checks its arguments and makes its results."""

from __future__ import annotations

import functools
import numbers
from typing import Any

import numpy as np

from loopcast._building.building import build
from loopcast._building.runner import Run
from loopcast._calling import overlap
from loopcast._calling.patterns import abstract, element_strides, is_writeable
from loopcast._calling.staging import addressable
from loopcast._options import Options
from loopcast.backends import arrays
from loopcast.codegen.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from loopcast.codegen.index import Index, Symbol
from loopcast.codegen.ir.nodes import Buffer, Entity, Program, Role, Value
from loopcast.ir._checks import located

Sizes = dict[Symbol, int]


class Compiled:
    def __init__(self, program: Program, options: Options) -> None:
        params = program.params
        if any(isinstance(param, Buffer) and param.shape is None for param in params):
            raise UnsupportedError(f"{program.name} takes bare pointers; give its arrays shapes")
        self._program, self._options = program, options
        self._sizes = [p for p in params if not isinstance(p, Buffer | Value)]
        self._outputs = [p for p in params if isinstance(p, Buffer) and p.role is Role.OUT]
        self._taken = [p for p in params if p not in self._sizes and p not in self._outputs]
        self._runner = functools.cache(self._build)

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self._program, self._options)

    def _build(self, kind: arrays.ArrayKind) -> Run:
        options = self._options
        return build(self._program, options.backend, options.math, options.threads, kind)

    @located
    def __call__(self, /, *args: Any, **named: int) -> Any:
        if len(args) != len(self._taken):
            names = ", ".join(param.name for param in self._taken)
            raise InvalidTypeError(
                f"{self._program.name} takes ({names}), not {len(args)} arguments"
            )
        given: dict[Entity, Any] = dict(
            zip(self._taken, map(_checked, self._taken, args), strict=True)
        )
        passed = {p: x for p, x in given.items() if isinstance(p, Buffer)}
        kind, sizes = arrays.common_kind(passed.values()), self._found_sizes(passed, named)
        written = [n for n, buffer in enumerate(passed) if buffer.role is Role.INOUT]
        if overlap.find_clusters(list(passed.values()), written):
            raise InvalidValueError("an array that is written overlaps another; pass a copy")
        given |= {buffer: _laid_out(buffer, x, sizes, kind) for buffer, x in passed.items()}
        given |= {buffer: _allocated(buffer, sizes, kind) for buffer in self._outputs}
        given.update(sizes.items())
        returned = self._runner(kind)([given[param] for param in self._program.params])
        results = (*(given[buffer] for buffer in self._outputs), *returned)
        return results[0] if len(results) == 1 else results or None

    def _found_sizes(self, passed: dict[Buffer, Any], named: dict[str, int]) -> Sizes:
        if unknown := named.keys() - {size.name for size in self._sizes}:
            raise InvalidTypeError(f"{self._program.name} has no size {min(unknown)}")
        if not all(isinstance(number, numbers.Integral) for number in named.values()):
            raise InvalidTypeError("a size must be an integer")
        sizes = {size: int(named[size.name]) for size in self._sizes if size.name in named}
        layouts = {buffer: arrays.describe(array) for buffer, array in passed.items()}
        seen = [
            *(
                x
                for b, each in layouts.items()
                for x in zip(b.shape or (), each.shape, strict=True)
            ),
            *(
                (index, stride // each.itemsize)
                for b, each in layouts.items()
                for index, stride in zip(b.strides, each.strides, strict=True)
            ),
        ]
        for index, number in seen:
            if isinstance(index.atom, Symbol):
                sizes.setdefault(index.atom, number)
        for size in self._sizes:
            if size not in sizes:
                raise InvalidTypeError(f"no array shows the size {size.name}; pass {size.name}=...")
            if not size.low <= sizes[size] <= size.high:
                bounds = f"[{size.low}, {size.high}]"
                raise InvalidValueError(f"{size.name} is {sizes[size]}, and must be in {bounds}")
        return sizes


def _checked(param: Entity, argument: Any) -> Any:
    assert isinstance(param, Buffer | Value)
    dtype = param.dtype.numpy
    if isinstance(param, Value):
        kinds = (bool, np.bool_, numbers.Real if param.dtype.is_float else numbers.Integral)
        if not issubclass(type(argument), (*kinds, dtype.type)):
            raise InvalidTypeError(f"{param.name} must be a number that {dtype} holds")
        number = param.dtype.round(argument)
        if not param.dtype.is_float and number != argument:
            raise InvalidValueError(f"{param.name} is {argument}, which {dtype} does not hold")
        return number
    if type(argument) in (bool, int, float) and param.shape == () and param.role is Role.IN:
        return np.array(_checked(Value(param.dtype, name=param.name), argument), dtype)
    is_scalar = isinstance(argument, np.generic) and param.role is Role.IN
    array = np.asarray(argument) if is_scalar else arrays.imported(argument)
    arrays.kind_of(array).check(array)
    layout, rank = arrays.describe(usable := addressable(array)), len(param.shape or ())
    if (layout.dtype, layout.ndim) != (dtype, rank):
        raise InvalidTypeError(
            f"{param.name} must be a {rank}-d array of {dtype}, "
            f"not a {layout.ndim}-d one of {layout.dtype}"
        )
    if param.role is Role.INOUT:
        if usable is not array or not is_writeable(abstract(array)):
            raise InvalidValueError(f"{param.name} is written, and is read-only or not aligned")
        overlap.check_distinct(array)
    return usable


def _evaluated(indices: tuple[Index, ...] | None, sizes: Sizes) -> list[int]:
    return [index.evaluate(sizes.__getitem__) for index in indices or ()]


def _lies_right(buffer: Buffer, array: Any, sizes: Sizes) -> bool:
    pairs = zip(element_strides(abstract(array)), _evaluated(buffer.strides, sizes), strict=True)
    return all(found in (None, wanted) for found, wanted in pairs)


def _laid_out(buffer: Buffer, array: Any, sizes: Sizes, kind: arrays.ArrayKind) -> Any:
    if (shape := _evaluated(buffer.shape, sizes)) != list(array.shape):
        raise InvalidValueError(
            f"{buffer.name} has the shape {tuple(array.shape)}, not {(*shape,)}"
        )
    if not _lies_right(buffer, array, sizes):
        if buffer.role is Role.INOUT:
            raise InvalidValueError(
                f"{buffer.name} is written, so it must have its declared strides"
            )
        copy = _allocated(buffer, sizes, kind)
        copy[...] = array
        return copy
    if buffer.role is Role.INOUT:
        kind.note_write(array)
    return array


def _allocated(buffer: Buffer, sizes: Sizes, kind: arrays.ArrayKind) -> Any:
    shape, strides = _evaluated(buffer.shape, sizes), _evaluated(buffer.strides, sizes)
    if min(shape, default=0) < 0:
        raise InvalidValueError(f"{buffer.name} would have the shape {(*shape,)}")
    order = sorted(range(len(shape)), key=lambda d: -strides[d])
    back = np.argsort(order).tolist() if order else None
    array = kind.allocator([shape[d] for d in order], buffer.dtype.numpy, back)()
    if not _lies_right(buffer, array, sizes):
        raise InvalidValueError(
            f"{buffer.name} is declared with the strides {strides}; pass such an array"
        )
    return array
