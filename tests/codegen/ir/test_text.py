"""The IR's text: it prints and parses back, and a mistake in it is reported at its line."""

import itertools
import random
import re
from pathlib import Path

import numpy as np
import pytest

from loopcast.codegen.dtypes import F32, F64
from loopcast.codegen.errors import LoopcastError, ParseError, Position
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.parser import parse
from loopcast.codegen.ir.printer import print_program
from loopcast.codegen.ir.verifier import verify
from loopcast.codegen.promotion import Policy
from support.pipelines import sample_stages
from support.programs import SAMPLES, kernel, outputs, program, sample


def positions(parsed):
    blocks = [*(function.body for function in parsed.functions), parsed.body]
    return [op.position for block in blocks for op in block.walk()]


@pytest.mark.parametrize(("name", "pipeline"), list(itertools.product(SAMPLES, ["avx2", "gpu"])))
@pytest.mark.one_in(3)
def test_every_stage_parses_back(name, pipeline):
    for stage, before in sample_stages(name, pipeline):
        text = print_program(before)
        after = parse(text)
        verify(after)
        assert print_program(after) == text, stage
        for old, new in zip(positions(before), positions(after), strict=True):
            assert old in (None, new), stage


def test_ops_stand_at_their_own_line_until_one_is_stated():
    body = 'a = const 1\nat "f.py":7 "y = \\"x\\""\nb = const 2\nc = const 3\nat ?\nd = const 4'
    stated = Position("f.py", 7, 'y = "x"')
    found = positions(parse(kernel("", body), "k.lcir"))[1:]
    assert found == [Position("k.lcir", 4, "a = const 1"), stated, stated, None]


@pytest.mark.parametrize(
    "constant",
    [
        "f32 = const -0.0",
        "f64 = const 5e-324",
        "f64 = const -inf",
        "f16 = const nan",
        "u64 = const 18446744073709551615",
        "i8 = const -128",
        "bool = const true",
    ],
)
def test_constants_keep_their_text(constant):
    assert f"a: {constant}\n" in print_program(parse(kernel("", f"a: {constant}")))


@pytest.mark.parametrize(("policy", "dtype"), [(Policy.NUMPY, F64), (Policy.TORCH, F32)])
def test_a_printed_signature_outlives_its_policy(policy, dtype):
    text = print_program(parse(kernel("a: i32, b: f32", "c = mul(a, b)"), policy=policy))
    [op] = parse(text, policy=Policy.STRICT).kernels[0].body.ops
    assert op.signature == (dtype, dtype)


def test_any_name_prints_as_one_that_parses():
    hints = ["for", "a b", "a_b", "a b", "größe", "数", "1st", "", "t1", "min"]
    params = tuple(ir.Value(F32, name=hint) for hint in hints)
    assert len(parse(print_program(ir.Program("<lambda>", params, ir.Block(())))).params) == 10


BAD_LINES = {
    "a = add(s, missing)": "'missing' is not defined",
    "s = const 1": "'s' is already defined",
    "a, for = const 1": "2 names for 1 results",
    "a = frobnicate(s)": "unknown operation 'frobnicate'",
    "a = add(s)": "expected 2 operands, found 1",
    "a = add(s s)": "expected ',' or ')', found 's'",
    "a = add(s, x)": "'x' is not of the kind needed here",
    "a = and(s, s)": "and is not defined for float32 and float32",
    "a: f128 = const 1": "expected a dtype",
    "a: i32 = const 1.5": "1.5 is not an integer",
    "a = cast(s)": "the result of cast needs a type",
    "a = index n // 0": "a divisor must be positive",
    "a = index min(n)": "wrong number of arguments: 1",
    "a = const 1 2": "expected the end of the line, found '2'",
    "a = const $": "expected a number, found '$'",
    "a = const ²": "expected a number, found '²'",
    f"a: f64 = const {'9' * 350}": "too large",
    "axis for = 3": "'for' is a keyword",
    "temp t: f32[n, n] strides [1]": "2 dimensions need as many strides",
    "else": "expected a statement",
    'at "\\q":1 ""': "malformed string",
    "a = index " + "(" * 2000: "nested too deeply",
}


@pytest.mark.parametrize("line", BAD_LINES, ids=lambda line: line[:30])
def test_a_bad_line_is_named(line):
    with pytest.raises(LoopcastError, match=re.escape(BAD_LINES[line])) as caught:
        parse(kernel("size n, s: f32, in x: f32[n]", line), "k.lcir")
    assert caught.value.position == Position("k.lcir", 4, line)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected 'loopcast', found the end of the text"),
        ("loopcast 2 logical", "this is IR version 2"),
        ("loopcast 1 cooked", "expected a stage"),
        (program("size n in [3, 1]", ""), "bounds are written"),
        (program("size n in [0.5, 1]", ""), "bounds are written"),
        (program("a", ""), "expected ':' and a type"),
        (program("", "") + "more", "expected the end of the text"),
        (program("", "kernel k {"), "found the end of the text"),
    ],
)
def test_a_bad_outline_is_refused(text, message):
    with pytest.raises(ParseError, match=message):
        parse(text)


@pytest.mark.parametrize("name", SAMPLES)
def test_damaged_text_raises_only_our_errors(name):
    words = re.findall(r"\w+|\s+|.", print_program(sample(name), positions=False))
    places = [place for place, word in enumerate(words) if not word.isspace()]
    rng, refused = random.Random(0), 0
    for _ in range(250):
        damaged = list(words)
        damaged[rng.choice(places)] = rng.choice(["", words[rng.choice(places)]])
        try:
            verify(parse("".join(damaged)))
        except LoopcastError:
            refused += 1
    assert refused > 125


def test_the_example_in_the_manual_runs():
    manual = (Path(__file__).parents[3] / "docs/reference/ir.md").read_text()
    [text] = re.findall(r"```\n(loopcast 1 .*?)```", manual, re.DOTALL)
    example = parse(text)
    verify(example)
    x, scale = np.arange(6, dtype=np.int8).reshape(2, 3), np.float32([1, 0.5, 2])
    [y] = outputs(example, [2, 3, x, scale, np.zeros(2, np.float32)])
    np.testing.assert_array_equal(y, (x * scale).sum(1))


_KERNEL_FORMS = [
    "store y[0] add= a",
    "store y[0] max= a if positive",
    "store y[0] any= a",
    "axis lane = 4 fixed",
    "wide: i32 = load bytes[4]",
    "total: i32{i} = dot_i16(a, a, a)",
    "total: i32{i} = dot_u8_i8(a, a, a)",
    "total: f32{i} = dot_bf16(bits, bits, bits)",
    "matrices {\nmatrix zero(0)\nmatrix load(7) bytes[n] stride 64\nmatrix dot_i8(0, 1, 7)\n}",
    "matrices {\nmatrix store(0) y[0] stride 2 * n\n}",
]
_HOST_FORMS = [
    "check n in 4",
    'check n in 4 else "too long"',
    "check n in 4 axis 1",
    "if flag {\ncheck n in 4\n} else {\ncheck n in 5\n}",
    "last: bool = while carry(going = flag) {\nagain: bool = load flags[1]\nyield again\n}",
]


@pytest.mark.parametrize("form", _KERNEL_FORMS + _HOST_FORMS)
def test_the_rarer_forms_print_as_they_are_written(form):
    parameters = "size n, in x: i32[n], in flags: bool[2], inout y: i32[n]"
    if form in _HOST_FORMS:
        source = program(parameters, f"flag = load flags[0]\n{form}")
    else:
        start = "axis i = n\ntemp bytes: i8[8]\na = load x[i]\npositive = gt(a, a)"
        source = kernel(parameters, f"{start}\nbits: f32{{i}} = bitcast(a)\n{form}")
    verify(parsed := parse(source))
    text = print_program(parsed, positions=False)
    assert f"\n{form}\n" in re.sub(r"\n +", "\n", text)
    assert print_program(parse(text), positions=False) == text


_WITH_EFFECTS = """\
loopcast 1 logical

program main(
  size n,
  address: i64,
  x: f64,
  pool p: f64*,
  temp pool q: i8*,
) {
  is_ready: bool = grow q to 2 * n
  kernel main {
    has_room: bool = grow p to n + 1
    if has_room {
      a: f64 = foreign address(x, address) on p, q
      b: i32 = foreign address()
      store p[n] = a
    } else {
      leave
    }
  }
}
"""


def test_pools_and_effects_print_as_they_are_written():
    verify(parsed := parse(_WITH_EFFECTS))
    assert [pool.name for pool in parsed.pools] == ["q"]
    assert print_program(parsed, positions=False) == _WITH_EFFECTS
