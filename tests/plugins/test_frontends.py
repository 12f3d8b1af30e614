"""The builders, and calls of what they build."""

import pickle
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import loopcast as lc
from loopcast import ir
from loopcast.codegen.errors import UnsupportedError
from support.tools import require_module, sampled

ROOT = Path(__file__).parents[2]
RNG = np.random.default_rng(0)
BACKENDS = pytest.mark.parametrize(
    "backend", sampled([("llvm",), ("cpp",), ("triton-interpret",)], lambda name: name == "llvm")
)


def assert_close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("page", ["frontends", "plugins"])
def test_the_manuals_code_runs(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / f"docs/guide/{page}.md").read_text(), re.S)
    assert blocks and all("assert " in block for block in blocks)
    for block in blocks:
        exec(block, {"__name__": "manual"})


def test_the_sympy_example(capsys):
    require_module("sympy")
    runpy.run_path(ROOT / "examples/plugging_in/sympy_compiler.py", run_name="__main__")
    assert re.search(r"(?s)@triton.jit.*agree with lambdify", capsys.readouterr().out)


@BACKENDS
def test_one_graph_serves_every_size(backend):
    g = ir.GraphBuilder()
    n, m, k = map(g.size, "nmk")
    a, b = g.input("a", np.float32, [2, n, k]), g.input("b", np.int8, [m, k])
    product = g.apply("mul", g.matmul(a, g.transpose(b, [1, 0])), g.input("scale", np.float32, []))
    flat = g.reshape(g.transpose(a, [-1, 0, 1]), [k * 2, n])
    outputs = product, g.reduce("add", b, [0]), g.scan("max", flat, 1), b, b
    run = ir.compile(ir.parse(ir.text(g.finish(*outputs))), backend=backend)
    for n, m, k in [(20, 33, 70), (1, 1, 1), (0, 3, 2), (3, 0, 2), (3, 2, 0)]:
        a, b = RNG.standard_normal((2, n, k), np.float32), RNG.integers(-3, 4, (k, m), np.int8).T
        running = np.maximum.accumulate(a.transpose(2, 0, 1).reshape(k * 2, n), 1)
        expected = a @ b.T * 0.5, b.sum(0), running, b, b
        for pair in zip(run(a, b, np.float32(0.5)), expected, strict=True):
            assert_close(*pair)


def test_attention_in_a_graph_is_fused():
    g = ir.GraphBuilder()
    n = g.size("n")
    q, k, v = (g.input(name, np.float32, [n, 8]) for name in "qkv")
    scores = g.matmul(q, g.transpose(k, [1, 0]))
    e = g.apply("exp", g.apply("sub", scores, g.reshape(g.reduce("max", scores, [1]), [n, 1])))
    program = g.finish(g.matmul(g.apply("div", e, g.reshape(g.reduce("add", e, [1]), [n, 1])), v))
    assert len(program.kernels) == 1
    run = ir.compile(program, backend="llvm")
    for size in (0, 1, 70):
        q, k, v = RNG.standard_normal((3, size, 8), np.float32)
        weights = np.exp(q @ k.T)
        assert_close(run(q, k, v), weights / weights.sum(1, keepdims=True) @ v)


@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        (lambda g, x: g.apply("quot", x, x), ValueError, "unknown operator 'quot'; use one of add"),
        (lambda g, x: g.apply("add", x), TypeError, "takes 2 operands"),
        (lambda g, x: g.apply("and", x, x), TypeError, "and"),
        (lambda g, x: g.apply("add", x, np.ones(3)), TypeError, "not a ndarray"),
        (lambda g, x: g.apply("add", x, g.transpose(x, [1, 0])), ValueError, "do not broadcast"),
        (lambda g, x: ir.GraphBuilder().cast(x, int), ValueError, "another builder"),
        (lambda g, x: ir.GraphBuilder().input("y", int, x.shape), ValueError, "builder's sizes"),
        (lambda g, x: g.input("y", object, []), TypeError, "object"),
        (lambda g, x: g.reduce("add", x, [1, -1]), ValueError, "different axes"),
        (lambda g, x: g.reshape(x, [6]), ValueError, "cannot be reshaped"),
        (lambda g, x: g.apply("lt", g.cast(x, "u1"), 256), OverflowError, "256 is out of bounds"),
        (lambda g, x: g.apply("pow", g.cast(x, int), -1), ValueError, "negative power"),
        (lambda g, x: g.constant(300, "u1"), OverflowError, "300 is out of bounds"),
        (lambda g, x: g.apply("select", x == 2, 1, x), TypeError, "False is a Python bool"),
        (lambda g, x: g.reduce("add", x, 0), TypeError, "a list of axes"),
        (lambda g, x: g.input("y", int, [x.shape[1] // x.shape[0]]), ValueError, "may be 0"),
        (lambda g, x: g.matmul(x, x), ValueError, "can be multiplied"),
        (lambda g, x: (g.finish(x), g.cast(x, int)), ValueError, "is finished"),
    ],
)
def test_a_mistake_in_a_graph_names_its_line(mistake, kind, words):
    g = ir.GraphBuilder()
    with pytest.raises(kind, match=words) as caught:
        mistake(g, g.input("x", np.float32, [g.size("n"), 3]))
    assert caught.value.position[:2] == (__file__, mistake.__code__.co_firstlineno)


def halvings():
    """Counts how often each element can be halved, and adds `gain` times 0 + 1 + ... to it."""
    b = ir.LoopBuilder("halvings")
    n, steps, gain = b.size("n"), b.size("steps"), b.scalar("gain", np.int16)
    x, counts = b.array("x", np.int32, [n], "inout"), b.array("counts", np.int64, [n], "out")

    def halve(_, value, count):
        half = b.apply("floordiv", value, 2)
        return b.apply("gt", half, 1), half, b.apply("add", count, 1)

    def body():
        i = b.axis("i", n)
        start, zero = b.load(x, [i]), b.broadcast(0, i)
        b.store(counts, [i], b.while_loop(halve, b.apply("gt", start, 1), start, zero)[2])
        [total] = b.loop(0, steps, lambda k, s: [b.apply("add", s, b.apply("mul", gain, k))], start)
        [chosen] = b.branch(b.apply("lt", start, 0), lambda: [start], lambda: [total])
        b.store(x, [i], chosen)

    b.kernel(body)
    return b.finish()


@BACKENDS
def test_loops_and_branches(backend):
    x, run = np.int32([1, 2, 9, -4, 1000]), ir.compile(halvings(), backend=backend)
    assert pickle.loads(pickle.dumps(run))(2, x, steps=4).tolist() == [0, 1, 3, 0, 9]
    assert x.tolist() == [13, 14, 21, -4, 1012]
    assert "b.load(x, [i])" in ir.source(halvings(), backend=backend)


@pytest.mark.parametrize(
    ("args", "sizes", "words"),
    [
        ((2,), {"steps": 1}, r"takes \(gain, x\)"),
        ((2, np.int32([1])), {}, "pass steps="),
        ((2, np.int32([1])), {"steps": -1}, "must be in"),
        ((2, np.int32([1])), {"steps": 1, "m": 1}, "no size m"),
        ((2, np.int32([1])), {"steps": 1, "n": 5}, r"shape \(1,\), not \(5,\)"),
        ((2.5, np.int32([1])), {"steps": 1}, "gain must be a number"),
        ((10**5, np.int32([1])), {"steps": 1}, "does not hold"),
        ((2, np.int64([1])), {"steps": 1}, "1-d array of int32"),
        ((2, [1]), {"steps": 1}, "not an array"),
        ((2, np.ones(4, np.int32)[::2]), {"steps": 1}, "declared strides"),
        ((2, np.frombuffer(bytes(4), np.int32)), {"steps": 1}, "read-only"),
    ],
)
def test_a_wrong_call_is_refused(args, sizes, words):
    with pytest.raises(lc.LoopcastError, match=words):
        ir.compile(halvings(), backend="reference")(*args, **sizes)


def test_text_with_strides_of_its_own():
    run = ir.compile(
        ir.parse("""loopcast 1 logical
        program add(size n, size s, in x: f64[n] strides [s], inout y: f64[n]) {
          kernel add {
            axis i = n
            a = load x[i]
            b = load y[i]
            c = add(a, b)
            store y[i] = c
          }
          return s
        }
        """),
        backend="llvm",
    )
    y = np.ones(3)
    assert run(np.arange(9.0)[::3], y) == 3 and y.tolist() == [1, 4, 7]
    with pytest.raises(ValueError, match="overlaps"):
        run(y, y)


def test_sizes_and_python_scalars_as_operands():
    g = ir.GraphBuilder()
    x = g.input("x", float, [n := g.size("n")])
    mean = g.apply("div", g.reduce("add", x, [0]), n)
    run = ir.compile(g.finish(g.apply("add", mean, g.input("shift", float, []))), backend="llvm")
    assert run(np.arange(4.0), 2.0) == 3.5


def test_no_value_is_narrowed_on_its_way_out_of_a_block():
    b = ir.LoopBuilder()
    x = b.array("x", float, [3], "inout")

    def body():
        v = b.load(x, [i := b.axis("i", 3)])
        b.store(x, [i], *b.branch(b.apply("lt", v, 1), lambda: [0], lambda: [v]))
        with pytest.raises(TypeError, match="starts as int64, and cannot become float64"):
            b.loop(0, 3, lambda k, total: [b.apply("add", total, b.load(x, [k]))], 0)

    b.kernel(body)
    ir.compile(b.finish(), backend="llvm")(values := np.arange(3) + 0.5)
    assert values.tolist() == [0, 1.5, 2.5]


def test_a_program_that_breaks_a_rule_is_not_finished():
    b = ir.LoopBuilder()
    x = b.array("x", np.float32, [4])
    b.kernel(lambda: b.store(x, [0], 1.0))
    with pytest.raises(lc.LoopcastError, match="x is read-only") as caught:
        b.finish()
    assert caught.value.position.file == __file__


def test_complex_dtypes_are_refused():
    graph, loops = ir.GraphBuilder(), ir.LoopBuilder()
    for build in (
        lambda: graph.input("z", "complex64", [4]),
        lambda: graph.cast(graph.input("x", "float32", [4]), complex),
        lambda: loops.array("z", "complex64", [4]),
        lambda: loops.scalar("z", "complex128"),
    ):
        with pytest.raises(UnsupportedError, match="a program has no complex"):
            build()


def test_a_program_with_a_heap_is_not_compiled():
    def collect(x):
        return [v for v in x if v > 0]

    program = ir.parse(lc.jit(collect).lower(np.ones(300)).stage("logical"))
    for use in (ir.compile, lambda program: ir.source(program, backend="triton")):
        with pytest.raises(UnsupportedError, match=r"has the pool \w+ and .*`grow`"):
            use(program)


def test_text_cannot_call_an_address():
    loops = ir.LoopBuilder("f")
    address, out = loops.scalar("address", "int64"), loops.array("y", "int64", [], "out")
    loops.kernel(lambda: loops.store(out, [], loops.apply("neg", address)))
    text = ir.text(loops.finish())
    program = ir.parse(re.sub(r"neg(<.*>)?\(address\)", "foreign address()", text))
    with pytest.raises(UnsupportedError, match="f has `foreign`"):
        ir.compile(program)


@BACKENDS
def test_scans_positions_and_atomics(backend):
    b = ir.LoopBuilder()
    m, n = b.size("m"), b.size("n")
    x, counts = b.array("x", np.float16, [m, n]), b.array("counts", np.int32, [n], role="inout")
    sums = b.array("sums", np.float32, [m, n], role="out")
    places = b.array("places", np.int32, [m], role="out")

    def row(i):
        values = b.load(x, [i, j := b.axis("j", n)])
        b.store(sums, [i, j], b.scan("add", values, j))
        b.store(places, [i], b.atomic("add", counts, [b.reduce("argmax", values, j)], 1))

    b.kernel(lambda: b.parallel([m], row))
    given, counted = RNG.integers(-9, 9, (50, 21)).astype("f2"), np.zeros(21, np.int32)
    running, old = ir.compile(b.finish(), backend=backend)(given, counted)
    assert_close(running, given.astype("f4").cumsum(1))
    assert counted.tolist() == np.bincount(top := given.argmax(1), minlength=21).tolist()
    assert all(sorted(old[top == k]) == list(range(count)) for k, count in enumerate(counted))


@BACKENDS
def test_tiles_of_a_range_and_a_swap(backend):
    b = ir.LoopBuilder()
    x, n = b.array("x", np.int8, [100]), 100
    best = b.array("best", np.int32, [2], role="inout")

    def step(k, total):
        return [b.apply("add", total, b.contract(b.load(x, [k]), b.load(x, [k - 3]), k))]

    def body():
        [total] = b.tiles(b.tile("k", 3, n, width=16), step, b.cast(0, np.int32))
        b.atomic("swap", best, [b.axis("i", 2)], total, expected=7)

    b.kernel(body)
    given, found = RNG.integers(-128, 127, n, np.int8), np.int32([7, 8])
    ir.compile(b.finish(), backend=backend)(given, found)
    assert found.tolist() == [given[3:].astype(int) @ given[:-3], 8]


def test_ops_may_belong_to_a_line_of_another_language():
    b = ir.LoopBuilder()
    x = b.array("x", np.float32, [4])
    with b.at("model.dsl", 12, "x <- 1"):
        b.kernel(lambda: b.store(x, [0], 1))
    with pytest.raises(lc.LoopcastError, match=r"(?s)model.dsl:12: .*read-only.*x <- 1"):
        b.finish()


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda b, x, i: b.tile("k", 0, 9, width=3), "a power of two"),
        (lambda b, x, i: b.tiles(i, tuple), "is not a tile"),
        (lambda b, x, i: b.contract(b.load(x, [i]), b.load(x, [0]), i), "must have the axis i"),
        (lambda b, x, i: b.reduce("argmax", b.load(x, [i])), "takes one axis"),
        (lambda b, x, i: b.scan("add", b.load(x, [i]), 0), "an axis is needed"),
        (lambda b, x, i: b.atomic("swap", x, [i], 1), "takes an expected value"),
        (lambda b, x, i: b.atomic("mul", x, [i], 1), "unknown atomic"),
    ],
)
def test_mistakes_with_tiles_and_atomics(mistake, words):
    b = ir.LoopBuilder()
    with pytest.raises(lc.LoopcastError, match=words):
        mistake(b, b.array("x", np.float32, [4], role="inout"), b.axis("i", 4))
