"""Loops that step a shift register, as a CRC or a scrambler does."""

from __future__ import annotations

import functools
import operator
from collections import Counter
from collections.abc import Iterable, Sequence

from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import DType
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.expr import Expr
from loopcast.codegen.ir.nodes import Value
from loopcast.codegen.ir.rewriter import OpRewriter, Results, Rewriter

# An integer's bits, lowest first. Each is the xor of a set: bit 0 of the set stands for the
# constant 1, and bit k + 1 for bit k of what the loop started with.
Bits = tuple[int, ...]
_MOST_TRIPS = 64


class _NotLinearError(Exception):
    pass


def collapse_shifts(program: ir.Program) -> ir.Program:
    """Do all the trips of a loop at once, if each bit of its result is an xor of bits of its start.

    Needs: a unified program. Guarantees: the same bits. The trips had to wait for each other, and
    the terms that replace them do not.

        for 8 trips { c = c >> 1 ^ p * (c & 1) }    ->    c = c >> 8 ^ p0 * (c & 1) ^ ...
    """
    constants = {op.result: op for op in program.body.walk() if isinstance(op, ir.Const)}
    found = {}
    for op in program.body.walk():
        if isinstance(op, ir.For) and (bits := _run(op, constants)):
            found[op] = bits

    def collapse(r: Rewriter, op: ir.For) -> Results:
        if op not in found:
            return None
        return _spell(Expr(r.builder, r[op.initial[0]]), found[op], op.range.trips.constant or 0)

    return OpRewriter(ir.For, collapse).run(program, only=found.__contains__) if found else program


def _run(loop: ir.For, constants: dict[Value, ir.Const]) -> Bits | None:
    if len(loop.results) != 1 or not loop.results[0].dtype.is_integer or loop.range.axis:
        return None
    if not 2 < (trips := loop.range.trips.constant or 0) <= _MOST_TRIPS:
        return None
    known = {
        v: _constant(op) for v, op in constants.items() if v in loop.uses and not v.dtype.is_float
    }
    bits = tuple(2 << k for k in range(loop.results[0].dtype.bits))
    try:
        for _ in range(trips):
            [bits] = _evaluate(loop.body, known | {loop.body.params[0]: bits})
    except _NotLinearError:
        return None
    return bits


def _width(dtype: DType) -> int:
    return 1 if dtype.is_bool else dtype.bits


def _constant(op: ir.Const) -> Bits:
    return tuple(int(op.value) >> k & 1 for k in range(_width(op.result.dtype)))


def _number(bits: Bits) -> int:
    if max(bits) > 1:
        raise _NotLinearError
    return sum(bit << k for k, bit in enumerate(bits))


def _evaluate(block: ir.Block, known: dict[Value, Bits]) -> list[Bits]:
    def bits_of(value: Value) -> Bits:
        if value not in known:
            raise _NotLinearError
        return known[value]

    for op in block.ops:
        match op:
            case _ if any(value.dtype.is_float for value in op.values):
                raise _NotLinearError
            case ir.Const():
                known[op.result] = _constant(op)
            case ir.Cast() if op.result.dtype.is_bool:
                known[op.result] = (_any(bits_of(op.operand)),)
            case ir.Cast():
                bits = bits_of(op.operand)
                known[op.result] = (*bits, *[_fill(bits, op.operand.dtype)] * 64)[
                    : op.result.dtype.bits
                ]
            case ir.IndexValue() if isinstance(flag := (-op.index).atom, Value):
                if flag.dtype is not op.result.dtype:
                    raise _NotLinearError
                known[op.result] = _apply("neg", [bits_of(flag)], flag.dtype)
            case ir.Apply():
                operands = list(map(bits_of, op.operands))
                known[op.result] = _apply(op.operator, operands, op.operands[0].dtype)
            case ir.If():
                pairs = zip(*(_evaluate(arm, known) for arm in op.blocks), strict=True)
                chosen = (_select(bits_of(op.condition)[0], *pair) for pair in pairs)
                known.update(zip(op.results, chosen, strict=True))
            case _:
                raise _NotLinearError
    return list(map(bits_of, block.yields))


def _fill(bits: Bits, dtype: DType) -> int:
    return bits[-1] if dtype.is_integer and dtype.lowest < 0 else 0


def _both(a: int, b: int) -> int:
    if min(a, b) > 1 and a != b:
        raise _NotLinearError
    return min(a, b) and max(a, b)


def _any(bits: Sequence[int]) -> int:
    return functools.reduce(lambda a, b: a ^ b ^ _both(a, b), bits)


def _select(flag: int, first: Bits, second: Bits) -> Bits:
    return tuple(b ^ _both(flag, a ^ b) for a, b in zip(first, second, strict=True))


def _apply(name: str, operands: Sequence[Bits], dtype: DType) -> Bits:
    match name, operands:
        case "xor", [a, b]:
            return tuple(map(operator.xor, a, b))
        case "and", [a, b]:
            return tuple(map(_both, a, b))
        case "or", [a, b]:
            return tuple(map(_any, zip(a, b, strict=True)))
        case "not", [a]:
            return tuple(bit ^ 1 for bit in a)
        case "eq" | "ne", [a, b]:
            return (_any(_apply("xor", operands, dtype)) ^ (name == "eq"),)
        case "gt", [a, b] if not (any(b) or _fill(a, dtype)):
            return (_any(a),)
        case "mod", [a, b] if _number(b[:-1]).bit_count() == 1 and not b[-1]:
            return (*a[: b.index(1)], *[0] * len(a))[: len(a)]
        case "floordiv", [a, b] if _number(b[:-1]).bit_count() == 1 and not b[-1]:
            return (*a, *[_fill(a, dtype)] * len(a))[b.index(1) :][: len(a)]
        case "shl", [a, b] if (count := _number(b)) < len(a):
            return (*[0] * count, *a)[: len(a)]
        case "shr", [a, b] if (count := _number(b)) < len(a):
            return (*a, *[_fill(a, dtype)] * count)[count:]
        case "neg", [a] if not any(a[1:]):
            return a[:1] * len(a)
        case "mul", [a, b] if not (any(a[1:]) and any(b[1:])):
            flag, factor = (b[0], a) if any(a[1:]) else (a[0], b)
            return _select(flag, factor, (0,) * len(a))
        case "select", [[flag], a, b]:
            return _select(flag, a, b)
    raise _NotLinearError


def _spell(start: Expr, bits: Bits, trips: int) -> Value | None:
    """One shift for most bits, and a term for each that is fed back. None if those are many."""
    width, dtype = len(bits), start.dtype
    pairs = {(k, out) for out, bit in enumerate(bits) for k in range(width) if bit >> k + 1 & 1}
    # The bits that go to one place only are those that are merely shifted.
    fans = Counter(k for k, _ in pairs)
    moves = Counter(out - k for k, out in sorted(pairs) if fans[k] == 1)
    move = max(moves, key=moves.__getitem__, default=0)
    sources = {(min(out - move, width - 1), out) for out in range(width)}  # the sign fills in
    shifted = {(k, out) for k, out in pairs & sources if fans[k] == 1 or k == width - 1}
    fed_back = sorted({k for k, _ in pairs - shifted})
    if len(fed_back) > trips + 1:
        return None
    x = start.bitcast(dtypes.signed(width))

    def mask(places: Iterable[int]) -> int:
        number = sum(1 << place for place in places)
        return number - (number >> width - 1 << width)

    terms = [(x << move if move > 0 else x >> -move) & mask(out for _, out in shifted)]
    terms[0] ^= mask(out for out, bit in enumerate(bits) if bit & 1)
    for k in fed_back:
        terms.append((x << width - 1 - k >> width - 1) & mask(o for j, o in pairs if j == k))
    while len(terms) > 1:
        terms = [*terms[2:], terms[0] ^ terms[1]]
    return terms[0].bitcast(dtype).value
