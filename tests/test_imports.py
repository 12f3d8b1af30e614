"""What importing and using loopcast loads. pyproject.toml has the contracts between its parts."""

import subprocess
import sys

import pytest

from support.tools import require_module

USES = {
    "import": "",
    "call": "loopcast.jit(lambda x: x + 1)(numpy.ones(3))",
    "Triton source": "loopcast.jit(lambda x: x + 1).lower(numpy.ones(3), backend='triton').source",
}


def modules_after(code):
    script = f"import sys, numpy, loopcast\n{code}\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


@pytest.mark.parametrize("use", USES)
def test_no_framework_is_loaded(use):
    modules = modules_after(USES[use])
    assert "loopcast.codegen" in modules
    assert not modules & {"torch", "triton", "typer", "rich"}


def test_no_module_loads_inductor():
    require_module("torch")
    modules = modules_after(
        "import importlib, pkgutil\n"
        "for found in pkgutil.walk_packages(loopcast.__path__, 'loopcast.'):\n"
        "    importlib.import_module(found.name)"
    )
    assert {"loopcast.cli._show", "loopcast.backends.triton.compiler"} <= modules
    assert "torch._inductor" not in modules
