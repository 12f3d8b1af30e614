"""Which tests run: those whose tools are present, and a sample of each long matrix."""

import importlib
import importlib.util
import os
import shutil

import pytest


def missing(what):
    """CI installs every tool, so there a missing one is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def require_program(name):
    return shutil.which(name) or missing(name)


def require_module(name):
    return importlib.import_module(name) if importlib.util.find_spec(name) else missing(name)


def sampled(cases, is_default):
    """Tuples of parameters. Those that are not default run only in the exhaustive suite."""
    return [
        pytest.param(
            *case,
            id="-".join(getattr(part, "__name__", str(part)) for part in case),
            marks=() if is_default(*case) else pytest.mark.exhaustive,
        )
        for case in cases
    ]
