"""Prints a vector program as one C++ file. docs/reference/cpp.md describes the result."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence

from loopcast.backends.cpp import helpers, parts, runtime
from loopcast.backends.cpp.expressions import Expressions, vector_of
from loopcast.backends.cpp.prelude import Prelude
from loopcast.backends.cpp.types import TYPE_NAME
from loopcast.backends.cpu import signals
from loopcast.backends.cpu.entry import ENTRY_POINT
from loopcast.codegen.errors import Position
from loopcast.codegen.index import Index, Symbol, maximum, product
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import captures, has_own_memory, is_rare, polls, written_buffers
from loopcast.codegen.ir.builder import new_range
from loopcast.codegen.ir.names import Names, comment, source_note
from loopcast.codegen.ir.nodes import Value
from loopcast.codegen.targets import CpuTarget

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t
    char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr
    constinit continue decltype default delete do double dynamic_cast else enum explicit export
    extern false float for friend goto if inline int linux long main mutable namespace new noexcept
    not not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires
    return short signed sizeof static static_assert static_cast struct switch template this
    thread_local throw true try typedef typeid typename typeof union unix unsigned using virtual
    void volatile wchar_t while xor xor_eq
"""
_OWN_NAMES = "Arguments arguments results matrices std team worker workers"
_RESERVED = frozenset(
    {*_KEYWORDS.split(), *_OWN_NAMES.split(), ENTRY_POINT, *helpers.NAMES, *runtime.NAMES}
    | {*parts.NAMES}
)
_NOT_PLAIN = re.compile(r"[^\w .:-]", re.ASCII)


def print_cpp(program: ir.Program, target: CpuTarget, flags: Sequence[str]) -> str:
    unit = _Unit(program, target, is_in_python=True)
    functions, entry = unit.functions(), unit.for_host(unit.entry_point())
    declarations, definitions = runtime.needed_by(program)
    lines = [
        f"// {comment(program.name)}, compiled by loopcast for {target.name}.",
        f"// Build with: {' '.join(flags)}",
        *[parts.PREAMBLE] * bool(unit.places),
        *declarations,
        "",
        "namespace {",
        "",
        *unit.prelude.lines(),
        *definitions,
        *functions,
        "",
        "}  // namespace",
        "",
        *entry,
    ]
    return "\n".join(lines) + "\n"


def print_functions(program: ir.Program, target: CpuTarget) -> tuple[list[str], str]:
    """The lines of a namespace, and the name of the host function in it.

    That takes `all_params` and room for the results, and returns what the entry point does.
    The program must not poll.
    """
    unit = _Unit(program, target, is_in_python=False)
    functions = unit.functions()
    return [*unit.prelude.lines(), *functions], unit.host_name


class _Unit:
    """The functions of the file, and the names that they share."""

    def __init__(self, program: ir.Program, target: CpuTarget, is_in_python: bool) -> None:
        self.program, self.prelude, self.checks = program, Prelude(target), program.checks
        self.is_in_python, self.announces = (
            is_in_python,
            is_in_python and runtime.announces(program),
        )
        self.places = parts.places(program) if is_in_python else {}
        taken = _RESERVED | {function.name for function in program.functions}
        self.names = Names(lambda name: name in taken or bool(TYPE_NAME.fullmatch(name)))
        self.host_name = self.names.fresh(program.name or "program")
        self.kernel_names = {k: self.names.fresh(f"{k.name}_kernel") for k in program.kernels}

    def functions(self) -> list[str]:
        functions = list(map(self.routine, self.program.functions))
        declarations = []
        for kernel in self.program.kernels:
            lines = self.kernel(kernel)
            if self.places:
                head = lines[: next(n for n, line in enumerate(lines, 1) if line.endswith("{"))]
                declarations += [*head[:-1], head[-1].removesuffix(" {") + ";"]
                lines = parts.guard(self.places[kernel], lines)
            functions.append(lines)
        functions.append(self.for_host([*declarations, *self.host()]))
        return [line for function in functions for line in ("", *function)]

    def for_host(self, lines: list[str]) -> list[str]:
        return parts.guard(0, lines) if self.places else lines

    def routine(self, function: ir.Function) -> list[str]:
        f, body = _Function(self, function.body), function.body
        [result] = body.yields
        inlining = "cold, noinline" if function.is_rare else "always_inline"
        head = f"__attribute__(({inlining})) inline {f.type(result)} {function.name}"
        with f.function(head, map(f.parameter, body.params)):
            f.ops(body)
            f.line(f"return {f.value(result)};")
        return f.lines

    def kernel(self, kernel: ir.Kernel) -> list[str]:
        f = _Function(self, kernel.body, is_threaded=kernel.threaded is not None)
        written = written_buffers(kernel)
        restrict = has_own_memory(kernel)
        params = [f.parameter(p, p in written, restrict) for p in captures(kernel)]
        params += ["i64 worker", "i64 workers"] * f.is_threaded
        params += ["Watch* watch", "i64 fuel"] * (does_poll := polls(kernel))
        # Inlined, its pointers would lose their `restrict`.
        head = f"__attribute__((noinline)) {'i64' if does_poll else 'void'}"
        linkage = parts.LINKAGE * bool(self.places)
        with f.function(f"{linkage}{head} {self.kernel_names[kernel]}", params):
            f.leaving = "return fuel;" if does_poll else "return;"
            f.ops(kernel.body)
            if does_poll:
                f.line(f.leaving)
        return f.lines

    def host(self) -> list[str]:
        f = _Function(self, self.program.body)
        params = [*map(f.parameter, self.program.all_params), "i64* results"]
        with f.function(f"int {self.host_name}", params):
            if any(map(polls, self.program.body.ops)):
                f.line("Watch watch[] = {{results}};")
                f.line(f"i64 fuel = {signals.FUEL};")
            f.ops(self.program.body)
            for number, result in enumerate(self.program.results):
                f.line(f"results[{number}] = {f.index(result)};")
            f.line("return 0;")
        return f.lines

    def entry_point(self) -> list[str]:
        f, params = _Function(self, ir.Block(())), self.program.all_params
        with f.braces("struct Arguments", end="};"):
            for param in params:
                is_short = isinstance(param, Value) and param.dtype.size < 8
                f.line(f"{'alignas(8) ' * is_short}{f.parameter(param)};")
        f.line("")
        head = f'extern "C" int {ENTRY_POINT}'
        with f.function(head, ["const Arguments* arguments", "i64* results"]):
            arguments = [f"arguments->{f.names(param)}" for param in params]
            f.listing(f"return {self.host_name}(", [*arguments, "results"], ");")
        return f.lines


class _Function(Expressions):
    """The statements of one C++ function."""

    def __init__(self, unit: _Unit, body: ir.Block, is_threaded: bool = False) -> None:
        super().__init__(unit.prelude, unit.names.branch(), body)
        self.unit, self.is_threaded = unit, is_threaded
        self.lines: list[str] = []
        self.depth = 0
        self.position: Position | None = None
        self.polling_routines: set[ir.Entity] = set()
        self.leaving = "return;"

    def line(self, text: str) -> None:
        self.lines.append(text if text.startswith("#") else "  " * self.depth + text)

    def listing(self, before: str, items: Iterable[str], after: str) -> None:
        items = list(items)
        if len(whole := before + ", ".join(items) + after) <= 100 - 2 * self.depth:
            self.line(whole)
            return
        self.line(before)
        for number, item in enumerate(items, 1):
            self.line(f"    {item}{after if number == len(items) else ','}")

    @contextlib.contextmanager
    def indented(self, end: str = "}") -> Iterator[None]:
        self.depth += 1
        yield
        self.depth -= 1
        self.line(end)

    def braces(self, head: str, end: str = "}") -> contextlib.AbstractContextManager[None]:
        self.line(f"{head} {{")
        return self.indented(end)

    def function(self, head: str, params: Iterable[str]) -> contextlib.AbstractContextManager[None]:
        self.listing(f"{head}(", params, ") {")
        return self.indented()

    def parameter(
        self, entity: ir.Entity, is_written: bool | None = None, restrict: bool = False
    ) -> str:
        if isinstance(entity, ir.Buffer):
            is_written = entity.role is not ir.Role.IN if is_written is None else is_written
            pointer = f"{'const ' * (not is_written)}{self.types.element(entity.dtype)}*"
            if entity.role is ir.Role.POOL:
                pointer = f"{self.prelude.helper('Pool')}<{self.types.element(entity.dtype)}>*"
            return f"{pointer}{' __restrict' * restrict} {self.names(entity)}"
        return f"{self.type(entity) if isinstance(entity, Value) else 'i64'} {self.names(entity)}"

    def ops(self, block: ir.Block) -> None:
        for op in block.ops:
            is_inlined = isinstance(op, ir.Compute) and op.result in self.inlined
            if not (is_inlined or isinstance(op, ir.DefineAxis | ir.Worker)):
                if not isinstance(op, ir.For | ir.Par | ir.Place):
                    self.source_line(op.position)
                self.statement(op)

    def source_line(self, position: Position | None) -> None:
        if position not in (None, self.position):
            assert position is not None
            self.position = position
            self.line(f"// {source_note(position)}")

    def statement(self, op: ir.Op) -> None:
        match op:
            case ir.Compute() | ir.Reduce():
                self.line(f"{self.parameter(op.values[0])} = {self.compute(op)};")
            case ir.Atomic(combine="add" | "swap"):
                self.fetch(op)
            case ir.Store() if op.combine in (None, "any", "add"):
                self.store(op)
            case ir.Prefetch():
                function = self.prelude.helper("prefetch_later" if op.later else "prefetch")
                self.line(f"{function}({self.pointer(op.buffer)}, {self.index(op.offset)});")
            case ir.Grow():
                call = self.call("grow", self.names(op.buffer), self.index(op.count))
                self.line(f"{self.parameter(op.result)} = {call};")
            case ir.Foreign():
                self.foreign(op)
            case ir.Leave():
                self.line(self.leaving)
            case ir.Poll():
                self.stop_if(f"must_stop(watch, fuel, {op.work})")
            case ir.MatrixOp():
                self.matrix(op)
            case ir.Matrices():
                with self.scope(f"if ({self.prelude.helper('Matrices')} matrices; true)"):
                    self.ops(op.body)
            case ir.For() | ir.While():
                self.loop(op)
            case ir.If():
                self.branch(op)
            case ir.Par():
                self.par(op)
            case ir.Place(buffer):
                start = f"&{self.names(op.workspace)}[{self.index(op.offset)}]"
                cast = f"reinterpret_cast<{self.types.element(buffer.dtype)}*>({start})"
                self.line(f"{self.parameter(buffer)} = {cast};")
            case ir.Kernel():
                self.launch(op)
            case ir.Routine():
                head = f"auto {self.names(op.label)} = [&]"
                with self.scope(f"{head}({', '.join(map(self.parameter, op.params))})", end="};"):
                    self.ops(op.body)
                    if polls(op):
                        self.polling_routines.add(op.label)
                        self.line("return 0;")
            case ir.Run():
                places = zip(map(self.pointer, op.buffers), op.offsets, strict=True)
                pointers = (f"&{name}[{offset}]" if offset else name for name, offset in places)
                self.listing(f"{self.names(op.label)}(", pointers, ");")
                if op.label in self.polling_routines:
                    self.stop_if("fuel < 0")
            case ir.CheckIndex():
                index, size = self.index(op.index), self.index(op.size)
                with self.braces(f"if ({index} < {self.index(-op.size)} || {index} >= {size})"):
                    self.line(f"results[0] = {index}, results[1] = {size};")
                    self.line(f"return {self.unit.checks.index(op) + 1};")
            case _:
                raise NotImplementedError(f"{type(op).__name__} has no C++ form")

    def foreign(self, op: ir.Foreign) -> None:
        takes = ", ".join([*map(self.type, op.operands), *["void*"] * len(op.pools)])
        function = (
            f"reinterpret_cast<{self.type(op.result)} (*)({takes})>({self.value(op.function)})"
        )
        call = self.call(function, *op.operands, *map(self.names, op.pools))
        self.line(f"{self.parameter(op.result)} = {call};")

    def stop_if(self, condition: str) -> None:
        self.line(f"if ({condition}) return {signals.STOPPED};")

    def store(self, op: ir.Store) -> None:
        guard = ""
        if vector := vector_of(op.value):
            text = self.vector_access(op, vector).text
            if op.combine and op.mask is not None and (mask := vector_of(op.mask)):
                guard = self.call(self.prelude.any(mask), op.mask).text
        else:
            guard = "" if op.mask is None else self.value(op.mask).text
            text = f"{self.element(op)} = {self.value(op.value)}"
            if op.combine == "add":
                text = self.atomic(op).text
        self.line(f"if ({guard}) {text};" if guard else f"{text};")

    def fetch(self, op: ir.Atomic) -> None:
        vector = vector_of(op.result)
        old = (self.vector_access(op, vector) if vector else self.atomic(op)).text
        if op.mask is not None and not vector:
            old = f"{self.value(op.mask).tight} ? {old} : 0"
        self.line(f"{self.parameter(op.result)} = {old};")

    def matrix(self, op: ir.MatrixOp) -> None:
        function, rows = self.prelude.helper(f"matrix_{op.action}"), ""
        if op.buffer is not None:
            rows = f"&{self.pointer(op.buffer)}[{self.index(op.offset)}], {self.index(op.stride)}"
        self.line(f"{function}<{', '.join(map(str, op.registers))}>({rows});")

    def for_head(self, span: ir.Range) -> str:
        i = self.names(span.variable)
        step = f"{i}++" if span.stride == 1 else f"{i} += {self.index(span.stride)}"
        return f"for (i64 {i} = {self.index(span.start)}; {i} < {self.index(span.stop)}; {step})"

    @contextlib.contextmanager
    def scope(self, head: ir.Range | str, end: str = "}") -> Iterator[None]:
        """Braces whose names are free again afterwards."""
        outer, self.names = self.names, self.names.branch()
        with self.braces(head if isinstance(head, str) else self.for_head(head), end):
            yield
        self.names = outer

    def loop(self, op: ir.For | ir.While) -> None:
        carried = op.body.params
        for param, initial in zip(carried, op.initial, strict=True):
            self.line(f"{self.parameter(param)} = {self.value(initial)};")
        self.aliases.update(zip(op.results, carried, strict=True))
        self.position = None
        with self.scope(
            op.range if isinstance(op, ir.For) else f"while ({self.value(carried[0])})"
        ):
            if isinstance(op, ir.While) and not polls(op):
                self.line('asm volatile("");  // or C++ could assume that the loop ends')
            self.ops(op.body)
            self.assign(carried, op.body.yields)

    def assign(self, variables: Sequence[Value], values: Sequence[Value]) -> None:
        """Assign the variables all at once, since a value may be one of them."""
        pairs = [(a, b) for a, b in zip(variables, values, strict=True) if a is not b]
        texts = [self.value(value).text for _, value in pairs]
        for number, (_, value) in enumerate(pairs):
            if value in variables:
                copy = self.names.fresh(f"old_{texts[number]}")
                self.line(f"{self.type(value)} {copy} = {texts[number]};")
                texts[number] = copy
        for (variable, _), text in zip(pairs, texts, strict=True):
            self.line(f"{self.names(variable)} = {text};")

    def branch(self, op: ir.If) -> None:
        for result in op.results:
            self.line(f"{self.parameter(result)};")
        has_else = bool(op.otherwise.ops or op.results)
        condition = self.value(op.condition).text
        if is_rare(op.then) != is_rare(op.otherwise):
            condition = f"__builtin_expect({condition}, {int(is_rare(op.otherwise))})"
        self.line(f"if ({condition}) {{")
        self.arm(op.then, op.results, "} else {" if has_else else "}")
        if has_else:
            self.arm(op.otherwise, op.results, "}")

    def arm(self, block: ir.Block, results: Sequence[Value], end: str) -> None:
        outer, self.names = self.names, self.names.branch()
        with self.indented(end):
            self.ops(block)
            self.assign(results, block.yields)
        self.names = outer

    def par(self, op: ir.Par) -> None:
        number = "worker" if self.is_threaded else "0"
        for worker in (inner for inner in op.body.ops if isinstance(inner, ir.Worker)):
            self.line(f"{self.parameter(worker.symbol)} = {number};")
        if self.is_threaded:
            self.share(op)
            return
        with contextlib.ExitStack() as loops:
            for span in op.ranges:
                loops.enter_context(self.scope(span))
            self.ops(op.body)

    def share(self, op: ir.Par) -> None:
        """One worker's run of the points. Unlike an `omp for`, it can be left early."""
        first, stop = Symbol("first", 0), Symbol("stop", 0)
        trips = [maximum(span.trips, 0) for span in op.ranges]
        share, count = self.prelude.helper("share"), self.index(product(trips))
        for symbol, worker in ((first, "worker"), (stop, "worker + 1")):
            self.line(f"{self.parameter(symbol)} = {share}({count}, {worker}, workers);")
        outermost, *others = op.ranges
        if not others:
            start, end = (outermost.start + outermost.stride * point for point in (first, stop))
            with self.scope(outermost._replace(start=start, stop=end)):
                self.ops(op.body)
            return
        for number, span in enumerate(op.ranges):
            place = Index.of(first) // maximum(product(trips[number + 1 :]), 1)
            place = place % maximum(trips[number], 1) if number else place
            at = self.index(span.start + span.stride * place)
            self.line(f"{self.parameter(span.variable)} = {at};")
        with self.scope(new_range("point", first, stop)):
            self.ops(op.body)
            for span in reversed(others):
                i, step = self.names(span.variable), self.index(span.stride)
                self.line(f"if (({i} += {step}) < {self.index(span.stop)}) continue;")
                self.line(f"{i} = {self.index(span.start)};")
            self.line(f"{self.names(outermost.variable)} += {self.index(outermost.stride)};")

    def launch(self, kernel: ir.Kernel) -> None:
        name, does_poll = self.unit.kernel_names[kernel], polls(kernel)
        arguments = [
            self.value(entity).text if isinstance(entity, Value) else self.names(entity)
            for entity in captures(kernel)
        ]

        def call_alone(*share: str) -> None:
            watch = ["watch", "fuel"] * does_poll
            self.listing(f"{'fuel = ' * does_poll}{name}(", [*arguments, *share, *watch], ");")

        if self.unit.announces:
            place = (
                " " + ":".join(source_note(kernel.position).split(":")[:2])
                if kernel.position
                else ""
            )
            self.line(f'announce("{_NOT_PLAIN.sub("_", name + place)}");')
        if kernel.threaded is None:
            call_alone()
        else:
            assert self.unit.program.threads is not None
            threads = self.names(self.unit.program.threads)
            # Even a team of one costs a system call.
            worthwhile = f"{threads} > 1 && {self.nonnegative(kernel.threaded)}"
            with self.braces(f"if ({worthwhile})", end="} else {"):
                self.call_in_team(name, arguments, threads, does_poll)
            with self.indented():
                call_alone("0", "1")
        if does_poll:
            self.stop_if("fuel < 0")

    def call_in_team(self, name: str, arguments: list[str], threads: str, does_poll: bool) -> None:
        self.line(f"int team = {f'team_size({threads})' if self.unit.is_in_python else threads};")
        self.line("#pragma omp parallel num_threads(team)")
        self.line("{")
        with self.indented():
            self.line("#pragma omp for schedule(static) nowait")
            with self.braces("for (int worker = 0; worker < team; worker++)"):
                watch = ["watch", "fuel"] * does_poll
                self.listing(f"{name}(", [*arguments, "worker", "team", *watch], ");")
            if does_poll:
                self.line("join_team(watch);")
        if does_poll:
            self.line("fuel = refuel(watch);")
