"""Image processing: Canny's edge detector, and a histogram of the directions of the edges."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import loopcast as lc

LUMINANCE = np.array([0.299, 0.587, 0.114], np.float32)


def blurred(image: np.ndarray, sigma: float, radius: int) -> np.ndarray:
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2).astype(image.dtype)
    taps /= taps.sum()
    padded = np.pad(image, radius, mode="reflect")
    rows, columns = image.shape
    across = np.asarray(sum(tap * padded[:, k : k + columns] for k, tap in enumerate(taps)))
    return np.asarray(sum(tap * across[k : k + rows] for k, tap in enumerate(taps)))


def neighbours(image: np.ndarray) -> np.ndarray:
    """`[i, j, row, column]` is the pixel that lies `i - 1` down and `j - 1` to the right."""
    return sliding_window_view(np.pad(image, 1, mode="edge"), image.shape)


def sobel(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    near = neighbours(image)
    right, down = near[:, 2] - near[:, 0], near[2] - near[0]
    return right[0] + 2 * right[1] + right[2], down[0] + 2 * down[1] + down[2]


def thinned(strength: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """Keeps the pixels that are stronger than both neighbours along their gradient."""
    near = neighbours(strength)
    pairs = [((1, 0), (1, 2)), ((0, 0), (2, 2)), ((0, 1), (2, 1)), ((0, 2), (2, 0))]
    rivals = np.select(
        [direction == number for number in range(4)],
        [np.maximum(near[first], near[second]) for first, second in pairs],
    )
    ridges = strength.copy()
    ridges[strength < rivals] = 0
    return ridges


@lc.jit
def find_edges(
    photo: np.ndarray, sigma: float = 1.4, low: float = 0.1, high: float = 0.3, reach: int = 4
) -> dict[str, np.ndarray]:
    """`photo` is RGB bytes. A weak edge counts if it leads to a strong one within `reach`."""
    grey = sum(photo[..., channel] * LUMINANCE[channel] for channel in range(3))
    dx, dy = sobel(blurred(np.divide(grey, 255), sigma, radius=3))
    direction = np.rint(np.arctan2(dy, dx) * (4 / np.pi)).astype(np.int32) % 4
    ridges = thinned(np.hypot(dx, dy), direction)
    weak, edges = ridges > low * ridges.max(), ridges > high * ridges.max()
    for _ in range(reach):
        near = neighbours(edges)
        column = near[0] | near[1] | near[2]
        edges = weak & (column[0] | column[1] | column[2])
    counts = np.array([np.count_nonzero(edges & (direction == number)) for number in range(4)])
    return {"edges": edges, "directions": counts}


def scene(size: int) -> np.ndarray:
    """Coloured discs, with noise."""
    rng = np.random.default_rng(0)
    y, x = np.ogrid[:size, :size]
    photo = np.full((size, size, 3), 90.0)
    for row, column, radius in rng.uniform(0, size, (12, 3)):
        photo[np.hypot(y - row, x - column) < radius / 5] = rng.uniform(0, 255, 3)
    return np.asarray(np.clip(photo + rng.normal(0, 6, photo.shape), 0, 255), np.uint8)


if __name__ == "__main__":
    found = find_edges(scene(1024))
    print(
        f"{found['edges'].mean():.2%} of the pixels are edges; by direction {found['directions']}"
    )
