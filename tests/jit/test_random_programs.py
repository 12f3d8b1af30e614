"""Random programs of views, updates and reductions, on integers so that results are exact."""

import random

import numpy as np
import pytest

import loopcast as lc

DTYPES = ["int8", "uint8", "int16", "int32", "int64"]
SHAPES = ["n, m", "n, m", "m, n", "m", "n, 1", "k, n, m", "n", "m, m", ""]
SIZES = [1, 2, 3, 5, 16, 17, 33, 64, 70, 131]
SLICES = [":", ":", ":", "1:", ":-1", "::2", "::-1", "1:-1", "2:5", "0", "-1", "None", "-2::-3"]


def arguments(specs, sizes, seed):
    rng, arrays = np.random.default_rng(seed), []
    for shape, dtype, layout in specs:
        shape = eval(f"[{shape}]", dict(sizes))
        padded = [2 * size for size in shape] if layout == "stepped" else shape
        array = rng.integers(-99, 99, padded).astype(dtype, order="F" if layout == "F" else "C")
        step = {"stepped": 2, "reversed": -1}.get(layout, 1)
        arrays.append(np.asarray(array)[(*[slice(None, None, step)] * len(shape), ...)])
    return arrays


def statement(rng, scope, name):
    def pick():
        names = list(scope)
        return rng.choice(names[-3:] if rng.random() < 0.6 else names)

    def view(x):
        return f"{x}[{', '.join([*rng.choices(SLICES, k=np.ndim(scope[x])), '...'])}]"

    a, b, c = pick(), pick(), pick()
    rank = np.ndim(scope[a])
    axis = rng.randrange(max(rank, 1))
    axes = rng.choice([None, axis, -1, tuple(rng.sample(range(rank), rng.randint(0, rank)))])
    keep, operator = rng.random() < 0.6, rng.choice("+-*^+-")
    reduction = rng.choice(["sum", "sum", "max", "min", "prod", "any", "all"])
    values = [
        *[f"{a} {operator} {b}"] * 5,
        f"{view(a)} {operator} {view(a)}",
        f"{a} // 3 % 7",
        f"np.where({a} > {b}, {c}, 3)",
        f"{a}.astype('{rng.choice(DTYPES)}')",
        *[view(a)] * 2,
        f"{a}.transpose({rng.sample(range(rank), rank)})",
        f"{a}.reshape({rng.choice(['-1', '-1, 1', '2, -1', f'{a}.shape[::-1]'])})",
        *[f"{a}.{reduction}(axis={axes}, keepdims={keep})"] * 3,
        f"{a} - {a}.{reduction}(axis={axes}, keepdims=True)",
        f"{a}.{rng.choice(['argmax', 'argmin'])}(axis={rng.choice([None, axis])}, keepdims={keep})",
        f"np.cumsum({a}, axis={rng.choice([None, axis])})",
        f"np.concatenate([{view(a)}, {b}, {a}], axis={axis})",
        f"np.concatenate([{a} + 1, {a}], axis={axis})",
        f"np.stack([{a}, {b}], axis={axis})",
        f"np.take({a}, {b}.astype('int64') % {a}.shape[{axis}] - 1, axis={axis})",
        f"{a}[np.arange({a}.shape[0]), {b} % 2]",
        f"np.zeros_like({a})",
        f"{a} @ {b}",
    ]
    updates = [
        f"{view(a)} = {b}",
        f"{view(a)} = {view(b)}",
        f"{view(a)} {operator}= {view(a)}",
        f"{a} {operator}= {b}",
        f"{a}[...] = {a} {operator} {b}",
        f"{a}[{a} > {b}] = 7",
    ]
    return rng.choice(updates) if rng.random() < 0.25 else f"{name} = {rng.choice(values)}"


def program(rng, arrays):
    scope, lines = {f"x{number}": array for number, array in enumerate(arrays)}, []
    head, length = f"def f({', '.join(scope)}):", rng.randint(3, 10)
    while len(lines) < length:
        line, trial = statement(rng, scope, f"v{len(lines)}"), dict(scope)
        try:
            exec(line, {"np": np}, trial)
        except (ValueError, IndexError, TypeError, OverflowError):
            continue
        results = trial.values()
        if all(v.size < 300_000 and v.ndim < 6 and v.dtype.kind != "f" for v in results):
            scope = trial
            lines.append(line)
    returned = ", ".join([*list(scope)[-2:], rng.choice(list(scope))])
    return "\n    ".join([head, *lines, f"return {returned}"])


def check(seed, backend):
    rng = random.Random(seed)
    layouts = ["C", "C", "C", "F", "stepped", "reversed"]
    specs = [(rng.choice(SHAPES), rng.choice(DTYPES), rng.choice(layouts)) for _ in range(3)]
    calls = [
        {name: rng.choice(SIZES[: 4 if name == "k" else None]) for name in "nmk"} for _ in "123"
    ]
    source, scope = program(rng, arguments(specs, calls[0], seed)), {"np": np}
    exec(source, scope)
    compiled = lc.jit(scope["f"], backend=backend)
    for sizes in calls:
        ours, theirs = arguments(specs, sizes, seed), arguments(specs, sizes, seed)
        message = f"{source}\n{specs} {sizes}"
        try:
            expected = scope["f"](*theirs)
        except (ValueError, IndexError):
            with pytest.raises((ValueError, IndexError)):
                compiled(*ours)
            continue
        except (MemoryError, OverflowError):
            continue  # NumPy refuses to assign a scalar that does not fit, where an array wraps
        for got, want in zip((*compiled(*ours), *ours), (*expected, *theirs), strict=True):
            assert type(got) is type(want), message
            np.testing.assert_array_equal(got, want, message, strict=True)


def seeds(sample, count):
    marks = (() if seed < sample else pytest.mark.exhaustive for seed in range(count))
    return [pytest.param(seed, marks=mark) for seed, mark in enumerate(marks)]


pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("seed", seeds(150, 1000))
def test_reference(seed):
    check(seed, "reference")


@pytest.mark.parametrize("seed", seeds(25, 250))
def test_cpp(seed):
    check(10_000 + seed, "cpp")


@pytest.mark.parametrize("seed", seeds(8, 100))
def test_llvm(seed):
    check(30_000 + seed, "llvm")


@pytest.mark.parametrize("seed", seeds(8, 60))
def test_triton_interpreter(seed):
    check(20_000 + seed, "triton-interpret")
