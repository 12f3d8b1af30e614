"""Traces a function in place, as any call is, on marked copies of some arguments."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Sequence
from typing import Any

from loopcast._gradients.leaves import array_of, as_variable
from loopcast._gradients.recording import Inputs, Recording, record
from loopcast._gradients.trees import flatten, with_leaves
from loopcast._python.containers import shallow
from loopcast._python.proxies import real
from loopcast._python.reading import source_of
from loopcast._python.transformed import Transformed
from loopcast._symbolic import context
from loopcast._symbolic.derivatives import differentiating
from loopcast._symbolic.naming import name_of
from loopcast.codegen.errors import InvalidTypeError, InvalidValueError, Position
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.index import Symbol

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]


class Call:
    """A call of a function, with variables for the leaves of some of its arguments."""

    def __init__(
        self, function: Any, argnums: Any, has_aux: bool, args: Sequence[Any], is_forward: bool
    ) -> None:
        self._function, self._has_aux, self._is_forward = function, has_aux, is_forward
        self.name, self.level, self._args = name_of(real(function)), Symbol("level"), list(args)
        context.scope().require_host(self.name, "is differentiated")
        self.position = context.current().position or _definition_of(function)
        self._is_single = not isinstance(argnums, tuple)
        self._places = [self._place(n) for n in ([argnums] if self._is_single else argnums)]
        if len(set(self._places)) < len(self._places):
            raise InvalidValueError(f"argnums names an argument twice: {argnums}")
        self._leaves, self._tree = flatten(tuple(args[place] for place in self._places))
        self.arguments = self._tree.parts[0] if self._is_single else self._tree

    def _place(self, number: Any) -> int:
        if not -len(self._args) <= (place := operator.index(number)) < len(self._args):
            given = f"{self.name} is given {len(self._args)} by position"
            raise InvalidTypeError(f"argnums names argument {place}, but {given}")
        return place % len(self._args)

    def leaves(self) -> list[g.Node]:
        return [array_of(leaf, "what is differentiated by").read() for leaf in self._leaves]

    def run(self, kwargs: Keywords) -> None:
        trace = context.current()
        self._start = len(trace.graph.nodes)
        with trace.graph.located(self.position):
            pairs = [as_variable(leaf, self.level) for leaf in self._leaves]
        self.variables = [node for _, node in pairs]
        copies = (copy for copy, _ in pairs)
        for place in self._places:
            self._args[place] = with_leaves(self._args[place], copies)
        with differentiating([*trace.derivatives, (self.level, self._is_forward)]):
            result = context.interpreter().invoke(self._function, self._args, kwargs)
        parts = shallow(result) if self._has_aux else [result]
        if not (isinstance(parts, tuple | list) and len(parts) == 1 + self._has_aux):
            raise InvalidTypeError(f"with has_aux, {self.name} must return a pair of value and aux")
        self.value, self.aux = parts[0], list(parts[1:])
        leaves, self.results = flatten(self.value)
        self.outputs = [array_of(leaf, f"a result of {self.name}").read() for leaf in leaves]

    def record(self) -> tuple[Recording, Inputs]:
        nodes = context.graph().nodes[self._start :]
        return record(self.level, nodes, self.variables, self.outputs)


def _definition_of(function: Any) -> Position | None:
    """The line that stands for a derivative which no compiled line has asked for."""
    while isinstance(function, Transformed):
        function = function.function
    code = getattr(inspect.unwrap(real(function)), "__code__", None)
    source = source_of(code) if code else None
    return source.position(source.tree) if source else None
