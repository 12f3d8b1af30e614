"""The C++ that every exported source has besides its programs. It includes no header."""

from __future__ import annotations

from loopcast._export.interface import Status
from loopcast.backends.cpu import amx
from loopcast.codegen.targets import CpuTarget

_INTEGERS = "\n".join(
    f"typedef __{kind.upper()}{bits}_TYPE__ {kind}{bits}_t;"
    for kind in ("int", "uint")
    for bits in (8, 16, 32, 64)
)

DECLARATIONS = f"""\
#ifdef __FAST_MATH__
#error "-ffast-math would change the results"
#endif

{_INTEGERS}

extern "C" void* aligned_alloc(__SIZE_TYPE__, __SIZE_TYPE__) noexcept;
#ifdef _OPENMP
extern "C" int omp_get_max_threads() noexcept;
#else
static inline int omp_get_max_threads() {{ return 1; }}
#endif"""

_STATUSES = "\n".join(f"  {status.in_c} = {status.value}," for status in Status)

HELPERS = f"""\
enum {{
{_STATUSES}
}};

__thread char message[512];

int fail(int status, const char* cause, const char* rest = "") {{
  __builtin_snprintf(message, sizeof message, "%s%s", cause, rest);
  return status;
}}

[[maybe_unused]] int fail_index(const char* line, int axis, long long index, long long size) {{
  const char* form = "%sindex %lld is out of bounds for axis %d with size %lld";
  __builtin_snprintf(message, sizeof message, form, line, index, axis, size);
  return LOOPCAST_BAD_INDEX;
}}

// An integer that does not wrap. One that grows too large is lost, and then fails every comparison.
struct Exact {{
  __int128 value;
  bool lost;
  Exact(__int128 value = 0, bool lost = false)
      : value(value), lost(lost || value >> 120 != value >> 127) {{
    if (this->lost) this->value = 0;
  }}
  friend Exact operator+(Exact a, Exact b) {{ return {{a.value + b.value, a.lost || b.lost}}; }}
  friend Exact operator-(Exact a, Exact b) {{ return {{a.value - b.value, a.lost || b.lost}}; }}
  friend Exact operator*(Exact a, Exact b) {{
    bool is_huge = !(a.fits() && b.fits()) && __builtin_fabs(1.0 * a.value * b.value) > 0x1p120;
    return {{is_huge ? 0 : a.value * b.value, is_huge || a.lost || b.lost}};
  }}
  // These two round as Python's do.
  friend Exact operator/(Exact a, Exact b) {{
    if (b.value <= 0) return {{0, true}};
    return {{a.value / b.value - (a.value % b.value < 0), a.lost}};
  }}
  friend Exact operator%(Exact a, Exact b) {{ return a - a / b * b; }}
  friend Exact min(Exact a, Exact b) {{ return a - b >= 0 ? b : a + b * 0; }}
  friend Exact max(Exact a, Exact b) {{ return a - b >= 0 ? a : b + a * 0; }}
  friend bool operator>=(Exact a, Exact b) {{ return !a.lost && !b.lost && a.value >= b.value; }}
  friend bool operator==(Exact a, Exact b) {{ return a >= b && b >= a; }}
  friend bool operator!=(Exact a, Exact b) {{ return a >= b + 1 || b >= a + 1; }}
  bool fits() const {{ return !lost && value == int64_t(value); }}
}};

// The address of an array of any dtype.
struct Pointer {{
  const void* address;
  template <class T> operator T*() const {{ return static_cast<T*>(const_cast<void*>(address)); }}
}};

// A number of any dtype.
struct Number {{
  alignas(8) unsigned char bytes[8] = {{}};
  template <class T> static Number of(T value) {{
    Number number;
    __builtin_memcpy(number.bytes, &value, sizeof value);
    return number;
  }}
  template <class T> operator T() const {{
    T value;
    __builtin_memcpy(&value, bytes, sizeof value);
    return value;
  }}
}};

struct Workspace {{
  void* start;
  explicit Workspace(Exact bytes) {{
    Exact whole = (max(bytes, 1) + 63) / 64 * 64;
    start = whole.fits() ? aligned_alloc(64, whole.value) : nullptr;
  }}
  ~Workspace() {{ __builtin_free(start); }}
}};

using Address = __UINTPTR_TYPE__;

struct Array {{
  const char* name;
  int element_bytes;
  bool is_written;
  Exact count;
  Exact bytes() const {{ return count * element_bytes; }}
}};

[[maybe_unused]] int check_sizes(const Array* arrays, int count) {{
  for (int a = 0; a < count; a++)
    if (!arrays[a].bytes().fits()) return fail(LOOPCAST_BAD_SIZE, arrays[a].name, " is too large");
  return LOOPCAST_OK;
}}

[[maybe_unused]] int check_memory(const Array* arrays, const void* const* pointers, int count) {{
  for (int a = 0; a < count; a++) {{
    const char* name = arrays[a].name;
    __int128 start = Address(pointers[a]), end = start + arrays[a].bytes().value;
    if (start == end) continue;
    if (!start) return fail(LOOPCAST_BAD_POINTER, name, " is null");
    if (start & (arrays[a].element_bytes - 1))
      return fail(LOOPCAST_BAD_POINTER, name, " is not aligned");
    if (end > __UINTPTR_MAX__) return fail(LOOPCAST_BAD_SIZE, name, " is too large");
    for (int b = 0; b < a; b++) {{
      __int128 other = Address(pointers[b]), other_end = other + arrays[b].bytes().value;
      bool meet = other != other_end && other < end && start < other_end;
      if (meet && (arrays[a].is_written || arrays[b].is_written)) {{
        __builtin_snprintf(message, sizeof message, "%s overlaps %s", name, arrays[b].name);
        return LOOPCAST_OVERLAP;
      }}
    }}
  }}
  return LOOPCAST_OK;
}}"""

# The bit of each feature, in the register that CPUID gives it in for a leaf and a subleaf.
_LEAF_1 = {"sse3": 0, "ssse3": 9, "fma": 12, "sse4.1": 19, "sse4.2": 20, "popcnt": 23}
_LEAF_1 |= {"osxsave": 27, "avx": 28, "f16c": 29}
_AVX2 = {(1, 0, "c"): _LEAF_1, (7, 0, "b"): {"avx2": 5}}
_AVX512 = {
    (1, 0, "c"): _LEAF_1 | {"cx16": 13, "movbe": 22},
    (7, 0, "b"): {"bmi": 3, "avx2": 5, "bmi2": 8, "f": 16, "dq": 17, "cd": 28, "bw": 30, "vl": 31},
    (0x80000001, 0, "c"): {"lahf": 0, "lzcnt": 5},
}
_VNNI = _AVX512 | {(7, 0, "c"): {"vnni": 11}}
_BF16 = _VNNI | {(7, 1, "a"): {"bf16": 5}}
_FEATURES = {
    "avx2": _AVX2,
    "avx512": _AVX512,
    "avx512_vnni": _VNNI,
    "avx512_bf16": _BF16,
    "amx": _BF16 | {(7, 0, "d"): {"amx-bf16": 22, "amx-tile": 24, "amx-int8": 25}},
}
# For each width of vector, the registers that the operating system has to save.
_SAVED_STATE = {32: 0x06, 64: 0xE6}
_ASK_FOR_MATRICES = """\
  // Linux has to permit the matrix registers.
  long refusal = {}L;
  asm volatile("syscall" : "+a"(refusal) : "D"({:#x}L), "S"({}L) : "rcx", "r11", "memory");
  if (refusal) return false;
""".format(*amx.PERMISSION_CALL)


def processor_check(target: CpuTarget) -> str:
    """Defines `cpu_is_supported`, and ANY_CPU for the functions that run before it has said so."""
    if target.name not in _FEATURES:
        return "#define ANY_CPU\n\nbool cpu_is_supported() { return true; }"
    tests = "".join(
        f"  if (~cpuid({leaf:#x}, {subleaf}).{register} & "
        f"{sum(1 << bit for bit in bits.values()):#x}) return false;\n"
        for (leaf, subleaf, register), bits in _FEATURES[target.name].items()
    )
    tests += _ASK_FOR_MATRICES * target.has_matrices
    state = _SAVED_STATE[target.vector_bytes]
    return f"""\
#define ANY_CPU __attribute__((target("no-sse3,no-popcnt,no-bmi,no-bmi2,no-lzcnt,no-movbe")))

struct Registers {{
  unsigned a, b, c, d;
}};

ANY_CPU Registers cpuid(unsigned leaf, unsigned subleaf) {{
  Registers r;
  asm volatile("cpuid" : "=a"(r.a), "=b"(r.b), "=c"(r.c), "=d"(r.d) : "a"(leaf), "c"(subleaf));
  return r;
}}

ANY_CPU bool has_{target.name}() {{
  if (cpuid(0, 0).a < 7) return false;
{tests}  unsigned saved, unused;
  asm volatile("xgetbv" : "=a"(saved), "=d"(unused) : "c"(0));
  return (saved & {state:#x}) == {state:#x};
}}

// CPUID is slow in a virtual machine, so it is asked once.
ANY_CPU bool cpu_is_supported() {{
  static int known;
  int answer = __atomic_load_n(&known, __ATOMIC_RELAXED);
  if (!answer) __atomic_store_n(&known, answer = has_{target.name}() ? 1 : -1, __ATOMIC_RELAXED);
  return answer > 0;
}}"""
