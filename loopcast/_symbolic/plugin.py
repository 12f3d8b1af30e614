"""A user's own lowerings, patterns and passes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from loopcast._symbolic import frames
from loopcast._symbolic.naming import name_of
from loopcast.codegen.errors import InvalidTypeError, LoopcastError, summarise
from loopcast.codegen.ir.nodes import Program
from loopcast.codegen.pipeline import Pass
from loopcast.codegen.reasons import Topic, because

# By name, since PyTorch may not be imported.
_OVERLOADS = ("OpOverload", "TorchBindOpOverload")


@dataclass(frozen=True, eq=False, kw_only=True)
class Plugin:
    """Give it to one function, as in `lc.jit(fn, plugins=[plugin])`. See docs/guide/plugins.md.

    lowerings: for a NumPy function, a ufunc or an ATen overload, a function that computes it.
    patterns: each takes a `Node`, and returns an array to stand for it, or None.
    passes: each takes a logical program, and returns one.
    """

    lowerings: Mapping[Any, Callable[..., Any]] = field(default_factory=dict)
    patterns: Sequence[Callable[[Any], Any]] = ()
    passes: Sequence[Callable[[Program], Program]] = ()

    def __post_init__(self) -> None:
        is_listed = all(isinstance(x, list | tuple) for x in (self.patterns, self.passes))
        if not (is_listed and isinstance(self.lowerings, Mapping)):
            raise InvalidTypeError("a plug-in takes a dict of lowerings, and lists of the others")
        for key in self.lowerings:
            if not (isinstance(key, np.ufunc | type(np.sum)) or type(key).__name__ in _OVERLOADS):
                raise InvalidTypeError(
                    f"{key!r} cannot have a lowering; name a ufunc, a function of NumPy's that "
                    "takes arrays, or an overload such as torch.ops.aten.tanh.default"
                )
        for part in (*self.lowerings.values(), *self.patterns, *self.passes):
            if not callable(part):
                raise InvalidTypeError(f"a plug-in is made of functions, and {part!r} is not one")
        # Copies, since what has been compiled would not follow a later change.
        copies = dict(self.lowerings), tuple(self.patterns), tuple(self.passes)
        vars(self).update(zip(("lowerings", "patterns", "passes"), copies, strict=True))


Plugins = tuple[Plugin, ...]


def checked_plugins(given: object) -> Plugins:
    if not isinstance(given, list | tuple) or not all(isinstance(x, Plugin) for x in given):
        raise InvalidTypeError(f"plugins is {given!r}; give a list of loopcast.plugins.Plugin")
    return tuple(given)


def lowerings_of(plugins: Plugins) -> dict[Any, Callable[..., Any]]:
    """The first plug-in that has one wins."""
    return {key: x for plugin in reversed(plugins) for key, x in plugin.lowerings.items()}


def passes_of(plugins: Plugins) -> tuple[Pass, ...]:
    return tuple(_checked_pass(run) for plugin in plugins for run in plugin.passes)


@contextlib.contextmanager
def blaming(part: str) -> Iterator[None]:
    """Turn what a part of a plug-in raises into an error that names it, and its line."""
    try:
        yield
    except Exception as error:
        if type(error).__module__.startswith("loopcast."):
            raise
        raise plugin_error(part, error) from error


def plugin_error(part: str, error: Exception) -> LoopcastError:
    return LoopcastError(f"{part} raised {summarise(error)}", frames.position_of(error))


def _checked_pass(run: Callable[[Program], Program]) -> Pass:
    def checked(program: Program) -> Program:
        with blaming(f"the pass {name_of(run)}"):
            result = run(program)
        if not isinstance(result, Program) or _interface(result) != _interface(program):
            raise InvalidTypeError(
                f"the pass {name_of(run)} must return a program with the same stage and parameters"
            )
        return because(result, Topic.PLUGIN, f"the pass {name_of(run)} has run", None)

    return Pass(name_of(run), checked)


def _interface(program: Program) -> object:
    kinds = [(type(param), getattr(param, "dtype", None)) for param in program.all_params]
    return program.stage, kinds, len(program.results)
