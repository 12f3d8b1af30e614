import importlib.util

import pytest

from loopcast.backends.arrays import cupy_kind, torch_kind
from support.tools import require_module

from .libraries import LIBRARIES


@pytest.fixture(scope="session")
def _triton_cache(tmp_path_factory):
    return str(tmp_path_factory.mktemp("triton"))


@pytest.fixture(autouse=True)
def _private_settings(monkeypatch, _triton_cache):
    monkeypatch.setenv("TRITON_CACHE_DIR", _triton_cache)
    monkeypatch.delenv("LOOPCAST_AUTOTUNE", raising=False)


@pytest.fixture
def machine(monkeypatch):
    """The stand-in, in the place of whatever GPUs there are."""
    require_module("torch")
    triton = require_module("triton")
    from . import stand_in_cupy, stand_in_driver, stand_in_torch

    machine = stand_in_driver.Machine()
    # `set_active` has no way back to having no driver.
    monkeypatch.setattr(triton.runtime.driver, "_active", stand_in_driver.Driver(machine))
    stand_in_torch.install(machine, monkeypatch)
    stand_in_cupy.install(machine, monkeypatch)
    # What is remembered of one machine's devices must not reach another's.
    for module in (torch_kind, cupy_kind):
        monkeypatch.setattr(module, "_kinds", {})
    triton.compiler.compiler.max_shared_mem.cache_clear()
    yield machine
    triton.compiler.compiler.max_shared_mem.cache_clear()


@pytest.fixture(params=LIBRARIES)
def library(request, machine):
    """Each library, on the stand-in."""
    return LIBRARIES[request.param]()


@pytest.fixture
def gpu(request):
    """The library in the place that `places.on` names."""
    place, name = request.param
    if place == "stand-in":
        request.getfixturevalue("machine")
    elif not (importlib.util.find_spec("torch") and require_module("torch").cuda.is_available()):
        pytest.skip("needs a GPU")
    elif not importlib.util.find_spec(name):
        pytest.skip(f"needs {name}")
    return LIBRARIES[name]()
