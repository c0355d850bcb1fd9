// The instruction for a loop that waits for another thread.
#pragma once

/// Leaves the core to its other hardware thread for a moment.
static inline void qopt_spin_pause(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb"); // Most cores ignore `yield`.
#endif
}
