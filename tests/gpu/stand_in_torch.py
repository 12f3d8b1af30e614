"""Gives PyTorch the stand-in's GPUs. Their tensors are real ones, in host memory."""

import contextlib
import functools
from types import SimpleNamespace
from unittest import mock

import torch

from .stand_in_driver import Event


def _tensor_type(machine, index):
    class CudaTensor(torch.Tensor):
        """PyTorch gives the results of its operators this type too."""

        device = torch.device("cuda", index)

        def data_ptr(self):
            storage = self.untyped_storage()
            machine.add_block(index, storage.data_ptr(), storage.nbytes())
            return super().data_ptr()

        def cpu(self):
            machine.wait()
            return self.as_subclass(torch.Tensor).clone()

        def item(self):
            return self.cpu().item()

        def numpy(self):
            raise TypeError("can't convert a cuda tensor to numpy")

    return CudaTensor


def install(machine, patch):
    types = [_tensor_type(machine, index) for index in range(2)]
    streams = {index: SimpleNamespace(cuda_stream=0) for index in range(2)}
    real_to, real_from_dlpack = torch.Tensor.to, torch.from_dlpack

    def type_on(device):
        if isinstance(device, str | torch.device) and torch.device(device).type == "cuda":
            index = torch.device(device).index
            return types[machine.device if index is None else index]
        return None

    def empty(real_empty, *args, device=None, **kwargs):
        if (tensor_type := type_on(device)) is None:
            return real_empty(*args, device=device, **kwargs)
        tensor = real_empty(*args, **kwargs)
        if tensor.nbytes < 1 << 24:  # the pages of a larger one are best left untouched
            tensor.untyped_storage().fill_(0xFF)
        return tensor.as_subclass(tensor_type)

    def to(tensor, *args, **kwargs):
        if not args or (tensor_type := type_on(args[0])) is None:
            return real_to(tensor, *args, **kwargs)
        machine.uploads += 1
        machine.wait()
        return tensor.clone().as_subclass(tensor_type)

    def from_dlpack(producer):
        on_host = SimpleNamespace(__dlpack__=producer.__dlpack__, __dlpack_device__=lambda: (1, 0))
        return real_from_dlpack(on_host).as_subclass(types[machine.device])

    @contextlib.contextmanager
    def use(stream):
        with mock.patch.dict(streams, {machine.device: stream}):
            yield

    def raw_stream(index):
        return streams[index].cuda_stream

    for name in ("empty", "empty_strided"):
        patch.setattr(torch, name, functools.partial(empty, getattr(torch, name)))
    patch.setattr(torch._C, "_cuda_getCurrentRawStream", raw_stream, raising=False)
    patch.setattr(torch, "from_dlpack", from_dlpack)
    patch.setattr(torch.Tensor, "to", to)
    for name, replacement in {
        "is_available": lambda: True,
        "get_device_name": lambda device=None: machine.name,
        "device": machine.on,
        "current_device": lambda: machine.device,
        "Stream": lambda: SimpleNamespace(cuda_stream=machine.new_stream()),
        "stream": use,
        "synchronize": machine.wait,
        "Event": functools.partial(Event, machine),
    }.items():
        patch.setattr(torch.cuda, name, replacement)
