"""The vector helpers that generated code calls, in portable C++.

Clang turns these into the right instructions. g++ needs telling: see `x86`.
"""

from __future__ import annotations

from loopcast.backends.cpu import amx
from loopcast.codegen.ir.nodes import MOST_IN_POOL


def _each_lane(head: str, statement: str, result: str = "V") -> str:
    # A branch for each of 32 lanes, at every access of a tail, takes g++ seconds to optimise.
    copies = 4 if statement.startswith("if ") else 64
    return f"""{head} {{
  {f"{result} r = {{}};" if result else ""}
  _Pragma("GCC unroll {copies}") for (int k = 0; k < lanes<V>; k++) {statement};
  {"return r;" if result else ""}
}}""".replace("\n  \n", "\n")


def _lanewise(name: str, arity: int = 1) -> str:
    operands = "abc"[:arity]

    def scalar(dtype: str, suffix: str) -> str:
        params = ", ".join(f"{dtype} {x}" for x in operands)
        call = f"__builtin_{name}{suffix}({', '.join(operands)})"
        return f"inline {dtype} {name}({params}) {{ return {call}; }}"

    head = f"template <class V> inline V {name}({', '.join(f'V {x}' for x in operands)})"
    vector = _each_lane(head, f"r[k] = {name}({', '.join(f'{x}[k]' for x in operands)})")
    return "\n".join([scalar("float", "f"), scalar("double", ""), vector])


def _prefetch(name: str, locality: int) -> str:
    # In integers, since a pointer may not leave its array.
    return f"""template <class T> inline void {name}(const T* p, i64 offset) {{
  __builtin_prefetch((const void*)((i64)p + offset * sizeof(T)), 0, {locality});
}}"""


_LOAD, _STORE = "template <class V, class T", "template <class T, class V"

# What every source has.
COMMON = """\
template <class V> constexpr int lanes = sizeof(V) / sizeof(V{}[0]);
template <class To, class From> inline To bitcast(From a) { return __builtin_bit_cast(To, a); }"""

# What a source has if it uses them.
PORTABLE = {
    "min": "inline i64 min(i64 a, i64 b) { return a < b ? a : b; }",
    "max": "inline i64 max(i64 a, i64 b) { return a > b ? a : b; }",
    "share": """\
// The first of `count` points that a worker takes.
inline i64 share(i64 count, i64 worker, i64 workers) {
  i64 extra = count % workers;
  return count / workers * worker + (worker < extra ? worker : extra);
}""",
    "floor_div": "inline i64 floor_div(i64 a, i64 b) { return a / b - (a % b < 0); }",
    "floor_mod": "inline i64 floor_mod(i64 a, i64 b) { return a % b + (a % b < 0 ? b : 0); }",
    "splat": "template <class V, class T> inline V splat(T a) { return a - V{}; }",
    "iota": _each_lane("template <class V> inline V iota()", "r[k] = k"),
    "any": """\
template <class V> inline bool any(V mask) {
  for (int k = 1; k < lanes<V>; k++) mask[0] |= mask[k];
  return mask[0];
}""",
    "convert": """\
template <class To, class From> inline To convert(From a) {
  return __builtin_convertvector(a, To);
}""",
    "half": """\
#if defined(__clang__) || defined(__aarch64__)
using half = __fp16;
#else
using half = _Float16;
#endif
inline f32 widen_half(f16 a) { return __builtin_bit_cast(half, a); }
inline f16 narrow_to_half(f32 a) { half h = a; return __builtin_bit_cast(f16, h); }
template <class To, class From> inline To widen_half(From a) {
  typedef half halves __attribute__((vector_size(sizeof(From))));
  To r = __builtin_convertvector(halves(a), To);
  // Seeing where r came from, clang would compute in float16, one lane at a time.
#if defined(__clang__) && defined(__AVX512VL__)
  if constexpr (sizeof r >= 16) asm("" : "+v"(r));
#elif defined(__clang__) && defined(__F16C__)
  if constexpr (sizeof r == 16 || sizeof r == 32) asm("" : "+x"(r));
#endif
  return r;
}
template <class To, class From> inline To narrow_to_half(From a) {
  typedef half halves __attribute__((vector_size(sizeof(To))));
  return To(__builtin_convertvector(a, halves));
}""",
    "greater_of": "template <class V> inline V greater_of(V a, V b) { return a > b ? a : b; }",
    "lesser_of": "template <class V> inline V lesser_of(V a, V b) { return a < b ? a : b; }",
    "fabs": _lanewise("fabs"),
    "copysign": _lanewise("copysign", 2),
    "sqrt": _lanewise("sqrt"),
    "fma": _lanewise("fma", 3),
    **{name: _lanewise(name) for name in ("floor", "ceil", "trunc", "rint")},
    "dot_i16": """\
template <class V> inline V dot_i16(V a, V b, V c) {
  return c + (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);
}""",
    "dot_u8_i8": """\
template <class V> inline V dot_u8_i8(V a, V b, V c) {
  for (int k = 0; k < 32; k += 8) c += (a >> k & 255) * (b << (24 - k) >> 24);
  return c;
}""",
    "dot_bf16": """\
template <class V> inline V dot_bf16(V a, V b, V c) {
  typedef int I __attribute__((vector_size(sizeof(V))));
  return c + V(I(a) << 16) * V(I(b) << 16) + V(I(a) & -65536) * V(I(b) & -65536);
}""",
    "atomic_add": """\
template <class T> inline T atomic_add(T* p, T a) {
  T old;
#pragma omp atomic capture
  { old = *p; *p += a; }
  return old;
}""",
    "atomic_swap": """\
template <class T> inline T atomic_swap(T* p, T a, T old) {
  __atomic_compare_exchange(p, &old, &a, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
  return old;
}""",
    "load": f"""\
{_LOAD}> inline V load(const T* p) {{
  V r;
  __builtin_memcpy(&r, p, sizeof r);
  return r;
}}""",
    "store": f"{_STORE}> inline void store(T* p, V a) {{ __builtin_memcpy(p, &a, sizeof a); }}",
    "prefetch": _prefetch("prefetch", locality=3),
    "prefetch_later": _prefetch("prefetch_later", locality=2),
    "load_if": _each_lane(
        f"{_LOAD}, class M> inline V load_if(const T* p, M mask)", "if (mask[k]) r[k] = p[k]"
    ),
    "store_if": _each_lane(
        f"{_STORE}, class M> inline void store_if(T* p, V a, M mask)",
        "if (mask[k]) p[k] = a[k]",
        result="",
    ),
}


def _scattered(names: str, template: str, param: str, offset: str) -> dict[str, str]:
    found, (load, store) = {}, names.split()
    add, swap = (f"{action}_{'scattered' if template else 'strided'}" for action in ("add", "swap"))
    for suffix, typed, mask, test in (
        ("", "", "", ""),
        ("_if", ", class M", ", M mask", "if (mask[k]) "),
    ):
        head = f"{_LOAD}{template}{typed}> inline V {load}{suffix}(const T* p, {param}{mask})"
        found[load + suffix] = _each_lane(head, f"{test}r[k] = p[{offset}]")
        for name, more, statement in (
            (store, "", "p[{}] = a[k]"),
            (add, "", "r[k] = atomic_add(&p[{}], a[k])"),
            (swap, ", V old", "r[k] = atomic_swap(&p[{}], a[k], old[k])"),
        ):
            result = "" if name == store else "V"
            head = f"{_STORE}{template}{typed}> inline {result or 'void'} {name}{suffix}"
            head += f"(T* p, {param}, V a{more}{mask})"
            found[name + suffix] = _each_lane(head, test + statement.format(offset), result)
    return found


PORTABLE |= _scattered("load_strided store_strided", "", "i64 stride", "k * stride")
PORTABLE |= _scattered("gather scatter", ", class I", "I offsets", "offsets[k]")


def _matrix_dot(name: str, instruction: str) -> str:
    return f"""template <int C, int A, int B> inline void matrix_{name}() {{
  asm volatile("{instruction} %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(C), "i"(A), "i"(B));
}}"""


def _matrix_move(name: str, const: str, text: str) -> str:
    return f"""template <int R, class T> inline void matrix_{name}({const}T* p, i64 stride) {{
  asm volatile("{text}" : : "i"(R), "r"(p), "r"(stride * sizeof(T)) : "memory");
}}"""


# These have no portable form. Only a target with matrix registers uses them.
MATRIX = {
    "Matrices": f"""\
struct Matrices {{
  static constexpr i64 shape[] = {{{", ".join(map(hex, amx.CONFIGURATION))}}};
  Matrices() {{ asm volatile("ldtilecfg %0" : : "m"(shape)); }}
  ~Matrices() {{ asm volatile("tilerelease"); }}
}};""",
    "matrix_zero": """\
template <int R> inline void matrix_zero() { asm volatile("tilezero %%tmm%c0" : : "i"(R)); }""",
    "matrix_load": _matrix_move("load", "const ", "tileloadd (%1,%2,1), %%tmm%c0"),
    "matrix_store": _matrix_move("store", "", "tilestored %%tmm%c0, (%1,%2,1)"),
    **{f"matrix_{name}": _matrix_dot(name, text) for name, text in amx.DOT_INSTRUCTIONS.items()},
}

_POOL = f"""template <class T> struct Pool {{
  T* data;
  i64 bytes;
}};
// It at least doubles, so that many small steps take linear time.
template <class T> __attribute__((cold, noinline)) bool enlarge(Pool<T>* pool, i64 count) {{
  if (count > {MOST_IN_POOL}) return false;
  i64 least = count * sizeof(T), bytes = least > 2 * pool->bytes ? least : 2 * pool->bytes;
  void* data = __builtin_realloc(pool->data, bytes);
  if (data) pool->data = static_cast<T*>(data), pool->bytes = bytes;
  return data;
}}
template <class T> inline bool grow(Pool<T>* pool, i64 count) {{
  return count <= i64(pool->bytes / sizeof(T)) || enlarge(pool, count);
}}"""

ON_DEMAND = PORTABLE | MATRIX | {"Pool": _POOL}
NAMES = frozenset(
    {*ON_DEMAND, "lanes", "bitcast", "widen_half", "narrow_to_half", "grow", "enlarge"}
)
