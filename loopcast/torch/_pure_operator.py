"""The operator that stands for a `Pure` function in PyTorch's graphs, under any back end."""

from __future__ import annotations

import functools
import operator
import uuid
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from loopcast.codegen.errors import UnsupportedError
from loopcast.codegen.graph.layout import dense_strides
from loopcast.codegen.index import Index, Symbol
from loopcast.torch._autograd import Task, attach
from loopcast.torch._pure import Pure

_ON_SIZES: Any = {
    "//": operator.floordiv,
    "%": operator.mod,
    "min": torch.sym_min,
    "max": torch.sym_max,
}
_functions: dict[str, Pure] = {}

_library = torch.library.Library("loopcast", "FRAGMENT")
_library.define("call(str key, Tensor[] arrays, SymInt[] numbers) -> Tensor[]")
call = torch.ops.loopcast.call.default


def apply(pure: Pure, arrays: tuple[Any, ...], numbers: tuple[Any, ...]) -> Sequence[Tensor]:
    """Call the operator, so that autograd sees it."""
    with torch.no_grad():
        results = call(_key_of(pure), arrays, numbers)
    return attach(Task(results, apply, pure, numbers), *arrays)


@functools.cache
def _key_of(pure: Pure) -> str:
    """It is like no other process's, since PyTorch keeps graphs on disk."""
    _functions[key := f"{pure.name} {uuid.uuid4().hex}"] = pure
    return key


def find(key: str) -> Pure:
    if key not in _functions:
        raise UnsupportedError(
            f"a graph that calls {key.rpartition(' ')[0]}, a function of lc.jit, "
            "runs only in the process that traced it; compile it again here"
        )
    return _functions[key]


def evaluate(index: Index, bindings: dict[Symbol, Any]) -> Any:
    """An index's value, where that of a symbol may be one of PyTorch's symbolic ints."""
    return index.evaluate(bindings.__getitem__, _ON_SIZES)


def _run(key: str, arrays: Sequence[Tensor], numbers: Sequence[int]) -> list[Tensor]:
    with torch.no_grad():
        return list(find(key).run((*arrays,), (*numbers,)))


def _allocate(key: str, arrays: Sequence[Tensor], numbers: Sequence[Any]) -> list[Tensor]:
    bindings = dict(zip((pure := find(key)).symbols, numbers, strict=True))
    return [
        arrays[0].new_empty_strided(
            [evaluate(size, bindings) for size in shape],
            [evaluate(stride, bindings) for stride in dense_strides(shape, order)],
            dtype=getattr(torch, dtype.numpy.name),
        )
        for dtype, shape, order in pure.outputs
    ]


_library.impl("call", _run, "CompositeExplicitAutograd")
torch.library.register_fake(call, _allocate, lib=_library)
