"""Imports the benchmarks, which are not installed."""

import importlib
import importlib.util
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def import_benchmark(name):
    # Putting the repository on sys.path would make codegen/ and backends/ importable a second time.
    if "benchmarks" not in sys.modules:
        spec = importlib.util.spec_from_file_location("benchmarks", ROOT / "benchmarks/__init__.py")
        sys.modules["benchmarks"] = importlib.util.module_from_spec(spec)
    return importlib.import_module(f"benchmarks.{name}")
