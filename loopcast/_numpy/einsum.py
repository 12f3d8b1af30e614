"""`einsum`, and the products that are cases of it. Operands are contracted two at a time."""

from __future__ import annotations

import itertools
import math
import string
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from loopcast._numpy import indexing, products
from loopcast._numpy.elementwise import deliver
from loopcast._numpy.shapes import astype, layout_for
from loopcast._symbolic import context
from loopcast._symbolic.array import TracedArray, implements
from loopcast._symbolic.operands import as_array, as_dimensions, as_dtype, as_returned
from loopcast._symbolic.window import broadcast_shapes
from loopcast.codegen import promotion
from loopcast.codegen.dtypes import DType
from loopcast.codegen.errors import InvalidValueError
from loopcast.codegen.graph.layout import dense_layout
from loopcast.codegen.index import Index

# A letter, or for a dimension of the ellipsis its place, counted back from the last.
Labels = list[Hashable]


class _Term(NamedTuple):
    array: TracedArray
    labels: Labels

    def arrange(self, labels: Labels) -> TracedArray:
        """View it in the order of these labels, with a dimension of 1 for each that it lacks."""
        order = [self.labels.index(x) if x in self.labels else None for x in labels]
        return TracedArray(
            self.array.storage, self.array.window.rearranged(order), self.array.is_writeable
        )


def _labels(subscripts: str, rank: int | None, spare: int = 0) -> Labels:
    before, dots, after = subscripts.partition("...")
    if not set(before + after) <= set(string.ascii_letters):
        raise InvalidValueError(f"the subscripts {subscripts!r} must be letters and one '...'")
    if rank is not None and ((spare := rank - len(before + after)) < 0 or (spare and not dots)):
        raise InvalidValueError(f"the subscripts {subscripts!r} do not fit {rank} dimensions")
    if spare and not dots:
        raise InvalidValueError("the output needs a '...' for the dimensions that it stands for")
    return [*before, *range(-spare, 0), *after]


def _as_text(operands: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """Split the subscripts from the operands, each of which may be followed by its own list."""
    if isinstance(operands[0], str):
        return operands[0].replace(" ", ""), operands[1:]
    letters = string.ascii_uppercase + string.ascii_lowercase

    def spell(numbers: Any) -> str:
        return "".join("..." if n is Ellipsis else letters[n] for n in numbers)

    pairs = len(operands) // 2 * 2
    text = ",".join(map(spell, operands[1:pairs:2]))
    return text + "".join(f"->{spell(last)}" for last in operands[pairs:]), operands[:pairs:2]


@implements(np.einsum)
def einsum(
    *operands: Any,
    out: Any = None,
    dtype: Any = None,
    order: Any = "K",
    casting: Any = "safe",
    optimize: Any = False,
) -> TracedArray:
    text, given = _as_text(operands)
    inputs, arrow, output = text.partition("->")
    if len(inputs.split(",")) != len(given):
        raise InvalidValueError(f"the subscripts {text!r} do not fit {len(given)} operands")
    terms = [
        _Term(a, _labels(s, a.ndim))
        for s, a in zip(inputs.split(","), map(as_array, given), strict=True)
    ]
    counts = Counter(label for term in terms for label in term.labels)
    if not arrow:
        output = "..." + "".join(
            sorted(x for x, n in counts.items() if n == 1 and isinstance(x, str))
        )
    wanted = _labels(output, None, sum(isinstance(label, int) for label in counts))
    if len(set(wanted)) < len(wanted) or not counts.keys() >= set(wanted):
        raise InvalidValueError("each subscript of the output must appear once, and in an input")
    terms = list(map(_without_repeats, terms))
    if len(terms) == 1 and len(wanted) == len(counts) and out is None:
        view = terms[0].arrange(wanted)
        return view if wanted else view[()]
    if dtype is None:
        dtype = np.result_type(
            *(t.array.dtype for t in terms), *([] if out is None else [out.dtype])
        )
    terms = [_Term(astype(a, dtype, casting=casting, copy=False), labels) for a, labels in terms]
    node = _contract(terms, wanted).read()
    layout = layout_for(order, node.shape) or dense_layout(node.shape)
    return deliver(context.graph().copy(node, as_dtype(dtype), layout), out, casting)


def _without_repeats(term: _Term) -> _Term:
    array, labels = term
    for label in [label for label, count in Counter(labels).items() if count > 1]:
        dimensions = [d for d, other in enumerate(labels) if other == label]
        if any(array.shape[d] != array.shape[dimensions[0]] for d in dimensions):
            raise InvalidValueError(f"the dimensions with the subscript {label!r} differ in length")
        array = indexing.diagonal_of(array, dimensions)
        labels = [*(other for other in labels if other != label), label]
    return _Term(array, labels)


def _contract(terms: list[_Term], wanted: Labels) -> TracedArray:
    """Multiply and sum operands of one dtype. The result's may be wider."""
    scope, sizes = context.scope(), dict[Hashable, Index]()
    for array, labels in terms:
        for label, size in zip(labels, array.extents, strict=True):
            [sizes[label]] = broadcast_shapes([(sizes.get(label, size),), (size,)], scope)
    for number, (array, labels) in enumerate(terms):
        window = array.window.broadcast(tuple(sizes[label] for label in labels), scope)
        terms[number] = _Term(TracedArray(array.storage, window), labels)
    working = promotion.accumulator_dtype(terms[0].array.element)

    def kept(*chosen: int) -> Labels:
        others = (term.labels for number, term in enumerate(terms) if number not in chosen)
        needed = {*wanted, *itertools.chain(*others)}
        return [x for x in dict.fromkeys(x for n in chosen for x in terms[n].labels) if x in needed]

    def cost(pair: tuple[int, int]) -> int:
        return math.prod(scope.guards.hint(sizes[label]) for label in kept(*pair))

    while len(terms) > 1:
        pair = min(itertools.combinations(range(len(terms)), 2), key=cost)
        left, right = (_sum_out(terms[number], kept(number), working) for number in pair)
        product = _product(left, right, kept(*pair), working)
        terms = [product, *(term for number, term in enumerate(terms) if number not in pair)]
    return _sum_out(terms[0], wanted, working).arrange(wanted)


def _sum_out(term: _Term, kept: Labels, working: DType) -> _Term:
    dropped = [d for d, label in enumerate(term.labels) if label not in kept]
    if not dropped:
        return term
    total = context.graph().reduce("add", term.array.read(), dropped, working)
    return _Term(TracedArray.holding(total, False), [x for x in term.labels if x in kept])


def _product(left: _Term, right: _Term, kept: Labels, working: DType) -> _Term:
    rows = [x for x in left.labels if x not in right.labels]
    columns = [x for x in right.labels if x not in left.labels]
    inner = [x for x in left.labels if x not in kept]
    if not (rows and columns and inner) or working.is_bool:
        labels = list(
            dict.fromkeys(max(left.labels, right.labels, key=len) + left.labels + right.labels)
        )
        a, b = (astype(term.arrange(labels), working.numpy, copy=False) for term in (left, right))
        return _sum_out(_Term(as_array(a * b), labels), kept, working)
    batch = [x for x in left.labels if x in right.labels and x in kept]
    sizes = {x: n for a, labels in (left, right) for x, n in zip(labels, a.shape, strict=True)}

    def matrices(term: _Term, *groups: Labels) -> TracedArray:
        shape = [*(sizes[x] for x in batch), *(math.prod(sizes[x] for x in xs) for xs in groups)]
        stack: TracedArray = term.arrange([*batch, *itertools.chain(*groups)]).reshape(shape)
        return stack

    dtype = left.array.element if left.array.element is right.array.element else working
    node = products.of_matrices(matrices(left, rows, inner), matrices(right, inner, columns), dtype)
    labels = [*batch, *rows, *columns]
    product = TracedArray.holding(context.graph().cast(node, working))
    return _Term(product.reshape([sizes[x] for x in labels]), labels)


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> TracedArray:
    a, b = as_array(a), as_array(b)
    if not isinstance(axes, list | tuple | np.ndarray):
        axes = range(-int(axes), 0), range(int(axes))
    own, theirs = (as_dimensions(chosen, x.ndim) for chosen, x in zip(axes, (a, b), strict=True))
    if [a.shape[d] for d in own] != [b.shape[d] for d in theirs]:
        raise InvalidValueError("shape mismatch between the dimensions that are summed")
    shared = dict(zip(theirs, own, strict=True))
    first: Labels = list(range(a.ndim))
    second: Labels = [shared.get(d, a.ndim + d) for d in range(b.ndim)]
    graph = context.graph()
    dtype = promotion.common_dtype([a.element, b.element], graph.policy)
    terms = [
        _Term(astype(x, dtype.numpy, copy=False), labels) for x, labels in ((a, first), (b, second))
    ]
    node = _contract(terms, [x for x in first + second if x not in own]).read()
    return TracedArray.holding(graph.copy(node, dtype, dense_layout(node.shape)), False)


@implements(np.inner)
def inner(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    if not (a.ndim and b.ndim):
        return a * b
    product = tensordot(a, b, (-1, -1))
    return as_returned(product)
