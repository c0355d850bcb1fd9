// How the tools fail: a function returns false and leaves its message here, and main prints it.
#pragma once

#include <qopt/runtime.h>

#define TRY(succeeded)                                                                             \
  do {                                                                                             \
    if (!(succeeded))                                                                              \
      return false;                                                                                \
  } while (0)

/// Records a message and returns false. `failure_message()` may be among the arguments.
__attribute__((format(printf, 1, 2))) bool fail(const char *format, ...);
/// Whether a call into the libraries succeeded. If not, records its message.
bool check(qopt_status status);
/// Passes `succeeded` on, putting "PLACE: " before the message of a failure.
bool at_place(const char *place, bool succeeded);
const char *failure_message(void);
