import importlib.util

import pytest

collect_ignore_glob = [] if importlib.util.find_spec("triton") else ["test_*.py"]


@pytest.fixture(autouse=True)
def _on_loopcast(monkeypatch):
    """LLVM builds sooner than a C++ compiler does, so it is the default here."""
    from support.triton_cpu import activated

    monkeypatch.setenv("LOOPCAST_TRITON_BUILD", "llvm")
    with activated():
        yield


@pytest.fixture(params=["llvm", pytest.param("cpp", marks=pytest.mark.exhaustive)])
def each_build(request, monkeypatch, _on_loopcast):
    monkeypatch.setenv("LOOPCAST_TRITON_BUILD", request.param)
