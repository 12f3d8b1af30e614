"""Value and gradient against the value alone and against JAX, and the memory of a long loop."""

from __future__ import annotations

import argparse
import importlib
import statistics
import sys
import time
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import loopcast as lc
from benchmarks.attention_memory import megabytes
from benchmarks.harness import best_medians


def network(w: Any, x: Any) -> Any:
    hidden = np.tanh(np.tanh(x @ w[0]) @ w[1]) @ w[2]
    return np.mean((hidden - x) ** 2)


def ratings(factors: Any, pairs: Any, given: Any) -> Any:
    guesses = (factors[pairs[0]] * factors[pairs[1]]).sum(-1)
    return np.mean((guesses - given) ** 2)


def roughness(image: Any) -> Any:
    down, across = image[1:, 1:] - image[:-1, 1:], image[1:, 1:] - image[1:, :-1]
    return np.sum(np.sqrt(down**2 + across**2 + 1e-4))


def waves(speed: Any, u: Any) -> Any:
    u, v = u.copy(), np.zeros_like(u)
    for _ in range(200):
        v[1:-1] += 0.1 * speed[1:-1] ** 2 * (u[2:] - 2 * u[1:-1] + u[:-2])
        u += v
    return np.sum(u**2)


def waves_in_jax(speed: Any, u: Any) -> Any:
    def step(_: Any, state: Any) -> Any:
        u, v = state
        v = v.at[1:-1].add(0.1 * speed[1:-1] ** 2 * (u[2:] - 2 * u[1:-1] + u[:-2]))
        return u + v, v

    return (_jax().lax.fori_loop(0, 200, step, (u, 0 * u))[0] ** 2).sum()


def pendulum(p: Any, angles: Any) -> Any:
    angle, speed, total = p[0], p[1], 0.0
    for seen in angles:
        speed -= 0.01 * (p[2] * np.sin(angle) + p[3] * speed)
        angle += 0.01 * speed
        total += (angle - seen) ** 2
    return total


def pendulum_in_jax(p: Any, angles: Any) -> Any:
    def step(state: Any, seen: Any) -> Any:
        speed = state[1] - 0.01 * (p[2] * _jax().numpy.sin(state[0]) + p[3] * state[1])
        return (angle := state[0] + 0.01 * speed, speed), (angle - seen) ** 2

    return _jax().lax.scan(step, (p[0], p[1]), angles)[1].sum()


def attraction(x: Any) -> Any:
    total = 0.0
    for i in lc.parallel(len(x)):
        for j in range(len(x)):
            total += 1 / np.sqrt((x[i, 0] - x[j, 0]) ** 2 + (x[i, 1] - x[j, 1]) ** 2 + 0.01)
    return total


def attraction_in_jax(x: Any) -> Any:
    return ((((x[:, None] - x) ** 2).sum(-1) + 0.01) ** -0.5).sum()


def reaction(u: Any, steps: int) -> Any:
    for _ in range(steps):
        u[1:-1] += 0.2 * (u[2:] - 2 * u[1:-1] + u[:-2]) + 1e-4 * u[1:-1] * (1 - u[1:-1])
    return u.sum()


def _jax() -> Any:
    return importlib.import_module("jax")


def cases(scale: int) -> list[tuple[Any, Callable[..., Any] | None, tuple[Any, ...]]]:
    """Each function, JAX's version unless that is the same text, and the arguments."""
    rng = np.random.default_rng(0)
    pairs = rng.integers(50 * scale, size=(2, 1000 * scale))
    return [
        (network, None, (rng.normal(size=(3, 128, 128)) / 12, rng.normal(size=(10 * scale, 128)))),
        (ratings, None, (rng.normal(size=(50 * scale, 32)), pairs, rng.normal(size=1000 * scale))),
        (roughness, None, (rng.random((8 * scale, 8 * scale)),)),
        (waves, waves_in_jax, tuple(rng.random((2, 200 * scale)))),
        (pendulum, pendulum_in_jax, (np.array([1, 0, 9.8, 0.1]), rng.normal(size=200 * scale))),
        (attraction, attraction_in_jax, (rng.random((10 * scale, 2)),)),
    ]


def race(function: Any, in_jax: Any, args: Sequence[Any], rounds: int) -> dict[str, float]:
    jax = _jax()
    in_jax = in_jax or types.FunctionType(function.__code__, {"np": jax.numpy})
    ours, alone = lc.value_and_grad(function), lc.jit(function)
    theirs, given = jax.jit(jax.value_and_grad(in_jax)), [jax.numpy.asarray(x) for x in args]
    for found, wanted in zip(ours(*args), theirs(*given), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-9 * np.abs(wanted).max())
    calls = {
        "value": lambda: alone(*args),
        "both": lambda: ours(*args),
        "jax": lambda: jax.block_until_ready(theirs(*given)),
    }
    return best_medians(calls, rounds, 0.1)


def long_loop(steps: int) -> None:
    u, before, start = np.linspace(0, 1, 1 << 17), megabytes("VmRSS"), time.perf_counter()
    lc.value_and_grad(reaction)(u, steps)
    extra, seconds = megabytes("VmHWM") - before, time.perf_counter() - start
    print(f"{steps} steps over {u.nbytes / 1e6:.2f} MB: {extra:.0f} MB at most, {seconds:.1f} s")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gradients", description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    options = parser.parse_args(argv)
    long_loop(options.steps)  # first, while the peak is its own
    _jax().config.update("jax_enable_x64", True)
    print("| function | value | with gradient | over the value | JAX | vs JAX |")
    print("|---|--:|--:|--:|--:|--:|")
    ratios = []
    for function, in_jax, args in cases(100):
        value, both, peer = race(function, in_jax, args, options.rounds).values()
        ratios.append((both / value, peer / both))
        times = f"{value * 1e6:.0f} | {both * 1e6:.0f} | {both / value:.2f}x | {peer * 1e6:.0f}"
        print(f"| {function.__name__} | {times} | {peer / both:.2f}x |", flush=True)
    cost, gain = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"| geometric mean | | | {cost:.2f}x | | {gain:.2f}x |")
    return 0


if __name__ == "__main__":
    sys.exit(main())
