// What the kernel tests share: seeded codes, in buffers that end at an unreadable page.
#pragma once

#include "runtime/format.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

static inline uint32_t random_below(uint32_t limit) {
  static uint64_t state = 1;
  state = state * 6364136223846793005U + 1442695040888963407U;
  return (uint32_t)((state >> 32) * limit >> 32);
}

/// Any finite code of a narrow format, or a wide float of moderate size.
static inline uint64_t random_code(qopt_format format) {
  if (qopt_format_bits(format) > 8)
    return qopt_format_encode(format, random_below(1 << 24) * 0x1p-22 - 2, false);
  for (;;) {
    uint64_t code = random_below(1U << qopt_format_bits(format));
    if (isfinite(qopt_format_decode(format, code)))
      return code;
  }
}

/// An emulator is slow. With QOPT_TEST_SAMPLE=N, the long loops of a test take one case in N.
static inline long sample_period(void) {
  const char *period = getenv("QOPT_TEST_SAMPLE");
  return period ? strtol(period, NULL, 10) : 1;
}

static inline bool is_in_sample(void) {
  static long cases;
  return sample_period() <= 1 || ++cases % sample_period() == 0;
}

static inline size_t whole_pages(size_t bytes) {
  size_t page = getpagesize();
  return (bytes + page - 1) / page * page;
}

static inline void *guarded_create(size_t bytes) {
  size_t usable = whole_pages(bytes);
  char *pages = mmap(NULL, usable + getpagesize(), PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  assert_ptr_not_equal(pages, MAP_FAILED);
  assert_int_equal(mprotect(pages + usable, getpagesize(), PROT_NONE), 0);
  return pages + usable - bytes;
}

static inline void guarded_destroy(const void *data, size_t bytes) {
  munmap((char *)data + bytes - whole_pages(bytes), whole_pages(bytes) + getpagesize());
}
