"""Finds the function that `FILE.py:FUNC` names, by running the file as an import would."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from loopcast._jit import Jitted, jit
from loopcast._options import Options
from loopcast.codegen.errors import InvalidTypeError, InvalidValueError, LoopcastError, Position

# Not the file's own name, which may be that of a module that is already imported.
_MODULE_NAME = "__loopcast_target__"
_LIBRARY_PREFIXES = (
    "<",  # code without a file
    sysconfig.get_path("stdlib") + os.sep,
    str(Path(__file__).parents[1]) + os.sep,
)


class Target(NamedTuple):
    function: Callable[..., Any]
    options: Options


@contextlib.contextmanager
def loaded(target: str) -> Iterator[Target]:
    """Inside the block, the file's siblings can be imported and what it prints goes to stderr."""
    file, _, name = target.rpartition(":")
    if not file or not all(part.isidentifier() for part in name.split(".")):
        raise InvalidValueError(f"{target!r} names no function; write FILE.py:FUNC")
    try:
        source = Path(file).read_bytes()
    except OSError as error:
        raise InvalidValueError(f"cannot read {file}: {error.strerror}") from None
    with _module_for(file) as module, contextlib.redirect_stdout(sys.stderr):
        _run(source, file, module)
        found = _find(module, name, file)
        jitted = found if isinstance(found, Jitted) else jit(found)
        yield Target(jitted._entry, jitted._options)


@contextlib.contextmanager
def users_code(doing: str) -> Iterator[None]:
    """Turns whatever the user's code raises into an error that points at the user's line."""
    try:
        yield
    except LoopcastError as error:
        if error.position is None or _is_in_library(error.position.file):
            error.position = _last_users_line(error)
        raise
    except (Exception, SystemExit) as error:
        cause = type(error).__name__ + (f": {error}" if str(error) else "")
        raise LoopcastError(f"{doing} raised {cause}", _last_users_line(error)) from None


def _last_users_line(error: BaseException) -> Position | None:
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not _is_in_library(frame.filename):
            return Position(frame.filename, frame.lineno or 1, frame.line or "")
    return None


def _is_in_library(file: str) -> bool:
    is_target = file == sys.modules[_MODULE_NAME].__file__
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
    return (is_installed or file.startswith(_LIBRARY_PREFIXES)) and not is_target


@contextlib.contextmanager
def _module_for(file: str) -> Iterator[ModuleType]:
    folder = root = Path(file).resolve().parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root = root.parent
    module = sys.modules[_MODULE_NAME] = ModuleType(_MODULE_NAME)
    module.__file__, module.__package__ = file, ".".join(folder.relative_to(root).parts)
    saved = sys.path, sys.argv
    sys.path, sys.argv = [str(folder), str(root), *sys.path], [file]
    try:
        yield module
    finally:
        sys.path, sys.argv = saved
        del sys.modules[_MODULE_NAME]


def _run(source: bytes, file: str, module: ModuleType) -> None:
    try:
        # Given bytes, Python deals with a byte order mark, an encoding line and CRLF.
        code = compile(source, file, "exec", dont_inherit=True)
    except SyntaxError as error:
        position = Position(file, error.lineno or 1, (error.text or "").strip())
        raise LoopcastError(f"{type(error).__name__}: {error.msg}", position) from None
    except ValueError as error:
        raise InvalidValueError(f"{file} is not Python source: {error}") from None
    with users_code(f"loading {file}"):
        exec(code, vars(module))


def _find(module: ModuleType, name: str, file: str) -> Callable[..., Any]:
    try:
        found: object = functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        known = ", ".join(key for key, value in vars(module).items() if _is_listed(value))
        advice = f"use one of {known}" if known else "it defines none"
        raise InvalidValueError(f"{file} has no function {name!r}; {advice}") from None
    if isinstance(found, type) or not callable(found):
        kind = "a class" if isinstance(found, type) else f"of type {type(found).__name__}"
        raise InvalidTypeError(f"{name} in {file} is {kind}, not a function")
    return found


def _is_listed(value: object) -> bool:
    is_own = inspect.isfunction(value) and value.__module__ == _MODULE_NAME
    return is_own or isinstance(value, Jitted)
