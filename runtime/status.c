#include "runtime/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

// Fixed storage, so that running out of memory can be reported too.
enum { MESSAGE_SIZE = 8192 };
static _Thread_local char last_error[MESSAGE_SIZE];

const char *qopt_last_error(void) {
  return last_error;
}

qopt_status qopt_fail(qopt_status status, const char *format, ...) {
  char message[MESSAGE_SIZE];
  va_list args;
  va_start(args, format);
  int length = vsnprintf(message, sizeof message, format, args);
  va_end(args);
  if (length >= MESSAGE_SIZE)
    memcpy(message + MESSAGE_SIZE - sizeof "...", "...", sizeof "...");
  memcpy(last_error, message, strlen(message) + 1);
  return status;
}
