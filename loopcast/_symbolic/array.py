"""The stand-in for an array. What NumPy's functions do to it is in `_numpy`."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np

from loopcast._symbolic import bytecode, context, limits, refusals
from loopcast._symbolic.scope import Memory, now
from loopcast._symbolic.window import Window
from loopcast.codegen import installed_numpy
from loopcast.codegen.dtypes import DType
from loopcast.codegen.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from loopcast.codegen.graph.layout import Shape
from loopcast.codegen.graph.nodes import Input, Node
from loopcast.codegen.index import Index

F = TypeVar("F", bound=Callable[..., Any])

# What some of NumPy's functions have for a default.
_NOT_GIVEN = inspect.signature(np.sum).parameters["keepdims"].default

# What stands in for each of NumPy's functions, and for each method and property of an array.
FUNCTIONS: dict[object, Callable[..., Any]] = {}
METHODS: dict[str, Callable[..., Any]] = {}
PROPERTIES: dict[str, Callable[..., Any]] = {}
# By a function's name: what takes some of its calls instead, and gives NotImplemented for the rest.
DIVERSIONS: dict[str, Callable[..., Any]] = {}


def numpy_name(function: Any) -> str:
    """As users write it."""
    if isinstance(function, np.ufunc):
        return "np." * (getattr(np, function.__name__, None) is function) + function.__name__
    return f"{function.__module__.replace('numpy', 'np', 1)}.{function.__name__}"


def implements(*functions: Any, method: str = "") -> Callable[[F], F]:
    def register(implementation: F) -> F:
        for function in functions:
            FUNCTIONS[function] = _checked(implementation, numpy_name(function))
            FUNCTIONS[function].original = function  # type: ignore[attr-defined]
        if method:
            METHODS[method] = _checked(implementation, f"ndarray.{method}")
        return implementation

    return register


def _checked(implementation: Callable[..., Any], name: str) -> Callable[..., Any]:
    signature = functools.cache(lambda: inspect.signature(implementation))

    def call(*args: Any, **kwargs: Any) -> Any:
        if interpreter := context.interpreter_for(args, kwargs):
            return interpreter.invoke(checked, [*args], kwargs)
        kwargs = {name: x for name, x in kwargs.items() if x is not _NOT_GIVEN}
        if name in DIVERSIONS and (made := DIVERSIONS[name](*args, **kwargs)) is not NotImplemented:
            return made
        try:
            signature().bind(*args, **kwargs)
        except TypeError as error:
            raise UnsupportedError(
                f"{name} cannot be compiled with these arguments: {error}"
            ) from None
        return context.without_lowerings(implementation, *args, **kwargs)

    checked = refusals.remembering(call)
    checked.implementation = implementation  # type: ignore[attr-defined]
    return checked


class Storage(Memory):
    """The memory that views share. Each write gives it a new node."""

    # The array whose memory it shows as another dtype, if it has none of its own.
    base: TracedArray | None = None
    # Where it lies on the heap, if it does, and otherwise the scope that has made it.
    home: Any = None
    scope: object = None
    # How NumPy would have it. The program has native byte order, and the strides of the windows.
    is_swapped = has_other_strides = False
    # For a variable's copy of an array, where that array lies: see `aliases`.
    alias: Sequence[TracedArray] = ()

    @property
    def view_of_base(self) -> Callable[[Any], Any]:
        """What makes it of the real array that its base stands for."""
        raise NotImplementedError

    @functools.cached_property
    def shown(self) -> set[Storage]:
        """For a variable's memory, what it may be a copy of."""
        return set()

    def __init__(self, trace: context.Trace, node: Node, source: Any = None) -> None:
        """With a `source`, which each call passes for it, the node is an input of the program."""
        super().__init__(node)
        self.trace, self.input, self.scope = trace, None if source is None else node, trace.scope
        if self.input:
            trace.sources[node] = source
        trace.owned.add(node)
        (trace.scope.outermost if self.input else trace.scope).hold(self, node)

    @property
    def is_callers(self) -> bool:
        return self.input is not None

    @property
    def node(self) -> Node:
        return self.home.array(self).read() if self.home else self.trace.scope.contents(self)

    def write(self, window: Window, value: Node) -> None:
        if self.home:
            self.home.array(self, is_written=True).part(window).write(value)
            return
        self.trace.scope.write(self, window, value)
        self.trace.owned.add(self.node)


class _NoSuchAttributeError(UnsupportedError, AttributeError):
    """An AttributeError too, so that `hasattr` works."""


class TracedArray(np.lib.mixins.NDArrayOperatorsMixin):
    __slots__ = ("is_scalar", "is_writeable", "storage", "window")

    def __init__(
        self, storage: Storage, window: Window, is_writeable: bool = True, is_scalar: bool = False
    ) -> None:
        limits.check_rank(len(window.axes))
        self.storage, self.window = storage, window
        # A NumPy scalar is like a 0-d array, except that it never changes.
        self.is_writeable, self.is_scalar = is_writeable, is_scalar

    @staticmethod
    def holding(node: Node, may_be_scalar: bool = True) -> TracedArray:
        """A new array. NumPy gives a scalar in place of most 0-d results."""
        trace = context.current()
        limits.count_operation()
        # A body's input is the memory around it, which may be written later.
        if node in trace.owned or (isinstance(node, Input) and node.buffer):
            node = trace.graph.copy(node, node.dtype)
        node.name = node.name or trace.assigned_name()
        window = Window.whole(node.shape, node.strides)
        return TracedArray(Storage(trace, node), window, True, may_be_scalar and not node.shape)

    def in_byte_order(self, dtype: np.dtype[Any]) -> TracedArray:
        """Gives a new array the byte order of a dtype. Scalars have only the native one."""
        self.storage.is_swapped = not (dtype.isnative or self.is_scalar)
        return self

    def viewed(self, window: Window, is_writeable: bool = True) -> TracedArray:
        if self.is_scalar:
            return TracedArray.holding(TracedArray(self.storage, window).read())
        return TracedArray(self.storage, window, self.is_writeable and is_writeable)

    def part(self, window: Window) -> TracedArray:
        """What a window shows, if this array is taken for its storage."""
        place = self.window.at(window.coordinates)
        return TracedArray(self.storage, Window(window.axes, place, window.strides))

    def read(self, shape: Shape | None = None) -> Node:
        """Its present contents, broadcast to `shape`."""
        trace, node = context.current(self.storage.trace), self.storage.node
        window = self.window if shape is None else self.window.broadcast(shape, trace.scope)
        if window.is_empty:
            return trace.graph.spread(trace.graph.constant(0, node.dtype), window.shape)
        if window.covers(node.shape):
            return node
        return trace.graph.view(node, window.axes, window.coordinates, window.layout(trace.guards))

    def check_writeable(self) -> None:
        if not self.is_writeable:
            raise InvalidValueError("assignment destination is read-only; write to a copy")
        if self.storage.why_frozen:
            raise UnsupportedError(self.storage.why_frozen)
        self.storage.written_at = now()

    def write(self, value: Node) -> None:
        """`value` has this array's shape."""
        context.current(self.storage.trace)
        self.check_writeable()
        limits.count_operation()
        if not self.window.is_empty:
            self.storage.write(self.window.for_writing(), value)

    # As loopcast sees it

    def as_index(self, role: str) -> Index:
        if self.ndim or not self.element.is_integer:
            raise InvalidTypeError(f"{role} must be an integer, not an array of {self.dtype}")
        return context.scope().index_of(self.read())

    @property
    def element(self) -> DType:
        return self.storage.dtype

    @property
    def extents(self) -> Shape:
        return self.window.shape

    # As the user's code sees it

    def real_type(self) -> type:
        return self.dtype.type if self.is_scalar else np.ndarray

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # For `case float():`. NumPy and loopcast have to see the stand-in.
        return self.real_type() if bytecode.is_asking_for_class(sys._getframe(1)) else type(self)

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype = self.element.numpy
        return dtype.newbyteorder() if self.storage.is_swapped else dtype

    @property
    def ndim(self) -> int:
        return len(self.extents)

    def __repr__(self) -> str:
        return f"<traced {self.dtype} array of shape {self.extents}>"

    def __format__(self, style: str) -> str:
        return self._needs_value() if style else repr(self)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in TracedArray.__slots__:
            object.__setattr__(self, name, value)
        elif name in ("real", "imag") and self.element.is_complex and not self.is_scalar:
            getattr(self, name)[...] = value
        else:
            raise unsupported(f"assignment to ndarray.{name}")

    def __len__(self) -> int:
        if not self.extents:
            raise InvalidTypeError("a 0-d array has no length")
        return context.guards().pin(self.extents[0])

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        if interpreter := context.interpreter_for(key):
            return interpreter.subscript(self, key)
        return METHODS["__getitem__"](self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if interpreter := context.interpreter_for(key, value):
            interpreter.store(self, key, value)
        else:
            METHODS["__setitem__"](self, key, value)

    def __pow__(self, exponent: Any) -> Any:
        return np.power(self, exponent) if self.is_scalar else raised(self, exponent)

    def __round__(self, ndigits: int | None = None) -> Any:
        if ndigits is not None:
            return METHODS["round"](self, ndigits)
        return METHODS["__round__"](self) if self.is_scalar else self._needs_value()

    def __copy__(self) -> Any:
        return METHODS["copy"](self, "K")

    def __deepcopy__(self, memo: object) -> Any:
        return self.__copy__()

    def __getattr__(self, name: str) -> Any:
        if name in METHODS:
            return functools.partial(METHODS[name], self)
        if name in PROPERTIES:
            return PROPERTIES[name](self)
        if name == "tolist":
            return self._needs_value
        if hasattr(np.ndarray, name):
            error = _NoSuchAttributeError(f"ndarray.{name} is not supported; {_OUTSIDE}")
            # NumPy probes for its protocols.
            raise error if name.startswith("__") else refusals.remember(error)
        raise _NoSuchAttributeError(f"an array has no attribute {name!r}")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if context.interpreter_for(inputs):
            return NotImplemented  # NumPy then asks the mixed value
        return METHODS["__array_ufunc__"](ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: Any) -> Any:
        if (result := context.current().by_plugin(function, args, kwargs)) is not NotImplemented:
            return result
        if function not in FUNCTIONS:
            raise unsupported(numpy_name(function))
        return FUNCTIONS[function](*args, **kwargs)

    def __hash__(self) -> int:
        if not self.is_scalar:
            raise TypeError("unhashable type: 'numpy.ndarray'")
        cause = "an array's element can be a key only of a plain dict or set, on the CPU"
        raise refusals.remember(UnsupportedError(f"{cause}; index an array with it"))

    def __bool__(self) -> NoReturn:
        raise refused_branch()

    def _needs_value(self, *_: object, **__: object) -> NoReturn:
        error = UnsupportedError(
            "this needs the values of an array, which are not known while compiling; "
            "keep it as an array (astype converts it), or do this outside the compiled function"
        )
        raise refusals.remember(error)

    __int__ = __float__ = __complex__ = __index__ = __contains__ = __array__ = _needs_value


_OUTSIDE = "call it outside the compiled function, or write it with supported operations"


def raised(base: Any, exponent: Any) -> Any:
    """`**` of an ndarray. It differs from `np.power` for bools."""
    is_square = type(exponent) is int and exponent == 2 and installed_numpy.SQUARE_OF_BOOLS_IS_INT8
    return np.square(base) if is_square else np.power(base, exponent)


def refused_branch() -> UnsupportedError:
    error = UnsupportedError(
        "a branch on array values, or on a size that comes of them, cannot be compiled in a "
        "comprehension, a generator, a library's code or a function with no source; "
        "use np.where, & | ~, or an if in a plain function"
    )
    return refusals.remember(error)


class NoLoweringError(UnsupportedError):
    """The compiler lacks this part of NumPy, however the function is traced."""


def unsupported(name: str) -> UnsupportedError:
    return refusals.remember(NoLoweringError(f"{name} is not supported; {_OUTSIDE}"))
