"""Questions about ops that several passes and printers ask."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from loopcast.codegen.dtypes import I64
from loopcast.codegen.index import (
    ONE,
    ZERO,
    Compound,
    Index,
    Symbol,
    maximum,
    product,
    total,
)
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.operators import OPERATORS

# The longest stride at which bytes are worth shuffling sixteen at a time.
_NEAR_BYTES = 6
_EFFECTS_ON_CONTROL = (ir.CheckIndex, ir.Locate, ir.Require, ir.Run, ir.Poll, ir.While)
_EFFECTS = (ir.Store, ir.MatrixOp, ir.Prefetch, ir.Barrier, ir.Effect, *_EFFECTS_ON_CONTROL)
_CONTROL = (ir.For, ir.While, ir.If, ir.Locate, ir.Require)
_PLAIN = (ir.Compute, ir.Reduce, ir.Store, ir.Alloc, ir.DefineAxis, *_CONTROL)


def nested(op: ir.Op) -> Iterator[ir.Op]:
    """The op, and every op inside it."""
    yield op
    for block in op.blocks:
        yield from block.walk()


def is_scheduled(program: ir.Program) -> bool:
    """Whether it is past the point from which a whole pipeline can take it."""
    ops = program.body.walk()
    return program.stage > ir.Stage.UNIFIED or any(isinstance(op, ir.Matrices) for op in ops)


def may_be_routine(op: ir.Op) -> bool:
    """Whether it is all in reals, and surely checks nothing, not even that memory could grow."""
    ops = list(nested(op))
    lengths = [each.axis.count or ZERO for each in ops if isinstance(each, ir.DefineAxis)]
    lengths += [each.buffer.count for each in ops if isinstance(each, ir.Alloc)]
    return not (
        any(isinstance(each, ir.Effect | ir.CheckIndex | ir.Run) for each in ops)
        or any(map(is_computed, lengths))
        or any(buffer.dtype.is_complex for buffer in named_buffers(op))
    )


def accesses(op: ir.Op) -> list[ir.Load | ir.Store]:
    return [inner for inner in nested(op) if isinstance(inner, ir.Load | ir.Store)]


def is_update(op: ir.Op) -> bool:
    """Whether it is a store whose outcome depends on what is there."""
    return isinstance(op, ir.Store) and op.combine not in (None, "any")


def ordered_accesses(op: ir.Op) -> list[ir.Load | ir.Store]:
    """The loads and stores whose order can matter."""
    return [a for a in accesses(op) if not (isinstance(a, ir.Store) and a.combine == "any")]


def effects_in(op: ir.Op) -> list[ir.Effect]:
    return [inner for inner in nested(op) if isinstance(inner, ir.Effect)]


def has_own_memory(kernel: ir.Kernel) -> bool:
    """Whether nothing else can touch its buffers while it runs."""
    return all(op.pools for op in kernel.body.walk() if isinstance(op, ir.Foreign))


def named_buffers(op: ir.Op) -> list[ir.Buffer]:
    """Those that it touches, in order of their first use."""
    found: list[ir.Buffer | None] = []
    for inner in nested(op):
        if isinstance(inner, ir.Load | ir.Store | ir.MatrixOp | ir.Prefetch):
            found.append(inner.buffer)
        elif isinstance(inner, ir.Effect):
            found += inner.changed
    return list(dict.fromkeys(filter(None, found)))


def plain_sizes(program: ir.Program) -> set[ir.Entity]:
    """The parameters from which a launcher can work out how much memory to give it."""
    return {p for p in program.all_params if not isinstance(p, ir.Value | ir.Buffer)}


def written_buffers(op: ir.Op) -> set[ir.Buffer]:
    return {buffer for effect in effects_in(op) for buffer in effect.changed} | {
        inner.buffer
        for inner in nested(op)
        if isinstance(inner, ir.Store)
        or (isinstance(inner, ir.MatrixOp) and inner.action == "store")
        if inner.buffer is not None
    }


def has_effects(op: ir.Op) -> bool:
    """Whether it must run even if its results are unused. A `while` must: it may never end."""
    if isinstance(op, ir.Compute):
        return False
    return any(isinstance(inner, _EFFECTS) for inner in nested(op))


def has_lanes(op: ir.Op) -> bool:
    """Whether it defines an axis, or a value that has one."""
    return isinstance(op, ir.DefineAxis) or any(value.axes for value in op.values)


def is_plain(op: ir.Op) -> bool:
    """Whether the op itself does no more than compute, check, branch, loop and use arrays."""
    return isinstance(op, _PLAIN)


def is_whole(buffer: ir.Buffer) -> bool:
    """Whether it has a shape, and all the memory that the shape says."""
    roles = ir.Role.IN, ir.Role.OUT, ir.Role.INOUT, ir.Role.TEMP
    return buffer.shape is not None and buffer.role in roles


def is_rare(arm: ir.Block) -> bool:
    """Whether it is seldom taken: it makes room, or only keeps a record, as of a failed check."""
    if any(isinstance(op, ir.Grow) for op in arm.ops):
        return True
    stores = [op for op in arm.walk() if isinstance(op, ir.Store)]
    if not stores or any(op.combine != "any" for op in stores):
        return False
    work = (op for op in arm.walk() if not isinstance(op, ir.If | ir.Const))
    return not any(
        isinstance(op, ir.Load) or op.blocks or any(value.dtype.is_float for value in op.values)
        for op in work
    )


def polls(op: ir.Op) -> bool:
    return any(isinstance(inner, ir.Poll) for inner in nested(op))


def combined_axes(op: ir.Op) -> tuple[ir.Axis, ...]:
    """The axes along which the op itself moves data from one lane to another."""
    if isinstance(op, ir.Reduce):
        return op.axes
    return (op.axis,) if isinstance(op, ir.Scan | ir.Contract | ir.Shuffle | ir.Extract) else ()


def is_of_matrices(op: ir.Contract) -> bool:
    left, right = op.left.axes, op.right.axes
    return len(left) == len(right) == len(op.result.axes) == 2 and left & right == {op.axis}


def counted_axis(op: ir.Op | None, producers: Mapping[Any, ir.Op]) -> ir.Axis | None:
    """The axis whose lanes it counts, as a tile's length does."""
    match op:
        case ir.Reduce(reducer="add", operands=[term], axes=[axis]) if term.dtype is I64:
            one = producers.get(term)
            return axis if isinstance(one, ir.Const) and one.value == 1 else None
    return None


def dependents(ops: Iterable[ir.Op], sources: Iterable[ir.Op]) -> set[ir.Op]:
    """Those of the ops, which are in order, that need a value of one of the sources."""
    tainted: set[ir.Entity] = {value for op in sources for value in op.values}
    found = set()
    for op in ops:
        if not tainted.isdisjoint(op.uses):
            found.add(op)
            tainted.update(op.defines)
    return found


def recipe_of(
    value: ir.Value,
    producers: Mapping[ir.Value, ir.Op],
    written: set[ir.Buffer],
    is_remade: Callable[[ir.Value], bool],
) -> list[ir.Compute]:
    """The ops, in order, that make it again lane by lane, from memory that stays as it is.

    It is empty if the value has other sources. Operands that are not remade are taken as they are.
    """
    found: dict[ir.Value, ir.Compute] = {}
    pending = [value]
    while pending:
        if (wanted := pending.pop()) in found:
            continue
        op = producers.get(wanted)
        if not isinstance(op, ir.Compute) or combined_axes(op) or not written.isdisjoint(op.uses):
            return []
        found[wanted] = op
        pending += [v for v in op.uses if isinstance(v, ir.Value) and is_remade(v)]
    return sorted(found.values(), key=lambda op: op.result.key)


def address(op: ir.Load | ir.Store) -> Index:
    return op.buffer.offset(op.indices)


def divisions_in(indices: Iterable[Index]) -> Iterator[Compound]:
    """Their quotients and remainders, and those of what is divided."""
    for index in indices:
        for term in index.compounds:
            yield from [term] * (term.kind in ("//", "%"))
            yield from divisions_in([term.left])


def is_computed(index: Index) -> bool:
    """Whether it names a value, and not only sizes, axes and loop variables."""
    return any(isinstance(symbol, ir.Value) for symbol in index.symbols)


def is_gathered(index: Index) -> bool:
    """Whether it names a value that differs from lane to lane."""
    return any(isinstance(symbol, ir.Value) and symbol.axes for symbol in index.symbols)


def separate_lanes(index: Index) -> tuple[Index, Index]:
    """The terms that are the same in every lane, and the others."""
    varying = Index({m: c for m, c in index.terms.items() if ir.axes_of(Index({m: 1}))})
    return index - varying, varying


def stride_along(op: ir.Load | ir.Store, axis: ir.Axis) -> Index | None:
    """The distance between neighbouring lanes, where 1 is side by side. None where it varies."""
    offset = address(op)
    if any(isinstance(s, ir.Value) and axis in s.axes for s in offset.symbols):
        return None
    stride = offset.stride(axis)
    taken = op.result.dtype.size // op.buffer.dtype.size if isinstance(op, ir.Load) else 1
    return stride if stride is None else stride // taken


def has_own_lanes(op: ir.Store) -> bool:
    """Whether each of its lanes surely has an element to itself."""
    plain = [index for index in op.indices if not is_gathered(index)]
    return all(
        any((i.stride(axis) or ZERO).constant and ir.axes_of(i) == {axis} for i in plain)
        for axis in op.axes
    )


def near_stride(op: ir.Load | ir.Store, axis: ir.Axis, lanes: int) -> int | None:
    """A stride other than 1 at which shuffling whole registers beats going lane by lane."""
    stride = stride_along(op, axis)
    step = None if stride is None else stride.constant
    return step if step and step != 1 and 4 * abs(step) <= 3 * lanes else None


def flip_along(op: ir.Op, axis: Symbol) -> tuple[Index, bool] | None:
    """For a condition that changes once along the axis: at which lane, and whether to true."""
    if not isinstance(op, ir.NonNegative) or (stride := op.index.stride(axis)) not in (1, -1):
        return None
    rest = op.index.substitute({axis: ZERO})
    return (-rest, True) if stride == 1 else (rest + 1, False)


def has_separate_stores(kernel: ir.Kernel, axis: ir.Axis) -> bool:
    """Whether it is straight-line code in which no lane reads or writes what another writes."""
    ops, written = kernel.body.ops, written_buffers(kernel)
    stores = [op for op in ops if isinstance(op, ir.Store)]
    return (
        not any(op.blocks or (isinstance(op, ir.Load) and op.buffer in written) for op in ops)
        and len(stores) == len(written)
        and all(stride_along(op, axis) not in (None, 0) for op in stores)
    )


def captures(kernel: ir.Kernel) -> list[ir.Entity]:
    """A kernel's parameters: its buffers in order of use, then its sizes and scalars."""
    used = kernel.body.uses
    buffers = [buffer for buffer in named_buffers(kernel) if buffer in used]
    symbols = (entity for entity in used if not isinstance(entity, ir.Buffer))
    return [*buffers, *sorted(symbols, key=lambda symbol: (symbol.name, symbol.key))]


def cost(op: ir.Op) -> int:
    """Roughly how many instructions one vector of this op takes."""
    if isinstance(op, ir.Apply):
        return OPERATORS[op.operator].cost
    if isinstance(op, ir.Const | ir.DefineAxis | ir.Alloc | ir.Prefetch):
        return 0
    if op.blocks:
        return 20 * sum(cost(inner) for block in op.blocks for inner in block.ops)
    return 20 if isinstance(op, ir.Foreign) else 6 if isinstance(op, ir.Scan) else 1


def work_of(op: ir.Op, known: frozenset[ir.Entity]) -> Index:
    """Roughly its instructions, as far as the sizes tell."""
    if not op.blocks:
        axes = [entity for entity in op.uses if isinstance(entity, ir.Axis)]
        return product(a.count for a in axes if a.count and a.count.symbols <= known) * cost(op)
    lengths = (maximum(span.stop - span.start, 0) for span in op.loop_ranges)
    trips = product(length if length.symbols <= known else ONE * 16 for length in lengths)
    return trips * total(work_of(inner, known) for block in op.blocks for inner in block.ops)


def lane_count(kernel: ir.Kernel, axis: ir.Axis, vector_bytes: int) -> int:
    """How many of the widest element that has the axis fit a register.

    16-bit floats convert through float32, and bytes are divided in 16 bits.
    """
    sizes, most = [1], vector_bytes
    for op in kernel.body.walk():
        if axis in op.uses:
            sizes += [value.dtype.size for value in op.values if axis in value.axes]
            if isinstance(op, ir.Load | ir.Store):
                sizes.append(op.buffer.dtype.size)
                most = min(most, _useful_lanes(op, axis, vector_bytes))
            elif isinstance(op, ir.Cast) and op.kind != "bitcast":
                sizes += [4 for value in (op.operand, op.result) if value.dtype.is_half]
            elif isinstance(op, ir.Apply) and op.operator in ("floordiv", "mod", "fmod"):
                sizes.append(2)
    return min(vector_bytes // max(sizes), most)


def _useful_lanes(op: ir.Load | ir.Store, axis: ir.Axis, vector_bytes: int) -> int:
    """The most lanes that help an access. Elements fetched one by one gain nothing from more."""
    stride = stride_along(op, axis)
    if stride is None or stride == 1:
        return vector_bytes // 8 if stride is None else vector_bytes
    # One instruction shuffles 16 bytes, but not on the x86 processors whose registers end there.
    are_near_bytes = op.buffer.dtype.size == 1 and 0 < abs(stride.constant or 0) <= _NEAR_BYTES
    return 16 if are_near_bytes and vector_bytes > 16 else vector_bytes // 4


def inlinable_values(block: ir.Block) -> set[ir.Value]:
    """The values that a printer can write inside the expression that uses them.

    These are the constants, and the nameless results that are used once, on the source line and
    in the block that computes them, with no store or loop in between.
    """
    counts: Counter[ir.Value] = Counter()
    candidates: dict[ir.Value, ir.Op] = {}
    chosen: set[ir.Value] = set()

    def visit(block: ir.Block) -> None:
        fresh: set[ir.Value] = set()
        for op in block.ops:
            for value in _operands(op):
                counts[value] += 1
                if value in fresh and not op.blocks and candidates[value].position == op.position:
                    chosen.add(value)
            for inner in op.blocks:
                visit(inner)
            if isinstance(op, ir.Compute):
                candidates[op.result] = op
                fresh.add(op.result)
            elif op.blocks or isinstance(op, ir.Store | ir.MatrixOp | ir.Barrier | ir.Effect):
                fresh.clear()
        counts.update(block.yields)

    visit(block)
    result: set[ir.Value] = set()
    # Printed expressions are kept short, in ops.
    size: dict[ir.Value, int] = {}
    for value, op in candidates.items():
        inner = [operand for operand in _operands(op) if operand in result]
        if isinstance(op, ir.Const) or (isinstance(op, ir.Broadcast) and size.get(op.operand) == 0):
            size[value] = 0
        elif value in chosen and counts[value] == 1 and not value.name:
            length = sum(size[operand] for operand in inner) + (3 if isinstance(op, ir.Load) else 1)
            if length > 4:
                continue
            size[value] = length
        else:
            continue
        result.add(value)
    return result


def _operands(op: ir.Op) -> Iterator[ir.Value]:
    """The values that the op itself names, once for each mention."""
    for field in op.inputs:
        for item in field if isinstance(field, tuple) else (field,):
            if isinstance(item, ir.Value):
                yield item
            elif isinstance(item, Index):
                # Twice, since an index may be printed in more than one piece.
                yield from 2 * [s for s in item.symbols if isinstance(s, ir.Value)]
