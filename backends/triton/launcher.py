"""Runs generated source on a GPU, through Triton's driver."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import Any, NamedTuple

from loopcast.backends import arrays
from loopcast.backends.protocol import TooLargeError, index_error
from loopcast.backends.triton.descriptors import is_describable
from loopcast.backends.triton.device import WITHOUT_A_GPU, filter_options
from loopcast.backends.triton.kernel_printer import DESCRIBED, scalar_dtype
from loopcast.backends.triton.loader import TRITON_LOCK, load
from loopcast.backends.triton.printer import exports
from loopcast.codegen.dtypes import ARRAY_DTYPES, I8, I64, U8, DType
from loopcast.codegen.errors import BackendError, InvalidTypeError
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import captures

# Triton takes a grid as a C int, and does not check it.
_LARGEST_GRID = 2**31 - 1
# Triton compiles a kernel anew for each set of its pointers and integers that this divides.
_ALIGNMENT = 16
_MOST_HELD_BACK, _MOST_KNOWN = 256, 256
_DTYPES = {dtype.numpy.name: dtype for dtype in ARRAY_DTYPES}


class _Pointer(NamedTuple):
    """A buffer, as the module's launcher passes it around: some bytes into one of the arrays."""

    array: int
    offset: int
    dtype: DType


class _Launch(NamedTuple):
    start: Callable[..., None]
    arguments: list[Any]
    # Each argument that is a pointer: its place, its array and its offset.
    pointers: list[tuple[int, int, int]]


class _Schedule(NamedTuple):
    """What the module's launcher left in the queue, and what it returned."""

    launches: list[_Launch]
    sizes: tuple[int, ...]
    # It is found by the identities of these, so it keeps them alive.
    numbers: list[Any]


def _launch_all(launches: list[_Launch], addresses: Sequence[int], stream: int) -> None:
    for start, template, pointers in launches:
        arguments = template.copy()
        for place, array, offset in pointers:
            arguments[place] = addresses[array] + offset
        start(*arguments, stream=stream)


class _Queue:
    """The launches of one call. They are held back until the host needs their results or is done.

    So a kernel that the device cannot take is refused before those ahead of it have written.
    """

    def __init__(self, kind: arrays.GpuKind, given: list[Any], addresses: list[int]) -> None:
        self.kind, self.arrays, self.addresses = kind, given, addresses
        self.held: list[_Launch] = []
        self.has_flushed = False

    def add(self, launch: _Launch) -> None:
        self.held.append(launch)
        if len(self.held) == _MOST_HELD_BACK:
            self.flush()

    def flush(self) -> None:
        _launch_all(self.held, self.addresses, self.kind.stream())
        self.held, self.has_flushed = [], True


_queue: ContextVar[_Queue] = ContextVar("queue")


class GpuProgram:
    """An `Executable` whose buffers are torch tensors or CuPy arrays, all on one GPU.

    It runs on that device and on their library's current stream, and does not wait for the end.
    """

    def __init__(self, program: ir.Program, source: str) -> None:
        module, names = load(source), exports(program)
        self._launcher, self._checks = module[names.launcher], program.checks
        params = program.all_params
        self._buffers = [n for n, p in enumerate(params) if isinstance(p, ir.Buffer)]
        self._numbers = [n for n, p in enumerate(params) if not isinstance(p, ir.Buffer)]
        # A pointer for each buffer, and the dtype of each number.
        self._params = [
            _Pointer(self._buffers.index(n), 0, p.dtype)
            if isinstance(p, ir.Buffer)
            else scalar_dtype(p)
            for n, p in enumerate(params)
        ]
        # A call in which the host read nothing from the device would launch the same again.
        self._known: dict[Hashable, _Schedule] = {}
        module.update(
            {name: _Kernel(kernel, module[name]) for kernel, name in names.kernels.items()},
            OPTIONS=filter_options(module["OPTIONS"]),
            place_in=_place_in,
            advance=_advance,
            can_describe=_can_describe,
            read_element=_read_element,
            check_index=self._check_index,
        )

    def __call__(self, arguments: Sequence[Any]) -> tuple[int, ...]:
        kind = arrays.common_kind(map(arguments.__getitem__, self._buffers))
        if not isinstance(kind, arrays.GpuKind):
            raise InvalidTypeError(
                'backend="triton" takes torch tensors or CuPy arrays on a GPU, not host arrays; '
                f"move them there, or {WITHOUT_A_GPU}"
            )
        return self.run(kind, arguments)

    def run(self, kind: arrays.GpuKind, arguments: Sequence[Any]) -> tuple[int, ...]:
        """Call it on arrays that are known to be of this kind."""
        addresses, facts = [], []
        for place in self._buffers:
            addresses.append(address := kind.address(arguments[place]))
            facts.append(address % _ALIGNMENT)
        # A plan passes the same objects each time. Unlike `==`, identity tells 0.0 from -0.0.
        for place in self._numbers:
            facts.append(id(arguments[place]))
        key = kind, *facts
        with kind.on_device():
            if (known := self._known.get(key)) is None:
                queue = _Queue(kind, [arguments[place] for place in self._buffers], addresses)
                known = self._schedule(queue, arguments)
                if len(self._known) >= _MOST_KNOWN:
                    self._known.clear()
                if not queue.has_flushed:
                    self._known[key] = known
            _launch_all(known.launches, addresses, kind.stream())
        return known.sizes

    def _schedule(self, queue: _Queue, arguments: Sequence[Any]) -> _Schedule:
        token = _queue.set(queue)
        try:
            sizes = self._launcher(*map(_convert, self._params, arguments))
        finally:
            _queue.reset(token)
        return _Schedule(queue.held, tuple(sizes or ()), [arguments[n] for n in self._numbers])

    def _check_index(self, index: int, size: int, axis: int, check: int) -> None:
        if not -size <= index < size:
            _queue.get().flush()  # as in NumPy, what came before the bad index has happened
            raise index_error(self._checks[check], index, size)


def _convert(param: _Pointer | DType, argument: Any) -> Any:
    if isinstance(param, _Pointer):
        return param
    # Triton refuses NumPy's scalars, and would truncate a bfloat16 rather than round it.
    return int(argument) if param is I64 else param.round(argument)


def _place_in(workspace: _Pointer, start: int, size: int, dtype: str) -> _Pointer:
    return _Pointer(workspace.array, workspace.offset + start, _DTYPES[dtype])


def _advance(pointer: _Pointer, offset: int) -> _Pointer:
    return pointer._replace(offset=pointer.offset + offset * pointer.dtype.size)


def _can_describe(*matrices: tuple[Any, ...]) -> bool:
    starts = _queue.get().addresses
    return all(is_describable(starts[p.array] + p.offset, p.dtype.size, *n) for p, *n in matrices)


def _with_scratch(kind: arrays.GpuKind, start: Callable[..., None]) -> Callable[..., None]:
    """A launch that gives Triton memory for descriptors, and leaves the user's allocator set."""
    import triton

    def allocate(size: int, *_alignment_and_stream: object) -> _Tensor:
        # Both libraries align it to 256 bytes or more, and reuse it only later on this stream.
        memory = kind.allocator([size], U8.numpy)()
        return _Tensor(kind.address(memory), U8.numpy.name, memory)

    def launch(*arguments: Any, stream: int) -> None:
        triton.set_allocator(allocate)
        start(*arguments, stream=stream)

    return lambda *arguments, stream: copy_context().run(launch, *arguments, stream=stream)


def _read_element(pointer: _Pointer, offset: int) -> Any:
    queue, (array, start, dtype) = _queue.get(), _advance(pointer, offset)
    queue.flush()
    size = queue.kind.describe(owner := queue.arrays[array]).itemsize
    element = queue.kind.view(owner, start // size, [dtype.size // size], [1])
    return queue.kind.to_numpy(element).view(dtype.numpy).item()


@dataclass
class _Tensor:
    """All that Triton reads of a tensor to specialise a kernel."""

    address: int
    dtype: str
    # What keeps the memory alive, if nothing else does.
    owner: object = None

    def data_ptr(self) -> int:
        return self.address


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
        pointers = [(n, a.array, a.offset) for n, a in enumerate(arguments) if type(a) is _Pointer]
        numbers = list(arguments)
        for place, array, offset in pointers:
            numbers[place] = queue.addresses[array] + offset
        for number in self._signed_bytes:
            numbers[number] &= 0xFF  # Triton 3.6 parses an int8 as an unsigned char
        key = queue.kind, *[numbers[n] % _ALIGNMENT == 0 for n in self._hinted], *options.values()
        if (compiled := self._compiled.get(key)) is None:
            pairs = zip(numbers, arguments, strict=True)
            examples = [
                _Tensor(n, a.dtype.numpy.name) if type(a) is _Pointer else a for n, a in pairs
            ]
            compiled = self._compiled[key] = self._compile(examples, options)
        start = compiled[count, 1, 1]
        if DESCRIBED in options:  # a launch takes the constants too
            numbers.append(options[DESCRIBED])
            start = _with_scratch(queue.kind, start) if options[DESCRIBED] else start
        queue.add(_Launch(start, numbers, pointers))

    def _compile(self, examples: Sequence[Any], options: dict[str, object]) -> Any:
        import triton

        try:
            with TRITON_LOCK:
                compiled = self._function.warmup(*examples, grid=(1,), **options)
                # The first use loads it, and only then are its needs compared with the device.
                compiled[1, 1, 1]
        except triton.OutOfResources as error:
            raise TooLargeError(
                f"{self._name} is too large for this GPU: it needs {error.required} of "
                f"{error.name}, and the limit is {error.limit}; "
                "use smaller tiles, or try autotune=True"
            ) from error
        except (triton.TritonError, RuntimeError) as error:
            raise BackendError(f"Triton could not build {self._name}: {error}") from error
        return compiled
