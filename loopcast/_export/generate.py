"""From the cases of a function to the text of its header and its source."""

from __future__ import annotations

from typing import NamedTuple

from loopcast._export.constants import Literals, Weights
from loopcast._export.dispatch import Dispatch, has_first_shapes
from loopcast._export.header import print_header
from loopcast._export.interface import Interface, Parameter
from loopcast._export.programs import Programs
from loopcast._export.search import Findings
from loopcast._export.source import print_source
from loopcast._options import Options
from loopcast._signature import OpenCall
from loopcast.codegen.graph.layout import Shape
from loopcast.codegen.targets import CpuTarget


class Sources(NamedTuple):
    header: str
    source: str
    # The pieces of a model's file of weights.
    weights: list[bytes]


def generate(
    name: str,
    call: OpenCall,
    findings: Findings,
    options: Options,
    target: CpuTarget,
    has_weights: bool = False,
) -> Sources:
    cases, first = findings.cases, findings.cases[0]
    written = {argument for case in cases for argument in case.written}
    interface = Interface(name, call, written, first.results)

    shapes: dict[Parameter, Shape | None] = {
        parameter: call.shape(argument)
        for argument, parameter in interface.arguments.items()
        if parameter.is_pointer
    }
    are_uniform = all(has_first_shapes(case, first) for case in cases)
    for result, shape in zip(interface.results, first.shapes, strict=True):
        shapes[result] = shape if are_uniform or not shape else None

    constants = Weights(name) if has_weights else Literals()
    programs = Programs(target, options.threads, constants)
    dispatch = Dispatch(interface, call, findings, programs, options.math).lines()
    return Sources(
        print_header(interface, target, shapes),
        print_source(interface, target, [*constants.lines, *programs.lines, *dispatch]),
        constants.pieces,
    )
