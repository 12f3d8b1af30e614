"""Has a scatter write the input that it updates, which spares two copies of a model's cache."""

from __future__ import annotations

import torch
from torch import fx

from loopcast.torch._lowerings import LOWERINGS, arguments_of
from loopcast.torch._routes import UPDATE, Route, Routes
from loopcast.torch._settings import Settings
from loopcast.torch._tensors import dimension_order, tensors_in, value_of

aten = torch.ops.aten

# Their lowerings take `in_place`.
_SCATTERS = (
    *(aten.index_put.default, aten.index_copy.default),
    *(aten.slice_scatter.default, aten.select_scatter.default),
)


def scatter_in_place(graph: fx.Graph, routes: Routes, settings: Settings) -> None:
    """Make each such scatter a write with no result, and give its readers the input instead.

    Needs: a route for each node. Guarantees: only compiled nodes read that input. Those that read
    its old value are operands of the scatter, and so stay ahead of it.

        y = index_put(x, i, v); f(y); copy_(x, y)    ->    index_put(x, i, v, in_place=True); f(x)
    """
    for update in graph.find_nodes(op="call_function", target=UPDATE):
        given, new = update.all_input_nodes[0], update.all_input_nodes[-1]
        is_scatter = routes[update] is Route.COMPILED and new.target in _SCATTERS
        is_ours = is_scatter and settings.lowering(new.target) is LOWERINGS[new.target]
        if is_ours and new.args[0] is given and _may_overwrite(given, new, update, routes):
            del routes[update]
            graph.erase_node(update)
            new.replace_all_uses_with(given)
            new.update_kwarg("in_place", True)


def _may_overwrite(given: fx.Node, new: fx.Node, update: fx.Node, routes: Routes) -> bool:
    operands: list[fx.Node] = []
    fx.map_arg((new.args[1:], new.kwargs), lambda node: operands.append(routes.base(node)))
    old_readers = set(routes.readers(given)) - {new, update}
    # A sum is taken in a wider copy, and a mask selects among all the elements anyway.
    adds = new.target is aten.index_put.default and arguments_of(new)[0][3]
    return (
        not (adds or any(x.dtype is torch.bool for x in tensors_in(value_of(new.args[1]))))
        # Then the views of both are the same, and a reshape is one.
        and all(dimension_order(x) == (*range(x.ndim),) for x in value_of((given, new)))
        and given not in operands
        and all(x in operands and routes.readers(x) == [new] for x in old_readers)
        and all(routes[x] is Route.COMPILED for x in (*old_readers, *routes.readers(new)))
    )
