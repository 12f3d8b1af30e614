"""Every operator, constant and cast on every dtype. One program holds all those of a dtype."""

import dataclasses

import numpy as np

from loopcast.codegen.dtypes import ARRAY_DTYPES, BF16, BOOL, F16, F32, F64, I8, I32, U64
from loopcast.codegen.ir.nodes import Block
from loopcast.codegen.ir.printer import number_text
from loopcast.codegen.operators import MATH_FUNCTIONS, OPERATORS, Family
from support.programs import kernel, outputs, program
from support.values import (
    assert_function_is_accurate,
    assert_same_bits,
    near_ties,
    random_values,
    special_pairs,
    special_values,
    unsigned_zeros,
)

from .harness import EVERY_MACHINE, MAINLY_AVX2, Built, across_machines

# These are defined only for some right operands, and take `safe` instead of `b`.
PARTIAL = ("quot", "rem", "shift_left", "shift_right")
FORMS = ("vectors", "scalars")


def in_both_forms(parameters, body):
    """`body` once in vectors and once in scalars. It writes row FORM of its outputs."""
    vectors, scalars = body.replace("FORM", "0"), body.replace("FORM", "1")
    return program(
        parameters,
        f"kernel vectors {{\naxis i = n\n{vectors}\n}}\n"
        f"kernel scalars {{\nfor i in range(0, n) {{\n{scalars}\n}}\n}}",
    )


def in_vectors_only(built, arguments):
    """The interpreter's results, without the slow scalar loop of the last kernel."""
    body = Block(built.logical.body.ops[:-1])
    return outputs(dataclasses.replace(built.logical, body=body), arguments)


def takes(operator, dtype):
    if operator.family in (Family.FLOAT, Family.DIVISION):
        return dtype.is_float or (operator.name == "rint" and dtype.is_integer)
    if operator.family in (Family.BITWISE, Family.SHIFT) and dtype.is_float:
        return False
    numeric = (Family.NUMERIC, Family.NUMERIC_FROM_BOOL, Family.SHIFT)
    return not (dtype.is_bool and operator.family in numeric)


def compares(name):
    return OPERATORS[name].family is Family.COMPARISON


def check_elementwise(machine, dtype, expressions, prologue=()):
    """Each expression is an operator and the names of its operands."""
    lines = [f"{name} = load x[{k}, i]" for k, name in enumerate(["a", "b", "c", "count"])]
    # The lanes past the end load 0, which is no divisor.
    lines += [f"one: {dtype} = const 1", "safe = max(count, one)"]
    lines += ["p = load condition[i]", *prologue]
    for row, (name, operands) in enumerate(expressions):
        signature = ["bool" if operand == "p" else dtype.name for operand in operands]
        lines.append(f"r{row} = {name}<{', '.join(signature)}>({', '.join(operands)})")
        lines.append(f"store {'truth' if compares(name) else 'y'}[FORM, {row}, i] = r{row}")
    rows = len(expressions)
    parameters = f"size n, in x: {dtype}[4, n], in condition: bool[n], "
    parameters += f"out y: {dtype}[2, {rows}, n], out truth: bool[2, {rows}, n]"
    built = Built(in_both_forms(parameters, "\n".join(lines)), machine)

    a, b = special_pairs(dtype, dtype, random=202)
    n = len(a)
    safe = (np.arange(n) % (dtype.bits - 1) + 1).astype(dtype.numpy)
    x = np.stack([a, b, np.random.default_rng(0).permutation(a), safe])
    blank = [np.zeros((2, rows, n), t.numpy) for t in (dtype, BOOL)]
    actual = built.run([n, x, random_values(BOOL, n), *blank])
    expected = in_vectors_only(built, [n, x, random_values(BOOL, n), *blank])
    for row, (name, operands) in enumerate(expressions):
        for form, ours in zip(FORMS, actual[compares(name)][:, row], strict=True):
            theirs, label = expected[compares(name)][0, row], f"{name}{operands} in {form}"
            if dtype.is_float and name in MATH_FUNCTIONS:
                assert_function_is_accurate(name, a, ours, theirs, label)
            elif name in ("max", "min"):
                assert_same_bits(unsigned_zeros(ours), unsigned_zeros(theirs), label, (a, b))
            else:
                assert_same_bits(ours, theirs, label, (a, b))


def all_operators(dtype):
    def operands(operator):
        if operator.family is Family.SELECT:
            return ("p", "a", "b")
        return ("a", "safe") if operator.name in PARTIAL else ("a", "b", "c")[: operator.arity]

    return [(o.name, operands(o)) for o in OPERATORS.values() if takes(o, dtype) and not o.only]


@across_machines("dtype", ARRAY_DTYPES, default=(I8, U64, BF16, F32))
def test_exact_operators(machine, dtype):
    inexact = MATH_FUNCTIONS if dtype.is_float else ()
    check_elementwise(machine, dtype, [e for e in all_operators(dtype) if e[0] not in inexact])


@across_machines("dtype", [t for t in ARRAY_DTYPES if t.is_float], default=(F32,), each=5)
def test_math_functions(machine, dtype):
    check_elementwise(machine, dtype, [e for e in all_operators(dtype) if e[0] in MATH_FUNCTIONS])


@across_machines("dtype", ARRAY_DTYPES, default=(I32,), each=2)
def test_constant_operands(machine, dtype):
    """Constants take paths of their own: folding, shifts for divisions, and literals."""
    if dtype.is_float:
        numbers = [0.0, -0.0, 0.1, 4.0, 1e-40, -np.inf, np.nan]
        names = ["add", "mul", "div", "lt", "max"]
    else:
        numbers = [0, 4, 7, -1, dtype.lowest, dtype.highest]
        names = ["xor", "lt"] if dtype.is_bool else ["sub", "lt", "floordiv", "mod", "shr"]
    texts = dict.fromkeys(number_text(dtype.round(number)) for number in numbers)
    prologue = [f"k{k}: {dtype} = const {text}" for k, text in enumerate(texts)]
    expressions = [(name, ("a", f"k{k}")) for name in names for k in range(len(texts))]
    expressions += [(names[k % len(names)], (f"k{k}", "a")) for k in range(len(texts))]
    expressions += [("select", ("p", "k0", "k1")), ("select", ("p", "a", "k1"))]
    expressions += [("pow", ("a", "k3" if dtype.is_float else "k2"))] * (not dtype.is_bool)
    check_elementwise(machine, dtype, expressions, prologue)


@across_machines("dtype", ARRAY_DTYPES, default=(U64, F16, F64))
def test_casts_round_once_and_saturate(machine, dtype):
    """A kernel for each cast, so that the vector width is that of the pair."""
    casts = [("cast", target) for target in ARRAY_DTYPES]
    casts += [("bitcast", t) for t in ARRAY_DTYPES if t.bits == dtype.bits and not t.is_bool]
    results = ", ".join(f"out y{k}: {target}[2, n]" for k, (_, target) in enumerate(casts))
    lines = [
        f"r{k}: {target} = {kind}(a)\nstore y{k}[FORM, i] = r{k}"
        for k, (kind, target) in enumerate(casts)
    ]
    vectors = [f"kernel k {{\naxis i = n\na = load x[i]\n{line}\n}}" for line in lines]
    scalars = ["kernel scalars {\nfor i in range(0, n) {\na = load x[i]", *lines, "}\n}"]
    body = "\n".join(vectors).replace("FORM", "0") + "\n" + "\n".join(scalars).replace("FORM", "1")
    built = Built(program(f"size n, in x: {dtype}[n], {results}", body), machine)

    ties = [] if dtype.is_bool else [near_ties(dtype)]
    x = np.concatenate([special_values(dtype), random_values(dtype, 100), *ties])
    arguments = [len(x), x, *(np.zeros((2, len(x)), target.numpy) for _, target in casts)]
    pairs = zip(built.run(arguments), in_vectors_only(built, arguments), strict=True)
    for (kind, target), (actual, expected) in zip(casts, pairs, strict=True):
        for form, ours in zip(FORMS, actual, strict=True):
            assert_same_bits(ours, expected[0], f"{kind} to {target} in {form}", [x])


@MAINLY_AVX2
def test_casts_between_narrow_dtypes_beside_a_wide_one(machine):
    """With a float64 in the loop, the vectors of the other dtypes fill part of a register."""
    narrow = [t for t in ARRAY_DTYPES if t.bits < 64]
    parameters = ["size n", "inout wide: f64[n]"]
    lines = ["axis i = n", "w = load wide[i]", "twice = add(w, w)", "store wide[i] = twice"]
    arguments = [n := 77, np.ones(n)]
    for source in narrow:
        parameters.append(f"in x_{source}: {source}[n], out y_{source}: {source}[{len(narrow)}, n]")
        arguments.append(np.resize(special_values(source), n))
        arguments.append(np.zeros((len(narrow), n), source.numpy))
        lines.append(f"a_{source} = load x_{source}[i]")
        for target in narrow:
            lines.append(f"store y_{target}[{narrow.index(source)}, i] = a_{source}")
    Built(kernel(", ".join(parameters), "\n".join(lines)), machine).check(*arguments)


@EVERY_MACHINE
def test_scalar_parameters_keep_their_dtypes(machine):
    parameters = ", ".join(f"a_{t}: {t}, out y_{t}: {t}[]" for t in ARRAY_DTYPES)
    body = "\n".join(f"store y_{t}[] = a_{t}" for t in ARRAY_DTYPES)
    numbers = [t.round(0.1) if t.is_float else t.highest for t in ARRAY_DTYPES]
    pairs = zip(numbers, (np.zeros((), t.numpy) for t in ARRAY_DTYPES), strict=True)
    results = Built(kernel(parameters, body), machine).run([a for pair in pairs for a in pair])
    assert [result.item() for result in results] == numbers
