"""What a command works on: a function with its signature, or a program from IR text."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from loopcast._building.backends import HEAP_BACKEND_NAMES, make_backend
from loopcast._jit import DEFAULTS
from loopcast._options import Options, backend_name, one_of
from loopcast._python.tracing import Traced
from loopcast._signature import Signature
from loopcast._symbolic.formulas import Condition
from loopcast.backends.cpp import CppBackend
from loopcast.backends.llvm import LlvmBackend
from loopcast.backends.protocol import Backend
from loopcast.backends.triton import TritonBackend
from loopcast.cli._given import load_inputs
from loopcast.cli._loading import is_model, load_model, load_target, read_file, users_code
from loopcast.cli._signature import parse_signature
from loopcast.cli._symbolic import trace_signature
from loopcast.codegen.errors import (
    InvalidValueError,
    LoopcastError,
    ParseError,
    VerifyError,
    summarise,
)
from loopcast.codegen.graph.nodes import External, Graph
from loopcast.codegen.graph.regions import programs_and_calls
from loopcast.codegen.ir.nodes import Program
from loopcast.codegen.ir.parser import parse
from loopcast.codegen.ir.verifier import verify
from loopcast.codegen.options import MathMode
from loopcast.codegen.promotion import Policy
from loopcast.codegen.targets import CPU_TARGETS, GPU_TARGETS
from loopcast.ir._checks import pools_of, refuse_heap
from loopcast.triton._inspection import is_triton_kernel, program_of

STANDARD_INPUT = "-"


class Function(NamedTuple):
    entry: Callable[..., Any]
    signature: Signature
    # A model can only be traced.
    can_run: bool = True


class Parts(NamedTuple):
    """Logical programs, with the calls of NumPy that stand between them."""

    name: str
    graph: Graph | None
    steps: list[Program | External]
    # What the trace took for granted about the sizes and scalars.
    conditions: Sequence[Condition] = ()

    @property
    def programs(self) -> list[Program]:
        return [step for step in self.steps if isinstance(step, Program)]

    @property
    def has_heap(self) -> bool:
        return any(map(pools_of, self.programs))


def parts_of(traced: Traced) -> Parts:
    graph = traced.graph
    return Parts(graph.name, graph, programs_and_calls(graph), traced.guards.conditions)


class Subject(NamedTuple):
    source: Function | Program
    options: Options

    def trace(self, backend: str) -> Parts:
        """Trace for a back end, which decides whether there is a heap."""
        has_heap = backend in HEAP_BACKEND_NAMES
        if isinstance(self.source, Program):
            if not has_heap:
                refuse_heap(self.source)
            return Parts(self.source.name, None, [self.source])
        options = self.options._replace(backend=backend)
        return parts_of(trace_signature(*self.source[:2], options, has_heap))

    def backend(self, name: str | None, target: str | None) -> tuple[str, Backend]:
        name = backend_name(name or self.options.backend)
        if name == "auto":
            name = "triton" if target in GPU_TARGETS else "cpp"
        return name, backend_for(name, target, self.options.math)


@contextlib.contextmanager
def open_subject(
    path: str,
    args: str,
    inputs: str | None,
    promotion: str | None,
    math: str | None,
    autotune: bool | None = None,
    takes_triton: bool = False,
) -> Iterator[Subject]:
    """Load an input. Trace and call a function inside the block, where it can import siblings."""
    changes: dict[str, Any] = {} if autotune is None else {"autotune": autotune}
    if promotion is not None:
        changes["promotion"] = Policy(one_of("promotion", promotion, Policy))
    if math is not None:
        changes["math"] = MathMode(one_of("math", math, MathMode))
    if path == STANDARD_INPUT or path.lower().endswith(".lcir"):
        if args or inputs is not None:
            option = "--args" if args else "--inputs"
            raise InvalidValueError(f"IR text declares its own parameters; leave out {option}")
        options = DEFAULTS._replace(**changes)
        yield Subject(read_program(path, options.promotion), options)
    elif is_model(path):
        if promotion is not None:
            raise InvalidValueError(
                "a model was traced with PyTorch's dtypes; leave out --promotion"
            )
        model, signature, options = load_model(path, args or inputs or "")
        yield Subject(Function(model, signature, can_run=False), options._replace(**changes))
    elif args and inputs is not None:
        raise InvalidValueError("--args and --inputs do not go together; choose one")
    else:
        signature = parse_signature(args)
        with load_target(path, takes_triton and inputs is None) as (function, options):
            if is_triton_kernel(function):
                with users_code(f"compiling {path}"):
                    program, mode = program_of(function, signature)
                yield Subject(program, options._replace(math=mode)._replace(**changes))
                return
            signature = signature if inputs is None else load_inputs(inputs, function)
            yield Subject(Function(function, signature), options._replace(**changes))


def read_program(path: str, policy: Policy) -> Program:
    is_piped = path == STANDARD_INPUT
    name, data = ("<stdin>", sys.stdin.buffer.read()) if is_piped else (path, read_file(path))
    try:
        # Windows PowerShell writes UTF-16 for `>`.
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise ParseError(
            f"{name} is not IR text: byte {error.start} is not {error.encoding}"
        ) from None
    program = parse(text.replace("\r\n", "\n"), name, policy)
    verify(program)
    return program


@contextlib.contextmanager
def blame_order(what: str, advice: str) -> Iterator[None]:
    """Report a crash as the user's mistake, where they gave a step a program of another stage."""
    try:
        yield
    except Exception as error:
        if isinstance(error, LoopcastError) and not isinstance(error, VerifyError):
            raise
        cause = error.cause if isinstance(error, VerifyError) else summarise(error)
        cause = " ".join(cause.split()).rstrip(":")
        raise InvalidValueError(f"{what} cannot take this program ({cause}); {advice}") from None


def target_name(backend: Backend) -> str | None:
    return getattr(getattr(backend, "target", None), "name", None)


def backend_for(name: str, target: str | None, math: MathMode) -> Backend:
    if target is None:
        return make_backend(name, math)
    one_of("target", target, [*CPU_TARGETS, *GPU_TARGETS])
    if name in ("cpp", "llvm"):
        cpu = CPU_TARGETS[one_of("CPU target", target, CPU_TARGETS)]
        return CppBackend(math, cpu) if name == "cpp" else LlvmBackend(math, cpu)
    if name.startswith("triton"):
        return TritonBackend(math, target=GPU_TARGETS[one_of("GPU target", target, GPU_TARGETS)])
    raise InvalidValueError(f"the {name} back end has no targets; leave out --target")
