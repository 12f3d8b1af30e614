// lookup, exported by loopcast for avx2.
#ifndef LOOPCAST_EXPORTED_lookup_H
#define LOOPCAST_EXPORTED_lookup_H

#include <stdbool.h>
#include <stdint.h>

#ifndef LOOPCAST_ABI_VERSION
#define LOOPCAST_ABI_VERSION 1
enum {
  LOOPCAST_OK = 0,
  LOOPCAST_BAD_SIZE = 1,    // A size is negative, too large, or not one that the function takes.
  LOOPCAST_BAD_VALUE = 2,   // A scalar or an element is not one that the function takes.
  LOOPCAST_BAD_INDEX = 3,   // An index lies outside its array.
  LOOPCAST_BAD_POINTER = 4, // An array that has elements is null, or not aligned for them.
  LOOPCAST_OVERLAP = 5,     // An array that is written shares memory with another.
  LOOPCAST_NO_MEMORY = 6,   // The temporary arrays cannot be allocated.
  LOOPCAST_BAD_CPU = 7      // This processor lacks the instructions that the library was built for.
};
#elif LOOPCAST_ABI_VERSION != 1
#error "another header was exported for a different version of loopcast's ABI"
#endif

#ifdef __cplusplus
extern "C" {
#endif

// Runs the function, and returns one of the codes above. The caller owns every array, and each is
// dense and row-major. A float16 or a bfloat16 is its bits.
//   table_       read: float32[n_, m_]
//   indices_     read: int32[k_]
//   counts_      updated: uint8[n_]
//   out_0_       result: float32[k_, m_]
//   out_1_any_   result: bool[k_]
//   out_1_size_  result: one int64
//   out_2_       result: one float16
int lookup_run(
    int64_t n_,
    int64_t m_,
    int64_t k_,
    const float *table_,
    const int32_t *indices_,
    uint8_t *counts_,
    double gain_,
    int64_t shift_,
    float offset_,
    float *out_0_,
    bool *out_1_any_,
    int64_t *out_1_size_,
    uint16_t *out_2_);

// Gives the shapes of the results, one int64_t for each dimension, or the code for sizes or scalars
// that lookup_run would refuse. A null pointer is passed over.
int lookup_shapes(
    int64_t n_,
    int64_t m_,
    int64_t k_,
    double gain_,
    int64_t shift_,
    float offset_,
    int64_t *out_0_shape_,
    int64_t *out_1_any_shape_);

// Why this thread's last failed call failed. The text lasts until its next call.
const char *lookup_error(void);

// The LOOPCAST_ABI_VERSION that the library was built with.
int lookup_abi_version(void);

#ifdef __cplusplus
}
#endif

#endif
