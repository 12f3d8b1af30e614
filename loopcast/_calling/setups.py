"""Runs the set-up graphs of a trace, and keeps what they give until their inputs change.

All traces share one table, so a weight is packed once for all the shapes that its model meets. An
entry goes with the memory that it was computed from.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from loopcast._building import progress
from loopcast._building.building import Compiler
from loopcast._building.locks import new_lock
from loopcast._building.runner import Run, aligned_bytes
from loopcast._building.threads import default_threads
from loopcast.backends.arrays import NUMPY
from loopcast.codegen.graph.lower import lower
from loopcast.codegen.graph.nodes import Graph, Prepared
from loopcast.codegen.index import estimate
from loopcast.codegen.ir.printer import print_program


class _Kept(NamedTuple):
    versions: list[Hashable]
    value: Any


class _Latest(NamedTuple):
    """What a trace was given in its last call, and the test of whether its constants are alike."""

    is_current: Callable[[Sequence[Any]], bool]
    values: tuple[Any, ...]


# A set-up program's text, and how it is built.
_Key = tuple[str, Compiler]
_runners: dict[_Key, Run] = {}
# A program, and where each of its inputs lies.
_Entry = tuple[_Key, tuple[Hashable, ...]]
_kept: dict[_Entry, _Kept] = {}
# By the id of what owns the memory of inputs: the entries that come from it.
_owned: dict[int, set[_Entry]] = {}
_latest: weakref.WeakKeyDictionary[Setups, _Latest] = weakref.WeakKeyDictionary()
_lock = new_lock()


def forget(owner: int) -> None:
    """Drop what was computed from the memory of the object with this id."""
    if entries := _owned.get(owner):
        _latest.clear()
        while entries:
            _kept.pop(entries.pop(), None)


def _release(owner: int) -> None:
    forget(owner)
    del _owned[owner]


def setups_of(graph: Graph, compiler: Compiler) -> Setups | None:
    return Setups(graph, compiler) if Prepared in map(type, graph.inputs) else None


class Setups:
    """Those of one graph. Its methods take a list with an item for each of the graph's inputs."""

    def __init__(self, graph: Graph, compiler: Compiler) -> None:
        self._compiler = compiler._replace(graph=None, autotune=False)
        places = {node: place for place, node in enumerate(graph.inputs)}
        self._nodes = {place: node for node, place in places.items() if isinstance(node, Prepared)}
        self._given = [[places[x] for x in node.given] for node in self._nodes.values()]
        self._constants = sorted(set[int]().union(*self._given))
        self._keys: list[_Key] = []

    def fill(self, inputs: list[Any]) -> None:
        """Put the arrays in the places of the `Prepared` inputs."""
        for place, value in zip(self._nodes, self.results(inputs), strict=True):
            inputs[place] = value

    def results(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        kind, arrays = self._compiler.kind, [*map(inputs.__getitem__, self._constants)]
        if (latest := _latest.get(self)) is not None and latest.is_current(arrays):
            return latest.values
        is_current = kind.watcher(arrays)
        # An owner may move to other memory, and leave its address to another.
        state = [((id(kind.owner_of(x)), kind.address(x)), kind.version(x)) for x in arrays]
        with _lock:
            self._keys = self._keys or self._build()
            states = dict(zip(self._constants, state, strict=True))
            setups = zip(self._nodes.values(), self._keys, self._given, strict=True)
            values = tuple(
                self._result(node, key, [inputs[n] for n in given], [states[n] for n in given])
                for node, key, given in setups
            )
            _latest[self] = _Latest(is_current, values)
        return values

    def _result(
        self, node: Prepared, key: _Key, inputs: list[Any], states: list[tuple[Hashable, Hashable]]
    ) -> Any:
        kind = self._compiler.kind
        entry, versions = (key, tuple(x for x, _ in states)), [x for _, x in states]
        if (kept := _kept.get(entry)) is None or kept.versions != versions:
            # Another thread may still be reading the old value, so this is new memory.
            _runners[key]([*inputs, value := _allocate(node)])
            _latest.clear()
            _kept[entry] = kept = _Kept(versions, value)
        for owner in map(kind.owner_of, inputs):
            if id(owner) not in _owned:
                weakref.finalize(owner, _release, id(owner))
            _owned.setdefault(id(owner), set()).add(entry)
        return kept.value

    def _build(self) -> list[_Key]:
        programs = [lower(node.setup) for node in self._nodes.values()]
        keys = [(print_program(program), self._compiler) for program in programs]
        new = {key: x for key, x in zip(keys, programs, strict=True) if key not in _runners}
        with progress.doing("preparing constants"), ThreadPoolExecutor(default_threads()) as pool:
            builds = {key: pool.submit(self._compiler.start(x)) for key, x in new.items()}
        _runners.update({key: build.result() for key, build in builds.items()})
        return keys


def _allocate(node: Prepared) -> Any:
    shape, strides = (list(map(estimate, sizes)) for sizes in (node.shape, node.strides))
    memory = aligned_bytes(math.prod(shape) * node.dtype.size).view(node.dtype.numpy)
    return NUMPY.view(memory, 0, shape, strides)
