"""Triton with loopcast as its back end, and the round trip of generated Triton through it."""

import contextlib
import os
from unittest import mock

import numpy as np

from loopcast.backends.triton import TritonInterpreterBackend, interpreter
from loopcast.backends.triton.loader import load
from loopcast.backends.triton.printer import exports
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import captures
from loopcast.triton import activate


@contextlib.contextmanager
def activated():
    from triton.runtime import driver

    cache = {
        "TRITON_CACHE_DIR": os.path.join(os.environ.get("LOOPCAST_CACHE_DIR", "build"), "triton")
    }
    with mock.patch.object(driver, "_active"), mock.patch.dict(os.environ, cache):
        activate()
        yield


def round_trip():
    """Within this, `backend="triton-interpret"` compiles its source with Triton and loopcast."""
    return mock.patch.object(
        TritonInterpreterBackend,
        "build",
        lambda _, program, source, cache: _RoundTrip(program, source),
    )


class _RoundTrip(interpreter.InterpretedProgram):
    def __init__(self, program, source):
        super().__init__(program, source)
        compiled = load(source)
        for kernel, name in exports(program).kernels.items():
            self._module[name] = _Kernel(kernel, compiled[name])

    def __call__(self, arguments):
        with activated():
            return tuple(self._launcher(*arguments) or ())


class _Kernel:
    def __init__(self, kernel, function):
        self.parameters, self.function = captures(kernel), function

    def __getitem__(self, grid):
        def launch(*arguments, **options):
            self.function[grid](*map(_converted, self.parameters, arguments), **options)

        return launch


def _converted(parameter, argument):
    if not isinstance(parameter, ir.Buffer):
        return argument.item() if isinstance(argument, np.generic) else argument
    array, offset = interpreter._pointer(argument)
    if not array.size:
        return array.view(parameter.dtype.numpy)
    # One element, which keeps the array as its base.
    pair = np.lib.stride_tricks.as_strided(array, (2,), (offset * array.itemsize,))
    return pair[1:].view(parameter.dtype.numpy)
