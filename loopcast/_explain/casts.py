"""Each cast, the rule behind it, and what it may cost."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import ml_dtypes

from loopcast._explain.journal import Journal
from loopcast._explain.notes import History, Note, spell
from loopcast.codegen import promotion
from loopcast.codegen.dtypes import F16, F32, F64, I64, DType
from loopcast.codegen.errors import LoopcastError, Position
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.folding import holds
from loopcast.codegen.passes.common.unify_dtypes import Conversion, unify_and_list
from loopcast.codegen.promotion import Policy
from loopcast.codegen.reasons import Reason, Topic, listening

_NAMES_A_DTYPE = re.compile(r"astype|dtype|\b(cast|bool_?|double|half|(u?int|b?float)\d*)\b")
_CAST_FIRST = "to stay in float32, cast it with astype(np.float32) first"
_WEAK_RULE = "a Python number takes the dtype of the array that it meets"
_INDEX_RULE = "an index is int64"


class _Rule(NamedTuple):
    text: str
    is_inserted: bool = True
    # How to stay out of float64.
    advice: str = ""
    may_warn: bool = True


class Casts:
    """Unifies a program's dtypes, giving `unified`. `of` has a note for each of its casts."""

    def __init__(self, program: ir.Program, policy: Policy, journal: Journal) -> None:
        self._policy, self._journal = policy, journal
        self._producers = {value: op for op in program.body.walk() for value in op.values}
        self._addresses = _address_values(program)
        self.unified, conversions = unify_and_list(program)
        self.notes: list[Note] = []
        self.of: dict[ir.Entity, Note] = {}
        for conversion in conversions:
            if note := self._note(conversion):
                self.notes.append(note)
                self.of.setdefault(conversion.result, note)

    def _note(self, conversion: Conversion) -> Note | None:
        op, value, result, _ = conversion
        source, target = value.dtype, result.dtype
        producer = self._producers.get(value)
        if isinstance(producer, ir.Const) and source.weak:
            # It is made afresh in its new dtype, so it is of interest only if it does not fit.
            if not math.isinf(target.round(producer.value)) or math.isinf(producer.value):
                return None
            warning = f"overflows: {producer.value} is infinite in {spell(target)}"
        else:
            warning = _overflow(source, target)
        rule = self._rule(conversion)
        if target is F64 and not source.weak:
            warning = "widens to float64, which halves the lanes of float32 and is slow on a GPU"
            warning += f"; {rule.advice}" * bool(rule.advice)
        message = f"{self._describe(value)}: {spell(source)} -> {spell(target)}"
        warning *= rule.is_inserted and rule.may_warn
        dtypes = source, target
        return Note(op.position, "cast", message, rule.text, warning, dtypes, rule.is_inserted)

    def _name(self, value: ir.Value) -> str:
        op = self._producers.get(value)
        if isinstance(op, ir.Load) and op.buffer.role is not ir.Role.TEMP:
            return op.buffer.name
        return value.name

    def _describe(self, value: ir.Value) -> str:
        match self._name(value), self._producers.get(value):
            case "", ir.Const() as op:
                return f"the number {op.value}"
            case "", ir.Apply() as op:
                return f"the result of {op.operator}"
            case "", ir.Cast() as op:
                return f"the cast of {self._describe(op.operand)}"
            case "", ir.Reduce() | ir.Scan() | ir.Contract():
                return "the reduction"
            case "", ir.IndexValue():
                return "a size or a counter"
        return self._name(value) or "an earlier result"

    def _rule(self, conversion: Conversion) -> _Rule:
        op, value, result, is_index = conversion
        source, target = value.dtype, result.dtype
        match op:
            case _ if is_index:
                return _Rule(_INDEX_RULE, may_warn=False)
            case ir.Apply():
                return self._operand_rule(op, value, target)
            case ir.Store() if value is op.value:
                return _Rule(
                    f"it is stored in {op.buffer.name or 'an array'}, which has that dtype"
                )
            case ir.Load() | ir.Store() | ir.If() if target.is_bool:
                return _Rule("a condition is bool")
            case ir.For() | ir.While() | ir.If():
                return _Rule("a variable has one dtype on every trip and in both branches")
            case ir.Cast() if target is I64 and source.is_integer and op.result in self._addresses:
                return _Rule(_INDEX_RULE, may_warn=False)
        producer = self._producers.get(value)
        if isinstance(producer, ir.Reduce) and value in producer.results[1:]:
            return _Rule("a position is counted in the narrowest integer, and given as int64")
        if source.weak:
            return _Rule(_WEAK_RULE)
        if rule := self._heard_rule(op.position, source, target):
            return rule
        if not isinstance(op, ir.Cast):
            return _Rule("terms take the dtype of their total")
        # The graph has one kind of cast, for the user's and for those inside NumPy's functions.
        if op.position is None or not op.position.text or _NAMES_A_DTYPE.search(op.position.text):
            return _Rule("the line asks for it", is_inserted=False)
        if target.is_bool:
            return _Rule("a condition is bool")
        text = "an operation on this line is defined in that dtype"
        return _Rule(text, advice=_CAST_FIRST, may_warn=target.is_float)

    def _operand_rule(self, op: ir.Apply, value: ir.Value, target: DType) -> _Rule:
        operands = tuple(operand.dtype for operand in op.operands)
        if op.operator == "select" and value is op.operands[0] and target.is_bool:
            return _Rule("a condition is bool")
        met = op.operands[op.operator == "select" :]
        names = (f"{spell(v.dtype)} {self._name(v)}".strip() for v in met)
        what = f"{op.operator} of {' and '.join(names)}"
        # The op records its signature, but not the policy or which operands had no dimensions.
        ranks = itertools.product((False, True), repeat=len(operands))
        for zero_dim, policy in itertools.product(ranks, (self._policy, Policy.NUMPY)):
            signature, reasons = _resolve(op.operator, operands, policy, zero_dim)
            if signature == op.signature:
                rules = [r.text for r in reasons if r.topic is Topic.DTYPE and r.answer is target]
                if value.dtype.weak and target in operands:
                    rules = [_WEAK_RULE]
                elif value.dtype.is_bool and target in operands:
                    rules = []
                rule = rules[0] if rules else "the operand of the higher kind decides"
                return _Rule(f"{what}: {rule}", advice=self._advice(op) if target is F64 else "")
        return _Rule(f"{what}: its signature says so")

    def _advice(self, op: ir.Apply) -> str:
        """The fewest casts to float32 with which the promotion table no longer gives float64."""
        arrays = [v for v in dict.fromkeys(op.operands) if not v.dtype.weak]
        choices = (c for count in (1, 2) for c in itertools.combinations(arrays, count))
        for chosen in choices:
            operands = tuple(F32 if v in chosen else v.dtype for v in op.operands)
            if F32 in _resolve(op.operator, operands, self._policy)[0]:
                return "to stay in float32, " + " and ".join(
                    f"write {name}.astype(np.float32)"
                    if (name := self._name(v))
                    else f"give {self._describe(v)} an astype(np.float32)"
                    for v in chosen
                )
        return ""

    def _heard_rule(self, position: Position | None, source: DType, target: DType) -> _Rule | None:
        """What the promotion table said of these dtypes while this line was traced."""
        heard = self._journal.promotions.get(position, [])
        for answer, topic, text, about in heard:
            if topic is Topic.ACCUMULATOR and {answer, *about} == {source, target}:
                return _Rule(text, may_warn=False)
            if answer is target and source in about:
                if topic is not Topic.IMPLICIT_CAST:
                    return _Rule(text, advice=_CAST_FIRST)
                if text == "the assignment":
                    return _Rule("an assignment converts to the dtype of the array")
                rules = (r.text for r in heard if r.topic is Topic.DTYPE and r.answer is target)
                return _Rule(
                    next(rules, "operands take their common dtype"),
                    advice=_CAST_FIRST * (not source.is_float),
                )
        return None


def _resolve(
    operator: str, operands: tuple[DType, ...], policy: Policy, zero_dim: tuple[bool, ...] = ()
) -> tuple[Sequence[DType], list[Reason]]:
    """Asks the promotion table, past its cache. A refusal is an empty signature."""
    reasons: list[Reason] = []
    try:
        with listening(reasons.append):
            signature = promotion.resolve.__wrapped__(operator, operands, policy, zero_dim)
    except LoopcastError:
        return (), []
    return signature.operands, reasons


def _largest(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype.numpy).max if dtype.is_float else dtype.highest)


def _overflow(source: DType, target: DType) -> str:
    if target.is_float:
        # Twice, since bfloat16 has float32's range but for the last few numbers.
        is_lost = _largest(source) > _largest(target) * (2 if source.is_float else 1)
        if is_lost and (target is F16 or not source.weak):
            return f"can overflow: beyond {_largest(target):.5g}, {spell(target)} is infinite"
    elif target.is_integer and not source.weak and not holds(target, source):
        fate = "saturate" if source.is_float else "wrap"
        return f"can overflow: values outside {target.lowest} to {target.highest} {fate}"
    return ""


def _address_values(program: ir.Program) -> set[ir.Entity]:
    """The values from which addresses, loop limits and index checks are computed."""
    found: set[ir.Entity] = set()
    for op in reversed(list(program.body.walk())):
        indices = [limit for span in op.loop_ranges for limit in (span.start, span.stop)]
        if isinstance(op, ir.Load | ir.Store):
            indices += op.indices
        elif isinstance(op, ir.CheckIndex):
            indices.append(op.index)
        if not found.isdisjoint((op.buffer,) if isinstance(op, ir.Store) else op.values):
            found.update(op.uses)
        found.update(symbol for index in indices for symbol in index.symbols)
    return found


def half_notes(history: History) -> Iterator[Note]:
    """The lines whose 16-bit arithmetic `widen_halves` took away."""

    def halves(program: ir.Program) -> dict[tuple[Position | None, DType], None]:
        ops = (op for op in program.body.walk() if isinstance(op, ir.Apply))
        return {(op.position, op.signature[-1]): None for op in ops if op.signature[-1].is_half}

    for (_, given), (name, made) in itertools.pairwise(history):
        if name != "widen_halves":
            continue
        before, after = halves(given), halves(made)
        for position, dtype in (key for key in before if key not in after):
            message = f"arithmetic: {spell(dtype)} -> float32 and back"
            reason = "processors compute 16-bit floats in float32"
            yield Note(position, "cast", message, reason, "", (dtype, F32), True)
