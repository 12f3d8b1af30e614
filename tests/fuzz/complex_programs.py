"""Writes kernels on complex numbers whose parts are small and whole, so that nothing is rounded."""

import re

from fuzz.scripts import function, indented, script

# Each # becomes another of the same table, or at last one of the leaves.
_MATRICES = [
    *("(# + #)", "(# - #)", "(# * w)", "(# * x)", "(# * c)", "(-#)", "(# / 2j)", "#.conj()"),
    *("#[::-1]", "#[:, ::-1]", "(#.real + 1j * #.imag)", "np.where(#.real > 0, #, c)", "(z**2)"),
    *("#.astype(np.complex64)", "(# * (# == #))", "np.roll(#, 1, 1)", "(# + w[0])", "#.T.copy().T"),
]
_RESULTS = [
    *("#", "#.sum()", "#.sum(0)", "#.cumsum(1)", "(z @ #.T)", "(# @ w)", "#.imag", "#.any(1)"),
    *("#[x > 0]", "np.concatenate([#, x])", "np.trace(#)", "#[[0, -1]]", "np.diff(#)", "# != #"),
]
_NUMBERS = ["(# + #)", "(# - #)", "(# * w[j])", "#.conjugate()", "complex(#.imag, #.real)"]
_NUMBERS += ["(# if x[i, j] > 0 else #)", "(# * 1j)"]
_UPDATES = ["z[i, j] = #", "z[i, j] += #", "z.imag[i, j] = #.real", "total += #", "total = #"]
_UPDATES += ["z[i] -= #", "z.real[i] = x[i]", "if # == #: total -= 1j", "z[i, j], total = #, #"]


def complex_program(rng, engine):
    def filled(rng, text, forms, leaves, depth=2):
        def hole(_):
            if depth == 0 or rng.random() < 0.3:
                return rng.choice(leaves)
            return filled(rng, rng.choice(forms), forms, leaves, depth - 1)

        return re.sub("#", hole, text)

    scalars, matrices = ["w[j]", "c", "x[i, j]", "(2 - 1j)", "w[0]"], ["z", "(x + c)", "(x * w)"]
    results = [filled(p, p.choice(_RESULTS), _MATRICES, matrices) for p in rng.parts(3) if p]
    updates = [filled(p, p.choice(_UPDATES), _NUMBERS, scalars) for p in rng.parts(2) if p]
    loop = ["for i in range(len(z)):", "    j = i % len(w)", *indented(updates)]
    lines = ["total = 0j", *loop * bool(updates), f"return [complex(total), {', '.join(results)}]"]
    z, w = (rng.choice(["np.complex64", "np.complex128"]) for _ in range(2))
    real = rng.choice(["float32", "float64", "int8", "int32"])
    made = [
        f"z = (array((n, m), 'int8') + 1j * array((n, m), 'int8', seed=1)).astype({z})",
        f"w = (array((m,), 'int8', seed=2) + 1j * array((m,), 'int8', seed=3)).astype({w})",
        f"z = {rng.choice(['z', 'z', 'z[::-1, ::-1]', 'np.asfortranarray(z)'])}",
        f"return z, w, array((n, m), {real!r}, seed=4), {rng.choice(['complex', w])}(n % 3, -1)",
    ]
    sizes = [size for size in (1, 2, 3, 8, 9, 17, 33) if size * size <= engine.scale.elements]
    calls = [{name: rng.choice(sizes) for name in "nm"} for _ in range(rng.choice([1, 2]))]
    functions = [function("f", "zwxc", lines), function("arguments", "nm", made)]
    settings = {"function": "f", "arguments": "arguments", "calls": calls, "errors": repr("same")}
    return script(functions, **settings, **engine.drawn(rng))
