"""Finds the function that an input names: a library kernel, or one in a file or a module."""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.util
import inspect
import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from loopcast import kernels
from loopcast._jit import DEFAULTS, Jitted, jit
from loopcast._options import Options, one_of
from loopcast._signature import Signature
from loopcast.codegen.errors import (
    InvalidTypeError,
    InvalidValueError,
    LoopcastError,
    Position,
    summarise,
)
from loopcast.triton._inspection import is_triton_kernel

# Not the file's own name, which may be that of a module that is already imported.
_MODULE_NAME = "__loopcast_target__"
_FORMS = "FILE.py:FUNC, MODULE:FUNC, lc.kernels.NAME, FILE.lcir or FILE.pt2"
_LIBRARY_KERNEL = re.compile(r"(?:(?:lc|loopcast)\.)?kernels[.:](\w+)")
_LIBRARY_PREFIXES = (
    "<",  # code without a file
    sysconfig.get_path("stdlib") + os.sep,
    str(Path(__file__).parents[1]) + os.sep,
)


@contextlib.contextmanager
def load_target(
    target: str, takes_triton: bool = False
) -> Iterator[tuple[Callable[..., Any], Options]]:
    """Load a function. Inside the block its siblings can be imported, and stdout is stderr."""
    with contextlib.redirect_stdout(sys.stderr), _function(target) as found:
        if is_triton_kernel(found):
            if not takes_triton:
                raise InvalidValueError("a Triton kernel goes only to show or explain, with --args")
            yield found, DEFAULTS
            return
        jitted = found if isinstance(found, Jitted) else jit(found)
        yield jitted.__wrapped__, jitted._options


def is_model(target: str) -> bool:
    return target.lower().endswith(".pt2")


def load_model(file: str, args: str) -> tuple[Callable[..., Any], Signature, Options]:
    """Load a file of `torch.export`'s."""
    if args:
        raise InvalidValueError(
            "a .pt2 file declares its own inputs; leave out --args and --inputs"
        )
    if not os.path.isfile(file):
        read_file(file)  # which says why not
    if importlib.util.find_spec("torch") is None:
        raise InvalidValueError(f"reading {file} needs PyTorch; install loopcast[torch]")
    from loopcast.torch import _exported, _settings

    settings = _settings.Settings.checked({"fallback": False})
    with contextlib.redirect_stdout(sys.stderr), users_code(f"loading {file}"):
        return *_exported.load_model(file, settings), settings.options


@contextlib.contextmanager
def _function(target: str) -> Iterator[Callable[..., Any]]:
    file, _, name = target.rpartition(":")
    if (in_library := _LIBRARY_KERNEL.fullmatch(target)) and not os.path.isfile(file or target):
        yield getattr(kernels, one_of("library kernel", in_library[1], kernels.__all__))
    elif (bare := target.removesuffix(":")).endswith(".py") and os.path.isfile(bare):
        with _module_for(bare) as module:
            _run(read_file(bare), bare, module)
            raise InvalidValueError(f"write FILE.py:FUNC to name a function; {_choices(module)}")
    elif not file or not _is_dotted(name):
        hint = f"lc.kernels.{target}" if target in kernels.__all__ else _FORMS
        raise InvalidValueError(f"{target!r} names no function; write {hint}")
    elif _is_module(file):
        with users_code(f"importing {file}"):
            module = importlib.import_module(file)
        yield _find(module, name, file)
    else:
        source = read_file(file)
        with _module_for(file) as module:
            _run(source, file, module)
            yield _find(module, name, file)


def find_beside(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Find another function in the module of one that has been loaded."""
    module = sys.modules.get(_MODULE_NAME) or inspect.getmodule(function)
    if module is None:
        raise InvalidValueError(f"{name} has no module to be found in; write FILE.py:{name}")
    return _find(module, name, module.__file__ or module.__name__)


def read_file(file: str) -> bytes:
    try:
        return Path(file).read_bytes()
    except OSError as error:
        raise InvalidValueError(f"cannot read {file}: {error.strerror}") from None


def _is_dotted(name: str) -> bool:
    return all(part.isidentifier() for part in name.split("."))


def _is_module(name: str) -> bool:
    if name.endswith(".py") or not _is_dotted(name) or os.path.isfile(name):
        return False
    return importlib.util.find_spec(name.partition(".")[0]) is not None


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
        raise LoopcastError(f"{doing} raised {summarise(error)}", _last_users_line(error)) from None


def _last_users_line(error: BaseException) -> Position | None:
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not _is_in_library(frame.filename):
            return Position(frame.filename, frame.lineno or 1, frame.line or "")
    return None


def _is_in_library(file: str) -> bool:
    is_target = file == getattr(sys.modules.get(_MODULE_NAME), "__file__", None)
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
    return (is_installed or file.startswith(_LIBRARY_PREFIXES)) and not is_target


@contextlib.contextmanager
def _module_for(file: str) -> Iterator[ModuleType]:
    folder = root = Path(file).resolve().parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root = root.parent
    outer = sys.modules.get(_MODULE_NAME)
    module = sys.modules[_MODULE_NAME] = ModuleType(_MODULE_NAME)
    module.__file__, module.__package__ = file, ".".join(folder.relative_to(root).parts)
    saved = sys.path, sys.argv
    sys.path, sys.argv = [str(folder), str(root), *sys.path], [file]
    try:
        yield module
    finally:
        sys.path, sys.argv = saved
        del sys.modules[_MODULE_NAME]
        if outer is not None:
            sys.modules[_MODULE_NAME] = outer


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
        found: Any = functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        raise InvalidValueError(f"{file} has no function {name!r}; {_choices(module)}") from None
    if isinstance(found, type) or not (callable(found) or is_triton_kernel(found)):
        kind = "a class" if isinstance(found, type) else f"of type {type(found).__name__}"
        raise InvalidTypeError(f"{name} in {file} is {kind}, not a function")
    return cast("Callable[..., Any]", found)


def _choices(module: ModuleType) -> str:
    known = ", ".join(key for key, value in vars(module).items() if _is_listed(value, module))
    return f"use one of {known}" if known else "it defines none"


def _is_listed(value: object, module: ModuleType) -> bool:
    is_own = inspect.isfunction(value) and value.__module__ == module.__name__
    return is_own or isinstance(value, Jitted) or is_triton_kernel(value)
