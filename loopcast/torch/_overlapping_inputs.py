"""Keeps a compiled graph from calls whose inputs share memory otherwise than when it was traced.

AOTAutograd computes the new value of an updated input apart, and has it written at the end. That
is right only if no other input shows the same memory, and nothing of PyTorch's checks it. Inputs
that overlap while it traces, it merges into views of one tensor, at places that it does not check.
"""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch._C._dynamo.guards import compute_overlapping_tensors
from torch._subclasses.fake_tensor import is_fake
from torch.utils._python_dispatch import is_traceable_wrapper_subclass
from torch.utils._pytree import tree_leaves

from loopcast.codegen.errors import UnsupportedError
from loopcast.torch._report import OPEN_REPORTS, AtenCall
from loopcast.torch._settings import Settings
from loopcast.torch._tensors import is_alias, writes

_NEW_OVERLAP = "an input that it updates shares memory in a new way"


class Updates(NamedTuple):
    """What tracing has found out about the inputs, which are known by their places."""

    updated: frozenset[int]
    # For each input that has been merged, the one that stands for its group.
    leaders: dict[int, int]
    # Where those lay in their storage.
    places: list[Any]


class OverlapGuard:
    def __init__(self, module: fx.GraphModule, inputs: Sequence[Any], settings: Settings) -> None:
        """It must see Dynamo's graph before any pass changes it."""
        self._original: Callable[[], fx.GraphModule] | None = _preserve(module)
        self._allows_aten = settings.allows_aten
        self._tensors = [number for number, x in enumerate(inputs) if has_memory(x)]
        traced = [x.meta.get("example_value") for x in module.graph.find_nodes(op="placeholder")]
        # The bytes that each of them spans, where Dynamo's guards fix that.
        self._spans = [_fixed_span(traced[number]) for number in self._tensors]
        self._open = [place for place, span in enumerate(self._spans) if span < 0]
        self.updates = Updates(frozenset(), {}, [])

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_original": None}

    def note_updates(self, graph: fx.Graph, inputs: Sequence[Any]) -> None:
        """Learn from AOTAutograd's whole graph which inputs it updates and which it merges."""
        updated: set[Any] = set()
        leaders: dict[int, Any] = {}
        outputs = tree_leaves(graph.output_node().meta["desc"])
        copied = (node.all_input_nodes[0] for node in graph.nodes if writes(node))
        sources = [getattr(output, "mutated_input", None) for output in outputs]
        for source in (*sources, *(node.meta.get("desc") for node in copied)):
            number = getattr(getattr(source, "base_of", source), "idx", None)
            if number in self._tensors:
                updated.add(number)
                if hasattr(source, "base_of"):
                    group = [n for n in self._tensors if is_alias(inputs[n], inputs[number])]
                    leaders |= dict.fromkeys(group, number)
        self.updates = Updates(frozenset([*updated, *leaders]), leaders, _places(leaders, inputs))

    def guard(self, compiled: Callable[..., Any]) -> Callable[..., Any]:
        """What runs `compiled` where that is right, and else Dynamo's graph as it was."""
        updated, leaders, places = self.updates
        if not updated or len(self._tensors) < 2:
            return compiled

        def run(*inputs: Any) -> Any:
            if _places(leaders, inputs) == places and not self._has_new_overlap(inputs):
                return compiled(*inputs)
            return self.run_uncompiled(_NEW_OVERLAP, *inputs)

        return run

    def run_uncompiled(self, reason: str, *inputs: Any) -> Any:
        if self._original is None:
            cause = f"a loaded function cannot take these arguments, since {reason}"
            raise UnsupportedError(f"{cause}; clone the tensor that is read")
        if not self._allows_aten:
            cause = f"fallback=False forbids leaving this graph to ATen, since {reason}"
            raise UnsupportedError(f"{cause}; clone the tensor that is read")
        for report in OPEN_REPORTS:
            report.aten_calls[AtenCall("a whole graph", reason)] += 1
        return self._original()(*inputs)

    def _has_new_overlap(self, inputs: Sequence[Any]) -> bool:
        updated, leaders, _ = self.updates
        tensors, spans = [*map(inputs.__getitem__, self._tensors)], self._spans.copy()
        for place in self._open:
            spans[place] = _byte_span(tensors[place])
        starts = [*map(Tensor.data_ptr, tensors)]
        ends = [*map(operator.add, starts, spans)]
        # Mostly none meet, which this shows with no loop in Python.
        if all(map(operator.le, sorted(ends), sorted(starts)[1:])):
            return False
        return any(
            (a in updated or b in updated)
            and leaders.get(a, a) != leaders.get(b, b)
            and _may_share_elements(inputs[a], inputs[b])
            for a, b in _neighbours(zip(starts, ends, self._tensors, strict=True))
        )


def _places(leaders: dict[int, int], inputs: Sequence[Any]) -> list[Any]:
    return [(is_alias(inputs[n], inputs[first]), _place(inputs[n])) for n, first in leaders.items()]


def _preserve(module: fx.GraphModule) -> Callable[[], fx.GraphModule]:
    """What gives the module as it is now. Generating its code waits until it is needed."""
    graph, children = copy.deepcopy(module.graph), dict(module.named_children())
    parts = {name: _preserve(x) for name, x in children.items() if isinstance(x, fx.GraphModule)}

    @functools.cache
    def restore() -> fx.GraphModule:
        restored = fx.GraphModule(module, graph)
        for name, part in parts.items():
            setattr(restored, name, part())
        return restored

    return restore


def has_memory(x: Any) -> bool:
    is_plain = isinstance(x, Tensor) and not (is_traceable_wrapper_subclass(x) or is_fake(x))
    return is_plain and x.layout is torch.strided and not (x.is_nested or x.is_meta)


def _place(x: Tensor | None) -> Any:
    return x is not None and (x.storage_offset(), x.shape, x.stride(), _place(x._base))


def _neighbours(ranges: Iterable[tuple[int, int, int]]) -> Iterator[tuple[int, int]]:
    """The pairs of inputs whose ranges of addresses meet. Each range has its input's number."""
    reaching: list[tuple[int, int]] = []
    for start, end, number in sorted(ranges):
        if end > start:
            reaching = [earlier for earlier in reaching if earlier[0] > start]
            for _, other in reaching:
                yield other, number
            reaching.append((end, number))


def _fixed_span(traced: Any) -> int:
    """The bytes that a traced tensor spans, or -1 if it has symbols."""
    is_fixed = traced is not None and {*map(type, (*traced.shape, *traced.stride()))} <= {int}
    return _byte_span(traced) if is_fixed else -1


def _byte_span(x: Tensor) -> int:
    if x.is_contiguous():
        return x.nbytes
    return x.itemsize * (1 + sum((n - 1) * s for n, s in zip(x.shape, x.stride(), strict=True)))


def _may_share_elements(x: Tensor, y: Tensor) -> bool:
    """Whether they may, as two blocks of columns do not. PyTorch can tell only in one storage."""
    is_comparable = is_alias(x, y) and x.itemsize == y.itemsize
    return not is_comparable or bool(compute_overlapping_tensors([x, y], symbolic=False))
