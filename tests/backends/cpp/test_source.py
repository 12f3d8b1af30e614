"""The generated C++ as a text, and the instructions that it becomes."""

import itertools
import json
import re

import numpy as np
import pytest

import loopcast as lc
from loopcast.backends.cpp.library import load
from loopcast.codegen.dtypes import F32
from loopcast.codegen.ir.parser import parse
from loopcast.codegen.options import MathMode
from support.programs import SAMPLES, check_sample, kernel, outputs, sample
from support.tools import sampled
from support.values import random_values

from .harness import X86, Built, Machine, native


@pytest.mark.parametrize("name", SAMPLES)
def test_the_source_has_no_headers_and_uses_openmp_and_vectors(name):
    source = Built(sample(name), native()).source
    assert "#include" not in source
    assert "fast-math" not in source
    assert "#pragma omp parallel num_threads(" in source
    assert "#pragma omp for" in source
    assert "vector_size" in source
    assert Built(sample(name), native()).source == source


def test_the_source_shows_the_users_names_and_lines():
    source = Built(sample("softmax"), native()).source
    assert re.search(r"// softmax\.lcir:\d+: e = exp\(shifted\)", source)
    assert re.search(r"\bi64 rows, i64 columns\b|\bi64 columns\b", source)


@pytest.mark.parametrize(
    ("machine", "name"),
    sampled(itertools.product(X86, SAMPLES), lambda m, name: (m, name) == (X86[1], "softmax")),
)
def test_the_source_works_without_the_targets_flags(machine, name):
    built = Built(sample(name), machine)
    # Without F16C, clang 14 converts float16 by calling functions that libgcc does not have.
    halves = ["-mf16c"] * (name == "matmul" and machine in (X86[3], X86[4]))
    library = load(built.program, built.library(["-std=c++17", "-fopenmp", *halves]))
    sizes = {"softmax": (5, 37)}.get(name, (3, 19, 21))
    check_sample(name, sizes, lambda arguments: outputs(built.program, arguments, library))


AWKWARD_NAMES = [
    "int", "float", "class", "new", "this", "linux", "errno", "NULL", "main", "load", "store_if",
    "splat", "lanes", "half", "f32", "f32x8", "i64", "exp_f32x8", "exp_f32x16", "results",
    "arguments", "Arguments", "loopcast_call", "omp_get_thread_num", "workspace", "__LINE__",
    "_Pragma", "main_kernel", "sqrt", "bitcast", "i386", "omp", "parallel", "num_threads",
]  # fmt: skip


def test_names_that_mean_something_in_cpp_are_only_names():
    parameters = ", ".join(f"inout {name}: f32[n]" for name in AWKWARD_NAMES)
    lines = [
        f"a{k} = load {name}[i]\nb{k} = {'neg' if k else 'exp'}(a{k})\nstore {name}[i] = b{k}"
        for k, name in enumerate(AWKWARD_NAMES)
    ]
    built = Built(kernel(f"size n, {parameters}", "\n".join(["axis i = n", *lines])), native())
    built.check(19, np.zeros(19, np.float32), *[random_values(F32, 19)] * (len(lines) - 1))


def test_source_text_stays_in_comments():
    texts = [
        "ends in \\",
        "ends in \\ ",
        "??/",
        "*/ x /*",
        "a\n#error b",
        "a\r#error b",
        "é\0\u2028",
    ]
    lines = [
        f"at {json.dumps(text)}:{row} {json.dumps(text)}\nstore y[{row}] = one"
        for row, text in enumerate(texts)
    ]
    text = kernel(f"out y: i32[{len(texts)}]", "\n".join(["one = const 1", *lines]))
    built = Built(parse(text), native())
    assert all(
        line.lstrip().startswith("//") for line in built.source.split("\n") if "#err" in line
    )
    assert "a #error b" in built.source
    [y] = built.run([np.zeros(len(texts), np.int32)])
    assert y.all()


# Assembly

# The dtypes of two operands and of the result.
LOOPS = {
    "i8_f64": ("i8", "f64", "f64"),
    "f64_to_i8": ("f64", "f64", "i8"),
    "i32_f16": ("i32", "f16", "f16"),
    "u8_f32_to_i16": ("u8", "f32", "i16"),
    "f16": ("f16", "f16", "f16"),
    "bf16": ("bf16", "bf16", "bf16"),
    "bf16_f32": ("bf16", "f32", "bf16"),
}
SCALAR_FLOAT_WORK = re.compile(
    r"\b(v?(add|sub|mul|div|min|max|sqrt|u?comi|cmp\w*)s[sdh]|v?cvtt?(u?si2s|s[sdh]2)\w+)\b"
    r"|\bcall\w*\s+__(extend|trunc)\w+"
)
LANE_MOVES = re.compile(r"\bv?(pinsr[bwdq]|pextr[bwdq]|insertps|extractps)\b")


def loop(name, machine, math=MathMode.EXACT):
    """Its length leaves no tail, so that all its instructions are those of the main loop."""
    first, second, result = LOOPS[name]
    body = """axis i = 4096
        a = load x[i]
        b = load y[i]
        product = mul(a, b)
        sum = add(product, b)
        larger = gt(sum, b)
        chosen = select(larger, sum, a)
        store z[i] = chosen"""
    parameters = f"in x: {first}[4096], in y: {second}[4096], out z: {result}[4096]"
    return Built(kernel(parameters, body), machine, math).assembly()


@pytest.mark.parametrize(
    ("machine", "name"),
    sampled(
        itertools.product([m for m in X86 if m.target_name != "baseline"], LOOPS),
        lambda machine, _: machine.compiler_name == "g++",
    ),
)
def test_arithmetic_and_conversions_are_vector_instructions(machine, name):
    assembly = loop(name, machine)
    register = {"avx2": "ymm", "avx512": "zmm"}[machine.target_name]
    assert re.search(rf"vmulp[sd]\s.*%{register}", assembly)
    assert [m.group() for m in SCALAR_FLOAT_WORK.finditer(assembly)] == []
    assert LANE_MOVES.findall(assembly) == []


def test_only_the_fast_mode_contracts_products():
    machine = Machine("avx2", "g++")
    assert "vfmadd" not in loop("i8_f64", machine)
    assert "vfmadd" in loop("i8_f64", machine, MathMode.FAST)


def test_the_way_for_huge_angles_is_built_once():
    compiled, x = lc.jit(lambda x: np.sin(x) + np.sin(x / 3), backend="cpp"), np.geomspace(1, 1e300)
    source = compiled.lower(x).source
    assert len(re.findall(r"noinline\)\) inline \w+ sin_\w+_rare\(", source)) == 1
    np.testing.assert_allclose(compiled(x), np.sin(x) + np.sin(x / 3), rtol=0, atol=1e-15)
