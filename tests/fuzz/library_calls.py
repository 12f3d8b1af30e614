"""The other NumPy functions, as templates. Each gives exact results where its condition holds.

`a`, `b` and `c` are arrays, `p` an array or a number, `i` and `j` small integers, `n` a positive
one, `d` and `e` axes of `a`, `mask` a test of `a`, and `t` a dtype.
"""

import numpy as np

_NO_ZEROS_MEET = "has_one_zero({a}, {b}, {p})"
_SUMS = "sums_exactly({a}, None)"
_CONTRACTS = "multiplies_and_sums_exactly({a}, {b})"
_INTEGERS = "not is_float(np.zeros(1, {a}.dtype) + np.zeros(1, {b}.dtype))"
_SQUARE = "positive_definite({a})"
_PLACES = "({b} > 0).astype(np.intp)"

# Templates, by their condition.
VALUES = {
    "True": [
        "np.flip({a}, {d})",
        "np.rot90({a}, {i})",
        "np.moveaxis({a}, {d}, {e})",
        "np.swapaxes({a}, {d}, {e})",
        "np.squeeze({a})",
        "np.expand_dims({a}, {d})",
        "np.atleast_3d({a})",
        "{a}.ravel('F')",
        "{a}.flatten()",
        "{a}.reshape(-1, {n}, order='F')",
        "{a}.flat[{i}::{n}]",
        "np.asfortranarray({a})",
        "np.array_split({a}, {n}, {d})[-1]",
        "np.split({a}, [{i}, {j}], {d})[1]",
        "np.hstack([{a}, {b}])",
        "np.vstack([{a}, {b}])",
        "np.dstack([{a}, {b}])",
        "np.column_stack([{a}, {b}])",
        "np.block([[{a}, {a}], [{b}, {b}]])",
        "np.append({a}, {p})",
        "np.array([{a}, {b}])",
        "np.r_[{a}, {b}]",
        "np.diag({a}, {i})",
        "np.diagonal({a}, {i}, {d}, {e})",
        "np.roll({a}, ({i}, {j}), ({d}, {e}))",
        "np.roll({a}, len({b}), {d})",
        "np.tile({a}, ({n}, 1))",
        "np.pad({a}, ({n}, 5), 'symmetric')",
        "np.pad({a}, {n}, constant_values=(1, 2))",
        "np.meshgrid({a}[..., :3], {b}[..., :2])[1]",
        "np.broadcast_arrays({a}, {b})[0].copy()",
        "np.diff({a}, {n}, {d})",
        "np.diff({a}, axis={d}, prepend={p})",
        "np.ediff1d({a})",
        "np.take({a}, {b}.astype(bool) * 7 - 3, {d}, mode='wrap')",
        "np.take({a}, {b}.astype(bool) * 7 - 3, mode='clip')",
        "{a}[[0, -1, 0]]",
        "{a}[[0, -1], ..., [-1, 0]]",
        "{a}[np.ix_([0, -1], [-1, 0, 0])]",
        "{a}[{i}:{j}]",
        "{a}[..., {i}:{j}:-{n}]",
        "{a}[len({b}) - {n} :: {n}]",
        "{a}.ravel()[{a}.argmax()]",
        "np.choose(" + _PLACES + ", [{a}, {c}])",
        "np.select([{mask}, {b} > 0], [{a}, {c}], {i})",
        "np.count_nonzero({a}, {d})",
        "np.array_equal({a}, {b}) & ({a} > 0)",
        "np.isposinf({a})",
        "np.fix({a})",
        "np.divmod({a}, {p})[{n} % 2]",
        "np.modf({a})[{n} % 2]",
        "np.frexp({a})[0]",
        "np.ldexp({a}, {i})",
        "np.heaviside({a}, {p})",
        "np.nextafter({a}, {p})",
        "np.fabs({a})",
        "np.multiply.outer({a}[..., :3], {b})",
        "np.kron({a}[..., :2], {b})",
        "np.outer({a}[..., :2], {b})",
        "np.add({a}, {p}, out={a}.copy(), where={mask})",
        "np.logical_or.accumulate({a}, {d})",
        "np.fmax.reduce({a}, {d}) + 0",
        "np.nanmin({a}, {d}) + 0",
        "np.nanargmax({a}, {d})",
        "np.ptp({a}, {d}) + 0",
        "{a}.max({d}, initial=1, where={mask})",
        "{a}[{mask}].max(initial=1)",
        "np.full_like({a}, {n})",
        "np.searchsorted(np.arange({i}, 9), {a}, 'right')",
        "np.searchsorted(np.arange(-99, 99), {a})",
        "np.digitize({a}, [{n}, 0, -2.5], {i} > 0)",
        "np.isin({a}, {b}[..., :2])",
        "np.delete({a}, {i}, {d})",
        "np.argsort({a}, {d}, stable=True)",
        "in_a_loop(np.argsort, {a}, {d}, 'stable')",
        "in_a_loop(np.sort, {a}, {d}, 'stable')",
        "in_a_loop(np.isin, {a}, {b})",
        "np.eye(len({a}), {n}, {i}, {t})",
        "np.arange({i}, {a}.size, {n})",
        "np.arange(len({a}), {i}, -{n})",
        "np.unravel_index({a}.argmin(), {a}.shape)[-1]",
        "np.bincount(" + _PLACES + ".ravel(), minlength=3)",
    ],
    "not is_float({a}) and {a}.dtype.isnative": ["{a}.view(np.uint8)"],
    "not is_float({a})": [
        "np.polyval([{i}, {j}, {n}], {a})",
        "np.reciprocal({a} | 1)",
        "np.histogram({a}, {n})[1]",
        "np.histogram({a}, {n}, weights={a}.astype(np.int8) * 1.0)[0]",
        # These come to whole numbers, but for rounding.
        "np.rint(in_a_loop(np.linalg.det, " + _SQUARE + ")) + 0",
        "np.rint(in_a_loop(np.linalg.solve, " + _SQUARE + ", " + _SQUARE + " * {i})) + 0",
        "np.rint((in_a_loop(np.linalg.cholesky, " + _SQUARE + ") ** 2).sum(1))",
        "np.rint(in_a_loop(np.linalg.eigvalsh, " + _SQUARE + ").sum())",
        "in_a_loop(np.linalg.matrix_rank, np.atleast_2d({a})[..., :3, :4] % 2)",
    ],
    "converts({a}, {t}) and converts({p}, {t})": [
        "np.multiply({a}, {p}, dtype={t}, casting='unsafe')",
        "np.concatenate([{a}, {a}], dtype={t}, casting='unsafe')",
        "np.full({a}.shape, {a}, {t})",
    ],
    # Those of 16-bit floats are learnt from NumPy, which needs a shape that the call decides.
    "not is_float({a}) or {a}.itemsize > 2": [
        "np.histogram({a}, {n} * 3, (-2, 7))[0]",
        "np.histogram({a}, [-9, {i}, 3, 3.5])[0]",
    ],
    # Which of two zeros is selected is an accident.
    "has_one_zero({a})": [
        "in_a_loop(np.sort, {a}, {d})",
        "in_a_loop(np.partition, {a}, {i}, {d}).take({i}, {d})",
        "np.median({a}, {d}) + 0",
        "np.percentile({a}, [{n}, 50], {d}) + 0",
        "np.nanpercentile({a}.astype(float), {n} * 30, {d}) + 0",
    ],
    # A length that depends on values does not broadcast where it is 1.
    "len({a}[{mask}][::-{n}]) != 1": ["{a}[{mask}][::-{n}]"],
    "np.count_nonzero({mask}) != 1": ["np.argwhere({mask})"],
    "len(np.unique({a}[{mask}])) != 1": ["np.unique({a}[{mask}])"],
    _NO_ZEROS_MEET: ["np.clip({a}, {p}, {b})", "{a}.clip(max={p})"],
    _SUMS: [
        "np.trace({a}, {i})",
        "np.nansum({a}, {d})",
        "np.nancumsum({a}, {d})",
        "np.cumulative_sum({a}, axis={d}, include_initial=True)",
        "{a}[{mask}].sum()",
    ],
    # Each row is traced, and a trace has a limit.
    _SUMS + " and np.maximum({a}.shape, 1).prod() < 1000": [
        "np.apply_along_axis(np.cumsum, {d}, {a})"
    ],
    # ml_dtypes gives -0 where a mask selects nothing.
    _SUMS + " and {a}.dtype != bfloat16": ["{a}.sum({d}, where={mask})"],
    _CONTRACTS: [
        "np.vecdot({a}, {b})",
        "np.vdot({a}, {b})",
        "np.inner({a}[:9], {b}[:9])",
        "np.dot({a}[:9], {b}[..., :9])",
        "np.einsum('...i,...i', {a}, {b})",
        "np.tensordot({a}, {b}, {a}.ndim)",
        "np.convolve({a}.ravel(), {b}.ravel()[:{n}], 'same')",
        "np.correlate({a}.ravel()[:{n}], {b}.ravel(), 'full')",
    ],
    "rounds_within({a}, {i})": ["np.round({a}, {i})"],
    _INTEGERS: ["np.cross({a}[..., :3], {b}[..., :3])"],
}

_APART = "converts({p}, {a}.dtype) and not np.may_share_memory({a}, {p})"
UPDATES = {
    "True": [
        "{a}[{mask}] *= {n}",
        "{a}[{mask}] = {b}[{mask}] > 0",
        "{a}[[0, -1, 0]] += {n}",
        "{a}.flat[{i}::{n}] = 1",
        "{a}.fill({n})",
        "np.negative({a}[::-1], out={a})",
        "np.multiply({a}, {p}, out={a}, where={mask})",
        "np.put_along_axis({a}, {a}.argmax({d}, keepdims=True), {n}, {d})",
        "{a}[0], {a}[-1] = {a}[-1].copy(), {a}[0].copy()",
    ],
    "scatters_into({a})": ["np.multiply.at({a}, [0, -1, 0], {n})"],
    _APART: [
        "np.copyto({a}, {p}, where={mask})",
        "np.putmask({a}, {mask}, {p})",
        "np.fill_diagonal({a}, {p})",
        "np.put({a}, [0, -1, 0], {p})",
        "{a}[..., [0, -1, 0]] = {p}",
    ],
    _SUMS: ["np.cumsum({a}, {d}, out={a})"],
}


def in_a_loop(function, *arguments):
    """Many functions are compiled only there. The program cannot tell that there is one trip."""
    out = np.zeros_like(function(*arguments))
    for _ in range(1 + int((out != 0).any())):
        out[...] = function(*arguments)
    return out


def positive_definite(x):
    factor = np.atleast_2d(x % 3).astype(float)
    factor = factor[(0,) * (factor.ndim - 2)][:4, :9]
    return factor @ factor.T + np.eye(len(factor))
