import pytest

from loopcast._building.building import Compiler

from .harness import Watcher


@pytest.fixture
def watcher(monkeypatch):
    watcher = Watcher()
    monkeypatch.setattr(Compiler, "build", lambda self, program: watcher.build(program, self.math))
    # The rest of the suite verifies every pass. Here that would take a quarter of the time.
    monkeypatch.setattr("loopcast.codegen.pipeline.verifies_every_pass", False)
    return watcher
