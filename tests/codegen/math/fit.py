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
INVERSE_PI_BITS = 1280
CONSTANTS = {"PI": mp.pi, "LN2": mp.ln2, "LN10": mp.ln10}
CONSTANTS["STIRLING_CONSTANT"] = (mp.log(2 * mp.pi) - 1) / 2


class Fit(NamedTuple):
    """The polynomial P for which `weight * |P - function|` has the least maximum."""

    name: str
    formula: str
    function: Callable
    weight: Callable
    low: float
    high: float | dict[str, float]
    terms: dict[str, int]


def per_ulp(value):
    """Makes an error count in ulps of a value."""
    return 1 / mp.ldexp(1, mp.frexp(value)[1])


def odd(name, function, limit, terms):
    return Fit(
        name,
        f"{name.lower()}(x) = x + x t P(t) with t = x**2",
        lambda t: (function(mp.sqrt(t)) / mp.sqrt(t) - 1) / t,
        lambda t: t * mp.sqrt(t) / function(mp.sqrt(t)),
        0,
        round(limit**2, 5),
        terms,
    )


def near_zero(zero, terms):
    def slope(t):
        return mp.loggamma(zero + t) / t if abs(t) > 1e-30 else mp.digamma(zero)

    formula = f"lgamma({zero} + t) = t P(t)"
    return Fit(f"LGAMMA_{zero}", formula, slope, lambda t: 1 / abs(slope(t)), -0.125, 0.125, terms)


def erfc_rest(a):
    return (1 + 2 * a) * mp.erfc(a) * mp.exp(a * a) - 1


def stirling_rest(y):
    return mp.loggamma(y) - (y - 0.5) * (mp.log(y) - 1) - CONSTANTS["STIRLING_CONSTANT"]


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
    Fit(
        "EXPM1",
        "expm1(t) = t + t**2 P(t)",
        lambda t: mp.hyp1f1(1, 3, t) / 2,
        lambda t: t * t / mp.expm1(t),
        -0.3467,
        0.3467,
        {"F32": 5, "F64": 10},
    ),
    odd("SINH", mp.sinh, 0.3467, {"F32": 2, "F64": 5}),
    Fit(
        "COSH",
        "cosh(x) = 1 + t P(t) with t = x**2",
        lambda t: (mp.cosh(mp.sqrt(t)) - 1) / t,
        lambda t: t / mp.cosh(mp.sqrt(t)),
        0,
        0.1203,
        {"F32": 3, "F64": 5},
    ),
    odd("TANH", mp.tanh, 0.1734, {"F32": 2, "F64": 6}),
    Fit(
        "ERF",
        "erf(t) = 1 - exp(-t - t P(t))",
        lambda t: -mp.log(mp.erfc(t)) / t - 1,
        lambda t: t * mp.erfc(t) / mp.erf(t),
        0,
        {"F32": 4, "F64": 6},
        {"F32": 8, "F64": 25},
    ),
    Fit(
        "ERFC",
        "(1 + 2 a) erfc(a) exp(a**2) = 1 + s P(t) with s = a / (a + 4) and t = s - 5/8",
        lambda t: erfc_rest(4 * (t + 0.625) / (0.375 - t)) / (t + 0.625),
        lambda t: t + 0.625,
        -0.625,
        {"F32": 0.092, "F64": 0.248},
        {"F32": 10, "F64": 22},
    ),
    Fit(
        "STIRLING",
        "lgamma(y) = (y - 1/2) (log(y) - 1) + STIRLING_CONSTANT + P(t) / y with t = 1 / y**2",
        lambda t: stirling_rest(t**-0.5) * t**-0.5,
        lambda t: 32 * mp.sqrt(t),
        0,
        0.015625,
        {"F32": 3, "F64": 7},
    ),
    near_zero(1, {"F32": 7, "F64": 15}),
    near_zero(2, {"F32": 5, "F64": 11}),
    Fit(
        "LOG_SINC",
        "log(sin(pi r) / (pi r)) = t P(t) with t = r**2",
        lambda t: mp.log(mp.sincpi(mp.sqrt(t))) / t,
        lambda t: t,
        0,
        0.25,
        {"F32": 6, "F64": 14},
    ),
    Fit(
        "LOG",
        "2 atanh(s) = 2 s + s t P(t) with t = s**2",
        lambda t: 2 * (mp.atanh(mp.sqrt(t)) / mp.sqrt(t) - 1) / t,
        lambda t: t / 2,
        0,
        0.02944,
        {"F32": 3, "F64": 7},
    ),
    Fit(
        "LOG_EXTENDED",
        "2 atanh(s) = 2 s + 2/3 s t + s t**2 P(t) with t = s**2",
        lambda t: 2 * (mp.atanh(mp.sqrt(t)) / mp.sqrt(t) - 1 - t / 3) / t**2,
        lambda t: t * t / 2,
        0,
        0.02944,
        {"F32": 3, "F64": 7},
    ),
    odd("SIN", mp.sin, 1.575, {"F32": 4, "F64": 8}),
    odd("TAN", mp.tan, 0.786, {"F32": 6, "F64": 14}),
    odd("ASIN", mp.asin, 0.5, {"F32": 5, "F64": 12}),
    odd("ATAN", mp.atan, 1, {"F32": 8, "F64": 19}),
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
and 2**-53 for float64. One unit is at most an ulp. The errors of EXP and EXP2 are in ulps.
"""

from fractions import Fraction

from loopcast.codegen.dtypes import F32, F64
'''


def print_inverse_pi():
    with mp.workprec(INVERSE_PI_BITS + 64):
        digits = f"{int(mp.ldexp(1 / mp.pi, INVERSE_PI_BITS)):x}"
    print(f"\n# 1 / pi, to {INVERSE_PI_BITS} bits\nINVERSE_PI = Fraction(\n    int(")
    for start in range(0, len(digits), 80):
        print(f'        "{digits[start : start + 80]}"', end="")
        print("" if start + 80 < len(digits) else ",")
    print(f"        16,\n    ),\n    2**{INVERSE_PI_BITS},\n)")


def main():
    print(HEADER)
    for name, value in CONSTANTS.items():
        print(f'{name} = Fraction("{mp.nstr(+value, 56)}")')
    print_inverse_pi()
    for fit in FITS:
        print(f"\n# {fit.formula}\n{fit.name} = {{")
        for dtype, count in fit.terms.items():
            high = fit.high[dtype] if isinstance(fit.high, dict) else fit.high
            terms, error = solve(fit._replace(high=high), count, PRECISIONS[dtype])
            print(f"    {dtype}: (  # error {float(error):.2g} for {fit.low} <= t <= {high}")
            for term in terms:
                print(f"        {float(mp.nstr(term, 9) if dtype == 'F32' else term)!r},")
            print("    ),")
        print("}")


if __name__ == "__main__":
    main()
