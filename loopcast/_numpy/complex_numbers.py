"""What is particular to complex arrays: their parts, and which of NumPy's functions take them."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from loopcast._numpy.creation import full_like
from loopcast._numpy.elementwise import UFUNCS, apply, cast
from loopcast._numpy.external import in_numpy
from loopcast._symbolic import context, scalars
from loopcast._symbolic.array import (
    DIVERSIONS,
    PROPERTIES,
    Storage,
    TracedArray,
    implements,
    unsupported,
)
from loopcast._symbolic.limits import elements
from loopcast._symbolic.operands import as_array, as_returned, broadcast_nodes
from loopcast._symbolic.scope import Memory
from loopcast._symbolic.window import Window
from loopcast.codegen.graph.nodes import Node


def _part(name: str, z: Node) -> Node:
    return context.graph().parts(z)[name == "imag"]


class _Part(Storage):
    """The real or the imaginary part of an array, which is read there and written back there."""

    base: TracedArray

    def __init__(self, base: TracedArray, which: str) -> None:
        self.trace, self.input, self.base, self._which = base.storage.trace, None, base, which
        self.has_other_strides = base.storage.has_other_strides
        self.is_swapped = base.storage.is_swapped
        Memory.__init__(self, self.node)

    @property
    def node(self) -> Node:
        return _part(self._which, self.base.read())

    @property
    def view_of_base(self) -> Callable[[Any], Any]:
        return operator.attrgetter(self._which)

    def write(self, window: Window, value: Node) -> None:
        whole = self.base.part(window)
        parts = list(context.graph().parts(whole.read()))
        parts[self._which == "imag"] = cast(value, self.dtype)
        whole.write(apply("complex", *parts))


def _view_part(which: str, val: Any) -> Any:
    a = as_array(val)
    if not a.element.is_complex:
        if which == "real":
            return a
        zeros = full_like(a, 0)
        return zeros[()] if a.is_scalar else zeros.viewed(zeros.window, is_writeable=False)
    if a.is_scalar:
        return TracedArray.holding(_part(which, a.read()))
    strides = tuple(2 * stride for stride in a.window.strides)
    storage = _Part(a.viewed(a.window), which)
    return TracedArray(storage, Window.whole(a.extents, strides), a.is_writeable)


for _name in ("real", "imag"):
    PROPERTIES[_name] = implements(getattr(np, _name))(functools.partial(_view_part, _name))


def is_complex(value: Any) -> bool:
    """Whether it is a complex array or number, or a sequence that holds one."""
    return any(
        x.dtype.kind == "c" if isinstance(x, TracedArray | np.ndarray) else scalars.is_complex(x)
        for x in elements(value)
    )


def from_parts(real: Any, imag: Any) -> TracedArray:
    """Join two arrays. Unlike `real + 1j * imag`, it keeps infinities and the signs of zeros."""
    return TracedArray.holding(apply("complex", *broadcast_nodes(real, imag)))


def conjugated(a: Any) -> Any:
    return np.conjugate(a) if is_complex(a) else a


implements(method="conj")(implements(method="conjugate")(conjugated))
implements(np.iscomplexobj)(lambda x: is_complex(x))
implements(np.isrealobj)(lambda x: not is_complex(x))
implements(np.isreal)(lambda x: np.imag(x) == 0)
implements(np.iscomplex)(lambda x: as_returned(np.imag(x) != 0))


@implements(np.angle)
def angle(z: Any, deg: Any = False) -> Any:
    a = as_array(z)
    radians = np.arctan2(a.imag if a.element.is_complex else 0, a.real)
    return radians * (180 / math.pi) if deg else radians


# Ufuncs that are no one operator


def _by_parts(name: str, join: str, z: Node) -> Node:
    return apply(join, *map(UFUNCS[name], context.graph().parts(z)))


def _conjugate(z: Node) -> Node:
    real, imag = context.graph().parts(z)
    return apply("complex", real, apply("neg", imag))


def _swap(z: Node) -> Node:
    return apply("complex", *context.graph().parts(z)[::-1])


def _arccosh(z: Node) -> Node:
    real, imag = context.graph().parts(apply("acos", z))
    return apply("complex", apply("abs", imag), apply("copysign", real, _part("imag", z)))


def _sign(z: Node) -> Node:
    size, parts = apply("abs", z), context.graph().parts(z)
    is_one_infinite = apply("xor", *map(UFUNCS["isinf"], parts))

    def scale(x: Node) -> Node:
        limit = apply("select", UFUNCS["isinf"](x), apply("copysign", 1, x), 0)
        usual = apply("select", apply("eq", size, 0), 0, apply("div", x, size))
        return apply("select", is_one_infinite, limit, usual)

    return apply("complex", *map(scale, parts))


COMPLEX_UFUNCS: dict[str, Callable[..., Node]] = {
    "conjugate": _conjugate,
    "sign": _sign,
    "isinf": functools.partial(_by_parts, "isinf", "or"),
    "isfinite": functools.partial(_by_parts, "isfinite", "and"),
    "arcsinh": lambda z: _swap(apply("asin", _swap(z))),
    "arctanh": lambda z: _swap(apply("atan", _swap(z))),
    "arccosh": _arccosh,
}


# Functions

# These are written for real numbers, as a rule because they put them in order.
_REAL_ONLY = """
    max amax min amin argmax argmin ptp nanmax nanmin nanargmax nanargmin clip
    sort argsort partition argpartition searchsorted unique median percentile quantile interp
    nan_to_num nansum nanprod nancumsum nancumprod nanmean nanvar nanstd cov corrcoef
    sinc fix isposinf isneginf linspace arange bincount digitize histogram
    linalg.solve linalg.inv linalg.det linalg.slogdet linalg.cholesky
"""


def _leave_to_numpy(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not is_complex([args, *kwargs.values()]):
        return NotImplemented
    return in_numpy(function)(*args, **kwargs)


def _refuse_in_place(name: str, a: TracedArray, /, *_: Any, **__: Any) -> Any:
    if a.element.is_complex:
        raise unsupported(f"ndarray.{name} of complex numbers")
    return NotImplemented


for _name in _REAL_ONLY.split():
    _diversion = functools.partial(_leave_to_numpy, operator.attrgetter(_name)(np))
    DIVERSIONS[f"np.{_name}"] = DIVERSIONS[f"ndarray.{_name}"] = _diversion
for _name in ("sort", "partition"):
    DIVERSIONS[f"ndarray.{_name}"] = functools.partial(_refuse_in_place, _name)
