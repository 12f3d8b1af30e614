import functools
import json
import linecache
import sys
import textwrap
from typing import NamedTuple

import pytest

from loopcast.cli import main


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def text(self):
        assert (self.status, self.err) == (0, "")
        return self.out

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def error(self):
        assert self.status != 0
        assert self.out == ""
        assert "error: " in self.err.lower()
        assert "Traceback" not in self.err
        return self.err


@pytest.fixture
def loopcast(monkeypatch, capsys):
    """Runs the command in this process."""

    def run(*args):
        monkeypatch.setattr(sys, "argv", ["loopcast", *map(str, args)])
        with pytest.raises(SystemExit) as stop:
            main()
        return Run(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def on_code(loopcast, tmp_path):
    """Runs a command on `f` from a file with this code, which starts on line 3."""

    def run(command, code, signature, *options, name="f"):
        path = tmp_path / "kernel.py"
        linecache.clearcache()
        path.write_text("import numpy as np\nimport loopcast as lc\n" + textwrap.dedent(code))
        return loopcast(command, f"{path}:{name}", "--args", signature, *options)

    return run


@pytest.fixture
def show(on_code):
    return functools.partial(on_code, "show")
