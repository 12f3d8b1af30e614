"""Fits an epidemic's rates to noisy counts through the gradient of its simulation, and draws that.

python examples/fit_epidemic.py fit.svg
"""

import sys

import numpy as np
import scipy.optimize
from matplotlib.figure import Figure

import loopcast as lc

DAYS, STEPS_A_DAY, PEOPLE = 120, 20, 100_000
# Contacts between the young, adults and the old.
MIXING = np.array([[1.6, 0.7, 0.2], [0.7, 1.0, 0.3], [0.2, 0.3, 0.6]])
NAMES = "infection", "recovery", "contacts in lockdown"


@lc.jit
def simulate(rates: np.ndarray) -> np.ndarray:
    """The new cases of each day, in each group. A lockdown begins on day 30."""
    infection, recovery, lockdown = rates
    healthy, ill = np.full(3, 1 - 1e-3), np.full(3, 1e-3)
    cases = np.zeros((DAYS, 3))
    for day in range(DAYS):
        contacts = lockdown if day >= 30 else 1.0
        for _ in range(STEPS_A_DAY):
            caught = contacts * infection * healthy * (MIXING @ ill) / STEPS_A_DAY
            healthy -= caught
            ill += caught - recovery * ill / STEPS_A_DAY
            cases[day] += PEOPLE * caught
    return cases


def misfit(log_rates: np.ndarray, counts: np.ndarray) -> np.floating:
    """Poisson's negative log-likelihood, but for a constant."""
    expected = simulate(np.exp(log_rates))
    return np.mean(expected - counts * np.log(expected))  # type: ignore[no-any-return]


def fit(counts: np.ndarray, guess: np.ndarray) -> np.ndarray:
    objective = lc.value_and_grad(misfit)
    found = scipy.optimize.minimize(objective, np.log(guess), (counts,), "L-BFGS-B", jac=True)
    return np.exp(found.x)  # type: ignore[no-any-return]


def draw(counts: np.ndarray, guess: np.ndarray, rates: np.ndarray, path: str) -> None:
    figure = Figure(figsize=(7, 3.2), layout="constrained")
    axes = figure.subplots()
    for group, name in enumerate(("young", "adults", "old")):
        axes.plot(counts[:, group], ".", color=f"C{group}", markersize=3)
        axes.plot(simulate(guess)[:, group], ":", color=f"C{group}", linewidth=1)
        axes.plot(simulate(rates)[:, group], color=f"C{group}", label=name)
    axes.set(xlabel="day", ylabel="new cases", title="Counts, the first guess (dotted) and the fit")
    axes.legend(frameon=False)
    figure.savefig(path)


if __name__ == "__main__":
    truth, guess = np.array([0.11, 0.1, 0.6]), np.array([0.08, 0.08, 0.9])
    counts = np.random.default_rng(0).poisson(simulate(truth))
    rates = fit(counts, guess)
    for name, found, wanted in zip(NAMES, rates, truth, strict=True):
        print(f"{name}: {found:.3f}, truly {wanted:.3f}")
    draw(counts, guess, rates, sys.argv[1] if sys.argv[1:] else "fit.svg")
