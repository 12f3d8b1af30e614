"""Random nests of loops, branches and slices, on integers so that results are exact."""

import random
import runpy

import numpy as np
import pytest

import loopcast as lc

HEAD = """\
import numpy as np
import loopcast as lc

def f(x, v, out, k):
    n, m = x.shape
    total = 0
    for i in {outer}(n):
        a, b, row = x[i, 0], v[0], x[i].copy()
"""
TAIL = """\
        out[i, 0] += a - b + row.sum()
        total += a
    return total
"""


class Writer:
    def __init__(self, rng):
        self.rng, self.count = rng, 0
        # With no slices a parallel loop goes into vectors, whose lanes then diverge.
        self.has_slices = rng.random() < 0.5

    def column(self, loops):
        known = [*loops, *loops, *(f"{j} - 1" for j in loops), "0", "-1", "i % m"]
        return self.rng.choice([*known, "a % m", "b % m - m"])

    def number(self, loops, depth=2):
        choose, at = self.rng.choice, self.column(loops)
        if depth == 0:
            return choose(
                ["a", "b", "a", f"x[i, {at}]", f"v[{at}]", f"out[i, {at}]", f"x[i - 1, {at}]"]
            )
        left, right = self.number(loops, depth - 1), self.number(loops, self.rng.randrange(depth))
        forms = [
            f"({left} {choose('+-*^')} {right})",
            f"({left} + {choose([*loops, 'i', 'k', '3'])})",
            f"({left} {choose(['//', '%'])} 7)",
            f"{choose(['min', 'max'])}({left}, {right})",
            f"({left} if {self.test(loops, depth - 1)} else {right})",
        ]
        sliced = [f"row[{at}]", f"(x[i, :{at}] @ v[:{at}])", f"row[{at}:].max()", "row.argmin()"]
        return choose(forms + sliced * self.has_slices)

    def test(self, loops, depth=1):
        choose = self.rng.choice
        simple = [
            f"{self.number(loops, 0)} {choose(['<', '>=', '!='])} {self.number(loops, 0)}",
            f"{choose([*loops, 'i', 'a'])} % 3 == {choose('012')}",
            f"{choose([*loops, 'i'])} {choose('<>')} {choose(['k', '2', 'm - 2'])}",
        ]
        if depth and self.rng.random() < 0.3:
            return f"({choose(simple)} {choose(['and', 'or', 'and not'])} {choose(simple)})"
        return choose(simple)

    def block(self, loops, depth, may_jump=False):
        lines = [
            line
            for _ in range(self.rng.randint(1, 3))
            for line in self.statement(loops, depth, may_jump)
        ]
        return ["    " + line for line in lines]

    def statement(self, loops, depth, may_jump):
        choose, at, number = self.rng.choice, self.column(loops), self.number(loops)
        self.count += 1
        j, kind = f"j{self.count}", self.rng.random() if depth else 1
        if kind < 0.2:
            otherwise = ["else:", *self.block(loops, depth - 1, may_jump)] * choose([0, 1])
            return [f"if {self.test(loops)}:", *self.block(loops, depth - 1, may_jump), *otherwise]
        if kind < 0.4:
            limits = choose(["m", "m", "1, m", "m - 1, -1, -2", "i % m", "a % m, m", *loops[-1:]])
            return [f"for {j} in range({limits}):", *self.block([*loops, j], depth - 1, True)]
        if kind < 0.47:
            head = [f"{j} = -1", f"while {j} < m - 1 and {self.test(loops)}:", f"    {j} += 1"]
            return [*head, *self.block([*loops, j], depth - 1, True)]
        if kind < 0.6 and may_jump:
            return [f"if {self.test(loops)}:", f"    {choose(['break', 'continue'])}"]
        plain = [
            f"a = {number}",
            f"b += {number}",
            "a, b = b, a",
            f"out[i, {at}] {choose(['=', '+='])} {number}",
        ]
        sliced = [
            f"row[{at}] = {number}",
            f"row[{at}:] += x[i, {at}:] * a",
            "row[1:] = row[:-1]",
            "row = np.cumsum(row) ^ b",
            f"out[i, :{at}] -= row[:{at}] - row.min()",
        ]
        return [choose(plain * 2 + sliced * self.has_slices)]


def source(seed):
    rng = random.Random(seed)
    writer, head = (
        Writer(rng),
        HEAD.format(outer=rng.choice(["lc.parallel", "lc.parallel", "range"])),
    )
    body = "".join(f"    {line}\n" for _ in "ab" for line in writer.block([], 2))
    text = head + body + TAIL
    return text if writer.has_slices else text.replace("x[i].copy()", "v[-1]")


def check(seed, backend, folder):
    (path := folder / f"kernel{seed}.py").write_text(source(seed))
    function = runpy.run_path(str(path))["f"]
    compiled = lc.kernel(function, backend=backend)
    for n, m, k in [(19, 11, 5), (9, 37 if backend == "cpp" else 7, 3)]:
        rng = np.random.default_rng(seed)
        x, v, ours = (rng.integers(-50, 50, shape) for shape in [(n, m), m, (n, m)])
        theirs = ours.copy()
        with np.errstate(all="ignore"):
            expected = function(x, v, theirs, k)
        assert compiled(x, v, ours, k) == expected, path.read_text()
        np.testing.assert_array_equal(ours, theirs, path.read_text())


def seeds(sample, count):
    marks = (() if seed < sample else pytest.mark.exhaustive for seed in range(count))
    return [pytest.param(seed, marks=mark) for seed, mark in enumerate(marks)]


@pytest.mark.parametrize("seed", seeds(10, 80))
def test_cpp(seed, tmp_path):
    check(seed, "cpp", tmp_path)


@pytest.mark.parametrize("seed", seeds(3, 15))
@pytest.mark.parametrize("backend", ["reference", "triton-interpret"])
def test_interpreters(backend, seed, tmp_path):
    check(1000 + seed, backend, tmp_path)
