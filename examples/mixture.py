"""Statistics: fits a mixture of Gaussians to data with gaps, by expectation-maximisation.

The Cholesky factors and their inverses are left to NumPy, between compiled regions.
"""

from dataclasses import dataclass

import numpy as np

import loopcast as lc


def standardised(data: np.ndarray) -> np.ndarray:
    """Each column gets a mean of 0 and a variance of 1, and its gaps get the mean."""
    scores: np.ndarray = (data - np.nanmean(data, axis=0)) / np.nanstd(data, axis=0)
    scores[np.isnan(scores)] = 0
    return scores


def log_sum_exp(x: np.ndarray) -> np.ndarray:
    top = x.max(axis=0)
    return np.asarray(top + np.log(np.exp(x - top).sum(axis=0)))


@dataclass
class Mixture:
    weights: np.ndarray  # [component]
    means: np.ndarray  # [component, feature]
    covariances: np.ndarray  # [component, feature, feature]

    def log_densities(self, points: np.ndarray) -> np.ndarray:
        factors = np.linalg.cholesky(self.covariances)
        offsets = points - self.means[:, None]
        whitened = offsets @ np.linalg.inv(factors).mT
        distances = np.einsum("kni,kni->kn", whitened, whitened)
        log_volumes = np.log(np.einsum("kii->ki", factors)).sum(axis=1)
        constant = np.log(self.weights) - log_volumes - 0.5 * points.shape[1] * np.log(2 * np.pi)
        return np.asarray(constant[:, None] - 0.5 * distances)

    @lc.jit
    def improved(self, data: np.ndarray, ridge: float = 1e-6) -> tuple["Mixture", np.floating]:
        """The next estimate, and the mean log-likelihood of this one."""
        points = standardised(data)
        joint = self.log_densities(points)
        evidence = log_sum_exp(joint)
        shares = np.exp(joint - evidence)

        totals = shares.sum(axis=1)
        means = shares @ points / totals[:, None]
        offsets = points - means[:, None]
        covariances = (shares[..., None] * offsets).mT @ offsets / totals[:, None, None]
        covariances += ridge * np.eye(points.shape[1])
        return Mixture(totals / len(points), means, covariances), evidence.mean()


def problem(count: int, components: int = 8, features: int = 16) -> tuple[Mixture, np.ndarray]:
    """A first guess, and clusters of points with 1% of their values missing."""
    rng = np.random.default_rng(0)
    centres = rng.normal(0, 2, (components, features))
    data = centres[rng.integers(components, size=count)] + rng.normal(size=(count, features))
    data[rng.random(data.shape) < 0.01] = np.nan
    spheres = np.tile(np.eye(features), (components, 1, 1))
    return Mixture(
        np.full(components, 1 / components), standardised(data)[:components], spheres
    ), data


if __name__ == "__main__":
    mixture, data = problem(50_000)
    for iteration in range(1, 21):
        mixture, likelihood = mixture.improved(data)
        if iteration % 5 == 0:
            print(f"iteration {iteration}: log-likelihood {likelihood:.4f}")
