"""Takes a logical program through a back end's passes, unless the cache has what they make."""

from __future__ import annotations

import functools
import hashlib
import os
import pickle
import sys
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np

from loopcast._building import progress
from loopcast.backends.protocol import Backend, BuildCache, Repeatable
from loopcast.codegen.ir.nodes import Program
from loopcast.codegen.ir.printer import print_program
from loopcast.codegen.pipeline import Pass, run_passes


class Printed(NamedTuple):
    """A program after the passes, and its source."""

    program: Program
    source: str


def generate_source(logical: Program, backend: Backend, cache: BuildCache) -> Printed:
    if not isinstance(backend, Repeatable):
        return _print(logical, backend)

    def write(path: Path) -> None:
        path.write_bytes(pickle.dumps(_print(logical, backend)))

    # Constants are folded with NumPy.
    versions = sys.version, np.__version__, ml_dtypes.__version__
    key = [print_program(logical), logical.name, backend.pass_settings, OWN_CODE, *versions]
    # The cache vouches for it as it does for the machine code that is loaded from there.
    found: Printed = pickle.loads(cache.file(key, ".pickle", write).read_bytes())
    return found


def _print(logical: Program, backend: Backend) -> Printed:
    def announce(number: int, step: Pass, program: Program) -> Program:
        with progress.doing(f"pass {number} of {len(backend.passes)} ({step.name})"):
            return step.run(program)

    numbered = enumerate(backend.passes, 1)
    passes = [step._replace(run=functools.partial(announce, n, step)) for n, step in numbered]
    program = run_passes(logical, passes)
    with progress.doing("printing"):
        return Printed(program, backend.source(program))


def fingerprint(*folders: Path) -> str:
    """Hash the Python files in folders. If there are none to read, it is never the same twice."""
    files = sorted(path for folder in folders for path in folder.rglob("*.py"))
    return hashlib.sha256(b"\0".join(map(Path.read_bytes, files)) or os.urandom(16)).hexdigest()


# Taken on import, so that it is of the code that runs even if the files change later.
_PACKAGE = Path(__file__).parents[1]
OWN_CODE = fingerprint(*(_PACKAGE / name for name in ("codegen", "backends", "_building")))
