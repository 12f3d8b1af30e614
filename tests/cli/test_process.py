"""What only a real process shows: terminals, pipes, hash seeds and locales."""

import contextlib
import os
import pty
import re
import shlex
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from support.tools import sampled

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "loopcast", "show"]
SOFTMAX = [*COMMAND, f"{ROOT}/examples/softmax.py:softmax", "--args", "f16[n,m]"]


def run(command, **variables):
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def test_version(loopcast):
    assert loopcast("--version").text == f"loopcast {version('loopcast')}\n"


@pytest.mark.parametrize(
    "command",
    sampled(
        [(name,) for name in ("show", "explain", "opt", "cache", "check", "bench", "doctor")],
        lambda name: name not in ("check", "bench", "doctor"),
    ),
)
def test_the_examples_in_the_help_work(loopcast, monkeypatch, tmp_path, command):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOOPCAST_CACHE_DIR", str(tmp_path / "cache"))
    for folder in ("examples", "tests"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    assert f"  {command} " in loopcast("--help").text
    examples = re.findall(r"^ +loopcast (.*)", loopcast(command, "--help").text, re.MULTILINE)
    assert len(examples) >= 2
    for example in examples:
        assert loopcast(*shlex.split(example)).text or "--html" in example


@pytest.mark.exhaustive
def test_reports_and_pages_are_the_same_on_every_run():
    script = "from loopcast.cli._app import app; import sys\n"
    script += "for command in (['explain'], ['show', '--html', '/dev/stdout']):\n"
    script += "    app([*command, *sys.argv[1:]], standalone_mode=False)"
    command = [sys.executable, "-c", script, *SOFTMAX[4:]]
    first, second = (run(command, PYTHONHASHSEED=seed, COLUMNS=seed + "0").stdout for seed in "29")
    assert "is vectorised" in first
    assert "</html>" in first
    assert first == second


@pytest.mark.parametrize(["backend"], sampled([("cpp",), ("triton",)], lambda b: b == "cpp"))
def test_a_pipe_gets_the_same_plain_text_on_every_run(loopcast, backend):
    command = [*SOFTMAX, "--backend", backend]
    expected = loopcast(*command[3:]).text
    for seed in "12":
        assert run(command, PYTHONHASHSEED=seed, COLUMNS="20", FORCE_COLOR="1").stdout == expected


def test_a_terminal_gets_the_same_text_in_colour(loopcast):
    reader, terminal = pty.openpty()
    variables = {k: v for k, v in os.environ.items() if k != "NO_COLOR"} | {"TERM": "xterm"}
    shown = b""
    with subprocess.Popen(SOFTMAX, stdout=terminal, env=variables) as process:
        os.close(terminal)
        with contextlib.suppress(OSError):  # how Linux reports that the other end has closed
            while chunk := os.read(reader, 65536):
                shown += chunk
    os.close(reader)
    plain, colours = re.subn(r"\x1b\[[\d;]*m", "", shown.decode().replace("\r\n", "\n"))
    assert process.returncode == 0
    assert colours > 0
    assert plain == loopcast(*SOFTMAX[3:]).text


@pytest.mark.parametrize(["stage"], sampled([("graph",), ("source",)], lambda s: s == "graph"))
def test_a_closed_pipe_is_quiet(stage):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*SOFTMAX, "--stage", stage], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.stderr == b""


def test_characters_that_the_locale_lacks(tmp_path):
    (tmp_path / "k.py").write_text("def f(x):\n    return -x  # 符号\n", encoding="utf-8")
    done = run([*COMMAND, f"{tmp_path}/k.py:f", "--args", "i8[n]"], PYTHONIOENCODING="ascii")
    assert "return -x  # \\u7b26\\u53f7" in done.stdout


def test_an_error_without_a_line_points_at_no_file():
    done = run(SOFTMAX[:-2])
    assert (done.returncode, done.stdout) == (1, "")
    assert re.fullmatch(
        r"error: softmax\(.*missing a required argument: 'x'; .*--args.*\n", done.stderr
    )
