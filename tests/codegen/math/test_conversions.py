import itertools

import numpy as np
import pytest

from loopcast.codegen import dtypes

from .harness import assert_same_bits, random_bits, run

NUMERIC = [dtype for dtype in dtypes.ARRAY_DTYPES if not dtype.is_bool]
PAIRS = [(a, b) for a, b in itertools.permutations(NUMERIC, 2) if a.is_float or b.is_float]


def operands(source):
    """Every value of a narrow dtype. For a wide one, ties of any precision and their neighbours."""
    bits = dtypes.unsigned(source.bits).numpy
    if source.bits <= 16:
        return np.arange(1 << source.bits).astype(bits).view(source.numpy)
    rng, count = np.random.default_rng(0), 10000
    values = random_bits(rng, source, count)
    if source.is_float:
        exponents = np.concatenate([rng.uniform(-152, 130, count), rng.uniform(-27, 65, count)])
        sized = rng.choice([-1, 1], 2 * count) * 2**exponents
        edges = [0.0, -0.0, np.inf, -np.inf, np.nan, 65520, 2.0**31, -(2.0**31), -(2.0**63)]
        values = np.concatenate([values, sized, edges], dtype=source.numpy)
    else:
        shifted = values >> rng.integers(0, source.bits, count).astype(source.numpy)
        edges = np.array([0, source.lowest, source.highest], source.numpy)
        values = np.concatenate([values, shifted, edges])
    cut = rng.integers(0, source.bits, len(values)).astype(bits)
    short = np.concatenate([values.view(bits), values.view(bits) >> cut << cut])
    return np.concatenate([short, short + 1, short - 1]).view(source.numpy)


@pytest.mark.parametrize("target", ["baseline", "avx2", "avx512"])
@pytest.mark.parametrize(("source", "result"), PAIRS, ids=str)
def test_conversion_gives_the_bits_of_astype(source, result, target):
    with np.errstate(all="ignore"):
        x = operands(source)
        if result.is_integer:
            whole = np.trunc(x.astype(np.float64))
            x = x[(whole >= result.lowest) & (whole < float(result.highest + 1))]
        assert_same_bits(run("convert", target, x, result=result), x.astype(result.numpy))
