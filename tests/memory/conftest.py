import pytest

from .harness import Watcher


@pytest.fixture
def watcher(monkeypatch):
    watcher = Watcher()
    monkeypatch.setattr("loopcast._jit.build", watcher.build)
    # The rest of the suite verifies every pass. Here that would take a quarter of the time.
    monkeypatch.setattr("loopcast.codegen.pipeline.verifies_every_pass", False)
    return watcher
