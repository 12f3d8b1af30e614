/* A program written for version 1 of the ABI. Neither it nor lookup.h may ever be edited. */
#include <stdio.h>
#include <string.h>

#include "lookup.h"

#define CHECK(condition) \
  if (!(condition)) return fprintf(stderr, "line %d: %s\n", __LINE__, lookup_error()), 1

static const float table[3][2] = {{1, 2}, {-3, -4}, {5, 6}};
static int32_t indices[2] = {-1, 1};
static uint8_t counts[3];
static float rows[2][2];
static bool any[2];
static int64_t size;
static uint16_t gain;

static int call(int64_t n, int64_t m, const void *from, int64_t k, void *to) {
  return lookup_run(n, m, k, (const float *)from, indices, counts, 2.0, (int64_t)1 << 53, 0.5f,
                    (float *)to, any, &size, &gain);
}

int main(void) {
  int64_t shape[2], length;
  CHECK(lookup_abi_version() == 1 && LOOPCAST_ABI_VERSION == 1);
  CHECK(lookup_shapes(3, 5, 7, 2.0, 0, 0.5f, shape, &length) == 0);
  CHECK(shape[0] == 7 && shape[1] == 5 && length == 7);
  CHECK(lookup_shapes(3, 5, 7, 2.0, 0, 0.5f, NULL, NULL) == 0);

  CHECK(call(3, 2, table, 2, rows) == 0);
  CHECK(rows[0][0] == 10.5f && rows[0][1] == 12.5f && rows[1][0] == -5.5f && rows[1][1] == -7.5f);
  CHECK(any[0] && !any[1] && counts[0] == 1 && counts[2] == 1 && gain == 0x4000);
  CHECK(call(3, 2, table, 1, rows) == 0 && size == ((int64_t)1 << 53) + 1);
  CHECK(call(3, 2, table, 0, NULL) == 0 && counts[0] == 3);

  CHECK(call(-1, 2, table, 2, rows) == 1);
  CHECK(call(INT64_MAX, INT64_MAX, table, 2, rows) == 1);
  CHECK(call((int64_t)1 << 32, (int64_t)1 << 32, table, 2, rows) == 1);
  CHECK(lookup_shapes(1, (int64_t)1 << 31, (int64_t)1 << 31, 2.0, 0, 0.5f, shape, &length) == 1);
  CHECK(lookup_shapes(3, 2, 2, 2.0, INT64_MAX, 0.5f, shape, &length) == 2);
  CHECK(call(3, 2, NULL, 2, rows) == 4);
  CHECK(call(3, 2, table, 2, NULL) == 4);
  CHECK(call(2, 2, (const char *)table + 1, 2, rows) == 4);
  CHECK(call(1, 2, rows[1], 2, rows) == 5);
  CHECK(counts[0] == 3); /* none of those has written anything */

  indices[1] = 3;
  CHECK(call(3, 2, table, 2, rows) == 3 && strlen(lookup_error()) > 0);
  return 0;
}
