"""The tutorial's lessons run, in order, as one script."""

import re
import runpy
from pathlib import Path

import pytest

from support.tools import require_module

TEXT = (Path(__file__).parents[1] / "docs/guide/tutorial.md").read_text()
BLOCKS = re.findall(r"```python\n(.*?)```", TEXT, re.DOTALL)


def run(blocks, folder):
    assert all("assert " in block for block in blocks)
    (path := folder / "tutorial.py").write_text("\n".join(blocks))
    runpy.run_path(str(path))


def test_the_lessons_in_numpy(tmp_path):
    run([block for block in BLOCKS if "torch" not in block], tmp_path)


@pytest.mark.exhaustive
def test_the_lesson_in_pytorch(tmp_path):
    require_module("torch")
    run([BLOCKS[0], *(block for block in BLOCKS if "torch" in block)], tmp_path)
