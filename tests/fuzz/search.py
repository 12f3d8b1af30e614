"""Lets Hypothesis run the scripts of one generator, and shorten the first that fails."""

import contextlib
import linecache
import runpy
import time
import traceback
from typing import NamedTuple

import hypothesis

from fuzz.choices import made_by

_SHRINKING_SECONDS = 20


class Finding(NamedTuple):
    script: str
    error: str
    summary: str

    def __str__(self):
        return self.script + "".join(f"\n# {line}".rstrip() for line in self.error.splitlines())


class Outcome(NamedTuple):
    scripts_run: int
    finding: Finding | None


class _OutOfTime(BaseException):
    """Hypothesis lets through what is not an `Exception`."""


def search(generator, seed, count, path):
    """Each script is written to `path` before it runs, so one that ends the process is there."""
    tried, deadline = {}, float("inf")

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(made_by(generator))
    def holds(script):
        nonlocal deadline
        if time.monotonic() > deadline:
            raise _OutOfTime
        if script not in tried:
            tried[script] = _finding_in(script, path)
        if tried[script]:
            deadline = min(deadline, time.monotonic() + _SHRINKING_SECONDS)
            raise _FailedError

    with contextlib.suppress(_FailedError, _OutOfTime):
        holds()
    findings = filter(None, tried.values())
    return Outcome(len(tried), min(findings, key=lambda found: len(found.script), default=None))


class _FailedError(Exception):
    pass


def _finding_in(script, path):
    path.write_text(script)
    # `lc.kernel` reads its source through this cache, which goes by the file's size and time.
    linecache.clearcache()
    try:
        runpy.run_path(str(path))
    except Exception as error:
        summary = traceback.format_exception_only(error)[0].splitlines()[0]
        return Finding(script, traceback.format_exc(limit=-4), summary[:200])
    return None
