"""Differentiates the programs of other generators, and checks that <vjp(u), v> = <u, jvp(v)>."""

import os
from unittest import mock

import numpy as np

import loopcast as lc
from fuzz.array_programs import array_program
from fuzz.comparing import REFUSALS, quietly
from fuzz.kernel_programs import kernel_program
from loopcast.codegen.errors import NoDerivativeError
from loopcast.codegen.gradients import checkpoints


def gradient_program(rng, engine):
    text = rng.choice([array_program, kernel_program])(rng, engine)
    # Half of them keep no narrow float, so that differences can be taken too.
    if rng.random() < 0.5:
        for narrow in ("bfloat16", "float16", "float32"):
            text = text.replace(f"'{narrow}'", "'float64'").replace(f"np.{narrow}", "np.float64")
    body = text.partition("\n\n\n")[2]
    tolerance = 3e-2 if "float16" in body else 1e-3 if "float32" in body else 1e-9
    call = f"compare_modes(\n    tolerance={tolerance},\n    spare={rng.choice([0, 1 << 25])},\n"
    return "from fuzz.gradient_programs import compare_modes\n" + text.replace("compare(\n", call)


def _is_float(x):
    return np.asarray(x).dtype.kind == "f" or np.asarray(x).dtype.name == "bfloat16"


def _terms(first, second):
    pairs = zip(first, second, strict=True)
    return np.concatenate([[], *(np.ravel(np.float64(a) * np.float64(b)) for a, b in pairs)])


def compare_modes(function, arguments, calls, tolerance, spare, backend, target=None, **settings):
    """`spare` is how many bytes a loop may tape before it takes checkpoints."""
    rng = np.random.default_rng(0)

    def like(x):
        return np.asarray(rng.normal(size=np.shape(x))).astype(np.asarray(x).dtype)

    def run(floats, others):
        given = list(others)
        for place, x in zip(places, floats, strict=True):
            given[place] = x
        results = function(*given)
        return [*results, *floats]

    def both(floats, others, again, u, v):
        _, pullback = lc.vjp(lambda floats: run(floats, others), floats)
        return pullback(u)[0], lc.jvp(lambda floats: run(floats, again), (floats,), (v,))[1]

    def plainly(step):
        return run(
            [np.array(x + step * d) for x, d in zip(floats, v, strict=True)], arguments(**sizes)
        )

    compiled = lc.jit(both, backend=backend, threads=settings.get("threads"))
    for sizes in calls:
        given = arguments(**sizes)
        places = [n for n, x in enumerate(given) if isinstance(x, np.ndarray) and _is_float(x)]
        floats, v = ([like(given[n]) for n in places] for _ in range(2))
        with (
            quietly(),
            mock.patch.dict(os.environ, {"LOOPCAST_CPU": target or ""}),
            mock.patch.object(checkpoints, "_SPARE_BYTES", spare or 64),
        ):
            try:
                u = list(map(like, plainly(0)))
            except REFUSALS:
                continue
            try:
                cotangents, tangents = compiled(floats, given, arguments(**sizes), u, v)
            except NoDerivativeError:
                continue
            kept = [n for n, x in enumerate(u) if _is_float(x)]
            u, tangents = ([side[n] for n in kept] for side in (u, tangents))
            forward, reverse = _terms(u, tangents), _terms(cotangents, v)
            scale = 1 + np.abs(forward).sum() + np.abs(reverse).sum()
            assert not abs(forward.sum() - reverse.sum()) > tolerance * scale, "the modes differ"
            if tolerance > 1e-9:
                continue
            values = [_terms(u, [plainly(h)[n] for n in kept]) for h in (-1e-7, 0, 1e-7)]
            before, after = np.diff(values, axis=0) / 1e-7
            # Where the two sides agree, there is no kink or jump.
            is_smooth = np.abs(before - after) < 1e-5 * (1 + np.abs(before))
            is_smooth &= np.abs(values[1]) < 1e3
            error = np.abs(forward - before) > 1e-3 * (1 + np.abs(before))
            assert not (error & is_smooth).any(), "the tangents are not the differences"
