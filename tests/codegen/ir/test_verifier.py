"""One program that breaks each rule. Lines are separated by ` | `."""

import dataclasses
import re

import pytest

from loopcast.codegen.errors import VerifyError
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.parser import parse
from loopcast.codegen.ir.verifier import verify
from loopcast.codegen.pipeline import Pass, run_passes
from support.programs import kernel, program

PARAMETERS = "size n, f: f32, d: f64, k: i32, t: bool, in x: f32[8], out y: f32[8]"
VECTORS = "axis i = 8 | axis j = 8 | a = load x[i] | b = load x[j] | p = lt(a, f) | "


def parsed(body, stage):
    return parse(kernel(PARAMETERS, (VECTORS + body).replace(" | ", "\n"), stage))


ALWAYS = {
    "r = load x[i, j]": "x takes 1 indices",
    "r = load x[f]": "an index must be an integer",
    "r: f64 = load x[i]": "the result must be f32",
    "matrix zero(0)": "this op belongs inside `matrices`",
    "matrices { | matrices { | } | }": "the matrix registers are in use",
    "matrices { | matrix invert(0) | }": "a matrix cannot invert",
    "matrices { | matrix zero(8) | }": "zero takes 1 different registers",
    "matrices { | matrix dot_i8(0, 1, 1) | }": "dot_i8 takes 3 different registers",
    "matrices { | matrix load(0) x[i] stride 1 | }": "a matrix's address has an axis",
    "matrices { | temp s: f32[2, 2] | matrix load(0) s[0] stride 1 | }": "s is not flat",
    "matrices { | matrix store(0) x[0] stride 1 | }": "x is read-only",
    "store x[i] = a": "x is read-only",
    "store y[0] = a": "lanes store to one address",
    "store y[0] = f if p": "lanes store to one address",
    "if p { | store y[0] = f | }": "lanes store to one address",
    "temp s: float[8]": "a buffer cannot hold float",
    "check n in n axis 0": "this op belongs outside kernels",
    "kernel inner { | }": "this op belongs outside kernels",
    "r: f32{i} = const 1": "the result's axes are not those of the operands",
    "r: f32{j} = neg(a)": "the result's axes are not those of the operands",
    "r: f32 = index n": "an index is an integer",
    "r: i8 = nonnegative n": "the result must be bool",
    "r: f64 = neg(a)": "the result must be f32",
    "r: i8 = lt(a, a)": "a comparison gives a bool",
    "r = add<f32>(a, a)": "add takes 2 operands",
    "r = and<f32, f32>(a, a)": "and takes no floats",
    "r = sqrt<i32>(k)": "sqrt takes floats",
    "r: i16 = bitcast(a)": "a bitcast keeps the width",
    "r: f32{j} = broadcast(a)": "the result's axes are not those of the operands",
    "r = shuffle(a, a) over i [0, 1]": "the lanes do not fit",
    "r = shuffle(a, a) over i [0, 1, 2, 3, 4, 5, 6, 16]": "the lanes do not fit",
    "r = extract(a) over i [8]": "there is no such lane",
    "r: f32 = call nothing(a)": "nothing is not defined",
    "r = scan argmax(a) over i": "cannot scan with argmax",
    "r = reduce sub(a) over i": "cannot reduce with sub",
    "r = reduce argmax(a) over i": "argmax takes 2 operands",
    "if p { | r = reduce add(a) over i | }": "lanes that have diverged are combined",
    "if p { | r = scan add(a) over i | }": "lanes that have diverged are combined",
    "if p { | r = contract(a, a, f) over i | }": "lanes that have diverged are combined",
    "r = for s in range(0, n) carry(c = f) { | }": "1 values are needed, not 0",
    "r = for s in range(0, n) carry(c = f) { | yield a | }": "a yielded value has an extra axis",
    "r: f32{} = for s in range(0, n) carry(c = a) { | yield c | }": "an initial value has an extra",
    "r = if t { | yield f | }": "1 values are needed, not 0",
    "while { | }": "a while carries its condition",
    "q, r = while carry(go = p, c = f) { | yield go, c | }": "a result lacks an axis",
    "for s in range(0, i) { | }": "a loop bound has an axis",
    "for s in range(0, 8, n) { | }": "a step must be positive",
    "for s, i in tiles(0, n) { | for u, i in tiles(0, n) { | } | }": "the axis is tiled twice",
    "par s in range(0, n) { | }": "a kernel with a par holds only axes and then that par",
}
UNIFIED = {
    "r = const 1": "a weak dtype is left",
    "r = mul<f64, f64>(k, f)": "mixed dtypes: an operand is i32 where f64 is needed",
    "r = mul<i32, f32>(k, f)": "mixed dtypes: an operand is i32 where f32 is needed",
    "r = lt<f32, f64>(f, d)": "mixed dtypes: an operand is f32 where f64 is needed",
    "r = select<bool, f32, f32>(k, a, a)": "mixed dtypes: an operand is i32 where bool is needed",
    "r = load x[k]": "mixed dtypes: an index is i32 where i64 is needed",
    "r = load x[i] if k": "mixed dtypes: the mask is i32 where bool is needed",
    "store y[i] = d": "mixed dtypes: the stored value is f64 where f32 is needed",
    "r: f64 = reduce add(a) over i": "mixed dtypes: an operand is f32 where f64 is needed",
    "r: f64 = scan add(a) over i": "mixed dtypes: the operand is f32 where f64 is needed",
    "r = contract<f32>(a, k, f) over i": "mixed dtypes: an operand is i32 where f32 is needed",
    "r = contract(a, a, d) over i": "mixed dtypes: the accumulator is f64 where f32 is needed",
    "r: f64 = for s in range(0, n) carry(c = f) { | yield c | }": "dtypes: an initial value is f32",
    "r = for s in range(0, n) carry(c = f) { | yield d | }": "dtypes: a yielded value is f64",
    "if k { | }": "mixed dtypes: the condition is i32 where bool is needed",
}
BLOCKED = {
    "axis w = n": "axis w has no constant width",
    "axis w = ?": "axis w has no constant width",
}
VECTOR = {
    "r = add(a, b)": "a value has more than one axis",
    "if p { | }": "lanes diverge",
    "for s, i in tiles(0, n) { | }": "a loop has a tail",
}


@pytest.mark.parametrize("body", ALWAYS)
def test_rules_of_every_stage(body):
    with pytest.raises(VerifyError, match=re.escape(ALWAYS[body])):
        verify(parsed(body, "logical"))


@pytest.mark.parametrize(
    ("stage", "body", "rule"),
    [
        pytest.param(stage, body, rule, id=body)
        for stage, rules in zip(list(ir.Stage)[1:], (UNIFIED, BLOCKED, VECTOR), strict=True)
        for body, rule in rules.items()
    ],
)
def test_rules_that_a_stage_adds(stage, body, rule):
    broken = parsed(body, "logical")
    verify(broken, ir.Stage(stage - 1))
    with pytest.raises(VerifyError, match=re.escape(rule)):
        verify(broken, stage)


@pytest.mark.parametrize("body", ["a = neg(f)", "store y[0] = f", "axis i = n"])
def test_the_host_does_no_arithmetic(body):
    with pytest.raises(VerifyError, match="this op belongs inside a kernel"):
        verify(parse(program(PARAMETERS, body)))


def test_a_function_yields_one_value_and_takes_its_own_dtypes():
    def with_function(body, argument):
        text = kernel(PARAMETERS, f"r: f32 = call g({argument})", "unified")
        return parse(text.replace("program", f"function g (v: f32) {{\n{body}\n}}\nprogram"))

    verify(with_function("yield v", "f"))
    with pytest.raises(VerifyError, match="g must yield one value"):
        verify(with_function("yield v, v", "f"))
    with pytest.raises(VerifyError, match="an argument is f64 where f32 is needed"):
        verify(with_function("yield v", "d"))


def edited(original, edit):
    """The parser refuses these mistakes itself, but a pass can make them."""
    [only] = original.kernels
    return dataclasses.replace(original, body=ir.Block((ir.Kernel("k", edit(only.body.ops)),)))


@pytest.mark.parametrize(
    ("edit", "rule"),
    [
        (lambda ops: ir.Block(ops[::-1]), "a is not in scope"),
        (lambda ops: ir.Block(ops + ops), "a is defined twice"),
    ],
)
@pytest.mark.parametrize("is_thorough", [True, False])
def test_a_pass_that_breaks_scoping_is_named(edit, rule, is_thorough, monkeypatch):
    monkeypatch.setattr("loopcast.codegen.pipeline.verifies_every_pass", is_thorough)
    original = parse(kernel(PARAMETERS, "a = neg(f)\nstore y[0] = a"))
    with pytest.raises(VerifyError, match=f"after careless: invalid logical IR: {rule}"):
        run_passes(
            original, [Pass("careless", lambda p: edited(p, edit)), Pass("idle", lambda p: p)]
        )


def test_a_yielded_value_must_be_in_scope():
    original = parse(kernel(PARAMETERS, "a = neg(f)\nr = if t {\nyield a\n} else {\nyield f\n}"))
    with pytest.raises(VerifyError, match="a is not in scope"):
        verify(edited(original, lambda ops: ir.Block(ops[1:])))


def test_an_error_shows_the_op_and_the_users_line():
    with pytest.raises(VerifyError) as caught:
        verify(parsed('at "f.py":3 "y = k * f" | r = mul(k, f)', "unified"))
    assert re.fullmatch(r"f\.py:3: .* in `r: f32 = mul.*\(k, f\)`\n +y = k \* f", str(caught.value))
