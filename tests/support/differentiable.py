"""Functions of one float64 array, which between them use all that has a derivative."""

import math

import numpy as np

import loopcast as lc

CASES = {}
rng = np.random.default_rng(0)
PLACES = np.array([3, 0, 3, -1, 2, 3])
WEIGHTS = rng.normal(size=(5, 20))
OFFSETS = np.array([0, 2, 2, 7, 8])
COLUMNS = np.array([1, 3, 0, 1, 2, 4, 5, 1])


def case(*shape):
    def register(function):
        CASES[function.__name__] = function, rng.uniform(0.2, 1, shape) * rng.choice([-1, 1], shape)
        return function

    return register


def expressions(shape, **functions):
    for name, function in functions.items():
        function.__name__ = name
        case(*shape)(function)


def spd(x):
    return x @ x.mT + 2 * np.eye(x.shape[-2])


expressions(
    (4, 5),
    slices=lambda x: x[1:, ::2] * x[:-1, :3] + x[::-1][:3, 1:4] * x[2, 3],
    transposes=lambda x: x.T[None] * x.reshape(5, 4)[:, None, :2].sum() + x.T.ravel()[3:7],
    broadcasts=lambda x: x[:, None] * x[None] / x[:1, :1],
    reshapes=lambda x: np.sin(x.reshape(2, 10)).reshape(5, 2, 2).transpose(2, 0, 1).reshape(-1),
    diagonals=lambda x: np.diag(np.diag(x)) @ np.tril(x) + np.trace(x),
    rolls=lambda x: np.roll(x, 2, 1) * np.roll(x, -3) + np.flip(x),
    repeats=lambda x: np.repeat(x, 2, 0) * np.tile(x, (2, 1)),
    pads=lambda x: (
        np.pad(x, 1) * np.pad(x, 1, "edge") + np.pad(x, 1, "wrap") * np.pad(x, 1, "reflect")
    ),
    windows=lambda x: np.lib.stride_tricks.sliding_window_view(x, (2, 3)) ** 2,
    joins=lambda x: np.concatenate([x, np.ones((4, 1)), np.stack([x[:, 0] ** 2] * 10, 1)], 1),
    gathers=lambda x: x[PLACES] * x[PLACES, PLACES][:, None] + x[:, PLACES].sum(),
    along_an_axis=lambda x: np.take_along_axis(x, np.argsort(-x, 1)[:, [0, 0, 2]], 1),
    masks=lambda x: np.log(x[x > 0]).sum() + np.sqrt(-x[x < 0])[:3],
    untaken=lambda x: np.where(x > 0, np.log(x) * np.sqrt(x), np.exp(x)),
    sums=lambda x: x.sum(0) * x.mean() + x.var(0) + x.std(1, ddof=1).sum() + np.linalg.norm(x),
    extremes=lambda x: x.max(0) * x.min() + np.ptp(x) + np.clip(x, -0.5, 0.5) + np.maximum(x, x[0]),
    products=lambda x: x.prod(0) + np.cumprod(x, 1) + x.prod(),
    scans=lambda x: np.cumsum(x, 0) * np.maximum.accumulate(x, 1) + np.minimum.accumulate(x)[-1],
    sorts=lambda x: np.sort(x, 0) * np.sort(x) + np.median(x) + np.quantile(x, 0.3, 0),
    matrices=lambda x: np.tanh(x @ WEIGHTS) @ (x.ravel() * (x[0] @ x[1])),
    einsum=lambda x: np.einsum("ij,kj,kl->il", x, x, x) + np.outer(x[:, 0], x[1]),
    differences=lambda x: np.diff(x, 2).sum() * np.gradient(x, axis=1) + np.trapezoid(x, axis=0),
    interpolates=lambda x: np.interp(x[0], np.arange(-1, 1.5, 0.5) + x[1] / 10, x[2]),
    convolves=lambda x: np.convolve(x[0], x[1, :3]) * np.polyval(x[2], x[3, 0]),
    counts=lambda x: np.bincount(PLACES % 4, x.ravel()[:6], 4) * np.floor(3 * x[:, 0]),
    complex_numbers=lambda x: (
        np.abs(np.exp(z := x + 1j * x[::-1]) / z.conj()) * np.angle(z) + (z**3).imag
    ),
    complex_products=lambda x: ((z := x * (2 + 1j) + 1j * x[0]) @ z.T).cumsum(0),
    fourier=lambda x: np.fft.ifft(np.fft.fft(x, 7) ** 2, 4, axis=0, norm="ortho"),
    real_fourier=lambda x: (
        np.fft.irfft(np.fft.rfft(x) ** 2, 5) + np.fft.irfft(np.fft.rfft(x, 4), 8)[:, :5]
    ),
    planar_fourier=lambda x: np.fft.irfft2(np.fft.rfft2(x) * np.fft.fft2(x)[:, :3], (3, 6)),
    solves=lambda x: (
        np.linalg.solve(spd(x[:, :4]) + x[:, 1:], x) + np.linalg.solve(spd(x), x[:, 0])[0]
    ),
    inverts=lambda x: np.linalg.inv(x[:, :4] + 3 * np.eye(4)) * np.linalg.det(x[:, 1:]),
    factorises=lambda x: (
        np.linalg.cholesky(spd(x) + np.triu(x[:, 1:], 1)) * np.linalg.slogdet(x[:, :4])[1]
    ),
    factorises_upward=lambda x: np.linalg.cholesky(spd(x) + x[:, 1:] / 9, upper=True),
    eigenvalues=lambda x: np.linalg.eigvalsh(x[:, :4]) * np.linalg.eigh(x[:, 1:], "U")[1] ** 2,
    singular_values=lambda x: np.linalg.svdvals(x),
    complex_solves=lambda x: (
        np.linalg.solve(z := x[:, :4] + 1j * x[:, 1:], x) * np.linalg.slogdet(z)[0]
    ),
    complex_factors=lambda x: np.linalg.cholesky((z := x + 1j * x[::-1]) @ z.T.conj() + np.eye(4)),
)


@case(20, 20)
def large_products(x):
    return np.tanh(x @ x.T) @ x[::-1]


@case(2, 3, 3)
def stacks(x):
    return np.linalg.solve(spd(x), x[0]) @ x


@case(6, 5)
def updates(x):
    x *= x
    x[1:] += np.sin(x[:-1])
    x[0] = x[-1] * x[2]
    y = x.T
    y[::2] /= 1 + y[1, 0]
    x[2:4, 1] = 0
    return x * np.exp(-x)


@case(6, 5)
def scatters(x):
    y = np.zeros((4, 5))
    y[PLACES] = x
    np.add.at(y, PLACES, x * x)
    np.maximum.at(y[0], PLACES, x[:, 0] + 1)
    y[PLACES[:2], 1] *= x[:2, 2]
    y[y < 0] *= 2
    return y


@case(5, 3)
def pair_distances(x):
    distance = np.sqrt(((x[:, None] - x) ** 2).sum(-1))
    np.fill_diagonal(distance, np.inf)
    return 1 / distance


# Loops that are one kernel


@case(12)
def recurrence(x):
    level, total = 0.5, 0.0
    for value in x:
        total += math.log(level) + value * level
        level = 0.1 + level * value * value if value < 0 else math.tanh(level + value)
    return total + level


@case(5)
def newton(x):
    out = np.empty_like(x)
    for i in range(len(x)):
        root = 1.0
        while abs(root**3 - x[i] - 2) > 1e-13:
            root -= (root**3 - x[i] - 2) / (3 * root**2)
        out[i] = root
    return out


@case(9)
def leaves_early(x):
    total = 1.0
    for i in range(len(x)):
        if x[i] < -0.8:
            continue
        total = total * np.cos(x[i]) + x[i - 1] ** 2
        if i > 5 and total > 0.1:
            break
    return total


@case(6)
def guarded(x):
    out = np.zeros(6)
    for i in range(6):
        if x[i] > 0:
            out[i] = np.sqrt(x[i]) * np.log(x[i])
        elif i:
            out[i] = out[i - 1] * x[i]
    return out


@case(5, 5)
def eliminates(x):
    a = x + 4 * np.eye(5)
    for k in range(5):
        for i in range(k + 1, 5):
            a[i, k] /= a[k, k]
            for j in range(k + 1, 5):
                a[i, j] -= a[i, k] * a[k, j]
    return a


@case(6, 6)
def substitutes(x):
    y = np.zeros(6)
    for i in range(6):
        y[i] = (x[0, i] - x[i, :i] @ y[:i]) / (2 + x[i, i])
    return y


@case(8)
def relaxes(x):
    u = x.copy()
    for _ in range(x.size * 3):
        for i in range(1, 7):
            u[i] = np.sin(u[i - 1] * u[i + 1]) + x[i] * u[i]
    return u


@case(2, 3)
def small_arrays(x):
    position, velocity, path = x[0].copy(), x[1], np.zeros((30, 3))
    for step in range(30):
        force = -position / np.linalg.norm(position) + np.cross(velocity, x[0]) / 9
        velocity = velocity + 0.1 * force
        position += 0.1 * velocity
        path[step] = np.cumsum(position) * position.max() + np.maximum.accumulate(velocity)
    return path


@case(8)
def bubbles(x):
    for end in range(7, 0, -1):
        for i in range(end):
            if x[i] > x[i + 1]:
                x[i], x[i + 1] = x[i + 1] * 1.01, x[i]
    return x


@case(8)
def sparse_rows(x):
    out = np.zeros(4)
    for row in range(4):
        for k in range(OFFSETS[row], OFFSETS[row + 1]):
            out[row] = np.sin(out[row] + x[k] * x[COLUMNS[k]])
        out[row] += (x[OFFSETS[row] : OFFSETS[row + 1]] ** 2).sum()
    return out


ENDS = np.array([0, 5, 5, 2, 9, 10])


@case(8)
def ragged_sweeps(x):
    u = x.copy()
    for sweep in range(3):
        for i in range(len(ENDS) - 1):
            if i != sweep:
                for k in range(ENDS[i], ENDS[i + 1]):  # one of these ranges is backward
                    u[i] += 0.3 * np.sin(u[k % 8] * u[i])
                    for j in range(ENDS[k % 5]):
                        u[j % 8] *= np.cos(0.2 * u[i])
            while u[i] > 0.4:
                u[i] *= 0.8 * np.cos(u[i - 1])
    return u


@case(3, 3)
def solves_in_a_loop(x):
    covariance, total = spd(x), 0.0
    for step in range(40):
        gain = np.linalg.solve(covariance + np.eye(3), x)
        total += np.linalg.slogdet(covariance)[1] + np.linalg.cholesky(covariance)[2, step % 3]
        covariance = spd(gain)
    return total


@case(4)
def complex_loop(x):
    z, c = 0j, complex(x[0], x[1]) / 4
    for k in range(12):
        z = z * z * x[k % 4] + c
    return z


@case(6)
def swaps(x):
    a, b = x.copy(), x * 2
    for _ in range(len(x) + 1):
        for i in range(1, 5):
            b[i] = np.tanh(a[i - 1] * a[i + 1] + b[i])
        a, b = b, a
    return a


@case(3)
def appends(x):
    states = [x]
    for _ in range(20):
        states.append(np.sin(states[-1]) * x)
    return np.stack(states)


# Parallel loops and tiles


@case(7, 3)
def pairs(x):
    out, total, largest = np.zeros(7), 0.0, -np.inf
    for i in lc.parallel(7):
        for j in range(7):
            if j != i:
                out[i] += 1 / np.sqrt(((x[i] - x[j]) ** 2).sum())
        total += x[i, 0] * x[0, 1]
    for i in lc.parallel(7):
        largest = max(largest, out[i])
    return out * total + largest


@case(20, 2)
def neighbours(x):
    out, level = np.zeros(20), 0.0
    for i in range(20):
        for j in range(1, 19):
            if j != i and x[j, 0] > -0.5:
                out[i] += np.sqrt(abs(x[i, 0] - x[j, 0])) * x[j - 1, 1] * x[j + 1, 1]
            else:
                level += x[0, 0] * x[j, 1]
    return out + level


@case(6, 7)
def stencil(x):
    out = np.zeros_like(x)
    for i, j in lc.parallel(range(1, 5), range(1, 6)):
        out[i, j] = x[i - 1, j] * x[i + 1, j] - np.sin(x[i, j - 1] * x[i, j + 1])
    return out


@case(6)
def atomics(x):
    out = x[:4].copy()
    for i in lc.parallel(6):
        lc.atomic_add(out, PLACES[i], x[i] * x[PLACES[i]])
    for i in lc.parallel(4):
        out[i] *= out[i]
    return out


@case(70, 66)
def tiled_product(x):
    out = np.empty((70, 70))
    for m, n in lc.tiles(70, 70):
        total = lc.zeros((m, n))
        for k in lc.tiles(66):
            total += lc.dot(x[m, k], x.T[k, n])
        out[m, n] = np.tanh(total / 9)
    return out


@case(3, 11)
def running_tiles(x):
    out = np.empty(3)
    for i in lc.parallel(3):
        top, total = -np.inf, 0.0
        for n in lc.tiles(11, size=4):
            higher = np.maximum(top, x[i, n].max())
            total, top = (
                total * np.exp(top - higher) + np.exp(np.cumsum(x[i, n]) - higher).sum(),
                higher,
            )
        out[i] = np.log(total) + top
    return out


# Loops and branches on the host, where a call or much work keeps them


def smoothed(u):
    return np.fft.irfft(np.fft.rfft(u) / np.arange(1, 6))


@case(8)
def steps_on_the_host(x):
    u, path = x.copy(), np.zeros((21, 8))
    for step in range(20):
        u[1:] += 0.3 * np.tanh(smoothed(u)[:-1] * x[1:])
        path[step + 1] = path[step] * x + u[: step % 4 + 1].sum()
    return path


@case(8)
def settles_on_the_host(x):
    u = x
    while np.abs(u).max() > 0.05:
        u = smoothed(np.sin(u) * x) if u[0] > u[1] else u * u
    return u


@case(8)
def nests_on_the_host(x):
    u = x.copy()
    for outer in range(20):
        for _ in range(outer % 3):
            u = np.cos(smoothed(u)) * x
        if u.sum() > 0:
            for i in lc.parallel(8):
                u[i] = u[i] * x[7 - i] - 0.5
    return u


@case(8)
def copies_on_the_host(x):
    x[0] *= x[1]
    total = np.zeros(8)
    for step in range(20):
        own = x.copy()
        own[step % 8] *= 2
        total += smoothed(own)
    return total


@case(130, 130)
def heat(x):
    u = x.copy()
    for _ in range(20):
        u[1:-1, 1:-1] += 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] - 2 * np.tanh(u[1:-1, 1:-1]))
        u[0] = u[1] * u[2]
    return u


@case(21, 6)
def fills_rows(x):
    path = x.copy()
    for step in range(20):
        for i in lc.parallel(6):
            path[step + 1, i] = np.sin(path[step, i] * path[step, 5 - i]) + x[step, 0]
    return path
