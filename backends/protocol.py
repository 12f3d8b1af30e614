"""What a back end is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from loopcast.codegen.errors import BackendError, LoopcastError, OutOfRangeError
from loopcast.codegen.ir.nodes import CheckIndex, Program
from loopcast.codegen.pipeline import Pass

# Takes one argument for each of `Program.all_params`: an int for a size, a Python number for a
# scalar, and an array for a buffer: NumPy's, or on a GPU one of any kind in `arrays`. Returns the
# values of `Program.results`. Only loopcast's own back ends for the CPU are given pools.
Executable = Callable[[Sequence[Any]], tuple[int, ...]]


class TooLargeError(BackendError):
    """A kernel needs more than the device has."""


class BuildCache(Protocol):
    def file(self, key: Sequence[str], suffix: str, make: Callable[[Path], None]) -> Path:
        """The file for this key. If there is none yet, `make` writes it at the path it is given."""


@runtime_checkable
class Backend(Protocol):
    """A back end is made for one math mode: `Backend(math)`."""

    @property
    def passes(self) -> Sequence[Pass]:
        """What takes a logical program to one that `source` can print."""

    def source(self, program: Program) -> str:
        """Print a program that has been through `passes`. Needs no compiler and no device."""

    def build(self, program: Program, source: str, cache: BuildCache) -> Executable: ...


@runtime_checkable
class Repeatable(Protocol):
    """A back end whose passes need not run again for a program that they have seen."""

    @property
    def pass_settings(self) -> str:
        """All that its passes and source depend on, besides the program and loopcast's own code."""


@runtime_checkable
class Assembler(Protocol):
    """A back end that can also show the machine code of its source."""

    def assembly(self, program: Program, source: str) -> str: ...


def index_error(check: CheckIndex, index: int, size: int) -> LoopcastError:
    """What an executable raises when a `CheckIndex` fails."""
    if check.dimension is None:
        return check.error(check.cause or "a check failed", check.position)
    cause = f"index {index} is out of bounds for axis {check.dimension} with size {size}"
    return OutOfRangeError(cause, check.position)
