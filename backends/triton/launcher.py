"""Runs generated source on a GPU, through Triton's driver."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from loopcast.backends import arrays
from loopcast.backends.protocol import index_error
from loopcast.backends.triton.device import WITHOUT_A_GPU, accepted
from loopcast.backends.triton.kernel_printer import scalar_dtype
from loopcast.backends.triton.loader import TRITON_LOCK, load
from loopcast.backends.triton.printer import exports
from loopcast.codegen.dtypes import ARRAY_DTYPES, I8, I64, DType
from loopcast.codegen.errors import BackendError, InvalidTypeError
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import captures

# Triton takes a grid as a C int, and does not check it.
_LARGEST_GRID = 2**31 - 1
# Triton compiles a kernel anew for each set of its pointers and integers that this divides.
_ALIGNMENT = 16
_MOST_HELD_BACK = 256
_DTYPES = {dtype.numpy.name: dtype for dtype in ARRAY_DTYPES}


class TooLargeError(BackendError):
    """A kernel needs more than the device has."""


class _Pointer(NamedTuple):
    """A buffer, as the module's launcher passes it around. `owner` is the array that it lies in."""

    address: int
    dtype: DType
    owner: Any


class _Queue:
    """The launches of one call. They are held back until the host needs their results or is done.

    So a kernel that the device cannot take is refused before those ahead of it have written.
    """

    def __init__(self, kind: arrays.GpuKind) -> None:
        self.kind, self._stream = kind, kind.stream()
        self._held: list[tuple[Callable[..., None], list[Any]]] = []

    def add(self, launch: Callable[..., None], arguments: list[Any]) -> None:
        self._held.append((launch, arguments))
        if len(self._held) == _MOST_HELD_BACK:
            self.flush()

    def flush(self) -> None:
        for launch, arguments in self._held:
            launch(*arguments, stream=self._stream)
        self._held.clear()


_queue: ContextVar[_Queue] = ContextVar("queue")


class GpuProgram:
    """An `Executable` whose buffers are torch tensors or CuPy arrays, all on one GPU.

    It runs on that device and on their library's current stream, and does not wait for the end.
    """

    def __init__(self, program: ir.Program, source: str) -> None:
        module, names = load(source), exports(program)
        self._launcher, self._checks = module[names.launcher], program.checks
        self._params = program.all_params
        self._buffers = [n for n, p in enumerate(self._params) if isinstance(p, ir.Buffer)]
        module.update(
            {name: _Kernel(kernel, module[name]) for kernel, name in names.kernels.items()},
            OPTIONS=accepted(module["OPTIONS"]),
            place_in=_place_in,
            advance=_advance,
            read_element=_read_element,
            check_index=self._check_index,
        )

    def __call__(self, arguments: Sequence[Any]) -> tuple[int, ...]:
        kind = arrays.common_kind([arguments[number] for number in self._buffers])
        if not isinstance(kind, arrays.GpuKind):
            raise InvalidTypeError(
                'backend="triton" takes torch tensors or CuPy arrays on a GPU, not host arrays; '
                f"move them there, or {WITHOUT_A_GPU}"
            )
        plain = [_plain(p, given, kind) for p, given in zip(self._params, arguments, strict=True)]
        with kind.on_device():
            token = _queue.set(queue := _Queue(kind))
            try:
                sizes = self._launcher(*plain)
            finally:
                _queue.reset(token)
            queue.flush()
        return tuple(sizes or ())

    def _check_index(self, index: int, size: int, axis: int, check: int) -> None:
        if not -size <= index < size:
            _queue.get().flush()  # as in NumPy, what came before the bad index has happened
            raise index_error(self._checks[check], index, size)


def _plain(param: ir.Entity, argument: Any, kind: arrays.ArrayKind) -> Any:
    if isinstance(param, ir.Buffer):
        return _Pointer(kind.address(argument), param.dtype, argument)
    # Triton refuses NumPy's scalars, and would truncate a bfloat16 rather than round it.
    dtype = scalar_dtype(param)
    return int(argument) if dtype is I64 else dtype.round(argument)


def _place_in(workspace: _Pointer, start: int, size: int, dtype: str) -> _Pointer:
    return _Pointer(workspace.address + start, _DTYPES[dtype], workspace.owner)


def _advance(pointer: _Pointer, offset: int) -> _Pointer:
    return pointer._replace(address=pointer.address + offset * pointer.dtype.size)


def _read_element(pointer: _Pointer, offset: int) -> Any:
    queue, (address, dtype, owner) = _queue.get(), pointer
    queue.flush()
    layout = queue.kind.describe(owner)
    start = (address + offset * dtype.size - layout.address) // layout.itemsize
    element = queue.kind.view(owner, start, [dtype.size // layout.itemsize], [1])
    return queue.kind.to_numpy(element).view(dtype.numpy).item()


class _Tensor:
    """All that Triton reads of a tensor to specialise a kernel."""

    def __init__(self, pointer: _Pointer) -> None:
        self._address, self.dtype = pointer.address, pointer.dtype.numpy.name

    def data_ptr(self) -> int:
        return self._address


class _Kernel:
    """Stands in for a `@triton.jit` function: `kernel[grid](*arguments, **options)`.

    Called directly, that would take its stream from PyTorch and bind its arguments every time.
    """

    def __init__(self, kernel: ir.Kernel, function: Any) -> None:
        self._name, self._function = kernel.name, function
        dtypes = [None if isinstance(p, ir.Buffer) else scalar_dtype(p) for p in captures(kernel)]
        self._hinted = [n for n, dtype in enumerate(dtypes) if dtype is None or dtype.is_integer]
        self._signed_bytes = [n for n, dtype in enumerate(dtypes) if dtype is I8]
        self._compiled: dict[Hashable, Any] = {}

    def __getitem__(self, grid: tuple[int]) -> Callable[..., None]:
        return functools.partial(self._enqueue, *grid)

    def _enqueue(self, count: int, *arguments: Any, **options: object) -> None:
        if count <= 0:
            return
        if count > _LARGEST_GRID:
            raise TooLargeError(
                f"{self._name} needs a grid of {count} programs, and a GPU takes at most "
                f"{_LARGEST_GRID}; split the call"
            )
        queue = _queue.get()
        numbers = [a.address if type(a) is _Pointer else a for a in arguments]
        for number in self._signed_bytes:
            numbers[number] &= 0xFF  # Triton 3.6 parses an int8 as an unsigned char
        key = queue.kind, *[numbers[n] % _ALIGNMENT == 0 for n in self._hinted], *options.values()
        if (compiled := self._compiled.get(key)) is None:
            compiled = self._compiled[key] = self._compile(arguments, options)
        queue.add(compiled[count, 1, 1], numbers)

    def _compile(self, arguments: Sequence[Any], options: dict[str, object]) -> Any:
        import triton

        examples = [_Tensor(a) if type(a) is _Pointer else a for a in arguments]
        try:
            with TRITON_LOCK:
                compiled = self._function.warmup(*examples, grid=(1,), **options)
                # The first use loads it, and only then are its needs compared with the device.
                compiled[1, 1, 1]
        except triton.OutOfResources as error:
            raise TooLargeError(
                f"{self._name} is too large for this GPU: it needs {error.required} of "
                f"{error.name}, and the limit is {error.limit}; "
                "use smaller tiles, or try LOOPCAST_AUTOTUNE=1"
            ) from error
        except (triton.TritonError, RuntimeError) as error:
            raise BackendError(f"Triton could not build {self._name}: {error}") from error
        return compiled
