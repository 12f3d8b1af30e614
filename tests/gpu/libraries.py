"""Moves arrays to and from a GPU, in the same words for hardware and for the stand-in."""

import contextlib
import importlib

import numpy as np


class Torch:
    def __init__(self):
        self.module = importlib.import_module("torch")

    def put(self, array, device=0):
        bits = self.module.from_numpy(np.array(array, order="C").view(f"i{array.itemsize}"))
        return bits.to(f"cuda:{device}").view(getattr(self.module, array.dtype.name))

    def get(self, tensor):
        assert tensor.device.type == "cuda"
        dtype = np.dtype(str(tensor.dtype).removeprefix("torch."))
        bits = tensor.view(getattr(self.module, f"int{8 * dtype.itemsize}"))
        return bits.cpu().numpy().view(dtype)

    def empty_bytes(self, count):
        return self.module.empty(count, dtype=self.module.uint8, device="cuda")

    def transposed(self, tensor):
        return tensor.permute(tuple(reversed(range(tensor.ndim))))

    def address(self, tensor):
        return tensor.data_ptr()

    def device_of(self, tensor):
        return tensor.device.index

    @contextlib.contextmanager
    def side_stream(self):
        self.module.cuda.synchronize()
        with self.module.cuda.stream(stream := self.module.cuda.Stream()):
            yield stream.cuda_stream


class Cupy:
    def __init__(self):
        self.module = importlib.import_module("cupy")

    def put(self, array, device=0):
        with self.module.cuda.Device(device):
            return self.module.array(np.array(array, order="C"))

    def get(self, array):
        with self.module.cuda.Device(array.device.id):
            return array.get()

    def empty_bytes(self, count):
        return self.module.empty((count,), np.uint8)

    def transposed(self, array):
        return array.transpose(tuple(reversed(range(len(array.shape)))))

    def address(self, array):
        return array.data.ptr

    def device_of(self, array):
        return array.device.id

    @contextlib.contextmanager
    def side_stream(self):
        self.module.cuda.Device(0).synchronize()
        with self.module.cuda.Stream(non_blocking=True) as stream:
            yield stream.ptr


LIBRARIES = {"torch": Torch, "cupy": Cupy}
