import itertools
import re

import numpy as np
import pytest

import loopcast as lc
from loopcast._explain import Casts, Journal
from loopcast.codegen import dtypes
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.parser import parse
from loopcast.codegen.promotion import Policy
from support.programs import kernel

ATTENTION = """
def f(q, k, v):
    e = np.exp(q @ k.T)
    return {}
"""


@pytest.fixture
def explain(on_code):
    def run(code, signature, *options):
        if "def " not in code:
            code = f"def f(x, y=None):\n    return {code}\n"
        run = on_code("explain", code, signature, "--json", *options)
        assert run.status == 0, run.err
        return run.json

    return run


def notes(report, kind):
    return [
        note | {"text": line["text"]}
        for line in report["lines"]
        for note in line["notes"]
        if note["kind"] == kind
    ]


def said(report, kind):
    return "\n".join(f"{note['message']}: {note['reason']}" for note in notes(report, kind))


def test_the_advice_takes_a_kernel_out_of_float64(on_code):
    code = "def f(acc, scale):\n    return acc * scale\n"
    text = on_code("explain", code, "i32[n], f32[n]").text
    assert "kernel.py:4: return acc * scale\n  cast     acc: int32 -> float64\n" in text
    fixed = code.replace("acc *", re.search(r"warning: .* write (\S+)", text)[1] + " *")
    text = on_code("explain", fixed, "i32[n], f32[n]").text
    assert "0 warnings" in text
    assert "float64" not in text


@pytest.mark.parametrize(
    ("code", "signature", "cast", "reason", "warning"),
    [
        ("x * y", "i32[n], f16[n]", "i32 f64", "narrowest float that has room", "float64"),
        ("x + y", "f16[n], f32[n]", "f16 f32", "the wider float wins", None),
        ("x + y", "f16[n], bf16[n]", "bf16 f32", "neither 16-bit float", None),
        ("x + y", "i8[n], u8[n]", "u8 i16", "narrowest integer that holds both", None),
        ("x + y", "i64[n], u64[n]", "u64 f64", "no integer holds both", "float64"),
        ("x / y", "i8[n], i8[n]", "i8 f64", "divides integers", "x.astype(np.float32)"),
        ("x * 0.5", "i8[n]", "i8 f64", "a Python number of a higher kind", "float64"),
        ("x * y", "f32[n], float", "float f32", "takes the dtype of the array", None),
        ("x * y", "f16[n], float", "float f16", "takes the dtype of the array", "65504"),
        ("x * 1e5", "f16[n]", "float f16", "takes the dtype of the array", "100000.0 is infinite"),
        ("x + y", "bool[n], i8[n]", "bool i8", "higher kind", None),
        ("x.sum()", "i8[n]", "i8 i64", "have 64 bits", None),
        ("x.sum()", "f16[n]", "f32 f16", "rounded once", None),
        ("x.mean()", "i8[n]", "i8 f64", "averages integers", "float64"),
        ("np.concatenate([x, y])", "i32[n], f32[n]", "i32 f64", "narrowest float", "float64"),
        ("x @ y", "f16[n,m], f32[m,n]", "f16 f32", "the wider float wins", None),
        ("np.where(x, y, y + 1)", "i8[n], i8[n]", "i8 bool", "a condition is bool", None),
        ("np.square(x)", "bool[n]", "bool i8", "is defined in that dtype", None),
        ("x[y]", "f32[n], i32[m]", "i32 i64", "an index is int64", None),
        ("def f(x, y):\n    x[:] = y", "i8[n], i32[n]", "i32 i8", "an assignment", "127 wrap"),
        ("def f(x, y):\n    x += y", "f16[n], f32[n]", "f32 f16", "an assignment", "65504"),
    ],
)
def test_the_rule_behind_a_cast(explain, code, signature, cast, reason, warning):
    casts = notes(explain(code, signature, "--backend", "reference"), "cast")
    [note] = [note for note in casts if [note["from"], note["to"]] == cast.split()][:1]
    assert note["inserted"]
    assert reason in note["reason"]
    assert note["warning"] is None if warning is None else warning in note["warning"]


def test_int32_to_float16_can_overflow_under_torchs_rules(explain):
    note, half = notes(explain("x * y", "i32[n], f16[n]", "--promotion", "torch"), "cast")
    assert "a float beats any integer" in note["reason"]
    assert "can overflow" in note["warning"]
    assert half["message"] == "arithmetic: float16 -> float32 and back"
    [note] = notes(explain("x * y", "f32[n], f64[]", "--promotion", "torch"), "cast")
    assert "0-d array" in note["reason"]


def test_a_written_cast_is_listed_without_a_warning(explain):
    [note] = notes(explain("x.astype(np.float64).sum()", "f32[n]"), "cast")
    assert (note["inserted"], note["warning"]) == (False, None)


@pytest.mark.parametrize("policy", [Policy.NUMPY, Policy.TORCH])
def test_every_cast_of_every_pair_has_a_rule(policy):
    for a, b in itertools.product(dtypes.ARRAY_DTYPES, repeat=2):
        body = (
            "x = load a[]\ny = load b[]\nz = div(x, y)\nw = lt(x, y)\nstore c[] = z\nstore d[] = w"
        )
        try:
            parameters = f"in a: {a}[], in b: {b}[], out c: f32[], out d: bool[]"
            casts = Casts(parse(kernel(parameters, body), policy=policy), policy, Journal())
        except lc.LoopcastError:
            assert policy is Policy.TORCH
            continue
        made = {op.result for op in casts.unified.body.walk() if isinstance(op, ir.Cast)}
        assert made <= casts.of.keys() or dtypes.U64 in (a, b)
        assert not [note for note in casts.notes if "signature says so" in note.reason]


@pytest.mark.parametrize(
    ("code", "signature", "kernels", "reason"),
    [
        ("x - x.mean(1, keepdims=True)", "f32[n,m]", 1, "is fused into f"),
        ("x - x.mean(0)", "f32[8,8]", 1, "is fused into f"),
        ("x - x.max(0)", "f32[n,m]", 3, "out of the cache"),
        ("x - x.max()", "f32[1000000]", 3, "too few rows"),
        ("x.max(0), x.max(1)", "f32[n,m]", 3, "reduce different axes"),
        ("x.cumsum(1)[::-1] + 1", "f32[n,m]", 2, "the other writes elsewhere"),
        ("(x @ x).max(1)", "f32[n,n]", 2, "only elementwise work"),
    ],
)
def test_what_fuses_and_why_not(explain, code, signature, kernels, reason):
    report = explain(code, signature)
    assert len(report["kernels"]) == kernels
    assert reason in said(report, "fusion")
    assert ("not fused" in said(report, "fusion")) == (kernels > 1)


@pytest.mark.parametrize(
    ("result", "queries", "expected"),
    [
        ("e / e.sum(1, keepdims=True) @ v", "n", "attention is matched"),
        (
            "e @ v / e.sum(1, keepdims=True)",
            4,
            "declined: it takes 16 queries or more, and there are 4",
        ),
        (
            "e / e.sum(1, keepdims=True) @ v, e",
            "n",
            "declined: a value on its way is needed elsewhere",
        ),
        ("e / e.sum(0) @ v", "n", "declined: the steps between its two products are not a softmax"),
        ("e @ v", 2, "[2, 8] @ [8, m] is a plain sum of products: it is too thin"),
    ],
)
def test_patterns(explain, result, queries, expected):
    signature = f"f32[{queries},8], f32[m,8], f32[m,8]"
    text = said(explain(ATTENTION.format(result), signature, "--backend", "reference"), "pattern")
    assert expected in text
    assert text.count("attention is") == 1


def test_threads_do_not_share_out_a_few_columns_that_they_write(explain):
    report = explain("np.cumsum(x, axis=0)", "f32[700000,3]")
    assert "would write to the same cache lines" in said(report, "threads")
    assert explain("np.cumsum(x, axis=1)", "f32[3,700000]")["kernels"][0]["threaded"]
    assert explain("np.cumsum(x, axis=0)", "f32[700,3000]")["kernels"][0]["threaded"]


def test_vectors_and_threads_are_those_of_the_source(explain, show):
    code = "def f(x):\n    return np.exp(x)\n"
    [found] = explain(code, "f32[n]", "--target", "avx2")["kernels"]
    source = show(code, "f32[n]", "--target", "avx2").text
    assert found["threaded"] in source
    assert f"+= {found['widths']['i']})" in source
    report = explain(code, "f32[100]")
    assert "not threaded: there is too little work" in said(report, "threads")
    assert "omp parallel" not in show(code, "f32[100]").text
    [found] = explain(code, "f32[65536]", "--backend", "triton")["kernels"]
    source = show(code, "f32[65536]", "--backend", "triton").text
    assert f"[({found['grid']},)]" in source
    assert f"num_warps={found['warps']}" in source
    assert f"arange(0, {found['widths']['i']})" in source


@pytest.mark.parametrize(
    ("body", "kind", "reason"),
    [
        ("for i in range(1, len(x)): x[i] += x[i - 1]", "vectors", "that another writes"),
        ("for i in range(1, len(x)): x[i] += x[i - 1]", "threads", "that another reads"),
        ("s = x[0]\nfor i in range(len(x)): s = s * x[i] + 1\nx[0] = s", "vectors", "carries s"),
        ("for i in lc.parallel(len(x)):\n  for j in range(i): x[i] += 1", "vectors", "limits of"),
        ("for i in lc.parallel(len(x)): lc.atomic_add(x, y[i], 1)", "vectors", "atomic updates"),
        ("while x[0] > 1: x[0] /= 2", "vectors", "each trip decides"),
        ("for i in range(len(y)): x[0] = x[i]", "vectors", "element of its own, on line"),
        ("x[...] = x.cumsum()", "threads", "no axis is kept"),
        ("for i in lc.parallel(len(x)): x[i] = y[y[i]]", "vectors", "y is read with scattered"),
    ],
)
def test_why_a_loop_is_not_vectorised_or_threaded(explain, body, kind, reason):
    code = "@lc.kernel\ndef f(x, y):\n    " + body.replace("\n", "\n    ")
    assert reason in said(explain(code, "f32[n], i32[n]"), kind)


@pytest.mark.parametrize(
    ("body", "kind", "reason"),
    [
        ("for t in range(0, 3) { a = load x[t]\n store y[t] = a }", "vectors", "too few trips"),
        (
            "axis j = n\n for t in range(0, 3) { a = load y[n - 1 - j]\n store y[j] = a }",
            "threads",
            "one lane may touch",
        ),
    ],
)
def test_the_pass_that_decides_gives_the_reason(loopcast, tmp_path, body, kind, reason):
    head = "loopcast 1 unified\nprogram main(size n, in x: f32[n], inout y: f32[n])"
    text = f"{head} {{ kernel k {{ {body} }} }}".replace("{", "{\n").replace("}", "\n}")
    (path := tmp_path / "k.lcir").write_text(text)
    assert reason in said(loopcast("explain", path, "--json").json, kind)


@pytest.mark.parametrize("backend", ["cpp", "triton"])
@pytest.mark.parametrize("body", ["x[i + 1] = x[i]", "x[y[i]] = x[y[i]] * 2 + 1"])
def test_a_parallel_loop_that_runs_in_order_is_not_called_serial(explain, body, backend):
    code = f"@lc.kernel\ndef f(x, y):\n    for i in lc.parallel(len(x) - 1): {body}"
    threads = said(explain(code, "f32[n], i32[n]", "--backend", backend), "threads")
    assert "in order" in threads
    assert "outermost loop is serial" not in threads


@pytest.mark.parametrize(
    "code", ["x * y", "x[::2] + 1", "x - x.max(0)", "(x @ x.T).max(1)", "x[3, 8:16] * y[0]"]
)
def test_bytes_are_those_that_a_run_touches(explain, code):
    from benchmarks.traffic import counting

    x, y = np.ones((64, 32), np.float32), np.ones(32, np.float16)
    with counting() as traffic:
        lc.jit(eval(f"lambda x, y: {code}"), backend="triton-interpret")(x, y)
    [memory] = explain(code, "f32[64,32], f16[32]", "--backend", "triton")["memory"]
    assert memory["moved"] == traffic.distinct


def test_temporaries(explain):
    [memory] = explain("(x @ x).max(1)", "f32[n,n]")["memory"]
    [temporary] = [array for array in memory["arrays"] if array["role"] == "temp"]
    assert (temporary["line"], temporary["written"]) == (4, "4 * n * n")
    assert explain("x + 1", "f32[n]")["memory"][0]["workspace"] == 0


def test_guards(explain):
    report = explain("x[2:-2] * 2 if y > 0 else x", "f32[n], float")
    assert report["guards"][0] == "gt(y, 0)" and "n >= 5" in report["guards"]
    assert explain("x + 1", "f32[n]")["guards"] == []


def test_external_calls(explain):
    report = explain("np.sort(x * 2) + 1", "f32[n]")
    assert report["external_calls"] == ["np.sort"]
    assert "np.sort is called in NumPy" in said(report, "external")
    assert len(report["kernels"]) == len(report["memory"]) == 2


def test_a_line_cannot_send_codes_to_the_terminal(on_code):
    text = on_code("explain", "def f(x):\n    return x * 0.5  # \x1b[2J [red]\n", "i8[n]").text
    assert "[2J [red]" in text
    assert "\x1b" not in text


TILED = """
    def f(a, b, rows):
        out = np.empty((len(rows), b.shape[1]), np.float32)
        for i, j in lc.tiles(out.shape):
            total = lc.zeros((i, j), np.float32)
            for k in lc.tiles(len(b)):
                total += lc.dot(a[rows[i], k], b[k, j])
            out[i, j] = total
        return out
"""


def notes_by_kind(report):
    found = {}
    for line in report["lines"]:
        for note in line["notes"]:
            found.setdefault(note["kind"], []).append((line["line"], note["message"]))
    return found


@pytest.mark.parametrize("target", ["amx", "avx2", "sm_90"])
def test_tiles_checks_and_waits(on_code, target):
    signature = "bf16[n,512], bf16[512,512], i32[512]"
    notes = notes_by_kind(on_code("explain", TILED, signature, "--target", target, "--json").json)
    assert re.fullmatch(
        r"a tile takes \d+ along i \(of 512\), \d+ along j .*", notes["tiles"][0][1]
    )
    assert ("AMX" in str(notes["tiles"])) == (target == "amx")
    assert notes["checks"] == [(9, "an index along axis 0 is checked as the program runs")]
    assert notes.get("waits", []) == [(9, "the host waits for the GPU")] * (target == "sm_90")


def test_a_spill_to_global_memory(on_code):
    code = """
        def f(x):
            for i in lc.parallel(len(x)):
                row = x[i] * 2
                for j in range(1, len(row)):
                    row[j] += row[j - 1]
                x[i] = row[::-1]
    """
    text = on_code("explain", code, "f32[n,m]", "--target", "sm_90").text
    assert "row spills to global memory: 4 * m B a program" in text and "0 warnings" in text


@pytest.mark.parametrize(
    ("size", "words"),
    [
        ("n", " B\nwarning: the workspace grows faster with n than"),
        (4096, "MiB\nwarning: the workspace is 2,0"),
    ],
)
def test_a_workspace_that_outgrows_the_arguments(on_code, size, words):
    code = "def f(x): d = np.cumsum(x[:, None] * x, 0); return (d * d.T).max(1)"
    text = on_code("explain", code, f"f32[{size}]", "--target", "avx2").text
    assert words in text and "1 warning" in text
