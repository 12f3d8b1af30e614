"""What loopcast needs of an array library."""

from __future__ import annotations

import functools
import math
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from loopcast.codegen.operators import Array


class Layout(NamedTuple):
    """Where an array's elements lie. The names are NumPy's, and so strides count bytes."""

    kind: ArrayKind
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    address: int
    is_writeable: bool = True
    needs_grad: bool = False

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def bounds(self) -> tuple[int, int]:
        """The address of its lowest byte, and of the one after its highest."""
        low = high = self.address
        for count, stride in zip(self.shape, self.strides, strict=True):
            if count == 0:
                return self.address, self.address
            if stride < 0:
                low += (count - 1) * stride
            else:
                high += (count - 1) * stride
        return low, high + self.itemsize


def allocate_in_order(
    empty: Callable[[tuple[int, ...]], Any], shape: Sequence[int], strides: Sequence[int]
) -> Callable[[], Any]:
    """An allocator that transposes what `empty` makes in row-major order, to get these strides."""
    order = sorted(range(len(strides)), key=lambda d: (-strides[d], shape[d] == 1))
    if order == sorted(order) or 0 in shape:
        return functools.partial(empty, tuple(shape))
    dense, back = tuple(shape[d] for d in order), tuple(np.argsort(order).tolist())
    return lambda: empty(dense).transpose(back)


class ArrayKind(ABC):
    """The arrays of one library on one device. There is one object for each."""

    @abstractmethod
    def __str__(self) -> str:
        """What a message calls them, in the plural."""

    @abstractmethod
    def check(self, array: Any) -> None:
        """Refuse an argument whose meaning is more than the elements in its memory."""

    @abstractmethod
    def identify(self, array: Any) -> object:
        """Quickly sum up all that `check` and `describe` see in an array, but for its address."""

    @abstractmethod
    def describe(self, array: Any) -> Layout: ...

    @abstractmethod
    def address(self, array: Any) -> int:
        """The address of its first element."""

    def address_reader(self) -> Callable[[Any], int]:
        """`address`, in the form that is quickest to call."""
        return self.address

    @abstractmethod
    def allocator(
        self, shape: Sequence[int], dtype: np.dtype[Any], strides: Sequence[int] = ()
    ) -> Callable[[], Any]:
        """What makes an uninitialised array. The strides count elements, and leave no gaps."""

    @abstractmethod
    def view(self, array: Any, offset: int, shape: Sequence[int], strides: Sequence[int]) -> Any:
        """Another array in the same memory. The offset and the strides count elements."""

    def view_from(
        self, array: Any, place: Sequence[int], shape: Sequence[int], strides: Sequence[int]
    ) -> Any:
        """A view that starts at the element with these coordinates."""
        return self.view(array[(*map(int, place), ...)], 0, shape, strides)

    @abstractmethod
    def copy(self, array: Any) -> Any: ...

    @abstractmethod
    def from_numpy(self, vector: Array) -> Any:
        """A copy, which is complete on return."""

    @abstractmethod
    def to_numpy(self, array: Any) -> Array:
        """A view of host memory, or else a copy that waits for the current stream."""

    def is_writeable(self, array: Any) -> bool:
        return True

    @abstractmethod
    def owner_of(self, array: Any) -> object:
        """The object that an array and its views share, and keep alive."""

    def version(self, array: Any) -> Hashable:
        """What stays equal only for as long as the array is known not to have changed."""
        return object()

    def watcher(self, examples: Sequence[Any]) -> Callable[[Sequence[Any]], bool]:
        """Make a test of whether arrays laid out as these have their owners, places and versions.

        It must not keep the examples alive, and is of no use once one of their owners has gone.
        """

        def states(arrays: Sequence[Any]) -> list[Any]:
            return [(id(self.owner_of(x)), self.address(x), self.version(x)) for x in arrays]

        before = states(examples)
        return lambda arrays: states(arrays) == before

    def matcher(self, examples: Sequence[Any]) -> Callable[[Sequence[Any]], bool] | None:
        """A quick test that is true only of values that `identify` cannot tell from these."""
        return None

    def needs_grad(self, array: Any) -> bool:
        """Whether its library is recording what is computed from it."""
        return False

    def note_write(self, array: Any) -> None:  # noqa: B027
        """Tell a library that keeps count that an array has been updated in place."""


class GpuKind(ArrayKind):
    """Arrays on a GPU. Operations are queued on the library's current stream for the device."""

    def __init__(self) -> None:
        # Neither PyTorch nor CuPy has read-only arrays. These are their owners, by identity.
        self._read_only: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def forbid_writes(self, array: Any) -> None:
        """Make loopcast take the array and its views as read-only."""
        owner = self.owner_of(array)
        self._read_only[id(owner)] = owner

    def is_writeable(self, array: Any) -> bool:
        return not self._read_only or id(self.owner_of(array)) not in self._read_only

    @property
    @abstractmethod
    def device_name(self) -> str: ...

    @abstractmethod
    def on_device(self) -> AbstractContextManager[object]:
        """Within this, its device is the thread's current one."""

    @abstractmethod
    def stream(self) -> int:
        """The driver's handle for the current stream."""

    @abstractmethod
    def synchronise(self) -> None:
        """Wait for every stream of the device."""

    @abstractmethod
    def seconds(self, enqueue: Callable[[], object]) -> float:
        """How long the device takes over what `enqueue` puts on the current stream."""
