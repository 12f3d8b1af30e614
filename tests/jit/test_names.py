"""Names, docstrings and file names never change what the generated code means."""

import linecache
import sys
import types

import numpy as np
import pytest

import loopcast as lc
from support.tools import sampled

NAMES = """
    double int float bool auto new this template namespace std main errno linux unix NULL NAN asm
    tl triton torch np libdevice range min max len exp fma select load store index cast mask grid
    threads workspace results arguments Arguments loopcast_call kernel program i j n t1 out table
    f32 i64 lanes bitcast _ __ _Pragma __LINE__ x_ größe grosse 变量 ω define
    ret entry memcpy num_warps
""".split()  # noqa: SIM905
TEXTS = [
    "a\nb",
    "ends in \\",
    '"""',
    "*/ #error ??/",
    "\r\0\u2028\x0c",
    "{x} %s $(x)",
    "",
    "9",
    "\udc80",
]
BACKENDS = ["cpp", "llvm", "triton-interpret"]


def defined(name, parameters, text):
    """Its parameters and locals have these names, and the text is wherever else text can be."""
    total = " + ".join(f"{number} * {p}" for number, p in enumerate(parameters, 1))
    first, second, *_ = parameters
    lines = [
        f"def f({', '.join(parameters)}):\n",
        f"    {first} = {total}\n",
        f"    {second} = {first}[{second}.argmax()] - {first}.sum()\n",
        f"    return {first} * {second}, {second}\n",
    ]
    file, scope = f"/nowhere/{text.replace(chr(0), '')}", {}
    exec(compile("".join(lines), file, "exec"), scope)
    linecache.cache[file] = 0, None, [f"{line[:-1]}  # {text}\n" for line in lines], file
    function = scope["f"]
    function.__name__, function.__doc__ = name, text
    return function


def arrays(count):
    return [np.arange(5.0) * (-1) ** number + number for number in range(count)]


@pytest.mark.parametrize("backend", BACKENDS)
def test_names_of_arrays_and_scalars(backend, agrees):
    compiled = lc.jit(defined("f", NAMES, ""), backend=backend)
    agrees(compiled, *arrays(len(NAMES)))
    for step in (1, 2):
        agrees(compiled, *arrays(2), *(n * step for n in range(2, len(NAMES))))


@pytest.mark.parametrize(
    ("number", "backend"),
    sampled(
        [(number, backend) for number in range(len(NAMES)) for backend in BACKENDS],
        lambda number, backend: (
            (NAMES[number], backend) in (("double", "cpp"), ("tl", BACKENDS[2]))
        ),
    ),
)
def test_the_name_of_the_function(number, backend, agrees):
    agrees(defined(NAMES[number], ["x", NAMES[number]], ""), *arrays(2), backend=backend)


@pytest.mark.parametrize(
    ("number", "backend"),
    sampled([(n, backend) for n in range(len(TEXTS)) for backend in BACKENDS], lambda n, _: n < 2),
)
def test_text_stays_text(number, backend, agrees):
    text = TEXTS[number]
    inner = defined(text, ["x", "y"], text)

    def function(given):
        return inner(given[text], given["other"])

    function.__name__ = text
    agrees(function, dict(zip((text, "other"), arrays(2), strict=True)), backend=backend)


def test_a_module_named_as_one_of_pythons_is_followed(monkeypatch, agrees):
    wave = types.ModuleType("wave")
    wave.__file__ = "/nowhere/wave.py"
    exec("def step(x): return x * SPEED", vars(wave))
    monkeypatch.setitem(sys.modules, "wave", wave)
    compiled = [lc.jit(f, backend="reference") for f in (wave.step, lambda x: wave.step(x))]
    for wave.SPEED in (1.0, 2.0):
        for function in compiled:
            agrees(function, np.ones(2))
