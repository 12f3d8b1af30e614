import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import special

from from_triton import language


@pytest.fixture(scope="module")
def interpreted(tmp_path_factory):
    pytest.importorskip("torch")
    file = tmp_path_factory.mktemp("interpreted") / "results"
    command = [sys.executable, "-P", language.__file__, file]
    subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, check=True, timeout=300)
    return pickle.loads(file.read_bytes())


SLOW_MARKS = [pytest.mark.exhaustive, pytest.mark.every_kernel]
SLOW = ("comparisons", "sorting", "random", "scans")


@pytest.mark.parametrize(
    "group", [pytest.param(g, marks=SLOW_MARKS * (g in SLOW)) for g in language.GROUPS]
)
@pytest.mark.filterwarnings("ignore:view is deprecated")
@pytest.mark.one_in(3)
def test_it_agrees_with_tritons_interpreter(group, interpreted, each_build):
    cases = language.cases_of(group)
    for case, floats, integers, *wanted in zip(
        cases, *language.run(cases), *interpreted[group], strict=True
    ):
        np.testing.assert_allclose(floats, wanted[0], rtol=2e-5, atol=2e-6, err_msg=case)
        np.testing.assert_array_equal(integers, wanted[1], err_msg=case)


def check(expected, rtol=1e-6):
    for (case, wanted), *rows in zip(expected.items(), *language.run(list(expected)), strict=True):
        wanted = np.ravel(wanted)
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(rows[0][: wanted.size], wanted, rtol=rtol, err_msg=case)
        else:
            np.testing.assert_array_equal(rows[1][: wanted.size], wanted, err_msg=case)


def test_where_the_interpreter_is_not_as_a_gpu(each_build):
    import ml_dtypes

    x, y, odd, _, _, i, j, q = language.inputs().values()
    a, b = (each.astype(ml_dtypes.bfloat16) for each in (x, y))
    with np.errstate(all="ignore"):
        check(
            {
                "tl.maximum(odd, y)": np.fmax(odd, y),
                "tl.minimum(y, odd)": np.fmin(y, odd),
                "tl.max(odd, 0)": np.fmax.reduce(odd, 0),
                "tl.min(odd * float('nan'), 1)": np.full(8, np.nan),
                "tl.clamp(odd, -1, 1)": np.fmin(np.fmax(odd, -1), 1),
                "odd.to(tl.int32)": np.nan_to_num(odd.astype("f8"))
                .clip(-(2**31), 2**31 - 1)
                .astype(int),
                "a, b = x.to(tl.bfloat16), y.to(tl.bfloat16); a * b + a": (a * b + a).astype("f4"),
                "x.to(tl.bfloat16, fp_downcast_rounding='rtz')": (x.view("i4") & -65536).view("f4"),
                "(x > 0) + (y > 0)": (x > 0) ^ (y > 0),
                "tl.where(x > 0, i // (x > 0).to(tl.int32), 0)": np.where(x > 0, i, 0),
                "tl.umulhi(q.to(tl.uint64), q.to(tl.uint64)).to(tl.int64)": np.array(
                    [int(n) ** 2 >> 64 for n in q.view("u8").flat], "u8"
                ).view("i8"),
                "tl.map_elementwise(greater, x, y)": np.maximum(x, y),
                "while tl.condition(n < 99): n *= 2; n": 176,
                "for k in range(n, 0, -3): j += k; j": j + 26,
                "tl.sort(j, 1, descending=True)": -np.sort(-j, 1),
            },
            rtol=0,
        )


@pytest.mark.exhaustive
@pytest.mark.every_kernel
def test_libdevice(each_build):
    x, y, odd, _, d, i, j, _ = language.inputs().values()
    x8, u = x.astype("f8"), i.view("u4")
    named = {"asinh": np.arcsinh, "cbrt": np.cbrt, "erfc": special.erfc, "normcdf": special.ndtr}
    named |= {
        name: getattr(np, name) for name in ["tanh", "expm1", "sinh", "rint", "trunc", "signbit"]
    }
    named |= {"exp10": special.exp10, "logb": lambda x: np.floor(np.log2(abs(x)))}
    with np.errstate(all="ignore"):
        check(
            {f"libdevice.{name}(x)": function(x8) for name, function in named.items()}
            | {
                "libdevice.asinh(d * 1e200)": np.arcsinh(d * 1e200),
                "libdevice.acosh(x)": np.arccosh(x8),
                "libdevice.atanh(d)": np.arctanh(d),
                "libdevice.sinpi(x)": np.sin(np.pi * x8),
                "libdevice.cospi(x)": np.cos(np.pi * x8),
                "libdevice.pow(x, j % 5)": x8 ** np.fmod(j, 5),
                "libdevice.pow(x, y)": x8**y,
                "libdevice.atan2(x, y)": np.arctan2(x8, y),
                "libdevice.fast_dividef(x, y)": x / y,
                "libdevice.div_rn(x, y)": x / y,
                "libdevice.fast_expf(x)": np.exp(x8),
                "libdevice.remainder(x, y)": x8 - np.rint(x8 / y) * y,
                "libdevice.round(j * 0.5)": np.trunc(j * 0.5 + np.sign(j) * 0.5),
                "libdevice.llrint(x * 9)": np.rint(x * 9).astype(int),
                "libdevice.float2int_rd(x * 9)": np.floor(x * 9).astype(int),
                "libdevice.ldexp(x, j)": np.ldexp(x, j),
                "libdevice.float_as_int(libdevice.nextafter(x * (j & 1), y))": np.nextafter(
                    x * (j & 1).astype("f4"), y
                ).view("i4"),
                "libdevice.isnan(odd)": np.isnan(odd),
                "libdevice.isinf(odd)": np.isinf(odd),
                "libdevice.finitef(odd)": np.isfinite(odd),
                "libdevice.isfinited(odd.to(tl.float64))": np.isfinite(odd),
                "libdevice.popc(i)": np.bitwise_count(u),
                "libdevice.clz(j)": [32 - int(n).bit_length() for n in j.view("u4").flat],
                "libdevice.ffs(j)": [int(n & -n).bit_length() for n in j.flat],
                "libdevice.brev(i).to(tl.uint32)": [int(f"{n:032b}"[::-1], 2) for n in u.flat],
                "libdevice.mulhi(i, j)": i.astype("i8") * j >> 32,
            }
        )


def test_the_table_has_every_function():
    page = Path(__file__).parents[2] / "docs/reference/triton-language.md"
    assert page.read_text() == language.table()
    assert [name for name in language.functions() if f"`{name}`" not in language.table()] == []
