"""Writes kernels that need the heap: containers, shapes that change, recursion, draws and print.

A script keeps to a few variables, so that its statements meet in them. Arrays hold small whole
numbers, whose sums are exact in any order, and whatever could double is cut short.
"""

import re

from fuzz.scripts import function, indented, script

_IMPORTS = "import bisect\nimport heapq\nfrom collections import Counter, defaultdict, deque\n"
# What each variable may begin as. The lists `xs` and `ys` may also come from outside.
_STARTS = {
    "xs": ["[]", "[1, 2]", "[0] * k", "x.astype(int).tolist()", "given"],
    "ys": ["[]", "[k]", "list(range(n))"],
    "mixed": ["[]", "[0.5]"],
    "pairs": ["[]", "[(0, 0.5)]"],
    "q": ["deque()", "deque([k])"],
    "d": ["{}", "{1: 2}"],
    "counts": ["defaultdict(int)", "Counter()"],
    "cells": ["{}"],
    "s": ["set()", "{1, 2}"],
    "g": ["[[] for _ in range(3)]", "[[k]] * 2", "[[0] * k for _ in range(n + 1)]"],
    "groups": ["defaultdict(list)"],
    "rows": ["[]", "[x.copy()]"],
    "named": ["{}"],
    "v": ["x.copy()", "x[1:] * 2", "np.zeros(0, x.dtype)"],
    "m": ["np.ones((2, 3), x.dtype)"],
    "zs": ["[]", "[1j]"],
    "rng": ["generator", "np.random.default_rng(k)"],
    "print": [],
    "descend": [],
}
_VARIABLE = re.compile(rf"(?<![.\w])({'|'.join(_STARTS)})\b")
# In these, each # becomes an int, each @ a place that may be out of range, and each ? a test.
_INTS = """
    len(xs); sum(xs); max(xs, default=0); (xs[# % len(xs)] if xs else 0); xs.count(#); len(ys)
    bisect.bisect(sorted(ys), #); (ys[-1] if ys else 1); (q[0] if q else 2); len(q); len(mixed)
    d.get(#, 3); len(d); sum(d.values()); cells.get((#, 1), 0); len(s); min(s, default=0)
    len(g[# % len(g)]); sum(len(e) for e in g); len(groups[#]); len(rows); len(pairs); len(zs)
    len(v); int(v.sum()); int((v > 0).sum()); int(v[:: # % 3 + 1].sum()); m.size; int(m.sum())
    int(np.arange(# % 9).sum()); int(x[# % 5 :: -1 - # % 3].sum()); int(rng.integers(1 + # % 9))
    int(rng.poisson(2.5)); descend(# % 3, #, x)
"""
_TESTS = "# in xs; xs; xs == ys; q; # in d; # not in s; (#, 1) in cells; rng.random() < 0.5"
_STATEMENTS = """
    xs.append(#); xs.append(#); xs.insert(#, #); xs.extend(ys[:3]); xs += [#, #]; xs.reverse()
    xs.sort(); xs.clear(); xs = xs[1:]; xs = xs[:: # % 3 + 1]; xs = [e + 1 for e in xs if e % 3]
    if xs: a = xs.pop(); if xs: a = xs.pop(# % len(xs)); if xs: xs[# % len(xs)] = #; a = xs[@]
    if xs: del xs[0]; xs[1:3] = [#]; del xs[: # % 3]; if a in xs: xs.remove(a); xs = (xs * 2)[:9]
    ys.append(#); xs, ys = ys, xs; ys = xs; ys = xs.copy(); ys = sorted(xs, reverse=True)
    ys = (xs + ys)[-9:]; ys = [#]; ys = xs if ? else ys; heapq.heappush(ys, #)
    if ys: b = heapq.heappop(ys); bisect.insort(ys, #); for e in ys[:4]: xs.append(e)
    mixed.append(#); mixed.append(x[i]); mixed.append(# / 4); mixed.append(None)
    mixed.append(a > b)
    if mixed: mixed[0] = mixed[-1]; mixed = mixed[::-1]
    pairs.append((#, # / 2)); heapq.heappush(pairs, (#, 0.25)); pairs.sort()
    if pairs: a, t = pairs.pop(); pairs = [(p, w + 1) for p, w in pairs if p != a]
    q.append(#); q.appendleft(#); if q: a = q.popleft(); if q: b = q.pop(); q.extend(xs[:3])
    if q: q[-1] += 1; a = q[@]; q = deque(ys); xs = list(q)
    d[#] = #; d[#] = #; d[a] = d.get(a, 0) + 1; b = d.pop(#, 0); b = d.setdefault(#, #); a = d[@]
    if a in d: del d[a]; d.clear(); d = {p: w + 1 for p, w in d.items() if w % 3}; d = d.copy()
    xs = list(d); for p, w in d.items(): b = (b * 3 + p - w) % 23
    counts[#] += 1; counts[#] -= #; b = counts[#] % 7; if a in counts: del counts[a]
    cells[#, # % 2] = #; b = cells.pop((#, 1), 0); for p, w in cells: a = (a * 2 + p + w) % 19
    s.add(#); s.add(#); s.discard(#); s.update(xs); s = {e // 2 for e in sorted(s)}; s |= {#, #}
    s = s - set(ys); s ^= set(xs); ys = sorted(s); s.remove(@)
    g[# % len(g)].append(#); g.append([#]); g.append(xs); xs = g[# % len(g)]; g[0] = g[-1]
    g[-1] = ys; if len(g) > 1: ys = g.pop(0); g = [e[1:] for e in g]; g.reverse()
    groups[#].append(#); groups[#] = xs; ys = groups[#]; if a in groups: del groups[a]
    rows.append(x[: # % 7] * 2); rows.append(v.copy()); rows.append(np.full(# % 5, i, x.dtype))
    if rows: v = rows.pop().copy(); if rows: rows[0] = rows[-1][1:].copy(); rows = rows[-3:]
    if rows: v = np.concatenate(rows)[:30]; for row in rows: b = (b + int(row.sum())) % 17
    named[#] = x[# % 4 :] + 1; if a in named: b = int(named[a].sum()); if b in named: del named[b]
    v = v[1:]; v = v[v != x[i]]; v = np.append(v, x[i]); v = v[::-1].copy()
    v = v[1:] % 3 + v[:-1] % 2
    v = np.concatenate([v, x])[:40]; v = np.zeros(# % 9, x.dtype); v = v[:: # % 3 + 1]; v += 1
    v[:: # % 4 + 1] = i % 5; if len(v): v[# % len(v)] = 2; v = np.repeat(v[:5], # % 3)
    b = int(v[@])
    v = np.sort(v); v = np.array(xs, x.dtype); xs = [int(e) for e in v]; v = np.unique(v)
    m = np.ones((# % 4, # % 5), x.dtype); m = m.T.copy(); m = m[1:]
    m = np.outer(v[:4] % 3, x[:3] % 2)
    m = np.concatenate([m, m + 1])[:6]; v = m.ravel().copy(); m[:, :: # % 2 + 1] += 1
    x[# % 3 :: # % 4 + 1] = i % 3; log[i] = x[:: @].sum(); log[i] = np.ones((# % 5, # % 3)).sum()
    zs.append(complex(#, #)); zs.append(x[i] * 1j); if zs: zs[0] = zs[-1] * 1j + 1; zs = zs[1:]
    t += rng.normal(); t = rng.uniform(-1, # % 5); log[i] = rng.exponential(); rng.shuffle(x)
    log[i] = rng.random(# % 4 + 1)[-1]; v = rng.permutation(v); b = int(rng.choice(# % 5 + 1))
    log[i] = rng.zipf(3); v = rng.integers(0, 4, # % 6).astype(x.dtype)
    print(i, #, t); print(f"{#:3d} {t:.2f}", x[i]); print(xs, len(q)); print(v)
    print(pairs, end="")
    if ? and i > 1: raise ArithmeticError(f"{#}, {i}"); if ? and i > 1: raise ArithmeticError(#, v)
    assert i < 9 or ?, (a, xs); a = descend(# % 3, #, x); b = descend(2, #, x[1:])
    a = #; b = #; t = t / 2 + #
"""
# The bodies of `descend(depth, a, x)`.
_DESCENTS = """
    a += descend(depth - 1, a + 1, x); a = descend(depth - 1, descend(depth - 2, a, x), x)
    for j in range(a % 3): a += descend(depth - 1, j, x); a -= descend(depth - 1, a, x[1:])
    a += descend(depth - 1, 1, x[x > 0]) + len(x); if a % 2: return descend(depth - 1, a // 2, x)
    own = [a, depth]|a = descend(depth - 1, a, x)|own.append(a)|a = sum(own)
    kept = x * 2|a += descend(depth - 1, a, kept[::2])|a += int(kept.sum())
    while a % 4 and depth > 1: a += 1 + 4 * descend(depth - 2, a, x)
    w = complex(a, depth)|a = descend(depth - 1, a, x)|a += int((w * w).imag)
"""


def heap_program(rng, engine):
    names = {*rng.sample(sorted(_STARTS), 3), *rng.sample(["xs", "xs", "ys", "v"], 2)}
    body = [line for part in rng.parts(4) if part for line in _Writer(part, names).statement(1)]
    mentioned = set(_VARIABLE.findall("\n".join(body)))
    used = [name for name in _STARTS if name in mentioned and _STARTS[name]]
    lines = [
        "n, a, b, t = len(x), k, 1, 0.5",
        *(f"{name} = {rng.choice(_STARTS[name])}" for name in used),
        # These trips cannot be unrolled, which would hide a refusal.
        "for i in range(n - int(log.sum())):",
        *indented([*body, "log[i] += a - b"]),
        f"return [{', '.join(['a', 'b', 't', *(name for name in used if name != 'rng')])}]",
    ]
    dtype = rng.choice(["int64", "int32", "float32", "float64"])
    made = f"array((n,), {dtype!r}, seed={rng.randrange(99)}), np.zeros(n), [k, 4], "
    functions = [
        *([_recursive(rng)] if "descend" in mentioned else []),
        function("f", ["x", "log", "given", "generator", "k"], lines),
        function("arguments", "nk", [f"return {made}np.random.default_rng(n), k"]),
    ]
    sizes = [size for size in (0, 1, 3, 8, 9, 17, 70) if 10 * size <= engine.scale.trips]
    calls = [{"n": rng.choice(sizes), "k": rng.randrange(6)} for _ in range(rng.choice([1, 2, 3]))]
    settings = {"function": "f", "arguments": "arguments", "calls": calls, "errors": repr("same")}
    slack = rng.choice([0, 0, None])
    return script([_IMPORTS, *functions], **settings, slack=slack, **engine.drawn(rng))


def _forms(table):
    return re.split(r"; |\n +", table.strip())


def _recursive(rng):
    steps = [line for form in rng.sample(_forms(_DESCENTS), 2) for line in form.split("|")]
    lines = ["if depth <= 0:", "    return a % 7 + len(x)", *steps, "return a % 11"]
    return function("descend", ["depth", "a", "x"], lines)


class _Writer:
    def __init__(self, rng, names):
        self.rng, self.names = rng, names

    def form(self, table, depth, *others):
        forms = [f for f in _forms(table) if self.names.issuperset(_VARIABLE.findall(f))]
        holes = {"#": self.number, "?": self.test, "@": lambda _: "(i - a) % 5 - 1"}
        chosen = self.rng.choice([*forms, *others])
        return re.sub("[#?@]", lambda hole: holes[hole[0]](depth), chosen)

    def number(self, depth):
        if depth and self.rng.random() < 0.4:
            return f"({self.form(_INTS, depth - 1)} % 13)"
        return self.rng.choice(["a", "b", "i", "k", "2", "int(x[i])", "((a * 5 + i) % 11)"])

    def test(self, depth):
        return f"({self.form(_TESTS, depth, '# < #', '# % 2', 'x[i] > 0')})"

    def block(self, depth):
        count = self.rng.randint(1, 2)
        return indented(line for _ in range(count) for line in self.statement(depth))

    def statement(self, depth):
        kind = self.rng.random()
        if depth and kind < 0.2:
            otherwise = ["else:", *self.block(depth - 1)] * self.rng.choice([0, 1])
            return [f"if {self.test(1)}:", *self.block(depth - 1), *otherwise]
        if depth and kind < 0.3:
            return [f"for _ in range({self.number(1)} % 3):", *self.block(depth - 1)]
        if kind > 0.96:
            return [f"if {self.test(1)}:", f"    {self.rng.choice(['break', 'continue'])}"]
        return [self.form(_STATEMENTS, 1)]
