// The one copy of stb_ds, which gives the compiler its arrays and hash maps.
#define STB_DS_IMPLEMENTATION
#include <stb/stb_ds.h>
