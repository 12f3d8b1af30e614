import re
import runpy

import numpy as np
import pytest

SCALE = "def f(x, s):\n    return x * s\n"


@pytest.mark.parametrize("backend", ["cpp", "llvm", "triton", "reference"])
@pytest.mark.one_in(2)
def test_every_stage_matches_lower(show, tmp_path, backend):
    code = "@lc.jit\n" + SCALE
    shown = show(code, "i32[3,40], f16[40]", "--backend", backend).text
    function = runpy.run_path(str(tmp_path / "kernel.py"))["f"]
    args = np.ones((3, 40), np.int32), np.ones(40, np.float16)
    lowered = function.lower(*args, backend=backend)
    assert shown == lowered.source
    for stage in lowered.stages:
        run = show(code, "i32[3,40], f16[40]", "--backend", backend, "--stage", stage)
        assert run.text == lowered.stage(stage)


@pytest.mark.parametrize("backend", ["cpp", "triton"])
def test_named_sizes_keep_their_names_in_every_stage(show, backend):
    code = "def f(x):\n    return x / x.sum(axis=1, keepdims=True)\n"
    refusal = show(code, "f32[rows,k]", "--backend", backend, "--stage", "?").error
    *stages, last = refusal.partition("use one of ")[2].strip().split(", ")
    assert [stages[0], stages[-1], last] == ["graph", "source", "asm"] and "logical" in stages
    for stage in stages:
        text = show(code, "f32[rows,k]", "--backend", backend, "--stage", stage).text
        assert {"rows", "k"} <= set(re.findall(r"\w+", text))


@pytest.mark.parametrize(
    ("options", "instruction"),
    [
        ("--backend triton --target sm_90", "ld.global.v4"),
        ("--backend triton", ".target sm_90"),
        ("--target gfx942", "v_mul_f32"),
        ("--backend cpp", ".globl"),
        ("--backend llvm --target neon", "fmul\tv"),
        ("--backend llvm --target avx2", "vmulps"),
    ],
)
def test_assembly(show, options, instruction):
    code = "def f(x):\n    return x * x[0]\n"
    text = show(code, "f32[n]", "--stage", "asm", *options.split()).text
    assert instruction in text.replace("v_pk_mul", "v_mul")
    assert "def " not in text


def test_a_cpu_target_sets_the_vector_width(show):
    code = "def f(x):\n    return x + x\n"
    assert "f32x4" in show(code, "f32[n]", "--target", "neon").text
    assert "f32x8" in show(code, "f32[n]", "--target", "avx2").text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--backend triton --target avx2", "unknown GPU target 'avx2'; use one of sm_80"),
        ("--backend cpp --target sm_90", "unknown CPU target 'sm_90'; use one of baseline"),
        ("--target sm90", "neon, sm_80"),
        ("--backend reference --target sm_90", "has no targets"),
        ("--backend reference --stage asm", "unknown stage 'asm'"),
    ],
)
def test_a_target_or_stage_that_the_back_end_lacks(show, options, cause):
    assert cause in show("def f(x):\n    return -x\n", "f32[n]", *options.split()).error


@pytest.mark.parametrize(
    ("expression", "shape"),
    [
        ("x.reshape(-1, 2)", "[(n // 2), 2]"),
        ("x.reshape(64, -1)", "[64, (n // 64)]"),
        ("x[2:-2]", "[n - 4]"),
        ("x[:, None] + x", "[n, n]"),
        ("np.concatenate([x, x])", "[2 * n]"),
        ("x + np.arange(len(x), dtype=np.float32)", "[n]"),
    ],
)
def test_shapes_are_computed_from_names(show, expression, shape):
    graph = show(f"def f(x):\n    return ({expression}) * 2\n", "f32[n]", "--stage", "graph").text
    assert f"f32{shape} = mul" in graph


def test_no_data_is_allocated(show):
    signature = "f64[1000000,1000000], f64[a,b,c,d,e,1,1]"
    assert "x: f64[1000000, 1000000]" in show(SCALE, signature, "--stage", "graph").text


def test_no_compiler_is_needed(show, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("CXX", "absent")
    assert "#pragma omp" in show(SCALE, "f32[n], f32[]").text


@pytest.mark.parametrize(
    ("scalar", "result", "is_parameter"),
    [
        ("float", "f16", True),
        ("int", "f16", True),
        ("f32", "f32", True),
        ("i64", "f64", True),
        ("s=float", "f16", True),
        ("2.5", "f16", False),
        ("-1", "f16", False),
        ("True", "f16", False),
    ],
)
def test_scalars(show, scalar, result, is_parameter):
    ir = show(SCALE, f"f16[n], {scalar}", "--stage", "ir").text
    parameters = ir[ir.index("program") : ir.index(") {")]
    assert re.search(rf"out \w+: {result}\[n\]", parameters)
    assert bool(re.search(r"\bs\b", parameters)) == is_parameter


def test_keywords_none_and_tuples(show):
    code = "def f(x, w=None, *, axis=0):\n    return (x if w is None else x * w).sum(axis)\n"
    graph = show(code, "f32[a,b,c], None, axis=(0, -1)", "--stage", "graph").text
    assert "f32[b] =" in graph
    assert "mul" not in graph


def test_captured_globals_and_defaults(show):
    code = """
        WEIGHTS, GAIN = np.ones((3, 4), np.float32).T, 1.5
        def f(x, s, shift=0.25):
            return x * WEIGHTS * GAIN * s + shift
    """
    graph = show(code, "f16[n,4,3], float", "--stage", "graph").text
    for expected in ("WEIGHTS: f32[4, 3]", "x: f16[n, 4, 3]", "1.5", "0.25"):
        assert expected in graph


def test_arguments_can_be_written_to(show):
    code = "def f(x, y):\n    x += y\n"
    assert "store x[" in show(code, "f32[n], f32[n]", "--stage", "ir").text


def test_the_decorators_options_are_kept(show):
    code = "@lc.jit(backend='triton', promotion='torch', math='fast')\n" + SCALE
    assert 'math="fast"' in show(code, "i32[n], f16[n]").text
    assert "#pragma omp" in show(code, "i32[n], f16[n]", "--backend", "cpp").text
    assert "f16[n] = mul" in show(code, "i32[n], f16[n]", "--stage", "graph").text


@pytest.mark.parametrize(
    ("code", "signature", "options", "expected"),
    [
        (SCALE, "f32[n], f32[m]", [], ["kernel.py:4: ", "(n,) (m,)", "return x * s"]),
        (SCALE, "f32[n], f32[6720]", [], ["(n,) (6720,)"]),
        (SCALE, "f32[n]", [], ["error: f(x, s)", "missing", "'s'"]),
        (SCALE, "f32[n], 1, 2", [], ["too many"]),
        (SCALE, "f32[n], 1, t=2", [], ["'t'"]),
        (SCALE, "f32[n", [], ["']' is missing"]),
        (SCALE, "f32[n], 1", ["--backend", "cuda"], ["'cuda'", "cpp, llvm, triton"]),
        (SCALE, "f32[n], 1", ["--stage", "[red]"], ["'[red]'", "fuse, logical, ir"]),
        (SCALE, "f32[n], 1", ["--colour"], ["--colour"]),
        ("@lc.jit(promotion='strict')\n" + SCALE, "i32[n], f16[n]", [], ["kernel.py:5: "]),
        (
            "def f(x):\n    return [v for v in x[:2] if v]",
            "f32[n]",
            ["--backend", "triton"],
            ["kernel.py:4: "],
        ),
        ("def f(x):\n    return y", "f32[n]", [], ["kernel.py:4: f raised NameError", "'y'"]),
        ("def f(x):\n    raise KeyError('[/b]')", "f32[n]", [], ["KeyError: '[/b]'"]),
        ("import json\ndef f(x):\n    json.loads('')", "f32[n]", [], ["kernel.py:5: f raised"]),
        (
            "def f(x):\n    return f(x)",
            "f32[n]",
            ["--backend", "triton"],
            ["kernel.py:4: ", "nested too deeply"],
        ),
        ("def f(x):\n    return x.reshape(-1, 1001)", "f32[n]", [], ["kernel.py:4: ", "1001"]),
        ("def f(x):\n    return x[1:] + x", "f32[n]", [], ["for the size n; write"]),
        ("def f(x, a):\n    return x.sum(a)", "f32[n], int", [], ["with 4 for argument 2"]),
        ("def f(x):\n    return x * len(str(x.shape[0]))", "f32[n]", [], ["value of the size n"]),
        ("def f(x, k):\n    return x * len(range(k))", "f32[n], k=int", [], ["each value of k"]),
    ],
)
def test_a_mistake_gets_one_message(show, code, signature, options, expected):
    message = show(code, signature, *options).error
    assert [part for part in expected if part not in message] == []
    assert message.count("\n") <= 4


def test_options_replace_the_decorators(show):
    code = "@lc.jit(promotion='strict')\n" + SCALE
    assert "f16[n] = mul" in show(code, "i32[n], f16[n]", "--promotion=torch", "--stage=graph").text
    assert 'math="fast"' in show(SCALE, "f32[n], 2", "--math=fast", "--backend=triton").text
    assert "use one of exact, fast" in show(SCALE, "f32[n], 2", "--math=quick").error


def test_a_diff_has_what_one_pass_changed(show):
    lines = show(SCALE, "i32[n], f32[n]", "--diff", "unify_dtypes").text.splitlines()
    assert lines[:2] == ["--- before unify_dtypes", "+++ after unify_dtypes"]
    assert [line[0] for line in lines if "cast(" in line] == ["+", "+"]
    assert [line[0] for line in lines if "mul<f64, f64>" in line] == ["-"]
    assert show(SCALE, "i32[n], 2", "--diff", "widen_halves") == (
        0,
        "",
        "widen_halves changed nothing\n",
    )
    assert "use one of unify_dtypes, " in show(SCALE, "i32[n], 2", "--diff", "unify").error
    assert "choose one" in show(SCALE, "i32[n], 2", "--diff", "simplify", "--stage", "ir").error


def test_the_diff_of_a_graph_pass(show):
    text = show("def f(a):\n    return a @ a\n", "f32[n,n]", "--diff", "apply_patterns").text
    assert re.search(r"\n-.* = matmul\(a, a\)\n.*\n\+  call tiled_product", text, re.DOTALL)


def test_external_calls_stand_between_the_regions(show, on_code):
    code = "def f(x):\n    return np.sort(x * 2) + 1\n"
    for stage in ("ir", "source"):
        before, after = show(code, "f32[n]", "--stage", stage).text.split("==== np.sort is called")
        assert ("mul(" if stage == "ir" else "loopcast_call") in before
        assert ("add(" if stage == "ir" else "loopcast_call") in after
    assert show(code, "f32[n]", "--diff", "unify_dtypes").text.count("+++ after") == 2
    assert "calls np.sort in NumPy" in on_code("opt", code, "f32[n]").error
