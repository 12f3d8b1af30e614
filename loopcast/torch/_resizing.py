"""`interpolate`, as gathers where a formula gives eager's answer, and else as ATen's call."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp.decompositions import upsample_compute_output_size
from torch._prims_common import suggest_memory_format

from loopcast.torch._tensors import hint

aten = torch.ops.aten

# For each place along one dimension of the result: the input that it reads, and that one's weight.
Tap = tuple[Tensor, Tensor | None]
# It takes the places as floats, the distance between them in the input, and `align_corners`.
Mode = Callable[[Tensor, Any, bool], list[Tap]]

_CUBIC_SLOPE = -0.75


def _nearest(places: Tensor, step: Any, _: bool) -> list[Tap]:
    return [(places * step, None)]


def _nearest_exact(places: Tensor, step: Any, _: bool) -> list[Tap]:
    return [((places + 0.5) * step, None)]


def _source(places: Tensor, step: Any, aligns: bool) -> Any:
    return places * step if aligns else (places + 0.5) * step - 0.5


def _linear(places: Tensor, step: Any, aligns: bool) -> list[Tap]:
    source = _source(places, step, aligns).clamp(min=0)
    left = source.floor()
    return [(left, 1 - (source - left)), (left + 1, source - left)]


def _cubic(places: Tensor, step: Any, aligns: bool) -> list[Tap]:
    def near(t: Tensor) -> Tensor:
        return ((_CUBIC_SLOPE + 2) * t - (_CUBIC_SLOPE + 3)) * t * t + 1

    def far(t: Tensor) -> Tensor:
        return (((t - 5) * t + 8) * t - 4) * _CUBIC_SLOPE

    source = _source(places, step, aligns)
    left = source.floor()
    t = source - left
    return [
        (left - 1, far(t + 1)),
        (left, near(t)),
        (left + 1, near(1 - t)),
        (left + 2, far(2 - t)),
    ]


MODES: dict[Any, Mode] = {
    **{getattr(aten, f"upsample_nearest{n}d"): _nearest for n in (1, 2, 3)},
    **{getattr(aten, f"_upsample_nearest_exact{n}d"): _nearest_exact for n in (1, 2, 3)},
    aten.upsample_linear1d: _linear,
    aten.upsample_bilinear2d: _linear,
    aten.upsample_trilinear3d: _linear,
    aten.upsample_bicubic2d: _cubic,
}


def resize(packet: Any, x: Tensor, size: Sequence[Any] | None, *rest: Any) -> Any:
    """The `vec` overload of one of `MODES`."""
    *aligns, factors = rest
    sizes = upsample_compute_output_size(x.shape, size, factors)
    dimensions = list(zip(x.shape[2:], sizes, factors or [None] * len(sizes), strict=True))
    mode, is_aligned = MODES[packet], any(aligns)
    if not all(_has_formula(mode, x.dtype, is_aligned, *each) for each in dimensions):
        return packet.default(x, sizes, *aligns, *(factors or ()))
    wide = torch.promote_types(x.dtype, torch.float32)
    layout = suggest_memory_format(x)
    channels, first = (1, 2) if layout is torch.contiguous_format else (-1, 1)
    # Dimensions stand as in memory. Gradients are summed in the wide dtype too.
    result = x.movedim(1, channels).to(wide)
    # The last dimension's gathers are the slowest, so they come when there is least to gather.
    grows = [(hint(new) or 0) > (hint(old) or 0) for old, new, _ in dimensions]
    for d in sorted(range(len(sizes)), key=lambda d: (grows[d], -d if grows[d] else d)):
        old, new, factor = dimensions[d]
        places = torch.arange(new, device=x.device).to(wide)
        taps = mode(places, _step(old, new, factor, is_aligned), is_aligned)
        result = functools.reduce(operator.add, (_term(result, first + d, *tap) for tap in taps))
    return result.movedim(channels, 1).to(x.dtype, memory_format=layout, copy=True)


def _step(old: Any, new: Any, factor: float | None, aligns: bool) -> Any:
    if aligns:
        return (old - 1) / (new - 1) if new > 1 else 0
    return 1 / factor if factor else old / new


def _term(x: Tensor, dim: int, source: Tensor, weight: Tensor | None) -> Any:
    taken = aten._unsafe_index(x, [*[None] * dim, source.long().clamp(0, x.shape[dim] - 1)])
    return taken if weight is None else taken * weight.view(-1, *[1] * (x.ndim - 1 - dim))


def _has_formula(
    mode: Mode, dtype: torch.dtype, aligns: bool, old: Any, new: Any, factor: float | None
) -> bool:
    """Whether all of eager's kernels agree. It picks one by the size and layout of the tensor."""
    is_nearest = mode in (_nearest, _nearest_exact)
    if old < 1 or new < 1 or not (dtype.is_floating_point or (is_nearest and dtype is torch.uint8)):
        return False
    # Some kernels find the nearest float64 element by float32 arithmetic, so it must be exact.
    if is_nearest and dtype is torch.float64 and (256 / factor % 1 if factor else 256 * old % new):
        return False
    if not factor or factor % 1 == 0 or aligns:
        return True
    # Some kernels ignore the factor when the size stays or doubles.
    return bool(new != old and (mode is not _nearest or new != 2 * old))
