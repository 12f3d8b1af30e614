"""Programs around a function with state. Each takes a decorator, and gives all that can be seen."""

import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import heapq
import io
import itertools
import math
import os
import pprint
import queue
import random
import threading
import types
import typing
import weakref
from fractions import Fraction

import numpy as np
import scipy.integrate
import scipy.interpolate
import scipy.linalg
import scipy.sparse

X, STEPS, COUNT = np.array([1.0, 2.0, 4.0]), 6, 0
PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def repeated(function, *args):
    return [copy.deepcopy(function(X * k, *args)) for k in range(1, STEPS)]


class Optimiser:
    rate = 0.5

    def __init__(self):
        self.t, self.w, self.losses, self.best = 0, np.zeros(3), [], math.inf

    def step(self, x):
        self.t += 1
        self.w = self.w - self.rate / self.t * (self.w - x)
        self.losses.append(((self.w - x) ** 2).sum())
        return self.t

    def advance(self, x):
        self.t += 1
        self.w = self.w * 0.5 + x

    def state(self):
        return self.t, self.w, self.losses, self.best


# Writes


@program
def attributes(jit):
    own, step = Optimiser(), jit(Optimiser.step)
    return [step(own, X * k) for k in range(STEPS)], own.state()


@program
def globals_and_cells(jit):
    global COUNT
    COUNT, total = 0, 0.0

    def f(x):
        global COUNT
        nonlocal total
        COUNT += 2
        total = total + x
        return x * COUNT + later()

    def later():
        return total[0] + COUNT

    return repeated(jit(f)), COUNT, total


@program
def class_attributes(jit):
    class Counted:
        made = 0

        def __init__(self):
            Counted.made += 1
            self.number = self.made

    return repeated(jit(lambda x: x * Counted().number + Counted().number)), Counted.made


@program
def containers(jit):
    recent, seen, table = collections.deque(maxlen=2), set(), {"gain": 1.0, "old": 0}
    groups, counts, stack = collections.defaultdict(list), collections.Counter(), [1, 2] * 9

    def f(x):
        recent.append(x.sum())
        seen.add(len(x))
        table["gain"] *= 2
        table.pop("old", None)
        table.setdefault("all", []).append(x + 1)
        groups["a"].append(x[0])
        counts["calls"] += 1
        stack[0], top = stack[1], stack.pop()
        return sum(recent) * table["gain"] + top + len(stack)

    return repeated(jit(f)), list(recent), sorted(seen), table, dict(groups), dict(counts), stack


@program
def keys_that_vary(jit):
    own, log, schedule = Optimiser(), {}, [0.5**k for k in range(400)]

    def f(x):
        own.t += 1
        log[own.t] = log[f"step {own.t}"] = x.max() * schedule[own.t]

    return repeated(jit(f)), log


@program
def deletion_and_vars(jit):
    def f(x, box):
        del box.old
        vars(box).update(a=x * 2)
        setattr(box, "b" + "c", box.a + hasattr(box, "old"))

    boxes, g = [types.SimpleNamespace(old=1) for _ in range(3)], jit(f)
    return [(g(X, box), vars(box)) for box in boxes]


@program
def slots_and_properties(jit):
    class Gain:
        __slots__ = ("_value", "reads")

        def __init__(self):
            self._value, self.reads = 1.0, 0

        @property
        def value(self):
            self.reads += 1
            return self._value

        @value.setter
        def value(self, new):
            self._value = min(new, 20.0)

    def f(x, gain):
        gain.value *= 3
        return x * gain.value

    return repeated(jit(f), gain := Gain()), gain.reads


@program
def one_object_under_two_names(jit):
    def f(a, b):
        a.t += 1
        b.t += 10
        return a.t

    g, p, q = jit(f), Optimiser(), Optimiser()
    return g(p, q), g(p, q), g(p, p), g(p, q), g(q, q), p.t, q.t


@program
def what_is_stored_is_what_is_returned(jit):
    def f(x, own):
        own.w = y = x * 2
        own.losses = log = []
        log.append(y)
        y += 1
        return y, log

    y, log = jit(f)(X, own := Optimiser())
    return y, y is own.w is log[0], log is own.losses


@program
def attributes_in_a_long_loop(jit):
    def f(x, own, steps):
        for _ in range(steps):
            own.advance(x)
            counts[1] += counts[0]
            if own.w.sum() < own.best:
                own.best = own.w.sum()

    g, own, counts = jit(f), Optimiser(), [2, 0]
    return g(X, own, 25_000), g(-X, own, 0), g(-X, own, 7), own.state(), counts


@program
def local_containers_in_a_long_loop(jit):
    def f(x, steps):
        state, stats, box = [x[0], 0.0], {"turns": 0, "sum": x * 0}, types.SimpleNamespace(t=0.0)
        for _ in range(steps):
            state[0] = state[0] + 0.01 * state[-1]
            state[-1] -= 0.01 * state[0]
            if abs(state[0]) < 0.01:
                stats["turns"] += 1
            stats["sum"] = stats["sum"] + x * sum(state)
            box.t += 0.01
        return state, stats, box.t

    return jit(f)(X, 30_000)


@program
def a_write_after_an_early_return(jit):
    stats = {"kept": 0}

    def f(x):
        if x.max() > 10:
            return x
        stats["kept"] += 1
        return -x

    return repeated(jit(f)), stats


@program
def writes_before_an_exception(jit):
    def f(x, own):
        own.t += 1
        x += 1
        raise KeyError(f"{x.sum()} at {own.t}")

    g, own, x, messages = jit(f), Optimiser(), X.copy(), []
    for _ in range(3):
        try:
            g(x, own)
        except KeyError as error:
            messages += error.args
    return messages, own.t, x


@program
def writes_around_an_error_of_the_program(jit):
    def f(x, at, own):
        own.t += 1
        y = x[at]
        own.best = own.t
        return y

    g, own = jit(f), Optimiser()
    for at in (0, 1, 9, 2, 9):
        with contextlib.suppress(IndexError):
            g(X, np.array([at]), own)
    return own.t, own.best


# Calls


@program
def a_write_after_a_print(jit):
    def f(x, stream):
        print("first", file=stream)
        stream.write("second")

    jit(f)(X, stream := io.StringIO())
    return stream.getvalue()


@program
def random_numbers(jit):
    rng = np.random.default_rng(0)
    np.random.seed(1), random.seed(2)
    f = jit(lambda x: x * rng.random(len(x)) + np.random.rand() + random.gauss(0, 1))
    return [f(np.ones(n)) for n in (3, 3, 4, 5, 5)], rng.random(), np.random.rand()


@program
def a_call_only_where_the_code_makes_it(jit):
    numbers = itertools.count()
    f = jit(lambda x, k: x + next(numbers) if len(x) > 3 and k > 0 else x)
    return [f(np.ones(n), k) for n in (4, 5, 2, 6, 1) for k in (1, 2, -1)], next(numbers)


@program
def a_read_before_the_call_that_changes_it(jit):
    stream = io.StringIO("a\nbb\nccc\ndddd\n" * 3)
    waiting = queue.Queue()
    for k in range(9):
        waiting.put(k)
    f = jit(lambda x: x * len(waiting.queue) + waiting.get() + len(stream.readline()))
    return repeated(f)


@program
def calls_on_results(jit):
    out, stream = queue.Queue(), io.StringIO()

    def f(x):
        y = x * 2
        out.put(y.sum())
        print(f"{y[0]:.1f} %s" % len(x), y, sep="|", file=stream)
        y += 1
        stream.write(", ".join(str(v) for v in y) + f" {x!r}\n")

    return repeated(jit(f)), list(out.queue), stream.getvalue()


@program
def the_environment(jit):
    f, results = jit(lambda x: x * float(os.environ.get("GAIN_OF_A_TEST", "1"))), []
    for gain in "233":
        os.environ["GAIN_OF_A_TEST"] = gain
        results.append(f(X))
    del os.environ["GAIN_OF_A_TEST"]
    return results, f(X)


@program
def objects_of_scipy(jit):
    matrix = scipy.sparse.csr_array(np.triu(np.ones((3, 3))))
    spline = scipy.interpolate.CubicSpline(np.arange(4.0), np.arange(4.0) ** 2)

    def f(x):
        for _ in range(20):
            x = matrix @ x / 4
        return spline(x) + scipy.linalg.hilbert(3)[0] + matrix.T.toarray()[1] + matrix[0, 1]

    first = (g := jit(f))(X)
    matrix.data[:] = 2
    return first, g(X)


@program
def an_error_that_only_some_numbers_raise(jit):
    def f(x, n):
        try:
            return x[n] / math.log(n)
        except (IndexError, ValueError, ZeroDivisionError) as error:
            return isinstance(error, IndexError), isinstance(error, ValueError)

    return list(map(functools.partial(jit(f), np.arange(9.0)), (2, 3, 1, 4, 0, 5, 20, 6)))


@program
def a_generator_that_reuses_its_buffer_and_reads_state(jit):
    own, buffer = Optimiser(), np.zeros(3)

    def batches():
        while True:
            buffer[:] += own.t
            yield buffer

    def f(x):
        for _ in range(3):
            own.t += 1
            x = x * 2 + next(source)
        return x

    source = batches()
    return repeated(jit(f)), own.t


@program
def a_library_object_after_a_write(jit):
    rng, matrix = np.random.default_rng(0), scipy.sparse.csr_array(np.eye(3))
    saved = rng.bit_generator.state

    def f(x):
        rng.bit_generator.state = saved
        x = x + rng.random()
        matrix.data[:] += x
        return matrix @ x, matrix.diagonal() * 2

    return repeated(jit(f))


@program
def output_of_several_kinds_keeps_its_order(jit):
    def f(x):
        print("first", own.t)
        pprint.pprint([len(x)])
        with np.printoptions(precision=1):
            print(x / 3)
        print(x / 3)

    own = Optimiser()
    with contextlib.redirect_stdout(io.StringIO()) as stream:
        repeated(jit(f))
    return stream.getvalue()


@program
def an_object_is_shown_as_it_was(jit):
    box = types.SimpleNamespace(w=np.zeros(2))

    def f(x):
        text = f"{box}"
        box.w += x[0]
        return text

    return repeated(jit(f))


@program
def callbacks(jit):
    def f(x, k):
        return x * scipy.integrate.quad(lambda t, power=2: k * t**power, 0, 1)[0], lambda: k

    return [(y, later()) for y, later in (g(X, k) for g in [jit(f)] for k in (1.0, 2.0, 3.0))]


@program
def a_manager_as_a_decorator(jit):
    log = []

    @contextlib.contextmanager
    def logged():
        log.append("in")
        yield
        log.append("out")

    return repeated(jit(logged()(lambda x: x * 2))), log


@program
def cleaning_up_after_an_error_of_the_program(jit):
    def f(x, at, own):
        own.t = 1
        try:
            return x[at]
        finally:
            own.t = 2

    with contextlib.suppress(IndexError):
        jit(f)(X, np.array([9]), own := Optimiser())
    return own.t


@program
def state_by_identity(jit):
    weights, momentum = [np.ones(3), np.zeros(3)], {}

    def f(x):
        for w in weights:
            momentum[id(w)] = momentum.get(id(w), 0) * 0.5 + x
            w -= momentum[id(w)]

    return repeated(jit(f)), weights, [momentum.pop(id(w)) for w in weights], momentum


@program
def containers_with_a_mind_of_their_own(jit):
    members, groups, work = {32, 0, 1, 64, 8, 24}, collections.defaultdict(int), [1, 2]
    owners, heap = [types.SimpleNamespace(v=v) for v in (3.0, 1.0, 2.0)], [5]

    def f(x):
        seen = [*members], members.pop(), groups[len(members)], len(groups)
        owners.sort(key=lambda owner: owner.v)
        owners[0].v += 5
        for item in work:
            if item == 2 and len(work) < 5:
                work.append(2)
        heapq.heappush(heap, len(members))
        return seen, x * owners[0].v, [0] + work, heap[0]  # noqa: RUF005

    return repeated(jit(f)), sorted(members)


@program
def other_ways_to_an_attribute(jit):
    class Both(dict):
        __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__

    both, local, own = Both(a=1), threading.local(), Optimiser()
    local.n, weak = 0, weakref.proxy(own)

    def f(x):
        both.a += 1
        local.n += 2
        own.t += 3
        return x * both["a"] + local.n + weak.t

    return repeated(jit(f)), dict(both), local.n


# Python


@dataclasses.dataclass(frozen=True)
class Vector:
    x: typing.Any
    y: typing.Any = 1.0

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y + COUNT * 0)

    def __rmul__(self, k):
        return dataclasses.replace(self, x=k * self.x)

    def __iter__(self):
        yield from (self.x, self.y)


class Pair(typing.NamedTuple):
    a: typing.Any
    b: typing.Any

    def __sub__(self, other):
        return self._replace(a=max(self.a.sum(), np.float64(other.b)))

    def total(self):
        return self.a + self.b


class Mode(enum.Enum):
    DOUBLE, HALVE = 2.0, 0.5

    def apply(self, x):
        return x * self.value if self is Mode.DOUBLE else x / 2


class Settings(dict):
    __getattr__ = dict.__getitem__

    def scaled(self, x):
        return x * self.gain


@program
def classes(jit):
    def f(x, v, mode, settings):
        w = sum([v, 2 * Vector(x)], Vector(0.0))
        local = Settings(gain=3)
        local["gain"] += 1
        pair = Pair(x, 9.0) - Pair(x, 9.0)
        parts = *w, pair.total(), mode.apply(x), settings.scaled(x), local.scaled(x)
        return parts, dataclasses.asdict(w), type(w) is Vector, Mode(0.5).name, copy.copy(v).y

    g = jit(f)
    return [g(X, Vector(X, k), mode, Settings(gain=k)) for k in (1, 2) for mode in Mode]


@program
def returned_objects(jit):
    vector, settings, pair = jit(lambda x: (Vector(x + 1), Settings(a=x * 2), Pair(x, 1)))(X)
    return [type(x).__name__ for x in (vector, settings, pair)], tuple(vector), settings, pair


@program
def statements(jit):
    def f(x, options):
        from numpy import linalg as la

        try:
            gain = options["gain"]
        except KeyError:
            gain = 1
        finally:
            x = x + 1
        with np.errstate(all="ignore"), contextlib.suppress(AttributeError):
            gain = options.missing
        match options:
            case {"shape": [first, *rest]} if rest:
                gain += first
            case {"shape": Vector(x=k)}:
                gain += k
        if (size := la.norm(x)) > 5:
            x = x / size
        del size
        return {k: x * gain + k for k in range(3) if k}, [*enumerate(reversed(range(2)))]

    g = jit(f)
    cases = {}, {"gain": 3}, {"shape": [4, 5]}, {"shape": [4]}, {"shape": Vector(7)}
    return [g(X * k, options) for options in cases for k in (0, 1)]


@program
def match_on_values(jit):
    def f(codes):
        total = 0
        for code in codes:
            match code % 4:
                case 0 | 1:
                    total += 1
                case 2:
                    continue
                case other:
                    total += 10 * int(other)
        return total

    return jit(f)(np.arange(50))


@program
def functions_as_values(jit):
    def twice(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(function(*args, **kwargs), **kwargs)

        return wrapper

    @twice
    def shift(x, *, by=1, cache={}):  # noqa: B006
        cache["calls"] = cache.get("calls", 0) + 1
        return x + by * cache["calls"]

    @contextlib.contextmanager
    def scale():
        yield 3

    def f(x, activation):
        calls = 0

        def count(y):
            nonlocal calls
            calls += 1
            return y

        steps = [lambda y, k=k: y + k for k in range(3)]
        with scale() as gain:
            y = functools.reduce(lambda y, step: count(step(y)), steps, shift(x, by=2))
        return activation(y) * gain * calls + float(Fraction(1, 4)) + heapq.nsmallest(1, [3, 2])[0]

    g = jit(f)
    return g(X, np.negative), g(X, lambda y: y * 2), g(X, functools.partial(np.add, X))


@program
def loops_that_need_python(jit):
    weights = [np.eye(3)[:n, :m] + 1 for n, m in itertools.pairwise([3, 2, 3, 1, 2, 3, 2])]

    def f(x):
        rows, padded, factorial, series = [], 1, 1, 0.0
        for i in range(len(weights)):
            x = x @ weights[i] / 4
            rows.append(x.sum())
        while padded < 5 * len(x):
            padded *= 2
        for k in range(1, 26):
            factorial *= k
            series += 1 / factorial
        for k in itertools.count():
            if k * k > 30:
                break
        return np.stack(rows), np.zeros(padded), series, k

    return repeated(jit(f))


@program
def a_long_loop_around_a_short_one_that_needs_python(jit):
    gains = {f"g{k}": k / 8 for k in range(6)}

    def f(x, steps):
        total = 0.0
        for _ in range(steps):
            for k in range(6):
                total += x[k % 3] * gains[f"g{k}"]
        return total

    return jit(f)(X, 3000)


@program
def a_generator_that_shares_a_variable(jit):
    level = 1

    def levels():
        nonlocal level
        for _ in range(3):
            level += 1
            yield doubled() + level

    def doubled():
        nonlocal level
        level *= 2
        return level

    return repeated(jit(lambda x: [x * k + doubled() for k in levels()])), level


@program
def no_source(jit):
    scope = {"np": np, "own": Optimiser(), "count": 0}
    text = "def f(x, parts):\n global count\n count += 1\n own.t += count\n"
    exec(text + " return np.concatenate(parts)[:3] * x * own.rate + max(x[0], own.t)", scope)
    g, results = jit(scope["f"]), []
    for scope["own"].rate in (1, 2, 3):
        results.append(g(X, [X, X]))
    return results, scope["count"], scope["own"].t
