"""The distributions of `RandomState` that NumPy publishes no C for, in the kernel language.

Its stream is frozen, so each has to take the same numbers and round the same way for ever. `g` has
the generator's uniform and normal numbers, and the C library's functions.
"""

from __future__ import annotations

import math
from typing import Any


def standard_exponential(g: Any) -> Any:
    return -g.log(1.0 - g.uniform())


def exponential(g: Any, scale: float) -> Any:
    return scale * standard_exponential(g)


def expovariate(g: Any, rate: float) -> Any:
    return standard_exponential(g) / rate


def standard_normal(g: Any) -> Any:
    return g.normal()


def normal(g: Any, mean: float, spread: float) -> Any:
    return mean + spread * g.normal()


def lognormal(g: Any, mean: float, spread: float) -> Any:
    return g.exp(normal(g, mean, spread))


def weibull(g: Any, shape: float) -> Any:
    return g.pow(standard_exponential(g), 1.0 / shape)


def pareto(g: Any, shape: float) -> Any:
    return g.exp(standard_exponential(g) / shape) - 1


def standard_gamma(g: Any, shape: float) -> Any:
    """Above a shape of 1, by Marsaglia and Tsang's method."""
    if shape == 1:
        return standard_exponential(g)
    while shape < 1:
        u, waited = g.uniform(), standard_exponential(g)
        if u > 1 - shape:
            tail = -g.log((1 - u) / shape)
            u, waited = 1 - shape + shape * tail, waited + tail
        if (x := g.pow(u, 1 / shape)) <= waited:
            return x
    mode = shape - 1 / 3
    while True:
        x = g.normal()
        if (root := 1 + 1 / math.sqrt(9 * mode) * x) > 0:
            cube, u = root * root * root, g.uniform()
            is_inside = u < 1 - 0.0331 * (x * x) * (x * x)
            if is_inside or g.log(u) < 0.5 * x * x + mode * (1 - cube + g.log(cube)):
                return mode * cube


def gamma(g: Any, shape: float, scale: float) -> Any:
    return scale * standard_gamma(g, shape)


def chisquare(g: Any, freedom: float) -> Any:
    return 2 * standard_gamma(g, freedom / 2)


def standard_t(g: Any, freedom: float) -> Any:
    return math.sqrt(freedom / 2) * g.normal() / math.sqrt(standard_gamma(g, freedom / 2))


def beta(g: Any, a: float, b: float) -> Any:
    """One of the shapes is above 1."""
    first = standard_gamma(g, a)
    return first / (first + standard_gamma(g, b))


def binomial(g: Any, n: int, p: float) -> Any:
    rare = p if p <= 0.5 else 1 - p
    count = _by_inversion(g, n, rare) if rare * n <= 30 else _by_rejection(g, n, rare)
    return count if p <= 0.5 else n - count


def _by_inversion(g: Any, n: int, p: float) -> int:
    q, mean = 1 - p, n * p
    of_none, most = g.exp(n * g.log(q)), int(min(float(n), mean + 10 * math.sqrt(mean * q + 1)))
    count, chance, u = 0, of_none, g.uniform()
    while u > chance:
        count += 1
        if count > most:
            count, chance, u = 0, of_none, g.uniform()
        else:
            u, chance = u - chance, (n - count + 1) * p * chance / (count * q)
    return count


def _by_rejection(g: Any, n: int, p: float) -> Any:
    """Kachitvichyanukul and Schmeiser's BTPE: a triangle, two parallelograms and two tails."""
    q, peak = 1 - p, n * p + p
    mode, triangle = math.floor(peak), math.floor(2.195 * math.sqrt(n * p * q) - 4.6 * q) + 0.5
    middle, height = mode + 0.5, 0.134 + 20.5 / (15.3 + mode)
    left, right = middle - triangle, middle + triangle
    rise, fall = (peak - left) / (peak - left * p), (right - peak) / (right * q)
    rise, fall = rise * (1 + rise / 2), fall * (1 + fall / 2)
    body = triangle * (1 + 2 * height)
    with_left = body + height / rise
    while True:
        u, v = g.uniform() * (with_left + height / fall), g.uniform()
        if u <= triangle:
            return math.floor(middle - triangle * v + u)
        if u <= body:
            x = left + (u - triangle) / height
            v = v * height + 1 - abs(mode - x + 0.5) / triangle
            is_possible = v <= 1
        elif u <= with_left:
            x, v = left + g.log(v) / rise, v * (u - body) * rise
            is_possible = x >= 0
        else:
            x, v = right - g.log(v) / fall, v * (u - with_left) * fall
            is_possible = x < n + 1
        if is_possible and _is_below(g, v, math.floor(x), mode, n, p):
            return math.floor(x)


def _is_below(g: Any, v: float, count: int, mode: int, n: int, p: float) -> Any:
    """Whether `v` is at most the chance of a count, over that of the mode."""
    q, gap = 1 - p, float(abs(count - mode))
    variance = n * p * q
    if not 20 < gap < variance / 2 - 1:
        odds, ratio = p / q, 1.0
        for k in range(min(mode, count) + 1, max(mode, count) + 1):
            step = odds * (n + 1) / k - odds
            ratio = ratio * step if mode < count else ratio / step
        return v <= ratio
    margin = gap / variance * ((gap * (gap / 3 + 0.625) + 1 / 6) / variance + 0.5)
    guess, level = -gap * gap / (2 * variance), g.log(v)
    if level < guess - margin or level > guess + margin:
        return level < guess - margin
    a, b, c, d = mode + 1.0, n + 1.0 - mode, count + 1.0, n + 1.0 - count
    bound = (mode + 0.5) * g.log(a / c) + (n - mode + 0.5) * g.log(b / d)
    bound += (count - mode) * g.log(d * p / (c * q))
    return level <= bound + _stirling(a) + _stirling(b) + _stirling(c) + _stirling(d)


def _stirling(x: float) -> float:
    """The series has 13860 where this has 13680, but the stream depends on it."""
    square = x * x
    return (13680 - (462 - (132 - (99 - 140 / square) / square) / square) / square) / x / 166320
