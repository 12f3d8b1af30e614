import json

import pytest

from support.tools import require_module

from .places import on


@on("torch", usual=True)
@pytest.mark.parametrize("command", ["check", "bench"])
def test_a_command_runs_on_the_gpu(gpu, command, tmp_path, capsys):
    require_module("typer")
    from loopcast.cli._app import app

    (path := tmp_path / "k.py").write_text("def f(x, y):\n    x += y\n    return x * y\n")
    options = ["--args", "f16[33], f16[33]", "--backend", "triton", "--json"]
    assert not app([command, f"{path}:f", *options], standalone_mode=False)
    report = json.loads(capsys.readouterr().out)
    if command == "check":
        assert report["backends"]["triton"] == {"status": "agrees", "reason": None, "faults": []}
    else:
        assert report["timings"]["triton"]["calls"] >= 3
