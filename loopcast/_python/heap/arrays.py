"""Arrays on the heap: those in containers, and those of variables whose shape keeps changing."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from loopcast._calling.heap import Field, Heap, Tenant
from loopcast._python.forms import Form, as_length, is_kept_alike
from loopcast._python.heap.machine import Machine
from loopcast._python.heap.pools import Pools, current_pools
from loopcast._symbolic import aliases, context, scalars
from loopcast._symbolic.array import Storage, TracedArray
from loopcast._symbolic.operands import as_array
from loopcast._symbolic.run_time import low_bits, python_int
from loopcast._symbolic.scope import Memory
from loopcast._symbolic.window import Window, is_row_major
from loopcast.backends.arrays import NUMPY
from loopcast.codegen.dtypes import DType
from loopcast.codegen.errors import UnsupportedError
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.layout import Shape, dense_layout
from loopcast.codegen.index import ZERO, Index, product
from loopcast.codegen.ir.expr import Expr
from loopcast.codegen.ir.nodes import row_major_strides

_WHAT = "an array whose shape changes, or that a container holds,"
_SHARED = (
    "an array is kept in a container or passed on as the program runs, while it has another name, "
    "so neither can be written to; keep a .copy() of it"
)


def _pool(pools: Pools, dtype: DType) -> Storage:
    return pools.pool(f"arrays_{dtype}", dtype)


@dataclasses.dataclass(frozen=True)
class Home:
    """Where a storage lies. Its block may move, so each access looks it up."""

    pools: Pools
    handle: Index
    offset: Index = ZERO

    def array(self, storage: Storage, is_written: bool = False) -> TracedArray:
        pools, dtype = self.pools, storage.dtype
        if is_written:
            pools.written.add(dtype)
            _check_unwritten(pools, dtype)
        start = pools.field(self.handle, Field.START) + self.offset
        return pools.view(_pool(pools, dtype), start, storage.shape, storage.strides)


def _check_unwritten(pools: Pools, dtype: DType) -> None:
    if dtype in pools.written and dtype in pools.why_frozen:
        raise UnsupportedError(pools.why_frozen[dtype])


def _storage_at(home: Home, dtype: DType, shape: Shape, strides: Shape) -> Storage:
    storage = object.__new__(Storage)
    Memory.__init__(storage, g.Input(dtype, shape, dense_layout(shape), strides))
    storage.trace, storage.input, storage.home = context.current(), None, home
    storage.shown = home.pools.shown.setdefault(dtype, set())
    return storage


def _new_home(pools: Pools, contents: g.Node, strides: Shape) -> Home:
    pool = _pool(pools, contents.dtype)
    tenant = pools.tenant(pool, functools.partial(Tenant, pools.number_of(pool)))

    def allocate(m: Machine, count: Expr) -> list[Expr]:
        return [m.new_object(tenant, m.extend_top(pool, count), count)]

    [handle] = pools.run(allocate, python_int(product(contents.shape)))
    home = Home(pools, scalars.as_index(handle, "a handle"))
    if ZERO not in contents.shape:
        start = pools.field(home.handle, Field.START)
        pools.view(pool, start, contents.shape, strides).write(contents)
    return home


def _is_dense(array: TracedArray) -> bool:
    return is_row_major(array.extents, array.window.strides)


def _can_move(storage: Storage) -> bool:
    """Whether every later use of it is traced after this one, so that it can be redirected."""
    trace, around = context.current(), context.interpreter().control.around
    is_new = storage.made_at > max([-1, *around.began]) and storage.scope is trace.scope
    return is_new and not (storage.input or storage.base or storage.why_frozen or storage.shown)


def _to_heap(array: TracedArray, is_dense: bool, is_shared: bool) -> TracedArray:
    """The same array on the heap: its own memory if that can be, and otherwise a copy."""
    pools, storage = current_pools(_WHAT), array.storage
    if storage.is_swapped or not (array.is_writeable or storage.input):
        raise UnsupportedError(f"{_WHAT} cannot be read-only or byte-swapped; give it a .copy()")
    if (_is_dense(array) or not is_dense) and (storage.home or _can_move(storage)):
        if storage.home is None:
            storage.home = _new_home(pools, storage.node, storage.strides)
        return array
    around = context.interpreter().control.around
    if (key := (id(array), *around.began[-1:])) in pools.frozen_copies:
        return pools.frozen_copies[key][0]
    shape, strides = array.extents, row_major_strides(array.extents)
    copy = _storage_at(_new_home(pools, array.read(), strides), storage.dtype, shape, strides)
    copy.shown.add(storage)
    result = TracedArray(copy, Window.whole(shape, strides))
    if is_shared or storage.input or storage.home or storage.base or storage.why_frozen:
        pools.frozen_copies[key] = result, array
        for each in aliases.shown_by(storage):
            if each.home:
                pools.why_frozen[each.dtype] = _SHARED
            # What a loop has written before this line, its next trip writes after.
            elif any(each.made_at < began < each.written_at for began in around.loops):
                raise UnsupportedError(_SHARED)
            each.why_frozen = each.why_frozen or _SHARED
        pools.why_frozen[storage.dtype] = _SHARED
        _check_unwritten(pools, storage.dtype)
    return result


@dataclasses.dataclass(frozen=True)
class HeapForm(Form):
    """An array as its handle, its offset, its lengths, its strides and the argument that it shows.

    Only those that may differ are among the parts.
    """

    dtype: DType
    # None for a length that varies.
    lengths: tuple[Index | None, ...]
    is_dense: bool = True
    has_alias: bool = dataclasses.field(default_factory=lambda: context.current().follows_aliases)
    has_handle = True

    @staticmethod
    def of(array: TracedArray, is_fixed: Callable[[Index], bool]) -> HeapForm:
        lengths = tuple(n if is_fixed(n) else None for n in array.extents)
        return HeapForm(array.element, lengths, _is_dense(array))

    @property
    def count(self) -> int:
        rank = len(self.lengths)
        strides, alias = rank * (not self.is_dense), (3 + rank) * self.has_alias
        return 2 + self.lengths.count(None) + strides + alias

    def joined(self, other: Form) -> Form:
        assert isinstance(other, HeapForm)
        lengths = is_kept_alike(self.lengths, other.lengths)
        return HeapForm(self.dtype, lengths, self.is_dense and other.is_dense)

    def parts(self, value: Any, sharers: Callable[[Memory], int]) -> list[Any]:
        given = as_array(value)
        alias = aliases.alias_of(given).numbers if self.has_alias else []
        array = _to_heap(given, self.is_dense, sharers(given.storage) > 1)
        home, window = array.storage.home, array.window
        varying = [n for n, fixed in zip(window.shape, self.lengths, strict=True) if fixed is None]
        strides = () if self.is_dense else window.strides
        numbers = home.handle, home.offset + window.offset, *varying, *strides
        return [*map(python_int, numbers), *alias]

    def _split(self, parts: Sequence[Any], length: Callable[[Any], Any], fixed: Any) -> list[Any]:
        """The handle, the offset, the shape, the strides if it has any, and the alias."""
        handle, offset, *others = parts
        rest = iter(others)
        shape = tuple(length(next(rest)) if n is None else n for n in fixed)
        return [handle, offset, shape, [next(rest) for _ in shape if not self.is_dense], [*rest]]

    def __call__(self, parts: Any) -> TracedArray:
        indices = [scalars.as_index(part, "a word") for part in parts]
        handle, offset, shape, given, alias = self._split(indices, as_length, self.lengths)
        strides = row_major_strides(shape) if self.is_dense else tuple(given)
        storage = _storage_at(
            Home(current_pools(_WHAT), handle, offset), self.dtype, shape, strides
        )
        storage.alias = [low_bits(python_int(number)) for number in alias]
        return TracedArray(storage, Window.whole(shape, strides))

    def decoder(self) -> Callable[[Heap, Sequence[int]], Any]:
        """What makes the real array, given its parts. Its fixed lengths have to be constants."""
        pools = current_pools(_WHAT)
        pool, shown = pools.number_of(_pool(pools, self.dtype)), pools.shown.get(self.dtype, ())
        if not self.has_alias and any(map(aliases.reaches_argument, shown)):
            raise aliases.AliasesNeededError
        fixed = [None if n is None else n.constant for n in self.lengths]

        def decode(heap: Heap, parts: Sequence[int]) -> Any:
            handle, offset, shape, strides, alias = self._split(parts, int, fixed)
            if handle not in heap.decoded:
                start, size = heap.header(handle)[: Field.LENGTH]
                heap.decoded[handle] = heap.array(pool)[start : start + size].copy()
            block = heap.decoded[handle]
            if self.is_dense or 0 in shape:
                array = block[offset:][: math.prod(shape)].reshape(shape)
            else:
                array = NUMPY.view(block, offset, shape, strides)
            array = heap.convert(array)
            return aliases.shown_part(array, alias, heap.outcome.given) if alias else array

        return decode
