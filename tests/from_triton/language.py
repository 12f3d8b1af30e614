"""A use of each function of `triton.language`, and the table that is made of them.

    python tests/from_triton/language.py > docs/reference/triton-language.md

Each case is a few statements, of which the last is an expression. They can use:

    x, y: f32[8, 16], with NaN and infinities in `odd`    h: f16[8, 16]    d: f64[8, 16]
    i, j: i32[8, 16], with no zero in j    u: u32[8, 16]    q: i64[8, 16]    c: i8[8, 16]
    at: their offsets    r: arange(16)    v: f32[16]    n = 11
    X, I: pointers to x and i    F, K: pointers to fresh copies of them
"""

import inspect
import linecache
import pickle
import re
import sys

import numpy as np
import triton
import triton.language as tl

GROUPS = {
    "floats": """
        tl.abs(x) | tl.add(x, y) | tl.sub(x, y) | tl.mul(x, y) | x / y | x % y | -x | tl.ceil(x)
        tl.floor(x) | tl.cos(x) | tl.sin(x) | tl.erf(x) | tl.exp(x) | tl.exp2(x) | tl.log(x * x)
        tl.log2(x * x) | tl.sqrt(x * x) | tl.sqrt_rn(x * x) | tl.rsqrt(x * x) | tl.sigmoid(x)
        tl.div_rn(x, y) | tl.fdiv(x, y) | tl.fma(x, y, x) | tl.clamp(x, -0.5, 0.5) | tl.exp(d) / d
        tl.maximum(x, y) | tl.minimum(x, y) | tl.where(x > y, x, 2) | (h * h + h) * h
        tl.maximum(odd, y, tl.PropagateNan.ALL) | tl.minimum(y, odd, tl.PropagateNan.ALL)
    """,
    "comparisons": """
        odd < y | odd <= y | odd > y | odd >= y | odd == odd | odd != odd | i < j | u < j.to(tl.uint32)
        q >= j | at < n | at - 5 >= r | (at - 5).to(tl.uint32) < 20 | at * 50000000 > 0 | at == n
        (x > 0) ^ (y > 0) | ~(x > 0) | (x > 0) == (y > 0)
    """,
    "integers": """
        i // j | i % j | i // 7 | i % -7 | u // j.to(tl.uint32) | u % 7 | q // j | q % j | c // 3 | c * c
        i * i | i << (j & 31) | i >> (j & 31) | u >> (j & 31) | (i & j) ^ ~j | tl.abs(i) | tl.cdiv(j, 4)
        tl.maximum(u, 7) | tl.minimum(i, j) | tl.umulhi(u, u) | (at - 40) // n | (at - 40) % n
        ((u.to(tl.uint64) * j.to(tl.uint32).to(tl.uint64)) >> 32).to(tl.uint32)
        ((i.to(tl.int64) * j.to(tl.int64)).to(tl.uint64) >> 32).to(tl.int32)
    """,
    "casts": """
        tl.cast(x, tl.float16) | x.to(tl.int32) | tl.abs(x * 9).to(tl.uint8) | i.to(tl.int8) | u.to(tl.float32)
        u.to(tl.int64) | c.to(tl.float16) | (x > 0).to(tl.float32) | x.to(tl.int32, bitcast=True)
        d.to(tl.float32) | (at * 50000000).to(tl.int64) | j.to(tl.int1) | tl.to_tensor(n)
    """,
    "shapes": """
        tl.trans(x) | tl.permute(tl.reshape(x, 2, 4, 16), 2, 0, 1) | tl.ravel(x) | tl.view(v, 16)
        tl.join(x, y) | tl.split(x.reshape(8, 8, 2))[1] | tl.interleave(x, y) | v[:, None] * v[None, :]
        tl.broadcast(v, x)[0] | tl.broadcast_to(v[None], 4, 16) | tl.expand_dims(v, 0) | tl.arange(4, 12)
        tl.full([4], n, tl.int32) | tl.zeros([4], tl.float32) | tl.zeros_like(x) | tl.flip(x, 1)
        tl.gather(x, j & 7, 0) | tl.gather(x, j & 15, 1) | tl.swizzle2d(r // 4, r % 4, 4, 4, 2)[0]
    """,
    "reductions": """
        tl.sum(x) | tl.sum(x, 0) | tl.sum(c, 1) | tl.max(x, 1) | tl.min(x, 0, keep_dims=True) | tl.max(u)
        tl.argmax(x, 1) | tl.argmin(j, 0) | tl.argmax(j & 3, 1) | tl.xor_sum(i, 1) | tl.reduce_or(j, 0)
        tl.softmax(v, 0) | tl.sum(tl.sum(x, 1)[:, None] * x, 0) | tl.histogram(tl.ravel(j & 7), 8)
        tl.reduce((x, y), 1, compose)[1] | tl.reduce((tl.ravel(i), tl.ravel(j)), 0, compose)[1]
    """,
    "scans": """
        tl.cumsum(x, 1) | tl.cumsum(i, 0) | tl.cumprod(x, 0) | tl.cumsum(x, 1, reverse=True)
        tl.associative_scan((x, y), 1, compose)[1] | tl.associative_scan((i, j), 0, compose)[1]
        tl.associative_scan((v, v), 0, compose)[1] | tl.associative_scan(x, 1, greater)
    """,
    "sorting": "tl.sort(v) | tl.topk(v, 4) | tl.bitonic_merge(tl.minimum(r, 15 - r))",
    "products": """
        tl.dot(tl.trans(x), y) | tl.dot(x, tl.trans(x)) | tl.dot(h, tl.trans(h)) | tl.dot(d, tl.trans(d))
        tl.dot(tl.trans(c), c) | a = tl.dot(tl.trans(x), y); tl.dot(a, a, a)
        tl.dot(x.reshape(2, 4, 16), y.reshape(2, 16, 4))
    """,
    "random": """
        tl.rand(n, r) | tl.randn(n, r) | tl.randint(n, at) | tl.rand4x(n, r)[2] | tl.randn4x(n, r)[3]
        tl.randint4x(n, r)[1] | tl.philox(n, r, r, r, r)[0] | tl.philox_impl(u, u, u, u, u, u, 2)[0]
        tl.uint_to_uniform_float(u) | tl.pair_uniform_to_normal(tl.sigmoid(x), y)[0]
    """,
    "memory": """
        tl.load(X + at, at < n, 3.0) | tl.load(X + (j & 127), x > 0, y) | tl.load(X + 127 - 3 * r)
        tl.load(X + (r + 90) % (n * 9)) | tl.load(X + at % n) | tl.load(X + tl.minimum(r, n))
        tl.load(X + tl.where(r < n, r, 0)) | tl.load(X.to(tl.pointer_type(tl.int16)) + r)
        tl.store(F + at, y, x > 0); tl.debug_barrier(); tl.load(F + 127 - at)
        tl.load(X + tl.max_constancy(tl.max_contiguous(tl.multiple_of(r, 16), 16), 1))
        t = tl.make_tensor_descriptor(X, [7, n], [16, 1], [8, 8]); tl.load_tensor_descriptor(t, [0, 8])
        t = tl.make_tensor_descriptor(F, [7, n], [16, 1], [8, 16]); tl.store_tensor_descriptor(t, [0, 0], y); tl.load(F + at)
    """,
    "atomics": """
        tl.atomic_add(F + at, y, x > 0); tl.load(F + at) | tl.atomic_add(K + (j & 3), j); tl.load(K + r)
        tl.atomic_max(F + (j & 7), y); tl.load(F + r) | tl.atomic_min(F + at, y) | tl.atomic_max(K + at, j)
        tl.atomic_and(K + (j & 7), j); tl.load(K + r) | tl.atomic_or(K + at, j); tl.load(K + at)
        tl.atomic_xor(K + (j & 3), j); tl.load(K + r) | tl.atomic_xchg(K + r, r) + tl.load(K + r)
        tl.atomic_cas(K + at, tl.where(x > 0, i, 0), j) + tl.load(K + at)
    """,
    "control": """
        tl.program_id(0) + tl.num_programs(1) | tl.assume(n > 0); tl.static_assert(True); tl.device_assert(n > 0); n
        for k in tl.range(11, 0, -3): x = x * 0.5 + k; x | for k in tl.static_range(3): x += k; x
        while tl.sum(x * x) > 1: x *= 0.5; x | for k in range(11): x = early(x, k); x
        for k in range(11): X += k; tl.load(X + r)
    """,
    # Only the newer Tritons have these, and only the older ones the last.
    "some versions": """
        tl.squeeze(v[None, :], 0) | tl.unsqueeze(v, 1) | tl.cat(v, v, dim=0) | tl.expect_zero(x * 0, x > 0)
        tl.atomic_store(K + r, r); tl.atomic_load(K + r) | tl.atomic_poll(I + at, i)
        p = tl.make_block_ptr(X, [8, n], [16, 1], [0, 0], [8, 8], [1, 0]); tl.load(tl.advance(p, [0, 8]), boundary_check=[1], padding_option="zero")
    """,
}
# The interpreter is no guide to these, so they have tests of their own.
OWN_TESTS = ("condition", "device_print", "map_elementwise", "static_print")
REFUSED = {
    "dot_scaled": "Its operands are float8 or float4",
    "inline_asm_elementwise": "A CPU cannot run a GPU's assembly",
}
_SOURCE = """
import triton
import triton.language as tl
from triton.language.extra import libdevice

@triton.jit
def compose(a, b, c, d):
    return a * c, b * c + d

@triton.jit
def greater(a, b):
    if a > b:
        return a
    return b

@triton.jit
def early(x, k):
    if k % 2 == 0:
        return x
    if k > 6:
        return -x
    return x + k

@triton.jit
def put(floats, integers, value):
    value = tl.ravel(value + tl.zeros([1], value.dtype))
    out = floats if value.dtype.is_floating() else integers
    tl.store(out + tl.arange(0, value.numel), value.to(out.dtype.element_ty))
"""
_CASE = """
@triton.jit
def case{0}(X, Y, Odd, H, D, I, J, Q, F, K, n):
    r = tl.arange(0, 16)
    at = tl.arange(0, 8)[:, None] * 16 + r[None, :]
    x, y, odd, h, d = tl.load(X + at), tl.load(Y + at), tl.load(Odd + at), tl.load(H + at), tl.load(D + at)
    i, j, q, v = tl.load(I + at), tl.load(J + at), tl.load(Q + at), tl.load(Y + r)
    u, c = i.to(tl.uint32), i.to(tl.int8)
    {1}
    return {2}
"""
_CALL = """
    put(floats + 256 * {0}, integers + 256 * {0}, case{0}(X, Y, Odd, H, D, I, J, Q, F + 128 * {0}, K + 128 * {0}, n))"""


def names_in(case):
    return re.findall(r"\btl\.(\w+)\(", case)


def cases_of(group):
    """Those that the installed Triton can compile."""
    found = [case.strip() for case in re.split(r" \| |\n", GROUPS[group]) if case.strip()]
    lacks = () if "dim" in inspect.signature(tl.cat).parameters else ("cat",)
    lacks += () if hasattr(tl, "advance") else ("make_block_ptr",)
    return [c for c in found if all(hasattr(tl, n) and n not in lacks for n in names_in(c))]


def inputs():
    rng, shape = np.random.default_rng(0), (8, 16)
    x, y, d = rng.normal(size=(3, *shape))
    odd = rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.5], shape)
    i, q = (rng.integers(-(2**bits), 2**bits, shape) for bits in (31, 62))
    j = rng.integers(1, 100, shape) * rng.choice([-1, 1], shape)
    names, dtypes = (
        ["x", "y", "odd", "h", "d", "i", "j", "q"],
        ["f4", "f4", "f4", "f2", "f8", "i4", "i4", "i8"],
    )
    return dict(zip(names, map(np.asarray, (x, y, odd, y, d, i, j, q), dtypes), strict=True))


def run(cases, wrap=np.asarray):
    """Run cases as one kernel. Gives their floats and their integers, with a row for each."""
    source = _SOURCE
    for number, case in enumerate(cases):
        *statements, result = re.split("; ", case)
        source += _CASE.format(number, "\n    ".join(statements), result)
    source += "\n@triton.jit\ndef kernel(X, Y, Odd, H, D, I, J, Q, F, K, floats, integers, n):"
    source += "".join(map(_CALL.format, range(len(cases)))) + "\n"
    file, module = f"<cases {hash(source)}>.py", {"__name__": "cases"}
    linecache.cache[file] = len(source), None, source.splitlines(True), file
    exec(compile(source, file, "exec"), module)
    given = inputs()
    copies = [np.tile(given[name], (len(cases), 1)) for name in "xi"]
    results = [np.zeros((len(cases), 256), dtype) for dtype in (np.float64, np.int64)]
    module["kernel"][(1,)](*map(wrap, (*given.values(), *copies, *results)), 11)
    return results


def functions():
    found = {name: getattr(tl, name) for name in tl.__all__}
    kinds = triton.runtime.KernelInterface, type(run)
    loops = ("range", "static_range", "condition")
    return sorted(n for n, x in found.items() if isinstance(x, kinds) or n in loops)


def table():
    tested = {name for text in GROUPS.values() for name in names_in(text)}
    verdicts = dict.fromkeys(tested, "Agrees with Triton's interpreter")
    verdicts |= dict.fromkeys(OWN_TESTS, "Gives the expected result") | {
        n: f"**Refused.** {why}" for n, why in REFUSED.items()
    }
    rows = [f"| `{n}` | {verdicts[n]} |" for n in sorted(verdicts) if n != "pointer_type"]
    return _HEAD + "\n".join(rows) + "\n"


_HEAD = """\
# `triton.language` on the CPU

Every public function of Triton 3.6 to 3.9, as [the back end](../guide/triton.md) runs it.
`python tests/from_triton/language.py` writes this page from the test cases.
Triton 3.9 itself has no block pointers, which `make_block_ptr` and `advance` make.

| Function | In the tests |
|---|---|
"""

if __name__ == "__main__":
    if sys.argv[1:]:  # under TRITON_INTERPRET=1, which a process cannot leave again
        import torch

        with open(sys.argv[1], "wb") as file, np.errstate(all="ignore"):
            pickle.dump(
                {g: run(cases_of(g), torch.from_numpy) for g in GROUPS if cases_of(g)}, file
            )
    else:
        print(table(), end="")
