"""Gives the elements of Triton's tensors, as values of the loop IR or as indices."""

from __future__ import annotations

import contextlib
import math
from collections import ChainMap
from collections.abc import Iterator
from typing import NamedTuple

from loopcast.codegen.dtypes import I64, DType
from loopcast.codegen.index import ZERO, Index, atom_count, combine, maximum, total
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import is_gathered
from loopcast.codegen.ir.builder import Builder
from loopcast.codegen.ir.expr import Expr
from loopcast.codegen.ir.nodes import Axis, Value, axes_of
from loopcast.triton._arithmetic import RULES, compute, unsigned
from loopcast.triton._axes import Dimensions, is_flat
from loopcast.triton._checks import Assumption, Checks
from loopcast.triton._libdevice import call_extern
from loopcast.triton._ops import VIEWS, Node, Op

# One index for each dimension of a tensor.
Place = tuple[Index, ...]
# Indices are compared by their difference, which must not wrap.
_FAR = 1 << 61
_LONGEST_FORMULA = 48
_SAME_NUMBER = ("ptr_to_int", "int_to_ptr", "bitcast", "trunci")
_AFFINE = VIEWS | {"make_range", "addi", "subi", "muli", "shli", "extsi", "extui", "trunci"}
# What is added to `a - b`, after its sign, to make it nonnegative just where the comparison holds.
_MARGINS = {"ge": (1, 0), "gt": (1, -1), "le": (-1, 0), "lt": (-1, -1)}


class Scratch(NamedTuple):
    """A tensor in memory, row by row."""

    buffer: ir.Buffer
    shape: tuple[int, ...]

    def at(self, place: Place) -> list[Index]:
        return [flatten(place, self.shape)]


def flatten(place: Place, shape: tuple[int, ...]) -> Index:
    return total(i * math.prod(shape[d + 1 :]) for d, i in enumerate(place)).recombined()


def unflatten(number: Index, shape: tuple[int, ...]) -> Place:
    return tuple(number // math.prod(shape[d + 1 :]) % size for d, size in enumerate(shape))


def elementwise(op: Op, *operands: Expr) -> Expr:
    return (call_extern if op.name == "extern_elementwise" else compute)(op, *operands)


class Tensors:
    """Most tensors are computed once, along their own axes. Views and formulas are computed where
    they are used, at whatever place is asked for.
    """

    def __init__(self, b: Builder, dimensions: Dimensions, checks: Checks) -> None:
        self.b, self.dimensions, self.checks = b, dimensions, checks
        self._axes: dict[object, Axis] = {}
        self._homes: dict[Node, tuple[Place, Value]] = {}
        self._numbers: dict[Node, Index] = {}
        # These hold only inside the block that made them.
        self._values: ChainMap[tuple[Node, Place], Value] = ChainMap()
        self._indices: ChainMap[tuple[Node, Place], Index] = ChainMap()
        self._scratch: ChainMap[Node, Scratch] = ChainMap()
        self._is_affine: dict[Node, bool] = {}

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        outer = self._values, self._indices, self._scratch
        self._values, self._indices = self._values.new_child(), self._indices.new_child()
        self._scratch = self._scratch.new_child()
        yield
        self._values, self._indices, self._scratch = outer

    @property
    def axes(self) -> list[Axis]:
        """Those that the kernel has yet to define."""
        return list(self._axes.values())

    def axis(self, key: object, size: int) -> Index:
        if size > 1 and key not in self._axes:
            self._axes[key] = Axis("ijklmn"[len(self._axes) % 6], Index.of(size))
        return Index.of(self._axes[key]) if size > 1 else ZERO

    def home(self, owner: Node | Op, shape: tuple[int, ...] | None = None) -> Place:
        """The lanes along which a tensor is computed, or an op does its work."""
        if shape is None:
            assert isinstance(owner, Node)
            shape = owner.shape
        if is_flat(shape):
            return unflatten(self.axis(count := math.prod(shape), count), shape)
        classes = (self.dimensions.class_of(owner, number) for number in range(len(shape)))
        return tuple(self.axis((each, n), n) for each, n in zip(classes, shape, strict=True))

    def define(self, node: Node, value: Value, place: Place | None = None) -> None:
        self._homes[node] = self.home(node) if place is None else place, value
        value.name = value.name or node.name

    def define_number(self, node: Node, number: Index) -> None:
        self._numbers[node] = number

    def allocate(self, node: Node, shape: tuple[int, ...] | None = None) -> Scratch:
        """Scratch for a node's elements. With no other shape, it defines the node."""
        count = Index.of(math.prod(node.shape if shape is None else shape))
        buffer = self.b.alloc(node.name or "block", node.dtype, [count])
        if shape is None:
            self._scratch[node] = Scratch(buffer, node.shape)
        return Scratch(buffer, node.shape if shape is None else shape)

    def spill(self, node: Node) -> Scratch:
        """Put a tensor in memory, unless it is there."""
        if node not in self._scratch:
            place = self._homes[node][0] if node in self._homes else self.home(node)
            value, scratch = self.value(node, place), self.allocate(node)
            self.b.store(scratch.buffer, scratch.at(place), value)
        return self._scratch[node]

    # Values

    def expr(self, node: Node, place: Place = ()) -> Expr:
        return Expr(self.b, self.value(node, place))

    def value(self, node: Node, place: Place = ()) -> Value:
        key = node, place[: len(node.shape)]
        if key not in self._values:
            self._values[key] = self._find_value(*key)
        return self._values[key]

    def _find_value(self, node: Node, place: Place) -> Value:
        if node in self._numbers:
            return self.b.cast(self.b.index(self._numbers[node]), node.dtype)
        if node in self._homes:
            home, value = self._homes[node]
            if all(
                a == b or axes_of(a).isdisjoint(value.axes)
                for a, b in zip(home, place, strict=True)
            ):
                return value
            self.spill(node)
        if scratch := self._scratch.get(node):
            return self.b.load(scratch.buffer, scratch.at(place))
        return self.compute(node, place)

    def compute(self, node: Node, place: Place) -> Value:
        b, op = self.b, node.op
        assert op is not None
        if op.name in VIEWS:
            return self.value(op.operands[0], _source_place(node, op, place))
        if op.name == "constant":
            return b.const(op.number, node.dtype)
        if op.name == "make_range":
            return b.index(self.index(node, place), node.dtype)
        if op.name == "join":
            first, second = (self.value(operand, place[:-1]) for operand in op.operands)
            return b.apply("select", b.nonnegative(place[-1] - 1), second, first)
        if (margin := self._margin(op, place)) is not None:
            return b.nonnegative(margin)
        return elementwise(op, *(self.expr(operand, place) for operand in op.operands)).value

    def _margin(self, op: Op | None, place: Place) -> Index | None:
        """For a comparison of positions, an index that is nonnegative just where it holds."""
        if op is None or op.name != "cmpi" or not op.result.shape or op.word[-2:] not in _MARGINS:
            return None
        difference = self._difference(op, place, op.word[0] == "u")
        sign, offset = _MARGINS[op.word[-2:]]
        return None if difference is None else difference * sign + offset

    def _difference(self, op: Op, place: Place, is_unsigned: bool = False) -> Index | None:
        if not all(map(self.is_affine, op.operands)):
            return None
        a, b = (self._bounded(op, node, place, is_unsigned) for node in op.operands)
        return None if a is None or b is None else a - b

    def is_affine(self, node: Node) -> bool:
        if node not in self._is_affine:
            op = node.op
            is_formula = node in self.dimensions.formulas and op and op.name in _AFFINE
            self._is_affine[node] = node.dtype.is_integer and (
                not node.shape or bool(is_formula and op and all(map(self.is_affine, op.operands)))
            )
        return self._is_affine[node]

    # Indices

    def index(self, node: Node, place: Place = ()) -> Index:
        """An index whose low bits are those of an integer. That of a scalar is equal to it."""
        key = node, place[: len(node.shape)]
        if key not in self._indices:
            found = self._numbers[node] if node in self._numbers else self._formula(*key)
            if found is not None and not node.type.pointee:
                is_exact = axes_of(found) or _fits(found, node.dtype)
                found = found if is_exact and atom_count(found) <= _LONGEST_FORMULA else None
            self._indices[key] = self.opaque(self.expr(*key)) if found is None else found
        return self._indices[key]

    def exact(self, user: Op, node: Node, place: Place = (), is_unsigned: bool = False) -> Index:
        """An index that is equal to an integer, as an op reads it."""
        if node.dtype is I64:
            return self.index(node, place)
        found = None if node.dtype.is_bool else self._bounded(user, node, place, is_unsigned)
        if found is not None:
            return found
        x = self.expr(node, place)
        return self.opaque(unsigned(x) if is_unsigned else -x.cast(I64) if x.dtype.is_bool else x)

    def _bounded(self, user: Op, node: Node, place: Place, is_unsigned: bool) -> Index | None:
        """Its index, assuming that no lane of it wraps."""
        index, high = self.index(node, place), min(int(node.dtype.highest), _FAR)
        low = 0 if is_unsigned else -high - 1
        if not (axes_of(index) or node.dtype is I64 or index.is_nonnegative() or low):
            return None  # one number is cheaper to convert than to test
        assumption = Assumption(user, "no wrap")
        return index if self.checks.assume_within(assumption, index - low, high - low + 1) else None

    def opaque(self, x: Expr) -> Index:
        if x.constant is not None:
            return Index.of(int(x.constant))
        value = x.cast(I64).value
        value.low, value.high = max(value.low, x.dtype.lowest), min(value.high, x.dtype.highest)
        return Index.of(value)

    def _formula(self, node: Node, place: Place) -> Index | None:
        if (op := node.op) is None or not node.dtype.is_integer:
            return None

        def operand(number: int) -> Index:
            return self.index(op.operands[number], place)

        match op.name:
            case "constant":
                return Index.of(int(op.number))
            case "make_range":
                return place[0] + op.numbers("start")[0]
            case name if name in VIEWS:
                return self.index(op.operands[0], _source_place(node, op, place))
            case name if name in _SAME_NUMBER and op.operands[0].dtype.is_integer:
                return operand(0)
            case "extsi" | "extui":
                return self.exact(op, op.operands[0], place, op.name == "extui")
            case "addi":
                return operand(0) + operand(1)
            case "subi":
                return operand(0) - operand(1)
            case "muli":
                return _product(operand(0), operand(1))
            case "shli" if (count := operand(1).constant) is not None and 0 <= count < 32:
                return _product(operand(0), Index.of(1 << count))
            case "addptr" if node.type.pointee:
                return operand(0) + self.exact(op, op.operands[1], place) * node.type.pointee.size
            case "select" if node.shape or node.type.pointee:
                if not axes_of(condition := self.value(op.operands[0], place)):
                    chosen = self.opaque(Expr(self.b, condition))
                elif (margin := self._margin(op.operands[0].op, place)) is not None:
                    chosen = self.checks.step(margin)
                else:
                    return None
                return operand(2) + chosen * (operand(1) - operand(2))
            case "minsi" | "maxsi" if node.shape:
                if (difference := self._difference(op, place)) is not None:
                    sign = 1 if op.name == "maxsi" else -1
                    return operand(1) + self.checks.step(difference * sign) * difference
            case "divsi" | "remsi" if node.shape and self._is_run(op.operands[0]):
                return self._division(op, place)
        return None

    def _is_run(self, node: Node) -> bool:
        """Whether it is affine, or made by dividing something that is."""
        if node.op and node.shape and node.op.name in (*VIEWS, "divsi", "remsi"):
            return self._is_run(node.op.operands[0])
        return self.is_affine(node)

    def _division(self, op: Op, place: Place) -> Index | None:
        """Divide positions as indices, which takes them to be natural and the divisor positive."""
        b, checks = self.b, self.checks
        divisor = self.index(op.operands[1], place)
        numbers = None if axes_of(divisor) else self._bounded(op, op.operands[0], place, True)
        if numbers is None or is_gathered(numbers):
            return None
        lanes = ir.in_order(axes_of(numbers))
        # The side of a matrix keeps its strides if it wraps at most once, as `offsets % M` does.
        is_side = op in self.dimensions.spread and len(lanes) == 1 and numbers.stride(lanes[0]) == 1
        if not (is_side and checks.assume(Assumption(op, "wraps once"), divisor - lanes[0].extent)):
            if not checks.assume(Assumption(op, "positive"), divisor - 1):
                return None
            return combine("//" if op.name == "divsi" else "%", numbers, maximum(divisor, 1))
        first = numbers - lanes[0]
        sides = [Expr(b, b.index(each, op.result.dtype)) for each in (first, divisor)]
        quotient, rest = (self.opaque(RULES[name](*sides)) for name in ("divsi", "remsi"))
        wrapped = self.checks.step(rest + lanes[0] - divisor)
        return quotient + wrapped if op.name == "divsi" else rest + lanes[0] - wrapped * divisor


def _fits(index: Index, dtype: DType) -> bool:
    return dtype.lowest <= index.bounds[0] and index.bounds[1] <= dtype.highest


def _product(a: Index, b: Index) -> Index | None:
    """Their product, unless it is no position: a hash, say."""
    product = a * b
    is_small = all(abs(factor) < 1 << 40 for factor in product.terms.values())
    return product if is_small and not (axes_of(a) and axes_of(b)) else None


def _source_place(node: Node, view: Op, place: Place) -> Place:
    """Where an element of a view lies in its operand."""
    shape = view.operands[0].shape
    match view.name:
        case "broadcast":
            return tuple(i if size > 1 else ZERO for i, size in zip(place, shape, strict=True))
        case "trans":
            return tuple(place[view.numbers("order").index(d)] for d in range(len(shape)))
        case "split":
            return (*place, Index.of(view.results.index(node)))
    if [size for size in shape if size > 1] != [size for size in node.shape if size > 1]:
        return unflatten(flatten(place, node.shape), shape)
    kept = (i for i, size in zip(place, node.shape, strict=True) if size > 1)
    return tuple(next(kept) if size > 1 else ZERO for size in shape)
