import importlib.util
import math
import os
import sys
import zlib
from importlib import machinery
from pathlib import Path

import pytest

from loopcast.codegen import pipeline

pipeline.verifies_every_pass = True

# Putting the repository on sys.path would make codegen/ and backends/ importable a second time.
_spec = importlib.util.spec_from_file_location(
    "benchmarks", Path(__file__).parents[1] / "benchmarks/__init__.py"
)
sys.modules["benchmarks"] = importlib.util.module_from_spec(_spec)


class _WithoutTorch(machinery.FileFinder):
    """Where PyTorch is not installed, the folder tests/torch would be imported in its place."""

    def find_spec(self, fullname, target=None):
        return None if fullname == "torch" else super().find_spec(fullname, target)


if importlib.util.find_spec("torch").origin is None:
    _folder = str(Path(__file__).parent)
    sys.path_importer_cache[_folder] = _WithoutTorch(_folder, (machinery.SourceFileLoader, [".py"]))
    collect_ignore = [] if os.environ.get("CI") else ["torch", "gpu/test_torch_compile.py"]


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's own cache."""
    os.environ["LOOPCAST_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(tmp_path_factory.mktemp("traces"))


def pytest_addoption(parser):
    parser.addoption(
        "--on-gpu", action="store_true", help="run on the GPU what Triton's interpreter would"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of the sample of a test marked `one_in(n)`, keep a fixed nth, and at least one."""
    samples = {}
    for item in items:
        if (mark := item.get_closest_marker("one_in")) and not item.get_closest_marker(
            "exhaustive"
        ):
            samples.setdefault((item.function, *mark.args), []).append(item)
    for (_, n), sample in samples.items():
        sample.sort(key=lambda item: zlib.crc32(item.name.encode()))
        for item in sample[math.ceil(len(sample) / n) :]:
            item.add_marker("exhaustive")


def pytest_configure(config):
    if config.getoption("--on-gpu"):
        from support import on_gpu

        on_gpu.install()
