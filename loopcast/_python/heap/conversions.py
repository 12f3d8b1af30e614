"""Lists on the heap as NumPy's arrays."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from loopcast._calling.heap import Field
from loopcast._python.heap import algorithms
from loopcast._python.heap.arrays import HeapForm
from loopcast._python.heap.families import Family
from loopcast._python.heap.lists import List, as_int, run
from loopcast._python.heap.rows import Layout, Path, from_words
from loopcast._python.kinds import Either, Items, Kind, Slot, form_of
from loopcast._symbolic import context, mixed
from loopcast._symbolic.array import FUNCTIONS
from loopcast._symbolic.mixed import Choice, Variant
from loopcast._symbolic.python_errors import check_truncation, fail, fail_if
from loopcast._symbolic.run_time import RunTimeNumber, converted
from loopcast._symbolic.text import character_of
from loopcast.codegen import dtypes, promotion
from loopcast.codegen.dtypes import BOOL, F64, DType
from loopcast.codegen.errors import InvalidValueError, UnsupportedError
from loopcast.codegen.index import Index

_UNEVEN = (
    "a list that changes as the program runs can be made an array only if its items are all "
    "numbers, tuples of them, or arrays or lists of one dtype"
)


def _numbers(path: Path, kind: Kind) -> Iterator[dict[Variant, Path]]:
    """For each number of an item, the path of each of its choices."""
    if isinstance(kind, Slot) and not (kind.span and kind.span.is_unsigned):
        yield {kind.variant: path}
    elif isinstance(kind, Either) and all(variant.shape is None for variant in kind.kinds):
        yield {variant: (*path, variant) for variant in kind.kinds}
    elif isinstance(kind, Items) and not form_of(kind) and kind.make is not character_of:
        if len({_shape_of(item) for item in kind.kinds}) > 1:
            raise UnsupportedError(_UNEVEN)
        for number, item in enumerate(kind.kinds):
            yield from _numbers((*path, number), item)
    else:
        raise UnsupportedError(_UNEVEN)


def _shape_of(kind: Kind) -> tuple[int, ...]:
    if isinstance(kind, Items) and kind.kinds:
        return len(kind.kinds), *_shape_of(kind.kinds[0])
    return ()


class _Columns:
    """The words of a list of numbers, or of tuples of them."""

    def __init__(self, items: List) -> None:
        self.items, pools = items, items._pools
        self.layout: Layout = items._family.rows
        self.numbers = list(_numbers((), self.layout.kind))
        start, self.length = pools.field(items._handle, Field.START), items._length
        shape, strides = (as_int(self.length),), (Index.of(self.layout.width),)
        self.words = [
            pools.view(pools.words, start + n, shape, strides)
            for n in range(strides[0].constant or 0)
        ]

    def is_real(self, path: Path) -> Any:
        return self.layout.flag(path, self.words[0]) if path in self.layout.bits else True

    def dtypes(self) -> dict[DType, Any]:
        """Each that the array may have if it is not empty, and whether it has."""
        present: dict[DType, Any] = {}
        for choices in self.numbers:
            is_sure = len({dtypes.strong(variant.dtype) for variant in choices}) == 1
            for variant, path in choices.items():
                own = dtypes.strong(variant.dtype)
                flag = is_sure or RunTimeNumber(self.is_real(path).any())
                present[own] = present.get(own, False) | flag
        found: dict[DType | None, Any] = {None: True}
        for own, flag in present.items():
            so_far, found = found, {}
            for dtype, holds in so_far.items():
                common = promotion.common_dtype([dtype or own, own], promotion.Policy.NUMPY)
                found[common] = found.get(common, False) | (holds & flag)
                if flag is not True:
                    found[dtype] = found.get(dtype, False) | (holds & (flag ^ True))
        return {dtype: flag for dtype, flag in found.items() if dtype is not None}

    def array(self, dtype: DType, checks: bool = False) -> Any:
        columns: list[Any] = []
        for choices in self.numbers:
            column = None
            for variant, path in choices.items():
                own = from_words([self.words[n] for n in self.layout.columns[path]], variant.dtype)
                if checks and variant.is_python and dtype.is_integer:
                    real = np.where(self.is_real(path), own, own.dtype.type(0))
                    for end in (real.min(initial=0), real.max(initial=0)):
                        check_truncation(end, dtype) if variant.dtype is not BOOL else None
                own = own.astype(dtype.numpy)
                column = own if column is None else np.where(self.is_real(path), own, column)
            columns.append(column)
        shape = _shape_of(self.layout.kind)
        return np.stack(columns, 1).reshape(self.length, *shape) if shape else columns[0]


def _element_dtype(family: Family) -> DType:
    """Of a list of arrays or of lists."""
    kind = family.facts.items
    forms = [
        form_of(each)
        for each in (kind.kinds.values() if isinstance(kind, Either) else [kind])
        if each
    ]
    if len(forms) == 1 and isinstance(forms[0], HeapForm):
        return forms[0].dtype
    if len(forms) == 1 and isinstance(forms[0], Family):
        return _element_dtype(forms[0])
    found = (
        {dtypes.strong(v.dtype) for number in _numbers((), kind) for v in number} if kind else {F64}
    )
    if len(found) != 1:
        raise UnsupportedError(f"{_UNEVEN}; give np.array a dtype")
    return found.pop()


def _empty(dtype: DType) -> Any:
    return FUNCTIONS[np.empty](0, dtype.numpy)


def to_array(items: List, dtype: DType | None = None, is_index: bool = False) -> Any:
    """`np.array`. An empty list gives float64 and one dimension, unless it `is_index`."""
    control, layout = context.interpreter().control, items._family.rows
    fallback = dtype or (dtypes.I64 if is_index else F64)
    if layout is None:
        return _empty(fallback)
    is_empty = items._length == 0
    if layout.handles:
        wanted = (dtype or _element_dtype(items._family)).numpy
        stacked = functools.partial(run, algorithms.stack, items, wanted)
        return control.choose(is_empty, lambda: _empty(fallback), stacked)
    columns = _Columns(items)
    flags = {dtype: True} if dtype else columns.dtypes()
    arrays = {own: columns.array(own, checks=dtype is not None) for own in flags}
    choices = {
        mixed.variant_of(arrays[own]): Choice(flag & (is_empty ^ True), arrays[own])
        for own, flag in flags.items()
    }
    # With the same length, so that what is made of either has one shape.
    empty = FUNCTIONS[np.empty](columns.length, fallback.numpy)
    variant: Any = mixed.variant_of(empty)
    flag, empty = choices.get(variant, Choice(False, empty))
    result = mixed.mixed(choices | {variant: Choice(operator.or_(flag, is_empty), empty)})  # type: ignore[arg-type]
    if variant not in choices:
        result._for_elements = mixed.mixed(choices)  # type: ignore[arg-type]
    return result


def join(function: Any, parts: List, axis: Any = 0) -> Any:
    """`np.stack`, `np.concatenate` and their kin, of a list of arrays. NotImplemented otherwise."""
    layout = parts._family.rows
    form: Any = layout and form_of(layout.kind)
    if layout is not None and not (isinstance(form, HeapForm) and type(axis) is int):
        return NotImplemented
    cause = "at least one array is needed"
    if layout is None:
        return fail(cause, InvalidValueError)
    fail_if(converted(parts._length == 0, BOOL), cause, InvalidValueError)
    rank, dtype = len(form.lengths), form.dtype.numpy
    if function is np.stack or (function in (np.vstack, np.column_stack) and rank == 1):
        stacked = run(algorithms.stack, parts, dtype)
        return np.moveaxis(stacked, 0, 1 if function is np.column_stack else axis)
    is_along_first = function is np.vstack or (
        axis in (0, -rank) and (rank == 1 or function is np.concatenate)
    )
    return run(algorithms.concatenate, parts, dtype) if rank and is_along_first else NotImplemented
