// Runs small PTX programs for the stand-in's own tests.
#pragma once

#include "driver.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { WORDS = 256 };

/// The kernels' one argument. Before each launch, word `i` holds `i`.
extern uint32_t words[WORDS];

/// A kernel's body finds the address of `words` in %words, its thread's index in %t, and that
/// thread's word in `words` and in the 64 words of `tile` at %word and %cell.
typedef struct {
  const char *body;
  unsigned threads, blocks; ///< Zero means one.
  unsigned shared_bytes;
  const char *target, *declarations, *limits;
} Kernel;

/// Makes a context of capability 10.0 current.
int enter_context(void **state);
int leave_context(void **state);

Result load_kernel(Kernel kernel, Module **module, Function **function);
Result launch_kernel(Kernel kernel, Function *function, void *stream);
/// Loads, launches and unloads.
Result run(Kernel kernel);

void expect_success(Result result);
void expect_failure(Result result, Result expected, const char *text);
