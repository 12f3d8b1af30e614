// Calls a built library in a process of its own, which may be an emulated one.
//
//     driver LIBRARY start|end COUNT < arguments > outcome
//
// The input has a Field for each argument. A buffer's bytes follow its Field, and its value is the
// offset of its first element in them. The output is an Outcome, and then the written buffers.
//
// The given edge of each buffer touches inaccessible pages, so an access beyond it is fatal. So is
// a store to a buffer that is only to be read. AddressSanitizer watches the other edge as well.
//
// A pool lies likewise, and moves whenever it grows, if the library calls `guarded_realloc`. Pools
// follow the written buffers, each as its size and its bytes. To call Python back, the driver
// writes an Outcome with the status `asking`, and the pools. It reads an answer, and the pools.

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
// Generated code frees nothing, and the search for leaks takes longer than the call.
extern "C" const char* __asan_default_options() { return "detect_leaks=0"; }
#else
#define ASAN_POISON_MEMORY_REGION(start, size)
#endif

enum Kind : uint64_t { number, read_buffer, written_buffer, pool, pool_with_callback };

struct Field {
  uint64_t value;
  Kind kind;
  uint64_t size;
};

struct Outcome {
  int64_t status, threads, results[32];
};

struct Pool {
  char* data;
  uint64_t size;
};

constexpr int most_fields = 4096;
constexpr int64_t asking = INT64_MIN;
// Wide enough that a whole tile of rows too many still falls in it.
constexpr uint64_t guard = 16 << 20;

bool at_end;
int count;
Field fields[most_fields];
Pool pools[most_fields];
// The first word of a `pool_with_callback`, as Python has it.
uint64_t callback;

void fail(const char* what) { perror(what), exit(1); }

void read_bytes(void* to, uint64_t size) {
  if (size && fread(to, 1, size, stdin) != size) fail("the input is short");
}

// Changes the access to the pages that some memory lies in.
bool protect(char* memory, uint64_t size, int access) {
  uint64_t before = reinterpret_cast<uint64_t>(memory) % sysconf(_SC_PAGESIZE);
  return !size || !mprotect(memory - before, before + size, access);  // QEMU refuses no pages
}

// Gives memory in pages of its own, or null.
char* allocate(uint64_t size) {
  uint64_t page = sysconf(_SC_PAGESIZE), room = (size + page - 1) / page * page;
  void* mapped = mmap(nullptr, room + 2 * guard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  char* start = static_cast<char*>(mapped) + guard;
  if (!protect(start, room, PROT_READ | PROT_WRITE)) return nullptr;
  ASAN_POISON_MEMORY_REGION(at_end ? start : start + size, room - size);
  return at_end ? start + room - size : start;
}

char* receive(Field field) {
  char* buffer = allocate(field.size);
  if (!buffer) fail("a buffer cannot be received");
  read_bytes(buffer, field.size);
  if (field.kind == read_buffer && !protect(buffer, field.size, PROT_READ)) fail("mprotect");
  return buffer;
}

// The new bytes are dirty, and the old place is never accessible again.
extern "C" void* guarded_realloc(void* old, uint64_t size) {
  char* moved = allocate(size);
  if (moved) memset(moved, 0xFF, size);
  for (Pool& each : pools) {
    if (!moved || !old || each.data != old) continue;
    memcpy(moved, old, each.size);
    char* first = each.data - reinterpret_cast<uint64_t>(old) % sysconf(_SC_PAGESIZE);
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    mmap(first, each.data + each.size - first, PROT_NONE, flags, -1, 0);
  }
  return moved;
}

bool is_pool(int k) { return fields[k].kind >= pool; }

void send_pools() {
  for (int k = 0; k < count; k++) {
    if (!is_pool(k)) continue;
    if (fields[k].kind == pool_with_callback) memcpy(pools[k].data, &callback, 8);
    fwrite(&pools[k].size, 8, 1, stdout);
    if (pools[k].size) fwrite(pools[k].data, 1, pools[k].size, stdout);
  }
  fflush(stdout);
}

void receive_pools();

int64_t ask(int64_t request) {
  Outcome outcome = {asking, 0, {request}};
  fwrite(&outcome, sizeof outcome, 1, stdout);
  send_pools();
  int64_t answer;
  read_bytes(&answer, 8);
  receive_pools();
  return answer;
}

void receive_pools() {
  for (int k = 0; k < count; k++) {
    if (!is_pool(k)) continue;
    uint64_t size;
    read_bytes(&size, 8);
    // A pool's Field has a size of 1 if Python is always free to move it.
    bool moves = size && (fields[k].size || size != pools[k].size);
    if (moves) pools[k] = {static_cast<char*>(guarded_realloc(pools[k].data, size)), size};
    read_bytes(pools[k].data, size);
    if (fields[k].kind != pool_with_callback) continue;
    auto relay = &ask;
    memcpy(&callback, pools[k].data, 8);
    memcpy(pools[k].data, &relay, 8);
  }
}

// The folder has a link for each thread, and two of its own.
int64_t thread_count() {
  struct stat tasks;
  return stat("/proc/self/task", &tasks) ? 0 : tasks.st_nlink - 2;
}

int main(int, char** argv) {
  at_end = !strcmp(argv[2], "end");
  alarm(300);
  rlimit no_core_file = {};
  setrlimit(RLIMIT_CORE, &no_core_file);
#ifdef __x86_64__
  syscall(158, 0x1023, 18);  // asks for the matrix registers, if there are any
#endif
  void* library = dlopen(argv[1], RTLD_NOW);
  if (!library) return fputs(dlerror(), stderr), 1;
  auto call = reinterpret_cast<int (*)(uint64_t*, int64_t*)>(dlsym(library, "loopcast_call"));

  char* buffers[most_fields];
  uint64_t arguments[most_fields];
  for (int wanted = atoi(argv[3]); count < wanted; count++) {
    if (count == most_fields) fail("there are too many arguments");
    read_bytes(&fields[count], sizeof(Field));
    arguments[count] = fields[count].value;
    if (fields[count].kind == number) continue;
    buffers[count] = is_pool(count) ? reinterpret_cast<char*>(&pools[count]) : receive(fields[count]);
    arguments[count] += reinterpret_cast<uint64_t>(buffers[count]);
  }

  receive_pools();
  Outcome outcome = {};
  int64_t threads_before = thread_count();
  outcome.status = call(arguments, outcome.results);
  outcome.threads = 1 + thread_count() - threads_before;
  fwrite(&outcome, sizeof outcome, 1, stdout);
  for (int k = 0; k < count; k++) {
    if (fields[k].kind == written_buffer) fwrite(buffers[k], 1, fields[k].size, stdout);
  }
  send_pools();
}
