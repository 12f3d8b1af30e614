import dataclasses
import functools

import pytest

from loopcast.backends.llvm import LlvmBackend
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.rewriter import Rewriter
from loopcast.codegen.pipeline import Pass
from support.tools import require_module, require_program, sampled


@pytest.fixture
def check(on_code, monkeypatch, tmp_path):
    monkeypatch.setenv("LOOPCAST_CACHE_DIR", str(tmp_path / "cache"))

    def run(code, signature, *options, backend="llvm"):
        if "def " not in code:
            code = f"def f(x, y=None):\n    return {code}\n"
        return on_code("check", code, signature, *["--backend", backend] * bool(backend), *options)

    return run


@pytest.fixture
def break_llvm(monkeypatch):
    """Makes it compute one operator with another, or scale that one's result."""

    def spoil(old, new, factor=1.0):
        class Spoiler(Rewriter):
            def rewrite(self, op):
                if not (isinstance(op, ir.Apply) and op.operator == old):
                    return super().rewrite(op)
                result, b = super().rewrite(dataclasses.replace(op, operator=new)), self.builder
                return (
                    result if factor == 1 else b.apply("mul", result, b.const(factor, result.dtype))
                )

        def initialise(backend, *args, original=LlvmBackend.__init__):
            original(backend, *args)
            backend.passes.insert(1, Pass("spoil", lambda program: Spoiler().run(program)))

        monkeypatch.setattr(LlvmBackend, "__init__", initialise)

    return spoil


def test_every_available_back_end_is_checked(check):
    require_program("g++"), require_module("triton")
    report = check("x * y", "i32[5,m], f16[m]", "--sizes", "m=19", "--json", backend="").json
    statuses = {name: verdict["status"] for name, verdict in report["backends"].items()}
    assert statuses.pop("triton") in ("agrees", "unavailable")
    assert statuses == dict.fromkeys(["cpp", "llvm", "triton-interpret", "reference"], "agrees")
    assert [case["values"] for case in report["cases"]] == ["normal", "positive", "special"]
    assert all(case["is_exact"] and not case["skipped"] for case in report["cases"])


@pytest.mark.parametrize(
    ("fault", "code", "signature", "cases"),
    [
        # Wrong only for NaN.
        (("max", "greater_of"), "np.maximum(x, y)", "f32[99], f32[99]", {3}),
        # Wrong only in the last bit.
        (("div", "div", 1 + 2**-23), "x / y", "f32[99], f32[99]", {1, 2, 3}),
        (("exp", "exp", 1.00001), "np.exp(x)", "f32[99]", {1, 2, 3}),
        (("exp", "exp", 1.001), "np.exp(x).sum(1)", "f32[9,99]", {1, 2, 4}),
        (("add", "sub"), "def f(x):\n    x += 1", "i8[99]", {1, 2, 3}),
        (("mul", "mul", 1.5), "(x * 99).astype(np.int8)", "f32[99]", {1, 2, 3}),
        (("div", "div", 1 + 2**-23), "np.exp(x), y / 3", "f64[9], f32[99]", {1, 2, 3}),
    ],
)
def test_a_fault_is_found(check, break_llvm, fault, code, signature, cases):
    break_llvm(*fault)
    run = check(code, signature, "--json", backend="llvm,reference")
    verdicts = run.json["backends"]
    assert (run.status, run.json["agrees"]) == (1, False)
    assert (verdicts["llvm"]["status"], verdicts["reference"]["status"]) == ("differs", "agrees")
    assert {fault["case"] for fault in verdicts["llvm"]["faults"]} == cases


def test_a_called_function_is_uncompiled_too(check, break_llvm):
    break_llvm("add", "sub")
    code = "@lc.jit(backend='llvm')\ndef g(x):\n    return x + 1\ndef f(x):\n    return g(x)\n"
    run = check(code, "i8[3]")
    assert run.status == 1
    assert "llvm  differs  case 1: result[0] is " in run.out


RIGHT = [
    ("(x - x.mean()).sum()", "f32[3000]"),
    ("np.exp(x).cumsum(1).argmax(1), np.tanh(x) - x", "f16[9,70]"),
    ("(x * 255).astype(np.uint8)", "f32[99]"),
    ("np.maximum(x, -x), x.min(0)", "f32[3,99]"),
    ("x[y] * 2", "bf16[7,3], i32[20]"),
    ("{'a': x.reshape(-1, 2).max(1), 'b': (len(x), None)}", "i16[n]"),
    ("np.arange(3.0)[x]", "u8[40]"),
    ("x**y", "i32[40], i32[40]"),
    ("x * y", "f16[n], y=float"),
    ("np.sort(np.exp(x)) + 1", "f32[99]"),
    ("x @ y", "bf16[n,k], bf16[k,m]"),
    ("x.var(0) / x.sum(0)", "f16[n,m]"),
    ("np.round(np.exp(x) * 1000).astype(np.int32)", "f32[n]"),
]


@pytest.mark.parametrize(("code", "signature"), sampled(RIGHT, lambda *case: case in RIGHT[:10]))
def test_what_the_contract_allows_is_no_difference(check, code, signature):
    assert "llvm  agrees" in check(code, signature).text


@pytest.mark.parametrize("option", ["--math=fast", "--promotion=torch"])
def test_other_modes(check, option):
    report = check("x * y + y", "i8[99], f16[99]", option, "--json").json
    assert report["agrees"]
    assert (report["baseline"] == "reference") == ("torch" in option)


def test_inputs_that_decide_how_long_a_loop_runs_stay_small(check):
    code = """
        @lc.kernel
        def f(x, counts):
            for i in lc.parallel(len(x)):
                for _ in range(counts[i]):
                    while abs(x[i]) > 1:
                        x[i] /= 2
    """
    assert "llvm  agrees" in check(code, "f32[9], i64[9]").text


def test_a_broken_back_end_fails_the_check(check, monkeypatch):
    monkeypatch.setenv("CXX", "false")
    run = check("-x", "f32[3]", backend="cpp")
    assert run.status == 1
    assert "cpp  fails  case 1: the C++ compiler" in run.out


@pytest.mark.parametrize(
    ("code", "options", "cause"),
    [
        ("x + y", [], "kernel.py:4: operands could not be broadcast"),
        ("x", ["--sizes", "k=3"], "unknown size 'k'; use one of n, m"),
        ("x", ["--sizes", "n"], "write NAME=N"),
        ("x", ["--backend", "gpu"], "use one of cpp, llvm"),
        ("x[x.astype(int) + 10**8]", [], "nothing was compared"),
        ("x", ["--sizes", f"n={2**45}"], "write smaller sizes"),
        ("x", ["--sizes", f"n={2**70}"], "write smaller sizes"),
    ],
)
@pytest.mark.parametrize("command", ["check", "bench"])
def test_a_mistake_gets_one_message(on_code, command, code, options, cause):
    run = functools.partial(
        on_code, command, f"def f(x, y):\n    return {code}\n", "f32[n], f32[m]"
    )
    if command == "bench":
        cause = cause.replace("nothing was compared", "IndexError").replace(
            "of cpp", "of auto, cpp"
        )
    assert cause in run(*options).error
