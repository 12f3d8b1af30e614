"""Every operator, cast and constant on every dtype. One kernel holds all those of a dtype."""

import functools
import itertools

import numpy as np
import pytest

from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import ARRAY_DTYPES, BF16, BOOL, F16, F32, F64, I8, I64, U64
from loopcast.codegen.ir.printer import number_text
from loopcast.codegen.operators import MATH_FUNCTIONS, OPERATORS, Family, cast, evaluate
from support.values import (
    assert_function_is_accurate,
    assert_same_bits,
    random_values,
    special_values,
)

from .harness import Lowered, kernel, sampled

EVERY_DTYPE = pytest.mark.parametrize("dtype", ARRAY_DTYPES, ids=str)
# These are defined only for some right operands, and take `safe` instead of `b`.
PARTIAL = ("quot", "rem", "shift_left", "shift_right")


def takes(operator, dtype):
    if operator.family in (Family.FLOAT, Family.DIVISION):
        return dtype.is_float or (operator.name == "rint" and dtype.is_integer)
    if operator.family in (Family.BITWISE, Family.SHIFT) and dtype.is_float:
        return False
    numeric = (Family.NUMERIC, Family.NUMERIC_FROM_BOOL, Family.SHIFT)
    return not (dtype.is_bool and operator.family in numeric)


def elementwise(dtype, expressions, prologue=""):
    """Row k of `y`, or of `truth` for a comparison, is the k-th `(operator, operands)`."""
    lines = [
        "axis i = n",
        *(f"{v} = load x[{k}, i]" for k, v in enumerate(["a", "b", "c", "safe"])),
    ]
    lines += ["p = load condition[i]", *prologue.splitlines()]
    for row, (name, operands) in enumerate(expressions):
        signature = ["bool" if operand == "p" else dtype.name for operand in operands]
        output = "truth" if OPERATORS[name].family is Family.COMPARISON else "y"
        lines.append(f"r{row} = {name}<{', '.join(signature)}>({', '.join(operands)})")
        lines.append(f"store {output}[{row}, i] = r{row}")
    rows = len(expressions)
    parameters = f"size n, in x: {dtype}[4, n], in condition: bool[n], "
    parameters += f"out y: {dtype}[{rows}, n], out truth: bool[{rows}, n]"
    return Lowered(kernel(parameters, "\n".join(lines))), expressions


def check_elementwise(dtype, lowered, expressions):
    pairs = np.array(list(itertools.product(special_values(dtype), repeat=2)), dtype.numpy).T
    a, b = np.concatenate([pairs, random_values(dtype, (2, 200))], axis=1)
    n = len(a)
    safe = (np.arange(n) % (dtype.bits - 1) + 1).astype(dtype.numpy)
    x = np.stack([a, b, np.random.default_rng(0).permutation(a), safe])
    outputs = (np.zeros((len(expressions), n), t.numpy) for t in (dtype, BOOL))
    numbers, truths = lowered.both(n, x, random_values(BOOL, n), *outputs)
    for row, (name, operands) in enumerate(expressions):
        compares = OPERATORS[name].family is Family.COMPARISON
        ours, theirs = (result[row] for result in (truths if compares else numbers))
        label = f"{name}{operands}"
        if dtype.is_float and name in MATH_FUNCTIONS:
            assert_function_is_accurate(name, a, ours, theirs, label)
        elif name == "rint" and dtype.is_integer:  # np.rint would go through float64
            assert_same_bits(ours, a, label)
        elif name == "fma" and dtype.is_half:  # rounded to float32, and then to 16 bits
            wide = evaluate(name, list(x[:3].astype(np.float32)), F32)
            assert_same_bits(ours, cast(wide, dtype), label)
        elif name in ("max", "min"):  # the sign of max(0.0, -0.0) is unspecified
            assert_same_bits(*(np.where(r == 0, abs(r), r) for r in (ours, theirs)), label)
        else:
            assert_same_bits(ours, theirs, label)


@functools.cache
def all_operators(dtype):
    def operands(operator):
        if operator.family is Family.SELECT:
            return ("p", "a", "b")
        return ("a", "safe") if operator.name in PARTIAL else ("a", "b", "c")[: operator.arity]

    return elementwise(
        dtype, [(o.name, operands(o)) for o in OPERATORS.values() if takes(o, dtype) and not o.only]
    )


@EVERY_DTYPE
def test_operators_agree_with_the_reference(dtype):
    check_elementwise(dtype, *all_operators(dtype))


@pytest.mark.parametrize("dtype", sampled(ARRAY_DTYPES, [BOOL, I8]))
def test_operators_compile(dtype):
    assert "st.global" in all_operators(dtype)[0].ptx()


@functools.cache
def with_constants(dtype):
    """Constants are printed bare or typed, depending on their value and on where they stand."""
    if dtype.is_float:
        numbers = [0.0, -0.0, 0.1, -1.5, 1e-40, 1e300, -np.inf, np.nan]
        names = ["sub", "div", "lt", "eq", "max", "copysign"]
    else:
        numbers = [0, 3, -1, 3_000_000_000, dtype.lowest, dtype.highest]
        names = ["xor", "lt"] if dtype.is_bool else ["sub", "and", "lt", "max", "floordiv", "shr"]
    texts = [number_text(dtype.round(number)) for number in numbers]
    constants = [f"k{k}" for k in range(len(texts))]
    expressions = [(name, o) for name in names for k in constants for o in [("a", k), (k, "a")]]
    expressions += [("select", ("p", *pair)) for pair in itertools.pairwise(["a", *constants])]
    prologue = "\n".join(f"k{k}: {dtype} = const {text}" for k, text in enumerate(texts))
    return elementwise(dtype, expressions, prologue)


@pytest.mark.parametrize("dtype", sampled(ARRAY_DTYPES, [BOOL, I8, F32]))
def test_constants_keep_their_value_and_dtype(dtype):
    check_elementwise(dtype, *with_constants(dtype))


@pytest.mark.parametrize("dtype", sampled(ARRAY_DTYPES, [BOOL]))
def test_constants_compile(dtype):
    assert "st.global" in with_constants(dtype)[0].ptx()


@functools.cache
def all_casts(dtype):
    casts = [("cast", target) for target in ARRAY_DTYPES]
    casts += [("bitcast", t) for t in ARRAY_DTYPES if t.bits == dtype.bits and not t.is_bool]
    outputs = ", ".join(f"out y{k}: {target}[n]" for k, (_, target) in enumerate(casts))
    lines = [f"r{k}: {t} = {kind}(a)\nstore y{k}[i] = r{k}" for k, (kind, t) in enumerate(casts)]
    body = "\n".join(["axis i = n", "a = load x[i]", *lines])
    return Lowered(kernel(f"size n, in x: {dtype}[n], {outputs}", body)), casts


def near_ties(dtype):
    """Halfway between two 16-bit or 32-bit floats, and one step off: two roundings fail there."""
    exponents = [-130, -20, 0, 7, 8, 15, 16, 25, 30, 31, 32, 55, 62, 63, 64]
    ties = [
        2.0**e * (1 + odd * 2.0**-p) for e in exponents for p in (8, 11, 24) for odd in (0, 1, 3)
    ]
    ties += [-tie for tie in ties] + [65520.0, 2.0**-25, 2.0**-134]
    if not dtype.is_float:
        ties = [int(tie) for tie in ties if dtype.lowest <= tie <= dtype.highest]
    with np.errstate(over="ignore"):
        bits = np.array(ties).astype(dtype.numpy).view(dtypes.unsigned(dtype.bits).numpy)
    return np.concatenate([bits, bits + 1, bits - 1]).view(dtype.numpy)


@EVERY_DTYPE
def test_casts_round_once_and_saturate(dtype):
    lowered, casts = all_casts(dtype)
    ties = [] if dtype.is_bool else [near_ties(dtype)]
    x = np.concatenate([special_values(dtype), random_values(dtype, 100), *ties])
    results = lowered.both(len(x), x, *(np.zeros(len(x), t.numpy) for _, t in casts))
    for (kind, target), (actual, expected) in zip(casts, results, strict=True):
        assert_same_bits(actual, expected, f"{kind} to {target}")


@pytest.mark.parametrize("dtype", sampled(ARRAY_DTYPES, [BOOL, I64, BF16, F64]))
def test_casts_compile(dtype):
    assert ".ftz" not in all_casts(dtype)[0].ptx()


@pytest.mark.parametrize("dtype", [F16, F32], ids=str)
def test_exact_operators_round_correctly_and_keep_subnormals(dtype):
    unary = [(name, ("a",)) for name in ("sqrt", "floor", "ceil", "trunc", "rint", "abs")]
    lowered, _ = elementwise(dtype, [*unary, ("div", ("a", "b")), ("sub", ("a", "b"))])
    ptx = lowered.ptx()
    assert "div.rn.f32" in ptx
    assert "sqrt.rn.f32" in ptx
    assert not [word for word in (".ftz", ".approx", "div.full") if word in ptx]


def test_scalar_parameters_keep_their_dtypes():
    parameters = ", ".join(f"a_{t}: {t}, out y_{t}: {t}[]" for t in ARRAY_DTYPES)
    lowered = Lowered(kernel(parameters, "\n".join(f"store y_{t}[] = a_{t}" for t in ARRAY_DTYPES)))
    numbers = {t: t.round(0.1) if t.is_float else t.highest for t in ARRAY_DTYPES}
    outputs = {t: np.zeros((), t.numpy) for t in ARRAY_DTYPES}
    lowered.run(*(argument for t in ARRAY_DTYPES for argument in (numbers[t], outputs[t])))
    assert {t: output.item() for t, output in outputs.items()} == numbers
    [compiled] = lowered.compile()
    assert compiled.src.signature[f"a_{F64}"] == "fp64"
    assert compiled.src.signature[f"a_{U64}"] == "u64"
