"""Replaces PyTorch's Python versions of composite operators, where they are not eager's.

These run before autograd, so a table of decompositions never sees them.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._decomp.decompositions import multi_margin_loss

from loopcast.torch._resizing import MODES, resize

aten = torch.ops.aten

_KEYS = (DispatchKey.CompositeImplicitAutograd, DispatchKey.Autograd)


def _dropout(x: Tensor, p: float, train: bool | None) -> Tensor:
    """Apply dropout. An idle one returns its input, where PyTorch's version returns a copy."""
    if not 0 <= p <= 1:
        raise RuntimeError(f"dropout probability has to be between 0 and 1, but got {p}")
    return aten.native_dropout(x, p, train)[0] if train and p != 0 else x


def _quantile(operator: Any, x: Tensor, q: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Check `q` and take the quantile. ATen's own checks `q` only if it can read it."""
    cause = "quantile() q values must be in the range [0, 1]"
    aten._assert_async.msg(((q >= 0) & (q <= 1)).all(), cause)
    return operator._op_dk(DispatchKey.CompositeImplicitAutograd, x, q, *args, **kwargs)


def _multi_margin_loss(x: Tensor, target: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Compute PyTorch's loss, but give a 0-d one for a 0-d target."""
    loss = multi_margin_loss(x, target, *args, **kwargs)
    return loss if target.ndim else loss.sum()


# None leaves the operator to its C++ kernels.
_REPLACEMENTS: dict[Any, Callable[..., Any] | None] = {
    aten.dropout.default: _dropout,
    aten.multi_margin_loss.default: _multi_margin_loss,
    aten.multilabel_margin_loss_forward.default: None,
    **{
        q.default: functools.partial(_quantile, q.default)
        for q in (aten.quantile, aten.nanquantile)
    },
    **{packet.vec: functools.partial(resize, packet) for packet in MODES},
    **dict.fromkeys(packet.default for packet in MODES),
}


@contextlib.contextmanager
def eager_composites() -> Iterator[None]:
    """Use our versions inside the block. Only tracing looks at them, under Dynamo's lock."""
    stock = {operator: dict(operator.py_kernels) for operator in _REPLACEMENTS}
    try:
        for operator, ours in _REPLACEMENTS.items():
            others = {key: f for key, f in stock[operator].items() if key not in _KEYS}
            _install(operator, others if ours is None else others | dict.fromkeys(_KEYS, ours))
        yield
    finally:
        for operator, kernels in stock.items():
            _install(operator, kernels)


def _install(operator: Any, kernels: dict[DispatchKey, Callable[..., Any]]) -> None:
    operator.py_kernels = kernels
    operator._dispatch_cache.clear()
