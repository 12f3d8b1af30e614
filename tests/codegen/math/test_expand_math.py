import itertools
from pathlib import Path

import pytest

from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import F16, F32, F64, I32, I64, U32, U64
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.parser import parse
from loopcast.codegen.ir.printer import print_program
from loopcast.codegen.operators import MATH_FUNCTIONS, OPERATORS
from loopcast.codegen.passes.common.remove_dead_code import remove_dead_code
from loopcast.codegen.passes.cpu.expand_math import expand_math
from loopcast.codegen.targets import CPU_TARGETS

from .harness import expanded

HERE = Path(__file__).parent
ROUNDINGS = {"floor", "ceil", "trunc", "rint"}
EVERYWHERE = (
    {"add", "sub", "mul", "div", "sqrt", "neg", "abs", "copysign", "and", "or", "xor", "not"}
    | {"eq", "ne", "lt", "le", "gt", "ge", "select", "greater_of", "lesser_of"}
    | {"shift_left", "shift_right"}
)


def assert_only_instructions(program, target):
    operators = EVERYWHERE | (ROUNDINGS if target.has_rounding else set())
    operators |= {"fma"} if target.has_fma else set()
    pairs = [{I32, F32}, {I32, F64}, {F32, F64}] + [{F16, F32}] * target.has_half_conversion
    wide = [{integer, real} for integer in (U32, I64, U64) for real in (F32, F64)]
    for block in (program.body, *(function.body for function in program.functions)):
        for op in block.walk():
            if isinstance(op, ir.Apply):
                assert op.operator in operators
            elif isinstance(op, ir.Cast) and op.kind != "bitcast":
                pair = {op.operand.dtype, op.result.dtype}
                allowed = pairs + wide * (target.has_wide_conversion or not op.result.axes)
                assert op.kind == "convert"
                assert pair in allowed or all(dtype.is_integer for dtype in pair)


@pytest.mark.parametrize("target", ["baseline", "avx2"])
@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_functions_leave_only_instructions(target, dtype):
    for name in sorted(MATH_FUNCTIONS | ROUNDINGS | {"fmod"}):
        program = expanded(name, target, [dtype] * OPERATORS[name].arity, dtype, 4)
        assert_only_instructions(program, CPU_TARGETS[target])


@pytest.mark.parametrize("target", CPU_TARGETS)
@pytest.mark.parametrize("width", [None, 8])
def test_conversions_leave_only_instructions(target, width):
    numeric = [dtype for dtype in dtypes.ARRAY_DTYPES if not dtype.is_bool]
    for source, result in itertools.permutations(numeric, 2):
        program = expanded("convert", target, [source], result, width)
        assert_only_instructions(program, CPU_TARGETS[target])


def test_golden_text():
    program = parse((HERE / "before.lcir").read_text())
    after = remove_dead_code(expand_math(program, CPU_TARGETS["avx2"]))
    assert print_program(after, positions=False) == (HERE / "after.lcir").read_text()
