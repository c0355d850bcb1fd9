// Deliberate faults, which show that the harness can fail. The linker redirects two of the
// compiler's functions to faults.c, so the compiler itself has no such switch.
#pragma once

typedef enum fault {
  NO_FAULT,
  WRONG_ROUNDING, ///< Arithmetic in bf16 truncates.
  UNSOUND_FOLD,   ///< A cast to a narrower float and back is removed.
} fault;

extern fault injected_fault;
