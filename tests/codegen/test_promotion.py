"""The promotion table, against NumPy and PyTorch themselves. An outcome is a dtype or a refusal."""

import itertools
from typing import NamedTuple

import numpy as np
import pytest

from loopcast.codegen import dtypes, promotion
from loopcast.codegen.dtypes import (
    ARRAY_DTYPES,
    BF16,
    BOOL,
    F16,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    DType,
)
from loopcast.codegen.dtypes import WEAK_FLOAT as FLOAT
from loopcast.codegen.dtypes import WEAK_INT as INT
from loopcast.codegen.errors import InvalidTypeError
from loopcast.codegen.operators import OPERATORS
from loopcast.codegen.promotion import Policy, resolve
from support.tools import require_module

# Passes make these, on operands that are already alike. No front end resolves them.
INSTRUCTIONS = {"quot", "rem", "shift_left", "shift_right", "greater_of", "lesser_of", "fma"}
PUBLIC = [name for name in OPERATORS if name not in INSTRUCTIONS and not OPERATORS[name].only]
KINDS = (*ARRAY_DTYPES, INT, FLOAT)
NUMBERS = {BOOL: True, INT: 1, FLOAT: 1.0}
REFUSED = "refused"

SHARED_NAMES = {
    "sub": "subtract", "mul": "multiply", "div": "divide", "floordiv": "floor_divide",
    "mod": "remainder", "neg": "negative", "max": "maximum", "min": "minimum", "select": "where",
    "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor", "not": "bitwise_not",
    "shl": "bitwise_left_shift", "shr": "bitwise_right_shift", "ne": "not_equal", "lt": "less",
    "le": "less_equal", "gt": "greater", "ge": "greater_equal",
}  # fmt: skip
# NumPy has no erf. It promotes as the other functions of one float do.
NUMPY_NAMES = SHARED_NAMES | {
    "eq": "equal",
    **dict.fromkeys(["erf", "erfc", "lgamma", "gamma"], "tanh"),
}
TORCH_NAMES = SHARED_NAMES | {"rint": "round", "gamma": "lgamma"}


def ours(function, *arguments):
    try:
        result = function(*arguments)
    except InvalidTypeError:
        return REFUSED
    return getattr(result, "result", result)


def operand_lists(operator):
    if operator == "select":
        return [(BOOL, *pair) for pair in itertools.product(KINDS, repeat=2)]
    return list(itertools.product(KINDS, repeat=OPERATORS[operator].arity))


# NumPy


def numpy_operand(dtype):
    return NUMBERS[dtype] if dtype.weak else np.ones(2, dtype.numpy)


def numpy_gives(function, *operands):
    try:
        return dtypes.from_numpy(function(*operands).dtype)
    except TypeError:
        return REFUSED


@pytest.mark.parametrize("operator", PUBLIC)
def test_operators_give_numpys_dtype(operator):
    function = getattr(np, NUMPY_NAMES.get(operator, operator))
    wrong = {}
    for operands in operand_lists(operator):
        expected = numpy_gives(function, *map(numpy_operand, operands))
        if (actual := ours(resolve, operator, operands, Policy.NUMPY)) != expected:
            wrong[operands] = (actual, expected)
    assert wrong == {}


@pytest.mark.parametrize("operator", [name for name in PUBLIC if name != "select"])
def test_operands_are_taken_in_the_dtypes_of_numpys_loop(operator):
    ufunc = getattr(np, NUMPY_NAMES.get(operator, operator))
    wrong = {}
    for operands in operand_lists(operator):
        if ours(resolve, operator, operands, Policy.NUMPY) is REFUSED or operands == (INT, INT):
            continue  # NumPy compares two Python ints as objects
        given = [type(NUMBERS[t]) if t.weak else t.numpy for t in operands]
        expected = tuple(map(dtypes.from_numpy, ufunc.resolve_dtypes((*given, None))[:-1]))
        if (actual := resolve(operator, operands, Policy.NUMPY).operands) != expected:
            wrong[operands] = (actual, expected)
    assert wrong == {}


def test_any_dtype_can_be_a_numpy_condition():
    for dtype in KINDS:
        assert resolve("select", (dtype, I8, U8), Policy.NUMPY).operands[0] is BOOL


@pytest.mark.parametrize("count", [1, 2, 3])
def test_concatenation_gives_numpys_dtype(count):
    wrong = {}
    for operands in itertools.product(ARRAY_DTYPES, repeat=count):
        expected = numpy_gives(np.concatenate, list(map(numpy_operand, operands)))
        if (actual := ours(promotion.common_dtype, operands, Policy.NUMPY)) != expected:
            wrong[operands] = (actual, expected)
    assert wrong == {}


REDUCTIONS = ["sum", "prod", "cumsum", "cumprod", "mean", "var"]


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_reductions_give_numpys_dtype(reduction):
    for dtype in ARRAY_DTYPES:
        expected = numpy_gives(getattr(np, reduction), numpy_operand(dtype))
        assert promotion.reduction_dtype(reduction, dtype, Policy.NUMPY) is expected


def test_accumulators_have_at_least_32_bits():
    for dtype in ARRAY_DTYPES:
        narrow = F32 if dtype.is_float else I32
        assert promotion.contraction_dtype(dtype) is (dtype if dtype.bits >= 32 else narrow)
        assert promotion.accumulator_dtype(dtype) is (F32 if dtype in (F16, BF16) else dtype)


# PyTorch


@pytest.fixture(scope="module")
def torch():
    return require_module("torch")


def torch_operand(torch, dtype, rank):
    if rank == "number":
        return NUMBERS[dtype]
    return torch.ones(() if rank == "0-d" else (2,), dtype=getattr(torch, dtype.numpy.name))


def from_torch(dtype):
    return next(t for t in ARRAY_DTYPES if f"torch.{t.numpy.name}" == str(dtype))


class NoKernel(NamedTuple):
    """PyTorch promoted the operands, and then had no kernel for the dtype that it found."""

    dtype: DType


TORCH_SPELLINGS = {
    "Bool": BOOL, "Char": I8, "Short": I16, "Int": I32, "Long": I64, "Byte": U8, "UInt16": U16,
    "UInt32": U32, "UInt64": U64, "Half": F16, "BFloat16": BF16, "Float": F32, "Double": F64,
}  # fmt: skip
TORCH_OPERANDS = [(t, rank) for t in ARRAY_DTYPES for rank in ("array", "0-d")]
TORCH_OPERANDS += [(t, "number") for t in NUMBERS]
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
# The places in which these functions take no Python number.
TENSORS_ONLY = dict.fromkeys((*COMPARISONS, "fmod", "copysign"), (0,))
TENSORS_ONLY |= dict.fromkeys(("max", "min", "atan2", "hypot"), (0, 1))


def torch_gives(function, *operands):
    try:
        return from_torch(function(*operands).dtype)
    except RuntimeError as error:
        _, found, name = str(error).partition("not implemented for ")
        return NoKernel(TORCH_SPELLINGS[name.strip("'")]) if found else REFUSED


def without_a_kernel(operator, dtype):
    """We compute what has a plain meaning, in the dtype that PyTorch promoted to."""
    if dtype in (U16, U32, U64):
        return BOOL if operator in COMPARISONS else F32 if operator == "hypot" else dtype
    if operator in ("abs", "floor", "ceil", "trunc", "rint") and dtype is BOOL:
        return BOOL
    return F32 if operator == "hypot" and not dtype.is_float else REFUSED


def needs_a_weak_bool(operator, values):
    """The table takes a Python bool for a 0-d array, and so refuses these few."""
    others = {(U16, "0-d"), (U32, "0-d"), (U64, "0-d")}
    is_bool_power = operator == "pow" and values[0][0] is BOOL and values[1] == (BOOL, "number")
    return is_bool_power or ((BOOL, "number") in values and not others.isdisjoint(values))


@pytest.mark.parametrize("operator", PUBLIC)
def test_operators_give_torchs_dtype(torch, operator):
    function = getattr(torch, TORCH_NAMES.get(operator, operator))
    condition = [(BOOL, "array")] * (operator == "select")
    wrong = {}
    for values in itertools.product(TORCH_OPERANDS, repeat=min(OPERATORS[operator].arity, 2)):
        case = (*condition, *values)
        numbers = [rank == "number" for _, rank in case]
        if all(numbers) or any(numbers[place] for place in TENSORS_ONLY.get(operator, ())):
            continue
        expected = torch_gives(function, *(torch_operand(torch, *operand) for operand in case))
        if needs_a_weak_bool(operator, values):
            expected = REFUSED
        elif isinstance(expected, NoKernel):
            expected = without_a_kernel(operator, expected.dtype)
        operands, zero_dim = tuple(t for t, _ in case), tuple(r != "array" for _, r in case)
        if (actual := ours(resolve, operator, operands, Policy.TORCH, zero_dim)) != expected:
            wrong[case] = (actual, expected)
    assert wrong == {}


def test_a_torch_condition_must_be_bool():
    with pytest.raises(InvalidTypeError, match="a condition must be bool, not float32"):
        resolve("select", (F32, F32, F32), Policy.TORCH)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_concatenation_gives_torchs_dtype(torch, count):
    for operands in itertools.product(ARRAY_DTYPES, repeat=count):
        expected = torch_gives(torch.cat, [torch_operand(torch, t, "array") for t in operands])
        assert ours(promotion.common_dtype, operands, Policy.TORCH) == expected, operands


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_reductions_give_torchs_dtype(torch, reduction):
    for dtype in ARRAY_DTYPES:
        expected = torch_gives(getattr(torch, reduction), torch_operand(torch, dtype, "array"), 0)
        assert ours(promotion.reduction_dtype, reduction, dtype, Policy.TORCH) == expected, dtype


# The strict policy


@pytest.mark.parametrize("operator", PUBLIC)
def test_strict_is_numpy_where_no_array_is_cast(operator):
    def fits(given, taken):
        return given is taken or taken.is_float if given is FLOAT else not taken.is_bool

    for operands in operand_lists(operator):
        if ours(resolve, operator, operands, Policy.NUMPY) is not REFUSED:
            lenient = resolve(operator, operands, Policy.NUMPY)
            pairs = zip(operands, lenient.operands, strict=True)
            if all(fits(a, b) if a.weak else a is b for a, b in pairs):
                assert resolve(operator, operands, Policy.STRICT) == lenient
                continue
        assert ours(resolve, operator, operands, Policy.STRICT) is REFUSED, operands


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (resolve, ("mul", (I32, F32)), r"mul would cast int32 to float64.*astype\('float64'\)"),
        (resolve, ("mul", (I32, FLOAT)), "mul would cast int32 to float64"),
        (resolve, ("div", (I64, I64)), "div would cast int64 to float64"),
        (resolve, ("select", (I8, F32, F32)), "select would cast int8 to bool"),
        (promotion.common_dtype, ((F32, F64),), "concatenate would cast float32 to float64"),
        (promotion.reduction_dtype, ("mean", I8), "mean would cast int8 to float64"),
    ],
)
def test_a_strict_refusal_names_the_cast(function, arguments, message):
    with pytest.raises(InvalidTypeError, match=message):
        function(*arguments, Policy.STRICT)


def test_a_refusal_names_the_operands_and_the_remedy():
    with pytest.raises(TypeError, match="and is not defined for float32 and Python int; cast"):
        resolve("and", (F32, INT), Policy.NUMPY)
