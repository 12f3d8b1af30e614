"""Builds the library, and writes the files. A failure leaves the old ones as they were."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

from loopcast._export.generate import Sources
from loopcast._export.header import MARK
from loopcast._export.source import EXTRA_FLAGS
from loopcast.backends.cpp import toolchain
from loopcast.codegen.errors import BackendError, InvalidValueError
from loopcast.codegen.targets import CpuTarget


def paths_in(folder: Path, name: str, has_weights: bool) -> list[Path]:
    """Name the header, source, library and any weights. Only an earlier export is replaced."""
    weights = [folder / f"{name}.weights"] * has_weights
    header, source, library = (folder / f for f in (f"{name}.h", f"{name}.cpp", f"lib{name}.so"))
    try:
        foreign = [x for x in (header, source, *weights) if x.exists() and not _is_exported(x)]
        if library.exists() and b"_abi_version\0" not in library.read_bytes():
            foreign.append(library)
    except OSError as error:
        raise InvalidValueError(f"cannot read {error.filename}: {error.strerror}") from None
    if foreign:
        raise InvalidValueError(
            f"{foreign[0]} exists and was not {MARK}; choose another folder or another --name"
        )
    return [header, source, library, *weights]


def _is_exported(path: Path) -> bool:
    with path.open("rb") as file:
        return MARK.encode() in file.readline(4096)


def write(sources: Sources, paths: list[Path], target: CpuTarget) -> None:
    folder = paths[0].parent.absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".exporting-", dir=folder) as scratch:
            header, source, library, *weights = built = [Path(scratch, path.name) for path in paths]
            header.write_text(sources.header, encoding="utf-8")
            source.write_text(sources.source, encoding="utf-8")
            for path in weights:
                with path.open("wb") as stream:
                    stream.writelines(sources.weights)
            _build(source, library, target)
            for file in built:
                os.replace(file, folder / file.name)
    except OSError as error:
        raise BackendError(f"cannot write to {folder}: {error.strerror}") from None


def _build(source: Path, library: Path, target: CpuTarget) -> None:
    linking = ["-Wl,--as-needed", "-Xlinker", f"-soname={library.name}"]
    # The assembler looks for the weights where the compiler looks for headers.
    compiler = (*toolchain.find_compiler(), *EXTRA_FLAGS, *linking, f"-I{source.parent}")
    try:
        toolchain.build_library(compiler, target, source, library)
    except BackendError as error:
        failure = error.cause.partition(" failed: ")[2].partition("\n")[0] or error.cause
        raise BackendError(
            f"{compiler[0]} cannot build {library.name}: {failure}; name g++ 12 or newer, or clang "
            f"with OpenMP, for {target.architecture} in CXX"
        ) from None
