"""Makes a call of an `lc.jit` function one node of Dynamo's graph.

Dynamo never reads the function. Its prologue becomes a guard of the graph, which also finds the
tensors that the function reads from Python's state. They are inputs of the graph like any other.
Importing Dynamo takes seconds, so only the functions do that.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import DataDependentOutputException
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils import _pytree as pytree

from loopcast._calling.prologue import Invocation, Prologue
from loopcast._calling.staging import copy_with_strides
from loopcast._python.inputs import Declared
from loopcast._symbolic.naming import name_of
from loopcast.backends import arrays
from loopcast.codegen.errors import LoopcastError
from loopcast.torch._graph_call import (
    Argument,
    Arguments,
    NotANode,
    stand_in_for,
    trace_for_graph,
)
from loopcast.torch._tensors import SYMBOLIC

# One of Dynamo's stand-ins.
Variable = Any
# Makes a Python value, given what to put in the place of each of the graph's values.
Maker = Callable[[Callable[[Argument], Any]], Any]
# Where `Module.__getattr__` looks, unseen by a prologue.
_MODULE_TABLES = ("_parameters", "_buffers", "_modules")


def add_call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Dynamo traces this, and runs `_add_node` as it does."""
    from torch._dynamo.comptime import comptime

    result = None
    comptime(_add_node)
    return result


def _add_node(context: Any) -> None:
    from torch._dynamo.exc import unimplemented

    frame = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
    roots = [frame.symbolic_locals[name] for name in ("function", "args", "kwargs")]
    try:
        frame.symbolic_locals["result"] = _Node(frame).add(*roots)
    except (NotANode, LoopcastError) as reason:
        unimplemented(
            gb_type="A function of lc.jit has to run outside the graph",
            context=str(roots[0]),
            explanation=f"This call cannot be a node of the graph: {reason}",
            hints=["Move that out of the function, or compile without fullgraph=True."],
        )


class _Node:
    def __init__(self, frame: Any) -> None:
        self._frame, self._arguments = frame, Arguments()
        self._operands: list[Any] = []

    def add(self, *roots: Variable) -> Variable:
        makers = list(map(self._maker, roots))
        jitted, args, kwargs = (make(lambda argument: argument) for make in makers)
        function, given = jitted.__wrapped__, (args, kwargs, self._arguments)
        try:
            recorded, prologue, leaves = trace_for_graph(function, jitted._options, *given)
        except Exception as error:
            raise NotANode(f"it raises {type(error).__name__}: {error}") from None
        self._refuse_changed(recorded.objects, prologue)
        recorded.objects = []  # the graph must not keep them alive
        found = iter(self._guard(_reader(makers, prologue, leaves, recorded.to_copy)))
        leaves = [self._declare(next(found)) if arrays.is_array(x) else x for x in leaves]
        return self._call(name_of(function), stand_in_for(recorded, leaves, self._arguments))

    def _maker(self, variable: Variable) -> Maker:
        from torch._dynamo.variables.tensor import SymNodeVariable, TensorVariable

        frame, variable = self._frame, variable.realize()
        kind = variable.python_type()
        if isinstance(variable, SymNodeVariable) and kind is not int:
            number = variable.evaluate_expr(frame.output)
            return lambda _: number
        if isinstance(variable, TensorVariable | SymNodeVariable):
            if kind is np.ndarray:
                raise NotANode("it is given one of NumPy's arrays or scalars")
            argument = self._declare(variable)
            return lambda fill: fill(argument)
        if kind in (tuple, list, torch.Size) or pytree.is_namedtuple_class(kind):
            parts = list(map(self._maker, variable.unpack_var_sequence(frame)))
            build = getattr(kind, "_make", list if kind is list else tuple)
            return lambda fill: build(part(fill) for part in parts)
        if kind is dict:
            items = variable.call_method(frame, "items", [], {}).unpack_var_sequence(frame)
            pairs = list(map(self._maker, items))
            return lambda fill: dict(pair(fill) for pair in pairs)
        return self._object(variable)

    def _object(self, variable: Variable) -> Maker:
        """A constant, or an object from outside. The graph is then for that very object."""
        from torch._dynamo import variables
        from torch._dynamo.guards import GuardBuilder, install_guard

        if isinstance(variable, variables.ConstantVariable) or variable.source is None:
            if isinstance(variable, variables.NestedUserFunctionVariable) or not (
                variable.is_python_constant()
            ):
                kind = variable.python_type().__name__
                raise NotANode(f"it is given a {kind} that the compiled code has made")
            constant = variable.as_python_constant()
            return lambda _: constant
        value = self._frame.output.resolve_source_value(variable.source)
        install_guard(variable.source.make_guard(GuardBuilder.ID_MATCH))
        held = weakref.ref(value) if type(value).__weakrefoffset__ else lambda: value
        return lambda _: held()

    def _declare(self, variable: Variable) -> Argument:
        self._operands.append(proxy := variable.realize().as_proxy())
        return self._arguments.declare(proxy.node.meta["example_value"])

    def _refuse_changed(self, objects: Sequence[Any], prologue: Prologue) -> None:
        """Dynamo changes objects only after the graph, so the trace has read their old state."""
        effects, output = self._frame.output.side_effects, self._frame.output
        modules = (vars(x) for x in objects if isinstance(x, torch.nn.Module))
        objects = [*objects, *(x.get(table) for x in modules for table in _MODULE_TABLES)]
        # `functional_call` has Dynamo take no note of its changes, which it undoes.
        unnoted = effects.ignore_mutation_on_these_variables
        tracked = (effects[x] for x in objects if x in effects)
        changed = (x for x in tracked if effects.is_modified(x) or x in unnoted)
        names = {step.name for step in prologue.steps}.intersection(output.root_tx.symbolic_globals)
        owners = (getattr(x, "value", None) for x in effects.store_attr_mutations)
        scopes = [vars(x) for x in owners if isinstance(x, ModuleType)]
        if names or any(True for _ in changed) or any(x is y for x in objects for y in scopes):
            raise NotANode("it reads an object that the compiled code has changed")

    def _guard(self, read: Callable[[], tuple[Any, ...]]) -> Sequence[Variable]:
        from torch._dynamo.guards import GuardBuilder, install_guard
        from torch._dynamo.source import CallFunctionNoArgsSource, GlobalSource
        from torch._dynamo.variables.builder import VariableBuilder

        name = self._frame.output.install_global("__loopcast_prologue", read)
        source = CallFunctionNoArgsSource(GlobalSource(name))
        install_guard(source.make_guard(GuardBuilder.SEQUENCE_LENGTH))
        found: Variable = VariableBuilder(self._frame, source)(read())
        return [*found.items[1:]]

    def _rehearse(self, function: Callable[..., Any]) -> Any:
        """Call it on copies of the fake tensors."""
        mode = self._frame.output.fake_mode
        with mode, enable_python_dispatcher(), mode.shape_env.ignore_fresh_unbacked_symbols():
            copies = pytree.tree_map_only(torch.Tensor, torch.clone, self._arguments.values)
            try:
                result = function(*copies)
            except (DataDependentOutputException, GuardOnDataDependentSymNode):
                raise NotANode(
                    "only its data tell the size of a result, a Python number that it returns, "
                    "or whether a result is one of its arguments"
                ) from None
        # Such a view is made by its place in the storage, which Dynamo does not guard.
        bases = {id(x._base) for x in pytree.tree_leaves(result) if isinstance(x, torch.Tensor)}
        if not bases.isdisjoint(map(id, copies)):
            raise NotANode("it returns a view of a tensor that it is given")
        return result

    def _call(self, name: str, function: Callable[..., Any]) -> Variable:
        """Add the node. It gives the tensors and the symbolic numbers of the result."""
        from torch._dynamo.variables import ConstantVariable
        from torch._dynamo.variables.builder import SourcelessBuilder, wrap_fx_proxy

        parts, form = pytree.tree_flatten(self._rehearse(function))
        places = [n for n, x in enumerate(parts) if isinstance(x, (torch.Tensor, *SYMBOLIC))]
        for n, part in enumerate(parts):
            if n not in places and not ConstantVariable.is_literal(part):
                raise NotANode(f"it returns a {type(part).__name__}")

        def call(*values: Any) -> tuple[Any, ...]:
            return tuple(map(pytree.tree_leaves(function(*values)).__getitem__, places))

        call.__name__ = call.__qualname__ = f"jit_{name if name.isidentifier() else 'function'}"
        proxy = self._frame.output.create_proxy("call_function", call, (*self._operands,), {})
        for n, variable in zip(places, wrap_fx_proxy(self._frame, proxy).items, strict=True):  # type: ignore[attr-defined]
            parts[n] = variable
        return SourcelessBuilder.create(self._frame, pytree.tree_unflatten(parts, form))


def _reader(
    makers: Sequence[Maker], prologue: Prologue, leaves: Sequence[Any], to_copy: set[int]
) -> Callable[[], tuple[Any, ...]]:
    """What gives None and then the arrays of Python's state, or nothing if the trace is stale."""

    def identify(leaf: Any) -> object:
        if not isinstance(leaf, torch.Tensor):
            return arrays.identify(leaf)
        return leaf.shape, leaf.stride(), leaf.dtype, leaf.device

    expected = {n: identify(x) for n, x in enumerate(leaves) if not isinstance(x, Declared)}
    places = [n for n in expected if arrays.is_array(leaves[n])]

    def read() -> tuple[Any, ...]:
        jitted, args, kwargs = (make(lambda _: 0) for make in makers)
        found = prologue.run(Invocation(getattr(jitted, "__wrapped__", None), args, kwargs))
        if found is None or any(identify(found.given[n]) != x for n, x in expected.items()):
            return ()
        given = found.given
        return None, *(copy_with_strides(given[n]) if n in to_copy else given[n] for n in places)

    return torch.compiler.disable(read)  # type: ignore[no-any-return]
