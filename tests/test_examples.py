import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"


def test_the_demo(tmp_path):
    done = subprocess.run(
        [sys.executable, EXAMPLES / "demo.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert re.findall(r"(written|inserted): +(.*)", done.stdout) == [
        ("written", "i32 to f32"),
        ("inserted", "f16 to f32"),
        ("inserted", "f16 to f32"),
        ("written", "f32 to f16"),
    ]
    for each_kernel in ("#pragma omp", "@triton.jit", "The result", "x the speed of NumPy"):
        assert done.stdout.count(each_kernel) == 2
    assert len(done.stdout.splitlines()) < 200


@pytest.mark.parametrize(("tolerance", "error"), [(0, SystemExit), (1e-6, AssertionError)])
def test_the_demo_stops_at_a_wrong_result(monkeypatch, tolerance, error):
    monkeypatch.syspath_prepend(EXAMPLES)
    demo = runpy.run_path(str(EXAMPLES / "demo.py"))
    softmax = demo["softmax"]

    def wrong(x):
        return softmax(x) * np.float32(1.0001)

    wrong.__name__, wrong.__wrapped__, wrong.lower = "softmax", softmax.__wrapped__, softmax.lower
    with pytest.raises(error):
        demo["present"](wrong, (np.ones((3, 8), np.float32),), tolerance)


def test_the_examples_use_only_the_public_api():
    imports = {
        line
        for path in EXAMPLES.rglob("*.py")
        for line in re.findall(r"^ *(?:from|import) loopcast.*", path.read_text(), re.MULTILINE)
    }
    public = r"import loopcast( as lc|\.torch)|from loopcast(\.plugins)? import [A-Za-z, ]+"
    assert imports and all(re.fullmatch(public, line.strip()) for line in imports)


def test_the_readmes_example(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    (tmp_path / "readme.py").write_text("\n".join(blocks))
    names = runpy.run_path(str(tmp_path / "readme.py"))
    (u := np.zeros_like(names["u"]))[0] = 1
    names["relax"].__wrapped__(u, 1e-6)
    np.testing.assert_array_equal(names["u"], u, strict=True)
    a = np.arange(12, dtype=np.float32).reshape(3, 4)
    np.testing.assert_array_equal(names["matmul"](a, a.T), a @ a.T, strict=True)


def test_the_fit_finds_the_rates_and_draws_them(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path / "fit.svg")])
    runpy.run_path(str(EXAMPLES / "fit_epidemic.py"), run_name="__main__")
    found, truth = np.array(
        re.findall(r"([\d.]+), truly ([\d.]+)", capsys.readouterr().out), float
    ).T
    np.testing.assert_allclose(found, truth, rtol=0.02)
    assert len(found) == 3 and "<svg" in (tmp_path / "fit.svg").read_text()


def test_the_guide_to_gradients(tmp_path):
    text = (ROOT / "docs/guide/gradients.md").read_text()
    (tmp_path / "guide.py").write_text(
        "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    )
    assert runpy.run_path(str(tmp_path / "guide.py"))["best"].success
