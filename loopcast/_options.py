"""The options of `jit`, checked."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from loopcast._building.backends import BUILT_IN, installed_backends
from loopcast._building.building import Compiler
from loopcast._building.threads import checked_threads
from loopcast._calling.prologue import Invocation
from loopcast._python.tracing import Request
from loopcast._symbolic.plugin import Plugins, checked_plugins
from loopcast.backends.arrays import ArrayKind
from loopcast.codegen.errors import InvalidValueError
from loopcast.codegen.graph.nodes import Graph
from loopcast.codegen.options import MathMode
from loopcast.codegen.promotion import Policy


class Options(NamedTuple):
    backend: str
    promotion: Policy
    math: MathMode
    threads: int | None
    plugins: Plugins
    autotune: bool = False
    bounds: str = "checked"

    @staticmethod
    def checked(
        backend: str,
        promotion: str,
        math: str,
        threads: int | None,
        plugins: object = (),
        autotune: object = False,
        bounds: str = "checked",
    ) -> Options:
        return Options(
            backend_name(backend),
            Policy(one_of("promotion", promotion, Policy)),
            MathMode(one_of("math", math, MathMode)),
            None if threads is None else checked_threads(threads, "threads"),
            checked_plugins(plugins),
            checked_flag("autotune", autotune),
            one_of("bounds", bounds, ("checked", "unchecked")),
        )

    def request(self, call: Invocation, **more: Any) -> Request:
        more |= {
            "checks_indices": self.bounds == "checked",
            "is_for_cpu": "triton" not in self.backend,
        }
        return Request(call, self.promotion, self.plugins, **more)

    def compiler(self, kind: ArrayKind, graph: Graph | None = None) -> Compiler:
        return Compiler(self.backend, self.math, self.threads, kind, graph, self.autotune)


def checked_flag(option: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InvalidValueError(f"{option} is {value!r}; give True or False")
    return value


def backend_name(name: str) -> str:
    is_built_in = name in ("auto", *BUILT_IN)
    return name if is_built_in else one_of("backend", name, ("auto", *installed_backends()))


def one_of(option: str, value: str, choices: Iterable[str]) -> str:
    known = list(map(str, choices))
    if not isinstance(value, str) or value not in known:
        raise InvalidValueError(f"unknown {option} {value!r}; use one of {', '.join(known)}")
    return value
