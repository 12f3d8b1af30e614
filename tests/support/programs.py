"""IR text for tests, and the four sample programs with NumPy's answers to them."""

import functools
from pathlib import Path

import numpy as np

from loopcast.backends.reference.interpreter import interpret
from loopcast.codegen.dtypes import F16, F32
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.parser import parse
from support.values import random_values


def program(parameters, body, stage="logical"):
    return f"loopcast 1 {stage}\nprogram main({parameters}) {{\n{body}\n}}\n"


def kernel(parameters, body, stage="logical"):
    return program(parameters, f"kernel main {{\n{body}\n}}", stage)


def completed(lowered, arguments, threads=1):
    """The arguments, and after them those that passes have added. The workspace is dirty."""
    arguments = [*arguments, *[threads] * (lowered.threads is not None)]
    if lowered.workspace is not None:
        size = lowered.workspace.count.evaluate(
            dict(zip(lowered.all_params, arguments, strict=False)).get
        )
        arguments.append(np.full(size, 0xFF, np.uint8))
    return arguments


def outputs(lowered, arguments, executable=None, threads=1):
    """Run a program, by default in the interpreter. Gives copies of the buffers that it writes."""
    written = [isinstance(p, ir.Buffer) and p.role is not ir.Role.IN for p in lowered.params]
    arguments = [a.copy() if w else a for a, w in zip(arguments, written, strict=True)]
    (executable or functools.partial(interpret, lowered))(completed(lowered, arguments, threads))
    return [a for a, w in zip(arguments, written, strict=True) if w]


@functools.cache
def sample(name):
    path = Path(__file__).parents[1] / "programs" / f"{name}.lcir"
    return parse(path.read_text(), path.name)


def _softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    return e / e.sum(-1, keepdims=True)


# Each of these gives the arguments, the answer, and the tolerances of the comparison.


def _softmax_case(rows, columns):
    x = random_values(F32, (rows, columns))
    return [x, np.zeros_like(x)], _softmax(x.astype(np.float64)), {"rtol": 2e-6}


def _matmul_case(m, n, k):
    # Multiples of 1/8 sum exactly in float32, in any order.
    shapes = [(m, k), (k, n), n]
    a, b, bias = (np.round(random_values(F16, s, seed) * 8) / 8 for seed, s in enumerate(shapes))
    answer = np.maximum(a.astype(np.float64) @ b + bias, 0).astype(np.float16)
    return [a, b, bias, np.ones((m, n), np.float16)], answer, {"rtol": 0}


def _attention_case(heads, queries, keys):
    shapes = [(heads, queries, 24), (heads, keys, 24), (heads, keys, 40)]
    q, k, v = (random_values(F32, shape, seed) / 2 for seed, shape in enumerate(shapes))
    scores = 0.2 * q.astype(np.float64) @ k.mT
    answer = _softmax(np.where(np.tri(queries, keys, dtype=bool), scores, -np.inf)) @ v
    # Each result is a mean of values of about 1, so its error is absolute.
    return [0.2, q, k, v, np.zeros(answer.shape, np.float32)], answer, {"rtol": 0, "atol": 2e-6}


def _mandelbrot_case(height, width, limit):
    im, re = np.linspace(-1, 1, height, dtype="f4"), np.linspace(-2, 1, width, dtype="f4")
    x = y = np.zeros((height, width), np.float32)
    live, steps = np.ones(x.shape, bool), np.zeros(x.shape, np.int32)
    with np.errstate(all="ignore"):
        for _ in range(limit):
            steps += live
            live &= x * x + y * y <= 4
            x, y = x * x - y * y + re, 2 * (x * y) + im[:, None]
    return [im, re, np.full_like(steps, -1)], steps, {"rtol": 0}


_CASES = {
    "softmax": _softmax_case,
    "matmul": _matmul_case,
    "attention": _attention_case,
    "mandelbrot": _mandelbrot_case,
}
SAMPLES = tuple(_CASES)
RAGGED_SIZES = {
    "softmax": [(1, 1), (5, 37), (3, 64), (7, 2500), (0, 3), (3, 0)],
    "matmul": [(1, 1, 1), (70, 65, 33), (3, 130, 100), (4, 5, 0), (0, 5, 2)],
    "attention": [(1, 1, 1), (2, 70, 131), (1, 33, 17)],
    "mandelbrot": [(5, 33, 20), (2, 1100, 7), (2, 3, 0)],
}


def check_sample(name, sizes, run):
    """`run` takes the arguments and gives the outputs. Returns the one output."""
    arguments, answer, tolerances = _CASES[name](*sizes)
    [actual] = run([*sizes, *arguments])
    np.testing.assert_allclose(actual, answer, **tolerances, err_msg=f"{name} at {sizes}")
    return actual
