// Growing arrays. The stand-in is test code, so it ends the process when memory runs out.
#pragma once

#include <stdio.h>
#include <stdlib.h>

#define LIST(Item)                                                                                 \
  struct {                                                                                         \
    Item *items;                                                                                   \
    size_t count, capacity;                                                                        \
  }

#define APPEND(list, ...)                                                                          \
  do {                                                                                             \
    if ((list).count == (list).capacity) {                                                         \
      (list).capacity = 2 * (list).capacity + 8;                                                   \
      (list).items =                                                                               \
          allocated(realloc((void *)(list).items, (list).capacity * sizeof *(list).items));        \
    }                                                                                              \
    (list).items[(list).count] = (__VA_ARGS__);                                                    \
    (list).count++;                                                                                \
  } while (0)

#define COUNT(array) (sizeof(array) / sizeof *(array))

static inline void *allocated(void *memory) {
  if (!memory) {
    perror("stand-in driver");
    abort();
  }
  return memory;
}

static inline void *zeroed(size_t count, size_t size) {
  return allocated(calloc(count ? count : 1, size));
}
