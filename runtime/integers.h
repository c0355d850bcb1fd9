// Arithmetic on counts.
#pragma once

#include <stdint.h>

static inline int64_t qopt_min(int64_t a, int64_t b) {
  return a < b ? a : b;
}
static inline int64_t qopt_max(int64_t a, int64_t b) {
  return a > b ? a : b;
}
static inline int64_t qopt_ceil_div(int64_t a, int64_t b) {
  return (a + b - 1) / b;
}
static inline int64_t qopt_round_up(int64_t a, int64_t b) {
  return qopt_ceil_div(a, b) * b;
}
