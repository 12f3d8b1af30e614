"""Prints a program as a Python module: its kernels, and a function that launches them."""

from __future__ import annotations

import ast
from typing import NamedTuple

from loopcast.backends.triton import spelling
from loopcast.backends.triton.descriptors import Box, find_boxes
from loopcast.backends.triton.kernel_printer import DESCRIBED, print_kernel
from loopcast.backends.triton.prelude import HELPERS, RESERVED
from loopcast.backends.triton.writer import FunctionWriter, unprintable
from loopcast.codegen.index import ONE, Index
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import address, captures
from loopcast.codegen.ir.names import Names, identifier
from loopcast.codegen.ir.verifier import verify
from loopcast.codegen.options import MathMode
from loopcast.codegen.targets import GpuTarget

_FLUSH_OPTIONS = {"cuda": "enable_reflect_ftz", "hip": "allow_flush_denorm"}


class Exports(NamedTuple):
    """What the module of a program calls its functions."""

    launcher: str
    kernels: dict[ir.Kernel, str]


def exports(program: ir.Program) -> Exports:
    names = Names(RESERVED.__contains__)
    launcher = names.fresh(identifier(program.name) or "main")
    # The suffix keeps a kernel apart from the functions that the device's libraries define.
    return Exports(launcher, {k: names.fresh(f"{k.name[:32]}_kernel") for k in program.kernels})


def print_module(program: ir.Program, math: MathMode, target: GpuTarget) -> str:
    verify(program, max(program.stage, ir.Stage.BLOCKED))
    functions = exports(program)
    taken = RESERVED | {functions.launcher, *functions.kernels.values()}
    names = Names(taken.__contains__)
    for param in program.all_params:  # first, so that they have the same names everywhere
        names(param)
    boxes = {kernel: find_boxes(kernel, target) for kernel in functions.kernels}
    parts = [
        print_kernel(k, name, names.branch(), math, boxes[k])
        for k, name in functions.kernels.items()
    ]
    parts.append(_LauncherWriter(program, functions, names, boxes).function())
    used = _identifiers("\n".join(parts))
    flush = _FLUSH_OPTIONS[target.platform]
    header = [
        f'"""{functions.launcher}, compiled by loopcast for {target.name} with math="{math}"."""',
        "",
        "import triton",
        "import triton.language as tl",
        *(["from triton.language.extra import libdevice"] if "libdevice" in used else []),
        "",
        "# Whether a * b + c may round once, and whether subnormals may be flushed to zero.",
        f'OPTIONS = {{"enable_fp_fusion": {math is MathMode.FAST}, "{flush}": False}}',
    ]
    helpers = [text for name, text in HELPERS.items() if name in used]
    return "\n\n\n".join(["\n".join(header), *helpers, *parts]) + "\n"


def _identifiers(source: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}


class _LauncherWriter(FunctionWriter):
    """Writes host code as plain Python: sizes and scalars are numbers, and buffers tensors."""

    def __init__(
        self,
        program: ir.Program,
        functions: Exports,
        names: Names,
        boxes: dict[ir.Kernel, dict[ir.Op, Box]],
    ) -> None:
        super().__init__(names)
        self.program, self.functions, self.boxes = program, functions, boxes
        self.checks = program.checks

    def function(self) -> str:
        program = self.program
        self.call(f"def {self.functions.launcher}", list(map(self.name, program.all_params)), ":")
        with self.indented():
            self.docstring()
            self.ops(program.body)
            if program.results:
                self.line(f"return {spelling.tuple_text(list(map(self.index, program.results)))}")
        return "\n".join(self.lines)

    def docstring(self) -> None:
        self.line('"""Launch the kernels. A tensor is used as a pointer to its first element.')
        self.lines.append("")
        for param in self.program.all_params:
            if not isinstance(param, ir.Buffer):
                kind = f"{param.dtype.numpy} scalar" if isinstance(param, ir.Value) else "size"
            elif param is self.program.workspace:
                kind = f"uint8 tensor of {self.index(param.count)} elements, scratch"
            else:
                kind = f"{param.dtype.numpy} tensor, {param.role}"
            self.line(f"{self.name(param)}: {kind}")
        self.line('"""')

    def value(self, value: ir.Value) -> str:
        return self.name(value)

    def index(self, index: Index) -> str:
        return index.render(self.name)

    def op(self, op: ir.Op) -> None:
        name, index = self.name, self.index
        match op:
            case ir.Kernel(launch=ir.Launch(warps, stages)):
                grid = index(op.par.ranges[0].stop if op.par else ONE)
                options = [f"num_warps={warps}", f"num_stages={stages}", "**OPTIONS"]
                if matrices := [box.matrix for box in self.boxes[op].values()]:
                    facts = (
                        spelling.tuple_text([name(m[0]), *map(index, m[1:])]) for m in matrices
                    )
                    options.insert(0, f"{DESCRIBED}=can_describe({', '.join(facts)})")
                head = f"{self.functions.kernels[op]}[({grid},)]"
                self.call(head, [*map(name, captures(op)), *options])
            case ir.Place(buffer):
                size = index(buffer.count * buffer.dtype.size)
                arguments = [name(op.workspace), index(op.offset), size, f'"{buffer.dtype.numpy}"']
                self.call(f"{name(buffer)} = place_in", arguments)
            case ir.Routine():
                self.call(f"def {name(op.label)}", list(map(name, op.params)), ":")
                with self.indented():
                    self.ops(op.body)
            case ir.Run():
                places = zip(map(name, op.buffers), op.offsets, strict=True)
                self.call(name(op.label), [f"advance({b}, {k})" if k else b for b, k in places])
            case ir.CheckIndex():
                labels = [f"axis={op.dimension}", f"check={self.checks.index(op)}"]
                self.call("check_index", [index(op.index), index(op.size), *labels])
            case ir.Const():
                self.line(f"{name(op.result)} = {spelling.number(op.value, op.result.dtype).text}")
            case ir.Load():
                text = f"read_element({name(op.buffer)}, {index(address(op))})"
                if op.mask is not None:
                    text += f" if {name(op.mask)} else {op.result.dtype.round(0)}"
                self.line(f"{name(op.result)} = {text}")
            case ir.For(range=span):
                self.for_loop(op, index(span.start), index(span.stop), index(span.stride))
            case ir.While() | ir.If():
                self.conditional(op)
            case _:
                raise unprintable(op)
