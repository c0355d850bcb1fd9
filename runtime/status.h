// Reporting failures: a status to return, and a message for qopt_last_error().
#pragma once

#include <qopt/runtime.h>

/// Records the message and returns `status`. The arguments may include qopt_last_error(), which
/// is how a caller adds its context.
QOPT_API QOPT_MUST_USE qopt_status qopt_fail(qopt_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#define QOPT_TRY(call)                                                                             \
  do {                                                                                             \
    qopt_status status_ = (call);                                                                  \
    if (status_ != QOPT_OK)                                                                        \
      return status_;                                                                              \
  } while (0)

#define QOPT_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
