"""`engine=lc.jit` gives what pandas' own engine does."""

import math
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import loopcast as lc

ENGINE = lc.jit(backend="llvm")
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {"a": RNG.normal(size=500), "n": RNG.integers(0, 9, 500), "size": RNG.random(500, np.float32)},
    index=np.arange(500) * 2,
)
FRAME_FIRST = float(FRAME["size"][0])


def collatz(n, most=100):
    steps = 0
    while n > 1 and steps < most:
        n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
    return steps


@pytest.mark.parametrize(
    ("label", "function"),
    [
        ("a", lambda x: math.sqrt(x) if x > 0 else 0),
        ("a", lambda x: x if x > 50 else 0),
        ("a", lambda x: x > 0),
        ("a", lambda x: int(x) if x > 0 else None),
        ("a", lambda x: None),
        ("a", lambda x: x > 1 or x),
        ("size", lambda x: x * 0.1),
        ("size", np.float32),
        ("n", lambda n: np.uint64(n) + 2**63),
        ("n", collatz),
    ],
)
def test_map(label, function):
    column = FRAME[label]
    got = column.map(function, engine=ENGINE)
    pd.testing.assert_series_equal(got, column.map(function), check_exact=True)


def test_the_options_of_map():
    holed = FRAME.a.where(FRAME.n > 2)
    for column, function, options in [
        (holed, lambda x: int(x), {"na_action": "ignore"}),
        (FRAME.n, collatz, {"most": 3}),
        (FRAME.n[:0], collatz, {}),
    ]:
        got = column.map(function, engine=ENGINE, **options)
        pd.testing.assert_series_equal(got, column.map(function, **options))


def test_a_closure_is_read_on_every_call():
    for limit in (0.0, 1.0, -1.0):
        got = FRAME.a.map(lambda x: max(x, limit), engine=ENGINE)  # noqa: B023
        pd.testing.assert_series_equal(got, FRAME.a.clip(limit))


def by_labels(row, scale=1):
    return row.a * row["size"] if row.n > 3 else row.n * scale


@pytest.mark.parametrize(
    ("frame", "function", "options"),
    [
        (FRAME, by_labels, {"axis": 1, "scale": 2}),
        (FRAME.assign(text="t"), by_labels, {"axis": 1, "args": (3,)}),
        (FRAME.assign(text="t"), lambda row: row.n // 2, {"axis": "columns"}),
        (FRAME.astype("f4"), lambda row: sum(row), {"axis": 1}),
        (FRAME, lambda x: x.max() if x[0] > 0 else x[1], {"axis": 1, "raw": True}),
        (FRAME, lambda row: row.a * len(row) if "a" in row else 0, {"axis": 1}),
        (FRAME, lambda x: 1 if x[2] == FRAME_FIRST else x[0] * 9, {"axis": 1, "raw": True}),
        (FRAME, np.argmax, {"raw": True}),
    ],
)
def test_apply(frame, function, options):
    got = frame.apply(function, engine=ENGINE, **options)
    pd.testing.assert_series_equal(got, frame.apply(function, **options), check_exact=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: FRAME.a.map(lambda x: "high", engine=ENGINE), "a number or None"),
        (lambda: FRAME.n.astype("Int64").map(abs, engine=ENGINE), "Int64 cannot be compiled"),
        (lambda: FRAME.apply(sum, engine=ENGINE), "raw=True"),
        (lambda: FRAME.apply(lambda row: row.size, axis=1, engine=ENGINE), "no 'size'"),
        (lambda: FRAME.assign(t="t").apply(lambda r: r.t, axis=1, engine=ENGINE), "'t' is not"),
    ],
)
def test_what_is_refused(call, message):
    with pytest.raises(lc.LoopcastError, match=message):
        call()


def test_pandas_own_tests_for_nan():
    gaps = FRAME.assign(a=FRAME.a.where(FRAME.n > 2))
    for call in (
        lambda **engine: gaps.a.map(lambda x: 0 if pd.isna(x) else x, **engine),
        lambda **engine: gaps.n.map(lambda n: pd.isnull(n if n > 4 else None), **engine),
        lambda **engine: gaps.apply(lambda row: pd.notna(row.a) + 1, axis=1, **engine),
        lambda **engine: gaps.apply(lambda x: pd.notna(x).sum(), raw=True, **engine),
    ):
        pd.testing.assert_series_equal(call(engine=ENGINE), call())


def test_errors_are_pythons():
    with pytest.raises(ZeroDivisionError):
        FRAME.n.map(lambda n: 1 / n, engine=ENGINE)
    with pytest.raises(KeyError, match="b"):
        FRAME.apply(lambda row: row["b"], axis=1, engine=ENGINE)


def test_the_page(tmp_path):
    page = (Path(__file__).parents[2] / "docs/guide/pandas.md").read_text()
    script = tmp_path / "page.py"
    script.write_text("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    exec(compile(script.read_text(), script, "exec"), {"__name__": "page"})
