"""Registers kernels as the lowerings of the patterns and the operations that they compute."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from loopcast._jit import jit
from loopcast._symbolic import context
from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.run_time import python_int
from loopcast.codegen import dtypes, promotion
from loopcast.codegen.errors import Position
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.attention import Attention, match_attention
from loopcast.codegen.graph.constants import is_worth_keeping
from loopcast.codegen.graph.equality import are_equal
from loopcast.codegen.graph.layout import dense_layout, new_axes, point
from loopcast.codegen.graph.registry import Match, Operation, lowers
from loopcast.codegen.graph.roots import extent
from loopcast.codegen.graph.uses import Use, Uses, source
from loopcast.codegen.index import Index, Symbol, estimate, minimum, product, symbols_of
from loopcast.codegen.passes.cpu.multiplying.plan import registers_across
from loopcast.codegen.promotion import Policy
from loopcast.codegen.reasons import Topic, because
from loopcast.codegen.targets import CACHE_LINE, MOST_PRIVATE_ELEMENTS
from loopcast.kernels._attention import attend
from loopcast.kernels._common import working_dtype
from loopcast.kernels._factorising import cholesky, singular_vectors, solve
from loopcast.kernels._matmul import (
    deep_product,
    is_worth_mirroring,
    is_worth_splitting,
    is_worth_tiling,
    panel_product,
    symmetric_product,
    tiled_product,
)
from loopcast.kernels._multiplying import multiply_runs, running_products
from loopcast.kernels._ordering import arrange, compress, search
from loopcast.kernels._scatter import ATOMICS, count, scatter_in_order
from loopcast.kernels._visibility import visible_blocks

# With fewer queries, the scores are small and a tile of them would be mostly empty.
_FEWEST_QUERIES = 16
_UNKNOWN_SIZES = "one of its sizes is 0, or is known only while the program runs"
_UNCHECKED = (arrange, search, singular_vectors)
_attend_kernel, _visible_kernel = jit(attend), jit(visible_blocks)


@contextlib.contextmanager
def as_library(position: Position | None = None) -> Iterator[None]:
    """Trace under NumPy's promotion, which the kernels assume, at this line or the current one."""
    trace = context.current()
    outer, trace.position = trace.position, position or trace.position
    try:
        with trace.promoting(Policy.NUMPY):
            yield
    finally:
        trace.position = outer


def _is_known(*nodes: g.Node) -> bool:
    """Whether their shapes are known before the call, and not empty."""
    return all(context.guards().is_known(*node.shape) and 0 not in node.shape for node in nodes)


@lowers(g.MatMul, g.Elementwise)
def _attention(node: g.Node) -> Match | None:
    if (found := match_attention(node)) is None:
        return None
    if not _is_known(node, found.scores, found.scores.left):
        return because(None, Topic.DECLINED, _UNKNOWN_SIZES, node, found.scores)
    if not context.guards().at_least(queries := node.shape[-2], _FEWEST_QUERIES):
        why = f"it takes {_FEWEST_QUERIES} queries or more, and there are {queries}"
        return because(None, Topic.DECLINED, why, node, found.scores)
    others = [use for step in found.adjustments for use in step.operands if use is not None]
    operands = [use.node for use in (found.q, found.k, found.v, *others)]

    def replace() -> g.Node:
        with as_library(node.position):
            return _attend(found, node)

    return Match(operands, found.scores, replace)


def _attend(found: Attention, result: g.Node) -> g.Node:
    def array(use: Use, *axes: Symbol) -> TracedArray:
        axes = (*found.batch, *axes)
        layout = dense_layout(tuple(axis.count for axis in axes if axis.count is not None))
        return TracedArray.holding(context.graph().view(use.node, axes, use.at, layout))

    def operand(use: Use | None) -> Any:
        is_number = isinstance(use, Use) and isinstance(use.node, g.Constant | g.Parameter)
        return use and (use.node if is_number else array(_strong(use), found.query, found.key))

    steps = [(step.node, list(map(operand, step.operands))) for step in found.adjustments]

    def adjust(scores: TracedArray, batch: Sequence[Any], m: slice, n: slice) -> TracedArray:
        graph = context.graph()
        for node, operands in steps:
            taken = []
            for other, dtype in zip(operands, node.signature, strict=True):
                if other is None:
                    value = scores.read()
                else:
                    tile = other if isinstance(other, g.Node) else other[(*batch, m, n)].read()
                    value = graph.cast(tile, dtype)
                taken.append(graph.cast(value, promotion.accumulator_dtype(dtype)))
            scores = TracedArray.holding(graph.apply(node.operator, *taken))
        return scores

    q, k = array(found.q, found.query, found.depth), array(found.k, found.key, found.depth)
    # The softmax is taken in the dtype of `out`, so that has to hold the scores too.
    is_wide = any(node.dtype is dtypes.F64 for node in (found.scores, *(n for n, _ in steps)))
    dtype = dtypes.F64 if is_wide else result.dtype
    out = TracedArray.holding(context.graph().empty(dtype, result.shape))
    v = array(found.v, found.key, found.feature)

    def finish(batch: Sequence[Any], m: slice, acc: Any, top: Any, total: Any) -> None:
        out[*batch, m, :] = acc / total[:, None]

    others = (source(use, Uses()) for step in found.adjustments for use in step.operands if use)
    varying = symbols_of(coordinate for use in others for coordinate in use.at)
    batches = tuple(out.shape[d] if axis in varying else 1 for d, axis in enumerate(found.batch))
    visible = _visible_kernel(q, k, adjust, batches if found.key in varying else None)
    _attend_kernel(q, k, v, working_dtype(out), adjust, finish, False, visible)
    return out.read()


def _strong(use: Use) -> Use:
    node = use.node
    return use._replace(node=context.graph().copy(node, dtypes.strong(node.dtype)))


def _size_to_plan_for(size: Index) -> Any:
    """A size that only the running program has is taken to be large, if it can be."""
    guards = context.guards()
    largest = size if guards.is_known(size) else guards.extremes.highest(size)
    return estimate(size) if largest is None else python_int(largest)


# Registered after attention, which may end at the same node.
@lowers(g.MatMul)
def _product(node: g.MatMul) -> Match | None:
    rows, columns, depth = map(_size_to_plan_for, (*node.shape[-2:], node.left.shape[-1]))
    if 0 in (*node.left.shape, *node.right.shape):
        return because(None, Topic.DECLINED, "one of its sizes is 0", node, node)
    if not is_worth_tiling(rows, columns, depth):
        return because(None, Topic.DECLINED, "it is too thin or small to repay tiles", node, node)

    def replace() -> g.Node:
        results = product(node.shape).constant
        is_deep = (
            results is not None and _is_known(node.left) and is_worth_splitting(results, depth)
        )
        multiply = deep_product if is_deep else multiply_in_tiles
        with as_library(node.position):
            a, b = map(TracedArray.holding, node.operands)
            is_gram = a.ndim == 2 and _is_known(node.left, node.right)
            is_gram = is_gram and are_equal(a.T.read(), node.right, operator.is_)
            is_mirrored = is_gram and is_worth_mirroring(rows, depth, a.dtype)
            result: g.Node = (
                symmetric_product(a, is_deep) if is_mirrored else multiply(a, b)
            ).read()
        return result

    return Match((), node, replace)


def multiply_in_tiles(a: TracedArray, b: TracedArray) -> Any:
    """Multiply by `tiled_product`, or by panels that are packed once if `b` is constant."""
    if a.ndim == 2 and a.element in (dtypes.F32, dtypes.F64) and is_worth_keeping(b.read()):
        return panel_product(a, pack_panels(b), b.shape[1])
    return tiled_product(a, b)


def pack_panels(matrices: TracedArray) -> TracedArray:
    """Copy `[..., depth, columns]` into `[..., panels, depth, width]`, as registers take them."""
    *batches, depth, columns = matrices.shape
    across = registers_across(columns * matrices.itemsize / CACHE_LINE)
    width, graph = across * CACHE_LINE // matrices.itemsize, context.graph()
    *outer, panel, step, lane = axes = new_axes(
        tuple(map(Index.of, (*batches, -(-columns // width), depth, width)))
    )
    # The last panel is filled up with its last column.
    at = *point([*outer, step]), minimum(width * point([panel])[0] + point([lane])[0], columns - 1)
    layout = dense_layout(tuple(map(extent, axes)))
    return TracedArray.holding(graph.pack(graph.view(matrices.read(), axes, at, layout)))


@lowers(Operation.SCATTER)
def _scatter(
    out: TracedArray,
    places: tuple[Any, ...],
    rows: TracedArray,
    ufunc: Any,
    where: Any,
    may_regroup: bool = False,
) -> None:
    is_sum = ufunc is np.add and where is None and rows.ndim == 1
    is_exact = out.itemsize >= 4 and np.result_type(out.dtype, rows.dtype).kind in "iu"
    counters = product(out.storage.shape).bounds[1]
    # On a CPU, atomic additions pay only where each thread can have a copy of the counters.
    are_few = counters <= min(MOST_PRIVATE_ELEMENTS, estimate(rows.extents[0]))
    with as_library(context.current().locate()):
        if is_sum and (is_exact or may_regroup) and are_few:
            count(out, places, rows)
        else:
            scatter_in_order(out, places, rows, ufunc, atomic_for(ufunc, out, rows), where)


def atomic_for(ufunc: Any, out: TracedArray, rows: TracedArray) -> Any:
    """The atomic that gives the bits of `ufunc` for each update, if there is one."""
    if out.itemsize < 4 or out.dtype.kind not in "iuf" or context.scope().has_values:
        return None
    common, node = np.result_type(out.dtype, rows.dtype), rows.read()
    while isinstance(node, g.View | g.Cast) and node.dtype is dtypes.strong(node.operand.dtype):
        node = node.operand
    # A sum of two float32s rounds no differently by way of float64.
    is_real = common.kind == out.dtype.kind == "f"
    fits = is_real and isinstance(node, g.Constant) and out.element.round(node.value) == node.value
    wraps = ufunc in (np.add, np.subtract) and common.kind in "iu"
    return ATOMICS.get(ufunc) if common == out.dtype or fits or wraps else None


def _in_library(kernel: Callable[..., Any], *arguments: Any) -> Any:
    trace = context.current()
    checks, trace.is_checked = trace.is_checked, kernel not in _UNCHECKED
    try:
        with as_library(trace.locate()):
            return kernel(*arguments)
    finally:
        trace.is_checked = checks


_KERNELS: dict[Operation, Callable[..., Any]] = {
    Operation.PRODUCT_IN_ORDER: multiply_runs,
    Operation.RUNNING_PRODUCT: running_products,
    Operation.COMPRESS: compress,
    Operation.SEARCH: search,
    Operation.ARRANGE: arrange,
    Operation.SOLVE: solve,
    Operation.CHOLESKY: cholesky,
    Operation.SINGULAR_VECTORS: singular_vectors,
}
for _operation, _kernel in _KERNELS.items():
    lowers(_operation)(functools.partial(_in_library, _kernel))
