"""The manual's excerpts are what the commands print."""

import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def _in_the_repository(monkeypatch):
    monkeypatch.chdir(ROOT)


def test_the_sessions_in_the_manual(loopcast):
    text = (ROOT / "docs/guide/cli.md").read_text()
    sessions = re.findall(r"^\$ loopcast (.*?)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert len(sessions) == 2
    for command, output in sessions:
        run = loopcast(*shlex.split(command))
        assert run.out + run.err == output


def test_the_stages_in_the_architecture(loopcast):
    text = (ROOT / "docs/internals/architecture.md").read_text()
    command = shlex.split(re.search(r"^loopcast (show .*)", text, re.MULTILINE)[1])
    stages = re.findall(r"### [^\n]*: `(.*?)`.*?```\w*\n(.*?)```", text, re.DOTALL)
    assert len(stages) == 6
    for options, excerpt in stages:
        printed = loopcast(*command, *options.split()).text.splitlines()
        assert set(map(str.strip, excerpt.splitlines())) <= set(map(str.strip, printed))
    for path in re.findall(r"`((?:codegen|backends|kernels|loopcast|tests)/[\w/.]*)`", text):
        assert (ROOT / path).exists(), path
