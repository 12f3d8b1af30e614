"""Writes functions for `lc.jit`. Each statement is run in NumPy as it is added."""

import re

import ml_dtypes
import numpy as np

from fuzz import soundness
from fuzz.array_statements import Statements
from fuzz.comparing import REFUSALS, quietly
from fuzz.inputs import COPIED_LAYOUTS, DTYPES, LAYOUTS, VALUES
from fuzz.scripts import draw_calls, function, scope_of, script

_SHAPES = ["n, m", "n, m", "n, m", "m, k", "m, n", "k, m", "m,", "n, 1", "n,", "2, n, m", "n, 3, m"]
_SHAPES += ["n * m,", ""]
_OVERLAPS = ["x0", "x0[::-1]", "x0.T", "x0[1:]", "x0[..., ::2]", "x0[-1]"]
_VARIABLE = re.compile(r"\b[xv]\d+\b")
_MOST_STATEMENTS, _TRIES = 10, 30
# Each inexact step may use up some of the slack that the agreement rule gives.
_MOST_INEXACT_STEPS = 2
# A statement's cost is an estimate, and one such as np.kron may ask for more memory than there is.
_UNUSABLE = (TypeError, OverflowError, AttributeError, MemoryError)


def array_program(rng, engine):
    calls = draw_calls(rng, engine.scale.elements)
    for sizes in calls:
        sizes["s"] = rng.choice([2, 3, -1, 0.25, 1.7])
    with quietly():
        writer = _Writer(arguments := _arguments(rng), calls, 4 * engine.scale.elements)
        for number, part in enumerate(rng.parts(rng.randint(2, _MOST_STATEMENTS))):
            if part:
                writer.add_statement(part, f"v{number}")
    return writer.finished(arguments, engine.drawn(rng))


def _arguments(rng):
    lines, common = [], (rng.choice(DTYPES), rng.choice(VALUES))
    overlaps = [None, *(rng.choice([None] * 30 + _OVERLAPS) for _ in range(2))]
    # A write to a copied argument that overlaps another is refused.
    layouts = LAYOUTS if any(overlaps) else LAYOUTS + COPIED_LAYOUTS
    for number, overlap in enumerate(overlaps):
        shape = rng.choice(_SHAPES[:3] + _SHAPES[:-1] if number == 0 else _SHAPES)
        dtype, values = rng.choice([common, (rng.choice(DTYPES), rng.choice(VALUES))])
        made = f"array(({shape}), {dtype!r}, {values!r}, {rng.choice(layouts)!r}, seed={number})"
        lines.append(f"x{number} = {overlap or made}")
    return function("arguments", "nmks", [*lines, "return x0, x1, x2, s"])


class _Writer:
    parameters = ("x0", "x1", "x2", "s")

    def __init__(self, arguments, calls, most_elements):
        self.most_elements = most_elements
        self.globals = vars(soundness) | scope_of([arguments])
        self.lines, self.precise_lines = [], []
        # The precision of each inexact variable, and how many inexact steps have made it.
        self.precisions, self.steps = {}, {}
        self.calls = [sizes for sizes in calls if self._scope(sizes)] or [
            calls[0] | {"n": 3, "m": 3}
        ]
        # The variables of each call that NumPy has not refused yet.
        self.scopes = {number: self._scope(sizes) for number, sizes in enumerate(self.calls)}
        # The variables that are real NumPy scalars while the function is traced.
        self.numbers = {name for name, x in self.scopes[0].items() if isinstance(x, np.generic)}

    def _scope(self, sizes):
        try:
            return dict(zip(self.parameters, self.globals["arguments"](**sizes), strict=True))
        except IndexError:
            return None

    def add_statement(self, rng, name):
        visible = {
            name: value
            for name, value in self.scopes[0].items()
            if _VARIABLE.fullmatch(name) and self.steps.get(name, 0) < _MOST_INEXACT_STEPS
        }
        inexact = {name: dtype for name, dtype in self.precisions.items() if name in visible}
        statements = Statements(rng, visible, inexact)
        family = statements.family()
        for _ in range(_TRIES):
            statement = family()
            if not all(self._is_sound(statement, scope) for scope in self.scopes.values()):
                continue
            if self._update(statement) if statement.is_update else self._bind(name, statement, rng):
                return

    def _is_sound(self, statement, scope):
        try:
            cost = eval(statement.cost, self.globals | scope)
            return cost <= self.most_elements and eval(statement.condition, self.globals | scope)
        except (*REFUSALS, *_UNUSABLE):
            return False

    def _update(self, statement):
        """It is tried on copies first, since a loop that fails may have written something."""
        for scope in self.scopes.values():
            copies = {name: _copy(value) for name, value in scope.items()}
            try:
                exec(statement.text, self.globals | copies)
            except (*REFUSALS, TypeError, OverflowError, MemoryError):
                return False
        for scope in self.scopes.values():
            exec(statement.text, self.globals, scope)
        self.lines.append(statement.text)
        self.precise_lines.append(statement.text)
        return True

    def _bind(self, name, statement, rng):
        values = {}
        for number, scope in self.scopes.items():
            try:
                values[number] = value = eval(statement.text, self.globals | scope)
            except REFUSALS:
                # Now and then a later call is one that has to be refused.
                if number == 0 or rng.random() < 0.9:
                    return False
            except _UNUSABLE:
                return False
            else:
                is_array = isinstance(value, np.ndarray | np.generic)
                if not is_array or value.size > self.most_elements or value.ndim > 5:
                    return False
        if (used := _VARIABLE.findall(statement.text)) and self.numbers.issuperset(used):
            # A scalar's own methods make real arrays, which cannot be assigned traced values.
            if isinstance(values[0], np.ndarray) and not statement.text.startswith("np."):
                return False
            self.numbers.update([name] * isinstance(values[0], np.generic))
        self.scopes = {n: self.scopes[n] | {name: value} for n, value in values.items()}
        self.lines.append(f"{name} = {statement.text}")
        self.precise_lines.append(self.lines[-1])
        if statement.is_inexact:
            self._note_inexact(name, statement.text)
        return True

    def _note_inexact(self, name, text):
        sources = [used for used in _VARIABLE.findall(text) if used in self.precisions]
        dtypes = [self.scopes[0][name].dtype, *(self.precisions[used] for used in sources)]
        self.precisions[name] = max(dtypes, key=lambda dtype: float(ml_dtypes.finfo(dtype).eps))
        self.steps[name] = 1 + max((self.steps[used] for used in sources), default=0)
        widened = _VARIABLE.sub(
            lambda used: f"precise_{used[0]}" if used[0] in sources else f"wide({used[0]})", text
        )
        self.precise_lines.append(f"precise_{name} = {widened}")
        for scope in self.scopes.values():
            scope[f"precise_{name}"] = eval(widened, self.globals | scope)

    def finished(self, arguments, engine):
        text = "\n".join(self.lines)
        names = [name for name in self.scopes[0] if _VARIABLE.fullmatch(name) and name[0] == "v"]
        unused = [name for name in names if len(re.findall(rf"\b{name}\b", text)) == 1]
        # One that is also used makes a kernel with two results.
        results = list(dict.fromkeys([*unused, *names[1::4]])) or ["x0"]
        functions = [
            function("f", self.parameters, [*self.lines, f"return [{', '.join(results)}]"]),
            arguments,
        ]
        settings = {"function": "f", "arguments": "arguments", "calls": self.calls} | engine
        if inexact := [
            f"{place}: (precise_{name}, {self.precisions[name].name!r})"
            for place, name in enumerate(results)
            if name in self.precisions
        ]:
            lines = [*self.precise_lines, f"return {{{', '.join(inexact)}}}"]
            functions.append(function("precise", self.parameters, lines))
            settings["precise"] = "precise"
        return script(functions, **settings)


def _copy(value):
    if not isinstance(value, np.ndarray):
        return value
    copy = value.copy()
    copy.flags.writeable = value.flags.writeable
    return copy
