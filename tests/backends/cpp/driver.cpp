// Calls a built library in a process of its own, which may be an emulated one.
//
//     driver LIBRARY < arguments > buffers
//
// The input has three 8-byte words for each argument: its value, whether it is a buffer, and a
// size. A buffer's bytes follow, and its value is the offset of its first element in them.
// Each buffer ends where an inaccessible page begins, so an access past its end is fatal.

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

struct Field {
  uint64_t value, is_buffer, size;
};

constexpr int most_fields = 256;

int main(int, char** argv) {
  void* library = dlopen(argv[1], RTLD_NOW);
  if (!library) return fputs(dlerror(), stderr), 1;
  auto call = reinterpret_cast<int (*)(uint64_t*, int64_t*)>(dlsym(library, "loopcast_call"));

  Field fields[most_fields];
  char* buffers[most_fields];
  uint64_t arguments[most_fields], page = sysconf(_SC_PAGESIZE);
  int count = 0;
  for (; count < most_fields && fread(&fields[count], sizeof(Field), 1, stdin); count++) {
    auto [value, is_buffer, size] = fields[count];
    arguments[count] = value;
    if (!is_buffer) continue;
    uint64_t room = (size + page - 1) / page * page;
    void* mapped = mmap(nullptr, room + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char* start = static_cast<char*>(mapped) + page;
    mprotect(start, room, PROT_READ | PROT_WRITE);
    buffers[count] = start + room - size;
    if (fread(buffers[count], 1, size, stdin) != size) return 1;
    arguments[count] += reinterpret_cast<uint64_t>(buffers[count]);
  }

  int64_t results[most_fields];
  if (call(arguments, results)) return fputs("an index check failed", stderr), 1;
  for (int k = 0; k < count; k++) {
    if (fields[k].is_buffer) fwrite(buffers[k], 1, fields[k].size, stdout);
  }
}
