"""State outside the function is read again on every call."""

import argparse
import collections
import copy
import dataclasses
import functools
import operator
import pickle
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import loopcast as lc

X, GAIN = np.ones(3), 2.0
jit = functools.partial(lc.jit, backend="reference")


@pytest.fixture(
    autouse=True, params=["python", pytest.param("native", marks=pytest.mark.exhaustive)]
)
def _guards(request, monkeypatch):
    if request.param == "native":
        monkeypatch.setitem(jit.keywords, "backend", "llvm")
        monkeypatch.setattr("loopcast._calling.shortcuts.FIRST_WAIT", 1)


def assert_follows(function, change):
    compiled = jit(function)
    for value in (2.0, 3.0, 5.0):
        change(value)
        np.testing.assert_array_equal(compiled(X), function(X), strict=True)


class Base:
    shift = 1.0

    def forward(self, x):
        out = np.zeros(len(x))
        out += np.asarray(x) * GAIN if isinstance(x, np.ndarray) else 0
        return out + self.shift


class Model(Base):
    def __init__(self):
        self.weight, self.calls, self.history = np.ones(3), 0, []
        self.labels, self.rng = np.array(["a"]), np.random.default_rng(0)

    @property
    def scale(self):
        return GAIN * self.weight[0]

    def __call__(self, x):
        return super().forward(x) * self.scale

    def counted(self, x):
        self.calls += 1
        self.history.append(len(x))
        self.last = "counted"
        return x * self.weight[0]


def test_methods_and_class_attributes_are_followed(monkeypatch):
    model, before = Model(), dict(vars(Model))
    assert_follows(lambda x: model(x), lambda v: monkeypatch.setitem(globals(), "GAIN", v))
    assert_follows(lambda x: model(x), lambda v: monkeypatch.setattr(Base, "shift", v))
    assert_follows(lambda x: x * Base.shift, lambda v: monkeypatch.setattr(Base, "shift", v))
    assert dict(vars(Model)) == before


def test_other_threads_see_a_class_as_it_is():
    class Table:
        values = np.ones(3)

    with ThreadPoolExecutor(1) as pool:
        get = operator.attrgetter("values")
        compiled = jit(lambda x: repr(pool.submit(get, Table).result()))
        assert compiled(X) == repr(Table.values)


def test_local_imports_are_followed(monkeypatch):
    def function(x):
        import numpy as np
        from kernel_settings import gain

        out = np.zeros(x.shape)
        out[:] = x * gain
        return out

    monkeypatch.setitem(sys.modules, "kernel_settings", module := types.ModuleType("settings"))
    assert_follows(function, lambda v: setattr(module, "gain", v))


def test_library_containers_are_followed():
    space, queue, table = argparse.Namespace(), collections.deque(), collections.UserDict()
    assert_follows(lambda x: x * space.rate, lambda v: setattr(space, "rate", v))
    assert_follows(lambda x: x * queue[-1], queue.append)
    assert_follows(lambda x: x * table["a"], lambda v: table.update(a=v))
    plain, large = {}, dict.fromkeys(range(1000), 1.0)
    get, values, members = plain.get, plain.values(), set()
    assert_follows(lambda x: x * get("a") + sum(values), lambda v: plain.update(a=v))
    assert_follows(lambda x: x * len(members), members.add)
    assert_follows(lambda x: x * large[7], lambda v: large.update({7: v}))


def test_objects_in_sets_and_keys_are_followed():
    model = Model()
    members, gains = {model}, {model: 2.0}
    assert_follows(lambda x: sum(m.weight for m in members) * gains[model], model.weight.fill)
    assert_follows(lambda x: sum(m.weight for m in gains), model.weight.fill)


def test_function_attributes_and_decorated_functions_are_followed():
    def scaled(x):
        return x * scaled.gain

    @np.errstate(all="ignore")
    def quiet(x):
        return x * weight

    @functools.lru_cache
    def table(length):
        return np.ones(length)

    weight = np.ones(3)
    assert_follows(scaled, lambda v: setattr(scaled, "gain", v))
    assert_follows(quiet, weight.fill)
    assert_follows(lambda x: x * table(len(x)), table(3).fill)
    with pytest.raises(lc.LoopcastError, match="decorator"):
        jit(functools.singledispatch(scaled))(X)


def test_attributes_of_a_compiled_function_are_followed():
    @jit
    def scaled(x):
        return x * scaled.gain

    for scaled.gain in (1.0, 2.0, 3.0):
        np.testing.assert_array_equal(scaled(X), X * scaled.gain)


def test_attributes_that_are_not_named_in_the_code_are_followed():
    @dataclasses.dataclass
    class Pair:
        a: float
        b: float

    class Box:
        gain = None

    pair, box, name, get = Pair(1.0, 1.0), Box(), "gain", operator.attrgetter("gain")
    assert_follows(lambda x: x * dataclasses.asdict(pair)["b"], lambda v: setattr(pair, "b", v))
    assert_follows(lambda x: x * getattr(box, name), lambda v: setattr(box, name, v))
    assert_follows(lambda x: x * get(box), lambda v: setattr(box, name, v))
    compiled = jit(lambda x, box: box)
    for box.gain in (1.0, 2.0, 3.0):
        assert compiled(X, box).gain == box.gain


def test_unused_attributes_cost_nothing(builds):
    compiled = jit(lambda model, x: model(x))
    for length in range(4):
        (model := Model()).history += [0.5] * length
        np.testing.assert_array_equal(compiled(model, X), model(X))
    assert len(builds) == 1


def test_a_counter_does_not_hide_its_neighbours(builds):
    state, model = {"steps": 0, "rate": 1.0}, Model()

    def step(x):
        state["steps"] += 1
        return model.counted(x) * state["rate"]

    compiled = jit(step)
    for rate in (1.0, 1.0, 2.0, 3.0, 4.0):
        state["rate"] = model.weight[0] = rate
        np.testing.assert_array_equal(compiled(X), X * rate**2)
    assert state["steps"] == model.calls == len(model.history) == 5 and len(builds) <= 3


def test_long_chains_and_cycles():
    chain = None
    for _ in range(1500):
        chain = types.SimpleNamespace(rest=(chain,), gain=1.0)
    chain.me = chain
    assert_follows(lambda x: x * chain.me.gain, lambda v: setattr(chain, "gain", v))


def test_returned_containers():
    space, queue, values = jit(
        lambda x: (argparse.Namespace(y=x + 1), collections.deque([x + 1]), {0: x + 1}.values())
    )(X)
    for got in (space.y, queue[0], *values):
        np.testing.assert_array_equal(got, X + 1, strict=True)

    def circular(x):
        (result := [x + 1]).append(result)
        return result

    for function in (circular, lambda x: (y for y in x)):
        with pytest.raises(lc.LoopcastError, match="cannot be returned"):
            jit(function)(X)


@jit
def decorated(x: np.ndarray, gain: float = 2.0) -> np.ndarray:
    return x * gain


def test_pickling_and_copying():
    assert copy.deepcopy(decorated) is decorated
    for clone in (pickle.loads(pickle.dumps(jit(np.negative))), copy.deepcopy(jit(lambda x: -x))):
        np.testing.assert_array_equal(clone(X), -X)


def test_a_wrong_argument_count_shows_only_names():
    with pytest.raises(TypeError, match=r"decorated\(x, gain=\.\.\.\): missing"):
        decorated()


def test_an_array_that_is_passed_twice_is_one_object():
    def accumulate(a, out):
        if out is not a:
            out[...] = 0
        out += a

    written, compared = jit(accumulate), jit(lambda a, b: a + (a is b))
    for is_same in (False, False, True, True, False):
        a = np.ones(3)
        out = a if is_same else np.ones(3)
        assert (compared(a, out) == 1 + is_same).all()
        written(a, out)
        assert (out == 1 + is_same).all()
