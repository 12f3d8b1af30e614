"""Writes kernels as people write Python: numbers whose types depend on the path, arithmetic that
raises, and parallel loops whose iterations may meet.

Floats are regrouped only where they are small whole numbers, and no function rounds on its own.
"""

from fuzz.scripts import function, indented, script

_SIZES = [1, 1, 2, 3, 5, 8, 9, 17, 33, 70]


def python_program(rng, engine):
    make = rng.choice([_numbers, _meetings])
    lines, arrays, settings = make(rng)
    made = [
        f"{name} = array(({shape}), {dtype!r}, {values!r}, seed={rng.randrange(99)})"
        for name, (shape, dtype, values) in arrays.items()
    ]
    sizes = [size for size in _SIZES if size * size <= 10 * engine.scale.trips]
    calls = [{name: rng.choice(sizes) for name in "nmk"} for _ in range(rng.choice([1, 2, 3]))]
    names = [*arrays, "k"]
    ordered = ["starts[:] = np.cumsum(abs(starts)) // 2"] * (
        "starts" in arrays and rng.random() < 0.7
    )
    functions = [
        function("f", names, lines),
        function("arguments", "nmk", [*made, *ordered, f"return {', '.join(names)}"]),
    ]
    settings |= {"function": "f", "arguments": "arguments", "calls": calls, "kernel": True}
    return script(["import math\n", *functions], **settings, **engine.drawn(rng))


def _numbers(rng):
    dtypes = ["float32", "float64", "int64", "uint8", "int32", "int8"]
    starts = ["0", "0.0", "1", "0.1", "math.inf", "-1", "300", "k", "False", "x[0]", "k / 3"]
    body = [line for part in rng.parts(4) if part for line in _Numbers(part).statement(1)]
    head = rng.choice(["range(n)", "range(n)", "range(k % 3, n)", "range(int(y[0]) % 4)"])
    lines = [
        "n = len(x)",
        f"a, b, h = {rng.choice(starts)}, {rng.choice(starts)}, {rng.choice(['k', '2**63 + 5'])}",
        f"for i in {head}:",
        *indented(body or ["pass"]),
        "    log[i] = a",
        *rng.choice([[], [], ["a = a + 0.1"], ["b = b * 3 + a"]]),
        "return [a, b, h]",
    ]
    # `late` is a local even where the body never assigns it.
    lines += ["late = 0"]
    arrays = {
        "x": ("n,", rng.choice(dtypes), rng.choice(["small", "ordinary"])),
        "y": ("n,", rng.choice(dtypes), "small"),
        "out": ("n,", rng.choice(["int8", "int32", "int64", "float32"]), "small"),
        "log": ("n,", "float64", "small"),
    }
    return lines, arrays, {"errors": repr("in order")}


class _Numbers:
    def __init__(self, rng):
        self.rng, self.choose = rng, rng.choice

    def number(self, depth=2):
        choose = self.choose
        if depth == 0:
            constant = choose(["0", "1", "2", "0.1", "2.5", "-3", "200", "k"])
            return choose(["a", "a", "b", "x[i]", "y[i]", "i", constant, constant])
        left, right = self.number(depth - 1), self.number(self.rng.randrange(depth))
        usual = [
            f"({left} {choose('++-')} {right})",
            f"({left} * {choose(['2', '0.5', 'y[i]', '-1'])})",
            f"{choose(['min', 'max'])}({left}, {right})",
            f"({left} if {self.test()} else {right})",
            f"({left} {choose(['and', 'or'])} {right})",
            left,
        ]
        raising = [
            f"({left} {choose(['/', '//', '%'])} {right})",
            f"{choose(['int', 'float', 'abs', 'math.sqrt', 'math.floor'])}({left})",
            f"({left} > {right})",
        ]
        return choose(usual * 2 + raising)

    def test(self):
        compared = f"{self.number(0)} {self.choose(['<', '>=', '=='])} {self.number(0)}"
        return self.choose([compared, compared, "y[i] > 9", "i % 3 == 1", "y[i] < 9"])

    def block(self, depth):
        count = self.rng.randint(1, 2)
        return indented(line for _ in range(count) for line in self.statement(depth))

    def statement(self, depth):
        choose, kind, number = self.choose, self.rng.random(), self.number()
        if depth and kind < 0.3:
            otherwise = ["else:", *self.block(depth - 1)] * choose([0, 1])
            return [f"if {self.test()}:", *self.block(depth - 1), *otherwise]
        if depth and kind < 0.4:
            return [f"for _ in range({choose(['i % 3', 'k', '2'])}):", *self.block(depth - 1)]
        if kind < 0.45:
            return [f"if {self.test()}:", f"    {choose(['break', 'continue'])}"]
        if kind < 0.5:
            return [f"if {self.test()}:", f"    late = {number}", "b = late"]
        mask = choose(["& 0xFFFFFFFF", "% 2**64", "& (2**64 - 1)", "& (2**63 - 1)"])
        hashed = [
            f"h = ((h ^ int(y[i])) * 0x100000001B3) {mask}",
            f"h = (h + (h << 13) + 0x9E3779B97F4A7C15 + i) {mask}",
            "h ^= h >> 7",
            "b = h % 1000",
        ]
        plain = [f"a = {number}", f"a += {number}", f"b = {number}", f"b -= {number}"]
        return [choose([*plain * 2, "a, b = b, a", f"out[i] = {number}", choose(hashed)])]


def _meetings(rng):
    dtype = rng.choice(["int64", "int32", "float32", "float64", "int8"])
    body = [line for part in rng.parts(3) if part for line in _Meetings(part).statement()]
    head = rng.choice(["n", "n", "n", "range(1, n)", "range(0, n, 2)", "range(n - 1, -1, -1)"])
    loop = [f"for i in lc.parallel({head}):", *indented(body or ["pass"])]
    outer = rng.choice(["", "", "", "lc.parallel(k % 3)", "lc.parallel(1)", "range(k % 3 + 4)"])
    lines = [
        "n, m = x.shape",
        "size, total = len(c), 0",
        *([f"for _ in {outer}:", *indented(loop)] if outer else loop),
        "return [total]",
    ]
    arrays = {
        "x": ("n, m", dtype, "small"),
        "c": ("n * m + 4 * n + 7,", dtype, "small"),
        "rows": ("7, m", dtype, "small"),
        "at": ("n,", "int64", "small"),
        "starts": ("n + 1,", "int32", "small"),
    }
    return lines, arrays, {"errors": repr("any")}


class _Meetings:
    """A body sticks to one or two forms of index, so that many loops are independent."""

    def __init__(self, rng):
        self.rng, self.choose = rng, rng.choice
        forms = ["i", "i + 1", "i - 1", "2 * i", "2 * i + 1", "i % 7", "i // 2", "at[i]", "-1 - i"]
        forms += ["i + k", "i + n", "i + at[0]", "starts[i]", "i * i % size", "i * m", "k", "0"]
        self.places = rng.sample(forms, 2)

    def place(self):
        return self.choose([self.places[0], *self.places])

    def statement(self):
        choose, here, there = self.choose, self.place(), self.place()
        term = choose(["x[i, 0]", "x[i, -1]", "1", "i % 3"])
        inner = choose(["range", "lc.parallel"])
        forms = [
            [f"c[{here}] {choose(['+=', '-=', '='])} {term}"],
            [f"c[{here}] {choose(['+=', '-='])} {term}"],
            [f"c[{here}] = (c[{there}] * 2 + {term}) % 5"],
            [f"c[{here}] = np.maximum(c[{there}], x[i, 0])"],
            [f"x[i, 0] = c[{here}]"],
            [f"rows[({here}) % 7] += x[i]"],
            [f"c[{here} : {here} + {choose(['2', 'm'])}] += 1"],
            ["c[starts[i] : starts[i + 1]] = i % 5"],
            ["for j in range(starts[i], starts[i + 1]):", "    c[j] = (c[j] * 2 + i) % 5"],
            [f"for j in {inner}(m):", f"    c[i * {choose(['m', 'm', 'k'])} + j] -= x[i, j]"],
            [f"for j in {inner}(m):", "    x[i, j] = (x[i, j - 1] + x[i - j % 2, 0]) % 5"],
            ["for j in range(min(i, m) * (i < m)):", "    x[i, j] = x[j, i] = x[j, i] + 1"],
            [f"total {choose(['+=', '+=', '= total % 3 +'])} int(x[i, 0])"],
        ]
        guard = choose(["", "", "", "i % 2", "i != k", "i > n // 2", "x[i, 0] > 0", "i == 0"])
        lines = choose(forms)
        return [f"if {guard}:", *indented(lines)] if guard else lines
