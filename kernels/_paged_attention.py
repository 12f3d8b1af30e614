"""One step of decoding, from keys and values that lie in pages of a shared cache."""

import numpy as np

import loopcast as lc
from loopcast._numpy.value_checks import refuse_if
from loopcast.kernels._attention import scale_of
from loopcast.kernels._common import (
    Array,
    require,
    require_integers,
    require_one_dtype,
    working_dtype,
)
from loopcast.kernels._online_softmax import add_keys, no_keys


@lc.jit
def paged_attention(
    q: Array,
    keys: Array,
    values: Array,
    pages: Array,
    lengths: Array,
    *,
    scale: float | None = None,
) -> Array:
    """Each sequence's one query attends to its first `lengths[b]` keys.

    `q` is `[sequences, heads, depth]`. `keys` and `values` are `[pages, shared heads, page size,
    depth]`, and `pages[b]` lists the pages of sequence `b` in order.
    """
    _check(q, keys, values, pages, lengths)
    factor = scale_of(q, scale)
    _, shared, size, features = values.shape
    # The heads that share their keys are the rows of one product.
    queries = q.reshape(len(q), shared, q.shape[1] // shared, q.shape[2])
    out = np.empty((*queries.shape[:-1], features), q.dtype)
    for b, h in lc.parallel(len(q), shared):
        is_needed = np.arange(pages.shape[1]) * size < lengths[b]
        refuse_if((is_needed & (pages[b] < 0)).any(), "a sequence needs a negative page")
        query = queries[b, h]
        sums = no_keys(len(query), features, working_dtype(q))
        for n in lc.tiles(lengths[b]):
            tokens = np.arange(n.start, n.stop)
            page, slot = pages[b, tokens // size], tokens % size
            scores = lc.dot(query, keys[page, h, slot].T) * factor
            sums = add_keys(sums, scores, values[page, h, slot])
        out[b, h] = sums[2] / np.where(sums[1] == 0, 1, sums[1])[:, None]
    return out.reshape(*q.shape[:-1], features)


def _check(q: Array, keys: Array, values: Array, pages: Array, lengths: Array) -> None:
    require_one_dtype("q, keys and values", q, keys, values)
    require_integers("the pages", pages)
    require_integers("the lengths", lengths)
    are_caches = keys.ndim == values.ndim == 4 and keys.shape[:3] == values.shape[:3]
    require(are_caches, "keys and values are [pages, heads, page size, depth]", keys, values)
    require(0 not in keys.shape[1:], "a page must not be empty", keys)
    fits = q.ndim == 3 and q.shape[2] == keys.shape[3] and q.shape[1] % keys.shape[1] == 0
    require(fits, "q is [sequences, heads, depth], and the keys' heads divide its own", q, keys)
    are_listed = pages.ndim == 2 and pages.shape[:1] == lengths.shape == q.shape[:1]
    require(are_listed, "each sequence needs a row of pages and a length", q, pages, lengths)
