"""Random numbers that the program draws from NumPy's generators, and from Python's.

It calls the C functions that NumPy publishes, on the generator's own state. Where there is none, or
an argument may be out of range, it calls back into Python. So the stream is the same either way.
"""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import functools
import inspect
import math
import random
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from loopcast._calling.epilogue import Filler
from loopcast._calling.heap import Heap
from loopcast._numpy.external import UndoneError
from loopcast._python import functions
from loopcast._python.heap import algorithms, distributions, old_draws
from loopcast._python.heap.callbacks import THE_HEAP, call_back
from loopcast._python.heap.census import Growing, needs_to_grow
from loopcast._python.heap.lists import as_int, run
from loopcast._python.heap.machine import Machine
from loopcast._python.heap.pools import Pools, current_pools
from loopcast._python.kinds import is_scalar
from loopcast._python.proxies import real, record_of
from loopcast._python.stand_ins import length
from loopcast._symbolic import context
from loopcast._symbolic.array import FUNCTIONS, TracedArray
from loopcast._symbolic.operands import as_array, as_dtype, as_shape
from loopcast._symbolic.python_errors import fail_if
from loopcast._symbolic.run_time import converted, python_int
from loopcast._symbolic.window import broadcast_shapes
from loopcast.backends.arrays import NUMPY
from loopcast.codegen.dtypes import BOOL, F64, I64, U32, U64, DType
from loopcast.codegen.errors import InvalidValueError, OutOfRangeError, UnsupportedError
from loopcast.codegen.graph.layout import Shape
from loopcast.codegen.index import product
from loopcast.codegen.ir.expr import Expr, iterate

_WHAT = "a random number in a loop or a branch, other than lc.random's,"
# The words that the state has for each generator. The first five are a `bitgen_t`.
_STATE, _NEXT_UINT64, _NEXT_UINT32, _NEXT_DOUBLE, _NEXT_RAW, _BITGEN, _HAS_SPARE, _SPARE = range(8)
# NumPy's binomials keep a `binomial_t` of fewer words than this.
_SCRATCH_WORDS = 32
_BITGEN_T = ctypes.c_int64 * _BITGEN
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@dataclasses.dataclass
class _Loan:
    """A generator that the program has for the length of a call."""

    find: Filler
    first: int
    is_pythons: bool
    # Whether the program keeps the second of a pair of normal numbers, as the generator would.
    keeps_spare: bool = False

    def bits(self, heap: Heap) -> Any:
        generator = self.find(heap.outcome)
        if isinstance(generator, random.Random):
            return np.random.MT19937(0)
        return getattr(generator, "bit_generator", None) or generator._bit_generator

    def words(self, heap: Heap) -> Any:
        return heap.state[self.first :]

    def borrow(self, heap: Heap, bits: Any) -> None:
        generator, words, spare = self.find(heap.outcome), self.words(heap), None
        if isinstance(generator, random.Random):
            _, (*key, position), spare = generator.getstate()
            bits.state = {"bit_generator": "MT19937", "state": {"key": key, "pos": position}}
        elif self.keeps_spare and (state := generator.get_state(legacy=False))["has_gauss"]:
            spare = state["gauss"]
        words[_BITGEN] = address = _capsule_pointer(bits.capsule, b"BitGenerator")
        words[:_BITGEN] = _BITGEN_T.from_address(address)[:]
        words[_HAS_SPARE] = spare is not None
        if spare is not None:
            words.view(np.float64)[_SPARE] = spare

    def give_back(self, heap: Heap, bits: Any) -> None:
        generator, words = self.find(heap.outcome), self.words(heap)
        has_spare, spare = int(words[_HAS_SPARE]), float(words.view(np.float64)[_SPARE])
        if isinstance(generator, random.Random):
            key, position = bits.state["state"].values()
            own = generator.VERSION, (*key.tolist(), position), spare if has_spare else None
            generator.setstate(own)
        elif self.keeps_spare:
            state = generator.get_state(legacy=False)
            generator.set_state(
                state | {"has_gauss": has_spare, "gauss": spare if has_spare else 0.0}
            )


class Loans:
    """Of one trace: the generators, and the words that hold the addresses of C functions."""

    def __init__(self, pools: Pools) -> None:
        self.pools, self.loans, self.addresses = pools, dict[int, _Loan](), dict[int, int]()
        self.scratch = pools.new_words(1 + _SCRATCH_WORDS)

    def address(self, m: Machine, function: int) -> Expr:
        if function not in self.addresses:
            self.addresses[function] = self.pools.new_words(1)
        return m.word(self.addresses[function])

    @contextlib.contextmanager
    def __call__(self, heap: Heap) -> Iterator[None]:
        heap.state[self.scratch] = NUMPY.address(heap.state[self.scratch + 1 :])
        for address, word in self.addresses.items():
            heap.state[word] = address
        heap.lent = {key: loan.bits(heap) for key, loan in self.loans.items()}
        with contextlib.ExitStack() as stack:
            # In one order, so that two threads cannot wait for each other.
            for _, bits in sorted({id(bits): bits for bits in heap.lent.values()}.items()):
                stack.enter_context(bits.lock)
            for loan in self.loans.values() if heap.may_be_undone else ():
                stack.enter_context(_undoing(loan.find(heap.outcome)))
            for key, loan in self.loans.items():
                loan.borrow(heap, heap.lent[key])
                if loan.keeps_spare or loan.is_pythons:
                    stack.callback(loan.give_back, heap, heap.lent[key])
            yield


def save_stream(generator: Any) -> Callable[[], object]:
    """Give a function that takes a generator of random numbers back to where it is now."""
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        return functools.partial(setattr, bits, "state", bits.state)
    if hasattr(generator, "getstate"):
        return functools.partial(generator.setstate, generator.getstate())
    return functools.partial(generator.set_state, generator.get_state(legacy=False))


@contextlib.contextmanager
def _undoing(generator: Any) -> Iterator[None]:
    restore = save_stream(generator)
    try:
        yield
    except UndoneError:
        restore()
        raise


class _Stream:
    """One generator, as the program draws from it."""

    def __init__(self, generator: Any) -> None:
        self.pools, state = current_pools(_WHAT), context.current().state
        if Loans not in self.pools.borrowed:
            self.pools.borrowed[Loans] = Loans(self.pools)
            self.pools.loans.append(self.pools.borrowed[Loans])
        self.all: Loans = self.pools.borrowed[Loans]
        self.key, self.kind = id(real(generator)), type(real(generator))
        if self.key not in self.all.loans:
            source = record_of(generator).source
            assert source is not None
            self.all.loans[self.key] = _Loan(
                source, self.pools.new_words(_SPARE + 1), self.kind is random.Random
            )
            state.compares_identity = True
        self.loan = self.all.loans[self.key]
        self.control = context.interpreter().control

    # In the loop IR

    def word(self, m: Machine, number: int) -> Expr:
        return m.word(self.loan.first + number)

    def uniform(self, m: Machine) -> Expr:
        return m.call(F64, self.word(m, _NEXT_DOUBLE), self.word(m, _STATE))

    def call(self, m: Machine, name: str, dtype: DType, *operands: Expr) -> Expr:
        function = self.all.address(m, distributions.address_of(f"random_{name}"))
        return m.call(dtype, function, self.word(m, _BITGEN), *operands)

    def libm(self, m: Machine, name: str, *operands: Expr) -> Expr:
        return m.call(F64, self.all.address(m, distributions.address_of(name)), *operands)

    def with_spare(self, m: Machine, pair: Callable[[], tuple[Expr, Expr]]) -> Expr:
        """The first of a pair of normal numbers, or the second if that is left from before."""
        self.loan.keeps_spare, first = True, self.loan.first

        def fresh() -> list[Expr]:
            now, later = pair()
            m.set_word(first + _SPARE, later.bitcast(I64))
            return [now]

        has_spare = self.word(m, _HAS_SPARE)
        m.set_word(first + _HAS_SPARE, has_spare ^ 1)
        return m.branch(has_spare.ne(0), lambda: [self.word(m, _SPARE).bitcast(F64)], fresh)[0]

    def normal(self, m: Machine) -> Expr:
        """RandomState's is by the polar method, and Python's by Box and Muller's."""

        def point(*_: Expr) -> list[Expr]:
            x, y = (2 * self.uniform(m) - 1 for _ in range(2))
            return [x * x + y * y, x, y]

        def polar() -> tuple[Expr, Expr]:
            square, x, y = iterate(lambda s, *_: (s >= 1) | s.eq(0), point, *point())
            scale = (-2 * self.libm(m, "log", square) / square).apply("sqrt")
            return scale * y, scale * x

        def circular() -> tuple[Expr, Expr]:
            angle = self.uniform(m) * math.tau
            radius = (-2 * self.libm(m, "log", 1 - self.uniform(m))).apply("sqrt")
            return self.libm(m, "cos", angle) * radius, self.libm(m, "sin", angle) * radius

        return self.with_spare(m, circular if self.kind is random.Random else polar)

    def up_to(self, m: Machine, most: Expr, is_for_shuffle: bool = False) -> Expr:
        """An int from 0 to `most`, which is unsigned."""
        mask = most.cast(U64) + (self.kind is random.Random)
        for shift in (1, 2, 4, 8, 16, 32):
            mask |= mask >> shift
        if is_for_shuffle and self.kind is not random.Random:
            return self.call(m, "interval", I64, most)
        if self.kind is not random.Random:
            is_masked = m.number(self.kind is np.random.RandomState).cast(U32)
            return self.call(m, "bounded_uint64", I64, m.number(0), most, mask, is_masked)

        def take(wanted: Expr) -> Expr:
            """The highest bits of the next 32, as many as a mask has."""
            word = m.call(U32, self.word(m, _NEXT_UINT32), self.word(m, _STATE))
            return word.cast(U64) * (wanted + 1) >> 32

        def bits(*_: Expr) -> list[Expr]:
            low = take(mask & U32.highest)
            return m.branch(
                mask > U32.highest, lambda: [low | take(mask >> 32) << 32], lambda: [low]
            )

        return iterate(lambda x: x > most.cast(U64), bits, *bits())[0].cast(I64)

    def distribution(self, m: Machine, name: str, *p: Expr) -> Expr:
        if name == "random":
            return self.uniform(m)
        if name == "uniform":
            return p[0] + (p[1] - p[0]) * self.uniform(m)
        if name == "integers":
            return p[0] + self.up_to(m, p[1] - p[0] - 1)
        if name == "binomial":
            return self.call(m, name, I64, p[1], p[0], m.word(self.all.scratch))
        return self.call(m, name, distributions.dtype_of(name), *p)

    # On stand-ins

    def one(self, name: str, numbers: Sequence[Any]) -> Any:
        def step(routine: Callable[..., Expr], *fixed: str) -> Callable[..., Any]:
            return lambda *x: self.pools.run(lambda m, *p: [routine(m, *fixed, *p)], *x)[0]

        if self.kind is np.random.Generator or name not in distributions.OLD:
            return step(self.distribution, name)(*numbers)
        steps = {each: step(self.libm, each) for each in ("log", "exp", "pow")}
        parts = SimpleNamespace(uniform=step(self.uniform), normal=step(self.normal), **steps)
        return run(getattr(old_draws, name), parts, *numbers)

    def in_python(
        self,
        name: str,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        result: tuple[DType, Shape] | None,
    ) -> Any:
        loan, key = self.loan, self.key
        # These need nothing of what the program keeps for the generator.
        self_contained = self.kind is not random.Random and name in distributions.WITHOUT_NORMALS

        def call(heap: Heap, *given: Any, **options: Any) -> Any:
            if self_contained:
                return getattr(loan.find(heap.outcome), name)(*given, **options)
            loan.give_back(heap, heap.lent[key])
            try:
                return getattr(loan.find(heap.outcome), name)(*given, **options)
            finally:
                loan.borrow(heap, heap.lent[key])

        return call_back(call, [THE_HEAP, *args], kwargs, result)

    def below(self, count: Any, is_for_shuffle: bool = False) -> Any:
        return self.pools.run(lambda m, n: [self.up_to(m, n - 1, is_for_shuffle)], count)[0]

    def shuffle(self, x: Any) -> None:
        has_rows = isinstance(x, TracedArray) and x.ndim > 1
        if not isinstance(x, TracedArray | Growing) or (self.kind is random.Random and has_rows):
            needs_to_grow(x)
            raise UnsupportedError("only an array, or a list of numbers, can be shuffled here")
        run(algorithms.shuffle, x, lambda most: self.below(most + 1, is_for_shuffle=True))

    def permutation(self, x: Any) -> Any:
        made = FUNCTIONS[np.arange](x) if is_scalar(x) else as_array(x).copy()
        self.shuffle(made)
        return made

    def choice(self, a: Any, size: Any = None, replace: Any = True, p: Any = None) -> Any:
        interpreter, is_python = context.interpreter(), self.kind is random.Random
        count = python_int(as_int(a)) if is_scalar(a) else length(a)
        shape = () if size is None else as_shape(size)
        wanted, lengths = python_int(product(shape)), [*map(python_int, shape)]

        def slowly() -> Any:
            picked = self.in_python("choice", [count, size, replace, p], {}, (I64, shape))
            return picked.item() if size is None else picked

        def with_replacement() -> Any:
            return run(
                algorithms.fill, FUNCTIONS[np.empty](lengths, int), lambda: self.below(count)
            )

        def without() -> Any:
            return self.permutation(count)[:wanted].reshape(lengths).copy()

        if p is None and replace is True and size is None:
            error = OutOfRangeError if is_python else InvalidValueError
            fail_if(converted(count < 1, BOOL), "there is nothing to choose from", error, True)
            picked = self.below(count)
        elif p is None and replace is True:
            picked = self.control.choose(functions.truth(count > 0), with_replacement, slowly)
        elif p is None and replace is False and shape and self.kind is np.random.RandomState:
            fits = functions.truth((count > 0) & (wanted <= count))
            picked = self.control.choose(fits, without, slowly)
        else:
            picked = slowly()
        if is_scalar(a):
            return picked
        return interpreter.subscript(
            a if is_python else interpreter.invoke(FUNCTIONS[np.asarray], [a], {}), picked
        )

    def draw(self, method: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """NotImplemented for a method that is not known."""
        if method == "seed":
            return self.in_python(method, args, kwargs, None)
        if method in ("shuffle", "permutation", "choice"):
            try:
                inspect.signature(getattr(self, method)).bind(*args, **kwargs)
            except TypeError:
                return NotImplemented
            return getattr(self, method)(*args, **kwargs)
        if (call := distributions.read_call(self.kind, method, args, kwargs)) is None:
            return NotImplemented
        dtype = as_dtype(call.dtype)
        given = [() if is_scalar(p) else as_array(p).extents for p in call.parameters]
        shape = as_shape(call.size) if call.size is not None else None
        if call.vector is not None:
            shape = (*(shape or ()), as_array(call.parameters[call.vector]).extents[-1])
        elif shape is None and any(given):
            shape = broadcast_shapes(given, context.scope())

        def as_given(number: Any) -> Any:
            return converted(number, dtype) if call.is_numpys else converted(number, dtype).item()

        def slowly() -> Any:
            made = self.in_python(method, args, kwargs, (dtype, shape or ()))
            return as_given(made) if shape is None else made

        if any(given) or not call.is_native:
            return slowly()
        numbers = [
            self.number(p, is_int) for p, is_int in zip(call.parameters, call.are_ints, strict=True)
        ]

        def one() -> Any:
            return self.one(call.name, numbers)

        def quickly() -> Any:
            if shape is None:
                return as_given(one())
            return run(
                algorithms.fill, FUNCTIONS[np.empty]([*map(python_int, shape)], call.dtype), one
            )

        return self.control.choose(functions.truth(call.is_valid(*numbers)), quickly, slowly)

    def number(self, value: Any, is_int: bool) -> Any:
        interpreter = context.interpreter()
        return interpreter.invoke(int if is_int else float, [value], {})


def draw(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Have the program call a method of a generator. NotImplemented if it cannot."""
    state, target = context.current().state, real(function)
    generator = getattr(target, "__self__", None)
    if any(target is each for each in (np.random.seed, np.random.ranf, np.random.sample)):
        generator = np.random.random.__self__  # type: ignore[attr-defined]
    if type(generator) in distributions.GENERATORS:
        generator = state.constant(generator)
    elif args and type(real(args[0])) in distributions.GENERATORS:
        generator, *args = args
    else:
        return NotImplemented
    state.schedule.note_draw()
    context.current().may_raise(InvalidValueError)
    return _Stream(generator).draw(target.__name__, args, kwargs)
