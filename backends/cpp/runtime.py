"""The C++ with which a call in Python's process is stopped and observed, and starts threads.

`cpu.signals` says how stopping works. An exported library has none of this.
"""

from __future__ import annotations

import os
import re

from loopcast.backends.cpu import observing, signals
from loopcast.codegen.ir.analysis import polls
from loopcast.codegen.ir.nodes import Program

# The global that holds the size of OpenMP's stacks, or zero for the system's own.
STACK_VARIABLE = "loopcast_stack_bytes"

# Optimising these functions would only make each build longer.
_PLAIN = 'noinline, optimize("O0")'

# These stand outside the namespace. The variables are weak, since each part defines them.
_POLLING_DECLARATIONS = f"""\
extern "C" {{
int clock_gettime(int, void*);
__attribute__((weak)) const void* {signals.VARIABLE};
}}"""

_TEAM_DECLARATIONS = f"""\
extern "C" {{
int omp_get_thread_num(), omp_get_num_threads(), omp_in_parallel();
int sched_yield(), usleep(unsigned);
int pthread_attr_init(void*), pthread_attr_setstacksize(void*, long), pthread_attr_destroy(void*);
int pthread_mutex_init(void*, void*), pthread_mutex_lock(void*), pthread_mutex_unlock(void*);
int pthread_create(void**, void*, void* (*)(void*), void*), pthread_join(void*, void**);
__attribute__((weak)) long {STACK_VARIABLE};
// OpenMP keeps the last team of each calling thread. Being inline, these serve all libraries.
inline thread_local int loopcast_wanted = 1, loopcast_started = 1;
}}"""

_HOOK_DECLARATION = f"""\
extern "C" {{
void* pthread_getspecific(long);
__attribute__((weak)) long {observing.VARIABLE};
}}"""

_ANNOUNCING = f"""\
// Tells a profiler, if one is listening, which kernel comes next.
__attribute__(({_PLAIN}))
void announce(const char* kernel) {{
  if (void* hook = {observing.VARIABLE} ? pthread_getspecific({observing.VARIABLE} - 1) : nullptr)
    reinterpret_cast<void (*)(const char*)>(hook)(kernel);
}}"""

_POLLING = f"""\
struct Interpreter {{
  i64 main_thread, clock, (*this_thread)();
  int (*take_gil)(), (*run_handlers)();
  void (*fetch_error)(i64*, i64*, i64*), (*release_gil)(int);
}};

// What the threads of one call share.
struct Watch {{
  i64 *results, due, is_stopped, finished;
}};

// Lets Python's signal handlers run now and then. Gives no fuel once one has raised.
__attribute__((cold, {_PLAIN}))
i64 refuel(Watch* watch) {{
  auto python = static_cast<const Interpreter*>({signals.VARIABLE});
  if (python && python->this_thread() == python->main_thread && !watch->is_stopped) {{
    i64 time[2], *error = watch->results;
    clock_gettime(python->clock, time);
    i64 now = time[0] * 1000000000 + time[1];
    if (!watch->due) watch->due = now + {signals.PERIOD};
    if (now >= watch->due) {{
      int state = python->take_gil();
      if (python->run_handlers()) {{
        python->fetch_error(error, error + 1, error + 2);
        __atomic_store_n(&watch->is_stopped, 1, __ATOMIC_RELAXED);
      }}
      python->release_gil(state);
      watch->due = 0;
    }}
  }}
  return __atomic_load_n(&watch->is_stopped, __ATOMIC_RELAXED) ? {signals.STOPPED} : {signals.FUEL};
}}

inline bool must_stop(Watch* watch, i64& fuel, i64 work) {{
  return __builtin_expect((fuel -= work) < 0, 0) && (fuel = refuel(watch)) < 0;
}}"""

_JOINING = f"""\
// In OpenMP's own barrier, the calling thread would run no handlers.
__attribute__(({_PLAIN}))
void join_team(Watch* watch) {{
  if (omp_get_thread_num()) return void(__atomic_add_fetch(&watch->finished, 1, __ATOMIC_RELAXED));
  i64 others = omp_get_num_threads() - 1;
  for (i64 spins = 1; __atomic_load_n(&watch->finished, __ATOMIC_RELAXED) < others; spins++) {{
#ifdef __x86_64__
    asm volatile("pause");
#else
    asm volatile("isb");
#endif
    if (spins > 1 << 18) refuel(watch), usleep(100);
    else if (spins % 1024 == 0) refuel(watch), sched_yield();
  }}
  __atomic_store_n(&watch->finished, 0, __ATOMIC_RELAXED);
}}"""

_TEAM = f"""\
// How many more threads the system gives, up to `most`. It starts them, and lets them end.
__attribute__((cold, {_PLAIN}))
int spare_threads(int most) {{
  i64 attributes[16], gate[16];
  void** threads = static_cast<void**>(__builtin_alloca(most * sizeof(void*)));
  pthread_attr_init(attributes), pthread_mutex_init(gate, nullptr), pthread_mutex_lock(gate);
  if ({STACK_VARIABLE}) pthread_attr_setstacksize(attributes, {STACK_VARIABLE});
  auto pass = [](void* at) {{ return pthread_mutex_lock(at), pthread_mutex_unlock(at), at; }};
  int count = 0;
  while (count < most && !pthread_create(&threads[count], attributes, pass, gate)) count++;
  pthread_mutex_unlock(gate), pthread_attr_destroy(attributes);
  for (int k = 0; k < count; k++) pthread_join(threads[k], nullptr);
  return count;
}}

// OpenMP ends the process if it cannot start a thread, so it gets at most half of those left.
__attribute__(({_PLAIN}))
int team_size(int wanted) {{
  if (omp_in_parallel()) return 1;
  if (wanted != loopcast_wanted) {{
    int missing = wanted - loopcast_started;
    loopcast_started += missing > 0 ? spare_threads(2 * missing) / 2 : missing;
    loopcast_wanted = wanted;
  }}
  return loopcast_started;
}}"""

# The program's own function is named after the user's, and must hide none of these.
NAMES = frozenset(
    {"watch", "fuel", "Interpreter", "Watch", "refuel", "must_stop", "join_team", "team_size"}
    | {"spare_threads", "loopcast_wanted", "loopcast_started", "announce"}
    | set(
        re.findall(r"\w+(?=[(;])", _POLLING_DECLARATIONS + _TEAM_DECLARATIONS + _HOOK_DECLARATION)
    )
)


def announces(program: Program) -> bool:
    """Whether it names each kernel to a profiler. The time of a lone one is that of the call."""
    return len(program.kernels) > 1


def needed_by(program: Program) -> tuple[list[str], list[str]]:
    """The lines that stand before the namespace, and those in it."""
    does_poll = any(map(polls, program.body.ops))
    threaded = [kernel for kernel in program.kernels if kernel.threaded is not None]
    declarations = [_POLLING_DECLARATIONS] * does_poll + [_TEAM_DECLARATIONS] * bool(threaded)
    definitions = [_POLLING] * does_poll + [_TEAM] * bool(threaded)
    definitions += [_JOINING] * any(map(polls, threaded))
    if announces(program):
        declarations.append(_HOOK_DECLARATION)
        definitions.append(_ANNOUNCING)
    return [f"\n{text}" for text in declarations], [f"\n{text}" for text in definitions]


def stack_bytes() -> int:
    """What `STACK_VARIABLE` is to hold. OpenMP ignores a malformed size."""
    for name in ("OMP_STACKSIZE", "GOMP_STACKSIZE"):
        if size := re.fullmatch(r"\s*(\d+)\s*([bkmg]?)\s*", os.environ.get(name, "").lower()):
            return int(size[1]) << 10 * "bkmg".index(size[2] or "k")
    return 0
