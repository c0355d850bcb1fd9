// The floating-point mode that qopt's code assumes: subnormals are kept, results round to nearest,
// and no exception traps. A host may have chosen another, as torch.set_flush_denormal does, and the
// mode belongs to each thread. So every way into the compiler, a kernel or a worker sets it.
#pragma once

#include <stdint.h>

#if defined(__x86_64__)
enum { QOPT_FLOAT_CONTROLS = 0xFFC0, QOPT_FLOAT_DEFAULTS = 0x1F80 }; // Of MXCSR.

static inline uint64_t qopt_float_mode_get(void) {
  uint32_t mode = 0;
  __asm__ volatile("stmxcsr %0" : "=m"(mode));
  return mode;
}

static inline void qopt_float_mode_set(uint64_t mode) {
  uint32_t word = (uint32_t)mode;
  __asm__ volatile("ldmxcsr %0" : : "m"(word) : "memory");
}
#elif defined(__aarch64__)
enum { QOPT_FLOAT_CONTROLS = 0x7C89F07, QOPT_FLOAT_DEFAULTS = 0 }; // Of FPCR.

static inline uint64_t qopt_float_mode_get(void) {
  uint64_t mode = 0;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}

static inline void qopt_float_mode_set(uint64_t mode) {
  __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}
#else
#error "qopt does not know how to set this architecture's floating-point mode"
#endif

/// Returns the host's mode. Writing the register is slow, so that happens only if the modes differ.
static inline uint64_t qopt_float_mode_enter(void) {
  uint64_t host = qopt_float_mode_get();
  if ((host & QOPT_FLOAT_CONTROLS) != QOPT_FLOAT_DEFAULTS)
    qopt_float_mode_set((host & ~(uint64_t)QOPT_FLOAT_CONTROLS) | QOPT_FLOAT_DEFAULTS);
  return host;
}

static inline void qopt_float_mode_leave(const uint64_t *host) {
  if ((*host & QOPT_FLOAT_CONTROLS) != QOPT_FLOAT_DEFAULTS)
    qopt_float_mode_set(*host);
}

/// Sets qopt's mode on this thread until the enclosing block ends, and then puts the host's back.
#define QOPT_USE_DEFAULT_FLOAT_MODE()                                                              \
  __attribute__((cleanup(qopt_float_mode_leave), unused)) const uint64_t host_float_mode =         \
      qopt_float_mode_enter()
