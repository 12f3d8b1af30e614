"""Derives the polynomials and constants of the vector math.

python tests/codegen/math/fit.py > codegen/math/coefficients.py
"""

from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from numpy.polynomial.chebyshev import chebvander
from numpy.polynomial.polynomial import polyval

mp.mp.prec = 200
PRECISIONS = {"F32": 24, "F64": 53}
GRID_POINTS = 400


class Fit(NamedTuple):
    """The polynomial P for which `weight * |P - function|` has the least maximum."""

    name: str
    formula: str
    function: Callable
    weight: Callable
    low: float
    high: float
    terms: dict[str, int]


def per_ulp(value):
    """Weighs an absolute error by the spacing of the floats near a value, not by the value."""
    return 1 / mp.ldexp(1, mp.frexp(value)[1])


FITS = [
    Fit(
        "EXP",
        "exp(t) = 1 + t P(t)",
        lambda t: mp.hyp1f1(1, 2, t),
        lambda t: t * per_ulp(mp.exp(t)),
        -0.3467,
        0.3467,
        {"F32": 5, "F64": 11},
    ),
    Fit(
        "EXP2",
        "2**t = 1 + t P(t)",
        lambda t: mp.ln2 * mp.hyp1f1(1, 2, t * mp.ln2),
        lambda t: t * per_ulp(2**t),
        -0.5,
        0.5,
        {"F32": 5, "F64": 11},
    ),
]


def lawson(basis, values):
    """The minimax solution of `basis @ x = values`, by Lawson's reweighted least squares."""
    emphasis = np.ones(len(values))
    for _ in range(150):
        root = np.sqrt(emphasis)
        solution = np.linalg.lstsq(basis * root[:, None], values * root)[0]
        emphasis *= abs(basis @ solution - values)
        emphasis = emphasis / emphasis.max() + 1e-9
    return solution


def solve(fit, count, precision):
    """Round one coefficient at a time, and let the later ones make up for it.

    Each step solves in float64 for a small correction to coefficients that are kept in mpmath.
    """
    nodes = np.cos(np.pi * (np.arange(GRID_POINTS) + 0.5) / GRID_POINTS)
    domain = np.array([mp.mpf(fit.low), mp.mpf(fit.high)])
    points = nodes * ((domain[1] - domain[0]) / 2) + domain.sum() / 2
    values, weights = (np.array([f(t) for t in points]) for f in (fit.function, fit.weight))
    terms = np.array(mp.chebyfit(fit.function, domain, count)[::-1])

    def errors():
        return weights * (values - polyval(points, terms))

    for power in range(count):
        factors = (weights * points**power).astype(float)
        basis = chebvander(nodes, count - power - 1) * factors[:, None]
        correction = [mp.mpf(c) for c in lawson(basis, errors().astype(float))]
        terms[power:] += Chebyshev(correction, domain).convert(kind=Polynomial).coef
        with mp.workprec(precision):
            terms[power] = +terms[power]
    return terms, abs(errors()).max() * 2**precision


HEADER = '''"""Constants and minimax polynomials, as printed by tests/codegen/math/fit.py.

An error is that of the formula in exact arithmetic: relative, and in units of 2**-24 for float32
and 2**-53 for float64. One unit is at most an ulp.
"""

from fractions import Fraction

from loopcast.codegen.dtypes import F32, F64
'''


def main():
    print(HEADER)
    for name, value in {"PI": mp.pi, "LN2": mp.ln2, "LN10": mp.ln10}.items():
        print(f'{name} = Fraction("{mp.nstr(+value, 56)}")')
    for fit in FITS:
        print(f"\n# {fit.formula}, for {fit.low} <= t <= {fit.high}\n{fit.name} = {{")
        for dtype, count in fit.terms.items():
            terms, error = solve(fit, count, PRECISIONS[dtype])
            print(f"    {dtype}: (  # error {float(error):.2g}")
            for term in terms:
                print(f"        {float(mp.nstr(term, 9) if dtype == 'F32' else term)!r},")
            print("    ),")
        print("}")


if __name__ == "__main__":
    main()
