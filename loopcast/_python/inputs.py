"""Makes the stand-ins for leaves: the arrays and numbers that a trace finds as it reads."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from loopcast._calling import overlap
from loopcast._calling.history import Generaliser
from loopcast._calling.patterns import ArrayPattern, Pattern, abstract, is_writeable, match
from loopcast._calling.prologue import is_leaf
from loopcast._calling.staging import origin_of, stage
from loopcast._symbolic import context
from loopcast._symbolic.array import Storage, TracedArray
from loopcast._symbolic.formulas import Symbolic
from loopcast._symbolic.guards import Bindings
from loopcast._symbolic.run_time import python_int
from loopcast._symbolic.scalars import NumpyInteger, Scalar
from loopcast._symbolic.window import Window
from loopcast.backends import arrays
from loopcast.backends.arrays.numpy_kind import is_frozen
from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import DType
from loopcast.codegen.errors import InvalidTypeError, LoopcastError, UnsupportedError
from loopcast.codegen.graph.layout import Shape, new_axes, point
from loopcast.codegen.graph.nodes import Node
from loopcast.codegen.index import ONE, ZERO, Index, Symbol, total
from loopcast.codegen.ir.nodes import row_major_strides


class Declared:
    """An argument that a signature describes, with no data. An array's example is its layout."""

    def __init__(self, example: Any, pattern: Pattern) -> None:
        self.example, self.pattern = example, pattern


def declare_array(dtype: DType, shape: Shape, sizes: Bindings) -> Declared:
    """A row-major array, at these values of its sizes."""

    def numbers(indices: Iterable[Index]) -> tuple[int, ...]:
        return tuple(index.evaluate(sizes.__getitem__) for index in indices)

    # A dimension is taken to be positive unless it is the constant 0.
    shape = tuple(
        size if count else ZERO for size, count in zip(shape, numbers(shape), strict=True)
    )
    strides = row_major_strides(tuple(ONE if size == 0 else size for size in shape))
    in_bytes = numbers(stride * dtype.size for stride in strides)
    layout = arrays.Layout(arrays.NUMPY, dtype.numpy, numbers(shape), in_bytes, 0)
    return Declared(layout, ArrayPattern(shape, strides))


class Overlaps(NamedTuple):
    """What an earlier trace of the call has found of arguments that share memory."""

    clusters: overlap.Clusters = ()
    leaves: Sequence[Any] = ()


class Inputs:
    """The leaves of one trace, numbered in the order in which they are found."""

    def __init__(
        self, generaliser: Generaliser, overlaps: Overlaps, prepare: Callable[[Any], Any]
    ) -> None:
        self.generaliser, self._prepare, self._trace = generaliser, prepare, context.current()
        # Whether a NumPy array is passed, which rules out a program on other libraries' arrays.
        self.is_on_numpy = False
        self.given: list[Any] = []
        self.examples: list[Any] = []
        self.patterns: list[Pattern] = []
        self.arrays: dict[int, TracedArray] = {}
        # By the id of an array's stand-in: its number, and its place among the call's objects.
        self._found: dict[int, tuple[int, int]] = {}
        self._names: dict[int, str] = {}
        # For a leaf that overlaps others: the flat array, and where it starts in it.
        self._shared: dict[int, tuple[TracedArray, Index]] = {}
        self.shared_patterns: list[Pattern] = []
        self._add_shared(overlaps)

    def _add_shared(self, overlaps: Overlaps) -> None:
        given = list(map(arrays.imported, overlaps.leaves))
        extra = enumerate(
            map(abstract, overlap.shared_leaves(given, overlaps.clusters)), len(given)
        )

        def next_leaf() -> tuple[int, Any, Any]:
            number, leaf = next(extra)
            self.shared_patterns.append(pattern := self.generaliser.generalise("shared", leaf))
            self._bind(pattern, leaf)
            return number, leaf, pattern

        for cluster in overlaps.clusters:
            flat = self._array(*next_leaf(), "shared")
            self._shared.update({member: (flat, next_leaf()[2]) for member in cluster})

    def can_take(self, value: Any) -> bool:
        """Whether it is a leaf. An array that the program could not take is only an object."""
        if not arrays.is_array(value):
            return is_leaf(value) or isinstance(value, Declared)
        if self.is_on_numpy and not isinstance(value, np.ndarray):
            return False
        try:
            arrays.kind_of(value).check(value)
            dtypes.from_numpy(dtypes.native(abstract(value).dtype))
        except LoopcastError:
            return False
        return True

    def add(self, value: Any, path: str, place: int) -> Any:
        """Make the stand-in for the next leaf. `path` is how the source spells it."""
        number, name = len(self.given), path.partition("[")[0].rpartition(".")[2].strip("()")
        if isinstance(value := self._prepare(value), Declared):
            leaf, pattern = value.example, value.pattern
        else:
            leaf = abstract(stage(arrays.imported(value)))
            pattern = self.generaliser.generalise(path, leaf)
        self.given.append(value)
        self.examples.append(leaf)
        self.patterns.append(pattern)
        self._bind(pattern, leaf)
        if isinstance(pattern, ArrayPattern):
            self.arrays[number] = array = self._array(number, leaf, pattern, name)
            self._found[id(array)], self._names[number] = (number, place), path
            return array
        if isinstance(pattern, Index):
            if (
                isinstance(pattern.atom, Symbol)
                and pattern.atom.name == "k"
                and name.isidentifier()
            ):
                pattern.atom.name = name
            if isinstance(leaf, np.integer):
                return NumpyInteger(pattern, type(leaf), name)
            return python_int(pattern)
        return Scalar(Symbolic(pattern), name) if isinstance(pattern, Symbol) else leaf

    def _bind(self, pattern: Pattern, leaf: Any) -> None:
        example: Any = self._trace.guards.example
        for symbol, number in (match([pattern], [leaf]) or {}).items():
            example.setdefault(symbol, number)

    def _array(self, number: int, leaf: Any, pattern: ArrayPattern, name: str) -> TracedArray:
        trace = self._trace
        if number in self._shared:
            (flat, start), axes = self._shared[number], new_axes(pattern.shape)
            steps = zip(pattern.strides, point(axes), strict=True)
            window = flat.window.through(axes, [start + total(s * i for s, i in steps)])
            return TracedArray(flat.storage, window, is_writeable(leaf))
        try:
            dtype = dtypes.from_numpy(leaf.dtype)
        except InvalidTypeError as error:
            raise InvalidTypeError(f"{name}: {error.cause}") from None
        window = Window.whole(*pattern)
        node = trace.scope.outermost.graph.input(name, dtype, *pattern, window.layout(trace.guards))
        node.is_constant = self.is_on_numpy and is_frozen(leaf)
        storage = Storage(trace, node, number)
        if origin := origin_of(leaf):
            storage.is_swapped, storage.has_other_strides = origin
        return TracedArray(storage, window, is_writeable(leaf))

    def number_of(self, value: Any) -> int | None:
        """Which leaf it stands for, if it is the stand-in for a whole array."""
        return self._found[id(value)][0] if id(value) in self._found else None

    def place_of(self, value: Any) -> int | None:
        return self._found[id(value)][1] if id(value) in self._found else None

    def contents(self) -> dict[int, Node]:
        """What each array holds, outside any loop or branch that is still in progress."""
        return {n: self._trace.scope.outermost.contents(a.storage) for n, a in self.arrays.items()}

    def written(self) -> tuple[int, ...]:
        pairs = self.contents().items()
        return tuple(n for n, node in pairs if node is not self.arrays[n].storage.input)

    def is_untouched(self, array: TracedArray) -> bool:
        """Whether it is a leaf, and still as the caller passed it."""
        if (number := self.number_of(array)) is None or self._trace.scope.parent is not None:
            return False
        if not (written := self.written()):
            return not isinstance(self.given[number], Declared)
        clusters = overlap.find_clusters(list(map(arrays.imported, self.given)), written)
        return number not in written and not any(number in cluster for cluster in clusters)

    def is_part_of(self, number: int, path: str) -> bool:
        return self._names[number].startswith((f"{path}.", f"{path}["))

    def in_use(self) -> list[int]:
        """The arrays that the graph reads so far. None has been written to."""
        read = {operand for node in self._trace.graph.nodes for operand in node.operands}
        used = (n for n, array in self.arrays.items() if array.storage.input in read)
        return [n for n in used if not isinstance(self.given[n], Declared)]

    def add_copy(self, number: int, copy: Any) -> None:
        """Make a copy of a leaf the next one. What the graph has read so far, it reads there."""
        trace, storage = self._trace, self.arrays[number].storage
        if origin_of(self.examples[number]) or self._shared:
            raise UnsupportedError(
                "a library cannot be called between the uses of arrays that overlap, are "
                "unaligned or are big-endian; pass copies"
            )
        old = storage.input
        assert old is not None
        new = trace.graph.input(old.name, old.dtype, old.shape, old.strides, old.layout)
        trace.sources[old], trace.sources[new] = len(self.given), number
        trace.owned.add(new)
        storage.input = new
        trace.scope.replace(storage, new)
        self.given.append(copy)
        self.examples.append(abstract(copy))
        self.patterns.append(self.patterns[number])
