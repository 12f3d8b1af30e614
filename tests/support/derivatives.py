"""Checks the derivatives of a function against finite differences of its uncompiled run."""

import numpy as np

import loopcast as lc

STEP = 1e-6


def like(rng, x):
    real = rng.normal(size=np.shape(x))
    return real + 1j * rng.normal(size=np.shape(x)) if np.iscomplexobj(x) else real


def pairing(cotangent, tangent):
    return np.sum(cotangent * tangent).real


def difference(function, x, direction):
    return (function(x + STEP * direction) - function(x - STEP * direction)) / (2 * STEP)


def assert_near(found, wanted, tolerance):
    assert np.shape(found) == np.shape(wanted)
    assert np.abs(found - wanted).max(initial=0) <= tolerance * (1 + np.abs(wanted).max(initial=0))


def check_first(function, x, backend="llvm"):
    """Forward mode against differences, and reverse mode against that."""
    rng, before = np.random.default_rng(1), np.copy(x)
    u, v = like(rng, function(x.copy())), like(rng, x)

    def both(x, u, v):
        value, tangent = lc.jvp(function, (x,), (v,))
        return value, tangent, lc.grad(lambda x: np.sum(u * function(x)).real)(x)

    value, tangent, gradient = lc.jit(both, backend=backend)(x, u, v)
    np.testing.assert_array_equal(x, before)
    assert_near(value, function(x.copy()), 1e-12)
    assert_near(tangent, difference(function, x, v), 1e-6)
    assert (gradient.shape, gradient.dtype) == (x.shape, x.dtype)
    assert_near(pairing(gradient, v), pairing(u, tangent), 1e-10)


def check_second(function, x, backend="llvm"):
    """Each order of the two modes gives the same product with the Hessian."""
    rng = np.random.default_rng(2)
    u, v = like(rng, function(x.copy())), like(rng, x)

    def loss(x):
        return np.sum(np.sin((u * function(x)).real))

    def products(x, v):
        return (
            lc.jvp(lc.grad(loss), (x,), (v,))[1],
            lc.grad(lambda x: np.sum(lc.grad(loss)(x) * v).real)(x),
            lc.grad(lambda x: lc.jvp(loss, (x,), (v,))[1])(x),
        )

    first, *others = lc.jit(products, backend=backend)(x, v)
    assert_near(first, difference(lc.jit(lc.grad(loss), backend=backend), x, v), 1e-5)
    for other in others:
        assert_near(other, first, 1e-9)
