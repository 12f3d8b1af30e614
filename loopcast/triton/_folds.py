"""The ops that combine lanes: reductions, scans, products, histograms and gathers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from loopcast.codegen.dtypes import F32, I32, I64
from loopcast.codegen.errors import OutOfRangeError, UnsupportedError
from loopcast.codegen.index import ZERO, Index
from loopcast.codegen.ir.builder import new_range
from loopcast.codegen.ir.expr import Expr, select
from loopcast.codegen.ir.nodes import Axis, Value, axes_of
from loopcast.triton._arithmetic import unsigned
from loopcast.triton._checks import Fault
from loopcast.triton._ops import Node, Op, Region
from loopcast.triton._tensors import Place, Scratch, Tensors, elementwise, unflatten

# The combiners that the loop IR has, as `_spell` writes them.
_REDUCERS = {
    f"{name}({operands})": reducer
    for operands in ("0,1", "1,0")
    for reducer, names in {
        "add": "addf addi",
        "mul": "mulf muli",
        "max": "maxsi maximumf",
        "min": "minsi minimumf",
        "and": "andi",
        "or": "ori",
        "greater_of": "maxnumf",
        "lesser_of": "minnumf",
    }.items()
    for name in names.split()
}
for _reducer, _order in (("argmax", "gt"), ("argmin", "lt")):
    for _wins in (
        f"ori(o{_order}(0,2),andi(oeq(0,2),slt(1,3)))",
        f"ori(s{_order}(0,2),andi(eq(0,2),slt(1,3)))",
    ):
        _REDUCERS[f"select({_wins},0,2),select({_wins},1,3)"] = _reducer
# How many runs of a row any other combiner takes side by side.
_RUNS = 16


def apply_region(t: Tensors, region: Region, operands: Sequence[Value]) -> list[Value]:
    """Run a function of scalars on every lane."""
    known = dict(zip(region.params, operands, strict=True))

    def get(node: Node) -> Value:
        return known.get(node) or t.value(node)

    def run(region: Region) -> list[Value]:
        for op in region.ops:
            if op.name == "if":
                choose = functools.partial(t.b.apply, "select", get(op.operands[0]))
                known.update(zip(op.results, map(choose, *map(run, op.regions)), strict=True))
            elif op.regions or (op.results and op.result.shape):
                cause = "a function that is applied to each element can have no loop and no tensor"
                raise UnsupportedError(cause, op.position)
            elif op.results and op.name != "constant":
                known[op.result] = elementwise(op, *(Expr(t.b, get(x)) for x in op.operands)).value
        return list(map(get, region.yields))

    return run(region)


def _reducer_of(op: Op) -> str | None:
    def spell(node: Node) -> str:
        if node.op is None:
            return str(region.params.index(node)) if node in region.params else "?"
        name = node.op.word if node.op.name in ("cmpi", "cmpf") else node.op.name
        return f"{name}({','.join(map(spell, node.op.operands))})" if node.op in region.ops else "?"

    [region] = op.regions
    found = _REDUCERS.get(",".join(map(spell, region.yields))) if len(region.ops) < 8 else None
    return found if found in ("and", "or") or not op.result.dtype.is_bool else None


def _lanes(t: Tensors, op: Op, number: int, size: int, kept: Place) -> Axis:
    """The axis along which an op combines."""
    axis = t.axis((t.dimensions.class_of(op, number), size), size).atom
    return axis if isinstance(axis, Axis) and axis not in axes_of(*kept) else t.b.axis("k", size)


def reduce(t: Tensors, op: Op) -> None:
    [number], kept, b = op.numbers("axis"), t.home(op.result), t.b
    size, reducer = op.operands[0].shape[number], _reducer_of(op)

    def read(at: Index) -> list[Value]:
        return [t.value(node, (*kept[:number], at, *kept[number:])) for node in op.operands]

    if size <= 2:
        found = read(ZERO)
        if size == 2:
            found = apply_region(t, op.regions[0], [*found, *read(Index.of(1))])
    elif reducer is None:
        return _reduce_in_order(t, op, number)
    else:
        axis = _lanes(t, op, number, size, kept)
        operands = [b.broadcast(value, frozenset([axis])) for value in read(Index.of(axis))]
        if reducer.endswith("_of"):
            found = [_extreme_number(Expr(b, operands[0]), reducer, axis).value]
        else:
            found = list(b.reduce(reducer, operands, [axis]))
    for node, value in zip(op.results, found, strict=True):
        t.define(node, value, kept)
    return None


def _extreme_number(x: Expr, choice: str, axis: Axis) -> Expr:
    """The greatest or least of the lanes that are not NaN, or NaN if all are."""
    b = x.builder
    reducer, worst = ("max", -math.inf) if choice == "greater_of" else ("min", math.inf)
    [found] = b.reduce(reducer, [x.apply(choice, worst).value], [axis])
    [has_number] = b.reduce("or", [x.eq(x).value], [axis])
    return select(Expr(b, has_number), Expr(b, found), math.nan)


def _reduce_in_order(t: Tensors, op: Op, number: int) -> None:
    shape = op.operands[0].shape
    outer, size, inner = math.prod(shape[:number]), shape[number], math.prod(shape[number + 1 :])
    sources = list(map(t.spill, op.operands))
    if outer * inner < _RUNS and size >= 4 * _RUNS:
        runs = [t.allocate(node, (outer * _RUNS * inner,)) for node in op.results]
        _fold(t, op, sources, runs, (outer * _RUNS, size // _RUNS, inner))
        sources, size = runs, _RUNS
    _fold(t, op, sources, list(map(t.allocate, op.results)), (outer, size, inner))


def _fold(
    t: Tensors, op: Op, sources: list[Scratch], targets: list[Scratch], shape: tuple[int, int, int]
) -> None:
    """Combine along the middle dimension, one element after another."""
    b, size = t.b, shape[1]
    outer, inner = (Index.of(b.axis("i", n)) if n > 1 else ZERO for n in shape[::2])

    def place(step: Index) -> list[Index]:
        step = size - 1 - step if op.attribute("reverse") == "true" else step
        return [(outer * size + step) * shape[2] + inner]

    def put(at: list[Index], values: Sequence[Value]) -> None:
        for target, value in zip(targets, values, strict=True):
            b.store(target.buffer, at, value)

    def advance(step: Index, *so_far: Value) -> list[Value]:
        found = [b.load(source.buffer, place(step)) for source in sources]
        found = apply_region(t, op.regions[0], [*so_far, *found]) if so_far else found
        if op.name == "scan":
            put(place(step), found)
        return found

    def trip(step: Index, *so_far: Value) -> list[Value]:
        with t.scope():
            return advance(step, *so_far)

    totals = b.repeat(new_range("step", 1, size), trip, *advance(ZERO))
    if op.name == "reduce":
        put([outer * shape[2] + inner], totals)


def scan(t: Tensors, op: Op) -> None:
    [number], place = op.numbers("axis"), t.home(op.result)
    axis, reducer = place[number].atom, _reducer_of(op)
    is_forward = op.attribute("reverse") != "true"
    if isinstance(axis, Axis) and is_forward and reducer in ("add", "mul", "max", "min"):
        t.define(op.result, t.b.scan(reducer, t.value(op.operands[0], place), axis))
    else:
        _scan_in_order(t, op, number)


def _scan_in_order(t: Tensors, op: Op, number: int) -> None:
    """Combine each element with ever more before it, until whole vectors can be scanned."""
    b, shape, sources = t.b, op.result.shape, list(map(t.spill, op.operands))
    outer, size, inner = math.prod(shape[:number]), shape[number], math.prod(shape[number + 1 :])
    is_reversed, row = op.attribute("reverse") == "true", size * inner
    while inner < _RUNS and row >= 2 * _RUNS:
        at = Index.of(b.axis("i", outer * row))
        place = Expr(b, b.index(at, I32)) & row - 1
        has_other = (place < row - inner if is_reversed else place >= inner).value
        other = at + (inner if is_reversed else -inner)
        own = [b.load(source.buffer, [at]) for source in sources]
        earlier = [b.load(source.buffer, [other], has_other) for source in sources]
        joined = apply_region(t, op.regions[0], [*earlier, *own])
        sources = [t.allocate(node, shape) for node in op.results]
        for source, *choices in zip(sources, joined, own, strict=True):
            b.store(source.buffer, [at], b.apply("select", has_other, *choices))
        size, inner = size // 2, 2 * inner
    _fold(t, op, sources, list(map(t.allocate, op.results)), (outer, size, inner))


def dot(t: Tensors, op: Op) -> None:
    """A product with all its bits, whatever precision it asks for."""
    b, (left, right, initial), shape = t.b, op.operands, op.result.shape
    depth = _lanes(t, op, len(shape), left.shape[-1], home := t.home(op.result))

    def multiply(*place: Index) -> Value:
        *batch, m, n = place
        k = Index.of(depth)
        a = b.broadcast(t.value(left, (*batch, m, k)), axes_of(m, k))
        c = b.broadcast(t.value(right, (*batch, k, n)), axes_of(k, n))
        start = t.value(initial, place)
        start = b.cast(start, F32) if start.dtype.is_half else start
        return b.cast(b.contract(a, c, depth, start), initial.dtype)

    if math.prod(shape[:-2]) == 1:
        t.define(op.result, multiply(*home))
        return
    for node in op.operands:
        t.spill(node)
    result, count = t.allocate(op.result), math.prod(shape[:-2])
    m, n = (Index.of(b.axis("i", size)) for size in shape[-2:])

    def multiply_one(number: Index) -> None:
        with t.scope():
            place = (*unflatten(number, shape[:-2]), m, n)
            b.store(result.buffer, result.at(place), multiply(*place))

    b.repeat(new_range("batch", 0, count), multiply_one)


def histogram(t: Tensors, op: Op) -> None:
    b, counts, (source, *masks) = t.b, t.allocate(op.result), op.operands
    b.store(counts.buffer, counts.at(t.home(op.result)), b.const(0, op.result.dtype))
    bins = unsigned(t.expr(source, place := t.home(source))).cast(I64)
    is_counted = t.checks.is_within(Index.of(bins.value), op.result.shape[0]).value
    mask = b.both(is_counted, t.value(masks[0], place) if masks else None)
    one = b.broadcast(b.const(1, op.result.dtype), axes_of(*place))
    b.store(counts.buffer, [Index.of(bins.value)], one, mask, "add")


def gather(t: Tensors, op: Op) -> None:
    [number], place, (source, indices) = op.numbers("axis"), t.home(op.result), op.operands
    size, at, scratch = source.shape[number], t.expr(indices, place).cast(I64), t.spill(source)
    is_inside = t.checks.is_within(Index.of(at.value), size)

    def error(index: int, _: object) -> OutOfRangeError:
        cause = f"index {index} is out of bounds for axis {number} with size {size}"
        return OutOfRangeError(cause, op.position)

    t.checks.note(Fault(error), (~is_inside).value, at.value)
    taken = (*place[:number], Index.of(at.value), *place[number + 1 :])
    t.define(op.result, t.b.load(scratch.buffer, scratch.at(taken), is_inside.value))


def cat(t: Tensors, op: Op) -> None:
    result = t.allocate(op.result)
    for number, node in enumerate(op.operands):
        first, *rest = place = t.home(node)
        at = result.at((first + number * node.shape[0], *rest))
        t.b.store(result.buffer, at, t.value(node, place))


def map_elementwise(t: Tensors, op: Op) -> None:
    if op.attribute("pack") != "1":
        raise UnsupportedError("tl.map_elementwise is supported only with pack=1", op.position)
    place = t.home(op.result)
    found = apply_region(t, op.regions[0], [t.value(node, place) for node in op.operands])
    for node, value in zip(op.results, found, strict=True):
        t.define(node, value, place)


FOLDS: dict[str, Callable[[Tensors, Op], None]] = {
    rule.__name__: rule for rule in (reduce, scan, dot, histogram, gather, cat, map_elementwise)
}
