"""Installs loopcast as a user would, and runs it away from the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from support.tools import require_program

ROOT = Path(__file__).parents[1]
# The dependencies and setuptools come from this environment, so no network is needed.
PIP_INSTALL = ["-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation"]
KERNELS = """
import sys
import numpy as np
from dequantize import dequantize
from softmax import softmax

rng = np.random.default_rng(0)
x = rng.standard_normal((5, 37), np.float32)
args = rng.integers(-999, 999, x.shape, np.int32), np.float16(x[:, :1]), np.float16(x[0])
np.testing.assert_array_equal(dequantize(*args), dequantize.__wrapped__(*args), strict=True)
np.testing.assert_allclose(softmax(x), softmax.__wrapped__(x), rtol=1e-6, strict=True)
for name, module in list(sys.modules.items()):
    if name.partition(".")[0] == "loopcast":
        print(module.__file__)
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def project(tmp_path):
    """A copy of the checkout, because a build writes into the folder that it builds."""
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist")
    return shutil.copytree(ROOT, tmp_path / "project", symlinks=True, ignore=ignored)


def install_and_use(requirement, project, tmp_path):
    site, work = tmp_path / "site", tmp_path / "work"
    run(sys.executable, *PIP_INSTALL, "--no-compile", "--target", site, requirement, cwd=tmp_path)
    shutil.copytree(project / "examples", work)
    package = project / "loopcast"
    sources = {
        Path(folder, name).relative_to(package)
        for folder, _, names in os.walk(package, followlinks=True)
        for name in names
    }
    shutil.rmtree(project)

    assert {p.name for p in site.iterdir() if p.suffix != ".dist-info"} == {"bin", "loopcast"}
    installed = site / "loopcast"
    assert {p.relative_to(installed) for p in installed.rglob("*") if p.is_file()} == sources

    # -S ignores .pth files, and with them the editable install of the checkout.
    paths = [str(site), sysconfig.get_path("purelib"), sysconfig.get_path("platlib")]
    variables = {"PYTHONPATH": os.pathsep.join(paths), "LOOPCAST_CACHE_DIR": str(work / "cache")}

    def python(*args):
        return run(sys.executable, "-S", *args, cwd=work, env=os.environ | variables)

    files = python("-c", KERNELS).splitlines()
    assert str(installed / "codegen/ir/nodes.py") in files
    assert all(Path(file).resolve().is_relative_to(installed) for file in files)
    show = ["show", "dequantize.py:dequantize", "--args", "i32[n,m], f16[n,1], f16[m]"]
    assert "#pragma omp" in python(site / "bin/loopcast", *show)
    assert "@triton.jit" in python("-m", "loopcast", *show, "--backend", "triton")


def test_from_a_wheel(project, tmp_path):
    # This builds the wheel from an sdist, and so checks both.
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", project)
    [wheel] = (tmp_path / "dist").glob("*.whl")
    install_and_use(wheel, project, tmp_path)


@pytest.mark.exhaustive
def test_from_a_git_url(project, tmp_path):
    git = [require_program("git"), "-C", project]
    settings = ["user.name=Test", "user.email=test@example.invalid", "commit.gpgsign=false"]
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, *(part for s in settings for part in ("-c", s)), "commit", "-m", "Copy")
    install_and_use(f"git+{project.as_uri()}", project, tmp_path)
