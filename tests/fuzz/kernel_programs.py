"""Writes functions for `lc.kernel`: nests of loops and branches, and loops over tiles.

Each variable keeps one dtype. Floats are regrouped only where they are small whole numbers.
"""

from fuzz.inputs import FLOATS, INTEGERS, LAYOUTS, spelt
from fuzz.scripts import draw_calls, function, script

_DTYPES = ["int64", "int64", "int32", "float32", "float32", "float64", *INTEGERS, "float16"]


def kernel_program(rng, engine):
    make = rng.choice(
        [_nest, _nest, _nest, _tiled_product, _tiled_rows, _stepped_grid, _halos, _halos]
    )
    lines, arrays, calls = make(rng, engine.scale)
    made = [
        f"{name} = array(({shape}), {dtype!r}, {values!r}, {rng.choice(LAYOUTS)!r}, seed={seed})"
        for seed, (name, (shape, dtype, values)) in enumerate(arrays.items())
    ]
    names = [*arrays, "k"]
    functions = [
        function("f", names, lines),
        function("arguments", "nmk", [*made, f"return {', '.join(names)}"]),
    ]
    settings = {"function": "f", "arguments": "arguments", "calls": calls, "kernel": True}
    return script(functions, **settings, **engine.drawn(rng))


def _indented(lines):
    return ["    " + line for line in lines]


def _filled(calls):
    return [{name: max(size, 1) for name, size in sizes.items()} for sizes in calls]


def _nest(rng, scale):
    dtype, outer = rng.choice(_DTYPES), rng.choice(["lc.parallel", "lc.parallel", "range"])
    # With no slices a parallel loop goes into vectors, whose lanes then diverge.
    has_slices = rng.choice([False, True])
    body = [
        line
        for part in rng.parts(4)
        if part
        for line in _Nest(part, dtype, has_slices).statement([], 2, may_jump=False)
    ]
    total = rng.choice(["total += c", "total += a > b", "total = max(total, c)", "total |= c"])
    lines = [
        "n, m = x.shape",
        "total, counts = np.int64(0), np.zeros(5, np.int32)",
        f"for i in {outer}(n):",
        "    a, b, c = x[i, 0], v[0], p[i]",
        *["    row = x[i].copy()"] * has_slices,
        *_indented(body),
        "    out[i, 0] += a - b",
        *["    out[i] -= row"] * has_slices,
        *rng.choice([[], ["    lc.atomic_add(counts, c % 5, 1)"]]),
        f"    {total}",
        "return [total, counts]",
    ]
    values = "small" if dtype in FLOATS else "ordinary"
    arrays = {
        "x": ("n, m", dtype, values),
        "v": ("m,", dtype, values),
        "p": ("n,", "int64", "ordinary"),
        "out": ("n, m", dtype, rng.choice(["ordinary", "special"])),
    }
    # Python runs up to three loops over m, one inside another.
    calls = _filled(draw_calls(rng, scale.trips))
    return lines, arrays, [sizes | {"m": sizes["m"] % 38 or 1} for sizes in calls]


class _Nest:
    """`a`, `b` and `row` have the arrays' dtype, and `c` is an int64."""

    def __init__(self, rng, dtype, has_slices):
        self.rng, self.choose, self.has_slices = rng, rng.choice, has_slices
        self.type, self.is_float = spelt(dtype), dtype in FLOATS

    def column(self, loops):
        known = [*loops, *loops, *(f"{j} - 1" for j in loops), "0", "-1", "i % m"]
        return self.choose([*known, "c % m", "c % m - m"])

    def number(self, loops, depth=2):
        choose, at = self.choose, self.column(loops)
        if depth == 0:
            return choose(
                ["a", "b", "a", f"x[i, {at}]", f"v[{at}]", f"out[i, {at}]", f"x[i - 1, {at}]"]
            )
        left, right = self.number(loops, depth - 1), self.number(loops, self.rng.randrange(depth))
        forms = [
            f"({left} {choose('+-*/' if self.is_float else '+-*^')} {right})",
            f"({left} + {choose([*loops, 'i % 100', 'k % 100', '3'])})",
            f"({left} {choose(['//', '%'])} 7)",
            f"{choose(['min', 'max'])}({left}, {right})",
            f"({left} if {self.test(loops, depth - 1)} else {right})",
            f"abs({left})",
            f"{self.type}(c % 50)",
        ]
        sliced = [f"row[{at}]", f"(x[i, :{at}] @ v[:{at}] + 0)", f"(row[{at}:].max() + 0)"]
        return choose(forms + sliced * self.has_slices)

    def test(self, loops, depth=1):
        choose = self.choose
        simple = [
            f"{self.number(loops, 0)} {choose(['<', '>=', '!='])} {self.number(loops, 0)}",
            f"{choose([*loops, 'i', 'c'])} % 3 == {choose('012')}",
            f"{choose([*loops, 'i'])} {choose('<>')} {choose(['k', '2', 'm - 2'])}",
        ]
        if depth and self.rng.random() < 0.3:
            return f"({choose(simple)} {choose(['and', 'or', 'and not'])} {choose(simple)})"
        return choose(simple)

    def block(self, loops, depth, may_jump):
        count = self.rng.randint(1, 3)
        return _indented(
            line for _ in range(count) for line in self.statement(loops, depth, may_jump)
        )

    def statement(self, loops, depth, may_jump):
        choose, at, number = self.choose, self.column(loops), self.number(loops)
        j, kind = f"j{len(loops)}", self.rng.random() if depth else self.rng.uniform(0.5, 1.5)
        if kind < 0.2:
            otherwise = ["else:", *self.block(loops, depth - 1, may_jump)] * choose([0, 1])
            return [f"if {self.test(loops)}:", *self.block(loops, depth - 1, may_jump), *otherwise]
        if kind < 0.42:
            limits = choose(["m", "m", "1, m", "m - 1, -1, -2", "i % m", "c % m, m", *loops[-1:]])
            return [f"for {j} in range({limits}):", *self.block([*loops, j], depth - 1, True)]
        if kind < 0.5:
            j = f"w{len(loops)}"
            head = [f"{j} = -1", f"while {j} < m - 1 and {self.test(loops)}:", f"    {j} += 1"]
            return [*head, *self.block([*loops, j], depth - 1, True)]
        if kind < 0.62 and may_jump:
            return [f"if {self.test(loops)}:", f"    {choose(['break', 'continue'])}"]
        plain = [
            f"a = {number}",
            f"b += {number}",
            "a, b = b, a",
            f"c {choose(['+=', '^='])} {choose([*loops, 'p[i - 1]', 'c // 3', f'{number} > b'])}",
            f"out[i, {at}] {choose(['=', '+='])} {number}",
        ]
        sliced = [
            f"row[{at}] = {number}",
            f"row[{at}:] += x[i, {at}:] * a",
            "row[1:] = row[:-1]",
            f"row = np.cumsum(row > b).astype({self.type}) - a",
            f"out[i, :{at}] -= row[:{at}] - (row.min() + 0)",
            "c += row.argmin()",
        ]
        return [choose(plain * 2 + sliced * self.has_slices)]


def _tiled_product(rng, scale):
    dtype = rng.choice(["float32", "int8", "bfloat16", "float16", "float64", "uint8", "int16"])
    other = rng.choice([dtype, dtype, "int8" if dtype == "uint8" else dtype])
    total = {"float64": "float64"}.get(dtype, "float32" if dtype in FLOATS else "int32")
    values = "small" if dtype in FLOATS else rng.choice(["bits", "special"])
    left, left_shape = rng.choice([("a[r, t]", "n, k"), ("a[t, r].T", "k, n")])
    right, right_shape = rng.choice([("b[t, c]", "k, m"), ("b[c, t].T", "m, k")])
    left = rng.choice([left, left, f"abs({left})"])
    start = rng.choice([f"lc.zeros((r, c), {spelt(total)})", "out[r, c].copy()"])
    ending = rng.choice(["acc", "acc + bias[c]", "np.where(acc > 1, acc, bias[c])", "acc * acc"])
    lines = [
        "for r, c in lc.tiles(out.shape[0], out.shape[1]):",
        f"    acc = {start}",
        f"    for t in lc.tiles({rng.choice(['k', 'k', 'k // 2'])}):",
        f"        acc {rng.choice(['+=', '+=', '-='])} lc.dot({left}, {right})",
        f"    out[r, c] {rng.choice(['=', '+='])} {ending}",
        "return []",
    ]
    arrays = {
        "a": (left_shape, dtype, values),
        "b": (right_shape, other, values),
        "bias": ("m,", total, "special"),
        "out": ("n, m", total, "small"),
    }
    return lines, arrays, draw_calls(rng, scale.elements // 2)


def _tiled_rows(rng, scale):
    """A pass along each row for a statistic, and another that uses it."""
    dtype = rng.choice(["float32", "int32", "float64", "int64"])
    step = rng.choice(
        [
            "acc += x[r, t].sum(axis=1)",
            "acc = np.maximum(acc, x[r, t].max(axis=1)) + 0",
            "acc += (x[r, t] * v[t]).sum(axis=1)",
            "acc += np.where(x[r, t] > v[t], x[r, t], 1).sum(axis=1)",
        ]
    )
    use = rng.choice(["x[r, t] - acc[:, None]", "acc[:, None] * v[t]", "x[r, t] > acc[:, None]"])
    lines = [
        "n, m = x.shape",
        "kept, count = np.zeros(n, x.dtype), np.int64(0)",
        "for r in lc.tiles(n):",
        "    acc = lc.zeros((r,), x.dtype)",
        "    for t in lc.tiles(m):",
        f"        {step}",
        *rng.choice([[], ["    for t in lc.tiles(m):", f"        out[r, t] = {use}"]]),
        *rng.choice([[], ["    count += (acc > 2).sum()"]]),
        "    kept[r] = acc",
        "return [kept, count]",
    ]
    arrays = {
        "x": ("n, m", dtype, rng.choice(["small", "spotted"])),
        "v": ("m,", dtype, "small"),
        "out": ("n, m", dtype, "small"),
    }
    return lines, arrays, draw_calls(rng, scale.elements)


def _halos(rng, scale):
    """Local arrays that are read elsewhere than they were written, in tiles of any range."""
    choose, dtype = rng.choice, rng.choice(["float32", "int32", "float64", "int64", "int16"])
    size = choose([None, None, 1, 5, 16, 32])
    steps = [
        "w = w * 2 + x[r, t.start : t.stop + 2]",
        "w = np.where(w > 1, w, v[t.start : t.stop + 2])",
        "w = w[::-1][::-1].T.copy().T - 1",
        "w = w.reshape(-1).copy().reshape(w.shape) + 1",
        "w = np.concatenate([w[:, :1] + 0, w[:, 1:].copy()], 1)",
        "w = w + v[w.astype(np.int64) % m]",
        "w = np.stack([w, w + 1], -1)[..., 1]",
        "w = w + 1; w[:, 1:] += 0",
        "out[r, t] += w[:, 1:-1]",
    ]
    # These depend on where the tiles begin.
    sized = ["w = w[:, ::-1] + w", "w = np.cumsum(w > 0, 1).astype(w.dtype)", "w = w - w[:1]"]
    limits = choose(["m - 2", "range(1, m - 2)", "range(p[0] % 3, m - 2 - p[-1] % 4)"])
    lines = [
        "n, m = x.shape",
        "counts, tops = np.zeros(5, np.int32), np.zeros(5, np.float64)",
        f"for r, t in lc.tiles(n, {limits}, size={size}):",
        "    w = x[r, t.start : t.stop + 2] + v[t.start : t.stop + 2]",
        *(f"    {choose(steps + sized * 2 * bool(size))}" for _ in range(rng.randint(0, 3))),
        f"    u = w[:, :-2] - {choose(['w[:, 2:]', 'np.arange(t.start, t.stop) % 3'])}",
        *choose([[], ["    lc.atomic_add(counts, u.astype(np.int64) % 5, 1)"]]),
        *choose([[], [f"    lc.atomic_{choose(['max', 'min'])}(tops, (u > 0) * 3, u + 0.5)"]]),
        f"    out[r, t] {choose(['=', '+='])} u.astype(out.dtype)",
        "return [counts, tops]",
    ]
    arrays = {
        "x": ("n, m", dtype, "small"),
        "v": ("m,", dtype, "small"),
        "p": ("n,", "int64", "ordinary"),
        "out": ("n, m", dtype, "small"),
    }
    return lines, arrays, _filled(draw_calls(rng, scale.trips * 10))


def _stepped_grid(rng, scale):
    """A serial loop that launches a stencil, and swaps its buffers."""
    dtype = rng.choice(_DTYPES)
    places = ["i, j", "i - 1, j", "i, j - 1", "(i + 1) % n, j", "i, min(j + 1, m - 1)", "i // 2, 0"]
    a, b, c = (f"x[{rng.choice(places)}]" for _ in "abc")
    value = rng.choice(
        [f"{a} + {b} - {c}", f"{a} * {b} if {c} > 1 else {b}", f"max({a}, {b}) + {c}"]
    )
    guard = rng.choice(["", "0 < i < n - 1 and j > 0", "(i + j + step) % 2", f"{a} != {b}"])
    store = [f"if {guard}:", f"    y[i, j] = {value}"] if guard else [f"y[i, j] = {value}"]
    lines = [
        "n, m = x.shape",
        f"for step in range({rng.choice(['1', '2', '3', 'k % 4'])}):",
        "    for i, j in lc.parallel(n, m):",
        *_indented(_indented(store)),
        f"    {rng.choice(['x, y = y, x', 'x[...] = y', 'x -= y[::-1]'])}",
        "return []",
    ]
    arrays = dict.fromkeys("xy", ("n, m", dtype, rng.choice(["ordinary", "special"])))
    return lines, arrays, draw_calls(rng, scale.trips * 10)
