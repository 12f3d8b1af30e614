"""Writes a prologue's steps in native code.

Python's own lookups become calls of its C API, which lend their results. Any other read is called
as it is, and then a tuple keeps all that has been found alive.
"""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from types import FunctionType, ModuleType
from typing import Any

from loopcast._calling.epilogue import Constant, Filler, Found, Given
from loopcast._calling.prologue import (
    MISSING,
    Finding,
    Prologue,
    Step,
    class_attribute,
    itself,
    own_attributes,
)
from loopcast._calling.shortcuts import NoShortcutError
from loopcast._calling.shortcuts.c_api import NULL, NativeFunction
from loopcast.backends.llvm.types import INDEX, POINTER, Operand, integer

# More would take longer to compile than the shortcut is likely to save.
_MOST_STEPS = 1024
_SIZES = {tuple.__len__: "PyTuple_Size", list.__len__: "PyList_Size", dict.__len__: "PyDict_Size"}
_ITEMS = {tuple.__getitem__: "PyTuple_GetItem", list.__getitem__: "PyList_GetItem"}
_OF_FUNCTIONS = {
    "__code__": "PyFunction_GetCode",
    "__globals__": "PyFunction_GetGlobals",
    "__defaults__": "PyFunction_GetDefaults",
    "__kwdefaults__": "PyFunction_GetKwDefaults",
    "__closure__": "PyFunction_GetClosure",
}


def write_prologue(
    prologue: Prologue, examples: Sequence[Any], f: NativeFunction
) -> tuple[list[Operand], list[Operand]]:
    """Gives the leaves, unchecked, and the objects. `examples` are those of a call that it took."""
    steps = prologue.steps
    has_errors = any(step.finding is Finding.ERROR for step in steps)
    if prologue.makes_calls or has_errors or len(steps) > _MOST_STEPS:
        raise NoShortcutError
    reader = _Reader(f, examples)
    for step in steps:
        reader.add(step)
    return reader.leaves, reader.objects


class _Reader:
    def __init__(self, f: NativeFunction, examples: Sequence[Any]) -> None:
        self.f, self._examples, self._count = f, examples, len(examples)
        self.objects = [f.constant(examples[0]), f.argument(0), f.argument(1)]
        self.leaves: list[Operand] = []
        self._keeper: Operand | None = None
        self._kept = len(self.objects)

    def add(self, step: Step) -> None:
        f, operands = self.f, list(map(self._operand, step.operands))
        found = self._look_up(step, operands) or self._call(step, operands)
        match step.finding:
            case Finding.LEAF:
                self.leaves.append(found)
            case Finding.INSTANCE:
                f.typed(found, step.expected)
            case Finding.EQUAL:
                f.equal(found, step.expected)
            case _:
                is_alias = step.finding is Finding.ALIAS
                known = self.objects[step.expected] if is_alias else f.constant(step.expected)
                f.same(found, known)
                found = known
        self.objects.append(found)

    def _operand(self, source: Filler) -> Operand:
        if isinstance(source, Found | Given):
            return (
                self.objects[source.place]
                if isinstance(source, Found)
                else self.leaves[source.leaf]
            )
        if not isinstance(source, Constant):
            raise NoShortcutError
        return self.f.constant(source.value)

    def _example(self, source: Filler) -> Any:
        if isinstance(source, Found):
            return self._examples[source.place]
        return source.value if isinstance(source, Constant) else None

    def _look_up(self, step: Step, operands: Sequence[Operand]) -> Operand | None:
        """A borrowed reference, if the C API has the step's function."""
        f, function, (owner, *_) = self.f, step.function, operands
        example, key, *_ = (*map(self._example, step.operands), None)
        if function is itself:
            return owner
        if function in _SIZES and type(count := self._examples[len(self.objects)]) is int:
            f.require(f.api(INDEX, _SIZES[function], owner), "eq", count)
            return f.constant(step.expected if step.finding is Finding.EQUAL else count)
        if function in _ITEMS and type(key) is int and key >= 0:
            return f.require_result(f.api(POINTER, _ITEMS[function], owner, integer(key)))
        if function is dict.get and type(key) is str:
            return self._or(f.api(POINTER, "PyDict_GetItem", *operands[:2]), MISSING)
        if function is dict.__getitem__ and type(key) is str:
            return self._entry(owner, key)
        if function is class_attribute:
            return self._or(f.api(POINTER, "_PyType_Lookup", *operands), MISSING)
        if function is own_attributes and not isinstance(example, type):
            return f.namespace(owner)
        if function is eval:
            [name] = example.co_names
            if name not in key:
                f.same(f.api(POINTER, "PyDict_GetItem", operands[1], f.constant(name)), NULL)
            return self._entry(operands[1] if name in key else f.constant(vars(builtins)), name)
        if function is getattr and type(example) is FunctionType and key in _OF_FUNCTIONS:
            return self._or(f.api(POINTER, _OF_FUNCTIONS[key], owner), None)
        if function is getattr and type(example) is ModuleType and key in vars(example):
            return self._entry(f.constant(vars(example)), key)
        return None

    def _or(self, found: Operand, default: object) -> Operand:
        return self.f.select(
            self.f.compare("icmp eq", found, NULL), self.f.constant(default), found
        )

    def _entry(self, table: Operand, key: str) -> Operand:
        found = self.f.api(POINTER, "PyDict_GetItem", table, self.f.constant(key))
        self.f.require(found, "ne", NULL)
        return found

    def _call(self, step: Step, operands: Sequence[Operand]) -> Operand:
        """This may run Python code, and so let another thread drop what was only borrowed."""
        f = self.f
        if self._keeper is None:
            f.require_plain_frames()
            self._keeper = f.own(
                f.require_result(f.api(POINTER, "PyTuple_New", integer(self._count)))
            )
        for place in range(self._kept, len(self.objects)):
            f.api(
                None, "PyTuple_SetItem", self._keeper, integer(place), f.hold(self.objects[place])
            )
        callee, signature = f.constant(step.function), "(ptr, ...)"
        result = f.api(
            POINTER, "PyObject_CallFunctionObjArgs", callee, *operands, NULL, signature=signature
        )
        f.api(
            None,
            "PyTuple_SetItem",
            self._keeper,
            integer(len(self.objects)),
            f.require_result(result),
        )
        self._kept = len(self.objects) + 1
        return result
