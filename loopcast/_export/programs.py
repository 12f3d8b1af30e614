"""The programs of an exported source. Cases that need the same one share it."""

from __future__ import annotations

from loopcast._export import spelling
from loopcast._export.constants import Literals
from loopcast._export.interface import Status, declaration
from loopcast.backends.cpp.printer import print_functions
from loopcast.backends.cpu.pipeline import cpu_passes
from loopcast.codegen.index import Symbol
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.printer import print_program
from loopcast.codegen.ir.verifier import verify
from loopcast.codegen.options import MathMode
from loopcast.codegen.pipeline import run_passes
from loopcast.codegen.targets import CpuTarget


class Programs:
    """Collects them as lines of C++. `threads` is a count, or None for OpenMP's own."""

    def __init__(self, target: CpuTarget, threads: int | None, constants: Literals) -> None:
        self._target, self._threads = target, threads
        self.constants = constants
        self._functions: dict[tuple[str, MathMode], str] = {}
        self.lines: list[str] = []

    def function(self, logical: ir.Program, math: MathMode) -> str:
        """Define a function of its own parameters that returns a status, and give its name."""
        if (key := (print_program(logical), math)) not in self._functions:
            number = len(self._functions)
            self._functions[key] = f"run_{number}"
            program = run_passes(logical, cpu_passes(self._target, math, is_in_python=False))
            verify(program, ir.Stage.VECTOR)
            lines, host = print_functions(program, self._target)
            space = f"program_{number}"
            self.lines += ["", f"namespace {space} {{", "", *lines, "", f"}}  // namespace {space}"]
            self.lines += ["", *self._runner(self._functions[key], f"{space}::{host}", program)]
        return self._functions[key]

    def _runner(self, name: str, host: str, program: ir.Program) -> list[str]:
        """Supplies the parameters that the passes added, and reports a check that fails."""
        names = {param: f"p{number}" for number, param in enumerate(program.params)}
        parameters = [f"{_type(param)} {names[param]}" for param in program.params]
        lines = [declaration(f"int {name}", parameters) + " {"]
        if program.threads is not None:
            names[program.threads] = "threads"
            lines.append(f"  int64_t threads = {self._threads or 'omp_get_max_threads()'};")
        if program.workspace is not None:
            symbols = {p: text for p, text in names.items() if isinstance(p, Symbol)}
            names[program.workspace] = "Pointer{workspace.start}"
            cause = spelling.text("there is not enough memory for the temporary arrays")
            lines += [
                f"  Workspace workspace({spelling.exact(program.workspace.count, symbols)});",
                "  if (!workspace.start)",
                f"    return fail({Status.NO_MEMORY.in_c}, {cause});",
            ]
        call = f"{host}({', '.join([*(names[p] for p in program.all_params), 'culprit'])})"
        lines.append("  int64_t culprit[2];")
        if checks := program.checks:
            failures = (f"    case {n}: return {_failure(c)};" for n, c in enumerate(checks, 1))
            lines += [f"  switch ({call}) {{", *failures, "  }"]
        else:
            lines.append(f"  {call};")
        return [*lines, f"  return {Status.OK.in_c};", "}"]


def _type(param: ir.Entity) -> str:
    if isinstance(param, ir.Buffer):
        return "Pointer"
    return "Number" if isinstance(param, ir.Value) else "int64_t"


def _failure(check: ir.CheckIndex) -> str:
    line = spelling.text(spelling.place(check.position))
    if check.dimension is None:
        cause = spelling.text(check.cause or "a check failed")
        status = Status.BAD_INDEX if issubclass(check.error, IndexError) else Status.BAD_VALUE
        return f"fail({status.in_c}, {line}, {cause})"
    return f"fail_index({line}, {check.dimension}, culprit[0], culprit[1])"
