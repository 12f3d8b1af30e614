"""Adds the cotangent of a view to that of the array which it shows."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from loopcast.codegen.gradients.rerunning import call_kernel
from loopcast.codegen.gradients.setting import Setting
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.builder import GraphBuilder
from loopcast.codegen.graph.layout import (
    Shape,
    dense_strides,
    memory_order,
    new_axes,
    offset_of,
    point,
)
from loopcast.codegen.graph.nesting import buffer_like, writable
from loopcast.codegen.graph.roots import extent
from loopcast.codegen.index import ONE, ZERO, Index, Symbol, estimate, product, symbols_of, total
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.builder import Builder, new_range


def without_broadcast(b: GraphBuilder, view: g.View, change: g.Node) -> tuple[g.View, g.Node]:
    """Sum a cotangent along the axes that its view does not follow."""
    followed = symbols_of(view.coordinates)
    idle = [d for d, axis in enumerate(view.axes) if axis not in followed]
    if view.lookups or not idle:
        return view, change
    axes, change = tuple(x for x in view.axes if x in followed), b.reduce("add", change, idle)
    return g.View(
        view.dtype, change.shape, change.layout, view.operand, axes, view.coordinates
    ), change


def as_whole(b: GraphBuilder, view: g.View, change: g.Node) -> g.Node | None:
    """A cotangent with the shape of the view's operand, which fuses. None if that would not pay."""
    base = view.operand
    if view.lookups:
        return None
    if (places := _unreshaped(view, axes := new_axes(base.shape))) is not None:
        return b.window(change, axes, places)
    if 2 * estimate(product(view.shape)) < estimate(product(base.shape)):
        return None
    # A slice with margins of fixed widths is padded with zeros.
    moving = [[axis for axis in view.axes if axis in c.symbols] for c in view.coordinates]
    if any(len(own) > 1 for own in moving) or sum(map(len, moving)) != len(view.axes):
        return None
    axes = new_axes(tuple(extent(own[0]) if own else ONE for own in moving))
    sources, margins = dict[Symbol, Index](), []
    for own, coordinate, at, size in zip(moving, view.coordinates, axes, base.shape, strict=True):
        step, last = coordinate.stride(own[0]) if own else ONE, extent(at) - 1
        start = coordinate.substitute(dict.fromkeys(own, last if step == -1 else ZERO))
        margins.append((start, size - start - extent(at)))
        if step not in (1, -1) or symbols_of(margins[-1]):
            return None
        sources |= dict.fromkeys(own, point([at])[0] if step == 1 else last - point([at])[0])
    padded = b.window(change, axes, [sources[axis] for axis in view.axes])
    for d, widths in enumerate(margins):
        zero, shape = b.constant(0, change.dtype), padded.shape
        before, after = (b.spread(zero, (*shape[:d], n, *shape[d + 1 :])) for n in widths)
        padded = b.concatenate([before, padded, after], d) if widths != (ZERO, ZERO) else padded
    return padded


def _strided(view: g.View) -> list[tuple[Shape, Index, dict[Symbol, Index]]]:
    """Each way to lay the operand out in which the view is one run of elements: the operand's
    strides, where the run starts, and the stride of each axis."""
    base, found = view.operand, []
    for order in dict.fromkeys([(*range(len(base.shape)),), (*memory_order([base.layout]),)]):
        strides = dense_strides(base.shape, order)
        address = offset_of(view.coordinates, strides)
        steps, unit = {axis: address.stride(axis) for axis in view.axes}, ONE
        chain: dict[Symbol, Index] = {}
        while axis := next((x for x in view.axes if x not in chain and steps[x] == unit), None):
            chain[axis], unit = unit, unit * extent(axis)
        if len(chain) == len(view.axes):
            found.append((strides, address.substitute(dict.fromkeys(view.axes, ZERO)), chain))
    return found


def _unreshaped(view: g.View, axes: Sequence[Symbol]) -> list[Index] | None:
    """Where each element of the operand lies in a view that shows every one once."""
    if product(view.shape) != product(view.operand.shape):
        return None
    atoms = dict(zip((c.atom for c in view.coordinates), point(axes), strict=True))
    if all(axis in atoms for axis in view.axes) and not view.lookups:
        return [atoms[axis] for axis in view.axes]
    for strides, start, chain in _strided(view):
        if start == 0:
            address, (*_, outermost) = total(map(Index.__mul__, point(axes), strides)), chain
            places = {axis: address // chain[axis] for axis in chain}
            return [places[x] if x is outermost else places[x] % extent(x) for x in view.axes]
    return None


def _own_axes(view: g.View) -> list[Symbol]:
    """Those along which no two elements are the same one of the operand."""
    varying = {*view.axes, *(symbol for symbol, _ in view.lookups)}
    pairs = itertools.product(view.axes, view.coordinates)
    return [x for x, c in pairs if c.symbols & varying == {x} and (c.stride(x) or ZERO).constant]


def add_into(setting: Setting, so_far: g.Node, view: g.View, change: g.Node) -> g.Node:
    """Add a cotangent in place. The view's lookups are nodes of the graph under construction."""
    b, own = setting.builder, _own_axes(view)
    so_far = writable(b, so_far)
    if not view.lookups and (set(own) == set(view.axes) or _strided(view)):
        old = b.window(so_far, view.axes, view.coordinates)
        return b.update(so_far, view.axes, view.coordinates, b.apply("add", old, change))
    k, target, source = Builder(), buffer_like(so_far), buffer_like(change)
    lookups = {symbol: buffer_like(node) for symbol, node in view.lookups}
    # A row that is gathered whole is added in vectors.
    has_lanes = bool(own) and own[-1] is view.axes[-1]
    spans = [new_range(x.name, 0, extent(x)) for x in view.axes[: len(view.axes) - has_lanes]]

    def add_element(*lanes: Symbol) -> None:
        at = point([*(span.variable for span in spans), *lanes])
        places = dict(zip(view.axes, at, strict=True))
        places |= {symbol: Index.of(k.load(buffer, at)) for symbol, buffer in lookups.items()}
        coordinates = [coordinate.substitute(places) for coordinate in view.coordinates]
        k.store(target, coordinates, k.load(source, at), combine="add")

    def body() -> None:
        lanes = [k.axis(axis.name, extent(axis)) for axis in view.axes[len(spans) :]]
        k.par(spans, lambda: add_element(*lanes))

    k.position = change.position
    kernel = ir.Kernel("scatter", k.block(body), position=k.position)
    given = {target: so_far, source: change} | {lookups[x]: node for x, node in view.lookups}
    return call_kernel(setting, kernel, given, reads_once=True)[target]


def gathering_extremes(b: GraphBuilder, scan: g.Scan) -> g.View:
    """The gather that gives what a running maximum or minimum does. It is not added."""
    axes, d = new_axes(scan.shape), scan.dimension
    places = b.spread(b.arange(ZERO, ONE, scan.shape[d]), scan.shape, [d])
    here = b.apply("select", b.apply("eq", scan.operand, scan), places, b.constant(0, places.dtype))
    place, at = Symbol("place", 0), list(point(axes))
    at[d], lookups = Index.of(place), ((place, b.scan("max", here, d)),)
    return g.View(scan.dtype, scan.shape, scan.layout, scan.operand, axes, tuple(at), lookups)
