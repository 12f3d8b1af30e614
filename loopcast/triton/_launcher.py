"""Builds a kernel for the arguments that it meets, and runs it."""

from __future__ import annotations

import functools
import math
import operator
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopcast._building.building import Compiler
from loopcast._building.collection import without_collection
from loopcast._building.runner import Run
from loopcast._options import one_of
from loopcast.backends.arrays import NUMPY
from loopcast.codegen.errors import InvalidValueError, LoopcastError
from loopcast.codegen.index import Symbol
from loopcast.codegen.operators import Array
from loopcast.codegen.options import MathMode
from loopcast.triton._arguments import Binder, flattened
from loopcast.triton._checks import Assumption, Fault
from loopcast.triton._kernel import Kernel
from loopcast.triton._printing import LOG_LENGTH, print_log
from loopcast.triton._signature import GRID, LOG, NOTES, TURNS, Layout, first_numbers
from loopcast.triton._translation import translate
from loopcast.triton._turns import Turns

Doubts = frozenset[Assumption]
_NO_DOUBTS: Doubts = frozenset()
_MOST_PROGRAMS, _MOST_REMEMBERED = (1 << 31) - 1, 1024
_HALF_ARITHMETIC = ("addf", "subf", "mulf", "divf", "fma", "reduce", "scan")


def math_mode(kernel: Kernel, may_fuse: bool) -> MathMode:
    """The fast mode fuses as Triton does, but it would also leave 16-bit results unrounded."""
    has_halves = any(op.name in _HALF_ARITHMETIC and op.result.dtype.is_half for op in kernel.ops)
    return MathMode.FAST if may_fuse and not has_halves else MathMode.EXACT


class Variant:
    """One translation of a kernel. It is built when it is first run."""

    def __init__(self, kernel: Kernel, layout: Layout, doubts: Doubts, mode: MathMode) -> None:
        with without_collection():
            self.translation = translate(kernel, layout, doubts)
        self._math, self._waits = mode, bool(kernel.waits)
        self._run: Run | None = None
        places = [self.translation.places[param] for param in self.translation.program.params]
        self._pick = operator.itemgetter(*places, NOTES, NOTES)
        # Zeroed notes that no launch is using, each with its address.
        self._spare: list[tuple[Array, int]] = []

    def _symbols(self, numbers: Sequence[Any]) -> dict[Symbol, int]:
        places = self.translation.places.items()
        return {each: numbers[place] for each, place in places if isinstance(each, Symbol)}

    def refuted(self, numbers: Sequence[Any]) -> Doubts:
        """The assumptions that the arguments alone show to be false."""
        known = self._symbols(numbers)
        return frozenset(
            assumption
            for assumption, index in self.translation.checks.guards.items()
            if index.symbols <= known.keys() and index.evaluate(known.__getitem__) < 0
        )

    def run(self, numbers: list[Any]) -> Doubts:
        """Run the kernel, or else give the assumptions that have failed."""
        program, _, checks, prints = self.translation
        if self._run is None:
            if refuted := self.refuted(numbers):
                return refuted
            name = os.environ.get("LOOPCAST_TRITON_BUILD") or "auto"
            name = one_of("LOOPCAST_TRITON_BUILD", name, ("auto", "cpp", "llvm"))
            self._run = Compiler(name, self._math, None, NUMPY).build(program)
        try:
            notes, numbers[NOTES] = spare = self._spare.pop()
        except IndexError:
            notes = np.zeros(len(checks.sites) + 1, np.int64)
            notes, numbers[NOTES] = spare = notes, notes.ctypes.data
        numbers[LOG] = np.zeros(LOG_LENGTH, np.int64) if prints else None
        try:
            if self._waits:
                turns = Turns(math.prod(numbers[GRID : GRID + 3]), notes)
                numbers[TURNS : TURNS + 2] = turns.started, turns.address
                turns.run(functools.partial(self._run, self._pick(numbers)[:-2]))
            else:
                self._run(self._pick(numbers)[:-2])
        except LoopcastError:
            if not notes[0]:
                raise
        else:
            self._spare.append(spare)
            return _NO_DOUBTS
        finally:
            if prints:
                print_log(numbers[LOG], prints)
        failed = {
            site: int(code) for site, code in zip(checks.sites, notes[1:], strict=True) if code
        }
        if doubts := frozenset(site for site in failed if isinstance(site, Assumption)):
            return doubts
        fault, code = next(iter(failed.items()))
        assert isinstance(fault, Fault)
        raise fault.error(code >> 1, self._symbols(numbers))


class Launcher:
    """What Triton calls to launch one of its compiled kernels."""

    def __init__(self, source: Any, metadata: Any) -> None:
        self._kinds, self._metadata = list(source.signature.values()), metadata
        self._select = _selector(self._kinds)
        self._binder: Binder | None = None
        self._variants: dict[tuple[Layout, Doubts], Variant] = {}
        # What was doubted in the launches that needed it, by their scalars and sizes.
        self._doubts: dict[tuple[Any, ...], Doubts] = {}

    def __call__(
        self, x: int, y: int, z: int, stream: Any, text: bytes, _: Any, described: Any,
        on_entry: Any, on_exit: Any, *arguments: Any,
    ) -> None:  # fmt: skip
        if on_entry is not None:
            on_entry(described)
        if self._binder is None:
            self._binder = Binder(Kernel(self._metadata.name, text.decode()))
        numbers = first_numbers(operator.index(x), operator.index(y), operator.index(z))
        if max(x, y, z) > _MOST_PROGRAMS or x * y * z >= 1 << 62:
            raise InvalidValueError(f"the grid {x, y, z} of {self._metadata.name} is too large")
        if min(x, y, z) > 0:
            self._launch(self._binder, numbers, self._binder.bind(numbers, self._select(arguments)))
        if on_exit is not None:
            on_exit(described)

    def _launch(self, binder: Binder, numbers: list[Any], layout: Layout) -> None:
        doubts = first = (
            self._doubts.get(binder.sizes(numbers), _NO_DOUBTS) if self._doubts else _NO_DOUBTS
        )
        while True:
            if (variant := self._variants.get((layout, doubts))) is None:
                mode = math_mode(binder.kernel, self._metadata.enable_fp_fusion)
                variant = Variant(binder.kernel, layout, doubts, mode)
                self._variants[layout, doubts] = variant
            if not (failed := variant.run(numbers)):
                break
            assert not failed <= doubts
            doubts |= failed
        if doubts is not first:
            if len(self._doubts) >= _MOST_REMEMBERED:
                self._doubts.clear()
            self._doubts[binder.sizes(numbers)] = doubts


def _selector(kinds: list[Any]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    if any(isinstance(kind, tuple) or kind.startswith("tensordesc") for kind in kinds):
        return lambda arguments: list(flattened(kinds, arguments))
    places = [place for place, kind in enumerate(kinds) if kind != "constexpr"]
    return lambda arguments: [arguments[place] for place in places]
