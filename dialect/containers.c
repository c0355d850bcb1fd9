// The one copy of stb_ds, which gives the compiler its arrays and hash maps.
#define STB_DS_IMPLEMENTATION
#ifdef __clang__ // Its hash shifts bytes into the sign of an int.
#pragma clang attribute push(__attribute__((no_sanitize("shift"))), apply_to = function)
#endif
#include <stb/stb_ds.h>
#ifdef __clang__
#pragma clang attribute pop
#endif
