"""Every reducer and scan on every dtype, along rows, down columns and over everything."""

import numpy as np

from loopcast.codegen.dtypes import ARRAY_DTYPES, BOOL, F16, F32, I8, I64
from loopcast.codegen.ir.reducers import POSITIONAL, SIMPLE
from support.programs import kernel, program
from support.values import assert_same_bits, random_values, unsigned_zeros

from .harness import EVERY_MACHINE, Built, across_machines

SHAPES = [(1, 1), (5, 3), (6, 67), (70, 9), (5, 300)]
PARAMETERS = "size m, size n, in x: {0}[m, n]"
HEAD = "kernel k {\naxis i = m\naxis j = n\na = load x[i, j]\n"


def exact_in_any_order(dtype, shape):
    """Floats whose sums and products need no rounding, with a NaN or an infinity in some rows."""
    rng = np.random.default_rng(shape)
    if dtype.is_bool:
        return rng.random(shape) < rng.choice([0, 0.02, 0.5, 0.98, 1], (shape[0], 1))
    if dtype.is_integer:
        # Odd, so that products do not end at 0. Few, so that extremes tie.
        return rng.choice(random_values(dtype, 12) | 1, shape)
    x = rng.choice([-1, 1, 2, -0.5], shape, p=[0.47, 0.47, 0.03, 0.03])
    for row, special in zip(x[1:], [np.nan, np.inf, -np.inf], strict=False):
        row[rng.permutation(len(row))[:2]] = special
    return x.astype(dtype.numpy)


def check(built, names, arguments):
    for name, pair in zip(names, built.both(*arguments), strict=True):
        # A zero sum takes its sign from the grouping.
        assert_same_bits(*map(unsigned_zeros, pair), f"{name} at {arguments[:2]}")


@across_machines("dtype", ARRAY_DTYPES, default=(I8, F32), each=2)
def test_reducers(machine, dtype):
    simple = [r for r in SIMPLE if not (dtype.is_float and r in ("and", "or"))]
    ways = {"rows": ("j", "i", "j"), "columns": ("i", "j", "i"), "all": ("i, j", "0", "n * i + j")}
    parameters, kernels = [PARAMETERS.format(dtype)], []
    for way, (over, kept, place) in ways.items():
        parameters.append(f"out {way}: {dtype}[8, m + n], out {way}_at: i64[2, m + n]")
        lines = [f"place = index {place}"]
        for row, reducer in enumerate([*POSITIONAL, *simple]):
            if reducer in POSITIONAL:
                lines.append(f"r{row}, at{row} = reduce {reducer}(a, place) over {over}")
                lines.append(f"store {way}_at[{row}, {kept}] = at{row}")
            else:
                lines.append(f"r{row} = reduce {reducer}(a) over {over}")
            lines.append(f"store {way}[{row}, {kept}] = r{row}")
        kernels.append(HEAD + "\n".join(lines) + "\n}")
    built = Built(program(", ".join(parameters), "\n".join(kernels)), machine, guarded=True)
    names = [way + suffix for way in ways for suffix in ("", "_at")]
    for m, n in [*SHAPES, (1, 200), (3, 0)]:
        blank = [np.zeros((8, m + n), dtype.numpy), np.zeros((2, m + n), np.int64)]
        check(built, names, [m, n, exact_in_any_order(dtype, (m, n)), *blank * 3])


@across_machines("dtype", ARRAY_DTYPES, default=(BOOL, I64, F16), each=2)
def test_scans(machine, dtype):
    scans = [(reducer, axis) for reducer in ("add", "mul", "max", "min") for axis in "ij"]
    names = [f"{reducer}_{axis}" for reducer, axis in scans]
    parameters = [PARAMETERS.format(dtype), *(f"out {name}: {dtype}[m, n]" for name in names)]
    kernels = [
        f"{HEAD}r = scan {reducer}(a) over {axis}\nstore {reducer}_{axis}[i, j] = r\n}}"
        for reducer, axis in scans
    ]
    built = Built(program(", ".join(parameters), "\n".join(kernels)), machine, guarded=True)
    for shape in SHAPES:
        x = exact_in_any_order(dtype, shape)
        check(built, names, [*shape, x, *[np.zeros_like(x)] * len(names)])


@EVERY_MACHINE
def test_a_long_sum_is_as_accurate_as_a_pairwise_one(machine):
    body = "axis i = n\na = load x[i]\ns = reduce add(a) over i\nstore y[] = s"
    built = Built(kernel("size n, in x: f32[n], out y: f32[]", body), machine)
    x = np.abs(random_values(F32, 1_000_003))
    [total] = built.run([len(x), x, np.zeros((), np.float32)])
    np.testing.assert_allclose(total, x.sum(dtype=np.float64), rtol=4 * np.finfo(np.float32).eps)
