// Calls a built library in a process of its own, which may be an emulated one.
//
//     driver LIBRARY start|end < arguments > outcome
//
// The input has a Field for each argument. A buffer's bytes follow its Field, and its value is the
// offset of its first element in them. The output is an Outcome, and then the written buffers.
//
// The given edge of each buffer touches inaccessible pages, so an access beyond it is fatal. So is
// a store to a buffer that is only to be read. AddressSanitizer watches the other edge as well.

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
// Generated code allocates nothing, and the search for leaks takes longer than the call.
extern "C" const char* __asan_default_options() { return "detect_leaks=0"; }
#else
#define ASAN_POISON_MEMORY_REGION(start, size)
#endif

enum Kind : uint64_t { number, read_buffer, written_buffer };

struct Field {
  uint64_t value;
  Kind kind;
  uint64_t size;
};

struct Outcome {
  int64_t status, threads, results[32];
};

constexpr int most_fields = 256;
// Wide enough that a whole tile of rows too many still falls in it.
constexpr uint64_t guard = 16 << 20;

// Reads a buffer from the input into pages of its own.
char* receive(Field field, bool at_end) {
  uint64_t page = sysconf(_SC_PAGESIZE), room = (field.size + page - 1) / page * page;
  void* mapped = mmap(nullptr, room + 2 * guard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  char* start = static_cast<char*>(mapped) + guard;
  char* buffer = at_end ? start + room - field.size : start;
  if (!room) return buffer;  // QEMU refuses to protect no pages
  if (mprotect(start, room, PROT_READ | PROT_WRITE)) return nullptr;
  if (fread(buffer, 1, field.size, stdin) != field.size) return nullptr;
  if (field.kind == read_buffer && mprotect(start, room, PROT_READ)) return nullptr;
  ASAN_POISON_MEMORY_REGION(at_end ? start : start + field.size, room - field.size);
  return buffer;
}

// The folder has a link for each thread, and two of its own.
int64_t thread_count() {
  struct stat tasks;
  return stat("/proc/self/task", &tasks) ? 0 : tasks.st_nlink - 2;
}

int main(int, char** argv) {
  rlimit no_core_file = {};
  setrlimit(RLIMIT_CORE, &no_core_file);
#ifdef __x86_64__
  syscall(158, 0x1023, 18);  // asks for the matrix registers, if there are any
#endif
  void* library = dlopen(argv[1], RTLD_NOW);
  if (!library) return fputs(dlerror(), stderr), 1;
  auto call = reinterpret_cast<int (*)(uint64_t*, int64_t*)>(dlsym(library, "loopcast_call"));

  Field fields[most_fields];
  char* buffers[most_fields];
  uint64_t arguments[most_fields];
  int count = 0;
  for (; count < most_fields && fread(&fields[count], sizeof(Field), 1, stdin); count++) {
    arguments[count] = fields[count].value;
    if (fields[count].kind == number) continue;
    buffers[count] = receive(fields[count], !strcmp(argv[2], "end"));
    if (!buffers[count]) return perror("a buffer cannot be received"), 1;
    arguments[count] += reinterpret_cast<uint64_t>(buffers[count]);
  }

  Outcome outcome = {};
  int64_t threads_before = thread_count();
  outcome.status = call(arguments, outcome.results);
  outcome.threads = 1 + thread_count() - threads_before;
  fwrite(&outcome, sizeof outcome, 1, stdout);
  for (int k = 0; k < count; k++) {
    if (fields[k].kind == written_buffer) fwrite(buffers[k], 1, fields[k].size, stdout);
  }
}
