"""Oceanography: a wind-driven basin with an island, by the nonlinear shallow-water equations.

The grid is staggered. Heights lie at the centres of cells, u on their east faces and v on their
north faces. The outermost cells are land.
"""

from typing import NamedTuple

import numpy as np

import loopcast as lc

GRAVITY, DEPTH, DENSITY = 9.81, 100.0, 1025.0


class State(NamedTuple):
    height: np.ndarray
    u: np.ndarray
    v: np.ndarray


def rates(state: State, is_sea: np.ndarray, spacing: float, viscosity: float) -> State:
    height, u, v = state
    latitude = np.linspace(-0.5, 0.5, len(height))[:, None]
    coriolis = 1e-4 + 2e-11 * spacing * len(height) * latitude
    wind = 0.1 * np.sin(np.pi * latitude)
    dh, du, dv = np.zeros_like(height), np.zeros_like(u), np.zeros_like(v)

    thickness = DEPTH + height
    east = u[:, :-1] * 0.5 * (thickness[:, :-1] + thickness[:, 1:])
    north = v[:-1] * 0.5 * (thickness[:-1] + thickness[1:])
    dh[1:-1, 1:-1] = -(np.diff(east[1:-1], axis=1) + np.diff(north[:, 1:-1], axis=0)) / spacing

    # At the corners of cells, and at their centres.
    spin = coriolis[:-1] + (np.diff(v[:-1], axis=1) - np.diff(u[:, :-1], axis=0)) / spacing
    head = GRAVITY * height[1:, 1:] + 0.25 * (
        u[1:, 1:] ** 2 + u[1:, :-1] ** 2 + v[1:, 1:] ** 2 + v[:-1, 1:] ** 2
    )
    turning_u = spin * 0.5 * (v[:-1, :-1] + v[:-1, 1:])
    turning_v = spin * 0.5 * (u[:-1, :-1] + u[1:, :-1])
    du[1:-1, 1:-1] = 0.5 * (turning_u[1:, 1:] + turning_u[:-1, 1:])
    du[1:-1, 1:-1] += (wind / (DENSITY * thickness))[1:-1, 1:-1] - np.diff(head[:-1]) / spacing
    dv[1:-1, 1:-1] = -0.5 * (turning_v[1:, 1:] + turning_v[1:, :-1])
    dv[1:-1, 1:-1] -= np.diff(head[:, :-1], axis=0) / spacing

    for rate, speed, axis in ((du, u, 1), (dv, v, 0)):
        around = speed[2:, 1:-1] + speed[:-2, 1:-1] + speed[1:-1, 2:] + speed[1:-1, :-2]
        rate[1:-1, 1:-1] += viscosity / spacing**2 * (around - 4 * speed[1:-1, 1:-1])
        rate[~(is_sea & np.roll(is_sea, -1, axis))] = 0  # nothing flows through a coast
    return State(dh, du, dv)


@lc.jit
def step(
    state: State, is_sea: np.ndarray, *, dt: float, spacing: float = 5e3, viscosity: float = 500.0
) -> tuple[State, np.floating]:
    """One step of a three-stage Runge-Kutta scheme, and the mean kinetic energy after it."""
    stage = state
    for fraction in (1 / 3, 1 / 2, 1):
        change = rates(stage, is_sea, spacing, viscosity)
        stage = State(*(x + fraction * dt * dx for x, dx in zip(state, change, strict=True)))
    return stage, 0.5 * (stage.u[is_sea] ** 2 + stage.v[is_sea] ** 2).mean()


def basin(size: int) -> tuple[State, np.ndarray]:
    """A bump on water that is at rest, and where the sea is."""
    x, y = np.meshgrid(np.linspace(-1, 1, size), np.linspace(-1, 1, size))
    is_sea = np.pad((np.hypot(x - 0.4, y) > 0.15)[1:-1, 1:-1], 1)
    height = np.exp(-40 * ((x + 0.3) ** 2 + y**2)) * is_sea
    return State(height, np.zeros_like(height), np.zeros_like(height)), is_sea


if __name__ == "__main__":
    state, is_sea = basin(256)
    for minute in range(1, 301):
        state, energy = step(state, is_sea, dt=60.0)
        if minute % 60 == 0:
            print(
                f"hour {minute // 60}: {energy:.3e} J/kg, mean height {state.height.mean():.6f} m"
            )
