"""Runs generated source on NumPy arrays, through Triton's interpreter."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from loopcast.backends.protocol import index_error
from loopcast.backends.reference.memory import Memory
from loopcast.backends.triton.descriptors import is_describable
from loopcast.backends.triton.kernel_printer import DESCRIBED, scalar_dtype
from loopcast.backends.triton.loader import TRITON_LOCK, load
from loopcast.backends.triton.printer import exports
from loopcast.codegen import dtypes
from loopcast.codegen.errors import LoopcastError
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import captures
from loopcast.codegen.operators import Array


class InterpretedProgram:
    """An `Executable`. The module's own launcher runs, with arrays in the place of tensors."""

    def __init__(self, program: ir.Program, source: str) -> None:
        self._module, names = load(source), exports(program)
        self._launcher = self._module[names.launcher]
        self._checks = program.checks
        self._module.update(
            {name: _Kernel(k, self._module[name]) for k, name in names.kernels.items()},
            place_in=_place_in,
            advance=_Pointer,
            can_describe=_can_describe,
            read_element=_read_element,
            check_index=self._check_index,
        )

    def __call__(self, arguments: Sequence[Any]) -> tuple[int, ...]:
        from loopcast.backends.triton import mends

        with TRITON_LOCK, mends.interpreting(self._module), np.errstate(all="ignore"):
            return tuple(self._launcher(*arguments) or ())

    def _check_index(self, index: int, size: int, axis: int, check: int) -> None:
        if not -size <= index < size:
            raise index_error(self._checks[check], index, size)


def _place_in(workspace: Array, start: int, size: int, dtype: str) -> Array:
    return workspace[start : start + size].view(dtype)


class _Pointer(NamedTuple):
    array: Array
    offset: int


def _pointer(argument: Array | _Pointer) -> _Pointer:
    return argument if isinstance(argument, _Pointer) else _Pointer(argument, 0)


def _address(argument: Array | _Pointer) -> int:
    array, offset = _pointer(argument)
    return int(array.ctypes.data) + offset * array.itemsize


def _can_describe(*matrices: tuple[Any, ...]) -> bool:
    return all(is_describable(_address(x), _pointer(x).array.itemsize, *n) for x, *n in matrices)


def _read_element(argument: Array | _Pointer, offset: int) -> Any:
    array, start = _pointer(argument)
    buffer = ir.Buffer.pointer("the array", dtypes.from_numpy(array.dtype), ir.Role.IN)
    return Memory(buffer, array).read([np.array(start + offset)], np.array(True)).item()


class _Kernel:
    """Stands in for a `@triton.jit` function: `kernel[grid](*arguments, **options)`."""

    def __init__(self, kernel: ir.Kernel, function: Any) -> None:
        self._position, self._parameters = kernel.position, captures(kernel)
        self._function = function.fn

    def __getitem__(self, grid: tuple[int]) -> Callable[..., None]:
        return functools.partial(self._launch, *grid)

    def _launch(self, count: int, *arguments: Any, **options: object) -> None:
        from loopcast.backends.triton import mends

        tensors, spans = [], []
        for parameter, argument in zip(self._parameters, arguments, strict=True):
            if isinstance(parameter, ir.Buffer):
                array = _pointer(argument).array
                tensors.append(mends.pointer(_address(argument), parameter.dtype))
                spans += [byte_bounds(array)] if array.size else []
            else:
                tensors.append(mends.scalar(argument, scalar_dtype(parameter)))
        tensors += [options[DESCRIBED]] if DESCRIBED in options else []
        try:
            mends.run_grid(
                functools.partial(self._function, *tensors), count, mends.confine_to(spans)
            )
        except LoopcastError as error:
            error.position = error.position or self._position
            raise
