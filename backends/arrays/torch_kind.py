"""PyTorch's tensors, on the CPU and on CUDA or ROCm devices."""

from __future__ import annotations

import ctypes
import functools
import operator
import sys
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from loopcast.backends.arrays.kind import ArrayKind, GpuKind, Layout
from loopcast.backends.arrays.numpy_kind import array_at
from loopcast.codegen.dtypes import TENSOR_DTYPES
from loopcast.codegen.errors import InvalidTypeError, UnsupportedError
from loopcast.codegen.operators import Array

_kinds: dict[object, ArrayKind] = {}
_NO_CHANGE = nullcontext()
_VERSION = operator.attrgetter("_version")
_END_BYTES = 64


def kind_of(tensor: Any) -> ArrayKind:
    device = tensor.device
    return _kinds.get(device) or _kinds.setdefault(device, _new_kind(device))


def _new_kind(device: Any) -> ArrayKind:
    if device.type not in ("cpu", "cuda"):  # ROCm's devices are "cuda" too
        raise UnsupportedError(f"a tensor on {device} is not supported; move it to cuda or cpu")
    return _TorchKind(device) if device.type == "cpu" else _TorchGpuKind(device)


def _watched(tensor: Any) -> list[Any]:
    """The memory whose contents are compared, for the writes that PyTorch does not count.

    That is all of a vector, such as a batch norm's statistics. Of a larger tensor it is the two
    ends, which show most writes to the whole of it through `.data`.
    """
    if not (tensor.is_cpu and tensor.numel()):
        return []
    last = sum((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
    start, size = tensor.data_ptr(), (last + 1) * tensor.itemsize
    length = size if tensor.ndim <= 1 and tensor.is_contiguous() else min(size, _END_BYTES)
    return [(ctypes.c_char * length).from_address(start + at) for at in {0, size - length}]


class _TorchKind(ArrayKind):
    def __init__(self, device: Any) -> None:
        super().__init__()
        self._torch: Any = sys.modules["torch"]
        self._device = device
        self._torch_dtypes = {t.numpy: getattr(self._torch, t.numpy.name) for t in TENSOR_DTYPES}
        self._numpy_dtypes = {theirs: ours for ours, theirs in self._torch_dtypes.items()}
        self._forward_mode = self._torch.autograd.forward_ad

    def __str__(self) -> str:
        return f"torch tensors on {self._device}"

    def check(self, array: Any) -> None:
        torch = self._torch
        if self._is_transformed(array):
            raise UnsupportedError(
                "torch.func and forward-mode tangents cannot pass through a compiled function; "
                "use backward(), lc.grad or lc.jvp"
            )
        if type(array).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            name = type(array).__name__
            raise InvalidTypeError(f"a {name} is not supported; pass a plain tensor")
        if array.layout is not torch.strided or array.is_nested:
            raise InvalidTypeError("a sparse or nested tensor is not supported; pass a dense one")
        if array.dtype not in self._numpy_dtypes:
            known = ", ".join(dtype.name for dtype in self._torch_dtypes)
            raise InvalidTypeError(f"{array.dtype} is not supported; convert it to one of {known}")
        if array.is_neg():
            raise InvalidTypeError("a lazily negated tensor is not supported; use resolve_neg()")
        if array.is_conj():
            raise InvalidTypeError("a lazy conjugate is not supported; use resolve_conj()")
        if array._is_zerotensor():
            raise InvalidTypeError("zeros that have no memory are not supported; use clone()")

    def _is_transformed(self, array: Any) -> bool:
        if self._torch._C._functorch.is_functorch_wrapped_tensor(array):
            return True
        forward = self._forward_mode
        return forward._current_level >= 0 and forward.unpack_dual(array).tangent is not None

    def needs_grad(self, array: Any) -> bool:
        return bool(array.requires_grad and self._torch.is_grad_enabled())

    def identify(self, array: Any) -> object:
        if array.layout is not self._torch.strided or array.is_nested:
            return None
        needs_grad = array.requires_grad and self._torch.is_grad_enabled()
        is_refused = array.is_neg() or array.is_conj() or array._is_zerotensor()
        if needs_grad or self._forward_mode._current_level >= 0:
            is_refused |= self._is_transformed(array)
        layout = array.shape, array.stride(), array.dtype, self.is_writeable(array)
        return self, layout, needs_grad, is_refused, type(array)

    def describe(self, array: Any) -> Layout:
        dtype = self._numpy_dtypes[array.dtype]
        strides = tuple([stride * dtype.itemsize for stride in array.stride()])
        shape, is_writeable = tuple(array.shape), self.is_writeable(array)
        address = array.data_ptr()
        return Layout(self, dtype, shape, strides, address, is_writeable, self.needs_grad(array))

    def address(self, array: Any) -> int:
        return array.data_ptr()  # type: ignore[no-any-return]

    def address_reader(self) -> Callable[[Any], int]:
        return self._torch.Tensor.data_ptr  # type: ignore[no-any-return]

    def allocator(
        self, shape: Sequence[int], dtype: np.dtype[Any], strides: Sequence[int] = ()
    ) -> Callable[[], Any]:
        torch, options = self._torch, {"dtype": self._torch_dtypes[dtype], "device": self._device}
        if not strides:
            return functools.partial(torch.empty, tuple(shape), **options)
        return functools.partial(torch.empty_strided, tuple(shape), tuple(strides), **options)

    def view(self, array: Any, offset: int, shape: Sequence[int], strides: Sequence[int]) -> Any:
        """A view, or a copy if a stride is negative, since a tensor cannot have one."""
        reaches = [(max(n, 1) - 1) * stride for n, stride in zip(shape, strides, strict=True)]
        backwards = [d for d, reach in enumerate(reaches) if reach < 0]
        start = array.storage_offset() + offset + sum(reaches[d] for d in backwards)
        end = start + sum(map(abs, reaches)) + all(shape)
        if start < 0 or end * array.element_size() > array.untyped_storage().nbytes():
            raise UnsupportedError("tensors that overlap must share one storage; pass a copy")
        forwards = array.as_strided(shape, list(map(abs, strides)), start)
        if backwards and array.requires_grad:
            return forwards.flip(backwards)
        return self._bits(forwards).flip(backwards).view(array.dtype) if backwards else forwards

    def view_from(
        self, array: Any, place: Sequence[int], shape: Sequence[int], strides: Sequence[int]
    ) -> Any:
        # Through a view of that one element, autograd would lose the gradient of the others.
        return self.view(array, sum(map(operator.mul, place, array.stride())), shape, strides)

    def _bits(self, array: Any) -> Any:
        """View it as signed integers. NumPy lacks bfloat16, and most operators lack unsigned."""
        if array.is_complex():
            return array.detach()
        return array.detach().view(getattr(self._torch, f"int{8 * array.element_size()}"))

    def copy(self, array: Any) -> Any:
        return array.clone()

    def from_numpy(self, vector: Array) -> Any:
        plain = vector if vector.dtype.kind == "c" else vector.view(f"i{vector.itemsize}")
        bits = self._torch.from_numpy(plain.copy())
        return bits.to(self._device).view(self._torch_dtypes[vector.dtype])

    def to_numpy(self, array: Any) -> Array:
        # `Tensor.numpy` would forbid resizing it ever after. An empty one has no address.
        layout = self.describe(array)
        return array_at(layout._replace(address=layout.address or layout.itemsize), array)

    def owner_of(self, array: Any) -> object:
        return array.untyped_storage()

    def version(self, array: Any) -> Hashable:
        return object() if array.is_inference() else (array._version, b"".join(_watched(array)))

    def watcher(self, examples: Sequence[Any]) -> Callable[[Sequence[Any]], bool]:
        """A model has hundreds of weights, so no Python function is called for each."""
        tensor, memory = self._torch.Tensor, [part for x in examples for part in _watched(x)]

        def marks(arrays: Sequence[Any]) -> object:
            owners = map(id, map(tensor.untyped_storage, arrays))
            try:
                return [*owners, *map(tensor.data_ptr, arrays), *map(_VERSION, arrays)]
            except RuntimeError:  # an inference tensor has no version
                return object()

        before, contents = marks(examples), b"".join(memory)
        # The memory is read only once it is known to be the arrays' still.
        return lambda arrays: marks(arrays) == before and b"".join(memory) == contents

    def matcher(self, examples: Sequence[Any]) -> Callable[[Sequence[Any]], bool] | None:
        torch = self._torch
        if not all(isinstance(x, torch.Tensor) and x.is_cpu for x in examples):
            return None
        # It compares types, dispatch keys, dtypes, devices, sizes, strides and `requires_grad`.
        guards = torch._C._dynamo.guards.TensorGuards(
            *examples, dynamic_dims_sizes=None, dynamic_dims_strides=None
        )
        records = torch.is_grad_enabled()
        return lambda arrays: torch.is_grad_enabled() == records and guards.check(*arrays)

    def note_write(self, array: Any) -> None:
        # So that autograd refuses to go back through a tensor that it had saved.
        self._torch.autograd.graph.increment_version(array)


class _TorchGpuKind(_TorchKind, GpuKind):
    def to_numpy(self, array: Any) -> Array:
        bits: Array = self._bits(array).cpu().numpy()
        return bits.view(self._numpy_dtypes[array.dtype])

    @property
    def device_name(self) -> str:
        return str(self._torch.cuda.get_device_name(self._device))

    def on_device(self) -> AbstractContextManager[object]:
        cuda, index = self._torch.cuda, self._device.index
        return _NO_CHANGE if cuda.current_device() == index else cuda.device(index)

    def stream(self) -> int:
        # Triton's driver asks this way too. `torch.cuda.current_stream` takes microseconds.
        return int(self._torch._C._cuda_getCurrentRawStream(self._device.index))

    def synchronise(self) -> None:
        self._torch.cuda.synchronize(self._device.index)

    def seconds(self, enqueue: Callable[[], object]) -> float:
        with self.on_device():
            start, end = (self._torch.cuda.Event(enable_timing=True) for _ in range(2))
            start.record()
            enqueue()
            end.record()
            end.synchronize()
            return float(start.elapsed_time(end)) / 1e3
