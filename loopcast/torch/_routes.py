"""Decides, before anything is compiled, how each node of an ATen graph will run."""

from __future__ import annotations

import enum
import operator
from typing import Any

import torch
from torch import fx

from loopcast._jit import DEFAULTS
from loopcast.torch import _operators, _pure_operator
from loopcast.torch._lowerings import Category, arguments_of
from loopcast.torch._rehearsal import is_refused
from loopcast.torch._settings import Settings
from loopcast.torch._tensors import (
    SYMBOLIC,
    has_complex,
    is_body,
    is_dense,
    tensors_in,
    value_of,
    why_unaddressable,
    writes,
)

aten = torch.ops.aten

# They read or describe a tensor, or check a number, and compute nothing.
_BOOKKEEPING = (
    *(aten.sym_size, aten.sym_stride, aten.sym_numel, aten.sym_storage_offset),
    *(aten._local_scalar_dense, aten._assert_scalar, aten._assert_tensor_metadata),
    *(aten.sym_constrain_range, aten.sym_constrain_range_for_size),
    *(aten.empty, aten.empty_strided, aten.empty_permuted, aten.empty_like, aten.new_empty_strided),
)
_ADDRESSING = (aten.as_strided, aten.as_strided_copy, aten.as_strided_scatter)
# AOTAutograd ends a graph with one for each input that it updates.
UPDATE = aten.copy_.default


class Route(enum.Enum):
    # An input, a constant, arithmetic on sizes or other bookkeeping, which Python runs.
    HOST = enum.auto()
    # It is repeated in each region that reads it. Anything else gets PyTorch's own view.
    VIEW = enum.auto()
    COMPILED = enum.auto()
    ATEN = enum.auto()


class Routes(dict[fx.Node, Route]):
    def __init__(self, graph: fx.Graph, settings: Settings) -> None:
        self._settings = settings
        self._reads_addresses = any(_packet(node) in _ADDRESSING for node in graph.nodes)
        self._only_copies = all(node.target is UPDATE for node in graph.nodes if writes(node))
        # Why each call of ATen is one.
        self.reasons: dict[fx.Node, str] = {}
        for node in graph.nodes:
            self[node] = self._choose_route(node)

    def base(self, node: fx.Node) -> fx.Node:
        """The node whose memory it shows."""
        while self[node] is Route.VIEW:
            node = node.all_input_nodes[0]
        return node

    def readers(self, node: fx.Node) -> list[fx.Node]:
        """The nodes that use it, directly or through views."""
        return [
            reader
            for user in node.users
            for reader in (self.readers(user) if self[user] is Route.VIEW else [user])
        ]

    def category(self, node: fx.Node) -> Category:
        lowering = self._settings.lowering(node.target)
        return Category.OTHER if lowering is None else lowering.category

    def checks(self, node: fx.Node) -> bool:
        """Whether it can raise for the values that it meets."""
        lowering = self._settings.lowering(node.target)
        return lowering is not None and lowering.checks

    def _choose_route(self, node: fx.Node) -> Route:
        target = node.target
        if target is operator.getitem and self[node.all_input_nodes[0]] is Route.COMPILED:
            return Route.COMPILED
        if node.op != "call_function" or not isinstance(target, torch._ops.OperatorBase):
            return Route.HOST
        if _packet(node) in _BOOKKEEPING or _operators.draws_seed(node):
            return Route.HOST
        if target is UPDATE:
            return Route.COMPILED if self._may_write(node) else Route.HOST
        if not (reason := self._why_not_compiled(node)):
            return Route.VIEW if self.category(node) is Category.VIEW else Route.COMPILED
        if getattr(target, "is_view", False):
            return Route.HOST
        self.reasons[node] = reason
        return Route.ATEN

    def _may_write(self, node: fx.Node) -> bool:
        """Whether a program can make this copy of its result into an input."""
        given, source = node.all_input_nodes[0], node.all_input_nodes[-1]
        if given.op != "placeholder" or self[self.base(source)] is not Route.COMPILED:
            return False
        x, new = value_of(given), value_of(source)
        is_plain = not (why_unaddressable(x) or x.is_conj() or x.is_complex()) and is_dense(x)
        is_alike = (x.dtype, x.device, repr(x.shape)) == (new.dtype, new.device, repr(new.shape))
        return self._only_copies and is_plain and is_alike and not node.users

    def _why_not_compiled(self, node: fx.Node) -> str:
        if (lowering := self._settings.lowering(node.target)) is None:
            return "it has no lowering"
        if node.target is _pure_operator.call and (reason := self._why_apart(node)):
            return reason
        if lowering.category is Category.RANDOM and not self._settings.fuses_random:
            return "eager's random numbers were asked for"
        args, kwargs = value_of(arguments_of(node))
        results, given = tensors_in(value_of(node)), [*args, *kwargs.values()]
        if reason := next(filter(None, map(why_unaddressable, results + tensors_in(given))), ""):
            return reason
        if any(x.op == "get_attr" and value_of(x) is None for x in node.all_input_nodes):
            return "its function cannot be compiled whole"
        if not results or not all(map(_is_traced, node.all_input_nodes)):
            return "its operands are not known"
        if has_complex([*results, *given]) and not lowering.takes_complex:
            return "its lowering is for real numbers"
        if lowering.category is not Category.VIEW and any(x.is_conj() for x in results):
            return "its result is a lazy conjugate"
        # A 0-d tensor on the CPU may meet tensors on a GPU.
        placed = [x for x in tensors_in(given) if x.ndim or x.device.type != "cpu"]
        if any(x.device != results[0].device for x in placed):
            return "it moves data between devices"
        if lowering.category is not Category.VIEW and not self._may_be_dense(node, results):
            return "its result has gaps in memory"
        if not lowering.accepts(*args, **kwargs):
            return "it has no lowering for these arguments"
        may_choose = self._settings.allows_aten and results[0].device.type == "cpu"
        if may_choose and lowering.is_slower(*args, **kwargs):
            return "ATen is faster for these arguments"
        is_invalid = is_refused(node.target, *value_of((node.args, node.kwargs)))
        return "eager raises for these arguments" if is_invalid else ""

    def _why_apart(self, node: fx.Node) -> str:
        """Say why a function of `lc.jit` has to stay a program of its own."""
        pure, own = _pure_operator.find(str(node.args[0])), self._settings.options
        if pure.calls_out:
            return f"{pure.name} calls NumPy or SciPy"
        pairs = zip(own._fields, pure.options, DEFAULTS, own, strict=True)
        # Its promotion and bounds have done their work in its trace.
        others = [name for name, its, usual, ours in pairs if its not in (usual, ours)]
        others = [name for name in others if name not in ("promotion", "bounds")]
        return f"{pure.name} has its own {others[0]} option" if others else ""

    def _may_be_dense(self, node: fx.Node, results: list[torch.Tensor]) -> bool:
        """Whether nobody could tell that a region's results are dense and start their storage."""
        if self._reads_addresses:
            return all(is_dense(x) and repr(x.storage_offset()) == "0" for x in results)
        return not _is_returned(node) or all(map(is_dense, results))


def _packet(node: fx.Node) -> Any:
    return getattr(node.target, "overloadpacket", None)


def _is_traced(node: fx.Node) -> bool:
    return is_body(node) or isinstance(value_of(node), (torch.Tensor, int, float, *SYMBOLIC))


def _is_returned(node: fx.Node) -> bool:
    return any(
        user.op == "output" or (getattr(user.target, "is_view", False) and _is_returned(user))
        for user in node.users
    )
