import functools
import os
import pickle
import subprocess
import sys

import cloudpickle
import numpy as np
import pytest

import loopcast as lc
from loopcast.backends.cpu import processor

X = np.arange(4.0)
PICKLERS = pytest.mark.parametrize("pickler", [pickle, cloudpickle], ids=lambda m: m.__name__)

SENDER = """
import pickle, sys
import cloudpickle
import numpy as np
import loopcast as lc

GAIN = 1

def clipped(value):
    if value > 2:
        return 2.0
    return value

@lc.jit
def decorated(x):
    return x * GAIN

@lc.kernel
def kernel(x):
    out = np.empty_like(x)
    for i in lc.parallel(len(x)):
        out[i] = clipped(x[i]) * GAIN
    return out

@lc.jit
def recursive(x, depth=2):
    return kernel(x) if depth == 0 else recursive(x + 1, depth - 1)

class Layer:
    weight = 5

    @lc.jit
    def forward(self, x):
        return x * self.weight

def closures(offset):
    @lc.kernel
    def shifted(x):
        out = x.copy()
        for i in range(len(x)):
            if x[i] > 0:
                out[i] += offset[i]
        return out

    return shifted, lc.jit(lambda x: x - offset)

if __name__ == "__main__":
    GAIN = 3
    functions = [*closures(np.arange(4.0) * 7), lc.kernels.softmax, lc.jit(np.negative)]
    if sys.argv[1] == "cloudpickle":
        functions += [decorated, kernel, recursive, Layer().forward]
    expected = [function(np.arange(4.0)) for function in functions]
    sys.stdout.buffer.write(sys.modules[sys.argv[1]].dumps((functions, expected)))
"""

RECEIVER = """
import pickle, sys
import numpy as np

functions, expected = pickle.load(sys.stdin.buffer)
for function, result in zip(functions, expected, strict=True):
    np.testing.assert_allclose(function(np.arange(4.0)), result, rtol=1e-15, strict=True)
print(len(functions))
"""


@pytest.mark.parametrize(
    ("pickler", "count"),
    [pytest.param("pickle", b"4\n", marks=pytest.mark.exhaustive), ("cloudpickle", b"8\n")],
)
def test_another_process_builds_for_its_own_processor(tmp_path, pickler, count):
    script, cache = tmp_path / "sender.py", tmp_path / "cache"
    script.write_text(SENDER)
    sent = subprocess.check_output([sys.executable, script, pickler])
    # The receiver has another file at that path, whose functions start on the same lines.
    script.write_text(SENDER.replace("+= offset", "-= offset").replace("> 2", "> 0"))
    oldest = processor.runnable_targets()[-1].name
    env = os.environ | {"LOOPCAST_CPU": oldest, "LOOPCAST_CACHE_DIR": str(cache)}
    assert subprocess.check_output([sys.executable, "-c", RECEIVER], input=sent, env=env) == count
    built = [path.read_text().partition("\n")[0] for path in cache.glob("*.cpp")]
    assert built and all(line.endswith(f"for {oldest}.") for line in built)


@pytest.mark.exhaustive
def test_pickle_finds_a_scripts_functions_by_name_in_a_spawned_child(tmp_path):
    main = """
if __name__ == "__main__":
    import multiprocessing

    assert pickle.loads(pickle.dumps(kernel)) is kernel
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        for function in (kernel, Layer().forward, lc.jit(decorated, backend="reference")):
            print(pool.apply(function, [np.arange(4.0)]).sum())
"""
    (tmp_path / "script.py").write_text(SENDER.partition("if __name__")[0] + main)
    printed = subprocess.check_output([sys.executable, tmp_path / "script.py"], timeout=300)
    assert printed.split() == [b"5.0", b"30.0", b"6.0"]


@PICKLERS
def test_a_library_kernel_goes_by_name(pickler):
    assert pickle.loads(pickler.dumps(lc.kernels.softmax)) is lc.kernels.softmax
    clone = pickle.loads(pickler.dumps(lc.kernel(lc.kernels.softmax, backend="reference")))
    assert clone.__wrapped__ is lc.kernels.softmax.__wrapped__


@PICKLERS
def test_options_and_attributes_go_along_and_builds_do_not(pickler):
    @lc.jit(backend="reference", promotion="strict")
    def scaled(x, y):
        return x * y * scaled.gain

    scaled.gain = 2.0
    size = len(pickler.dumps(scaled))
    scaled(X, X)
    sent = pickler.dumps(scaled)
    assert len(sent) == size
    clone = pickle.loads(sent)
    clone.gain += 1
    np.testing.assert_array_equal(clone(X, X), X * X * 3)
    with pytest.raises(TypeError, match="strict"):
        clone(X, X.astype(np.float32))


@PICKLERS
def test_any_callable(pickler):
    clone = pickle.loads(pickler.dumps(lc.jit(functools.partial(np.add, 2), backend="reference")))
    np.testing.assert_array_equal(clone(X), X + 2)


def test_cloudpickle_keeps_a_function_tied_to_the_object_that_holds_it():
    class Model:
        def __init__(self):
            self.weight = 2
            self.forward = lc.jit(lambda x: x * self.weight, backend="reference")

    clone = pickle.loads(cloudpickle.dumps(Model()))
    clone.weight = 3
    np.testing.assert_array_equal(clone.forward(X), X * 3)
