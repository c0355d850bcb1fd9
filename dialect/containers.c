// The one copy of stb_ds, which gives the compiler its arrays and hash maps.
#include <stdio.h>
#include <stdlib.h>

/// stb_ds cannot report a failure, and would write through the null pointer. MLIR ends the process
/// when its memory runs out, so this does the same, and says why.
static void *grow(void *data, size_t bytes) {
  void *grown = realloc(data, bytes);
  if (grown)
    return grown;
  fprintf(stderr, "qopt: the compiler cannot allocate %zu bytes\n", bytes);
  abort();
}

#define STBDS_REALLOC(context, data, bytes) grow(data, bytes)
#define STBDS_FREE(context, data) free(data)
#define STB_DS_IMPLEMENTATION
#ifdef __clang__ // Its hash shifts bytes into the sign of an int.
#pragma clang attribute push(__attribute__((no_sanitize("shift"))), apply_to = function)
#endif
#include <stb/stb_ds.h>
#ifdef __clang__
#pragma clang attribute pop
#endif
