"""The dependence analysis against enumeration, and what `prove_parallel` makes of its answers."""

import itertools
import random

import pytest

from loopcast.codegen.index import Index
from loopcast.codegen.ir.dependence import Dependences
from loopcast.codegen.ir.parser import parse
from loopcast.codegen.ir.printer import print_program
from loopcast.codegen.ir.rewriter import map_kernels
from loopcast.codegen.passes.common.prove_parallel import Context, prove_parallel


def program(body, ranges="i in range(0, n)"):
    return parse(
        "loopcast 1 logical\n"
        "program p(size n, size m, inout x: i32[9999], in bins: i64[9999]) {\n"
        f"kernel k {{\npar {ranges} {{\n{body}\n}}\n}}\n}}\n",
        "test",
    )


def random_index(rng):
    terms = ["i", "j", "2 * i", "3 * j", "i * m", "j * n", "n", "m", "1", "5", "i // 2", "j % 3"]
    terms += ["(i + j) // m", "i % m", "min(i, m)", "max(i, j)", "4 * i"]
    return " + ".join(rng.sample(terms, rng.randint(1, 3)))


@pytest.mark.parametrize("seed", range(4))
def test_no_dependence_is_missed_and_most_others_are_ruled_out(seed):
    rng, proved, independent = random.Random(seed), 0, 0
    for _ in range(20):
        written = random_index(rng)
        read = rng.choice([written, random_index(rng)])
        stop, step = rng.choice(["m", "i", "2"]), rng.choice([1, 1, 2])
        text = f"for j in range(0, {stop}) {{\nv = load x[{read}]\nstore x[{written}] = v\n}}"
        parsed = program(text, f"i in range(0, n, {step})")
        found = list(Dependences(parsed.kernels[0].par).on(parsed.params[2]))
        for n, m in itertools.product((1, 2, 7), (1, 3, 6)):
            writers, users = {}, {}
            for i in range(0, n, step):
                for j in range(eval(stop, {"i": i, "m": m})):
                    names = {"i": i, "j": j, "n": n, "m": m}
                    writers.setdefault(eval(written, names), set()).add(i)
                    users.setdefault(eval(read, names), set()).add(i)
            meets = any(len(own | users.get(at, set())) > 1 for at, own in writers.items())
            sizes = dict(zip(parsed.params, (n, m), strict=False))
            may_meet = any(all(c.evaluate(sizes.get) >= 0 for c in d.conditions) for d in found)
            assert may_meet or not meets, (text, step, n, m)
            independent += not meets
            proved += not may_meet
    assert proved > 0.8 * independent


def settled(body):
    def decides(index):
        return None if index.symbols else index.constant >= 0

    context = Context(Index.is_nonnegative, decides, may_regroup=True)
    after = map_kernels(program(body, "i in range(0, 9)"), lambda k: prove_parallel(k, context))
    lines = print_program(after, positions=False).splitlines()
    return [line.strip() for line in lines[lines.index(") {") + 1 : -1]]


def test_a_recurrence_becomes_a_serial_loop():
    assert settled("v = load x[i]\nstore x[i + 1] = v") == [
        "kernel k {",
        *["for i in range(0, 9) {", "v: i32 = load x[i]", "store x[i + 1] = v", "}"],
        "}",
    ]


def test_an_update_becomes_a_combining_store():
    body = (
        "k = load bins[i]\nold = load x[k]\nw: i32 = const 2\nnew = sub(old, w)\nstore x[k] = new"
    )
    assert settled(body)[1:-2] == [
        "par i in range(0, 9) {",
        *["k: i64 = load bins[i]", "t1: i32 = const -2", "store x[k] add= t1"],
    ]


def test_a_distance_that_a_size_decides_is_tested():
    lines = settled("v = load x[i]\nstore x[i + m] = v")
    assert "if t" in " ".join(lines)
    assert {"for i in range(0, 9) {", "par i_1 in range(0, 9) {"} <= set(lines)
