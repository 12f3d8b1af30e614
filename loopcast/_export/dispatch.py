"""The C++ between an entry point and the programs: it picks the case, and checks the arguments."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from loopcast._export import spelling
from loopcast._export.cases import Case, Domain, Refusal
from loopcast._export.interface import Interface, Parameter, Status, c_type, declaration
from loopcast._export.programs import Programs
from loopcast._export.search import Findings
from loopcast._signature import Argument, OpenCall, is_index
from loopcast._symbolic import frames
from loopcast._symbolic.formulas import Computed, Polynomial, Symbolic
from loopcast.codegen.dtypes import I64, from_numpy
from loopcast.codegen.graph.layout import Shape
from loopcast.codegen.index import ZERO, Index
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.options import MathMode

_NOT_TAKEN = "the function does not take these sizes"


def has_first_shapes(case: Case, first: Case) -> bool:
    """Whether the first case's formulas for the shapes of the results are right for this one."""
    zeros = {size: ZERO for size, is_empty in case.domain.empty.items() if is_empty}
    pairs = zip(sum(first.shapes, ()), sum(case.shapes, ()), strict=True)
    # With a divisor of 0, an index is 0 to the algebra but has no value in C.
    return all(a.substitute(zeros) == b and not (zeros and _divides(a)) for a, b in pairs)


def _divides(index: Index) -> bool:
    return any(t.right.constant is None or _divides(t.left) for t in index.compounds)


class Dispatch:
    """Prints `choose`, `run` and `shapes`. The last two take the entry points' parameters."""

    def __init__(
        self,
        interface: Interface,
        call: OpenCall,
        findings: Findings,
        programs: Programs,
        math: MathMode,
    ) -> None:
        self._interface, self._call, self._findings = interface, call, findings
        self._programs, self._math = programs, math
        self._names = interface.names
        self._arrays = [p for p in interface.of_run if p.is_pointer]
        # The number of each different call of a program.
        self._calls: dict[str, int] = {}
        # The place in `Choice::extents` of each dimension of each result.
        self._extents: list[range] = []
        for shape in findings.cases[0].shapes:
            start = self._extents[-1].stop if self._extents else 0
            self._extents.append(range(start, start + len(shape)))

    def lines(self) -> list[str]:
        functions = [self._choice(), self._choose(), self._prepare(), self._shapes(), self._run()]
        return [line for function in functions for line in ("", *function)]

    def _choice(self) -> Iterator[str]:
        most_parameters = max(len(case.parameters) for case in self._findings.cases)
        yield "// What follows from the sizes and scalars."
        yield "struct Choice {"
        yield "  int call = -1;"
        yield f"  Number parameters[{max(most_parameters, 1)}];"
        yield f"  Exact extents[{max(sum(map(len, self._extents)), 1)}];"
        yield f"  Array arrays[{max(len(self._arrays), 1)}];"
        yield "};"

    def _choose(self) -> Iterator[str]:
        numbers, findings = self._interface.numbers, self._findings
        yield declaration("int choose", [*numbers, "Choice& choice"]) + " {"
        for size in self._interface.sizes.values():
            failure = _fail(Status.BAD_SIZE, size.name, "is negative")
            yield f"  if ({size.name} < 0) return {failure};"
        for scalar, symbol in self._call.scalars.items():
            if is_index(symbol) and symbol.low > scalar.dtype.lowest:
                failure = _fail(Status.BAD_VALUE, self._names[symbol], "is too low")
                yield f"  if ({self._names[symbol]} < {-I64.highest}) return {failure};"
        outcomes: dict[tuple[str, ...], list[Domain]] = defaultdict(list)
        for case in findings.cases:
            outcomes[tuple(self._print_case(case))].append(case.domain)
        for refusal in findings.refusals:
            if refusal.domain is not None and not refusal.domain.answers:
                outcomes[(f"return {self._print_refusal(refusal)};",)].append(refusal.domain)
        for statements, domains in outcomes.items():
            tests = list(dict.fromkeys(map(self._test, domains)))
            tests = [f"({test})" for test in tests] if len(tests) > 1 else tests
            yield "  if ({}) {{".format(" ||\n      ".join(tests))
            yield from (f"    {statement}" for statement in statements)
            yield "  }"
        if self._call.scalars:
            yield f"  return {_fail(Status.BAD_VALUE, _NOT_TAKEN, 'and scalars')};"
        else:
            yield f"  return {_fail(Status.BAD_SIZE, _NOT_TAKEN)};"
        yield "}"

    def _test(self, domain: Domain) -> str:
        return " && ".join(spelling.condition(r, self._names) for r in domain.relations) or "true"

    def _print_refusal(self, refusal: Refusal) -> str:
        error, domain = refusal.error, refusal.domain
        assert domain is not None
        position = getattr(error, "position", None) or frames.position_of(error)
        line, last = spelling.place(position), domain.relations[-1:]
        if isinstance(error, IndexError):
            return _fail(Status.BAD_INDEX, f"{line}an index is out of bounds")
        if all(relation.excess.symbols <= domain.empty.keys() for relation in last):
            return _fail(Status.BAD_SIZE, line + _NOT_TAKEN)
        return _fail(Status.BAD_VALUE, line + _NOT_TAKEN, "and scalars")

    def _print_case(self, case: Case) -> list[str]:
        first = self._findings.cases[0]
        shapes = first.shapes if has_first_shapes(case, first) else case.shapes
        lines = [
            f"choice.extents[{place}] = {spelling.exact(extent, self._names)};"
            for place, extent in enumerate(sum(shapes, ()))
        ]
        if _has_work(case):
            lines += [
                f"choice.parameters[{place}] = {self._print_number(formula)};"
                for place, formula in enumerate(case.parameters)
                if not isinstance(formula, Computed)
            ]
            lines.append(
                f"choice.call = {self._calls.setdefault(self._print_call(case), len(self._calls))};"
            )
        lines.append(f"return {Status.OK.in_c};")
        if case.formulas is None:
            return lines
        program, inputs = case.formulas
        places = (p for p, formula in enumerate(case.parameters) if isinstance(formula, Computed))
        pointers = [
            *(f"&given[{number}]" for number in range(len(inputs))),
            "&holds",
            *(f"&choice.parameters[{place}]" for place in places),
        ]
        arguments = ", ".join(f"{{{pointer}}}" for pointer in pointers)
        function = self._programs.function(program, MathMode.EXACT)
        return [
            f"Number given[] = {{{', '.join(map(self._print_number, inputs))}}};",
            "bool holds = false;",
            f"if ({function}({arguments}) == {Status.OK.in_c} && holds) {{",
            *(f"  {line}" for line in lines),
            "}",
        ]

    def _print_number(self, given: Symbolic | Polynomial) -> str:
        if isinstance(given, Symbolic):
            return f"Number::of({self._names[given.symbol]})"
        value = f"({spelling.exact(given.index, self._names)}).value"
        return f"Number::of({c_type(from_numpy(np.dtype(given.kind)))}({value}))"

    def _print_call(self, case: Case) -> str:
        program, interface, constants = case.program, self._interface, self._programs.constants
        arguments = [self._names[size] for size in case.sizes]
        arguments += [f"choice.parameters[{place}]" for place in range(len(case.parameters))]
        buffers = program.params[len(arguments) :]
        for source, buffer in zip(case.inputs, buffers, strict=False):
            if isinstance(source, Argument):
                arguments.append(f"{{{interface.arguments[source].name}}}")
            else:
                is_used = buffer in program.body.uses
                arguments.append(f"{{{constants.place(source) if is_used else 'nullptr'}}}")
        arguments += [f"{{{result.name}}}" for result in interface.results]
        assert len(arguments) == len(program.params)
        return f"{self._programs.function(program, self._math)}({', '.join(arguments)})"

    def _prepare(self) -> Iterator[str]:
        interface = self._interface
        yield declaration("int prepare", [*interface.numbers, "Choice& choice"]) + " {"
        yield f"  if (int status = choose({_join(interface.numbers, 'choice')})) return status;"
        extents = [
            [spelling.exact(extent, self._names) for extent in self._call.shape(argument)]
            for argument in interface.arguments
            if argument.shape is not None
        ]
        extents += [[f"choice.extents[{place}]" for place in places] for places in self._extents]
        for number, (array, factors) in enumerate(zip(self._arrays, extents, strict=True)):
            fields = f'"{array.name}", {array.dtype.part.size}, {str(array.is_written).lower()}'
            factors += ["Exact(2)"] * array.dtype.is_complex
            yield f"  choice.arrays[{number}] = {{{fields}, {' * '.join(factors) or 1}}};"
        yield "  for (Exact extent : choice.extents)"
        yield f"    if (!extent.fits()) return {_fail(Status.BAD_SIZE, 'a result is too large')};"
        yield f"  return check_sizes(choice.arrays, {len(self._arrays)});"
        yield "}"

    def _begin(self, name: str, parameters: Sequence[Parameter]) -> Iterator[str]:
        # Inlined, it could bring the target's instructions ahead of the check of the processor.
        yield declaration(f"__attribute__((noinline)) int {name}", parameters) + " {"
        yield "  Choice choice;"
        call = f"prepare({_join(self._interface.numbers, 'choice')})"
        yield f"  if (int status = {call}) return status;"

    def _shapes(self) -> Iterator[str]:
        yield from self._begin("shapes", self._interface.of_shapes)
        for number, shape in self._interface.shapes.items():
            yield f"  if ({shape.name}) {{"
            for dimension, place in enumerate(self._extents[number]):
                yield f"    {shape.name}[{dimension}] = int64_t(choice.extents[{place}].value);"
            yield "  }"
        yield f"  return {Status.OK.in_c};"
        yield "}"

    def _run(self) -> Iterator[str]:
        yield from self._begin("run", self._interface.of_run)
        if self._arrays:
            yield f"  const void* pointers[] = {{{_join(self._arrays)}}};"
            check = f"check_memory(choice.arrays, pointers, {len(self._arrays)})"
            yield f"  if (int status = {check}) return status;"
        for call, number in self._calls.items():
            yield f"  if (choice.call == {number}) return {call};"
        yield f"  return {Status.OK.in_c};"
        yield "}"


def _has_work(case: Case) -> bool:
    """Whether it has an element to write, or an index to check."""
    buffers = (p for p in case.program.params if isinstance(p, ir.Buffer))
    shapes: list[Shape] = [b.shape or () for b in buffers if b.role is not ir.Role.IN]
    return any(ZERO not in shape for shape in shapes) or bool(case.program.checks)


def _join(parameters: Sequence[Parameter], *others: str) -> str:
    return ", ".join([*(parameter.name for parameter in parameters), *others])


def _fail(status: Status, *words: str) -> str:
    return f"fail({status.in_c}, {spelling.text(' '.join(words))})"
