"""What importing and using loopcast loads. pyproject.toml has the contracts between its parts."""

import subprocess
import sys

import cloudpickle
import numpy as np
import pytest

import loopcast as lc
from support.tools import require_module

USES = {
    "name": "loopcast.jit",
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


def test_the_compiler_is_loaded_on_first_use():
    assert "loopcast.codegen" not in modules_after("assert 'jit' in dir(loopcast)")
    assert set(lc.__all__) == {*lc._language.__all__, "kernels"}
    with pytest.raises(AttributeError, match="no attribute 'jitt'"):
        lc.jitt  # noqa: B018


PICKLED = cloudpickle.dumps(lc.jit(lambda x: np.sort(x), backend="llvm"))
WAYS_IN = {
    "star": "from loopcast import *",
    "library": "from loopcast.kernels import matmul; matmul(numpy.eye(2), numpy.eye(2))",
    "builders": "import loopcast.ir; loopcast.ir.GraphBuilder()",
    "conformance": "from loopcast.plugins import conformance\n"
    "conformance('llvm', only='products in float32')",
    "pickled jit": f"import pickle; jit = pickle.loads({cloudpickle.dumps(lc.jit)})\n"
    "jit(lambda x: x.prod())(numpy.ones(3))",
    "pickle": f"import pickle; assert pickle.loads({PICKLED})(numpy.array([2, 1]))[0] == 1",
}


@pytest.mark.parametrize("way", WAYS_IN)
def test_every_way_in_registers_the_library(way):
    assert "loopcast.kernels._lowerings" in modules_after(WAYS_IN[way])


def test_no_thread_traces_before_the_library_has_loaded():
    modules_after(
        "import concurrent.futures, time\n"
        "def use(number):\n"
        "    time.sleep(number / 50)\n"
        "    return loopcast.jit(lambda x: x.prod(), backend='reference')(numpy.ones(3))\n"
        "assert all(concurrent.futures.ThreadPoolExecutor(30).map(use, range(30)))"
    )


def test_no_module_loads_inductor():
    require_module("torch")
    modules = modules_after(
        "import importlib, pkgutil\n"
        "for found in pkgutil.walk_packages(loopcast.__path__, 'loopcast.'):\n"
        "    importlib.import_module(found.name)"
    )
    assert {"loopcast.cli._show", "loopcast.backends.triton.compiler"} <= modules
    assert "torch._inductor" not in modules
